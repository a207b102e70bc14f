/* The fragments in docs/guide.md, docs/regions.md and docs/counters.md. */
#include "docs/fixture.h"

#include <unistd.h>

enum { TAG_ORDER = RMC_TAG_FIRST, TAG_ASK, TAG_REPLY, TAG_HANDLE };

static size_t handled;

static void handle(const void *data, size_t size)
{
    handled += size == 4 && memcmp(data, "sell", 4) == 0;
}

PAGE_TEST(guide, opens_a_channel_and_receives_in_a_loop, 2)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
#include "guide/channels-1.inc"
    check(rc);
    rmc_channel_t *out = open_ready(start_threaded(job, 1), "orders", RMC_XMIT);
    for (int i = 0; i < 3; i++)
        check(rmc_send(out, TAG_ORDER, "sell", 4, 0));
#include "guide/receiving-1.inc"
    cr_assert(rc == RMC_ETIMEDOUT && handled == 3);
}

PAGE_TEST(guide, sends_direct_messages, 4)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
    rmc_node_t *other = start_threaded(job, 3);
    rmc_message_t *message = NULL;
    const char *data = "why";
    size_t size = 3;

    check(rmc_send_direct(other, &(rmc_name_t){.rank = 0}, TAG_ASK, "", 0, 0));
    check(rmc_recv(rmc_channel_direct(node), TAG_ASK, NULL, &message, PATIENCE));
#include "guide/direct-messages-1.inc"
    check(rmc_recv(rmc_channel_direct(other), TAG_ASK, NULL, &message, PATIENCE));
    check(rmc_recv(rmc_channel_direct(other), TAG_REPLY, NULL, &message, PATIENCE));
    cr_assert_eq(message->size, 3);
    rmc_message_free(message);
}

static void on_doorbell(const rmc_access_t *access, void *arg)
{
    handled++;
}

static void on_done(const rmc_access_t *access, void *arg)
{
    check(access->status);
}

PAGE_TEST(regions, puts_a_row_and_rings, 2)
{
    rmc_node_t *owner = rmc_job_start(job, 0, NULL);
    rmc_node_t *peer = rmc_job_start(job, 1, NULL);
    rmc_channel_t *in = open_ready(peer, "handles", RMC_RECV);
    rmc_channel_t *channel = open_ready(owner, "handles", RMC_XMIT);
    uint64_t table[4] = {0}, row = 42, count = 1, row_offset = 16;

    rmc_node_t *node = owner;
#include "regions/one-sided-access-1.inc"
    rmc_message_t *message = NULL;
    check(rmc_recv(in, TAG_HANDLE, NULL, &message, PATIENCE));
    cr_assert_arr_eq(message->data, &handle, sizeof handle);
    rmc_message_free(message);
    node = peer;
#include "regions/one-sided-access-2.inc"
    RMC_JOB_UNTIL(job, handled == 1);
#include "regions/one-sided-access-3.inc"
    cr_assert(table[0] == 1 && table[2] == 42);
}

PAGE_TEST(counters, name_the_laggard, 2)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    rmc_channel_t *channel;
    opts.stall_after_ms = 1;
    opts.expect = (uint32_t[]){1};
    opts.expect_count = 1;
    check(rmc_channel_open(node, "orders", RMC_XMIT, &opts, &channel));
    while (rmc_send(channel, TAG_ORDER, (char[4096]){0}, 4096, 0) == 0)
        ;

    char said[64] = "";
    FILE *out = fmemopen(said, sizeof said, "w");
    while (*said == '\0') {
        rmc_progress(node, 1);
#define printf(...) fprintf(out, __VA_ARGS__)
#include "counters/counters-1.inc"
        fflush(out);
    }
    fclose(out);
    cr_assert_str_eq(said, "orders waits for rank 1\n");
}
