/* Memory follows the backlog, within the node's budget. */
#include "beats.h"
#include "fixture.h"

#define RANKS 8U
#define LOG_SIZE RMC_MIB
#define KEEPING_UP_BYTES (8 * RMC_KIB)

static const sim_opts_t places[] = {
    {.hosts = 1},
    {.hosts = RANKS},
    {.hosts = RANKS, .tree = true},
    {.hosts = RANKS, .tree = true, .unicast_only = true, .faults.loss = 20},
    {.hosts = RANKS, .fabric = SIM_FABRIC_AND_UDP},
    {.hosts = RANKS, .fabric = SIM_FABRIC_AND_UDP, .sealed = true},
};

/* The first `senders` ranks send, and all receive. */
static sim_t *start(sim_opts_t opts, unsigned senders)
{
    sim_t *sim = sim_create(&opts);

    for (unsigned rank = 0; rank < RANKS; rank++) {
        sim_process_t *process = sim_start(sim, rank % opts.hosts, rank, 0);
        sim_open(
            process, 0, rank < senders ? RMC_BIDIR : RMC_RECV,
            &(rmc_channel_opts_t){.struct_size = sizeof(rmc_channel_opts_t), .log_size = LOG_SIZE});
        sim_receive(process->app->subscribers[0]);
    }
    fixture_settle(sim, 3 * RMC_SECOND);
    return sim;
}

static uint64_t most_ring_bytes(const sim_t *sim)
{
    uint64_t most = 0;

    for (unsigned i = 0; i < RANKS; i++)
        most = rmc_max(most, fixture_stats(sim->processes[i]).ring_bytes);
    return most;
}

static void trickle(sim_t *sim, unsigned seconds)
{
    for (unsigned i = 0; i < 10 * seconds; i++) {
        sim_send(fixture_stream(sim), 1, 256, 256);
        sim_run_for(sim, 100 * RMC_MS);
    }
}

Test(memory, rings_grow_for_a_backlog_and_shrink_while_the_stream_goes_on)
{
    for (size_t i = 0; i < RMC_COUNT(places); i++) {
        sim_t *sim = start(places[i], 1);
        sim_subscriber_t *laggard = sim->processes[RANKS - 1]->app->subscribers[0];

        trickle(sim, 10);
        cr_assert_leq(most_ring_bytes(sim), KEEPING_UP_BYTES, "place %zu", i);

        sim_pause(laggard);
        sim_send(fixture_stream(sim), 100, 10000, 10000);
        sim_run_for(sim, 500 * RMC_MS);
        cr_assert_eq(fixture_stream(sim)->backlog, 0, "the whole log can be used");
        cr_assert_geq(fixture_stats(sim->processes[0]).ring_bytes, LOG_SIZE);

        sim_receive(laggard);
        trickle(sim, 7);
        cr_assert_leq(most_ring_bytes(sim), KEEPING_UP_BYTES, "place %zu", i);
        fixture_settle(sim, RMC_SECOND);
        cr_assert_eq(fixture_received(laggard->process, fixture_stream(sim)), 270);
        fixture_end(sim);
    }
}

Test(memory, the_budget_bounds_the_backlogs_of_all_streams_and_nothing_is_lost)
{
    enum { SENDERS = 4, BUDGET = 512 * 1024, MESSAGES = 300 };

    for (size_t i = 0; i < RMC_COUNT(places); i++) {
        sim_opts_t opts = places[i];
        opts.config = "\"stream_memory\": \"512 KiB\"";
        sim_t *sim = start(opts, SENDERS);
        sim_subscriber_t *laggard = sim->processes[RANKS - 1]->app->subscribers[0];

        sim_pause(laggard);
        for (unsigned rank = 0; rank < SENDERS; rank++)
            sim_send(sim->processes[rank]->app->streams[0], MESSAGES, 3000, 3000);
        for (unsigned ms = 0; ms < 300; ms++) {
            sim_run_for(sim, RMC_MS);
            /* Beyond the budget, each stream may have a ring for one message, and its last ring. */
            cr_assert_leq(most_ring_bytes(sim), BUDGET + SENDERS * 32 * RMC_KIB, "place %zu", i);
        }
        cr_assert_gt(fixture_stream(sim)->backlog, 0);
        cr_assert_gt(fixture_stats(sim->processes[0]).ring_refusals, 0);

        sim_receive(laggard);
        fixture_settle(sim, 10 * RMC_SECOND);
        for (unsigned rank = 0; rank < SENDERS; rank++)
            cr_assert_eq(fixture_received(laggard->process, sim->processes[rank]->app->streams[0]),
                         MESSAGES);
        fixture_end(sim);
    }
}

Test(memory, a_message_larger_than_the_budget_gets_through)
{
    for (size_t i = 0; i < RMC_COUNT(places); i++) {
        sim_opts_t opts = places[i];
        opts.config = "\"stream_memory\": \"16 KiB\"";
        sim_t *sim = start(opts, 1);

        sim_send(fixture_stream(sim), 10, 0, SIM_SIZE_MAX);
        fixture_settle(sim, 10 * RMC_SECOND);
        cr_assert_eq(fixture_received(sim->processes[1], fixture_stream(sim)), 10);
        fixture_end(sim);
    }
}

Test(memory, heartbeats_of_all_nodes_cost_little_memory_and_one_acknowledgement_each)
{
    for (int no_multicast = 0; no_multicast < 2; no_multicast++) {
        beats_t beats = beats_measure(
            &(census_opts_t){.nodes = 64, .per_host = 1, .no_multicast = no_multicast});

        cr_assert_str_empty(beats.failure, "%s", beats.failure);
        cr_assert_leq(beats.bytes_per_sender.max, 16 * RMC_KIB);
        cr_assert_leq(beats.packets_sent.mean, no_multicast ? 140 : 80, "%.0f",
                      beats.packets_sent.mean);
    }
}
