/* Every call, from every kind of callback, with and without a library thread. */
#include "api/fixture.h"

typedef enum trigger { MESSAGE, KEPT_MESSAGE, COMPLETION, EVENT, LOSS, LOG, TRIGGERS } trigger_t;

enum { MOST_BYTES = 100 }; /* the largest message that the node under test accepts */

/* One node under test, which runs `act` in the first callback of the chosen kind. */
typedef struct trial {
    trigger_t trigger;
    void (*act)(struct trial *trial);
    bool threaded;
    rmc_node_t *node;
    rmc_channel_t *channel;
    rmc_channel_t *peer; /* the same channel on the other node */
    _Atomic bool armed;
    _Atomic bool acted;
    _Atomic int callbacks_since;
    _Atomic int messages;
    _Atomic int messages_since;
    _Atomic int completions_owed;
} trial_t;

static void visit(trial_t *trial, bool chosen)
{
    trial->callbacks_since += trial->acted;
    if (!chosen || !atomic_exchange(&trial->armed, false))
        return;
    trial->act(trial);
    trial->acted = true;
}

static void on_message(const rmc_message_t *message, void *arg)
{
    trial_t *trial = arg;

    trial->messages_since += trial->acted;
    visit(trial, trial->trigger == MESSAGE || trial->trigger == KEPT_MESSAGE);
    /* The message outlasts whatever the callback has done. */
    OK(memcmp(message->data, "word", message->size));
    SAME_TEXT(rmc_channel_name(message->channel), "news");
    trial->messages++;
}

static void on_completion(const rmc_completion_t *completion, void *arg)
{
    trial_t *trial = arg;

    visit(trial, trial->trigger == COMPLETION);
    HOLDS(rmc_channel_name(completion->channel)[0] != '\0');
    trial->completions_owed--;
}

static void on_event(const rmc_event_t *event, void *arg)
{
    trial_t *trial = arg;
    visit(trial, trial->trigger == (event->kind == RMC_EVENT_LOSS ? LOSS : EVENT));
}

static void on_log(rmc_log_level_t level, const char *text, void *arg)
{
    trial_t *trial = arg;

    (void)level;
    (void)text;
    visit(trial, trial->trigger == LOG);
}

static void ignore(const rmc_message_t *message, void *arg)
{
    (void)message;
    (void)arg;
}

static void send_three(trial_t *trial)
{
    struct iovec part = {(void *)"word", 4};
    rmc_buffer_t buffer = {0};

    trial->completions_owed += 3;
    OK(rmc_send_notify(trial->channel, TAG_A, "word", 4, on_completion, trial, 0));
    OK(rmc_sendv_notify(trial->channel, TAG_A, &part, 1, on_completion, trial, 0));
    OK(rmc_send_buffer_notify(trial->channel, TAG_A, &buffer, on_completion, trial, 0));
}

/* Callbacks of several kinds become due together, so that some are left when the chosen one acts.
 */
static void set_off(rmc_job_t *job, trial_t *trial)
{
    static const char too_long[MOST_BYTES + 1];

    OK(rmc_subscribe(trial->channel, TAG_C, 0, ignore, NULL));
    if (trial->trigger == KEPT_MESSAGE) {
        say(trial->peer, TAG_A, "word word word");
        OK(drained(job, trial->peer));
    }
    OK(rmc_channel_pause(trial->channel));
    OK(rmc_subscribe(trial->channel, TAG_A, 0, on_message, trial));
    if (trial->trigger == LOSS)
        OK(rmc_send(trial->peer, TAG_A, too_long, sizeof too_long, 0));
    if (trial->trigger != KEPT_MESSAGE)
        say(trial->peer, TAG_A, "word word word");
    send_three(trial);
}

/* Once the trial is armed, the node may go at any moment, and only its callbacks may touch it. */
static void launch(const rmc_message_t *message, void *arg)
{
    trial_t *trial = arg;

    (void)message;
    send_three(trial);
    open_on(trial->node, "ready", RMC_RECV, NULL);
    OK(rmc_channel_resume(trial->channel));
    trial->armed = true;
}

