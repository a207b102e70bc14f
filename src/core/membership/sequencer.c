/* What the root numbers: the requests that change something, and its own verdicts on members that
 * do not answer. */
#include "core/membership/internal.h"

#include <inttypes.h>

/* No node may open more channels than this. */
#define SUBSCRIPTIONS_MAX 16384U

/* Whether the request is for a departure that no other side of the job could deny. */
static bool is_proven(const rmc_membership_t *membership, const rmc_frame_t *request)
{
    const rmc_job_member_t *member = rmc_member_find(membership, &request->member.incarnation);

    return request->kind == RMC_FRAME_GONE && member != NULL && member->ended &&
           !member->disputed && !rmc_departure_may_return((rmc_departure_t)request->how);
}

/* Without memory the change is not made, and whatever has led to it will do so again. */
static int number(rmc_membership_t *membership, const rmc_frame_t *request)
{
    rmc_frame_t change = *request;

    change.view = membership->view.number + 1;
    change.term = membership->view.term;
    change.flags &=
        request->kind == RMC_FRAME_SUBSCRIBE ? (uint8_t)~RMC_FLAG_CONTESTED : RMC_FLAG_REJOIN;
    /* A minority becomes a majority of what is left, half way through removing the others. */
    if ((!membership->root.has_majority && !is_proven(membership, request)) ||
        (request->kind == RMC_FRAME_GONE && request->how == RMC_DEPARTURE_SILENT &&
         rmc_is_contested(membership)))
        change.flags |= RMC_FLAG_CONTESTED;
    int rc = rmc_feed_append(membership, &change);
    if (rc != 0)
        rmc_has_lasted(membership, rmc_now_ns(membership->ctx), RMC_SPAN_POLL);
    return rc;
}

static int number_departure(rmc_membership_t *membership, const rmc_member_record_t *record,
                            rmc_departure_t how)
{
    return number(membership,
                  &(rmc_frame_t){.kind = RMC_FRAME_GONE, .member = *record, .how = (uint8_t)how});
}

static uint32_t count_listed(const rmc_view_state_t *view)
{
    uint32_t count = 0;

    for (size_t role = 0; role < RMC_ROLES; role++)
        count += view->listed[role];
    return count;
}

static void turn_away(rmc_membership_t *membership, const rmc_member_record_t *record)
{
    rmc_name_t name = rmc_record_name(record, membership->ctx);
    const rmc_link_t *link = rmc_links_by_id(membership->links, rmc_name_id(&name));

    rmc_membership_report_full(membership, &name);
    if (link != NULL)
        rmc_adapter_turn_away(rmc_link_adapter(link), rmc_link_address(link), rmc_name_id(&name));
    else if (record->address.port != 0 && rmc_membership_network(membership) != NULL)
        rmc_adapter_turn_away(rmc_membership_network(membership), &record->address,
                              rmc_name_id(&name));
}

/* Returns whether the rank is free. If its holder lives, the two nodes settle who leaves. */
static bool claim_rank(rmc_membership_t *membership, uint32_t rank)
{
    rmc_job_member_t *holder = rmc_map_get(&membership->view.by_rank, rank);

    if (!rmc_is_listed(holder))
        return true;
    if (holder->ended)
        return number_departure(membership, &holder->record, (rmc_departure_t)holder->how) == 0;
    rmc_peer_t *peer =
        holder != membership->view.self ? rmc_failure_check(membership, holder) : NULL;
    /* One request may be from a node that has since gone. A live one repeats it. */
    if (peer != NULL && !rmc_is_within(membership, peer->claimed_ns, RMC_SPAN_STEP)) {
        peer->is_claimed = rmc_is_within(membership, peer->claimed_ns, RMC_SPAN_SILENT);
        peer->claimed_ns = rmc_now_ns(membership->ctx);
    }
    return false;
}

