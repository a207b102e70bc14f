/* The contributions that children have sent, by key, and the collectives that they belong to. */

#include "services/collective/collective.h"

#include <stdlib.h>

rmc_contribution_t *rmc_contribution_find(rmc_services_t *services, uint64_t key,
                                          const rmc_name_t *child)
{
    rmc_contribution_t *contribution;

    LIST_FOREACH (contribution, &services->contributions[key % RMC_OPERATION_BUCKETS], in_bucket) {
        if (contribution->key == key && contribution->child.rank == child->rank)
            break;
    }
    return contribution;
}

void rmc_contribution_destroy(rmc_contribution_t *contribution)
{
    if (contribution == NULL)
        return;
    LIST_REMOVE(contribution, in_bucket);
    rmc_buffer_fini(&contribution->parts.buffer);
    free(contribution);
}

rmc_collective_t *rmc_contribution_drop(rmc_services_t *services, rmc_contribution_t *contribution)
{
    rmc_collective_t *collective =
        rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, contribution->key);
    rmc_collective_t *counting = NULL;

    for (uint32_t i = 0; collective != NULL && i < RMC_TREE_RADIX_MAX; i++) {
        if (collective->children[i] == contribution) {
            collective->children[i] = NULL;
            counting = collective;
        }
    }
    rmc_contribution_destroy(contribution);
    return counting;
}

void rmc_contributions_drop_all(rmc_services_t *services, const rmc_name_t *child)
{
    for (size_t i = 0; i < RMC_OPERATION_BUCKETS; i++) {
        for (rmc_contribution_t *next, *each = LIST_FIRST(&services->contributions[i]);
             each != NULL; each = next) {
            next = LIST_NEXT(each, in_bucket);
            if (child == NULL || rmc_pattern_matches(&each->child, child))
                rmc_contribution_drop(services, each);
        }
    }
}

void rmc_collective_attach(rmc_collective_t *collective, rmc_contribution_t *contribution)
{
    uint32_t index = rmc_ranks_find(&collective->ranks, contribution->child.rank);

    for (uint32_t i = 0; i < rmc_subtree_children(&collective->subtree); i++) {
        if (rmc_subtree_child(&collective->subtree, i).root != index)
            continue;
        uint64_t identity = collective->child_identities[i];
        if (identity == 0 || identity == rmc_identity(&contribution->child))
            collective->children[i] = contribution;
        return;
    }
}

void rmc_collective_attach_all(rmc_collective_t *collective)
{
    rmc_services_t *services = collective->operation.services;
    uint64_t key = collective->operation.key;
    rmc_contribution_t *contribution;

    LIST_FOREACH (contribution, &services->contributions[key % RMC_OPERATION_BUCKETS], in_bucket) {
        if (contribution->key == key)
            rmc_collective_attach(collective, contribution);
    }
}

rmc_contribution_t *rmc_contribution_get(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                         const rmc_name_t *child)
{
    rmc_contribution_t *contribution = rmc_contribution_find(services, key, child);

    if (contribution != NULL && contribution->call_id == call_id)
        return contribution;
    if (contribution != NULL)
        rmc_contribution_drop(services, contribution);
    contribution = malloc(sizeof *contribution);
    if (contribution != NULL) {
        *contribution = (rmc_contribution_t){.key = key, .call_id = call_id, .child = *child};
        LIST_INSERT_HEAD(&services->contributions[key % RMC_OPERATION_BUCKETS], contribution,
                         in_bucket);
    }
    return contribution;
}
