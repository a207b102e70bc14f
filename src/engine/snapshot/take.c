#include "engine/snapshot/take.h"

#include "channels/dispatch.h"
#include "channels/names.h"
#include "engine/peers/liveness.h"
#include "engine/receiving/subscription.h"
#include "engine/sending/flow.h"
#include "engine/tree/canopy.h"

/* Room for an IPv6 address. */
#define ADDRESS_TEXT_MAX 64

void rmc_count_consumed(rmc_inbound_t *inbound)
{
    if (!inbound->attached)
        return;
    uint64_t fresh = rmc_excess(atomic_load(&inbound->cursor->consumed_seq), inbound->counted_seq);
    inbound->counted_seq += fresh;
    inbound->stream_reader.message.channel->counters.messages_received += fresh;
    if (inbound->peer != NULL)
        inbound->peer->counters.messages_received += fresh;
}

static void add_counters(rmc_counters_t *sum, const rmc_counters_t *part)
{
    for (size_t at = 0; at < sizeof *sum; at += sizeof(uint64_t))
        *(uint64_t *)(void *)((char *)sum + at) +=
            *(const uint64_t *)(const void *)((const char *)part + at);
}

static void add_sent(rmc_channel_stats_t *row, rmc_outbound_t *outbound)
{
    rmc_mark_t head = rmc_log_end(outbound->log);

    row->sends = true;
    row->messages_sent += head.seq;
    row->bytes_sent += rmc_excess(head.position, RMC_LOG_ORIGIN);
    row->waited_ns += outbound->waited_ns;
    if (outbound->waiting_since_ns != 0)
        row->waited_ns += rmc_excess(outbound->engine->now_ns, outbound->waiting_since_ns);
}

/* What the closed streams of direct messages under this number had counted, or NULL. */
static rmc_channel_stats_t *closed_directs(rmc_engine_t *engine, uint32_t number)
{
    if (number == RMC_CHANNEL_LANE)
        return &engine->closed_lanes;
    return number == RMC_CHANNEL_DIRECT ? &engine->closed_directs : NULL;
}

void rmc_count_closing(rmc_outbound_t *outbound)
{
    rmc_channel_stats_t *closed = closed_directs(outbound->engine, outbound->number);
    if (closed == NULL)
        return;
    add_sent(closed, outbound);
    add_counters(&closed->counters, &outbound->channel->counters);
}

/* A reader in shared memory is looked at, and not advanced: a snapshot changes nothing. */
static rmc_receiver_stats_t describe_reader(const rmc_reader_t *reader, rmc_mark_t head)
{
    rmc_progress_t progress = reader->progress;
    if (reader->cursor != NULL) {
        rmc_progress_t seen = rmc_cursor_read(reader->cursor);
        progress.released = rmc_max(progress.released, seen.released);
        progress.consumed_seq = rmc_max(progress.consumed_seq, seen.consumed_seq);
    }
    rmc_receiver_stats_t row = {
        .channel = reader->outbound->channel->name,
        .peer = rmc_reader_laggard(reader),
        .observer = reader->observer,
        .stalled = reader->named && reader->outbound->waiting_since_ns != 0,
        .lag_messages = rmc_excess(head.seq, progress.consumed_seq),
        .lag_bytes = rmc_excess(head.position, progress.released),
    };
    if (reader->flow != NULL) {
        row.transit_bytes = rmc_excess(head.position, reader->path.received);
        row.round_trip_ns = reader->path.rtt.smoothed_ns;
    }
    return row;
}

/* What a mapped reader has consumed is otherwise taken in only when the sender needs to know. */
static uint64_t uncounted(const rmc_reader_t *reader)
{
    if (reader->cursor == NULL || !rmc_reader_counts(reader))
        return 0;
    return rmc_excess(atomic_load(&reader->cursor->consumed_seq), reader->progress.consumed_seq);
}

/* The log is kept from its start for a rank that has yet to join, so nobody is further behind. */
static void add_absentee(rmc_channel_stats_t *row, const rmc_outbound_t *outbound, rmc_mark_t head)
{
    if ((outbound->expected_count == 0 && !outbound->awaits_target) || head.seq == 0 ||
        head.seq < row->lag_messages)
        return;
    row->laggard = (rmc_name_t){.job = outbound->engine->name.job,
                                .rank = outbound->awaits_target ? outbound->target.rank
                                                                : outbound->expected[0]};
    row->stalled |= outbound->absentees_named && outbound->waiting_since_ns != 0;
    row->lag_messages = head.seq;
    row->lag_bytes = row->transit_bytes = head.position - RMC_LOG_ORIGIN;
}

static void add_outbound(rmc_channel_stats_t *row, rmc_outbound_t *outbound)
{
    add_sent(row, outbound);
    row->log_bytes = outbound->log->ring.size;
    row->receivers += outbound->receivers;

    rmc_mark_t head = rmc_log_end(outbound->log);
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (!rmc_reader_counts(reader))
            continue;
        rmc_receiver_stats_t receiver = describe_reader(reader, head);
        row->counters.messages_delivered += uncounted(reader);
        row->stalled |= receiver.stalled;
        if (receiver.lag_messages > row->lag_messages) {
            row->laggard = receiver.peer;
            row->lag_messages = receiver.lag_messages;
            row->lag_bytes = receiver.lag_bytes;
            row->transit_bytes = receiver.transit_bytes;
        }
    }
    add_absentee(row, outbound, head);
}

