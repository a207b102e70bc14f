/* Which receive gets a message, and where the message waits when there is none. */
#include "api/fixture.h"

static inbox_t inbox;
static counter_t counter;

static rmc_stats_t stats_of(rmc_node_t *node)
{
    rmc_stats_t stats;
    OK(rmc_node_stats(node, &stats, sizeof stats));
    return stats;
}

RMC_JOB_BASIC_TEST(matching, only_the_most_exact_receive_gets_a_message, 2)
{
    enum { RECEIVES = 8 };
    static inbox_t inboxes[RECEIVES];
    pair_t pair = connect_pair(job, NULL);
    rmc_channel_t *channels[] = {pair.in, rmc_channel_any(job->nodes[1])};
    const rmc_tag_t tags[] = {TAG_A, RMC_TAG_WILDCARD};
    const rmc_name_t *senders[] = {RANK(0), NULL};

    /* From the best to the worst, posted in an order that is neither that nor its reverse. */
    for (int n = 0; n < RECEIVES; n++) {
        int i = n * 3 % RECEIVES;
        OK(rmc_subscribe_from(channels[i / 2 % 2], tags[i / 4], senders[i % 2], 0, keep,
                              &inboxes[i]));
    }
    for (int i = 0; i < RECEIVES; i++) {
        say(pair.out, TAG_A, "x");
        OK(drained(job, pair.out));
        for (int other = 0; other < RECEIVES; other++)
            EQUAL(inboxes[other].count, other <= i);
        EQUAL(inboxes[i].messages[0].channel, pair.in);
        OK(rmc_cancel_from(channels[i / 2 % 2], tags[i / 4], senders[i % 2]));
    }
}

RMC_JOB_BASIC_TEST(matching, the_wildcard_channel_covers_later_channels_and_direct_messages, 2)
{
    start_rest(job);
    OK(rmc_subscribe(rmc_channel_any(job->nodes[1]), RMC_TAG_WILDCARD, 0, keep, &inbox));
    say(connect_pair(job, NULL).out, TAG_A, "news");
    HEARS(job, &inbox, "news");
    OK(rmc_send_direct(job->nodes[0], RANK(1), TAG_B, "direct", 6, 0));
    HEARS(job, &inbox, "news direct");
}

RMC_JOB_BASIC_TEST(matching, everything_is_held_until_the_first_receive, 2)
{
    start_rest(job);
    /* A receive that was gone before the channel was opened is not the channel's first. */
    OK(rmc_subscribe(rmc_channel_any(job->nodes[1]), TAG_B, 0, keep, &inbox));
    OK(rmc_cancel(rmc_channel_any(job->nodes[1]), TAG_B));
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG, .lookback_size = 1));
    uint64_t sent = fill(job, pair.out, TAG_A);

    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    OK(drained(job, pair.out));
    EQUAL(counter.count, sent);
    EQUAL(count_events(1, RMC_EVENT_LOSS), 0);
}

RMC_JOB_BASIC_TEST(matching, a_wanted_tag_is_held_between_one_shot_receives, 2)
{
    pair_t pair = connect_pair(job, OPTS(.lookback_size = 1));

    OK(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, count_run, &counter));
    OK(rmc_subscribe(pair.in, TAG_B, 0, keep, &inbox));
    send_run(job, pair.out, TAG_A, 500);
    say(pair.out, TAG_B, "past");
    HEARS(job, &inbox, "past");
    EQUAL(counter.count, 1);
    EQUAL(rmc_channel_drain(pair.out, 0), RMC_EAGAIN);

    for (uint64_t count = 2; count <= 500; count++) {
        OK(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, count_run, &counter));
        RMC_JOB_UNTIL(job, counter.count == count);
    }
    OK(drained(job, pair.out));
    EQUAL(counter.skipped, 0);
}

