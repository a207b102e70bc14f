#include "channels/feed.h"

#include "channels/dispatch.h"
#include "channels/succession.h"
#include "core/base/identity.h"
#include "core/log/parts.h"

/* A batch ends after this much of the log, so that the sender gets room back in good time and
 * other feeds get their turn. */
#define BATCH_BYTES (128 * RMC_KIB)
/* A rebuilt log is read faster than one poll can fill it, or it would grow out of the cache. */
#define REBUILT_BATCH_BYTES (512 * RMC_KIB)

/* This many polls in vain show that the program does nothing else. */
#define SPINNING_POLLS 4U

/* See plan_pause. The longest takes a few tens of microseconds. */
#define PAUSE_MAX 1024U
#define BYTES_PER_PAUSE 4U

#define PREFETCH_BYTES 512

/* A header that has come again this often is likely to go on coming. */
#define ROW_REPEATS 4U

/* Blocking receives, which take one message at a time, give the log back in steps of this. */
#define SERVED_BYTES (4 * RMC_KIB)

/* How reading stopped. Negative values are errors. */
enum { MORE, DRY };

static rmc_dispatcher_t *dispatcher_of(const rmc_feed_t *feed)
{
    return feed->message.channel->dispatcher;
}

static void report(rmc_feed_t *feed)
{
    rmc_list_append(&dispatcher_of(feed)->reports, &feed->in_reports);
}

void rmc_feed_attach(rmc_feed_t *feed)
{
    feed->stuck_seq = UINT64_MAX;
    rmc_list_init(&feed->held);
    rmc_list_append(&feed->message.channel->feeds, &feed->in_channel);
    if (feed->message.channel->closed)
        rmc_feed_abandon(feed);
}

void rmc_feed_fini(rmc_feed_t *feed)
{
    if (rmc_listed(&feed->in_channel)) {
        RMC_LIST_EACH (rmc_kept_t, kept, &feed->held, in_feed) {
            kept->feed = NULL;
            rmc_list_remove(&kept->in_feed);
        }
    }
    rmc_list_remove(&feed->in_channel);
    rmc_list_remove(&feed->in_turn);
    rmc_list_remove(&feed->in_reports);
    rmc_assembly_fini(&feed->assembly);
}

void rmc_feed_wake(rmc_feed_t *feed)
{
    if (feed->state < RMC_FEED_EXHAUSTED)
        rmc_list_append(&dispatcher_of(feed)->active, &feed->in_turn);
}

static void finish(rmc_feed_t *feed)
{
    feed->state = RMC_FEED_FINISHED;
    rmc_list_remove(&feed->in_turn);
    report(feed);
}

/* The first message that the feed has read and that is not consumed, or UINT64_MAX. */
static uint64_t first_unconsumed(const rmc_feed_t *feed)
{
    const rmc_kept_t *held = RMC_LIST_FIRST(&feed->held, rmc_kept_t, in_feed);
    return rmc_min(held != NULL ? held->message.seq : UINT64_MAX, feed->stuck_seq);
}

static bool is_same_stream(const rmc_feed_t *a, const rmc_feed_t *b)
{
    return a->stream == b->stream &&
           rmc_name_id(&a->message.sender) == rmc_name_id(&b->message.sender);
}

uint64_t rmc_feed_first_held_earlier(const rmc_feed_t *feed)
{
    uint64_t seq = UINT64_MAX;

    if (RMC_LIKELY(!feed->repeats))
        return seq;
    RMC_LIST_EACH (rmc_feed_t, earlier, &feed->message.channel->feeds, in_channel) {
        if (earlier == feed)
            break;
        if (is_same_stream(earlier, feed) && !rmc_list_empty(&earlier->held))
            seq = rmc_min(seq, first_unconsumed(earlier));
    }
    return seq;
}

