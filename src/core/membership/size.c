/* The job's ranks: its size, which only grows, and the ranks that have been retired. */
#include "core/membership/internal.h"

#include <stdlib.h>

static uint32_t index_of(const rmc_job_ranks_t *ranks, uint32_t rank)
{
    uint32_t low = 0;

    for (uint32_t high = ranks->retired_count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (ranks->retired[middle] < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool rmc_ranks_has_retired(const rmc_job_ranks_t *ranks, uint32_t rank)
{
    uint32_t index = index_of(ranks, rank);
    return index < ranks->retired_count && ranks->retired[index] == rank;
}

static int add(rmc_job_ranks_t *ranks, uint32_t rank)
{
    uint32_t index = index_of(ranks, rank);

    if (rmc_ranks_has_retired(ranks, rank))
        return 0;
    uint32_t *retired = realloc(ranks->retired, (ranks->retired_count + 1) * sizeof *retired);
    if (retired == NULL)
        return RMC_ENOMEM;
    memmove(&retired[index + 1], &retired[index],
            (ranks->retired_count++ - index) * sizeof *retired);
    retired[index] = rank;
    ranks->retired = retired;
    return 0;
}

/* Returns whether the rank was there. */
static bool drop(rmc_job_ranks_t *ranks, uint32_t rank)
{
    uint32_t index = index_of(ranks, rank);

    if (!rmc_ranks_has_retired(ranks, rank))
        return false;
    memmove(&ranks->retired[index], &ranks->retired[index + 1],
            (--ranks->retired_count - index) * sizeof *ranks->retired);
    return true;
}

void rmc_size_raise_event(rmc_membership_t *membership)
{
    const rmc_job_ranks_t *ranks = &membership->view.ranks;

    if (membership->view.admitted && !membership->view.is_quiet)
        rmc_context_raise(membership->ctx,
                          &(rmc_event_t){.kind = RMC_EVENT_RESIZED,
                                         .view = membership->view.number,
                                         .receivers = ranks->size - ranks->retired_count});
}

void rmc_size_grow(rmc_membership_t *membership, uint32_t size)
{
    if (size <= membership->view.ranks.size)
        return;
    membership->view.ranks.size = size;
    rmc_size_raise_event(membership);
}

int rmc_size_retire(rmc_membership_t *membership, uint32_t rank)
{
    rmc_job_ranks_t *ranks = &membership->view.ranks;
    uint32_t before = ranks->retired_count;

    int rc = rank < ranks->size ? add(ranks, rank) : 0;

    if (ranks->retired_count != before)
        rmc_size_raise_event(membership);
    return rc;
}

void rmc_size_on_join(rmc_membership_t *membership, const rmc_frame_t *join)
{
    if (membership->view.ranks.size == 0)
        rmc_size_grow(membership, join->size);
    /* A node that only rejoins is still the one that was retired. */
    if (!(join->flags & RMC_FLAG_REJOIN) && drop(&membership->view.ranks, join->member.rank)) {
        drop(&membership->requests.retiring, join->member.rank);
        rmc_size_raise_event(membership);
    }
}

bool rmc_size_request(rmc_membership_t *membership)
{
    const rmc_job_ranks_t *ranks = &membership->view.ranks;
    rmc_job_ranks_t *retiring = &membership->requests.retiring;
    uint32_t size = membership->requests.size;

    if (size > ranks->size)
        rmc_ask_root(membership, &(rmc_frame_t){.kind = RMC_FRAME_GROW, .size = size});
    for (uint32_t i = 0; i < retiring->retired_count;) {
        uint32_t rank = retiring->retired[i];
        bool is_retired = rmc_ranks_has_retired(ranks, rank);
        /* A minority's change may yet be undone. A node that was told of another size than its own
         * may have named a rank that the job lacks. */
        if (rmc_now_ns(membership->ctx) < membership->current_until_ns &&
            (is_retired || rank >= rmc_max(size, ranks->size))) {
            drop(retiring, rank);
            continue;
        }
        if (!is_retired)
            rmc_ask_root(membership, &(rmc_frame_t){.kind = RMC_FRAME_RETIRE, .member.rank = rank});
        i++;
    }
    return size > ranks->size || retiring->retired_count > 0;
}

void rmc_size_check_own(rmc_membership_t *membership)
{
    uint32_t own = membership->settings.job_size;
    uint32_t size = membership->view.ranks.size;

    if (own != 0 && own != size && size != 0)
        rmc_context_raise_text(membership->ctx,
                               &(rmc_event_t){.kind = RMC_EVENT_ERROR,
                                              .status = RMC_ECONFIG,
                                              .peer = *rmc_own_name(membership->ctx),
                                              .view = membership->view.number},
                               "its size is %u, but the running job's is %u, which it takes; a "
                               "member can call rmc_node_grow",
                               own, size);
    if (own != size || membership->view.ranks.retired_count > 0)
        rmc_size_raise_event(membership);
}

const rmc_job_ranks_t *rmc_membership_ranks(const rmc_membership_t *membership)
{
    return &membership->view.ranks;
}

int rmc_membership_grow(rmc_membership_t *membership, uint32_t size)
{
    if (size == 0 || size > RMC_RANK_AUTO || size < membership->view.ranks.size)
        return RMC_EINVAL;
    membership->requests.size = (uint32_t)rmc_max(membership->requests.size, size);
    rmc_requests_plan(membership, 0);
    return 0;
}

int rmc_membership_retire(rmc_membership_t *membership, uint32_t rank)
{
    if (rank >= rmc_max(membership->view.ranks.size, membership->requests.size))
        return RMC_EINVAL;
    rmc_requests_plan(membership, 0);
    return add(&membership->requests.retiring, rank);
}
