/* Nodes with two networks, addresses that change, NAT, and names that take a while. */
#include "random_run.h"
#include "steady.h"

Test(networks, seeds_keep_every_promise_in_a_mesh)
{
    sim_run_seeds(sim_random_run_on_two_networks, false, 60);
}

Test(networks, seeds_keep_every_promise_in_a_tree)
{
    sim_run_seeds(sim_random_run_on_two_networks, true, 20);
}

/* Sends for a while, and returns the share of the bytes, in percent, that took the network. */
static uint64_t share_of(sim_t *sim, unsigned network)
{
    sim->bytes_on[0] = sim->bytes_on[1] = 0;
    cr_assert_lt(steady_send(sim, RMC_SECOND, NULL), STEADY_DELAY_MAX_NS);
    return 100 * sim->bytes_on[network] / (sim->bytes_on[0] + sim->bytes_on[1]);
}

static void end_without_loss(sim_t *sim)
{
    fixture_settle(sim, 5 * RMC_SECOND);
    steady_expect_all(sim, NULL);
    for (unsigned i = 0; i < sim->process_count; i++) {
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_UNREACHABLE), 0);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_EVICTED), 0);
    }
    fixture_end(sim);
}

Test(networks, traffic_moves_to_the_second_network_and_back)
{
    for (unsigned shape = 0; shape < 4; shape++) {
        sim_t *sim = steady_start((sim_opts_t){.hosts = shape & 1 ? 20 : 4,
                                               .unicast_only = shape & 2,
                                               .two_networks = true},
                                  RMC_MIB, 0);
        cr_assert_gt(share_of(sim, 0), 90);
        for (unsigned host = 0; host < sim->opts.hosts; host++)
            sim_unplug(sim, host, 0, 5 * RMC_SECOND);
        cr_assert_lt(steady_send(sim, 3 * RMC_SECOND, NULL), 500 * RMC_MS, "shape %u", shape);
        cr_assert_gt(share_of(sim, 1), 85, "shape %u", shape);
        cr_assert_gt(fixture_events(sim->processes[0], RMC_EVENT_NETWORK), 0);
        cr_assert_lt(steady_send(sim, 4 * RMC_SECOND, NULL), STEADY_DELAY_MAX_NS);
        cr_assert_gt(share_of(sim, 0), 90, "shape %u", shape);
        end_without_loss(sim);
    }
}

Test(networks, a_node_joins_and_is_linked_to_while_the_first_network_is_down)
{
    sim_t *sim = fixture_start_shape(FIXTURE_LARGE, (sim_opts_t){.hosts = 1, .two_networks = true});
    unsigned last = sim->opts.hosts - 1;

    for (unsigned host = 0; host <= last; host++)
        sim_unplug(sim, host, 0, 1000 * RMC_SECOND);
    sim_process_t *newcomer = fixture_join(sim, last, last, RMC_RECV);
    fixture_settle(sim, 5 * RMC_SECOND);
    fixture_flow(sim, 10);
    sim_stream_t *direct = fixture_write_to(newcomer, 3);
    sim_run_for(sim, 40 * RMC_MS);
    cr_assert_eq(fixture_received(newcomer, fixture_stream(sim)), 10);
    cr_assert_eq(fixture_received(sim->processes[3], direct), 1);
    fixture_end(sim);
}

Test(networks, each_host_in_turn_changes_its_address)
{
    for (unsigned hosts = 2; hosts <= 20; hosts += 9) {
        sim_t *sim = steady_start((sim_opts_t){.hosts = hosts}, RMC_MIB, 0);
        for (unsigned host = 0; host < hosts; host += 1 + host / 2) {
            sim_renumber(sim, host);
            cr_assert_lt(steady_send(sim, RMC_SECOND, NULL), 500 * RMC_MS, "host %u", host);
        }
        end_without_loss(sim);
    }
}

Test(networks, both_hosts_change_their_addresses_at_once)
{
    sim_t *sim = steady_start((sim_opts_t){.hosts = 2, .unicast_only = true}, RMC_MIB, 0);

    sim_renumber(sim, 0);
    sim_renumber(sim, 1);
    cr_assert_lt(steady_send(sim, 3 * RMC_SECOND, NULL), 2 * RMC_SECOND);
    end_without_loss(sim);
}

