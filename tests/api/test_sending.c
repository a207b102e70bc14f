/* Flow control, completions, drains and reservations. */
#include "api/fixture.h"

static inbox_t inbox;
static counter_t counter;
static outcome_t outcome;

static void notify(rmc_channel_t *channel, const char *word)
{
    OK(rmc_send_notify(channel, TAG_A, word, strlen(word), note_outcome, &outcome, 0));
}

/* Node 2 joins `pair` as a second receiver. */
static rmc_channel_t *add_receiver(rmc_job_t *job, pair_t pair)
{
    rmc_channel_t *in = open_on(job->nodes[2], "news", RMC_RECV, NULL);
    await_receivers(job, pair.out, 2);
    return in;
}

RMC_JOB_BASIC_TEST(sending, a_full_log_refuses_whole_messages_and_then_says_writable, 2)
{
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));
    uint64_t sent = fill(job, pair.out, TAG_A);

    EQUAL(send_numbered(pair.out, TAG_A, 5), RMC_EAGAIN);
    EQUAL(query(pair.out).next_seq, sent);
    EQUAL(count_events(0, RMC_EVENT_WRITABLE), 0);
    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    EQUAL(next_event(job, 0, RMC_EVENT_WRITABLE)->channel, pair.out);
    OK(send_numbered(pair.out, TAG_A, 0));
    OK(drained(job, pair.out));
    EQUAL(counter.count, sent + 1);
}

RMC_JOB_BASIC_TEST(sending, a_burst_arrives_although_the_sender_never_calls_again, 2)
{
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    job->driven[0] = false;
    send_run(job, pair.out, TAG_A, 1000);
    RMC_JOB_UNTIL(job, counter.count == 1000);
    EQUAL(counter.skipped, 0);
}

RMC_JOB_BASIC_TEST(sending, a_burst_with_polls_in_it_arrives_although_the_sender_then_stops, 2)
{
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    job->driven[0] = false;
    for (unsigned poll = 0; poll < 50; poll++) {
        send_run(job, pair.out, TAG_A, 20);
        HOLDS(rmc_progress(job->nodes[0], 0) >= 0);
    }
    RMC_JOB_UNTIL(job, counter.count == 1000);
    EQUAL(counter.skipped, 0);
}

RMC_JOB_BASIC_TEST(sending, a_completion_waits_for_the_last_receiver, 3)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_channel_t *slow = add_receiver(job, pair);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    notify(pair.out, "one");
    notify(pair.out, "two");
    HEARS(job, &inbox, "one two");
    let_traffic_pass(job);
    EQUAL(outcome.count, 0);

    SAME_TEXT(take_word(slow, TAG_A), "one");
    RMC_JOB_UNTIL(job, outcome.count > 0);
    let_traffic_pass(job);
    EQUAL(outcome.count, 1);
    SAME_TEXT(take_word(slow, TAG_A), "two");
    RMC_JOB_UNTIL(job, outcome.count == 2);
    HOLDS(outcome.last.channel == pair.out && outcome.last.tag == TAG_A && outcome.last.seq == 1);
    HOLDS(outcome.last.status == 0 && outcome.last.missed_count == 0);
}

RMC_JOB_BASIC_TEST(sending, a_completion_and_a_drain_name_who_left_short, 3)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_channel_t *quitter = add_receiver(job, pair);
    rmc_name_t missed;

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    notify(pair.out, "one");
    OK(rmc_channel_close(quitter, 0));
    RMC_JOB_UNTIL(job, outcome.count == 1);
    HOLDS(outcome.last.status == RMC_EPARTIAL && outcome.last.missed_count == 1);
    HOLDS(same_node(outcome.missed, rmc_node_name(job->nodes[2])));
    const rmc_event_t *event = next_event(job, 0, RMC_EVENT_UNDELIVERED);
    HOLDS(event->peer.rank == 2 && event->first_seq == 0 && event->last_seq == 0);

    EQUAL(drained(job, pair.out), RMC_EPARTIAL);
    EQUAL(rmc_channel_missed(pair.out, &missed, 1), 1);
    EQUAL(missed.rank, 2);
    say(pair.out, TAG_A, "two");
    OK(drained(job, pair.out));
    EQUAL(rmc_channel_missed(pair.out, NULL, 0), 0);
}

RMC_JOB_BASIC_TEST(sending, with_nobody_listening_the_result_is_no_receivers, 1)
{
    rmc_channel_t *out = open_on(start(job, 0), "news", RMC_XMIT, NULL);

    OK(rmc_channel_sync(out, PATIENCE));
    OK(rmc_channel_drain(out, 0));
    EQUAL(rmc_channel_wait(out, 1, 5), RMC_ETIMEDOUT);
    notify(out, "one");
    EQUAL(outcome.count, 0);
    RMC_JOB_UNTIL(job, outcome.count == 1);
    EQUAL(outcome.last.status, RMC_ENORECEIVERS);
    EQUAL(rmc_channel_drain(out, PATIENCE), RMC_ENORECEIVERS);
    EQUAL(rmc_job_close(job, 0, PATIENCE), RMC_ENORECEIVERS);
}

