/* The course of a run: drawing the job, letting it act, healing it and seeing it settle. */
#include "random_job.h"

#include <stdio.h>

#define ACTIONS_MAX 160
#define STEADY_GAP_NS (60 * RMC_MS)
#define STEADY_SIZE_MAX 100
/* Sending goes on for this long after a storm's last fault, while the victims come back. */
#define AFTERMATH_NS (1500 * RMC_MS)

static void on_timer(rmc_timer_t *timer)
{
    run_t *run = RMC_OWNER(timer, run_t, timer);
    sim_t *sim = run->sim;

    if (run->actions_left == 0)
        return;
    run->actions_left--;
    rmc_timer_arm(&sim->timers, timer, sim->now_ns + sim_random(sim, 2 * run->pace_ns));
    run_settle_claims(run);
    run_act(run);
}

static void on_steady_timer(rmc_timer_t *timer)
{
    run_t *run = RMC_OWNER(timer, run_t, steady_timer);
    sim_t *sim = run->sim;

    for (size_t i = 0; i < RMC_COUNT(run->steady_senders); i++) {
        const sim_process_t *process = run->processes[run->steady_senders[i]];
        sim_stream_t *stream = run_can_call(process) ? process->app->streams[STEADY_CHANNEL] : NULL;
        if (stream != NULL)
            sim_send(stream, 1, 0, STEADY_SIZE_MAX);
    }
    rmc_timer_arm(&sim->timers, timer,
                  sim->now_ns + STEADY_GAP_NS + sim_random(sim, STEADY_GAP_NS));
}

/* The victim is often the oldest member or a sender. The actions are spread over the storm. */
static void begin_storm(run_t *run)
{
    sim_t *sim = run->sim;

    for (uint64_t left = ONE_OF(sim, 1, 1, 1, 2, 3); left > 0; left--) {
        unsigned any = sim_random(sim, run->slot_count);
        unsigned victim = ONE_OF(sim, any, any, any, 0, run->steady_senders[0]);
        uint64_t delay_ns = 100 * RMC_MS + sim_random(sim, 1500 * RMC_MS);
        uint64_t duration_ns = run_dead_after_ns(run) / 10 * ONE_OF(sim, 3, 6, 10, 13, 15, 20);
        run_plan_fault(run, victim, delay_ns, duration_ns);
    }
    run->pace_ns = (run->faults_end_ns + AFTERMATH_NS - sim->now_ns) / run->actions_left;
    run->steady_timer.fire = on_steady_timer;
    rmc_timer_arm(&sim->timers, &run->steady_timer, sim->now_ns);
}

static uint64_t end_of_outages_ns(const run_t *run)
{
    const sim_t *sim = run->sim;
    uint64_t end_ns = rmc_max(sim->now_ns, run->faults_end_ns);

    for (unsigned i = 0; i < sim->process_count; i++) {
        if (sim->processes[i]->alive)
            end_ns = rmc_max(end_ns, sim->processes[i]->away_until_ns);
    }
    return end_ns;
}

static void make_prompt(sim_t *sim)
{
    for (unsigned i = 0; i < sim->process_count; i++)
        sim->processes[i]->starved_until_ns = sim->processes[i]->fail_countdown = 0;
    RMC_LIST_EACH (sim_subscriber_t, subscriber, &sim->subscribers, in_sim)
        subscriber->delay_chance = 0;
}

/* A stream waits for the rank that it expects, so that rank must come and receive. */
static void meet_expectation(run_t *run, const sim_stream_t *stream)
{
    sim_process_t *process = run->processes[stream->expected];
    const sim_subscriber_t *subscriber = process->app->subscribers[stream->channel];

    if (subscriber != NULL && !subscriber->opts.observer)
        return;
    sim_close(process, stream->channel, 0);
    sim_open(process, stream->channel, RMC_RECV, NULL);
}

/* Enables every node, resumes every receiver and ends every reservation. */
static void resume_programs(sim_t *sim)
{
    for (unsigned i = 0; i < sim->process_count; i++) {
        if (sim->processes[i]->alive && sim->processes[i]->app->disabled)
            sim_enable(sim->processes[i]);
    }
    RMC_LIST_EACH (sim_subscriber_t, subscriber, &sim->subscribers, in_sim) {
        if (subscriber->end_tick == SIM_NOT_YET)
            sim_receive(subscriber);
    }
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (stream->reservation != NULL)
            sim_end_reservation(stream, true);
    }
}

