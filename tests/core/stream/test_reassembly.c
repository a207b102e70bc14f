#include "core/random.h"

#include "core/stream/reassembly.h"

#include <string.h>

#define SIZE 4096U
#define START (UINT64_C(1) << 32)

static uint8_t original[SIZE];
static uint8_t rebuilt[2 * SIZE];
static const rmc_ring_t ring = {.bytes = rebuilt, .size = SIZE};

static size_t arrive(rmc_reassembly_t *reassembly, size_t offset, size_t size, uint64_t now_ns)
{
    rmc_arrival_t arrival = {
        .header.position = START + offset,
        .bytes = original + offset,
        .size = size,
        .arrived_ns = now_ns,
    };
    return rmc_reassembly_accept(reassembly, &ring, &arrival);
}

/* The acknowledgement lists exactly the bytes that are missing below `highest`. */
static void check_ack(rmc_reassembly_t *reassembly, const bool *have, size_t highest)
{
    bool listed[SIZE] = {false};
    rmc_ack_t ack;

    rmc_reassembly_ack(reassembly, RMC_SECOND, RMC_ACK_GAPS_MAX, &ack);
    for (size_t i = 0; i < ack.gap_count; i++)
        memset(listed + (ack.received - START) + ack.gaps[i].offset, true, ack.gaps[i].length);
    for (size_t at = 0; at < SIZE; at++)
        CHECK(listed[at] == (at < highest && !have[at]));
    CHECK(ack.received == START + SIZE || !have[ack.received - START]);
}

Test(reassembly, rebuilds_the_log_from_any_cuts_in_any_order)
{
    for (int round = 0; round < 20; round++) {
        bool have[SIZE] = {false};
        size_t highest = 0;
        rmc_reassembly_t reassembly;

        for (size_t at = 0; at < SIZE; at++)
            original[at] = random_below(256);
        rmc_reassembly_init(&reassembly, START);
        while (reassembly.received < START + SIZE) {
            size_t offset = random_below(8) == 0 ? reassembly.received - START : random_below(SIZE);
            size_t size = rmc_min(random_below(300), SIZE - offset);
            size_t fresh = 0;

            for (size_t at = offset; at < offset + size; at++)
                fresh += !have[at];
            memset(have + offset, true, size);
            highest = rmc_max(highest, offset + size);
            CHECK(arrive(&reassembly, offset, size, 1) == fresh);
            check_ack(&reassembly, have, highest);
        }
        CHECK(memcmp(original, rebuilt, SIZE) == 0);
        rmc_reassembly_fini(&reassembly);
    }
}

Test(reassembly, refuses_bytes_that_would_overwrite_unread_ones)
{
    rmc_arrival_t arrival = {.header.position = START + SIZE - 8, .size = 9};

    cr_assert_not(rmc_arrival_is_within(&arrival, START + SIZE));
    cr_assert(rmc_arrival_is_within(&arrival, START + SIZE + 1));
    arrival.header.position = UINT64_MAX - 4;
    cr_assert_not(rmc_arrival_is_within(&arrival, START + SIZE));
}

Test(reassembly, learns_to_wait_for_datagrams_that_are_merely_late)
{
    rmc_reassembly_t reassembly;
    rmc_ack_t ack;

    rmc_reassembly_init(&reassembly, START);
    arrive(&reassembly, 100, 100, 1 * RMC_MS);
    arrive(&reassembly, 0, 100, 2 * RMC_MS);
    arrive(&reassembly, 300, 100, 10 * RMC_MS);

    rmc_reassembly_ack(&reassembly, 11 * RMC_MS, RMC_ACK_GAPS_MAX, &ack);
    cr_assert(ack.gap_count == 0 && reassembly.ack_due_ns < 12 * RMC_MS);
    rmc_reassembly_ack(&reassembly, reassembly.ack_due_ns, RMC_ACK_GAPS_MAX, &ack);
    cr_assert(ack.gap_count == 1 && ack.gap_bytes == 100);
    rmc_reassembly_fini(&reassembly);
}

Test(reassembly, rewinding_keeps_the_unread_bytes_and_the_gaps)
{
    static uint8_t memory[2 * 4096];
    rmc_ring_t small = {.bytes = memory, .size = sizeof memory / 2};
    uint8_t text[1100];
    rmc_reassembly_t rewound;

    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (uint8_t)(i % 251);
    rmc_reassembly_init(&rewound, 0);
    rmc_reassembly_accept(&rewound, &small, &(rmc_arrival_t){.bytes = text, .size = 1040});
    rmc_reassembly_accept(
        &rewound, &small,
        &(rmc_arrival_t){.header.position = 1080, .bytes = text + 1080, .size = 20});

    rmc_reassembly_rewind(&rewound, &small, 504);
    cr_assert(rmc_ring_at(&small, 504) == memory + 504, "that was not worth the copy");
    rmc_reassembly_rewind(&rewound, &small, 1000);
    cr_assert(rmc_ring_at(&small, 1000) == memory);

    rmc_reassembly_accept(
        &rewound, &small,
        &(rmc_arrival_t){.header.position = 1040, .bytes = text + 1040, .size = 40});
    cr_assert(rewound.received == sizeof text && memcmp(memory, text + 1000, 100) == 0);
    rmc_reassembly_fini(&rewound);
}
