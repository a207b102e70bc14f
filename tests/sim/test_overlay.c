/* Joining, leaving and restarting are the same at every depth of the overlay. */
#include "fixture.h"

#include "inspect.h"

static sim_process_t *last_of(const sim_t *sim)
{
    return sim->processes[sim->process_count - 1];
}

Test(overlay, an_unsubscription_outlives_the_parent_that_it_went_to)
{
    for (fixture_shape_t shape = FIXTURE_DEEP; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){.faults.no_refusals = true});
        const rmc_send_stream_t *stream = fixture_stream(sim)->handle->shared.send_stream;

        cr_assert_gt(inspect_depth(last_of(sim)), 1);
        sim_crash(inspect_parent(last_of(sim)));
        sim_close(last_of(sim), 0, 0);
        sim_run_for(sim, 15 * RMC_SECOND);
        cr_assert_eq(rmc_send_stream_status(stream).receivers, sim->process_count - 3);
        fixture_end(sim);
    }
}

Test(overlay, guests_that_have_met_each_other_first_join_the_job_too)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){.hosts = 1, .unicast_only = true});
        unsigned host = sim->opts.hosts - 1;

        fixture_list_hosts(sim, 5, 1);
        sim_process_t *guests[] = {fixture_join(sim, host, RMC_RANK_NONE, RMC_RECV),
                                   fixture_join(sim, host, RMC_RANK_NONE, RMC_RECV)};
        fixture_settle(sim, 100 * RMC_MS);
        fixture_flow(sim, 10);
        for (size_t i = 0; i < RMC_COUNT(guests); i++)
            cr_assert_eq(fixture_received(guests[i], fixture_stream(sim)), 10);
        fixture_end(sim);
    }
}

Test(overlay, a_guest_joins_through_any_one_member)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){.hosts = 1, .unicast_only = true});

        fixture_list_hosts(sim, last_of(sim)->host, 1);
        sim_process_t *guest = fixture_join(sim, sim->opts.hosts - 1, RMC_RANK_NONE, RMC_RECV);
        fixture_settle(sim, 100 * RMC_MS);
        fixture_flow(sim, 10);
        cr_assert_eq(fixture_received(guest, fixture_stream(sim)), 10);
        cr_assert_eq(rmc_membership_is_large(rmc_node_membership(guest->node)),
                     shape != FIXTURE_FLAT);
        fixture_end(sim);
    }
}

static bool is_in_subtree(const sim_process_t *process, const sim_process_t *top)
{
    while (process != NULL && process != top)
        process = inspect_parent(process);
    return process != NULL;
}

Test(overlay, the_death_of_a_whole_subtree_is_detected)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){.faults.no_refusals = true});
        sim_process_t *doomed[SIM_PROCESSES_MAX];
        unsigned count = 0;

        for (unsigned i = 0; i < sim->process_count; i++) {
            if (is_in_subtree(sim->processes[i], sim->processes[1]))
                doomed[count++] = sim->processes[i];
        }
        cr_assert(shape == FIXTURE_FLAT || count > 3);
        for (unsigned i = 0; i < count; i++)
            sim_crash(doomed[i]);
        fixture_settle(sim, 15 * RMC_SECOND);
        cr_assert_eq(fixture_events(sim->processes[2], RMC_EVENT_FAILED), count);
        fixture_end(sim);
    }
}

Test(overlay, a_killed_process_is_reported_everywhere_within_one_and_a_half_seconds)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        for (uint64_t seed = 0; seed < 6; seed++) {
            sim_t *sim = fixture_start_shape(shape, (sim_opts_t){.seed = seed});
            sim_process_t *victims[] = {sim->processes[0], sim->processes[1], last_of(sim)};

            sim_run_for(sim, 3 * RMC_SECOND + sim_random(sim, RMC_SECOND));
            sim_crash(victims[seed % 3]);
            sim_run_for(sim, 1500 * RMC_MS);
            fixture_settle(sim, 0);
            cr_assert_eq(fixture_events(sim->processes[2], RMC_EVENT_FAILED), 1);
            fixture_end(sim);
        }
    }
}

Test(overlay, a_host_that_was_cut_off_comes_back_alone_as_new)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){0});

        for (unsigned host = 0; host < sim->opts.hosts; host++) {
            if (host != 3) {
                sim_cut(sim, 3, host, 30 * RMC_SECOND);
                sim_cut(sim, host, 3, 30 * RMC_SECOND);
            }
        }
        sim_run_for(sim, 30 * RMC_SECOND);
        fixture_flow(sim, 10);
        for (unsigned i = 0; i < sim->process_count; i++)
            cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_EVICTED), i == 3, "p%u", i);
        fixture_end(sim);
    }
}

