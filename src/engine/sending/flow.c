#include "engine/sending/flow.h"

#include "engine/receiving/inbound.h"

#include <stdlib.h>

/* Then control packets, and the program, get their turn. */
#define BATCHES_PER_RUN 8

/* A reader that has every byte and is merely slow is asked this often, at first. */
#define WATCH_NS (4 * RMC_MS)
#define WATCH_MAX_NS (250 * RMC_MS)

/* Probes arriving this many times without the data before them means that the data cannot. */
#define DRY_ROUNDS_SIZE 12U

/* How many readers are looked at for acknowledgements to carry. */
#define PIGGYBACK_READERS 8

static uint32_t payload_size(const rmc_flow_t *flow)
{
    uint64_t mtu = flow->port->mtu;
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        const rmc_peer_t *peer = rmc_path_reader(path)->peer;
        if (peer->port == flow->port)
            mtu = rmc_min(mtu, peer->mtu);
    }
    return (uint32_t)(mtu - RMC_DATA_HEADER) & ~7U;
}

/* An observer's bytes may be overwritten at any time, so it is only ever sent copies. */
static bool is_pulled(const rmc_reader_t *reader)
{
    return reader->peer->data_port->transport->pull != NULL && !reader->observer &&
           reader->branch == NULL;
}

static rmc_codec_t begin_datagram(const rmc_flow_t *flow, const rmc_batch_t *batch, uint8_t *bytes,
                                  size_t size, rmc_data_t *header)
{
    header->stream = flow->outbound->stream;
    header->stamp = rmc_stamp(flow->port->engine->now_ns);
    bool last = header->number == batch->number + batch->datagrams - 1;
    unsigned flags = batch->flags & (last ? ~0U : ~(unsigned)RMC_DATA_ACK_NOW);

    rmc_codec_t codec = rmc_port_begin(flow->port, bytes, size, RMC_PACKET_DATA, flags);
    rmc_codec_data(&codec, header);
    return codec;
}

void rmc_flow_send_probe(const rmc_flow_t *flow, const rmc_peer_t *peer, const rmc_batch_t *probe)
{
    uint8_t bytes[RMC_DATA_HEADER];

    begin_datagram(flow, probe, bytes, sizeof bytes,
                   &(rmc_data_t){.position = probe->start, .number = probe->number});
    /* It must follow the data, or the receiver would take all that is queued for lost. */
    rmc_port_send(flow->port, &peer->data_address, rmc_peer_lane(peer, RMC_LANE_DATA), bytes,
                  sizeof bytes);
}

static void ask(rmc_flow_t *flow, rmc_path_t *path)
{
    rmc_peer_t *peer = rmc_path_reader(path)->peer;
    rmc_batch_t probe = rmc_sender_probe(&flow->sender, path, peer->engine->now_ns);

    rmc_flow_send_probe(flow, peer, &probe);
    peer->engine->stats.probes_sent++;
}

static bool owes_answer(const rmc_flow_t *flow, const rmc_reader_t *reader)
{
    const rmc_path_t *path = &reader->path;
    return rmc_path_is_behind(&flow->sender, path) || path->window == 0 ||
           reader->progress.released < path->received ||
           (!reader->observer && reader->progress.consumed_seq < flow->outbound->wanted_seq);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_flow_t *flow = RMC_OWNER(timer, rmc_flow_t, timer);
    rmc_engine_t *engine = flow->port->engine;

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (!owes_answer(flow, rmc_path_reader(path)))
            continue;
        /* While this host holds a batch back, the silence is its own doing. */
        if (path->probe_due_ns <= engine->now_ns && flow->port->target_count > 0)
            path->probe_due_ns = engine->now_ns + RMC_MS;
        else if (path->probe_due_ns <= engine->now_ns)
            ask(flow, path);
        rmc_engine_arm(engine, timer, path->probe_due_ns);
    }
    rmc_flow_wake(flow);
}

void rmc_flow_watch(rmc_reader_t *reader)
{
    rmc_engine_t *engine = reader->peer->engine;
    rmc_path_t *path = &reader->path;

    if (!rmc_path_is_behind(&reader->flow->sender, path) && path->probe_due_ns <= engine->now_ns &&
        !reader->flow->timer.armed)
        path->probe_due_ns = engine->now_ns + WATCH_NS;
    rmc_engine_arm(engine, &reader->flow->timer, path->probe_due_ns);
}

