/* Streams on a fabric: reads with and without a key, and moving to UDP and back. */
#include "fixture.h"
#include "random_run.h"

#define LONG_SIZE 9000

static sim_t *start(sim_opts_t opts, unsigned ranks)
{
    opts.hosts = ranks;
    opts.fabric = opts.fabric != SIM_FABRIC_NONE ? opts.fabric : SIM_FABRIC_AND_UDP;
    return fixture_start(&opts, ranks);
}

static void send_and_check(sim_t *sim, uint64_t count, uint64_t within_ns)
{
    sim_stream_t *stream = fixture_stream(sim);

    sim_send(stream, count, LONG_SIZE, LONG_SIZE);
    fixture_settle(sim, within_ns);
    for (unsigned i = 1; i < sim->process_count; i++)
        cr_assert_eq(fixture_received(sim->processes[i], stream), stream->count);
}

static const char *transport_to(const sim_process_t *process, uint32_t rank)
{
    rmc_member_t members[32];
    int count = rmc_node_members(process->node, members, RMC_COUNT(members));

    for (int i = 0; i < count; i++) {
        if (members[i].name.rank == rank)
            return members[i].transport;
    }
    return "";
}

static void check_that_long_ranges_are_read(bool sealed)
{
    sim_t *sim = start((sim_opts_t){.sealed = sealed}, 4);

    send_and_check(sim, 200, RMC_SECOND);
    for (unsigned i = 1; i < 4; i++)
        cr_assert_gt(fixture_stats(sim->processes[i]).bytes_pulled, 190 * LONG_SIZE);
    cr_assert_eq(fixture_stats(sim->processes[0]).repairs_sent, 0);
    for (unsigned i = 0; i < 4; i++)
        cr_assert_eq(sim->processes[i]->fabric.pinned_bytes, 64 * RMC_KIB);

    sim_idle(sim);
    for (unsigned i = 0; i < 4; i++)
        cr_assert_eq(sim->processes[i]->fabric.pinned_bytes, 0);
    send_and_check(sim, 20, RMC_SECOND);
    fixture_end(sim);
}

Test(fabric, long_ranges_are_read_and_one_ring_is_pinned_while_in_use)
{
    check_that_long_ranges_are_read(false);
}

Test(fabric, sealed_ranges_are_read_and_one_ring_is_pinned_while_in_use)
{
    check_that_long_ranges_are_read(true);
}

Test(fabric, damaged_sealed_range_is_rejected_and_repaired)
{
    sim_t *sim = start((sim_opts_t){.sealed = true}, 2);

    sim->processes[1]->fabric.reads_to_damage = 3;
    send_and_check(sim, 50, RMC_SECOND);
    cr_assert_eq(fixture_stats(sim->processes[1]).packets_unauthentic, 3);
    fixture_end(sim);
}

Test(fabric, node_that_cannot_pin_uses_messages_without_waiting_for_probes)
{
    for (unsigned victim = 0; victim < 2; victim++) {
        sim_t *sim = start((sim_opts_t){0}, 2);

        sim->processes[victim]->fabric.cannot_pin = true;
        send_and_check(sim, 200, 20 * RMC_MS);
        cr_assert_eq(fixture_stats(sim->processes[1]).bytes_pulled, 0);
        cr_assert_eq(fixture_events(sim->processes[victim], RMC_EVENT_NETWORK), 1);
        cr_assert_eq(fixture_events(sim->processes[1 - victim], RMC_EVENT_NETWORK), 0);
        fixture_end(sim);
    }
}

static void check_fallback_and_return(sim_opts_t opts, bool deaf, bool mute)
{
    sim_t *sim = start(opts, 4);
    sim_process_t *sender = sim->processes[0];
    sim_process_t *victim = sim->processes[2];

    sim_send(fixture_stream(sim), 100, LONG_SIZE, LONG_SIZE);
    sim_run_for(sim, 500 * RMC_US);
    cr_assert_lt(fixture_received(victim, fixture_stream(sim)), 100);
    victim->fabric.deaf_until_ns = deaf ? sim->now_ns + 20 * RMC_SECOND : 0;
    victim->fabric.mute_until_ns = mute ? sim->now_ns + 20 * RMC_SECOND : 0;
    send_and_check(sim, 100, 3 * RMC_SECOND);

    /* No event may report that the fabric works before it really does. */
    sim_run_for(sim, 15 * RMC_SECOND);
    cr_assert_str_eq(transport_to(sender, 2), "udp");
    cr_assert_str_eq(transport_to(victim, 0), "udp");
    cr_assert_str_eq(transport_to(sender, 1), "fabric");
    cr_assert_eq(fixture_events(sender, RMC_EVENT_NETWORK), 1);
    cr_assert_eq(sender->app->last_peer[RMC_EVENT_NETWORK], 2);
    cr_assert_eq(fixture_events(victim, RMC_EVENT_NETWORK), 1);
    cr_assert_eq(fixture_events(sim->processes[1], RMC_EVENT_NETWORK), 0);

    sim_run_for(sim, 10 * RMC_SECOND);
    uint64_t before = victim->fabric.bytes_in;
    send_and_check(sim, 100, RMC_SECOND);
    cr_assert_str_eq(transport_to(sender, 2), "fabric");
    cr_assert_gt(victim->fabric.bytes_in, before);
    cr_assert_eq(fixture_events(sender, RMC_EVENT_NETWORK), 2);
    cr_assert_eq(fixture_events(victim, RMC_EVENT_LOSS), 0);
    fixture_end(sim);
}

