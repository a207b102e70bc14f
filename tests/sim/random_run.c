#include "random_run.h"

#include "promises.h"

#define SLOTS_MAX 16
#define MESH_SLOTS_MAX 6
#define ACTIONS_MAX 160

typedef struct run {
    sim_t *sim;
    rmc_timer_t timer;
    sim_process_t *processes[SLOTS_MAX]; /* by rank; NULL while nobody is there */
    unsigned slot_count;
    unsigned channel_count;
    unsigned actions_left;
    uint64_t pace_ns;
    uint32_t enabled; /* which of the actions this seed uses */
    bool last_is_guest;
    bool unusual_options; /* channels have unusual options */
} run_t;

/* The process and channel that an action applies to. */
typedef struct pick {
    unsigned slot;
    sim_process_t *process;
    unsigned channel;
    sim_stream_t *stream;
    sim_subscriber_t *subscriber;
} pick_t;

static uint64_t dead_after_ns(const sim_t *sim)
{
    return sim->opts.dead_after_ms * RMC_MS;
}

static unsigned ranked_slots(const run_t *run)
{
    return run->slot_count - run->last_is_guest;
}

/* A process can wait in a call only if no other is doing so: they share one stack. */
static int draw_timeout_ms(sim_t *sim)
{
    return sim->nested ? 0 : (int)ONE_OF(sim, 0, 1, 50, 400);
}

static uint64_t draw_outage_ns(sim_t *sim)
{
    uint64_t long_ns = dead_after_ns(sim) / 4 * (3 + sim_random(sim, 3));
    return sim_chance(sim, 150) ? long_ns : sim_random(sim, ONE_OF(sim, 5, 50, 500) * RMC_MS);
}

static void draw_faults(sim_t *sim, sim_faults_t *faults)
{
    faults->loss = ONE_OF(sim, 0, 0, 10, 50, 100, 300);
    faults->duplication = ONE_OF(sim, 0, 0, 20, 200);
    faults->lateness = ONE_OF(sim, 0, 0, 20, 300);
    faults->late_ns = ONE_OF(sim, 100, 2000, 30000) * RMC_US;
    faults->blockage = ONE_OF(sim, 0, 0, 0, 50);
    faults->byte_ns = ONE_OF(sim, 0, 0, 1, 40);
    faults->queue_ns = ONE_OF(sim, 0, 2, 20) * RMC_MS;
}

static void open_channel(run_t *run, sim_process_t *process, unsigned channel)
{
    sim_t *sim = run->sim;
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    uint32_t expected = sim_random(sim, ranked_slots(run));
    unsigned oddness = run->unusual_options ? 200 : 0;

    opts.log_size = ONE_OF(sim, 16, 16, 64) * RMC_KIB;
    opts.hold_size = ONE_OF(sim, 1, 32) * RMC_KIB;
    opts.self_delivery = sim_chance(sim, 200);
    opts.observer = sim_chance(sim, oddness);
    opts.replay = sim_chance(sim, oddness);
    opts.history_size = sim_chance(sim, oddness) ? 4 * RMC_KIB : 0;
    opts.evict_after_ms = sim_chance(sim, oddness) ? ONE_OF(sim, 5, 40) : 0;
    opts.expect = &expected;
    opts.expect_count = sim_chance(sim, oddness);
    sim_open(process, channel, ONE_OF(sim, RMC_XMIT, RMC_RECV, RMC_RECV, RMC_BIDIR), &opts);

    sim_app_t *app = process->app;
    if (app->streams[channel] != NULL)
        app->streams[channel]->varied = true;
    if (app->subscribers[channel] != NULL) {
        app->subscribers[channel]->one_shot = sim_chance(sim, 300);
        app->subscribers[channel]->delay_chance = ONE_OF(sim, 0, 0, 16, 100);
        if (sim_chance(sim, 900))
            sim_receive(app->subscribers[channel]);
    }
}

static void start_player(run_t *run, unsigned slot, unsigned fail_countdown)
{
    sim_t *sim = run->sim;
    unsigned host =
        sim_chance(sim, 800) ? slot % sim->opts.hosts : sim_random(sim, sim->opts.hosts);
    uint32_t rank = slot < ranked_slots(run) ? slot : RMC_RANK_NONE;

    sim->max_message_size = run->unusual_options && sim_chance(sim, 100) ? 5000 : SIM_SIZE_MAX;
    run->processes[slot] = sim_start(sim, host, rank, fail_countdown);
    for (unsigned i = 0; i < run->channel_count && run->processes[slot] != NULL; i++) {
        if (sim_chance(sim, 800))
            open_channel(run, run->processes[slot], i);
    }
}

