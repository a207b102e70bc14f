/* Turning the ranges that sender.c picks, new bytes and repairs alike, into batches of datagrams.
 */
#include "core/stream/internal.h"

/* Then control packets, and the program, get their turn. */
#define BATCHES_PER_RUN 8

/* A batch goes in bundles only if its copies come to so few datagrams. A larger one is cheaper to
 * seal once and send by itself. */
#define BUNDLED_DATAGRAMS_MAX 8U
/* The bundles are sent once they have this many datagrams. */
#define ROUND_DATAGRAMS_MAX 512U

/* See RMC_ACK_DELAY_QUIET_NS: a node that relays this many streams is one of many senders. */
#define QUIET_RELAYS_MIN 8U

/* How many of a flow's receivers are looked at for acknowledgements to carry. If it has more, they
 * take turns, often enough that 32 of them need ask for none with the first window. */
#define PIGGYBACK_RECEIVERS 11U

/* A range that is read by RDMA is at most this share of the ring, so that several are in flight. */
#define PULL_DIVISOR 4U

/* Adds the acknowledgements that the flow's receivers are owed and that fit, and says how many. */
static uint8_t piggyback(rmc_flow_t *flow, rmc_codec_t *codec)
{
    uint8_t count = 0;
    uint32_t first = flow->piggyback_from;
    uint32_t index = 0;

    flow->piggyback_from = 0;
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        rmc_link_t *link = rmc_path_receiver(path)->link;
        if (index == first + PIGGYBACK_RECEIVERS) {
            flow->piggyback_from = index;
            break;
        }
        if (index++ < first)
            continue;
        RMC_LIST_EACH (rmc_recv_stream_t, owed, rmc_link_pending_acks(link), in_acks) {
            if (rmc_codec_left(codec) < sizeof(uint64_t) + RMC_ACK_SIZE || count == UINT8_MAX ||
                owed->reassembly.gaps.count > 0)
                break;
            rmc_codec_u64(codec, &(uint64_t){rmc_link_peer_token(link)});
            rmc_ack_write(owed, codec);
            count++;
        }
    }
    rmc_context_stats(flow->stream->streams->ctx)->acks_piggybacked += count;
    return count;
}

RMC_FLATTEN static void encode(rmc_flow_t *flow, rmc_batch_t *batch, uint32_t payload)
{
    const rmc_ring_t *ring = &flow->stream->log->ring;
    rmc_data_t header = {.position = batch->start, .number = batch->number};
    uint8_t *first = rmc_adapter_batch_buffer(flow->adapter);
    uint8_t *at = first;
    size_t segment = 0;

    for (; header.position < batch->end; header.position += payload, header.number++) {
        size_t length = rmc_min(payload, batch->end - header.position);
        size_t acks_size = 0;

        /* The last datagram takes acknowledgements along if it has room to spare. */
        if (length < payload && batch->to == NULL && flow->stream->relay == NULL) {
            uint8_t *count = at + rmc_flow_header_size(flow);
            rmc_codec_t acks = rmc_codec_writer(count + 1, payload - length - 1);
            *count = piggyback(flow, &acks);
            acks_size = *count > 0 ? (size_t)(acks.at - count) : 0;
            batch->flags |= *count > 0 ? RMC_DATA_ACKS : 0U;
        }
        uint8_t *end =
            rmc_flow_begin_datagram(flow, batch, at, rmc_flow_header_size(flow), &header).at +
            acks_size;
        size_t size;
        /* Sealing straight from the log needs one range, with only the header before it. */
        if (acks_size == 0 && length <= rmc_ring_until_wrap(ring, header.position)) {
            size = rmc_adapter_finish_datagram(flow->adapter, at, (size_t)(end - at),
                                               rmc_ring_at(ring, header.position), length);
        } else {
            end = rmc_ring_read(ring, header.position, end, length);
            size = rmc_adapter_seal_data(flow->adapter, at, (size_t)(end - at));
        }
        if (at == first)
            segment = size;
        at += size;
    }
    rmc_adapter_set_batch(flow->adapter, (size_t)(at - first), segment);
}

