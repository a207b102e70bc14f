/* The links of a tree, and what they mean for the view. A member that cannot be linked with has
 * failed, so each node keeps a link to the member with the next id, and every member is watched. A
 * link that neither end needs is closed, which nobody else hears of. */
#include "core/membership/internal.h"

/* The most members that one node watches at once, when many in a row do not answer. */
#define WATCH_MAX 64U

static bool uses(const rmc_peer_t *peer, rmc_peer_use_t use)
{
    return peer->membership->ops->uses_peer(peer->link, use);
}

static bool is_usable(const rmc_peer_t *peer)
{
    return peer->in_view && rmc_peer_is_usable(peer->link);
}

static bool has_duties(const rmc_peer_t *peer)
{
    return rmc_listed(&peer->overlay.in_overlay) || uses(peer, RMC_USE_REQUEST) ||
           rmc_connect_is_wanted(peer->membership->tree, peer->member);
}

/* Frames that have no receipt would be lost with the link. */
static bool is_needed(const rmc_peer_t *peer)
{
    return has_duties(peer) || uses(peer, RMC_USE_STREAMS) ||
           !rmc_frame_queue_is_settled(rmc_link_frames(peer->link));
}

bool rmc_peer_is_dormant(const rmc_peer_t *peer)
{
    return is_usable(peer) && !rmc_link_is_unreachable(peer->link) &&
           !rmc_link_is_suspect(peer->link) &&
           rmc_frame_queue_is_settled(rmc_link_frames(peer->link)) && !has_duties(peer) &&
           uses(peer, RMC_USE_STREAMS) && !uses(peer, RMC_USE_ACTIVE_STREAMS);
}

static uint64_t address_key(const rmc_link_t *link)
{
    return rmc_adapter_key(rmc_link_adapter(link), rmc_link_address(link));
}

static void on_usable(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    uint64_t key = address_key(peer->link);

    /* A member that this node was connecting to at the same address is no longer there. */
    RMC_LINKS_EACH (other, membership->links, RMC_LINKS_OPEN) {
        if (!rmc_link_is_up(other) && rmc_peer_member(other) != NULL && address_key(other) == key)
            rmc_link_abort_later(other, RMC_DEPARTURE_DIED);
    }
    rmc_overlay_consider(peer);
    if (is_usable(peer))
        rmc_connect_flush(membership->tree, peer->member, peer);
    membership->ops->on_peer(peer->link, RMC_PEER_USABLE);
}

void rmc_view_links_on_up(rmc_peer_t *peer)
{
    const rmc_link_peer_t *said = rmc_link_peer(peer->link);
    rmc_job_member_t *sought = peer->member;
    rmc_job_member_t *member = NULL;
    rmc_member_record_t record = {said->name.incarnation, said->name.rank,       said->host_index,
                                  said->host_id,          said->network_address, said->observer};

    /* The peer may have answered as a later generation than the one that was sought. */
    peer->member = NULL;
    if (rmc_view_learn(peer->membership, &record, &member) == 0 && member != NULL)
        peer->member = rmc_member_ref(member);
    peer->returned = member != NULL && member->returned;
    rmc_member_unref(peer->membership, sought);
    if (member == NULL)
        rmc_link_reject(peer->link, "the view does not take it as a member");
    else
        on_usable(peer);
}

/* The link may have been closed as idle just when this node began to need it. */
static void reconnect_if_wanted(rmc_peer_t *peer, rmc_departure_t how)
{
    rmc_membership_t *membership = peer->membership;
    rmc_job_member_t *member = rmc_map_get(&membership->tree->view.by_id, rmc_link_id(peer->link));
    bool has_work = how == RMC_DEPARTURE_IDLE && uses(peer, RMC_USE_TRANSFERABLE);

    if (member == NULL || !(has_work || rmc_connect_is_wanted(membership->tree, member)))
        return;
    rmc_link_t *next = rmc_view_connect(membership, member);
    if (next != NULL && has_work)
        membership->ops->on_peer_replaced(peer->link, next);
}

