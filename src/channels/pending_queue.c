#include "channels/pending_queue.h"

#include "channels/dispatch.h"
#include "channels/stream_reader.h"
#include "core/base/identity.h"

#include <assert.h>
#include <stdlib.h>

#define DROPS_MAX 4096U

void rmc_pending_queue_init(rmc_pending_queue_t *pending)
{
    *pending = (rmc_pending_queue_t){.forgot_from = UINT32_MAX};
    rmc_list_init(&pending->all);
    rmc_list_init(&pending->unexpected);
    rmc_list_init(&pending->drops);
}

static uint64_t cost_of(const rmc_message_t *message)
{
    return sizeof(rmc_queued_message_t) + message->size;
}

static uint64_t bits_of(rmc_tag_t tag)
{
    return tag == RMC_TAG_WILDCARD ? UINT64_MAX : UINT64_C(1) << tag % 64;
}

static uint64_t drop_key(rmc_tag_t tag, const rmc_name_t *sender)
{
    return rmc_name_id(sender) + tag;
}

static void remember_drop(const rmc_message_t *message)
{
    rmc_pending_queue_t *pending = &message->channel->pending;
    uint64_t key = drop_key(message->tag, &message->sender);

    message->channel->dispatcher->lookback_dropped++;
    message->channel->shared.lookback_dropped++;
    rmc_queued_event_t *queued_event = rmc_map_get(&pending->by_drop, key);
    if (queued_event == NULL) {
        rmc_event_t loss = {
            .kind = RMC_EVENT_LOSS,
            .status = RMC_ELIMIT,
            .peer = message->sender,
            .first_seq = message->seq,
            .tag = message->tag,
        };
        queued_event = pending->by_drop.count < DROPS_MAX ? rmc_queued_event_create(&loss) : NULL;
        if (queued_event == NULL || rmc_map_put(&pending->by_drop, key, queued_event) != 0) {
            rmc_queued_event_destroy(queued_event);
            pending->forgot_from = (rmc_tag_t)rmc_min(pending->forgot_from, message->tag);
            pending->forgot_to = (rmc_tag_t)rmc_max(pending->forgot_to, message->tag);
            return;
        }
        rmc_list_append(&pending->drops, &queued_event->in_queue);
    }
    queued_event->event.first_seq = rmc_min(queued_event->event.first_seq, message->seq);
    queued_event->event.last_seq = rmc_max(queued_event->event.last_seq, message->seq);
}

static void enqueue(rmc_queued_message_t *queued, rmc_posted_receive_t *posted)
{
    assert(!rmc_listed(&queued->in_queue) && rmc_listed(&queued->in_channel));
    rmc_pending_queue_t *pending = &queued->message.channel->pending;

    queued->posted = posted;
    if (posted == NULL) {
        rmc_list_append(&pending->unexpected, &queued->in_queue);
        pending->unexpected_bytes += cost_of(&queued->message);
        rmc_stream_reader_mark_consumed(queued);
        return;
    }
    rmc_list_append(&posted->pending, &queued->in_queue);
    pending->pending_bytes += cost_of(&queued->message);
    rmc_posted_receive_refresh(posted);
}

static void dequeue(rmc_queued_message_t *queued)
{
    rmc_pending_queue_t *pending = &queued->message.channel->pending;

    if (!rmc_listed(&queued->in_queue))
        return;
    uint64_t *bytes = queued->posted != NULL ? &pending->pending_bytes : &pending->unexpected_bytes;
    assert(*bytes >= cost_of(&queued->message));
    *bytes -= cost_of(&queued->message);
    rmc_list_remove(&queued->in_queue);
    if (queued->posted != NULL)
        rmc_posted_receive_refresh(queued->posted);
}

void rmc_pending_queue_take(rmc_queued_message_t *queued)
{
    dequeue(queued);
    rmc_list_remove(&queued->in_channel);
}

static void check_level(rmc_channel_t *channel)
{
    rmc_pending_queue_t *pending = &channel->pending;

    if (pending->pending_bytes >= channel->settings.hold_size) {
        pending->full = true;
    } else if (pending->full && pending->pending_bytes <= channel->settings.hold_size / 2) {
        pending->full = false;
        rmc_channel_unblock(channel);
    }
}

void rmc_pending_queue_release(rmc_queued_message_t *queued)
{
    rmc_channel_t *channel = queued->message.channel;

    rmc_pending_queue_take(queued);
    rmc_stream_reader_mark_consumed(queued);
    free(queued);
    check_level(channel);
}

static void trim_unexpected(rmc_channel_t *channel)
{
    RMC_LIST_EACH (rmc_queued_message_t, oldest, &channel->pending.unexpected, in_queue) {
        if (channel->pending.unexpected_bytes <= channel->settings.lookback_size)
            return;
        remember_drop(&oldest->message);
        rmc_pending_queue_release(oldest);
    }
}

