/* Jobs that are joined by a tree, and streams that are relayed. */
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

static void flow(sim_t *sim, uint64_t count)
{
    sim_send(fixture_stream(sim), count, 1000, 1000);
    fixture_settle(sim, 30 * RMC_SECOND);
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
        flow(sim, 1);
        for (unsigned round = 0; round < 4; round++) {
            sim_send(fixture_stream(sim), 50, 1000, 1000);
            sim_run_for(sim, 500 * RMC_US);
            if (round % 2 == 0)
                sim_crash(find_receiver(sim, true));
            else
                sim_quit(find_receiver(sim, true), 1000);
        }
        flow(sim, 1);
        expect_all_to_have(sim, fixture_stream(sim)->count);
        cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_FAILED), 2);
        cr_assert_eq(fixture_events(sim->processes[0], RMC_EVENT_LEFT), 2);
        fixture_end(sim);
    }
}

Test(tree, a_relay_that_falls_silent_is_replaced)
{
    sim_t *sim = start_tree((sim_opts_t){.unicast_only = true, .faults.no_refusals = true});

    flow(sim, 1);
    sim_crash(find_receiver(sim, true));
    flow(sim, 100);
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
    flow(sim, 200);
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

    flow(sim, 1);
    for (unsigned rank = NODES - JOB_HOSTS; rank < NODES; rank++)
        sim_quit(sim->processes[rank], 1000);
    flow(sim, 1);
    for (unsigned rank = NODES; rank-- > NODES - JOB_HOSTS;)
        fixture_join(sim, rank % JOB_HOSTS, rank, RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    flow(sim, 1);
    watch(sim, &traffic);
    flow(sim, 20);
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
            flow(sim, 5);
            sim_run_for(sim, 500 * RMC_MS);
        }
        watch(sim, &traffic);
        flow(sim, 50);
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

Test(tree, multicast_that_stops_and_comes_back_loses_nothing_in_a_mesh)
{
    lose_multicast_and_find_it_again(false);
}

Test(tree, a_stall_names_the_leaf_and_evicting_it_frees_the_rest)
{
    sim_t *sim = start_tree((sim_opts_t){0});
    sim_stream_t *stream = fixture_stream(sim);

    flow(sim, 1);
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
    flow(sim, 1);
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

Test(tree, an_unsubscription_outlives_the_parent_that_it_went_to)
{
    sim_t *sim = start_tree((sim_opts_t){.faults.no_refusals = true});

    sim_crash(sim->processes[1]);
    sim_close(sim->processes[9], 0, 0);
    sim_run_for(sim, 15 * RMC_SECOND);
    cr_assert_eq(rmc_send_stream_status(fixture_stream(sim)->handle->shared.send_stream).receivers,
                 HOSTS - 3);
    fixture_end(sim);
}

/* Starts a rank on every host but the last, which the job does not list. */
static void start_all_but_one(sim_t *sim)
{
    unsigned count = sim->opts.hosts - 1;
    unsigned *listed = sim_allocate(sim, count * sizeof *listed);

    for (unsigned host = 0; host < count; host++)
        listed[host] = host;
    sim->seed_hosts = listed;
    sim->seed_host_count = count;
    for (unsigned rank = 0; rank < count; rank++)
        fixture_join(sim, rank, rank, rank == 0 ? RMC_XMIT : RMC_RECV);
}

Test(tree, guests_that_have_met_each_other_first_join_it_too)
{
    const unsigned way_in[] = {5};
    sim_t *sim =
        sim_create(&(sim_opts_t){.hosts = HOSTS, .unicast_only = true, .ignore_failures = true});

    start_all_but_one(sim);
    sim->seed_hosts = way_in;
    sim->seed_host_count = 1;
    sim_process_t *guests[] = {fixture_join(sim, HOSTS - 1, RMC_RANK_NONE, RMC_RECV),
                               fixture_join(sim, HOSTS - 1, RMC_RANK_NONE, RMC_RECV)};
    sim_run_for(sim, 2 * RMC_SECOND);
    sim_send(fixture_stream(sim), 10, 1000, 1000);
    sim_run_for(sim, 100 * RMC_MS);
    for (size_t i = 0; i < RMC_COUNT(guests); i++) {
        cr_assert_eq(fixture_received(guests[i], fixture_stream(sim)), 10);
        cr_assert_eq(rmc_node_members(guests[i]->node, NULL, 0), HOSTS + 1);
    }
    sim_destroy(sim);
}

static void join_a_guest_through_one_member(unsigned hosts)
{
    const unsigned way_in[] = {hosts - 2};
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = hosts, .unicast_only = true});

    start_all_but_one(sim);
    fixture_settle(sim, 2 * RMC_SECOND);

    sim->seed_hosts = way_in;
    sim->seed_host_count = 1;
    sim_process_t *guest = fixture_join(sim, hosts - 1, RMC_RANK_NONE, RMC_RECV);
    fixture_settle(sim, 100 * RMC_MS);
    flow(sim, 10);
    cr_assert_eq(fixture_received(guest, fixture_stream(sim)), 10);
    cr_assert_eq(rmc_membership_is_large(rmc_node_membership(guest->node)), hosts == HOSTS);
    fixture_end(sim);
}

