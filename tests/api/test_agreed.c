/* The calls on a channel, when it is agreed. tests/sim has the failures. */
#include "fixture.h"

#include <pthread.h>
#include <stdio.h>

#define AGREED "{\"channels\": {\"c\": {\"order\": \"agreed\", \"log_size\": 16384}}}"

static rmc_channel_t *ends[RMC_JOB_MAX_RANKS];
static inbox_t inboxes[RMC_JOB_MAX_RANKS];

static uint32_t view_count(rmc_channel_t *channel)
{
    rmc_view_t view;
    return rmc_channel_view(channel, &view) == 0 ? view.count : 0;
}

static void await_view(rmc_job_t *job, int members)
{
    for (int i = 0; i < members; i++)
        RMC_JOB_UNTIL(job, view_count(ends[i]) == (uint32_t)members);
}

static void open_all(rmc_job_t *job, int members, bool threaded)
{
    for (int i = 0; i < members; i++) {
        rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
        opts.config_json = AGREED;
        opts.thread = threaded;
        ends[i] = open_on(start_with(job, i, opts), "c", RMC_BIDIR, NULL);
    }
    await_view(job, members);
}

static void listen_to_all(int members)
{
    for (int i = 0; i < members; i++)
        OK(rmc_subscribe(ends[i], RMC_TAG_WILDCARD, 0, keep, &inboxes[i]));
}

RMC_JOB_TEST(agreed, all_get_one_order_with_their_own_messages_in_it, 3)
{
    open_all(job, 3, false);
    listen_to_all(3);
    say(ends[2], TAG_A, "e f");
    say(ends[1], TAG_B, "c d");
    say(ends[0], TAG_C, "a b");
    for (int i = 0; i < 3; i++) {
        RMC_JOB_UNTIL(job, inboxes[i].count == 6);
        SAME_TEXT(inboxes[i].words, inboxes[0].words);
        OK(drained(job, ends[i]));
        HOLDS(query(ends[i]).receivers == 3 && query(ends[i]).senders == 3);
        EQUAL(count_events(i, RMC_EVENT_READY), 1);
        EQUAL(rmc_channel_list(job->nodes[i], NULL, 0), 1);
    }
    for (size_t i = 0; i < 6; i++) {
        const rmc_message_t *message = &inboxes[1].messages[i];
        int letter = inboxes[1].words[2 * i] - 'a';
        EQUAL(message->sender.rank, letter / 2);
        EQUAL(message->seq, letter % 2);
        EQUAL(message->tag, TAG_C - letter / 2);
    }
}

RMC_JOB_BASIC_TEST(agreed, nothing_overtakes_a_message_that_waits_for_its_receive, 2)
{
    static inbox_t second;

    open_all(job, 2, false);
    OK(rmc_subscribe(ends[1], TAG_A, RMC_ONCE, keep, &inboxes[1]));
    OK(rmc_subscribe(ends[1], TAG_B, 0, keep, &second));
    say(ends[0], TAG_A, "one two");
    say(ends[0], TAG_B, "three");
    HEARS(job, &inboxes[1], "one");
    let_traffic_pass(job);
    EQUAL(second.count, 0);
    SAME_TEXT(take_word(ends[1], TAG_A), "two");
    HEARS(job, &second, "three");
}

RMC_JOB_BASIC_TEST(agreed, the_wildcard_channel_gets_its_messages_and_nothing_else, 2)
{
    open_all(job, 2, false);
    say(ends[0], TAG_A, "early");
    let_traffic_pass(job);
    OK(rmc_subscribe(rmc_channel_any(job->nodes[1]), TAG_A, 0, keep, &inboxes[1]));
    say(ends[0], TAG_A, "late");
    HEARS(job, &inboxes[1], "early late");
    HOLDS(inboxes[1].messages[0].channel == ends[1]);
}

static void defer_once(const rmc_message_t *message, void *inbox)
{
    static bool deferred;

    if (deferred)
        keep(message, inbox);
    else
        OK(rmc_message_defer(message));
    deferred = true;
}

RMC_JOB_BASIC_TEST(agreed, a_deferred_message_comes_again, 2)
{
    open_all(job, 2, false);
    OK(rmc_subscribe(ends[1], TAG_A, 0, defer_once, &inboxes[1]));
    say(ends[0], TAG_A, "one two");
    RMC_JOB_UNTIL(job, query(ends[1]).paused);
    OK(rmc_channel_resume(ends[1]));
    HEARS(job, &inboxes[1], "one two");
}