static void add_channel(rmc_sheet_t *sheet, rmc_engine_t *engine, const rmc_channel_t *channel,
                        uint32_t number)
{
    bool direct = closed_directs(engine, number) != NULL;
    rmc_channel_stats_t row = direct ? *closed_directs(engine, number) : (rmc_channel_stats_t){0};

    row.name = channel->name;
    row.receives = channel->subscription != NULL;
    row.senders = row.receives ? channel->subscription->senders : 0;
    row.messages_lost = channel->messages_lost;
    row.lookback_dropped = channel->lookback_dropped;
    add_counters(&row.counters, &channel->counters);
    if (channel->outbound != NULL)
        add_outbound(&row, channel->outbound);
    if (direct) {
        RMC_LIST_EACH (rmc_outbound_t, outbound, &engine->outbounds, in_engine) {
            if (outbound->number != number)
                continue;
            add_outbound(&row, outbound);
            add_counters(&row.counters, &outbound->channel->counters);
        }
    }
    if (!direct || row.sends || row.senders > 0 || row.counters.messages_received > 0)
        rmc_sheet_add_row(sheet, RMC_ROW_CHANNEL, &row);
}

static void count_inbounds(rmc_engine_t *engine)
{
    RMC_LIST_EACH (rmc_subscription_t, subscription, &engine->subscriptions, in_engine)
        subscription->senders = 0;
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->inbounds, in_peer) {
            rmc_subscription_t *subscription = inbound->stream_reader.message.channel->subscription;
            rmc_count_consumed(inbound);
            if (subscription != NULL && !inbound->ending.known)
                subscription->senders++;
        }
    }
}

static void add_channels(rmc_sheet_t *sheet, rmc_engine_t *engine)
{
    RMC_LIST_EACH (rmc_subscription_t, subscription, &engine->subscriptions, in_engine) {
        if (subscription->number != RMC_CHANNEL_RMA)
            add_channel(sheet, engine, subscription->channel, subscription->number);
    }
    RMC_LIST_EACH (rmc_outbound_t, outbound, &engine->outbounds, in_engine) {
        if (!outbound->direct && outbound->channel->subscription == NULL)
            add_channel(sheet, engine, outbound->channel, outbound->number);
    }
}

static const char *print_address(const rmc_transport_t *transport, const rmc_address_t *address,
                                 char *text)
{
    *text = '\0';
    if (!transport->local && transport->ops->print != NULL)
        transport->ops->print(address, text, ADDRESS_TEXT_MAX);
    return text;
}

/* Adds the peer's row, and a receiver's row for each of this node's streams that it reads. */
static void add_peer(rmc_sheet_t *sheet, const rmc_peer_t *peer)
{
    char address[ADDRESS_TEXT_MAX];
    rmc_peer_stats_t row = {
        .name = peer->name,
        .transport = peer->data_port->transport->name,
        .address = print_address(peer->port->transport, &peer->address, address),
        .reachable = !peer->unreachable,
        .observer = peer->observer,
        .multicast_out = peer->hears_multicast,
        .multicast_in = rmc_liveness_hears_multicast_of(peer),
        .round_trip_ns = peer->link.rtt.smoothed_ns,
        .mtu_bytes = peer->mtu,
        .counters = peer->counters,
    };
    RMC_LIST_EACH (rmc_reader_t, reader, &peer->readers, in_peer) {
        if (reader->state != RMC_READER_READING || reader->outbound->number == RMC_CHANNEL_RMA)
            continue;
        rmc_receiver_stats_t receiver = describe_reader(reader, rmc_log_end(reader->outbound->log));
        row.lag_bytes = rmc_max(row.lag_bytes, receiver.lag_bytes);
        row.counters.messages_delivered += uncounted(reader);
        rmc_sheet_add_row(sheet, RMC_ROW_RECEIVER, &receiver);
    }
    if (!rmc_peer_is_self(peer))
        rmc_sheet_add_row(sheet, RMC_ROW_PEER, &row);
}

static const char *device_of(const rmc_engine_t *engine, size_t port)
{
    const char *device = port < engine->port_count ? engine->ports[port].transport->device : NULL;
    return device != NULL && rmc_name_is_valid(device) ? device : "";
}

void rmc_snapshot_take(rmc_engine_t *engine, unsigned flags, rmc_sheet_t *sheet)
{
    char address[ADDRESS_TEXT_MAX] = "";
    rmc_snapshot_t row = {
        .name = engine->name,
        .host = engine->process.host,
        .program = engine->process.program,
        .interface = device_of(engine, 1),
        .address = address,
        .provider = device_of(engine, 2),
        .pid = engine->process.pid,
        .uptime_ns = engine->now_ns - engine->born_ns,
        .members = 1,
        .stats = engine->stats,
    };
    if (engine->port_count > 1)
        print_address(engine->ports[1].transport, &engine->ports[1].transport->address, address);
    const rmc_subscription_t *direct =
        rmc_map_get(&engine->subscriptions_by_id, RMC_SUBSCRIPTION_DIRECT);
    if (direct != NULL)
        row.stats.lookback_dropped = direct->channel->dispatcher->lookback_dropped;

    count_inbounds(engine);
    add_channels(sheet, engine);
    if (engine->tree != NULL) {
        RMC_LIST_EACH (rmc_entry_t, entry, &engine->tree->entries, in_tree)
            row.members += !entry->card.observer;
    }
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (peer->state != RMC_PEER_LINKED)
            continue;
        row.members += !peer->observer && !rmc_peer_is_self(peer) && !peer->rostered;
        if (flags & RMC_SNAPSHOT_PEERS)
            add_peer(sheet, peer);
    }
    row.truncated = sheet->status == RMC_ELIMIT;
    rmc_sheet_add_row(sheet, RMC_ROW_NODE, &row);
}
