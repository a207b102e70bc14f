/* Faults of the network, a stopped root, and changes of size leave the healthy nodes one job, with
 * every message and no false event. */
#include "fixture.h"

#include "inspect.h"

#include <inttypes.h>

#define STEP_NS (50 * RMC_MS)

/* Rank 0 sends a message at every step. */
static void run_traffic(sim_t *sim, uint64_t duration_ns)
{
    for (uint64_t end_ns = sim->now_ns + duration_ns; sim->now_ns < end_ns && !sim_failed(sim);) {
        sim_send(fixture_stream(sim), 1, 0, 100);
        sim_run_for(sim, STEP_NS);
    }
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
}

static void expect_no_alarm(const sim_process_t *process)
{
    static const rmc_event_kind_t alarms[] = {
        RMC_EVENT_FAILED,      RMC_EVENT_EVICTED, RMC_EVENT_UNREACHABLE, RMC_EVENT_LOSS,
        RMC_EVENT_UNDELIVERED, RMC_EVENT_STALLED, RMC_EVENT_ERROR};

    for (size_t i = 0; i < RMC_COUNT(alarms); i++)
        cr_assert_eq(fixture_events(process, alarms[i]), 0, "seed %" PRIu64 ": p%u has had %s",
                     process->sim->opts.seed, process->index, rmc_event_name(alarms[i]));
}

/* The first `ranks` have been there from the start. */
static void expect_no_harm(sim_t *sim, unsigned ranks)
{
    const sim_stream_t *stream = fixture_stream(sim);

    fixture_settle(sim, 100 * RMC_MS);
    for (unsigned i = 0; i < sim->process_count; i++) {
        expect_no_alarm(sim->processes[i]);
        if (i > 0 && i < ranks)
            cr_assert_eq(fixture_received(sim->processes[i], stream), stream->count, "p%u", i);
    }
}

Test(one_job, a_firewall_that_rejects_for_a_tenth_of_a_second_kills_nobody)
{
    for (unsigned seed = 0; seed < 2 * FIXTURE_SHAPES; seed++) {
        sim_t *sim = fixture_start_shape(
            seed / 2, (sim_opts_t){.seed = seed, .unicast_only = seed % 2, .bound_delay = true});
        const unsigned victims[] = {0, 1, sim->process_count - 1};

        for (unsigned blip = 0; blip < 6; blip++) {
            run_traffic(sim, RMC_SECOND + sim_random(sim, RMC_SECOND));
            sim_reject(sim, victims[blip % 3], blip / 3, 100 * RMC_MS);
        }
        run_traffic(sim, 12 * RMC_SECOND);
        expect_no_harm(sim, sim->process_count);
        fixture_end(sim);
    }
}

static bool is_detoured(const sim_process_t *from, const sim_process_t *to)
{
    return rmc_link_is_detoured(inspect_link(from->node, to->rank));
}

/* The link is one of the overlay's, and carries rank 0's stream too unless `at_a_leaf`. */
static void cut_one_link(fixture_shape_t shape, sim_opts_t opts, bool at_a_leaf, bool both_ways)
{
    const uint64_t cut_ns = 12 * RMC_SECOND;
    sim_t *sim = fixture_start_shape(shape, opts);
    const sim_process_t *child = sim->processes[at_a_leaf ? sim->process_count - 1 : 1];
    const sim_process_t *parent = inspect_parent(child);

    run_traffic(sim, RMC_SECOND);
    sim_cut(sim, parent->host, child->host, cut_ns);
    if (both_ways)
        sim_cut(sim, child->host, parent->host, cut_ns);
    run_traffic(sim, cut_ns - RMC_SECOND);
    cr_assert(is_detoured(parent, child) && is_detoured(child, parent));
    expect_no_harm(sim, sim->process_count);

    run_traffic(sim, 4 * RMC_SECOND);
    cr_assert_not(is_detoured(parent, child) || is_detoured(child, parent));
    expect_no_harm(sim, sim->process_count);
    fixture_end(sim);
}

