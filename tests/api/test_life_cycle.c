/* What a long-lived daemon does with its channels: their own callbacks, closing one direction, and
 * telling new losses from old. */
#include "api/fixture.h"

static void count_kinds(const rmc_event_t *event, void *arg)
{
    HOLDS(rmc_channel_arg(event->channel) == arg);
    HOLDS(event->text != NULL && *event->text != '\0');
    ((int *)arg)[event->kind]++;
}

RMC_JOB_BASIC_TEST(life_cycle, a_channels_events_go_to_its_own_callback, 2)
{
    static int kinds[32];
    rmc_channel_t *out =
        open_on(start(job, 0), "news", RMC_XMIT, OPTS(.on_event = count_kinds, .arg = kinds));

    open_on(start(job, 1), "news", RMC_RECV, NULL);
    RMC_JOB_UNTIL(job, kinds[RMC_EVENT_READY] == 1 && kinds[RMC_EVENT_RECEIVERS] == 1);
    next_event(job, 0, RMC_EVENT_JOINED);
    EQUAL(count_events(0, RMC_EVENT_READY) + count_events(0, RMC_EVENT_RECEIVERS), 0);

    OK(rmc_channel_on_event(out, NULL, NULL));
    rmc_job_close(job, 1, 0);
    const rmc_event_t *event = next_event(job, 0, RMC_EVENT_RECEIVERS);
    HOLDS(event->peer.job == NULL && event->peer.rank == RMC_RANK_NONE);
}

RMC_JOB_BASIC_TEST(life_cycle, a_node_stops_receiving_and_goes_on_sending, 2)
{
    static inbox_t theirs, ours;

    start_rest(job);
    rmc_channel_t *head = open_on(job->nodes[0], "news", RMC_BIDIR, NULL);
    rmc_channel_t *other = open_on(job->nodes[1], "news", RMC_BIDIR, NULL);
    OK(rmc_subscribe(other, TAG_A, 0, keep, &theirs));
    OK(rmc_subscribe(head, TAG_A, 0, keep, &ours));
    await_receivers(job, head, 1);
    await_receivers(job, other, 1);
    say(other, TAG_A, "one");
    HEARS(job, &ours, "one");

    OK(rmc_channel_close_direction(head, RMC_RECV, 0));
    EQUAL(rmc_channel_close_direction(head, RMC_RECV, 0), RMC_EDIRECTION);
    EQUAL(query(head).direction, RMC_XMIT);
    await_receivers(job, other, 0);
    say(other, TAG_A, "unheard");
    say(head, TAG_A, "still");
    HEARS(job, &theirs, "still");

    HOLDS(open_on(job->nodes[0], "news", RMC_RECV, NULL) == head);
    OK(rmc_subscribe(head, TAG_A, 0, keep, &ours));
    await_receivers(job, other, 1);
    say(other, TAG_A, "again");
    HEARS(job, &ours, "one again");
    EQUAL(count_events(0, RMC_EVENT_LOSS), 0);
}

RMC_JOB_BASIC_TEST(life_cycle, a_node_stops_sending_and_goes_on_receiving, 2)
{
    static inbox_t theirs, ours;
    static outcome_t outcome;

    start(job, 0);
    start_threaded(job, 1);
    rmc_channel_t *head = open_on(job->nodes[0], "news", RMC_BIDIR, NULL);
    rmc_channel_t *other = open_on(job->nodes[1], "news", RMC_BIDIR, NULL);
    OK(rmc_subscribe(other, TAG_A, 0, keep, &theirs));
    OK(rmc_subscribe(head, TAG_A, 0, keep, &ours));
    await_receivers(job, head, 1);
    await_receivers(job, other, 1);

    OK(rmc_send_notify(head, TAG_A, "last", 4, note_outcome, &outcome, 0));
    OK(rmc_channel_close_direction(head, RMC_XMIT, PATIENCE));
    EQUAL(outcome.count, 1);
    EQUAL(rmc_send(head, TAG_A, "x", 1, 0), RMC_EDIRECTION);
    say(other, TAG_A, "heard");
    HEARS(job, &ours, "heard");

    open_on(job->nodes[0], "news", RMC_XMIT, NULL);
    await_receivers(job, head, 1);
    say(head, TAG_A, "anew");
    HEARS(job, &theirs, "last anew");
    EQUAL(theirs.messages[1].flags, RMC_MESSAGE_RESTART);
    OK(drained(job, head));
    OK(rmc_channel_close_direction(head, RMC_RECV, 0));
    OK(rmc_channel_close_direction(head, RMC_XMIT, PATIENCE));
    HOLDS(rmc_channel_find(job->nodes[0], "news") == NULL);
}

