/* A link's life as membership sees it: which member it leads to, its heartbeats, closing it when
 * neither end needs it, and what its end means. */
#include "core/membership/internal.h"

static bool uses(const rmc_peer_t *peer, rmc_peer_use_t use)
{
    return peer->membership->ops->uses_peer(peer->link, use);
}

static bool is_in_overlay(const rmc_peer_t *peer)
{
    return peer == peer->membership->overlay.parent || rmc_listed(&peer->in_children);
}

static bool has_duties(const rmc_peer_t *peer)
{
    /* Nodes that wait for a founder must find each other again if it fails. */
    return is_in_overlay(peer) || uses(peer, RMC_USE_REQUEST) ||
           peer->membership->view.number == 0 ||
           (peer->member != NULL && rmc_connect_is_wanted(peer->membership, peer->member));
}

/* Frames that have no receipt would be lost with the link. */
static bool is_needed(const rmc_peer_t *peer)
{
    return has_duties(peer) || uses(peer, RMC_USE_STREAMS) ||
           !rmc_frame_queue_is_settled(rmc_link_frames(peer->link));
}

/* Whether the link carries nothing, or only streams. It then needs no heartbeats: the view tells of
 * a death, and a sender probes a receiver that it waits for. */
static bool is_dormant(const rmc_peer_t *peer)
{
    return rmc_peer_is_usable(peer->link) && !rmc_link_is_asking(peer->link) && !has_duties(peer) &&
           !rmc_link_is_impaired(peer->link);
}

static void close_if_idle(rmc_peer_t *peer)
{
    bool is_member = peer->member != NULL && peer->member->state != RMC_MEMBER_STRANGER;

    /* No verdict of the root's will end a link to a node that is no member. */
    if (!is_member &&
        rmc_link_silent_ns(peer->link) >= rmc_links_dead_after_ns(peer->membership->links)) {
        rmc_link_abort_later(peer->link, RMC_DEPARTURE_SILENT);
        return;
    }
    peer->idle_heartbeats = is_needed(peer) ? 0 : peer->idle_heartbeats + 1;
    if (peer->idle == RMC_IDLE_IN_USE && peer->idle_heartbeats >= RMC_IDLE_HEARTBEATS &&
        !rmc_link_is_asking(peer->link)) {
        peer->idle = RMC_IDLE_CLOSING;
        rmc_link_queue_frame(peer->link, &(rmc_frame_t){.kind = RMC_FRAME_CLOSE_IDLE});
    }
}

void rmc_peers_run(rmc_membership_t *membership)
{
    bool needed = rmc_spans_hosts(membership);

    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN)
        needed |= !rmc_link_is_local(link);
    if (!needed)
        membership->heartbeat_ns = 0;
    else if (membership->heartbeat_ns == 0)
        membership->heartbeat_ns = rmc_now_ns(membership->ctx);
    if (!needed || !rmc_is_due(membership, membership->heartbeat_ns +
                                               rmc_links_heartbeat_interval_ns(membership->links)))
        return;

    membership->heartbeat_ns = rmc_now_ns(membership->ctx);
    membership->recheck = true;
    /* The root's heartbeat is a new lease, which each node passes on as its own. */
    if (membership->root.state != RMC_ROOT_NONE)
        membership->renew_ns = 0;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (!rmc_link_is_up(link) || (rmc_link_is_local(link) && !is_in_overlay(peer)))
            continue;
        if (is_dormant(peer))
            rmc_link_on_heard(link);
        else
            rmc_link_heartbeat(link, !rmc_listed(&peer->in_children));
        if (!rmc_link_is_local(link))
            close_if_idle(peer);
    }
}

void rmc_peer_on_close_offer(rmc_peer_t *peer)
{
    if (peer->idle == RMC_IDLE_KEPT)
        peer->idle = RMC_IDLE_IN_USE;
    if (rmc_link_is_local(peer->link) || (is_needed(peer) && peer->idle != RMC_IDLE_CLOSING))
        rmc_link_queue_frame(peer->link, &(rmc_frame_t){.kind = RMC_FRAME_KEEP_OPEN});
    else
        rmc_link_abort_later(peer->link, RMC_DEPARTURE_IDLE);
}

void rmc_peer_keep_open(rmc_link_t *link)
{
    rmc_peer_t *peer = rmc_peer_of(link);

    if (peer->idle != RMC_IDLE_CLOSING)
        return;
    peer->idle = RMC_IDLE_KEPT;
    peer->membership->recheck = true;
    rmc_peer_check_usable(peer);
}

