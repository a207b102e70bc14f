#include "engine/receiving/inbound.h"

#include "engine/program.h"
#include "engine/receiving/subscription.h"
#include "engine/regions/regions.h"
#include "engine/snapshot/take.h"
#include "engine/tree/audience.h"
#include "engine/tree/relay.h"

#include <stdlib.h>

static rmc_transport_t *transport_of(const rmc_inbound_t *inbound)
{
    return inbound->peer->port->transport;
}

static void release_ring(rmc_inbound_t *inbound, rmc_ring_t *ring)
{
    if (ring->bytes != NULL && inbound->mapped)
        transport_of(inbound)->map->unmap(transport_of(inbound), ring);
    ring->bytes = NULL;
}

void rmc_inbound_unbind(rmc_inbound_t *inbound)
{
    if (inbound->peer == NULL)
        return;
    rmc_intake_stop(inbound);
    rmc_map_remove(&inbound->peer->inbounds_by_lease, inbound->lease, inbound);
    rmc_list_remove(&inbound->in_peer);
    inbound->peer = NULL;
}

void rmc_inbound_destroy(rmc_inbound_t *inbound)
{
    rmc_count_consumed(inbound);
    if (inbound->relay != NULL)
        rmc_relay_destroy(inbound->relay);
    rmc_list_remove(&inbound->in_news);
    rmc_stream_reader_fini(&inbound->stream_reader);
    release_ring(inbound, &inbound->ring);
    release_ring(inbound, &inbound->next_ring);
    rmc_inbound_unbind(inbound);
    rmc_receiver_fini(&inbound->receiver);
    rmc_backing_unref(inbound->backing);
    rmc_channel_unref(inbound->stream_reader.message.channel);
    free(inbound);
}

bool rmc_inbound_is_sound(const rmc_peer_t *peer, const rmc_notice_t *offer)
{
    uint64_t size = offer->log_size;
    bool mappable = peer->port->transport->map != NULL && offer->lease < RMC_MAPPED_LEASES;

    return size >= RMC_LOG_SIZE_MIN && size <= RMC_LOG_SIZE_MAX && (size & (size - 1)) == 0 &&
           offer->group < RMC_GROUP_COUNT && (mappable || !(offer->flags & RMC_NOTICE_MAPPED)) &&
           (offer->kind == RMC_NOTICE_MISSED ||
            rmc_map_get(&peer->inbounds_by_lease, offer->lease) == NULL) &&
           peer->inbounds_by_lease.count < 4 * RMC_MAPPED_LEASES;
}

static int start_mapped(rmc_inbound_t *inbound, const rmc_notice_t *offer)
{
    rmc_transport_t *transport = transport_of(inbound);
    const rmc_address_t *address = &inbound->peer->address;

    inbound->cursor = transport->map->cursor(transport, address, RMC_SIDE_RECEIVER, offer->lease);
    inbound->ring.handle = offer->handle;
    return transport->map->map(transport, address, &inbound->ring);
}

rmc_inbound_t *rmc_inbound_create(const rmc_subscription_t *subscription, const rmc_name_t *sender,
                                  const rmc_notice_t *offer)
{
    rmc_engine_t *engine = subscription->engine;
    rmc_inbound_t *inbound = aligned_alloc(_Alignof(rmc_inbound_t), sizeof *inbound);
    if (inbound == NULL)
        return NULL;

    *inbound = (rmc_inbound_t){
        .stream_reader =
            {
                .message = {.channel = rmc_channel_ref(subscription->channel), .sender = *sender},
                .at = offer->mark,
                .stream = offer->stream,
                .live_seq = offer->live_seq,
                .owed = offer->flags & RMC_NOTICE_OWED,
            },
        .engine = engine,
        .cursor = &inbound->own_cursor,
        .counted_seq = offer->mark.seq,
        .direct = rmc_subscription_is_implied(offer->subscription),
        .mapped = offer->flags & RMC_NOTICE_MAPPED,
        .ring.size = offer->log_size,
        .end_position = UINT64_MAX,
        .news = offer->subscription == RMC_SUBSCRIPTION_COURIER ? &engine->regions->inbound_news
                                                                : &engine->inbound_news,
    };
    rmc_cursor_reset(inbound->cursor, offer->mark);
    rmc_receiver_init(&inbound->receiver, offer->mark.position);
    return inbound;
}

