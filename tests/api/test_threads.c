/* A node with a library thread, called from many others. */
#include "api/fixture.h"

#include <pthread.h>
#include <sched.h>

enum { THREADS = 8, EACH = 1000, LONG_WORDS = 3 * SMALL_LOG / sizeof(uint32_t) };

typedef struct worker {
    pthread_t thread;
    uint32_t index;
    rmc_channel_t *channel;
    int rc;
} worker_t;

static worker_t workers[THREADS];
static _Atomic size_t arrivals;

static void start_workers(size_t first, size_t end, void *(*run)(void *), rmc_channel_t *channel)
{
    for (size_t i = first; i < end; i++) {
        workers[i] = (worker_t){.index = i, .channel = channel};
        OK(pthread_create(&workers[i].thread, NULL, run, &workers[i]));
    }
}

static void join_workers(size_t first, size_t end, int expected)
{
    for (size_t i = first; i < end; i++) {
        OK(pthread_join(workers[i].thread, NULL));
        EQUAL(workers[i].rc, expected);
    }
}

static pair_t connect_threaded(rmc_job_t *job, const rmc_channel_opts_t *opts)
{
    start_threaded(job, 0);
    start_threaded(job, 1);
    return connect_pair(job, opts);
}

/* Many senders */

static outcome_t outcome;

static int send_reserved(rmc_channel_t *channel, const uint32_t *words, size_t size)
{
    void *data;
    int rc = rmc_reserve(channel, size, &data, RMC_FOREVER);
    if (rc != 0)
        return rc;
    memcpy(data, words, size);
    return rmc_commit(channel, TAG_A, size);
}

/* A message begins with its thread and its number, and ends with their sum. */
static void *send_in_every_way(void *arg)
{
    worker_t *worker = arg;
    rmc_channel_t *out = worker->channel;
    uint32_t words[LONG_WORDS] = {worker->index};

    for (uint32_t n = 0; n < EACH && worker->rc == 0; n++) {
        size_t count = n % 100 < 3 ? LONG_WORDS : 3 + n % 50;
        struct iovec part = {words, count * sizeof *words};
        words[1] = n;
        words[count - 1] = worker->index + n;
        if (n % 4 == 0)
            worker->rc = rmc_send(out, TAG_A, words, part.iov_len, RMC_FOREVER);
        else if (n % 4 == 1)
            worker->rc = rmc_sendv(out, TAG_A, &part, 1, PATIENCE);
        else if (n % 4 == 2)
            worker->rc =
                rmc_send_notify(out, TAG_A, words, part.iov_len, note_outcome, &outcome, PATIENCE);
        else
            worker->rc = send_reserved(out, words, part.iov_len);
    }
    return NULL;
}

static void check_thread_order(const rmc_message_t *message, void *arg)
{
    uint32_t *next = arg;
    const uint32_t *words = message->data;

    EQUAL(message->seq, arrivals);
    EQUAL(words[1], next[words[0]]++);
    EQUAL(words[message->size / sizeof *words - 1], words[0] + words[1]);
    arrivals++;
}

RMC_JOB_TEST(threads, eight_send_on_one_channel, 2)
{
    static uint32_t next[THREADS];
    pair_t pair = connect_threaded(job, OPTS(.log_size = SMALL_LOG));

    OK(rmc_subscribe(pair.in, TAG_A, 0, check_thread_order, next));
    start_workers(0, THREADS, send_in_every_way, pair.out);
    join_workers(0, THREADS, 0);
    OK(rmc_channel_close(pair.out, PATIENCE));
    EQUAL(arrivals, THREADS * EACH);
    EQUAL(outcome.count, THREADS * EACH / 4);
}

static void count(const rmc_message_t *message, void *arg)
{
    (void)message;
    (void)arg;
    arrivals++;
}

enum { LIVES = 10 };

static void *open_send_and_close(void *arg)
{
    worker_t *worker = arg;
    rmc_node_t *node = query(worker->channel).node;

    for (int life = 0; life < LIVES && worker->rc == 0; life++) {
        rmc_channel_t *out;
        OK(rmc_channel_open_number(node, RMC_CHANNEL_FIRST + worker->index, RMC_BIDIR,
                                   OPTS(.log_size = SMALL_LOG), &out));
        OK(rmc_channel_wait(out, 1, PATIENCE));
        say(out, TAG_A, "x");
        OK(rmc_send_direct(node, RANK(1), TAG_A, "x", 1, PATIENCE));
        HOLDS(rmc_channel_list(node, NULL, 0) >= 2 && rmc_node_members(node, NULL, 0) == 2);
        worker->rc = rmc_channel_close(out, PATIENCE);
    }
    return NULL;
}

RMC_JOB_BASIC_TEST(threads, eight_open_and_close_channels_of_their_own, 2)
{
    pair_t pair = connect_threaded(job, NULL);
    rmc_channel_t *in;

    OK(rmc_subscribe(rmc_channel_any(job->nodes[1]), TAG_A, 0, count, NULL));
    for (uint32_t i = 0; i < THREADS; i++)
        OK(rmc_channel_open_number(job->nodes[1], RMC_CHANNEL_FIRST + i, RMC_RECV, NULL, &in));
    start_workers(0, THREADS, open_send_and_close, pair.out);
    join_workers(0, THREADS, 0);
    OK(rmc_job_close(job, 0, PATIENCE));
    EQUAL(arrivals, 2 * THREADS * LIVES);
}

