/* A wrong call is refused, and changes nothing. */
#include "api/fixture.h"

#include <event2/event.h>

#define INVALID(call) EQUAL(call, RMC_EINVAL)

static inbox_t inbox;
static outcome_t outcome;

Test(arguments, a_missing_node_is_refused)
{
    rmc_channel_t *channel;
    rmc_stats_t stats;

    OK(rmc_node_close(NULL, 0));
    INVALID(rmc_progress(NULL, 0));
    INVALID(rmc_node_fd(NULL));
    INVALID(rmc_node_disable(NULL));
    INVALID(rmc_node_enable(NULL));
    INVALID(rmc_node_members(NULL, NULL, 0));
    INVALID(rmc_node_stats(NULL, &stats, sizeof stats));
    INVALID(rmc_channel_open(NULL, "a", RMC_XMIT, NULL, &channel));
    INVALID(rmc_channel_open_number(NULL, 10, RMC_XMIT, NULL, &channel));
    INVALID(rmc_channel_open_direct(NULL, RANK(0), &channel));
    INVALID(rmc_channel_list(NULL, NULL, 0));
    INVALID(rmc_send_direct(NULL, RANK(0), TAG_A, "x", 1, 0));
    HOLDS(rmc_channel_find(NULL, "a") == NULL && rmc_channel_find_number(NULL, 10) == NULL);
    HOLDS(rmc_channel_any(NULL) == NULL && rmc_channel_direct(NULL) == NULL);
    EQUAL(rmc_node_name(NULL).rank, RMC_RANK_NONE);
    EQUAL(rmc_node_size(NULL), 0);
}

Test(arguments, a_missing_channel_is_refused)
{
    rmc_channel_info_t info;
    rmc_message_t *message = NULL;
    rmc_buffer_t buffer = {0};
    void *data;

    INVALID(rmc_channel_close(NULL, 0));
    INVALID(rmc_channel_sync(NULL, 0));
    INVALID(rmc_channel_wait(NULL, 1, 0));
    INVALID(rmc_channel_drain(NULL, 0));
    INVALID(rmc_channel_drain_notify(NULL, note_outcome, &outcome));
    INVALID(rmc_channel_missed(NULL, NULL, 0));
    INVALID(rmc_channel_evict(NULL, RANK(0)));
    INVALID(rmc_channel_pause(NULL));
    INVALID(rmc_channel_resume(NULL));
    INVALID(rmc_channel_query(NULL, &info));
    INVALID(rmc_subscribe(NULL, TAG_A, 0, keep, &inbox));
    INVALID(rmc_cancel(NULL, TAG_A));
    INVALID(rmc_recv(NULL, TAG_A, NULL, &message, 0));
    INVALID(rmc_send(NULL, TAG_A, "x", 1, 0));
    INVALID(rmc_sendv(NULL, TAG_A, NULL, 0, 0));
    INVALID(rmc_send_buffer(NULL, TAG_A, &buffer, 0));
    INVALID(rmc_reserve(NULL, 1, &data, 0));
    INVALID(rmc_commit(NULL, TAG_A, 1));
    INVALID(rmc_unreserve(NULL));
    INVALID(rmc_message_defer(NULL));
    INVALID(rmc_message_defer(&(rmc_message_t){0}));
    rmc_message_free(NULL);
}

Test(arguments, a_node_that_cannot_start_says_why)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node = NULL;
    rmc_error_t error;

    opts.error = &error;
    INVALID(rmc_node_create(&opts, NULL));
    opts.config_json = "{\"dead_aftr\": 1}";
    EQUAL(rmc_node_create(&opts, &node), RMC_ECONFIG);
    HOLDS(strstr(error.text, "dead_aftr"));
    opts.thread = true;
    opts.event_base = event_base_new();
    INVALID(rmc_node_create(&opts, &node));
    HOLDS(strstr(error.text, "not both"));
    event_base_free(opts.event_base);
    EQUAL(node, NULL);
    HOLDS(rmc_strerror(-1000) != NULL && rmc_strerror(RMC_EINVAL) != rmc_strerror(-1000));
}

RMC_JOB_BASIC_TEST(arguments, a_bad_open_opens_nothing, 1)
{
    static const char *const names[] = {"",         "a\nb", "\x1b[2J", "\xff",       "DIRECT",
                                        "WILDCARD", "0",    "9",       "4294967296", NULL};
    static const unsigned directions[] = {0, RMC_GROUP_INPUT, RMC_XMIT | 0x8000};
    const rmc_channel_opts_t *const options[] = {
        &(rmc_channel_opts_t){0},
        OPTS(.log_size = SMALL_LOG / 2),
        OPTS(.log_size = 3 * SMALL_LOG),
        OPTS(.log_size = (size_t)1 << 31),
        OPTS(.log_size = SMALL_LOG, .history_size = SMALL_LOG / 2),
        OPTS(.expect_count = 1),
        OPTS(.expect = (uint32_t[]){1}, .expect_count = 1), /* the job has no such rank */
        OPTS(.expect = (uint32_t[]){RMC_RANK_NONE}, .expect_count = 1),
    };
    rmc_node_t *node = start(job, 0);
    rmc_channel_t *channel = NULL;
    char longest[RMC_NAME_MAX + 2] = "";

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        INVALID(rmc_channel_open(node, names[i], RMC_XMIT, NULL, &channel));
    for (size_t i = 0; i < sizeof directions / sizeof *directions; i++)
        INVALID(rmc_channel_open(node, "a", directions[i], NULL, &channel));
    for (size_t i = 0; i < sizeof options / sizeof(void *); i++)
        INVALID(rmc_channel_open(node, "a", RMC_BIDIR, options[i], &channel));
    INVALID(rmc_channel_open(node, "a", RMC_XMIT, NULL, NULL));
    memset(longest, 'x', RMC_NAME_MAX + 1);
    INVALID(rmc_channel_open(node, longest, RMC_XMIT, NULL, &channel));
    HOLDS(channel == NULL && rmc_channel_list(node, NULL, 0) == 0);

    longest[RMC_NAME_MAX] = '\0';
    SAME_TEXT(rmc_channel_name(open_on(node, longest, RMC_BIDIR, NULL)), longest);
    SAME_TEXT(rmc_channel_name(open_on(node, "größe %s", RMC_BIDIR, NULL)), "größe %s");
}

