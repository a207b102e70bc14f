#include "fixture.h"

#include "inspect.h"
#include "runtime/node.h"

/* Half of the first process's packets linger for up to half a second. */
static uint64_t linger(const sim_packet_t *packet, void *arg)
{
    sim_t *sim = arg;
    return packet->from->index == 0 && sim_chance(sim, 500) ? sim_random(sim, 500 * RMC_MS) : 0;
}

Test(members, a_restart_with_the_same_rank_and_port_is_heard_among_the_old_packets)
{
    for (uint64_t seed = 0; seed < 20; seed++) {
        sim_t *sim = sim_create(&(sim_opts_t){.hosts = 3, .seed = seed, .faults.duplication = 500});
        sim->script = linger;
        sim->script_arg = sim;
        sim_process_t *old = fixture_join(sim, 0, 0, RMC_XMIT);
        sim_process_t *receivers[] = {fixture_join(sim, 1, 1, RMC_RECV),
                                      fixture_join(sim, 2, 2, RMC_RECV)};
        fixture_settle(sim, 2 * RMC_SECOND);

        sim_send(old->app->streams[0], 200, 0, 1000);
        sim_run_for(sim, 5 * RMC_MS);
        sim_crash(old);
        sim_process_t *new = fixture_join(sim, 0, 0, RMC_XMIT);
        cr_assert_eq(new->network.address.port, old->network.address.port);
        for (int i = 0; i < 60; i++) {
            sim_send(new->app->streams[0], 5, 0, 1000);
            sim_run_for(sim, 10 * RMC_MS);
        }
        cr_assert_eq(sim_drain(new->app->streams[0], 100), 0);

        for (int i = 0; i < 2; i++) {
            cr_assert_eq(fixture_received(receivers[i], new->app->streams[0]), 300);
            cr_assert_eq(fixture_events(receivers[i], RMC_EVENT_FAILED), 1);
        }
        fixture_end(sim);
    }
}

static void ignore(const rmc_event_t *event, void *arg)
{
    (void)event;
    (void)arg;
}

Test(members, the_older_of_two_claims_to_a_rank_wins_when_they_meet_late)
{
    for (uint64_t seed = 0; seed < 40; seed++) {
        sim_t *sim = sim_create(&(sim_opts_t){.hosts = 2, .seed = seed});
        uint64_t lead_ns = seed % 2 * 50 * RMC_MS;

        sim_cut(sim, 0, 1, 2 * RMC_SECOND);
        sim_cut(sim, 1, 0, 2 * RMC_SECOND);
        sim_process_t *older = sim_spawn(sim, 0, 0, ignore, 0);
        sim_run_for(sim, lead_ns);
        sim_process_t *younger = sim_spawn(sim, 1, 0, ignore, 0);
        sim_run_for(sim, 6 * RMC_SECOND);

        cr_assert_eq(rmc_context_fatal(rmc_node_context(older->node)) +
                         rmc_context_fatal(rmc_node_context(younger->node)),
                     RMC_ERANK);
        cr_assert(lead_ns == 0 || rmc_context_fatal(rmc_node_context(older->node)) == 0);
        sim_destroy(sim);
    }
}

/* Returns whether the joiner had become ready. */
static bool kill_joiner_after(unsigned steps, unsigned host)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 3}, 2);
    sim_stream_t *stream = fixture_stream(sim);

    sim_send(stream, 150, 1000, 1000);
    sim_process_t *joiner = fixture_join(sim, host, 2, RMC_BIDIR);
    sim_send(joiner->app->streams[0], 3, 100, 100);
    for (unsigned i = 0; i < steps; i++)
        sim_step(sim, RMC_NEVER);
    bool ready = joiner->app->subscribers[0]->ready_tick != SIM_NOT_YET;
    sim_crash(joiner);

    /* Its rank is free within 1.5 s, and no stale member holds the sender up. */
    fixture_settle(sim, 1500 * RMC_MS);
    sim_process_t *heir = fixture_join(sim, host, 2, RMC_RECV);
    fixture_settle(sim, RMC_SECOND);
    sim_send(stream, 100, 1000, 1000);
    fixture_settle(sim, 100 * RMC_MS);
    cr_assert_eq(fixture_received(sim->processes[1], stream), 250);
    cr_assert_eq(fixture_received(heir, stream), 100);
    fixture_end(sim);
    return ready;
}

