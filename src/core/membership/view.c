/* Applying changes to the view. A node follows the view from when it first has a parent, but tells
 * its program and its streams of the other members only once it is listed itself. */
#include "core/membership/internal.h"

#include <inttypes.h>
#include <stdlib.h>

static bool is_own(const rmc_membership_t *membership, const rmc_incarnation_t *incarnation)
{
    return memcmp(incarnation, &rmc_own_name(membership->ctx)->incarnation, sizeof *incarnation) ==
           0;
}

static bool has_own_rank(const rmc_membership_t *membership, const rmc_job_member_t *member)
{
    return member->record.rank != RMC_RANK_NONE &&
           member->record.rank == rmc_own_name(membership->ctx)->rank;
}

/* `change` is 1 as the member is listed, and -1 as it ceases to be. */
static void count(rmc_membership_t *membership, const rmc_job_member_t *member, int change)
{
    rmc_view_state_t *view = &membership->view;
    rmc_role_t role = rmc_record_role(&member->record);

    view->listed[role] += (uint32_t)change;
    view->ended[role] += member->ended ? (uint32_t)change : 0;
    view->unreachable += member->unreachable ? (uint32_t)change : 0;
    view->remote += member->remote ? (uint32_t)change : 0;
    view->remote_observers += member->remote && member->record.observer ? (uint32_t)change : 0;
}

static void raise_reachability(rmc_membership_t *membership, const rmc_job_member_t *member)
{
    if (member->introduced && !member->record.observer)
        rmc_context_raise(membership->ctx,
                          &(rmc_event_t){.kind = member->unreachable ? RMC_EVENT_UNREACHABLE
                                                                     : RMC_EVENT_REACHABLE,
                                         .peer = rmc_record_name(&member->record, membership->ctx),
                                         .view = membership->view.number});
}

static void set_unreachable(rmc_membership_t *membership, rmc_job_member_t *member,
                            bool unreachable)
{
    if (member->unreachable == unreachable)
        return;
    member->unreachable = unreachable;
    membership->view.unreachable += unreachable ? 1 : UINT32_MAX;
    raise_reachability(membership, member);
}

static void introduce(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_view_state_t *view = &membership->view;

    if (rmc_member_is_announced(member) || member->hidden || has_own_rank(membership, member) ||
        rmc_record_id(&member->record) == rmc_own_id(membership->ctx) ||
        !rmc_record_is_in_reach(&member->record, membership))
        return;
    bool is_new = !member->introduced;
    member->introduced = member->owes_join = true;
    member->join_serial = ++view->serial;
    member->next_join = NULL;
    *view->last_join = member;
    view->last_join = &member->next_join;
    if (!is_new)
        return;
    member->returned |= view->has_forgotten;
    view->introduced += !member->record.observer;
    rmc_member_events_raise(membership);
    if (member->unreachable)
        raise_reachability(membership, member);

    rmc_subscription_table_introduce(membership, member, 0);
    rmc_link_t *link = rmc_connect_is_wanted(membership, member)
                           ? rmc_view_connect(membership, member)
                           : rmc_links_by_id(membership->links, rmc_record_id(&member->record));
    if (link != NULL)
        rmc_peer_check_usable(rmc_peer_of(link));
}

void rmc_view_check_admitted(rmc_membership_t *membership)
{
    rmc_view_state_t *view = &membership->view;

    if (view->admitted || !rmc_is_listed(view->self))
        return;
    RMC_TRACE(membership->ctx, "this node is a member from view %" PRIu64 " on, after %.1f ms",
              view->self->joined, (double)rmc_context_age_ns(membership->ctx) / RMC_MS);
    view->admitted = true;
    view->admitted_ns = rmc_now_ns(membership->ctx);
    if (!membership->has_joined)
        rmc_size_check_own(membership);
    RMC_EACH_LISTED (member, membership)
        introduce(membership, member);
}

void rmc_view_unlist(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_view_state_t *view = &membership->view;

    if (!rmc_is_listed(member))
        return;
    count(membership, member, -1);
    if (member == view->self) {
        RMC_LIST_EACH (rmc_subscription_t, own, &membership->subscriptions.waiting, in_waiting)
            rmc_list_remove(&own->in_waiting);
    }
    member->state = RMC_MEMBER_UNCONFIRMED;
    rmc_list_remove(&member->in_view);
    rmc_list_append(&view->unlisted, &member->in_view);
}

