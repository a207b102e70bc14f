#include "census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Links of 8 Gbit/s, and a processor that handles a million datagrams a second. */
#define BYTE_NS 1
#define PACKET_NS RMC_US

#define LOOK_NS (10 * RMC_US)
#define PATIENCE_NS (30 * RMC_SECOND)
#define SETTLE_NS (2 * RMC_SECOND)
#define IDLE_SECONDS 10

typedef struct job job_t;

typedef struct member {
    job_t *job;
    sim_process_t *process;
    rmc_channel_t *channel;
    bool ready;
    uint64_t received;
} member_t;

struct job {
    const census_opts_t *opts;
    sim_t *sim;
    member_t *members; /* by rank */
    unsigned living;

    uint64_t sent, wanted; /* messages */
    size_t size;
    uint8_t payload[CENSUS_BULK_SIZE];
    uint64_t drained_ns; /* 0 until then */
};

static void on_drained(const rmc_completion_t *completion, void *arg)
{
    job_t *job = arg;
    unsigned dead = job->opts->nodes - job->living;

    if (completion->status != 0 && (completion->status != RMC_EPARTIAL || dead == 0))
        sim_fail(job->sim, "the drain fails: %s", rmc_strerror(completion->status));
    for (size_t i = 0; i < completion->missed_count; i++) {
        uint32_t rank = completion->missed[i].rank;
        if (rank >= job->opts->nodes || job->members[rank].process->alive)
            sim_fail(job->sim, "the drain blames rank %" PRIu32 ", which is not dead", rank);
    }
    job->drained_ns = sim_spend(job->members[0].process, 0);
}

/* A message has its number at both ends. */
static void send_backlog(job_t *job)
{
    rmc_channel_t *channel = job->members[0].channel;
    int rc = 0;

    while (job->sent < job->wanted && rc == 0) {
        memcpy(job->payload, &job->sent, sizeof job->sent);
        memcpy(job->payload + job->size - sizeof job->sent, &job->sent, sizeof job->sent);
        rc = rmc_send(channel, RMC_TAG_FIRST, job->payload, job->size, 0);
        if (rc == 0 && ++job->sent == job->wanted)
            rc = rmc_channel_drain_notify(channel, on_drained, job);
    }
    if (rc != 0 && rc != RMC_EAGAIN)
        sim_fail(job->sim, "a send fails: %s", rmc_strerror(rc));
}

static void on_message(const rmc_message_t *message, void *arg)
{
    member_t *member = arg;
    const uint8_t *bytes = message->data;
    uint64_t seq = member->received++;

    if (message->seq != seq || message->size != member->job->size ||
        memcmp(bytes, &seq, sizeof seq) != 0 ||
        memcmp(bytes + message->size - sizeof seq, &seq, sizeof seq) != 0)
        sim_fail(member->job->sim, "rank %" PRIu32 " gets something else for message %" PRIu64,
                 member->process->rank, seq);
}

static bool is_false_alarm(const job_t *job, const rmc_event_t *event)
{
    if (event->kind == RMC_EVENT_FAILED || event->kind == RMC_EVENT_UNDELIVERED)
        return event->peer.rank >= job->opts->nodes ||
               job->members[event->peer.rank].process->alive;
    return event->kind == RMC_EVENT_LOSS || event->kind == RMC_EVENT_ERROR ||
           event->kind == RMC_EVENT_EVICTED || event->kind == RMC_EVENT_LEFT;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    const sim_process_t *process = arg;
    member_t *member = process->arg;

    sim_trace(process, "%s", event->text);
    if (event->kind == RMC_EVENT_READY && event->channel == member->channel)
        member->ready = true;
    else if (event->kind == RMC_EVENT_WRITABLE)
        send_backlog(member->job);
    else if (is_false_alarm(member->job, event))
        sim_fail(process->sim, "rank %" PRIu32 ": %s", process->rank, event->text);
}