static void run_trial(rmc_job_t *job, trial_t *trial)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.thread = trial->threaded;
    opts.on_event = on_event;
    opts.on_log = on_log;
    opts.log_level = RMC_LOG_DEBUG;
    opts.arg = trial;
    opts.config_json = "{\"max_message_size\": 100}";
    trial->node = rmc_job_start(job, 0, &opts);
    trial->channel = open_on(trial->node, "news", RMC_BIDIR, NULL);
    await_receivers(job, trial->channel, 1);
    await_receivers(job, trial->peer, 1);
    set_off(job, trial);

    OK(rmc_subscribe(rmc_channel_direct(trial->node), TAG_B, RMC_ONCE, launch, trial));
    OK(rmc_send_direct(job->nodes[1], RANK(0), TAG_B, NULL, 0, 0));
    RMC_JOB_UNTIL(job, trial->acted);
}

static void run_trials(rmc_job_t *job, void (*act)(trial_t *trial),
                       void (*check)(rmc_job_t *job, trial_t *trial))
{
    static trial_t trials[2 * TRIGGERS];
    rmc_channel_t *peer = open_on(start(job, 1), "news", RMC_BIDIR, NULL);

    OK(rmc_subscribe(rmc_channel_any(job->nodes[1]), RMC_TAG_WILDCARD, 0, ignore, NULL));
    for (int i = 0; i < 2 * TRIGGERS; i++) {
        trial_t *trial = &trials[i];
        *trial = (trial_t){.trigger = i / 2, .act = act, .threaded = i % 2, .peer = peer};
        run_trial(job, trial);
        check(job, trial);
        RMC_JOB_UNTIL(job, trial->completions_owed == 0);
        job->driven[1] = true;
        rmc_job_close(job, 0, 100);
        next_event(job, 1, RMC_EVENT_LEFT);
        EQUAL(trial->completions_owed, 0);
        rmc_channel_drain(peer, 0);
    }
}

/* Calls that may wait are refused with a timeout, and work without one. */
static void try_waiting(trial_t *trial, int timeout_ms)
{
    rmc_channel_t *channel = trial->channel;
    int expected = timeout_ms == 0 ? 0 : RMC_ECALLBACK;
    rmc_message_t *message = NULL;
    rmc_buffer_t buffer = {0};
    void *data;

    EQUAL(rmc_progress(trial->node, timeout_ms), expected);
    EQUAL(rmc_channel_sync(channel, timeout_ms), expected);
    EQUAL(rmc_channel_wait(channel, 1, timeout_ms), expected);
    EQUAL(rmc_send(channel, TAG_A, "x", 1, timeout_ms), expected);
    EQUAL(rmc_sendv(channel, TAG_A, NULL, 0, timeout_ms), expected);
    EQUAL(rmc_send_buffer(channel, TAG_A, &buffer, timeout_ms), expected);
    EQUAL(rmc_send_notify(channel, TAG_A, "x", 1, NULL, NULL, timeout_ms), expected);
    EQUAL(rmc_send_direct(trial->node, RANK(1), TAG_A, "x", 1, timeout_ms), expected);
    EQUAL(rmc_reserve(channel, 8, &data, timeout_ms), expected);
    EQUAL(rmc_commit(channel, TAG_A, 0), expected != 0 ? RMC_EINVAL : 0);
    EQUAL(rmc_recv(channel, TAG_B, NULL, &message, timeout_ms),
          expected != 0 ? expected : RMC_ETIMEDOUT);

    int result = rmc_channel_drain(channel, timeout_ms);
    HOLDS(result == expected || (expected == 0 && result == RMC_EAGAIN));
    if (expected != 0) {
        EQUAL(rmc_channel_close(channel, timeout_ms), expected);
        EQUAL(rmc_node_close(trial->node, timeout_ms), expected);
    }
}

static void make_queries(trial_t *trial)
{
    rmc_node_t *node = trial->node;
    rmc_stats_t stats;

    EQUAL(rmc_channel_find(node, "news"), trial->channel);
    EQUAL(rmc_channel_find_number(node, RMC_CHANNEL_DIRECT), rmc_channel_direct(node));
    EQUAL(rmc_channel_list(node, NULL, 0), 2);
    EQUAL(query(trial->channel).receivers, 1);
    HOLDS(rmc_channel_missed(trial->channel, NULL, 0) >= 0);
    EQUAL(rmc_node_name(node).rank, 0);
    EQUAL(rmc_node_size(node), 2);
    EQUAL(rmc_node_members(node, NULL, 0), 2);
    OK(rmc_node_stats(node, &stats, sizeof stats));
    EQUAL(rmc_node_fd(node) >= 0, !trial->threaded);
}

