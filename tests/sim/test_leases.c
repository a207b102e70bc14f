/* No channel becomes ready while a sender that has not heard of it still counts on its lease. The
 * checker fails a run in which the new receiver then misses a message in silence. */
#include "fixture.h"

#define RUNS 40U

typedef void fault_fn(sim_t *sim, sim_process_t *sender);

static void send_for(sim_process_t *sender, uint64_t duration_ns)
{
    sim_t *sim = sender->sim;

    for (uint64_t end_ns = sim->now_ns + duration_ns; sim->now_ns < end_ns;) {
        sim_send(sender->app->streams[1], 1, 10, 10);
        sim_run_for(sim, 10 * RMC_MS);
    }
}

static void isolate(sim_t *sim, unsigned host, uint64_t duration_ns)
{
    for (unsigned other = 0; other < sim->opts.hosts; other++) {
        if (other != host) {
            sim_cut(sim, host, other, duration_ns);
            sim_cut(sim, other, host, duration_ns);
        }
    }
}

/* The sender is at the bottom of the overlay, and rank 1 opens its channel during the fault. */
static void check(fault_fn *fault)
{
    for (unsigned seed = 0; seed < RUNS; seed++) {
        sim_t *sim = fixture_start_shape(FIXTURE_DEEP, (sim_opts_t){.seed = seed});
        sim_process_t *sender = sim->processes[sim->process_count - 1];
        sim_process_t *receiver = sim->processes[1];

        fixture_open(sender, 1, RMC_XMIT);
        send_for(sender, RMC_SECOND + sim_random(sim, RMC_SECOND));
        fault(sim, sender);
        fixture_open(receiver, 1, RMC_RECV);
        send_for(sender, 4 * RMC_SECOND);
        fixture_settle(sim, 10 * RMC_SECOND);
        cr_assert_gt(fixture_received(receiver, sender->app->streams[1]), 100);
        fixture_end(sim);
    }
}

/* The count of missing members stays as it was. */
static void change_places(sim_t *sim, sim_process_t *sender)
{
    uint64_t overlap_ns = 600 * RMC_MS + sim_random(sim, 400 * RMC_MS);

    isolate(sim, sender->host - 1, 3 * RMC_SECOND + overlap_ns);
    send_for(sender, 3 * RMC_SECOND);
    for (unsigned host = 0; host < sender->host; host++)
        sim_cut(sim, sender->host, host, 2 * RMC_SECOND);
    /* The parent asks, and so gives the sender up before the sender does the same. */
    fixture_open(sim->processes[0], 2, RMC_RECV);
    send_for(sender, overlap_ns);
}

Test(leases, a_sender_that_goes_missing_as_another_member_returns_is_waited_for)
{
    check(change_places);
}

static uint64_t delay_inward(const sim_packet_t *packet, void *sender)
{
    return packet->host == ((const sim_process_t *)sender)->host ? 390 * RMC_MS : 0;
}

/* The last lease is still on its way when the sender is cut off. */
static void delay_packets(sim_t *sim, sim_process_t *sender)
{
    sim->script = delay_inward;
    sim->script_arg = sender;
    send_for(sender, sim_random(sim, 400 * RMC_MS));
    sim->script = NULL;
    isolate(sim, sender->host, 2 * RMC_SECOND);
}

Test(leases, a_lease_that_was_long_on_its_way_is_shorter)
{
    check(delay_packets);
}
