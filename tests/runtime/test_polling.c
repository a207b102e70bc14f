#include "runtime/spin.h"

#include <criterion/criterion.h>

#define MOST_NS (50 * RMC_US)

typedef struct waiter {
    rmc_spin_t spin;
    uint64_t now_ns;
} waiter_t;

/* Returns how many of the waits polled. One that polls lasts `polled_ns`, and others `slept_ns`. */
static unsigned count_polled(waiter_t *waiter, unsigned waits, uint64_t polled_ns,
                             uint64_t slept_ns)
{
    unsigned polled = 0;

    while (waits-- > 0) {
        rmc_spin_begin(&waiter->spin, MOST_NS, waiter->now_ns);
        bool polls = rmc_spin_goes_on(&waiter->spin, waiter->now_ns);
        polled += polls;
        waiter->now_ns += polls ? polled_ns : slept_ns;
        rmc_spin_goes_on(&waiter->spin, waiter->now_ns);
    }
    return polled;
}

Test(spin, polls_only_while_answers_come_fast)
{
    waiter_t waiter = {.now_ns = RMC_SECOND};

    cr_assert_eq(count_polled(&waiter, 100, RMC_MS, RMC_MS), 0);
    cr_assert_eq(count_polled(&waiter, 100, RMC_US, 20 * RMC_US), 99);
    cr_assert_eq(count_polled(&waiter, 100, RMC_MS, RMC_MS), 1);
}

Test(spin, backs_off_when_polling_holds_up_the_answer_and_then_recovers)
{
    waiter_t waiter = {.now_ns = RMC_SECOND};

    cr_assert_lt(count_polled(&waiter, 2000, MOST_NS + 10 * RMC_US, 10 * RMC_US), 20);
    cr_assert_geq(count_polled(&waiter, 1000, RMC_US, 10 * RMC_US), 1000 - RMC_SPIN_SKIPS_MAX - 1);
}