Test(members, a_joiner_killed_at_any_step_leaves_no_stale_member)
{
    for (unsigned host = 0; host < 3; host++) {
        unsigned steps = 0;
        while (!kill_joiner_after(steps, host))
            steps++;
        cr_assert_gt(steps, 10);
    }
}

Test(members, restarts_in_a_loop_do_not_disturb_large_messages)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 3, .faults = {.loss = 20, .byte_ns = 8}}, 2);
    sim_stream_t *stream = fixture_stream(sim);
    uint64_t overheard = 0;

    for (unsigned i = 0; i < 60; i++) {
        sim_process_t *restless = fixture_join(sim, i / 20, 2, RMC_BIDIR);
        sim_send(restless->app->streams[0], 5, 70000, SIM_SIZE_MAX);
        sim_send(stream, 5, 70000, SIM_SIZE_MAX);
        sim_run_for(sim, sim_random(sim, 60 * RMC_MS));
        overheard += fixture_received(restless, stream);
        sim_crash(restless);
    }
    fixture_settle(sim, 2 * RMC_SECOND);

    cr_assert_gt(overheard, 0);
    cr_assert_gt(stream->count, 60);
    cr_assert_eq(fixture_received(sim->processes[1], stream), stream->count);
    fixture_end(sim);
}

/* Rank 2 is cut off while the sender tries to send all the time. */
static sim_t *run_partition(uint64_t duration_ns)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 3}, 3);

    for (unsigned host = 0; host < 2; host++) {
        sim_cut(sim, host, 2, duration_ns);
        sim_cut(sim, 2, host, duration_ns);
    }
    for (uint64_t end_ns = sim->now_ns + duration_ns + 5 * RMC_SECOND; sim->now_ns < end_ns;) {
        sim_send(fixture_stream(sim), 10, 1000, 1000);
        sim_run_for(sim, 500 * RMC_MS);
    }
    fixture_settle(sim, RMC_SECOND);
    cr_assert_eq(fixture_received(sim->processes[1], fixture_stream(sim)),
                 fixture_stream(sim)->count);
    return sim;
}

Test(members, a_short_partition_loses_nothing)
{
    sim_t *sim = run_partition(5 * RMC_SECOND);

    cr_assert_eq(fixture_received(sim->processes[2], fixture_stream(sim)),
                 fixture_stream(sim)->count);
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_UNREACHABLE), 1);
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_REACHABLE), 1);
    fixture_end(sim);
}

Test(members, a_long_partition_ends_in_an_exact_loss_event_and_recovery)
{
    sim_t *sim = run_partition(30 * RMC_SECOND);
    const sim_process_t *isolated = sim->processes[2];
    const sim_loss_t *loss = isolated->app->subscribers[0]->losses;
    uint64_t received = fixture_received(isolated, fixture_stream(sim));

    cr_assert(received > 0 && loss != NULL && loss->first_seq == 0);
    cr_assert_eq(loss->last_seq + 1 + received, fixture_stream(sim)->count);
    cr_assert_eq(fixture_events(isolated, RMC_EVENT_EVICTED), 1);
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_EVICTED), 0);
    fixture_end(sim);
}

Test(members, a_program_that_computes_for_a_minute_stays_alive)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2, .faults.loss = 100}, 2);

    sim_keep_away(sim->processes[1], 60 * RMC_SECOND);
    sim_send(fixture_stream(sim), 200, 1000, 1000);
    fixture_settle(sim, 70 * RMC_SECOND);

    cr_assert_eq(fixture_received(sim->processes[1], fixture_stream(sim)), 200);
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_UNREACHABLE), 0);
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_STALLED), 1);
    fixture_end(sim);
}

