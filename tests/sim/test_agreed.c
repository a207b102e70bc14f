/* Agreed channels: the random runs, and one test for each rule. */
#include "agreed_app.h"
#include "random_run.h"
#include "replicated.h"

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
            " in a view change), %" PRIu64 " partitions (%" PRIu64 " in a view change), %" PRIu64
            " ranks moved, %" PRIu64 " doubled, %" PRIu64 " forced foundings, %" PRIu64
            " runs held to one history\n",
            c->messages, c->views, c->groups, c->losses, c->transfers, c->crashes,
            c->crashes_in_view_change, c->partitions, c->partitions_in_view_change, c->moved_ranks,
            c->doubled_ranks, c->forced_foundings, c->runs_with_one_history);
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
    if (ranks > 9) {
        opts.large_scale = true;
        opts.packet_ns = RMC_US;
        opts.receive_packets = 4096;
    }
    sim = sim_create(&opts);
    record = agreed_record_create(sim);
    for (unsigned rank = 0; rank < ranks; rank++)
        join(rank);
    settle();
    sim_run_for(sim, RMC_SECOND);
    cr_assert_eq(agreed_replica(apps[0])->view.own_index,
                 agreed_replica(apps[0])->view.epoch->orderer);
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

Test(agreed, members_whose_programs_compute_go_on_ordering_and_voting)
{
    begin(3);
    unsigned views = record->views;
    sim_keep_away(apps[0]->process, 60 * RMC_SECOND);
    sim_keep_away(apps[2]->process, 60 * RMC_SECOND);
    say(1, 10);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq(apps[1]->delivered, 1);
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
    for (unsigned rank = 0; rank < 4; rank++)
        agreed_pause(apps[rank], true);
    say(1, 10);
    join(4);
    while (agreed_replica(apps[4])->admission.state != RMC_REPLICA_MEMBER)
        cr_assert(sim_step(sim, sim->now_ns + RMC_SECOND));
    const rmc_epoch_t *epoch = agreed_replica(apps[4])->view.epoch;
    cr_assert_eq(apps[4]->views, 0);
    sim_kill(apps[epoch->members[epoch->state_provider].name.rank]->process);
    for (unsigned rank = 0; rank < 4; rank++) {
        if (agreed_is_open(apps[rank]))
            agreed_pause(apps[rank], false);
    }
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
        const rmc_replica_t *replica = &agreed->endpoint.replica;
        cr_assert_not(agreed->endpoint.timer.armed);
        cr_assert_eq(replica->ordering.log.capacity + replica->outbox.log.capacity, 0);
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

static unsigned count_voters(unsigned ranks)
{
    unsigned count = 0;

    for (unsigned rank = 0; rank < ranks; rank++)
        count += agreed_is_open(apps[rank]) && rmc_replica_is_voter(agreed_replica(apps[rank]));
    return count;
}

Test(agreed, followers_take_the_places_of_voters_that_die)
{
    begin(9);
    for (unsigned dead = 0; dead < 7; dead++) {
        cr_assert_eq(count_voters(9), rmc_min(9 - dead, RMC_DEFAULT_VOTERS));
        say(8, 100);
        sim_kill(apps[dead]->process);
        settle();
        sim_run_for(sim, 100 * RMC_MS);
    }
    cr_assert(apps[8]->delivered == 7 && record->losses == 0 && record->groups == 1);
}

Test(agreed, a_slow_follower_sets_the_pace_and_is_named)
{
    begin(8);
    agreed_pause(apps[7], true);
    while (agreed_send(apps[6], 1000))
        sim_run_for(sim, RMC_MS);
    sim_run_for(sim, 5 * RMC_SECOND);
    cr_assert(apps[6]->stalls == 1 && apps[6]->completed == 0);
    agreed_pause(apps[7], false);
    settle();
    cr_assert_eq(apps[7]->delivered, apps[6]->sent_count);
}

Test(agreed, a_busy_follower_is_evicted_on_request)
{
    begin_with(
        (sim_opts_t){.seed = 1, .config = "\"channels\": {\"table\": {\"evict_after\": \"2s\"}}"},
        8);
    sim_keep_away(apps[7]->process, 20 * RMC_SECOND);
    while (apps[6]->sent_count < 100) {
        agreed_send(apps[6], 1000);
        sim_run_for(sim, 10 * RMC_MS);
    }
    cr_assert_not(sim_is_free(apps[7]->process));
    settle();
    cr_assert(apps[7]->losses == 1 && apps[7]->digest == apps[0]->digest);
}

/* The orderer, another voter and a follower, each seen by a voter and a follower that send. */
Test(agreed, a_member_that_is_cut_off_pauses_the_rest_for_under_500_ms)
{
    static const unsigned victims[] = {0, 3, 6};

    for (unsigned i = 0; i < 2 * RMC_COUNT(victims); i++) {
        unsigned sender = i % 2 ? 7 : 1;
        if (sim != NULL)
            end();
        begin(8);
        agreed_split(record, 1U << victims[i / 2], 20 * RMC_SECOND);
        for (uint64_t sent = 1; sent <= 20; sent++) {
            uint64_t deadline_ns = sim->now_ns + 500 * RMC_MS;
            say(sender, 32);
            while (apps[5]->delivered < sent)
                cr_assert(sim_step(sim, deadline_ns), "rank %u is cut off", victims[i / 2]);
            sim_run_for(sim, 10 * RMC_MS);
        }
        settle();
    }
}

/* Its own messages keep coming, so the orderer is never silent. */
Test(agreed, a_deaf_orderer_that_keeps_sending_pauses_the_rest_for_under_500_ms)
{
    begin(5);
    /* These open its congestion window. */
    for (unsigned i = 0; i < 40; i++) {
        say(0, 30000);
        settle();
    }
    for (unsigned host = 1; host < 5; host++)
        sim_cut(sim, host, 0, 20 * RMC_SECOND);
    uint64_t ordered_seq = agreed_replica(apps[1])->outbox.ordered_seq;
    say(1, 32);
    for (unsigned ms = 0; ms < 450; ms += 25) {
        say(0, 32);
        sim_run_for(sim, 25 * RMC_MS);
    }
    cr_assert_eq(agreed_replica(apps[1])->outbox.ordered_seq, ordered_seq + 1);
    settle();
}

static uint64_t drop_later_data_of_rank_0(const sim_packet_t *packet, void *epoch)
{
    return packet->from == apps[0]->process &&
                   agreed_replica(apps[0])->view.id > *(uint64_t *)epoch &&
                   rmc_packet_carries_data(packet->bytes[2] & ~(unsigned)RMC_PACKET_SEALED)
               ? RMC_NEVER
               : 0;
}

/* Of four voters one dies, and then the orderer, which alone has learnt of the view without it. */
Test(agreed, half_of_the_voters_recover_a_view_whose_proposer_has_died)
{
    begin(4);
    uint64_t epoch = agreed_replica(apps[0])->view.id;
    sim->script = drop_later_data_of_rank_0;
    sim->script_arg = &epoch;
    sim_kill(apps[3]->process);
    while (agreed_replica(apps[1])->job.record.epoch <= epoch)
        cr_assert(sim_step(sim, sim->now_ns + 20 * RMC_SECOND));
    cr_assert_eq(agreed_replica(apps[1])->view.id, epoch);
    sim_kill(apps[0]->process);
    sim->script = NULL;
    say(1, 32);
    settle();
    cr_assert(apps[2]->delivered == 1 && record->losses == 0);
}

Test(agreed, of_64_members_the_leader_is_replaced_within_2_s_of_its_death)
{
    begin(RMC_VIEW_MAX);
    uint64_t term = apps[63]->term;
    cr_assert_eq(apps[63]->view->leader.name.rank, 0);
    sim_kill(apps[0]->process);
    say(63, 10);
    sim_run_for(sim, 2 * RMC_SECOND);
    for (unsigned rank = 1; rank < RMC_VIEW_MAX; rank++)
        cr_assert(apps[rank]->term == term + 1 && apps[rank]->delivered == 1);
    settle();
    cr_assert_eq(record->losses, 0);
}

Test(agreed, a_majority_that_is_restarted_at_once_recovers_by_itself)
{
    begin(5);
    say(4, 10);
    settle();
    uint64_t term = apps[4]->term;
    for (unsigned rank = 0; rank < 3; rank++)
        sim_kill(apps[rank]->process);
    sim_run_for(sim, 10 * RMC_SECOND);
    cr_assert(apps[4]->blocked);
    for (unsigned rank = 0; rank < 3; rank++)
        join(rank);
    settle();
    cr_assert(apps[4]->losses == 1 && apps[4]->term > term && apps[0]->digest == apps[4]->digest);
}

Test(agreed_at_scale, copies_stay_equal_through_kills_and_an_update_takes_4_packets_a_member)
{
    for (unsigned no_multicast = 0; no_multicast < 2; no_multicast++) {
        replicated_t result = replicated_measure(&(census_opts_t){
            .seed = 1, .nodes = 128, .per_host = 1, .no_multicast = no_multicast, .kills = 5});
        cr_assert_str_empty(result.failure);
        cr_assert_leq(result.update_packets, 4);
        cr_assert_lt(result.leader_ns, 2 * RMC_SECOND);
    }
}