/* In place of the bytes, one datagram that says where in `source` they can be read. */
static void announce(const rmc_flow_t *flow, const rmc_batch_t *batch, const rmc_backing_t *source)
{
    rmc_adapter_t *adapter = flow->adapter;
    uint8_t *packet = rmc_adapter_batch_buffer(adapter);
    uint8_t *range = rmc_ring_at(&source->ring, batch->start);
    rmc_pull_t pull = {.size = (uint32_t)(batch->end - batch->start), .remote = source->remote};
    rmc_codec_t codec =
        rmc_flow_begin_datagram(flow, batch, packet, rmc_adapter_mtu(adapter),
                                &(rmc_data_t){.position = batch->start, .number = batch->number});

    assert(pull.size <= rmc_ring_until_wrap(&source->ring, batch->start));
    pull.remote.address += (uint64_t)(range - source->ring.bytes);
    rmc_codec_pull(&codec, &pull);
    if (rmc_adapter_is_sealed(adapter)) {
        rmc_adapter_seal_range(adapter, rmc_ring_at(&flow->stream->log->ring, batch->start),
                               pull.size, range, codec.at);
        codec.at += RMC_SEAL_OVERHEAD;
    }
    size_t size = rmc_adapter_seal_data(adapter, packet, (size_t)(codec.at - packet));
    rmc_adapter_set_batch(adapter, size, size);
}

/* Returns the ring that the next range would be read from, or NULL if it must go in datagrams.
 * Exposing a ring pins all of it, so that waits until there is something long to send. */
static const rmc_backing_t *allow_pulls(const rmc_flow_t *flow, rmc_send_params_t *params)
{
    const rmc_transport_t *transport = rmc_adapter_transport(flow->adapter);

    if (!flow->pulled || rmc_ring_is_small(flow->stream->log->ring.size) ||
        rmc_excess(params->tail, flow->sender.sent) < transport->pull_least)
        return NULL;
    const rmc_backing_t *source = rmc_backing_for_reads(flow->stream->backing, flow->adapter);
    if (source != NULL) {
        uint64_t most = rmc_min(transport->pull_most, source->ring.size / PULL_DIVISOR);
        params->pull_least = transport->pull_least;
        params->pull_most =
            (uint32_t)rmc_min(most, rmc_ring_until_wrap(&source->ring, flow->sender.sent));
    }
    return source;
}

static void count_batch(rmc_counters_t *counters, const rmc_batch_t *batch)
{
    *(batch->flags & RMC_DATA_REPAIR ? &counters->repairs_sent : &counters->datagrams_sent) +=
        batch->datagrams;
}

/* Counts the batch, and times the answers to it. */
static void on_sent(rmc_flow_t *flow, const rmc_batch_t *batch)
{
    rmc_context_t *ctx = flow->stream->streams->ctx;
    rmc_stats_t *stats = rmc_context_stats(ctx);

    *(batch->flags & RMC_DATA_REPAIR ? &stats->repairs_sent : &stats->datagrams_sent) +=
        batch->datagrams;
    count_batch(&flow->stream->channel->counters, batch);
    /* Every path has a new time to answer by. Left as it was, the timer would wake a sleeper. */
    if (batch->to == NULL)
        rmc_disarm(ctx, &flow->timer);
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (batch->to != NULL && batch->to != path)
            continue;
        rmc_arm_at(ctx, &flow->timer, path->probe_due_ns);
        if (rmc_batch_goes_to(batch, path))
            count_batch(rmc_link_counters(rmc_path_receiver(path)->link), batch);
    }
}

static void trace_changes(const rmc_flow_t *flow)
{
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        rmc_receiver_state_t *receiver = rmc_path_receiver(path);
        if (receiver->traced_apart == rmc_path_is_apart(path))
            continue;
        receiver->traced_apart = !receiver->traced_apart;
        RMC_TRACE(flow->stream->streams->ctx, "channel \"%s\": %s %s", flow->stream->channel->name,
                  rmc_name_text(rmc_link_name(receiver->link)).text,
                  receiver->traced_apart ? "has kept other receivers waiting, and is served apart"
                                         : "has caught up");
    }
}

static bool is_quiet(const rmc_flow_t *flow)
{
    const rmc_send_stream_t *stream = flow->stream;

    if (stream->relay != NULL)
        return stream->relay->in->reassembly.quiet;
    return flow->to_children && stream->wanted_seq == 0 &&
           stream->streams->relays_by_stream.count >= QUIET_RELAYS_MIN &&
           rmc_now_ns(stream->streams->ctx) - flow->sender.sent_ns >= RMC_QUIET_AFTER_NS;
}

/* The loss of a message in a series is noticed late, so a path that loses data ends the series. */
static bool continues_series(const rmc_flow_t *flow)
{
    uint64_t now_ns = rmc_now_ns(flow->stream->streams->ctx);
    uint64_t interval_ns = now_ns - flow->sender.sent_ns;

    if (!flow->stream->channel->in_series || interval_ns < RMC_SERIES_INTERVAL_MIN_NS ||
        interval_ns > RMC_ACK_DELAY_SERIES_NS)
        return false;
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (now_ns < path->lossy_until_ns)
            return false;
    }
    return true;
}

