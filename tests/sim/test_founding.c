/* An agreed channel is founded once. Where two foundings cannot be avoided, the right group wins.
 */
#include "agreed_app.h"
#include "fixture.h"
#include "inspect.h"
#include "random_run.h"

#include <criterion/criterion.h>

#define TIMEOUT_NS (30 * RMC_SECOND)

static agreed_app_t *join(agreed_record_t *record, unsigned rank)
{
    return agreed_open(record, agreed_spawn(record, rank, rank), RMC_BIDIR, true);
}

/* An outage lasts from less than a round trip to three times dead_after. */
static uint64_t draw_outage_ns(sim_t *sim)
{
    return 1 + sim_random(sim, sim_chance(sim, 400) ? RMC_MS : 900 * RMC_MS);
}

/* Two of three ranks run the channel. The third is stopped and cut off in its first round trips. */
static sim_t *start_a_late_joiner(uint64_t seed, bool tree)
{
    sim_t *sim = sim_create(&(sim_opts_t){
        .seed = seed, .tree = tree, .hosts = 3, .size = seed % 2 * 3, .dead_after_ms = 300});
    agreed_record_t *record = agreed_record_create(sim);

    join(record, 0);
    join(record, 1);
    agreed_settle(record, TIMEOUT_NS);
    sim->faults.loss = 100;
    sim->faults.lateness = 200;
    sim->faults.late_ns = RMC_MS;
    if (sim_chance(sim, 500))
        agreed_split(record, 1U << 2, draw_outage_ns(sim));
    sim_process_t *late = join(record, 2)->process;
    for (unsigned faults = 0; faults < 3; faults++) {
        for (uint64_t steps = sim_random(sim, 40); steps > 0; steps--)
            sim_step(sim, RMC_NEVER);
        if (sim_chance(sim, 500))
            agreed_split(record, 1U << sim_random(sim, 3), draw_outage_ns(sim));
        else if (sim_is_free(late))
            sim_stop(late, draw_outage_ns(sim));
    }
    agreed_settle(record, TIMEOUT_NS);
    if (record->groups != 1)
        sim_fail(sim, "the channel was founded %u times", record->groups);
    return sim;
}

/* Five ranks start together, and the two best founders never hear each other until it is done. */
static sim_t *start_two_candidates(uint64_t seed, bool tree)
{
    sim_t *sim = sim_create(&(sim_opts_t){
        .seed = seed, .tree = tree, .hosts = 5, .size = 5, .faults.loss = seed % 2 * 50});
    agreed_record_t *record = agreed_record_create(sim);

    sim_cut(sim, 0, 1, 20 * RMC_SECOND);
    sim_cut(sim, 1, 0, 20 * RMC_SECOND);
    for (unsigned rank = 0; rank < 5; rank++)
        join(record, rank);
    sim_run_for(sim, 19 * RMC_SECOND);
    if (record->groups != 1 || record->losses != 0)
        sim_fail(sim, "%u foundings and %u losses", record->groups, record->losses);
    agreed_settle(record, TIMEOUT_NS);
    return sim;
}

Test(agreed_candidates, that_cannot_hear_each_other_found_one_channel)
{
    sim_run_seeds(start_two_candidates, false, 50);
}

Test(agreed_late_joiner, does_not_found_a_second_channel)
{
    sim_run_seeds(start_a_late_joiner, false, 400);
}

Test(agreed_late_joiner, does_not_found_a_second_channel_with_relays)
{
    sim_run_seeds(start_a_late_joiner, true, 100);
}

static sim_t *sim;
static agreed_record_t *record;
static agreed_app_t *apps[24];

static void begin(sim_opts_t opts)
{
    if (opts.hosts > 9) {
        opts.large_scale = true;
        opts.packet_ns = RMC_US;
        opts.receive_packets = 4096;
    }
    sim = sim_create(&opts);
    record = agreed_record_create(sim);
}

