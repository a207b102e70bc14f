/* Opening, naming, finding and closing channels. */
#include "api/fixture.h"

static inbox_t inbox;

static int try_open(rmc_node_t *node, const char *name, unsigned direction, uint32_t number)
{
    rmc_channel_t *channel;
    return rmc_channel_open(node, name, direction, OPTS(.number = number), &channel);
}

RMC_JOB_BASIC_TEST(channels, a_name_and_its_number_are_one_channel, 2)
{
    rmc_channel_t *in;
    start_rest(job);
    rmc_channel_t *out = open_on(job->nodes[0], "orders", RMC_XMIT, OPTS(.number = 42));
    OK(rmc_channel_open_number(job->nodes[1], 42, RMC_RECV, NULL, &in));
    OK(rmc_subscribe(in, TAG_A, 0, keep, &inbox));
    await_receivers(job, out, 1);
    say(out, TAG_A, "buy");
    HEARS(job, &inbox, "buy");

    SAME_TEXT(rmc_channel_name(in), "42");
    EQUAL(rmc_channel_find(job->nodes[0], "orders"), out);
    EQUAL(rmc_channel_find(job->nodes[0], "42"), out);
    EQUAL(rmc_channel_find_number(job->nodes[0], 42), out);
    EQUAL(rmc_channel_find(job->nodes[0], "Orders"), NULL);
    EQUAL(rmc_channel_find_number(job->nodes[0], RMC_CHANNEL_UNNUMBERED), NULL);
}

RMC_JOB_BASIC_TEST(channels, query_and_list_show_what_is_open, 2)
{
    pair_t news = connect_pair(job, OPTS(.number = 11));
    rmc_channel_t *other = open_on(job->nodes[0], "other", RMC_BIDIR, NULL);
    OK(rmc_subscribe(news.in, TAG_A, 0, keep, &inbox));
    say(news.out, TAG_A, "one two");
    HEARS(job, &inbox, "one two");

    rmc_channel_info_t info = query(news.out);
    EQUAL(info.node, job->nodes[0]);
    SAME_TEXT(info.name, "news");
    EQUAL(info.number, 11);
    EQUAL(info.direction, RMC_XMIT);
    EQUAL(info.next_seq, 2);
    EQUAL(query(news.in).senders, 1);

    rmc_channel_t *list[2] = {NULL, NULL};
    EQUAL(rmc_channel_list(job->nodes[0], list, 1), 2);
    HOLDS(list[0] == news.out && list[1] == NULL);
    OK(drained(job, news.out));
    OK(rmc_channel_close(news.out, 0));
    EQUAL(rmc_channel_list(job->nodes[0], list, 2), 1);
    EQUAL(list[0], other);
    RMC_JOB_UNTIL(job, query(news.in).senders == 0);
}

RMC_JOB_BASIC_TEST(channels, directions_are_enforced_and_can_be_added, 2)
{
    pair_t news = connect_pair(job, NULL);
    EQUAL(rmc_send(news.in, TAG_A, "x", 1, 0), RMC_EDIRECTION);
    EQUAL(rmc_subscribe(news.out, TAG_A, 0, keep, &inbox), RMC_EDIRECTION);
    EQUAL(try_open(job->nodes[0], "news", RMC_BIDIR, 0), RMC_EEXIST);

    EQUAL(open_on(job->nodes[0], "news", RMC_RECV, NULL), news.out);
    EQUAL(open_on(job->nodes[1], "news", RMC_XMIT, NULL), news.in);
    EQUAL(query(news.out).direction, RMC_BIDIR);
    OK(rmc_subscribe(news.out, TAG_A, 0, keep, &inbox));
    await_receivers(job, news.in, 1);
    say(news.in, TAG_A, "back");
    HEARS(job, &inbox, "back");

    OK(rmc_channel_close(news.out, 0));
    EQUAL(rmc_channel_find(job->nodes[0], "news"), news.out);
    OK(rmc_channel_close(news.out, 0));
    EQUAL(rmc_channel_find(job->nodes[0], "news"), NULL);
}

