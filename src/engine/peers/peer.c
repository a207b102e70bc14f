#include "engine/peers/peer.h"

#include "core/base/identity.h"
#include "engine/peers/discovery.h"
#include "engine/peers/handshake.h"
#include "engine/peers/liveness.h"
#include "engine/peers/tombstone.h"
#include "engine/receiving/inbound.h"
#include "engine/receiving/subscription.h"
#include "engine/regions/regions.h"
#include "engine/sending/interest.h"
#include "engine/sending/reader.h"
#include "engine/snapshot/request.h"
#include "engine/tree/dial.h"

#include <stdlib.h>

static void on_timer(rmc_timer_t *timer)
{
    rmc_peer_t *peer = RMC_OWNER(timer, rmc_peer_t, timer);

    if (peer->broken) {
        rmc_liveness_give_up(peer, peer->fate);
    } else if (peer->state == RMC_PEER_CONNECTING) {
        rmc_handshake_on_timer(peer);
    } else {
        if (peer->link.resend_ns <= peer->engine->now_ns) {
            rmc_link_on_timeout(&peer->link);
            rmc_peer_talk(peer);
        }
        rmc_engine_arm(peer->engine, timer, peer->link.resend_ns);
        rmc_liveness_on_timer(peer);
    }
}

rmc_peer_t *rmc_peer_create(rmc_port_t *port, const rmc_name_t *name, const rmc_address_t *address)
{
    rmc_engine_t *engine = port->engine;
    rmc_peer_t *peer = malloc(sizeof *peer);
    if (peer == NULL)
        return NULL;

    *peer = (rmc_peer_t){
        .engine = engine,
        .port = port,
        .name = *name,
        .id = rmc_name_id(name),
        .address = *address,
        .data_port = port,
        .data_address = *address,
        .timer.fire = on_timer,
        .token = rmc_random(&engine->random) | 1,
        .own_generation = rmc_name_generation(&engine->name),
        .heard_ns = engine->now_ns,
        .next_lease = RMC_SERIAL_FIRST,
        .arrival = rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_JOINED}),
        .farewell = rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_FAILED}),
    };
    rmc_link_init(&peer->link, (uint32_t)peer->token);
    rmc_list_init(&peer->readers);
    rmc_list_init(&peer->inbounds);
    rmc_list_init(&peer->acks);
    if (port->transport->ops->connect != NULL)
        port->transport->ops->connect(port->transport, address);
    if (peer->arrival == NULL || peer->farewell == NULL ||
        rmc_map_put(&engine->peers_by_id, peer->id, peer) != 0) {
        rmc_peer_destroy(peer);
        return NULL;
    }
    rmc_list_append(&engine->peers, &peer->in_engine);
    return peer;
}

void rmc_peer_destroy(rmc_peer_t *peer)
{
    rmc_transport_t *transport = peer->port->transport;

    RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->inbounds, in_peer)
        rmc_inbound_destroy(inbound);
    rmc_map_fini(&peer->inbounds_by_lease, NULL);
    rmc_map_fini(&peer->inbounds_by_stream, NULL);
    rmc_map_fini(&peer->readers_by_lease, NULL);
    rmc_map_fini(&peer->readers_by_stream, NULL);
    if (transport->ops->disconnect != NULL)
        transport->ops->disconnect(transport, &peer->address);
    rmc_data_path_fini(peer);
    rmc_opener_fini(&peer->opener);
    rmc_entry_release(peer->engine->tree, peer->entry);
    rmc_list_remove(&peer->in_engine);
    rmc_queued_event_destroy(peer->arrival);
    rmc_queued_event_destroy(peer->farewell);
    free(peer);
}

/* The oldest peer of this one's rank, or id for a guest, whose departure has yet to be raised. The
 * program hears of them strictly in turn. */
