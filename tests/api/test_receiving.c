/* Kinds of receive, and pausing, deferring and disabling them. */
#include "api/fixture.h"

static inbox_t inbox;
static counter_t counter;

RMC_JOB_BASIC_TEST(receiving, a_message_says_who_sent_it_and_how, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_message_t *taken = NULL;

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    say(pair.out, TAG_A, "one");
    say(pair.out, UINT32_MAX, "two");
    say(pair.out, TAG_A, "three");
    OK(rmc_recv(pair.in, UINT32_MAX, NULL, &taken, PATIENCE));
    HEARS(job, &inbox, "one three");

    const rmc_message_t *messages[] = {&inbox.messages[0], taken, &inbox.messages[1]};
    for (uint64_t seq = 0; seq < 3; seq++) {
        const rmc_message_t *message = messages[seq];
        HOLDS(same_node(message->sender, rmc_node_name(job->nodes[0])));
        SAME_TEXT(message->sender.job, job->name);
        EQUAL(message->channel, pair.in);
        EQUAL(message->tag, seq == 1 ? UINT32_MAX : TAG_A);
        EQUAL(message->seq, seq);
        EQUAL(message->kind, RMC_PAYLOAD_BYTES);
        EQUAL(message->flags, seq == 0 ? RMC_MESSAGE_RESTART : 0);
    }
    rmc_message_free(taken);
}

RMC_JOB_BASIC_TEST(receiving, a_second_callback_for_the_same_match_is_refused, 2)
{
    static inbox_t loser;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, keep, &inbox));
    EQUAL(rmc_subscribe(pair.in, TAG_A, 0, keep, &loser), RMC_EEXIST);
    say(pair.out, TAG_A, "one two three");
    HEARS(job, &inbox, "one");
    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    EQUAL(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, keep, &loser), RMC_EEXIST);
    HEARS(job, &inbox, "one two three");
    EQUAL(loser.count, 0);
}

RMC_JOB_BASIC_TEST(receiving, a_blocking_receive_times_out_or_goes_ahead_of_a_callback, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_message_t *message = NULL;

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    EQUAL(rmc_recv(pair.in, TAG_A, NULL, &message, 0), RMC_ETIMEDOUT);
    uint64_t began_ms = rmc_job_now_ms();
    EQUAL(rmc_recv(pair.in, TAG_A, NULL, &message, 20), RMC_ETIMEDOUT);
    HOLDS(rmc_job_now_ms() - began_ms >= 20);
    EQUAL(message, NULL);
    say(pair.out, TAG_A, "one two three");
    SAME_TEXT(take_word(pair.in, TAG_A), "one");
    HEARS(job, &inbox, "two three");
}

RMC_JOB_BASIC_TEST(receiving, polling_with_no_timeout_is_enough_to_drive_a_node, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_message_t *message = NULL;

    job->driven[1] = false;
    send_run(job, pair.out, TAG_A, 100);
    for (int i = 0; i < 100; i++) {
        RMC_JOB_UNTIL(job, rmc_recv(pair.in, TAG_A, NULL, &message, 0) == 0);
        count_run(message, &counter);
    }
    rmc_message_free(message);
    OK(drained(job, pair.out));
}

RMC_JOB_BASIC_TEST(receiving, cancel_removes_exactly_one_receive, 2)
{
    static inbox_t rest;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    OK(rmc_subscribe(pair.in, TAG_B, 0, keep, &inbox));
    EQUAL(rmc_cancel(pair.in, RMC_TAG_WILDCARD), RMC_ENOENT);
    EQUAL(rmc_cancel_from(pair.in, TAG_A, RANK(0)), RMC_ENOENT);
    OK(rmc_subscribe(pair.in, RMC_TAG_WILDCARD, 0, keep, &rest));
    say(pair.out, TAG_A, "a");
    say(pair.out, TAG_B, "b");
    OK(rmc_cancel(pair.in, TAG_A));
    EQUAL(rmc_cancel(pair.in, TAG_A), RMC_ENOENT);
    HEARS(job, &rest, "a");
    HEARS(job, &inbox, "b");
}

