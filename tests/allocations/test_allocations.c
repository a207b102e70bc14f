/* Once warm, a message costs no allocation. This counts the library's, and libcrypto's. */
#include "support/job.h"

#include <openssl/crypto.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { TAG = RMC_TAG_FIRST, SHORT = 40, LONG = 100000, ROUNDS = 200, BURST = 20 };

/* Heartbeats and the like allocate now and then, however many messages there are. */
enum { BACKGROUND = ROUNDS / 4 };

static _Atomic uint64_t allocations;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names
#define COUNTED(name, parameters, arguments)                                                       \
    void *__real_##name parameters;                                                                \
    void *__wrap_##name parameters;                                                                \
    void *__wrap_##name parameters                                                                 \
    {                                                                                              \
        allocations++;                                                                             \
        return __real_##name arguments;                                                            \
    }

COUNTED(malloc, (size_t size), (size))
COUNTED(calloc, (size_t count, size_t size), (count, size))
COUNTED(realloc, (void *block, size_t size), (block, size))
COUNTED(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
// NOLINTEND(bugprone-reserved-identifier)

static void *crypto_malloc(size_t size, const char *file, int line)
{
    (void)file;
    (void)line;
    return malloc(size);
}

static void *crypto_realloc(void *block, size_t size, const char *file, int line)
{
    (void)file;
    (void)line;
    return realloc(block, size);
}

static void crypto_free(void *block, const char *file, int line)
{
    (void)file;
    (void)line;
    free(block);
}

/* libcrypto takes these only before its first allocation. */
__attribute__((constructor)) static void count_libcrypto(void)
{
    if (!CRYPTO_set_mem_functions(crypto_malloc, crypto_realloc, crypto_free))
        abort();
}

typedef struct pair {
    rmc_job_t *job;
    rmc_channel_t *out, *in;
    uint64_t sent, received, completions_due;
    bool is_blocking;
    rmc_message_t *message;
} pair_t;

static uint8_t payload[LONG];

static void on_message(const rmc_message_t *message, void *arg)
{
    (void)message;
    ((pair_t *)arg)->received++;
}

static void on_message_once(const rmc_message_t *message, void *arg)
{
    on_message(message, arg);
    if (rmc_subscribe(message->channel, TAG, RMC_ONCE, on_message_once, arg) != 0)
        abort();
}

static void on_completion(const rmc_completion_t *completion, void *arg)
{
    ((pair_t *)arg)->completions_due -= completion->status == 0;
}

static void open_pair(pair_t *pair, rmc_job_t *job)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    rmc_channel_info_t info;

    *pair = (pair_t){.job = job};
    opts.log_size = 64 << 10;
    cr_assert_eq(rmc_channel_open(rmc_job_start(job, 0, NULL), "c", RMC_XMIT, &opts, &pair->out),
                 0);
    cr_assert_eq(rmc_channel_open(rmc_job_start(job, 1, NULL), "c", RMC_RECV, NULL, &pair->in), 0);
    RMC_JOB_UNTIL(job,
                  rmc_channel_query(pair->out, &info) == 0 && info.ready && info.receivers == 1);
}

static void send_bytes(pair_t *pair)
{
    for (int i = 0; i < BURST; i++, pair->sent++)
        cr_assert_eq(rmc_send(pair->out, TAG, payload, SHORT + i, 0), 0);
}

static void send_every_way(pair_t *pair)
{
    struct iovec parts[] = {{payload, SHORT}, {payload, 3}};
    rmc_buffer_t buffer;
    void *slot;

    send_bytes(pair);
    rmc_buffer_view(&buffer, payload, SHORT);
    cr_assert_eq(rmc_send_buffer(pair->out, TAG, &buffer, 0), 0);
    cr_assert_eq(rmc_sendv(pair->out, TAG, parts, 2, 0), 0);
    cr_assert_eq(rmc_send_notify(pair->out, TAG, payload, SHORT, on_completion, pair, 0), 0);
    cr_assert_eq(rmc_reserve(pair->out, SHORT, &slot, 0), 0);
    memcpy(slot, payload, SHORT);
    cr_assert_eq(rmc_commit(pair->out, TAG, SHORT), 0);
    cr_assert_eq(
        rmc_send_direct(pair->job->nodes[0], &(rmc_name_t){.rank = 1}, TAG, payload, SHORT, 0), 0);
    pair->sent += 5;
    pair->completions_due++;
}

static void send_long(pair_t *pair)
{
    cr_assert_eq(rmc_send_notify(pair->out, TAG, payload, LONG, on_completion, pair, 0), 0);
    pair->sent++;
    pair->completions_due++;
}

static bool is_all_through(pair_t *pair)
{
    while (pair->is_blocking && pair->received < pair->sent &&
           rmc_recv(pair->in, TAG, NULL, &pair->message, RMC_JOB_PATIENCE_MS) == 0)
        pair->received++;
    return pair->received == pair->sent && pair->completions_due == 0;
}

static uint64_t count_allocations(pair_t *pair, void (*send)(pair_t *pair), int rounds)
{
    uint64_t before = allocations;

    for (int i = 0; i < rounds; i++) {
        send(pair);
        RMC_JOB_UNTIL(pair->job, is_all_through(pair));
    }
    return allocations - before;
}

static void expect_steady(pair_t *pair, void (*send)(pair_t *pair))
{
    cr_assert_gt(allocations, 0, "nothing is being counted");
    count_allocations(pair, send, 3);
    uint64_t count = count_allocations(pair, send, ROUNDS);
    cr_assert_lt(count, BACKGROUND, "%lu allocations in %d rounds", count, ROUNDS);
}

/* Not the fabric, since the tests' stand-in for a provider allocates for each operation. */
#define COUNTED_TRANSPORTS(X, ...)                                                                 \
    RMC_JOB_BASIC_TRANSPORTS(X, __VA_ARGS__)                                                       \
    X(sealed, "udp", true, "{\"transports\": [\"udp\"]}", __VA_ARGS__)

RMC_JOB_TEST_OVER(COUNTED_TRANSPORTS, allocations, none_for_any_way_to_send, 2)
{
    pair_t pair;

    open_pair(&pair, job);
    cr_assert_eq(rmc_subscribe(rmc_channel_any(job->nodes[1]), TAG, 0, on_message, &pair), 0);
    expect_steady(&pair, send_every_way);
}

RMC_JOB_BASIC_TEST(allocations, none_for_one_shot_receives, 2)
{
    pair_t pair;

    open_pair(&pair, job);
    cr_assert_eq(rmc_subscribe(pair.in, TAG, RMC_ONCE, on_message_once, &pair), 0);
    expect_steady(&pair, send_bytes);
}

RMC_JOB_BASIC_TEST(allocations, none_for_blocking_receives, 2)
{
    pair_t pair;

    open_pair(&pair, job);
    pair.is_blocking = true;
    expect_steady(&pair, send_bytes);
    rmc_message_free(pair.message);
}

RMC_JOB_BASIC_TEST(allocations, none_for_messages_longer_than_the_log, 2)
{
    pair_t pair;

    open_pair(&pair, job);
    cr_assert_eq(rmc_subscribe(pair.in, TAG, 0, on_message, &pair), 0);
    expect_steady(&pair, send_long);
}
