/* Messages to one node. */
#include "api/fixture.h"

static inbox_t inbox;

static int tell(rmc_node_t *node, const rmc_name_t *to, const char *word)
{
    return rmc_send_direct(node, to, TAG_A, word, strlen(word), 0);
}

static void listen_on(rmc_node_t *node, inbox_t *into)
{
    OK(rmc_subscribe(rmc_channel_direct(node), TAG_A, 0, keep, into));
}

RMC_JOB_TEST(direct, only_the_named_node_hears_in_order_by_rank_or_identity, 3)
{
    static inbox_t bystander;

    start_rest(job);
    rmc_name_t name = rmc_node_name(job->nodes[1]);
    listen_on(job->nodes[1], &inbox);
    listen_on(job->nodes[2], &bystander);
    RMC_JOB_UNTIL(job, count_events(0, RMC_EVENT_JOINED) == 2);
    OK(tell(job->nodes[0], RANK(1), "one"));
    OK(tell(job->nodes[0], &name, "two"));
    OK(tell(job->nodes[0], RANK(1), "three"));
    HEARS(job, &inbox, "one two three");
    EQUAL(inbox.messages[2].channel, rmc_channel_direct(job->nodes[1]));
    EQUAL(inbox.messages[2].sender.rank, 0);

    /* The incarnation alone identifies the node: the name's rank is ignored. */
    name.rank = RMC_RANK_NONE;
    OK(tell(job->nodes[0], &name, "four"));
    HEARS(job, &inbox, "one two three four");
    EQUAL(inbox.messages[3].seq, 3);
    OK(tell(job->nodes[2], RANK(2), "myself"));
    HEARS(job, &bystander, "myself");
    OK(rmc_job_close(job, 0, PATIENCE));
}

static void reply(const rmc_message_t *message, void *node)
{
    OK(rmc_send_direct(node, &message->sender, TAG_A, message->data, message->size, 0));
}

RMC_JOB_BASIC_TEST(direct, a_callback_replies_to_a_guest, 2)
{
    rmc_node_opts_t guest = RMC_NODE_OPTS_INIT;
    guest.rank = RMC_RANK_NONE;
    job->size = 0;
    start_with(job, 0, guest);
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_B, 0, reply, job->nodes[1]));
    listen_on(job->nodes[0], &inbox);
    say(pair.out, TAG_B, "ping pong");
    HEARS(job, &inbox, "ping pong");
}

RMC_JOB_BASIC_TEST(direct, messages_wait_for_a_rank_that_has_yet_to_start, 2)
{
    rmc_node_t *sender = start(job, 0);

    OK(tell(sender, RANK(1), "early"));
    EQUAL(tell(sender, RANK(2), "nobody"), RMC_EINVAL);
    rmc_job_step(job);
    listen_on(start(job, 1), &inbox);
    HEARS(job, &inbox, "early");
}

RMC_JOB_BASIC_TEST(direct, a_node_that_was_never_met_is_not_called_dead, 1)
{
    rmc_node_t *node = start(job, 0);
    rmc_name_t stranger = {.rank = RMC_RANK_NONE, .incarnation = {{1}}};

    OK(rmc_channel_sync(open_on(node, "news", RMC_RECV, NULL), PATIENCE));
    EQUAL(tell(node, &stranger, "nobody"), RMC_ENOENT);
}

RMC_JOB_BASIC_TEST(direct, closing_says_partial_if_the_rank_never_came, 2)
{
    OK(tell(start(job, 0), RANK(1), "early"));
    EQUAL(rmc_job_close(job, 0, 5), RMC_EPARTIAL);
    EQUAL(next_event(job, 0, RMC_EVENT_UNDELIVERED)->peer.rank, 1);
}

RMC_JOB_BASIC_TEST(direct, a_node_that_left_is_an_error_and_its_successor_is_another, 2)
{
    static outcome_t outcome;
    rmc_channel_t *link;

    start_rest(job);
    rmc_node_t *sender = job->nodes[0];
    rmc_name_t old = next_event(job, 0, RMC_EVENT_JOINED)->peer;
    OK(rmc_channel_open_direct(sender, &old, &link));
    OK(rmc_send_notify(link, TAG_A, "unread", 6, note_outcome, &outcome, 0));
    OK(rmc_job_close(job, 1, PATIENCE));
    next_event(job, 0, RMC_EVENT_LEFT);
    RMC_JOB_UNTIL(job, outcome.count == 1);
    HOLDS(outcome.last.status == RMC_EPARTIAL && same_node(outcome.missed, old));
    EQUAL(rmc_send(link, TAG_A, "x", 1, 0), RMC_EPEER);
    EQUAL(tell(sender, RANK(1), "x"), RMC_EPEER);

    listen_on(start(job, 1), &inbox);
    next_event(job, 0, RMC_EVENT_JOINED);
    OK(tell(sender, RANK(1), "new"));
    EQUAL(tell(sender, &old, "x"), RMC_EPEER);
    EQUAL(rmc_send(link, TAG_A, "x", 1, 0), RMC_EPEER);
    EQUAL(rmc_channel_close(link, 0), RMC_EPARTIAL);
    OK(tell(sender, RANK(1), "again"));
    HEARS(job, &inbox, "new again");
}

RMC_JOB_BASIC_TEST(direct, the_writable_event_names_the_node_that_has_room_again, 2)
{
    static char filler[1024];
    rmc_node_t *sender = start_configured(job, 0, "{\"channel_defaults\": {\"log_size\": 16384}}");
    int rc;

    start(job, 1);
    while ((rc = rmc_send_direct(sender, RANK(1), TAG_B, filler, sizeof filler, 0)) == 0)
        continue;
    EQUAL(rc, RMC_EAGAIN);
    listen_on(job->nodes[1], &inbox);
    const rmc_event_t *writable = next_event(job, 0, RMC_EVENT_WRITABLE);
    SAME_TEXT(rmc_channel_name(writable->channel), "DIRECT");
    EQUAL(writable->peer.rank, 1);
    OK(tell(sender, RANK(1), "room"));
    HEARS(job, &inbox, "room");
}
