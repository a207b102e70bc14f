#include "random_job.h"

/* Larger jobs have about as many senders as one of this size. */
#define SENDERS_MAX 8

unsigned run_ranked_slots(const run_t *run)
{
    return run->slot_count - run->last_is_guest;
}

bool run_can_call(const sim_process_t *process)
{
    return process != NULL && sim_is_free(process) && !process->app->disabled &&
           !process->lost_rank;
}

bool run_can_open(const run_t *run)
{
    return run->sim->stream_count < SIM_STREAMS_MAX;
}

static void open_steady_channel(run_t *run, unsigned slot, sim_process_t *process)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    bool sends = slot == run->steady_senders[0] || slot == run->steady_senders[1];

    opts.log_size = 64 * RMC_KIB;
    sim_open(process, STEADY_CHANNEL, sends && run_can_open(run) ? RMC_BIDIR : RMC_RECV, &opts);
    if (process->app->subscribers[STEADY_CHANNEL] != NULL)
        sim_receive(process->app->subscribers[STEADY_CHANNEL]);
}

void run_open_channel(run_t *run, unsigned slot, sim_process_t *process, unsigned channel)
{
    sim_t *sim = run->sim;
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    uint32_t expected = sim_random(sim, run_ranked_slots(run));
    unsigned oddness = run->unusual_options ? 200 : 0;
    bool may_send = run_can_open(run) && sim_random(sim, run->slot_count) < SENDERS_MAX;

    if (run->kind == RUN_STORM && channel == STEADY_CHANNEL) {
        open_steady_channel(run, slot, process);
        return;
    }
    opts.log_size = ONE_OF(sim, 16, 16, 64) * RMC_KIB;
    opts.hold_size = ONE_OF(sim, 1, 32) * RMC_KIB;
    opts.self_delivery = sim_chance(sim, 200);
    opts.observer = sim_chance(sim, oddness);
    opts.replay = sim_chance(sim, oddness);
    opts.history_size = sim_chance(sim, oddness) ? 4 * RMC_KIB : 0;
    opts.evict_after_ms = sim_chance(sim, oddness) ? ONE_OF(sim, 5, 40) : 0;
    opts.expect = &expected;
    opts.expect_count = sim_chance(sim, oddness);
    sim_open(process, channel,
             may_send ? ONE_OF(sim, RMC_XMIT, RMC_RECV, RMC_RECV, RMC_BIDIR) : RMC_RECV, &opts);

    sim_app_t *app = process->app;
    if (app->streams[channel] != NULL)
        app->streams[channel]->varied = true;
    if (app->subscribers[channel] != NULL) {
        /* A program that is not prompt is excused from the bounds on time. */
        bool prompt = run->kind == RUN_STORM && sim_chance(sim, 800);
        app->subscribers[channel]->one_shot = sim_chance(sim, 300);
        app->subscribers[channel]->delay_chance = prompt ? 0 : ONE_OF(sim, 0, 0, 16, 100);
        if (prompt || sim_chance(sim, 900))
            sim_receive(app->subscribers[channel]);
    }
}

/* Every list names host 0, where slot 0 runs, so the whole job can meet in the end. */
static void draw_hosts_list(run_t *run, unsigned own)
{
    sim_t *sim = run->sim;
    unsigned *hosts = sim_allocate(sim, (run->listed_hosts + 1) * sizeof *hosts);
    unsigned chance = ONE_OF(sim, 1000, 1000, 500, 0);
    unsigned first = sim_chance(sim, 300) ? sim_random(sim, run->listed_hosts) : 0;
    unsigned count = 0;

    for (unsigned i = 0; i < run->listed_hosts; i++) {
        unsigned host = (first + i) % run->listed_hosts;
        if (host == 0 || sim_chance(sim, chance))
            hosts[count++] = host;
    }
    if (own >= run->listed_hosts && sim_chance(sim, 500))
        hosts[count++] = own;
    sim->seed_hosts = hosts;
    sim->seed_host_count = count;
}

static sim_process_t *start(run_t *run, unsigned slot, unsigned host, unsigned fail_countdown)
{
    sim_t *sim = run->sim;
    uint32_t rank = slot < run_ranked_slots(run) ? slot : RMC_RANK_NONE;

    if (run->listed_hosts != 0)
        draw_hosts_list(run, host);
    sim->max_message_size = run->unusual_options && sim_chance(sim, 100) ? 5000 : SIM_SIZE_MAX;
    if (!sim->nested && sim_random(sim, 10 * run->slot_count) == 0)
        sim->create_ns = ONE_OF(sim, 1, 300, 1500) * RMC_MS;
    run->starting = true;
    sim_process_t *process = sim_start(sim, host, rank, fail_countdown);
    run->starting = false;
    sim->create_ns = 0;

    for (unsigned i = 0; i < run->channel_count && process != NULL; i++) {
        if ((run->kind == RUN_STORM && i == STEADY_CHANNEL) || sim_chance(sim, 800))
            run_open_channel(run, slot, process, i);
    }
    return process;
}

bool run_can_replace(const run_t *run)
{
    unsigned needed = 0;

    for (unsigned slot = 0; slot < run->slot_count; slot++)
        needed += run->processes[slot] == NULL || run->rivals[slot] != NULL;
    /* One more may be in the middle of closing, and one in the middle of starting. */
    return run->sim->process_count + needed + 3 <= SIM_PROCESSES_MAX;
}

void run_start_player(run_t *run, unsigned slot, unsigned fail_countdown)
{
    sim_t *sim = run->sim;
    bool at_home = sim_chance(sim, 800) || (slot == 0 && run->listed_hosts != 0);
    unsigned host = at_home ? slot % sim->opts.hosts : sim_random(sim, sim->opts.hosts);

    if (run->rivals[slot] == NULL && !run->starting)
        run->processes[slot] = start(run, slot, host, fail_countdown);
}

void run_start_rival(run_t *run, unsigned slot)
{
    sim_t *sim = run->sim;

    /* On one host, the real transport refuses a second holder before it joins. */
    if (sim->opts.hosts == 1 || slot >= run_ranked_slots(run) || run->rivals[slot] != NULL ||
        (slot == 0 && run->listed_hosts != 0) || run->starting || !run_can_replace(run))
        return;
    unsigned host = run->processes[slot]->host + 1 + sim_random(sim, sim->opts.hosts - 1);
    run->had_rival = true;
    run->rivals[slot] = start(run, slot, host % sim->opts.hosts, 0);
}

static void close_if_rank_is_lost(sim_process_t **holder)
{
    sim_process_t *process = *holder;

    if (process != NULL && process->lost_rank && sim_is_free(process)) {
        *holder = NULL;
        if (process->app->disabled)
            sim_enable(process);
        sim_quit(process, 0);
    }
}

unsigned run_settle_claims(run_t *run)
{
    unsigned open = 0;

    for (unsigned slot = 0; slot < run->slot_count; slot++) {
        close_if_rank_is_lost(&run->processes[slot]);
        close_if_rank_is_lost(&run->rivals[slot]);
        if (run->processes[slot] == NULL) {
            run->processes[slot] = run->rivals[slot];
            run->rivals[slot] = NULL;
        }
        open += run->rivals[slot] != NULL;
    }
    return open;
}