bool rmc_peer_is_relinked(const rmc_link_t *link)
{
    return rmc_peer_of(link)->relinked;
}

void rmc_peer_on_stream_ended(rmc_link_t *link)
{
    if (rmc_link_status(link) == RMC_LINK_CLOSED && !uses(rmc_peer_of(link), RMC_USE_RECEIVING))
        rmc_peer_destroy(rmc_peer_of(link));
}

void rmc_membership_on_link_up(rmc_link_t *link)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;
    rmc_job_member_t *sought = peer->member;
    rmc_job_member_t *member = NULL;

    membership->recheck = true;
    peer->relinked = rmc_seeds_on_link_up(peer);
    if (rmc_link_is_local(link) && membership->host_id == 0 && !rmc_link_is_self(link))
        membership->host_id = rmc_link_peer(link)->host_id;

    /* The peer may have answered as a later generation than the one that was sought. */
    rmc_member_record_t record = rmc_peer_record(peer);
    peer->member = NULL;
    if (rmc_view_learn(membership, &record, &member) != 0)
        rmc_link_reset(link, "no memory for its peer");
    if (member != NULL && member->state != RMC_MEMBER_GONE)
        peer->member = rmc_member_ref(member);
    rmc_member_unref(membership, sought);
    if (member != NULL && member->hidden && !member->ended)
        rmc_view_rejoin(membership, "it has given up a member that the job has kept");
    if (!rmc_link_is_self(link))
        rmc_link_send_status(link);
    rmc_peer_check_usable(peer);
}

/* The link may have been closed as idle just when this node began to need it. */
static void reconnect_if_wanted(rmc_peer_t *peer, rmc_departure_t how)
{
    rmc_membership_t *membership = peer->membership;
    rmc_job_member_t *member = rmc_map_get(&membership->view.by_id, rmc_link_id(peer->link));
    bool has_work = how == RMC_DEPARTURE_IDLE && uses(peer, RMC_USE_TRANSFERABLE);

    if (member == NULL || !(has_work || rmc_connect_is_wanted(membership, member)))
        return;
    rmc_link_t *next = rmc_view_connect(membership, member);
    if (next != NULL && has_work)
        membership->ops->on_peer_replaced(peer->link, next);
}

static void draw_conclusion(rmc_peer_t *peer, rmc_departure_t how, bool was_up)
{
    rmc_membership_t *membership = peer->membership;
    rmc_job_member_t *member = peer->member;

    if (member == NULL && !rmc_departure_may_return(how))
        member = rmc_member_find(membership, &rmc_link_name(peer->link)->incarnation);
    if (member == NULL || member->state == RMC_MEMBER_GONE)
        return;
    member->since_ns = rmc_now_ns(membership->ctx);
    if (!rmc_departure_may_return(how))
        rmc_member_end(membership, member, how);
    else if (was_up && how != RMC_DEPARTURE_IDLE && uses(peer, RMC_USE_STREAMS))
        member->severed = true;
    if (member->ended && is_in_overlay(peer))
        rmc_requests_plan(membership, 0);
}

void rmc_membership_on_link_down(rmc_link_t *link, rmc_departure_t how, bool was_up)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;

    membership->recheck = true;
    if (peer->idle == RMC_IDLE_CLOSING && rmc_departure_may_return(how))
        how = RMC_DEPARTURE_IDLE;
    draw_conclusion(peer, how, was_up);
    if (how != RMC_DEPARTURE_LEFT)
        rmc_status_on_child_lost(peer);
    rmc_list_remove(&peer->in_children);
    if (peer == membership->overlay.parent)
        rmc_overlay_set_parent(membership, NULL);
    if (was_up)
        rmc_seeds_on_link_down(peer);
    reconnect_if_wanted(peer, how);
    membership->ops->on_left(membership->links, NULL, rmc_link_name(link));
    membership->ops->on_peer_down(link, how);
    rmc_peer_on_stream_ended(link);
}

void rmc_membership_on_link_change(rmc_link_t *link, rmc_link_change_t change)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;

    membership->recheck = true;
    if (change == RMC_LINK_RESETTING && !rmc_link_is_self(link))
        rmc_view_rejoin(membership, "it has had to reset a link");
    else if (change == RMC_LINK_REJECTING && peer->member != NULL)
        rmc_member_end(membership, peer->member, RMC_DEPARTURE_RESET);
}
