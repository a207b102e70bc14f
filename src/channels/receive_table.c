#include "channels/receive_table.h"

#include "channels/internal.h"
#include "core/base/identity.h"

#include <stdlib.h>

static const rmc_name_t anyone = {.rank = RMC_RANK_NONE};

void rmc_receive_table_init(rmc_receive_table_t *receives)
{
    *receives = (rmc_receive_table_t){0};
    rmc_list_init(&receives->all);
}

static rmc_map_t *map_of(rmc_receive_table_t *receives, const rmc_name_t *from)
{
    return rmc_name_id(from) != 0 ? &receives->by_identity : &receives->by_tag;
}

/* The receive was added or removed, so queued messages may now match another. */
static void rematch(const rmc_posted_receive_t *posted,
                    void (*visit)(rmc_channel_t *channel, rmc_tag_t tag))
{
    rmc_channel_t *channel = posted->channel;
    rmc_dispatcher_t *dispatcher = channel->dispatcher;

    dispatcher->interrupted = true;
    if (channel != dispatcher->any) {
        visit(channel, posted->tag);
        return;
    }
    RMC_LIST_EACH (rmc_channel_t, queueing, &dispatcher->queueing, pending.in_queueing)
        visit(queueing, posted->tag);
}

static void unblock(rmc_channel_t *channel)
{
    if (channel != channel->dispatcher->any) {
        rmc_channel_unblock(channel);
        return;
    }
    RMC_LIST_EACH (rmc_channel_t, blocked, &channel->dispatcher->blocked, in_blocked)
        rmc_channel_unblock(blocked);
}

RMC_NOINLINE static rmc_posted_receive_t *create(rmc_channel_t *channel, rmc_tag_t tag,
                                                 const rmc_name_t *from)
{
    rmc_map_t *map = map_of(&channel->receives, from);
    rmc_posted_receive_t *posted = calloc(1, sizeof *posted);
    if (posted == NULL || rmc_map_put(map, rmc_receive_key(tag, from), posted) != 0) {
        free(posted);
        return NULL;
    }
    posted->channel = channel;
    posted->tag = tag;
    posted->from = *from;
    rmc_list_init(&posted->waiters);
    rmc_list_init(&posted->pending);
    rmc_list_append(&channel->receives.all, &posted->in_channel);
    channel->receives.filtered += rmc_name_is_pattern(from);
    channel->listening = true;
    rematch(posted, rmc_pending_queue_on_posted);
    return posted;
}

/* Finds the posted receive, or creates it. */
static rmc_posted_receive_t *want(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from)
{
    from = from != NULL ? from : &anyone;
    rmc_posted_receive_t *posted =
        rmc_map_get(map_of(&channel->receives, from), rmc_receive_key(tag, from));
    return posted != NULL ? posted : create(channel, tag, from);
}

int rmc_receive_table_subscribe(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                                unsigned flags, rmc_message_fn callback, void *arg)
{
    rmc_posted_receive_t *posted = want(channel, tag, from);
    if (posted == NULL)
        return RMC_ENOMEM;
    if (posted->callback != NULL)
        return RMC_EEXIST;

    posted->callback = callback;
    posted->arg = arg;
    posted->once = flags & (RMC_ONCE | RMC_PEEK);
    posted->peeks = flags & RMC_PEEK;
    rmc_posted_receive_refresh(posted);
    unblock(channel);
    return 0;
}

int rmc_receive_table_add_waiter(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                                 rmc_waiter_t *waiter)
{
    waiter->posted = want(channel, tag, from);
    if (waiter->posted == NULL)
        return RMC_ENOMEM;
    rmc_list_append(&waiter->posted->waiters, &waiter->in_posted);
    rmc_posted_receive_refresh(waiter->posted);
    unblock(channel);
    return 0;
}

static void destroy(rmc_posted_receive_t *posted, int status)
{
    rmc_channel_t *channel = posted->channel;

    RMC_LIST_EACH (rmc_waiter_t, waiter, &posted->waiters, in_posted) {
        waiter->status = status;
        rmc_list_remove(&waiter->in_posted);
    }
    rmc_map_remove(map_of(&channel->receives, &posted->from),
                   rmc_receive_key(posted->tag, &posted->from), posted);
    channel->receives.filtered -= rmc_name_is_pattern(&posted->from);
    rmc_list_remove(&posted->in_channel);
    if (!rmc_list_empty(&posted->pending))
        rematch(posted, rmc_pending_queue_rematch);
    rmc_list_remove(&posted->in_due);
    if (channel->dispatcher->delivery.posted == posted)
        channel->dispatcher->delivery.posted = NULL;
    free(posted);
}

int rmc_receive_table_cancel(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from)
{
    from = from != NULL ? from : &anyone;
    rmc_posted_receive_t *posted =
        rmc_map_get(map_of(&channel->receives, from), rmc_receive_key(tag, from));
    if (posted == NULL)
        return RMC_ENOENT;

    /* End the batch. The next message for this tag is unexpected and would count as consumed,
     * although the program may be about to close the channel. */
    channel->dispatcher->interrupted = channel->dispatcher->yielding = true;
    destroy(posted, RMC_ECANCELED);
    unblock(channel);
    return 0;
}

void rmc_receive_table_clear(rmc_channel_t *channel)
{
    RMC_LIST_EACH (rmc_posted_receive_t, posted, &channel->receives.all, in_channel)
        destroy(posted, RMC_ECLOSED);
    rmc_map_fini(&channel->receives.by_tag, NULL);
    rmc_map_fini(&channel->receives.by_identity, NULL);
}
