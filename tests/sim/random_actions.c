#include "random_job.h"

/* The process and channel that an action applies to. */
typedef struct pick {
    unsigned slot;
    sim_process_t *process;
    unsigned channel;
    sim_stream_t *stream;
    sim_subscriber_t *subscriber;
} pick_t;

/* A process can wait in a call only if no other is doing so: they share one stack. */
static int draw_timeout_ms(sim_t *sim)
{
    return sim->nested ? 0 : (int)ONE_OF(sim, 0, 1, 50, 400);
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
        run_open_channel(run, pick->slot, pick->process, pick->channel);
}

static void act_close(run_t *run, const pick_t *pick)
{
    sim_close(pick->process, pick->channel, draw_timeout_ms(run->sim));
    if (sim_chance(run->sim, 500))
        run_open_channel(run, pick->slot, pick->process, pick->channel);
}

static void act_direct(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    rmc_name_t to = {.rank = sim_random(sim, rmc_min(run_ranked_slots(run), SIM_TARGETS))};
    const sim_process_t *target = run->processes[to.rank];
    sim_stream_t *stream = pick->process->app->streams[SIM_DIRECT + to.rank];

    if (stream != NULL && stream->closing) {
        sim_close(pick->process, SIM_DIRECT + to.rank, 0);
        return;
    }
    if (target != NULL && !target->closing && sim_chance(sim, 500))
        to = rmc_node_name(target->node);
    if (stream == NULL &&
        (!run_can_open(run) || (stream = sim_open_direct(pick->process, &to)) == NULL))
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
        sim_evict(pick->stream, sim_random(run->sim, run_ranked_slots(run)));
}

static void act_receive_one(run_t *run, const pick_t *pick)
{
    if (pick->subscriber != NULL)
        sim_receive_one(pick->subscriber, draw_timeout_ms(run->sim));
}

static void act_reserve(run_t *run, const pick_t *pick)
{
    if (pick->stream != NULL && pick->stream->reservation == NULL)
        sim_reserve(pick->stream, sim_random(run->sim, 4000));
}

static void act_disable(run_t *run, const pick_t *pick)
{
    (void)run;
    sim_disable(pick->process);
}

static void act_access(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    sim_process_t *target = run->processes[sim_random(sim, run->slot_count)];
    size_t size = 1 + sim_random(sim, ONE_OF(sim, 8, 2000, 40000));

    if (run_can_call(target) && target != pick->process)
        sim_access(pick->process, target, size, sim_chance(sim, 500));
}

static void act_snapshot(run_t *run, const pick_t *pick)
{
    const sim_process_t *target = run->processes[sim_random(run->sim, run->slot_count)];

    if (target != NULL && !target->closing)
        sim_snapshot(pick->process, target, ONE_OF(run->sim, 0, RMC_SNAPSHOT_PEERS));
}

static void act_crash(run_t *run, const pick_t *pick)
{
    if (!run_can_replace(run))
        return;
    sim_crash(pick->process);
    run->processes[pick->slot] = NULL;
    if (sim_chance(run->sim, 500))
        run_start_player(run, pick->slot, 0);
}

static void quit(run_t *run, unsigned slot, int timeout_ms)
{
    if (run_can_call(run->processes[slot]) && run_can_replace(run)) {
        sim_quit(run->processes[slot], timeout_ms);
        run->processes[slot] = NULL;
    }
}

static void act_quit(run_t *run, const pick_t *pick)
{
    quit(run, pick->slot, draw_timeout_ms(run->sim));
}

/* Every rank from the picked one on leaves at once, or joins at once. */
static void act_resize(run_t *run, const pick_t *pick)
{
    bool shrink = sim_chance(run->sim, 400);

    for (unsigned slot = pick->slot; slot < run->slot_count; slot++) {
        if (shrink)
            quit(run, slot, 0);
        else if (run->processes[slot] == NULL)
            run_start_player(run, slot, 0);
    }
}

