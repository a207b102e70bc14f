/* Admitting nodes to an agreed channel at awkward moments. */
#include "agreed_app.h"
#include "random_run.h"

#include <criterion/criterion.h>

#define TIMEOUT_NS (30 * RMC_SECOND)

static agreed_app_t *join(agreed_record_t *record, unsigned rank)
{
    return agreed_open(record, agreed_spawn(record, rank, rank), RMC_BIDIR, false);
}

/* Two of four voters are removed in turn, and come back together, unaware of that. */
static sim_t *bring_back_removed_voters(uint64_t seed, bool tree)
{
    sim_t *sim = sim_create(&(sim_opts_t){.seed = seed,
                                          .tree = tree,
                                          .hosts = 4,
                                          .size = 4,
                                          .dead_after_ms = 1000,
                                          .faults.delay_ns = 3 * RMC_MS});
    agreed_record_t *record = agreed_record_create(sim);

    for (unsigned rank = 0; rank < 4; rank++)
        join(record, rank);
    agreed_settle(record, TIMEOUT_NS);
    agreed_split(record, 1U << 1, 4 * RMC_SECOND);
    sim_run_for(sim, 2 * RMC_SECOND);
    agreed_split(record, 1U << 3, 2 * RMC_SECOND);
    sim_run_for(sim, 2 * RMC_SECOND);
    agreed_settle(record, TIMEOUT_NS);
    if (record->groups != 1)
        sim_fail(sim, "the channel was founded %u times", record->groups);
    return sim;
}

/* A joiner confirms nothing of the feed. If its admission is slow, as after a voter's death, the
 * orderer evicts it from the feed first. No sender may then count it as served. */
static sim_t *admit_a_follower_slowly(uint64_t seed, bool tree)
{
    sim_t *sim =
        sim_create(&(sim_opts_t){.seed = seed,
                                 .tree = tree,
                                 .hosts = 8,
                                 .size = 8,
                                 .dead_after_ms = 300,
                                 .config = "\"channels\": {\"table\": {\"evict_after\": \"60ms\"}}",
                                 .faults = {.loss = 100, .delay_ns = 3 * RMC_MS}});
    agreed_record_t *record = agreed_record_create(sim);
    agreed_app_t *apps[7];

    for (unsigned rank = 0; rank < RMC_COUNT(apps); rank++)
        apps[rank] = join(record, rank);
    agreed_settle(record, TIMEOUT_NS);
    sim_kill(apps[4]->process);
    for (unsigned i = 0; i < 10; i++)
        agreed_send(apps[5], 100);
    join(record, 7);
    for (unsigned i = 0; i < 100; i++) {
        agreed_send(apps[5], 100);
        sim_run_for(sim, 3 * RMC_MS);
    }
    agreed_settle(record, TIMEOUT_NS);
    return sim;
}

Test(agreed_admission, removed_voters_that_return_do_not_end_the_channel)
{
    sim_run_seeds(bring_back_removed_voters, false, 50);
}

Test(agreed_admission, no_completion_passes_over_a_follower_that_the_feed_has_dropped)
{
    sim_run_seeds(admit_a_follower_slowly, false, 100);
}
