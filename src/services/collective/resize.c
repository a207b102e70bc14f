/* A collective of the whole job is restarted with the new ranks when those change.
 *
 * While a node is gathering, nobody can have been released, so the node restarts at once. A node
 * that has contributed may have its release on the way. It asks its parent, and restarts when the
 * parent answers that the contribution has been dropped. */
#include "services/collective/collective.h"

static void send_restart(rmc_services_t *services, const rmc_name_t *to, uint64_t key,
                         uint64_t call_id, unsigned flags)
{
    rmc_wire_put(rmc_draft_begin(services, key), call_id);
    rmc_draft_send_to(services, to, RMC_WIRE_RESTART, flags);
}

static void restart_child(rmc_services_t *services, rmc_contribution_t *contribution)
{
    send_restart(services, &contribution->child, contribution->key, contribution->call_id,
                 RMC_DRAFT_ANSWER);
    rmc_contribution_drop(services, contribution);
}

static void restart(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_services_t *services = operation->services;
    int rc = 0;

    /* A call that has timed out ends with its search. */
    if (collective->search != NULL)
        return;
    /* The children of a node that is gathering ask when they hear of the change. */
    for (uint32_t i = 0; i < RMC_TREE_RADIX_MAX; i++) {
        if (collective->children[i] != NULL && collective->phase == RMC_CONTRIBUTED)
            restart_child(services, collective->children[i]);
        collective->children[i] = NULL;
    }
    operation->id = services->next_id++;
    rmc_operation_set_key(operation, operation->id);
    collective->phase = RMC_GATHERING;
    collective->subtree = (rmc_subtree_t){.size = 1};
    collective->by_channel = collective->reported_departure = collective->asked_to_restart = false;
    if (collective->is_whole_job) {
        rmc_ranks_fini(&collective->ranks);
        rc = rmc_ranks_init(&collective->ranks, services->node, NULL, 0);
    }
    if (rc != 0 || (rc = rmc_collective_begin(collective)) != 0)
        rmc_operation_finish(operation, rc);
}

static void ask_parent(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_name_t parent = rmc_collective_member(collective, collective->subtree.parent);

    if (collective->asked_to_restart)
        return;
    collective->asked_to_restart = true;
    send_restart(operation->services, &parent, operation->key, operation->id, 0);

    /* A parent that has never joined has released nobody, and may never answer. */
    int rc = rmc_node_lookup(operation->services->node, &parent, &parent);
    if (rc != 0 && rc != RMC_EPEER)
        restart(collective);
}

void rmc_collective_on_resized(rmc_collective_t *collective)
{
    rmc_ranks_t ranks;

    if (!collective->is_whole_job)
        return;
    int rc = rmc_ranks_init(&ranks, collective->operation.services->node, NULL, 0);
    bool same = rc == 0 && rmc_ranks_equal(&ranks, &collective->ranks);
    rmc_ranks_fini(&ranks);
    if (!same && collective->phase == RMC_GATHERING)
        restart(collective);
    else if (!same && collective->phase == RMC_CONTRIBUTED)
        ask_parent(collective);
}

void rmc_collective_on_restart(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    rmc_contribution_t *contribution = rmc_contribution_find(services, key, &message->sender);
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);

    if (wire->status != 0 || (collective != NULL && collective->phase == RMC_RELEASING))
        return;
    bool has_contributed = collective != NULL && collective->phase == RMC_CONTRIBUTED;
    if (contribution == NULL || contribution->call_id != call_id) {
        if (has_contributed && collective->operation.id == call_id)
            restart(collective);
    } else if (has_contributed) {
        ask_parent(collective);
    } else {
        restart_child(services, contribution);
    }
}
