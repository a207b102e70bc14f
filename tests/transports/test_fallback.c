/* A fabric that fails gives way to UDP, on libfabric's own providers. */
#include "traffic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef RMC_HAVE_FABRIC

#define BOTH "{\"transports\": [\"udp\", \"fabric\"], \"security\": \"none\"}"
#define BOTH_SEALED "{\"transports\": [\"udp\", \"fabric\"]}"

typedef struct heard {
    unsigned failures, recoveries, errors;
    char text[800]; /* of the last failure or error */
} heard_t;

static heard_t heard[3];
static source_t source;
static sink_t sinks[3];

static void on_event(const rmc_event_t *event, void *arg)
{
    heard_t *own = arg;

    cr_assert(event->kind != RMC_EVENT_LOSS && event->kind != RMC_EVENT_FAILED, "%s", event->text);
    if (event->kind != RMC_EVENT_NETWORK && event->kind != RMC_EVENT_ERROR)
        return;
    ++*(event->kind == RMC_EVENT_ERROR ? &own->errors
        : event->status != 0           ? &own->failures
                                       : &own->recoveries);
    if (event->status != 0)
        snprintf(own->text, sizeof own->text, "%s", event->text);
}

static rmc_node_t *start(rmc_job_t *job, int slot, const char *json)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.on_event = on_event;
    opts.arg = &heard[slot];
    opts.config_json = json;
    return rmc_job_start(job, slot, &opts);
}

static void start_all(rmc_job_t *job)
{
    for (int slot = 1; slot < job->slots; slot++)
        traffic_listen(&sinks[slot], start(job, slot, NULL), traffic_mixed_size);
    traffic_open(job, &source, start(job, 0, NULL), traffic_mixed_size, job->size - 1);
}

/* The providers that tests use run over TCP. */
static void drop_packets_longer_than(rmc_job_t *job, int slot, unsigned length)
{
    cr_assert_eq(rmc_lab_shell(job->lab, slot + 1,
                               "nft 'add table inet fabric; add chain inet fabric in { type filter "
                               "hook input priority 0; }; add rule inet fabric in meta l4proto tcp "
                               "meta length > %u drop'",
                               length),
                 0);
}

static void block_fabric(rmc_job_t *job, int slot)
{
    drop_packets_longer_than(job, slot, 0);
}

static void unblock_fabric(rmc_job_t *job, int slot)
{
    cr_assert_eq(rmc_lab_shell(job->lab, slot + 1, "nft delete table inet fabric"), 0);
}

static uint64_t bytes_pulled(rmc_node_t *node)
{
    rmc_stats_t stats;
    cr_assert_eq(rmc_node_stats(node, &stats, sizeof stats), 0);
    return stats.bytes_pulled;
}

static void block_one_peer_in_mid_stream(rmc_job_t *job)
{
    start_all(job);
    traffic_complete(job, &source, 1000);
    traffic_offer(&source, 4000);
    block_fabric(job, 2);
    traffic_complete(job, &source, 4000);
    cr_assert(sinks[1].next[0] == 4000 && sinks[2].next[0] == 4000);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), "fabric");
    cr_assert_str_eq(traffic_transport(job->nodes[0], 2), "udp");
    cr_assert(heard[0].failures == 1 && heard[0].recoveries == 0 && heard[1].failures == 0);
    cr_assert(strstr(heard[0].text, "rank 2 on ") && strstr(heard[0].text, ": the fabric"), "%s",
              heard[0].text);

    unblock_fabric(job, 2);
    RMC_JOB_UNTIL(job, heard[0].recoveries == 1 && heard[2].recoveries == 1);
    uint64_t before = bytes_pulled(job->nodes[2]);
    traffic_complete(job, &source, 6000);
    cr_assert_eq(sinks[2].next[0], 6000);
    cr_assert_gt(bytes_pulled(job->nodes[2]), before);
}

Test(fallback, blocked_peer_moves_to_udp_and_back, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, BOTH}, 3, block_one_peer_in_mid_stream);
}

Test(fallback, blocked_peer_moves_to_udp_and_back_with_a_key, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, BOTH_SEALED}, 3,
                block_one_peer_in_mid_stream);
}

static void block_a_provider_without_connections(rmc_job_t *job)
{
    start_all(job);
    traffic_complete(job, &source, 1000);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), "fabric");
    cr_assert_eq(bytes_pulled(job->nodes[1]), 0);
    traffic_offer(&source, 4000);
    block_fabric(job, 1);
    traffic_complete(job, &source, 4000);
    cr_assert_eq(sinks[1].next[0], 4000);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), "udp");
}

