#include "replicated.h"

#include <stdio.h>

#define UPDATES 10U
#define UPDATE_GAP_NS (200 * RMC_MS)
#define LOOK_NS (100 * RMC_US)
#define PATIENCE_NS (30 * RMC_SECOND)

typedef struct member {
    sim_process_t *process;
    rmc_channel_t *channel;
    uint64_t updates, digest; /* the state */
    uint32_t view_size;
    rmc_leader_t leader;
} member_t;

typedef struct job {
    const census_opts_t *opts;
    sim_t *sim;
    member_t *members; /* by rank */
    uint32_t living;
    uint64_t updates; /* that have been sent */
    uint64_t old_term;
} job_t;

static void on_update(const rmc_message_t *message, void *arg)
{
    member_t *member = arg;

    member->updates++;
    member->digest = member->digest * 1000003 + message->sender.rank + message->seq;
}

static int save(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    const member_t *member = arg;
    int rc = rmc_pack_uint64(state, member->updates);

    (void)channel;
    return rc != 0 ? rc : rmc_pack_uint64(state, member->digest);
}

static int load(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    member_t *member = arg;
    int rc = rmc_unpack_uint64(state, &member->updates);

    (void)channel;
    return rc != 0 ? rc : rmc_unpack_uint64(state, &member->digest);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    const sim_process_t *process = arg;
    member_t *member = process->arg;

    sim_trace(process, "%s", event->text);
    if (event->kind == RMC_EVENT_VIEW) {
        member->view_size = event->receivers;
        rmc_channel_leader(event->channel, &member->leader);
    } else if (event->kind == RMC_EVENT_LOSS || event->kind == RMC_EVENT_ERROR ||
               event->kind == RMC_EVENT_EVICTED) {
        sim_fail(process->sim, "rank %u: %s", process->rank, event->text);
    }
}

static void start(job_t *job, uint32_t rank)
{
    member_t *member = &job->members[rank];

    *member =
        (member_t){.process = sim_spawn(job->sim, rank / job->opts->per_host, rank, on_event, 0)};
    member->process->arg = member;
    job->living++;
    sim_enter(member->process);
    if (rmc_channel_open_agreed(member->process->node, "table", RMC_BIDIR, NULL,
                                &(rmc_state_ops_t){save, load, member}, &member->channel) != 0 ||
        rmc_subscribe(member->channel, RMC_TAG_FIRST, 0, on_update, member) != 0)
        sim_fail(job->sim, "rank %u cannot open the channel", rank);
    sim_leave(member->process);
}

static void send_update(job_t *job, uint32_t rank)
{
    static const uint8_t update[64];
    const member_t *member = &job->members[rank];

    sim_enter(member->process);
    if (rmc_send(member->channel, RMC_TAG_FIRST, update, sizeof update, 0) != 0)
        sim_fail(job->sim, "rank %u cannot send", rank);
    sim_leave(member->process);
    job->updates++;
}

static bool is_current(const job_t *job, const member_t *member)
{
    return member->view_size == job->living && member->updates == job->updates;
}

static bool has_new_leader(const job_t *job, const member_t *member)
{
    return member->leader.term > job->old_term &&
           job->members[member->leader.name.rank].process->alive;
}

/* Returns how long it took until the condition had held for every living member. */
static uint64_t await(job_t *job, bool (*holds)(const job_t *, const member_t *), const char *what)
{
    sim_t *sim = job->sim;
    uint64_t start_ns = sim->now_ns;

    for (uint32_t rank = 0; rank < job->opts->nodes && !sim_failed(sim);) {
        if (!job->members[rank].process->alive || holds(job, &job->members[rank]))
            rank++;
        else if (sim->now_ns - start_ns > PATIENCE_NS)
            sim_fail(sim, "rank %u waits in vain for %s", rank, what);
        else
            sim_run_for(sim, LOOK_NS);
    }
    return sim->now_ns - start_ns;
}