/* Brings the cursor up to date, and reports the feed if someone asked to be told. */
RMC_NOINLINE static void publish(rmc_feed_t *feed)
{
    rmc_cursor_t *cursor = feed->cursor;
    uint64_t earlier_seq = rmc_feed_first_held_earlier(feed);
    uint64_t consumed_seq = rmc_min(feed->at.seq, rmc_min(first_unconsumed(feed), earlier_seq));

    /* The fast paths confirm each message as they deliver it, so they wait for the earlier feeds.
     */
    if (RMC_UNLIKELY(feed->repeats) && earlier_seq == UINT64_MAX)
        feed->repeats = false;
    atomic_store_explicit(&cursor->consumed_seq, consumed_seq, memory_order_release);
    atomic_store_explicit(&cursor->released, feed->at.position, memory_order_release);
    rmc_fence();
    if (rmc_cursor_meets(&cursor->tell_released, feed->at.position))
        report(feed);
    if (rmc_cursor_meets(&cursor->tell_consumed_seq, consumed_seq))
        report(feed);
    if (feed->state == RMC_FEED_EXHAUSTED && rmc_list_empty(&feed->held) && !feed->repeats)
        finish(feed);
}

void rmc_feed_forget(rmc_kept_t *kept)
{
    rmc_feed_t *feed = kept->feed;
    if (feed == NULL)
        return;
    kept->feed = NULL;
    rmc_list_remove(&kept->in_feed);
    publish(feed);
    if (RMC_LIKELY(feed->state < RMC_FEED_EXHAUSTED))
        return;
    RMC_LIST_EACH (rmc_feed_t, later, &feed->message.channel->feeds, in_channel) {
        if (later->repeats && later->state != RMC_FEED_FINISHED && is_same_stream(later, feed))
            publish(later);
    }
}

void rmc_feed_fail(rmc_feed_t *feed, uint64_t seq, int status)
{
    feed->stuck_seq = rmc_min(feed->stuck_seq, seq);
    feed->available = 0;
    feed->assembly.size = 0; /* or a whole one would be tried again and again */
    feed->ending = (rmc_ending_t){.known = true, .status = status, .end_seq = RMC_SEQ_OPEN};
    rmc_feed_wake(feed);
}

void rmc_feed_abandon(rmc_feed_t *feed)
{
    feed->stuck_seq = rmc_min(feed->stuck_seq, rmc_feed_first_held_earlier(feed));
    RMC_LIST_EACH (rmc_kept_t, kept, &feed->held, in_feed) {
        if (rmc_listed(&kept->in_channel))
            feed->stuck_seq = rmc_min(feed->stuck_seq, kept->message.seq);
    }
    if (feed->state == RMC_FEED_EXHAUSTED && feed->stuck_seq != UINT64_MAX)
        rmc_succession_abandon(feed);
    finish(feed);
}

/* Finds a place for the message in `feed->message`. RMC_EAGAIN: it must come again. */
static int route(rmc_feed_t *feed)
{
    const rmc_message_t *message = &feed->message;
    rmc_dispatcher_t *dispatcher = dispatcher_of(feed);
    rmc_slot_t *slot = rmc_slots_match(message->channel, message->tag, &message->sender);

    if (slot != NULL && rmc_slot_is_posted(slot) && !rmc_listed(&slot->in_due))
        return rmc_dispatch_deliver(dispatcher, slot, message);
    /* A thread that receives in a loop will come for it sooner than it could be held. */
    if (slot != NULL && feed->served && dispatcher->unlock != NULL) {
        feed->served = false;
        dispatcher->interrupted = dispatcher->making_way = true;
        return RMC_EAGAIN;
    }
    return rmc_hold_keep(message, slot, feed);
}

RMC_NOINLINE static int refuse(rmc_feed_t *feed)
{
    uint64_t seq = feed->at.seq++;
    atomic_store(&feed->cursor->refused_seq, seq + 1);
    if (seq >= feed->fresh_seq)
        rmc_feed_raise_loss(feed, seq, seq + 1, RMC_EMSGSIZE);
    return 0;
}

