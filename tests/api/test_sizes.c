/* Structs of other sizes than this library's, and options that are wrong. */
#include "api/fixture.h"

#include <assert.h>

#define ENDS_WITH(type, field)                                                                     \
    static_assert(offsetof(type, field) + sizeof(((type *)0)->field) == sizeof(type),              \
                  "a later field must not fall into the padding at the end of " #type)

/* NOLINTBEGIN(bugprone-sizeof-expression): some of the fields are pointers */
ENDS_WITH(rmc_node_opts_t, error);
ENDS_WITH(rmc_channel_opts_t, error);
ENDS_WITH(rmc_collective_opts_t, error);
ENDS_WITH(rmc_file_send_opts_t, error);
ENDS_WITH(rmc_file_accept_opts_t, error);
ENDS_WITH(rmc_state_ops_t, arg);
ENDS_WITH(rmc_extension_t, destroy);
ENDS_WITH(rmc_type_def_t, print);
/* NOLINTEND(bugprone-sizeof-expression) */
static_assert(sizeof(rmc_counters_t) <= sizeof(((rmc_channel_stats_t *)0)->counters_room), "");
static_assert(sizeof(rmc_stats_t) <= sizeof(((rmc_snapshot_t *)0)->stats_room), "");

static char logged[512];

static void note_line(rmc_log_level_t level, const char *text, void *arg)
{
    (void)arg;
    if (level == RMC_LOG_ERROR)
        snprintf(logged, sizeof logged, "%s", text);
}

static rmc_node_t *start_logging(rmc_job_t *job)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.on_log = note_line;
    return start_with(job, 0, opts);
}

RMC_JOB_BASIC_TEST(sizes, options_of_an_earlier_release_get_the_later_defaults, 1)
{
    size_t size = offsetof(rmc_channel_opts_t, observer);
    rmc_channel_opts_t *opts = malloc(size);
    rmc_node_t *node = start_configured(job, 0, "{\"channels\": {\"news\": {\"replay\": true}}}");
    rmc_channel_t *channel;

    rmc_channel_opts_init(opts, size);
    EQUAL(rmc_channel_open_agreed(node, "news", RMC_RECV, opts, NULL, &channel), RMC_EINVAL);
    OK(rmc_channel_open(node, "news", RMC_RECV, opts, &channel));
    free(opts);
}

RMC_JOB_BASIC_TEST(sizes, options_that_are_unset_or_of_a_later_release_are_refused, 1)
{
    rmc_node_t *node = start_logging(job);
    rmc_channel_t *channel;
    struct {
        rmc_channel_opts_t opts;
        uint64_t later;
    } newer;

    rmc_channel_opts_init(&newer.opts, sizeof newer);
    EQUAL(rmc_channel_open(node, "news", RMC_RECV, &newer.opts, &channel), RMC_EINVAL);
    RMC_JOB_UNTIL(job, strstr(logged, "newer than this library") != NULL);
    EQUAL(rmc_barrier(node, "all", &(rmc_collective_opts_t){0}, NULL, PATIENCE), RMC_EINVAL);
    RMC_JOB_UNTIL(job, strstr(logged, "struct_size is not set") != NULL);
    EQUAL(rmc_node_create(&(rmc_node_opts_t){0}, &node), RMC_EINVAL);
}

RMC_JOB_BASIC_TEST(sizes, results_are_written_in_the_callers_size, 2)
{
    enum { SHORT = offsetof(rmc_member_t, view), LONG = sizeof(rmc_member_t) + 16 };
    uint64_t words[2 * LONG / 8 + 1];
    uint8_t *bytes = (uint8_t *)words;

    start_rest(job);
    next_event(job, 0, RMC_EVENT_JOINED);
    memset(words, 0xee, sizeof words);
    EQUAL(rmc_node_members_sized(job->nodes[0], (rmc_member_t *)words, 2, SHORT), 2);
    EQUAL(((rmc_member_t *)&words[SHORT / 8])->name.rank, 1);
    EQUAL(bytes[2 * (size_t)SHORT], 0xee);
    EQUAL(rmc_node_members_sized(job->nodes[0], (rmc_member_t *)words, 2, LONG), 2);
    EQUAL(((rmc_member_t *)&words[LONG / 8])->name.rank, 1);
    EQUAL(bytes[LONG - 1], 0);

    memset(words, 0xee, sizeof words);
    OK(rmc_channel_query_sized(rmc_channel_direct(job->nodes[0]), (rmc_channel_info_t *)words, 16));
    SAME_TEXT(((rmc_channel_info_t *)words)->name, "DIRECT");
    EQUAL(bytes[16], 0xee);
}

static rmc_error_t error;

static const char *refusal(rmc_node_t *node, unsigned direction, rmc_channel_opts_t *opts)
{
    rmc_channel_t *channel;

    opts->error = &error;
    EQUAL(rmc_channel_open(node, "news", direction, opts, &channel), RMC_EINVAL);
    return error.text;
}

RMC_JOB_BASIC_TEST(options, a_wrong_option_is_named, 2)
{
    rmc_node_t *node = start_logging(job);
    rmc_collective_opts_t collective = RMC_COLLECTIVE_OPTS_INIT;

    SAME_TEXT(refusal(node, RMC_XMIT, OPTS(.log_size = SMALL_LOG, .history_size = SMALL_LOG)),
              "channel \"news\": history_size is more than a quarter of log_size");
    HOLDS(strstr(refusal(node, RMC_XMIT, OPTS(.log_size = 100000)), "log_size is not a power"));
    HOLDS(strstr(refusal(node, RMC_XMIT, OPTS(.number = 9)), "number is reserved"));
    HOLDS(strstr(refusal(node, RMC_XMIT, OPTS(.expect = &(uint32_t){2}, .expect_count = 1)),
                 "expect has a rank"));
    HOLDS(strstr(refusal(node, 0, OPTS(.number = 0)), "the direction"));

    collective.ranks = &(uint32_t){1};
    collective.rank_count = 1;
    collective.error = &error;
    EQUAL(rmc_barrier(node, "others", &collective, NULL, PATIENCE), RMC_EINVAL);
    HOLDS(strstr(error.text, "is not among the ranks"));
    rmc_job_step(job);
    SAME_TEXT(logged, "");
}

RMC_JOB_BASIC_TEST(options, false_overrides_the_config_and_unset_does_not, 1)
{
    rmc_node_t *node =
        start_configured(job, 0, "{\"channel_defaults\": {\"self_delivery\": true}}");
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    rmc_channel_t *hearing = open_on(node, "hearing", RMC_BIDIR, &opts);
    opts.self_delivery = false;
    rmc_channel_t *deaf = open_on(node, "deaf", RMC_BIDIR, &opts);
    await_receivers(job, hearing, 1);
    RMC_JOB_UNTIL(job, query(deaf).ready);
    EQUAL(query(deaf).receivers, 0);
}
