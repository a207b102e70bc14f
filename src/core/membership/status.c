/* Statuses, which every control packet carries. Up the overlay they say how many members are below
 * a node and which view they all have. Down it they bring the stable view and the root's lease.
 *
 * A lease says that no subscription becomes ready without this node before it ends. Each node
 * passes on what is left of its own, so the leases of a subtree that is cut off all end together.
 */
#include "core/membership/internal.h"

/* The receipt for this many changes waits for the children's. More would fill the link's window. */
#define FEW_CHANGES 8U

static bool is_in_doubt(const rmc_membership_t *membership)
{
    const rmc_peer_t *parent = membership->overlay.parent;

    if (membership->view.number == 0 || membership->root.state != RMC_ROOT_NONE)
        return false;
    return parent == NULL ||
           rmc_link_unanswered_ns(parent->link) >= rmc_span_ns(membership, RMC_SPAN_DOUBT);
}

static unsigned flags_for_parent(const rmc_peer_t *parent)
{
    const rmc_membership_t *membership = parent->membership;
    const rmc_overlay_t *overlay = &membership->overlay;

    return RMC_STATUS_CHILD | (rmc_feed_is_ahead(membership) ? RMC_STATUS_AHEAD : 0U) |
           (overlay->yielded ? RMC_STATUS_YIELDED : 0U) |
           (overlay->waiting ? RMC_STATUS_WAITING : 0U) |
           (overlay->place == rmc_link_id(parent->link) ? RMC_STATUS_PLACED : 0U);
}

static unsigned flags_for_child(const rmc_peer_t *child)
{
    const rmc_membership_t *membership = child->membership;
    bool crowded = membership->overlay.remote_children > RMC_OVERLAY_DEGREE &&
                   !rmc_link_is_local(child->link) && rmc_membership_is_large(membership);

    return (child->fed ? RMC_STATUS_PARENT : 0U) |
           (crowded && !(child->status.flags & RMC_STATUS_PLACED) ? RMC_STATUS_CROWDED : 0U);
}

uint64_t rmc_founder_key(const rmc_membership_t *membership)
{
    const rmc_peer_t *parent = membership->overlay.parent;

    if (parent != NULL)
        return parent->status.term;
    return (uint64_t)rmc_own_role(membership) << 62 | (uint64_t)!membership->has_joined << 61 |
           rmc_min(membership->search.host_index, UINT16_MAX) << 45 |
           rmc_own_id(membership->ctx) >> 19;
}

static rmc_status_t status_for(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    const rmc_side_state_t *side = &membership->side;
    uint64_t now_ns = rmc_now_ns(membership->ctx);
    unsigned flags = side->flags | (is_in_doubt(membership) ? RMC_STATUS_DOUBT : 0U) |
                     (rmc_is_contested(membership) ? RMC_STATUS_CONTESTED : 0U) |
                     (rmc_is_disputed(membership) ? RMC_STATUS_DISPUTED : 0U);
    rmc_status_t status = {
        .root_role = (uint8_t)side->root_role,
        .depth = side->depth,
        .root = side->root,
        .weight = side->weight,
        .lease_us = (uint32_t)(rmc_excess(side->lease_end_ns, now_ns) / RMC_US),
        .term = membership->view.number != 0 ? membership->view.term : rmc_founder_key(membership),
        .view = membership->view.number,
    };

    flags |=
        rmc_search_is_open(peer->membership, peer->link, status.term) ? RMC_STATUS_SEARCHING : 0U;
    if (peer == membership->overlay.parent) {
        flags |= flags_for_parent(peer);
        status.attachment = membership->overlay.attachment;
        status.below = membership->overlay.below;
        status.stable = membership->overlay.acked;
    } else if (rmc_listed(&peer->in_children)) {
        flags |= flags_for_child(peer);
        status.attachment = peer->status.attachment;
        status.stable = side->stable;
    }
    status.flags = (uint16_t)flags;
    return status;
}

rmc_status_t rmc_membership_write_status(rmc_link_t *link)
{
    rmc_peer_t *peer = rmc_peer_of(link);

    peer->sent = status_for(peer);
    peer->granted_ns = peer->membership->side.lease_end_ns;
    if (peer->sent.flags & RMC_STATUS_PARENT)
        peer->leased_until_ns = rmc_max(peer->leased_until_ns, peer->granted_ns);
    return peer->sent;
}