static uint64_t most_bytes(const rmc_feed_t *feed, uint64_t header)
{
    bool has_table = (rmc_record_flags(header) & RMC_RECORD_KIND) == RMC_PAYLOAD_IOVEC;
    return dispatcher_of(feed)->max_message_size +
           (has_table ? rmc_parts_table_size(RMC_IOV_MAX) : 0);
}

/* Fills in the next message. */
static rmc_message_t *describe(rmc_feed_t *feed, uint64_t header, const uint8_t *data, size_t size)
{
    rmc_message_t *message = &feed->message;
    uint64_t seq = feed->at.seq;

    message->data = data;
    message->size = size;
    message->seq = seq;
    message->tag = rmc_record_tag(header);
    message->kind = rmc_record_flags(header) & RMC_RECORD_KIND;
    message->flags =
        (seq == 0 ? RMC_MESSAGE_RESTART : 0U) | (seq < feed->live_seq ? RMC_MESSAGE_REPLAYED : 0U);
    return message;
}

/* Any whole message, the slow way. */
static int take_message(rmc_feed_t *feed, uint64_t header, const uint8_t *data, size_t size)
{
    const rmc_message_t *message = describe(feed, header, data, size);
    uint64_t seq = feed->at.seq;

    if (message->kind > RMC_PAYLOAD_BUFFER || message->tag <= RMC_TAG_INVALID)
        return RMC_EPROTO;
    size_t parts = 0;
    bool has_table = message->kind == RMC_PAYLOAD_IOVEC && rmc_parts_count(data, size, &parts) == 0;
    if (size - (has_table ? rmc_parts_table_size(parts) : 0) >
        dispatcher_of(feed)->max_message_size)
        return refuse(feed);

    int rc = seq < feed->fresh_seq ? 0 : route(feed);
    feed->at.seq += rc == 0;
    return rc;
}

static int take_assembled(rmc_feed_t *feed)
{
    rmc_assembly_t *assembly = &feed->assembly;
    int rc = take_message(feed, assembly->header, assembly->data, assembly->size);
    if (rc == 0)
        assembly->size = 0;
    return rc;
}

/* Any record, the slow way. */
static int take_record(rmc_feed_t *feed, uint64_t header, const uint8_t *payload)
{
    int rc;

    feed->last_header = header;
    if (rmc_record_flags(header) & (RMC_RECORD_HEAD | RMC_RECORD_SEQUEL)) {
        rc = rmc_assembly_add(&feed->assembly, header, payload, most_bytes(feed, header));
        rc = rc == RMC_EMSGSIZE ? refuse(feed) : rc;
    } else if (feed->assembly.size > 0) {
        rc = RMC_EPROTO;
    } else {
        rc = take_message(feed, header, payload, rmc_record_length(header));
    }
    if (rc == 0)
        feed->at.position += rmc_record_size(rmc_record_length(header));
    return rc;
}

/* The header of the record at `position`, or 0 if that record is not all there yet. */
static inline uint64_t peek(const rmc_feed_t *feed, uint64_t position)
{
    if (position + RMC_RECORD_HEADER > feed->available)
        return 0;
    uint64_t header = rmc_record_load(rmc_ring_at(&feed->ring, position));
    return position + rmc_record_size(rmc_record_length(header)) <= feed->available ? header : 0;
}

static uint64_t most_in_record(const rmc_feed_t *feed)
{
    return rmc_min(rmc_record_max_length(feed->ring.size), dispatcher_of(feed)->max_message_size);
}

/* The slot for a record that can go straight to a callback, or NULL. Fills in the message. */
static inline rmc_slot_t *match_plain(rmc_message_t *message, uint64_t header)
{
    const rmc_channel_t *channel = message->channel;
    unsigned flags = rmc_record_flags(header) & ~(unsigned)RMC_RECORD_BURST;
    rmc_slot_t *slot = NULL;

    if (flags - RMC_RECORD_PRESENT > RMC_PAYLOAD_BUFFER)
        return NULL;
    message->tag = rmc_record_tag(header);
    message->kind = flags & RMC_RECORD_KIND;
    if (channel->slots.filtered == 0)
        slot = rmc_map_get(&channel->slots.by_tag, message->tag);
    return slot != NULL ? slot : rmc_slots_match(channel, message->tag, &message->sender);
}

