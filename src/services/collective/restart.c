/* Taking a contribution back: when the ranks of the whole job or the members' hosts change, and the
 * call begins again in another tree, or when the call is cancelled.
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

static void restart_children(rmc_services_t *services, uint64_t key, uint64_t owner_id)
{
    rmc_contribution_t *children[RMC_TREE_CHILDREN_MAX];

    for (uint32_t i = rmc_contributions_of(services, key, owner_id, children); i-- > 0;)
        restart_child(services, children[i]);
}

/* Gives a reference to the tree that the call would have now. */
static int find_current_tree(const rmc_collective_t *collective, rmc_tree_t **out)
{
    rmc_ranks_t ranks;

    if (!collective->is_whole_job)
        return rmc_collective_find_tree(collective, &collective->tree->ranks, out);
    int rc = rmc_ranks_init(&ranks, collective->operation.services->node, NULL, 0);
    if (rc == 0)
        rc = rmc_collective_find_tree(collective, &ranks, out);
    rmc_ranks_fini(&ranks);
    return rc;
}

static void replace_tree(rmc_collective_t *collective, rmc_tree_t *tree)
{
    rmc_tree_release(&collective->operation.services->trees, collective->tree);
    collective->tree = tree;
}

static void restart(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_tree_t *tree;

    /* A call that has timed out ends with its search. */
    if (collective->search != NULL)
        return;
    /* The children of a node that is gathering ask when they hear of the change. */
    rmc_collective_detach_all(collective);
    restart_children(operation->services, operation->key, operation->id);
    operation->id = operation->services->next_id++;
    rmc_operation_set_key(operation, operation->id);
    collective->phase = RMC_GATHERING;
    collective->reported_departure = collective->asked_to_restart = false;

    int rc = find_current_tree(collective, &tree);
    if (rc == 0) {
        replace_tree(collective, tree);
        rc = rmc_collective_begin(collective);
    }
    if (rc != 0)
        rmc_operation_finish(operation, rc);
}

/* Returns whether to wait for the answer. A parent that has never joined has released nobody, and
 * may never answer. */
static bool ask_parent(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_name_t parent = rmc_collective_parent(collective);

    if (collective->asked_to_restart)
        return true;
    collective->asked_to_restart = true;
    send_restart(operation->services, &parent, operation->key, operation->id, 0);
    int rc = rmc_node_lookup(operation->services->node, &parent, &parent);
    return rc == 0 || rc == RMC_EPEER;
}

static void restart_when_safe(rmc_collective_t *collective)
{
    if (collective->phase == RMC_GATHERING ||
        (collective->phase == RMC_CONTRIBUTED && !ask_parent(collective)))
        restart(collective);
}

void rmc_collective_check_tree(rmc_collective_t *collective)
{
    rmc_tree_t *tree = NULL;

    if (collective->phase != RMC_GATHERING && find_current_tree(collective, &tree) == 0 &&
        tree->layout == collective->tree->layout &&
        rmc_ranks_equal(&tree->ranks, &collective->tree->ranks)) {
        replace_tree(collective, tree);
        return;
    }
    rmc_tree_release(&collective->operation.services->trees, tree);
    restart_when_safe(collective);
}

void rmc_collective_withdraw(rmc_collective_t *collective)
{
    rmc_operation_t *operation = &collective->operation;
    rmc_contribution_t *children[RMC_TREE_CHILDREN_MAX];

    rmc_collective_detach_all(collective);
    if (collective->phase == RMC_CONTRIBUTED && !ask_parent(collective))
        restart_children(operation->services, operation->key, operation->id);
    for (uint32_t i =
             rmc_contributions_of(operation->services, operation->key, operation->id, children);
         i-- > 0;) {
        children[i]->state = RMC_ORPHANED;
        children[i]->parent_rank = rmc_collective_parent(collective).rank;
        children[i]->parent_identity = collective->parent_identity;
    }
}

void rmc_collective_on_restart(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                               rmc_wire_t *wire)
{
    uint64_t call_id = rmc_wire_get(wire);
    rmc_contribution_t *asker = rmc_contribution_find(services, key, call_id, &message->sender);
    rmc_collective_t *collective = rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, key);

    if (wire->status != 0)
        return;
    if (asker == NULL) {
        if (collective == NULL || collective->operation.id != call_id)
            restart_children(services, key, call_id);
        else if (collective->phase == RMC_CONTRIBUTED)
            restart(collective);
    } else if (asker->state == RMC_SENT_UP) {
        restart_when_safe(collective);
    } else if (asker->state != RMC_ORPHANED) {
        restart_child(services, asker);
    }
}
