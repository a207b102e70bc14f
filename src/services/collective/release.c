/* The way down. A result travels as one byte string for each answer. Each frame holds whole
 * strings, so a node forwards and delivers a frame without waiting for the next. */
#include "services/collective/collective.h"

#include <stdlib.h>

typedef struct frame {
    rmc_bytes_t answers;
    bool last;
} frame_t;

/* Takes as many answers as fit in a frame, and at least one if any is left. */
static int cut_frame(const rmc_services_t *services, rmc_wire_t *answers, frame_t *frame)
{
    size_t most = rmc_services_frame_size(services);
    rmc_bytes_t all = rmc_wire_rest(answers);
    size_t size = 0;

    while (size < all.size && all.size > most) {
        rmc_wire_get_bytes(answers);
        size_t next = all.size - rmc_wire_rest(answers).size;
        if (answers->status != 0 || (size > 0 && next > most))
            break;
        size = next;
    }
    size = all.size > most ? size : all.size;
    *frame = (frame_t){{all.data, size}, size == all.size};
    rmc_buffer_view(&answers->buffer, (const char *)all.data + size, all.size - size);
    return answers->status == 0 ? 0 : RMC_EPROTO;
}

static void write_release(rmc_services_t *services, rmc_contribution_t *const *children,
                          uint32_t count, const frame_t *frame)
{
    rmc_wire_t *draft = rmc_draft_begin(services, children[0]->key);

    rmc_wire_put(draft, count);
    for (uint32_t i = 0; i < count; i++)
        rmc_wire_put(draft, children[i]->call_id);
    rmc_wire_put(draft, frame->last);
    rmc_wire_put_rest(draft, frame->answers.data, frame->answers.size);
}

/* The longest answer leaves room for only some of the call ids, and is then sent several times. */
static int send_by_channel(rmc_services_t *services, rmc_contribution_t *const *children,
                           uint32_t count, const frame_t *frame)
{
    rmc_release_route_t route = children[0]->route;
    rmc_send_queue_t *out = &services->releases[route].out;

    int rc = rmc_send_queue_open(services, out, rmc_release_channel_name(route),
                                 route == RMC_BY_SHORT_CHANNEL ? RMC_UNRELAYED : 0, NULL);
    if (rc == 0) {
        write_release(services, children, count, frame);
        rc = rmc_draft_send_on(services, out, RMC_WIRE_RELEASE, RMC_DRAFT_SERIES);
    }
    if (rc != RMC_EMSGSIZE || count == 1)
        return rc;
    rc = send_by_channel(services, children, count / 2, frame);
    return rc != 0 ? rc : send_by_channel(services, children + count / 2, count - count / 2, frame);
}

/* Sends the frame to the children whose contributions went up with this node's call. */
static int forward(rmc_services_t *services, uint64_t key, uint64_t owner_id, const frame_t *frame)
{
    rmc_contribution_t *children[RMC_TREE_CHILDREN_MAX];
    rmc_contribution_t *listeners[RMC_TREE_CHILDREN_MAX];
    uint32_t count = rmc_contributions_of(services, key, owner_id, children);
    int rc = 0;

    for (rmc_release_route_t route = 0; rc == 0 && route < RMC_RELEASE_CHANNELS; route++) {
        uint32_t listener_count = 0;
        for (uint32_t i = 0; i < count; i++) {
            if (children[i]->route == route)
                listeners[listener_count++] = children[i];
        }
        if (listener_count > 0)
            rc = send_by_channel(services, listeners, listener_count, frame);
    }
    for (uint32_t i = 0; rc == 0 && i < count; i++) {
        if (children[i]->route != RMC_BY_LANE)
            continue;
        write_release(services, &children[i], 1, frame);
        rc = rmc_draft_send_to(services, &children[i]->child, RMC_WIRE_RELEASE,
                               RMC_DRAFT_ANSWER | RMC_DRAFT_SERIES);
        rc = rc == RMC_EPEER ? 0 : rc;
    }
    for (uint32_t i = 0; rc == 0 && frame->last && i < count; i++)
        rmc_contribution_drop(services, children[i]);
    return rc;
}

static uint32_t expected_answers(const rmc_collective_t *collective)
{
    if (rmc_collective_is_rooted(collective) && collective->place != 0)
        return 0;
    return rmc_collective_gathers(collective) ? collective->tree->ranks.count
                                              : rmc_collective_reduces(collective);
}

/* A reduction's answer comes from the root. */
static uint32_t place_of_answer(const rmc_collective_t *collective, uint32_t position)
{
    return rmc_collective_gathers(collective)
               ? collective->tree->place_of[rmc_order_index(&collective->order, position)]
               : 0;
}