static inline bool is_simple(const rmc_slot_t *slot, const rmc_message_t *message)
{
    return !slot->once && message->kind != RMC_PAYLOAD_IOVEC;
}

/* Returns whether the message was consumed. */
static inline bool call_plain(rmc_dispatcher_t *dispatcher, rmc_slot_t *slot,
                              rmc_message_t *message)
{
    if (RMC_LIKELY(is_simple(slot, message)))
        return rmc_dispatch_call(dispatcher, slot, slot->callback, message);

    int rc = rmc_dispatch_to_callback(dispatcher, slot, message);
    message->iov = NULL;
    message->iov_count = 0;
    return rc == 0;
}

/* Gives the callback the message that is filled in, and goes on while the next record has the same
 * header. Where each lies is then known before the last has been read, and nothing needs checking
 * anew. Returns how many were consumed. There must be no lock to give up around each. */
RMC_NOINLINE static uint64_t call_in_a_row(rmc_feed_t *feed, rmc_slot_t *slot, uint64_t header,
                                           uint64_t most)
{
    rmc_message_t *message = &feed->message;
    rmc_dispatcher_t *dispatcher = dispatcher_of(feed);
    const uint8_t *data = message->data;
    uint64_t size = rmc_record_size(message->size);
    uint64_t first_seq = message->seq;
    uint64_t seq = first_seq;

    rmc_delivery_begin(dispatcher, slot, message);
    for (uint64_t end_seq = seq + most;; message->data = data, message->seq = seq) {
        __builtin_prefetch(data + PREFETCH_BYTES);
        slot->callback(message, slot->arg);
        if (RMC_UNLIKELY(dispatcher->delivery.deferred))
            break;
        atomic_store_explicit(&feed->cursor->consumed_seq, ++seq, memory_order_release);
        data += size;
        if (RMC_UNLIKELY(dispatcher->interrupted || seq == end_seq || !slot->plain ||
                         rmc_record_load(data - RMC_RECORD_HEADER) != header))
            break;
    }
    bool counted = rmc_delivery_end(dispatcher);
    dispatcher->calls += seq - first_seq - counted;
    return seq - first_seq;
}

/* The hot loop: whole messages, each straight to a callback. It stops at anything else, at `stop`,
 * or when a callback changes something. */
RMC_FLATTEN RMC_NOINLINE static void read_plain(rmc_feed_t *feed, uint64_t stop)
{
    rmc_message_t *message = &feed->message;
    rmc_dispatcher_t *dispatcher = message->channel->dispatcher;
    uint64_t most = most_in_record(feed);
    rmc_mark_t at = feed->at;
    uint64_t matched = 0; /* the header that `slot` is for */
    rmc_slot_t *slot = NULL;
    uint64_t last = 0;
    unsigned repeats = 0;

    message->flags = 0;
    while (at.position < stop && !dispatcher->interrupted) {
        uint64_t header = peek(feed, at.position);
        if (RMC_UNLIKELY(header == 0 || rmc_record_length(header) > most))
            break;
        if (slot == NULL || (header ^ matched) > RMC_RECORD_LENGTH_MASK)
            slot = match_plain(message, matched = header);
        if (RMC_UNLIKELY(slot == NULL || !slot->plain))
            break;

        message->data = rmc_ring_at(&feed->ring, at.position) + RMC_RECORD_HEADER;
        /* Ahead of a lone message that would only take lines from the sender. */
        if (rmc_record_flags(header) & RMC_RECORD_BURST)
            __builtin_prefetch((const uint8_t *)message->data + PREFETCH_BYTES);
        message->size = rmc_record_length(header);
        message->seq = at.seq;
        uint64_t size = rmc_record_size(rmc_record_length(header));
        repeats = header == last ? repeats + 1 : 0;
        last = header;
        if (repeats >= ROW_REPEATS && dispatcher->unlock == NULL && is_simple(slot, message)) {
            uint64_t fit = (rmc_min(stop, feed->available) - at.position) / size;
            uint64_t count = call_in_a_row(feed, slot, header, rmc_max(fit, 1));
            at = (rmc_mark_t){at.position + count * size, at.seq + count};
            continue;
        }
        if (RMC_UNLIKELY(!call_plain(dispatcher, slot, message)))
            break;
        at.position += size;
        atomic_store_explicit(&feed->cursor->consumed_seq, ++at.seq, memory_order_release);
    }
    feed->at = at;
    feed->last_header = matched != 0 ? matched : feed->last_header;
}

