#include "services/group.h"

#include <stdlib.h>

struct rmc_group {
    rmc_ranks_t ranks;
    rmc_order_t order;
    uint32_t *positions; /* the inverse of `order`; NULL if that is ascending */
    uint32_t list[];
};

static bool is_ascending(const uint32_t *list, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (list[i] < list[i - 1])
            return false;
    }
    return true;
}

static int record_order(rmc_group_t *group)
{
    rmc_order_t *order = &group->order;

    order->indices = calloc(group->ranks.count, sizeof *order->indices);
    group->positions = calloc(group->ranks.count, sizeof *group->positions);
    if (order->indices == NULL || group->positions == NULL)
        return RMC_ENOMEM;
    order->digest = RMC_DIGEST_START;
    for (uint32_t position = 0; position < group->ranks.count; position++) {
        uint32_t index = rmc_ranks_find(&group->ranks, group->list[position]);
        order->indices[position] = index;
        order->digest = rmc_digest(order->digest, index);
        group->positions[index] = position;
    }
    return 0;
}

int rmc_group_create(const uint32_t *ranks, size_t count, rmc_group_t **out)
{
    if (ranks == NULL || count > INT32_MAX || out == NULL)
        return RMC_EINVAL;
    rmc_group_t *group = calloc(1, sizeof *group + count * sizeof *ranks);
    if (group == NULL)
        return RMC_ENOMEM;

    memcpy(group->list, ranks, count * sizeof *ranks);
    int rc = rmc_ranks_init(&group->ranks, NULL, ranks, count);
    if (rc == 0 && !is_ascending(ranks, count))
        rc = record_order(group);
    if (rc == 0)
        *out = group;
    else
        rmc_group_free(group);
    return rc;
}

void rmc_group_free(rmc_group_t *group)
{
    if (group == NULL)
        return;
    rmc_ranks_fini(&group->ranks);
    rmc_order_fini(&group->order);
    free(group->positions);
    free(group);
}

const uint32_t *rmc_group_ranks(const rmc_group_t *group)
{
    return group != NULL ? group->list : NULL;
}

size_t rmc_group_size(const rmc_group_t *group)
{
    return group != NULL ? group->ranks.count : 0;
}

int rmc_group_position(const rmc_group_t *group, uint32_t rank)
{
    if (group == NULL)
        return RMC_EINVAL;
    uint32_t index = rmc_ranks_find(&group->ranks, rank);
    if (index == RMC_NOT_A_MEMBER)
        return RMC_ENOENT;
    return (int)(group->positions != NULL ? group->positions[index] : index);
}

int rmc_ranks_choose(rmc_ranks_t *ranks, rmc_node_t *node, const rmc_group_t *group,
                     const uint32_t *list, size_t count)
{
    if (group == NULL)
        return rmc_ranks_init(ranks, node, list, count);

    uint32_t size = rmc_node_size(node);
    uint32_t last = rmc_ranks_at(&group->ranks, group->ranks.count - 1);
    *ranks = (rmc_ranks_t){0};
    if (list != NULL || count > 0 || (size != 0 && last >= size))
        return RMC_EINVAL;
    return rmc_ranks_copy(ranks, &group->ranks);
}

int rmc_order_init(rmc_order_t *order, const rmc_group_t *group)
{
    *order = (rmc_order_t){0};
    if (group == NULL || group->order.indices == NULL)
        return 0;
    size_t size = group->ranks.count * sizeof *order->indices;
    if ((order->indices = malloc(size)) == NULL)
        return RMC_ENOMEM;
    memcpy(order->indices, group->order.indices, size);
    order->digest = group->order.digest;
    return 0;
}

void rmc_order_fini(rmc_order_t *order)
{
    free(order->indices);
}