static void fill_slots(run_t *run)
{
    for (unsigned slot = 0; slot < run->slot_count; slot++) {
        if (run->processes[slot] == NULL)
            run_start_player(run, slot, 0);
        make_prompt(run->sim);
    }
}

/* Ends every outage, and leaves each rank with one prompt holder. Packet loss and delay go on. */
static void heal(run_t *run, uint64_t patience_ns)
{
    sim_t *sim = run->sim;

    make_prompt(sim);
    sim_run_for(sim, end_of_outages_ns(run) - sim->now_ns + 1);
    rmc_timer_cancel(&sim->timers, &run->steady_timer);
    if (sim_failed(sim))
        return;
    resume_programs(sim);

    uint64_t deadline_ns = sim->now_ns + patience_ns;
    /* A holder that has ended may have been in time to make its rival give way. */
    uint64_t quiet_ns = run->had_rival ? sim->now_ns + 3 * RMC_SECOND : 0;
    fill_slots(run);
    while (!sim_failed(sim) && (run_settle_claims(run) > 0 || sim->now_ns < quiet_ns)) {
        if (sim->now_ns > deadline_ns)
            sim_fail(sim, "in the end, a rank has two holders");
        sim_run_for(sim, 50 * RMC_MS);
    }
    fill_slots(run);
    if (sim_failed(sim))
        return;
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (!stream->closing && stream->expected != RMC_RANK_NONE)
            meet_expectation(run, stream);
    }
    resume_programs(sim);
}

/* Every stream must still work, and reach a result. */
static void send_last_words(sim_t *sim)
{
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (!stream->closing) {
            sim_send(stream, 2, 0, 3000);
            sim_drain_later(stream);
        }
    }
}

static unsigned draw_slot_count(sim_t *dice, run_kind_t kind, bool tree)
{
    unsigned least = kind == RUN_STORM ? 3 : 2;

    if (!tree)
        return least + sim_random(dice, 4);
    if (sim_chance(dice, 10))
        return 33 + sim_random(dice, SLOTS_MAX - 32);
    return sim_chance(dice, 60) ? 17 + sim_random(dice, 16) : least + sim_random(dice, 14);
}

static unsigned draw_host_count(sim_t *dice, const run_t *run, bool tree)
{
    unsigned slots = run->slot_count;

    if (run->kind == RUN_STORM || slots > 16)
        return ONE_OF(dice, slots, slots, slots, slots, (slots + 1) / 2, tree ? 3 : 1);
    return tree ? ONE_OF(dice, 2, 3, 5, 8, 12, 16) : ONE_OF(dice, 1, 2, 2, 3, 3, 4);
}

static sim_t *create_world(sim_t *dice, sim_opts_t opts, const run_t *run)
{
    bool storm = run->kind == RUN_STORM;

    opts.judge_stalls = opts.bound_delay = opts.bound_readiness = true;
    opts.hosts = draw_host_count(dice, run, opts.tree);
    opts.dead_after_ms = sim_chance(dice, storm ? 850 : 500) ? 2000 : 10000;
    opts.mtu = ONE_OF(dice, 576, 1472, 1472, 8972);
    opts.receive_packets = ONE_OF(dice, 8, 92, 1000);
    opts.unicast_only = sim_chance(dice, storm ? 400 : 200);
    opts.sealed = sim_chance(dice, opts.fabric != SIM_FABRIC_NONE ? 400 : 200);
    /* The microsecond stamp wraps at some time during the run. */
    opts.start_ns = (UINT64_C(1) << 32) * RMC_US - sim_random(dice, 300 * RMC_MS);
    opts.faults.delay_ns = ONE_OF(dice, 10, 50, 500) * RMC_US;
    /* A budget that a few small rings use up slows streams, so a storm has none. */
    if (!storm && opts.seed % 4 == 3) {
        opts.config = opts.seed % 8 == 3 ? "\"stream_memory\": 16384" : "\"stream_memory\": 200000";
        opts.small_budget = true;
        opts.bound_delay = false;
    }
    /* The bounds on time hold only on a good network. */
    if (!storm || sim_chance(dice, 250)) {
        run_draw_network(dice, &opts.faults);
        if (sim_chance(dice, 250))
            opts.faults.delay_ns = 10 * RMC_MS;
    }
    opts.faults.no_refusals = sim_chance(dice, 150);
    return sim_create(&opts);
}

