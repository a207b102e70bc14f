/* The job's size, and which ranks make up the whole job. */
#include "api/internal.h"

uint32_t rmc_node_size(const rmc_node_t *node)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): taking the lock changes nothing of the node
    rmc_node_t *locked = (rmc_node_t *)(uintptr_t)node;

    if (node == NULL)
        return 0;
    rmc_node_lock_passive(locked);
    uint32_t size = rmc_membership_ranks(rmc_node_membership(node))->size;
    rmc_node_unlock_passive(locked);
    return size;
}

int rmc_node_retired(rmc_node_t *node, uint32_t *ranks, size_t capacity)
{
    if (node == NULL || (ranks == NULL && capacity > 0))
        return RMC_EINVAL;

    rmc_node_lock_passive(node);
    const rmc_job_ranks_t *job = rmc_membership_ranks(rmc_node_membership(node));
    size_t count = job->retired_count;
    for (size_t i = 0; i < rmc_min(count, capacity); i++)
        ranks[i] = job->retired[i];
    rmc_node_unlock_passive(node);
    return (int)count;
}

static int change(rmc_node_t *node, int (*request)(rmc_membership_t *, uint32_t), uint32_t value)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0)
        return rmc_call_end(node, rc);

    rmc_engine_t *engine = rmc_node_lock(node);
    rc = rmc_node_config(node)->observer ? RMC_EDIRECTION
                                         : request(rmc_node_membership(node), value);
    rmc_engine_run(engine);
    rmc_node_unlock(node);
    return rmc_call_end(node, rc);
}

int rmc_node_grow(rmc_node_t *node, uint32_t size)
{
    return change(node, rmc_membership_grow, size);
}

int rmc_node_retire(rmc_node_t *node, uint32_t rank)
{
    return change(node, rmc_membership_retire, rank);
}