void rmc_view_remove(rmc_membership_t *membership, rmc_job_member_t *member, rmc_departure_t how,
                     uint64_t number)
{
    rmc_view_state_t *view = &membership->view;
    rmc_name_t name = rmc_record_name(&member->record, membership->ctx);

    assert(member->state != RMC_MEMBER_GONE);
    rmc_view_unlist(membership, member);
    rmc_member_ref(member);
    member->state = RMC_MEMBER_GONE;
    member->ended = membership->recheck = true;
    member->how = (uint8_t)how;
    member->departed = number;
    member->departure_serial = ++view->serial;
    member->since_ns = rmc_now_ns(membership->ctx);
    view->introduced -= member->introduced && !member->record.observer;
    rmc_list_remove(&member->in_view);
    rmc_list_append(&view->departed, &member->in_view);
    rmc_map_remove(&view->strangers, rmc_name_id(&name), member);
    rmc_map_remove(&view->superseded, rmc_name_id(&name), member);
    if (!member->introduced)
        rmc_map_remove(&view->by_rank, name.rank, member);
    if (view->self == member)
        view->self = NULL;
    if (has_own_rank(membership, member))
        rmc_requests_plan(membership, 0);

    rmc_member_drop_link(membership, member);
    rmc_subscription_table_sweep(membership, member);
    membership->ops->on_left(membership->links, member, &name);
    rmc_connect_flush(membership, member, NULL);
    rmc_member_unref(membership, member);
}

/* Makes `member`, a stranger, the one that its id and its rank lead to. An unconfirmed member that
 * had either has lost it. */
static int enter(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_view_state_t *view = &membership->view;
    uint64_t id = rmc_record_id(&member->record);
    rmc_job_member_t *earlier = rmc_map_get(&view->by_id, id);

    /* Another side's view may list a generation that has since rejoined on this side. */
    if (rmc_member_is_later(earlier, &member->record) && earlier->state != RMC_MEMBER_GONE) {
        rmc_map_remove(&view->strangers, id, member);
        member->state = RMC_MEMBER_UNCONFIRMED;
        return rmc_map_put(&view->superseded, id, member);
    }
    if (earlier != NULL && earlier->state != RMC_MEMBER_GONE) {
        rmc_view_remove(membership, earlier, RMC_DEPARTURE_RESET, 0);
        earlier = rmc_map_get(&view->by_id, id);
    }
    if (rmc_map_put(&view->by_id, id, member) != 0)
        return RMC_ENOMEM;
    rmc_map_remove(&view->strangers, id, member);
    member->state = RMC_MEMBER_UNCONFIRMED;
    member->returned = earlier != NULL && earlier->introduced;

    return 0;
}

/* A root that never knew of a departure may list the member once more. The program hears nothing of
 * that. If the departure stands, the root is told. If only this node's side has missed the member,
 * this node rejoins once the member proves to be alive, as it has ended their sessions. */
static void check_return(rmc_membership_t *membership, rmc_job_member_t *member,
                         const rmc_job_member_t *gone, bool is_down)
{
    rmc_departure_t how = (rmc_departure_t)gone->how;
    bool was_raised = gone->introduced || gone->hidden;
    bool stands = !gone->disputed && (how != RMC_DEPARTURE_SILENT || (was_raised && is_down));

    member->hidden = stands || was_raised;
    if (stands)
        rmc_member_end(membership, member, how == RMC_DEPARTURE_SILENT ? RMC_DEPARTURE_RESET : how);
}

/* The program may have yet to hear of a departure that only a lost view has numbered. */
static void renumber(rmc_membership_t *membership, const rmc_frame_t *change)
{
    RMC_LIST_EACH (rmc_job_member_t, member, &membership->view.departed, in_view) {
        if (memcmp(&member->record.incarnation, &change->member.incarnation,
                   sizeof change->member.incarnation) != 0)
            continue;
        if (change->kind == RMC_FRAME_JOIN) {
            member->joined = change->view;
        } else if (member->departed == 0) {
            member->departed = change->view;
            member->how = change->how;
        }
    }
}