RMC_JOB_BASIC_TEST(channels, the_well_known_channels_and_tags_carry_messages, 2)
{
    static const struct {
        const char *name;
        uint32_t number;
    } known[] = {{"SYSTEM", RMC_CHANNEL_SYSTEM},
                 {"PUBLIC", RMC_CHANNEL_PUBLIC},
                 {"DATA_SERVER", RMC_CHANNEL_DATA_SERVER},
                 {"ERROR", RMC_CHANNEL_ERROR},
                 {"HEARTBEAT", RMC_CHANNEL_HEARTBEAT}};

    start_rest(job);
    EQUAL(rmc_channel_list(job->nodes[0], NULL, 0), 0);
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        rmc_channel_t *in;
        rmc_channel_t *out = open_on(job->nodes[0], known[i].name, RMC_XMIT, NULL);
        OK(rmc_channel_open_number(job->nodes[1], known[i].number, RMC_RECV, NULL, &in));
        EQUAL(query(out).number, known[i].number);
        SAME_TEXT(rmc_channel_name(in), known[i].name);
        await_receivers(job, out, 1);
        for (rmc_tag_t tag = RMC_TAG_BOOTSTRAP; tag <= RMC_TAG_TERMINATE; tag++) {
            say(out, tag, rmc_tag_name(tag));
            SAME_TEXT(take_word(in, tag), rmc_tag_name(tag));
        }
    }
    SAME_TEXT(rmc_tag_name(RMC_TAG_HEARTBEAT), "HEARTBEAT");
    EQUAL(rmc_tag_name(RMC_TAG_FIRST), NULL);
    SAME_TEXT(rmc_channel_name(rmc_channel_any(job->nodes[0])), "WILDCARD");
    SAME_TEXT(rmc_channel_name(rmc_channel_direct(job->nodes[0])), "DIRECT");
    SAME_TEXT(rmc_channel_name(NULL), "INVALID");
}

RMC_JOB_BASIC_TEST(channels, group_aliases_come_from_the_config_or_from_open, 2)
{
    rmc_node_t *worker = start_configured(job, 1, "{\"group\": {\"input\": 20, \"output\": 21}}");
    rmc_node_t *master = start(job, 0);
    rmc_channel_t *in = open_on(worker, "INPUT", RMC_RECV, NULL);
    rmc_channel_t *out = open_on(master, "20", RMC_XMIT | RMC_GROUP_OUTPUT, NULL);

    EQUAL(query(in).number, 20);
    EQUAL(query(open_on(worker, "OUTPUT", RMC_XMIT, NULL)).number, 21);
    EQUAL(rmc_channel_find(worker, "INPUT"), in);
    EQUAL(rmc_channel_find(master, "OUTPUT"), out);
    EQUAL(try_open(master, "second", RMC_XMIT | RMC_GROUP_OUTPUT, 0), RMC_EEXIST);
    await_receivers(job, out, 1);
    say(rmc_channel_find(master, "OUTPUT"), TAG_A, "work");
    SAME_TEXT(take_word(in, TAG_A), "work");

    /* An alias is one more name for the handle, so a receive is cancelled by either. */
    OK(rmc_subscribe(rmc_channel_find(worker, "INPUT"), TAG_B, 0, keep, &inbox));
    OK(rmc_cancel(rmc_channel_find_number(worker, 20), TAG_B));
}

