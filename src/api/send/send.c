#include "api/send/send.h"

#include "api/send/queue.h"
#include "core/base/copy.h"
#include "core/log/parts.h"

#include <stdlib.h>

RMC_NOINLINE void rmc_node_notify_append(rmc_channel_t *channel)
{
    rmc_node_t *node = channel->node;

    rmc_node_lock(node);
    bool in_burst =
        rmc_send_stream_is_in_burst(rmc_channel_send_stream(channel)) || rmc_node_is_in_burst(node);

    if (rmc_node_has_thread(node))
        rmc_node_record_volume(node, rmc_log_tail(&channel->shared.log) -
                                         channel->shared.log.checkpoint.position);
    rmc_send_stream_on_append(rmc_channel_send_stream(channel), in_burst);
    do
        rmc_node_service(node);
    while (rmc_streams_can_transmit(rmc_node_streams(node)));
    rmc_node_record_send(node);
    rmc_node_unlock(node);
}

bool rmc_node_transmit(rmc_node_t *node, bool urgent)
{
    bool runs = urgent || !rmc_node_is_in_burst(node);

    if (runs) {
        do
            rmc_node_service(node);
        while (rmc_streams_can_transmit(rmc_node_streams(node)));
    }
    rmc_node_record_send(node);
    return runs;
}

static int check_sendable(const rmc_channel_t *channel)
{
    rmc_node_t *node = channel->node;

    if (channel->closed || rmc_node_fatal_error(node) != 0)
        return channel->closed ? RMC_ECLOSED : rmc_node_fatal_error(node);
    if (!(channel->direction & RMC_XMIT))
        return RMC_ECLOSED;
    if (rmc_dispatch_is_disabled(rmc_node_dispatcher(node)))
        return RMC_EDISABLED;
    if (!channel->reserved)
        return 0;
    bool others = rmc_node_has_thread(node) && channel->reserved_by != (uintptr_t)pthread_self();
    return others ? RMC_EAGAIN : RMC_EBUSY;
}

int rmc_plain_try_for_window(rmc_channel_t *channel, uint64_t size, bool last_try)
{
    rmc_node_t *node = channel->node;
    rmc_send_stream_t *stream = rmc_channel_send_stream(channel);

    rmc_node_lock(node);
    int rc = channel->reserved ? RMC_EAGAIN : rmc_send_stream_open_window(stream, size);
    if (rc == RMC_EAGAIN && !channel->reserved) {
        /* Nothing more is coming for now, and acknowledgements may be waiting to be read. */
        rmc_send_stream_on_append(stream, false);
        rmc_node_service(node);
        rc = rmc_send_stream_open_window(stream, size);
    }
    channel->owes_writable |= rc == RMC_EAGAIN && last_try;
    channel->reservation_awaited |= channel->reserved;
    rmc_node_unlock(node);
    return rc;
}

RMC_NOINLINE int rmc_node_wait_for_window(rmc_channel_t *channel, uint64_t size, rmc_wait_t *wait)
{
    for (bool last_try = wait->deadline_ns == 0;;) {
        int rc = check_sendable(channel);
        if (rc == 0 || rc == RMC_EAGAIN)
            rc = rmc_queued_sends_go_first(&channel->queued_sends)
                     ? RMC_EAGAIN
                     : channel->ops->try_for_window(channel, size, last_try);
        if (rc != RMC_EAGAIN || last_try)
            return rc;
        rc = rmc_node_wait(channel->node, wait);
        if (rc != 0 && rc != RMC_ETIMEDOUT)
            return rc;
        last_try = rc == RMC_ETIMEDOUT;
    }
}

/* Works out the payload's length, and checks the arguments on the way. */
static int measure(const rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t *length)
{
    uint64_t most = channel->dispatcher->max_message_size;

    if (outgoing->tag <= RMC_TAG_INVALID || (outgoing->data == NULL && outgoing->size > 0))
        return RMC_EINVAL;
    *length = outgoing->size;
    if (outgoing->kind != RMC_PAYLOAD_IOVEC)
        return *length <= most ? 0 : RMC_EMSGSIZE;
    if (outgoing->size > RMC_IOV_MAX)
        return RMC_ELIMIT;

    const struct iovec *iov = outgoing->data;
    *length = 0;
    for (size_t i = 0; i < outgoing->size; i++) {
        if (iov[i].iov_base == NULL && iov[i].iov_len > 0)
            return RMC_EINVAL;
        if (iov[i].iov_len > most - *length)
            return RMC_EMSGSIZE;
        *length += iov[i].iov_len;
    }
    *length += rmc_parts_table_size(outgoing->size);
    return 0;
}

void rmc_outgoing_write(const rmc_outgoing_t *outgoing, rmc_copier_t *copier, uint8_t *payload)
{
    if (outgoing->kind == RMC_PAYLOAD_IOVEC)
        rmc_parts_write(copier, payload, outgoing->data, outgoing->size);
    else
        rmc_copy_by(copier, payload, outgoing->data, outgoing->size);
}

