/* What is read from a log's ring in a tree: by a late observer, and by a relay's snapshot. */
#include "fixture.h"

#include "inspect.h"
#include "runtime/node.h"

#define HOSTS 40U

Test(relays, an_observer_linked_during_a_reservation_gets_no_overwritten_bytes)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = HOSTS, .tree = true}, HOSTS);
    sim_process_t *sender = sim->processes[0];
    sim_process_t *observer = sim->processes[HOSTS - 1];
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    void *buffer;

    fixture_open(sender, 1, RMC_XMIT);
    sim_run_for(sim, 30 * RMC_SECOND); /* idle links close */
    cr_assert_null(inspect_link(sender->node, observer->rank));
    sim_cut(sim, sender->host, observer->host, 100 * RMC_MS);
    opts.observer = true;
    sim_open(observer, 1, RMC_RECV, &opts);
    sim_receive(observer->app->subscribers[1]);
    sim_run_for(sim, 50 * RMC_MS);

    /* These fill 60 of the log's 64 KiB, so the reservation covers message 0. */
    sim_stream_t *stream = sender->app->streams[1];
    sim_send(stream, 15, 4088, 4088);
    sim_enter(sender);
    cr_assert_eq(rmc_reserve(stream->handle, 8184, &buffer, 0), 0);
    sim_leave(sender);
    memset((char *)buffer + 4096, 0xee, 4088);
    sim_run_for(sim, RMC_SECOND);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    cr_assert_eq(fixture_events(observer, RMC_EVENT_LOSS), 1);

    sim_enter(sender);
    cr_assert_eq(rmc_unreserve(stream->handle), 0);
    sim_leave(sender);
    sim_send(stream, 3, 100, 100);
    fixture_settle(sim, 5 * RMC_SECOND);
    cr_assert_eq(fixture_received(observer, stream), 3);
    fixture_end(sim);
}

/* Checks every receiver's row in the snapshots of the ranks that relay. */
static void expect_lag(const sim_t *sim, uint64_t messages, uint64_t bytes)
{
    size_t rows = 0;

    for (unsigned i = 1; i < sim->process_count; i++) {
        rmc_snapshot_t *snapshot;
        cr_assert_eq(rmc_node_snapshot(sim->processes[i]->node, RMC_SNAPSHOT_PEERS, &snapshot), 0);
        for (size_t row = 0; row < snapshot->receiver_count; row++, rows++) {
            cr_assert_eq(snapshot->receivers[row]->lag_messages, messages);
            cr_assert_eq(snapshot->receivers[row]->lag_bytes, bytes);
            cr_assert_eq(snapshot->receivers[row]->transit_bytes, 0);
        }
        rmc_snapshot_free(snapshot);
    }
    cr_assert_gt(rows, 0);
}

Test(relays, a_snapshot_shows_the_lag_of_the_receivers_below)
{
    sim_t *sim = fixture_start(&(sim_opts_t){.hosts = HOSTS, .tree = true}, HOSTS);

    for (unsigned round = 0; round < 3; round++) {
        /* Several laps of the ring, with messages that take more than one record. */
        sim_send(fixture_stream(sim), 20, 0, 50000);
        fixture_settle(sim, 30 * RMC_SECOND);
        sim_run_for(sim, round == 1 ? 10 * RMC_SECOND : 100 * RMC_MS); /* once, pages are freed */
        if (round == 0)
            expect_lag(sim, 0, 0);

        for (unsigned i = 1; i < HOSTS; i++)
            sim_pause(sim->processes[i]->app->subscribers[0]);
        sim_send(fixture_stream(sim), 7, 1016, 1016);
        sim_run_for(sim, 500 * RMC_MS);
        expect_lag(sim, 7, 7 * RMC_KIB);
        for (unsigned i = 1; i < HOSTS; i++)
            sim_receive(sim->processes[i]->app->subscribers[0]);
    }
    fixture_settle(sim, 30 * RMC_SECOND);
    fixture_end(sim);
}

static uint64_t count_senders_bytes(const sim_packet_t *packet, void *bytes)
{
    if (packet->from->rank == 0)
        *(uint64_t *)bytes += fixture_inspect(packet).size;
    return 0;
}

/* Rank 0 sends on channel 1, where all others observe. */
static sim_t *start_observers(void)
{
    sim_t *sim =
        fixture_start(&(sim_opts_t){.hosts = HOSTS, .tree = true, .unicast_only = true}, HOSTS);
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.observer = true;
    fixture_open(sim->processes[0], 1, RMC_XMIT);
    for (unsigned rank = 1; rank < HOSTS; rank++) {
        sim_open(sim->processes[rank], 1, RMC_RECV, &opts);
        sim_receive(sim->processes[rank]->app->subscribers[1]);
    }
    fixture_settle(sim, 5 * RMC_SECOND);
    return sim;
}

static void send_slowly(sim_t *sim, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        sim_send(sim->processes[0]->app->streams[1], 1, 1000, 1000);
        sim_run_for(sim, 5 * RMC_MS);
    }
}

Test(relays, observers_relay_to_each_other)
{
    sim_t *sim = start_observers();
    uint64_t bytes = 0;

    sim->script = count_senders_bytes;
    sim->script_arg = &bytes;
    send_slowly(sim, 200);
    sim->script = NULL;
    cr_assert_leq(bytes, UINT64_C(4) * 200 * 1008);
    for (unsigned rank = 1; rank < HOSTS; rank++)
        cr_assert_eq(fixture_received(sim->processes[rank], sim->processes[0]->app->streams[1]),
                     200);
    fixture_end(sim);
}

Test(relays, a_stopped_observer_costs_the_others_nothing)
{
    for (unsigned victim = 1; victim < HOSTS; victim += 6) {
        sim_t *sim = start_observers();
        const sim_stream_t *stream = sim->processes[0]->app->streams[1];

        send_slowly(sim, 10);
        sim_stop(sim->processes[victim], 1500 * RMC_MS);
        send_slowly(sim, 200);
        cr_assert_eq(stream->count, 210, "the sender has waited");
        fixture_settle(sim, 5 * RMC_SECOND);
        for (unsigned rank = 1; rank < HOSTS; rank++)
            cr_assert_eq(fixture_received(sim->processes[rank], stream) == 210, rank != victim,
                         "rank %u, with rank %u stopped", rank, victim);
        fixture_end(sim);
    }
}
