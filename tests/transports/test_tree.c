/* A job that is joined by a tree, on every network transport. */
#include "support/job.h"

#include <stdio.h>

#define RANKS 12
#define MESSAGES 3000U
#define WORDS 250U

/* Twelve endpoints of libfabric take the sanitizers too long. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define FABRIC(X, ...)
#else
#define FABRIC RMC_JOB_FABRIC
#endif

#define PLAIN(X, ...)                                                                              \
    X(udp, "udp", true, "{\"transports\": [\"udp\"], \"security\": \"none\"}", __VA_ARGS__)

#define NETWORKS(X, ...)                                                                           \
    PLAIN(X, __VA_ARGS__)                                                                          \
    X(copies, "udp", true, "{\"transports\": [\"udp\"], \"udp\": {\"multicast\": \"off\"}}",       \
      __VA_ARGS__)                                                                                 \
    X(sealed, "udp", true, "{\"transports\": [\"udp\"]}", __VA_ARGS__)                             \
    FABRIC(X, __VA_ARGS__)

static void check_message(const rmc_message_t *message, void *arg)
{
    const uint32_t *words = message->data;
    uint32_t *count = arg;

    cr_assert(message->size == WORDS * sizeof *words && words[0] == *count &&
              words[WORDS - 1] == ~*count);
    ++*count;
}

static bool send_next(rmc_channel_t *channel, uint32_t *sent)
{
    uint32_t words[WORDS] = {[0] = *sent, [WORDS - 1] = ~*sent};
    int rc = rmc_send(channel, RMC_TAG_FIRST, words, sizeof words, 0);

    cr_assert(rc == 0 || rc == RMC_EAGAIN, "%s", rmc_strerror(rc));
    *sent += rc == 0;
    return rc == 0;
}

static void start_all(rmc_job_t *job)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = "{\"topology\": \"tree\", \"channel_defaults\": {\"log_size\": 65536}}";
    for (int rank = 0; rank < RANKS; rank++)
        rmc_job_start(job, rank, &opts);
    for (int rank = 0; rank < RANKS; rank++)
        RMC_JOB_UNTIL(job, rmc_node_members(job->nodes[rank], NULL, 0) == RANKS);
}

static uint64_t datagrams_sent(rmc_node_t *node)
{
    rmc_stats_t stats;

    cr_assert_eq(rmc_node_stats(node, &stats, sizeof stats), 0);
    return stats.datagrams_sent;
}

static int find_relay(const rmc_job_t *job)
{
    for (int rank = 1; rank < RANKS; rank++) {
        if (job->nodes[rank] != NULL && datagrams_sent(job->nodes[rank]) > 0)
            return rank;
    }
    cr_assert_fail("no receiver has passed anything on");
    return 0;
}

RMC_JOB_TEST_OVER(NETWORKS, tree, relays_leave_mid_stream_and_nothing_is_lost, RANKS)
{
    uint32_t counts[RANKS] = {0};
    rmc_channel_t *channels[RANKS];
    uint32_t sent = 0;

    start_all(job);
    for (int rank = 0; rank < RANKS; rank++) {
        cr_assert_eq(rmc_channel_open(job->nodes[rank], "news", rank == 0 ? RMC_XMIT : RMC_RECV,
                                      NULL, &channels[rank]),
                     0);
        cr_assert(rank == 0 || rmc_subscribe(channels[rank], RMC_TAG_FIRST, 0, check_message,
                                             &counts[rank]) == 0);
    }
    RMC_JOB_UNTIL(job, rmc_channel_wait(channels[0], RANKS - 1, 0) == 0);

    for (int third = 0; third < 3; third++) {
        for (unsigned i = 0; i < MESSAGES / 3; i++)
            RMC_JOB_UNTIL(job, send_next(channels[0], &sent));
        if (third < 2)
            rmc_job_close(job, find_relay(job), 0);
    }
    for (int rank = 1; rank < RANKS; rank++)
        RMC_JOB_UNTIL(job, job->nodes[rank] == NULL || counts[rank] == MESSAGES);
}

static void note_access(const rmc_access_t *access, void *arg)
{
    cr_assert_eq(access->status, 0);
    ++*(unsigned *)arg;
}

static void count_message(const rmc_message_t *message, void *arg)
{
    cr_assert_eq(message->sender.rank, 0);
    ++*(unsigned *)arg;
}

/* A socket may join 20 groups. */
RMC_JOB_TEST_OVER(PLAIN, tree, more_channels_than_multicast_groups_all_work, RANKS)
{
    enum { CHANNELS = 40 };
    rmc_channel_t *senders[CHANNELS];
    unsigned count = 0;

    start_all(job);
    for (int i = 0; i < CHANNELS; i++) {
        char name[16];
        snprintf(name, sizeof name, "news%d", i);
        cr_assert_eq(rmc_channel_open(job->nodes[0], name, RMC_XMIT, NULL, &senders[i]), 0);
        for (int rank = 1; rank < RANKS; rank++) {
            rmc_channel_t *channel;
            cr_assert_eq(rmc_channel_open(job->nodes[rank], name, RMC_RECV, NULL, &channel), 0);
            cr_assert_eq(rmc_subscribe(channel, RMC_TAG_FIRST, 0, count_message, &count), 0);
        }
    }
    for (unsigned round = 1; round <= 2; round++) {
        for (int i = 0; i < CHANNELS; i++) {
            RMC_JOB_UNTIL(job, rmc_channel_wait(senders[i], RANKS - 1, 0) == 0);
            cr_assert_eq(rmc_send(senders[i], RMC_TAG_FIRST, "", 0, 0), 0);
        }
        RMC_JOB_UNTIL(job, count == round * CHANNELS * (RANKS - 1));
    }
    for (int i = 0; i < CHANNELS; i++)
        RMC_JOB_UNTIL(job, rmc_channel_drain(senders[i], 0) == 0);
}

RMC_JOB_TEST_OVER(NETWORKS, tree, any_member_can_be_written_to_and_read_from, RANKS)
{
    unsigned direct_messages = 0;
    unsigned accesses = 0;
    char secret[] = "no link yet";
    char copy[sizeof secret] = "";
    rmc_region_t *region;

    start_all(job);
    rmc_node_t *last = job->nodes[RANKS - 1];
    cr_assert_eq(rmc_region_expose(last, secret, sizeof secret, RMC_READ, NULL, NULL, &region), 0);
    rmc_handle_t handle = rmc_region_handle(region);
    for (uint32_t rank = 0; rank < RANKS - 1; rank++) {
        cr_assert_eq(
            rmc_get(job->nodes[rank], &handle, 0, copy, sizeof copy, 0, note_access, &accesses, 0),
            0);
        RMC_JOB_UNTIL(job, accesses == rank + 1);
        cr_assert_str_eq(copy, secret);
        copy[0] = '\0';
    }
    for (uint32_t rank = 1; rank < RANKS; rank++) {
        rmc_channel_t *inbox = rmc_channel_direct(job->nodes[rank]);
        cr_assert_eq(rmc_subscribe(inbox, RMC_TAG_FIRST, 0, count_message, &direct_messages), 0);
        cr_assert_eq(
            rmc_send_direct(job->nodes[0], &(rmc_name_t){.rank = rank}, RMC_TAG_FIRST, "", 0, 0),
            0);
    }
    RMC_JOB_UNTIL(job, direct_messages == RANKS - 1);
}