static bool is_exclusive(const rmc_reader_t *reader, const rmc_port_t *port)
{
    return reader->observer || reader->outbound->direct || port->transport->local;
}

uint8_t rmc_flow_group_for(const rmc_reader_t *reader, const rmc_port_t *port)
{
    const rmc_outbound_t *outbound = reader->outbound;
    /* Only one flow of a stream may multicast, and in a tree that is the sender's to its branches.
     */
    bool multicasts = !is_exclusive(reader, port) && port->transport->multicast &&
                      outbound->relay == NULL &&
                      (reader->branch != NULL) == (outbound->engine->tree != NULL);

    return multicasts ? outbound->group : RMC_GROUP_JOB;
}

static rmc_flow_t *find_or_create(rmc_reader_t *reader, uint64_t position)
{
    rmc_outbound_t *outbound = reader->outbound;
    rmc_port_t *port = reader->peer->data_port;
    bool exclusive = is_exclusive(reader, port);
    bool branched = reader->branch != NULL;

    RMC_LIST_EACH (rmc_flow_t, flow, &outbound->flows, in_outbound) {
        if (flow->port == port && !flow->exclusive && !exclusive && flow->branched == branched)
            return flow;
    }
    rmc_flow_t *flow = malloc(sizeof *flow);
    if (flow == NULL)
        return NULL;
    *flow = (rmc_flow_t){
        .outbound = outbound,
        .port = port,
        .exclusive = exclusive,
        .pulled = is_pulled(reader),
        .branched = branched,
        .group = rmc_flow_group_for(reader, port),
        .timer.fire = on_timer,
    };
    rmc_sender_init(&flow->sender, position);
    flow->sender.reliable = port->transport->reliable;
    rmc_list_append(&outbound->flows, &flow->in_outbound);
    return flow;
}

static rmc_flow_t *prepare_flow(rmc_reader_t *reader, uint64_t position)
{
    return rmc_port_reserve_targets(reader->peer->data_port, reader->outbound->reader_count + 2) ==
                   0
               ? find_or_create(reader, position)
               : NULL;
}

static void add_path(rmc_flow_t *flow, rmc_reader_t *reader, uint64_t position)
{
    rmc_peer_t *peer = reader->peer;

    reader->flow = flow;
    rmc_sender_add(&flow->sender, &reader->path, position, peer->link.rtt);
    reader->path.probe_due_ns = peer->engine->now_ns + rmc_link_patience_ns(&peer->link, 0);
    rmc_engine_arm(peer->engine, &flow->timer, reader->path.probe_due_ns);
    peer->engine->packet_leases++;
    /* A sealed range that has been overwritten fails to open, so only a log needs guarding. */
    if (flow->pulled && !flow->port->sealed && reader->backing == NULL)
        reader->backing = rmc_backing_ref(reader->outbound->backing);
}

int rmc_flow_join(rmc_reader_t *reader, uint64_t position)
{
    rmc_flow_t *flow = prepare_flow(reader, position);
    if (flow == NULL)
        return RMC_ENOMEM;
    add_path(flow, reader, position);
    return 0;
}

int rmc_flow_rejoin(rmc_reader_t *reader)
{
    uint64_t position = reader->path.received;

    if (reader->flow->port == reader->peer->data_port)
        return 0;
    rmc_flow_t *flow = prepare_flow(reader, position);
    if (flow == NULL)
        return RMC_ENOMEM;
    rmc_flow_leave(reader);
    add_path(flow, reader, position);
    return 0;
}

void rmc_flow_leave(rmc_reader_t *reader)
{
    rmc_flow_t *flow = reader->flow;
    rmc_engine_t *engine = flow->port->engine;

    reader->flow = NULL;
    engine->packet_leases--;
    rmc_sender_remove(&flow->sender, &reader->path);
    if (!rmc_list_empty(&flow->sender.paths)) {
        rmc_flow_wake(flow);
        return;
    }
    rmc_timer_cancel(&engine->timers, &flow->timer);
    rmc_list_remove(&flow->in_outbound);
    rmc_list_remove(&flow->in_ready);
    rmc_sender_fini(&flow->sender);
    free(flow);
}

static void check_black_hole(rmc_peer_t *peer, rmc_path_t *path)
{
    if (path->probe_only_rounds < DRY_ROUNDS_SIZE)
        return;
    path->probe_only_rounds = 0;
    peer->mtu = peer->mtu > RMC_CONTROL_MAX ? RMC_CONTROL_MAX : RMC_PACKET_MIN;
    peer->black_hole_ns = peer->engine->now_ns;
}

