/* A copy of the whole view, for a child that is new, far behind, or from another side of the job.
 * The child takes it in only once it is complete. Its entries are changes without a term. */
#include "core/membership/internal.h"

#include <inttypes.h>
#include <stdio.h>

/* Older departures are found out one by one: see RMC_MEMBER_UNCONFIRMED. */
#define DEPARTURES_MAX 256U

/* An entry needs some view, or it would pass for a request. */
static void send_entry(rmc_link_t *link, rmc_frame_t *entry)
{
    entry->view = rmc_max(entry->view, 1);
    rmc_link_queue_frame(link, entry);
}

static void send_begin(const rmc_peer_t *child)
{
    send_entry(child->link, &(rmc_frame_t){.kind = RMC_FRAME_COPY_BEGIN,
                                           .attachment = child->status.attachment});
}

/* The former member after `member`, or else the next whose departure is still to be raised. */
static const rmc_job_member_t *next_departed(const rmc_view_state_t *view,
                                             const rmc_job_member_t *member)
{
    rmc_list_t *at = member != NULL ? member->in_view.next : view->former.next;

    return rmc_list_owner(&view->departed, at == &view->former ? view->departed.next : at,
                          offsetof(rmc_job_member_t, in_view));
}

/* Sends the recent departures from `member` on that came before `end`, and returns the next. */
static const rmc_job_member_t *send_departures(const rmc_membership_t *membership, rmc_link_t *link,
                                               const rmc_job_member_t *member, uint64_t end)
{
    const rmc_view_state_t *view = &membership->view;

    for (; member != NULL && member->departed < end; member = next_departed(view, member)) {
        const rmc_job_member_t *latest = rmc_map_get(&view->by_id, rmc_record_id(&member->record));
        if ((member == latest || rmc_member_is_later(latest, &member->record)) &&
            member->departed != 0 &&
            rmc_now_ns(membership->ctx) - member->since_ns < rmc_recent_ns(membership))
            send_entry(link,
                       &(rmc_frame_t){.kind = RMC_FRAME_GONE,
                                      .flags = (uint8_t)(member->disputed ? RMC_FLAG_CONTESTED : 0),
                                      .view = member->departed,
                                      .member = member->record,
                                      .how = member->how});
    }
    return member;
}

static void send_member(rmc_link_t *link, const rmc_job_member_t *member)
{
    rmc_frame_t entry = {.kind = RMC_FRAME_JOIN,
                         .flags = member->unreachable ? RMC_FLAG_DOWN : 0,
                         .view = member->joined,
                         .member = member->record,
                         .alternates = rmc_member_alternates(member)};
    rmc_remote_subscription_t subscription;

    snprintf(entry.name, sizeof entry.name, "%s", member->host);
    send_entry(link, &entry);
    for (uint32_t i = 0; rmc_member_subscription_at(member, i, &subscription); i++) {
        entry = rmc_subscription_frame(&member->record.incarnation, &subscription);
        send_entry(link, &entry);
    }
}

void rmc_copy_send(const rmc_peer_t *child)
{
    const rmc_membership_t *membership = child->membership;
    const rmc_view_state_t *view = &membership->view;
    rmc_frame_t end = {.kind = RMC_FRAME_COPY_END,
                       .view = view->number,
                       .term = view->term,
                       .size = view->ranks.size};
    const rmc_job_member_t *departed = next_departed(view, NULL);
    uint64_t root = htole64(view->root);

    send_begin(child);
    for (uint32_t left = view->former_count; left > DEPARTURES_MAX; left--)
        departed = next_departed(view, departed);
    RMC_EACH_LISTED (member, membership) {
        departed = send_departures(membership, child->link, departed, member->joined);
        send_member(child->link, member);
    }
    send_departures(membership, child->link, departed, UINT64_MAX);
    for (uint32_t i = 0; i < view->ranks.retired_count; i++)
        send_entry(child->link,
                   &(rmc_frame_t){.kind = RMC_FRAME_RETIRE, .member.rank = view->ranks.retired[i]});
    for (const rmc_channel_record_t *at = NULL; (at = rmc_channel_records_next(membership, at));)
        send_entry(child->link, &(rmc_frame_t){.kind = RMC_FRAME_CHANNEL, .record = *at});
    memcpy(end.member.incarnation.bytes, &root, sizeof root);
    rmc_link_queue_frame(child->link, &end);
}

static void check_entry(rmc_membership_t *membership, const rmc_frame_t *entry)
{
    const rmc_name_t *own = rmc_own_name(membership->ctx);

    if (entry->kind == RMC_FRAME_GONE && membership->withdrawn_ns == 0 &&
        !memcmp(&entry->member.incarnation, &own->incarnation, sizeof own->incarnation))
        rmc_view_rejoin(membership, "the job has removed it");
}

/* A subscription is added only after those that have ended are gone, as one may replace another. */
static void apply_member(rmc_membership_t *membership, const rmc_frame_t *entry)
{
    rmc_job_member_t *member = rmc_member_find(membership, &entry->member.incarnation);

    if (entry->kind == RMC_FRAME_SUBSCRIBE && member != NULL)
        rmc_subscription_table_mark(member, entry->subscription);
    else if ((entry->kind == RMC_FRAME_JOIN || entry->kind == RMC_FRAME_GONE) &&
             rmc_view_apply(membership, entry, 0) != 0)
        rmc_view_rejoin(membership, "no memory for the view");
}