/* The last rank is never killed. */
static void compare_copies(job_t *job)
{
    const member_t *last = &job->members[job->opts->nodes - 1];

    for (const member_t *member = job->members; member < last; member++) {
        if (member->process->alive &&
            (member->digest != last->digest || member->leader.term != last->leader.term ||
             member->leader.name.rank != last->leader.name.rank))
            sim_fail(job->sim, "rank %u has another state or leader", member->process->rank);
    }
}

/* Since the last call. */
static double take_packets(job_t *job)
{
    uint64_t packets = 0;

    for (uint32_t rank = 0; rank < job->opts->nodes; rank++) {
        packets += job->members[rank].process->usage.packets_out;
        job->members[rank].process->usage.packets_out = 0;
    }
    return (double)packets / job->opts->nodes;
}

static void measure_updates(job_t *job, replicated_t *result)
{
    uint32_t sender = job->opts->nodes - 1;

    send_update(job, sender);
    sim_run_for(job->sim, 2 * RMC_SECOND);
    take_packets(job);
    sim_run_for(job->sim, UPDATES * UPDATE_GAP_NS);
    double idle_packets = take_packets(job);
    for (unsigned i = 0; i < UPDATES; i++) {
        send_update(job, sender);
        uint64_t took_ns = await(job, is_current, "an update");
        result->update_ns += took_ns / UPDATES;
        sim_run_for(job->sim, rmc_excess(UPDATE_GAP_NS, took_ns));
    }
    result->update_packets = (take_packets(job) - idle_packets) / UPDATES;
}

static void kill_rank(job_t *job, uint32_t rank)
{
    if (!job->members[rank].process->alive || rank == job->opts->nodes - 1)
        return;
    sim_kill(job->members[rank].process);
    job->living--;
}

/* Updates are under way, and more follow at once. */
static void kill_some(job_t *job)
{
    const member_t *last = &job->members[job->opts->nodes - 1];
    rmc_name_t voters[RMC_VOTERS_MAX];
    int voter_count = rmc_channel_voters(last->channel, voters, RMC_VOTERS_MAX);

    send_update(job, job->opts->nodes - 1);
    sim_run_for(job->sim, 3 * LOOK_NS);
    job->old_term = last->leader.term;
    kill_rank(job, last->leader.name.rank);
    if (job->opts->kills > 0 && voter_count >= 5)
        kill_rank(job, voters[voter_count - 1].rank);
    while (job->opts->nodes - job->living <= job->opts->kills) {
        uint32_t rank = (uint32_t)sim_random(job->sim, job->opts->nodes);
        bool votes = false;
        for (int i = 0; i < voter_count; i++)
            votes |= voters[i].rank == rank;
        if (!votes)
            kill_rank(job, rank);
    }
    for (unsigned i = 0; i < UPDATES; i++) {
        uint32_t rank = (uint32_t)sim_random(job->sim, job->opts->nodes);
        if (job->members[rank].process->alive)
            send_update(job, rank);
    }
}

static void measure_failover(job_t *job, replicated_t *result)
{
    kill_some(job);
    result->leader_ns = await(job, has_new_leader, "a new leader");
    await(job, is_current, "a view without the dead");
    compare_copies(job);

    for (uint32_t rank = 0; rank < job->opts->nodes && !sim_failed(job->sim); rank++) {
        if (!job->members[rank].process->alive)
            start(job, rank);
    }
    send_update(job, job->opts->nodes - 1);
    result->rejoin_ns = await(job, is_current, "a view with the restarted ranks");
    compare_copies(job);
}

replicated_t replicated_measure(const census_opts_t *opts)
{
    job_t job = {.opts = opts, .sim = census_create_world(opts)};
    replicated_t result = {0};

    job.members = sim_allocate(job.sim, opts->nodes * sizeof *job.members);
    for (uint32_t rank = 0; rank < opts->nodes; rank++)
        start(&job, rank);
    result.form_ns = await(&job, is_current, "a view of all");
    result.form_packets = take_packets(&job);
    if (!sim_failed(job.sim))
        measure_updates(&job, &result);
    if (!sim_failed(job.sim))
        measure_failover(&job, &result);
    snprintf(result.failure, sizeof result.failure, "%s", job.sim->failure);
    sim_destroy(job.sim);
    return result;
}