Test(members, a_job_that_is_suspended_as_a_whole_goes_on)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 3}, 3);

    for (unsigned i = 0; i < 3; i++)
        sim_stop(sim->processes[i], 60 * RMC_SECOND + i * RMC_MS);
    sim_run_for(sim, 61 * RMC_SECOND);

    for (unsigned i = 0; i < 3; i++)
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_FAILED), 0);
    fixture_end(sim);
}

/* A paused neighbour is dropped, and the sender goes round its log again. After a reset the sender
 * rejoins, and keeps for the neighbour all that it sends from then on. */
static void overrun_neighbour(bool by_eviction)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 1}, 2);
    sim_stream_t *stream = fixture_stream(sim);
    sim_process_t *neighbour = sim->processes[1];

    sim_pause(neighbour->app->subscribers[0]);
    sim_send(stream, 100, 2040, 2040);
    uint64_t mapped = stream->count;
    if (by_eviction) {
        sim_evict(stream, 1);
    } else {
        stream->process->starved = true;
        sim_enter(stream->process);
        rmc_node_lock(stream->process->node);
        rmc_link_reset(inspect_link(stream->process->node, 1), "the test says so");
        rmc_node_unlock(stream->process->node);
        sim_leave(stream->process);
    }
    sim_run_for(sim, RMC_MS);
    cr_assert_eq(stream->count, by_eviction ? 100 : 2 * mapped);
    sim_receive(neighbour->app->subscribers[0]);
    fixture_settle(sim, 5 * RMC_SECOND);

    cr_assert_eq(fixture_received(neighbour, stream), by_eviction ? mapped : 100);
    fixture_end(sim);
}

Test(members, a_neighbour_that_was_dropped_still_reads_what_it_had_mapped)
{
    overrun_neighbour(true);
    overrun_neighbour(false);
}

/* Returns whether the newcomer made that many allocations. */
static bool fail_allocation(unsigned number)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2}, 2);
    sim_process_t *newcomer = sim_start(sim, 0, 2, number);
    bool failed = newcomer == NULL;

    if (newcomer != NULL) {
        fixture_open(newcomer, 0, RMC_BIDIR);
        sim_stream_t *stream = newcomer->app->streams[0];
        if (newcomer->app->subscribers[0] != NULL)
            sim_receive(newcomer->app->subscribers[0]); /* in case the first try failed */
        fixture_settle(sim, 5 * RMC_SECOND);
        sim_send(fixture_stream(sim), 3, 0, 100000);
        if (stream != NULL)
            sim_send(stream, 3, 0, 100000);
        fixture_settle(sim, 5 * RMC_SECOND);
        sim_quit(newcomer, 1000);
        failed = newcomer->starved;
    }
    fixture_settle(sim, 5 * RMC_SECOND);
    fixture_end(sim);
    return failed;
}

Test(members, each_allocation_of_a_whole_life_may_fail)
{
    unsigned number = 1;
    while (fail_allocation(number))
        number++;
    cr_assert_gt(number, 50);
}

Test(members, a_root_that_has_long_been_idle_reports_its_only_neighbour_at_once)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 1});
    sim_process_t *root = sim_start(sim, 0, 0, 0);

    sim_run_for(sim, RMC_SECOND);
    sim_process_t *victim = sim_start(sim, 0, 1, 0);
    sim_run_for(sim, 10 * RMC_SECOND);
    sim_kill(victim);
    sim_run_for(sim, 10 * RMC_MS);
    cr_assert_eq(root->app->events[RMC_EVENT_FAILED], 1);
    fixture_end(sim);
}

