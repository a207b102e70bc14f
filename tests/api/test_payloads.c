/* Every kind of send, at every size, to every kind of receive. */
#include "api/fixture.h"

typedef enum way { BYTES, PARTS, BUFFER, BYTES_NOTIFY, PARTS_NOTIFY, BUFFER_NOTIFY, WAYS } way_t;

/* Around the alignment, a datagram, the largest record and the log, and far above the log. */
static const size_t sizes[] = {0,     1,     7,    8,    9,           1399, 1472,  1500,
                               8159,  8168,  8175, 8176, 8177,        8192, 16383, 16384,
                               16385, 65537, 3,    0,    1 << 20 | 5, 8};
enum { SIZES = sizeof sizes / sizeof *sizes, LARGEST = 2 << 20, PARTS_EACH = 5 };

static uint8_t pattern[LARGEST];
static outcome_t outcome;
static _Atomic size_t arrived;

static void make_pattern(void)
{
    uint32_t state = 1;
    for (size_t i = 0; i < sizeof pattern; i++) {
        state = state * 1664525 + 1013904223;
        pattern[i] = (uint8_t)(state >> 24);
    }
}

static void split(const uint8_t *data, size_t size, struct iovec parts[PARTS_EACH])
{
    parts[0] = parts[2] = parts[4] = (struct iovec){NULL, 0};
    parts[1] = (struct iovec){(void *)data, size / 3};
    parts[3] = (struct iovec){(void *)(data + size / 3), size - size / 3};
}

static int send_by(way_t way, rmc_channel_t *out, const uint8_t *data, size_t size, int timeout_ms)
{
    struct iovec parts[PARTS_EACH];
    rmc_buffer_t buffer;

    split(data, size, parts);
    rmc_buffer_view(&buffer, data, size);
    switch (way) {
    case BYTES:
        return rmc_send(out, TAG_A, data, size, timeout_ms);
    case PARTS:
        return rmc_sendv(out, TAG_A, parts, PARTS_EACH, timeout_ms);
    case BUFFER:
        return rmc_send_buffer(out, TAG_A, &buffer, timeout_ms);
    case BYTES_NOTIFY:
        return rmc_send_notify(out, TAG_A, data, size, note_outcome, &outcome, timeout_ms);
    case PARTS_NOTIFY:
        return rmc_sendv_notify(out, TAG_A, parts, PARTS_EACH, note_outcome, &outcome, timeout_ms);
    default:
        return rmc_send_buffer_notify(out, TAG_A, &buffer, note_outcome, &outcome, timeout_ms);
    }
}

/* Message N is the pattern from byte N on. Its memory is gone as soon as the send returns. */
static void send_all(rmc_job_t *job, rmc_channel_t *out, int timeout_ms)
{
    for (size_t seq = 0; seq < SIZES * WAYS; seq++) {
        size_t size = sizes[seq / WAYS];
        uint8_t *data = malloc(size + 1);
        int rc;
        cr_assert_not_null(data);
        memcpy(data, pattern + seq, size);
        RMC_JOB_UNTIL(job, (rc = send_by(seq % WAYS, out, data, size, timeout_ms)) != RMC_EAGAIN);
        OK(rc);
        explicit_bzero(data, size);
        free(data);
    }
}

static void check(const rmc_message_t *message, void *arg)
{
    static const rmc_payload_kind_t kinds[] = {RMC_PAYLOAD_BYTES, RMC_PAYLOAD_IOVEC,
                                               RMC_PAYLOAD_BUFFER};
    struct iovec parts[PARTS_EACH];

    (void)arg;
    EQUAL(message->seq, arrived);
    EQUAL(message->size, sizes[message->seq / WAYS]);
    EQUAL(message->kind, kinds[message->seq % WAYS % 3]);
    EQUAL((uintptr_t)message->data % 8, 0);
    OK(memcmp(message->data, pattern + message->seq, message->size));
    EQUAL(message->iov_count, message->kind == RMC_PAYLOAD_IOVEC ? PARTS_EACH : 0);
    split(message->data, message->size, parts);
    for (size_t i = 0; i < message->iov_count; i++) {
        EQUAL(message->iov[i].iov_len, parts[i].iov_len);
        HOLDS(parts[i].iov_len == 0 || message->iov[i].iov_base == parts[i].iov_base);
    }
    arrived++;
}

