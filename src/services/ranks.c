#include "services/ranks.h"

#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

/* The ranks 0 to count - 1 are always stored without a list, so that equal sets hash alike. */
static int simplify(rmc_ranks_t *ranks)
{
    if (ranks->list[ranks->count - 1] == ranks->count - 1)
        rmc_ranks_fini(ranks);
    return 0;
}

static int init_whole_job(rmc_ranks_t *ranks, rmc_node_t *node, uint32_t size)
{
    uint32_t capacity = (uint32_t)rmc_node_retired(node, NULL, 0);

    *ranks = (rmc_ranks_t){.count = size};
    if (capacity == 0)
        return 0;
    uint32_t *retired = malloc(capacity * sizeof *retired);
    ranks->list = malloc(size * sizeof *ranks->list);
    if (retired == NULL || ranks->list == NULL) {
        free(retired);
        return RMC_ENOMEM;
    }
    uint32_t count = (uint32_t)rmc_node_retired(node, retired, capacity);
    uint32_t next = 0;
    ranks->count = 0;
    for (uint32_t rank = 0; rank < size; rank++) {
        if (next < count && next < capacity && retired[next] == rank)
            next++;
        else
            ranks->list[ranks->count++] = rank;
    }
    free(retired);
    return ranks->count > 0 ? simplify(ranks) : RMC_EINVAL;
}

int rmc_ranks_init(rmc_ranks_t *ranks, rmc_node_t *node, const uint32_t *list, size_t count)
{
    uint32_t size = rmc_node_size(node);
    uint32_t end = size != 0 ? size : RMC_RANK_AUTO;

    *ranks = (rmc_ranks_t){.count = size};
    if (list == NULL)
        return size > 0 && count == 0 ? init_whole_job(ranks, node, size) : RMC_EINVAL;
    if (count == 0 || count > end)
        return RMC_EINVAL;
    ranks->list = malloc(count * sizeof *list);
    if (ranks->list == NULL)
        return RMC_ENOMEM;

    ranks->count = (uint32_t)count;
    qsort(memcpy(ranks->list, list, count * sizeof *list), count, sizeof *list, compare);
    for (size_t i = 0; i < count; i++) {
        if (ranks->list[i] >= end || (i > 0 && ranks->list[i] == ranks->list[i - 1]))
            return RMC_EINVAL;
    }
    return simplify(ranks);
}

void rmc_ranks_fini(rmc_ranks_t *ranks)
{
    free(ranks->list);
    ranks->list = NULL;
}

uint32_t rmc_ranks_find(const rmc_ranks_t *ranks, uint32_t rank)
{
    if (ranks->list == NULL)
        return rank < ranks->count ? rank : RMC_NOT_A_MEMBER;
    const uint32_t *found = bsearch(&rank, ranks->list, ranks->count, sizeof rank, compare);
    return found != NULL ? (uint32_t)(found - ranks->list) : RMC_NOT_A_MEMBER;
}