static void check_parts(const rmc_message_t *message, void *count)
{
    if (message->seq == 0) {
        HOLDS(message->kind == RMC_PAYLOAD_IOVEC && message->iov_count == 2);
        HOLDS(message->iov[1].iov_len == 3 && memcmp(message->data, "abcde", 5) == 0);
    } else if (message->seq == 1) {
        HOLDS(message->size == 4 && memcmp(message->data, "lent", 4) == 0);
    } else {
        EQUAL(message->size, message->seq == 2 ? 0 : 1 << 20);
    }
    EQUAL((uintptr_t)message->data % 8, 0);
    ++*(int *)count;
}

RMC_JOB_BASIC_TEST(agreed, every_kind_of_send_works, 2)
{
    static outcome_t outcome;
    static int counts[2];
    static char large[1 << 20];
    void *lent;

    open_all(job, 2, false);
    for (int i = 0; i < 2; i++)
        OK(rmc_subscribe(ends[i], TAG_A, 0, check_parts, &counts[i]));
    OK(rmc_sendv(ends[1], TAG_A, (struct iovec[]){{(char[]){"ab"}, 2}, {(char[]){"cde"}, 3}}, 2,
                 0));
    OK(rmc_reserve(ends[1], 100, &lent, 0));
    EQUAL(rmc_send(ends[1], TAG_A, "", 0, 0), RMC_EBUSY);
    memcpy(lent, "lent", 4);
    OK(rmc_commit(ends[1], TAG_A, 4));
    OK(rmc_send(ends[1], TAG_A, NULL, 0, 0));
    EQUAL(rmc_send(ends[1], TAG_A, large, (1 << 30) - 31, 0), RMC_EMSGSIZE);
    OK(rmc_send_notify(ends[1], TAG_A, large, sizeof large, note_outcome, &outcome, 0));
    RMC_JOB_UNTIL(job, outcome.count == 1);
    HOLDS(outcome.last.status == 0 && outcome.last.seq == 3 && counts[0] == 4 && counts[1] == 4);
}

RMC_JOB_BASIC_TEST(agreed, a_paused_member_holds_the_sender_up_until_it_is_evicted, 3)
{
    static counter_t counters[3];
    rmc_name_t missed;

    open_all(job, 3, false);
    for (int i = 0; i < 3; i++)
        OK(rmc_subscribe(ends[i], TAG_A, 0, count_run, &counters[i]));
    OK(rmc_channel_pause(ends[2]));
    uint64_t sent = fill(job, ends[1], TAG_A);
    RMC_JOB_UNTIL(job, counters[0].count == sent && counters[1].count == sent);
    RMC_JOB_UNTIL(job, rmc_channel_drain(ends[1], 0) == RMC_EAGAIN &&
                           rmc_channel_missed(ends[1], &missed, 1) == 1);
    EQUAL(missed.rank, 2);

    EQUAL(rmc_channel_evict(ends[1], RANK(7)), RMC_ENOENT);
    OK(rmc_channel_evict(ends[1], RANK(2)));
    EQUAL(next_event(job, 1, RMC_EVENT_UNDELIVERED)->peer.rank, 2);
    next_event(job, 1, RMC_EVENT_WRITABLE);
    EQUAL(drained(job, ends[1]), RMC_EPARTIAL);
    OK(rmc_channel_resume(ends[2]));
    EQUAL(next_event(job, 2, RMC_EVENT_LOSS)->status, RMC_ENOQUORUM);
    await_view(job, 3);
}

RMC_JOB_BASIC_TEST(agreed, messages_wait_for_expected_ranks, 3)
{
    open_all(job, 2, false);
    OK(rmc_channel_close(ends[1], 0));
    OK(rmc_channel_close(ends[0], 0));
    ends[0] =
        open_on(job->nodes[0], "c", RMC_XMIT, OPTS(.expect = (uint32_t[]){2}, .expect_count = 1));
    say(ends[0], TAG_A, "kept");
    RMC_JOB_UNTIL(job, query(ends[0]).ready);
    EQUAL(rmc_channel_drain(ends[0], 0), RMC_EAGAIN);

    ends[2] = open_on(start_configured(job, 2, AGREED), "c", RMC_RECV, NULL);
    OK(rmc_subscribe(ends[2], TAG_A, 0, keep, &inboxes[2]));
    HEARS(job, &inboxes[2], "kept");
    OK(drained(job, ends[0]));
}

