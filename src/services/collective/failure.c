/* Departures of members, and how a failure propagates along the tree.
 *
 * A member that leaves may have been released already, so its departure fails only a node that is
 * still gathering. Any other node reports the departure to its parent, which ignores the report if
 * it has already sent the release. */
#include "services/collective/collective.h"

void rmc_collective_blame(rmc_collective_t *collective, uint32_t rank, int status)
{
    rmc_services_t *services = collective->operation.services;
    rmc_name_t culprit = {.job = services->self.job, .rank = rank};

    if (status != RMC_EINVAL && rmc_node_lookup(services->node, &culprit, &culprit) == RMC_EPEER)
        status = RMC_EPEER;
    rmc_results_add(collective->operation.results, &(rmc_name_t){.job = culprit.job, .rank = rank},
                    status);
}

void rmc_collective_fail_mismatch(rmc_collective_t *collective, rmc_mismatch_t mismatch)
{
    bool is_descending = mismatch.ranks[0] > mismatch.ranks[1];

    rmc_collective_blame(collective, mismatch.ranks[is_descending], RMC_EINVAL);
    rmc_collective_blame(collective, mismatch.ranks[!is_descending], RMC_EINVAL);
    rmc_operation_finish(&collective->operation, RMC_EINVAL);
}

static rmc_wire_t *begin_failure(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                 int status)
{
    rmc_wire_t *draft = rmc_draft_begin(services, key);

    rmc_wire_put(draft, call_id);
    rmc_wire_put_status(draft, status);
    return draft;
}

static void write_failure(rmc_collective_t *collective, uint64_t call_id)
{
    rmc_operation_t *operation = &collective->operation;
    const rmc_result_t *result = &operation->results->result;
    bool is_local =
        result->count == 0 && result->status != RMC_ETIMEDOUT && result->status != RMC_ERANGE;

    /* The other ranks see a local error, such as a lack of memory, as this node's departure. */
    rmc_wire_t *draft = begin_failure(operation->services, operation->key, call_id,
                                      is_local ? RMC_EPEER : result->status);
    for (size_t i = 0; i < result->count; i++)
        rmc_wire_put(draft, result->answers[i].peer.rank);
    if (is_local)
        rmc_wire_put(draft, operation->services->self.rank);
}

void rmc_collective_send_failure(rmc_collective_t *collective, const rmc_name_t *to,
                                 uint64_t call_id)
{
    write_failure(collective, call_id);
    rmc_draft_send_to(collective->operation.services, to, RMC_WIRE_FAIL, RMC_DRAFT_ANSWER);
}

void rmc_collective_propagate_failure(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_contribution_t *children[RMC_TREE_CHILDREN_MAX];

    for (uint32_t i =
             rmc_contributions_of(operation->services, operation->key, operation->id, children);
         i-- > 0;) {
        rmc_collective_send_failure(collective, &children[i]->child, children[i]->call_id);
        rmc_contribution_drop(operation->services, children[i]);
    }
    if (collective->phase == RMC_CONTRIBUTED && collective->place != 0) {
        rmc_name_t parent = rmc_collective_parent(collective);
        write_failure(collective, operation->id);
        rmc_draft_send_to(operation->services, &parent, RMC_WIRE_FAIL, 0);
    }
}

/* Sends the draft, which is a failure, to the child. */
static void fail_child(rmc_services_t *services, rmc_contribution_t *contribution)
{
    rmc_draft_send_to(services, &contribution->child, RMC_WIRE_FAIL, RMC_DRAFT_ANSWER);
    rmc_contribution_drop(services, contribution);
}

static void fail_child_for_departure(rmc_services_t *services, rmc_contribution_t *contribution,
                                     uint32_t rank)
{
    rmc_wire_put(begin_failure(services, contribution->key, contribution->call_id, RMC_EPEER),
                 rank);
    fail_child(services, contribution);
}

void rmc_orphans_fail(rmc_services_t *services, uint64_t key, uint64_t owner_id, uint32_t rank)
{
    rmc_contribution_t *orphans[RMC_TREE_CHILDREN_MAX];

    for (uint32_t i = rmc_contributions_of(services, key, owner_id, orphans); i-- > 0;)
        fail_child_for_departure(services, orphans[i], rank);
}

static void check_departure(rmc_services_t *services, rmc_contribution_t *contribution,
                            const void *arg)
{
    const rmc_name_t *departed = arg;

    if (rmc_pattern_matches(&contribution->child, departed))
        rmc_contribution_drop(services, contribution);
    else if (contribution->state == RMC_ORPHANED && contribution->parent_rank == departed->rank &&
             (contribution->parent_identity == 0 ||
              contribution->parent_identity == rmc_identity(departed)))
        fail_child_for_departure(services, contribution, departed->rank);
}