static void pass_all(rmc_job_t *job, pair_t pair, int timeout_ms)
{
    make_pattern();
    OK(rmc_subscribe(pair.in, TAG_A, 0, check, NULL));
    send_all(job, pair.out, timeout_ms);
    OK(drained(job, pair.out));
    EQUAL(arrived, SIZES * WAYS);
    RMC_JOB_UNTIL(job, outcome.count == SIZES * WAYS / 2);
    OK(outcome.last.status);
}

RMC_JOB_BASIC_TEST(payloads, sends_that_never_wait_carry_every_size, 2)
{
    pass_all(job, connect_pair(job, OPTS(.log_size = SMALL_LOG)), 0);
}

RMC_JOB_TEST(payloads, sends_that_wait_carry_every_size, 2)
{
    start_threaded(job, 1);
    pass_all(job, connect_pair(job, OPTS(.log_size = SMALL_LOG)), RMC_FOREVER);
}

RMC_JOB_BASIC_TEST(payloads, a_node_sends_itself_every_size, 1)
{
    rmc_channel_t *loop = open_on(start(job, 0), "loop", RMC_BIDIR,
                                  OPTS(.log_size = SMALL_LOG, .self_delivery = true));
    pass_all(job, (pair_t){loop, loop}, RMC_FOREVER);
}

RMC_JOB_BASIC_TEST(payloads, direct_messages_carry_every_size, 2)
{
    pair_t pair = {.in = rmc_channel_direct(start_threaded(job, 1))};
    start_configured(job, 0, "{\"channel_defaults\": {\"log_size\": 16384}}");
    OK(rmc_channel_open_direct(job->nodes[0], RANK(1), &pair.out));
    pass_all(job, pair, PATIENCE);
}

RMC_JOB_BASIC_TEST(payloads, held_messages_reach_blocking_receives_at_every_size, 2)
{
    rmc_message_t *message = NULL;

    make_pattern();
    start_threaded(job, 1);
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG, .hold_size = 16 << 20));
    EQUAL(rmc_recv(pair.in, TAG_A, NULL, &message, 0), RMC_ETIMEDOUT);
    send_all(job, pair.out, PATIENCE);
    while (arrived < SIZES * WAYS) {
        OK(rmc_recv(pair.in, TAG_A, NULL, &message, PATIENCE));
        check(message, NULL);
    }
    rmc_message_free(message);
    OK(rmc_channel_drain(pair.out, PATIENCE));
}

RMC_JOB_BASIC_TEST(payloads, an_iovec_may_have_no_parts_or_the_most, 2)
{
    static struct iovec parts[RMC_IOV_MAX + 1];
    pair_t pair = connect_pair(job, NULL);
    rmc_message_t *message = NULL;

    for (size_t i = 0; i <= RMC_IOV_MAX; i++)
        parts[i] = (struct iovec){pattern, i % 3};
    OK(rmc_sendv(pair.out, TAG_A, NULL, 0, 0));
    OK(rmc_sendv(pair.out, TAG_A, parts, RMC_IOV_MAX, 0));
    EQUAL(rmc_sendv(pair.out, TAG_A, parts, RMC_IOV_MAX + 1, 0), RMC_ELIMIT);

    OK(rmc_recv(pair.in, TAG_A, NULL, &message, PATIENCE));
    HOLDS(message->kind == RMC_PAYLOAD_IOVEC && message->iov_count == 0 && message->size == 0);
    OK(rmc_recv(pair.in, TAG_A, NULL, &message, PATIENCE));
    EQUAL(message->iov_count, RMC_IOV_MAX);
    for (size_t i = 0; i < RMC_IOV_MAX; i++)
        EQUAL(message->iov[i].iov_len, i % 3);
    rmc_message_free(message);
}