static bool is_small(const rmc_flow_t *flow, const rmc_batch_t *batch)
{
    return !(batch->flags & RMC_DATA_PULL) &&
           (batch->datagrams == 1 ||
            batch->datagrams * flow->stream->receiver_state_count <= BUNDLED_DATAGRAMS_MAX);
}

/* Gives the flow's next batch to the adapter or, if it is small and `has_company`, to the bundles.
 * Returns how many datagrams it has. */
static uint32_t prepare_batch(rmc_flow_t *flow, bool has_company)
{
    const rmc_send_stream_t *stream = flow->stream;
    rmc_context_t *ctx = stream->streams->ctx;
    rmc_send_params_t params = {
        .tail = rmc_log_tail(stream->log),
        .payload = rmc_flow_payload_size(flow),
        .datagrams = rmc_adapter_transport(flow->adapter)->batch_packets,
        .more_coming = rmc_listed(&stream->in_bursting),
        .urgent = stream->wanted_seq != 0 && stream->channel->watcher == NULL,
        .unhurried = stream->unhurried,
        .in_series = continues_series(flow),
        .quiet = is_quiet(flow),
    };
    rmc_batch_t batch;
    uint64_t retry_ns;

    const rmc_backing_t *source = allow_pulls(flow, &params);
    bool found = rmc_sender_next(&flow->sender, &params, rmc_now_ns(ctx), &batch, &retry_ns);
    if (RMC_UNLIKELY(ctx->log_trace != NULL))
        trace_changes(flow);
    if (!found) {
        rmc_arm_at(ctx, &flow->timer, retry_ns);
        if (flow->sender.sent < params.tail)
            rmc_flow_ask_for_room(flow);
        return 0;
    }
    assert(batch.start < batch.end && batch.end <= params.tail);
    stream->streams->transmitted_ns = rmc_now_ns(ctx);
    rmc_flow_update_trim(flow);
    rmc_route_mark_sample(flow, &batch);

    bool bundled = has_company && is_small(flow, &batch);
    if (source != NULL && (batch.flags & RMC_DATA_PULL))
        announce(flow, &batch, source);
    else if (!bundled)
        encode(flow, &batch, params.payload);
    rmc_route_batch(flow, &batch, bundled);
    on_sent(flow, &batch);
    return batch.datagrams;
}

/* Serves the ready flows in turn, until the adapter has a batch or the bundles are full. No flow
 * has two turns, so its datagrams stay in order. */
static void serve_flows(rmc_adapter_t *adapter, rmc_stream_adapter_t *users)
{
    rmc_list_t served;
    rmc_flow_t *flow;

    rmc_list_init(&served);
    for (uint32_t datagrams = 0;
         datagrams < ROUND_DATAGRAMS_MAX && !rmc_adapter_holds_batch(adapter) &&
         (flow = RMC_LIST_POP(&users->ready_flows, rmc_flow_t, in_ready)) != NULL;) {
        uint32_t count = prepare_batch(flow, datagrams > 0 || !rmc_list_empty(&users->ready_flows));
        if (count > 0)
            rmc_list_append(&served, &flow->in_ready);
        datagrams += count;
    }
    rmc_list_splice(&users->ready_flows, &served);
}

static void transmit_on(rmc_adapter_t *adapter, rmc_stream_adapter_t *users)
{
    for (int rounds = 0; rmc_bundles_flush(users, adapter) && rounds < BATCHES_PER_RUN &&
                         !rmc_list_empty(&users->ready_flows);
         rounds++)
        serve_flows(adapter, users);
}

void rmc_streams_transmit(rmc_streams_t *streams)
{
    for (rmc_adapter_role_t role = 0; role < RMC_ADAPTER_ROLES; role++) {
        rmc_adapter_t *adapter = rmc_links_adapter(streams->links, role);
        if (adapter != NULL)
            transmit_on(adapter, &streams->adapters[role]);
    }
}

bool rmc_streams_can_transmit(const rmc_streams_t *streams)
{
    for (rmc_adapter_role_t role = 0; role < RMC_ADAPTER_ROLES; role++) {
        const rmc_adapter_t *adapter = rmc_links_adapter(streams->links, role);
        if (adapter != NULL && !rmc_adapter_is_blocked(adapter) &&
            (rmc_adapter_holds_batch(adapter) ||
             !rmc_list_empty(&streams->adapters[role].bundles) ||
             !rmc_list_empty(&streams->adapters[role].ready_flows)))
            return true;
    }
    return false;
}