RMC_JOB_BASIC_TEST(matching, a_full_pending_queue_pauses_the_sender_until_it_is_half_empty, 2)
{
    enum { HELD = 16 };
    static const char page[4096] =
        "page"; /* so large that a queued message's overhead is negligible */
    pair_t pair = connect_pair(job, OPTS(.log_size = 1 << 17, .hold_size = HELD * sizeof page));

    OK(rmc_subscribe(pair.in, TAG_B, 0, keep, &inbox));
    say(pair.out, TAG_A, "wanted");
    SAME_TEXT(take_word(pair.in, TAG_A), "wanted");
    for (int i = 0; i < HELD; i++)
        OK(rmc_send(pair.out, TAG_A, page, sizeof page, 0));
    say(pair.out, TAG_B, "full");
    say(pair.out, TAG_A, "next");
    say(pair.out, TAG_B, "behind");
    HEARS(job, &inbox, "full");
    fill(job, pair.out, TAG_C);

    for (int left = HELD; left >= HELD / 2; left--) {
        let_traffic_pass(job);
        EQUAL(inbox.count, 1);
        SAME_TEXT(take_word(pair.in, TAG_A), "page");
    }
    HEARS(job, &inbox, "full behind");
    send_run(job, pair.out, TAG_C, 1000);
}

RMC_JOB_BASIC_TEST(matching, a_tag_stops_being_wanted_when_it_is_cancelled, 2)
{
    pair_t pair =
        connect_pair(job, OPTS(.log_size = SMALL_LOG, .hold_size = 4096, .lookback_size = 4096));

    OK(rmc_subscribe(pair.in, TAG_A, RMC_ONCE, count_run, &counter));
    fill(job, pair.out, TAG_A);
    RMC_JOB_UNTIL(job, counter.count == 1);
    OK(rmc_cancel(pair.in, TAG_A));
    send_run(job, pair.out, TAG_A, 500);
    OK(drained(job, pair.out));
    EQUAL(counter.count, 1);
}

RMC_JOB_BASIC_TEST(matching, a_channel_stays_in_use_after_its_wildcard_receive_is_cancelled, 2)
{
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));

    OK(rmc_subscribe(rmc_channel_any(job->nodes[1]), TAG_A, 0, keep, &inbox));
    OK(rmc_cancel(rmc_channel_any(job->nodes[1]), TAG_A));
    send_run(job, pair.out, TAG_A, 500);
    OK(drained(job, pair.out));
}

RMC_JOB_BASIC_TEST(matching, a_late_receive_finds_its_messages_in_the_unexpected_queue, 2)
{
    static inbox_t late;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    say(pair.out, TAG_B, "b1");
    say(pair.out, TAG_C, "c1");
    say(pair.out, TAG_B, "b2");
    say(pair.out, TAG_C, "c2");
    OK(drained(job, pair.out));
    say(pair.out, TAG_B, "b3");
    SAME_TEXT(take_word(pair.in, TAG_C), "c1");
    OK(rmc_cancel(pair.in, TAG_C));
    OK(rmc_subscribe(pair.in, RMC_TAG_WILDCARD, 0, keep, &late));
    HEARS(job, &late, "b1 b2 c2 b3");
    EQUAL(count_events(1, RMC_EVENT_LOSS), 0);
}

static void count_after_loss(const rmc_message_t *message, void *arg)
{
    EQUAL(count_events(1, RMC_EVENT_LOSS), 1);
    count_run(message, arg);
}

RMC_JOB_BASIC_TEST(matching,
                   the_unexpected_queue_drops_its_oldest_and_a_later_receive_is_told_first, 2)
{
    pair_t pair = connect_pair(job, OPTS(.lookback_size = 4096));

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    send_run(job, pair.out, TAG_B, 100);
    OK(drained(job, pair.out));
    uint64_t dropped = stats_of(job->nodes[1]).lookback_dropped;
    HOLDS(dropped >= 100 - 4096 / NUMBERED_SIZE && dropped < 100);
    OK(rmc_subscribe(pair.in, TAG_C, 0, keep, &inbox));
    let_traffic_pass(job);
    EQUAL(count_events(1, RMC_EVENT_LOSS), 0);

    OK(rmc_subscribe(pair.in, TAG_B, 0, count_after_loss, &counter));
    RMC_JOB_UNTIL(job, counter.next_seq == 100);
    HOLDS(counter.first_seq == dropped && counter.skipped == 0);
    const rmc_event_t *loss = next_event(job, 1, RMC_EVENT_LOSS);
    HOLDS(loss->channel == pair.in && loss->peer.rank == 0 && loss->tag == TAG_B);
    HOLDS(loss->first_seq == 0 && loss->last_seq == dropped - 1);
}

