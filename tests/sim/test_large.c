#include "fixture.h"

#include <inttypes.h>

#define LARGE (200 * RMC_KIB)

static const sim_faults_t reordering = {
    .loss = 20, .duplication = 300, .lateness = 1000, .late_ns = 2 * RMC_MS};

Test(large, fragments_of_three_senders_are_permuted_duplicated_and_interleaved)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 3, .faults = reordering});
    sim_process_t *nodes[4];

    for (unsigned rank = 0; rank < 4; rank++)
        nodes[rank] = fixture_join(sim, rank % 3, rank, rank < 3 ? RMC_BIDIR : RMC_RECV);
    fixture_settle(sim, RMC_SECOND);
    for (unsigned rank = 0; rank < 3; rank++)
        sim_send(nodes[rank]->app->streams[0], 10, LARGE / 8, LARGE);
    fixture_settle(sim, 10 * RMC_SECOND);

    for (unsigned rank = 0; rank < 3; rank++) {
        cr_assert_eq(fixture_received(nodes[3], nodes[rank]->app->streams[0]), 10);
        cr_assert_eq(fixture_received(nodes[(rank + 1) % 3], nodes[rank]->app->streams[0]), 10);
    }
    cr_assert_gt(fixture_stats(nodes[3]).duplicates, 0);
    fixture_end(sim);
}

/* Returns whether the message got through before its sender died. */
static bool kill_sender_after(unsigned steps)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2, .seed = steps, .faults = reordering}, 3);
    sim_stream_t *stream = fixture_stream(sim);
    bool whole = true;

    sim_send(stream, 1, LARGE, LARGE);
    for (unsigned i = 0; i < steps; i++)
        sim_step(sim, RMC_NEVER);
    sim_crash(stream->process);
    fixture_settle(sim, RMC_SECOND);

    for (unsigned i = 1; i < 3; i++) {
        const sim_loss_t *loss = sim->processes[i]->app->subscribers[0]->losses;
        uint64_t received = fixture_received(sim->processes[i], stream);
        cr_assert(loss != NULL && loss->first_seq == received && loss->last_seq == RMC_SEQ_OPEN);
        whole &= received == 1;
    }
    fixture_end(sim);
    return whole;
}

Test(large, a_sender_killed_in_mid_message_leaves_a_loss_event_and_no_part_of_it)
{
    unsigned steps = 0;
    while (!kill_sender_after(steps))
        steps += 7;
    cr_assert_gt(steps, 100);
}

/* The longest that a small message on channel 1 takes while channel 0 carries all that it can. */
static uint64_t small_latency_ns(bool bulk_is_paused)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2, .faults.byte_ns = 8}, 2);
    sim_process_t *receiver = sim->processes[1];
    uint64_t worst_ns = 0;

    fixture_open(sim->processes[0], 1, RMC_XMIT);
    fixture_open(receiver, 1, RMC_RECV);
    fixture_settle(sim, RMC_SECOND);
    if (bulk_is_paused)
        sim_pause(receiver->app->subscribers[0]);
    sim_send(fixture_stream(sim), 100, LARGE, LARGE);

    sim_stream_t *small = sim->processes[0]->app->streams[1];
    for (int i = 0; i < 50; i++) {
        sim_run_for(sim, 700 * RMC_US);
        uint64_t sent_ns = sim->now_ns;
        sim_send(small, 1, 32, 32);
        while (fixture_received(receiver, small) < small->count &&
               sim_step(sim, sent_ns + RMC_SECOND))
            continue;
        worst_ns = rmc_max(worst_ns, sim->now_ns - sent_ns);
    }

    cr_assert_gt(fixture_stream(sim)->backlog, 0);
    sim_receive(receiver->app->subscribers[0]);
    fixture_settle(sim, RMC_SECOND);
    fixture_end(sim);
    return worst_ns;
}

/* At 1 Gbit/s one large message takes 1.6 ms, and what fits in the log 0.5 ms. */
Test(large, a_bulk_channel_does_not_hold_up_a_small_one)
{
    uint64_t busy_ns = small_latency_ns(false);
    uint64_t stuck_ns = small_latency_ns(true);

    cr_assert_lt(busy_ns, 800 * RMC_US, "%" PRIu64 " ns", busy_ns);
    cr_assert_lt(stuck_ns, 200 * RMC_US, "%" PRIu64 " ns", stuck_ns);
}
