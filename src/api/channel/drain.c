/* Waiting on a channel's peers: sync, wait and drain. */
#include "api/channel/channel.h"
#include "api/pending_call.h"
#include "api/send/queue.h"

uint32_t rmc_plain_receivers(rmc_channel_t *channel)
{
    if (!rmc_channel_has_send_stream(channel))
        return 0;
    rmc_node_lock_passive(channel->node);
    uint32_t receivers = rmc_send_stream_status(rmc_channel_send_stream(channel)).receivers;
    rmc_node_unlock_passive(channel->node);
    return receivers;
}

int rmc_channel_failure(rmc_channel_t *channel)
{
    int failure = channel->ops->failure(channel);
    return failure != 0 ? failure : rmc_node_fatal_error(channel->node);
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

/* A sync or a wait in its callback form. */
typedef struct awaiting {
    rmc_pending_call_t call;
    uint32_t receivers;
} awaiting_t;

static int judge_wait(rmc_channel_t *channel, bool is_met, bool is_overdue)
{
    int failure = rmc_channel_failure(channel);
    return failure != 0 ? failure : is_met ? 0 : is_overdue ? RMC_ETIMEDOUT : RMC_EAGAIN;
}

static int check_ready(rmc_pending_call_t *call, bool is_overdue)
{
    return judge_wait(call->channel, call->channel->unready == 0, is_overdue);
}

static int check_receivers(rmc_pending_call_t *call, bool is_overdue)
{
    rmc_channel_t *channel = call->channel;
    uint32_t wanted = RMC_OWNER(call, awaiting_t, call)->receivers;

    if (!(channel->direction & RMC_XMIT))
        return RMC_ECLOSED;
    return judge_wait(channel, channel->ops->receivers(channel) >= wanted, is_overdue);
}

static int await_later(rmc_channel_t *channel, rmc_check_fn check, uint32_t receivers,
                       rmc_done_fn done, void *arg, int timeout_ms)
{
    if (channel == NULL || done == NULL || timeout_ms < RMC_FOREVER)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, check == check_receivers ? RMC_XMIT : 0, 0);
    if (rc != 0)
        return rmc_channel_call_end(channel, rc);

    awaiting_t *awaiting = rmc_pending_call_start(channel->node, channel, sizeof *awaiting, check,
                                                  done, arg, timeout_ms);
    if (awaiting != NULL)
        awaiting->receivers = receivers;
    return rmc_channel_call_end(channel, awaiting != NULL ? 0 : RMC_ENOMEM);
}

int rmc_channel_sync_notify(rmc_channel_t *channel, rmc_done_fn done, void *arg, int timeout_ms)
{
    return await_later(channel, check_ready, 0, done, arg, timeout_ms);
}

int rmc_channel_wait_notify(rmc_channel_t *channel, uint32_t receivers, rmc_done_fn done, void *arg,
                            int timeout_ms)
{
    return await_later(channel, check_receivers, receivers, done, arg, timeout_ms);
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
    /* Messages that were dropped from the send queue never get their numbers. */
    end_seq = rmc_min(end_seq, rmc_channel_end_seq(channel));
    if (end_seq > rmc_channel_next_seq(channel))
        return false;
    channel->ops->await(channel, end_seq);
    return channel->completions.acked.settled_seq >= end_seq;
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
    rmc_send_stream_visit_behind(stream, end_seq, rmc_names_visit, &channel->completions.missed);
    rmc_node_unlock(channel->node);
    return status;
}

int rmc_channel_drain_result(rmc_channel_t *channel, uint64_t end_seq)
{
    end_seq = rmc_min(end_seq, rmc_channel_end_seq(channel));
    if (channel->completions.acked.settled_seq >= end_seq)
        return rmc_completion_queue_drain_status(&channel->completions, end_seq);
    return channel->ops->status_on_timeout(channel, end_seq);
}

int rmc_node_drain(rmc_channel_t *channel, int timeout_ms)
{
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};
    uint64_t end_seq = rmc_channel_end_seq(channel);
    int rc = 0;

    if (timeout_ms > 0 && rmc_channel_has_send_stream(channel) &&
        !rmc_channel_is_settled(channel, end_seq)) {
        rmc_node_lock(channel->node);
        rmc_send_stream_limit_wait(rmc_channel_send_stream(channel), (uint64_t)timeout_ms * RMC_MS);
        rmc_node_unlock(channel->node);
    }
    while (rc == 0 && !rmc_channel_is_settled(channel, end_seq))
        rc = wait_on(channel, &wait);
    if (rc != 0 && rc != RMC_ETIMEDOUT)
        return rc;

    int status = rmc_channel_drain_result(channel, end_seq);
    bool too_early = rc != 0 && timeout_ms == 0 && channel->completions.acked.settled_seq < end_seq;
    return too_early ? RMC_EAGAIN : status;
}

int rmc_node_take_channel_result(rmc_channel_t *channel)
{
    rmc_channel_is_settled(channel, rmc_channel_next_seq(channel));
    return rmc_completion_queue_take_result(&channel->completions);
}

int rmc_channel_take_result(rmc_channel_t *channel)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    return rmc_channel_call_end(channel, rc != 0 ? rc : rmc_node_take_channel_result(channel));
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
    return rmc_channel_call_end(channel, rc != 0 ? rc : rmc_send_queue_drain(channel, done, arg));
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
