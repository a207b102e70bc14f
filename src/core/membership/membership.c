/* Membership's life cycle, and what it does when a link comes up, goes down or brings a frame. */
#include "core/membership/internal.h"

size_t rmc_membership_size(void)
{
    return sizeof(rmc_membership_t);
}

rmc_membership_t *rmc_membership_init(void *memory, rmc_links_t *links,
                                      const rmc_membership_ops_t *ops,
                                      const rmc_membership_settings_t *settings)
{
    rmc_membership_t *membership = memory;

    *membership = (rmc_membership_t){
        .links = links,
        .ctx = rmc_links_context(links),
        .ops = ops,
        .settings = *settings,
        .subscriptions.next_id = RMC_SERIAL_FIRST,
    };
    rmc_list_init(&membership->tombstones.all);
    rmc_list_init(&membership->subscriptions.all);
    rmc_list_init(&membership->subscriptions.next_round);
    rmc_list_init(&membership->subscriptions.this_round);
    rmc_links_add_layer(links, RMC_LAYER_MEMBERSHIP, membership, sizeof(rmc_peer_t));
    rmc_discovery_init(membership);
    rmc_heartbeat_init(membership);
    return membership;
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
    rmc_tree_destroy(membership->tree);
    membership->tree = NULL;
    rmc_tombstones_clear(membership);
    rmc_map_fini(&membership->subscriptions.by_id, NULL);
}

bool rmc_membership_has_work(const rmc_membership_t *membership)
{
    return membership->recheck || rmc_view_is_rejoining(membership);
}

void rmc_membership_run(rmc_membership_t *membership)
{
    if (membership->recheck) {
        membership->recheck = false;
        if (membership->tree != NULL) {
            rmc_overlay_check(membership->tree);
            rmc_waves_check(membership->tree);
        }
        rmc_discovery_check(membership);
        rmc_subscriptions_check(membership);
    }
    if (membership->tree != NULL)
        rmc_tree_run(membership->tree);
}

bool rmc_membership_is_discovering(const rmc_membership_t *membership)
{
    return membership->discovery.under_way;
}

bool rmc_membership_is_tree(const rmc_membership_t *membership)
{
    return membership->tree != NULL;
}

uint32_t rmc_membership_max_peers(const rmc_membership_t *membership)
{
    return membership->settings.max_peers;
}

void rmc_membership_on_link_up(rmc_link_t *link)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;
    const rmc_name_t *name = rmc_link_name(link);

    peer->joined->event.peer = peer->departed->event.peer = *name;
    peer->relinked = rmc_seeds_were_linked(peer);
    if (peer->in_view) {
        rmc_view_links_on_up(peer);
    } else {
        peer->returned = rmc_tombstone_find(membership, name) != NULL;
        rmc_tombstone_remove(membership, name);
        rmc_peer_raise_events(peer);
    }
    if (!rmc_link_is_local(link))
        rmc_heartbeat_start(membership);
    rmc_subscriptions_send_all(peer);
    rmc_seeds_on_link_up(peer);
    rmc_discovery_set_up(peer);

    peer->sync_number = rmc_frame_queue_next_number(rmc_link_frames(link));
    membership->ops->on_peer(link, RMC_PEER_UP);
}

/* In a mesh, this is where a peer is marked as failed, or as having left. In a tree that is
 * rmc_view_remove, by way of rmc_view_links_on_down. */
void rmc_membership_on_link_down(rmc_link_t *link, rmc_departure_t how, bool was_up)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;

    membership->recheck = true;
    if (peer->idle == RMC_IDLE_CLOSING && rmc_departure_may_return(how))
        how = RMC_DEPARTURE_IDLE;
    if (peer->in_view)
        rmc_view_links_on_down(peer, how);
    membership->ops->on_left(membership->links, NULL, rmc_link_name(link));
    if (!was_up) {
        membership->ops->on_peer_down(link, how);
        rmc_peer_destroy(peer);
        return;
    }

    rmc_departure_describe(how, &peer->departed->event);
    if (!peer->in_view)
        rmc_tombstone_add(membership, rmc_link_name(link), rmc_link_own_generation(link), how);
    rmc_seeds_on_link_down(peer);
    rmc_peer_forget_subscriptions(peer);
    membership->ops->on_peer_down(link, how);
    rmc_peer_raise_events(peer);
}

void rmc_membership_on_link_change(rmc_link_t *link, rmc_link_change_t change)
{
    rmc_peer_t *peer = rmc_peer_of(link);
    rmc_membership_t *membership = peer->membership;

    membership->recheck |= change == RMC_LINK_CONFIRMED ||
                           (change == RMC_LINK_HELLO_REPEATED && membership->discovery.under_way);
    /* The fault is this node's, so it must not tell a whole job that the peer has failed. */
    if (change == RMC_LINK_RESETTING && peer->in_view)
        rmc_view_rejoin(membership, "it has had to reset a link");
}

static int on_tree_frame(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    switch (frame->kind) {
    case RMC_FRAME_MEMBER:
        return rmc_view_on_member(peer, frame);
    case RMC_FRAME_GONE:
        return rmc_view_on_gone(peer, frame);
    case RMC_FRAME_MEMBER_SUBSCRIBE:
        return rmc_subscription_table_on_subscribe(peer, frame);
    case RMC_FRAME_MEMBER_UNSUBSCRIBE:
        rmc_subscription_table_on_unsubscribe(peer, frame);
        return 0;
    case RMC_FRAME_ATTACH:
    case RMC_FRAME_DETACH:
        rmc_overlay_set_child(peer, frame->kind == RMC_FRAME_ATTACH);
        return 0;
    case RMC_FRAME_SYNC:
    case RMC_FRAME_SYNCED:
        rmc_wave_on_frame(peer, frame);
        return 0;
    case RMC_FRAME_CLOSE_IDLE:
        rmc_view_links_on_close_offer(peer);
        return 0;
    case RMC_FRAME_KEEP_OPEN:
        rmc_peer_keep_open(peer->link);
        return 0;
    default:
        return RMC_EPROTO;
    }
}

int rmc_membership_on_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    rmc_peer_t *peer = rmc_peer_of(link);

    switch (frame->kind) {
    case RMC_FRAME_SUBSCRIBE:
        return rmc_peer_on_subscribe(peer, frame);
    case RMC_FRAME_UNSUBSCRIBE:
        rmc_peer_on_unsubscribe(peer, frame->subscription);
        return 0;
    case RMC_FRAME_INTRODUCE:
        rmc_discovery_on_introduction(peer, &frame->address);
        return 0;
    case RMC_FRAME_SETUP_DONE:
        peer->set_up = peer->membership->recheck = true;
        return 0;
    default:
        return peer->in_view ? on_tree_frame(peer, frame) : RMC_EPROTO;
    }
}

rmc_opener_t **rmc_membership_find_opener(const rmc_packet_t *packet)
{
    const rmc_tree_t *tree = rmc_membership_at(packet->adapter)->tree;
    rmc_job_member_t *member = tree != NULL && packet->meta->to_group
                                   ? rmc_map_get(&tree->view.by_id, packet->prefix.source)
                                   : NULL;
    return member != NULL && member->references > 0 ? &member->opener : NULL;
}
