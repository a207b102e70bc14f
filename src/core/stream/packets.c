/* Reading the packets that belong to streams: data at a receiver, and acknowledgements at a sender.
 *
 * A lost datagram is repaired thus. The receiver finds the gap (rmc_reassembly_accept), and lists
 * it in each acknowledgement (rmc_reassembly_ack). The sender reads that here, and books the range
 * (rmc_sender_on_ack). Its next batch is then the repair (rmc_sender_next, in transmit.c). If the
 * last datagram is lost, a probe (flow.c) shows the receiver its gap. */
#include "core/stream/internal.h"

static void on_ack(rmc_receiver_state_t *receiver, rmc_ack_t *ack, uint64_t arrived_ns)
{
    rmc_flow_t *flow = receiver->flow;
    rmc_path_t *path = &receiver->path;
    uint64_t now_ns = rmc_now_ns(flow->stream->streams->ctx);
    rmc_progress_t before = receiver->progress;
    uint64_t room_end = ack->flags & RMC_ACK_LIMITED ? ack->received + ack->room : UINT64_MAX;

    if (receiver->subtree != NULL)
        rmc_subtree_on_ack(receiver->subtree, ack);
    /* A receiver that joins behind the others finds its gap only by a probe. */
    if (path->window == 0)
        path->probe_due_ns = now_ns;
    rmc_sender_on_ack(&flow->sender, path, ack, rmc_flow_payload_size(flow), arrived_ns, now_ns);
    ack->progress.released = rmc_min(ack->progress.released, path->received);
    rmc_receiver_state_advance(receiver, &ack->progress);
    path->max_position = rmc_min(receiver->progress.released + flow->stream->log->size, room_end);
    rmc_flow_on_acked(receiver, memcmp(&before, &receiver->progress, sizeof before) != 0);
    rmc_send_stream_update(receiver->stream);
}

static void read_ack(rmc_packet_t *packet, bool for_this_node)
{
    rmc_ack_t ack;

    rmc_codec_ack(&packet->codec, &ack);
    if (packet->codec.failed || !for_this_node)
        return;
    rmc_link_on_heard(packet->link);

    rmc_receiver_state_t *receiver =
        rmc_map_get(&rmc_peer_streams(packet->link)->receivers_by_session, ack.session);
    if (receiver != NULL && receiver->status == RMC_SESSION_READING && receiver->flow != NULL)
        on_ack(receiver, &ack, packet->meta->arrived_ns);
}

void rmc_streams_read_ack(rmc_packet_t *packet)
{
    read_ack(packet, true);
}

/* A multicast datagram may carry acknowledgements for several nodes, each behind its token. */
static void read_piggybacked_acks(rmc_packet_t *packet, bool linked)
{
    uint8_t count = 0;

    rmc_codec_u8(&packet->codec, &count);
    for (uint8_t i = 0; i < count && !packet->codec.failed; i++) {
        uint64_t token = 0;
        rmc_codec_u64(&packet->codec, &token);
        read_ack(packet, linked && token == rmc_link_own_token(packet->link));
    }
}

/* The relayed stream, if any, that takes a multicast from its own sender, whoever relays it. */
static rmc_recv_stream_t *find_by_sender(const rmc_streams_t *streams, const rmc_packet_t *packet,
                                         rmc_arrival_t *arrival)
{
    rmc_relay_t *relay = rmc_map_get(&streams->relays_by_stream,
                                     rmc_stream_key(packet->prefix.source, arrival->header.stream));

    if (relay == NULL || !relay->in->receiving ||
        rmc_rebuild_group_adapter(relay->in) != packet->adapter || (arrival->flags & RMC_DATA_PULL))
        return NULL;
    arrival->from_other_node =
        relay->in->link != packet->link || rmc_link_data_adapter(packet->link) != packet->adapter;
    /* The sender goes on multicasting only if one of its own children has heard. */
    if (!arrival->from_other_node || !(arrival->flags & RMC_DATA_SAMPLE))
        relay->multicast_ns = rmc_now_ns(streams->ctx);
    return relay->in;
}

/* Most of a batch only continues its first datagram, which has been taken: the same header, but for
 * the next position and number. Those go straight into the ring, and count as one arrival. What a
 * forged one leaves there lies beyond the bytes that have been received. */