static void apply_subscription(rmc_membership_t *membership, const rmc_frame_t *entry)
{
    unsigned flags = membership->view.has_overrun ? RMC_FLAG_OVERRUN : 0U;

    if ((entry->kind == RMC_FRAME_SUBSCRIBE || entry->kind == RMC_FRAME_RETIRE ||
         entry->kind == RMC_FRAME_CHANNEL) &&
        rmc_view_apply(membership, entry, flags) != 0)
        rmc_view_rejoin(membership, "no memory for the view");
}

static void for_each_entry(rmc_membership_t *membership,
                           void (*act)(rmc_membership_t *membership, const rmc_frame_t *entry))
{
    rmc_frame_t entry;

    for (uint32_t i = 0; i < membership->copy.count && !membership->must_rejoin; i++) {
        rmc_encoded_frame_decode(membership->copy.frames[i], &entry);
        act(membership, &entry);
    }
}

static uint64_t sum_of_ranks(const rmc_job_ranks_t *ranks)
{
    uint64_t sum = ranks->size;

    for (uint32_t i = 0; i < ranks->retired_count; i++)
        sum += rmc_random(&(uint64_t){ranks->retired[i]});
    return sum;
}

/* The children have followed the view that this node is giving up. If the new one has removed this
 * node, it has most likely removed them too, which they would find out one new root at a time. */
static void pass_on(rmc_membership_t *membership, const rmc_frame_t *end)
{
    RMC_EACH_CHILD (child, membership) {
        if (!child->fed)
            continue;
        send_begin(child);
        for (uint32_t i = 0; i < membership->copy.count; i++)
            rmc_link_queue_encoded(child->link, membership->copy.frames[i]);
        rmc_link_queue_frame(child->link, end);
    }
    membership->passed_on_ns = rmc_now_ns(membership->ctx);
}

bool rmc_copy_is_passing_on(rmc_membership_t *membership)
{
    RMC_EACH_CHILD (child, membership) {
        if (!rmc_frame_queue_is_settled(rmc_link_frames(child->link)))
            return !rmc_has_lasted(membership, membership->passed_on_ns, RMC_SPAN_STEP);
    }
    return false;
}

static void install(rmc_membership_t *membership, const rmc_frame_t *end)
{
    rmc_view_state_t *view = &membership->view;
    uint64_t ranks_before = sum_of_ranks(&view->ranks);

    for_each_entry(membership, check_entry);
    pass_on(membership, end);
    if (membership->must_rejoin)
        return;
    RMC_TRACE(membership->ctx, "taking a copy of view %" PRIu64 " in place of view %" PRIu64,
              end->view, view->number);
    /* Another side's subscribers may have been ready for long. If this node has been sending as
     * though it knew every subscriber, it has not kept what they are owed. */
    view->has_overrun = view->admitted && view->term != end->term && membership->side.was_current;
    RMC_LIST_EACH (rmc_job_member_t, member, &view->departed, in_view)
        member->departed = view->term == end->term ? member->departed : 0;
    rmc_change_log_trim(membership, UINT64_MAX);
    view->number = view->members_changed = end->view;
    view->term = end->term;
    view->root = rmc_record_id(&end->member);
    view->ranks.size = end->size;
    view->ranks.retired_count = 0;
    view->contested_until_ns = view->disputed_until_ns = 0;
    membership->side.stable = membership->side.lease_end_ns = membership->current_until_ns = 0;
    membership->overlay.yielded = false;

    rmc_channel_records_unlist(membership, false);
    if (!view->is_confirmed)
        rmc_member_events_forget(membership);
    RMC_EACH_LISTED (member, membership)
        rmc_view_unlist(membership, member);
    for_each_entry(membership, apply_member);
    RMC_EACH_LISTED (member, membership)
        rmc_subscription_table_sweep(membership, member);
    RMC_LIST_EACH (rmc_job_member_t, member, &view->unlisted, in_view)
        rmc_subscription_table_sweep(membership, member);

    /* Nor have that side's senders waited for a subscription of this node's that their view lacks.
     */
    RMC_LIST_EACH (rmc_subscription_t, own, &membership->subscriptions.all, in_membership) {
        if (!rmc_member_has_subscription(view->self, own->described.id))
            own->serial_at_ready = 0;
    }

    /* The ranks' changes are raised as one. */
    view->is_quiet = true;
    for_each_entry(membership, apply_subscription);
    view->is_quiet = false;
    if (sum_of_ranks(&view->ranks) != ranks_before)
        rmc_size_raise_event(membership);
    if (!membership->must_rejoin)
        rmc_view_check_admitted(membership);
    /* A new node's requests are on their way already. */
    if (view->admitted)
        rmc_requests_plan(membership, 0);
}

int rmc_copy_on_frame(rmc_membership_t *membership, const rmc_frame_t *frame)
{
    bool is_entry = frame->kind != RMC_FRAME_COPY_BEGIN && frame->kind != RMC_FRAME_COPY_END;

    if (is_entry)
        return membership->is_copying ? rmc_frame_list_add(&membership->copy, frame) : 0;
    if (frame->kind == RMC_FRAME_COPY_END && membership->is_copying)
        install(membership, frame);
    rmc_frame_list_clear(&membership->copy);
    membership->is_copying =
        frame->kind == RMC_FRAME_COPY_BEGIN && frame->attachment == membership->overlay.attachment;
    membership->recheck = true;
    return 0;
}