static int deliver(rmc_collective_t *collective, const frame_t *frame)
{
    rmc_operation_t *operation = &collective->operation;
    uint32_t expected = expected_answers(collective);
    rmc_wire_t answers = rmc_wire_view(frame->answers);

    while (rmc_wire_rest(&answers).size > 0 && !operation->finished) {
        rmc_bytes_t data = rmc_wire_get_bytes(&answers);
        if (answers.status != 0 || collective->delivered == expected)
            return RMC_EPROTO;
        rmc_name_t member =
            rmc_collective_member(collective, place_of_answer(collective, collective->delivered++));
        if (collective->on_answer != NULL) {
            collective->on_answer(&(rmc_answer_t){member, 0, data.data, data.size},
                                  collective->arg);
            continue;
        }
        rmc_answer_t *answer = rmc_results_add(operation->results, &member, 0);
        if (answer == NULL || rmc_answer_fill(answer, data.data, data.size) != 0)
            return RMC_ENOMEM;
    }
    if (frame->last)
        rmc_operation_finish(operation, collective->delivered == expected ? 0 : RMC_EPROTO);
    return 0;
}

/* The call that a release names among this node's cancelled ones, or else 0. */
static uint64_t find_cancelled(rmc_services_t *services, uint64_t key, rmc_wire_t ids,
                               uint64_t count)
{
    rmc_contribution_t *orphans[RMC_TREE_CHILDREN_MAX];

    while (count-- > 0) {
        uint64_t id = rmc_wire_get(&ids);
        if (rmc_contributions_of(services, key, id, orphans) > 0 &&
            orphans[0]->state == RMC_ORPHANED)
            return id;
    }
    return 0;
}

void rmc_collective_on_release(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire)
{
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);
    uint64_t count = rmc_wire_get(wire);
    rmc_wire_t ids = *wire;
    bool named = false;

    (void)message;
    for (uint64_t i = 0; i < count && wire->status == 0; i++) {
        uint64_t id = rmc_wire_get(wire);
        named |= collective != NULL && id == collective->operation.id;
    }
    frame_t frame = {.last = rmc_wire_get(wire)};
    frame.answers = rmc_wire_rest(wire);
    if (wire->status != 0)
        return;

    if (named && collective->phase != RMC_GATHERING) {
        collective->phase = RMC_RELEASING;
        int rc = forward(services, key, collective->operation.id, &frame);
        if (rc != 0 || (rc = deliver(collective, &frame)) != 0)
            rmc_operation_finish(&collective->operation, rc);
        return;
    }
    uint64_t cancelled = find_cancelled(services, key, ids, count);
    if (cancelled != 0 && forward(services, key, cancelled, &frame) != 0)
        rmc_orphans_fail(services, key, cancelled, services->self.rank);
}

/* At the root */

static bool is_in_order(const rmc_collective_t *collective)
{
    for (uint32_t position = 0; position < collective->tree->ranks.count; position++) {
        if (place_of_answer(collective, position) != position)
            return false;
    }
    return true;
}

static int put_in_order(const rmc_collective_t *collective, rmc_bytes_t merged, rmc_wire_t *answers)
{
    uint32_t count = collective->tree->ranks.count;
    rmc_bytes_t *by_place = calloc(count, sizeof *by_place);
    rmc_wire_t parts = rmc_wire_view(merged);

    if (by_place == NULL)
        return RMC_ENOMEM;
    for (uint32_t place = 0; place < count; place++)
        by_place[place] = rmc_wire_get_bytes(&parts);
    rmc_wire_keep_error(answers, rmc_buffer_reserve(&answers->buffer, merged.size));
    for (uint32_t position = 0; position < count; position++) {
        rmc_bytes_t part = by_place[place_of_answer(collective, position)];
        rmc_wire_put_bytes(answers, part.data, part.size);
    }
    free(by_place);
    return parts.status != 0 ? RMC_EPROTO : answers->status;
}

static int make_answers(const rmc_collective_t *collective, rmc_bytes_t merged, rmc_wire_t *answers)
{
    if (rmc_collective_reduces(collective)) {
        if (!rmc_reducer_fits(&collective->reducer, merged))
            return RMC_ERANGE;
        rmc_wire_put_bytes(answers, merged.data, collective->reducer.size);
        return answers->status;
    }
    if (rmc_collective_gathers(collective) && !is_in_order(collective))
        return put_in_order(collective, merged, answers);
    *answers = rmc_wire_view(merged);
    return 0;
}

int rmc_collective_release(rmc_collective_t *collective, rmc_bytes_t merged)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_wire_t answers = {.status = 0};
    int rc = make_answers(collective, merged, &answers);
    frame_t whole = {rmc_wire_rest(&answers), true};
    rmc_wire_t unsent =
        rmc_wire_view(rmc_collective_is_rooted(collective) ? (rmc_bytes_t){"", 0} : whole.answers);

    collective->phase = RMC_RELEASING;
    for (frame_t frame = {.last = false}; rc == 0 && !frame.last;) {
        rc = cut_frame(operation->services, &unsent, &frame);
        if (rc == 0)
            rc = forward(operation->services, operation->key, operation->id, &frame);
    }
    if (rc == 0)
        rc = deliver(collective, &whole);
    rmc_buffer_fini(&answers.buffer);
    return rc;
}