RMC_JOB_BASIC_TEST(receiving, a_filter_takes_one_sender_by_rank_or_identity, 4)
{
    static inbox_t by_rank;
    static inbox_t by_identity;
    static const char *const words[] = {"zero", "one", "two"};

    start_rest(job);
    rmc_channel_t *in = open_on(job->nodes[3], "news", RMC_RECV, NULL);
    rmc_name_t one = rmc_node_name(job->nodes[1]);
    OK(rmc_subscribe(in, TAG_A, 0, keep, &inbox));
    OK(rmc_subscribe_from(in, TAG_A, RANK(0), 0, keep, &by_rank));
    OK(rmc_subscribe_from(in, TAG_A, &one, 0, keep, &by_identity));
    EQUAL(rmc_subscribe_from(in, TAG_A, &one, 0, keep, &inbox), RMC_EEXIST);
    for (int slot = 0; slot < 3; slot++) {
        rmc_channel_t *out = open_on(job->nodes[slot], "news", RMC_XMIT, NULL);
        await_receivers(job, out, 1);
        say(out, TAG_A, words[slot]);
        say(out, TAG_B, words[slot]);
    }
    HEARS(job, &by_rank, "zero");
    HEARS(job, &by_identity, "one");
    HEARS(job, &inbox, "two");

    rmc_message_t *message = NULL;
    OK(rmc_recv(in, TAG_B, RANK(2), &message, PATIENCE));
    EQUAL(message->sender.rank, 2);
    rmc_message_free(message);
    OK(rmc_cancel_from(in, TAG_A, &one));
    say(rmc_channel_find(job->nodes[1], "news"), TAG_A, "again");
    HEARS(job, &inbox, "two again");
}

RMC_JOB_BASIC_TEST(receiving, a_paused_channel_holds_up_only_itself_and_loses_nothing, 2)
{
    pair_t paused = connect_pair(job, OPTS(.log_size = SMALL_LOG));
    pair_t other = connect_named(job, "other", NULL);

    OK(rmc_subscribe(paused.in, TAG_A, 0, count_run, &counter));
    OK(rmc_channel_pause(paused.in));
    HOLDS(query(paused.in).paused);
    uint64_t sent = fill(job, paused.out, TAG_A);
    say(other.out, TAG_A, "through");
    SAME_TEXT(take_word(other.in, TAG_A), "through");
    EQUAL(counter.count, 0);

    OK(rmc_channel_resume(paused.in));
    OK(drained(job, paused.out));
    EQUAL(counter.count, sent);
}

RMC_JOB_BASIC_TEST(receiving, pausing_also_stops_held_messages_and_wildcard_receives, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_channel_t *any = rmc_channel_any(job->nodes[1]);

    say(pair.out, TAG_A, "one two three");
    SAME_TEXT(take_word(any, TAG_A), "one");
    let_traffic_pass(job);
    OK(rmc_channel_pause(pair.in));
    OK(rmc_subscribe(any, TAG_A, 0, keep, &inbox));
    say(pair.out, TAG_A, "four");
    let_traffic_pass(job);
    EQUAL(inbox.count, 0);
    OK(rmc_channel_resume(pair.in));
    HEARS(job, &inbox, "two three four");
}

static void defer_first_sight(const rmc_message_t *message, void *arg)
{
    keep(message, arg);
    if (inbox.count % 2 == 1)
        OK(rmc_message_defer(message));
}

RMC_JOB_BASIC_TEST(receiving, a_deferred_message_comes_again_after_resume, 2)
{
    pair_t pair = connect_pair(job, NULL);

    /* From the log, to a one-shot receive. */
    OK(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, defer_first_sight, &inbox));
    say(pair.out, TAG_A, "a b");
    HEARS(job, &inbox, "a");
    HOLDS(query(pair.in).paused);
    EQUAL(rmc_message_defer(&inbox.messages[0]), RMC_EINVAL);
    OK(rmc_channel_resume(pair.in));
    HEARS(job, &inbox, "a a");

    /* From the pending queue, and then from the log, to a persistent receive. */
    let_traffic_pass(job);
    OK(rmc_subscribe(pair.in, TAG_A, 0, defer_first_sight, &inbox));
    say(pair.out, TAG_A, "c");
    HEARS(job, &inbox, "a a b");
    OK(rmc_channel_resume(pair.in));
    HEARS(job, &inbox, "a a b b c");
    let_traffic_pass(job);
    EQUAL(rmc_channel_drain(pair.out, 0), RMC_EAGAIN);
    OK(rmc_channel_resume(pair.in));
    OK(drained(job, pair.out));
    HEARS(job, &inbox, "a a b b c c");
}