RMC_JOB_BASIC_TEST(matching, a_drop_among_very_many_tags_is_still_reported, 2)
{
    enum { TAGS = 10000 };
    pair_t pair = connect_pair(job, OPTS(.lookback_size = 1));

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    for (rmc_tag_t tag = TAG_B; tag < TAG_B + TAGS; tag++)
        say(pair.out, tag, "x");
    OK(drained(job, pair.out));
    EQUAL(stats_of(job->nodes[1]).lookback_dropped, TAGS);
    OK(rmc_subscribe(pair.in, TAG_B + TAGS - 1, 0, keep, &inbox));
    EQUAL(next_event(job, 1, RMC_EVENT_LOSS)->tag, TAG_B + TAGS - 1);
    OK(rmc_subscribe(pair.in, TAG_B + TAGS, 0, keep, &inbox));
    let_traffic_pass(job);
    EQUAL(count_events(1, RMC_EVENT_LOSS), 1);
}

RMC_JOB_BASIC_TEST(matching, held_messages_follow_the_best_receive_in_order, 2)
{
    static inbox_t exact;
    pair_t pair = connect_pair(job, NULL);

    say(pair.out, TAG_A, "a1");
    say(pair.out, TAG_B, "b1 b2");
    say(pair.out, TAG_A, "a2");
    say(pair.out, TAG_B, "b3");
    SAME_TEXT(take_word(pair.in, RMC_TAG_WILDCARD), "a1");
    let_traffic_pass(job);
    OK(rmc_subscribe(pair.in, TAG_B, RMC_ONCE, keep, &exact));
    HEARS(job, &exact, "b1");
    OK(rmc_cancel(pair.in, TAG_B));
    say(pair.out, TAG_C, "c1");
    OK(rmc_subscribe(pair.in, RMC_TAG_WILDCARD, 0, keep, &inbox));
    HEARS(job, &inbox, "b2 a2 b3 c1");
}

RMC_JOB_BASIC_TEST(matching, held_messages_outlive_their_sender, 2)
{
    pair_t pair = connect_pair(job, NULL);

    say(pair.out, TAG_A, "one two three");
    say(pair.out, TAG_B, "end");
    SAME_TEXT(take_word(pair.in, TAG_A), "one");
    SAME_TEXT(take_word(pair.in, TAG_B), "end");
    EQUAL(rmc_job_close(job, 0, 5), RMC_EPARTIAL);
    SAME_TEXT(take_word(pair.in, TAG_A), "two");
    SAME_TEXT(take_word(pair.in, TAG_A), "three");
    next_event(job, 1, RMC_EVENT_LEFT);
    EQUAL(count_events(1, RMC_EVENT_LOSS), 0);
}

RMC_JOB_BASIC_TEST(matching, a_node_hears_itself_only_if_the_channel_says_so, 2)
{
    static inbox_t inboxes[2];
    rmc_channel_t *channels[2];

    start_rest(job);
    for (int slot = 0; slot < 2; slot++) {
        channels[slot] =
            open_on(job->nodes[slot], "news", RMC_BIDIR, OPTS(.self_delivery = slot == 1));
        OK(rmc_subscribe(channels[slot], TAG_A, 0, keep, &inboxes[slot]));
    }
    await_receivers(job, channels[0], 1);
    await_receivers(job, channels[1], 2);
    say(channels[0], TAG_A, "deaf");
    OK(drained(job, channels[0]));
    say(channels[1], TAG_A, "echo");
    OK(drained(job, channels[1]));
    HEARS(job, &inboxes[0], "echo");
    HEARS(job, &inboxes[1], "deaf echo");
}

/* Random receives, cancels and pauses on a few tags, none of which may lose or reorder. */

enum { RANDOM_TAGS = 4, RANDOM_MESSAGES = 3000 };

static uint64_t next_seq_of[RANDOM_TAGS];
static size_t random_arrivals;

