/* Membership's life cycle, and the order of its work. Each part looks at the present state and does
 * what is due, so an event only has to set `recheck`. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* One part's work may make more for another. Whatever is left after this many rounds waits for the
 * next run, so that packets go out meanwhile. */
#define ROUNDS_MAX 8U

size_t rmc_membership_size(void)
{
    return sizeof(rmc_membership_t);
}

static void on_alarm(rmc_timer_t *timer)
{
    RMC_OWNER(timer, rmc_membership_t, alarm)->recheck = true;
}

rmc_membership_t *rmc_membership_init(void *memory, rmc_links_t *links,
                                      const rmc_membership_ops_t *ops,
                                      const rmc_membership_settings_t *settings)
{
    rmc_membership_t *membership = memory;
    rmc_view_state_t *view = &membership->view;

    *membership = (rmc_membership_t){
        .links = links,
        .ctx = rmc_links_context(links),
        .ops = ops,
        .settings = *settings,
        .period_ns = rmc_min(rmc_links_dead_after_ns(links) / 2, RMC_PERIOD_MAX_NS),
        .recheck = true,
        .alarm.fire = on_alarm,
        .view = {.ranks.size = settings->job_size, .last_join = &view->first_join},
        .search.host_index = RMC_HOST_INDEX_NONE,
        .subscriptions.next_id = RMC_SERIAL_FIRST,
    };
    rmc_list_t *lists[] = {&view->members,
                           &view->unlisted,
                           &view->departed,
                           &view->former,
                           &membership->change_log,
                           &membership->overlay.children,
                           &membership->channel_records.all,
                           &membership->subscriptions.all,
                           &membership->subscriptions.waiting};
    for (size_t i = 0; i < RMC_COUNT(lists); i++)
        rmc_list_init(lists[i]);
    rmc_links_add_layer(links, RMC_LAYER_MEMBERSHIP, membership, sizeof(rmc_peer_t));
    return membership;
}

void rmc_membership_withdraw(rmc_membership_t *membership)
{
    if (!rmc_membership_is_large(membership) || !rmc_is_listed(membership->view.self) ||
        !rmc_spans_hosts(membership))
        return;
    membership->withdrawn_ns = rmc_now_ns(membership->ctx);
    rmc_requests_plan(membership, 0);
}

bool rmc_membership_has_withdrawn(const rmc_membership_t *membership)
{
    return membership->withdrawn_ns == 0 || membership->view.self == NULL ||
           rmc_context_is_leaving(membership->ctx) ||
           !rmc_is_within(membership, membership->withdrawn_ns, RMC_SPAN_STEP);
}

void rmc_membership_drop_links(rmc_membership_t *membership)
{
    rmc_context_set_leaving(membership->ctx);
    rmc_seeds_fini(membership);
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN)
        rmc_link_close(link, RMC_DEPARTURE_RESET);
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_CLOSED)
        rmc_peer_destroy(rmc_peer_of(link));
}

void rmc_membership_fini(rmc_membership_t *membership)
{
    rmc_view_state_t *view = &membership->view;
    rmc_map_t *maps[] = {
        &view->strangers,           &view->superseded, &view->topics_by_name,
        &view->topics_by_number,    &view->openers,    &membership->subscriptions.by_id,
        &membership->pending_frames};

    rmc_member_events_raise(membership);
    rmc_view_clear(membership);
    assert(rmc_list_empty(&view->departed));
    rmc_disarm(membership->ctx, &membership->alarm);
    rmc_hosts_fini(membership);
    rmc_frame_list_clear(&membership->copy);
    rmc_frame_list_clear(&membership->requests.held);
    rmc_channel_records_fini(membership);
    free(view->ranks.retired);
    free(membership->requests.retiring.retired);
    for (size_t i = 0; i < RMC_COUNT(maps); i++)
        rmc_map_fini(maps[i], NULL);
}

/* The job has given this generation up, or is about to, and with it every session. So the node
 * forgets the job too, and meets it again as the next generation. */
