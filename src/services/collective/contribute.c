/* The way up. Once its children have contributed, a node merges their data with its own, in the
 * order of their places and not of their arrival, and sends that to its parent. */
#include "services/collective/collective.h"

/* Between two alarms, every log with messages gets a turn. */
#define BACKLOG_TURNS 2U

void rmc_collectives_note_activity(rmc_services_t *services)
{
    uint64_t now_ns = rmc_node_clock_ns(services->node);

    if (now_ns - services->active_ns > RMC_COLLECTIVE_PAUSE_NS && services->backlog_turns == 0) {
        services->backlog_turns = BACKLOG_TURNS;
        rmc_extension_wake(services->attachment, 0);
    }
    services->active_ns = now_ns;
}

void rmc_collectives_on_alarm(rmc_services_t *services)
{
    rmc_operation_t *operation;

    if (services->backlog_turns == 0)
        return;
    if (--services->backlog_turns > 0) {
        rmc_extension_wake(services->attachment, 0);
        return;
    }
    TAILQ_FOREACH (operation, &services->operations, in_services) {
        if (!operation->finished && operation->kind->type == RMC_OPERATION_COLLECTIVE)
            rmc_collective_advance((rmc_collective_t *)operation);
    }
}

void rmc_collective_on_contribute(rmc_services_t *services, const rmc_message_t *message,
                                  uint64_t key, rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    uint64_t route = rmc_wire_get(wire);
    bool last = rmc_wire_get(wire);
    uint64_t layout = rmc_wire_get(wire);
    uint64_t signature = rmc_wire_get(wire);
    rmc_mismatch_t mismatch;

    mismatch.ranks[0] = (uint32_t)rmc_wire_get(wire);
    mismatch.ranks[1] = (uint32_t)rmc_wire_get(wire);
    if (wire->status != 0 || route > RMC_BY_LANE)
        return;

    rmc_collectives_note_activity(services);
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);
    rmc_contribution_t *contribution =
        rmc_contribution_get(services, key, call_id, &message->sender);
    if (contribution == NULL) {
        if (collective != NULL)
            rmc_operation_finish(&collective->operation, RMC_ENOMEM);
        return;
    }
    rmc_bytes_t data = rmc_wire_rest(wire);
    contribution->layout = layout;
    contribution->signature = signature;
    contribution->mismatch = mismatch;
    contribution->route = (rmc_release_route_t)route;
    contribution->complete = last;
    rmc_wire_put_rest(&contribution->data, data.data, data.size);
    if (collective != NULL) {
        rmc_collective_attach(collective, contribution);
        rmc_collective_advance(collective);
    }
}

static bool is_route_ready(const rmc_collective_t *collective)
{
    return collective->route == RMC_BY_LANE ||
           collective->operation.services->releases[collective->route].is_ready;
}

static int send_up(rmc_collective_t *collective, rmc_bytes_t data, rmc_mismatch_t mismatch)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_name_t parent = rmc_collective_parent(collective);
    size_t most = rmc_services_frame_size(operation->services);
    size_t sent = 0;
    int rc;

    if (!is_route_ready(collective))
        collective->route = RMC_BY_LANE;
    do {
        size_t size = data.size - sent < most ? data.size - sent : most;
        rmc_wire_t *draft = rmc_draft_begin(operation->services, operation->key);
        rmc_wire_put(draft, operation->id);
        rmc_wire_put(draft, collective->route);
        rmc_wire_put(draft, sent + size == data.size);
        rmc_wire_put(draft, collective->tree->layout);
        rmc_wire_put(draft, collective->signature);
        rmc_wire_put(draft, mismatch.ranks[0]);
        rmc_wire_put(draft, mismatch.ranks[1]);
        rmc_wire_put_rest(draft, (const char *)data.data + sent, size);
        rc = rmc_draft_send_to(operation->services, &parent, RMC_WIRE_CONTRIBUTE, RMC_DRAFT_SERIES);
        sent += size;
    } while (rc == 0 && sent < data.size);
    if (rc == RMC_EPEER)
        rmc_collective_blame(collective, parent.rank, rc);
    return rc;
}

