#ifndef TESTS_CORE_DICE_H
#define TESTS_CORE_DICE_H

#include "core/base/base.h"

#include <criterion/criterion.h>

/* Below `bound`. Each test runs in a process of its own, and so always sees the same sequence. */
static inline uint64_t random_below(uint64_t bound)
{
    static uint64_t state;
    return rmc_random(&state) % bound;
}

/* Criterion reports every assertion to its runner, which is too slow for a loop of thousands. */
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            cr_assert_fail("%s is false", #condition);                                             \
    } while (0)

#endif
