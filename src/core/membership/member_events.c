/* The program hears of joins and departures in the order of the view, and of each departure only
 * after the member's last message. A program that leaves such a message unread for long hears of
 * later changes first, but of the holders of one rank always in turn. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* So many departed members are remembered, for lookups and to keep them from joining again. */
#define FORMER_MAX 4096U

void rmc_member_destroy(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_view_state_t *view = &membership->view;

    assert(member->references == 0 && member->subscription_count == 0 && !member->owes_join);
    rmc_map_remove(&view->by_id, rmc_record_id(&member->record), member);
    rmc_map_remove(&view->by_rank, member->record.rank, member);
    rmc_map_remove(&view->strangers, rmc_record_id(&member->record), member);
    rmc_list_remove(&member->in_view);
    free(member->host);
    free(member->alternates);
    free(member);
}

static void remember(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_view_state_t *view = &membership->view;
    rmc_opener_t *opener = rmc_map_get(&view->openers, (uintptr_t)member);

    if (opener != NULL) {
        rmc_map_remove(&view->openers, (uintptr_t)member, opener);
        rmc_opener_fini(opener);
        free(opener);
    }
    if (member->joined == 0 || member->forgotten) {
        rmc_member_destroy(membership, member);
        return;
    }
    rmc_list_remove(&member->in_view);
    rmc_list_append(&view->former, &member->in_view);
    if (++view->former_count <= FORMER_MAX)
        return;

    rmc_job_member_t *oldest = RMC_LIST_FIRST(&view->former, rmc_job_member_t, in_view);
    view->has_forgotten |= rmc_departure_may_return((rmc_departure_t)oldest->how);
    view->former_count--;
    rmc_member_destroy(membership, oldest);
}

/* Returns false if there is no memory, and tries again later. */
static bool post(rmc_membership_t *membership, const rmc_job_member_t *member, rmc_event_t event)
{
    if (!rmc_member_is_announced(member) || member->record.observer ||
        rmc_context_is_leaving(membership->ctx))
        return true;

    event.peer = rmc_record_name(&member->record, membership->ctx);
    rmc_queued_event_t *queued = rmc_queued_event_create(&event);
    if (queued == NULL)
        return rmc_has_lasted(membership, rmc_now_ns(membership->ctx), RMC_SPAN_POLL);
    rmc_context_post(membership->ctx, &queued);
    return true;
}

static bool post_departure(rmc_membership_t *membership, const rmc_job_member_t *member)
{
    return post(membership, member,
                (rmc_event_t){
                    .kind = member->how == RMC_DEPARTURE_LEFT ? RMC_EVENT_LEFT : RMC_EVENT_FAILED,
                    .view = member->departed,
                    .text = rmc_departure_cause((rmc_departure_t)member->how),
                });
}

/* Whether the departure of an earlier holder of the rank, or generation of the guest, is still to
 * be raised. */
static bool has_predecessor(const rmc_view_state_t *view, const rmc_job_member_t *member)
{
    RMC_LIST_EACH (rmc_job_member_t, gone, &view->departed, in_view) {
        if (gone->departure_serial > member->join_serial)
            return false;
        if (gone->introduced &&
            (member->record.rank != RMC_RANK_NONE
                 ? gone->record.rank == member->record.rank
                 : rmc_record_id(&gone->record) == rmc_record_id(&member->record)))
            return true;
    }
    return false;
}

/* Raises the joins from `*at` on that come before `serial`. Returns false if memory runs out. */
static bool raise_joins(rmc_membership_t *membership, rmc_job_member_t ***at, uint32_t serial)
{
    rmc_view_state_t *view = &membership->view;

    for (rmc_job_member_t *member; (member = **at) != NULL && member->join_serial < serial;) {
        bool waits = has_predecessor(view, member);
        if (!waits && !post(membership, member,
                            (rmc_event_t){.kind = RMC_EVENT_JOINED, .view = member->joined}))
            return false;
        if (!member->delivers) {
            member->delivers = true;
            if (member->references > 0)
                membership->ops->on_joined(membership->links, member);
        }
        if (waits) {
            *at = &member->next_join;
            continue;
        }
        member->owes_join = false;
        if ((**at = member->next_join) == NULL)
            view->last_join = *at;
    }
    return true;
}

void rmc_member_events_raise(rmc_membership_t *membership)
{
    rmc_job_member_t **join = &membership->view.first_join;

    if (membership->view.admitted && !membership->view.is_confirmed &&
        !rmc_context_is_leaving(membership->ctx))
        return;
    RMC_LIST_EACH (rmc_job_member_t, member, &membership->view.departed, in_view) {
        if (!raise_joins(membership, &join, member->departure_serial))
            return;
        if (member->references == 0 && !member->owes_join) {
            if (!post_departure(membership, member))
                return;
            remember(membership, member);
        } else if (member->introduced && !rmc_context_is_leaving(membership->ctx) &&
                   !rmc_has_lasted(membership, member->since_ns, RMC_SPAN_MISSING)) {
            return;
        }
    }
    raise_joins(membership, &join, UINT32_MAX);
}

void rmc_member_events_forget(rmc_membership_t *membership)
{
    rmc_view_state_t *view = &membership->view;
    rmc_job_member_t **at = &view->first_join;

    for (rmc_job_member_t *member; (member = *at) != NULL;) {
        /* One that has gone may have left messages, which come after its join. */
        member->owes_join =
            member->delivers || (member->state == RMC_MEMBER_GONE && member->references > 0);
        if (member->owes_join)
            at = &member->next_join;
        else
            *at = member->next_join;
    }
    view->last_join = at;
}

bool rmc_member_is_announced(const rmc_job_member_t *member)
{
    return member->owes_join || member->delivers;
}

void rmc_member_unref(rmc_membership_t *membership, rmc_job_member_t *member)
{
    assert(member == NULL || member->references > 0);
    if (member != NULL && --member->references == 0 && member->state == RMC_MEMBER_GONE)
        rmc_member_events_raise(membership);
}