static bool is_ready(const rmc_collective_t *collective)
{
    if (collective->tree->is_provisional &&
        (collective->place == 0 || collective->provisional_from_ns != 0))
        return false;
    if (collective->child_count > 0 && collective->operation.services->backlog_turns > 0)
        return false;
    return collective->arrived == (UINT64_C(1) << collective->child_count) - 1 &&
           (!collective->awaits_channel || is_route_ready(collective)) &&
           collective->parent_identity != RMC_AWAITING_RESTART;
}

static void list_by_slot(const rmc_collective_t *collective, rmc_contribution_t **by_slot)
{
    const rmc_operation_t *operation = &collective->operation;
    rmc_contribution_t *list[RMC_TREE_CHILDREN_MAX];

    for (uint32_t i =
             rmc_contributions_of(operation->services, operation->key, operation->id, list);
         i-- > 0;)
        by_slot[list[i]->slot] = list[i];
}

/* A mismatch goes up to the root, so that it fails every rank, and none before all have come. */
static rmc_mismatch_t find_mismatch(const rmc_collective_t *collective,
                                    rmc_contribution_t *const *children)
{
    for (uint32_t i = 0; i < collective->child_count; i++) {
        if (rmc_is_mismatch(children[i]->mismatch))
            return children[i]->mismatch;
        if (children[i]->signature != collective->signature)
            return (rmc_mismatch_t){
                {collective->operation.services->self.rank, children[i]->child.rank}};
    }
    return (rmc_mismatch_t){{0, 0}};
}

/* This node's own data is kept, in case the collective is restarted. So is the children's, for as
 * long as a reduction's callback may cancel the call. */
static int merge(rmc_collective_t *collective, rmc_contribution_t *const *children,
                 rmc_wire_t *merged)
{
    rmc_bytes_t own = rmc_wire_rest(&collective->own_data);

    if (collective->child_count == 0) {
        *merged = rmc_wire_view(own);
        return 0;
    }
    rmc_wire_put_rest(merged, own.data, own.size);
    for (uint32_t i = 0; i < collective->child_count && !collective->operation.finished; i++) {
        rmc_bytes_t data = rmc_wire_rest(&children[i]->data);
        rmc_wire_keep_error(merged, children[i]->data.status);
        if (merged->status != 0)
            break;
        if (rmc_collective_reduces(collective)) {
            rmc_wire_keep_error(merged, rmc_reducer_combine(&collective->reducer, merged, data));
        } else {
            rmc_wire_put_rest(merged, data.data, data.size);
            rmc_buffer_fini(&children[i]->data.buffer);
        }
    }
    return merged->status;
}

static int pass_on(rmc_collective_t *collective, rmc_contribution_t *const *children,
                   rmc_bytes_t merged, rmc_mismatch_t mismatch)
{
    collective->phase = RMC_CONTRIBUTED;
    for (uint32_t i = 0; i < collective->child_count; i++) {
        children[i]->state = RMC_SENT_UP;
        rmc_buffer_fini(&children[i]->data.buffer);
    }
    if (collective->place != 0)
        return send_up(collective, merged, mismatch);
    if (!rmc_is_mismatch(mismatch))
        return rmc_collective_release(collective, merged);
    rmc_collective_fail_mismatch(collective, mismatch);
    return 0;
}

void rmc_collective_advance(rmc_collective_t *collective)
{
    if (collective->phase != RMC_GATHERING || !is_ready(collective))
        return;

    rmc_contribution_t *children[RMC_TREE_CHILDREN_MAX];
    rmc_wire_t merged = {.status = 0};
    list_by_slot(collective, children);
    rmc_mismatch_t mismatch = find_mismatch(collective, children);
    int rc = rmc_is_mismatch(mismatch) ? 0 : merge(collective, children, &merged);
    if (rc == 0 && !collective->operation.finished)
        rc = pass_on(collective, children, rmc_wire_rest(&merged), mismatch);
    rmc_buffer_fini(&merged.buffer);
    if (rc != 0)
        rmc_operation_finish(&collective->operation, rc);
}