static rmc_channel_t *upstream;
static size_t deferrals;

static void forward(const rmc_message_t *message, void *downstream)
{
    int rc = rmc_send(downstream, message->tag, message->data, message->size, 0);

    deferrals += rc == RMC_EAGAIN;
    OK(rc == RMC_EAGAIN ? rmc_message_defer(message) : rc);
}

static void resume_upstream(const rmc_event_t *event, void *arg)
{
    (void)arg;
    if (event->kind == RMC_EVENT_WRITABLE)
        OK(rmc_channel_resume(upstream));
}

RMC_JOB_BASIC_TEST(receiving, a_forwarder_passes_back_pressure_on_by_deferring, 2)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.on_event = resume_upstream;
    rmc_node_t *forwarder = rmc_job_start(job, 1, &opts);
    pair_t pair = connect_pair(job, NULL);
    rmc_channel_t *downstream = open_on(forwarder, "back", RMC_XMIT, OPTS(.log_size = SMALL_LOG));

    upstream = pair.in;
    OK(rmc_subscribe(open_on(job->nodes[0], "back", RMC_RECV, NULL), TAG_A, 0, count_run,
                     &counter));
    await_receivers(job, downstream, 1);
    OK(rmc_subscribe(upstream, TAG_A, 0, forward, downstream));
    send_run(job, pair.out, TAG_A, 1000);
    RMC_JOB_UNTIL(job, counter.count == 1000);
    HOLDS(deferrals > 0 && counter.skipped == 0);
}

RMC_JOB_BASIC_TEST(receiving, a_disabled_node_runs_no_callback_and_loses_nothing, 2)
{
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));
    rmc_node_t *node = job->nodes[1];
    rmc_channel_t *out = open_on(node, "replies", RMC_XMIT, NULL);
    rmc_message_t *message = NULL;

    say(out, TAG_A, "warm");
    OK(rmc_node_disable(node));
    size_t ready = count_events(1, RMC_EVENT_READY);
    EQUAL(rmc_send(out, TAG_A, "x", 1, PATIENCE), RMC_EDISABLED);
    EQUAL(rmc_send_direct(node, RANK(0), TAG_A, "x", 1, 0), RMC_EDISABLED);
    EQUAL(rmc_recv(pair.in, TAG_A, NULL, &message, PATIENCE), RMC_EDISABLED);
    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    OK(rmc_channel_sync(open_on(node, "late", RMC_RECV, NULL), PATIENCE));
    uint64_t sent = fill(job, pair.out, TAG_A);
    EQUAL(rmc_progress(node, 1), 0);
    EQUAL(counter.count, 0);
    EQUAL(count_events(1, RMC_EVENT_READY), ready);

    OK(rmc_node_enable(node));
    OK(drained(job, pair.out));
    EQUAL(counter.count, sent);
    HOLDS(count_events(1, RMC_EVENT_READY) > ready);
    say(out, TAG_A, "again");
}

RMC_JOB_BASIC_TEST(receiving, closing_does_not_wait_for_what_this_node_will_never_take, 2)
{
    start_rest(job);
    for (int slot = 0; slot < 2; slot++) {
        rmc_channel_t *loop = open_on(job->nodes[slot], slot == 0 ? "disabled" : "unheard",
                                      RMC_BIDIR, OPTS(.self_delivery = true));
        await_receivers(job, loop, 1);
        say(loop, TAG_A, "never");
    }
    OK(rmc_subscribe(rmc_channel_find(job->nodes[0], "disabled"), TAG_A, 0, keep, &inbox));
    OK(rmc_node_disable(job->nodes[0]));
    EQUAL(rmc_job_close(job, 0, RMC_FOREVER), RMC_EPARTIAL);
    EQUAL(rmc_job_close(job, 1, RMC_FOREVER), RMC_EPARTIAL);
    EQUAL(inbox.count, 0);
}