/* Where the batch ends. A lone message that finds the program spinning is a batch to itself:
 * looking behind it would cost a cache miss before the program can answer. */
static uint64_t batch_end(const rmc_feed_t *feed)
{
    bool lone = feed->idle_polls >= SPINNING_POLLS &&
                !(rmc_record_flags(peek(feed, feed->at.position)) & RMC_RECORD_BURST);
    uint64_t most = feed->available == UINT64_MAX ? BATCH_BYTES : REBUILT_BATCH_BYTES;
    return feed->at.position + (lone ? 1 : rmc_min(most, feed->ring.size / 4));
}

static int read_batch(rmc_feed_t *feed)
{
    rmc_dispatcher_t *dispatcher = dispatcher_of(feed);
    uint64_t stop = batch_end(feed);

    while (!dispatcher->interrupted) {
        int rc;
        if (rmc_assembly_is_whole(&feed->assembly)) {
            rc = take_assembled(feed);
        } else {
            if (feed->at.seq >= feed->plain_seq && feed->assembly.size == 0 &&
                rmc_list_empty(&feed->held) && !feed->repeats)
                read_plain(feed, stop);
            if (dispatcher->interrupted || feed->at.position >= stop)
                break;
            uint64_t header = peek(feed, feed->at.position);
            if (header == 0)
                return DRY;
            /* A mapped log is another process's memory: this keeps every read inside the ring. */
            if (rmc_record_length(header) > rmc_record_max_length(feed->ring.size))
                return RMC_EPROTO;
            rc = take_record(feed, header,
                             rmc_ring_at(&feed->ring, feed->at.position) + RMC_RECORD_HEADER);
        }
        if (rc != 0)
            return rc;
    }
    return MORE;
}

static void block(rmc_feed_t *feed)
{
    rmc_channel_t *channel = feed->message.channel;

    rmc_list_remove(&feed->in_turn);
    rmc_list_append(&channel->blocked_feeds, &feed->in_turn);
    if (!channel->paused)
        rmc_list_append(&channel->dispatcher->blocked, &channel->in_blocked);
}

static bool has_message(const rmc_feed_t *feed)
{
    return peek(feed, feed->at.position) != 0 || rmc_assembly_is_whole(&feed->assembly);
}

bool rmc_feeds_have_message(rmc_list_t *feeds)
{
    RMC_LIST_EACH (rmc_feed_t, feed, feeds, in_turn) {
        if (has_message(feed))
            return true;
    }
    return false;
}

static bool is_polled(const rmc_feed_t *feed)
{
    return feed->state == RMC_FEED_READING && feed->available == UINT64_MAX && !feed->ending.known;
}

static int advance(rmc_feed_t *feed)
{
    const rmc_channel_t *channel = feed->message.channel;

    channel->dispatcher->interrupted = false;
    if (feed->state == RMC_FEED_NEW) {
        int rc = rmc_succession_begin(feed);
        if (rc != 0 || channel->dispatcher->interrupted)
            return rc;
    }
    if (!has_message(feed))
        return DRY;
    /* Until the first receive is posted, everything waits in the log. */
    if (channel->paused ||
        !(channel->listening || (channel->dispatcher->any->listening && !channel->is_private)))
        return RMC_EAGAIN;
    return read_batch(feed);
}

