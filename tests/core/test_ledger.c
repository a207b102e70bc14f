#include "channels/dispatch.h"

#include <criterion/criterion.h>
#include <stdlib.h>

Test(ledger, a_miss_that_later_ones_have_pushed_out_still_rules_out_success)
{
    rmc_dispatcher_t dispatcher = {0};
    rmc_list_t misses;

    cr_assert_eq(rmc_dispatcher_init(&dispatcher), 0);
    rmc_channel_t *channel = rmc_channel_create(&dispatcher, "c");
    cr_assert_not_null(channel);
    rmc_list_init(&misses);
    for (uint64_t seq = 0; seq < 5000; seq++) {
        rmc_miss_t *miss = malloc(sizeof *miss);
        cr_assert_not_null(miss);
        *miss = (rmc_miss_t){.first_seq = seq, .end_seq = seq + 1};
        rmc_list_append(&misses, &miss->in_ledger);
    }
    rmc_ledger_update(channel, &(rmc_standing_t){.settled_seq = 6000, .heard_until = UINT64_MAX},
                      &misses);

    cr_assert_eq(rmc_ledger_judge(&channel->ledger, 10), RMC_EPARTIAL);
    cr_assert_eq(rmc_ledger_judge(&channel->ledger, 5000), RMC_EPARTIAL);
    cr_assert_eq(rmc_ledger_judge(&channel->ledger, 6000), 0);
    rmc_channel_unref(channel);
    rmc_dispatcher_fini(&dispatcher);
}
