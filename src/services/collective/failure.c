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

    if (rmc_node_lookup(services->node, &culprit, &culprit) == RMC_EPEER)
        status = RMC_EPEER;
    rmc_results_add(collective->operation.results, &(rmc_name_t){.job = culprit.job, .rank = rank},
                    status);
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
    bool blames_others = result->count > 0 || result->status == RMC_ETIMEDOUT;

    /* The other ranks see a local error, such as a lack of memory, as this node's departure. */
    rmc_wire_t *draft = begin_failure(operation->services, operation->key, call_id,
                                      blames_others ? result->status : RMC_EPEER);
    for (size_t i = 0; i < result->count; i++)
        rmc_wire_put(draft, result->answers[i].peer.rank);
    if (!blames_others)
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
    rmc_results_t *results = operation->results;
    rmc_name_t parent = rmc_collective_member(collective, collective->subtree.parent);

    /* A failed result lists the ranks at fault, and none of the data that was delivered. */
    if (results->result.count > 0 && results->answers[0].status == 0)
        rmc_results_clear(results);
    for (uint32_t i = 0; i < RMC_TREE_RADIX_MAX; i++) {
        const rmc_contribution_t *child = collective->children[i];
        if (child != NULL)
            rmc_collective_send_failure(collective, &child->child, child->call_id);
    }
    if (collective->phase == RMC_CONTRIBUTED && collective->subtree.root != 0) {
        write_failure(collective, operation->id);
        rmc_draft_send_to(operation->services, &parent, RMC_WIRE_FAIL, 0);
    }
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
    rmc_name_t parent = rmc_collective_member(collective, collective->subtree.parent);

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

void rmc_collective_on_departure(rmc_collective_t *collective, uint32_t index)
{
    const rmc_subtree_t *subtree = &collective->subtree;
    uint32_t rank = rmc_ranks_at(&collective->ranks, index);
    bool is_below = index - subtree->root < subtree->size;
    uint64_t *identity = rmc_collective_identity(collective, index);

    /* Nobody below this node can have been released before it. */
    if (collective->phase == RMC_CONTRIBUTED && is_below)
        fail_for_departure(collective, rank);
    else if (!collective->awaits_restarts ||
             (collective->phase != RMC_GATHERING && index == subtree->parent))
        fail_or_report_departure(collective, rank);
    else if (identity != NULL)
        *identity = RMC_AWAITING_RESTART;
}

/* The contribution of the message's sender if it has this call id, or NULL. */
static rmc_contribution_t *contribution_of(rmc_services_t *services, const rmc_message_t *message,
                                           uint64_t key, uint64_t call_id)
{
    rmc_contribution_t *contribution = rmc_contribution_find(services, key, &message->sender);
    return contribution != NULL && contribution->call_id == call_id ? contribution : NULL;
}

void rmc_collective_on_departed_report(rmc_services_t *services, const rmc_message_t *message,
                                       uint64_t key, rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    uint32_t rank = (uint32_t)rmc_wire_get(wire);
    rmc_contribution_t *contribution = contribution_of(services, message, key, call_id);
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);

    /* If the contribution is gone, the child has already been released or failed. */
    if (wire->status != 0 || contribution == NULL)
        return;
    if (collective != NULL &&
        !(collective->awaits_restarts && collective->phase == RMC_GATHERING)) {
        fail_or_report_departure(collective, rank);
        return;
    }
    rmc_contribution_drop(services, contribution);
    rmc_wire_put(begin_failure(services, key, call_id, RMC_EPEER), rank);
    rmc_draft_send_to(services, &message->sender, RMC_WIRE_FAIL, RMC_DRAFT_ANSWER);
}

void rmc_collective_on_fail(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                            rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    int status = rmc_wire_get_status(wire);
    rmc_contribution_t *contribution = contribution_of(services, message, key, call_id);
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);

    if (wire->status != 0 || status == 0)
        return;
    if (contribution != NULL)
        collective = rmc_contribution_drop(services, contribution);
    else if (collective != NULL && collective->operation.id != call_id)
        collective = NULL;
    /* A child's withdrawal fails this node only if the contribution has gone on to the parent.
     * Otherwise the child may make the call again. */
    if (collective == NULL || (contribution != NULL && collective->phase != RMC_CONTRIBUTED))
        return;

    rmc_results_clear(collective->operation.results);
    while (rmc_wire_rest(wire).size > 0) {
        uint32_t rank = (uint32_t)rmc_wire_get(wire);
        if (wire->status != 0)
            break;
        rmc_collective_blame(collective, rank, status);
    }
    rmc_operation_finish(&collective->operation, status);
}
