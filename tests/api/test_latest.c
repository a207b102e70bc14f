/* Latest channels, through the usual calls. tests/sim has loss, relays and failures. */
#include "api/fixture.h"

#define LATEST(...) OPTS(.latest = true, __VA_ARGS__)

RMC_JOB_TEST(latest, a_late_receiver_gets_the_newest_value_of_each_tag, 3)
{
    static inbox_t early, first, second;
    pair_t pair = connect_pair(job, LATEST());

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &early));
    say(pair.out, TAG_A, "one");
    HEARS(job, &early, "one");
    say(pair.out, TAG_B, "a b c");
    say(pair.out, TAG_A, "two");
    OK(drained(job, pair.out));
    HEARS(job, &early, "one two");

    rmc_channel_t *late = open_on(job->nodes[2], query(pair.in).name, RMC_RECV, LATEST());
    OK(rmc_subscribe(late, TAG_A, 0, keep, &first));
    HEARS(job, &first, "two");
    OK(rmc_subscribe(late, TAG_B, 0, keep, &second));
    HEARS(job, &second, "c");
    EQUAL(second.messages[0].seq, 3);
    EQUAL(second.messages[0].sender.rank, 0);
    EQUAL(count_events(1, RMC_EVENT_LOSS) + count_events(2, RMC_EVENT_LOSS), 0);
}

RMC_JOB_BASIC_TEST(latest, a_receiver_that_takes_nothing_holds_nobody_up, 2)
{
    static inbox_t inbox;
    pair_t pair = connect_pair(job, LATEST(.log_size = SMALL_LOG));

    for (int i = 0; i < 5000; i++)
        OK(send_numbered(pair.out, TAG_A, 0));
    say(pair.out, TAG_A, "last");
    OK(drained(job, pair.out));
    OK(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, keep, &inbox));
    HEARS(job, &inbox, "last");
    say(pair.out, TAG_A, "x y z");
    OK(drained(job, pair.out));
    SAME_TEXT(take_word(pair.in, TAG_A), "z");
    EQUAL(count_events(0, RMC_EVENT_STALLED), 0);
}

RMC_JOB_BASIC_TEST(latest, the_last_value_outlives_its_sender, 2)
{
    static inbox_t inbox;
    pair_t pair = connect_pair(job, LATEST());

    say(pair.out, TAG_A, "up down");
    OK(drained(job, pair.out));
    OK(rmc_channel_close(pair.out, 0));
    RMC_JOB_UNTIL(job, query(pair.in).senders == 0);
    let_traffic_pass(job);
    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    HEARS(job, &inbox, "down");
}

static void check_long(const rmc_message_t *message, void *count)
{
    const uint8_t *bytes = message->data;

    EQUAL(message->iov_count, 2);
    EQUAL(message->size, 1000000);
    for (size_t i = 0; i < message->size; i += 997)
        EQUAL(bytes[i], i % 251);
    ++*(_Atomic int *)count;
}

RMC_JOB_TEST(latest, carries_long_iovecs_reservations_and_completions, 2)
{
    static uint8_t bytes[1000000];
    static _Atomic int count;
    static inbox_t inbox;
    static outcome_t outcome;
    pair_t pair = connect_pair(job, LATEST());
    void *room;

    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i % 251);
    OK(rmc_subscribe(pair.in, TAG_A, 0, check_long, &count));
    OK(rmc_subscribe(pair.in, TAG_B, 0, keep, &inbox));
    OK(rmc_sendv(pair.out, TAG_A, (struct iovec[]){{bytes, 7}, {bytes + 7, sizeof bytes - 7}}, 2,
                 0));
    OK(rmc_reserve(pair.out, 100, &room, 0));
    EQUAL(rmc_send(pair.out, TAG_C, "x", 1, 0), RMC_EBUSY);
    memcpy(room, "word", 4);
    OK(rmc_commit(pair.out, TAG_B, 4));
    OK(rmc_send_notify(pair.out, TAG_C, "x", 1, note_outcome, &outcome, 0));
    RMC_JOB_UNTIL(job, count == 1 && outcome.count == 1);
    OK(outcome.last.status);
    HEARS(job, &inbox, "word");
}

