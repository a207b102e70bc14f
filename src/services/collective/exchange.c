/* Sends contributions up the tree and the release down. The ranks' data travels as byte strings in
 * order of rank. Each frame holds whole strings, so a node forwards a frame of the release without
 * waiting for the next. */
#include "services/collective/collective.h"

#define FRAME_BYTES (64 << 10)

void rmc_collective_on_contribute(rmc_services_t *services, const rmc_message_t *message,
                                  uint64_t key, rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    bool by_channel = rmc_wire_get(wire);
    bool last = rmc_wire_get(wire);
    rmc_bytes_t parts = rmc_wire_rest(wire);
    if (wire->status != 0)
        return;

    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);
    rmc_contribution_t *contribution =
        rmc_contribution_get(services, key, call_id, &message->sender);
    if (contribution == NULL) {
        if (collective != NULL)
            rmc_operation_finish(&collective->operation, RMC_ENOMEM);
        return;
    }
    contribution->by_channel = by_channel;
    contribution->complete = last;
    rmc_wire_put_rest(&contribution->parts, parts.data, parts.size);
    if (collective != NULL && collective->phase == RMC_GATHERING) {
        rmc_collective_attach(collective, contribution);
        rmc_collective_advance(collective);
    }
}

/* Frames */

typedef struct frame {
    rmc_bytes_t parts;
    bool last;
} frame_t;

/* Takes as many ranks' data as fit in a frame, and at least one rank's if any is left. */
static int cut_frame(const rmc_services_t *services, rmc_wire_t *parts, frame_t *frame)
{
    uint64_t most = rmc_node_max_message_size(services->node) - RMC_SERVICE_OVERHEAD;
    rmc_bytes_t all = rmc_wire_rest(parts);
    size_t size = 0;

    most = most < FRAME_BYTES ? most : FRAME_BYTES;
    while (size < all.size && all.size > most) {
        rmc_wire_get_bytes(parts);
        size_t next = all.size - rmc_wire_rest(parts).size;
        if (parts->status != 0 || (size > 0 && next > most))
            break;
        size = next;
    }
    size = all.size > most ? size : all.size;
    *frame = (frame_t){{all.data, size}, size == all.size};
    rmc_buffer_view(&parts->buffer, (const char *)all.data + size, all.size - size);
    return parts->status == 0 ? 0 : RMC_EPROTO;
}

static void put_frame(rmc_wire_t *draft, const frame_t *frame)
{
    rmc_wire_put(draft, frame->last);
    rmc_wire_put_rest(draft, frame->parts.data, frame->parts.size);
}

static int send_up(rmc_collective_t *collective, const frame_t *frame)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_name_t parent = rmc_collective_member(collective, collective->subtree.parent);
    rmc_wire_t *draft = rmc_draft_begin(operation->services, operation->key);

    rmc_wire_put(draft, operation->id);
    rmc_wire_put(draft, collective->by_channel);
    put_frame(draft, frame);
    int rc = rmc_draft_send_to(operation->services, &parent, RMC_WIRE_CONTRIBUTE, 0);
    if (rc == RMC_EPEER)
        rmc_collective_blame(collective, parent.rank, rc);
    return rc;
}

/* The release */

/* Sends the frame to the children that expect their release by channel, or to those that do not. */
static int forward(rmc_collective_t *collective, const frame_t *frame, bool by_channel)
{
    rmc_services_t *services = collective->operation.services;
    const rmc_contribution_t *children[RMC_TREE_RADIX_MAX];
    uint32_t count = 0;

    for (uint32_t i = 0; i < rmc_subtree_children(&collective->subtree); i++) {
        if (collective->children[i] != NULL && collective->children[i]->by_channel == by_channel)
            children[count++] = collective->children[i];
    }
    if (count == 0)
        return 0;

    rmc_wire_t *draft = rmc_draft_begin(services, collective->operation.key);
    rmc_wire_put(draft, count);
    for (uint32_t i = 0; i < count; i++)
        rmc_wire_put(draft, children[i]->call_id);
    put_frame(draft, frame);

    if (by_channel) {
        int rc = rmc_send_queue_open(services, &services->releases, RMC_RELEASES, NULL);
        return rc != 0 ? rc : rmc_draft_send_on(services, &services->releases, RMC_WIRE_RELEASE, 0);
    }
    for (uint32_t i = 0; i < count; i++) {
        int rc =
            rmc_draft_send_to(services, &children[i]->child, RMC_WIRE_RELEASE, RMC_DRAFT_ANSWER);
        if (rc != 0 && rc != RMC_EPEER)
            return rc;
    }
    return 0;
}

