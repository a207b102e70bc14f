#include "census.h"

#include <criterion/criterion.h>

static census_t take(census_opts_t opts)
{
    opts.seed = 1;
    opts.per_host = opts.per_host != 0 ? opts.per_host : 1;
    opts.log_size = 256 * RMC_KIB;

    census_t census = census_take(&opts);
    cr_assert_str_empty(census.failure, "%u nodes, %s", opts.nodes, census.failure);
    return census;
}

Test(scale, a_job_that_starts_slowly_outlives_its_busiest_receivers_under_loss)
{
    for (int no_multicast = 0; no_multicast < 2; no_multicast++)
        take((census_opts_t){.nodes = 48,
                             .per_host = 1 + no_multicast,
                             .no_multicast = no_multicast,
                             .loss = 10,
                             .kills = 5,
                             .spread_ns = 100 * RMC_MS});
}

Test(scale, channels_that_are_opened_at_the_start_cost_no_further_round_trips)
{
    /* A subscription goes to the root together with its node's join. The overlay is two links of
     * 50 us deep, so numbering the subscription afterwards would take 400 us more. */
    cr_assert_lt(take((census_opts_t){.nodes = 64}).form_ns, 1250 * RMC_US);
}

Test(scale, nodes_that_arrive_briskly_cost_few_more_packets_than_one_by_one)
{
    census_t brisk = take((census_opts_t){.nodes = 128, .spread_ns = 40 * RMC_MS});
    census_t slow = take((census_opts_t){.nodes = 128, .spread_ns = 400 * RMC_MS});

    /* In the slow start each node joins alone. */
    cr_assert_lt(brisk.form_packets.mean, 1.5 * slow.form_packets.mean);
    cr_assert_lt(brisk.form_ns, 5 * RMC_MS);
}

Test(scale, a_node_handles_as_many_packets_in_a_job_of_four_times_the_size)
{
    for (int no_multicast = 0; no_multicast < 2; no_multicast++) {
        census_t small = take((census_opts_t){.nodes = 32, .no_multicast = no_multicast});
        census_t large = take((census_opts_t){.nodes = 128, .no_multicast = no_multicast});

        cr_assert_lt(large.idle_packets.max, 2 * small.idle_packets.max);
        cr_assert_lt(large.steady_packets.max, 2 * small.steady_packets.max);
        cr_assert_lt(large.bulk_packets.max, 2 * small.bulk_packets.max);
        cr_assert_lt(large.bulk_ns, 2 * small.bulk_ns);
        cr_assert_lt(large.heap_bytes.mean, small.heap_bytes.mean + 512 * (128 - 32));
    }
}