static void rejoin(rmc_membership_t *membership)
{
    /* The job may be on hosts that this node's list does not name. */
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_link_is_up(link) && !rmc_link_is_local(link) &&
            !rmc_peer_is_silent(rmc_peer_of(link)))
            rmc_seeds_add(rmc_link_adapter(link), RMC_SEED_NODE, rmc_link_route_address(link),
                          rmc_span_ns(membership, RMC_SPAN_SILENT));
        if (!rmc_link_is_self(link))
            rmc_link_abort(link, RMC_DEPARTURE_RESET);
    }
    rmc_view_clear(membership);
    membership->ops->on_own_change(membership->links, RMC_OWN_VIEW_CLEARED);
    rmc_frame_list_clear(&membership->requests.held);
    membership->side = (rmc_side_state_t){0};
    rmc_overlay_set_parent(membership, NULL);
    rmc_context_next_generation(membership->ctx);
    membership->must_rejoin = false;
    membership->owes_evicted = true;
    /* A node that keeps failing, as for lack of memory, must not keep the whole job busy. */
    uint64_t now_ns = rmc_now_ns(membership->ctx);
    membership->rejoins =
        now_ns < membership->resting_until_ns + membership->period_ns ? membership->rejoins + 1 : 0;
    membership->resting_until_ns =
        now_ns + (membership->rejoins > 1
                      ? rmc_backoff_ns(rmc_span_ns(membership, RMC_SPAN_POLL), membership->rejoins,
                                       membership->period_ns)
                      : 0);
    rmc_search_restart(membership);
}

static void raise_evicted(rmc_membership_t *membership)
{
    rmc_queued_event_t *event = rmc_queued_event_create(
        &(rmc_event_t){.kind = RMC_EVENT_EVICTED, .peer = *rmc_own_name(membership->ctx)});

    membership->owes_evicted = event == NULL;
    if (event != NULL)
        rmc_context_post(membership->ctx, &event);
    else
        rmc_has_lasted(membership, rmc_now_ns(membership->ctx), RMC_SPAN_POLL);
}

/* A link to a neighbour cannot be made on demand, so the program must not hear of one without. */
static bool has_met_neighbours(const rmc_membership_t *membership)
{
    RMC_EACH_LISTED (member, membership) {
        if (membership->search.awaited_neighbours == 0)
            break;
        if (!member->remote && !member->ended &&
            rmc_links_by_id(membership->links, rmc_record_id(&member->record)) == NULL)
            return false;
    }
    return true;
}

/* Tells the layers above what follows from the lease. */
static void check_lease(rmc_membership_t *membership)
{
    rmc_side_state_t *side = &membership->side;
    rmc_view_state_t *view = &membership->view;
    bool was_current = rmc_membership_is_current(membership);
    bool counts = view->admitted && !membership->must_rejoin && rmc_has_lease(membership);

    if (counts && !view->is_confirmed && rmc_is_listed(view->self) &&
        ((side->stable >= view->self->joined && has_met_neighbours(membership)) ||
         rmc_has_lasted(membership, view->admitted_ns, RMC_SPAN_MISSING))) {
        view->is_confirmed = true;
        rmc_member_events_raise(membership);
    }
    membership->renew_ns = rmc_excess(side->lease_end_ns, rmc_span_ns(membership, RMC_SPAN_RENEW));
    /* No root waits out the lease of a node whose join it lacks. */
    membership->current_until_ns = counts && view->is_confirmed && rmc_is_listed(view->self) &&
                                           (side->flags & RMC_STATUS_MAJORITY)
                                       ? side->lease_end_ns
                                       : 0;
    if (rmc_membership_is_current(membership) &&
        ((side->flags & RMC_STATUS_PARTIAL) || rmc_is_contested(membership))) {
        side->alone_until_ns = rmc_now_ns(membership->ctx) + rmc_recent_ns(membership);
        side->alone_term = view->term;
    }
    side->was_current |= rmc_membership_is_current(membership);
    if (!was_current && rmc_membership_is_current(membership))
        membership->ops->on_own_change(membership->links, RMC_OWN_CAUGHT_UP);
    if (view->is_confirmed && !membership->has_joined) {
        membership->has_joined = true;
        membership->was_small = !rmc_membership_is_large(membership);
        membership->ops->on_own_change(membership->links, RMC_OWN_JOINED);
    }
}