void rmc_view_links_on_down(rmc_peer_t *peer, rmc_departure_t how)
{
    rmc_tree_t *tree = peer->membership->tree;

    rmc_overlay_on_link_down(peer);
    if (peer->member != NULL && how != RMC_DEPARTURE_IDLE && !tree->must_rejoin &&
        (!rmc_context_is_leaving(peer->membership->ctx) || how == RMC_DEPARTURE_LEFT))
        rmc_view_remove(tree, peer->member, how, NULL);
    reconnect_if_wanted(peer, how);
}

static rmc_job_member_t *next_after(const rmc_tree_t *tree, uint64_t id)
{
    rmc_job_member_t *next = NULL;

    RMC_LIST_EACH (rmc_job_member_t, member, &tree->view.members, in_view) {
        if (!member->record.observer &&
            (next == NULL || rmc_member_distance(member, id) < rmc_member_distance(next, id)))
            next = member;
    }
    return next;
}

/* This node does not connect to a neighbour, so nothing else would show that the neighbour ended
 * before this node began. */
static bool is_absent_neighbour(const rmc_tree_t *tree, rmc_job_member_t *member,
                                const rmc_link_t *link, uint64_t elapsed_ns)
{
    bool unmet = link == NULL && rmc_record_is_neighbour(&member->record, tree->membership);

    member->unmet_ns = unmet ? member->unmet_ns + elapsed_ns : 0;
    return member->unmet_ns > rmc_links_dead_after_ns(tree->membership->links);
}

/* A successor that does not answer cannot be watching its own, so this node looks further. */
static void watch_successors(rmc_tree_t *tree, uint64_t elapsed_ns)
{
    const rmc_context_t *ctx = tree->membership->ctx;

    if (tree->successor == NULL)
        tree->successor = next_after(tree, rmc_own_id(ctx));

    rmc_job_member_t *member = tree->successor;
    if (member == NULL || rmc_context_is_observer(ctx))
        return;
    for (uint32_t i = 0; i < rmc_min(tree->watch_width, tree->view.by_id.count); i++) {
        if (i > 0)
            member = next_after(tree, rmc_record_id(&member->record));
        member->watched = i == 0;
        const rmc_link_t *link = rmc_view_connect(tree->membership, member);
        if (is_absent_neighbour(tree, member, link, elapsed_ns)) {
            rmc_view_remove(tree, member, RMC_DEPARTURE_SILENT, NULL);
            return;
        }
        if (link != NULL && rmc_link_is_up(link) && !rmc_link_is_unreachable(link)) {
            tree->watch_width = i + 1;
            return;
        }
    }
    tree->watch_width = (uint32_t)rmc_min(2 * (uint64_t)tree->watch_width, WATCH_MAX);
}

void rmc_view_links_on_heartbeat(rmc_tree_t *tree, uint64_t elapsed_ns)
{
    if (rmc_context_is_leaving(tree->membership->ctx))
        return;
    rmc_member_events_catch_up(tree);
    watch_successors(tree, elapsed_ns);
    RMC_LINKS_EACH (link, tree->membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (!is_usable(peer) || rmc_link_is_local(link) || peer->idle == RMC_IDLE_KEPT)
            continue;
        peer->idle_heartbeats = is_needed(peer) ? 0 : peer->idle_heartbeats + 1;
        if (peer->idle_heartbeats >= RMC_IDLE_HEARTBEATS && !rmc_link_is_unreachable(link)) {
            peer->idle = RMC_IDLE_CLOSING;
            rmc_link_queue_frame(link, &(rmc_frame_t){.kind = RMC_FRAME_CLOSE_IDLE});
        }
    }
}

void rmc_view_links_on_close_offer(rmc_peer_t *peer)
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
    on_usable(peer);
    peer->membership->ops->on_peer(link, RMC_PEER_UP);
}