RMC_JOB_BASIC_TEST(agreed, a_lone_sender_has_no_receivers_until_it_receives, 1)
{
    ends[0] = open_on(start_configured(job, 0, AGREED), "c", RMC_XMIT, NULL);
    say(ends[0], TAG_A, "unheard");
    EQUAL(drained(job, ends[0]), RMC_ENORECEIVERS);
    HOLDS(open_on(job->nodes[0], "c", RMC_RECV, NULL) == ends[0]);
    listen_to_all(1);
    await_receivers(job, ends[0], 1);
    say(ends[0], TAG_A, "heard");
    OK(drained(job, ends[0]));
    SAME_TEXT(inboxes[0].words, "heard");
}

static void close_channel(const rmc_message_t *message, void *inbox)
{
    rmc_channel_close(message->channel, 0);
    keep(message, inbox);
}

static void close_node(const rmc_message_t *message, void *job)
{
    rmc_node_close(((rmc_job_t *)job)->nodes[3], 0);
    ((rmc_job_t *)job)->nodes[3] = NULL;
    HOLDS(memcmp(message->data, "one", 3) == 0);
}

RMC_JOB_BASIC_TEST(agreed, a_callback_may_close_the_channel_or_the_node, 5)
{
    open_all(job, 5, false);
    listen_to_all(3);
    OK(rmc_subscribe(ends[3], TAG_A, 0, close_node, job));
    OK(rmc_subscribe(ends[4], TAG_A, 0, close_channel, &inboxes[4]));
    say(ends[0], TAG_A, "one two");
    await_view(job, 3);
    HEARS(job, &inboxes[2], "one two");
    SAME_TEXT(inboxes[4].words, "one");
}

RMC_JOB_BASIC_TEST(agreed, a_member_that_closes_on_the_last_message_has_consumed_it, 3)
{
    open_all(job, 3, false);
    listen_to_all(2);
    OK(rmc_subscribe(ends[2], TAG_A, 0, close_channel, &inboxes[2]));
    say(ends[0], TAG_A, "last");
    OK(drained(job, ends[0]));
    SAME_TEXT(inboxes[2].words, "last");
}

static int save_status, load_status;

static int save_words(rmc_channel_t *channel, rmc_buffer_t *state, void *inbox)
{
    (void)channel;
    OK(rmc_pack_string(state, ((inbox_t *)inbox)->words));
    return save_status;
}

static int load_words(rmc_channel_t *channel, rmc_buffer_t *state, void *inbox)
{
    char *words;

    (void)channel;
    OK(rmc_unpack_string(state, &words));
    snprintf(((inbox_t *)inbox)->words, sizeof((inbox_t *)inbox)->words, "%s", words);
    free(words);
    return load_status;
}

static void open_with_state(rmc_job_t *job, int rank)
{
    rmc_state_ops_t state = {save_words, load_words, &inboxes[rank]};

    OK(rmc_channel_open_agreed(start(job, rank), "kept", RMC_BIDIR, NULL, &state, &ends[rank]));
    OK(rmc_subscribe(ends[rank], TAG_A, 0, keep, &inboxes[rank]));
}

static void start_two_with_state(rmc_job_t *job)
{
    open_with_state(job, 0);
    open_with_state(job, 1);
    await_view(job, 2);
    say(ends[1], TAG_A, "before");
    OK(drained(job, ends[1]));
}

RMC_JOB_TEST(agreed, a_joiner_gets_the_state_as_of_its_view, 3)
{
    rmc_view_t views[2];

    start_two_with_state(job);
    open_with_state(job, 2);
    await_view(job, 3);
    SAME_TEXT(inboxes[2].words, "before");
    EQUAL(inboxes[2].count, 0);
    OK(rmc_channel_view(ends[0], &views[0]));
    OK(rmc_channel_view(ends[2], &views[1]));
    EQUAL(next_event(job, 2, RMC_EVENT_VIEW)->first_seq, views[0].number);
    HOLDS(!views[1].fresh && !views[1].members[0].joined && views[1].members[2].joined);
    HOLDS(same_node(views[0].members[2].name, rmc_node_name(job->nodes[2])));
}

