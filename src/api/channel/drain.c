/* Waiting on a channel's peers: sync, wait and drain. */
#include "api/channel/channel.h"
#include "engine/sending/reader.h"
#include "engine/tree/canopy.h"

uint32_t rmc_plain_receivers(rmc_channel_t *channel)
{
    if (channel->outbound == NULL)
        return 0;
    rmc_node_lock_passive(channel->node);
    uint32_t receivers = channel->outbound->receivers;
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
    rmc_outbound_t *outbound = channel->outbound;

    if (outbound != NULL && channel->completions.acked.settled_seq < end_seq) {
        rmc_node_lock(channel->node);
        rmc_outbound_await(outbound, end_seq);
        rmc_outbound_update_ledger(outbound);
        rmc_node_unlock(channel->node);
    }
}

RMC_NOINLINE bool rmc_channel_is_settled(rmc_channel_t *channel, uint64_t end_seq)
{
    channel->ops->await(channel, end_seq);
    return channel->completions.acked.settled_seq >= end_seq;
}

/* For a drain that has timed out: lists the receivers that missed messages, and those that are only
 * behind. Reading a receiver's progress may reveal a refused message, so progress is read first. */
int rmc_plain_status_on_timeout(rmc_channel_t *channel, uint64_t end_seq)
{
    rmc_outbound_t *outbound = channel->outbound;
    rmc_names_t *names = &channel->completions.missed;
    const char *job = rmc_node_lock(channel->node)->name.job;

    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (rmc_reader_counts(reader))
            rmc_reader_consumed_seq(reader);
    }
    rmc_outbound_update_ledger(outbound);
    int status = rmc_completion_queue_drain_status(&channel->completions, end_seq);
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (rmc_reader_counts(reader) && reader->branch == NULL &&
            reader->progress.consumed_seq < end_seq)
            rmc_names_add(names, &reader->peer->name);
    }
    rmc_canopy_name_behind(outbound->canopy, end_seq, names);
    for (size_t i = 0; i < outbound->expected_count; i++)
        rmc_names_add(names, &(rmc_name_t){.job = job, .rank = outbound->expected[i]});
    if (outbound->awaits_target)
        rmc_names_add(names, &outbound->target);
    rmc_node_unlock(channel->node);
    return status;
}

int rmc_node_drain(rmc_channel_t *channel, int timeout_ms)
{
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};
    uint64_t end_seq = channel->log.next_seq;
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
        rmc_completion_queue_push(
            channel, (rmc_queued_completion_t){channel->log.next_seq, RMC_TAG_WILDCARD, done, arg});
        rmc_channel_is_settled(channel, channel->log.next_seq);
    }
    return rmc_channel_call_end(channel, rc);
}

int rmc_channel_missed(rmc_channel_t *channel, rmc_name_t *names, size_t capacity)
{
    if (channel == NULL || (names == NULL && capacity > 0))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    const rmc_names_t *missed = &channel->completions.missed;

    for (size_t i = 0; rc == 0 && i < missed->count && i < capacity; i++)
        names[i] = missed->items[i];
    return rmc_channel_call_end(channel, rc != 0 ? rc : (int)missed->count);
}

int rmc_plain_evict(rmc_channel_t *channel, const rmc_name_t *receiver)
{
    rmc_engine_t *engine = rmc_node_lock(channel->node);
    int rc = rmc_canopy_evict(channel->outbound, receiver) ? 0 : RMC_ENOENT;
    RMC_LIST_EACH (rmc_reader_t, reader, &channel->outbound->readers, in_outbound) {
        if (rmc_reader_counts(reader) && reader->branch == NULL &&
            rmc_name_matches(receiver, &reader->peer->name)) {
            rmc_reader_evict(reader);
            rc = 0;
        }
    }
    rmc_outbound_review(channel->outbound);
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
