/* What only a provider that pins memory, and caches its registrations, can get wrong. */
#include "transports/fabric/queue_pair.h"
#include "transports/traffic.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define VERBS_TEST(name) RMC_JOB_TEST_OVER(RMC_JOB_FABRIC, verbs, name, 2)

/* A stream gives its pages back after two sweeps without a message. */
#define IDLE_MS 5000

static source_t source;
static sink_t sink;

/* With their headers, a short and a long message fill 64 KiB. So each lap of the log puts messages
 * where the last did, and old pages would hold well-formed ones. */
static size_t paired_size(uint64_t seq)
{
    return seq % 2 == 0 ? 56 : 65464;
}

enum { LAP_MESSAGES = 128 };

static void stay_idle(rmc_job_t *job)
{
    for (uint64_t until_ms = rmc_job_now_ms() + IDLE_MS; rmc_job_now_ms() < until_ms;)
        rmc_job_step(job);
}

static uint64_t bytes_pulled(rmc_node_t *node)
{
    rmc_stats_t stats;

    cr_assert_eq(rmc_node_stats(node, &stats, sizeof stats), 0);
    return stats.bytes_pulled;
}

static void start_receiver(rmc_job_t *job)
{
    traffic_listen(&sink, rmc_job_start(job, 1, NULL), paired_size);
    sink.next[0] = source.sent;
    RMC_JOB_UNTIL(job, rmc_channel_wait(source.channel, 1, 0) == 0);
}

static void start_pair(rmc_job_t *job)
{
    traffic_listen(&sink, rmc_job_start(job, 1, NULL), paired_size);
    traffic_open(job, &source, rmc_job_start(job, 0, NULL), paired_size, 1);
}

static void pull_messages(rmc_job_t *job, uint64_t count)
{
    uint64_t before = bytes_pulled(job->nodes[1]);

    traffic_complete(job, &source, source.sent + count);
    cr_assert_eq(sink.next[0], source.sent);
    cr_assert_gt(bytes_pulled(job->nodes[1]), before);
}

static void close_receiver(rmc_job_t *job)
{
    cr_assert_eq(rmc_job_close(job, 1, RMC_JOB_PATIENCE_MS), 0);
    RMC_JOB_UNTIL(job, *traffic_transport(job->nodes[0], 1) == '\0');
}

VERBS_TEST(long_message_arrives_after_an_idle_time)
{
    start_pair(job);
    pull_messages(job, 2);
    stay_idle(job);
    pull_messages(job, 2);
}

VERBS_TEST(receiver_that_joins_after_an_idle_time_gets_no_old_message)
{
    start_pair(job);
    pull_messages(job, LAP_MESSAGES);
    close_receiver(job);
    stay_idle(job);
    start_receiver(job);

    /* The short message goes by itself, so that the read starts at the long one. */
    traffic_complete(job, &source, source.sent + 1);
    pull_messages(job, 1);
}

/* CLOSES says how often. This test has no timeout of its own, as each wait has one. */
static void close_with_unread_packets(rmc_job_t *job)
{
    const char *wanted = getenv("CLOSES");
    long closes = wanted != NULL ? strtol(wanted, NULL, 10) : 10;

    start_pair(job);
    for (long i = 0; i < closes; i++) {
        pull_messages(job, 2);
        traffic_offer(&source, source.sent + 8);
        close_receiver(job);
        /* This reports the messages that the receiver left behind, if any. */
        RMC_JOB_UNTIL(job, rmc_channel_drain(source.channel, 0) != RMC_EAGAIN);
        start_receiver(job);
    }
}

Test(verbs, nodes_close_with_unread_packets)
{
    const char *json = "{\"transports\": [\"fabric\"], \"security\": \"none\"}";
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, json}, 2, close_with_unread_packets);
}

/* The error state */

#define FABRIC_WITH_AND_WITHOUT_KEY(X, ...)                                                        \
    RMC_JOB_FABRIC(X, __VA_ARGS__)                                                                 \
    X(sealed, "fabric", true, "{\"transports\": [\"fabric\"]}", __VA_ARGS__)