static void on_join(rmc_membership_t *membership, const rmc_frame_t *join)
{
    const rmc_member_record_t *record = &join->member;
    const rmc_job_member_t *known = rmc_map_get(&membership->view.by_id, rmc_record_id(record));
    uint32_t generation = rmc_incarnation_generation(&record->incarnation);
    bool is_same =
        known != NULL && rmc_incarnation_generation(&known->record.incarnation) == generation;
    const rmc_job_member_t *stale =
        rmc_map_get(&membership->view.superseded, rmc_record_id(record));

    if (rmc_is_listed(stale) &&
        number_departure(membership, &stale->record, RMC_DEPARTURE_RESET) != 0)
        return;
    /* Whoever asks for a generation that has gone has missed that, and is told once more. */
    if (rmc_member_is_later(known, record)) {
        number_departure(membership, record, RMC_DEPARTURE_RESET);
    } else if (is_same && known->state == RMC_MEMBER_GONE) {
        number_departure(membership, record, (rmc_departure_t)known->how);
    } else if (rmc_is_listed(known) && (is_same || number_departure(membership, &known->record,
                                                                    RMC_DEPARTURE_RESET) != 0)) {
        return;
    } else if (count_listed(&membership->view) > membership->settings.max_peers) {
        turn_away(membership, record);
    } else if (claim_rank(membership, record->rank) && number(membership, join) == 0) {
        if (!rmc_is_within(membership, membership->root.joins_ns, RMC_SPAN_STEP)) {
            membership->root.joins_ns = rmc_now_ns(membership->ctx);
            membership->root.joins = 0;
        }
        membership->root.joins++;
    }
}

static void on_suspicion(rmc_membership_t *membership, rmc_job_member_t *member,
                         const rmc_frame_t *report)
{
    rmc_peer_t *peer = rmc_failure_check(membership, member);
    if (peer == NULL)
        return;

    rmc_link_backdate(peer->link, rmc_min(report->silence_us * RMC_US,
                                          rmc_links_unreachable_after_ns(membership->links)));
    if (report->flags & RMC_FLAG_DOWN)
        peer->accused_ns = rmc_now_ns(membership->ctx);
}

static bool is_news_of_member(const rmc_job_member_t *member, const rmc_frame_t *request)
{
    switch (request->kind) {
    case RMC_FRAME_GONE:
        return true;
    case RMC_FRAME_SUBSCRIBE:
        if (rmc_subscription_table_lacks_note(member, request))
            return true;
        /* A channel that has been opened again waits for the end of its last subscription. */
        return member->subscription_count < SUBSCRIPTIONS_MAX &&
               !rmc_member_has_subscription(member, request->subscription) &&
               !rmc_member_has_like(member, request);
    case RMC_FRAME_UNSUBSCRIBE:
        return rmc_member_has_subscription(member, request->subscription);
    default:
        return false;
    }
}

static void on_request(rmc_membership_t *membership, rmc_frame_t *request)
{
    rmc_job_member_t *member = rmc_member_find(membership, &request->member.incarnation);
    const rmc_job_ranks_t *ranks = &membership->view.ranks;
    rmc_peer_t *rival;

    if (request->kind == RMC_FRAME_JOIN) {
        on_join(membership, request);
    } else if (request->kind == RMC_FRAME_CHANNEL) {
        if (rmc_channel_records_answer(membership, &request->record))
            number(membership, request);
    } else if (request->kind == RMC_FRAME_RIVAL) {
        if ((rival = rmc_connect_to_record(membership, &request->member)) != NULL)
            rmc_peer_poll(rival);
    } else if (request->kind == RMC_FRAME_GROW || request->kind == RMC_FRAME_RETIRE) {
        if (request->kind == RMC_FRAME_GROW ? request->size > ranks->size
                                            : request->member.rank < ranks->size)
            number(membership, request);
    } else if (!rmc_is_listed(member) ||
               (member == membership->view.self && request->kind == RMC_FRAME_GONE &&
                !membership->withdrawn_ns)) {
        return;
    } else if (request->kind == RMC_FRAME_UNREACHABLE) {
        if (member != membership->view.self)
            on_suspicion(membership, member, request);
    } else if (request->kind == RMC_FRAME_ADDRESS) {
        if (!rmc_member_has_addresses(member, request))
            number(membership, request);
    } else if (is_news_of_member(member, request)) {
        request->member = member->record;
        number(membership, request);
    }
}

