/* Any packet, at nodes that are linked and have streams under way. Random bytes never guess a
 * token, so the input picks a simulated job, and is then a list of edits to its packets. Each is:
 *
 *   how many packets to let pass, flags, an offset, a length, and that many bytes to put there.
 *
 * A forged packet can break any promise about delivery. It must not crash or hang a node, or make
 * it leak. */
#include "sim/app.h"

#include "core/wire/codec.h"

#include <stdlib.h>

#define RANKS 3U
#define TREE_RANKS 7U /* enough for a stream to have relays */

/* The input's first byte. */
enum { JOB_MESH, JOB_TREE, JOB_DETOUR, JOB_VIEW, JOB_LATEST, JOBS, JOB_MASK = 7 };
enum { WITHOUT_MULTICAST = 8, START_SHIFT = 4 };

enum { KEEP_ORIGINAL = 1, CUT_SHORT = 2, FROM_THE_END = 4, AS_MULTICAST = 8, FOLLOWED = 16 };

#define FOLLOWERS 20U

typedef struct forger {
    rmc_codec_t edits;
    uint8_t passing;
    unsigned untouched; /* packets before the first edit's count begins */
} forger_t;

/* Repeats the packet as the datagrams that would follow it in a batch. */
static size_t add_followers(uint8_t *bytes, size_t size)
{
    rmc_codec_t first = rmc_codec_reader(bytes + RMC_PREFIX_SIZE, size - RMC_PREFIX_SIZE);
    rmc_data_t header;

    rmc_codec_data(&first, &header);
    for (size_t i = 1; i <= FOLLOWERS; i++) {
        uint8_t *next = memcpy(bytes + i * size, bytes, size);
        rmc_codec_t codec = rmc_codec_writer(next + RMC_PREFIX_SIZE, size - RMC_PREFIX_SIZE);
        header.position += size - RMC_DATA_HEADER;
        header.number++;
        rmc_codec_data(&codec, &header);
    }
    return (1 + FOLLOWERS) * size;
}

static uint64_t forge(const sim_packet_t *packet, void *arg)
{
    forger_t *forger = arg;
    uint8_t bytes[(1 + FOLLOWERS) * 2048];
    uint8_t flags = 0;
    uint8_t offset = 0;
    uint8_t length = 0;

    if (forger->untouched > 0) {
        forger->untouched--;
        return 0;
    }
    if (packet->host >= packet->from->sim->process_count || forger->edits.failed ||
        forger->passing-- > 0)
        return 0;
    rmc_codec_u8(&forger->edits, &flags);
    rmc_codec_u8(&forger->edits, &offset);
    rmc_codec_u8(&forger->edits, &length);

    size_t at = flags & FROM_THE_END ? rmc_excess(packet->size, offset) : offset;
    size_t size = flags & CUT_SHORT ? at + length : rmc_max(packet->size, at + length);
    memset(bytes, 0, size);
    memcpy(bytes, packet->bytes, packet->size);
    rmc_codec_bytes(&forger->edits, bytes + at, length);
    rmc_codec_u8(&forger->edits, &forger->passing);

    bool followed = (flags & FOLLOWED) && size >= RMC_DATA_HEADER;
    sim_packet_t *forgery = sim_packet_create(SIM_BYTES, packet->from, bytes,
                                              followed ? add_followers(bytes, size) : size);
    forgery->segment = size;
    forgery->meta.from = packet->from->network.address;
    forgery->meta.to_group = flags & AS_MULTICAST;
    sim_post(packet->from->sim->processes[packet->host], forgery);
    return flags & KEEP_ORIGINAL ? 0 : RMC_NEVER;
}

static void open_both_ways(sim_process_t *process, unsigned channel)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.observer = process->rank == 2 && channel == 1;
    sim_open(process, channel, RMC_BIDIR, &opts);
    if (process->app->subscribers[channel] != NULL)
        sim_receive(process->app->subscribers[channel]);
}

/* Streams go both ways, with an observer, an eviction and a close. */
static void run_mesh(sim_t *sim)
{
    sim_process_t **ranks = sim->processes;

    for (unsigned rank = 0; rank < RANKS; rank++)
        open_both_ways(sim_start(sim, rank, rank, 0), 0);
    sim_run_for(sim, 3 * RMC_MS);
    for (unsigned rank = 0; rank < RANKS; rank++) {
        sim_send(ranks[rank]->app->streams[0], 2, 0, rank == 0 ? 20000 : 100);
        open_both_ways(ranks[rank], 1);
    }
    sim_run_for(sim, RMC_MS);
    sim_evict(ranks[0]->app->streams[0], 1);
    sim_drain_later(ranks[0]->app->streams[0]);
    sim_close(ranks[1], 0, 0);
    sim_run_for(sim, 5 * RMC_MS);
}

