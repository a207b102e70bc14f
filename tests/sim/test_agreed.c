/* Agreed channels: the random runs, and one test for each rule. */
#include "agreed_app.h"
#include "random_run.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>

#define DEFAULT_SEEDS 300
#define TIMEOUT_NS (30 * RMC_SECOND)

Test(agreed_seeds, keep_agreement_order_and_views)
{
    const agreed_coverage_t *c = &agreed_coverage;

    sim_run_seeds(agreed_random_run, false, DEFAULT_SEEDS);
    fprintf(stderr,
            "agreed: %" PRIu64 " messages, %" PRIu64 " views, %" PRIu64 " groups, %" PRIu64
            " losses, %" PRIu64 " transfers, %" PRIu64 " crashes (%" PRIu64
            " in a view change), %" PRIu64 " partitions (%" PRIu64 " in a view change)\n",
            c->messages, c->views, c->groups, c->losses, c->transfers, c->crashes,
            c->crashes_in_view_change, c->partitions, c->partitions_in_view_change);
}

Test(agreed_in_a_tree, keep_agreement_order_and_views)
{
    sim_run_seeds(agreed_random_run, true, DEFAULT_SEEDS / 6);
}

static sim_t *sim;
static agreed_record_t *record;
static agreed_app_t *apps[RMC_VIEW_MAX];

static void assert_no_failure(void)
{
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
}

static void settle(void)
{
    agreed_settle(record, TIMEOUT_NS);
    assert_no_failure();
}

static void join(unsigned rank)
{
    apps[rank] = agreed_open(record, agreed_spawn(record, rank, rank), RMC_BIDIR, true);
}

/* Each rank on a host of its own, all in one view. Rank 0 is the orderer. */
static void begin_with(sim_opts_t opts, unsigned ranks)
{
    opts.hosts = opts.size = ranks;
    sim = sim_create(&opts);
    record = agreed_record_create(sim);
    for (unsigned rank = 0; rank < ranks; rank++)
        join(rank);
    settle();
    sim_run_for(sim, RMC_SECOND);
    cr_assert_eq(agreed_replica(apps[0])->view.own_index,
                 agreed_replica(apps[0])->view.epoch.orderer);
}

static void begin(unsigned ranks)
{
    begin_with((sim_opts_t){.seed = 1}, ranks);
}

static void end(void)
{
    assert_no_failure();
    sim_destroy(sim);
}

static void say(unsigned rank, size_t size)
{
    cr_assert(agreed_send(apps[rank], size));
}

TestSuite(agreed, .fini = end);

Test(agreed, delivery_resumes_within_100_ms_of_the_orderers_death)
{
    for (unsigned refusals = 0; refusals < 2; refusals++) {
        if (sim != NULL)
            end();
        begin_with((sim_opts_t){.seed = 1, .faults.no_refusals = !refusals}, 5);
        uint64_t killed_ns = sim->now_ns;
        sim_kill(apps[0]->process);
        say(3, 32);
        settle();
        for (unsigned rank = 1; rank < 5; rank++) {
            cr_assert_eq(apps[rank]->delivered, 1);
            cr_assert_lt(apps[rank]->delivered_ns - killed_ns, 100 * RMC_MS);
            cr_assert_eq(apps[rank]->losses, 0);
        }
    }
}

Test(agreed, what_a_dead_member_delivered_reaches_a_survivor_that_never_had_it)
{
    begin(3);
    sim_cut(sim, 0, 2, RMC_SECOND);
    say(0, 5000);
    while (apps[0]->delivered == 0)
        cr_assert(sim_step(sim, sim->now_ns + RMC_SECOND));
    cr_assert_eq(apps[2]->delivered, 0);
    sim_kill(apps[0]->process);
    settle();
    cr_assert(apps[1]->delivered == 1 && apps[2]->delivered == 1 && record->losses == 0);
}

Test(agreed, a_dead_senders_stream_ends_at_a_whole_message)
{
    begin(3);
    say(1, 100);
    say(1, 200000);
    while (apps[2]->delivered == 0)
        cr_assert(sim_step(sim, sim->now_ns + RMC_SECOND));
    sim_kill(apps[1]->process);
    settle();
    cr_assert(apps[0]->delivered == 1 && apps[2]->delivered == 1 && record->losses == 0);
}