static run_t *create_run(sim_opts_t opts)
{
    sim_t dice = {.random = ~opts.seed};
    run_t plan = {.kind = ONE_OF(&dice, RUN_CALM, RUN_MIXED, RUN_STORM), .timer.fire = on_timer};

    plan.slot_count = draw_slot_count(&dice, plan.kind, opts.tree);
    sim_t *sim = create_world(&dice, opts, &plan);
    run_t *run = sim_allocate(sim, sizeof *run);

    *run = plan;
    run->sim = sim;
    run->channel_count = 1 + sim_random(sim, SIM_CHANNELS);
    run->actions_left = 20 + sim_random(sim, ACTIONS_MAX);
    run->pace_ns = ONE_OF(sim, 30, 300, 3000) * RMC_US;
    /* Streams leave a broken fabric after more than a second. */
    if (opts.fabric != SIM_FABRIC_NONE)
        run->pace_ns *= 20;
    run->enabled = sim_random(sim, UINT32_MAX);
    run->last_is_guest = sim_chance(sim, 200);
    run->unusual_options = sim_chance(sim, 500);
    run->listed_hosts = sim_chance(sim, 200) ? 1 + sim_random(sim, sim->opts.hosts) : 0;
    for (size_t i = 0; i < RMC_COUNT(run->steady_senders); i++)
        run->steady_senders[i] = sim_random(sim, run->slot_count);
    if (run->kind == RUN_STORM) {
        /* Fewer other faults leave fewer excuses. */
        run->enabled &= sim_random(sim, UINT32_MAX);
        run->channel_count = rmc_max(run->channel_count, 2U);
    }
    return run;
}

/* A job whose lists differ starts small, and grows. */
static void start_job(run_t *run)
{
    sim_t *sim = run->sim;
    unsigned chance = run->kind == RUN_STORM ? 950 : 800;

    for (unsigned slot = 0; slot < run->slot_count; slot++) {
        bool unlisted = run->listed_hosts != 0 && slot >= run->listed_hosts;
        if (sim_chance(sim, unlisted ? 300 : chance))
            run_start_player(run, slot, 0);
    }
}

static sim_t *run_seed(sim_opts_t opts)
{
    run_t *run = create_run(opts);
    sim_t *sim = run->sim;

    if (sim->tracing)
        fprintf(stderr, "%u hosts, dead_after %u ms, loss %u in 1000, delay %.2f ms%s\n",
                sim->opts.hosts, sim->opts.dead_after_ms, sim->faults.loss,
                (double)sim->faults.delay_ns / RMC_MS,
                sim->opts.unicast_only ? ", no multicast" : "");
    if (opts.two_networks && sim->opts.hosts > 1)
        run_begin_rewiring(run);
    start_job(run);
    if (run->kind == RUN_STORM)
        begin_storm(run);
    rmc_timer_arm(&sim->timers, &run->timer, sim->now_ns + ONE_OF(sim, 0, 100) * RMC_MS);
    while (run->actions_left > 0 && sim_step(sim, RMC_NEVER))
        continue;
    run->actions_left = 0;

    /* Dead nodes may take dead_after to be detected, or twice that if a new node meets their stale
     * packets. */
    uint64_t patience_ns = 2 * run_dead_after_ns(run) + 10 * RMC_SECOND;
    if (!sim_failed(sim))
        heal(run, patience_ns);
    sim_settle(sim, patience_ns);
    if (!sim_failed(sim))
        send_last_words(sim);
    sim_settle(sim, patience_ns);
    if (sim_chance(sim, 60))
        sim_idle(sim);
    sim_finish(sim);
    return sim;
}

sim_t *sim_random_run(uint64_t seed, bool tree)
{
    return run_seed((sim_opts_t){.seed = seed, .tree = tree});
}

sim_t *sim_random_run_on_fabric(uint64_t seed, bool tree)
{
    return run_seed((sim_opts_t){.seed = seed, .tree = tree, .fabric = SIM_FABRIC_AND_UDP});
}

sim_t *sim_random_run_on_two_networks(uint64_t seed, bool tree)
{
    return run_seed((sim_opts_t){.seed = seed, .tree = tree, .two_networks = true});
}
