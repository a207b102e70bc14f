/* A sender with two paths, and acknowledgements made by hand. Each file has a sender of its own. */
#ifndef TESTS_CORE_STREAM_SENDER_FIXTURE_H
#define TESTS_CORE_STREAM_SENDER_FIXTURE_H

#include "core/stream/sender.h"

#include <criterion/criterion.h>

#define WINDOW 32U
#define IDLE_WINDOW 4U
#define PAYLOAD UINT64_C(1000)

static rmc_sender_t sender;
static rmc_path_t paths[3]; /* the last is for tests to add */
static rmc_send_params_t params;
static uint64_t now_ns;
static uint64_t retry_ns;

/* An ack of the datagrams up to `number`, which took no time. */
static inline rmc_ack_t ack_of(uint32_t number, uint64_t received)
{
    return (rmc_ack_t){.echoes = true,
                       .number = number,
                       .stamp = rmc_stamp(now_ns),
                       .received = received,
                       .window = WINDOW,
                       .window_after_idle = WINDOW};
}

static inline void deliver(rmc_path_t *path, const rmc_ack_t *ack)
{
    rmc_sender_on_ack(&sender, path, ack, PAYLOAD, now_ns, now_ns);
}

static inline void deliver_to_both(const rmc_ack_t *ack)
{
    deliver(&paths[0], ack);
    deliver(&paths[1], ack);
}

static inline void acknowledge(uint32_t number)
{
    rmc_ack_t ack = ack_of(number, 0);
    deliver_to_both(&ack);
}

static inline void acknowledge_all(rmc_path_t *path)
{
    rmc_ack_t ack = ack_of(sender.number, sender.sent);
    deliver(path, &ack);
}

static inline void give_credit(uint32_t window, uint32_t window_after_idle)
{
    rmc_ack_t ack = {.window = window, .window_after_idle = window_after_idle};
    deliver_to_both(&ack);
}

/* The receiver has seen datagram `number`, and lacks `length` bytes from `start`. */
static inline void report_gap(rmc_path_t *path, uint32_t number, uint64_t start, uint64_t length)
{
    rmc_ack_t ack = ack_of(number, start);
    ack.gaps[ack.gap_count++].length = (uint32_t)length;
    deliver(path, &ack);
}

static inline void add_path(rmc_path_t *path, uint64_t position)
{
    rmc_sender_add(&sender, path, position, (rmc_rtt_t){0});
    path->max_position = UINT64_MAX;
}

static inline void set_up_unreliable(void)
{
    now_ns = RMC_MS;
    params = (rmc_send_params_t){.payload = PAYLOAD, .datagrams = 1};
    rmc_sender_init(&sender, 0);
    add_path(&paths[0], 0);
    add_path(&paths[1], 0);
    give_credit(WINDOW, WINDOW);
}

/* With no congestion control, the receivers' credit is the only limit. */
static inline void set_up(void)
{
    set_up_unreliable();
    sender.reliable = true;
}

static inline void tear_down(void)
{
    rmc_sender_fini(&sender);
}

static inline bool has_batch(void)
{
    rmc_batch_t batch;
    return rmc_sender_next(&sender, &params, now_ns, &batch, &retry_ns);
}

static inline rmc_batch_t next_batch(void)
{
    rmc_batch_t batch;
    cr_assert(rmc_sender_next(&sender, &params, now_ns, &batch, &retry_ns));
    return batch;
}

/* Returns how many of `wanted` datagrams the sender lets out. */
static inline uint32_t send_up_to(uint32_t wanted)
{
    uint32_t first = sender.number;

    params.tail = sender.sent + wanted * PAYLOAD;
    while (has_batch())
        continue;
    return sender.number - first;
}

static inline void expect_repair(uint64_t start, uint64_t end, const rmc_path_t *to)
{
    rmc_batch_t batch = next_batch();
    cr_assert(batch.flags & RMC_DATA_REPAIR);
    cr_assert(batch.start == start && batch.end == end && batch.to == to);
}

#endif
