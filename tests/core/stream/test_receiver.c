#include "core/random.h"

#include "core/stream/receiver.h"

#include <rmcast/error.h>
#include <string.h>

#define SIZE 4096U
#define START (UINT64_C(1) << 32)

static uint8_t original[SIZE];
static uint8_t rebuilt[SIZE];
static const rmc_ring_t ring = {.bytes = rebuilt, .size = SIZE};

static int arrive(rmc_receiver_t *receiver, size_t offset, size_t size, uint64_t now_ns)
{
    rmc_arrival_t arrival = {
        .header.position = START + offset,
        .bytes = original + offset,
        .size = size,
        .arrived_ns = now_ns,
    };
    return rmc_receiver_accept(receiver, &ring, START, &arrival);
}

/* The acknowledgement lists exactly the bytes that are missing below `highest`. */
static void check_ack(rmc_receiver_t *receiver, const bool *have, size_t highest)
{
    bool listed[SIZE] = {false};
    rmc_ack_t ack;

    rmc_receiver_ack(receiver, RMC_SECOND, RMC_ACK_GAPS_MAX, &ack);
    for (size_t i = 0; i < ack.gap_count; i++)
        memset(listed + (ack.received - START) + ack.gaps[i].offset, true, ack.gaps[i].length);
    for (size_t at = 0; at < SIZE; at++)
        CHECK(listed[at] == (at < highest && !have[at]));
    CHECK(ack.received == START + SIZE || !have[ack.received - START]);
}

Test(receiver, rebuilds_the_log_from_any_cuts_in_any_order)
{
    for (int round = 0; round < 20; round++) {
        bool have[SIZE] = {false};
        size_t highest = 0;
        rmc_receiver_t receiver;

        for (size_t at = 0; at < SIZE; at++)
            original[at] = random_below(256);
        rmc_receiver_init(&receiver, START);
        while (receiver.received < START + SIZE) {
            size_t offset = random_below(8) == 0 ? receiver.received - START : random_below(SIZE);
            size_t size = rmc_min(random_below(300), SIZE - offset);
            int fresh = 0;

            for (size_t at = offset; at < offset + size; at++)
                fresh += !have[at];
            memset(have + offset, true, size);
            highest = rmc_max(highest, offset + size);
            CHECK(arrive(&receiver, offset, size, 1) == fresh);
            check_ack(&receiver, have, highest);
        }
        CHECK(memcmp(original, rebuilt, SIZE) == 0);
        rmc_receiver_fini(&receiver);
    }
}

Test(receiver, refuses_bytes_that_would_overwrite_unread_ones)
{
    rmc_receiver_t receiver;

    rmc_receiver_init(&receiver, START);
    cr_assert_eq(arrive(&receiver, SIZE - 8, 9, 1), RMC_EPROTO);
    cr_assert_eq(receiver.highest, START);
}

Test(receiver, learns_to_wait_for_datagrams_that_are_merely_late)
{
    rmc_receiver_t receiver;
    rmc_ack_t ack;

    rmc_receiver_init(&receiver, START);
    arrive(&receiver, 100, 100, 1 * RMC_MS);
    arrive(&receiver, 0, 100, 2 * RMC_MS);
    arrive(&receiver, 300, 100, 10 * RMC_MS);

    rmc_receiver_ack(&receiver, 11 * RMC_MS, RMC_ACK_GAPS_MAX, &ack);
    cr_assert(ack.gap_count == 0 && receiver.ack_due_ns < 12 * RMC_MS);
    rmc_receiver_ack(&receiver, receiver.ack_due_ns, RMC_ACK_GAPS_MAX, &ack);
    cr_assert(ack.gap_count == 1 && ack.gap_bytes == 100);
    rmc_receiver_fini(&receiver);
}

Test(receiver, rewinding_keeps_the_unread_bytes_and_the_gaps)
{
    static uint8_t memory[4096];
    rmc_ring_t small = {.bytes = memory, .size = sizeof memory};
    uint8_t text[1100];
    rmc_receiver_t rewound;

    for (size_t i = 0; i < sizeof text; i++)
        text[i] = (uint8_t)(i % 251);
    rmc_receiver_init(&rewound, 0);
    rmc_receiver_accept(&rewound, &small, 0, &(rmc_arrival_t){.bytes = text, .size = 1040});
    rmc_receiver_accept(
        &rewound, &small, 0,
        &(rmc_arrival_t){.header.position = 1080, .bytes = text + 1080, .size = 20});

    rmc_receiver_rewind(&rewound, &small, 504);
    cr_assert(rmc_ring_at(&small, 504) == memory + 504, "that was not worth the copy");
    rmc_receiver_rewind(&rewound, &small, 1000);
    cr_assert(rmc_ring_at(&small, 1000) == memory);

    rmc_receiver_accept(
        &rewound, &small, 1000,
        &(rmc_arrival_t){.header.position = 1040, .bytes = text + 1040, .size = 40});
    cr_assert(rewound.received == sizeof text && memcmp(memory, text + 1000, 100) == 0);
    rmc_receiver_fini(&rewound);
}
