#include "core/random.h"

#include "core/base/copy.h"
#include "core/base/map.h"
#include "core/base/timers.h"

#define KEYS 200U
#define TIMERS 64U

Test(map, agrees_with_an_array)
{
    static char values[2];
    void *model[KEYS] = {NULL};
    rmc_map_t map = {0};

    for (int step = 0; step < 5000; step++) {
        uint64_t index = random_below(KEYS);
        void *value = &values[random_below(2)];
        if (random_below(3) == 0) {
            CHECK(rmc_map_put(&map, index << 40, value) == 0);
            model[index] = value;
        } else {
            rmc_map_remove(&map, index << 40, value);
            model[index] = model[index] == value ? NULL : model[index];
        }

        uint32_t count = 0;
        for (uint64_t i = 0; i < KEYS; i++) {
            CHECK(rmc_map_get(&map, i << 40) == model[i]);
            count += model[i] != NULL;
        }
        CHECK(map.count == count);
    }
    rmc_map_fini(&map, NULL);
    cr_assert_null(rmc_map_get(&map, 0));
}

static rmc_timer_t timers[TIMERS];
static uint64_t due_ns[TIMERS];
static uint64_t last_fired_ns;

static void on_fire(rmc_timer_t *timer)
{
    uint64_t *due = &due_ns[timer - timers];
    CHECK(*due != RMC_NEVER && *due >= last_fired_ns);
    last_fired_ns = *due;
    *due = RMC_NEVER;
}

Test(timers, fire_once_in_order_and_are_never_put_off)
{
    rmc_timers_t heap = {0};
    uint64_t now_ns = 0;

    for (size_t i = 0; i < TIMERS; i++) {
        timers[i].fire = on_fire;
        due_ns[i] = RMC_NEVER;
    }
    for (int step = 0; step < 50000; step++) {
        size_t i = random_below(TIMERS);
        uint64_t at_ns = now_ns + 1 + random_below(500);
        if (random_below(4) == 0) {
            rmc_timer_cancel(&heap, &timers[i]);
            due_ns[i] = RMC_NEVER;
        } else {
            rmc_timer_arm(&heap, &timers[i], at_ns);
            due_ns[i] = rmc_min(due_ns[i], at_ns);
        }
        now_ns += random_below(8);
        rmc_timers_run(&heap, now_ns);

        uint64_t next_ns = RMC_NEVER;
        for (i = 0; i < TIMERS; i++)
            next_ns = rmc_min(next_ns, due_ns[i]);
        CHECK(next_ns > now_ns && rmc_timers_next_ns(&heap) == next_ns);
    }
    cr_assert_gt(last_fired_ns, 0);
}

Test(serials, compare_across_the_wrap)
{
    uint64_t wrap_ns = (UINT64_C(1) << 32) * RMC_US;

    cr_assert(rmc_serial_after(3, UINT32_MAX) && !rmc_serial_after(UINT32_MAX, 3));
    cr_assert_not(rmc_serial_after(3, 3));
    cr_assert_eq(rmc_stamp_age_ns(rmc_stamp(wrap_ns - RMC_MS), wrap_ns + RMC_MS), 2 * RMC_MS);
    cr_assert_eq(rmc_stamp_age_ns(rmc_stamp(wrap_ns + RMC_MS), wrap_ns - RMC_MS), 0);
}

Test(copy, moves_exactly_the_bytes_of_every_short_size)
{
    uint8_t from[2 * RMC_COPY_SHORT];

    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(i + 1);
    for (size_t size = 0; size < sizeof from; size++) {
        uint8_t to[sizeof from + 2] = {0};
        rmc_copy_bytes(to + 1, from, size);
        cr_assert(memcmp(to + 1, from, size) == 0 && to[0] == 0 && to[size + 1] == 0, "%zu", size);
    }
}

Test(copy, moves_exactly_the_bytes_of_long_sizes_by_either_method)
{
    enum { MOST = 3 * RMC_COPY_LONG };
    static uint8_t from[MOST + RMC_LINE];
    static uint8_t to[MOST + 2 * RMC_LINE];
    rmc_copier_t copier = {0};
    uint64_t seed = 1;
    unsigned streamed = 0;

    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(rmc_random(&seed) | 1);
    for (int i = 0; i < 5000; i++) {
        size_t size = RMC_COPY_LONG + rmc_random(&seed) % (MOST - RMC_COPY_LONG);
        const uint8_t *source = from + rmc_random(&seed) % RMC_LINE;
        uint8_t *target = (uint8_t *)memset(to, 0, sizeof to) + 1 + rmc_random(&seed) % RMC_LINE;
        streamed += copier.streaming;
        rmc_copy_by(&copier, target, source, size);
        cr_assert(memcmp(target, source, size) == 0 && target[-1] == 0 && target[size] == 0);
    }
#ifdef __x86_64__
    cr_assert(streamed > 0 && streamed < 5000);
#endif
}