static int deliver(rmc_collective_t *collective, const frame_t *frame)
{
    rmc_operation_t *operation = &collective->operation;
    uint32_t expected = collective->is_allgather ? collective->ranks.count : 0;
    rmc_wire_t parts = rmc_wire_view(frame->parts);

    while (rmc_wire_rest(&parts).size > 0 && !operation->finished) {
        rmc_bytes_t part = rmc_wire_get_bytes(&parts);
        if (parts.status != 0 || collective->delivered == expected)
            return RMC_EPROTO;
        rmc_name_t member = rmc_collective_member(collective, collective->delivered++);
        if (collective->on_answer != NULL) {
            collective->on_answer(&(rmc_answer_t){member, 0, part.data, part.size},
                                  collective->arg);
            continue;
        }
        rmc_answer_t *answer = rmc_results_add(operation->results, &member, 0);
        if (answer == NULL || rmc_answer_fill(answer, part.data, part.size) != 0)
            return RMC_ENOMEM;
    }
    return !frame->last || collective->delivered == expected ? 0 : RMC_EPROTO;
}

static int release(rmc_collective_t *collective, const frame_t *frame)
{
    int rc = forward(collective, frame, true);

    collective->phase = RMC_RELEASING;
    if (rc == 0)
        rc = forward(collective, frame, false);
    if (rc == 0)
        rc = deliver(collective, frame);
    if (rc == 0 && frame->last)
        rmc_operation_finish(&collective->operation, 0);
    return rc;
}

static void fail(rmc_collective_t *collective, int status)
{
    if (status != 0)
        rmc_operation_finish(&collective->operation, status);
}

void rmc_collective_on_release(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire)
{
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);
    bool named = false;

    (void)message;
    if (collective == NULL || collective->phase == RMC_GATHERING)
        return;
    for (uint64_t count = rmc_wire_get(wire); count > 0 && wire->status == 0; count--)
        named |= rmc_wire_get(wire) == collective->operation.id;
    frame_t frame = {.last = rmc_wire_get(wire)};
    frame.parts = rmc_wire_rest(wire);
    if (named && wire->status == 0)
        fail(collective, release(collective, &frame));
}

static bool is_ready(const rmc_collective_t *collective)
{
    for (uint32_t i = 0; i < rmc_subtree_children(&collective->subtree); i++) {
        if (!rmc_collective_has_child(collective, i))
            return false;
    }
    return !collective->awaits_join && collective->parent_identity != RMC_AWAITING_RESTART;
}

/* This node's own part is kept, in case the collective is restarted. */
static int join_parts(rmc_collective_t *collective, rmc_wire_t *joined)
{
    rmc_bytes_t own = rmc_wire_rest(&collective->own_part);

    if (rmc_subtree_children(&collective->subtree) == 0) {
        *joined = rmc_wire_view(own);
        return 0;
    }
    rmc_wire_put_rest(joined, own.data, own.size);
    for (uint32_t i = 0; i < rmc_subtree_children(&collective->subtree); i++) {
        rmc_wire_t *parts = &collective->children[i]->parts;
        rmc_bytes_t bytes = rmc_wire_rest(parts);
        rmc_wire_keep_error(joined, parts->status);
        rmc_wire_put_rest(joined, bytes.data, bytes.size);
        rmc_buffer_fini(&parts->buffer);
    }
    return joined->status;
}

void rmc_collective_advance(rmc_collective_t *collective)
{
    if (collective->phase != RMC_GATHERING || !is_ready(collective))
        return;

    rmc_wire_t joined = {.status = 0};
    int rc = join_parts(collective, &joined);
    rmc_wire_t parts = rmc_wire_view(rmc_wire_rest(&joined));
    frame_t frame = {.last = false};
    collective->phase = RMC_CONTRIBUTED;
    while (rc == 0 && !frame.last && !collective->operation.finished) {
        rc = cut_frame(collective->operation.services, &parts, &frame);
        if (rc == 0)
            rc = collective->subtree.root == 0 ? release(collective, &frame)
                                               : send_up(collective, &frame);
    }
    rmc_buffer_fini(&joined.buffer);
    fail(collective, rc);
}