/* Silence ends a membership only in a job that spans hosts. */
static void wake_beside_a_newcomer(uint64_t seed, bool spans_hosts)
{
    sim_t *sim =
        sim_create(&(sim_opts_t){.seed = seed, .hosts = 2, .tree = true, .dead_after_ms = 2000});

    for (unsigned rank = 0; rank < 4; rank++)
        fixture_join(sim, rank / 3, rank, RMC_RECV);
    fixture_settle(sim, 2 * RMC_SECOND);
    sim_quit(sim->processes[0], 1000);
    if (!spans_hosts)
        sim_quit(sim->processes[3], 1000);
    fixture_settle(sim, 2 * RMC_SECOND);
    sim_stop(sim->processes[2], 5 * RMC_SECOND);

    const sim_process_t *newcomer = fixture_join(sim, 0, 0, RMC_RECV);
    sim_run_for(sim, 6 * RMC_SECOND);
    fixture_settle(sim, 10 * RMC_SECOND);
    cr_assert_eq(fixture_events(newcomer, RMC_EVENT_EVICTED), 0);
    cr_assert_eq(fixture_events(sim->processes[2], RMC_EVENT_EVICTED), spans_hosts);
    fixture_end(sim);
}

Test(overlay, a_stopped_node_does_not_evict_a_new_neighbour_on_waking)
{
    for (uint64_t seed = 0; seed < 20; seed++)
        wake_beside_a_newcomer(seed, seed % 2);
}

Test(overlay, links_that_nobody_needs_are_closed_unnoticed)
{
    enum { HOSTS = 40 };
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = HOSTS});

    /* Started last to first, nodes make do with whatever parents they find. */
    for (unsigned rank = HOSTS; rank-- > 0;) {
        fixture_join(sim, rank, rank, RMC_RECV);
        sim_run_for(sim, 5 * RMC_MS);
    }
    sim_run_for(sim, 10 * RMC_SECOND);
    for (unsigned i = 0; i < HOSTS; i++) {
        /* Itself, a parent, and about eight children. */
        cr_assert_leq(rmc_links_open_count(rmc_node_links(sim->processes[i]->node)), 12);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_JOINED), HOSTS - 1);
        cr_assert_eq(fixture_events(sim->processes[i], RMC_EVENT_FAILED), 0);
    }
    fixture_end(sim);
}

Test(overlay, a_restarted_rank_is_not_heard_before_it_has_joined)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){.faults.no_refusals = true});
        const sim_process_t *receiver = sim->processes[7];

        sim_crash(sim->processes[5]);
        sim_stream_t *stream = fixture_write_to(fixture_join(sim, 6, 5, RMC_RECV), receiver->rank);
        for (unsigned ms = 0; ms < 30000 && fixture_received(receiver, stream) == 0; ms++)
            sim_run_for(sim, RMC_MS);
        cr_assert_eq(fixture_received(receiver, stream), 1);
        cr_assert(receiver->app->known_peers[stream->process->index].member);
        fixture_end(sim);
    }
}

Test(overlay, a_restarted_rank_that_dies_before_it_has_joined_is_never_heard)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){0});
        const sim_process_t *receiver = sim->processes[7];
        unsigned rings = sim_rings_held(receiver);

        /* The first holder's host is silent, while the second's refuses. */
        sim_crash(sim->processes[5]);
        for (unsigned host = 0; host < sim->opts.hosts; host++)
            sim_cut(sim, 5, host, 15 * RMC_SECOND);
        sim_stream_t *stream = fixture_write_to(fixture_join(sim, 6, 5, RMC_RECV), receiver->rank);
        sim_run_for(sim, 100 * RMC_MS);
        cr_assert_eq(sim_rings_held(receiver), rings);

        sim_crash(stream->process);
        sim_run_for(sim, 5 * RMC_SECOND);
        cr_assert_eq(sim_rings_held(receiver), rings);
        fixture_settle(sim, 30 * RMC_SECOND);
        cr_assert_eq(fixture_received(receiver, stream), 0);
        cr_assert_eq(receiver->app->known_peers[stream->process->index].joins, 0);
        fixture_end(sim);
    }
}