static void run_round(rmc_membership_t *membership)
{
    if (membership->must_rejoin && rmc_copy_is_passing_on(membership))
        return;
    if (membership->must_rejoin && membership->withdrawn_ns == 0)
        rejoin(membership);
    if (membership->owes_evicted)
        raise_evicted(membership);
    if (membership->withdrawn_ns != 0)
        rmc_has_lasted(membership, membership->withdrawn_ns, RMC_SPAN_STEP);
    /* The change log is trimmed first, so that it and the joins' events never take memory together.
     */
    rmc_feed_run(membership);
    check_lease(membership);
    rmc_peers_run(membership);
    rmc_status_gather(membership);
    rmc_overlay_run(membership);
    check_lease(membership);
    rmc_failure_run(membership);
    rmc_subscriptions_check(membership);
    rmc_member_events_raise(membership);
    if (membership->root.state == RMC_ROOT_NUMBERING)
        rmc_search_sweep(membership);
}

bool rmc_membership_has_work(const rmc_membership_t *membership)
{
    return membership->recheck;
}

void rmc_membership_run(rmc_membership_t *membership)
{
    if (!membership->recheck)
        return;
    if (rmc_context_is_leaving(membership->ctx)) {
        membership->recheck = false;
        return;
    }
    /* Age settles two equal claims to a rank, and the time spent in creating the node is no part of
     * it. */
    if (!membership->has_run)
        rmc_context_start(membership->ctx);
    membership->has_run = true;
    if (rmc_membership_network(membership) != NULL)
        membership->host_id = rmc_links_host_id(membership->links);
    for (unsigned round = 0; membership->recheck && round < ROUNDS_MAX; round++) {
        membership->recheck = false;
        rmc_disarm(membership->ctx, &membership->alarm);
        run_round(membership);
    }
    rmc_status_gather(membership);
    rmc_status_publish(membership);
}

bool rmc_membership_is_discovering(const rmc_membership_t *membership)
{
    return !membership->has_joined;
}

bool rmc_membership_stay_current(rmc_membership_t *membership)
{
    uint64_t now_ns = rmc_now_ns(membership->ctx);

    if (RMC_UNLIKELY(now_ns > membership->renew_ns) &&
        membership->sending_ns <= membership->renew_ns) {
        membership->sending_ns = now_ns;
        membership->recheck = true;
    }
    return now_ns < membership->current_until_ns;
}

uint32_t rmc_membership_max_peers(const rmc_membership_t *membership)
{
    return membership->settings.max_peers;
}

int rmc_membership_on_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    if (rmc_frame_is_about_view(frame->kind)) {
        rmc_frame_t copy = *frame;
        return rmc_link_is_self(link) ? RMC_EPROTO : rmc_feed_on_frame(rmc_peer_of(link), &copy);
    }
    if (frame->kind == RMC_FRAME_CLOSE_IDLE)
        rmc_peer_on_close_offer(rmc_peer_of(link));
    else if (frame->kind == RMC_FRAME_KEEP_OPEN)
        rmc_peer_keep_open(link);
    return 0;
}

rmc_opener_t *rmc_membership_find_opener(const rmc_packet_t *packet, bool *known)
{
    rmc_view_state_t *view = &rmc_membership_at(packet->adapter)->view;
    const rmc_job_member_t *member =
        packet->meta->to_group ? rmc_map_get(&view->by_id, packet->prefix.source) : NULL;

    *known = member != NULL && member->references > 0;
    if (!*known || !rmc_adapter_is_sealed(packet->adapter))
        return NULL;
    rmc_opener_t *opener = rmc_map_get(&view->openers, (uintptr_t)member);
    if (opener == NULL && (opener = calloc(1, sizeof *opener)) != NULL &&
        rmc_map_put(&view->openers, (uintptr_t)member, opener) != 0) {
        free(opener);
        return NULL;
    }
    return opener;
}