RMC_FLATTEN static size_t copy_followers(rmc_recv_stream_t *stream, const rmc_packet_t *packet,
                                         rmc_arrival_t *arrival)
{
    const uint8_t *first = packet->bytes;
    size_t size = arrival->size;
    uint64_t start = stream->reassembly.highest;
    /* To make room a relay gives up old bytes, which only an authentic packet may cause. */
    uint64_t end = stream->relay != NULL ? start : start + packet->followers * size;
    uint64_t room_end = rmc_recv_ring_make_room(stream, end, rmc_recv_stream_low_water(stream));
    /* A small ring needs each byte written twice, and gets few batches. */
    size_t most = rmc_ring_is_small(stream->ring.size)
                      ? 0
                      : rmc_min(packet->followers, rmc_excess(room_end, start) / size);
    rmc_data_t last = arrival->header;
    size_t count = 0;

    for (; count < most; count++) {
        const uint8_t *next = first + (count + 1) * packet->size;
        rmc_codec_t codec =
            rmc_codec_reader(next + RMC_PREFIX_SIZE, RMC_DATA_HEADER - RMC_PREFIX_SIZE);
        rmc_data_t header;
        rmc_codec_data(&codec, &header);
        if (memcmp(next, first, RMC_PREFIX_SIZE) != 0 || header.stream != last.stream ||
            header.position != last.position + size || header.number != last.number + 1 ||
            !rmc_packet_read_follower(packet, next, rmc_ring_at(&stream->ring, header.position)))
            break;
        last = header;
    }
    last.position = start;
    arrival->header = last;
    arrival->bytes = NULL;
    arrival->size = count * size;
    return count;
}

static bool take_with_followers(rmc_recv_stream_t *stream, rmc_packet_t *packet,
                                rmc_arrival_t *arrival)
{
    if (!rmc_rebuild_take(stream, arrival))
        return false;
    if (packet->followers == 0 || arrival->size == 0 || (arrival->flags & RMC_DATA_ACKS) ||
        arrival->header.position + arrival->size != stream->reassembly.highest)
        return true;

    packet->followers_taken = copy_followers(stream, packet, arrival);
    rmc_context_stats(stream->streams->ctx)->datagrams_received +=
        rmc_excess(packet->followers_taken, 1);
    return packet->followers_taken == 0 || rmc_rebuild_take(stream, arrival);
}

static bool is_linked(const rmc_packet_t *packet)
{
    return packet->link != NULL && rmc_link_is_up(packet->link) &&
           rmc_link_data_adapter(packet->link) == packet->adapter;
}

void rmc_streams_on_data(rmc_packet_t *packet)
{
    rmc_streams_t *streams = rmc_streams_of(rmc_adapter_links(packet->adapter));
    rmc_link_t *link = packet->link;
    bool to_group = packet->meta->to_group;
    bool linked = is_linked(packet);
    if (!linked && !to_group)
        return;

    rmc_arrival_t arrival = {.flags = packet->prefix.flags, .arrived_ns = packet->meta->arrived_ns};
    uint64_t trim_position = 0;
    rmc_codec_data(&packet->codec, &arrival.header);
    if (arrival.flags & RMC_DATA_TRIM)
        rmc_codec_u64(&packet->codec, &trim_position);
    if (arrival.flags & RMC_DATA_ACKS)
        read_piggybacked_acks(packet, linked);
    if (linked && to_group)
        rmc_link_on_multicast(link);

    rmc_recv_stream_t *stream =
        linked ? rmc_map_get(&rmc_peer_streams(link)->receiving_by_stream, arrival.header.stream)
               : NULL;
    if (to_group && (stream == NULL || stream->relay != NULL))
        stream = find_by_sender(streams, packet, &arrival);
    /* A session without multicast may hear a flow that has it, whose numbers are not its own. */
    if (packet->codec.failed || stream == NULL || (to_group && stream->group == RMC_GROUP_JOB))
        return;
    arrival.bytes = packet->codec.at;
    arrival.size = rmc_codec_left(&packet->codec);
    if (stream->relay != NULL)
        stream->relay->trim_position = rmc_max(stream->relay->trim_position, trim_position);
    if ((arrival.flags & RMC_DATA_PULL) || !rmc_list_empty(&stream->pulls))
        rmc_codec_require(&packet->codec, rmc_pulls_add(stream, &arrival));
    else
        rmc_codec_require(&packet->codec,
                          take_with_followers(stream, packet, &arrival) || arrival.from_other_node);
    if (RMC_UNLIKELY(stream->grow_after_ns > rmc_now_ns(streams->ctx)) &&
        !rmc_recv_ring_is_enough(stream))
        rmc_ring_shortage_begin(stream);
}

void rmc_streams_on_bundle(rmc_packet_t *packet)
{
    rmc_packet_t part = *packet;
    uint64_t token = 0;

    part.followers = 0;
    rmc_codec_u64(&packet->codec, &token);
    while (rmc_codec_left(&packet->codec) > 0 && *packet->codec.at != RMC_FRAME_TYPE_PADDING &&
           !packet->codec.failed) {
        uint8_t type = 0;
        part.codec = rmc_codec_read_frame(&packet->codec, &type);
        if (type == RMC_FRAME_TYPE_DATA) {
            rmc_codec_u8(&part.codec, &part.prefix.flags);
            rmc_streams_on_data(&part);
        } else if (type == RMC_FRAME_TYPE_ACK) {
            read_ack(&part, is_linked(packet) && token == rmc_link_own_token(packet->link));
        }
        rmc_codec_require(&packet->codec, !part.codec.failed);
    }
}