int rmc_inbound_bind(rmc_inbound_t *inbound, rmc_peer_t *peer, const rmc_notice_t *offer)
{
    inbound->peer = peer;
    inbound->lease = offer->lease;
    inbound->stream = offer->stream;
    rmc_list_append(&peer->inbounds, &inbound->in_peer);

    int rc = rmc_map_put(&peer->inbounds_by_lease, offer->lease, inbound);
    if (rc == 0)
        rc = inbound->mapped ? start_mapped(inbound, offer) : rmc_intake_start(inbound, offer);
    if (rc != 0)
        rmc_inbound_unbind(inbound);
    return rc;
}

int rmc_inbound_on_offer(rmc_peer_t *peer, const rmc_notice_t *offer)
{
    if (!rmc_inbound_is_sound(peer, offer))
        return RMC_EPROTO;
    if (peer->rostered)
        rmc_relay_on_plain_offer(peer, offer);

    const rmc_subscription_t *subscription =
        rmc_map_get(&peer->engine->subscriptions_by_id, offer->subscription);
    if (subscription == NULL) {
        rmc_peer_tell(peer, &(rmc_notice_t){.kind = RMC_NOTICE_RELEASE, .lease = offer->lease});
        return 0;
    }

    rmc_inbound_t *inbound = rmc_inbound_create(subscription, &peer->name, offer);
    if (inbound == NULL)
        return RMC_ENOMEM;
    if (peer->entry != NULL && !peer->port->transport->local &&
        !rmc_subscription_is_implied(offer->subscription))
        inbound->stream_reader.owed = rmc_audience_is_owed(subscription, peer->entry, offer);
    int rc = rmc_inbound_bind(inbound, peer, offer);
    if (rc != 0)
        rmc_inbound_destroy(inbound);
    else
        rmc_inbound_make_news(inbound);
    return rc;
}

void rmc_inbound_on_end(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_inbound_t *inbound = rmc_map_get(&peer->inbounds_by_lease, notice->lease);
    if (inbound == NULL || (inbound->relay != NULL && rmc_relay_on_end(inbound->relay, notice)))
        return;
    if (notice->flags & RMC_NOTICE_BEREFT) {
        rmc_inbound_cut_off(inbound, true);
        return;
    }

    inbound->rejoin = notice->flags & RMC_NOTICE_REJOIN;
    inbound->end_position = rmc_min(inbound->end_position, notice->mark.position);
    inbound->ending = (rmc_end_of_stream_t){
        .known = true,
        /* A relay that has yet to hear that it was replaced may offer the stream again. */
        .may_resume = inbound->rejoin || inbound->relay != NULL,
        .status = inbound->rejoin || inbound->ending.known ? RMC_ECANCELED : RMC_ECLOSED,
        .end_seq = inbound->rejoin ? RMC_SEQ_OPEN : notice->mark.seq,
    };
    rmc_intake_stop(inbound);
    rmc_inbound_make_news(inbound);
}

void rmc_inbound_cut_off(rmc_inbound_t *inbound, bool may_resume)
{
    if (!inbound->ending.known)
        inbound->ending = (rmc_end_of_stream_t){
            .known = true,
            .may_resume = may_resume,
            .status = RMC_EPEER,
            .end_seq = RMC_SEQ_OPEN,
        };
    rmc_intake_stop(inbound);
    rmc_inbound_make_news(inbound);
}

void rmc_inbound_on_departure(rmc_inbound_t *inbound, rmc_departure_t how)
{
    /* Over a network even a death is only inferred, from refusals that may have been stale. */
    bool certain = how == RMC_DEPARTURE_LEFT ||
                   (how == RMC_DEPARTURE_DIED && inbound->peer->port->transport->local);

    if (inbound->relay == NULL || !rmc_relay_on_departure(inbound->relay))
        rmc_inbound_cut_off(inbound, !certain || inbound->relay != NULL);
}

int rmc_inbound_on_move(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_inbound_t *inbound = rmc_map_get(&peer->inbounds_by_lease, notice->lease);
    if (inbound == NULL || !inbound->mapped)
        return 0;

    rmc_ring_t ring = {.size = inbound->ring.size, .handle = notice->handle};
    int rc = transport_of(inbound)->map->map(transport_of(inbound), &peer->address, &ring);
    if (rc != 0)
        return rc;
    release_ring(inbound, &inbound->next_ring);
    inbound->next_ring = ring;
    rmc_inbound_make_news(inbound);
    return 0;
}

