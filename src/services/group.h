/* Groups, and the ranks that a call names by a group or by a list. */
#ifndef RMC_SERVICES_GROUP_H
#define RMC_SERVICES_GROUP_H

#include "services/ranks.h"

/* The order of a call's answers. All zero is ascending order of rank. */
typedef struct rmc_order {
    uint32_t *indices; /* for each answer, its rank's index in the set */
    uint64_t digest;
} rmc_order_t;

static inline uint32_t rmc_order_index(const rmc_order_t *order, uint32_t position)
{
    return order->indices != NULL ? order->indices[position] : position;
}

/* As rmc_ranks_init, but takes the ranks of `group` if there is one. */
int rmc_ranks_choose(rmc_ranks_t *ranks, rmc_node_t *node, const rmc_group_t *group,
                     const uint32_t *list, size_t count);

/* Copies the order of `group`, which may be NULL. */
int rmc_order_init(rmc_order_t *order, const rmc_group_t *group);
void rmc_order_fini(rmc_order_t *order);

#endif