/* Many receivers */

static _Atomic int sightings[THREADS * EACH];

static void *receive_until_refused(void *arg)
{
    worker_t *worker = arg;
    rmc_message_t *message = NULL;
    counter_t counter = {0};

    while ((worker->rc = rmc_recv(worker->channel, TAG_A, NULL, &message, RMC_FOREVER)) == 0) {
        count_run(message, &counter);
        EQUAL(++sightings[message->seq], 1);
        arrivals++;
    }
    rmc_message_free(message);
    return NULL;
}

RMC_JOB_BASIC_TEST(threads, eight_blocking_receives_share_a_tag, 2)
{
    pair_t pair = connect_threaded(job, OPTS(.log_size = SMALL_LOG, .hold_size = 4096));

    start_workers(0, THREADS, receive_until_refused, pair.in);
    for (int i = 0; i < THREADS * EACH; i++)
        OK(send_numbered(pair.out, TAG_A, PATIENCE));
    OK(rmc_channel_drain(pair.out, PATIENCE));
    OK(rmc_node_disable(job->nodes[1]));
    join_workers(0, THREADS, RMC_EDISABLED);
    EQUAL(arrivals, THREADS * EACH);
}

/* Ending the calls of other threads */

static void *send_until_refused(void *arg)
{
    worker_t *worker = arg;
    static const char text[1000];

    while ((worker->rc = rmc_send(worker->channel, TAG_A, text, sizeof text, RMC_FOREVER)) == 0)
        continue;
    return NULL;
}

/* Leaves worker 0 waiting to receive and worker 1 waiting to send, on the channel it returns. */
static rmc_channel_t *block_two(rmc_job_t *job)
{
    rmc_channel_t *back = open_on(start_threaded(job, 1), "news", RMC_BIDIR, NULL);
    rmc_channel_t *channel = open_on(start_threaded(job, 0), "news", RMC_BIDIR,
                                     OPTS(.log_size = SMALL_LOG, .stall_after_ms = 5));

    await_receivers(job, channel, 1);
    await_receivers(job, back, 1);
    start_workers(0, 1, receive_until_refused, channel);
    start_workers(1, 2, send_until_refused, channel);
    /* A channel takes nothing from its senders before its first receive is posted. */
    say(back, TAG_B, "x");
    OK(rmc_channel_drain(back, PATIENCE));
    next_event(job, 0, RMC_EVENT_STALLED);
    return channel;
}

RMC_JOB_BASIC_TEST(threads, cancel_ends_a_blocking_receive_and_disable_a_send, 2)
{
    OK(rmc_cancel(block_two(job), TAG_A));
    join_workers(0, 1, RMC_ECANCELED);
    OK(rmc_node_disable(job->nodes[0]));
    join_workers(1, 2, RMC_EDISABLED);
}

RMC_JOB_BASIC_TEST(threads, closing_the_channel_ends_the_calls_that_wait_on_it, 2)
{
    EQUAL(rmc_channel_close(block_two(job), 0), RMC_EPARTIAL);
    join_workers(0, 2, RMC_ECLOSED);
}

RMC_JOB_BASIC_TEST(threads, closing_the_node_ends_the_calls_that_wait_on_it, 2)
{
    block_two(job);
    EQUAL(rmc_job_close(job, 0, 5), RMC_EPARTIAL);
    join_workers(0, 2, RMC_ECLOSED);
}

/* Stopping a callback that is running */

typedef struct guard {
    _Atomic int entries;
    _Atomic bool inside;
    _Atomic bool forbidden;
} guard_t;

static void linger(const rmc_message_t *message, void *arg)
{
    guard_t *guard = arg;

    (void)message;
    guard->inside = true;
    guard->entries++;
    for (int i = 0; i < 3; i++)
        sched_yield();
    HOLDS(!guard->forbidden);
    guard->inside = false;
}

typedef enum stop { CANCEL, PAUSE, DISABLE, CLOSE, STOPS } stop_t;

static int stop_by(stop_t stop, rmc_channel_t *channel)
{
    return stop == CANCEL    ? rmc_cancel(channel, TAG_A)
           : stop == PAUSE   ? rmc_channel_pause(channel)
           : stop == DISABLE ? rmc_node_disable(query(channel).node)
                             : rmc_channel_close(channel, 0);
}

RMC_JOB_BASIC_TEST(threads, a_callback_is_over_when_the_call_that_stops_it_returns, 2)
{
    static guard_t guards[10 * STOPS];
    pair_t pair = connect_threaded(job, OPTS(.log_size = SMALL_LOG));

    start_workers(0, 1, send_until_refused, pair.out);
    for (size_t i = 0; i < sizeof guards / sizeof *guards; i++) {
        guard_t *guard = &guards[i];
        OK(rmc_subscribe(pair.in, TAG_A, 0, linger, guard));
        RMC_JOB_UNTIL(job, guard->entries > 0);
        OK(stop_by(i % STOPS, pair.in));
        guard->forbidden = true;
        HOLDS(!guard->inside);
        rmc_job_step(job);

        if (i % STOPS == CLOSE)
            pair.in = open_on(job->nodes[1], "news", RMC_RECV, NULL);
        rmc_cancel(pair.in, TAG_A);
        OK(rmc_channel_resume(pair.in));
        OK(rmc_node_enable(job->nodes[1]));
    }
    OK(rmc_node_disable(job->nodes[0]));
    join_workers(0, 1, RMC_EDISABLED);
}
