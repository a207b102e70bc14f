#include "channels/channel.h"

#include "channels/dispatch.h"

#include <assert.h>
#include <stdlib.h>

rmc_channel_t *rmc_channel_ref(rmc_channel_t *channel)
{
    if (channel != NULL)
        channel->references++;
    return channel;
}

RMC_NOINLINE void rmc_channel_unref(rmc_channel_t *channel)
{
    assert(channel == NULL || channel->references > 0);
    if (channel == NULL || --channel->references > 0)
        return;
    rmc_completion_queue_fini(&channel->completions);
    rmc_map_fini(&channel->resume_points, free);
    free(channel);
}

void rmc_channel_unblock(rmc_channel_t *channel)
{
    rmc_list_remove(&channel->in_blocked);
    rmc_list_splice(&channel->dispatcher->active, &channel->blocked_readers);
    if (channel->delivery_source != NULL)
        rmc_list_append(&channel->dispatcher->due_sources, &channel->delivery_source->in_due);
}
