/* The order of a tree's membership events. The program hears of the holders of one rank, or the
 * generations of one guest, strictly in turn, and of each one's departure only after its last
 * message. */
#include "core/membership/internal.h"

#include <stdlib.h>

static bool is_same_rank(const rmc_member_record_t *a, const rmc_member_record_t *b)
{
    return a->rank != RMC_RANK_NONE ? a->rank == b->rank : rmc_record_id(a) == rmc_record_id(b);
}

/* The oldest holder of the rank whose departure has yet to be raised. */
static rmc_job_member_t *oldest_holder(const rmc_tree_t *tree, const rmc_member_record_t *record)
{
    RMC_LIST_EACH (rmc_job_member_t, member, &tree->view.departed, in_view) {
        if (!member->second_claimant && is_same_rank(&member->record, record))
            return member;
    }
    return record->rank != RMC_RANK_NONE ? rmc_map_get(&tree->view.by_rank, record->rank)
                                         : rmc_map_get(&tree->view.by_id, rmc_record_id(record));
}

static void destroy(rmc_job_member_t *member)
{
    assert(member->gone && member->references == 0 && member->stream_state == NULL);
    assert(member->subscriptions == NULL && member->pending_frames == NULL);
    rmc_queued_event_destroy(member->joined);
    rmc_list_remove(&member->in_view);
    if (member->opener != NULL)
        rmc_opener_fini(member->opener);
    free(member->opener);
    free(member);
}

/* Returns false if there is no memory, and has the heartbeat try again. */
static bool raise_departure(rmc_membership_t *membership, const rmc_job_member_t *member)
{
    rmc_event_t event = {.peer = rmc_record_name(&member->record, membership->ctx)};

    rmc_departure_describe((rmc_departure_t)member->departure, &event);
    rmc_queued_event_t *queued = rmc_queued_event_create(&event);
    if (queued == NULL) {
        rmc_heartbeat_start(membership);
        return false;
    }
    rmc_context_post(membership->ctx, &queued);
    return true;
}

void rmc_member_events_raise(rmc_tree_t *tree, rmc_member_record_t record)
{
    rmc_membership_t *membership = tree->membership;
    rmc_job_member_t *member;

    while ((member = oldest_holder(tree, &record)) != NULL) {
        bool is_news = !member->record.observer && !rmc_context_is_leaving(membership->ctx);
        if (is_news && member->joined != NULL)
            rmc_context_post(membership->ctx, &member->joined);
        if (!member->gone || member->references > 0 ||
            (is_news && !raise_departure(membership, member)))
            return;
        destroy(member);
    }
}

void rmc_member_unref(rmc_membership_t *membership, rmc_job_member_t *member)
{
    assert(member == NULL || member->references > 0);
    if (member == NULL || --member->references > 0 || !member->gone)
        return;
    if (member->second_claimant)
        destroy(member);
    else
        rmc_member_events_raise(membership->tree, member->record);
}

void rmc_member_events_catch_up(rmc_tree_t *tree)
{
    rmc_membership_t *membership = tree->membership;
    rmc_list_t *departed = &tree->view.departed;
    rmc_job_member_t *member = RMC_LIST_FIRST(departed, rmc_job_member_t, in_view);
    rmc_job_member_t *last = NULL;

    /* Letting go of one member may free others of its rank, so the next is referenced first. */
    for (; member != NULL; member = RMC_LIST_NEXT(departed, member, rmc_job_member_t, in_view)) {
        rmc_member_ref(member);
        rmc_member_unref(membership, last);
        last = member;
        if (member->second_claimant)
            membership->ops->on_claim_settled(membership->links, member, false);
    }
    rmc_member_unref(membership, last);
}
