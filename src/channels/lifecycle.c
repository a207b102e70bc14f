/* Creating and closing a channel, with all of its parts. */
#include "channels/internal.h"

#include <stdlib.h>

static_assert(offsetof(rmc_channel_t, shared.refcount) == 0, "the engine relies on this layout");

static void destroy(rmc_refcount_t *refcount)
{
    rmc_channel_t *channel = RMC_OWNER(refcount, rmc_channel_t, shared.refcount);

    rmc_completion_queue_fini(&channel->completions);
    rmc_map_fini(&channel->resume_points, free);
    free(channel->reservation);
    free(channel);
}

rmc_channel_t *rmc_channel_create(rmc_dispatcher_t *dispatcher, const char *name)
{
    size_t size = strlen(name) + 1;
    rmc_channel_t *channel = calloc(1, sizeof *channel + size);
    if (channel == NULL)
        return NULL;

    memcpy(channel->name, name, size);
    channel->dispatcher = dispatcher;
    channel->node = dispatcher->node;
    channel->ops = dispatcher->default_ops;
    channel->threaded = dispatcher->lock != NULL;
    channel->shared.refcount = (rmc_refcount_t){1, destroy};
    channel->shared.name = channel->name;
    channel->shared.news = &dispatcher->stream_news;
    rmc_receive_table_init(&channel->receives);
    rmc_pending_queue_init(&channel->pending);
    rmc_completion_queue_init(&channel->completions);
    rmc_list_init(&channel->pending_calls);
    rmc_list_init(&channel->queued_sends.entries);
    rmc_list_init(&channel->readers);
    rmc_list_init(&channel->blocked_readers);
    return channel;
}

void rmc_channel_stop_receiving(rmc_channel_t *channel)
{
    channel->receiving_closed = true;
    channel->dispatcher->interrupted = true;
    RMC_LIST_EACH (rmc_stream_reader_t, reader, &channel->readers, in_channel)
        rmc_stream_reader_abandon(reader);
    rmc_pending_queue_clear(channel);
    rmc_receive_table_clear(channel);
    rmc_list_remove(&channel->in_blocked);
    rmc_map_fini(&channel->resume_points, free);
    channel->listening = channel->paused = false;
}

void rmc_channel_shut(rmc_channel_t *channel)
{
    channel->closed = true;
    rmc_channel_stop_receiving(channel);
    rmc_list_remove(&channel->in_target_lost);
}

void rmc_channel_abandon_stuck(rmc_channel_t *channel)
{
    RMC_LIST_EACH (rmc_stream_reader_t, reader, &channel->blocked_readers, in_turn)
        rmc_stream_reader_abandon(reader);
    RMC_LIST_EACH (rmc_stream_reader_t, reader, &channel->readers, in_channel) {
        if (channel->dispatcher->disabled || !rmc_list_empty(&reader->pending) ||
            rmc_stream_reader_earlier_pending_seq(reader) != UINT64_MAX)
            rmc_stream_reader_abandon(reader);
    }
}