Test(fallback, provider_without_connections_posts_no_read_that_could_stick, .timeout = 120)
{
    const char *json = "{\"transports\": [\"udp\", \"fabric\"], \"security\": \"none\", "
                       "\"fabric\": {\"provider\": \"psm3\"}}";

    unsetenv("FI_PROVIDER");
    setenv("RMC_TEST_FABRIC", "psm3", 1);
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, json}, 2,
                block_a_provider_without_connections);
}

static void drop_long_packets(rmc_job_t *job)
{
    drop_packets_longer_than(job, 1, 1000);
    start_all(job);
    traffic_complete(job, &source, 1000);
    cr_assert_eq(sinks[1].next[0], 1000);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), "udp");
    cr_assert(heard[0].failures == 1 && heard[0].recoveries == 0);

    unblock_fabric(job, 1);
    RMC_JOB_UNTIL(job, heard[0].recoveries == 1 && heard[1].recoveries == 1);
    traffic_complete(job, &source, 2000);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), "fabric");
}

Test(fallback, fabric_that_drops_only_long_packets_gives_way_to_udp, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, BOTH}, 2, drop_long_packets);
}

static void block_from_the_start_without_udp(rmc_job_t *job)
{
    block_fabric(job, 1);
    start_all(job);
    traffic_offer(&source, 10);
    RMC_JOB_UNTIL(job, heard[0].errors > 0);
    cr_assert_not_null(strstr(heard[0].text, "\"udp\""), "%s", heard[0].text);
    cr_assert(sinks[1].next[0] == 0 && heard[0].recoveries == 0);

    unblock_fabric(job, 1);
    traffic_complete(job, &source, 10);
    RMC_JOB_UNTIL(job, heard[0].recoveries == 1);
    cr_assert_eq(heard[0].errors, 1);
}

Test(fallback, without_udp_an_error_names_the_cure_and_the_stream_waits, .timeout = 120)
{
    const char *json = "{\"transports\": [\"fabric\"], \"security\": \"none\"}";
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, json}, 2, block_from_the_start_without_udp);
}

static void start_with_a_missing_provider(rmc_job_t *job)
{
    traffic_listen(&sinks[1], start(job, 1, "{\"fabric\": {\"provider\": \"nonesuch\"}}"),
                   traffic_mixed_size);
    traffic_open(job, &source, start(job, 0, NULL), traffic_mixed_size, 1);
    traffic_complete(job, &source, 500);
    cr_assert_str_eq(traffic_transport(job->nodes[0], 1), "udp");
    cr_assert(heard[1].failures == 1 && heard[0].failures == 0);
    cr_assert_not_null(strstr(heard[1].text, "nonesuch"), "%s", heard[1].text);
}

Test(fallback, fabric_that_cannot_be_opened_gives_way_to_udp, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, BOTH}, 2, start_with_a_missing_provider);
}

static void on_access(const rmc_access_t *access, void *arg)
{
    cr_assert_eq(access->status, 0);
    ++*(unsigned *)arg;
}

static void put_while_the_fabric_fails(rmc_job_t *job)
{
    static char table[100000], text[sizeof table];
    rmc_node_t *writer = start(job, 0, NULL);
    rmc_region_t *region;
    rmc_stats_t stats = {0};
    unsigned done = 0;

    cr_assert_eq(
        rmc_region_expose(start(job, 1, NULL), table, sizeof table, RMC_WRITE, NULL, NULL, &region),
        0);
    rmc_handle_t handle = rmc_region_handle(region);
    RMC_JOB_UNTIL(job, *traffic_transport(writer, 1) != '\0');
    for (unsigned count = 1, last = 0; last == 0; count++) {
        if ((last = stats.accesses_by_rdma > 0))
            block_fabric(job, 1);
        memset(text, (int)count, sizeof text);
        cr_assert_eq(rmc_put(writer, &handle, 0, text, sizeof text, 0, on_access, &done, 0), 0);
        RMC_JOB_UNTIL(job, done == count);
        cr_assert_eq(rmc_node_stats(writer, &stats, sizeof stats), 0);
    }
    cr_assert_str_eq(traffic_transport(writer, 1), "udp");
    cr_assert_eq(rmc_region_revoke(region, RMC_JOB_PATIENCE_MS), 0);
    cr_assert_arr_eq(table, text, sizeof table);
}

Test(fallback, put_that_the_fabric_fails_completes_over_udp, .timeout = 120)
{
    rmc_job_run(&(rmc_job_transport_t){"fabric", true, BOTH}, 2, put_while_the_fabric_fails);
}

#endif
