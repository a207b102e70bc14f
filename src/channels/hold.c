#include "channels/hold.h"

#include "channels/dispatch.h"
#include "channels/feed.h"
#include "core/base/identity.h"

#include <stdlib.h>

#define DROPS_MAX 4096U

void rmc_hold_init(rmc_hold_t *hold)
{
    *hold = (rmc_hold_t){.forgot_from = UINT32_MAX};
    rmc_list_init(&hold->all);
    rmc_list_init(&hold->lookback);
    rmc_list_init(&hold->drops);
}

static uint64_t cost_of(const rmc_message_t *message)
{
    return sizeof(rmc_kept_t) + message->size;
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
    rmc_hold_t *hold = &message->channel->hold;
    uint64_t key = drop_key(message->tag, &message->sender);

    message->channel->dispatcher->lookback_dropped++;
    message->channel->lookback_dropped++;
    rmc_note_t *note = rmc_map_get(&hold->by_drop, key);
    if (note == NULL) {
        rmc_event_t loss = {
            .kind = RMC_EVENT_LOSS,
            .status = RMC_ELIMIT,
            .peer = message->sender,
            .first_seq = message->seq,
            .tag = message->tag,
        };
        note = hold->by_drop.count < DROPS_MAX ? rmc_note_create(&loss) : NULL;
        if (note == NULL || rmc_map_put(&hold->by_drop, key, note) != 0) {
            rmc_note_destroy(note);
            hold->forgot_from = (rmc_tag_t)rmc_min(hold->forgot_from, message->tag);
            hold->forgot_to = (rmc_tag_t)rmc_max(hold->forgot_to, message->tag);
            return;
        }
        rmc_list_append(&hold->drops, &note->in_queue);
    }
    note->event.first_seq = rmc_min(note->event.first_seq, message->seq);
    note->event.last_seq = rmc_max(note->event.last_seq, message->seq);
}

static void enqueue(rmc_kept_t *kept, rmc_slot_t *slot)
{
    rmc_hold_t *hold = &kept->message.channel->hold;

    kept->slot = slot;
    if (slot == NULL) {
        rmc_list_append(&hold->lookback, &kept->in_queue);
        hold->lookback_bytes += cost_of(&kept->message);
        rmc_feed_forget(kept);
        return;
    }
    rmc_list_append(&slot->held, &kept->in_queue);
    hold->held_bytes += cost_of(&kept->message);
    rmc_slot_refresh(slot);
}

static void dequeue(rmc_kept_t *kept)
{
    rmc_hold_t *hold = &kept->message.channel->hold;

    if (!rmc_listed(&kept->in_queue))
        return;
    rmc_list_remove(&kept->in_queue);
    *(kept->slot != NULL ? &hold->held_bytes : &hold->lookback_bytes) -= cost_of(&kept->message);
    if (kept->slot != NULL)
        rmc_slot_refresh(kept->slot);
}

void rmc_hold_take(rmc_kept_t *kept)
{
    dequeue(kept);
    rmc_list_remove(&kept->in_channel);
}

static void check_level(rmc_channel_t *channel)
{
    rmc_hold_t *hold = &channel->hold;

    if (hold->held_bytes >= channel->settings.hold_size) {
        hold->full = true;
    } else if (hold->full && hold->held_bytes <= channel->settings.hold_size / 2) {
        hold->full = false;
        rmc_channel_unblock(channel);
    }
}

void rmc_hold_release(rmc_kept_t *kept)
{
    rmc_channel_t *channel = kept->message.channel;

    rmc_hold_take(kept);
    rmc_feed_forget(kept);
    free(kept);
    check_level(channel);
}

static void trim_lookback(rmc_channel_t *channel)
{
    RMC_LIST_EACH (rmc_kept_t, oldest, &channel->hold.lookback, in_queue) {
        if (channel->hold.lookback_bytes <= channel->settings.lookback_size)
            return;
        remember_drop(&oldest->message);
        rmc_hold_release(oldest);
    }
}