/* A root that hears nobody may itself be deaf, until its side has settled as it is. */
static bool doubts_itself(const rmc_peer_t *suspect)
{
    const rmc_root_t *root = &suspect->membership->root;

    RMC_LINKS_EACH (link, suspect->membership->links, RMC_LINKS_OPEN) {
        if (rmc_link_is_up(link) && !rmc_link_is_local(link) && link != suspect->link &&
            2 * rmc_link_unheard_ns(link) < rmc_link_unanswered_ns(suspect->link) &&
            !rmc_link_is_asking(link))
            return false;
    }
    return !rmc_link_is_local(suspect->link) &&
           (root->missing == 0 || root->missing > root->excused);
}

/* Why the member is to be removed, or RMC_DEPARTURE_IDLE if it is not. */
static rmc_departure_t verdict_on(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    uint64_t dead_after_ns = rmc_links_dead_after_ns(membership->links);
    uint64_t unanswered_ns = rmc_link_unanswered_ns(peer->link);
    bool confirms = rmc_min(rmc_link_refused_ns(peer->link), rmc_link_unheard_ns(peer->link)) >=
                    rmc_span_ns(membership, RMC_SPAN_CONFIRM);

    /* A root without a majority may have gone deaf since the first refusal. */
    bool hears = membership->root.has_majority ||
                 rmc_link_refusing_ns(peer->link) >= rmc_span_ns(membership, RMC_SPAN_REFUSED);

    if (hears && (rmc_peer_seems_dead(peer) ||
                  (confirms && rmc_is_within(membership, peer->accused_ns, RMC_SPAN_CONFIRM))))
        return RMC_DEPARTURE_DIED;
    /* If nobody is missing from the overlay, the member is in touch with some other. */
    if (!rmc_peer_is_silent(peer) ||
        (membership->root.missing == 0 &&
         rmc_record_role(&peer->member->record) == rmc_counted_role(&membership->view)))
        return RMC_DEPARTURE_IDLE;
    /* A holder of the root's own rank gets no link, however well it answers. */
    bool is_claimed = membership->root.has_majority && peer->is_claimed && peer->claims == 0 &&
                      rmc_is_within(membership, peer->claimed_ns, RMC_SPAN_SILENT) &&
                      unanswered_ns >= dead_after_ns / RMC_CLAIM_DIVISOR;
    /* While the root was with a minority, the silence may have been its own. */
    uint64_t sound_ns =
        membership->root.has_majority
            ? membership->root.regained_ns
            : rmc_excess(rmc_max(membership->root.since_ns, membership->root.minority_ns),
                         rmc_span_ns(membership, RMC_SPAN_SILENT));
    bool is_overdue = rmc_min(rmc_link_silent_ns(peer->link),
                              rmc_now_ns(membership->ctx) - sound_ns) >= dead_after_ns;
    return (is_claimed || is_overdue) && !doubts_itself(peer) ? RMC_DEPARTURE_SILENT
                                                              : RMC_DEPARTURE_IDLE;
}

static void judge(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    const rmc_job_member_t *member = peer->member;
    rmc_frame_t change = {.member = member->record};
    rmc_departure_t how = verdict_on(peer);
    uint64_t silent_ns = rmc_link_silent_ns(peer->link);

    if (how != RMC_DEPARTURE_IDLE) {
        RMC_TRACE(membership->ctx, "%s has failed: it has answered by no route for %.0f ms%s",
                  rmc_member_text(membership, member).text, (double)silent_ns / RMC_MS,
                  how == RMC_DEPARTURE_DIED ? ", and its host refuses packets" : "");
        number_departure(membership, &member->record, how);
    } else if (!member->unreachable && rmc_peer_is_silent(peer) &&
               silent_ns >= rmc_links_unreachable_after_ns(membership->links) &&
               !doubts_itself(peer)) {
        change.kind = RMC_FRAME_UNREACHABLE;
        number(membership, &change);
    } else if (member->unreachable && rmc_link_is_up(peer->link) && silent_ns == 0 &&
               rmc_peer_is_fresh(peer) && peer->status.root == membership->side.root) {
        change.kind = RMC_FRAME_REACHABLE;
        number(membership, &change);
    }
}