RMC_JOB_BASIC_TEST(channels, an_unset_or_closed_alias_stands_for_nothing, 1)
{
    rmc_node_t *node = start(job, 0);
    rmc_message_t *message = NULL;

    EQUAL(try_open(node, "INPUT", RMC_RECV, 0), RMC_ENOENT);
    rmc_channel_t *both = open_on(node, "a", RMC_BIDIR | RMC_GROUP_INPUT | RMC_GROUP_OUTPUT, NULL);
    EQUAL(rmc_channel_find(node, "INPUT"), both);
    OK(rmc_channel_close(both, 0));
    EQUAL(rmc_recv(rmc_channel_find(node, "INPUT"), TAG_A, NULL, &message, 0), RMC_EINVAL);
    EQUAL(rmc_send(rmc_channel_find(node, "OUTPUT"), TAG_A, "x", 1, 0), RMC_EINVAL);
    OK(try_open(node, "b", RMC_RECV | RMC_GROUP_INPUT, 0));
}

RMC_JOB_BASIC_TEST(channels, clashing_and_reserved_numbers_are_refused, 1)
{
    rmc_node_t *node = start_configured(job, 0, "{\"channels\": {\"declared\": {\"number\": 30}}}");

    OK(try_open(node, "a", RMC_XMIT, 20));
    EQUAL(try_open(node, "b", RMC_XMIT, 20), RMC_EEXIST);
    EQUAL(try_open(node, "a", RMC_RECV, 21), RMC_EEXIST);
    EQUAL(try_open(node, "b", RMC_XMIT, 30), RMC_EEXIST);
    EQUAL(try_open(node, "declared", RMC_XMIT, 31), RMC_EEXIST);
    EQUAL(try_open(node, "SYSTEM", RMC_XMIT, 32), RMC_EEXIST);
    for (uint32_t number = 1; number < RMC_CHANNEL_FIRST; number++) {
        bool known = number >= RMC_CHANNEL_SYSTEM && number <= RMC_CHANNEL_HEARTBEAT;
        EQUAL(try_open(node, "b", RMC_RECV | RMC_GROUP_INPUT, number),
              known ? RMC_EEXIST : RMC_EINVAL);
    }
    EQUAL(rmc_channel_list(node, NULL, 0), 1);
}

RMC_JOB_BASIC_TEST(channels, a_clash_between_nodes_is_an_error_on_both, 2)
{
    start_rest(job);
    rmc_channel_t *out = open_on(job->nodes[0], "apples", RMC_XMIT, OPTS(.number = 20));
    rmc_channel_t *in = open_on(job->nodes[1], "pears", RMC_RECV, OPTS(.number = 20));

    for (int slot = 0; slot < 2; slot++) {
        const rmc_event_t *error = next_event(job, slot, RMC_EVENT_ERROR);
        EQUAL(error->status, RMC_EEXIST);
        EQUAL(error->channel, slot == 0 ? out : in);
        EQUAL(error->peer.rank, 1 - slot);
    }
    say(out, TAG_A, "lost");
    EQUAL(drained(job, out), RMC_ENORECEIVERS);
}

RMC_JOB_BASIC_TEST(channels, a_declared_channel_takes_its_settings_from_the_config, 1)
{
    void *data;
    rmc_channel_t *channel;
    rmc_node_t *node = start_configured(job, 0,
                                        "{\"channels\": {\"echo\": {\"number\": 12, "
                                        "\"self_delivery\": true, \"log_size\": 16384}}}");

    OK(rmc_channel_open_number(node, 12, RMC_BIDIR, NULL, &channel));
    SAME_TEXT(rmc_channel_name(channel), "echo");
    EQUAL(rmc_reserve(channel, SMALL_LOG, &data, 0), RMC_EMSGSIZE);
    say(channel, TAG_A, "hello");
    SAME_TEXT(take_word(channel, TAG_A), "hello");
}