int rmc_pending_queue_add(const rmc_message_t *message, rmc_posted_receive_t *posted,
                          rmc_stream_reader_t *reader)
{
    rmc_channel_t *channel = message->channel;

    if (posted != NULL && channel->pending.full)
        return RMC_EAGAIN;
    rmc_list_append(&channel->dispatcher->queueing, &channel->pending.in_queueing);
    channel->pending.tag_bits |= bits_of(message->tag);
    if (posted == NULL && cost_of(message) > channel->settings.lookback_size) {
        remember_drop(message);
        return 0;
    }

    rmc_queued_message_t *queued = malloc(cost_of(message));
    if (queued == NULL)
        return RMC_ENOMEM;
    *queued = (rmc_queued_message_t){.arrival = channel->pending.arrivals++, .message = *message};
    queued->message.data = memcpy(queued->data, message->data, message->size);
    rmc_list_append(&channel->pending.all, &queued->in_channel);
    if (posted != NULL) {
        queued->reader = reader;
        rmc_list_append(&reader->pending, &queued->in_reader);
    }
    enqueue(queued, posted);
    trim_unexpected(channel);
    check_level(channel);
    return 0;
}

void rmc_pending_queue_put_back(rmc_queued_message_t *queued)
{
    assert(!rmc_listed(&queued->in_channel) && !queued->message.channel->closed);
    rmc_channel_t *channel = queued->message.channel;

    rmc_list_t *later = channel->pending.all.next;
    while (later != &channel->pending.all &&
           RMC_OWNER(later, rmc_queued_message_t, in_channel)->arrival < queued->arrival)
        later = later->next;
    rmc_list_insert_before(later, &queued->in_channel);
    rmc_list_append(&channel->dispatcher->queueing, &channel->pending.in_queueing);
    channel->pending.tag_bits |= bits_of(queued->message.tag);
    rmc_pending_queue_rematch(channel, queued->message.tag);
}

static void raise_drops(rmc_channel_t *channel)
{
    rmc_pending_queue_t *pending = &channel->pending;
    rmc_list_t *events = &channel->dispatcher->events;

    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &pending->drops, in_queue) {
        if (rmc_receive_table_match(channel, queued_event->event.tag, &queued_event->event.peer) ==
            NULL) {
            pending->tag_bits |= bits_of(queued_event->event.tag);
            continue;
        }
        rmc_map_remove(&pending->by_drop,
                       drop_key(queued_event->event.tag, &queued_event->event.peer), queued_event);
        rmc_list_remove(&queued_event->in_queue);
        queued_event->event.channel = rmc_channel_ref(channel);
        rmc_list_append(events, &queued_event->in_queue);
    }
}

void rmc_pending_queue_rematch(rmc_channel_t *channel, rmc_tag_t tag)
{
    rmc_pending_queue_t *pending = &channel->pending;

    /* A program that uses a new tag for each request should not pay for a scan of the whole
     * queue. */
    if (!(pending->tag_bits & bits_of(tag)))
        return;
    pending->tag_bits = 0;
    RMC_LIST_EACH (rmc_queued_message_t, queued, &pending->all, in_channel) {
        pending->tag_bits |= bits_of(queued->message.tag);
        dequeue(queued);
        enqueue(queued,
                rmc_receive_table_match(channel, queued->message.tag, &queued->message.sender));
    }
    trim_unexpected(channel);
    check_level(channel);
    raise_drops(channel);
    if (rmc_list_empty(&pending->all) && rmc_list_empty(&pending->drops) && pending->forgot_to == 0)
        rmc_list_remove(&pending->in_queueing);
}

void rmc_pending_queue_on_posted(rmc_channel_t *channel, rmc_tag_t tag)
{
    const rmc_pending_queue_t *pending = &channel->pending;

    rmc_pending_queue_rematch(channel, tag);
    if (tag == RMC_TAG_WILDCARD ? pending->forgot_to == 0
                                : tag < pending->forgot_from || tag > pending->forgot_to)
        return;

    rmc_event_t loss = {
        .kind = RMC_EVENT_LOSS,
        .status = RMC_ELIMIT,
        .channel = channel,
        .peer.rank = RMC_RANK_NONE,
        .last_seq = RMC_SEQ_OPEN,
        .tag = tag,
    };
    rmc_dispatch_queue(channel->dispatcher, &loss);
}

void rmc_pending_queue_clear(rmc_channel_t *channel)
{
    rmc_pending_queue_t *pending = &channel->pending;

    RMC_LIST_EACH (rmc_queued_message_t, queued, &pending->all, in_channel)
        rmc_pending_queue_release(queued);
    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &pending->drops, in_queue)
        rmc_queued_event_destroy(queued_event);
    assert(pending->pending_bytes == 0 && pending->unexpected_bytes == 0);
    rmc_map_fini(&pending->by_drop, NULL);
    rmc_list_remove(&pending->in_queueing);
    rmc_pending_queue_init(pending);
}