static void settle(void)
{
    agreed_settle(record, TIMEOUT_NS);
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
}

static void end(void)
{
    sim_destroy(sim);
}

TestSuite(agreed_founding, .fini = end);

static void start_in_a_minority(uint32_t size, bool tree)
{
    begin((sim_opts_t){.seed = 1, .hosts = 3, .size = size, .tree = tree});
    agreed_split(record, 1U << 0, 20 * RMC_SECOND);
    agreed_app_t *alone = join(record, 0);
    agreed_app_t *other = join(record, 1);
    join(record, 2);
    cr_assert(agreed_send(alone, 10) && agreed_send(other, 10));
    sim_run_for(sim, 15 * RMC_SECOND);
    cr_assert(alone->views == 0 && alone->blocked && other->delivered == 1);

    settle();
    cr_assert(record->groups == 1 && record->losses == 0 && record->messages == 2);
    cr_assert_eq(alone->digest, other->digest);
}

Test(agreed_founding, a_minority_of_the_ranks_waits_and_is_told)
{
    start_in_a_minority(3, false);
}

Test(agreed_founding, a_minority_of_the_hosts_waits_and_is_told)
{
    start_in_a_minority(0, false);
}

Test(agreed_founding, a_minority_of_a_large_jobs_hosts_waits_and_is_told)
{
    start_in_a_minority(0, true);
}

Test(agreed_founding, nodes_that_open_at_once_at_depth_three_found_one_channel)
{
    enum { RANKS = 4 };

    for (uint64_t seed = 0; seed < 20; seed++) {
        if (sim != NULL)
            end();
        begin((sim_opts_t){.seed = seed, .hosts = RANKS, .tree = seed % 2, .unicast_only = true});
        for (unsigned rank = 0; rank < RANKS; rank++) {
            fixture_list_hosts(sim, rank > 0 ? rank - 1 : 0, 1);
            agreed_spawn(record, rank, rank);
            sim_run_for(sim, 10 * RMC_MS);
        }
        cr_assert_eq(inspect_depth(sim->processes[RANKS - 1]), 3);

        sim->faults.loss = 100;
        for (unsigned rank = 0; rank < RANKS; rank++)
            cr_assert(agreed_send(agreed_open(record, sim->processes[rank], RMC_BIDIR, true), 10));
        settle();
        cr_assert(record->groups == 1 && record->losses == 0 && record->messages == RANKS);
    }
}

Test(agreed_founding, hosts_that_run_no_node_are_not_waited_for)
{
    begin((sim_opts_t){.seed = 1, .hosts = 5});
    agreed_app_t *first = join(record, 0);
    settle();
    cr_assert_eq(first->views, 1);
}

Test(agreed_founding, a_majority_of_the_job_does_not_found_beside_members_that_are_cut_off)
{
    begin((sim_opts_t){.seed = 1, .hosts = 7, .size = 7, .dead_after_ms = 1000});
    for (unsigned rank = 0; rank < 3; rank++)
        apps[rank] = join(record, rank);
    sim_process_t *late = agreed_spawn(record, 3, 3);
    for (unsigned rank = 4; rank < 7; rank++)
        agreed_spawn(record, rank, rank);
    settle();

    agreed_split(record, 0x07, 10 * RMC_SECOND);
    sim_run_for(sim, 2 * RMC_SECOND);
    apps[3] = agreed_open(record, late, RMC_BIDIR, true);
    cr_assert(agreed_send(apps[0], 10));
    sim_run_for(sim, 5 * RMC_SECOND);
    cr_assert(apps[3]->views == 0 && apps[3]->blocked && apps[2]->delivered == 1);
    settle();
    cr_assert(record->groups == 1 && record->losses == 0);
}

/* Ranks 0 to 2 run on, cut off. The launcher takes them for dead, and restarts two beside 3 and 4.
 */
