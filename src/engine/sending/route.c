/* Which of a flow's readers a batch reaches by multicast, and which need a copy. */
#include "engine/sending/flow.h"
#include "engine/tree/canopy.h"

/* Probes arriving this many times without the data before them means that multicast does not. */
#define DRY_ROUNDS_MULTICAST 3U

/* A tree that multicast does not reach is sent a batch this often, in case it has come to. */
#define SAMPLE_NS (250 * RMC_MS)

static bool multicast_reaches(const rmc_flow_t *flow, const rmc_path_t *path)
{
    const rmc_reader_t *reader = rmc_path_reader(path);

    if (flow->branched && flow->outbound->relay != NULL)
        return reader->branch->overhears;
    return flow->group != RMC_GROUP_JOB && path->probe_only_rounds < DRY_ROUNDS_MULTICAST &&
           (flow->branched ? reader->branch->overhears : reader->peer->hears_multicast);
}

/* Tells the program when a peer turns out to be reached otherwise than it was. */
static void note_route(rmc_reader_t *reader, bool multicast)
{
    rmc_peer_t *peer = reader->peer;
    /* A branch starts without multicast, and each sender's may fare differently. */
    bool changed = reader->branch == NULL || reader->branch->overheard != multicast;

    if (reader->branch != NULL)
        reader->branch->overheard = multicast;
    if (!changed || peer->was_multicast_to == multicast)
        return;
    peer->was_multicast_to = multicast;
    rmc_engine_raise(
        peer->engine,
        &(rmc_event_t){.kind = RMC_EVENT_ROUTE,
                       .status = multicast ? 0 : RMC_ETIMEDOUT,
                       .peer = peer->name,
                       .text = multicast ? "multicast reaches it"
                                         : "multicast no longer reaches it, so it gets copies"});
}

/* Stands in for a batch that the head should have overheard, so that it finds what it has not. */
static void send_shadow(const rmc_flow_t *flow, const rmc_batch_t *batch, rmc_path_t *path)
{
    rmc_flow_send_probe(flow, rmc_path_reader(path)->peer,
                        &(rmc_batch_t){.start = batch->end,
                                       .number = batch->number + batch->datagrams - 1,
                                       .datagrams = 1,
                                       .flags = batch->flags & (RMC_DATA_ACK_NOW | RMC_DATA_BULK)});
    path->data_in_flight = false;
}

static size_t count_reached(const rmc_flow_t *flow)
{
    size_t count = 0;

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender)
        count += multicast_reaches(flow, path);
    return count;
}

void rmc_flow_mark_sample(rmc_flow_t *flow, rmc_batch_t *batch)
{
    uint64_t now_ns = flow->port->engine->now_ns;

    if (!flow->branched || flow->group == RMC_GROUP_JOB || (batch->flags & RMC_DATA_REPAIR) ||
        now_ns < flow->sample_ns || count_reached(flow) > 0)
        return;
    flow->sample_ns = now_ns + SAMPLE_NS;
    batch->flags |= RMC_DATA_SAMPLE;
}

/* Whether the batch goes, or has gone from the stream's own sender, to the multicast group. */
static bool is_multicast(const rmc_flow_t *flow, const rmc_batch_t *batch)
{
    if (batch->to != NULL || (flow->branched && (batch->flags & RMC_DATA_REPAIR)))
        return false;
    return (batch->flags & RMC_DATA_SAMPLE) || count_reached(flow) >= (flow->branched ? 1U : 2U);
}

void rmc_flow_address(rmc_flow_t *flow, const rmc_batch_t *batch)
{
    rmc_port_t *port = flow->port;
    bool multicast = is_multicast(flow, batch);
    bool relays = flow->outbound->relay != NULL;
    bool telling = !(batch->flags & RMC_DATA_REPAIR) && (relays || flow->group != RMC_GROUP_JOB);

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        rmc_peer_t *peer = rmc_path_reader(path)->peer;
        bool reached = multicast_reaches(flow, path);
        if (telling && (multicast || !reached))
            note_route(rmc_path_reader(path), reached);
        if (multicast && reached && relays)
            send_shadow(flow, batch, path);
        else if (batch->to != NULL ? batch->to == path : !multicast || !reached)
            port->targets[port->target_count++] = (rmc_target_t){
                .address = peer->data_address, .lane = rmc_peer_lane(peer, RMC_LANE_DATA)};
    }
    if (multicast && !relays)
        port->targets[port->target_count++] =
            (rmc_target_t){.is_group = true, .group = flow->group};
}
