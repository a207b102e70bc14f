/* Who gets a message: latecomers, expected ranks, observers and the evicted. */
#include "api/fixture.h"

static counter_t counter;

static rmc_channel_t *join(rmc_job_t *job, int slot, const rmc_channel_opts_t *opts,
                           counter_t *into)
{
    rmc_channel_t *in = open_on(job->nodes[slot], "news", RMC_RECV, opts);
    OK(rmc_subscribe(in, TAG_A, 0, count_run, into));
    await_receivers(job, in, 0);
    return in;
}

static rmc_channel_t *open_sender(rmc_job_t *job, const rmc_channel_opts_t *opts)
{
    start_rest(job);
    rmc_channel_t *out = open_on(job->nodes[0], "news", RMC_XMIT, opts);
    await_receivers(job, out, 0);
    return out;
}

/* Until a sender is sure that it knew every subscriber, it keeps its messages for the next one. */
static void send_to_nobody(rmc_job_t *job, rmc_channel_t *out, size_t count)
{
    send_run(job, out, TAG_A, count);
    EQUAL(drained(job, out), RMC_ENORECEIVERS);
}

RMC_JOB_BASIC_TEST(subscribers, a_latecomer_gets_all_that_is_sent_once_it_is_ready, 2)
{
    rmc_channel_t *out = open_sender(job, OPTS(.history_size = 4096));

    send_to_nobody(job, out, 10);
    rmc_channel_t *in = join(job, 1, NULL, &counter);
    send_run(job, out, TAG_A, 10);
    OK(drained(job, out));
    HOLDS(counter.first_seq == 10 && counter.count == 10 && counter.replayed == 0);
    EQUAL(next_event(job, 1, RMC_EVENT_READY)->channel, in);
    EQUAL(count_events(1, RMC_EVENT_LOSS), 0);
}

RMC_JOB_BASIC_TEST(subscribers, a_drain_reports_messages_sent_between_two_receivers, 2)
{
    rmc_channel_t *out = open_sender(job, NULL);
    rmc_channel_t *in = join(job, 1, NULL, &counter);

    send_run(job, out, TAG_A, 10);
    RMC_JOB_UNTIL(job, counter.count == 10);
    OK(rmc_channel_close(in, 0));
    RMC_JOB_UNTIL(job, query(out).receivers == 0);
    send_run(job, out, TAG_A, 10);
    let_traffic_pass(job);
    join(job, 1, NULL, &(counter_t){0});
    OK(rmc_cancel(rmc_channel_find(job->nodes[1], "news"), TAG_A));
    send_run(job, out, TAG_A, 10);
    EQUAL(drained(job, out), RMC_ENORECEIVERS);
    EQUAL(drained(job, out), RMC_ENORECEIVERS);
    send_run(job, out, TAG_A, 10);
    OK(drained(job, out));
}

RMC_JOB_BASIC_TEST(subscribers, a_new_sender_reaches_ready_receivers_without_waiting, 2)
{
    start_rest(job);
    join(job, 1, NULL, &counter);
    rmc_job_close(job, 0, PATIENCE);
    rmc_channel_t *out = open_on(start(job, 0), "news", RMC_XMIT, NULL);
    send_run(job, out, TAG_A, 10);
    OK(drained(job, out));
    EQUAL(counter.count, 10);
}

RMC_JOB_BASIC_TEST(subscribers, history_is_replayed_from_its_oldest_message_and_marked, 3)
{
    enum { HISTORY = 4096, KEPT = HISTORY / (NUMBERED_SIZE + 8) };
    static counter_t later;
    rmc_channel_t *out = open_sender(job, OPTS(.log_size = SMALL_LOG, .history_size = HISTORY));

    send_to_nobody(job, out, KEPT);
    join(job, 1, OPTS(.replay = true), &counter);
    send_run(job, out, TAG_A, 500 - KEPT);
    join(job, 2, OPTS(.replay = true), &later);
    send_run(job, out, TAG_A, 10);
    OK(drained(job, out));
    HOLDS(counter.count == 510 && counter.replayed == KEPT);
    HOLDS(later.replayed >= KEPT && later.count == later.replayed + 10 && later.skipped == 0);
    EQUAL(count_events(2, RMC_EVENT_LOSS), 0);
}