static void follow_parent(rmc_membership_t *membership, const rmc_peer_t *parent,
                          uint64_t written_ns)
{
    const rmc_status_t *status = &parent->status;
    rmc_side_state_t *side = &membership->side;

    if (side->root != status->root && side->root != 0) {
        side->lease_end_ns = 0;
        rmc_requests_plan(membership, 0);
    }
    side->root = status->root;
    side->root_role = (rmc_role_t)rmc_min(status->root_role, RMC_ROLES - 1);
    side->weight = status->weight;
    side->depth = (uint8_t)rmc_min(status->depth + 1U, UINT8_MAX);
    side->flags = status->flags & RMC_STATUS_SIDE_FLAGS;
    if (!(status->flags & RMC_STATUS_PARENT) ||
        status->attachment != membership->overlay.attachment ||
        status->term != membership->view.term || status->view > membership->view.number)
        return;

    membership->overlay.yielded = false;
    side->stable = rmc_min(rmc_max(side->stable, status->stable), membership->view.number);
    /* The status may have waited for long in the network, or in this node's socket. */
    side->lease_end_ns =
        rmc_max(side->lease_end_ns, written_ns + rmc_min(status->lease_us * RMC_US,
                                                         rmc_span_ns(membership, RMC_SPAN_LEASE)));
}

void rmc_membership_on_status(rmc_link_t *link, const rmc_status_t *status, uint64_t written_ns,
                              uint64_t arrived_ns)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;
    rmc_peer_t *parent = membership->overlay.parent;
    bool is_child = (status->flags & RMC_STATUS_CHILD) && peer != parent;
    bool has_news = (status->flags & ~peer->status.flags & RMC_STATUS_DOUBT) ||
                    (status->root != peer->status.root && status->root != membership->side.root &&
                     status->root != 0);

    membership->recheck = true;
    if (rmc_link_is_self(link))
        return;
    peer->fed &= is_child && status->attachment == peer->status.attachment;

    if (!rmc_listed(&peer->in_children))
        peer->attached_ns = arrived_ns;
    peer->status = *status;
    peer->status_ns = arrived_ns;
    if (!is_child)
        rmc_list_remove(&peer->in_children);
    else if (!rmc_peer_is_silent(peer))
        rmc_list_append(&membership->overlay.children, &peer->in_children);

    if (peer == parent) {
        follow_parent(membership, parent, written_ns);
    } else if (has_news && membership->view.number != 0) {
        membership->overlay.checked_ns = rmc_now_ns(membership->ctx);
        if (parent != NULL)
            rmc_link_ask(parent->link);
    }
}

/* Whether the child's last report still holds. On one host there are no heartbeats, so only a
 * child that has been heard is asked: its questions may have left no room for its last word. */
static bool is_present(rmc_peer_t *child)
{
    rmc_membership_t *membership = child->membership;
    uint64_t heard_ns = rmc_now_ns(membership->ctx) - rmc_link_unheard_ns(child->link);

    if (!child->fed || (child->status.flags & RMC_STATUS_DOUBT))
        return false;
    bool is_stale = membership->root.state != RMC_ROOT_NONE &&
                    rmc_link_answered_ns(child->link) + RMC_US < membership->root.since_ns;
    if (!rmc_spans_hosts(membership) &&
        !(is_stale && rmc_is_within(membership, heard_ns, RMC_SPAN_SILENT)))
        return true;
    if (is_stale || rmc_has_lasted(membership, heard_ns, RMC_SPAN_SILENT))
        rmc_peer_poll(child);
    return !is_stale && rmc_is_within(membership, heard_ns, RMC_SPAN_LEASE);
}

static uint64_t acked_by(const rmc_peer_t *child)
{
    return child->status.term == child->membership->view.term ? child->status.stable : 0;
}

/* Nobody waits for an observer, or for a node that has yet to join. */
static bool is_awaited(const rmc_peer_t *child)
{
    return child->status.below > 0 ||
           (rmc_is_listed(child->member) && !child->member->record.observer);
}

/* Whether this node needs a lease. Between hosts it always does, to notice that it is cut off. */
static bool needs_lease(const rmc_membership_t *membership)
{
    return rmc_spans_hosts(membership) || !membership->view.is_confirmed ||
           !rmc_is_listed(membership->view.self) || membership->requests.held.count > 0 ||
           membership->requests.retiring.retired_count > 0 ||
           !rmc_list_empty(&membership->subscriptions.waiting) ||
           (membership->root.state != RMC_ROOT_NONE && membership->requests.due_ns != RMC_NEVER) ||
           membership->sending_ns > membership->renew_ns ||
           membership->overlay.checked_ns > membership->renew_ns;
}