/* A reader on the heels of a burst takes each cache line from the sender while it is still being
 * written, which slows both severalfold. So after catching up it pauses, in proportion to what it
 * has just read: in a stream the pauses grow, while a short burst is hardly held up. */
static void plan_pause(const rmc_feed_t *feed, uint64_t batch_bytes)
{
    rmc_dispatcher_t *dispatcher = dispatcher_of(feed);

    if (rmc_record_flags(feed->last_header) & RMC_RECORD_BURST)
        dispatcher->pause =
            (unsigned)rmc_clamp(batch_bytes / BYTES_PER_PAUSE, dispatcher->pause, PAUSE_MAX);
}

bool rmc_feed_run(rmc_feed_t *feed)
{
    if (is_polled(feed) && !has_message(feed))
        return false;

    uint64_t start = feed->at.position;
    int rc = advance(feed);
    feed->served |= dispatcher_of(feed)->yielding;
    if (rc == DRY && is_polled(feed))
        plan_pause(feed, feed->at.position - start);
    if (feed->state == RMC_FEED_READING && rc == DRY && feed->ending.known) {
        rmc_list_remove(&feed->in_turn);
        rmc_succession_end(feed);
    }
    publish(feed);
    if (feed->state >= RMC_FEED_EXHAUSTED)
        return true;
    /* This is the engine's chance to rewind a rebuilt log. */
    if (rc == DRY && feed->available != UINT64_MAX && feed->at.position != start)
        report(feed);

    /* A callback may defer a message and resume the channel in one go. */
    bool resumed = dispatcher_of(feed)->interrupted && !feed->message.channel->paused;
    if (rc == RMC_EAGAIN && !resumed)
        block(feed);
    else if (rc == RMC_EPROTO)
        rmc_feed_fail(feed, feed->at.seq, rc);
    else if (rc == RMC_ENOMEM)
        dispatcher_of(feed)->starved = true;
    else if (rc == DRY && !is_polled(feed))
        rmc_list_remove(&feed->in_turn);
    return true;
}

bool rmc_feed_serve(rmc_feed_t *feed, rmc_slot_t *slot)
{
    const rmc_channel_t *channel = feed->message.channel;
    if (RMC_UNLIKELY(feed->state != RMC_FEED_READING || channel->paused ||
                     feed->assembly.size > 0 || feed->at.seq < feed->plain_seq || feed->repeats))
        return false;

    uint64_t header = peek(feed, feed->at.position);
    uint64_t before = feed->at.position;
    size_t length = rmc_record_length(header);
    if (RMC_UNLIKELY(length > most_in_record(feed) || rmc_record_tag(header) <= RMC_TAG_INVALID ||
                     match_plain(&feed->message, header) != slot))
        return false;
    describe(feed, header, rmc_ring_at(&feed->ring, before) + RMC_RECORD_HEADER, length);
    if (rmc_dispatch_deliver(channel->dispatcher, slot, &feed->message) != 0)
        return true;
    feed->at = (rmc_mark_t){before + rmc_record_size(length), feed->at.seq + 1};
    feed->served = true;
    if (before / SERVED_BYTES == feed->at.position / SERVED_BYTES && rmc_list_empty(&feed->held) &&
        has_message(feed) && feed->cursor->tell_consumed_seq == 0) {
        atomic_store_explicit(&feed->cursor->consumed_seq, feed->at.seq, memory_order_release);
        return true;
    }
    publish(feed);

    /* Other senders get their turn after each batch's worth. */
    if (before / BATCH_BYTES != feed->at.position / BATCH_BYTES) {
        rmc_list_remove(&feed->in_turn);
        rmc_feed_wake(feed);
    }
    return true;
}

void rmc_feed_rest(rmc_feed_t *feed)
{
    if (!is_polled(feed) || has_message(feed))
        return;
    /* The sender appends, fences and reads the flag, so one of the two sees the other. */
    atomic_store(&feed->cursor->tell_appended, 1);
    rmc_fence();
    feed->idle_polls = 0;
    if (!has_message(feed))
        rmc_list_remove(&feed->in_turn);
}