Test(fabric, stream_moves_to_udp_for_one_peer_and_returns)
{
    for (unsigned kind = 0; kind < 4; kind++) {
        sim_opts_t opts = {.sealed = kind & 1, .tree = kind & 2};
        check_fallback_and_return(opts, true, true);
        check_fallback_and_return(opts, true, false);
        check_fallback_and_return(opts, false, true);
    }
}

/* Returns how long the stream stays on UDP after the repair. */
static uint64_t fail_and_repair(sim_t *sim)
{
    sim_process_t *sender = sim->processes[0];

    sender->fabric.mute_until_ns = sim->now_ns + 5 * RMC_SECOND;
    send_and_check(sim, 1, 4 * RMC_SECOND);
    cr_assert_str_eq(transport_to(sender, 1), "udp");
    while (strcmp(transport_to(sender, 1), "udp") == 0) {
        cr_assert_lt(sim->now_ns, sender->fabric.mute_until_ns + 70 * RMC_SECOND);
        sim_run_for(sim, 100 * RMC_MS);
    }
    return sim->now_ns - sender->fabric.mute_until_ns;
}

Test(fabric, hold_down_grows_with_failures_and_starts_afresh_after_a_healthy_time)
{
    sim_t *sim = start((sim_opts_t){0}, 2);

    for (unsigned i = 0; i < 9; i++)
        fail_and_repair(sim);
    cr_assert_gt(fail_and_repair(sim), 10 * RMC_SECOND);
    sim_run_for(sim, 601 * RMC_SECOND);
    cr_assert_lt(fail_and_repair(sim), 4 * RMC_SECOND);
    fixture_end(sim);
}

Test(fabric, peers_that_fall_back_share_one_multicast)
{
    sim_t *sim = start((sim_opts_t){0}, 4);
    sim_process_t *sender = sim->processes[0];

    sender->fabric.mute_until_ns = RMC_NEVER;
    send_and_check(sim, 1, 3 * RMC_SECOND);
    sender->usage.bytes_out = 0;
    send_and_check(sim, 100, RMC_SECOND);
    cr_assert_lt(sender->usage.bytes_out, 150 * LONG_SIZE);
    fixture_end(sim);
}

Test(fabric, stopped_peer_is_not_blamed_on_the_fabric)
{
    sim_t *sim = start((sim_opts_t){0}, 2);

    sim_stop(sim->processes[1], 6 * RMC_SECOND);
    send_and_check(sim, 20, 8 * RMC_SECOND);
    sim_run_for(sim, 3 * RMC_SECOND);
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_NETWORK), 0);
    fixture_end(sim);
}

Test(fabric, without_udp_the_stream_waits_and_an_error_says_why)
{
    sim_t *sim = start((sim_opts_t){.fabric = SIM_FABRIC_ALONE}, 2);
    sim_process_t *sender = sim->processes[0];

    sim->processes[1]->fabric.deaf_until_ns = sim->now_ns + 20 * RMC_SECOND;
    sim_send(fixture_stream(sim), 5, LONG_SIZE, LONG_SIZE);
    sim_run_for(sim, 19 * RMC_SECOND);
    cr_assert_eq(fixture_received(sim->processes[1], fixture_stream(sim)), 0);
    cr_assert_eq(fixture_events(sender, RMC_EVENT_ERROR), 1);
    cr_assert_eq(fixture_events(sender, RMC_EVENT_NETWORK), 0);

    send_and_check(sim, 5, 3 * RMC_SECOND);
    sim_run_for(sim, RMC_SECOND);
    cr_assert_eq(fixture_events(sender, RMC_EVENT_NETWORK), 1);
    fixture_end(sim);
}

Test(fabric, nodes_with_different_providers_use_udp_and_say_so)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 2, .fabric = SIM_FABRIC_AND_UDP});

    fixture_join(sim, 0, 0, RMC_XMIT);
    sim->provider++;
    fixture_join(sim, 1, 1, RMC_RECV);
    fixture_settle(sim, RMC_SECOND);
    send_and_check(sim, 10, RMC_SECOND);
    cr_assert_str_eq(transport_to(sim->processes[0], 1), "udp");
    cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_NETWORK), 1);
    fixture_end(sim);
}

Test(fabric, seeds_keep_every_promise_in_a_mesh)
{
    sim_run_seeds(sim_random_run_on_fabric, false, 150);
}

Test(fabric, seeds_keep_every_promise_in_a_tree)
{
    sim_run_seeds(sim_random_run_on_fabric, true, 30);
}
