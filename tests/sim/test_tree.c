/* Streams in a job that is large enough for relays. */
#include "fixture.h"

#include "inspect.h"
#include "runtime/node.h"

#define HOSTS 40U

static sim_t *start_tree(sim_opts_t opts)
{
    opts.hosts = HOSTS;
    opts.tree = true;
    return fixture_start(&opts, HOSTS);
}

/* The living receiver that serves the most others, or the fewest. */
static sim_process_t *find_receiver(const sim_t *sim, bool busiest)
{
    sim_process_t *found = sim->processes[sim->process_count - 1];

    for (unsigned i = 1; i < sim->process_count; i++) {
        sim_process_t *process = sim->processes[i];
        if (process->alive && (!found->alive || (inspect_receivers_below(process) >
                                                 inspect_receivers_below(found)) == busiest))
            found = process;
    }
    cr_assert((inspect_receivers_below(found) > 0) == busiest);
    return found;
}

static void expect_all_to_have(const sim_t *sim, uint64_t count)
{
    for (unsigned i = 1; i < sim->process_count; i++) {
        if (!sim->processes[i]->alive)
            continue;
        cr_assert_eq(fixture_received(sim->processes[i], fixture_stream(sim)), count, "p%u", i);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_LOSS), 0, "p%u", i);
    }
}

typedef struct traffic {
    uint64_t bytes_to[HOSTS];
    uint64_t bytes_from[HOSTS];
    uint64_t bytes_of_copies;
} traffic_t;

static uint64_t count_data(const sim_packet_t *packet, void *arg)
{
    traffic_t *traffic = arg;
    fixture_datagram_t datagram = fixture_inspect(packet);

    if (datagram.is_data && packet->from->host != packet->host) {
        traffic->bytes_to[packet->host] += datagram.size;
        traffic->bytes_from[packet->from->host] += datagram.size;
        traffic->bytes_of_copies += packet->port == 0 ? 0 : datagram.size;
    }
    return 0;
}

static void watch(sim_t *sim, traffic_t *traffic)
{
    *traffic = (traffic_t){0};
    sim->script = count_data;
    sim->script_arg = traffic;
}

Test(tree, nothing_is_lost_when_relays_die_or_leave)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        sim_t *sim = start_tree((sim_opts_t){
            .seed = seed, .unicast_only = seed % 2, .sealed = seed == 2, .faults.loss = 20});
        fixture_flow(sim, 1);
        for (unsigned round = 0; round < 4; round++) {
            sim_send(fixture_stream(sim), 50, 1000, 1000);
            sim_run_for(sim, 500 * RMC_US);
            if (round % 2 == 0)
                sim_crash(find_receiver(sim, true));
            else
                sim_quit(find_receiver(sim, true), 1000);
        }
        fixture_flow(sim, 1);
        expect_all_to_have(sim, fixture_stream(sim)->count);
        cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_FAILED), 2);
        cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_LEFT), 2);
        fixture_end(sim);
    }
}

Test(tree, a_relay_that_falls_silent_is_replaced)
{
    sim_t *sim = start_tree((sim_opts_t){.unicast_only = true, .faults.no_refusals = true});

    fixture_flow(sim, 1);
    sim_crash(find_receiver(sim, true));
    fixture_flow(sim, 100);
    expect_all_to_have(sim, 101);
    fixture_end(sim);
}

/* Rank 0 sends, the ranks go round the hosts, and there is no multicast. */
static sim_t *start_shared_hosts(unsigned hosts, unsigned nodes)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = hosts, .size = nodes, .unicast_only = true});

    for (unsigned rank = 0; rank < nodes; rank++)
        fixture_join(sim, rank % hosts, rank, rank == 0 ? RMC_XMIT : RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    return sim;
}

