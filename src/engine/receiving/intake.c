/* Streams that come in datagrams: taking them in, and acknowledging them with credit. */
#include "engine/peers/liveness.h"
#include "engine/receiving/inbound.h"
#include "engine/receiving/pull.h"
#include "engine/sending/reader.h"
#include "engine/tree/relay.h"

/* A stream keeps its share of the budget for longer than its sender counts on it. */
#define IDLE_NS (200 * RMC_MS)

static rmc_engine_t *engine_of(const rmc_inbound_t *inbound)
{
    return inbound->engine;
}

/* Until it is due, an acknowledgement goes with whatever is sent to the peer anyway. */
static void plan_ack(rmc_inbound_t *inbound)
{
    rmc_list_append(&inbound->peer->acks, &inbound->in_acks);
    rmc_engine_arm(engine_of(inbound), &inbound->ack_timer, inbound->receiver.ack_due_ns);
}

static void on_ack_timer(rmc_timer_t *timer)
{
    rmc_inbound_t *inbound = RMC_OWNER(timer, rmc_inbound_t, ack_timer);

    rmc_list_append(&inbound->peer->acks, &inbound->in_acks);
    rmc_peer_talk(inbound->peer);
}

static void set_active(rmc_inbound_t *inbound, bool active)
{
    inbound->peer->data_port->active_inbounds += (uint32_t)active - (uint32_t)inbound->active;
    inbound->active = active;
    inbound->arrivals_seen = inbound->receiver.arrivals;
    if (active)
        rmc_engine_arm(engine_of(inbound), &inbound->idle_timer,
                       engine_of(inbound)->now_ns + IDLE_NS);
}

static void on_idle_timer(rmc_timer_t *timer)
{
    rmc_inbound_t *inbound = RMC_OWNER(timer, rmc_inbound_t, idle_timer);
    set_active(inbound, inbound->receiver.arrivals != inbound->arrivals_seen);
}

/* Even a neighbour's relay need only fill in what the sender's multicast does not bring. */
static rmc_port_t *group_port(const rmc_inbound_t *inbound)
{
    return inbound->relay != NULL ? &inbound->engine->ports[1] : inbound->peer->data_port;
}

void rmc_intake_enter_port(rmc_inbound_t *inbound)
{
    if (!inbound->receiving)
        return;
    rmc_receiver_restart(&inbound->receiver);
    rmc_port_use_group(group_port(inbound), inbound->group, true);
    inbound->peer->data_port->inbounds++;

    /* The first acknowledgement gives the sender its credit. */
    plan_ack(inbound);
}

void rmc_intake_leave_port(rmc_inbound_t *inbound)
{
    if (!inbound->receiving)
        return;
    set_active(inbound, false);
    rmc_port_use_group(group_port(inbound), inbound->group, false);
    inbound->peer->data_port->inbounds--;
}

int rmc_intake_start(rmc_inbound_t *inbound, const rmc_notice_t *offer)
{
    rmc_peer_t *peer = inbound->peer;

    /* A closed channel's relay may be planted again beside that of the next opening. Only one can
     * have the datagrams, and the closed one soon hands its branch back. */
    bool yields = rmc_map_get(&peer->inbounds_by_stream, inbound->stream) != NULL &&
                  rmc_map_get(&peer->engine->subscriptions_by_id, offer->subscription) == NULL;

    if (!yields && rmc_map_put(&peer->inbounds_by_stream, inbound->stream, inbound) != 0)
        return RMC_ENOMEM;
    rmc_list_init(&inbound->pulls);
    inbound->receiving = true;
    inbound->group = offer->group;
    inbound->ack_timer.fire = on_ack_timer;
    inbound->idle_timer.fire = on_idle_timer;
    peer->engine->packet_leases++;
    rmc_intake_enter_port(inbound);
    return 0;
}

void rmc_intake_stop(rmc_inbound_t *inbound)
{
    rmc_peer_t *peer = inbound->peer;
    if (!inbound->receiving)
        return;

    rmc_intake_leave_port(inbound);
    inbound->receiving = false;
    rmc_pulls_abandon(inbound);
    rmc_map_remove(&peer->inbounds_by_stream, inbound->stream, inbound);
    rmc_list_remove(&inbound->in_acks);
    rmc_timer_cancel(&peer->engine->timers, &inbound->ack_timer);
    rmc_timer_cancel(&peer->engine->timers, &inbound->idle_timer);
    peer->engine->packet_leases--;
}

static uint64_t report_step(const rmc_inbound_t *inbound)
{
    return inbound->ring.size / 8;
}

/* The ring's bytes from here on are in use. */
static uint64_t floor_of(const rmc_inbound_t *inbound)
{
    return inbound->relay != NULL ? rmc_relay_floor(inbound->relay) : inbound->cursor->released;
}

