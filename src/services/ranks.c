#include "services/ranks.h"

#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

int rmc_ranks_init(rmc_ranks_t *ranks, const rmc_node_t *node, const uint32_t *list, size_t count)
{
    uint32_t size = rmc_node_size(node);
    uint32_t end = size != 0 ? size : RMC_RANK_AUTO;

    *ranks = (rmc_ranks_t){.count = size};
    if (list == NULL)
        return size > 0 && count == 0 ? 0 : RMC_EINVAL;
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
    /* The ranks 0 to count - 1 are always stored without a list, so that equal sets hash alike. */
    if (ranks->list[count - 1] == count - 1)
        rmc_ranks_fini(ranks);
    return 0;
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