void rmc_status_on_child_lost(const rmc_peer_t *child)
{
    rmc_overlay_t *overlay = &child->membership->overlay;

    if (!(child->status.flags & RMC_STATUS_CHILD) || child->status.below <= 1 ||
        !rmc_spans_hosts(child->membership))
        return;
    if (rmc_now_ns(child->membership->ctx) >= overlay->orphans.leased_until_ns)
        overlay->orphans.acked = UINT64_MAX;
    overlay->orphans.acked = rmc_min(overlay->orphans.acked, acked_by(child));
    overlay->orphans.leased_until_ns =
        rmc_max(overlay->orphans.leased_until_ns, child->leased_until_ns);
}

/* A member that is no longer counted may still be sending under a lease from this node. */
static void await_leaseholders(rmc_membership_t *membership)
{
    rmc_overlay_t *overlay = &membership->overlay;

    if (!rmc_is_due(membership, overlay->orphans.leased_until_ns))
        overlay->acked = rmc_min(overlay->acked, overlay->orphans.acked);
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        const rmc_peer_t *peer = rmc_peer_of(link);
        if ((peer->status.flags & RMC_STATUS_CHILD) && is_awaited(peer) &&
            acked_by(peer) < overlay->acked && !rmc_is_due(membership, peer->leased_until_ns))
            overlay->acked = acked_by(peer);
    }
}

void rmc_status_gather(rmc_membership_t *membership)
{
    rmc_overlay_t *overlay = &membership->overlay;
    const rmc_view_state_t *view = &membership->view;

    overlay->below =
        rmc_is_listed(view->self) && rmc_own_role(membership) == rmc_counted_role(view);
    /* A founder takes a stable view to have every record that any node knows. */
    if (!rmc_channel_records_are_ahead(membership))
        membership->channel_records.complete_view = view->number;
    overlay->acked = membership->channel_records.complete_view;
    overlay->remote_children = 0;
    overlay->needs_lease = needs_lease(membership);
    overlay->waiting = !rmc_list_empty(&membership->subscriptions.waiting) ||
                       (view->admitted && !view->is_confirmed) ||
                       membership->channel_records.awaited_view > membership->side.stable;
    RMC_EACH_CHILD (child, membership) {
        if (rmc_peer_is_silent(child)) {
            rmc_list_remove(&child->in_children);
            child->fed = false;
            continue;
        }
        overlay->remote_children += !rmc_link_is_local(child->link);
        overlay->waiting |= child->status.flags & RMC_STATUS_WAITING;
        overlay->needs_lease |= !child->fed;
        if (is_present(child) && is_awaited(child)) {
            /* A child that is leaving still counts itself, and the root no longer expects it. */
            bool has_ended = child->member != NULL && child->member->ended;
            overlay->below += (uint32_t)rmc_excess(child->status.below, has_ended);
            overlay->acked = rmc_min(overlay->acked, acked_by(child));
        }
    }
    await_leaseholders(membership);
    overlay->needs_lease |= overlay->waiting;
    overlay->waiting |= overlay->needs_lease && rmc_is_due(membership, membership->renew_ns);
}

static bool is_rival(const rmc_peer_t *peer)
{
    return peer->status.root != 0 && peer->status.root != peer->membership->side.root &&
           peer != peer->membership->overlay.parent && !(peer->status.flags & RMC_STATUS_CHILD);
}

bool rmc_status_outranks(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    const rmc_side_state_t *side = &membership->side;
    const rmc_status_t *rival = &peer->status;
    /* A founder grants no lease before it has a view, and by then two would have views. */
    bool are_founding = rival->view == 0 && membership->view.number == 0;

    if (!is_rival(peer) || (rival->flags & RMC_STATUS_DOUBT) ||
        (rival->lease_us == 0 && !are_founding) || !rmc_peer_is_fresh(peer) ||
        !rmc_is_within(membership, peer->status_ns, RMC_SPAN_RETRY))
        return false;
    if (rival->root_role != side->root_role)
        return rival->root_role < side->root_role;
    if (rival->weight != side->weight)
        return rival->weight > side->weight;
    if (!(rival->flags & RMC_STATUS_DISPUTED) == rmc_is_disputed(membership))
        return rmc_is_disputed(membership);
    if ((rival->flags ^ side->flags) & RMC_STATUS_MAJORITY)
        return rival->flags & RMC_STATUS_MAJORITY;
    if (rival->view != membership->view.number)
        return rival->view > membership->view.number;
    return rival->root < side->root;
}