static void send_some(sim_t *sim, sim_stream_t *stream)
{
    /* Records that divide the log lie where older ones did, so a reader that has been overrun finds
     * valid headers and delivers the wrong bytes. */
    if (sim_chance(sim, 100)) {
        sim_send(stream, 1 + sim_random(sim, 40), 2040, 2040);
        return;
    }

    size_t most_size = ONE_OF(sim, 0, 16, 100, 100, 1500, 1500, 9000, 70000);
    uint64_t most_count = rmc_clamp(30000 / (most_size + 1), 1, ONE_OF(sim, 1, 8, 100));
    sim_send(stream, 1 + sim_random(sim, most_count), 0, most_size);
}

static void act_send(run_t *run, const pick_t *pick)
{
    if (pick->stream != NULL)
        send_some(run->sim, pick->stream);
}

static void act_listen(run_t *run, const pick_t *pick)
{
    (void)run;
    if (pick->subscriber != NULL)
        sim_receive(pick->subscriber);
}

static void act_open(run_t *run, const pick_t *pick)
{
    if (pick->stream == NULL && pick->subscriber == NULL)
        open_channel(run, pick->process, pick->channel);
}

static void act_close(run_t *run, const pick_t *pick)
{
    sim_close(pick->process, pick->channel, draw_timeout_ms(run->sim));
    if (sim_chance(run->sim, 500))
        open_channel(run, pick->process, pick->channel);
}

static void act_direct(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    rmc_name_t to = {.rank = sim_random(sim, rmc_min(ranked_slots(run), SIM_TARGETS))};
    const sim_process_t *target = run->processes[to.rank];
    sim_stream_t *stream = pick->process->app->streams[SIM_DIRECT + to.rank];

    if (stream != NULL && stream->closing) {
        sim_close(pick->process, SIM_DIRECT + to.rank, 0);
        return;
    }
    if (target != NULL && !target->closing && sim_chance(sim, 500))
        to = rmc_node_name(target->node);
    if (stream == NULL && (stream = sim_open_direct(pick->process, &to)) == NULL)
        return;
    stream->varied = true;
    send_some(sim, stream);
}

static void act_drain(run_t *run, const pick_t *pick)
{
    if (pick->stream != NULL && sim_chance(run->sim, 500))
        sim_drain(pick->stream, draw_timeout_ms(run->sim));
    else if (pick->stream != NULL)
        sim_drain_later(pick->stream);
}

static void act_pause(run_t *run, const pick_t *pick)
{
    (void)run;
    if (pick->subscriber != NULL)
        sim_pause(pick->subscriber);
}

static void act_evict(run_t *run, const pick_t *pick)
{
    if (pick->stream != NULL)
        sim_evict(pick->stream, sim_random(run->sim, ranked_slots(run)));
}

static void act_crash(run_t *run, const pick_t *pick)
{
    sim_crash(pick->process);
    run->processes[pick->slot] = NULL;
    if (sim_chance(run->sim, 500))
        start_player(run, pick->slot, 0);
}

static void act_quit(run_t *run, const pick_t *pick)
{
    sim_quit(pick->process, draw_timeout_ms(run->sim));
    run->processes[pick->slot] = NULL;
}

static void act_keep_away(run_t *run, const pick_t *pick)
{
    sim_keep_away(pick->process, draw_outage_ns(run->sim));
}

static void act_stop(run_t *run, const pick_t *pick)
{
    sim_stop(pick->process, draw_outage_ns(run->sim));
}

static void act_starve(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    if (sim_chance(sim, 500))
        pick->process->fail_countdown = 1 + sim_random(sim, 20);
    else
        pick->process->starved_until_ns = sim->now_ns + sim_random(sim, 20 * run->pace_ns);
}