Test(one_job, one_cut_link_is_bridged_by_a_detour_with_no_event_and_no_loss)
{
    for (unsigned seed = 0; seed < 8 * FIXTURE_SHAPES; seed++)
        cut_one_link(seed / 8,
                     (sim_opts_t){.seed = seed, .unicast_only = seed & 1, .bound_delay = true},
                     seed & 2, seed & 4);
}

static void expect_ready_soon(sim_t *sim, const sim_subscriber_t *subscriber)
{
    uint64_t began_ns = sim->now_ns;

    while (subscriber->ready_tick == SIM_NOT_YET && sim_step(sim, began_ns + 5 * RMC_SECOND))
        continue;
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    cr_expect(subscriber->ready_tick != SIM_NOT_YET && sim->now_ns - began_ns <= 1100 * RMC_MS,
              "seed %" PRIu64 ": p%u waits for %" PRIu64 " ms", sim->opts.seed,
              subscriber->process->index, (sim->now_ns - began_ns) / RMC_MS);
}

/* The first to need the root is a newcomer, or a member that opens a channel. */
static void stop_the_root(sim_t *sim, bool newcomer_first)
{
    unsigned ranks = sim->process_count;
    sim_process_t *root = sim->processes[0];
    sim_process_t *member = sim->processes[ranks - 1];
    sim_process_t *newcomer = NULL;

    while (inspect_parent(root) != NULL)
        root = inspect_parent(root);
    member = member != root ? member : sim->processes[0];
    fixture_open(root, 1, RMC_XMIT);
    sim_run_for(sim, 3 * RMC_SECOND + sim_random(sim, RMC_SECOND));
    sim_stop(root, 5 * RMC_SECOND);
    for (int turn = 0; turn < 2; turn++) {
        if ((turn == 0) == newcomer_first) {
            newcomer = fixture_join(sim, sim->opts.hosts - 1, ranks, RMC_RECV);
            expect_ready_soon(sim, newcomer->app->subscribers[0]);
        } else {
            fixture_open(member, 1, RMC_RECV);
            expect_ready_soon(sim, member->app->subscribers[1]);
        }
    }

    /* The old root sends before it has learnt of either, and is not removed. */
    while (!sim_is_free(root))
        cr_assert(sim_step(sim, RMC_NEVER));
    sim_send(root->app->streams[1], 10, 100, 100);
    fixture_flow(sim, 10);
    cr_assert_eq(fixture_received(member, root->app->streams[1]), 10);
    cr_assert_eq(fixture_received(newcomer, fixture_stream(sim)), 10);
    for (unsigned i = 0; i < sim->process_count; i++) {
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_FAILED), 0);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_EVICTED), 0);
    }
    fixture_end(sim);
}

Test(one_job, a_stopped_root_delays_joins_and_opens_by_about_a_second)
{
    for (unsigned seed = 0; seed < 8 * FIXTURE_SHAPES; seed++)
        stop_the_root(
            fixture_start_shape(seed / 8,
                                (sim_opts_t){.seed = seed, .hosts = 1, .unicast_only = seed & 1}),
            seed & 2);
}

Test(one_job, a_stopped_root_delays_joins_and_opens_by_about_a_second_on_one_host)
{
    for (unsigned seed = 0; seed < 64; seed++)
        stop_the_root(fixture_start(&(sim_opts_t){.seed = seed, .hosts = 1}, 2 + seed / 2 % 8),
                      seed & 1);
}

Test(one_job, a_17th_host_that_no_list_names_joins_a_job_of_16)
{
    for (unsigned seed = 0; seed < 4; seed++) {
        sim_t *sim = sim_create(&(sim_opts_t){
            .seed = seed, .hosts = 17, .unicast_only = seed & 1, .bound_delay = true});

        fixture_list_hosts(sim, 0, 16);
        for (unsigned rank = 0; rank < 16; rank++)
            fixture_join(sim, rank, rank, rank == 0 ? RMC_XMIT : RMC_RECV);
        fixture_settle(sim, 2 * RMC_SECOND);
        run_traffic(sim, RMC_SECOND);

        /* With its own host in its list, the newcomer alone takes the job for a large one. */
        fixture_list_hosts(sim, 0, seed & 2 ? 17 : 16);
        const sim_process_t *newcomer = fixture_join(sim, 16, 16, RMC_BIDIR);
        fixture_settle(sim, 100 * RMC_MS);
        uint64_t before = fixture_stream(sim)->count;
        sim_send(newcomer->app->streams[0], 10, 100, 100);
        run_traffic(sim, 12 * RMC_SECOND);

        expect_no_harm(sim, 16);
        cr_assert_eq(fixture_received(newcomer, fixture_stream(sim)),
                     fixture_stream(sim)->count - before);
        for (unsigned rank = 1; rank < 16; rank++)
            cr_assert_eq(fixture_received(sim->processes[rank], newcomer->app->streams[0]), 10);
        fixture_end(sim);
    }
}