void rmc_intake_rewind(rmc_inbound_t *inbound)
{
    /* A read that is under way counts on each byte staying where it is. */
    if (!inbound->receiving || inbound->backing == NULL || !rmc_list_empty(&inbound->pulls))
        return;
    rmc_receiver_rewind(&inbound->receiver, &inbound->ring, inbound->cursor->released);
    inbound->stream_reader.ring = inbound->ring;
}

void rmc_intake_on_progress(rmc_inbound_t *inbound)
{
    if (!inbound->receiving)
        return;

    rmc_receiver_t *receiver = &inbound->receiver;
    bool much = floor_of(inbound) >= inbound->acked_released + report_step(inbound);
    if (much)
        receiver->ack_due_ns = 0;
    else if (receiver->ack_due_ns == RMC_NEVER)
        receiver->ack_due_ns = engine_of(inbound)->now_ns + rmc_receiver_ack_delay_ns(receiver);
    plan_ack(inbound);
}

void rmc_inbound_write_ack(rmc_inbound_t *inbound, rmc_codec_t *codec)
{
    rmc_engine_t *engine = engine_of(inbound);
    const rmc_port_t *port = inbound->peer->data_port;
    rmc_cursor_t *cursor = inbound->cursor;
    uint32_t budget = port->transport->receive_packets;
    size_t most_gaps = (rmc_codec_left(codec) - RMC_ACK_SIZE) / RMC_ACK_GAP_SIZE;
    rmc_ack_t ack;

    rmc_receiver_ack(&inbound->receiver, engine->now_ns, rmc_min(most_gaps, RMC_ACK_GAPS_MAX),
                     &ack);
    ack.lease = inbound->lease;
    ack.window_after_idle = budget / (2 * port->inbounds);
    ack.window = inbound->active ? budget / port->active_inbounds : ack.window_after_idle;

    /* Ask to hear of the program's next step, and look again in case it came in between. */
    ack.progress = rmc_cursor_read(cursor);
    atomic_store(&cursor->notify_released, ack.progress.released + report_step(inbound));
    atomic_store(&cursor->notify_consumed_seq, ack.progress.consumed_seq + 1);
    ack.progress = rmc_cursor_read(cursor);
    if (inbound->relay != NULL)
        rmc_relay_merge(inbound->relay, &ack);
    rmc_codec_ack(codec, &ack);

    inbound->acked_released = ack.progress.released;
    engine->stats.acks_sent++;
    engine->stats.naks_sent += ack.gap_count > 0;
    RMC_COUNT_BOTH(inbound->stream_reader.message.channel, inbound->peer, naks_sent,
                   ack.gap_count > 0);
    rmc_list_remove(&inbound->in_acks);
    rmc_timer_cancel(&engine->timers, &inbound->ack_timer);
    rmc_engine_arm(engine, &inbound->ack_timer, inbound->receiver.ack_due_ns);
}

static void read_acks(rmc_packet_t *packet, bool linked)
{
    uint8_t count = 0;

    rmc_codec_u8(&packet->codec, &count);
    for (uint8_t i = 0; i < count && !packet->codec.failed; i++) {
        uint64_t token = 0;
        rmc_codec_u64(&packet->codec, &token);
        rmc_reader_read_ack(packet, linked && token == packet->peer->token);
    }
}

bool rmc_intake_make_ring(rmc_inbound_t *inbound)
{
    if (inbound->backing == NULL &&
        rmc_backing_create(engine_of(inbound)->memory, inbound->ring.size, &inbound->backing) == 0)
        inbound->ring = inbound->backing->ring;
    return inbound->backing != NULL;
}

bool rmc_intake_take(rmc_inbound_t *inbound, const rmc_arrival_t *arrival)
{
    rmc_engine_t *engine = engine_of(inbound);
    rmc_receiver_t *receiver = &inbound->receiver;
    uint64_t received = receiver->received;

    int fresh = rmc_receiver_accept(receiver, &inbound->ring, floor_of(inbound), arrival);
    if (fresh < 0)
        return false;
    engine->stats.datagrams_received += fresh > 0;
    if (fresh == 0 && arrival->size > 0) {
        engine->stats.duplicates++;
        RMC_COUNT_BOTH(inbound->stream_reader.message.channel, inbound->peer, duplicates, 1);
    }
    inbound->warm |= fresh > 0;
    if (fresh > 0 && !inbound->active)
        set_active(inbound, true);
    if (fresh > 0)
        inbound->bytes_ns = engine->now_ns;
    if (receiver->received != received) {
        rmc_inbound_make_news(inbound);
        if (inbound->relay != NULL)
            rmc_relay_on_bytes(inbound->relay);
    }
    plan_ack(inbound);
    return true;
}

