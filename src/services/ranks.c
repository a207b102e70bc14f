#include "services/ranks.h"

#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

int rmc_ranks_begin(rmc_ranks_t *ranks, size_t run_count)
{
    *ranks =
        (rmc_ranks_t){.runs = calloc(run_count, sizeof *ranks->runs), .digest = RMC_DIGEST_START};
    return ranks->runs != NULL ? 0 : RMC_ENOMEM;
}

void rmc_ranks_append(rmc_ranks_t *ranks, uint32_t first, uint32_t end)
{
    const rmc_rank_run_t *last = ranks->run_count > 0 ? &ranks->runs[ranks->run_count - 1] : NULL;

    if (first >= end)
        return;
    if (last == NULL || first - last->rank != ranks->count - last->index)
        ranks->runs[ranks->run_count++] = (rmc_rank_run_t){first, ranks->count};
    ranks->count += end - first;
}

int rmc_ranks_end(rmc_ranks_t *ranks)
{
    if (ranks->run_count == 1 && ranks->runs[0].rank == 0)
        rmc_ranks_fini(ranks);
    for (uint32_t i = 0; i < ranks->run_count; i++)
        ranks->digest =
            rmc_digest(rmc_digest(ranks->digest, ranks->runs[i].rank), ranks->runs[i].index);
    return ranks->count > 0 ? 0 : RMC_EINVAL;
}

/* Another thread may change the view between the calls, and RMC_EVENT_RESIZED then follows. */
static int init_whole_job(rmc_ranks_t *ranks, rmc_node_t *node, uint32_t size)
{
    size_t capacity = (size_t)rmc_node_retired(node, NULL, 0);

    if (capacity == 0) {
        ranks->count = size;
        return 0;
    }
    uint32_t *retired = malloc(capacity * sizeof *retired);
    if (retired == NULL || rmc_ranks_begin(ranks, capacity + 1) != 0) {
        free(retired);
        return RMC_ENOMEM;
    }
    size_t count = (size_t)rmc_node_retired(node, retired, capacity);
    uint32_t next = 0;
    for (size_t i = 0; i < count && i < capacity && retired[i] < size; i++) {
        rmc_ranks_append(ranks, next, retired[i]);
        next = retired[i] + 1;
    }
    rmc_ranks_append(ranks, next, size);
    free(retired);
    return rmc_ranks_end(ranks);
}

int rmc_ranks_init(rmc_ranks_t *ranks, rmc_node_t *node, const uint32_t *list, size_t count)
{
    uint32_t size = rmc_node_size(node);
    uint32_t end = size != 0 ? size : RMC_RANK_AUTO;

    *ranks = (rmc_ranks_t){.digest = RMC_DIGEST_START};
    if (list == NULL)
        return size > 0 && count == 0 ? init_whole_job(ranks, node, size) : RMC_EINVAL;
    if (count == 0 || count > end)
        return RMC_EINVAL;
    uint32_t *sorted = malloc(count * sizeof *list);
    int rc = sorted != NULL ? rmc_ranks_begin(ranks, count) : RMC_ENOMEM;

    if (rc == 0)
        qsort(memcpy(sorted, list, count * sizeof *list), count, sizeof *list, compare);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (sorted[i] >= end || (i > 0 && sorted[i] == sorted[i - 1]))
            rc = RMC_EINVAL;
        else
            rmc_ranks_append(ranks, sorted[i], sorted[i] + 1);
    }
    free(sorted);
    return rc != 0 ? rc : rmc_ranks_end(ranks);
}

int rmc_ranks_copy(rmc_ranks_t *copy, const rmc_ranks_t *ranks)
{
    size_t size = ranks->run_count * sizeof *ranks->runs;

    *copy = *ranks;
    if (size == 0)
        return 0;
    if ((copy->runs = malloc(size)) == NULL)
        return RMC_ENOMEM;
    memcpy(copy->runs, ranks->runs, size);
    return 0;
}

void rmc_ranks_fini(rmc_ranks_t *ranks)
{
    free(ranks->runs);
    ranks->runs = NULL;
    ranks->run_count = 0;
}

bool rmc_ranks_equal(const rmc_ranks_t *a, const rmc_ranks_t *b)
{
    return a->count == b->count && a->run_count == b->run_count &&
           (a->run_count == 0 || memcmp(a->runs, b->runs, a->run_count * sizeof *a->runs) == 0);
}

/* The last run that begins at or before this rank or index, or else the first run. */
static uint32_t find_run(const rmc_ranks_t *ranks, uint32_t value, bool is_rank)
{
    uint32_t low = 0;

    for (uint32_t high = ranks->run_count; high - low > 1;) {
        uint32_t middle = low + (high - low) / 2;
        if ((is_rank ? ranks->runs[middle].rank : ranks->runs[middle].index) <= value)
            low = middle;
        else
            high = middle;
    }
    return low;
}

uint32_t rmc_ranks_at(const rmc_ranks_t *ranks, uint32_t index)
{
    if (ranks->run_count == 0)
        return index;
    const rmc_rank_run_t *run = &ranks->runs[find_run(ranks, index, false)];
    return run->rank + (index - run->index);
}

uint32_t rmc_ranks_find(const rmc_ranks_t *ranks, uint32_t rank)
{
    if (ranks->run_count == 0)
        return rank < ranks->count ? rank : RMC_NOT_A_MEMBER;
    uint32_t at = find_run(ranks, rank, true);
    const rmc_rank_run_t *run = &ranks->runs[at];
    uint32_t length = (at + 1 < ranks->run_count ? run[1].index : ranks->count) - run->index;
    return rank >= run->rank && rank - run->rank < length ? run->index + (rank - run->rank)
                                                          : RMC_NOT_A_MEMBER;
}