Test(tree, a_guest_joins_through_any_one_member)
{
    join_a_guest_through_one_member(HOSTS);
    join_a_guest_through_one_member(5);
}

Test(tree, the_death_of_a_whole_subtree_is_detected)
{
    sim_t *sim = start_tree((sim_opts_t){.faults.no_refusals = true});

    /* A host, and its subtree in the overlay. */
    sim_crash(sim->processes[1]);
    for (unsigned i = 9; i <= 16; i++)
        sim_crash(sim->processes[i]);
    fixture_settle(sim, 15 * RMC_SECOND);
    cr_assert_eq(fixture_events(sim->processes[HOSTS - 1], RMC_EVENT_FAILED), 9);
    fixture_end(sim);
}

Test(tree, a_host_that_was_cut_off_comes_back_alone_as_new)
{
    sim_t *sim = start_tree((sim_opts_t){0});

    for (unsigned host = 0; host < HOSTS; host++) {
        if (host != 20) {
            sim_cut(sim, 20, host, 30 * RMC_SECOND);
            sim_cut(sim, host, 20, 30 * RMC_SECOND);
        }
    }
    sim_run_for(sim, 30 * RMC_SECOND);
    flow(sim, 10);
    for (unsigned i = 0; i < HOSTS; i++)
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_EVICTED), i == 20, "p%u", i);
    fixture_end(sim);
}

/* Returns whether the stopped node was declared failed, which happens if the newcomer monitors it.
 */
static bool wake_beside_a_newcomer(uint64_t seed)
{
    sim_t *sim =
        sim_create(&(sim_opts_t){.seed = seed, .hosts = 2, .tree = true, .dead_after_ms = 2000});

    for (unsigned rank = 0; rank < 4; rank++)
        fixture_join(sim, rank / 3, rank, RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    sim_quit(sim->processes[0], 1000);
    sim_quit(sim->processes[3], 1000);
    fixture_settle(sim, 2 * RMC_SECOND);
    sim_stop(sim->processes[2], 5 * RMC_SECOND);

    /* It gets the lowest port, so it has no parent, and no link to another host. */
    const sim_process_t *newcomer = fixture_join(sim, 0, 0, RMC_RECV);
    sim_run_for(sim, 6 * RMC_SECOND);
    fixture_settle(sim, 10 * RMC_SECOND);
    cr_assert_eq(fixture_events(newcomer, RMC_EVENT_EVICTED), 0);
    bool given_up = fixture_events(sim->processes[2], RMC_EVENT_EVICTED) > 0;
    fixture_end(sim);
    return given_up;
}

Test(tree, a_stopped_node_that_was_given_up_does_not_evict_its_neighbour_on_waking)
{
    unsigned given_up = 0;

    for (uint64_t seed = 0; seed < 10; seed++)
        given_up += wake_beside_a_newcomer(seed);
    cr_assert_gt(given_up, 0);
}

Test(tree, links_that_nobody_needs_are_closed_unnoticed)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = HOSTS, .tree = true});

    /* Started last to first, nodes make do with whatever parents they find. */
    for (unsigned rank = HOSTS; rank-- > 0;) {
        fixture_join(sim, rank, rank, RMC_RECV);
        sim_run_for(sim, 5 * RMC_MS);
    }
    sim_run_for(sim, 10 * RMC_SECOND);
    for (unsigned i = 0; i < HOSTS; i++) {
        /* Itself, a parent, eight children, and its two neighbours by id. */
        cr_assert_leq(rmc_links_open_count(rmc_node_links(sim->processes[i]->node)), 12);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_JOINED), HOSTS - 1);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_FAILED), 0);
    }
    fixture_end(sim);
}

static uint64_t packets_in_ten_seconds(sim_process_t *process)
{
    process->usage = (sim_usage_t){0};
    sim_run_for(process->sim, 10 * RMC_SECOND);
    return process->usage.packets_in + process->usage.packets_out;
}