RMC_JOB_BASIC_TEST(subscribers, the_log_is_kept_for_an_expected_rank, 2)
{
    const uint32_t ranks[] = {0, 1};
    rmc_channel_t *out = open_on(
        start(job, 0), "news", RMC_XMIT,
        OPTS(.log_size = SMALL_LOG, .stall_after_ms = 5, .expect = ranks, .expect_count = 2));
    rmc_name_t missed;

    while (send_numbered(out, TAG_A, 0) == 0)
        continue;
    EQUAL(next_event(job, 0, RMC_EVENT_STALLED)->peer.rank, 1);
    EQUAL(rmc_channel_drain(out, 1), RMC_EPARTIAL);
    EQUAL(rmc_channel_missed(out, &missed, 1), 1);
    HOLDS(same_node(missed, *RANK(1)));

    start(job, 1);
    join(job, 1, NULL, &counter);
    send_run(job, out, TAG_A, 100);
    OK(drained(job, out));
    HOLDS(counter.count == query(out).next_seq && counter.replayed == 0);
}

/* The losses that a node has been told of, in messages. */
static uint64_t count_lost(rmc_job_t *job, int slot)
{
    uint64_t lost = 0;

    for (size_t left = count_events(slot, RMC_EVENT_LOSS); left > 0; left--) {
        const rmc_event_t *loss = next_event(job, slot, RMC_EVENT_LOSS);
        EQUAL(loss->peer.rank, 0);
        lost += loss->last_seq == RMC_SEQ_OPEN ? 0 : loss->last_seq - loss->first_seq + 1;
    }
    return lost;
}

/* Sends single messages until the receiver, which has fallen behind, gets one as it is sent. */
static void catch_up(rmc_job_t *job, rmc_channel_t *out)
{
    for (int tries = 0; counter.next_seq != query(out).next_seq; tries++) {
        HOLDS(tries < 1000);
        send_run(job, out, TAG_A, 1);
        let_traffic_pass(job);
    }
}

RMC_JOB_TEST(subscribers, an_observer_is_not_counted_or_waited_for_and_is_told_its_losses, 2)
{
    rmc_channel_t *out = open_sender(job, OPTS(.log_size = SMALL_LOG));
    rmc_channel_t *in = join(job, 1, OPTS(.observer = true), &counter);

    send_run(job, out, TAG_A, 10);
    RMC_JOB_UNTIL(job, counter.count == 10);
    EQUAL(query(out).receivers, 0);
    EQUAL(drained(job, out), RMC_ENORECEIVERS);

    OK(rmc_channel_pause(in));
    for (int i = 0; i < 1000; i++)
        OK(send_numbered(out, TAG_A, 0));
    OK(rmc_channel_resume(in));
    catch_up(job, out);
    HOLDS(counter.skipped > 0);
    EQUAL(count_lost(job, 1), counter.skipped);
}

RMC_JOB_TEST(subscribers, a_stalled_receiver_is_named_and_kept_until_it_is_evicted, 2)
{
    rmc_channel_t *out = open_sender(job, OPTS(.log_size = SMALL_LOG, .stall_after_ms = 5));
    rmc_channel_t *in = join(job, 1, NULL, &counter);

    send_run(job, out, TAG_A, 10);
    OK(drained(job, out));
    OK(rmc_channel_pause(in));
    fill(job, out, TAG_A);
    const rmc_event_t *stall = next_event(job, 0, RMC_EVENT_STALLED);
    HOLDS(stall->channel == out && same_node(stall->peer, rmc_node_name(job->nodes[1])));
    EQUAL(send_numbered(out, TAG_A, 0), RMC_EAGAIN);

    EQUAL(rmc_channel_evict(out, RANK(0)), RMC_ENOENT);
    OK(rmc_channel_evict(out, &stall->peer));
    send_run(job, out, TAG_A, 10);
    EQUAL(next_event(job, 0, RMC_EVENT_UNDELIVERED)->first_seq, 10);
    OK(rmc_channel_resume(in));
    catch_up(job, out);
    EQUAL(count_lost(job, 1), counter.skipped);
    EQUAL(drained(job, out), RMC_EPARTIAL);
}

RMC_JOB_BASIC_TEST(subscribers, a_receiver_left_too_far_behind_is_told_and_goes_on, 2)
{
    rmc_channel_t *out = open_sender(job, OPTS(.log_size = SMALL_LOG, .evict_after_ms = 50));

    join(job, 1, NULL, &counter);
    send_run(job, out, TAG_A, 1);
    RMC_JOB_UNTIL(job, counter.count == 1);
    job->driven[1] = false;
    send_run(job, out, TAG_A, 200);
    job->driven[1] = true;
    catch_up(job, out);
    HOLDS(counter.skipped > 0);
    EQUAL(count_lost(job, 1), counter.skipped);
}
