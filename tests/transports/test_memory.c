/* Rings follow the backlog on real transports. */
#include "transports/traffic.h"

#include <stdio.h>

static rmc_stats_t stats_of(rmc_node_t *node)
{
    rmc_stats_t stats;

    cr_assert_eq(rmc_node_stats(node, &stats, sizeof stats), 0);
    return stats;
}

static unsigned count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned lines = 0;

    cr_assert_not_null(maps);
    for (int c; (c = fgetc(maps)) != EOF;)
        lines += c == '\n';
    fclose(maps);
    return lines;
}

static void count(const rmc_message_t *message, void *counter)
{
    (void)message;
    ++*(unsigned *)counter;
}

RMC_JOB_BASIC_TEST(memory, small_streams_take_a_page_each_and_no_mappings_of_their_own, 2)
{
    enum { CHANNELS = 1000, ROUNDS = 10 };
    static rmc_channel_t *channels[CHANNELS];
    rmc_node_t *sender = rmc_job_start(job, 0, NULL), *receiver = rmc_job_start(job, 1, NULL);
    unsigned before = count_mappings(), received = 0;

    cr_assert_eq(rmc_subscribe(rmc_channel_any(receiver), RMC_TAG_WILDCARD, 0, count, &received),
                 0);
    for (uint32_t i = 0; i < CHANNELS; i++) {
        cr_assert_eq(
            rmc_channel_open_number(receiver, RMC_CHANNEL_FIRST + i, RMC_RECV, NULL, &channels[i]),
            0);
        cr_assert_eq(
            rmc_channel_open_number(sender, RMC_CHANNEL_FIRST + i, RMC_XMIT, NULL, &channels[i]),
            0);
    }
    for (uint32_t i = 0; i < CHANNELS; i++)
        RMC_JOB_UNTIL(job, rmc_channel_wait(channels[i], 1, 0) == 0);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        for (uint32_t i = 0; i < CHANNELS; i++)
            cr_assert_eq(rmc_send(channels[i], RMC_TAG_FIRST, &round, sizeof round, 0), 0);
        RMC_JOB_UNTIL(job, received == round * CHANNELS);
    }

    cr_assert_leq(stats_of(sender).ring_bytes, CHANNELS * 4096UL);
    cr_assert_leq(stats_of(receiver).ring_bytes, CHANNELS * 4096UL);
    cr_assert_lt(count_mappings(), before + CHANNELS / 4);
    cr_assert_eq(stats_of(sender).datagrams_bundled > 0, job->transport.networked);
}

static size_t datagram_size(uint64_t seq)
{
    return 1000 + seq % 7;
}

RMC_JOB_BASIC_TEST(memory, a_receiver_with_a_small_budget_holds_its_sender_back, 2)
{
    enum { MESSAGES = 3000 };
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    source_t source;
    sink_t sink;

    opts.config_json = "{\"stream_memory\": \"256 KiB\"}";
    rmc_node_t *receiver = rmc_job_start(job, 1, &opts);
    traffic_listen(&sink, receiver, datagram_size);
    traffic_open(job, &source, rmc_job_start(job, 0, NULL), datagram_size, 1);

    cr_assert_eq(rmc_channel_pause(sink.channel), 0);
    cr_assert(traffic_offer(&source, MESSAGES), "the sender has a budget of its own");
    RMC_JOB_UNTIL(job, !job->transport.networked || stats_of(receiver).ring_bytes >= 64 << 10);
    cr_assert_eq(rmc_channel_resume(sink.channel), 0);
    while (sink.next[0] < MESSAGES) {
        uint64_t next = sink.next[0];
        RMC_JOB_UNTIL(job, sink.next[0] > next);
        cr_assert_leq(stats_of(receiver).ring_bytes, 256 << 10);
    }
    traffic_complete(job, &source, MESSAGES);
}