static void fail_to_join(rmc_job_t *job, int status)
{
    start_two_with_state(job);
    *(status == RMC_ENOMEM ? &save_status : &load_status) = status;
    open_with_state(job, 2);
    EQUAL(next_event(job, 2, RMC_EVENT_ERROR)->status, status);
    EQUAL(rmc_channel_sync(ends[2], RMC_FOREVER), status);
    EQUAL(rmc_send(ends[2], TAG_A, "", 0, 0), status);
    say(ends[1], TAG_A, "after");
    HEARS(job, &inboxes[0], "before after");
    await_view(job, 2);
}

RMC_JOB_BASIC_TEST(agreed, a_joiner_is_told_if_the_state_cannot_be_saved, 3)
{
    fail_to_join(job, RMC_ENOMEM);
}

RMC_JOB_BASIC_TEST(agreed, a_joiner_that_cannot_load_the_state_leaves, 3)
{
    fail_to_join(job, RMC_ETYPE);
}

RMC_JOB_BASIC_TEST(agreed, a_node_with_another_largest_message_is_refused, 3)
{
    open_all(job, 2, false);
    OK(rmc_channel_open_agreed(start_configured(job, 2, "{\"max_message_size\": 65536}"), "c",
                               RMC_RECV, NULL, NULL, &ends[2]));
    EQUAL(next_event(job, 2, RMC_EVENT_ERROR)->status, RMC_ECONFIG);
    EQUAL(view_count(ends[0]), 2);
}

RMC_JOB_BASIC_TEST(agreed, wrong_calls_are_refused, 1)
{
    rmc_node_t *node = start(job, 0);
    rmc_channel_t *plain = open_on(node, "plain", RMC_XMIT, NULL);
    rmc_state_ops_t state = {save_words, load_words, NULL};
    rmc_channel_t *channel;
    rmc_view_t view;
    rmc_name_t name;
    rmc_leader_t leader;

    EQUAL(rmc_channel_open_agreed(node, "plain", RMC_RECV, NULL, NULL, &channel), RMC_EEXIST);
    EQUAL(rmc_channel_open_agreed(node, "c", RMC_XMIT, NULL, &state, &channel), RMC_EINVAL);
    EQUAL(rmc_channel_open_agreed(node, "c", RMC_RECV, NULL, &(rmc_state_ops_t){0}, &channel),
          RMC_EINVAL);
    EQUAL(rmc_channel_open_agreed(node, "c", RMC_RECV, OPTS(.observer = true), NULL, &channel),
          RMC_EINVAL);
    EQUAL(rmc_channel_view(plain, &view), RMC_EINVAL);
    EQUAL(rmc_channel_orderer(plain, &name), RMC_EINVAL);
    EQUAL(rmc_channel_leader(plain, &leader), RMC_EINVAL);
    EQUAL(rmc_channel_members(plain, NULL, 0), RMC_EINVAL);
    EQUAL(rmc_channel_voters(plain, NULL, 0), RMC_EINVAL);
    EQUAL(rmc_channel_refound(plain), RMC_EINVAL);

    OK(rmc_channel_open_agreed(node, "c", RMC_RECV, NULL, NULL, &channel));
    EQUAL(rmc_channel_view(channel, &view), RMC_ENOENT);
    EQUAL(rmc_channel_leader(channel, &leader), RMC_ENOENT);
    EQUAL(rmc_send(channel, TAG_A, "", 0, 0), RMC_EDIRECTION);
    OK(rmc_channel_sync(channel, PATIENCE));
    OK(rmc_channel_orderer(channel, &name));
    HOLDS(same_node(name, rmc_node_name(node)));
    EQUAL(rmc_channel_refound(channel), RMC_EEXIST);
}

static rmc_leader_t leader_of(rmc_channel_t *channel)
{
    rmc_leader_t leader;
    OK(rmc_channel_leader(channel, &leader));
    return leader;
}