/* Cuts the process's host off from one or all of the others, in one direction or both. */
static void act_cut(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    unsigned own = pick->process->host;
    unsigned others = ONE_OF(sim, UINT16_MAX, 1U << sim_random(sim, sim->opts.hosts));
    unsigned directions = ONE_OF(sim, RMC_XMIT, RMC_RECV, RMC_BIDIR);
    uint64_t duration_ns = draw_outage_ns(sim);

    sim_trace(pick->process, "is cut off from hosts %#x in direction %u for %.3f ms", others,
              directions, (double)duration_ns / RMC_MS);
    for (unsigned host = 0; host < sim->opts.hosts; host++) {
        if (host == own || !(others >> host & 1))
            continue;
        if (directions & RMC_XMIT)
            sim_cut(sim, own, host, duration_ns);
        if (directions & RMC_RECV)
            sim_cut(sim, host, own, duration_ns);
    }
}

static void act_faults(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    (void)pick;
    draw_faults(sim, &sim->faults);
    sim->faults.no_multicast = sim_chance(sim, 400);
    sim->faults.path_mtu = ONE_OF(sim, 0, 0, 0, 1280);
    sim->faults.black_hole = sim_chance(sim, 500);
}

/* Lets a long outage run its course while the job still has things to do. */
static void act_wait(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    (void)pick;
    rmc_timer_cancel(&sim->timers, &run->timer);
    rmc_timer_arm(&sim->timers, &run->timer, sim->now_ns + draw_outage_ns(sim));
}

/* Each seed leaves out about half of the optional actions, so that frequent actions do not mask
 * rare ones. */
static const struct {
    void (*act)(run_t *run, const pick_t *pick);
    unsigned weight;
    bool optional;
} actions[] = {
    {act_send, 40, false}, {act_listen, 15, false}, {act_open, 5, false}, {act_drain, 6, false},
    {act_direct, 8, true}, {act_close, 4, true},    {act_pause, 3, true}, {act_evict, 4, true},
    {act_crash, 2, true},  {act_quit, 1, true},     {act_stop, 1, true},  {act_keep_away, 2, true},
    {act_starve, 2, true}, {act_cut, 2, true},      {act_wait, 1, true},  {act_faults, 2, true},
};

static size_t draw_action(sim_t *sim)
{
    unsigned total = 0;
    size_t index = 0;

    for (size_t i = 0; i < RMC_COUNT(actions); i++)
        total += actions[i].weight;
    for (uint64_t left = sim_random(sim, total); left >= actions[index].weight; index++)
        left -= actions[index].weight;
    return index;
}

/* Such a fault is no outage: the job must work throughout. */
static void break_fabric(sim_process_t *process)
{
    sim_t *sim = process->sim;
    uint64_t until_ns = sim->now_ns + sim_random(sim, ONE_OF(sim, 100, 2000, 5000) * RMC_MS);
    unsigned directions = ONE_OF(sim, RMC_XMIT, RMC_RECV, RMC_BIDIR, 0);

    sim_trace(process, "has a fault of the fabric in direction %u", directions);
    if (directions & RMC_XMIT)
        process->fabric.mute_until_ns = until_ns;
    if (directions & RMC_RECV)
        process->fabric.deaf_until_ns = until_ns;
    process->fabric.cannot_pin = directions == 0;
}

static void on_timer(rmc_timer_t *timer)
{
    run_t *run = RMC_OWNER(timer, run_t, timer);
    sim_t *sim = run->sim;
    size_t index = draw_action(sim);
    pick_t pick = {.slot = sim_random(sim, run->slot_count),
                   .channel = sim_random(sim, run->channel_count)};

    if (run->actions_left == 0)
        return;
    run->actions_left--;
    rmc_timer_arm(&sim->timers, timer, sim->now_ns + sim_random(sim, 2 * run->pace_ns));

    pick.process = run->processes[pick.slot];
    if (sim->opts.fabric != SIM_FABRIC_NONE && pick.process != NULL && sim_chance(sim, 50))
        break_fabric(pick.process);
    if (pick.process == NULL) {
        if (sim_chance(sim, 400))
            start_player(run, pick.slot, sim_chance(sim, 30) ? 1 + sim_random(sim, 60) : 0);
    } else if (sim_is_free(pick.process) &&
               (!actions[index].optional || (run->enabled >> index & 1))) {
        pick.stream = pick.process->app->streams[pick.channel];
        pick.subscriber = pick.process->app->subscribers[pick.channel];
        actions[index].act(run, &pick);
    }
}