void rmc_flow_release_old_rings(rmc_reader_t *reader)
{
    for (rmc_backing_t *old; (old = reader->backing) != NULL && old->next != NULL &&
                             reader->path.received >= old->end;) {
        reader->backing = rmc_backing_ref(old->next);
        rmc_backing_unref(old);
    }
}

void rmc_flow_on_ack(rmc_reader_t *reader, const rmc_ack_t *ack, uint64_t arrived_ns)
{
    rmc_flow_t *flow = reader->flow;
    rmc_path_t *path = &reader->path;
    rmc_engine_t *engine = flow->port->engine;
    rmc_progress_t before = reader->progress;
    rmc_progress_t claimed = ack->progress;

    /* One that joins behind the others finds its gap only by a probe. */
    if (path->window == 0)
        path->probe_due_ns = engine->now_ns;
    rmc_sender_on_ack(&flow->sender, path, ack, payload_size(flow), arrived_ns, engine->now_ns);
    claimed.released = rmc_min(claimed.released, path->received);
    rmc_reader_advance(reader, &claimed);
    path->max_position = reader->progress.released + flow->outbound->log->ring.size;
    if (flow->port == reader->peer->port)
        check_black_hole(reader->peer, path);
    rmc_flow_release_old_rings(reader);

    if (memcmp(&before, &reader->progress, sizeof before) != 0)
        path->probes = 0;
    if (!rmc_path_is_behind(&flow->sender, path))
        path->probe_due_ns =
            engine->now_ns +
            rmc_backoff_ns(WATCH_NS + rmc_rtt_timeout_ns(&path->rtt), path->probes, WATCH_MAX_NS);
    if (owes_answer(flow, reader))
        rmc_engine_arm(engine, &flow->timer, path->probe_due_ns);
    rmc_flow_wake(flow);
}

/* Adds the acknowledgements that the flow's readers are owed and that fit, and says how many. */
static uint8_t piggyback(const rmc_flow_t *flow, rmc_codec_t *codec)
{
    uint8_t count = 0;
    int looked = 0;

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        rmc_peer_t *peer = rmc_path_reader(path)->peer;
        rmc_inbound_t *inbound = RMC_LIST_FIRST(&peer->acks, rmc_inbound_t, in_acks);
        if (++looked > PIGGYBACK_READERS || rmc_codec_left(codec) < sizeof(uint64_t) + RMC_ACK_SIZE)
            break;
        if (inbound == NULL || inbound->receiver.gaps.count > 0)
            continue;
        rmc_codec_u64(codec, &peer->their_token);
        rmc_inbound_write_ack(inbound, codec);
        count++;
    }
    flow->port->engine->stats.acks_piggybacked += count;
    return count;
}

RMC_FLATTEN static void encode(const rmc_flow_t *flow, rmc_batch_t *batch, uint32_t payload)
{
    rmc_port_t *port = flow->port;
    const rmc_ring_t *ring = &flow->outbound->log->ring;
    rmc_data_t header = {.position = batch->start, .number = batch->number};
    uint8_t *at = port->batch;

    for (; header.position < batch->end; header.position += payload, header.number++) {
        size_t length = rmc_min(payload, batch->end - header.position);
        size_t acks_size = 0;

        /* The last datagram takes acknowledgements along if it has room to spare. */
        if (length < payload && batch->to == NULL && flow->outbound->relay == NULL) {
            uint8_t *count = at + RMC_DATA_HEADER;
            rmc_codec_t acks = rmc_codec_writer(count + 1, payload - length - 1);
            *count = piggyback(flow, &acks);
            acks_size = *count > 0 ? (size_t)(acks.at - count) : 0;
            batch->flags |= *count > 0 ? RMC_DATA_ACKS : 0U;
        }
        uint8_t *end = begin_datagram(flow, batch, at, RMC_DATA_HEADER, &header).at + acks_size;
        end = mempcpy(end, rmc_ring_at(ring, header.position), length);
        size_t size = rmc_port_seal(port, RMC_LANE_DATA, at, (size_t)(end - at));
        if (at == port->batch)
            port->segment = size;
        at += size;
    }
    port->batch_size = (size_t)(at - port->batch);
}