Test(agreed, a_minority_stops_is_told_and_rejoins_with_a_loss)
{
    begin(5);
    agreed_split(record, 0x03, 20 * RMC_SECOND);
    sim_run_for(sim, RMC_MS);
    say(0, 10);
    say(4, 10);
    sim_run_for(sim, 15 * RMC_SECOND);
    for (unsigned rank = 0; rank < 5; rank++) {
        cr_assert_eq(apps[rank]->delivered, rank >= 2);
        cr_assert_eq(apps[rank]->blocked, rank < 2);
    }
    settle();
    for (unsigned rank = 0; rank < 5; rank++)
        cr_assert(apps[rank]->losses == (rank < 2) && apps[rank]->digest == apps[4]->digest);
    cr_assert(apps[0]->sent[0].undelivered && record->groups == 1);
}

Test(agreed, even_halves_both_stop_and_go_on_without_loss)
{
    begin(4);
    agreed_split(record, 0x03, 20 * RMC_SECOND);
    sim_run_for(sim, RMC_MS);
    say(0, 10);
    say(3, 10);
    sim_run_for(sim, 15 * RMC_SECOND);
    for (unsigned rank = 0; rank < 4; rank++)
        cr_assert(apps[rank]->delivered == 0 && apps[rank]->blocked);
    settle();
    cr_assert(record->groups == 1 && record->messages > 0);
}

Test(agreed, a_minority_that_restarts_does_not_found_a_channel_of_its_own)
{
    begin(5);
    agreed_split(record, 0x03, 20 * RMC_SECOND);
    for (unsigned rank = 0; rank < 2; rank++) {
        sim_kill(apps[rank]->process);
        join(rank);
    }
    sim_run_for(sim, 15 * RMC_SECOND);
    cr_assert(apps[0]->views == 0 && apps[1]->views == 0);
    settle();
    cr_assert_eq(record->groups, 1);
}

Test(agreed, of_two_members_the_survivor_stops_until_the_other_is_back)
{
    begin(2);
    say(0, 10);
    settle();
    uint64_t number = apps[1]->view->view.number;
    sim_kill(apps[0]->process);
    say(1, 10);
    sim_run_for(sim, 30 * RMC_SECOND);
    cr_assert(apps[1]->blocked && apps[1]->delivered == 1);

    join(0);
    settle();
    cr_assert(apps[1]->losses == 1 && apps[1]->view->view.fresh);
    cr_assert_gt(apps[1]->view->view.number, number);
    cr_assert_eq(apps[0]->digest, apps[1]->digest);
}

Test(agreed, of_two_members_one_goes_on_when_the_other_closes)
{
    begin(2);
    cr_assert_eq(sim_exit(apps[0]->process, 1000), 0);
    say(1, 10);
    settle();
    cr_assert(apps[1]->delivered == 1 && apps[1]->losses == 0);
}

Test(agreed, a_busy_orderer_is_replaced_but_stays_a_member)
{
    begin(3);
    unsigned views = record->views;
    sim_keep_away(apps[0]->process, 60 * RMC_SECOND);
    say(1, 10);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert(apps[1]->delivered == 1 && apps[2]->delivered == 1);
    sim_run_for(sim, 60 * RMC_SECOND);
    settle();
    cr_assert(apps[0]->delivered == 1 && record->views == views && record->losses == 0);
}

Test(agreed, a_slow_member_sets_the_pace_and_is_named)
{
    begin(3);
    agreed_pause(apps[2], true);
    while (agreed_send(apps[1], 1000))
        sim_run_for(sim, RMC_MS);
    sim_run_for(sim, 5 * RMC_SECOND);
    cr_assert(apps[1]->stalls == 1 && apps[1]->completed == 0);
    cr_assert_not(agreed_send(apps[1], 1000));
    agreed_pause(apps[2], false);
    settle();
    cr_assert_eq(apps[2]->delivered, apps[1]->sent_count);
}

Test(agreed, a_busy_member_is_evicted_on_request)
{
    begin_with(
        (sim_opts_t){.seed = 1, .config = "\"channels\": {\"table\": {\"evict_after\": \"2s\"}}"},
        3);
    sim_keep_away(apps[2]->process, 20 * RMC_SECOND);
    while (apps[1]->sent_count < 100) {
        agreed_send(apps[1], 1000);
        sim_run_for(sim, 10 * RMC_MS);
    }
    cr_assert(!sim_is_free(apps[2]->process) && apps[0]->delivered == 100);
    settle();
    cr_assert(apps[2]->losses == 1 && apps[2]->digest == apps[0]->digest);
}