static void start_member(job_t *job, uint32_t rank)
{
    member_t *member = &job->members[rank];
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    member->job = job;
    member->process = sim_spawn(job->sim, rank / job->opts->per_host, rank, on_event, 0);
    if (member->process == NULL)
        return;
    member->process->arg = member;
    opts.log_size = job->opts->log_size;

    sim_enter(member->process);
    int rc = rmc_channel_open(member->process->node, "census", rank == 0 ? RMC_XMIT : RMC_RECV,
                              &opts, &member->channel);
    if (rc == 0 && rank != 0)
        rc = rmc_subscribe(member->channel, RMC_TAG_FIRST, 0, on_message, member);
    sim_leave(member->process);
    if (rc != 0)
        sim_fail(job->sim, "rank %" PRIu32 " cannot open: %s", rank, rmc_strerror(rc));
}

static void start_members(job_t *job)
{
    unsigned nodes = job->opts->nodes;
    uint32_t *ranks = sim_allocate(job->sim, nodes * sizeof *ranks);

    for (unsigned i = 0; i < nodes; i++) {
        uint64_t other = sim_random(job->sim, i + 1);
        ranks[i] = ranks[other];
        ranks[other] = i;
    }
    for (unsigned i = 0; i < nodes && !sim_failed(job->sim); i++) {
        sim_run_for(job->sim, job->opts->spread_ns / nodes);
        start_member(job, ranks[i]);
    }
}

static int members_known(const member_t *member)
{
    return rmc_node_members(member->process->node, NULL, 0);
}

/* Runs until every living node is ready and lists exactly the living. */
static void await_agreement(job_t *job)
{
    sim_t *sim = job->sim;
    uint64_t end_ns = sim->now_ns + PATIENCE_NS;

    for (unsigned rank = 0; rank < job->opts->nodes && !sim_failed(sim);) {
        const member_t *member = &job->members[rank];
        if (!member->process->alive || (member->ready && members_known(member) == (int)job->living))
            rank++;
        else if (sim->now_ns < end_ns)
            sim_run_for(sim, LOOK_NS);
        else
            sim_fail(sim, "rank %u is %s and lists %d of %u members", rank,
                     member->ready ? "ready" : "not ready", members_known(member), job->living);
    }
}

static void offer(job_t *job, unsigned count, size_t size)
{
    job->wanted += count;
    job->size = size;
    job->drained_ns = 0;
    sim_enter(job->members[0].process);
    send_backlog(job);
    sim_leave(job->members[0].process);
}

/* Returns when the drain ended. Every living receiver must have had everything by then. */
static uint64_t await_drain(job_t *job)
{
    sim_t *sim = job->sim;
    uint64_t end_ns = sim->now_ns + PATIENCE_NS;

    while (job->drained_ns == 0 && sim_step(sim, end_ns))
        continue;
    for (unsigned rank = 1; rank < job->opts->nodes; rank++) {
        const member_t *member = &job->members[rank];
        if (member->process->alive && member->received != job->wanted)
            sim_fail(sim, "rank %u has %" PRIu64 " of %" PRIu64 " messages %s", rank,
                     member->received, job->wanted,
                     job->drained_ns != 0 ? "when the drain ends" : "and gets no more");
    }
    if (job->drained_ns == 0)
        sim_fail(sim, "the drain never ends");
    return job->drained_ns;
}

static uint64_t broadcast(job_t *job, unsigned count, size_t size)
{
    uint64_t start_ns = job->sim->now_ns;
    offer(job, count, size);
    return await_drain(job) - start_ns;
}

static void counts(const job_t *job, census_figure_t *figure, uint32_t rank, double value)
{
    figure->mean += value / job->opts->nodes;
    if (value > figure->max) {
        figure->max = value;
        figure->max_rank = rank;
    }
}

/* The packets since the last call, divided by `seconds`. */
static census_figure_t count_packets(const job_t *job, double seconds)
{
    census_figure_t figure = {0};

    for (unsigned rank = 0; rank < job->opts->nodes; rank++) {
        sim_usage_t *usage = &job->members[rank].process->usage;
        counts(job, &figure, rank, (double)(usage->packets_in + usage->packets_out) / seconds);
        usage->packets_in = usage->packets_out = 0;
    }
    return figure;
}

static void form(job_t *job, census_t *census)
{
    uint64_t start_ns = job->sim->now_ns;
    await_agreement(job);
    census->form_ns = job->sim->now_ns - start_ns;
    sim_run_for(job->sim, SETTLE_NS);
    census->form_packets = count_packets(job, 1);
}

