/* Messages that wait in a send queue while the log is full. */
#include "api/fixture.h"

enum { QUEUE_SIZE = 64 * 1024 };

static pair_t connect_queued(rmc_job_t *job)
{
    return connect_pair(job, OPTS(.log_size = SMALL_LOG, .send_queue_size = QUEUE_SIZE));
}

RMC_JOB_BASIC_TEST(send_queue, queued_messages_arrive_in_order_and_a_drain_covers_them, 2)
{
    static counter_t counter;
    static outcome_t drain;
    pair_t pair = connect_queued(job);

    uint64_t sent = fill(job, pair.out, TAG_A);
    HOLDS(sent > 3 * SMALL_LOG / NUMBERED_SIZE);
    HOLDS(query(pair.out).queued_bytes > QUEUE_SIZE / 2 &&
          query(pair.out).queued_bytes <= QUEUE_SIZE);
    EQUAL(rmc_channel_drain(pair.out, 0), RMC_EAGAIN);
    EQUAL(rmc_reserve(pair.out, 8, &(void *){NULL}, 0), RMC_EAGAIN);
    OK(rmc_channel_drain_notify(pair.out, note_outcome, &drain));

    size_t writable = count_events(0, RMC_EVENT_WRITABLE);
    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    RMC_JOB_UNTIL(job, drain.count == 1);
    OK(drain.last.status);
    EQUAL(drain.last.seq, sent);
    EQUAL(counter.count, sent);
    EQUAL(count_events(0, RMC_EVENT_WRITABLE), writable + 1);
    EQUAL(query(pair.out).queued_bytes, 0);

    send_run(job, pair.out, TAG_A, 3000);
    OK(drained(job, pair.out));
    EQUAL(counter.count, sent + 3000);
    EQUAL(counter.skipped, 0);
}

static void check_parts(const rmc_message_t *message, void *inbox)
{
    EQUAL(message->iov_count, 3);
    EQUAL(message->iov[1].iov_len, 0);
    keep(message, inbox);
}

RMC_JOB_BASIC_TEST(send_queue, a_close_sends_what_is_queued_with_its_parts_and_completions, 2)
{
    static counter_t counter;
    static inbox_t inbox;
    static outcome_t outcome;
    char words[] = "onetwo";

    start_threaded(job, 1);
    pair_t pair = connect_queued(job);
    while (query(pair.out).queued_bytes == 0)
        OK(send_numbered(pair.out, TAG_A, 0));
    struct iovec parts[] = {{words, 3}, {NULL, 0}, {words + 3, 3}};
    OK(rmc_sendv_notify(pair.out, TAG_B, parts, 3, note_outcome, &outcome, 0));
    memset(words, 'x', 6);

    OK(rmc_channel_pause(pair.in));
    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    OK(rmc_subscribe(pair.in, TAG_B, 0, check_parts, &inbox));
    OK(rmc_channel_resume(pair.in));
    OK(rmc_channel_close(pair.out, PATIENCE));
    EQUAL(outcome.count, 1);
    OK(outcome.last.status);
    EQUAL(outcome.last.seq, counter.count);
    HEARS(job, &inbox, "onetwo");
}

RMC_JOB_BASIC_TEST(send_queue, a_waiting_send_waits_for_the_queue, 2)
{
    static counter_t counter;
    static char larger_than_queue[2 * QUEUE_SIZE];

    start_threaded(job, 1);
    pair_t pair = connect_queued(job);
    uint64_t sent = fill(job, pair.out, TAG_A);
    EQUAL(send_numbered(pair.out, TAG_A, 5), RMC_EAGAIN);
    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    for (int i = 0; i < 2000; i++)
        OK(send_numbered(pair.out, TAG_A, PATIENCE));
    OK(rmc_send(pair.out, TAG_B, larger_than_queue, sizeof larger_than_queue, PATIENCE));
    OK(rmc_channel_drain(pair.out, PATIENCE));
    EQUAL(counter.count, sent + 2000);
}

RMC_JOB_BASIC_TEST(send_queue, what_a_close_leaves_queued_is_reported, 2)
{
    static outcome_t outcome;
    pair_t pair = connect_queued(job);

    while (query(pair.out).queued_bytes == 0)
        OK(send_numbered(pair.out, TAG_A, 0));
    OK(rmc_send_notify(pair.out, TAG_A, "late", 4, note_outcome, &outcome, 0));
    uint64_t end_seq = query(pair.out).next_seq;
    EQUAL(rmc_channel_close(pair.out, 0), RMC_EPARTIAL);
    EQUAL(outcome.count, 1);
    EQUAL(outcome.last.status, RMC_EPARTIAL);
    HOLDS(outcome.last.seq == RMC_SEQ_OPEN);
    const rmc_event_t *event = next_event(job, 0, RMC_EVENT_UNDELIVERED);
    EQUAL(event->first_seq, end_seq - 2);
    EQUAL(event->last_seq, end_seq - 1);
}

RMC_JOB_BASIC_TEST(send_queue, direct_messages_for_a_node_that_leaves_are_reported, 2)
{
    static outcome_t outcome;
    rmc_node_t *node = start_configured(
        job, 0,
        "{\"channel_defaults\": {\"log_size\": \"16 KiB\", \"send_queue_size\": \"1 MiB\"}}");
    rmc_channel_t *direct;

    start(job, 1);
    next_event(job, 0, RMC_EVENT_JOINED);
    OK(rmc_channel_open_direct(node, RANK(1), &direct));
    while (query(direct).queued_bytes == 0)
        OK(send_numbered(direct, TAG_A, 0));
    OK(rmc_send_direct(node, RANK(1), TAG_A, "more", 4, 0));
    OK(rmc_send_notify(direct, TAG_A, "late", 4, note_outcome, &outcome, 0));
    rmc_job_close(job, 1, 0);
    RMC_JOB_UNTIL(job, outcome.count == 1);
    HOLDS(outcome.last.status != 0);
    EQUAL(drained(job, direct), RMC_EPARTIAL);
    EQUAL(query(direct).queued_bytes, 0);
}

RMC_JOB_BASIC_TEST(send_queue, an_agreed_channel_queues_too, 2)
{
    static counter_t counters[2];
    rmc_channel_t *channels[2];

    start_rest(job);
    for (int slot = 0; slot < 2; slot++) {
        OK(rmc_channel_open_agreed(job->nodes[slot], "table", RMC_BIDIR,
                                   OPTS(.log_size = SMALL_LOG, .send_queue_size = 1 << 20), NULL,
                                   &channels[slot]));
        OK(rmc_subscribe(channels[slot], TAG_A, 0, count_run, &counters[slot]));
    }
    RMC_JOB_UNTIL(job, query(channels[0]).senders == 2 && query(channels[1]).senders == 2);
    for (int i = 0; i < 1000; i++)
        OK(send_numbered(channels[0], TAG_A, 0));
    HOLDS(query(channels[0]).queued_bytes > 0);
    OK(drained(job, channels[0]));
    RMC_JOB_UNTIL(job, counters[1].count == 1000);
}
