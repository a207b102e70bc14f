#include "fixture.h"

#include "inspect.h"
#include "runtime/node.h"

#include <inttypes.h>

/* Loses the first transmission of the byte at `offset`, and then some probes. */
typedef struct victim {
    uint64_t offset;
    unsigned probes;
    unsigned copies_lost;
} victim_t;

static uint64_t lose_victim(const sim_packet_t *packet, void *arg)
{
    victim_t *victim = arg;
    fixture_datagram_t datagram = fixture_inspect(packet);

    if (datagram.is_data && !datagram.is_repair &&
        victim->offset - datagram.offset < datagram.size) {
        victim->copies_lost += packet->host != packet->from->host;
        return RMC_NEVER;
    }
    if (datagram.is_data && datagram.size == 0 && victim->probes > 0) {
        victim->probes--;
        return RMC_NEVER;
    }
    return 0;
}

static void pick_on(sim_t *sim, victim_t *victim)
{
    sim->script = lose_victim;
    sim->script_arg = victim;
}

Test(repair, a_hundred_receivers_that_lose_one_packet_share_its_repair)
{
    sim_t *sim = fixture_start(
        &(sim_opts_t){.hosts = 101, .receive_packets = 1000, .config = "\"topology\": \"mesh\""},
        101);
    victim_t victim = {.offset = 5000};
    uint64_t naks = 0;

    pick_on(sim, &victim);
    sim_send(fixture_stream(sim), 20, 1000, 1000);
    fixture_settle(sim, 100 * RMC_MS);

    cr_assert_eq(victim.copies_lost, 100);
    for (unsigned i = 1; i <= 100; i++) {
        cr_assert_eq(fixture_received(sim->processes[i], fixture_stream(sim)), 20);
        naks += fixture_stats(sim->processes[i]).naks_sent;
    }
    uint64_t repairs = fixture_stats(sim->processes[0]).repairs_sent;
    cr_assert(repairs >= 1 && repairs <= 3, "%" PRIu64 " repairs", repairs);
    cr_assert_leq(naks, 300, "%" PRIu64 " NAKs", naks);
    sim_destroy(sim);
}

Test(repair, in_a_tree_each_receiver_is_repaired_by_its_parent)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 101, .receive_packets = 1000}, 101);
    uint64_t repairs = 0;

    for (int i = 0; i < 3; i++) {
        sim_send(fixture_stream(sim), 1, 1000, 1000);
        sim_run_for(sim, 300 * RMC_MS);
    }
    victim_t victim = {.offset = 8000};
    pick_on(sim, &victim);
    sim_send(fixture_stream(sim), 10, 1000, 1000);
    fixture_settle(sim, 100 * RMC_MS);

    cr_assert_geq(victim.copies_lost, 100);
    for (unsigned i = 0; i <= 100; i++) {
        cr_assert(i == 0 || fixture_received(sim->processes[i], fixture_stream(sim)) == 13);
        cr_assert_leq(fixture_stats(sim->processes[i]).repairs_sent, 4, "p%u", i);
        repairs += fixture_stats(sim->processes[i]).repairs_sent;
    }
    cr_assert_gt(repairs, fixture_stats(sim->processes[0]).repairs_sent);
    sim_destroy(sim);
}

static void lose_the_tail(uint64_t messages)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2}, 2);
    victim_t victim = {.offset = messages * rmc_record_size(500) - 1, .probes = 4};

    pick_on(sim, &victim);
    sim_send(fixture_stream(sim), messages, 500, 500);
    fixture_settle(sim, 10 * RMC_MS);

    cr_assert(victim.copies_lost == 1 && victim.probes == 0);
    cr_assert_eq(fixture_received(sim->processes[1], fixture_stream(sim)), messages);
    fixture_end(sim);
}

Test(repair, the_last_packet_is_found_missing_though_the_first_probes_are_lost)
{
    lose_the_tail(10);
}

Test(repair, single_lost_packet_is_repaired)
{
    lose_the_tail(1);
}

static bool has_wrapped(uint32_t counter)
{
    return counter < UINT32_MAX / 2;
}