RMC_JOB_BASIC_TEST(life_cycle, a_direction_closes_before_it_is_ready, 2)
{
    start_rest(job);
    for (unsigned direction = RMC_XMIT; direction <= RMC_RECV; direction++) {
        rmc_channel_t *channel =
            open_on(job->nodes[1], "news", RMC_BIDIR, OPTS(.self_delivery = true));
        OK(rmc_channel_close_direction(channel, direction, 0));
        RMC_JOB_UNTIL(job, query(channel).ready);
        OK(rmc_channel_close(channel, 0));
    }
}

/* Node 2 leaves without its messages, and node 1 then has all that follow. */
static rmc_channel_t *lose_a_receiver(rmc_job_t *job, inbox_t *inbox)
{
    start_threaded(job, 1);
    pair_t pair = connect_pair(job, NULL);

    open_on(job->nodes[2], rmc_channel_name(pair.out), RMC_RECV, NULL);
    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, inbox));
    await_receivers(job, pair.out, 2);
    say(pair.out, TAG_A, "old");
    OK(rmc_send_direct(job->nodes[0], RANK(2), TAG_A, "old", 3, 0));
    HEARS(job, inbox, "old");
    rmc_job_close(job, 2, 0);
    next_event(job, 0, RMC_EVENT_LEFT);
    await_receivers(job, pair.out, 1);
    RMC_JOB_UNTIL(job, count_events(0, RMC_EVENT_UNDELIVERED) >= 2);
    return pair.out;
}

RMC_JOB_BASIC_TEST(life_cycle, a_close_reports_an_old_loss_that_nobody_has_taken, 3)
{
    static inbox_t inbox;

    say(lose_a_receiver(job, &inbox), TAG_A, "new");
    EQUAL(rmc_job_close(job, 0, PATIENCE), RMC_EPARTIAL);
}

RMC_JOB_BASIC_TEST(life_cycle, a_close_after_taking_the_result_reports_only_what_is_new, 3)
{
    static inbox_t inbox;
    static outcome_t outcome;
    rmc_channel_t *out = lose_a_receiver(job, &inbox);

    OK(rmc_send_notify(out, TAG_A, "new", 3, note_outcome, &outcome, 0));
    RMC_JOB_UNTIL(job, outcome.count == 1);
    EQUAL(rmc_node_take_result(job->nodes[0]), RMC_EPARTIAL);
    OK(rmc_node_take_result(job->nodes[0]));
    OK(rmc_channel_take_result(out));
    OK(rmc_job_close(job, 0, PATIENCE));
}

RMC_JOB_BASIC_TEST(life_cycle, taking_the_result_hides_no_later_loss, 2)
{
    pair_t pair = connect_pair(job, NULL);

    say(pair.out, TAG_A, "unread");
    OK(rmc_node_take_result(job->nodes[0]));
    rmc_job_close(job, 1, 0);
    next_event(job, 0, RMC_EVENT_UNDELIVERED);
    EQUAL(rmc_job_close(job, 0, PATIENCE), RMC_EPARTIAL);
}

RMC_JOB_BASIC_TEST(life_cycle, a_peek_leaves_the_message_unconsumed, 2)
{
    static inbox_t seen;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, RMC_PEEK, keep, &seen));
    say(pair.out, TAG_A, "one two");
    HEARS(job, &seen, "one");
    let_traffic_pass(job);
    OK(rmc_subscribe(pair.in, TAG_A, RMC_PEEK, keep, &seen));
    HEARS(job, &seen, "one one");
    EQUAL(rmc_channel_drain(pair.out, 0), RMC_EAGAIN);
    SAME_TEXT(take_word(pair.in, TAG_A), "one");
    SAME_TEXT(take_word(pair.in, TAG_A), "two");
    OK(drained(job, pair.out));
}