void rmc_outgoing_add_completion(rmc_channel_t *channel, const rmc_outgoing_t *outgoing)
{
    if (outgoing->done == NULL)
        return;
    /* When an earlier completion is settled, the engine is asked about the next. */
    bool asked = rmc_completion_queue_is_waiting(&channel->completions);
    uint64_t end_seq = rmc_channel_next_seq(channel);
    rmc_completion_queue_push(
        channel,
        (rmc_queued_completion_t){end_seq, outgoing->tag, outgoing->done, outgoing->arg, false});
    if (!asked)
        channel->ops->await(channel, end_seq);
}

static bool is_message_borrowed(rmc_channel_t *channel)
{
    rmc_node_lock_passive(channel->node);
    bool borrowed = rmc_log_borrows_message(&channel->shared.log);
    rmc_node_unlock_passive(channel->node);
    return borrowed;
}

/* The copy is made without the engine's lock, so that the standby thread can run the engine
 * meanwhile. The engine may then append more fragments from the caller's memory. */
static void copy_borrowed_message(rmc_channel_t *channel, uint8_t *copy)
{
    rmc_log_t *log = &channel->shared.log;

    rmc_node_lock(channel->node);
    rmc_fragmenter_t rest = rmc_log_borrows_message(log) ? log->fragmenter : (rmc_fragmenter_t){0};
    rmc_node_unlock(channel->node);
    if (rest.left == 0)
        return;

    memcpy(copy, rest.data, rest.left);
    rmc_node_lock(channel->node);
    if (rmc_log_borrows_message(log))
        rmc_log_switch_to_copy(log, rest.left);
    rmc_node_unlock(channel->node);
}

/* A long message streams through the log from the caller's memory for as long as the call may
 * wait, and what is left then is copied. The copy's memory is reserved first, since the message
 * cannot be refused once it has begun; it costs nothing until it is touched. */
static int send_long(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length,
                     rmc_wait_t *wait)
{
    rmc_node_t *node = channel->node;
    rmc_log_t *log = &channel->shared.log;
    const uint8_t *data = outgoing->data;

    uint8_t *copy = rmc_log_reserve_fragment_buffer(log, length);
    if (copy == NULL)
        return RMC_ENOMEM;
    if (outgoing->kind == RMC_PAYLOAD_IOVEC) {
        rmc_outgoing_write(outgoing, NULL, copy);
        data = copy;
    }

    rmc_node_lock(node);
    rmc_log_append_first_fragment(log, outgoing->tag, outgoing->kind, data, length);
    uint64_t end_seq = log->next_seq;
    rmc_send_stream_on_append(rmc_channel_send_stream(channel), false);
    rmc_send_stream_update(rmc_channel_send_stream(channel));
    rmc_node_service(node);
    rmc_node_unlock(node);
    rmc_outgoing_add_completion(channel, outgoing);

    /* A callback, or another thread, may begin the next long message once this one is through. */
    while (wait->deadline_ns != 0 && log->next_seq == end_seq && is_message_borrowed(channel) &&
           rmc_node_wait(node, wait) == 0)
        continue;
    if (log->next_seq == end_seq)
        copy_borrowed_message(channel, copy);
    return 0;
}

/* The log has space for the record, and the completion queue for its completion. */
static void send_record(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length)
{
    rmc_outgoing_write(outgoing, &channel->shared.log.copier,
                       rmc_log_payload(&channel->shared.log));
    bool must_notify = rmc_log_commit(&channel->shared.log, outgoing->tag, outgoing->kind, length);
    rmc_outgoing_add_completion(channel, outgoing);
    if (must_notify)
        rmc_node_notify_append(channel);
}

int rmc_plain_send(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length,
                   int timeout_ms)
{
    rmc_log_t *log = &channel->shared.log;
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};
    bool is_long = length > rmc_record_max_length(log->size);

    int rc = rmc_node_wait_for_window(
        channel, is_long ? rmc_log_fragment_size(log) : rmc_record_size(length), &wait);
    if (rc == 0 && outgoing->done != NULL)
        rc = rmc_completion_queue_reserve(&channel->completions, 1);
    if (rc == 0 && is_long)
        return send_long(channel, outgoing, length, &wait);
    if (rc == 0)
        send_record(channel, outgoing, length);
    return rc;
}

/* By value, so that callers need not keep theirs in memory. */
RMC_NOINLINE static int send_without_window(rmc_channel_t *channel, rmc_outgoing_t outgoing,
                                            size_t length, int timeout_ms)
{
    if (channel->queued_sends.capacity > 0 && !channel->queued_sends.flushing)
        return rmc_send_queue_send(channel, &outgoing, length, timeout_ms);
    return channel->ops->send(channel, &outgoing, length, timeout_ms);
}

int rmc_node_send(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, int timeout_ms)
{
    size_t length;

    int rc = measure(channel, outgoing, &length);
    if (rc != 0)
        return rc;
    if (RMC_UNLIKELY(!rmc_log_admits(&channel->shared.log, length)))
        return send_without_window(channel, *outgoing, length, timeout_ms);
    if (outgoing->done != NULL &&
        (rc = rmc_completion_queue_reserve(&channel->completions, 1)) != 0)
        return rc;
    send_record(channel, outgoing, length);
    return 0;
}

