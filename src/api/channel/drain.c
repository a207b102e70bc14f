/* Waiting on a channel's peers: sync, wait and drain. */
#include "api/channel/channel.h"

uint32_t rmc_plain_receivers(rmc_channel_t *channel)
{
    if (!rmc_channel_has_send_stream(channel))
        return 0;
    rmc_node_lock_passive(channel->node);
    uint32_t receivers = rmc_send_stream_status(rmc_channel_send_stream(channel)).receivers;
    rmc_node_unlock_passive(channel->node);
    return receivers;
}

static int wait_on(rmc_channel_t *channel, rmc_wait_t *wait)
{
    int rc = rmc_node_wait(channel->node, wait);
    int failure = channel->ops->failure(channel);

    if (failure != 0)
        return failure;
    return channel->closed ? RMC_ECLOSED : rc;
}

int rmc_channel_sync(rmc_channel_t *channel, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, timeout_ms);
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};

    while (rc == 0 && channel->unready > 0)
        rc = wait_on(channel, &wait);
    return rmc_channel_call_end(channel, rc);
}

int rmc_channel_wait(rmc_channel_t *channel, uint32_t receivers, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, timeout_ms);
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};

    while (rc == 0 && channel->ops->receivers(channel) < receivers)
        rc = wait_on(channel, &wait);
    return rmc_channel_call_end(channel, rc);
}

void rmc_plain_await(rmc_channel_t *channel, uint64_t end_seq)
{
    rmc_send_stream_t *stream = rmc_channel_send_stream(channel);

    if (stream != NULL && channel->completions.acked.settled_seq < end_seq) {
        rmc_node_lock(channel->node);
        rmc_send_stream_await(stream, end_seq);
        rmc_channel_update_completions(channel);
        rmc_node_unlock(channel->node);
    }
}

RMC_NOINLINE bool rmc_channel_is_settled(rmc_channel_t *channel, uint64_t end_seq)
{
    channel->ops->await(channel, end_seq);
    return channel->completions.acked.settled_seq >= end_seq;
}

static void add_name(const rmc_name_t *name, void *names)
{
    rmc_names_add(names, name);
}

/* For a drain that has timed out: lists the receivers that missed messages, and those that are only
 * behind. Reading a receiver's progress may reveal a refused message, so progress is read first. */
int rmc_plain_status_on_timeout(rmc_channel_t *channel, uint64_t end_seq)
{
    rmc_send_stream_t *stream = rmc_channel_send_stream(channel);

    rmc_node_lock(channel->node);
    rmc_send_stream_poll_receivers(stream);
    rmc_channel_update_completions(channel);
    int status = rmc_completion_queue_drain_status(&channel->completions, end_seq);
    rmc_send_stream_visit_behind(stream, end_seq, add_name, &channel->completions.missed);
    rmc_node_unlock(channel->node);
    return status;
}

int rmc_node_drain(rmc_channel_t *channel, int timeout_ms)
{
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};
    uint64_t end_seq = rmc_channel_next_seq(channel);
    int rc = 0;

    while (rc == 0 && !rmc_channel_is_settled(channel, end_seq))
        rc = wait_on(channel, &wait);
    if (rc != RMC_ETIMEDOUT)
        return rc != 0 ? rc : rmc_completion_queue_drain_status(&channel->completions, end_seq);

    int status = channel->ops->status_on_timeout(channel, end_seq);
    bool too_early = timeout_ms == 0 && channel->completions.acked.settled_seq < end_seq;
    return too_early ? RMC_EAGAIN : status;
}

int rmc_channel_drain(rmc_channel_t *channel, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, timeout_ms);
    return rmc_channel_call_end(channel, rc != 0 ? rc : rmc_node_drain(channel, timeout_ms));
}

int rmc_channel_drain_notify(rmc_channel_t *channel, rmc_completion_fn done, void *arg)
{
    if (channel == NULL || done == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    if (rc == 0)
        rc = rmc_completion_queue_reserve(&channel->completions);
    if (rc == 0) {
        rmc_completion_queue_push(channel, (rmc_queued_completion_t){rmc_channel_next_seq(channel),
                                                                     RMC_TAG_WILDCARD, done, arg});
        rmc_channel_is_settled(channel, rmc_channel_next_seq(channel));
    }
    return rmc_channel_call_end(channel, rc);
}

int rmc_channel_missed(rmc_channel_t *channel, rmc_name_t *names, size_t capacity)
{
    if (channel == NULL || (names == NULL && capacity > 0))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    rmc_names_t *missed = &channel->completions.missed;

    if (rc == 0)
        rmc_names_sort(missed);
    for (size_t i = 0; rc == 0 && i < missed->count && i < capacity; i++)
        names[i] = missed->items[i];
    return rmc_channel_call_end(channel, rc != 0 ? rc : (int)missed->count);
}

int rmc_plain_evict(rmc_channel_t *channel, const rmc_name_t *receiver)
{
    rmc_engine_t *engine = rmc_node_lock(channel->node);
    int rc = rmc_send_stream_evict(rmc_channel_send_stream(channel), receiver);
    rmc_engine_run(engine);
    rmc_node_unlock(channel->node);
    return rc;
}

int rmc_channel_evict(rmc_channel_t *channel, const rmc_name_t *receiver)
{
    if (channel == NULL || receiver == NULL || !rmc_name_is_pattern(receiver))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    return rmc_channel_call_end(channel, rc != 0 ? rc : channel->ops->evict(channel, receiver));
}
