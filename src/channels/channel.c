#include "channels/channel.h"

#include "channels/dispatch.h"

rmc_channel_t *rmc_channel_ref(rmc_channel_t *channel)
{
    if (channel != NULL)
        rmc_refcount_ref(&channel->shared.refcount);
    return channel;
}

RMC_NOINLINE void rmc_channel_unref(rmc_channel_t *channel)
{
    if (channel != NULL)
        rmc_refcount_unref(&channel->shared.refcount);
}

void rmc_channel_unblock(rmc_channel_t *channel)
{
    rmc_list_remove(&channel->in_blocked);
    rmc_list_splice(&channel->dispatcher->active, &channel->blocked_readers);
    if (channel->delivery_source != NULL)
        rmc_list_append(&channel->dispatcher->due_sources, &channel->delivery_source->in_due);
}