void rmc_contributions_on_departure(rmc_services_t *services, const rmc_name_t *departed)
{
    rmc_contributions_visit(services, check_departure, departed);
}

static void fail_for_departure(rmc_collective_t *collective, uint32_t rank)
{
    rmc_results_clear(collective->operation.results);
    rmc_collective_blame(collective, rank, RMC_EPEER);
    rmc_operation_finish(&collective->operation, RMC_EPEER);
}

static void fail_or_report_departure(rmc_collective_t *collective, uint32_t rank)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_name_t parent = rmc_collective_parent(collective);

    if (collective->phase == RMC_GATHERING || rank == parent.rank) {
        fail_for_departure(collective, rank);
    } else if (collective->phase == RMC_CONTRIBUTED && !collective->reported_departure) {
        rmc_wire_t *draft = rmc_draft_begin(operation->services, operation->key);
        rmc_wire_put(draft, operation->id);
        rmc_wire_put(draft, rank);
        collective->reported_departure =
            rmc_draft_send_to(operation->services, &parent, RMC_WIRE_DEPARTED, 0) == 0;
    }
}

void rmc_collective_on_departure(rmc_collective_t *collective, uint32_t place)
{
    uint32_t rank = rmc_tree_rank(collective->tree, place);
    bool is_below = place - collective->place < collective->tree->places[collective->place].size;
    uint64_t *identity = rmc_collective_identity(collective, place);

    /* Nobody below this node can have been released before it. */
    if (collective->phase == RMC_CONTRIBUTED && is_below)
        fail_for_departure(collective, rank);
    else if (!collective->awaits_restarts || (collective->phase != RMC_GATHERING &&
                                              place == rmc_collective_parent_place(collective)))
        fail_or_report_departure(collective, rank);
    else if (identity != NULL)
        *identity = RMC_AWAITING_RESTART;
}

void rmc_collective_on_departed_report(rmc_services_t *services, const rmc_message_t *message,
                                       uint64_t key, rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    uint32_t rank = (uint32_t)rmc_wire_get(wire);
    rmc_contribution_t *contribution =
        rmc_contribution_find(services, key, call_id, &message->sender);

    /* If the contribution is gone, the child has already been released or failed. An orphan will
     * be, or will be restarted and then find the member gone. */
    if (wire->status != 0 || contribution == NULL || contribution->state == RMC_ORPHANED)
        return;
    rmc_collective_t *owner = rmc_contribution_owner(services, contribution);
    if (owner != NULL && !(owner->awaits_restarts && owner->phase == RMC_GATHERING))
        fail_or_report_departure(owner, rank);
    else
        fail_child_for_departure(services, contribution, rank);
}

static void pass_to_orphans(rmc_services_t *services, uint64_t key, uint64_t owner_id, int status,
                            rmc_bytes_t ranks)
{
    rmc_contribution_t *orphans[RMC_TREE_CHILDREN_MAX];

    for (uint32_t i = rmc_contributions_of(services, key, owner_id, orphans); i-- > 0;) {
        rmc_wire_put_rest(begin_failure(services, key, orphans[i]->call_id, status), ranks.data,
                          ranks.size);
        fail_child(services, orphans[i]);
    }
}

void rmc_collective_on_fail(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                            rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    int status = rmc_wire_get_status(wire);
    rmc_contribution_t *withdrawn = rmc_contribution_find(services, key, call_id, &message->sender);
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);

    if (wire->status != 0 || status == 0)
        return;
    if (withdrawn != NULL) {
        /* A child's failure fails this node only if the contribution has gone on to the parent.
         * Otherwise the child may make the call again. */
        bool is_fatal = withdrawn->state == RMC_SENT_UP && collective->phase == RMC_CONTRIBUTED;
        rmc_contribution_drop(services, withdrawn);
        if (!is_fatal)
            return;
    } else if (collective == NULL || collective->operation.id != call_id) {
        pass_to_orphans(services, key, call_id, status, rmc_wire_rest(wire));
        return;
    }

    rmc_results_clear(collective->operation.results);
    while (rmc_wire_rest(wire).size > 0) {
        uint32_t rank = (uint32_t)rmc_wire_get(wire);
        if (wire->status != 0)
            break;
        rmc_collective_blame(collective, rank, status);
    }
    rmc_operation_finish(&collective->operation, status);
}