static int take_rank(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_view_state_t *view = &membership->view;
    rmc_job_member_t *holder = rmc_map_get(&view->by_rank, member->record.rank);

    if (member->record.rank == RMC_RANK_NONE)
        return 0;
    if (holder != NULL && holder != member && holder != view->self &&
        holder->state != RMC_MEMBER_GONE) {
        /* A view that has missed the member's end must not cost its successor the rank. */
        if (member->ended && !holder->ended)
            return 0;
        holder->disputed = !holder->ended;
        rmc_view_remove(membership, holder, RMC_DEPARTURE_SILENT, 0);
    }
    return rmc_map_put(&view->by_rank, member->record.rank, member);
}

/* A link that is up without a member has been dropping the peer's frames. */
static void check_link(rmc_membership_t *membership, const rmc_job_member_t *member)
{
    rmc_link_t *link = rmc_links_by_id(membership->links, rmc_record_id(&member->record));

    if (link != NULL && rmc_link_is_up(link) && !rmc_link_is_self(link) &&
        rmc_peer_member(link) == NULL)
        rmc_link_abort_later(link, RMC_DEPARTURE_RESET);
}

static int set_host(rmc_job_member_t *member, const char *name)
{
    size_t size = strlen(name) + 1;

    if (member->host == NULL && (member->host = malloc(size)) != NULL)
        memcpy(member->host, name, size);
    return member->host != NULL ? 0 : RMC_ENOMEM;
}

static int apply_join(rmc_membership_t *membership, const rmc_frame_t *join)
{
    rmc_view_state_t *view = &membership->view;
    rmc_job_member_t *member = rmc_member_find(membership, &join->member.incarnation);

    if (rmc_is_listed(member))
        return 0;
    if (member == NULL || member->state == RMC_MEMBER_GONE) {
        const rmc_job_member_t *gone = member;
        const rmc_job_member_t *known = rmc_map_get(&view->by_id, rmc_record_id(&join->member));
        member = rmc_member_create(membership, &join->member);
        if (member != NULL && gone != NULL) {
            check_return(membership, member, gone, join->flags & RMC_FLAG_DOWN);
            renumber(membership, join);
        } else if (member != NULL && rmc_member_is_later(known, &join->member)) {
            member->hidden = true;
            rmc_member_end(membership, member, RMC_DEPARTURE_RESET);
        }
    }
    if (member == NULL || set_host(member, join->name) != 0 ||
        rmc_member_set_addresses(membership, member, join) != 0 ||
        (member->state == RMC_MEMBER_STRANGER && enter(membership, member) != 0) ||
        take_rank(membership, member) != 0)
        return RMC_ENOMEM;

    if (is_own(membership, &join->member.incarnation))
        view->self = member;
    member->record = join->member;
    member->state = RMC_MEMBER_LISTED;
    member->joined = join->view;
    member->remote = member != view->self && !rmc_record_is_neighbour(&member->record, membership);
    rmc_list_remove(&member->in_view);
    rmc_list_append(&view->members, &member->in_view);
    count(membership, member, 1);
    set_unreachable(membership, member, join->flags & RMC_FLAG_DOWN);
    rmc_size_on_join(membership, join);
    check_link(membership, member);
    if (member->ended)
        rmc_requests_plan(membership, 0);
    if (view->admitted && !membership->must_rejoin)
        introduce(membership, member);
    /* Two claims to one rank are settled in the handshake. */
    if (member != view->self && (member->hidden || has_own_rank(membership, member)))
        rmc_view_connect(membership, member);
    return 0;
}

static int apply_gone(rmc_membership_t *membership, const rmc_frame_t *gone)
{
    rmc_job_member_t *member = rmc_member_find(membership, &gone->member.incarnation);
    rmc_departure_t how = (rmc_departure_t)gone->how;

    if (is_own(membership, &gone->member.incarnation) && membership->withdrawn_ns == 0) {
        rmc_view_rejoin(membership, "the job has removed it");
        return 0;
    }
    /* A departure is worth remembering even if this node never listed the member. */
    if (rmc_map_get(&membership->view.by_id, rmc_record_id(&gone->member)) == NULL) {
        if ((member == NULL && (member = rmc_member_create(membership, &gone->member)) == NULL) ||
            enter(membership, member) != 0)
            return RMC_ENOMEM;
        member->joined = gone->view;
    }
    if (member != NULL && (member->hidden || member->state == RMC_MEMBER_GONE))
        renumber(membership, gone);
    if (member == NULL || member->state == RMC_MEMBER_GONE)
        return 0;
    RMC_TRACE(membership->ctx, "view %" PRIu64 " removes %s: %s", gone->view,
              rmc_member_text(membership, member).text,
              how == RMC_DEPARTURE_LEFT ? "it has left" : rmc_departure_cause(how));
    member->disputed = (gone->flags & RMC_FLAG_CONTESTED) && !member->ended;
    if (member->disputed && how == RMC_DEPARTURE_SILENT)
        membership->view.disputed_until_ns =
            rmc_now_ns(membership->ctx) + rmc_recent_ns(membership);
    rmc_view_remove(membership, member, how, gone->view);
    rmc_channel_records_on_departure(membership, how);
    return 0;
}