/* Two sides of the job have met. Only their roots decide which gives way. */
static void watch_rival(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;

    if (rmc_peer_is_silent(peer))
        return;
    membership->overlay.checked_ns = rmc_now_ns(membership->ctx);
    /* A founder must not begin a view of its own for want of news. */
    if (rmc_has_lasted(membership, rmc_min(peer->status_ns, rmc_link_answered_ns(peer->link)),
                       membership->view.number == 0 ? RMC_SPAN_POLL : RMC_SPAN_STEP))
        rmc_peer_poll(peer);
    if (membership->overlay.parent != NULL && rmc_has_lease(membership) &&
        rmc_status_outranks(peer) &&
        !rmc_is_within(membership, membership->overlay.rival_ns, RMC_SPAN_STEP)) {
        membership->overlay.rival_ns = rmc_now_ns(membership->ctx);
        rmc_ask_root(membership,
                     &(rmc_frame_t){.kind = RMC_FRAME_RIVAL, .member = rmc_peer_record(peer)});
    }
}

/* A status that the peer is waiting for is sent once, since the peer asks if it is lost. Any other
 * that matters is sent until the peer answers. */
static void publish_to_parent(rmc_peer_t *parent, const rmc_status_t *status)
{
    rmc_membership_t *membership = parent->membership;
    const rmc_status_t *sent = &parent->sent;
    unsigned changed = status->flags ^ sent->flags;
    bool is_answer = status->stable != sent->stable || status->term != sent->term;

    if ((changed & (RMC_STATUS_CHILD | RMC_STATUS_AHEAD | RMC_STATUS_DOUBT | RMC_STATUS_PLACED)) ||
        status->attachment != sent->attachment || (status->below != sent->below && !is_answer) ||
        ((changed & status->flags & RMC_STATUS_WAITING) && !rmc_has_lease(membership)))
        rmc_link_ask(parent->link);
    else if (is_answer || (changed & status->flags & RMC_STATUS_WAITING))
        rmc_link_send_status(parent->link);
    else if (status->view - status->stable - 1 < FEW_CHANGES)
        rmc_link_put_off_answer(parent->link);

    /* A parent without a view says by itself when it has one, unless it has fallen silent. */
    if (parent->status.root == 0 && rmc_has_lasted(membership, parent->status_ns, RMC_SPAN_RETRY))
        rmc_peer_poll(parent);
    if (parent->status.root == 0 ||
        (!membership->overlay.waiting && (parent->status.flags & RMC_STATUS_PARENT)))
        parent->awaited_ns = 0;
    else
        rmc_peer_await(parent);
}

static void publish_to_child(rmc_peer_t *child, const rmc_status_t *status)
{
    rmc_membership_t *membership = child->membership;
    const rmc_status_t *sent = &child->sent;
    uint64_t gain_ns = rmc_excess(membership->side.lease_end_ns, child->granted_ns);
    bool waits = child->status.flags & RMC_STATUS_WAITING;
    bool is_pulse = gain_ns > rmc_links_heartbeat_interval_ns(membership->links) / 2;

    if ((status->flags ^ sent->flags) &
            (RMC_STATUS_SIDE_FLAGS | RMC_STATUS_PARENT | RMC_STATUS_CROWDED) ||
        status->root != sent->root || status->attachment != sent->attachment ||
        (status->view == 0 && status->term != sent->term))
        rmc_link_ask(child->link);
    else if (status->depth > sent->depth || (is_pulse && (waits || rmc_spans_hosts(membership))) ||
             (waits && status->stable != sent->stable))
        rmc_link_send_status(child->link);

    if (membership->view.number == 0 ||
        (child->fed && (!is_awaited(child) || acked_by(child) >= membership->view.number) &&
         !(child->status.flags & RMC_STATUS_DOUBT)))
        child->awaited_ns = 0;
    else
        rmc_peer_await(child);
}

static void publish_to_other(rmc_peer_t *peer, const rmc_status_t *status)
{
    const rmc_status_t *sent = &peer->sent;
    bool new_root = status->root != sent->root;

    if (peer->status_ns == 0)
        rmc_peer_await(peer);
    else
        peer->awaited_ns = 0;
    if ((sent->flags & RMC_STATUS_CHILD) || (status->flags & ~sent->flags & RMC_STATUS_DOUBT) ||
        (new_root && sent->root != 0))
        rmc_link_ask(peer->link);
    else if (new_root || (status->view == 0 && status->term != sent->term))
        rmc_link_send_status(peer->link);
    if (is_rival(peer) && status->root != 0)
        watch_rival(peer);
}

void rmc_status_publish(rmc_membership_t *membership)
{
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (!rmc_link_is_up(link) || rmc_link_is_self(link))
            continue;
        rmc_status_t status = status_for(peer);
        if ((peer->sent.flags ^ status.flags) & RMC_STATUS_SEARCHING)
            rmc_link_ask(link);
        if (peer == membership->overlay.parent)
            publish_to_parent(peer, &status);
        else if (rmc_listed(&peer->in_children))
            publish_to_child(peer, &status);
        else
            publish_to_other(peer, &status);
    }
}