int rmc_hold_keep(const rmc_message_t *message, rmc_slot_t *slot, rmc_feed_t *feed)
{
    rmc_channel_t *channel = message->channel;

    if (slot != NULL && channel->hold.full)
        return RMC_EAGAIN;
    rmc_list_append(&channel->dispatcher->keeping, &channel->hold.in_keeping);
    channel->hold.tag_bits |= bits_of(message->tag);
    if (slot == NULL && cost_of(message) > channel->settings.lookback_size) {
        remember_drop(message);
        return 0;
    }

    rmc_kept_t *kept = malloc(cost_of(message));
    if (kept == NULL)
        return RMC_ENOMEM;
    *kept = (rmc_kept_t){.arrival = channel->hold.arrivals++, .message = *message};
    kept->message.data = memcpy(kept->data, message->data, message->size);
    rmc_list_append(&channel->hold.all, &kept->in_channel);
    if (slot != NULL) {
        kept->feed = feed;
        rmc_list_append(&feed->held, &kept->in_feed);
    }
    enqueue(kept, slot);
    trim_lookback(channel);
    check_level(channel);
    return 0;
}

void rmc_hold_put_back(rmc_kept_t *kept)
{
    rmc_channel_t *channel = kept->message.channel;

    rmc_list_t *later = channel->hold.all.next;
    while (later != &channel->hold.all &&
           RMC_OWNER(later, rmc_kept_t, in_channel)->arrival < kept->arrival)
        later = later->next;
    rmc_list_insert_before(later, &kept->in_channel);
    rmc_list_append(&channel->dispatcher->keeping, &channel->hold.in_keeping);
    channel->hold.tag_bits |= bits_of(kept->message.tag);
    rmc_hold_rematch(channel, kept->message.tag);
}

static void raise_drops(rmc_channel_t *channel)
{
    rmc_hold_t *hold = &channel->hold;
    rmc_list_t *events = &channel->dispatcher->events;

    RMC_LIST_EACH (rmc_note_t, note, &hold->drops, in_queue) {
        if (rmc_slots_match(channel, note->event.tag, &note->event.peer) == NULL) {
            hold->tag_bits |= bits_of(note->event.tag);
            continue;
        }
        rmc_map_remove(&hold->by_drop, drop_key(note->event.tag, &note->event.peer), note);
        rmc_list_remove(&note->in_queue);
        note->event.channel = rmc_channel_ref(channel);
        rmc_list_append(events, &note->in_queue);
    }
}

void rmc_hold_rematch(rmc_channel_t *channel, rmc_tag_t tag)
{
    rmc_hold_t *hold = &channel->hold;

    /* A program that takes a new tag for each request should not pay for all that is kept. */
    if (!(hold->tag_bits & bits_of(tag)))
        return;
    hold->tag_bits = 0;
    RMC_LIST_EACH (rmc_kept_t, kept, &hold->all, in_channel) {
        hold->tag_bits |= bits_of(kept->message.tag);
        dequeue(kept);
        enqueue(kept, rmc_slots_match(channel, kept->message.tag, &kept->message.sender));
    }
    trim_lookback(channel);
    check_level(channel);
    raise_drops(channel);
    if (rmc_list_empty(&hold->all) && rmc_list_empty(&hold->drops) && hold->forgot_to == 0)
        rmc_list_remove(&hold->in_keeping);
}

void rmc_hold_on_wanted(rmc_channel_t *channel, rmc_tag_t tag)
{
    const rmc_hold_t *hold = &channel->hold;

    rmc_hold_rematch(channel, tag);
    if (tag == RMC_TAG_WILDCARD ? hold->forgot_to == 0
                                : tag < hold->forgot_from || tag > hold->forgot_to)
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

void rmc_hold_clear(rmc_channel_t *channel)
{
    rmc_hold_t *hold = &channel->hold;

    RMC_LIST_EACH (rmc_kept_t, kept, &hold->all, in_channel)
        rmc_hold_release(kept);
    RMC_LIST_EACH (rmc_note_t, note, &hold->drops, in_queue)
        rmc_note_destroy(note);
    rmc_map_fini(&hold->by_drop, NULL);
    rmc_list_remove(&hold->in_keeping);
    rmc_hold_init(hold);
}