Test(members, a_retirement_on_the_smaller_side_of_a_partition_outlasts_the_merge)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 3}, 3);
    sim_process_t *apart = sim->processes[2];

    sim_enter(sim->processes[0]);
    cr_assert_eq(rmc_node_grow(sim->processes[0]->node, 5), 0);
    sim_leave(sim->processes[0]);
    sim_run_for(sim, RMC_SECOND);
    for (unsigned host = 0; host < 2; host++) {
        sim_cut(sim, host, 2, 5 * RMC_SECOND);
        sim_cut(sim, 2, host, 5 * RMC_SECOND);
    }
    sim_run_for(sim, 2 * RMC_SECOND);
    sim_enter(apart);
    cr_assert_eq(rmc_node_retire(apart->node, 4), 0);
    sim_leave(apart);
    sim_run_for(sim, 6 * RMC_SECOND);

    for (unsigned i = 0; i < 3; i++) {
        uint32_t rank = 0;
        cr_assert_eq(rmc_node_retired(sim->processes[i]->node, &rank, 1), 1);
        cr_assert_eq(rank, 4);
    }
    fixture_end(sim);
}

Test(members, a_node_that_is_stopped_during_its_search_founds_no_view_of_its_own)
{
    sim_t *sim = sim_create(
        &(sim_opts_t){.hosts = 2, .on_log = fixture_keep_trace, .log_level = RMC_LOG_DEBUG});
    sim_process_t *root = sim_start(sim, 0, 0, 0);

    sim_run_for(sim, RMC_SECOND);
    sim_process_t *late = sim_start(sim, 1, 1, 0);
    sim_run_for(sim, 5 * RMC_US);
    sim_stop(late, 5 * RMC_SECOND);
    sim_run_for(sim, 7 * RMC_SECOND);
    cr_assert_eq(fixture_count_in_trace(late, "acting as the root"), 0);
    cr_assert_eq(root->app->events[RMC_EVENT_JOINED], 1);
    fixture_end(sim);
}

Test(members, a_newcomer_is_the_detour_for_the_cut_link_that_its_join_must_cross)
{
    sim_t *sim = sim_create(
        &(sim_opts_t){.hosts = 3, .on_log = fixture_keep_trace, .log_level = RMC_LOG_DEBUG});
    sim_process_t *root = sim_start(sim, 0, 0, 0);
    sim_process_t *child = sim_start(sim, 1, 1, 0);

    sim_run_for(sim, 2 * RMC_SECOND);
    sim_cut(sim, 0, 1, 5 * RMC_SECOND);
    sim_cut(sim, 1, 0, 5 * RMC_SECOND);
    sim_cut(sim, 0, 2, 20 * RMC_MS);
    sim_start(sim, 2, 2, 0);
    sim_run_for(sim, 3 * RMC_SECOND);
    cr_assert_eq(fixture_count_in_trace(child, "acting as the root"), 0);
    cr_assert_eq(root->app->events[RMC_EVENT_JOINED], 2);
    fixture_end(sim);
}

/* The last rank's holder, or in a job of two the root, is cut off or stopped, and replaced. */
static void replace_and_bring_back(unsigned ranks, bool is_stopped, uint64_t outage_ns,
                                   bool unicast_only)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 4, .unicast_only = unicast_only}, ranks);
    unsigned rank = ranks == 2 ? 0 : ranks - 1;
    sim_process_t *old = sim->processes[rank];

    if (is_stopped)
        sim_stop(old, outage_ns);
    for (unsigned host = 0; host < 4 && !is_stopped; host++) {
        if (host != rank) {
            sim_cut(sim, host, rank, outage_ns);
            sim_cut(sim, rank, host, outage_ns);
        }
    }
    sim_run_for(sim, outage_ns - 3 * RMC_SECOND);
    sim_process_t *successor = fixture_join(sim, 3, rank, RMC_RECV);
    sim_run_for(sim, 8 * RMC_SECOND);
    cr_assert(old->lost_rank && !successor->lost_rank, "%u ranks, stopped %d, unicast %d", ranks,
              is_stopped, unicast_only);
    fixture_end(sim);
}

Test(members, a_replaced_node_that_returns_leaves_the_rank_to_its_successor)
{
    for (unsigned run = 0; run < 4; run++) {
        replace_and_bring_back(3, run & 1, 4 * RMC_SECOND, run & 2);
        replace_and_bring_back(3, run & 1, 60 * RMC_SECOND, run & 2);
        replace_and_bring_back(2, run & 1, 60 * RMC_SECOND, run & 2);
    }
}