Test(agreed, a_joiner_gets_the_state_although_its_state_provider_dies)
{
    begin(5);
    sim_exit(apps[4]->process, 1000);
    say(1, 10);
    settle();
    join(4);
    while (agreed_replica(apps[4])->admission.state != RMC_REPLICA_MEMBER)
        cr_assert(sim_step(sim, sim->now_ns + RMC_SECOND));
    const rmc_epoch_t *epoch = &agreed_replica(apps[4])->view.epoch;
    cr_assert_eq(apps[4]->views, 0);
    sim_kill(apps[epoch->members[epoch->state_provider].name.rank]->process);
    say(3, 10);
    settle();
    cr_assert(apps[4]->digest == apps[3]->digest && record->losses == 0);
}

/* The founder has the only state, and is busy at its first view while the orderer changes. */
static sim_t *start_with_a_busy_founder(uint64_t seed, bool tree)
{
    sim_t *world = sim_create(
        &(sim_opts_t){.seed = seed, .tree = tree, .hosts = 5, .size = 5, .faults.loss = 200});
    agreed_record_t *log = agreed_record_create(world);
    agreed_app_t *all[5];

    log->majority_survives = true;
    for (unsigned rank = 0; rank < 5; rank++)
        all[rank] = agreed_open(log, agreed_spawn(log, rank, rank), RMC_BIDIR, rank < 2);
    while (agreed_replica(all[0])->admission.state != RMC_REPLICA_MEMBER &&
           sim_step(world, RMC_NEVER))
        continue;
    sim_keep_away(all[0]->process, 300 * RMC_MS);
    agreed_send(all[2], 10);
    agreed_settle(log, TIMEOUT_NS);
    return world;
}

Test(agreed_state, is_not_given_up_while_its_origin_is_merely_behind)
{
    sim_run_seeds(start_with_a_busy_founder, false, 200);
}

Test(agreed, an_idle_channel_sends_nothing_and_gives_its_memory_back)
{
    begin(3);
    say(1, 3000);
    settle();
    sim_run_for(sim, 10 * RMC_SECOND);
    for (unsigned rank = 0; rank < 3; rank++) {
        const rmc_agreed_t *agreed = rmc_agreed_of(apps[rank]->channel);
        cr_assert_eq(agreed->alarm_ns, RMC_NEVER);
        cr_assert_eq(agreed->replica.ordering.log.capacity + agreed->replica.outbox.log.capacity,
                     0);
    }
}

static void note_error(const rmc_event_t *event, void *process)
{
    if (event->kind == RMC_EVENT_ERROR)
        *(int *)((sim_process_t *)process)->arg = event->status;
}

Test(agreed, a_node_that_was_refused_does_not_hold_up_a_new_start)
{
    rmc_channel_t *channel;
    int status = 0;

    begin(2);
    sim->max_message_size /= 2;
    sim_process_t *guest = sim_spawn(sim, 1, RMC_RANK_NONE, note_error, 0);
    sim->max_message_size *= 2;
    guest->arg = &status;
    sim_enter(guest);
    cr_assert_eq(rmc_channel_open_agreed(guest->node, "table", RMC_RECV, NULL, NULL, &channel), 0);
    sim_leave(guest);
    sim_run_for(sim, RMC_SECOND);
    cr_assert_eq(status, RMC_ECONFIG);

    sim_kill(apps[0]->process);
    join(0);
    settle();
    cr_assert(apps[1]->view->view.fresh);
    sim_exit(guest, 1000);
}

Test(agreed, sixty_four_members_work_and_one_more_is_refused)
{
    rmc_channel_t *channel;
    int status = 0;

    begin_with(
        (sim_opts_t){.seed = 1, .large_scale = true, .packet_ns = RMC_US, .receive_packets = 4096},
        RMC_VIEW_MAX);
    sim_process_t *guest = sim_spawn(sim, 1, RMC_RANK_NONE, note_error, 0);
    guest->arg = &status;
    sim_enter(guest);
    cr_assert_eq(rmc_channel_open_agreed(guest->node, "table", RMC_RECV, NULL, NULL, &channel), 0);
    sim_leave(guest);
    sim_run_for(sim, 2 * RMC_SECOND);
    cr_assert_eq(status, RMC_ELIMIT);

    sim_kill(apps[0]->process);
    say(RMC_VIEW_MAX - 1, 10);
    settle();
    cr_assert(apps[1]->delivered == 1 && record->losses == 0);
}
