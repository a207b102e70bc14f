#include "traffic.h"

#include <stdlib.h>

static source_t sources[4];
static sink_t sinks[4];

/* Around every power of two, where a transport changes its method, and larger than the log. */
static size_t edge_size(uint64_t seq)
{
    size_t power = (size_t)64 << (seq / 12);
    return power > TRAFFIC_SIZE_MAX ? TRAFFIC_SIZE_MAX : power + 24 - 8 * (seq % 12) + seq % 3;
}

static size_t tiny_size(uint64_t seq)
{
    return seq % 33;
}

static void link_pair(rmc_job_t *job, size_fn size_of)
{
    traffic_listen(&sinks[1], rmc_job_start(job, 1, NULL), size_of);
    traffic_open(job, &sources[0], rmc_job_start(job, 0, NULL), size_of, 1);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), job->transport.name);
}

RMC_JOB_TEST(streams, lone_messages_of_every_size_arrive_whole, 2)
{
    link_pair(job, edge_size);
    for (uint64_t seq = 0; seq == 0 || edge_size(seq - 1) < TRAFFIC_SIZE_MAX; seq++) {
        RMC_JOB_UNTIL(job, traffic_offer(&sources[0], seq + 1));
        RMC_JOB_UNTIL(job, sinks[1].next[0] == seq + 1);
    }
    traffic_complete(job, &sources[0], 0);
}

RMC_JOB_TEST(streams, a_burst_arrives_once_and_in_order, 2)
{
    link_pair(job, tiny_size);
    traffic_complete(job, &sources[0], 300000);
    cr_assert_eq(sinks[1].next[0], 300000);
}

RMC_JOB_TEST(streams, all_send_to_all_at_once, 4)
{
    enum { COUNT = 2000 };

    for (int i = 0; i < job->slots; i++)
        traffic_listen(&sinks[i], rmc_job_start(job, i, NULL), traffic_mixed_size);
    for (int i = 0; i < job->slots; i++)
        traffic_open(job, &sources[i], job->nodes[i], traffic_mixed_size, job->size - 1);
    for (int i = 0; i < job->slots; i++)
        traffic_offer(&sources[i], COUNT);
    for (int i = 0; i < job->slots; i++)
        traffic_complete(job, &sources[i], COUNT);
    for (int i = 0; i < job->slots * job->slots; i++)
        cr_assert_eq(sinks[i / 4].next[i % 4], i / 4 == i % 4 ? 0 : COUNT);
}

RMC_JOB_TEST(streams, a_paused_receiver_holds_the_sender_and_loses_nothing, 2)
{
    enum { COUNT = 10000 };

    link_pair(job, traffic_mixed_size);
    cr_assert_eq(rmc_channel_pause(sinks[1].channel), 0);
    for (int turn = 0; turn < 200; turn++) {
        cr_assert_not(traffic_offer(&sources[0], COUNT));
        rmc_job_step(job);
    }
    cr_assert_eq(rmc_channel_resume(sinks[1].channel), 0);
    traffic_complete(job, &sources[0], COUNT);
    cr_assert_eq(sinks[1].next[0], COUNT);
}

RMC_JOB_TEST(streams, a_rank_that_starts_again_is_heard_again, 2)
{
    link_pair(job, traffic_mixed_size);
    for (int round = 0; round < 3; round++) {
        traffic_complete(job, &sources[0], 300);
        cr_assert_eq(sinks[1].next[0], 300);
        cr_assert_eq(rmc_job_close(job, 0, RMC_JOB_PATIENCE_MS), 0);
        RMC_JOB_UNTIL(job, *traffic_transport(job->nodes[1], 0) == '\0');
        sinks[1].next[0] = 0;
        traffic_open(job, &sources[0], rmc_job_start(job, 0, NULL), traffic_mixed_size, 1);
    }
}

#ifdef RMC_HAVE_FABRIC
static rmc_node_t *start_on_host(rmc_job_t *job, int slot, int host, const char *json)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    char *config = rmc_job_config(job, json);

    opts.rank = (uint32_t)slot;
    opts.config_json = config;
    rmc_lab_enter(job->lab, host);
    cr_assert_eq(rmc_node_create(&opts, &job->nodes[slot]), 0);
    rmc_lab_leave(job->lab);
    free(config);
    job->driven[slot] = true;
    return job->nodes[slot];
}

static void send_over_all_three(rmc_job_t *job)
{
    enum { COUNT = 5000 };
    static const char *const expected[] = {"self", "shm", "udp", "fabric"};
    rmc_node_t *sender = start_on_host(job, 0, 1, NULL);
    rmc_stats_t stats;

    traffic_listen(&sinks[1], start_on_host(job, 1, 1, NULL), traffic_mixed_size);
    traffic_listen(&sinks[2], start_on_host(job, 2, 2, "{\"transports\": [\"udp\"]}"),
                   traffic_mixed_size);
    traffic_listen(&sinks[3], start_on_host(job, 3, 3, NULL), traffic_mixed_size);
    traffic_open(job, &sources[0], sender, traffic_mixed_size, 3);
    traffic_complete(job, &sources[0], COUNT);

    for (uint32_t rank = 1; rank < 4; rank++) {
        cr_assert_str_eq(traffic_transport(sender, rank), expected[rank]);
        cr_assert_eq(sinks[rank].next[0], COUNT);
        cr_assert_eq(rmc_node_stats(job->nodes[rank], &stats, sizeof stats), 0);
        cr_assert_eq(stats.bytes_pulled > 0, rank == 3);
    }
}

Test(streams, one_channel_reaches_shm_udp_and_fabric, .timeout = 120)
{
    const char *json = "{\"transports\": [\"shm\", \"udp\", \"fabric\"], \"security\": \"none\"}";
    rmc_job_run(&(rmc_job_transport_t){"all", true, json}, 4, send_over_all_three);
}
#endif