static void use_another_node(trial_t *trial)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *other;
    char *json;
    char job[64];

    snprintf(job, sizeof job, "beside-%s", rmc_node_name(trial->node).job);
    opts.job = job;
    OK(rmc_config_check(&opts, &json));
    free(json);
    OK(rmc_node_create(&opts, &other));
    OK(rmc_node_close(other, PATIENCE));
}

static void call_everything(trial_t *trial)
{
    rmc_node_t *node = trial->node;
    rmc_channel_t *channel = trial->channel;
    rmc_channel_t *other;
    void *data;

    try_waiting(trial, 1);
    try_waiting(trial, RMC_FOREVER);
    try_waiting(trial, 0);
    make_queries(trial);
    send_three(trial);
    trial->completions_owed++;
    OK(rmc_channel_drain_notify(channel, on_completion, trial));
    OK(rmc_reserve(channel, 8, &data, 0));
    OK(rmc_unreserve(channel));
    EQUAL(rmc_channel_evict(channel, RANK(0)), RMC_ENOENT);

    OK(rmc_cancel(channel, TAG_A));
    OK(rmc_subscribe(channel, TAG_A, 0, on_message, trial));
    OK(rmc_subscribe_from(rmc_channel_any(node), TAG_C, RANK(1), RMC_ONCE, ignore, NULL));
    OK(rmc_cancel_from(rmc_channel_any(node), TAG_C, RANK(1)));
    OK(rmc_channel_pause(channel));
    OK(rmc_channel_resume(channel));
    OK(rmc_node_disable(node));
    OK(rmc_node_enable(node));

    OK(rmc_channel_open_number(node, 77, RMC_BIDIR, NULL, &other));
    OK(rmc_channel_close(other, 0));
    OK(rmc_channel_open_direct(node, RANK(1), &other));
    HOLDS(rmc_channel_close(other, 0) != RMC_EINVAL);
    use_another_node(trial);
}

static void check_all_arrive(rmc_job_t *job, trial_t *trial)
{
    RMC_JOB_UNTIL(job, trial->messages == 3);
    OK(drained(job, trial->channel));
    EQUAL(trial->messages, 3);
}

RMC_JOB_BASIC_TEST(callbacks, may_make_every_call_that_does_not_wait, 2)
{
    run_trials(job, call_everything, check_all_arrive);
}

static void evict_peer(trial_t *trial)
{
    OK(rmc_channel_evict(trial->channel, RANK(1)));
}

static void check_peer_returns(rmc_job_t *job, trial_t *trial)
{
    RMC_JOB_UNTIL(job, trial->messages == 3);
    await_receivers(job, trial->channel, 1);
}

RMC_JOB_BASIC_TEST(callbacks, may_evict_a_receiver, 2)
{
    run_trials(job, evict_peer, check_peer_returns);
}

static void cancel(trial_t *trial)
{
    OK(rmc_cancel(trial->channel, TAG_A));
}

static void check_no_message_since(rmc_job_t *job, trial_t *trial)
{
    let_traffic_pass(job);
    EQUAL(trial->messages_since, 0);
}

RMC_JOB_BASIC_TEST(callbacks, may_cancel_the_receive, 2)
{
    run_trials(job, cancel, check_no_message_since);
}

static void disable(trial_t *trial)
{
    OK(rmc_node_disable(trial->node));
}

static void check_silent_until_enabled(rmc_job_t *job, trial_t *trial)
{
    let_traffic_pass(job);
    EQUAL(trial->callbacks_since, 0);
    OK(rmc_node_enable(trial->node));
    check_all_arrive(job, trial);
}

RMC_JOB_BASIC_TEST(callbacks, may_disable_the_node, 2)
{
    run_trials(job, disable, check_silent_until_enabled);
}

static void close_channel(trial_t *trial)
{
    int result = rmc_channel_close(trial->channel, 0);
    HOLDS(result == 0 || result == RMC_EPARTIAL);
    open_on(trial->node, "news", RMC_BIDIR, NULL);
}

RMC_JOB_BASIC_TEST(callbacks, may_close_the_channel_and_open_it_again, 2)
{
    run_trials(job, close_channel, check_no_message_since);
}

static rmc_job_t *closing_job;