/* Puts in the port a datagram that says where in `source` the batch's range can be read. */
static void announce(const rmc_flow_t *flow, const rmc_batch_t *batch, const rmc_backing_t *source)
{
    rmc_port_t *port = flow->port;
    uint8_t *range = rmc_ring_at(&source->ring, batch->start);
    rmc_pull_t pull = {.size = (uint32_t)(batch->end - batch->start), .remote = source->remote};
    rmc_codec_t codec =
        begin_datagram(flow, batch, port->batch, port->mtu,
                       &(rmc_data_t){.position = batch->start, .number = batch->number});

    pull.remote.address += (uint64_t)(range - source->ring.bytes);
    rmc_codec_pull(&codec, &pull);
    if (port->sealed) {
        rmc_port_seal_range(port, rmc_ring_at(&flow->outbound->log->ring, batch->start), pull.size,
                            range, codec.at);
        codec.at += RMC_SEAL_OVERHEAD;
    }
    port->batch_size = port->segment =
        rmc_port_seal(port, RMC_LANE_DATA, port->batch, (size_t)(codec.at - port->batch));
}

/* Returns the ring that the next range would be read from, or NULL if it must go in datagrams.
 * Exposing a ring pins all of it, so that waits until there is something long to send. */
static const rmc_backing_t *allow_pulls(const rmc_flow_t *flow, rmc_send_params_t *params)
{
    const rmc_transport_t *transport = flow->port->transport;

    if (!flow->pulled || rmc_excess(params->tail, flow->sender.sent) < transport->pull_least)
        return NULL;
    const rmc_backing_t *source = rmc_backing_for_reads(flow->outbound->backing, flow->port);
    if (source != NULL) {
        params->pull_least = transport->pull_least;
        params->pull_most =
            (uint32_t)rmc_min(rmc_min(transport->pull_most, source->ring.size / 4),
                              rmc_ring_until_wrap(&source->ring, flow->sender.sent));
    }
    return source;
}

static void count_batch(rmc_counters_t *counts, const rmc_batch_t *batch)
{
    *(batch->flags & RMC_DATA_REPAIR ? &counts->repairs_sent : &counts->datagrams_sent) +=
        batch->datagrams;
}

/* Puts the flow's next batch in the port. Returns false if it has none. */
static bool stage(rmc_flow_t *flow)
{
    rmc_engine_t *engine = flow->port->engine;
    const rmc_outbound_t *outbound = flow->outbound;
    rmc_send_params_t params = {
        .tail = rmc_log_tail(outbound->log),
        .payload = payload_size(flow),
        .datagrams = flow->port->transport->batch_packets,
        .more_coming = rmc_listed(&outbound->in_bursting),
        .urgent = outbound->wanted_seq != 0,
        .unhurried = outbound->unhurried,
    };
    rmc_batch_t batch;
    uint64_t retry_ns;

    const rmc_backing_t *source = allow_pulls(flow, &params);
    if (!rmc_sender_next(&flow->sender, &params, engine->now_ns, &batch, &retry_ns)) {
        rmc_engine_arm(engine, &flow->timer, retry_ns);
        return false;
    }
    engine->staged_ns = engine->now_ns;
    rmc_flow_mark_sample(flow, &batch);
    if (source != NULL && (batch.flags & RMC_DATA_PULL))
        announce(flow, &batch, source);
    else
        encode(flow, &batch, params.payload);
    rmc_flow_address(flow, &batch);
    *(batch.flags & RMC_DATA_REPAIR ? &engine->stats.repairs_sent
                                    : &engine->stats.datagrams_sent) += batch.datagrams;
    count_batch(&outbound->channel->counters, &batch);
    /* Every path has a new time to answer by. Left as it was, the timer would wake a sleeper. */
    if (batch.to == NULL)
        rmc_timer_cancel(&engine->timers, &flow->timer);
    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        if (batch.to != NULL && batch.to != path)
            continue;
        rmc_engine_arm(engine, &flow->timer, path->probe_due_ns);
        count_batch(&rmc_path_reader(path)->peer->counters, &batch);
    }
    return true;
}

void rmc_flows_transmit(rmc_port_t *port)
{
    for (int batches = 0; rmc_port_drain(port) && batches < BATCHES_PER_RUN;) {
        rmc_flow_t *flow = RMC_LIST_POP(&port->ready, rmc_flow_t, in_ready);
        if (flow == NULL)
            return;
        if (stage(flow)) {
            rmc_flow_wake(flow);
            batches++;
        }
    }
}