static sim_stream_t *write_to(sim_process_t *process, uint32_t rank)
{
    sim_stream_t *stream = process->app->streams[SIM_DIRECT + rank];

    if (stream == NULL)
        stream = sim_open_direct(process, &(rmc_name_t){.rank = rank});
    sim_receive(process->sim->processes[rank]->app->subscribers[SIM_DIRECT]);
    sim_send(stream, 1, 100, 100);
    return stream;
}

Test(tree, idle_direct_streams_cost_no_packets_and_still_report_a_death)
{
    sim_t *sim = start_tree((sim_opts_t){.faults.no_refusals = true});
    sim_process_t *writer = sim->processes[HOSTS - 1];

    sim_run_for(sim, 5 * RMC_SECOND);
    uint64_t before = packets_in_ten_seconds(writer);
    for (unsigned round = 1; round <= 2; round++) {
        for (uint32_t rank = 0; rank < SIM_TARGETS; rank++)
            write_to(writer, rank);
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

Test(tree, a_restarted_rank_is_not_heard_before_it_has_joined)
{
    sim_t *sim = start_tree((sim_opts_t){.faults.no_refusals = true});
    const sim_process_t *receiver = sim->processes[7];

    sim_crash(sim->processes[20]);
    sim_stream_t *stream = write_to(fixture_join(sim, 30, 20, RMC_RECV), receiver->rank);
    for (unsigned ms = 0; ms < 30000 && fixture_received(receiver, stream) == 0; ms++)
        sim_run_for(sim, RMC_MS);
    cr_assert_eq(fixture_received(receiver, stream), 1);
    cr_assert(receiver->app->known_peers[stream->process->index].member);
    fixture_end(sim);
}

Test(tree, a_restarted_rank_that_dies_before_it_has_joined_is_never_heard)
{
    sim_t *sim = start_tree((sim_opts_t){0});
    const sim_process_t *receiver = sim->processes[7];

    /* The first holder's host is silent, while the second's refuses. */
    sim_crash(sim->processes[20]);
    for (unsigned host = 0; host < HOSTS; host++)
        sim_cut(sim, 20, host, 15 * RMC_SECOND);
    sim_stream_t *stream = write_to(fixture_join(sim, 30, 20, RMC_RECV), receiver->rank);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq(sim_rings_held(receiver), 0);

    sim_crash(stream->process);
    sim_run_for(sim, 5 * RMC_SECOND);
    cr_assert_eq(sim_rings_held(receiver), 0);
    fixture_settle(sim, 30 * RMC_SECOND);
    cr_assert_eq(fixture_received(receiver, stream), 0);
    cr_assert_eq(receiver->app->known_peers[stream->process->index].joins, 0);
    fixture_end(sim);
}

Test(tree, a_restarted_rank_joins_after_its_predecessors_last_message)
{
    sim_t *sim = start_tree((sim_opts_t){0});
    sim_process_t *receiver = sim->processes[7];

    sim_pause(receiver->app->subscribers[0]);
    sim_send(fixture_stream(sim), 1, 100, 100);
    sim_run_for(sim, 10 * RMC_MS);
    sim_crash(sim->processes[0]);
    sim_run_for(sim, 2 * RMC_SECOND);
    sim_stream_t *stream = write_to(fixture_join(sim, 0, 0, RMC_RECV), receiver->rank);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq(fixture_received(receiver, stream), 1);
    sim_quit(stream->process, 1000);
    sim_run_for(sim, 100 * RMC_MS);

    sim_receive(receiver->app->subscribers[0]);
    fixture_settle(sim, RMC_SECOND);
    cr_assert_eq(receiver->app->known_peers[stream->process->index].joins, 1);
    cr_assert_eq(fixture_events(receiver, RMC_EVENT_LEFT), 1);
    fixture_end(sim);
}

Test(tree, a_new_sender_whose_parent_falls_silent_still_finds_the_job)
{
    for (uint64_t delay_ns = 0; delay_ns < 400 * RMC_US; delay_ns += 50 * RMC_US) {
        sim_t *sim = start_tree((sim_opts_t){.dead_after_ms = 2000, .faults.no_refusals = true});

        sim_quit(sim->processes[20], 1000);
        sim_stream_t *stream = fixture_join(sim, 20, 20, RMC_XMIT)->app->streams[0];
        sim_send(stream, 1, 100, 100);
        sim_drain_later(stream);
        sim_run_for(sim, delay_ns);
        sim_crash(sim->processes[2]);
        fixture_settle(sim, 30 * RMC_SECOND);
        cr_assert_eq(fixture_received(sim->processes[1], stream), 1);
        fixture_end(sim);
    }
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
        flow(sim, 2);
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