static rmc_peer_t *first_in_line(const rmc_engine_t *engine, const rmc_name_t *name)
{
    rmc_name_t line = name->rank != RMC_RANK_NONE ? (rmc_name_t){.rank = name->rank} : *name;

    RMC_LIST_EACH (rmc_peer_t, peer, &engine->departed, in_engine) {
        if (!peer->rostered && rmc_name_matches(&line, &peer->name))
            return peer;
    }
    rmc_peer_t *live = name->rank != RMC_RANK_NONE
                           ? rmc_map_get(&engine->peers_by_rank, name->rank)
                           : rmc_map_get(&engine->peers_by_id, rmc_name_id(name));
    return live != NULL && live->state == RMC_PEER_LINKED && !live->rostered ? live : NULL;
}

void rmc_peer_announce(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;
    rmc_name_t name = peer->name;

    if (peer->rostered) {
        if (peer->state == RMC_PEER_DEPARTED && rmc_list_empty(&peer->inbounds))
            rmc_peer_destroy(peer);
        return;
    }
    while ((peer = first_in_line(engine, &name)) != NULL) {
        bool is_news = !rmc_peer_is_self(peer) && !peer->observer;
        if (peer->arrival != NULL && is_news)
            rmc_engine_post(engine, &peer->arrival);
        if (peer->state != RMC_PEER_DEPARTED || !rmc_list_empty(&peer->inbounds))
            return;
        if (is_news)
            rmc_engine_post(engine, &peer->farewell);
        rmc_peer_destroy(peer);
    }
}

void rmc_peer_link(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;

    peer->state = RMC_PEER_LINKED;
    /* The peer may have linked before and given up, under this same token of ours. Its notices
     * from then must not pass for new. */
    peer->link.expected = (uint32_t)peer->their_token;
    peer->arrival->event.peer = peer->farewell->event.peer = peer->name;
    peer->heard_ns = engine->now_ns;
    peer->tries = 0;
    engine->linked_count++;
    rmc_peer_update_mtu(peer);
    peer->relinked = rmc_discovery_was_linked(peer);
    if (rmc_map_put(&engine->peers_by_address, rmc_port_key(peer->port, &peer->address), peer) ||
        (peer->name.rank != RMC_RANK_NONE &&
         rmc_map_put(&engine->peers_by_rank, peer->name.rank, peer) != 0))
        rmc_peer_break(peer);

    if (peer->rostered) {
        rmc_tree_on_linked(peer);
    } else {
        peer->returned = rmc_tombstone_find(engine, &peer->name) != NULL;
        rmc_tombstone_lift(engine, &peer->name);
        rmc_peer_announce(peer);
    }
    if (!peer->port->transport->local)
        rmc_liveness_start(engine);
    rmc_subscriptions_greet(peer);
    rmc_discovery_on_linked(peer);

    peer->sync_number = peer->link.next_number;
    rmc_interest_on_linked(peer);
}

static const char *cause_of(rmc_departure_t how)
{
    switch (how) {
    case RMC_DEPARTURE_DIED:
        return "it ended without closing its node";
    case RMC_DEPARTURE_SILENT:
        return "it was silent for too long";
    case RMC_DEPARTURE_RESET:
        return "the link to it was reset";
    default:
        return NULL;
    }
}

void rmc_departure_describe(rmc_departure_t how, rmc_event_t *event)
{
    event->kind = how == RMC_DEPARTURE_LEFT ? RMC_EVENT_LEFT : RMC_EVENT_FAILED;
    event->text = cause_of(how);
}

