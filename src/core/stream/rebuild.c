/* Rebuilding a peer's log from datagrams. reassembly.c finds the gaps, and ack.c reports them. */
#include "core/stream/internal.h"

/* Even a relay whose parent is on this host takes the sender's multicast from the network. */
rmc_adapter_t *rmc_rebuild_group_adapter(const rmc_recv_stream_t *stream)
{
    return stream->relay != NULL ? rmc_links_adapter(stream->streams->links, RMC_ADAPTER_NETWORK)
                                 : rmc_link_data_adapter(stream->link);
}

void rmc_rebuild_enter_adapter(rmc_recv_stream_t *stream)
{
    if (!stream->receiving)
        return;
    rmc_reassembly_restart(&stream->reassembly);
    rmc_adapter_use_group(rmc_rebuild_group_adapter(stream), stream->group, true);
    rmc_stream_adapter(stream->streams, rmc_link_data_adapter(stream->link))->streams++;

    /* The first acknowledgement gives the sender its credit. */
    rmc_ack_plan(stream);
}

void rmc_rebuild_leave_adapter(rmc_recv_stream_t *stream)
{
    if (!stream->receiving)
        return;
    rmc_ack_set_active(stream, false);
    rmc_adapter_use_group(rmc_rebuild_group_adapter(stream), stream->group, false);

    rmc_stream_adapter_t *adapter =
        rmc_stream_adapter(stream->streams, rmc_link_data_adapter(stream->link));
    assert(adapter->streams > 0);
    adapter->streams--;
}

int rmc_rebuild_start(rmc_recv_stream_t *stream, const rmc_frame_t *offer)
{
    rmc_map_t *by_stream = &rmc_peer_streams(stream->link)->receiving_by_stream;

    /* A closed channel's relay may be assigned again beside that of the channel's next opening.
     * Only one can have the datagrams, and the closed one soon hands its subtree back. */
    bool yields = rmc_map_get(by_stream, stream->id) != NULL &&
                  rmc_subscriptions_find(stream->streams->membership, offer->subscription) == NULL;

    if (!yields && rmc_map_put(by_stream, stream->id, stream) != 0)
        return RMC_ENOMEM;
    rmc_list_init(&stream->pulls);
    rmc_ack_init(stream);
    stream->receiving = true;
    stream->group = offer->group;
    stream->streams->datagram_sessions++;
    rmc_rebuild_enter_adapter(stream);
    return 0;
}

void rmc_rebuild_stop(rmc_recv_stream_t *stream)
{
    if (!stream->receiving)
        return;
    rmc_rebuild_leave_adapter(stream);
    stream->receiving = false;
    rmc_pulls_abandon(stream);
    rmc_map_remove(&rmc_peer_streams(stream->link)->receiving_by_stream, stream->id, stream);
    rmc_list_remove(&stream->in_acks);
    rmc_disarm(stream->streams->ctx, &stream->ack_timer);
    rmc_disarm(stream->streams->ctx, &stream->idle_timer);
    stream->streams->datagram_sessions--;
}

/* The relay's log has grown, so its children have more to be sent. */
static void pass_on(rmc_relay_t *relay)
{
    atomic_store_explicit(&relay->log.tail, relay->in->reassembly.received, memory_order_relaxed);
    RMC_LIST_EACH (rmc_flow_t, flow, &relay->out.flows, in_stream)
        rmc_flow_wake(flow);
    rmc_relay_linger(relay, false);
}

bool rmc_rebuild_take(rmc_recv_stream_t *stream, const rmc_arrival_t *arrival)
{
    rmc_context_t *ctx = stream->streams->ctx;
    rmc_reassembly_t *receiver = &stream->reassembly;
    uint64_t received = receiver->received;
    uint64_t low_water = rmc_recv_stream_low_water(stream);
    uint64_t start = arrival->header.position;
    uint64_t end = start + arrival->size;
    rmc_arrival_t part;

    if (!rmc_arrival_is_within(arrival, low_water + stream->log_size))
        return false;
    uint64_t room_end = arrival->size > 0 ? rmc_recv_ring_make_room(stream, end, low_water) : end;
    if (RMC_UNLIKELY(end > room_end)) {
        part = *arrival;
        part.size = rmc_excess(room_end, start);
        arrival = &part;
    }
    size_t fresh = rmc_reassembly_accept(receiver, &stream->ring, arrival);
    if (fresh > 0) {
        rmc_context_stats(ctx)->datagrams_received++;
        stream->bytes_ns = rmc_now_ns(ctx);
        if (!stream->active && !receiver->quiet)
            rmc_ack_set_active(stream, true);
    } else if (arrival->size > 0) {
        rmc_context_stats(ctx)->duplicates++;
        RMC_COUNT_BOTH(stream->source.channel, stream->link, duplicates, 1);
    }
    if (receiver->received != received) {
        rmc_recv_stream_make_news(stream);
        if (stream->relay != NULL)
            pass_on(stream->relay);
    }
    rmc_ack_plan(stream);
    return true;
}