Test(repair, every_counter_crosses_its_wrap_under_loss)
{
    const uint64_t wrap_ns = (UINT64_C(1) << 32) * RMC_US;
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2, .start_ns = wrap_ns - RMC_SECOND}, 2);
    sim_process_t *sender = sim->processes[0];
    sim_process_t *receiver = sim->processes[1];
    rmc_peer_streams_t *there = rmc_peer_streams(inspect_link(sender->node, 1));
    rmc_peer_streams_t *back = rmc_peer_streams(inspect_link(receiver->node, 0));
    rmc_receiver_state_t *state = RMC_LIST_FIRST(&there->receivers, rmc_receiver_state_t, in_peer);
    rmc_recv_stream_t *received = RMC_LIST_FIRST(&back->receiving, rmc_recv_stream_t, in_peer);

    /* These two start at 0, and would take hours to get here. */
    state->path.gap_bytes = received->reassembly.gap_bytes = UINT32_MAX - 5000;
    state->path.arrivals = received->reassembly.arrivals = RMC_SERIAL_FIRST;
    sim_run_for(sim, wrap_ns - RMC_MS - sim->now_ns);
    sim->faults.loss = 200;
    sim_send(fixture_stream(sim), 1000, 0, 2000);
    fixture_settle(sim, 2 * RMC_SECOND);

    cr_assert_eq(fixture_received(receiver, fixture_stream(sim)), 1000);
    cr_assert(sim->now_ns > wrap_ns && state->path.received > UINT32_MAX);
    cr_assert(has_wrapped(state->path.number) && has_wrapped(state->path.gap_bytes) &&
              has_wrapped(state->path.arrivals));
    cr_assert_lt(state->path.rtt.smoothed_ns, RMC_MS);

    for (int i = 0; i < 30; i++) {
        fixture_open(receiver, 1, RMC_RECV);
        fixture_open(sender, 1, RMC_XMIT);
        fixture_settle(sim, RMC_SECOND);
        sim_send(sender->app->streams[1], 3, 0, 2000);
        cr_assert_eq(sim_close(sender, 1, 2000), 0);
        cr_assert_null(receiver->app->subscribers[1]->losses);
        sim_close(receiver, 1, 0);
    }
    cr_assert(has_wrapped(there->next_session) &&
              has_wrapped(rmc_node_streams(sender->node)->next_id) &&
              has_wrapped(rmc_node_membership(receiver->node)->subscriptions.next_id));
    fixture_end(sim);
}

Test(repair, acknowledgements_wait_to_cover_more)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 2}, 2);

    for (int i = 0; i < 300; i++) {
        sim_send(fixture_stream(sim), 1, 100, 100);
        sim_run_for(sim, 20 * RMC_US);
    }
    fixture_settle(sim, RMC_MS);

    rmc_stats_t stats = fixture_stats(sim->processes[1]);
    cr_assert_eq(stats.datagrams_received, 300);
    cr_assert_lt(stats.acks_sent, 100, "%" PRIu64 " acknowledgements", stats.acks_sent);
    fixture_end(sim);
}

Test(repair, acknowledgements_ride_on_data_that_goes_the_other_way)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 2});
    sim_process_t *pair[] = {fixture_join(sim, 0, 0, RMC_BIDIR),
                             fixture_join(sim, 1, 1, RMC_BIDIR)};

    fixture_settle(sim, RMC_SECOND);
    for (int i = 0; i < 400; i++) {
        sim_send(pair[i % 2]->app->streams[0], 1, 100, 100);
        sim_run_for(sim, 40 * RMC_US);
    }
    fixture_settle(sim, RMC_MS);

    for (int i = 0; i < 2; i++) {
        rmc_stats_t stats = fixture_stats(pair[i]);
        cr_assert_gt(stats.acks_piggybacked, 150);
        cr_assert_lt(stats.acks_sent - stats.acks_piggybacked, 50);
    }
    fixture_end(sim);
}

Test(repair, cutting_multicast_loses_nothing)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = 4}, 4);

    sim_send(fixture_stream(sim), 1000, 1000, 1000);
    sim_run_for(sim, RMC_MS);
    cr_assert_gt(fixture_stream(sim)->backlog, 0);
    sim->faults.no_multicast = true;
    fixture_settle(sim, 200 * RMC_MS);

    for (unsigned i = 1; i < 4; i++)
        cr_assert_eq(fixture_received(sim->processes[i], fixture_stream(sim)), 1000);
    fixture_end(sim);
}