RMC_JOB_BASIC_TEST(sending, a_late_completion_knows_of_a_receiver_that_has_since_gone, 2)
{
    static outcome_t consumed;
    static outcome_t unheard;
    static inbox_t got;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &got));
    OK(rmc_send_notify(pair.out, TAG_A, "a", 1, note_outcome, &consumed, 0));
    job->driven[0] = false;
    HEARS(job, &got, "a");
    OK(rmc_channel_close(pair.in, 0));
    RMC_JOB_UNTIL(job, query(pair.out).receivers == 0);
    OK(rmc_send_notify(pair.out, TAG_A, "b", 1, note_outcome, &unheard, 0));
    open_on(job->nodes[1], rmc_channel_name(pair.out), RMC_RECV, NULL);
    RMC_JOB_UNTIL(job, query(pair.out).receivers == 1);

    job->driven[0] = true;
    RMC_JOB_UNTIL(job, unheard.count == 1);
    OK(consumed.last.status);
    EQUAL(unheard.last.status, RMC_ENORECEIVERS);
}

RMC_JOB_BASIC_TEST(sending, a_drain_that_runs_out_of_time_names_who_is_behind, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_name_t missed;

    say(pair.out, TAG_A, "one");
    EQUAL(rmc_channel_drain(pair.out, 0), RMC_EAGAIN);
    EQUAL(rmc_channel_drain(pair.out, 5), RMC_EPARTIAL);
    EQUAL(rmc_channel_missed(pair.out, &missed, 1), 1);
    EQUAL(missed.rank, 1);

    OK(rmc_channel_drain_notify(pair.out, note_outcome, &outcome));
    say(pair.out, TAG_A, "later");
    SAME_TEXT(take_word(pair.in, TAG_A), "one");
    RMC_JOB_UNTIL(job, outcome.count == 1);
    HOLDS(outcome.last.status == 0 && outcome.last.seq == 1);
}

RMC_JOB_BASIC_TEST(sending, closing_runs_the_completions_that_are_left, 2)
{
    pair_t first = connect_named(job, "first", NULL);
    pair_t second = connect_named(job, "second", NULL);

    notify(first.out, "one");
    EQUAL(rmc_channel_close(first.out, 5), RMC_EPARTIAL);
    HOLDS(outcome.count == 1 && outcome.last.status == RMC_EPARTIAL && outcome.missed.rank == 1);
    notify(second.out, "two");
    notify(second.out, "three");
    EQUAL(rmc_job_close(job, 0, 0), RMC_EPARTIAL);
    EQUAL(outcome.count, 3);
    EQUAL(count_events(0, RMC_EVENT_UNDELIVERED), 2);
}

RMC_JOB_BASIC_TEST(sending, a_completion_never_runs_inside_its_own_send, 1)
{
    static char text[8 * SMALL_LOG];
    rmc_channel_t *loop = open_on(start(job, 0), "loop", RMC_BIDIR,
                                  OPTS(.log_size = SMALL_LOG, .self_delivery = true));

    OK(rmc_subscribe(loop, TAG_A, 0, keep, &inbox));
    for (size_t i = 0; i < 16; i++) {
        OK(rmc_send_notify(loop, TAG_A, text, sizeof text >> i, note_outcome, &outcome, PATIENCE));
        EQUAL(outcome.count, i);
        RMC_JOB_UNTIL(job, outcome.count == i + 1);
    }
}

RMC_JOB_BASIC_TEST(sending, a_reservation_shuts_out_other_sends_until_it_ends, 2)
{
    pair_t pair = connect_pair(job, NULL);
    void *data;
    void *second;

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    EQUAL(rmc_commit(pair.out, TAG_A, 0), RMC_EINVAL);
    EQUAL(rmc_unreserve(pair.out), RMC_EINVAL);
    OK(rmc_reserve(pair.out, 64, &data, 0));
    memset(data, 0xff, 64);
    EQUAL(rmc_send(pair.out, TAG_A, "x", 1, PATIENCE), RMC_EBUSY);
    EQUAL(rmc_reserve(pair.out, 8, &second, 0), RMC_EBUSY);
    let_traffic_pass(job);
    OK(rmc_unreserve(pair.out));
    say(pair.out, TAG_A, "one");

    OK(rmc_reserve(pair.out, 64, &data, 0));
    memset(data, 'x', 64);
    EQUAL(rmc_commit(pair.out, TAG_A, 65), RMC_EINVAL);
    EQUAL(rmc_commit(pair.out, RMC_TAG_WILDCARD, 3), RMC_EINVAL);
    OK(rmc_commit(pair.out, TAG_A, 3));
    OK(rmc_reserve(pair.out, 64, &data, 0));
    OK(drained(job, pair.out));
    OK(rmc_channel_close(pair.out, 0));
    HEARS(job, &inbox, "one xxx");
}

RMC_JOB_BASIC_TEST(sending, a_receiver_may_join_during_a_reservation, 2)
{
    start_rest(job);
    rmc_channel_t *out = open_on(job->nodes[0], "news", RMC_XMIT, NULL);
    void *data;

    OK(rmc_reserve(out, 3, &data, 0));
    memset(data, 'x', 3);
    rmc_channel_t *in = open_on(job->nodes[1], "news", RMC_RECV, NULL);
    await_receivers(job, out, 1);
    OK(rmc_commit(out, TAG_A, 3));
    SAME_TEXT(take_word(in, TAG_A), "xxx");
}