/* The inbound, if any, that takes a datagram from the stream's own sender, whoever relays it. */
static rmc_inbound_t *find_overhearing(const rmc_packet_t *packet, rmc_arrival_t *arrival)
{
    const rmc_engine_t *engine = packet->port->engine;
    rmc_relay_t *relay =
        rmc_relay_find(engine->tree, packet->prefix.source, arrival->header.stream);

    if (relay == NULL || !relay->inbound->receiving || group_port(relay->inbound) != packet->port ||
        (arrival->flags & RMC_DATA_PULL))
        return NULL;
    arrival->from_other_node =
        relay->inbound->peer != packet->peer || packet->peer->data_port != packet->port;
    /* The sender goes on multicasting only if one of its own heads has heard. */
    if (!arrival->from_other_node || !(arrival->flags & RMC_DATA_SAMPLE))
        relay->overheard_ns = engine->now_ns;
    return relay->inbound;
}

/* Most of a batch only continues its first datagram, which has been taken: the same header, but for
 * the next position and number. Those go straight into the ring, and count as one arrival. */
RMC_FLATTEN static size_t copy_followers(rmc_inbound_t *inbound, const rmc_packet_t *packet,
                                         rmc_arrival_t *arrival)
{
    const uint8_t *first = arrival->bytes - RMC_DATA_HEADER;
    size_t size = arrival->size;
    uint64_t room = floor_of(inbound) + inbound->ring.size - inbound->receiver.highest;
    size_t most = rmc_min(packet->followers, room / size);
    rmc_data_t last = arrival->header;
    size_t count = 0;

    for (; count < most; count++) {
        const uint8_t *next = first + (count + 1) * (RMC_DATA_HEADER + size);
        rmc_codec_t codec =
            rmc_codec_reader(next + RMC_PREFIX_SIZE, RMC_DATA_HEADER - RMC_PREFIX_SIZE);
        rmc_data_t header;
        rmc_codec_data(&codec, &header);
        if (memcmp(next, first, RMC_PREFIX_SIZE) != 0 || header.stream != last.stream ||
            header.position != last.position + size || header.number != last.number + 1)
            break;
        memcpy(rmc_ring_at(&inbound->ring, header.position), next + RMC_DATA_HEADER, size);
        last = header;
    }
    last.position = inbound->receiver.highest;
    arrival->header = last;
    arrival->bytes = NULL;
    arrival->size = count * size;
    return count;
}

static bool take_with_followers(rmc_inbound_t *inbound, rmc_packet_t *packet,
                                rmc_arrival_t *arrival)
{
    if (!rmc_intake_take(inbound, arrival))
        return false;
    if (packet->followers == 0 || arrival->size == 0 || (arrival->flags & RMC_DATA_ACKS) ||
        arrival->header.position + arrival->size != inbound->receiver.highest)
        return true;

    packet->followers_taken = copy_followers(inbound, packet, arrival);
    inbound->engine->stats.datagrams_received += rmc_excess(packet->followers_taken, 1);
    return packet->followers_taken == 0 || rmc_intake_take(inbound, arrival);
}

void rmc_inbound_on_data(rmc_packet_t *packet)
{
    rmc_peer_t *peer = packet->peer;
    bool linked = peer != NULL && peer->state == RMC_PEER_LINKED && peer->data_port == packet->port;
    bool to_tree = packet->envelope->to_group && packet->port->engine->tree != NULL;
    if (!linked && !to_tree)
        return;

    rmc_arrival_t arrival = {.flags = packet->prefix.flags,
                             .arrived_ns = packet->envelope->arrived_ns};
    rmc_codec_data(&packet->codec, &arrival.header);
    if (arrival.flags & RMC_DATA_ACKS)
        read_acks(packet, linked);
    if (linked && packet->envelope->to_group)
        rmc_liveness_on_multicast(peer);

    /* A stream that does not use multicast may overhear a flow that does, numbered differently. */
    rmc_inbound_t *inbound = to_tree && (!linked || peer->rostered)
                                 ? find_overhearing(packet, &arrival)
                                 : rmc_map_get(&peer->inbounds_by_stream, arrival.header.stream);
    if (packet->codec.failed || inbound == NULL ||
        (packet->envelope->to_group && inbound->group == RMC_GROUP_JOB))
        return;
    arrival.bytes = packet->codec.at;
    arrival.size = rmc_codec_left(&packet->codec);
    if (arrival.size > 0 && !rmc_intake_make_ring(inbound))
        return;
    if ((arrival.flags & RMC_DATA_PULL) || !rmc_list_empty(&inbound->pulls))
        rmc_codec_require(&packet->codec, rmc_pulls_add(inbound, &arrival));
    else
        rmc_codec_require(&packet->codec, take_with_followers(inbound, packet, &arrival) ||
                                              arrival.from_other_node);
}
