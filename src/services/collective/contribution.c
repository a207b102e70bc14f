/* The contributions that children have sent, by key, and the calls that have claimed them. */
#include "services/collective/collective.h"

#include <assert.h>
#include <stdlib.h>

static rmc_contribution_t *with_key(rmc_contribution_t *contribution, uint64_t key)
{
    while (contribution != NULL && contribution->key != key)
        contribution = LIST_NEXT(contribution, in_bucket);
    return contribution;
}

#define FOR_EACH_WITH_KEY(each, services, key)                                                     \
    for (rmc_contribution_t * (each) =                                                             \
             with_key(LIST_FIRST(&(services)->contributions[(key) % RMC_OPERATION_BUCKETS]), key); \
         (each) != NULL; (each) = with_key(LIST_NEXT(each, in_bucket), key))

rmc_contribution_t *rmc_contribution_find(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                          const rmc_name_t *child)
{
    FOR_EACH_WITH_KEY (each, services, key) {
        if (each->call_id == call_id && each->child.rank == child->rank)
            return each;
    }
    return NULL;
}

rmc_contribution_t *rmc_contribution_get(rmc_services_t *services, uint64_t key, uint64_t call_id,
                                         const rmc_name_t *child)
{
    FOR_EACH_WITH_KEY (each, services, key) {
        if (each->child.rank != child->rank || each->state >= RMC_SENT_UP)
            continue;
        if (each->call_id == call_id)
            return each;
        rmc_contribution_drop(services, each);
        break;
    }
    rmc_contribution_t *contribution = malloc(sizeof *contribution);
    if (contribution != NULL) {
        *contribution = (rmc_contribution_t){.key = key, .call_id = call_id, .child = *child};
        LIST_INSERT_HEAD(&services->contributions[key % RMC_OPERATION_BUCKETS], contribution,
                         in_bucket);
    }
    return contribution;
}

uint32_t rmc_contributions_of(rmc_services_t *services, uint64_t key, uint64_t owner_id,
                              rmc_contribution_t *list[RMC_TREE_CHILDREN_MAX])
{
    uint32_t count = 0;

    FOR_EACH_WITH_KEY (each, services, key) {
        if (each->state == RMC_UNCLAIMED || each->owner_id != owner_id)
            continue;
        assert(count < RMC_TREE_CHILDREN_MAX);
        list[count++] = each;
    }
    return count;
}

rmc_collective_t *rmc_contribution_owner(rmc_services_t *services,
                                         const rmc_contribution_t *contribution)
{
    if (contribution->state == RMC_UNCLAIMED)
        return NULL;
    rmc_collective_t *collective =
        rmc_operation_find(services, RMC_OPERATION_COLLECTIVE, contribution->key);
    return collective != NULL && collective->operation.id == contribution->owner_id ? collective
                                                                                    : NULL;
}

void rmc_contribution_drop(rmc_services_t *services, rmc_contribution_t *contribution)
{
    rmc_collective_t *owner =
        contribution->state == RMC_ATTACHED ? rmc_contribution_owner(services, contribution) : NULL;

    if (owner != NULL)
        owner->arrived &= ~(UINT64_C(1) << contribution->slot);
    LIST_REMOVE(contribution, in_bucket);
    rmc_buffer_fini(&contribution->data.buffer);
    free(contribution);
}

void rmc_contributions_visit(rmc_services_t *services,
                             void (*visit)(rmc_services_t *, rmc_contribution_t *, const void *),
                             const void *arg)
{
    for (size_t i = 0; i < RMC_OPERATION_BUCKETS; i++) {
        for (rmc_contribution_t *next, *each = LIST_FIRST(&services->contributions[i]);
             each != NULL; each = next) {
            next = LIST_NEXT(each, in_bucket);
            visit(services, each, arg);
        }
    }
}

void rmc_collective_attach(rmc_collective_t *collective, rmc_contribution_t *contribution)
{
    if (collective->phase != RMC_GATHERING || contribution->state != RMC_UNCLAIMED ||
        !contribution->complete || contribution->layout != collective->tree->layout)
        return;

    uint32_t place = rmc_tree_find(collective->tree, contribution->child.rank);
    for (uint32_t slot = 0; slot < collective->child_count; slot++) {
        uint64_t identity = collective->child_identities[slot];
        if (collective->children[slot] != place ||
            (identity != 0 && identity != rmc_identity(&contribution->child)))
            continue;
        contribution->state = RMC_ATTACHED;
        contribution->owner_id = collective->operation.id;
        contribution->slot = slot;
        collective->arrived |= UINT64_C(1) << slot;
    }
}

void rmc_collective_attach_all(rmc_collective_t *collective)
{
    FOR_EACH_WITH_KEY (each, collective->operation.services, collective->operation.key) {
        rmc_collective_attach(collective, each);
    }
}

void rmc_collective_detach_all(rmc_collective_t *collective)
{
    FOR_EACH_WITH_KEY (each, collective->operation.services, collective->operation.key) {
        if (each->state == RMC_ATTACHED)
            each->state = RMC_UNCLAIMED;
    }
    collective->arrived = 0;
}