static void send_badly(rmc_channel_t *out)
{
    struct iovec hollow = {NULL, 1};
    struct iovec huge[] = {{(void *)"x", SIZE_MAX}, {(void *)"x", 2}};
    void *data;

    INVALID(rmc_send(out, RMC_TAG_WILDCARD, "x", 1, 0));
    INVALID(rmc_send(out, RMC_TAG_INVALID, "x", 1, 0));
    INVALID(rmc_send(out, TAG_A, NULL, 1, 0));
    INVALID(rmc_send(out, TAG_A, "x", 1, -2));
    INVALID(rmc_sendv(out, TAG_A, NULL, 1, 0));
    INVALID(rmc_sendv(out, TAG_A, &hollow, 1, 0));
    INVALID(rmc_send_buffer(out, TAG_A, NULL, 0));
    INVALID(rmc_send_buffer_notify(out, TAG_A, NULL, note_outcome, &outcome, 0));
    INVALID(rmc_send_notify(out, RMC_TAG_INVALID, "x", 1, note_outcome, &outcome, 0));
    INVALID(rmc_reserve(out, 1, NULL, 0));
    EQUAL(rmc_send(out, TAG_A, "x", SIZE_MAX, 0), RMC_EMSGSIZE);
    EQUAL(rmc_sendv(out, TAG_A, huge, 2, 0), RMC_EMSGSIZE);
    EQUAL(rmc_reserve(out, SIZE_MAX, &data, 0), RMC_EMSGSIZE);
    INVALID(rmc_channel_drain_notify(out, NULL, NULL));
    INVALID(rmc_channel_missed(out, NULL, 1));
    INVALID(rmc_channel_evict(out, NULL));
    INVALID(rmc_channel_evict(out, RANK(RMC_RANK_NONE)));
    INVALID(rmc_channel_query(out, NULL));
    INVALID(rmc_channel_close(out, -2));
}

static void receive_badly(rmc_channel_t *in)
{
    rmc_message_t *message = NULL;

    INVALID(rmc_subscribe(in, RMC_TAG_INVALID, 0, keep, &inbox));
    INVALID(rmc_subscribe(in, TAG_A, 0, NULL, NULL));
    INVALID(rmc_subscribe(in, TAG_A, 0x8000, keep, &inbox));
    INVALID(rmc_subscribe_from(in, TAG_A, RANK(RMC_RANK_NONE), 0, keep, &inbox));
    INVALID(rmc_recv(in, TAG_A, NULL, NULL, 0));
    INVALID(rmc_recv(in, TAG_A, NULL, &message, -2));
    EQUAL(rmc_cancel(in, TAG_A), RMC_ENOENT);
    EQUAL(rmc_channel_wait(in, 1, 0), RMC_EDIRECTION);
    EQUAL(rmc_channel_drain(in, 0), RMC_EDIRECTION);
    EQUAL(rmc_send(in, TAG_A, "x", 1, 0), RMC_EDIRECTION);
}

RMC_JOB_BASIC_TEST(arguments, bad_sends_and_receives_leave_the_channel_as_it_was, 2)
{
    pair_t pair = connect_pair(job, NULL);
    rmc_node_t *node = job->nodes[1];

    say(pair.out, TAG_A, "before");
    send_badly(pair.out);
    receive_badly(pair.in);
    receive_badly(rmc_channel_any(node));
    receive_badly(rmc_channel_direct(node));
    INVALID(rmc_channel_close(rmc_channel_any(node), 0));
    INVALID(rmc_channel_close(rmc_channel_direct(node), 0));
    INVALID(rmc_channel_pause(rmc_channel_any(node)));
    INVALID(rmc_send_direct(node, NULL, TAG_A, "x", 1, 0));
    INVALID(rmc_send_direct(node, RANK(RMC_RANK_NONE), TAG_A, "x", 1, 0));
    INVALID(rmc_progress(node, -2));

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    say(pair.out, TAG_A, "after");
    OK(drained(job, pair.out));
    HEARS(job, &inbox, "before after");
    HOLDS(inbox.messages[1].seq == 1 && outcome.count == 0);
}
