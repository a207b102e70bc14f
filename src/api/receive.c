/* Posting and cancelling receives, and pausing delivery. */
#include "api/pending_call.h"
#include "core/base/identity.h"

static bool is_valid(const rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from)
{
    return channel != NULL && tag != RMC_TAG_INVALID && (from == NULL || rmc_name_is_pattern(from));
}

RMC_FLATTEN int rmc_subscribe_from(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                                   unsigned flags, rmc_message_fn callback, void *arg)
{
    if (!is_valid(channel, tag, from) || callback == NULL ||
        (flags & ~(unsigned)(RMC_ONCE | RMC_PEEK)))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_RECV, 0);
    if (rc == 0)
        rc = rmc_receive_table_subscribe(channel, tag, from, flags, callback, arg);
    return rmc_channel_call_end(channel, rc);
}

RMC_FLATTEN int rmc_subscribe(rmc_channel_t *channel, rmc_tag_t tag, unsigned flags,
                              rmc_message_fn callback, void *arg)
{
    return rmc_subscribe_from(channel, tag, NULL, flags, callback, arg);
}

/* Called when the wildcard channel's last receive is cancelled. Channels that are open now stay
 * listening; channels opened later wait for a first receive of their own. */
static void stop_listening_to_all(rmc_node_t *node)
{
    RMC_LIST_EACH (rmc_channel_t, channel, &rmc_node_channels(node)->channels, in_registry)
        channel->listening |= (channel->direction & RMC_RECV) && !channel->shared.is_private;
    rmc_node_directs(node)->inbox->listening = true;
    rmc_node_dispatcher(node)->any->listening = false;
}

int rmc_cancel_from(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from)
{
    if (!is_valid(channel, tag, from))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_RECV, 0);
    if (rc == 0) {
        const rmc_dispatcher_t *dispatcher = channel->dispatcher;
        rc = rmc_receive_table_cancel(channel, tag, from);
        if (rc == 0 && channel == dispatcher->any && rmc_list_empty(&channel->receives.all))
            stop_listening_to_all(channel->node);
        rmc_node_wake_waiters(channel->node);
        /* The caller may free what the callback uses as soon as this returns. */
        if (dispatcher->delivery.message != NULL && dispatcher->delivery.posted == NULL)
            rmc_library_thread_await_callback(channel->node);
    }
    return rmc_channel_call_end(channel, rc);
}

int rmc_cancel(rmc_channel_t *channel, rmc_tag_t tag)
{
    return rmc_cancel_from(channel, tag, NULL);
}

static int receive(rmc_channel_t *channel, rmc_waiter_t *waiter, int timeout_ms)
{
    rmc_node_t *node = channel->node;
    rmc_dispatcher_t *dispatcher = rmc_node_dispatcher(node);

    /* A message that has already arrived needs no poll. Inside a callback, no other can be
     * received. */
    rmc_dispatch_serve(dispatcher, waiter);
    if (!rmc_listed(&waiter->in_posted)) {
        if (!rmc_list_empty(&dispatcher->reports) && !dispatcher->running &&
            !rmc_node_has_thread(node))
            rmc_node_report(node);
        return waiter->status;
    }

    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};
    int rc = 0;
    while (rc == 0 && rmc_listed(&waiter->in_posted))
        rc = rmc_dispatch_is_disabled(dispatcher) ? RMC_EDISABLED : rmc_node_wait(node, &wait);
    if (!rmc_listed(&waiter->in_posted))
        return waiter->status;
    rmc_receive_table_remove_waiter(waiter);
    return rc;
}

RMC_FLATTEN int rmc_recv(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                         rmc_message_t **message, int timeout_ms)
{
    rmc_waiter_t waiter = {.message = message};

    if (RMC_UNLIKELY(!is_valid(channel, tag, from) || message == NULL))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_RECV, timeout_ms);
    if (RMC_LIKELY(rc == 0))
        rc = RMC_UNLIKELY(rmc_dispatch_is_disabled(channel->dispatcher))
                 ? RMC_EDISABLED
                 : rmc_receive_table_add_waiter(channel, tag, from, &waiter);
    return rmc_channel_call_end(channel,
                                RMC_UNLIKELY(rc != 0) ? rc : receive(channel, &waiter, timeout_ms));
}

int rmc_message_defer(const rmc_message_t *message)
{
    if (message == NULL || message->channel == NULL)
        return RMC_EINVAL;
    rmc_node_t *node = message->channel->node;
    rmc_call_begin(node, 0);
    return rmc_call_end(node,
                        rmc_node_in_callback(node) ? rmc_dispatch_defer(message) : RMC_EINVAL);
}

int rmc_channel_pause(rmc_channel_t *channel)
{
    if (channel == NULL || channel == channel->dispatcher->any)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_RECV, 0);
    if (rc == 0) {
        const rmc_message_t *running = channel->dispatcher->delivery.message;
        channel->paused = channel->dispatcher->interrupted = true;
        if (running != NULL && running->channel == channel)
            rmc_library_thread_await_callback(channel->node);
    }
    return rmc_channel_call_end(channel, rc);
}

int rmc_channel_resume(rmc_channel_t *channel)
{
    if (channel == NULL || channel == channel->dispatcher->any)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_RECV, 0);
    if (rc == 0)
        rmc_dispatch_resume(channel);
    return rmc_channel_call_end(channel, rc);
}

static void stop_fast_sends(rmc_list_t *channels)
{
    RMC_LIST_EACH (rmc_channel_t, channel, channels, in_registry)
        rmc_channel_stop_fast_sends(channel);
}

int rmc_node_disable(rmc_node_t *node)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc == 0) {
        rmc_node_dispatcher(node)->disabled = rmc_node_dispatcher(node)->interrupted = true;
        stop_fast_sends(&rmc_node_channels(node)->channels);
        stop_fast_sends(&rmc_node_directs(node)->senders);
        rmc_node_wake_waiters(node);
        rmc_library_thread_await_callback(node);
    }
    return rmc_call_end(node, rc);
}

int rmc_node_enable(rmc_node_t *node)
{
    if (node == NULL)
        return RMC_EINVAL;
    int rc = rmc_call_begin(node, 0);
    if (rc == 0 && rmc_node_is_leaving(node))
        rc = RMC_ECLOSED;
    if (rc == 0) {
        rmc_node_dispatcher(node)->disabled = false;
        rmc_pending_calls_wake(node);
    }
    return rmc_call_end(node, rc);
}
