/* When a new node has found its peers. Each peer introduces the other nodes of its host, and says
 * SETUP_DONE; discovery ends when every seed has answered, refused or stayed silent, and every peer
 * has said that. */
#include "core/membership/internal.h"

static bool is_own_host(const rmc_adapter_t *adapter, const rmc_address_t *address)
{
    return rmc_address_same_host(address, &rmc_adapter_transport(adapter)->address);
}

/* In a mesh the newcomer must meet all on this host, and a guest, who may have been given no other
 * host, all of the job. In a tree it is enough to meet this host's first node. */
static bool must_meet(const rmc_peer_t *newcomer, const rmc_link_t *link)
{
    const rmc_tree_t *tree = newcomer->membership->tree;
    const rmc_address_t *address = &rmc_link_peer(link)->network_address;
    bool here = is_own_host(rmc_link_adapter(newcomer->link), address);

    if (link == newcomer->link || !rmc_link_is_up(link) || rmc_link_is_self(link) ||
        address->port == 0)
        return false;
    if (tree != NULL)
        return here && rmc_peer_of(link) == tree->overlay.parent;
    return here || rmc_link_name(newcomer->link)->rank == RMC_RANK_NONE;
}

static void introduce_neighbours(rmc_peer_t *newcomer)
{
    RMC_LINKS_EACH (link, newcomer->membership->links, RMC_LINKS_OPEN) {
        if (must_meet(newcomer, link))
            rmc_link_queue_frame(newcomer->link,
                                 &(rmc_frame_t){.kind = RMC_FRAME_INTRODUCE,
                                                .address = rmc_link_peer(link)->network_address});
    }
}

/* A peer on another host takes SETUP_DONE to mean that it has heard of every node on this one, so a
 * new node must first have met them itself. */
void rmc_discovery_set_up(rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    bool remote = !rmc_link_is_local(peer->link);

    peer->owed_set_up =
        remote && membership->discovery.under_way && membership->discovery.awaited_neighbours > 0;
    if (peer->owed_set_up)
        return;
    if (remote)
        introduce_neighbours(peer);
    rmc_link_queue_frame(peer->link, &(rmc_frame_t){.kind = RMC_FRAME_SETUP_DONE});
}

static void set_up_the_rest(rmc_membership_t *membership)
{
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_peer_of(link)->owed_set_up)
            rmc_discovery_set_up(rmc_peer_of(link));
    }
}

static void finish(rmc_membership_t *membership, const char *reason)
{
    RMC_TRACE(membership->ctx, "discovery ends after %.1f ms: %s",
              (double)rmc_context_age_ns(membership->ctx) / RMC_MS, reason);
    membership->discovery.under_way = false;
    membership->recheck = true;
    rmc_disarm(membership->ctx, &membership->discovery.limit);
    set_up_the_rest(membership);
    membership->ops->on_own_change(membership->links, RMC_OWN_DISCOVERED);
}

static uint64_t limit_ns(const rmc_membership_t *membership)
{
    return rmc_max(rmc_links_dead_after_ns(membership->links), RMC_DISCOVERY_LIMIT_MIN_NS);
}

static void on_limit(rmc_timer_t *timer)
{
    rmc_membership_t *membership = RMC_OWNER(timer, rmc_membership_t, discovery.limit);
    uint64_t left_ns = rmc_excess(RMC_DISCOVERY_TREE_FACTOR * limit_ns(membership),
                                  rmc_context_age_ns(membership->ctx));

    if (membership->tree != NULL && left_ns > 0)
        rmc_arm_in(membership->ctx, timer, left_ns);
    else
        finish(membership, "time is up, though some node has not answered");
}

void rmc_discovery_init(rmc_membership_t *membership)
{
    membership->discovery.under_way = membership->recheck = true;
    membership->discovery.limit.fire = on_limit;
    rmc_arm_in(membership->ctx, &membership->discovery.limit, limit_ns(membership));
}

static bool is_awaited(const rmc_link_t *link)
{
    const rmc_peer_t *peer = rmc_peer_of(link);

    /* A member that this node is connecting to has nothing to add to the view. */
    if (peer->set_up || (!rmc_link_is_up(link) && peer->member != NULL))
        return false;
    return rmc_link_is_up(link) || rmc_link_is_local(link) ||
           rmc_context_age_ns(peer->membership->ctx) < RMC_STRANGER_PATIENCE_NS;
}

void rmc_discovery_check(rmc_membership_t *membership)
{
    rmc_tree_t *tree = membership->tree;

    if (!membership->discovery.under_way)
        return;
    if (membership->discovery.awaited_neighbours == 0)
        set_up_the_rest(membership);
    if (membership->discovery.awaited_seeds > 0 || rmc_context_fatal(membership->ctx) != 0 ||
        (tree != NULL && tree->overlay.searching))
        return;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (is_awaited(link))
            return;
    }
    if (tree != NULL && tree->waves.own_ticket == 0)
        rmc_wave_start(tree);
    if (tree == NULL || rmc_wave_is_back(tree))
        finish(membership, "no seed or peer is awaited any more");
}

/* The node that answers at a host's shared port is found by all. So a peer that counts its links
 * otherwise than this node may have missed one of this node's neighbours, or have parted from one.
 */
void rmc_discovery_on_search(rmc_peer_t *peer, uint32_t members)
{
    if (!rmc_link_is_local(peer->link) && members != rmc_links_up_count(peer->membership->links) &&
        rmc_frame_queue_is_settled(rmc_link_frames(peer->link)))
        introduce_neighbours(peer);
}

void rmc_discovery_on_introduction(rmc_peer_t *peer, const rmc_address_t *address)
{
    rmc_adapter_t *adapter = rmc_link_adapter(peer->link);
    bool is_self = rmc_adapter_key(adapter, address) ==
                   rmc_adapter_key(adapter, &rmc_adapter_transport(adapter)->address);
    bool is_guest = rmc_own_name(peer->membership->ctx)->rank == RMC_RANK_NONE;
    /* A peer speaks for its own host. A guest also takes its word for third hosts. */
    bool is_credible = rmc_address_same_host(address, rmc_link_address(peer->link)) ||
                       (is_guest && !is_own_host(adapter, address));

    if (rmc_link_is_local(peer->link) || is_self || !is_credible ||
        rmc_links_by_address(adapter, address) != NULL)
        return;
    if (rmc_seeds_add(adapter, RMC_SEED_NODE, address, RMC_INTRODUCTION_PATIENCE_NS) != 0)
        rmc_link_reset(peer->link, "no memory for a node that it has introduced");
}