Test(tree, data_crosses_the_network_once_per_host_and_no_node_sends_many_copies)
{
    enum { JOB_HOSTS = 12, NODES = 36, BYTES = 200 * 1008 };
    sim_t *sim = start_shared_hosts(JOB_HOSTS, NODES);
    traffic_t traffic;

    watch(sim, &traffic);
    fixture_flow(sim, 200);
    expect_all_to_have(sim, 200);
    for (unsigned host = 0; host < JOB_HOSTS; host++) {
        cr_assert_eq(traffic.bytes_to[host], host == 0 ? 0 : BYTES, "host %u", host);
        cr_assert_leq(traffic.bytes_from[host], UINT64_C(4) * BYTES);
    }
    fixture_end(sim);
}

Test(tree, data_crosses_once_per_host_after_ranks_restart)
{
    enum { JOB_HOSTS = 12, NODES = 36, BYTES = 20 * 1008 };
    sim_t *sim = start_shared_hosts(JOB_HOSTS, NODES);
    traffic_t traffic;

    fixture_flow(sim, 1);
    for (unsigned rank = NODES - JOB_HOSTS; rank < NODES; rank++)
        sim_quit(sim->processes[rank], 1000);
    fixture_flow(sim, 1);
    for (unsigned rank = NODES; rank-- > NODES - JOB_HOSTS;)
        fixture_join(sim, rank % JOB_HOSTS, rank, RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    fixture_flow(sim, 1);
    watch(sim, &traffic);
    fixture_flow(sim, 20);
    for (unsigned host = 1; host < JOB_HOSTS; host++)
        cr_assert_eq(traffic.bytes_to[host], BYTES, "host %u", host);
    sim->script = NULL;
    fixture_end(sim);
}

static void lose_multicast_and_find_it_again(bool tree)
{
    sim_t *sim = tree ? start_tree((sim_opts_t){0}) : fixture_start(&(sim_opts_t){.hosts = 4}, 4);
    sim_process_t *sender = sim->processes[0];
    unsigned routes = 0;
    traffic_t traffic;

    for (unsigned phase = 0; phase < 3; phase++) {
        sim->faults.no_multicast = phase == 1;
        for (int i = 0; i < 10; i++) {
            fixture_flow(sim, 5);
            sim_run_for(sim, 500 * RMC_MS);
        }
        watch(sim, &traffic);
        fixture_flow(sim, 50);
        cr_assert_eq(traffic.bytes_of_copies > 0, phase == 1, "phase %u", phase);
        cr_assert_gt(fixture_events(sender, RMC_EVENT_ROUTE), routes, "phase %u", phase);
        routes = fixture_events(sender, RMC_EVENT_ROUTE);
    }
    expect_all_to_have(sim, 300);
    sim->script = NULL;
    fixture_end(sim);
}

Test(tree, multicast_that_stops_and_comes_back_loses_nothing)
{
    lose_multicast_and_find_it_again(true);
}

Test(tree, multicast_that_stops_and_comes_back_loses_nothing_without_relays)
{
    lose_multicast_and_find_it_again(false);
}

Test(tree, a_stall_names_the_leaf_and_evicting_it_frees_the_rest)
{
    sim_t *sim = start_tree((sim_opts_t){0});
    sim_stream_t *stream = fixture_stream(sim);

    fixture_flow(sim, 1);
    sim_process_t *leaf = find_receiver(sim, false);
    sim_pause(leaf->app->subscribers[0]);
    sim_send(stream, 2000, 1000, 1000);
    sim_run_for(sim, 2 * RMC_SECOND);
    cr_assert_eq(fixture_events(stream->process, RMC_EVENT_STALLED), 1);
    cr_assert_eq(stream->process->app->last_peer[RMC_EVENT_STALLED], leaf->rank);

    sim_evict(stream, leaf->rank);
    sim_run_for(sim, 2 * RMC_SECOND);
    cr_assert_eq(fixture_received(find_receiver(sim, true), stream), 2001);
    sim_receive(leaf->app->subscribers[0]);
    sim_run_for(sim, 10 * RMC_MS);
    fixture_flow(sim, 1);
    cr_assert_gt(fixture_events(leaf, RMC_EVENT_LOSS), 0);
    cr_assert(sim_was_delivered(leaf->app->subscribers[0], stream, 2001));
    fixture_end(sim);
}

Test(tree, a_stall_names_a_relay_that_has_frozen)
{
    sim_t *sim = start_tree((sim_opts_t){.unicast_only = true});
    sim_stream_t *stream = fixture_stream(sim);

    sim_send(stream, 2000, 1000, 1000);
    sim_run_for(sim, 3 * RMC_MS);
    sim_process_t *relay = find_receiver(sim, true);
    sim_stop(relay, 3 * RMC_SECOND);
    fixture_settle(sim, 10 * RMC_SECOND);
    cr_assert_eq(fixture_events(stream->process, RMC_EVENT_STALLED), 1);
    cr_assert_eq(stream->process->app->last_peer[RMC_EVENT_STALLED], relay->rank);
    fixture_end(sim);
}

static uint64_t packets_in_ten_seconds(sim_process_t *process)
{
    process->usage = (sim_usage_t){0};
    sim_run_for(process->sim, 10 * RMC_SECOND);
    return process->usage.packets_in + process->usage.packets_out;
}

Test(tree, idle_direct_streams_cost_no_packets_and_still_report_a_death)
{
    sim_t *sim = start_tree((sim_opts_t){.faults.no_refusals = true});
    sim_process_t *writer = sim->processes[HOSTS - 1];

    sim_run_for(sim, 5 * RMC_SECOND);
    uint64_t before = packets_in_ten_seconds(writer);
    for (unsigned round = 1; round <= 2; round++) {
        for (uint32_t rank = 0; rank < SIM_TARGETS; rank++)
            fixture_write_to(writer, rank);
        sim_run_for(sim, 30 * RMC_SECOND);
        cr_assert_leq(packets_in_ten_seconds(writer), before + before / 4);
        for (uint32_t rank = 0; rank < SIM_TARGETS; rank++)
            cr_assert_eq(
                fixture_received(sim->processes[rank], writer->app->streams[SIM_DIRECT + rank]),
                round);
    }
    cr_assert_eq(fixture_events(writer, RMC_EVENT_UNREACHABLE), 0);

    sim_crash(sim->processes[7]);
    fixture_settle(sim, 30 * RMC_SECOND);
    cr_assert_eq(fixture_events(writer, RMC_EVENT_UNDELIVERED), 1);
    sim_crash(writer);
    fixture_settle(sim, 30 * RMC_SECOND);
    for (uint32_t rank = 0; rank < 7; rank++)
        cr_assert_eq(fixture_events(sim->processes[rank], RMC_EVENT_LOSS), 1, "p%u", rank);
    fixture_end(sim);
}

Test(tree, relays_give_their_pages_back_each_time_a_stream_with_history_falls_idle)
{
    sim_t *sim = start_tree((sim_opts_t){0});
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.log_size = 64 * RMC_KIB;
    opts.history_size = 4 * RMC_KIB;
    sim_close(sim->processes[0], 0, 0);
    sim_open(sim->processes[0], 0, RMC_XMIT, &opts);
    for (unsigned round = 0; round < 2; round++) {
        fixture_flow(sim, 2);
        sim_idle(sim);
    }
    fixture_end(sim);
}

Test(tree, a_job_that_ends_as_it_gets_the_last_message_is_a_success)
{
    sim_t *sim = start_tree((sim_opts_t){0});
    sim_stream_t *stream = fixture_stream(sim);

    sim_send(stream, 1, 100, 100);
    for (unsigned open = HOSTS - 1; open > 0 && sim_step(sim, RMC_NEVER);) {
        for (unsigned i = 1; i < HOSTS; i++) {
            sim_process_t *process = sim->processes[i];
            if (process->app->subscribers[0] != NULL && fixture_received(process, stream) == 1) {
                sim_close(process, 0, 0);
                open--;
            }
        }
    }
    cr_assert_eq(sim_drain(stream, 100), 0);
    fixture_end(sim);
}