static void arrive(const rmc_message_t *message, void *may_defer)
{
    if (may_defer != NULL && rand() % 16 == 0) {
        OK(rmc_message_defer(message));
        return;
    }
    HOLDS(message->seq >= next_seq_of[message->tag - TAG_A]);
    next_seq_of[message->tag - TAG_A] = message->seq + 1;
    random_arrivals++;
}

static void act_at_random(rmc_channel_t *in, rmc_message_t **message)
{
    rmc_channel_t *channel = rand() % 3 == 0 ? rmc_channel_any(query(in).node) : in;
    rmc_tag_t tag = rand() % 4 == 0 ? RMC_TAG_WILDCARD : TAG_A + rand() % RANDOM_TAGS;
    const rmc_name_t *from = rand() % 4 == 0 ? RANK(0) : NULL;
    int choice = rand() % 16;

    if (choice < 4)
        rmc_subscribe_from(channel, tag, from, choice == 0 ? 0 : RMC_ONCE, arrive, in);
    else if (choice < 10)
        rmc_cancel_from(channel, tag, from);
    else if (choice < 14)
        OK(choice == 10 ? rmc_channel_pause(in) : rmc_channel_resume(in));
    else if (rmc_recv(channel, tag, from, message, 0) == 0)
        arrive(*message, NULL);
}

RMC_JOB_BASIC_TEST(matching, random_receives_get_each_message_once_and_each_tag_in_order, 2)
{
    pair_t pair = connect_pair(job, OPTS(.hold_size = 8192, .lookback_size = 16 << 20));
    rmc_message_t *message = NULL;

    srand(3);
    for (int i = 0; i < RANDOM_MESSAGES; i++) {
        OK(send_numbered(pair.out, TAG_A + rand() % RANDOM_TAGS, 0));
        for (int acts = rand() % 8; acts > 0; acts--)
            act_at_random(pair.in, &message);
        HOLDS(rmc_progress(job->nodes[rand() % 2], 0) >= 0);
    }
    RMC_JOB_UNTIL(job, (act_at_random(pair.in, &message), random_arrivals >= RANDOM_MESSAGES));
    OK(drained(job, pair.out));
    EQUAL(random_arrivals, RANDOM_MESSAGES);
    rmc_message_free(message);
}

enum { ROW = 400, ROW_STEP = 50 };

static struct {
    rmc_channel_t *in;
    uint64_t next_seq;
    uint64_t calls;
    bool deferred;
} row;

/* Every so often the callback defers, pauses or cancels, each in turn. */
static void break_the_row(const rmc_message_t *message, void *arg)
{
    uint64_t step = message->seq % ROW_STEP == ROW_STEP - 1 ? 1 + message->seq / ROW_STEP % 3 : 0;

    (void)arg;
    row.calls++;
    EQUAL(message->seq, row.next_seq);
    EQUAL(*(const uint64_t *)message->data, row.next_seq);
    HOLDS(!query(row.in).paused);
    row.deferred = step == 1 && !row.deferred;
    row.next_seq += !row.deferred;
    if (row.deferred)
        OK(rmc_message_defer(message));
    if (step == 2)
        OK(rmc_channel_pause(row.in));
    if (step == 3) {
        OK(rmc_cancel(row.in, TAG_A));
        OK(rmc_subscribe(row.in, TAG_A, 0, break_the_row, NULL));
    }
}

RMC_JOB_BASIC_TEST(matching, a_callback_can_break_into_a_row_of_like_messages, 2)
{
    pair_t pair = connect_pair(job, NULL);

    row.in = pair.in;
    for (uint64_t seq = 0; seq < ROW; seq++)
        OK(rmc_send(pair.out, TAG_A, &seq, sizeof seq, 0));
    OK(rmc_subscribe(pair.in, TAG_A, 0, break_the_row, NULL));
    while (row.next_seq < ROW) {
        uint64_t before = row.calls;
        RMC_JOB_UNTIL(job, row.calls > before);
        OK(rmc_channel_resume(pair.in));
    }
    EQUAL(row.calls, ROW + 3);
    OK(drained(job, pair.out));
}
