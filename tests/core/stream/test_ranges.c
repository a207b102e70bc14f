#include "core/random.h"

#include "core/stream/repair.h"

#include <string.h>

#define SPAN 200U

static const char alice, bob;

static void check_against(const rmc_ranges_t *ranges, const bool *model)
{
    for (uint32_t i = 0; i < ranges->count; i++) {
        CHECK(ranges->items[i].start < ranges->items[i].end);
        CHECK(i == 0 || ranges->items[i - 1].end <= ranges->items[i].start);
    }
    for (uint64_t at = 0; at < SPAN; at++) {
        uint32_t i = rmc_ranges_find(ranges, at);
        CHECK((i < ranges->count && ranges->items[i].start <= at) == model[at]);
    }
}

Test(ranges, agree_with_a_bitmap)
{
    for (int round = 0; round < 200; round++) {
        rmc_ranges_t ranges = {0};
        bool model[SPAN];

        memset(model, true, sizeof model);
        CHECK(rmc_ranges_insert(&ranges, 0, (rmc_range_t){.start = 0, .end = SPAN}));
        while (ranges.count > 0) {
            uint64_t start = random_below(SPAN);
            uint64_t end = rmc_min(start + 1 + random_below(20), SPAN);
            CHECK(rmc_ranges_split(&ranges, random_below(SPAN)));
            CHECK(rmc_ranges_remove(&ranges, start, end));
            memset(model + start, false, end - start);
            check_against(&ranges, model);
        }
        rmc_ranges_fini(&ranges);
    }
}

Test(ranges, refuse_to_grow_past_their_limit)
{
    rmc_ranges_t ranges = {0};

    for (uint64_t i = 0; i < RMC_RANGES_MAX; i++)
        CHECK(rmc_ranges_insert(&ranges, i, (rmc_range_t){.start = 10 * i, .end = 10 * i + 5}));
    cr_assert_not(rmc_ranges_split(&ranges, 2));
    cr_assert_not(rmc_ranges_remove(&ranges, 1, 2));
    cr_assert(ranges.count == RMC_RANGES_MAX && ranges.items[0].end == 5);
    cr_assert(rmc_ranges_remove(&ranges, 0, 12));
    rmc_ranges_fini(&ranges);
}

static void send_next(rmc_repairs_t *repairs, uint64_t start, uint64_t end, const void *requester,
                      uint32_t number)
{
    const rmc_range_t *next = rmc_repairs_next(repairs);
    cr_assert(next != NULL && next->start == start && next->end == end &&
              next->requester == requester);
    rmc_repairs_sent(repairs, start, end, number);
}

Test(repairs, what_two_ask_for_goes_to_all_and_the_rest_to_each)
{
    rmc_repairs_t repairs = {0};

    rmc_repairs_request(&repairs, &alice, 0, 20, 1);
    rmc_repairs_request(&repairs, &bob, 10, 30, 1);
    send_next(&repairs, 0, 10, &alice, 2);
    send_next(&repairs, 10, 20, NULL, 3);
    send_next(&repairs, 20, 30, &bob, 4);
    cr_assert_null(rmc_repairs_next(&repairs));
    rmc_ranges_fini(&repairs.ranges);
}

Test(repairs, are_repeated_only_once_the_asker_has_seen_past_them)
{
    rmc_repairs_t repairs = {0};

    rmc_repairs_request(&repairs, &alice, 0, 10, UINT32_MAX - 1);
    send_next(&repairs, 0, 10, &alice, 1);
    rmc_repairs_request(&repairs, &alice, 0, 10, UINT32_MAX);
    cr_assert_null(rmc_repairs_next(&repairs));
    rmc_repairs_request(&repairs, &alice, 0, 10, 2);
    send_next(&repairs, 0, 10, &alice, 3);
    rmc_ranges_fini(&repairs.ranges);
}

Test(repairs, go_to_one_asker_at_a_time_when_shared_ones_keep_failing)
{
    rmc_repairs_t repairs = {0};

    for (uint32_t number = 1; number <= 4; number++) {
        rmc_repairs_request(&repairs, &alice, 0, 10, number);
        rmc_repairs_request(&repairs, &bob, 0, 10, number);
        send_next(&repairs, 0, 10, number <= 3 ? NULL : &alice, number);
    }
    rmc_repairs_request(&repairs, &bob, 0, 10, 5);
    send_next(&repairs, 0, 10, &bob, 6);
    rmc_ranges_fini(&repairs.ranges);
}

Test(repairs, are_dropped_once_nobody_needs_them)
{
    rmc_repairs_t repairs = {0};

    rmc_repairs_request(&repairs, &alice, 0, 40, 1);
    rmc_repairs_request(&repairs, &bob, 0, 20, 1);
    rmc_repairs_drop_requester(&repairs, &alice);
    rmc_repairs_drop_below(&repairs, 5);
    send_next(&repairs, 5, 20, NULL, 2);
    cr_assert_null(rmc_repairs_next(&repairs));
    rmc_ranges_fini(&repairs.ranges);
}
