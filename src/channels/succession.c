#include "channels/succession.h"

#include "channels/dispatch.h"
#include "core/base/identity.h"

#include <stdlib.h>

/* Senders that vanished without proof of death are remembered, up to this many a channel. */
#define BOOKMARKS_MAX 65536U

typedef struct bookmark {
    uint32_t stream;
    uint64_t next_seq;
    int status; /* why the last feed ended */
    bool set;
    bool abandoned; /* some messages before `next_seq` will never be consumed */
} bookmark_t;

void rmc_feed_raise_loss(rmc_feed_t *feed, uint64_t first_seq, uint64_t end_seq, int status)
{
    rmc_channel_t *channel = feed->message.channel;

    if (first_seq >= end_seq)
        return;
    rmc_event_t loss = {
        .kind = RMC_EVENT_LOSS,
        .status = status,
        .channel = channel,
        .peer = feed->message.sender,
        .first_seq = first_seq,
        .last_seq = end_seq == RMC_SEQ_OPEN ? RMC_SEQ_OPEN : end_seq - 1,
    };
    if (end_seq != RMC_SEQ_OPEN)
        channel->messages_lost += end_seq - first_seq;
    channel->dispatcher->interrupted = true;
    rmc_dispatch_event(channel->dispatcher, &loss);
}

static bookmark_t *bookmark_in(const rmc_channel_t *channel, const rmc_name_t *sender,
                               uint32_t stream)
{
    bookmark_t *bookmark = rmc_map_get(&channel->bookmarks, rmc_name_id(sender));
    return bookmark != NULL && bookmark->set && bookmark->stream == stream ? bookmark : NULL;
}

static uint64_t first_lacking(const rmc_channel_t *channel, const rmc_name_t *sender,
                              uint32_t stream, uint64_t offered_seq)
{
    const bookmark_t *bookmark = bookmark_in(channel, sender, stream);
    return rmc_max(offered_seq, bookmark != NULL ? bookmark->next_seq : 0);
}

static bool is_same_sender(const rmc_name_t *a, const rmc_name_t *b)
{
    return a->rank != RMC_RANK_NONE ? a->rank == b->rank : rmc_name_id(a) == rmc_name_id(b);
}

/* In a tree, the sender's next stream may have come first, by another path, and may never end. */
static bool has_overtaken(const rmc_feed_t *earlier, const rmc_feed_t *feed)
{
    return !earlier->ending.known && rmc_serial_after(earlier->stream, feed->stream) &&
           rmc_name_id(&earlier->message.sender) == rmc_name_id(&feed->message.sender);
}

static void give_up(rmc_feed_t *feed)
{
    const rmc_message_t *message = &feed->message;

    feed->state = RMC_FEED_EXHAUSTED;
    rmc_list_remove(&feed->in_turn);
    rmc_channel_unblock(message->channel);
    rmc_feed_raise_loss(
        feed, first_lacking(message->channel, &message->sender, feed->stream, feed->at.seq),
        feed->ending.known ? feed->ending.end_seq : RMC_SEQ_OPEN, RMC_ECLOSED);
}

int rmc_succession_begin(rmc_feed_t *feed)
{
    rmc_channel_t *channel = feed->message.channel;
    const rmc_name_t *sender = &feed->message.sender;

    if (feed->overtaken) {
        give_up(feed);
        return RMC_EAGAIN;
    }
    RMC_LIST_EACH (rmc_feed_t, earlier, &channel->feeds, in_channel) {
        if (earlier == feed)
            break;
        if (earlier->state >= RMC_FEED_EXHAUSTED ||
            !is_same_sender(sender, &earlier->message.sender))
            continue;
        if (has_overtaken(earlier, feed))
            give_up(feed);
        return RMC_EAGAIN;
    }

    /* The bookmark is made now, since the end of a feed must not fail. */
    bookmark_t *bookmark = rmc_map_get(&channel->bookmarks, rmc_name_id(sender));
    if (bookmark == NULL) {
        bookmark = calloc(1, sizeof *bookmark);
        if (bookmark == NULL || rmc_map_put(&channel->bookmarks, rmc_name_id(sender), bookmark)) {
            free(bookmark);
            return RMC_ENOMEM;
        }
    }

    bool resumed = bookmark_in(channel, sender, feed->stream) != NULL;
    if (resumed && bookmark->abandoned) {
        rmc_feed_abandon(feed);
        return RMC_EAGAIN;
    }
    feed->fresh_seq = resumed ? bookmark->next_seq : 0;
    feed->repeats = feed->at.seq < feed->fresh_seq;
    feed->plain_seq = rmc_max(1, rmc_max(feed->fresh_seq, feed->live_seq));
    feed->state = RMC_FEED_READING;
    if (resumed || feed->owed)
        rmc_feed_raise_loss(feed, feed->fresh_seq, feed->at.seq,
                            resumed ? bookmark->status : RMC_ELOST);
    return 0;
}

void rmc_succession_end(rmc_feed_t *feed)
{
    rmc_channel_t *channel = feed->message.channel;
    uint64_t id = rmc_name_id(&feed->message.sender);
    uint64_t next_seq = rmc_min(rmc_max(feed->at.seq, feed->fresh_seq), feed->stuck_seq);

    bookmark_t *bookmark = rmc_map_get(&channel->bookmarks, id);
    if (feed->ending.may_resume && channel->bookmarks.count <= BOOKMARKS_MAX) {
        *bookmark = (bookmark_t){.stream = feed->stream,
                                 .next_seq = next_seq,
                                 .status = feed->ending.status,
                                 .set = true};
    } else {
        rmc_map_remove(&channel->bookmarks, id, bookmark);
        free(bookmark);
    }
    feed->state = RMC_FEED_EXHAUSTED;
    rmc_channel_unblock(channel);
    rmc_feed_raise_loss(feed, next_seq, feed->ending.end_seq, feed->ending.status);
}

void rmc_succession_abandon(const rmc_feed_t *feed)
{
    bookmark_t *bookmark = bookmark_in(feed->message.channel, &feed->message.sender, feed->stream);
    if (bookmark != NULL)
        bookmark->abandoned = true;
}
