#include "core/random.h"

#include "channels/assembly.h"
#include "core/log/log.h"
#include "core/log/parts.h"
#include "transports/shm/arena.h"

#include <rmcast/error.h>
#include <string.h>

#define LOG_SIZE (16 * RMC_KIB)
#define TAG 100

static rmc_arena_t arena;
static rmc_log_t sender_log;
static uint8_t text[100000];

static void set_up(void)
{
    rmc_log_init(&sender_log, LOG_SIZE, sizeof text);
    cr_assert_eq(rmc_arena_init(&arena), 0);
    cr_assert_eq(arena.memory.create(&arena.memory, LOG_SIZE, &sender_log.ring), 0);
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = 1 + random_below(255);
}

TestSuite(log, .init = set_up);

Test(log, a_full_ring_keeps_its_oldest_record_and_ends_in_a_zero)
{
    rmc_log_t *log = &sender_log;
    rmc_mark_t read = {.position = RMC_LOG_ORIGIN};

    while (read.seq < 5000) {
        log->limit = rmc_log_limit_for(log, read.position);
        for (size_t length; rmc_log_admits(log, length = random_below(1 << random_below(12)));) {
            memcpy(rmc_log_payload(log), text + log->next_seq, length);
            rmc_log_commit(log, TAG, 0, length);
            rmc_log_checkpoint(log);
        }
        CHECK(rmc_record_load(rmc_ring_at(&log->ring, rmc_log_tail(log))) == 0);

        const uint8_t *record = rmc_ring_at(&log->ring, read.position);
        uint64_t header = rmc_record_load(record);
        CHECK(rmc_record_tag(header) == TAG);
        CHECK(memcmp(record + RMC_RECORD_HEADER, text + read.seq, rmc_record_length(header)) == 0);
        rmc_log_advance(log, &read, read.position + 1);
    }
    rmc_log_advance(log, &read, rmc_log_tail(log));
    cr_assert(read.seq == log->next_seq && read.position > UINT32_MAX);
}

Test(log, a_long_message_streams_through_and_counts_once)
{
    rmc_log_t *log = &sender_log;
    rmc_assembly_t assembly = {0};
    rmc_mark_t read = {.position = RMC_LOG_ORIGIN};

    for (uint64_t seq = 1; seq <= 50; seq++) {
        size_t size = log->max_length + 1 + random_below(sizeof text - log->max_length);
        rmc_log_append_first_fragment(log, TAG, 0, text, size);
        while (read.position < rmc_log_tail(log)) {
            const uint8_t *record = rmc_ring_at(&log->ring, read.position);
            CHECK(rmc_log_tail(log) - read.position <= rmc_log_fragment_size(log));
            CHECK(rmc_assembly_add(&assembly, rmc_record_load(record), record + RMC_RECORD_HEADER,
                                   sizeof text) == 0);
            rmc_log_advance(log, &read, read.position + 1);
            if (rmc_log_is_fragmenting(log))
                rmc_log_append_continuation(log);
        }
        CHECK(rmc_assembly_is_whole(&assembly) && assembly.size == size);
        CHECK(memcmp(assembly.data, text, size) == 0);
        CHECK(read.seq == seq && rmc_log_end(log).seq == seq);
        rmc_assembly_fini(&assembly);
    }
}

Test(log, parts_keep_their_boundaries_and_must_add_up)
{
    struct iovec parts[] = {{text, 3}, {NULL, 0}, {text + 3, 5}};
    struct iovec read[3];
    uint8_t payload[64];
    size_t size = 8 + rmc_parts_table_size(3);
    size_t count;

    rmc_parts_write(NULL, payload, parts, 3);
    cr_assert(rmc_parts_count(payload, size, &count) == 0 && count == 3);
    cr_assert_eq(rmc_parts_read(payload, size, count, read), 0);
    cr_assert(read[0].iov_len == 3 && read[1].iov_len == 0 && read[2].iov_base == payload + 3);
    cr_assert_arr_eq(payload, text, 8);

    cr_assert_eq(rmc_parts_count(payload + 9, size - 9, &count), RMC_EPROTO);
    cr_assert_eq(rmc_parts_read(payload + 1, size - 1, 3, read), RMC_EPROTO);
}
