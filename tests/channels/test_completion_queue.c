#include "channels/dispatch.h"

#include <criterion/criterion.h>
#include <stdlib.h>

Test(completions, a_discarded_undelivered_range_still_rules_out_success)
{
    rmc_dispatcher_t dispatcher = {0};
    rmc_list_t undelivered_ranges;

    cr_assert_eq(rmc_dispatcher_init(&dispatcher), 0);
    rmc_channel_t *channel = rmc_channel_create(&dispatcher, "c");
    cr_assert_not_null(channel);
    rmc_list_init(&undelivered_ranges);
    for (uint64_t seq = 0; seq < 5000; seq++) {
        rmc_undelivered_t *undelivered_range = malloc(sizeof *undelivered_range);
        cr_assert_not_null(undelivered_range);
        *undelivered_range = (rmc_undelivered_t){.first_seq = seq, .end_seq = seq + 1};
        rmc_list_append(&undelivered_ranges, &undelivered_range->in_queue);
    }
    rmc_completion_queue_update(
        channel, &(rmc_acked_state_t){.settled_seq = 6000, .subscribed_until = UINT64_MAX},
        &undelivered_ranges);

    cr_assert_eq(rmc_completion_queue_drain_status(&channel->completions, 10), RMC_EPARTIAL);
    cr_assert_eq(rmc_completion_queue_drain_status(&channel->completions, 5000), RMC_EPARTIAL);
    cr_assert_eq(rmc_completion_queue_drain_status(&channel->completions, 6000), 0);
    rmc_channel_unref(channel);
    rmc_dispatcher_fini(&dispatcher);
}