RMC_JOB_TEST(agreed, followers_send_and_get_the_same_order_views_and_leader, 8)
{
    rmc_view_member_t members[3];

    open_all(job, 8, false);
    listen_to_all(8);
    for (int i = 0; i < 8; i++)
        say(ends[i], TAG_A, "a b");
    for (int i = 0; i < 8; i++) {
        RMC_JOB_UNTIL(job, inboxes[i].count == 16);
        OK(drained(job, ends[i]));
        for (size_t at = 0; at < 16; at++)
            EQUAL(inboxes[i].messages[at].sender.rank, inboxes[0].messages[at].sender.rank);
        EQUAL(rmc_channel_voters(ends[i], NULL, 0), 5);
        EQUAL(rmc_channel_members(ends[i], members, 3), 8);
        HOLDS(same_node(leader_of(ends[i]).name, leader_of(ends[0]).name));
        EQUAL(leader_of(ends[i]).is_self, leader_of(ends[0]).name.rank == (uint32_t)i);
    }

    rmc_leader_t old = leader_of(ends[0]);
    OK(rmc_job_close(job, (int)old.name.rank, 0));
    for (uint32_t i = 0; i < 8; i++) {
        if (i == old.name.rank)
            continue;
        RMC_JOB_UNTIL(job, view_count(ends[i]) == 7);
        EQUAL(leader_of(ends[i]).term, old.term + 1);
        EQUAL(rmc_channel_voters(ends[i], NULL, 0), 5);
        EQUAL(count_events((int)i, RMC_EVENT_LOSS), 0);
    }
}

RMC_JOB_BASIC_TEST(agreed, members_that_compute_still_vote, 3)
{
    open_all(job, 3, false);
    listen_to_all(3);
    job->driven[0] = job->driven[1] = false;
    say(ends[2], TAG_A, "one");
    HEARS(job, &inboxes[2], "one");
    job->driven[0] = job->driven[1] = true;
    HEARS(job, &inboxes[0], "one");
}

static rmc_channel_t *open_with_voters(rmc_job_t *job, int rank, const char *voters)
{
    char config[100];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    snprintf(config, sizeof config,
             "{\"channels\": {\"c\": {\"order\": \"agreed\", \"voters\": \"%s\"}}}", voters);
    opts.config_json = config;
    return ends[rank] = open_on(start_with(job, rank, opts), "c", RMC_BIDIR, NULL);
}

RMC_JOB_BASIC_TEST(agreed, named_voters_found_the_channel_in_a_minority_of_the_job, 9)
{
    rmc_name_t voters[RMC_VOTERS_MAX];

    for (int i = 0; i < 3; i++)
        open_with_voters(job, i, "1-3");
    await_view(job, 3);
    EQUAL(rmc_channel_voters(ends[0], voters, RMC_VOTERS_MAX), 2);
    HOLDS(voters[0].rank == 1 && voters[1].rank == 2);

    open_with_voters(job, 3, "3");
    RMC_JOB_UNTIL(job, count_events(3, RMC_EVENT_ERROR) == 1);
    EQUAL(view_count(ends[0]), 3);
}

RMC_JOB_BASIC_TEST(agreed, the_program_may_found_the_channel_without_a_majority, 5)
{
    open_with_voters(job, 0, "0-2");
    start(job, 1);
    listen_to_all(1);
    say(ends[0], TAG_A, "one");
    let_traffic_pass(job);
    EQUAL(view_count(ends[0]), 0);
    OK(rmc_channel_refound(ends[0]));
    HEARS(job, &inboxes[0], "one");
}

enum { RUN = 2000 };

static void add_to_digest(const rmc_message_t *message, void *digest)
{
    *(_Atomic uint64_t *)digest = *(_Atomic uint64_t *)digest * 1000003 + message->sender.rank + 1;
}

static void *send_many(void *channel)
{
    for (int i = 0; i < RUN; i++)
        OK(rmc_send(channel, TAG_A, &i, sizeof i, PATIENCE));
    OK(rmc_channel_drain(channel, PATIENCE));
    return NULL;
}

RMC_JOB_BASIC_TEST(agreed, threads_send_at_once_and_members_close_in_turn, 3)
{
    static _Atomic uint64_t digests[3];
    pthread_t threads[3];

    open_all(job, 3, true);
    for (int i = 0; i < 3; i++)
        OK(rmc_subscribe(ends[i], TAG_A, 0, add_to_digest, (void *)&digests[i]));
    for (int i = 0; i < 3; i++)
        OK(pthread_create(&threads[i], NULL, send_many, ends[i]));
    for (int i = 0; i < 3; i++)
        OK(pthread_join(threads[i], NULL));
    HOLDS(digests[0] != 0 && digests[0] == digests[1] && digests[0] == digests[2]);

    OK(rmc_job_close(job, 2, PATIENCE));
    OK(rmc_channel_close(ends[1], PATIENCE));
    await_view(job, 1);
    send_many(ends[0]);
    EQUAL(count_events(0, RMC_EVENT_LOSS), 0);
}