/* Members join and leave, and a stream loses a relay, a receiver and then its sender. */
static void run_tree(sim_t *sim)
{
    sim_process_t **ranks = sim->processes;

    for (unsigned rank = 0; rank < TREE_RANKS; rank++) {
        sim_open(sim_start(sim, rank, rank, 0), 0, rank == 0 ? RMC_XMIT : RMC_RECV, NULL);
        if (rank > 0)
            sim_receive(ranks[rank]->app->subscribers[0]);
    }
    sim_run_for(sim, 6 * RMC_MS);
    sim_send(ranks[0]->app->streams[0], 2, 0, 4000);
    sim_run_for(sim, RMC_MS);
    sim_crash(ranks[1]);
    sim_close(ranks[5], 0, 0);
    sim_send(ranks[0]->app->streams[0], 2, 0, 100);
    sim_run_for(sim, 8 * RMC_MS);
    sim_close(ranks[0], 0, 0);
    sim_run_for(sim, 2 * RMC_MS);
}

/* The route between a sender and a receiver is cut, so their packets go by way of the third node.
 */
static void run_detour(sim_t *sim)
{
    for (unsigned rank = 0; rank < RANKS; rank++)
        open_both_ways(sim_start(sim, rank, rank, 0), 0);
    sim_run_for(sim, 3 * RMC_MS);
    sim_cut(sim, 0, 1, RMC_SECOND);
    sim_cut(sim, 1, 0, RMC_SECOND);
    sim_send(sim->processes[0]->app->streams[0], 2, 0, 4000);
    open_both_ways(sim->processes[1], 1);
    sim_run_for(sim, 400 * RMC_MS);
}

/* The job's size changes, and then the root dies and another node takes its place. */
static void run_view(sim_t *sim)
{
    sim_process_t **ranks = sim->processes;

    for (unsigned rank = 0; rank < RANKS; rank++)
        open_both_ways(sim_start(sim, rank, rank, 0), 0);
    sim_run_for(sim, 3 * RMC_MS);
    sim_enter(ranks[1]);
    rmc_node_grow(ranks[1]->node, RANKS + 1);
    rmc_node_retire(ranks[1]->node, RANKS);
    sim_leave(ranks[1]);
    sim_close(ranks[2], 0, 0);
    sim_run_for(sim, 3 * RMC_MS);
    sim_crash(ranks[0]);
    sim_run_for(sim, 2 * RMC_SECOND);
}

static void ignore_event(const rmc_event_t *event, void *arg)
{
    (void)event, (void)arg;
}

static void ignore_value(const rmc_message_t *message, void *arg)
{
    (void)message, (void)arg;
}

static void ignore_completion(const rmc_completion_t *completion, void *arg)
{
    (void)completion, (void)arg;
}

/* Values of several packets, with the queries and receipts of drains. */
static void run_latest(sim_t *sim)
{
    static const uint8_t value[3000];
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    rmc_channel_t *channel;

    opts.latest = true;
    for (unsigned rank = 0; rank < RANKS; rank++) {
        sim_process_t *process = sim_spawn(sim, rank, rank, ignore_event, 0);
        sim_enter(process);
        if (rmc_channel_open(process->node, "c", RMC_BIDIR, &opts, &channel) == 0) {
            rmc_subscribe(channel, RMC_TAG_WILDCARD, 0, ignore_value, NULL);
            rmc_send_notify(channel, RMC_TAG_FIRST, value, rank * sizeof value / 2,
                            ignore_completion, NULL, 0);
        }
        sim_leave(process);
    }
    sim_run_for(sim, 100 * RMC_MS);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const runs[])(sim_t * sim) = {[JOB_MESH] = run_mesh,
                                                [JOB_TREE] = run_tree,
                                                [JOB_DETOUR] = run_detour,
                                                [JOB_VIEW] = run_view,
                                                [JOB_LATEST] = run_latest};
    forger_t forger = {.edits = rmc_codec_reader(data, size)};
    uint8_t job = 0;

    rmc_codec_u8(&forger.edits, &job);
    unsigned kind = (job & JOB_MASK) % JOBS;
    bool tree = kind == JOB_TREE;
    sim_t *sim = sim_create(&(sim_opts_t){
        .hosts = tree ? TREE_RANKS : RANKS,
        .size = kind == JOB_VIEW ? RANKS : 0,
        .tree = tree,
        .ignore_failures = true,
        .faults = {.loss = 50, .no_multicast = job & WITHOUT_MULTICAST},
    });
    forger.untouched = (tree ? 64U : 16U) * (job >> START_SHIFT);
    rmc_codec_u8(&forger.edits, &forger.passing);
    sim->script = forge;
    sim->script_arg = &forger;
    runs[kind](sim);

    for (unsigned rank = 0; rank < sim->process_count; rank++) {
        sim_process_t *process = sim->processes[rank];
        if (!process->alive)
            continue;
        /* The nodes of the latest channel run no sim_app_t. */
        (process->app != NULL ? sim_quit : sim_exit)(process, 1);
        if (process->heap_bytes > 0 || sim_rings_held(process) > 0)
            abort();
    }
    sim_destroy(sim);
    return 0;
}