/* Only ranks that no slot has are retired, since a node that starts undoes that. */
static void act_change_ranks(run_t *run, const pick_t *pick)
{
    rmc_node_t *node = pick->process->node;
    uint32_t spare = run->slot_count + sim_random(run->sim, 4);

    sim_enter(pick->process);
    int rc =
        spare < rmc_node_size(node) ? rmc_node_retire(node, spare) : rmc_node_grow(node, spare + 1);
    sim_leave(pick->process);
    sim_judge_call(pick->process, "a change of the ranks", rc);
}

static void act_keep_away(run_t *run, const pick_t *pick)
{
    sim_keep_away(pick->process, run_draw_outage_ns(run));
}

static void act_starve(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    if (sim_chance(sim, 500))
        pick->process->fail_countdown = 1 + sim_random(sim, 20);
    else
        pick->process->starved_until_ns = sim->now_ns + sim_random(sim, 20 * run->pace_ns);
}

static void act_rival(run_t *run, const pick_t *pick)
{
    run_start_rival(run, pick->slot);
}

static void act_host_fault(run_t *run, const pick_t *pick)
{
    if (run->kind != RUN_CALM)
        run_plan_fault(run, pick->slot, 0, run_draw_outage_ns(run));
}

static void act_change_network(run_t *run, const pick_t *pick)
{
    (void)pick;
    run_change_network(run);
}

/* Lets a long outage run its course while the job still has things to do. */
static void act_wait(run_t *run, const pick_t *pick)
{
    sim_t *sim = run->sim;
    (void)pick;
    rmc_timer_cancel(&sim->timers, &run->timer);
    rmc_timer_arm(&sim->timers, &run->timer, sim->now_ns + run_draw_outage_ns(run));
}

/* Each seed leaves out about half of the optional actions, so that frequent actions do not mask
 * rare ones. */
static const struct {
    void (*act)(run_t *run, const pick_t *pick);
    unsigned weight;
    bool optional;
} actions[] = {
    {act_send, 40, false},         {act_listen, 15, false},     {act_open, 5, false},
    {act_drain, 6, false},         {act_direct, 8, true},       {act_close, 4, true},
    {act_pause, 3, true},          {act_evict, 4, true},        {act_receive_one, 5, true},
    {act_reserve, 3, true},        {act_disable, 2, true},      {act_access, 2, true},
    {act_snapshot, 3, true},       {act_crash, 2, true},        {act_quit, 1, true},
    {act_resize, 1, true},         {act_rival, 1, true},        {act_keep_away, 2, true},
    {act_starve, 2, true},         {act_host_fault, 4, true},   {act_wait, 1, true},
    {act_change_network, 2, true}, {act_change_ranks, 2, true},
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

/* A storm's steady channel is mostly left alone, so that its log does not fill. */
static unsigned draw_channel(run_t *run)
{
    if (run->kind == RUN_STORM && sim_chance(run->sim, 950))
        return 1 + sim_random(run->sim, run->channel_count - 1);
    return sim_random(run->sim, run->channel_count);
}

void run_act(run_t *run)
{
    sim_t *sim = run->sim;
    size_t index = draw_action(sim);
    pick_t pick = {.slot = sim_random(sim, run->slot_count)};

    pick.channel = draw_channel(run);
    pick.process = run->processes[pick.slot];
    if (pick.process == NULL) {
        bool starve = sim_chance(sim, 30) && run_can_replace(run);
        if (sim_chance(sim, 400))
            run_start_player(run, pick.slot, starve ? 1 + sim_random(sim, 60) : 0);
        return;
    }
    if (sim->opts.fabric != SIM_FABRIC_NONE && sim_chance(sim, 50))
        run_break_fabric(pick.process);
    if (pick.process->app->disabled && sim_is_free(pick.process) && sim_chance(sim, 500))
        sim_enable(pick.process);
    if (!run_can_call(pick.process))
        return;

    pick.stream = pick.process->app->streams[pick.channel];
    pick.subscriber = pick.process->app->subscribers[pick.channel];
    if (pick.stream != NULL && pick.stream->reservation != NULL && sim_chance(sim, 500))
        sim_end_reservation(pick.stream, sim_chance(sim, 800));
    else if (!actions[index].optional || (run->enabled >> index & 1))
        actions[index].act(run, &pick);
}