static void restart_across_a_partition(void)
{
    begin((sim_opts_t){.seed = 1, .hosts = 5, .size = 5, .dead_after_ms = 1000});
    for (unsigned rank = 0; rank < 5; rank++)
        apps[rank] = join(record, rank);
    settle();
    agreed_split(record, 0x07, 20 * RMC_SECOND);
    sim_run_for(sim, 2 * RMC_SECOND);
    for (unsigned rank = 0; rank < 2; rank++)
        apps[5 + rank] = agreed_open(record, agreed_spawn(record, 3 + rank, rank), RMC_BIDIR, true);
    sim_run_for(sim, 10 * RMC_SECOND);
    cr_assert(apps[3]->blocked && apps[5]->views == 0 && record->groups == 1);
}

Test(agreed_founding, ranks_that_are_restarted_across_a_partition_do_not_start_a_second_history)
{
    restart_across_a_partition();
    cr_assert(agreed_send(apps[0], 10));
    sim_run_for(sim, RMC_SECOND);
    cr_assert(apps[2]->delivered == 1 && !sim_failed(sim));
}

Test(agreed_founding, the_operator_refounds_a_channel_whose_voters_vanished)
{
    restart_across_a_partition();
    cr_assert_eq(agreed_refound(apps[0]), RMC_EEXIST);
    for (unsigned rank = 0; rank < 3; rank++)
        sim_kill(apps[rank]->process);
    uint64_t term = apps[3]->term;
    cr_assert_eq(agreed_refound(apps[3]), 0);
    agreed_settle(record, RMC_SECOND);
    cr_assert(!sim_failed(sim) && record->groups == 2 && apps[5]->term > term);
}

Test(agreed_founding, an_old_survivor_does_not_end_a_channel_that_was_founded_without_it)
{
    begin((sim_opts_t){.seed = 1, .hosts = 3, .size = 3, .dead_after_ms = 1000});
    record->has_forgotten = true;
    apps[2] = join(record, 2);
    for (unsigned round = 0; round < 3; round++) {
        if (round == 2)
            sim_stop(apps[2]->process, 3 * RMC_SECOND);
        apps[0] = join(record, 0);
        apps[1] = join(record, 1);
        sim_run_for(sim, 2 * RMC_SECOND);
        cr_assert_gt(apps[0]->views, 0);
        if (round == 2)
            break;
        sim_kill(apps[0]->process);
        sim_kill(apps[1]->process);
        sim_run_for(sim, 500 * RMC_MS);
    }
    settle();
    cr_assert(record->groups == 3 && apps[0]->losses == 0);
}

Test(agreed_founding, most_hosts_may_be_down)
{
    begin((sim_opts_t){.seed = 1, .hosts = 24});
    for (unsigned rank = 0; rank < 10; rank++)
        apps[rank] = join(record, rank);
    agreed_settle(record, 4 * RMC_SECOND);
    cr_assert(!sim_failed(sim) && record->groups == 1);
}

Test(agreed_founding, named_voters_need_only_their_own_majority)
{
    begin((sim_opts_t){.seed = 1,
                       .hosts = 24,
                       .size = 24,
                       .config = "\"channels\": {\"table\": {\"voters\": \"0-2\"}}"});
    for (unsigned rank = 2; rank < 10; rank++)
        apps[rank] = join(record, rank);
    sim_run_for(sim, 3 * RMC_SECOND);
    cr_assert_eq(record->groups, 0);
    apps[1] = join(record, 1);
    settle();

    /* No follower takes a named voter's place, and one of three may not go on. */
    sim_exit(apps[1]->process, 1000);
    cr_assert(agreed_send(apps[9], 10));
    sim_run_for(sim, 3 * RMC_SECOND);
    cr_assert(apps[9]->blocked && apps[2]->delivered == 0);
    apps[0] = join(record, 0);
    settle();
    cr_assert(apps[0]->digest == apps[9]->digest && !apps[9]->blocked);
}
