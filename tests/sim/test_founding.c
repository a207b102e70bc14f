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

static void begin(sim_opts_t opts)
{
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

/* These seeds once founded the channel twice. Any change of timing changes what a seed does. */
Test(agreed_founding, seeds_that_founded_it_twice_pass)
{
    static const uint64_t seeds[] = {7569, 13560, 37771, 51849, 80102};

    for (size_t i = 0; i < RMC_COUNT(seeds); i++) {
        if (sim != NULL)
            end();
        sim = agreed_random_run(seeds[i], false);
        cr_assert_not(sim_failed(sim), "%s", sim->failure);
    }
}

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

/* Ranks 3 to 6 are a majority that has never heard of the channel, so rank 3 founds another. */
Test(agreed_founding, a_member_without_its_majority_does_not_yield_to_a_smaller_channel)
{
    agreed_app_t *apps[4];

    begin((sim_opts_t){.seed = 1, .hosts = 7, .size = 7, .dead_after_ms = 1000});
    for (unsigned rank = 0; rank < 3; rank++)
        apps[rank] = join(record, rank);
    sim_process_t *second_founder = agreed_spawn(record, 3, 3);
    for (unsigned rank = 4; rank < 7; rank++)
        agreed_spawn(record, rank, rank);
    settle();
    uint64_t group_id = apps[0]->view->group_id;

    for (unsigned from = 0; from < 3; from++) {
        for (unsigned to = 0; to < 7; to++) {
            uint64_t duration_ns = (to < 3 ? 20 : 5) * RMC_SECOND;
            if (to != from) {
                sim_cut(sim, from, to, duration_ns);
                sim_cut(sim, to, from, duration_ns);
            }
        }
    }
    sim_run_for(sim, 2 * RMC_SECOND);
    apps[3] = agreed_open(record, second_founder, RMC_BIDIR, true);
    sim_run_for(sim, 2 * RMC_SECOND);
    cr_assert(record->groups == 2 && apps[0]->blocked);

    sim_run_for(sim, 16 * RMC_SECOND);
    settle();
    for (unsigned rank = 0; rank < 4; rank++)
        cr_assert_eq(apps[rank]->view->group_id, group_id);
    cr_assert_eq(apps[3]->losses, 1);
}