void rmc_peer_drop(rmc_peer_t *peer, rmc_departure_t how)
{
    rmc_engine_t *engine = peer->engine;
    bool was_linked = peer->state == RMC_PEER_LINKED;

    peer->state = RMC_PEER_DEPARTED;
    engine->recheck = true;
    rmc_map_remove(&engine->peers_by_id, peer->id, peer);
    rmc_map_remove(&engine->peers_by_rank, peer->name.rank, peer);
    rmc_map_remove(&engine->peers_by_address, rmc_port_key(peer->port, &peer->address), peer);
    rmc_timer_cancel(&engine->timers, &peer->timer);
    rmc_list_remove(&peer->in_talking);
    rmc_list_remove(&peer->in_engine);
    rmc_link_fini(&peer->link);
    if (peer->parting && how > RMC_DEPARTURE_DIED)
        how = RMC_DEPARTURE_IDLE;
    if (peer->rostered)
        rmc_tree_on_dropped(peer, how);
    rmc_interest_on_dropped(engine, &peer->name);
    if (!was_linked) {
        rmc_regions_on_departure(peer);
        rmc_request_on_departure(peer);
        rmc_peer_destroy(peer);
        return;
    }

    engine->linked_count--;
    rmc_list_append(&engine->departed, &peer->in_engine);
    rmc_departure_describe(how, &peer->farewell->event);
    if (!peer->rostered)
        rmc_tombstone_lay(engine, &peer->name, peer->own_generation, how);
    rmc_discovery_on_unlinked(peer);
    rmc_interest_forget_all(peer);
    RMC_LIST_EACH (rmc_reader_t, reader, &peer->readers, in_peer)
        rmc_reader_on_departure(reader, how);
    RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->inbounds, in_peer)
        rmc_inbound_on_departure(inbound, how);
    rmc_regions_on_departure(peer);
    rmc_request_on_departure(peer);
    rmc_data_path_fini(peer);
    rmc_peer_announce(peer);
}

rmc_peer_t *rmc_peer_find(const rmc_engine_t *engine, const rmc_name_t *pattern)
{
    if (rmc_name_id(pattern) == 0)
        return rmc_map_get(&engine->peers_by_rank, pattern->rank);

    rmc_peer_t *peer = rmc_map_get(&engine->peers_by_id, rmc_name_id(pattern));
    bool current =
        peer != NULL && peer->state == RMC_PEER_LINKED &&
        !rmc_serial_after(rmc_name_generation(&peer->name), rmc_name_generation(pattern));
    return current ? peer : NULL;
}

rmc_peer_t *rmc_peer_reach(rmc_engine_t *engine, const rmc_name_t *pattern)
{
    rmc_entry_t *entry = rmc_roster_find(engine->tree, pattern);
    return entry != NULL ? rmc_dial(engine->tree, entry) : rmc_peer_find(engine, pattern);
}

void rmc_peer_tell(rmc_peer_t *peer, rmc_notice_t *notice)
{
    rmc_frame_t *frame = rmc_frame_create(notice);

    rmc_peer_queue(peer, frame);
    rmc_frame_unref(frame);
}

void rmc_peer_queue(rmc_peer_t *peer, rmc_frame_t *frame)
{
    if (peer->state == RMC_PEER_DEPARTED || peer->broken)
        return;
    if (rmc_link_queue(&peer->link, frame) == 0)
        rmc_peer_talk(peer);
    else
        rmc_peer_break(peer);
}

void rmc_peer_condemn(rmc_peer_t *peer, rmc_departure_t how)
{
    if (peer->state == RMC_PEER_DEPARTED || peer->broken)
        return;
    peer->broken = true;
    peer->fate = how;
    rmc_engine_arm(peer->engine, &peer->timer, peer->engine->now_ns);
}

void rmc_peer_break(rmc_peer_t *peer)
{
    /* The fault is this node's, so it must not tell a whole job that the peer has failed. */
    if (peer->rostered && peer->state != RMC_PEER_DEPARTED && !peer->broken)
        peer->engine->tree->must_renew = true;
    rmc_peer_condemn(peer, RMC_DEPARTURE_RESET);
}

void rmc_peer_update_mtu(rmc_peer_t *peer)
{
    rmc_transport_t *transport = peer->port->transport;
    uint64_t mtu = peer->offered_mtu;

    if (transport->ops->path_mtu != NULL)
        mtu = rmc_min(mtu, transport->ops->path_mtu(transport, &peer->address));
    mtu = rmc_port_room_in(peer->port, mtu);
    peer->mtu = (uint32_t)(peer->black_hole_ns != 0 ? rmc_min(mtu, peer->mtu) : mtu);
}

void rmc_peer_ring(rmc_peer_t *peer, rmc_side_t side, uint32_t lease)
{
    rmc_transport_t *transport = peer->port->transport;
    peer->engine->stats.wakeups_sent +=
        transport->map->ring(transport, &peer->address, side, lease);
}