RMC_JOB_BASIC_TEST(latest, log_size_bounds_a_senders_values, 1)
{
    static char bytes[SMALL_LOG];
    rmc_channel_t *out = open_on(start(job, 0), "c", RMC_XMIT, LATEST(.log_size = SMALL_LOG));

    EQUAL(rmc_send(out, TAG_A, bytes, SMALL_LOG, 0), RMC_EMSGSIZE);
    OK(rmc_send(out, TAG_A, bytes, SMALL_LOG / 2, 0));
    EQUAL(rmc_send(out, TAG_B, bytes, SMALL_LOG / 2, 0), RMC_ELIMIT);
    OK(rmc_send(out, TAG_A, bytes, 1, 0));
    OK(rmc_send(out, TAG_B, bytes, SMALL_LOG / 2, 0));
    EQUAL(drained(job, out), RMC_ENORECEIVERS);
}

RMC_JOB_BASIC_TEST(latest, each_direction_closes_and_opens_again, 2)
{
    static inbox_t own, again, other;
    rmc_channel_t *a = open_on(start(job, 0), "c", RMC_BIDIR, LATEST(.self_delivery = true));
    rmc_channel_t *b = open_on(start(job, 1), "c", RMC_BIDIR, LATEST());

    OK(rmc_subscribe(a, TAG_A, 0, keep, &own));
    OK(rmc_subscribe(b, TAG_A, 0, keep, &other));
    say(a, TAG_A, "first");
    HEARS(job, &own, "first");
    HEARS(job, &other, "first");

    OK(drained(job, a));
    OK(rmc_channel_close_direction(a, RMC_XMIT, 0));
    say(b, TAG_A, "reply");
    HEARS(job, &own, "first reply");
    open_on(job->nodes[0], "c", RMC_XMIT, LATEST());
    OK(rmc_channel_close_direction(a, RMC_RECV, 0));
    say(a, TAG_A, "second");
    HEARS(job, &other, "first second");
    await_receivers(job, b, 0);

    open_on(job->nodes[0], "c", RMC_RECV, LATEST());
    OK(rmc_subscribe_from(a, TAG_A, RANK(1), 0, keep, &again));
    HEARS(job, &again, "reply");
}

static void close_own_channel(const rmc_message_t *message, void *inbox)
{
    rmc_channel_close(message->channel, 0);
    keep(message, inbox);
}

RMC_JOB_BASIC_TEST(latest, a_callback_may_close_the_channel, 2)
{
    static inbox_t inbox;
    pair_t pair = connect_pair(job, LATEST());

    OK(rmc_subscribe(pair.in, RMC_TAG_WILDCARD, 0, close_own_channel, &inbox));
    say(pair.out, TAG_A, "only");
    say(pair.out, TAG_B, "never");
    await_receivers(job, pair.out, 0);
    HEARS(job, &inbox, "only");
}

RMC_JOB_BASIC_TEST(latest, nodes_that_disagree_about_the_delivery_are_both_told, 2)
{
    open_on(start(job, 0), "c", RMC_XMIT, LATEST());
    open_on(start(job, 1), "c", RMC_RECV, NULL);
    open_on(job->nodes[0], "d", RMC_XMIT, NULL);
    open_on(job->nodes[1], "d", RMC_RECV, LATEST());
    for (int i = 0; i < 4; i++)
        EQUAL(next_event(job, i % 2, RMC_EVENT_ERROR)->status, RMC_ECONFIG);
    EQUAL(rmc_channel_open(job->nodes[0], "d", RMC_RECV, LATEST(), &(rmc_channel_t *){NULL}),
          RMC_EEXIST);
}
