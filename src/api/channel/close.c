/* Closing channels. */
#include "api/channel/channel.h"
#include "api/internal.h"
#include "api/timing.h"

static bool has_observer_behind(rmc_channel_t *channel)
{
    if (!rmc_channel_has_send_stream(channel))
        return false;
    rmc_node_lock_passive(channel->node);
    bool behind = rmc_send_stream_has_observer_behind(rmc_channel_send_stream(channel));
    rmc_node_unlock_passive(channel->node);
    return behind;
}

/* An extension whose send found the window full may send more after RMC_EVENT_WRITABLE. */
static bool may_send_more(rmc_channel_t *channel)
{
    const rmc_dispatcher_t *dispatcher = channel->dispatcher;

    if (!channel->is_private || !rmc_channel_has_send_stream(channel) ||
        rmc_dispatch_is_disabled(dispatcher))
        return false;
    return channel->owes_writable || dispatcher->running || !rmc_list_empty(&dispatcher->events);
}

rmc_close_wait_t rmc_plain_prepare_close(rmc_channel_t *channel)
{
    const rmc_dispatcher_t *dispatcher = channel->dispatcher;

    /* In a callback the program may still post a receive, and so may one that is due to run. */
    if (!dispatcher->running &&
        (rmc_dispatch_is_disabled(dispatcher) || rmc_list_empty(&dispatcher->due)))
        rmc_channel_abandon_stuck(channel);
    if (!rmc_channel_is_settled(channel, rmc_channel_next_seq(channel)) || may_send_more(channel))
        return RMC_CLOSE_UNSETTLED;
    return has_observer_behind(channel) ? RMC_CLOSE_OBSERVERS : RMC_CLOSE_READY;
}

/* Raises `*worst` to what the channel waits for. */
static void prepare_close(rmc_channel_t *channel, rmc_close_wait_t *worst)
{
    rmc_close_wait_t awaited = channel->ops->prepare_close(channel);

    if (awaited > *worst)
        *worst = awaited;
}

static rmc_close_wait_t prepare_close_all(rmc_node_t *node, rmc_channel_t *only)
{
    rmc_close_wait_t worst = RMC_CLOSE_READY;

    if (only != NULL)
        return only->ops->prepare_close(only);
    prepare_close(rmc_node_directs(node)->inbox, &worst);
    prepare_close(rmc_node_directs(node)->lane, &worst);
    RMC_LIST_EACH (rmc_channel_t, channel, &rmc_node_channels(node)->channels, in_registry)
        prepare_close(channel, &worst);
    RMC_LIST_EACH (rmc_channel_t, channel, &rmc_node_directs(node)->senders, in_registry)
        prepare_close(channel, &worst);
    return worst;
}

void rmc_node_drain_for_close(rmc_node_t *node, rmc_channel_t *channel, uint64_t deadline_ns)
{
    rmc_wait_t wait = {.deadline_ns = deadline_ns};
    uint64_t grace_end_ns = 0;

    while (channel == NULL || !channel->closed) {
        rmc_close_wait_t awaited = prepare_close_all(node, channel);
        if (awaited != RMC_CLOSE_UNSETTLED) {
            uint64_t now_ns = rmc_node_now_ns(node);
            if (grace_end_ns == 0)
                grace_end_ns = rmc_min(deadline_ns, now_ns + RMC_OBSERVER_GRACE_NS);
            if (awaited == RMC_CLOSE_READY || now_ns >= grace_end_ns)
                return;
            /* `turns` skips the polling phase, which each check would otherwise begin again. */
            wait = (rmc_wait_t){.deadline_ns = now_ns + RMC_OBSERVER_CHECK_NS, .turns = 2};
            rmc_node_wait(node, &wait);
            wait.deadline_ns = deadline_ns;
        } else if (rmc_node_wait(node, &wait) != 0) {
            return;
        }
    }
}

int rmc_node_shut_channel(rmc_node_t *node, rmc_channel_t *channel)
{
    rmc_channels_remove(rmc_node_channels(node), channel);
    rmc_node_forget_direct(node, channel);
    rmc_channel_shut(channel);
    int status = channel->ops->shut(channel);

    rmc_engine_t *engine = rmc_node_lock(node);
    if (rmc_channel_has_send_stream(channel)) {
        /* Whatever can still go out does so ahead of the stream's end. */
        rmc_send_stream_on_append(rmc_channel_send_stream(channel), false);
        rmc_engine_run(engine);
        rmc_channel_close_stream(channel);
        status =
            rmc_completion_queue_drain_status(&channel->completions, rmc_channel_next_seq(channel));
    }
    rmc_channel_unsubscribe(channel);
    rmc_news_collect(rmc_node_streams(node), rmc_node_dispatcher(node));
    rmc_news_report(rmc_node_dispatcher(node));
    rmc_engine_run(engine);
    rmc_node_unlock(node);

    rmc_node_wake_waiters(node);
    channel->orphaned = channel->calls > 0;
    if (!channel->orphaned)
        rmc_channel_unref(channel);
    return status;
}

static int close_channel(rmc_channel_t *channel, int timeout_ms)
{
    rmc_node_t *node = channel->node;

    if (channel == rmc_node_directs(node)->inbox || channel == rmc_node_directs(node)->lane ||
        channel == rmc_node_dispatcher(node)->any)
        return RMC_EINVAL;
    if (channel->opens == 0)
        return RMC_ECLOSED;
    /* The node keeps a direct channel for as long as its peer lives. */
    if (channel->opens > 1 || rmc_node_keeps_direct(node, channel)) {
        int rc = rmc_channel_has_send_stream(channel) || channel->delivery_source != NULL
                     ? rmc_node_drain(channel, timeout_ms)
                     : 0;
        if (--channel->opens == 0 && !channel->closed && !rmc_node_keeps_direct(node, channel)) {
            rmc_node_shut_channel(node, channel);
            rmc_node_flush_events(node);
        }
        return rc == RMC_EAGAIN ? RMC_EPARTIAL : rc;
    }

    channel->opens = 0;
    if (rmc_channel_has_send_stream(channel) || channel->delivery_source != NULL)
        rmc_node_drain_for_close(node, channel, rmc_node_deadline_ns(node, timeout_ms));
    if (channel->closed)
        return RMC_ECLOSED;
    int status = rmc_node_shut_channel(node, channel);
    rmc_node_flush_events(node);
    return status;
}

int rmc_channel_close(rmc_channel_t *channel, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, timeout_ms);
    return rmc_channel_call_end(channel, rc != 0 ? rc : close_channel(channel, timeout_ms));
}