static int send_call(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, RMC_XMIT, timeout_ms);
    return rmc_channel_call_end(channel,
                                rc != 0 ? rc : rmc_node_send(channel, outgoing, timeout_ms));
}

RMC_FLATTEN RMC_NOINLINE static int send_slowly(rmc_channel_t *channel, rmc_tag_t tag,
                                                const void *data, size_t size, int timeout_ms,
                                                rmc_payload_kind_t kind)
{
    return send_call(channel, &(rmc_outgoing_t){tag, kind, data, size, NULL, NULL}, timeout_ms);
}

RMC_NOINLINE static int notified(rmc_channel_t *channel)
{
    rmc_node_notify_append(channel);
    return 0;
}

RMC_NOINLINE static int append(rmc_channel_t *channel, rmc_tag_t tag, const void *data, size_t size,
                               rmc_payload_kind_t kind)
{
    rmc_copy_by(&channel->shared.log.copier, rmc_log_payload(&channel->shared.log), data, size);
    return rmc_log_commit(&channel->shared.log, tag, kind, size) ? notified(channel) : 0;
}

/* The fast path: no lock, no fence and no clock. Whatever would forbid the send, such as a
 * reservation or a disabled node, has set the log's limit to 0. Every call that it makes is its
 * last act, so it needs no stack frame. */
RMC_ALWAYS_INLINE static inline int send_plain(rmc_channel_t *channel, rmc_tag_t tag,
                                               rmc_payload_kind_t kind, const void *data,
                                               size_t size, int timeout_ms)
{
    if (RMC_UNLIKELY(!rmc_channel_allows_fast_send(channel, timeout_ms) || tag <= RMC_TAG_INVALID ||
                     data == NULL))
        return send_slowly(channel, tag, data, size, timeout_ms, kind);

    rmc_log_t *log = &channel->shared.log;
    uint64_t position = atomic_load_explicit(&log->tail, memory_order_relaxed);
    if (RMC_UNLIKELY(!rmc_log_admits_at(log, position, size)))
        return send_slowly(channel, tag, data, size, timeout_ms, kind);
    if (RMC_UNLIKELY(size > RMC_COPY_SHORT))
        return append(channel, tag, data, size, kind);

    uint8_t *record = rmc_ring_at(&log->ring, position);
    rmc_copy_short(record + RMC_RECORD_HEADER, data, size);
    return RMC_UNLIKELY(rmc_log_commit_at(log, position, record, tag, kind, size))
               ? notified(channel)
               : 0;
}

int rmc_send(rmc_channel_t *channel, rmc_tag_t tag, const void *data, size_t size, int timeout_ms)
{
    return send_plain(channel, tag, RMC_PAYLOAD_BYTES, data, size, timeout_ms);
}

int rmc_send_buffer(rmc_channel_t *channel, rmc_tag_t tag, const rmc_buffer_t *buffer,
                    int timeout_ms)
{
    size_t size;
    if (buffer == NULL)
        return RMC_EINVAL;
    const void *data = rmc_buffer_unread(buffer, &size);
    return send_plain(channel, tag, RMC_PAYLOAD_BUFFER, data, size, timeout_ms);
}

RMC_FLATTEN int rmc_sendv(rmc_channel_t *channel, rmc_tag_t tag, const struct iovec *iov,
                          size_t count, int timeout_ms)
{
    return rmc_sendv_notify(channel, tag, iov, count, NULL, NULL, timeout_ms);
}

RMC_FLATTEN int rmc_send_notify(rmc_channel_t *channel, rmc_tag_t tag, const void *data,
                                size_t size, rmc_completion_fn done, void *arg, int timeout_ms)
{
    return send_call(channel, &(rmc_outgoing_t){tag, RMC_PAYLOAD_BYTES, data, size, done, arg},
                     timeout_ms);
}

RMC_FLATTEN int rmc_sendv_notify(rmc_channel_t *channel, rmc_tag_t tag, const struct iovec *iov,
                                 size_t count, rmc_completion_fn done, void *arg, int timeout_ms)
{
    return send_call(channel, &(rmc_outgoing_t){tag, RMC_PAYLOAD_IOVEC, iov, count, done, arg},
                     timeout_ms);
}

RMC_FLATTEN int rmc_send_buffer_notify(rmc_channel_t *channel, rmc_tag_t tag,
                                       const rmc_buffer_t *buffer, rmc_completion_fn done,
                                       void *arg, int timeout_ms)
{
    rmc_outgoing_t outgoing = {.tag = tag, .kind = RMC_PAYLOAD_BUFFER, .done = done, .arg = arg};
    if (buffer == NULL)
        return RMC_EINVAL;
    outgoing.data = rmc_buffer_unread(buffer, &outgoing.size);
    return send_call(channel, &outgoing, timeout_ms);
}