RMC_JOB_TEST_OVER(FABRIC_WITH_AND_WITHOUT_KEY, verbs, queue_pair_in_the_error_state_loses_nothing,
                  2)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = "{\"standby\": false}";
    traffic_listen(&sink, rmc_job_start(job, 1, &opts), paired_size);
    traffic_open(job, &source, rmc_job_start(job, 0, &opts), paired_size, 1);
    pull_messages(job, 2);

    for (int round = 0; round < 5; round++) {
        uint64_t first = source.sent;

        /* The second lap does not fit the log, so part of the stream is always still to come. */
        RMC_JOB_UNTIL(job,
                      (traffic_offer(&source, first + 2 * LAP_MESSAGES), sink.next[0] > first));
        cr_assert_lt(sink.next[0], first + 2 * LAP_MESSAGES);
        queue_pair_force_error();
        pull_messages(job, first + 2 * LAP_MESSAGES - source.sent);
        cr_assert(queue_pair_is_connected());
    }
}

/* Revocation */

#define SETTINGS "{\"dead_after\": \"4s\"}"

static void note_end(const rmc_access_t *access, void *ended)
{
    (void)access;
    *(bool *)ended = true;
}

/* Whether the put succeeds is for the region's owner to judge. */
static void put_text(rmc_node_t *node, const rmc_handle_t *to, const char *text)
{
    bool ended = false;

    if (rmc_put(node, to, 0, text, strlen(text) + 1, 0, note_end, &ended, RMC_JOB_PATIENCE_MS) != 0)
        return;
    while (!ended && rmc_progress(node, 100) >= 0)
        continue;
}

/* In a process of its own, which can be stopped. */
static int put_before_and_after_a_stop(const rmc_job_t *job)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node;
    rmc_channel_t *channel;
    rmc_message_t *message = NULL;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    opts.rank = 1;
    opts.config_json = rmc_job_config(job, SETTINGS);
    int rc = rmc_node_create(&opts, &node);
    if (rc == 0)
        rc = rmc_channel_open(node, "handles", RMC_RECV, NULL, &channel);
    if (rc == 0)
        rc = rmc_recv(channel, RMC_TAG_FIRST, NULL, &message, RMC_JOB_PATIENCE_MS);
    if (rc != 0) {
        fprintf(stderr, "the peer got no handle: %s\n", rmc_strerror(rc));
        return 1;
    }
    /* Once the peer has the region's key, puts go by RDMA. */
    for (int i = 0; i < 5; i++)
        put_text(node, message->data, "before");
    raise(SIGSTOP);
    put_text(node, message->data, "after");
    return 0;
}

VERBS_TEST(peer_that_was_declared_failed_cannot_write_to_a_revoked_region)
{
    static char memory[4096];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_region_t *region;
    rmc_channel_t *channel;
    int status;

    pid_t peer = fork();
    if (peer == 0)
        _exit(put_before_and_after_a_stop(job));
    cr_assert_gt(peer, 0);

    opts.config_json = SETTINGS;
    rmc_node_t *node = rmc_job_start(job, 0, &opts);
    cr_assert_eq(
        rmc_region_expose(node, memory, sizeof memory, RMC_READ | RMC_WRITE, NULL, NULL, &region),
        0);
    rmc_handle_t handle = rmc_region_handle(region);
    cr_assert_eq(rmc_channel_open(node, "handles", RMC_XMIT, NULL, &channel), 0);
    cr_assert_eq(rmc_channel_wait(channel, 1, RMC_JOB_PATIENCE_MS), 0);
    cr_assert_eq(rmc_send(channel, RMC_TAG_FIRST, &handle, sizeof handle, RMC_JOB_PATIENCE_MS), 0);
    RMC_JOB_UNTIL(job, waitpid(peer, &status, WNOHANG | WUNTRACED) == peer);
    cr_assert(WIFSTOPPED(status), "the peer ended, with the wait status %#x", status);
    cr_assert_str_eq(memory, "before");

    cr_assert_eq(rmc_region_revoke(region, RMC_JOB_PATIENCE_MS), 0);
    strcpy(memory, "the owner's");
    cr_assert_eq(kill(peer, SIGCONT), 0);
    RMC_JOB_UNTIL(job, waitpid(peer, &status, WNOHANG) == peer);
    cr_assert_eq(status, 0);
    cr_assert_str_eq(memory, "the owner's");
}
