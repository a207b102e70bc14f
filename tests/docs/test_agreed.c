/* The fragment in docs/agreed.md. */
#include "docs/fixture.h"

enum { TAG_UPDATE = RMC_TAG_FIRST };

static int32_t table;

static int pack_table(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    return rmc_pack_int32(state, table);
}

static int replace_table(rmc_channel_t *channel, rmc_buffer_t *state, void *arg)
{
    return rmc_unpack_int32(state, &table);
}

static void apply_update(const rmc_message_t *message, void *arg)
{
    table += *(const int32_t *)message->data;
}

PAGE_TEST(agreed, applies_an_update_when_it_comes_back, 1)
{
    rmc_node_t *node = rmc_job_start(job, 0, NULL);
    rmc_channel_t *channel;
    const int32_t update[] = {5};
    size_t size = sizeof update;
#include "agreed/agreed-channels-1.inc"
    RMC_JOB_UNTIL(job, table == 5);
}