static int apply_to_member(rmc_membership_t *membership, rmc_job_member_t *member,
                           const rmc_frame_t *change, unsigned flags)
{
    bool subscribes = change->kind == RMC_FRAME_SUBSCRIBE;

    if (change->kind == RMC_FRAME_UNREACHABLE || change->kind == RMC_FRAME_REACHABLE) {
        set_unreachable(membership, member, change->kind == RMC_FRAME_UNREACHABLE);
        return 0;
    }
    if (change->kind == RMC_FRAME_ADDRESS) {
        /* The change may be an old one, which this node must put right. */
        if (member == membership->view.self)
            rmc_requests_plan(membership, 0);
        /* A member is counted by its role, which no address changes. */
        return (member->record.address.port == 0) == (change->member.address.port == 0)
                   ? rmc_member_set_addresses(membership, member, change)
                   : 0;
    }
    if (!subscribes)
        rmc_subscription_table_remove(membership, member, change->subscription);
    else if (rmc_subscription_table_add(membership, member, change, flags) != 0)
        return RMC_ENOMEM;
    if (member == membership->view.self)
        rmc_subscriptions_on_view(membership, change->subscription, subscribes);
    return 0;
}

int rmc_view_apply(rmc_membership_t *membership, const rmc_frame_t *change, unsigned flags)
{
    rmc_view_state_t *view = &membership->view;
    rmc_job_member_t *member;

    membership->recheck = true;
    switch (change->kind) {
    case RMC_FRAME_JOIN:
        view->members_changed = view->number;
        return apply_join(membership, change);
    case RMC_FRAME_GONE:
        view->members_changed = view->number;
        return apply_gone(membership, change);
    case RMC_FRAME_GROW:
        rmc_size_grow(membership, change->size);
        return 0;
    case RMC_FRAME_RETIRE:
        return rmc_size_retire(membership, change->member.rank);
    case RMC_FRAME_CHANNEL:
        return rmc_channel_records_apply(membership, &change->record);
    case RMC_FRAME_ROOT:
        view->root = rmc_record_id(&change->member);
        view->term = change->new_term;
        return 0;
    default:
        member = rmc_member_find(membership, &change->member.incarnation);
        return rmc_is_listed(member) ? apply_to_member(membership, member, change, flags) : 0;
    }
}

void rmc_view_clear(rmc_membership_t *membership)
{
    rmc_view_state_t *view = &membership->view;
    rmc_job_member_t *member;

    view->is_confirmed = true;
    RMC_EACH_LISTED (listed, membership)
        rmc_view_unlist(membership, listed);
    while ((member = RMC_LIST_FIRST(&view->unlisted, rmc_job_member_t, in_view)) != NULL)
        rmc_view_remove(membership, member,
                        member->ended ? (rmc_departure_t)member->how : RMC_DEPARTURE_RESET, 0);
    RMC_LIST_EACH (rmc_job_member_t, former, &view->former, in_view)
        rmc_member_destroy(membership, former);
    /* The members may all be listed again, so none of these departures is remembered. */
    RMC_LIST_EACH (rmc_job_member_t, departed, &view->departed, in_view)
        departed->forgotten = true;
    rmc_map_fini(&view->by_id, NULL);
    rmc_map_fini(&view->by_rank, NULL);
    rmc_change_log_trim(membership, UINT64_MAX);
    rmc_channel_records_unlist(membership, true);
    view->former_count = 0;
    view->term = view->number = view->root = view->contested_until_ns = view->disputed_until_ns = 0;
    view->has_forgotten |= view->admitted;
    view->admitted = view->is_confirmed = false;
}