static void close_node(trial_t *trial)
{
    if (!trial->threaded)
        closing_job->nodes[0] = NULL;
    int result = rmc_node_close(trial->node, 0);
    HOLDS(result == 0 || result == RMC_EPARTIAL);
}

static void check_node_is_gone(rmc_job_t *job, trial_t *trial)
{
    job->nodes[0] = NULL;
    check_no_message_since(job, trial);
}

RMC_JOB_BASIC_TEST(callbacks, may_close_the_node, 2)
{
    closing_job = job;
    run_trials(job, close_node, check_node_is_gone);
}

/* Closing from a callback that runs inside a waiting call. */

typedef enum waiting_call {
    RECV,
    SEND,
    LONG_SEND,
    WAIT,
    DRAIN,
    CLOSE,
    WAITING_CALLS
} waiting_call_t;

static int wait_in(waiting_call_t call, rmc_channel_t *channel)
{
    static char text[4 * SMALL_LOG];
    rmc_message_t *message = NULL;
    int rc = 0;

    switch (call) {
    case RECV:
        return rmc_recv(channel, TAG_A, NULL, &message, RMC_FOREVER);
    case SEND:
        while (rc == 0)
            rc = rmc_send(channel, TAG_A, text, 1000, RMC_FOREVER);
        return rc;
    case LONG_SEND:
        /* A partly sent message counts as accepted, and the close reports its outcome. */
        return rmc_send(channel, TAG_A, text, sizeof text, RMC_FOREVER) == 0 ? RMC_ECLOSED : 0;
    case WAIT:
        return rmc_channel_wait(channel, 2, RMC_FOREVER);
    case DRAIN:
        return rmc_channel_drain(channel, RMC_FOREVER);
    default:
        return rmc_channel_close(channel, RMC_FOREVER);
    }
}

static void close_the_node(const rmc_message_t *message, void *node)
{
    (void)message;
    EQUAL(rmc_node_close(node, 0), RMC_EPARTIAL);
}

static void close_the_channel(const rmc_message_t *message, void *node)
{
    (void)message;
    EQUAL(rmc_channel_close(rmc_channel_find(node, "news"), 0), RMC_EPARTIAL);
}

static void meddle_with_closing_channel(const rmc_message_t *message, void *node)
{
    rmc_channel_t *channel = rmc_channel_find(node, "news");

    (void)message;
    EQUAL(rmc_channel_close(channel, 0), RMC_ECLOSED);
    EQUAL(rmc_channel_open(node, "news", RMC_RECV, NULL, &channel), RMC_EEXIST);
    OK(rmc_channel_evict(channel, RANK(1)));
}

RMC_JOB_BASIC_TEST(callbacks, a_channel_that_is_closing_cannot_be_closed_or_opened_again, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_node_t *node = job->nodes[0];

    say(pair.out, TAG_A, "unread");
    OK(rmc_subscribe(rmc_channel_direct(node), TAG_A, 0, meddle_with_closing_channel, node));
    OK(rmc_send_direct(job->nodes[1], RANK(0), TAG_A, NULL, 0, 0));
    EQUAL(rmc_channel_close(pair.out, RMC_FOREVER), RMC_EPARTIAL);
}

RMC_JOB_BASIC_TEST(callbacks, closing_ends_the_call_that_is_waiting, 2)
{
    open_on(start(job, 1), "news", RMC_RECV, NULL);
    for (int i = 0; i < 2 * WAITING_CALLS; i++) {
        bool whole_node = i % 2 == 1 || i / 2 == CLOSE;
        rmc_node_t *node = job->nodes[0] != NULL ? job->nodes[0] : start(job, 0);
        rmc_channel_t *channel = open_on(node, "news", RMC_BIDIR, OPTS(.log_size = SMALL_LOG));
        await_receivers(job, channel, 1);
        say(channel, TAG_A, "unread");

        OK(rmc_subscribe(rmc_channel_direct(node), TAG_A, RMC_ONCE,
                         whole_node ? close_the_node : close_the_channel, node));
        OK(rmc_send_direct(job->nodes[1], RANK(0), TAG_A, NULL, 0, 0));
        EQUAL(wait_in(i / 2, channel), RMC_ECLOSED);
        if (whole_node) {
            job->nodes[0] = NULL;
            RMC_JOB_UNTIL(job, rmc_node_members(job->nodes[1], NULL, 0) == 1);
        }
    }
}
