/* The latest nodes that have gone. */
#include "core/membership/internal.h"

#include <stdlib.h>

#define TOMBSTONES_MAX 4096U

static void destroy(rmc_membership_t *membership, rmc_tombstone_t *tombstone)
{
    if (tombstone == NULL)
        return;
    rmc_map_remove(&membership->tombstones.by_id, rmc_name_id(&tombstone->name), tombstone);
    rmc_map_remove(&membership->tombstones.by_rank, tombstone->name.rank, tombstone);
    rmc_list_remove(&tombstone->in_membership);
    membership->tombstones.silent -= tombstone->how == RMC_DEPARTURE_SILENT;
    free(tombstone);
}

static void forget(rmc_membership_t *membership, rmc_tombstone_t *tombstone)
{
    destroy(membership, tombstone);
    membership->ops->on_own_change(membership->links, RMC_OWN_FORGOT_DEPARTURE);
}

void rmc_tombstone_add(rmc_membership_t *membership, const rmc_name_t *name,
                       uint32_t own_generation, rmc_departure_t how)
{
    rmc_map_t *by_id = &membership->tombstones.by_id;

    if (rmc_name_id(name) == rmc_own_id(membership->ctx))
        return;
    destroy(membership, rmc_map_get(by_id, rmc_name_id(name)));
    if (by_id->count == TOMBSTONES_MAX) {
        rmc_tombstone_t *oldest =
            RMC_LIST_FIRST(&membership->tombstones.all, rmc_tombstone_t, in_membership);
        /* Only a node that may still be running can return. */
        if (rmc_departure_may_return(oldest->how))
            forget(membership, oldest);
        else
            destroy(membership, oldest);
    }

    rmc_tombstone_t *tombstone = malloc(sizeof *tombstone);
    if (tombstone == NULL) {
        forget(membership, NULL);
        return;
    }
    *tombstone = (rmc_tombstone_t){.name = *name,
                                   .own_generation = own_generation,
                                   .how = how,
                                   .unwitnessed = membership->dropping_links};
    rmc_list_append(&membership->tombstones.all, &tombstone->in_membership);
    membership->tombstones.silent += how == RMC_DEPARTURE_SILENT;
    if (rmc_map_put(by_id, rmc_name_id(name), tombstone) != 0 ||
        (name->rank != RMC_RANK_NONE &&
         rmc_map_put(&membership->tombstones.by_rank, name->rank, tombstone) != 0))
        forget(membership, tombstone);
}

void rmc_tombstone_remove(rmc_membership_t *membership, const rmc_name_t *name)
{
    rmc_map_t *by_rank = &membership->tombstones.by_rank;

    destroy(membership, rmc_map_get(&membership->tombstones.by_id, rmc_name_id(name)));
    rmc_map_remove(by_rank, name->rank, rmc_map_get(by_rank, name->rank));
}

const rmc_tombstone_t *rmc_tombstone_find(const rmc_membership_t *membership,
                                          const rmc_name_t *pattern)
{
    uint64_t id = rmc_name_id(pattern);
    return id != 0 ? rmc_map_get(&membership->tombstones.by_id, id)
                   : rmc_map_get(&membership->tombstones.by_rank, pattern->rank);
}

void rmc_tombstones_clear(rmc_membership_t *membership)
{
    rmc_map_fini(&membership->tombstones.by_rank, NULL);
    rmc_map_fini(&membership->tombstones.by_id, free);
    rmc_list_init(&membership->tombstones.all);
    membership->tombstones.silent = 0;
}