RMC_JOB_BASIC_TEST(payloads, a_buffer_sends_its_unread_part_and_stays_as_it_was, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_message_t *message = NULL;
    rmc_buffer_t buffer;
    rmc_buffer_t view;
    int32_t value;

    rmc_buffer_init(&buffer);
    OK(rmc_send_buffer(pair.out, TAG_B, &buffer, 0));
    OK(rmc_pack_int32(&buffer, 1));
    OK(rmc_pack_int32(&buffer, 2));
    OK(rmc_unpack_int32(&buffer, &value));
    OK(rmc_send_buffer(pair.out, TAG_A, &buffer, 0));
    OK(rmc_unpack_int32(&buffer, &value));
    EQUAL(value, 2);
    rmc_buffer_fini(&buffer);

    OK(rmc_recv(pair.in, TAG_A, NULL, &message, PATIENCE));
    rmc_buffer_view(&view, message->data, message->size);
    value = 0;
    OK(rmc_unpack_int32(&view, &value));
    EQUAL(value, 2);
    EQUAL(rmc_skip(&view), RMC_EEND);
    OK(rmc_recv(pair.in, TAG_B, NULL, &message, PATIENCE));
    HOLDS(message->kind == RMC_PAYLOAD_BUFFER && message->size == 0);
    rmc_message_free(message);
}

RMC_JOB_BASIC_TEST(payloads, a_reservation_carries_every_size_up_to_half_the_log, 2)
{
    enum { MOST = SMALL_LOG / 2 - 16 };
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));
    rmc_message_t *message = NULL;
    void *data;

    make_pattern();
    EQUAL(rmc_reserve(pair.out, MOST + 1, &data, 0), RMC_EMSGSIZE);
    for (size_t i = 0; i < SIZES; i++) {
        size_t size = sizes[i] < MOST ? sizes[i] : MOST;
        OK(rmc_reserve(pair.out, i % 2 == 0 ? size : MOST, &data, PATIENCE));
        EQUAL((uintptr_t)data % 8, 0);
        memset(data, 0xff, i % 2 == 0 ? size : MOST);
        memcpy(data, pattern + i, size);
        OK(rmc_commit(pair.out, TAG_A, size));
        OK(rmc_recv(pair.in, TAG_A, NULL, &message, PATIENCE));
        EQUAL(message->size, size);
        OK(memcmp(message->data, pattern + i, size));
    }
    rmc_message_free(message);
}

RMC_JOB_BASIC_TEST(payloads, a_message_above_either_ends_limit_is_reported, 2)
{
    static inbox_t inbox;
    start_configured(job, 0, "{\"max_message_size\": 100000}");
    start_configured(job, 1, "{\"max_message_size\": 1000}");
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    for (way_t way = BYTES; way < WAYS; way++)
        EQUAL(send_by(way, pair.out, pattern, 100001, 0), RMC_EMSGSIZE);
    for (uint64_t seq = 0; seq < 4; seq++) {
        size_t size = seq < 2 ? 1001 : 100000;
        RMC_JOB_UNTIL(job, send_by(seq % 2 == 0 ? BYTES : BUFFER, pair.out, pattern, size, 0) == 0);
        EQUAL(drained(job, pair.out), RMC_EPARTIAL);
        const rmc_event_t *loss = next_event(job, 1, RMC_EVENT_LOSS);
        HOLDS(loss->status == RMC_EMSGSIZE && loss->first_seq == seq && loss->last_seq == seq);
    }
    RMC_JOB_UNTIL(job, rmc_send(pair.out, TAG_A, "small", 5, 0) == 0);
    HEARS(job, &inbox, "small");
}