static uint64_t end_of_outages_ns(const run_t *run)
{
    const sim_t *sim = run->sim;
    uint64_t end_ns = sim->now_ns;

    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *process = sim->processes[i];
        if (process->alive)
            end_ns = rmc_max(end_ns, rmc_max(process->away_until_ns, process->stopped_until_ns));
        for (unsigned host = 0; host < sim->opts.hosts; host++)
            end_ns = rmc_max(end_ns, sim_route(sim, process->host, host).cut_until_ns);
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

/* Ends every outage and resumes every receiver. Packet loss and delay go on. */
static void heal(run_t *run)
{
    sim_t *sim = run->sim;

    make_prompt(sim);
    sim_run_for(sim, end_of_outages_ns(run) - sim->now_ns + 1);
    for (unsigned slot = 0; slot < run->slot_count; slot++) {
        if (run->processes[slot] == NULL)
            start_player(run, slot, 0);
    }
    make_prompt(sim);
    RMC_LIST_EACH (sim_stream_t, stream, &sim->streams, in_sim) {
        if (!stream->closing && stream->expected != RMC_RANK_NONE)
            meet_expectation(run, stream);
    }
    RMC_LIST_EACH (sim_subscriber_t, subscriber, &sim->subscribers, in_sim) {
        if (subscriber->end_tick == SIM_NOT_YET)
            sim_receive(subscriber);
    }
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

static sim_t *create_world(uint64_t seed, bool tree, sim_fabric_use_t fabric)
{
    sim_t dice = {.random = ~seed};
    sim_opts_t opts = {.seed = seed, .fabric = fabric};

    opts.hosts = tree ? ONE_OF(&dice, 2, 3, 5, 8, 12, 16) : ONE_OF(&dice, 1, 2, 2, 3, 3, 4);
    opts.tree = tree;
    opts.dead_after_ms = ONE_OF(&dice, 2000, 10000);
    opts.mtu = ONE_OF(&dice, 576, 1472, 1472, 8972);
    opts.receive_packets = ONE_OF(&dice, 8, 92, 1000);
    opts.unicast_only = sim_chance(&dice, 200);
    opts.sealed = sim_chance(&dice, fabric != SIM_FABRIC_NONE ? 400 : 100);
    /* The microsecond stamp wraps at some time during the run. */
    opts.start_ns = (UINT64_C(1) << 32) * RMC_US - sim_random(&dice, 300 * RMC_MS);
    draw_faults(&dice, &opts.faults);
    opts.faults.delay_ns = ONE_OF(&dice, 10, 50, 500, 10000) * RMC_US;
    opts.faults.no_refusals = sim_chance(&dice, 150);
    return sim_create(&opts);
}

static sim_t *run_seed(uint64_t seed, bool tree, sim_fabric_use_t fabric)
{
    sim_t *sim = create_world(seed, tree, fabric);
    run_t *run = sim_allocate(sim, sizeof *run);

    run->sim = sim;
    run->timer.fire = on_timer;
    run->slot_count = 2 + sim_random(sim, (tree ? SLOTS_MAX : MESH_SLOTS_MAX) - 2);
    run->channel_count = 1 + sim_random(sim, SIM_CHANNELS);
    run->actions_left = 20 + sim_random(sim, ACTIONS_MAX);
    run->pace_ns = ONE_OF(sim, 30, 300, 3000) * RMC_US;
    /* Streams leave a broken fabric after more than a second. */
    if (fabric != SIM_FABRIC_NONE)
        run->pace_ns *= 20;
    run->enabled = sim_random(sim, UINT32_MAX);
    run->last_is_guest = sim_chance(sim, 200);
    run->unusual_options = sim_chance(sim, 500);
    for (unsigned slot = 0; slot < run->slot_count; slot++) {
        if (sim_chance(sim, 800))
            start_player(run, slot, 0);
    }

    rmc_timer_arm(&sim->timers, &run->timer, sim->now_ns + ONE_OF(sim, 0, 100) * RMC_MS);
    while (run->actions_left > 0 && sim_step(sim, RMC_NEVER))
        continue;
    run->actions_left = 0;

    /* Dead nodes may take dead_after to be detected, or twice that if a new node meets their stale
     * packets. */
    uint64_t patience_ns = 2 * dead_after_ns(sim) + 10 * RMC_SECOND;
    if (!sim_failed(sim))
        heal(run);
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
    return run_seed(seed, tree, SIM_FABRIC_NONE);
}

sim_t *sim_random_run_on_fabric(uint64_t seed, bool tree)
{
    return run_seed(seed, tree, SIM_FABRIC_AND_UDP);
}
