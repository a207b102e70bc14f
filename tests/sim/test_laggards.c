/* In a job with relays, a stall, an eviction and a drain name the laggard and no other receiver. */
#include "steady.h"

#include "inspect.h"

#define HOSTS 24U
#define LOG_SIZE (64 * RMC_KIB)
#define FAULT_NS (4 * RMC_SECOND)

/* Every mix of multicast or copies, a leaf or a relay, and a paused or a stopped laggard. */
enum { CASES = 8 };

static bool is_stopped(unsigned which)
{
    return which / 4 == 1;
}

static sim_t *start(unsigned which, unsigned evict_after_ms)
{
    sim_opts_t opts = {.seed = which, .hosts = HOSTS, .tree = true, .unicast_only = which % 2};
    return steady_start(opts, LOG_SIZE, evict_after_ms);
}

static sim_process_t *hold_one_up(const sim_t *sim, unsigned which)
{
    sim_process_t *laggard = which / 2 % 2 ? steady_busiest_relay(sim) : steady_relayed_leaf(sim);

    if (is_stopped(which))
        sim_stop(laggard, FAULT_NS);
    else
        sim_pause(laggard->app->subscribers[0]);
    return laggard;
}

static void release(sim_process_t *laggard, unsigned which)
{
    if (!is_stopped(which))
        sim_receive(laggard->app->subscribers[0]);
    fixture_settle(laggard->sim, 10 * RMC_SECOND);
}

static void expect_one_stall(const sim_process_t *laggard, unsigned which)
{
    const sim_process_t *sender = laggard->sim->processes[0];

    cr_expect_eq(fixture_events(sender, RMC_EVENT_STALLED), 1, "case %u: %u stalls", which,
                 fixture_events(sender, RMC_EVENT_STALLED));
    cr_expect_eq(sender->app->last_peer[RMC_EVENT_STALLED], laggard->rank, "case %u", which);
}

static void check_stall(uint64_t count, size_t size)
{
    for (unsigned which = 0; which < CASES; which++) {
        sim_t *sim = start(which, 0);
        sim_process_t *laggard = hold_one_up(sim, which);

        sim_send(fixture_stream(sim), count, size, size);
        sim_run_for(sim, FAULT_NS - RMC_SECOND);
        expect_one_stall(laggard, which);
        release(laggard, which);
        expect_one_stall(laggard, which);
        steady_expect_all(sim, NULL);
        fixture_end(sim);
    }
}

Test(laggards, a_stall_names_only_the_laggard)
{
    check_stall(200, 1000);
}

Test(laggards, a_stall_names_only_the_laggard_during_a_message_longer_than_the_log)
{
    check_stall(2, 3 * LOG_SIZE);
}

/* The others cannot consume the message either, as its end has yet to be sent. */
Test(laggards, a_drain_that_waits_for_a_long_message_stalls_only_on_the_laggard)
{
    for (unsigned which = 0; which < CASES; which++) {
        sim_t *sim = start(which, 0);
        sim_process_t *laggard = hold_one_up(sim, which);

        sim_send(fixture_stream(sim), 1, 3 * LOG_SIZE, 3 * LOG_SIZE);
        sim_drain_later(fixture_stream(sim));
        sim_run_for(sim, FAULT_NS - RMC_SECOND);
        release(laggard, which);
        expect_one_stall(laggard, which);
        steady_expect_all(sim, NULL);
        fixture_end(sim);
    }
}

static void check_eviction(uint64_t count, size_t size)
{
    for (unsigned which = 0; which < CASES; which++) {
        sim_t *sim = start(which, 500);
        sim_stream_t *stream = fixture_stream(sim);

        /* Choosing the laggard fails the test unless the stream has relays. */
        sim_process_t *laggard = hold_one_up(sim, which);
        sim_send(stream, count, size, size);
        sim_run_for(sim, 2 * RMC_SECOND);
        cr_assert_eq(stream->count, 1 + count, "case %u: the sender is held up", which);
        steady_expect_all(sim, laggard);
        expect_one_stall(laggard, which);

        release(laggard, which);
        sim_run_for(sim, FAULT_NS);
        fixture_flow(sim, 1);
        steady_expect_all(sim, laggard);
        cr_expect_gt(fixture_events(laggard, RMC_EVENT_LOSS), 0, "case %u", which);
        cr_expect(sim_was_delivered(laggard->app->subscribers[0], stream, stream->count - 1),
                  "case %u: the laggard does not come back", which);
        fixture_end(sim);
    }
}

Test(laggards, evict_after_uses_relays_and_evicts_only_the_laggard)
{
    check_eviction(200, 1000);
}

Test(laggards, evict_after_evicts_only_the_laggard_during_a_message_longer_than_the_log)
{
    check_eviction(2, 3 * LOG_SIZE);
}

static void check_drain(int timeout_ms)
{
    for (unsigned which = 0; which < CASES; which++) {
        sim_t *sim = start(which, 0);
        sim_stream_t *stream = fixture_stream(sim);
        sim_process_t *laggard = hold_one_up(sim, which);
        rmc_name_t missed[HOSTS];

        sim_send(stream, 10, 1000, 1000);
        cr_assert_eq(sim_drain(stream, timeout_ms), RMC_EPARTIAL);
        steady_expect_all(sim, laggard);
        sim_enter(stream->process);
        int count = rmc_channel_missed(stream->handle, missed, HOSTS);
        sim_leave(stream->process);
        cr_expect(count == 1 && missed[0].rank == laggard->rank, "case %u: %d are named", which,
                  count);
        release(laggard, which);
        steady_expect_all(sim, NULL);
        fixture_end(sim);
    }
}

Test(laggards, a_drain_that_times_out_names_only_the_receiver_that_is_short)
{
    check_drain(2000);
}

Test(laggards, a_drain_that_times_out_before_a_stall_names_only_the_receiver_that_is_short)
{
    check_drain(500);
}

Test(laggards, a_short_drain_names_only_the_receiver_that_is_short)
{
    check_drain(50);
}

Test(laggards, a_neighbour_that_is_evicted_before_it_has_a_link_reads_no_overwritten_bytes)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 1}, 3);
    sim_process_t *laggard = sim->processes[2];
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    sim_stop(laggard, FAULT_NS);
    sim_process_t *sender = sim_start(sim, 0, 3, 0);
    opts.log_size = 16 * RMC_KIB;
    opts.evict_after_ms = 40;
    sim_open(sender, 0, RMC_XMIT, &opts);
    sim_run_for(sim, FAULT_NS - RMC_SECOND);
    sim_send(sender->app->streams[0], 43, 2040, 2040);
    fixture_settle(sim, 2 * FAULT_NS);

    cr_assert_eq(fixture_received(laggard, sender->app->streams[0]), 0);
    cr_assert_gt(fixture_events(laggard, RMC_EVENT_LOSS), 0);
    fixture_end(sim);
}
