/* A host that cannot hear, or is stopped, for longer than `dead_after` leaves the job and comes
 * back. No other node is evicted or reported as failed, and none misses a message. */
#include "fixture.h"

#include <stdio.h>

#define DEAD_AFTER_MS 10000U
#define FAULT_NS (14 * RMC_SECOND)

typedef void (*fault_fn)(sim_t *sim, unsigned host, uint64_t duration_ns);

static void make_deaf(sim_t *sim, unsigned host, uint64_t duration_ns)
{
    for (unsigned other = 0; other < sim->opts.hosts; other++) {
        if (other != host)
            sim_cut(sim, other, host, duration_ns);
    }
}

static void make_mute(sim_t *sim, unsigned host, uint64_t duration_ns)
{
    for (unsigned other = 0; other < sim->opts.hosts; other++) {
        if (other != host)
            sim_cut(sim, host, other, duration_ns);
    }
}

static void stop(sim_t *sim, unsigned host, uint64_t duration_ns)
{
    sim_stop(sim->processes[host], duration_ns);
}

static void check_healthy(const sim_t *sim, unsigned victim, const char *job)
{
    const sim_stream_t *stream = fixture_stream(sim);

    for (unsigned i = 0; i < sim->process_count; i++) {
        const sim_process_t *process = sim->processes[i];
        if (i == victim)
            continue;
        cr_assert_eq(fixture_events(process, RMC_EVENT_EVICTED), 0, "%s: p%u is evicted", job, i);
        for (unsigned other = 0; other < sim->process_count; other++) {
            const sim_known_peer_t *known = &process->app->known_peers[other];
            cr_assert(other == i || (known->member && (other == victim || known->joins == 1)),
                      "%s: p%u has given up p%u", job, i, other);
        }
        cr_assert(i == 0 || victim == 0 || fixture_received(process, stream) == 400,
                  "%s: p%u lacks messages", job, i);
    }
}

static void run(sim_t *sim, fault_fn fault, unsigned victim, uint64_t duration_ns)
{
    char job[96];

    snprintf(job, sizeof job, "%u hosts, victim %u, %.1f s, seed %u", sim->opts.hosts, victim,
             (double)duration_ns / RMC_SECOND, (unsigned)sim->opts.seed);
    sim_run_for(sim, 3 * RMC_SECOND + sim_random(sim, RMC_SECOND));
    fault(sim, victim, duration_ns);
    for (int i = 0; i < 400; i++) {
        if (victim != 0 || fault != stop)
            sim_send(fixture_stream(sim), 1, 0, 20);
        sim_run_for(sim, 50 * RMC_MS);
    }
    fixture_settle(sim, 30 * RMC_SECOND);
    sim_run_for(sim, 15 * RMC_SECOND);
    check_healthy(sim, victim, job);
    fixture_end(sim);
}

/* The victim is the sender and the overlay's root, a relay, or a leaf. The short faults end just as
 * the first links are being given up. */
static void run_all(fault_fn fault, fixture_shape_t shape)
{
    const uint64_t durations_ns[] = {FAULT_NS, 9800 * RMC_MS, 10200 * RMC_MS};

    for (unsigned i = 0; i < 18; i++) {
        sim_opts_t opts = {.seed = i, .dead_after_ms = DEAD_AFTER_MS, .unicast_only = i % 2};
        /* Twenty hosts are a large job, and take a fraction of the time of the fixture's forty. */
        opts.hosts = shape == FIXTURE_LARGE ? 20 : 0;
        sim_t *sim = shape == FIXTURE_LARGE ? fixture_start(&opts, opts.hosts)
                                            : fixture_start_shape(shape, opts);
        const unsigned victims[] = {0, 1, sim->process_count - 1};
        run(sim, fault, victims[i % 3], durations_ns[i / 6]);
    }
}

Test(sick_hosts, a_deaf_host_hurts_no_other_at_depth_one)
{
    run_all(make_deaf, FIXTURE_FLAT);
}

Test(sick_hosts, a_deaf_host_hurts_no_other_at_depth_three)
{
    run_all(make_deaf, FIXTURE_DEEP);
}

Test(sick_hosts, a_deaf_host_hurts_no_other_in_a_large_job)
{
    run_all(make_deaf, FIXTURE_LARGE);
}

Test(sick_hosts, a_mute_host_hurts_no_other_at_depth_one)
{
    run_all(make_mute, FIXTURE_FLAT);
}

Test(sick_hosts, a_mute_host_hurts_no_other_at_depth_three)
{
    run_all(make_mute, FIXTURE_DEEP);
}

Test(sick_hosts, a_mute_host_hurts_no_other_in_a_large_job)
{
    run_all(make_mute, FIXTURE_LARGE);
}

Test(sick_hosts, a_stopped_node_hurts_no_other_at_depth_one)
{
    run_all(stop, FIXTURE_FLAT);
}

Test(sick_hosts, a_stopped_node_hurts_no_other_at_depth_three)
{
    run_all(stop, FIXTURE_DEEP);
}

Test(sick_hosts, a_stopped_node_hurts_no_other_in_a_large_job)
{
    run_all(stop, FIXTURE_LARGE);
}

/* The log holds all that the victim misses, so the sender need not wait for it. */
static void check_others_go_on(fault_fn fault, sim_opts_t opts)
{
    enum { COUNT = 250, LAG_MAX = 25 }; /* half a second's worth */
    const uint64_t interval_ns = 20 * RMC_MS;
    const unsigned victim = opts.hosts - 1;

    opts.dead_after_ms = DEAD_AFTER_MS;
    sim_t *sim = fixture_start(&opts, opts.hosts);
    sim_stream_t *stream = fixture_stream(sim);

    fault(sim, victim, COUNT * interval_ns / 2);
    for (uint64_t sent = 1; sent <= COUNT; sent++) {
        sim_send(stream, 1, 0, 200);
        sim_run_for(sim, interval_ns);
        for (unsigned i = 1; i < victim; i++)
            cr_assert_geq(fixture_received(sim->processes[i], stream) + LAG_MAX, sent,
                          "seed %u: p%u waits for the victim", (unsigned)opts.seed, i);
    }
    for (unsigned i = 1; i <= victim; i++)
        cr_assert_geq(fixture_received(sim->processes[i], stream) + 5, COUNT);
    fixture_settle(sim, 5 * RMC_SECOND);
    cr_assert_eq(fixture_received(sim->processes[victim], stream), COUNT);
    fixture_end(sim);
}

Test(sick_hosts, a_silent_receiver_holds_up_no_other_and_catches_up_without_loss)
{
    const fault_fn faults[] = {make_deaf, make_mute, stop};

    for (unsigned i = 0; i < 12; i++)
        check_others_go_on(
            faults[i % 3],
            (sim_opts_t){.seed = i, .hosts = 5, .unicast_only = i % 2, .faults.loss = i / 6 * 20});
}
