#include "api/send/queue.h"

#include "api/pending_call.h"
#include "api/timing.h"
#include "core/base/copy.h"

#include <stdlib.h>

/* A message, or with RMC_TAG_WILDCARD a drain. An iovec's parts are followed by their bytes. */
typedef struct entry {
    rmc_list_t in_queue;
    rmc_outgoing_t outgoing;
    size_t cost;
    struct iovec parts[];
} entry_t;

static bool is_message(const entry_t *entry)
{
    return entry->outgoing.tag != RMC_TAG_WILDCARD;
}

static void remove_entry(rmc_queued_sends_t *queue, entry_t *entry)
{
    rmc_list_remove(&entry->in_queue);
    queue->bytes -= entry->cost;
    queue->messages -= is_message(entry);
    queue->completions -= entry->outgoing.done != NULL;
    free(entry);
}

/* The completion queue has room. */
static void push_completion(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, bool unsent)
{
    uint64_t end_seq = rmc_channel_next_seq(channel);

    rmc_completion_queue_push(
        channel,
        (rmc_queued_completion_t){end_seq, outgoing->tag, outgoing->done, outgoing->arg, unsent});
    channel->ops->await(channel, end_seq);
}

static void offer_room(rmc_channel_t *channel)
{
    const rmc_queued_sends_t *queue = &channel->queued_sends;

    if (queue->owes_writable && rmc_queued_sends_have_room(queue))
        rmc_dispatch_queue(channel->dispatcher, &(rmc_event_t){.kind = RMC_EVENT_WRITABLE,
                                                               .channel = channel,
                                                               .peer = channel->target});
}

void rmc_send_queue_drop(rmc_channel_t *channel, int status)
{
    rmc_queued_sends_t *queue = &channel->queued_sends;

    if (rmc_list_empty(&queue->entries))
        return;
    channel->completions.has_unsent = true;
    rmc_dispatch_queue(channel->dispatcher,
                       &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                      .status = status,
                                      .channel = channel,
                                      .peer = channel->target,
                                      .first_seq = rmc_channel_next_seq(channel),
                                      .last_seq = rmc_channel_end_seq(channel) - 1});
    RMC_LIST_EACH (entry_t, entry, &queue->entries, in_queue) {
        if (entry->outgoing.done != NULL)
            push_completion(channel, &entry->outgoing, true);
        remove_entry(queue, entry);
    }
    offer_room(channel);
}

/* Moves entries to the log until one is refused, and returns why. */
static int flush(rmc_channel_t *channel)
{
    rmc_queued_sends_t *queue = &channel->queued_sends;
    int rc = 0;

    queue->flushing = true;
    RMC_LIST_EACH (entry_t, entry, &queue->entries, in_queue) {
        if (!is_message(entry))
            push_completion(channel, &entry->outgoing, false);
        else if ((rc = rmc_node_send(channel, &entry->outgoing, 0)) != 0)
            break;
        remove_entry(queue, entry);
    }
    queue->flushing = false;
    if (rc != 0)
        rmc_channel_stop_fast_sends(channel);
    return rc;
}

static int check_queue(rmc_pending_call_t *call, bool is_overdue)
{
    rmc_channel_t *channel = call->channel;
    rmc_queued_sends_t *queue = &channel->queued_sends;
    uint64_t messages = queue->messages;

    (void)is_overdue;
    if (queue->window_closed && messages > 0)
        return RMC_EAGAIN;
    int rc = flush(channel);
    queue->window_closed = rc == RMC_EAGAIN;
    if (rc == RMC_ENOMEM || rc == RMC_ESYSTEM)
        call->check_ns = rmc_node_now_ns(call->node) + RMC_SEND_RETRY_NS;
    else if (rc != 0 && rc != RMC_EAGAIN)
        rmc_send_queue_drop(channel, rc);
    if (queue->messages < messages)
        offer_room(channel);
    queue->is_checked = !rmc_list_empty(&queue->entries);
    return queue->is_checked ? RMC_EAGAIN : 0;
}

static size_t cost_of(const rmc_outgoing_t *outgoing, size_t length)
{
    size_t parts = outgoing->kind == RMC_PAYLOAD_IOVEC ? outgoing->size : 0;
    return sizeof(entry_t) + parts * sizeof(struct iovec) + length;
}

static void copy_payload(entry_t *entry, const rmc_outgoing_t *outgoing)
{
    entry->outgoing.data = entry->parts;
    if (outgoing->kind != RMC_PAYLOAD_IOVEC) {
        rmc_outgoing_write(outgoing, NULL, (uint8_t *)entry->parts);
        return;
    }
    const struct iovec *parts = outgoing->data;
    uint8_t *at = (uint8_t *)(entry->parts + outgoing->size);
    for (size_t i = 0; i < outgoing->size; at += parts[i++].iov_len) {
        entry->parts[i] = (struct iovec){at, parts[i].iov_len};
        rmc_copy_by(NULL, at, parts[i].iov_base, parts[i].iov_len);
    }
}

static int append(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length)
{
    rmc_queued_sends_t *queue = &channel->queued_sends;
    size_t cost = cost_of(outgoing, length);

    if (outgoing->done != NULL &&
        rmc_completion_queue_reserve(&channel->completions, queue->completions + 1) != 0)
        return RMC_ENOMEM;
    if (!queue->is_checked &&
        rmc_pending_call_start(channel->node, channel, sizeof(rmc_pending_call_t), check_queue,
                               NULL, NULL, RMC_FOREVER) == NULL)
        return RMC_ENOMEM;
    queue->is_checked = true;
    entry_t *entry = malloc(cost);
    if (entry == NULL)
        return RMC_ENOMEM;

    *entry = (entry_t){.outgoing = *outgoing, .cost = cost};
    copy_payload(entry, outgoing);
    rmc_list_append(&queue->entries, &entry->in_queue);
    queue->bytes += cost;
    queue->messages += is_message(entry);
    queue->completions += outgoing->done != NULL;
    rmc_channel_stop_fast_sends(channel);
    return 0;
}

static int try_to_send(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length)
{
    rmc_queued_sends_t *queue = &channel->queued_sends;

    int rc = channel->ops->send(channel, outgoing, length, 0);
    if (rc != RMC_EAGAIN || queue->bytes + cost_of(outgoing, length) > queue->capacity)
        return rc;
    return append(channel, outgoing, length);
}

int rmc_send_queue_send(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length,
                        int timeout_ms)
{
    rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(channel->node, timeout_ms)};

    for (bool last_try = timeout_ms == 0;;) {
        int rc = try_to_send(channel, outgoing, length);
        channel->queued_sends.owes_writable |= rc == RMC_EAGAIN && last_try;
        if (rc != RMC_EAGAIN || last_try)
            return rc;
        rc = rmc_node_wait(channel->node, &wait);
        if (rc != 0 && rc != RMC_ETIMEDOUT)
            return rc;
        if (channel->closed)
            return RMC_ECLOSED;
        last_try = rc == RMC_ETIMEDOUT;
    }
}

int rmc_send_queue_drain(rmc_channel_t *channel, rmc_completion_fn done, void *arg)
{
    rmc_outgoing_t drain = {.tag = RMC_TAG_WILDCARD, .data = "", .done = done, .arg = arg};

    if (!rmc_list_empty(&channel->queued_sends.entries))
        return append(channel, &drain, 0);
    int rc = rmc_completion_queue_reserve(&channel->completions, 1);
    if (rc == 0)
        push_completion(channel, &drain, false);
    return rc;
}
