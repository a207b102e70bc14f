/* What makes this node look at a peer's liveness: the heartbeat timer, a refusal, or a fence.
 * core/link/liveness.c judges each link, and membership.c acts on one that has closed. */
#include "core/membership/internal.h"

static void on_heartbeat(rmc_timer_t *timer)
{
    rmc_membership_t *membership = RMC_OWNER(timer, rmc_membership_t, heartbeat);
    rmc_tree_t *tree = membership->tree;
    uint64_t interval_ns = rmc_links_heartbeat_interval_ns(membership->links);
    uint64_t elapsed_ns = rmc_now_ns(membership->ctx) - membership->heartbeat_ns;
    /* If this node was stopped, the silence meanwhile was its own. */
    uint64_t absent_ns = rmc_excess(elapsed_ns, 2 * interval_ns);
    bool needed =
        tree != NULL && (tree->view.by_id.count > 0 || !rmc_list_empty(&tree->view.departed));
    bool overdue = false;

    if (needed)
        rmc_view_links_on_heartbeat(tree, elapsed_ns - absent_ns);
    membership->heartbeat_ns = rmc_now_ns(membership->ctx);
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        /* The kernel reports a neighbour's death, so its silence only means that it is busy. */
        if (!rmc_link_is_up(link) || rmc_link_is_local(link))
            continue;
        needed = true;
        if (rmc_peer_is_dormant(rmc_peer_of(link)))
            rmc_link_ignore_silence(link);
        else
            overdue |= rmc_link_heartbeat(link, absent_ns);
    }
    if (needed)
        rmc_arm_in(membership->ctx, timer, interval_ns / (overdue ? RMC_OVERDUE_ASKS : 1));
}

void rmc_heartbeat_init(rmc_membership_t *membership)
{
    membership->heartbeat.fire = on_heartbeat;
}

void rmc_membership_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    if (rmc_seeds_on_refused(adapter, address))
        rmc_overlay_on_refused(rmc_membership_at(adapter)->tree, address);
    rmc_links_on_refused(adapter, address);
}

bool rmc_membership_is_evicted(rmc_links_t *links, uint64_t id, const rmc_link_t *link)
{
    const rmc_membership_t *membership = rmc_membership_of(links);
    const rmc_peer_t *peer = rmc_peer_of(link);

    if (peer == NULL)
        return rmc_map_get(&membership->tombstones.by_id, id) != NULL;
    return peer->idle != RMC_IDLE_CLOSING && peer->member != NULL &&
           !rmc_view_is_rejoining(membership);
}

static void on_fence_from_peer(rmc_link_t *link, bool evicted)
{
    rmc_membership_t *membership = rmc_peer_of(link)->membership;
    uint32_t generation = rmc_link_own_generation(link);
    rmc_departure_t how = RMC_DEPARTURE_RESET;

    RMC_TRACE(membership->ctx, "%s no longer holds its link to this node%s",
              rmc_name_text(rmc_link_name(link)).text, evicted ? ", which it has given up" : "");
    if (!rmc_peer_is_in_view(link)) {
        rmc_link_close(link, how);
        rmc_membership_on_evicted(membership, generation);
        return;
    }
    /* Unless the peer blames this node, it has rejoined itself, or the link was idle. */
    if (evicted && !rmc_link_peer(link)->observer)
        rmc_membership_on_evicted(membership, generation);
    rmc_link_is_aborting(link, &how);
    rmc_link_close(link, how);
}

void rmc_membership_on_fence(rmc_packet_t *packet)
{
    rmc_fence_t fence = {0};

    rmc_codec_fence(&packet->codec, &fence);
    RMC_LINKS_EACH (link, rmc_adapter_links(packet->adapter), RMC_LINKS_OPEN) {
        if (!rmc_link_is_up(link) || rmc_link_peer_token(link) != fence.token)
            continue;
        if (link == packet->link) {
            on_fence_from_peer(link, packet->prefix.flags & RMC_FENCE_EVICTED);
        } else if (rmc_adapter_key(packet->adapter, &fence.address) ==
                   rmc_adapter_key(rmc_link_adapter(link), rmc_link_address(link))) {
            RMC_TRACE(rmc_link_context(link), "%s has ended: another node has its address",
                      rmc_name_text(rmc_link_name(link)).text);
            rmc_link_close(link, RMC_DEPARTURE_DIED);
        }
        return;
    }
}