/* A member without a network is in the job only by way of its neighbours. */
static bool is_stranded(const rmc_membership_t *membership, const rmc_job_member_t *member)
{
    if (member == membership->view.self || rmc_record_is_in_reach(&member->record, membership))
        return false;
    RMC_EACH_LISTED (other, membership) {
        if (member->record.address.port == 0 && rmc_membership_network(membership) != NULL &&
            other->record.address.port != 0 && other->record.host_id == member->record.host_id)
            return false;
    }
    return true;
}

/* Keeps asking the members that are unreachable, as another root may have found them. On one host
 * this also takes the place of a roll call. */
static void check_suspects(rmc_membership_t *membership)
{
    const rmc_view_state_t *view = &membership->view;
    bool checks_all = !rmc_spans_hosts(membership) && membership->root.calls_roll;

    if ((view->unreachable == 0 && !checks_all &&
         membership->root.checked == view->members_changed) ||
        !rmc_has_lasted(membership, membership->root.checked_ns, RMC_SPAN_RETRY))
        return;
    membership->root.checked_ns = rmc_now_ns(membership->ctx);
    membership->root.checked = view->members_changed;
    membership->root.calls_roll = false;
    RMC_EACH_LISTED (member, membership) {
        if (is_stranded(membership, member)) {
            number_departure(membership, &member->record, RMC_DEPARTURE_SILENT);
        } else if (member != view->self && !member->remote && !member->ended &&
                   rmc_links_by_id(membership->links, rmc_record_id(&member->record)) == NULL) {
            /* Its request to join may have outlived it, and no link will tell of its end. */
            rmc_failure_check(membership, member);
            membership->root.checked = 0;
            membership->overlay.checked_ns = rmc_now_ns(membership->ctx);
        } else if (member != view->self && (member->unreachable || checks_all)) {
            rmc_peer_t *peer = rmc_failure_check(membership, member);
            if (peer != NULL && member->unreachable)
                rmc_link_backdate(peer->link, rmc_links_unreachable_after_ns(membership->links));
        }
    }
}

void rmc_sequencer_run(rmc_membership_t *membership)
{
    rmc_frame_list_t held = membership->requests.held;
    rmc_frame_t request;

    membership->requests.held = (rmc_frame_list_t){0};
    for (uint32_t i = 0; i < held.count && !membership->must_rejoin; i++) {
        rmc_encoded_frame_decode(held.frames[i], &request);
        on_request(membership, &request);
    }
    rmc_frame_list_clear(&held);

    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        const rmc_job_member_t *member = rmc_peer_member(link);
        /* On one host a stopped process stays a member, whoever watches from elsewhere. */
        if (rmc_is_listed(member) && !member->ended &&
            (member->remote || member->unreachable ||
             membership->view.remote > membership->view.remote_observers))
            judge(rmc_peer_of(link));
    }
    if (rmc_is_listed(membership->view.self) && membership->view.self->unreachable)
        number(membership, &(rmc_frame_t){.kind = RMC_FRAME_REACHABLE,
                                          .member = membership->view.self->record});
    check_suspects(membership);
}

bool rmc_sequencer_begin_term(rmc_membership_t *membership)
{
    rmc_view_state_t *view = &membership->view;
    rmc_frame_t change = {.kind = RMC_FRAME_ROOT,
                          .member.incarnation = rmc_own_name(membership->ctx)->incarnation,
                          .new_term = rmc_context_random(membership->ctx) | 1};

    if (view->number == 0)
        view->term = change.new_term;
    change.new_term = (view->term & RMC_TERM_ORIGIN) | (change.new_term & ~RMC_TERM_ORIGIN);
    if (number(membership, &change) != 0)
        return false;
    RMC_TRACE(membership->ctx, "this node is the root from view %" PRIu64 " on", view->number);
    if (!rmc_is_listed(view->self)) {
        change = rmc_own_join(membership);
        on_join(membership, &change);
    }
    return true;
}
