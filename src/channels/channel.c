#include "channels/channel.h"

#include "channels/dispatch.h"
#include "channels/feed.h"

#include <stdlib.h>

rmc_channel_t *rmc_channel_create(rmc_dispatcher_t *dispatcher, const char *name)
{
    size_t size = strlen(name) + 1;
    rmc_channel_t *channel = calloc(1, sizeof *channel + size);
    if (channel == NULL)
        return NULL;

    memcpy(channel->name, name, size);
    channel->dispatcher = dispatcher;
    channel->node = dispatcher->node;
    channel->shared = dispatcher->lock != NULL;
    channel->references = 1;
    rmc_slots_init(&channel->slots);
    rmc_hold_init(&channel->hold);
    rmc_ledger_init(&channel->ledger);
    rmc_list_init(&channel->feeds);
    rmc_list_init(&channel->blocked_feeds);
    return channel;
}

rmc_channel_t *rmc_channel_ref(rmc_channel_t *channel)
{
    if (channel != NULL)
        channel->references++;
    return channel;
}

RMC_NOINLINE void rmc_channel_unref(rmc_channel_t *channel)
{
    if (channel == NULL || --channel->references > 0)
        return;
    rmc_ledger_fini(&channel->ledger);
    rmc_map_fini(&channel->bookmarks, free);
    free(channel);
}

void rmc_channel_shut(rmc_channel_t *channel)
{
    channel->closed = true;
    channel->dispatcher->interrupted = true;
    RMC_LIST_EACH (rmc_feed_t, feed, &channel->feeds, in_channel)
        rmc_feed_abandon(feed);
    rmc_hold_clear(channel);
    rmc_slots_clear(channel);
    rmc_list_remove(&channel->in_blocked);
    rmc_list_remove(&channel->in_bereft);
}

void rmc_channel_abandon_stuck(rmc_channel_t *channel)
{
    RMC_LIST_EACH (rmc_feed_t, feed, &channel->blocked_feeds, in_turn)
        rmc_feed_abandon(feed);
    RMC_LIST_EACH (rmc_feed_t, feed, &channel->feeds, in_channel) {
        if (channel->dispatcher->disabled || !rmc_list_empty(&feed->held) ||
            rmc_feed_first_held_earlier(feed) != UINT64_MAX)
            rmc_feed_abandon(feed);
    }
}

void rmc_channel_unblock(rmc_channel_t *channel)
{
    rmc_list_remove(&channel->in_blocked);
    rmc_list_splice(&channel->dispatcher->active, &channel->blocked_feeds);
    if (channel->producer != NULL)
        rmc_list_append(&channel->dispatcher->due_producers, &channel->producer->in_due);
}