static void idle(job_t *job, census_t *census)
{
    sim_run_for(job->sim, IDLE_SECONDS * RMC_SECOND);
    census->idle_packets = count_packets(job, IDLE_SECONDS);
}

static void send_small(job_t *job, census_t *census)
{
    census->small_ns = broadcast(job, 1, CENSUS_SMALL_SIZE);
}

static void send_steadily(job_t *job, census_t *census)
{
    const uint64_t interval_ns = RMC_SECOND / CENSUS_STEADY_MESSAGES;

    count_packets(job, 1);
    for (unsigned i = 0; i < CENSUS_STEADY_MESSAGES && !sim_failed(job->sim); i++) {
        uint64_t taken_ns = broadcast(job, 1, CENSUS_STEADY_SIZE);
        census->steady_ns += taken_ns / CENSUS_STEADY_MESSAGES;
        sim_run_for(job->sim, interval_ns - rmc_min(taken_ns, interval_ns));
    }
    census->steady_packets = count_packets(job, 1);
}

static void send_bulk(job_t *job, census_t *census)
{
    census->bulk_ns = broadcast(job, CENSUS_BULK_MESSAGES, CENSUS_BULK_SIZE);
    census->bulk_packets = count_packets(job, 1);
}

/* The receiver that has sent most is a relay, if there are any. */
static void kill_busiest(job_t *job)
{
    sim_process_t *busiest = NULL;

    for (unsigned rank = 1; rank < job->opts->nodes; rank++) {
        sim_process_t *process = job->members[rank].process;
        if (process->alive &&
            (busiest == NULL || process->usage.bytes_out > busiest->usage.bytes_out))
            busiest = process;
    }
    sim_kill(busiest);
    job->living--;
}

static void send_through_kills(job_t *job, census_t *census)
{
    uint64_t start_ns = job->sim->now_ns;

    if (job->opts->kills == 0)
        return;
    offer(job, CENSUS_BULK_MESSAGES, CENSUS_BULK_SIZE);
    for (unsigned i = 0; i < job->opts->kills; i++) {
        sim_run_for(job->sim, census->bulk_ns / 2 / job->opts->kills);
        kill_busiest(job);
    }
    census->recover_ns = await_drain(job) - start_ns;
    await_agreement(job);
}

static void weigh(job_t *job, census_t *census)
{
    for (unsigned rank = 0; rank < job->opts->nodes; rank++) {
        const sim_process_t *process = job->members[rank].process;
        const sim_usage_t *usage = &process->usage;
        counts(job, &census->resident_bytes, rank,
               (double)(usage->peak_heap_bytes + sim_rings_resident_bytes(process)));
        counts(job, &census->heap_bytes, rank, (double)usage->peak_heap_bytes);
        counts(job, &census->all_bytes, rank, (double)usage->peak_bytes);
    }
}

sim_t *census_create_world(const census_opts_t *opts)
{
    return sim_create(&(sim_opts_t){
        .seed = opts->seed,
        .hosts = (opts->nodes + opts->per_host - 1) / opts->per_host,
        .faults = {.loss = opts->loss, .byte_ns = BYTE_NS, .no_multicast = opts->no_multicast},
        .large_scale = true,
        .packet_ns = PACKET_NS,
        .size = opts->nodes,
        .config = opts->config,
    });
}

census_t census_take(const census_opts_t *opts)
{
    static const struct {
        const char *name;
        void (*run)(job_t *job, census_t *census);
    } phases[] = {
        {"forming", form},         {"idle", idle},      {"one message", send_small},
        {"steady", send_steadily}, {"bulk", send_bulk}, {"kills", send_through_kills},
        {"weighing", weigh},
    };
    sim_t *sim = census_create_world(opts);
    job_t *job = sim_allocate(sim, sizeof *job);
    const char *phase = "starting";
    census_t census = {0};

    *job = (job_t){.opts = opts, .sim = sim, .living = opts->nodes};
    job->members = sim_allocate(sim, opts->nodes * sizeof *job->members);
    start_members(job);
    for (size_t i = 0; i < sizeof phases / sizeof *phases && !sim_failed(sim); i++) {
        phase = phases[i].name;
        phases[i].run(job, &census);
    }
    if (sim_failed(sim))
        snprintf(census.failure, sizeof census.failure, "%s: %s", phase, sim->failure);
    sim_destroy(sim);
    return census;
}