Test(networks, nodes_behind_nat_with_one_private_address_all_meet)
{
    for (unsigned seed = 1; seed <= 12; seed++) {
        sim_t *sim = sim_create(&(sim_opts_t){.seed = seed, .hosts = 6, .tree = seed % 2});
        for (unsigned host = 0; host < 6; host++)
            sim->hosts[host].behind_nat = seed <= 2 || sim_chance(sim, 500);
        for (unsigned host = 0; host < 6; host++) {
            fixture_join(sim, host, host, host == 0 ? RMC_XMIT : RMC_RECV);
            sim_run_for(sim, sim_random(sim, 300 * RMC_MS));
        }
        fixture_settle(sim, 5 * RMC_SECOND);
        fixture_flow(sim, 10);
        sim_run_for(sim, 10 * RMC_SECOND);
        sim_stream_t *direct = fixture_write_to(sim->processes[5], 3);
        sim_run_for(sim, 40 * RMC_MS);
        cr_assert_eq(fixture_received(sim->processes[3], direct), 1, "seed %u", seed);
        for (unsigned host = 1; host < 6; host++)
            cr_assert_eq(fixture_received(sim->processes[host], fixture_stream(sim)), 10);
        fixture_end(sim);
    }
}

Test(networks, a_ready_receiver_misses_nothing_of_a_sender_whose_names_take_seconds)
{
    for (unsigned hosts = 2; hosts <= 40; hosts += 38) {
        sim_t *sim = sim_create(&(sim_opts_t){.hosts = hosts, .unicast_only = true});
        fixture_list_hosts(sim, 0, 1);
        sim_process_t *receiver = fixture_join(sim, 0, 1, RMC_RECV);
        sim_run_for(sim, 2 * RMC_SECOND);

        sim->lookup_ns = 5 * RMC_SECOND;
        fixture_list_hosts(sim, 0, hosts);
        sim_stream_t *stream = fixture_join(sim, hosts - 1, 0, RMC_XMIT)->app->streams[0];
        sim_send(stream, 10, 0, 100);
        fixture_settle(sim, 6 * RMC_SECOND);
        cr_assert_eq(fixture_received(receiver, stream), 10);
        cr_assert_leq(sim->lookups, 12);
        fixture_end(sim);
    }
}

Test(networks, multicast_keeps_to_a_smaller_mtu_of_its_own)
{
    for (unsigned hosts = 4; hosts <= 20; hosts += 16) {
        sim_t *sim = fixture_start(
            &(sim_opts_t){.hosts = hosts, .mtu = 9188, .faults.multicast_mtu = 2044 - 28}, hosts);
        for (unsigned round = 0; round < 10; round++) {
            fixture_flow(sim, 200);
            sim_run_for(sim, 300 * RMC_MS);
        }
        sim->bytes_on[0] = 0;
        fixture_flow(sim, 1000);
        cr_assert_lt(sim->bytes_on[0], 1500000, "%u hosts get copies", hosts);
        cr_assert_leq(fixture_events(sim->processes[0], RMC_EVENT_ROUTE), hosts - 1);
        fixture_end(sim);
    }
}

Test(networks, multicast_is_not_given_up_at_the_start_of_a_long_path)
{
    for (unsigned seed = 1; seed <= 48; seed++) {
        unsigned hosts = seed % 4 == 0 ? 20 : 4;
        sim_t *sim = sim_create(&(sim_opts_t){.seed = seed,
                                              .hosts = hosts,
                                              .faults.delay_ns = (1 + seed % 3) * 5 * RMC_MS,
                                              .faults.byte_ns = seed & 2 ? 8 : 0});

        for (unsigned host = 0; host < hosts; host++) {
            fixture_join(sim, host, host, host == 0 ? RMC_XMIT : RMC_RECV);
            sim_run_for(sim, sim_random(sim, 1 + seed % 5 * RMC_MS));
        }
        while (fixture_events(sim->processes[0], RMC_EVENT_JOINED) < hosts - 1)
            sim_run_for(sim, 100 * RMC_US);
        sim_run_for(sim, sim_random(sim, 100 * RMC_MS));
        fixture_flow(sim, 500);
        cr_expect_leq(fixture_events(sim->processes[0], RMC_EVENT_ROUTE), hosts - 1, "seed %u",
                      seed);
        fixture_end(sim);
    }
}
