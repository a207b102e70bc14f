/* Writing a message straight into the log. */
#include "api/send/send.h"

#include <stdlib.h>

static int lend(rmc_channel_t *channel, void *room, size_t size, void **data)
{
    channel->reserved = true;
    channel->reserved_size = size;
    channel->reserved_by = channel->threaded ? (uintptr_t)pthread_self() : 0;
    channel->reserved_limit = channel->shared.log.limit;
    channel->shared.log.limit = 0;
    *data = room;
    return 0;
}

int rmc_plain_reserve(rmc_channel_t *channel, size_t size, void **room, int timeout_ms)
{
    rmc_log_t *log = &channel->shared.log;

    if (size > log->max_length)
        return RMC_EMSGSIZE;
    if (!rmc_log_admits(log, size)) {
        rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};
        int rc = rmc_node_wait_for_window(channel, rmc_record_size(size), &wait);
        if (rc != 0)
            return rc;
    }
    *room = rmc_log_payload(log);
    return 0;
}

int rmc_reserve_outside_log(rmc_channel_t *channel, size_t size, void **room, int timeout_ms)
{
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};

    int rc = rmc_node_wait_for_window(channel, 0, &wait);
    if (rc != 0)
        return rc;
    *room = channel->reservation = malloc(size + 1);
    return *room != NULL ? 0 : RMC_ENOMEM;
}

RMC_NOINLINE static int reserve(rmc_channel_t *channel, size_t size, void **data, int timeout_ms)
{
    void *room = NULL;

    int rc = channel->ops->reserve(channel, size, &room, timeout_ms);
    channel->queued_sends.owes_writable |= rc == RMC_EAGAIN;
    return rc != 0 ? rc : lend(channel, room, size, data);
}

RMC_FLATTEN int rmc_reserve(rmc_channel_t *channel, size_t size, void **data, int timeout_ms)
{
    if (channel == NULL || data == NULL)
        return RMC_EINVAL;
    if (RMC_LIKELY(rmc_channel_allows_fast_send(channel, timeout_ms) &&
                   rmc_log_admits(&channel->shared.log, size)))
        return lend(channel, rmc_log_payload(&channel->shared.log), size, data);
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, timeout_ms);
    return rmc_channel_call_end(channel, rc != 0 ? rc : reserve(channel, size, data, timeout_ms));
}

static void release(rmc_channel_t *channel)
{
    rmc_node_t *node = channel->node;

    channel->reserved = false;
    channel->shared.log.limit = channel->reserved_limit;
    if (RMC_UNLIKELY(channel->reservation != NULL)) {
        free(channel->reservation);
        channel->reservation = NULL;
        rmc_channel_unblock(channel);
        rmc_node_wake_waiters(node);
    }
    if (!channel->reservation_awaited)
        return;
    channel->reservation_awaited = false;
    rmc_node_lock(node);
    rmc_send_stream_make_news(rmc_channel_send_stream(channel));
    rmc_node_unlock(node);
    rmc_node_wake_waiters(node);
}

RMC_FLATTEN int rmc_commit(rmc_channel_t *channel, rmc_tag_t tag, size_t size)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    if (rc == 0 && (!channel->reserved || size > channel->reserved_size || tag <= RMC_TAG_INVALID))
        rc = RMC_EINVAL;
    if (rc == 0 && RMC_UNLIKELY(channel->reservation != NULL)) {
        rmc_outgoing_t outgoing = {
            .tag = tag, .kind = RMC_PAYLOAD_BYTES, .data = channel->reservation, .size = size};
        if ((rc = channel->ops->commit(channel, &outgoing)) == 0)
            release(channel);
    } else if (rc == 0) {
        bool must_notify = rmc_log_commit(&channel->shared.log, tag, RMC_PAYLOAD_BYTES, size);
        release(channel);
        if (must_notify)
            rmc_node_notify_append(channel);
    }
    return rmc_channel_call_end(channel, rc);
}

int rmc_unreserve(rmc_channel_t *channel)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, 0);
    if (rc == 0 && !channel->reserved)
        rc = RMC_EINVAL;
    if (rc == 0)
        release(channel);
    return rmc_channel_call_end(channel, rc);
}