void rmc_inbound_on_ring(rmc_peer_t *peer, uint32_t lease)
{
    rmc_inbound_t *inbound = rmc_map_get(&peer->inbounds_by_lease, lease);
    if (inbound != NULL)
        rmc_inbound_make_news(inbound);
}

void rmc_inbound_deliver_news(rmc_inbound_t *inbound)
{
    rmc_stream_reader_t *stream_reader = &inbound->stream_reader;

    if (inbound->next_ring.bytes != NULL) {
        release_ring(inbound, &inbound->ring);
        inbound->ring = inbound->next_ring;
        inbound->next_ring.bytes = NULL;
        rmc_peer_tell(inbound->peer, &(rmc_notice_t){.kind = RMC_NOTICE_MOVED,
                                                     .lease = inbound->lease,
                                                     .handle = inbound->ring.handle});
    }
    stream_reader->ring = inbound->ring;
    stream_reader->cursor = inbound->cursor;
    if (!inbound->attached)
        rmc_stream_reader_attach(stream_reader);
    inbound->attached = true;
    /* A feed that found its log malformed has ended itself. */
    if (stream_reader->stuck_seq == UINT64_MAX) {
        stream_reader->available =
            inbound->mapped ? inbound->end_position : inbound->receiver.received;
        stream_reader->ending = inbound->ending;
    }
    rmc_stream_reader_wake(stream_reader);
    rmc_program_plan_sweep(inbound->engine);
}

static void release(rmc_inbound_t *inbound)
{
    rmc_peer_t *peer = inbound->peer;
    /* The standby thread gets here too, and must not read the channel's `closed`. */
    bool rejoin = inbound->rejoin && inbound->stream_reader.message.channel->subscription != NULL;

    if (peer != NULL)
        rmc_peer_tell(peer, &(rmc_notice_t){.kind = RMC_NOTICE_RELEASE,
                                            .flags = rejoin ? RMC_NOTICE_REJOIN : 0,
                                            .lease = inbound->lease,
                                            .progress = rmc_cursor_read(inbound->cursor)});
    rmc_inbound_destroy(inbound);
    if (peer != NULL)
        rmc_peer_announce(peer);
}

void rmc_inbound_on_report(rmc_inbound_t *inbound)
{
    if (inbound->stream_reader.state == RMC_STREAM_READER_FINISHED) {
        if (inbound->relay == NULL || !rmc_relay_on_finished(inbound->relay))
            release(inbound);
    } else if (inbound->mapped) {
        rmc_peer_ring(inbound->peer, RMC_SIDE_SENDER, inbound->lease);
    } else if (inbound->relay != NULL) {
        rmc_relay_checkpoint(inbound->relay);
        rmc_relay_review(inbound->relay);
    } else {
        rmc_intake_rewind(inbound);
        rmc_intake_on_progress(inbound);
    }
}

bool rmc_inbound_sweep(rmc_inbound_t *inbound)
{
    rmc_stream_reader_t *stream_reader = &inbound->stream_reader;
    bool idle = stream_reader->at.position == inbound->swept_position;

    inbound->swept_position = stream_reader->at.position;
    if (!idle || stream_reader->assembly.size > 0)
        return true;
    rmc_assembly_fini(&stream_reader->assembly);
    /* A relay may be asked for old bytes until the sender says that nobody needs them. */
    rmc_relay_t *relay = inbound->relay;
    if (relay != NULL && relay->rest_position != stream_reader->at.position)
        return false;
    if (relay != NULL && !rmc_canopy_rest(relay->outbound.canopy, relay->rest_position))
        return true;
    if (inbound->warm && inbound->receiver.highest == stream_reader->at.position &&
        inbound->backing->references == 1) {
        /* rmc_log_end also moves the checkpoint past the bytes that are about to go. */
        if (relay != NULL)
            relay->held_from = rmc_log_end(&relay->log).position;
        rmc_backing_clear(inbound->backing);
        rmc_ranges_fini(&inbound->receiver.gaps);
        inbound->warm = false;
    }
    return inbound->warm;
}