static void grow_and_shrink(sim_opts_t opts, bool oldest_leave_first)
{
    sim_t *sim = sim_create(&opts);

    fixture_list_hosts(sim, 0, 2);
    fixture_join(sim, 0, 0, RMC_XMIT);
    fixture_join(sim, 1, 1, RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    for (unsigned rank = 2; rank < opts.hosts; rank++) {
        fixture_join(sim, rank, rank, RMC_RECV);
        run_traffic(sim, 2 * STEP_NS);
    }
    run_traffic(sim, 3 * RMC_SECOND);
    expect_no_harm(sim, 2);

    for (unsigned i = 2; i < opts.hosts; i++) {
        sim_process_t *process = sim->processes[oldest_leave_first ? i : opts.hosts + 1 - i];
        cr_assert_gt(fixture_received(process, fixture_stream(sim)), 0);
        cr_assert_eq(sim_quit(process, 1000), 0);
        run_traffic(sim, 2 * STEP_NS);
    }
    run_traffic(sim, 12 * RMC_SECOND);
    expect_no_harm(sim, 2);
    for (unsigned rank = 0; rank < 2; rank++) {
        cr_assert_eq(fixture_events(sim->processes[rank], RMC_EVENT_JOINED), opts.hosts - 1);
        cr_assert_eq(fixture_events(sim->processes[rank], RMC_EVENT_LEFT), opts.hosts - 2);
    }
    fixture_end(sim);
}

Test(one_job, grows_from_2_to_64_hosts_and_shrinks_back_under_traffic)
{
    for (unsigned seed = 0; seed < 4; seed++)
        grow_and_shrink(
            (sim_opts_t){.seed = seed, .hosts = 64, .unicast_only = seed & 1, .bound_delay = true},
            seed & 2);
}

/* Bit n of `minority` is host n. */
static void split_64_hosts(sim_opts_t opts, uint64_t minority)
{
    const uint64_t split_ns = 14 * RMC_SECOND;
    sim_t *sim = fixture_start(&opts, opts.hosts);

    run_traffic(sim, RMC_SECOND);
    for (unsigned from = 0; from < opts.hosts; from++) {
        for (unsigned to = 0; to < opts.hosts; to++) {
            if ((minority >> from & 1) != (minority >> to & 1))
                sim_cut(sim, from, to, split_ns);
        }
    }
    run_traffic(sim, split_ns + 3 * RMC_SECOND);
    fixture_settle(sim, 5 * RMC_SECOND);

    for (unsigned i = 0; i < opts.hosts; i++) {
        const sim_process_t *process = sim->processes[i];
        cr_assert_eq(fixture_events(process, RMC_EVENT_EVICTED), minority >> i & 1, "p%u", i);
        if (minority >> i & 1)
            continue;
        cr_assert_eq(fixture_events(process, RMC_EVENT_FAILED), 16, "p%u", i);
        if (i > 0 && !(minority & 1))
            cr_assert_eq(fixture_received(process, fixture_stream(sim)),
                         fixture_stream(sim)->count);
    }
    fixture_end(sim);
}

Test(one_job, a_partition_of_48_and_16_hosts_evicts_none_of_the_majority)
{
    /* Leaves; the root and its children; the children alone; and every fourth host. */
    static const uint64_t minorities[] = {0xffff000000000000, 0xffff, 0x1fffe, 0x2222222222222222};

    for (unsigned seed = 0; seed < RMC_COUNT(minorities); seed++)
        split_64_hosts((sim_opts_t){.seed = seed, .hosts = 64, .unicast_only = seed & 1},
                       minorities[seed]);
}