RMC_JOB_BASIC_TEST(channels, closing_cancels_receives_and_reopening_starts_afresh, 2)
{
    static inbox_t second;
    pair_t news = connect_pair(job, NULL);
    OK(rmc_subscribe(news.in, TAG_A, 0, keep, &inbox));
    say(news.out, TAG_A, "old");
    OK(drained(job, news.out));
    OK(rmc_channel_close(news.in, 0));
    await_receivers(job, news.out, 0);
    OK(rmc_channel_close(news.out, 0));

    news = connect_pair(job, NULL);
    OK(rmc_subscribe(news.in, TAG_A, 0, keep, &second));
    say(news.out, TAG_A, "new");
    HEARS(job, &second, "new");
    HEARS(job, &inbox, "old");
    EQUAL(second.messages[0].flags, RMC_MESSAGE_RESTART);
}

RMC_JOB_BASIC_TEST(channels, other_jobs_are_not_heard, 3)
{
    char config[64];
    snprintf(config, sizeof config, "{\"job\": \"other-%s\"}", job->name);
    job->slots = 2; /* the third host is no part of the job */
    pair_t system = connect_named(job, "SYSTEM", NULL);
    job->slots = 3;
    rmc_channel_t *stranger = open_on(start_configured(job, 2, config), "SYSTEM", RMC_BIDIR, NULL);

    OK(rmc_subscribe(system.in, TAG_A, 0, keep, &inbox));
    say(stranger, TAG_A, "theirs");
    let_traffic_pass(job);
    say(system.out, TAG_A, "ours");
    OK(drained(job, system.out));
    HEARS(job, &inbox, "ours");
    EQUAL(rmc_node_members(job->nodes[2], NULL, 0), 1);
}

enum { MANY_CHANNELS = 2000, TAGS_EACH = 5 };

typedef struct address {
    rmc_channel_t *channel;
    rmc_tag_t tag;
    int hits;
} address_t;

static size_t total_hits;

static void hit(const rmc_message_t *message, void *arg)
{
    address_t *address = arg;

    HOLDS(message->channel == address->channel && message->tag == address->tag);
    EQUAL(++address->hits, 1);
    total_hits++;
}

RMC_JOB_BASIC_TEST(channels, thousands_of_channels_and_tags_each_find_their_receive, 2)
{
    static address_t addresses[MANY_CHANNELS][TAGS_EACH];
    static rmc_channel_t *outs[MANY_CHANNELS];
    const rmc_channel_opts_t *opts = OPTS(.log_size = SMALL_LOG);

    start_rest(job);
    for (uint32_t c = 0; c < MANY_CHANNELS; c++) {
        rmc_channel_t *in;
        OK(rmc_channel_open_number(job->nodes[0], RMC_CHANNEL_FIRST + c, RMC_XMIT, opts, &outs[c]));
        OK(rmc_channel_open_number(job->nodes[1], RMC_CHANNEL_FIRST + c, RMC_RECV, opts, &in));
        for (uint32_t t = 0; t < TAGS_EACH; t++) {
            addresses[c][t] = (address_t){.channel = in, .tag = TAG_A + c * TAGS_EACH + t};
            OK(rmc_subscribe(in, addresses[c][t].tag, 0, hit, &addresses[c][t]));
        }
    }
    for (uint32_t c = 0; c < MANY_CHANNELS; c++) {
        await_receivers(job, outs[c], 1);
        for (uint32_t t = 0; t < TAGS_EACH; t++)
            say(outs[c], addresses[c][t].tag, "x");
    }
    RMC_JOB_UNTIL(job, total_hits == MANY_CHANNELS * TAGS_EACH);
    EQUAL(rmc_channel_list(job->nodes[1], NULL, 0), MANY_CHANNELS);
    OK(rmc_job_close(job, 0, PATIENCE));
}

RMC_JOB_BASIC_TEST(channels, the_limit_on_channels_counts_open_ones, 1)
{
    rmc_node_t *node = start_configured(job, 0, "{\"max_channels\": 1}");
    rmc_channel_t *first = open_on(node, "a", RMC_RECV, NULL);

    EQUAL(try_open(node, "b", RMC_RECV, 0), RMC_ELIMIT);
    OK(rmc_channel_close(first, 0));
    OK(try_open(node, "b", RMC_RECV, 0));
}