Test(overlay, a_restarted_rank_joins_after_its_predecessors_last_message)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        sim_t *sim = fixture_start_shape(shape, (sim_opts_t){0});
        sim_process_t *receiver = sim->processes[7];

        sim_pause(receiver->app->subscribers[0]);
        sim_send(fixture_stream(sim), 1, 100, 100);
        sim_run_for(sim, 10 * RMC_MS);
        sim_crash(sim->processes[0]);
        /* The departure is numbered within 1.5 s, and holds later joins back for a second more. */
        sim_run_for(sim, 2500 * RMC_MS);
        sim_stream_t *stream = fixture_write_to(fixture_join(sim, 0, 0, RMC_RECV), receiver->rank);
        sim_run_for(sim, 100 * RMC_MS);
        cr_assert_eq(fixture_received(receiver, stream), 1);
        sim_quit(stream->process, 1000);
        sim_run_for(sim, 100 * RMC_MS);
        cr_assert_eq(receiver->app->known_peers[stream->process->index].joins, 0);

        sim_receive(receiver->app->subscribers[0]);
        fixture_settle(sim, RMC_SECOND);
        cr_assert_eq(receiver->app->known_peers[stream->process->index].joins, 1);
        cr_assert_eq(fixture_events(receiver, RMC_EVENT_LEFT), 1);
        fixture_end(sim);
    }
}

Test(overlay, a_new_sender_whose_parent_falls_silent_still_finds_the_job)
{
    for (fixture_shape_t shape = 0; shape < FIXTURE_SHAPES; shape++) {
        for (uint64_t delay_ns = 0; delay_ns < 400 * RMC_US; delay_ns += 50 * RMC_US) {
            sim_t *sim = fixture_start_shape(
                shape, (sim_opts_t){.dead_after_ms = 2000, .faults.no_refusals = true});
            sim_process_t *old = last_of(sim);

            sim_quit(old, 1000);
            sim_process_t *sender = fixture_join(sim, old->host, old->rank, RMC_XMIT);
            sim_send(sender->app->streams[0], 1, 100, 100);
            sim_drain_later(sender->app->streams[0]);
            while (inspect_parent(sender) == NULL)
                cr_assert(sim_step(sim, sender->health.born_ns + RMC_SECOND), "%s", sim->failure);
            sim_process_t *parent = inspect_parent(sender);
            sim_run_for(sim, delay_ns);
            sim_crash(parent);
            fixture_settle(sim, 30 * RMC_SECOND);
            cr_assert_eq(fixture_received(sim->processes[parent->index == 1 ? 2 : 1],
                                          sender->app->streams[0]),
                         1);
            fixture_end(sim);
        }
    }
}

/* Bit n: rank n has been told of the clash. */
static uint64_t told_of_clash;

static void note_clash(const rmc_event_t *event, void *process)
{
    uint32_t rank = ((const sim_process_t *)process)->rank;

    if (event->kind != RMC_EVENT_ERROR)
        return;
    cr_assert(event->status == RMC_EEXIST && event->channel != NULL, "%s", event->text);
    cr_assert_eq(event->peer.rank, rank == 0 ? ((sim_process_t *)process)->sim->opts.hosts - 1 : 0);
    cr_assert_not(told_of_clash >> rank & 1);
    told_of_clash |= UINT64_C(1) << rank;
}

static void open_number_20(sim_process_t *process, const char *name, unsigned direction)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    rmc_channel_t *channel;

    opts.number = 20;
    sim_enter(process);
    int rc = rmc_channel_open(process->node, name, direction, &opts, &channel);
    sim_leave(process);
    cr_assert_eq(rc, 0);
    sim_run_for(process->sim, 100 * RMC_MS);
}

Test(overlay, a_name_clash_is_told_to_both_ends_and_nobody_else)
{
    for (unsigned i = 0; i < 4; i++) {
        unsigned hosts = i < 2 ? 3 : 40;
        bool sender_first = i % 2;
        sim_t *sim = sim_create(&(sim_opts_t){.hosts = hosts});

        told_of_clash = 0;
        for (unsigned rank = 0; rank < hosts; rank++)
            sim_spawn(sim, rank, rank, note_clash, 0);
        sim_run_for(sim, 5 * RMC_SECOND);
        if (sender_first)
            open_number_20(sim->processes[0], "apples", RMC_XMIT);
        open_number_20(last_of(sim), "pears", RMC_RECV);
        if (!sender_first)
            open_number_20(sim->processes[0], "apples", RMC_XMIT);
        cr_assert_eq(told_of_clash, 1 | UINT64_C(1) << (hosts - 1), "%u hosts", hosts);
        sim_destroy(sim);
    }
}
