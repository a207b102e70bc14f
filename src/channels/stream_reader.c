#include "channels/stream_reader.h"

#include "channels/dispatch.h"
#include "channels/resumption.h"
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

static rmc_dispatcher_t *dispatcher_of(const rmc_stream_reader_t *reader)
{
    return reader->message.channel->dispatcher;
}

static void report(rmc_stream_reader_t *reader)
{
    rmc_list_append(&dispatcher_of(reader)->reports, &reader->in_reports);
}

void rmc_stream_reader_attach(rmc_stream_reader_t *reader)
{
    reader->stuck_seq = UINT64_MAX;
    rmc_list_init(&reader->pending);
    rmc_list_append(&reader->message.channel->readers, &reader->in_channel);
    if (reader->message.channel->closed)
        rmc_stream_reader_abandon(reader);
}

void rmc_stream_reader_fini(rmc_stream_reader_t *reader)
{
    if (rmc_listed(&reader->in_channel)) {
        RMC_LIST_EACH (rmc_queued_message_t, queued, &reader->pending, in_reader) {
            queued->reader = NULL;
            rmc_list_remove(&queued->in_reader);
        }
    }
    rmc_list_remove(&reader->in_channel);
    rmc_list_remove(&reader->in_turn);
    rmc_list_remove(&reader->in_reports);
    rmc_assembly_fini(&reader->assembly);
}

void rmc_stream_reader_wake(rmc_stream_reader_t *reader)
{
    if (reader->state < RMC_STREAM_READER_EXHAUSTED)
        rmc_list_append(&dispatcher_of(reader)->active, &reader->in_turn);
}

static void finish(rmc_stream_reader_t *reader)
{
    reader->state = RMC_STREAM_READER_FINISHED;
    rmc_list_remove(&reader->in_turn);
    report(reader);
}

/* The first message that the feed has read and that is not consumed, or UINT64_MAX. */
static uint64_t first_unconsumed(const rmc_stream_reader_t *reader)
{
    const rmc_queued_message_t *pending =
        RMC_LIST_FIRST(&reader->pending, rmc_queued_message_t, in_reader);
    return rmc_min(pending != NULL ? pending->message.seq : UINT64_MAX, reader->stuck_seq);
}

static bool is_same_stream(const rmc_stream_reader_t *a, const rmc_stream_reader_t *b)
{
    return a->stream == b->stream &&
           rmc_name_id(&a->message.sender) == rmc_name_id(&b->message.sender);
}

uint64_t rmc_stream_reader_earlier_pending_seq(const rmc_stream_reader_t *reader)
{
    uint64_t seq = UINT64_MAX;

    if (RMC_LIKELY(!reader->repeats))
        return seq;
    RMC_LIST_EACH (rmc_stream_reader_t, earlier, &reader->message.channel->readers, in_channel) {
        if (earlier == reader)
            break;
        if (is_same_stream(earlier, reader) && !rmc_list_empty(&earlier->pending))
            seq = rmc_min(seq, first_unconsumed(earlier));
    }
    return seq;
}

/* Brings the cursor up to date, and reports the feed if someone asked to be told. */
RMC_NOINLINE static void publish(rmc_stream_reader_t *reader)
{
    rmc_cursor_t *cursor = reader->cursor;
    uint64_t earlier_seq = rmc_stream_reader_earlier_pending_seq(reader);
    uint64_t consumed_seq = rmc_min(reader->at.seq, rmc_min(first_unconsumed(reader), earlier_seq));

    /* The fast paths confirm each message as they deliver it, so they wait for the earlier feeds.
     */
    if (RMC_UNLIKELY(reader->repeats) && earlier_seq == UINT64_MAX)
        reader->repeats = false;
    atomic_store_explicit(&cursor->consumed_seq, consumed_seq, memory_order_release);
    atomic_store_explicit(&cursor->released, reader->at.position, memory_order_release);
    rmc_fence();
    if (rmc_cursor_meets(&cursor->tell_released, reader->at.position))
        report(reader);
    if (rmc_cursor_meets(&cursor->tell_consumed_seq, consumed_seq))
        report(reader);
    if (reader->state == RMC_STREAM_READER_EXHAUSTED && rmc_list_empty(&reader->pending) &&
        !reader->repeats)
        finish(reader);
}

void rmc_stream_reader_mark_consumed(rmc_queued_message_t *queued)
{
    rmc_stream_reader_t *reader = queued->reader;
    if (reader == NULL)
        return;
    queued->reader = NULL;
    rmc_list_remove(&queued->in_reader);
    publish(reader);
    if (RMC_LIKELY(reader->state < RMC_STREAM_READER_EXHAUSTED))
        return;
    RMC_LIST_EACH (rmc_stream_reader_t, later, &reader->message.channel->readers, in_channel) {
        if (later->repeats && later->state != RMC_STREAM_READER_FINISHED &&
            is_same_stream(later, reader))
            publish(later);
    }
}

void rmc_stream_reader_fail(rmc_stream_reader_t *reader, uint64_t seq, int status)
{
    reader->stuck_seq = rmc_min(reader->stuck_seq, seq);
    reader->available = 0;
    reader->assembly.size = 0; /* or a whole one would be tried again and again */
    reader->ending =
        (rmc_end_of_stream_t){.known = true, .status = status, .end_seq = RMC_SEQ_OPEN};
    rmc_stream_reader_wake(reader);
}

void rmc_stream_reader_abandon(rmc_stream_reader_t *reader)
{
    reader->stuck_seq = rmc_min(reader->stuck_seq, rmc_stream_reader_earlier_pending_seq(reader));
    RMC_LIST_EACH (rmc_queued_message_t, queued, &reader->pending, in_reader) {
        if (rmc_listed(&queued->in_channel))
            reader->stuck_seq = rmc_min(reader->stuck_seq, queued->message.seq);
    }
    if (reader->state == RMC_STREAM_READER_EXHAUSTED && reader->stuck_seq != UINT64_MAX)
        rmc_resumption_abandon(reader);
    finish(reader);
}

/* Finds a place for the message in `feed->message`. RMC_EAGAIN: it must come again. */
static int route(rmc_stream_reader_t *reader)
{
    const rmc_message_t *message = &reader->message;
    rmc_dispatcher_t *dispatcher = dispatcher_of(reader);
    rmc_posted_receive_t *posted =
        rmc_receive_table_match(message->channel, message->tag, &message->sender);

    if (posted != NULL && rmc_posted_receive_is_armed(posted) && !rmc_listed(&posted->in_due))
        return rmc_dispatch_deliver(dispatcher, posted, message);
    /* A thread that receives in a loop will come for it sooner than it could be held. */
    if (posted != NULL && reader->served && dispatcher->unlock != NULL) {
        reader->served = false;
        dispatcher->interrupted = dispatcher->yield_to_receivers = true;
        return RMC_EAGAIN;
    }
    return rmc_pending_queue_add(message, posted, reader);
}

RMC_NOINLINE static int refuse(rmc_stream_reader_t *reader)
{
    uint64_t seq = reader->at.seq++;
    atomic_store(&reader->cursor->refused_seq, seq + 1);
    if (seq >= reader->fresh_seq)
        rmc_stream_reader_raise_loss(reader, seq, seq + 1, RMC_EMSGSIZE);
    return 0;
}

static uint64_t most_bytes(const rmc_stream_reader_t *reader, uint64_t header)
{
    bool has_table = (rmc_record_flags(header) & RMC_RECORD_KIND) == RMC_PAYLOAD_IOVEC;
    return dispatcher_of(reader)->max_message_size +
           (has_table ? rmc_parts_table_size(RMC_IOV_MAX) : 0);
}

/* Fills in the next message. */
static rmc_message_t *describe(rmc_stream_reader_t *reader, uint64_t header, const uint8_t *data,
                               size_t size)
{
    rmc_message_t *message = &reader->message;
    uint64_t seq = reader->at.seq;

    message->data = data;
    message->size = size;
    message->seq = seq;
    message->tag = rmc_record_tag(header);
    message->kind = rmc_record_flags(header) & RMC_RECORD_KIND;
    message->flags = (seq == 0 ? RMC_MESSAGE_RESTART : 0U) |
                     (seq < reader->live_seq ? RMC_MESSAGE_REPLAYED : 0U);
    return message;
}

/* Any whole message, the slow way. */
static int take_message(rmc_stream_reader_t *reader, uint64_t header, const uint8_t *data,
                        size_t size)
{
    const rmc_message_t *message = describe(reader, header, data, size);
    uint64_t seq = reader->at.seq;

    if (message->kind > RMC_PAYLOAD_BUFFER || message->tag <= RMC_TAG_INVALID)
        return RMC_EPROTO;
    size_t parts = 0;
    bool has_table = message->kind == RMC_PAYLOAD_IOVEC && rmc_parts_count(data, size, &parts) == 0;
    if (size - (has_table ? rmc_parts_table_size(parts) : 0) >
        dispatcher_of(reader)->max_message_size)
        return refuse(reader);

    int rc = seq < reader->fresh_seq ? 0 : route(reader);
    reader->at.seq += rc == 0;
    return rc;
}

static int take_assembled(rmc_stream_reader_t *reader)
{
    rmc_assembly_t *assembly = &reader->assembly;
    int rc = take_message(reader, assembly->header, assembly->data, assembly->size);
    if (rc == 0)
        assembly->size = 0;
    return rc;
}

/* Any record, the slow way. */
static int take_record(rmc_stream_reader_t *reader, uint64_t header, const uint8_t *payload)
{
    int rc;

    reader->last_header = header;
    if (rmc_record_flags(header) & (RMC_RECORD_HEAD | RMC_RECORD_SEQUEL)) {
        rc = rmc_assembly_add(&reader->assembly, header, payload, most_bytes(reader, header));
        rc = rc == RMC_EMSGSIZE ? refuse(reader) : rc;
    } else if (reader->assembly.size > 0) {
        rc = RMC_EPROTO;
    } else {
        rc = take_message(reader, header, payload, rmc_record_length(header));
    }
    if (rc == 0)
        reader->at.position += rmc_record_size(rmc_record_length(header));
    return rc;
}

/* The header of the record at `position`, or 0 if that record is not all there yet. */
static inline uint64_t peek(const rmc_stream_reader_t *reader, uint64_t position)
{
    if (position + RMC_RECORD_HEADER > reader->available)
        return 0;
    uint64_t header = rmc_record_load(rmc_ring_at(&reader->ring, position));
    return position + rmc_record_size(rmc_record_length(header)) <= reader->available ? header : 0;
}

static uint64_t most_in_record(const rmc_stream_reader_t *reader)
{
    return rmc_min(rmc_record_max_length(reader->ring.size),
                   dispatcher_of(reader)->max_message_size);
}

/* The slot for a record that can go straight to a callback, or NULL. Fills in the message. */
static inline rmc_posted_receive_t *match_plain(rmc_message_t *message, uint64_t header)
{
    const rmc_channel_t *channel = message->channel;
    unsigned flags = rmc_record_flags(header) & ~(unsigned)RMC_RECORD_BURST;
    rmc_posted_receive_t *posted = NULL;

    if (flags - RMC_RECORD_PRESENT > RMC_PAYLOAD_BUFFER)
        return NULL;
    message->tag = rmc_record_tag(header);
    message->kind = flags & RMC_RECORD_KIND;
    if (channel->receives.filtered == 0)
        posted = rmc_map_get(&channel->receives.by_tag, message->tag);
    return posted != NULL ? posted
                          : rmc_receive_table_match(channel, message->tag, &message->sender);
}

static inline bool is_simple(const rmc_posted_receive_t *posted, const rmc_message_t *message)
{
    return !posted->once && message->kind != RMC_PAYLOAD_IOVEC;
}

/* Returns whether the message was consumed. */
static inline bool call_plain(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                              rmc_message_t *message)
{
    if (RMC_LIKELY(is_simple(posted, message)))
        return rmc_dispatch_call(dispatcher, posted, posted->callback, message);

    int rc = rmc_dispatch_to_callback(dispatcher, posted, message);
    message->iov = NULL;
    message->iov_count = 0;
    return rc == 0;
}

/* Gives the callback the message that is filled in, and goes on while the next record has the same
 * header. Where each lies is then known before the last has been read, and nothing needs checking
 * anew. Returns how many were consumed. There must be no lock to give up around each. */
RMC_NOINLINE static uint64_t call_in_a_row(rmc_stream_reader_t *reader,
                                           rmc_posted_receive_t *posted, uint64_t header,
                                           uint64_t most)
{
    rmc_message_t *message = &reader->message;
    rmc_dispatcher_t *dispatcher = dispatcher_of(reader);
    const uint8_t *data = message->data;
    uint64_t size = rmc_record_size(message->size);
    uint64_t first_seq = message->seq;
    uint64_t seq = first_seq;

    rmc_delivery_begin(dispatcher, posted, message);
    for (uint64_t end_seq = seq + most;; message->data = data, message->seq = seq) {
        __builtin_prefetch(data + PREFETCH_BYTES);
        posted->callback(message, posted->arg);
        if (RMC_UNLIKELY(dispatcher->delivery.deferred))
            break;
        atomic_store_explicit(&reader->cursor->consumed_seq, ++seq, memory_order_release);
        data += size;
        if (RMC_UNLIKELY(dispatcher->interrupted || seq == end_seq || !posted->plain ||
                         rmc_record_load(data - RMC_RECORD_HEADER) != header))
            break;
    }
    bool counted = rmc_delivery_end(dispatcher);
    dispatcher->calls += seq - first_seq - counted;
    return seq - first_seq;
}

/* The hot loop: whole messages, each straight to a callback. It stops at anything else, at `stop`,
 * or when a callback changes something. */
RMC_FLATTEN RMC_NOINLINE static void read_plain(rmc_stream_reader_t *reader, uint64_t stop)
{
    rmc_message_t *message = &reader->message;
    rmc_dispatcher_t *dispatcher = message->channel->dispatcher;
    uint64_t most = most_in_record(reader);
    rmc_mark_t at = reader->at;
    uint64_t matched = 0; /* the header that `slot` is for */
    rmc_posted_receive_t *posted = NULL;
    uint64_t last = 0;
    unsigned repeats = 0;

    message->flags = 0;
    while (at.position < stop && !dispatcher->interrupted) {
        uint64_t header = peek(reader, at.position);
        if (RMC_UNLIKELY(header == 0 || rmc_record_length(header) > most))
            break;
        if (posted == NULL || (header ^ matched) > RMC_RECORD_LENGTH_MASK)
            posted = match_plain(message, matched = header);
        if (RMC_UNLIKELY(posted == NULL || !posted->plain))
            break;

        message->data = rmc_ring_at(&reader->ring, at.position) + RMC_RECORD_HEADER;
        /* Ahead of a lone message that would only take lines from the sender. */
        if (rmc_record_flags(header) & RMC_RECORD_BURST)
            __builtin_prefetch((const uint8_t *)message->data + PREFETCH_BYTES);
        message->size = rmc_record_length(header);
        message->seq = at.seq;
        uint64_t size = rmc_record_size(rmc_record_length(header));
        repeats = header == last ? repeats + 1 : 0;
        last = header;
        if (repeats >= ROW_REPEATS && dispatcher->unlock == NULL && is_simple(posted, message)) {
            uint64_t fit = (rmc_min(stop, reader->available) - at.position) / size;
            uint64_t count = call_in_a_row(reader, posted, header, rmc_max(fit, 1));
            at = (rmc_mark_t){at.position + count * size, at.seq + count};
            continue;
        }
        if (RMC_UNLIKELY(!call_plain(dispatcher, posted, message)))
            break;
        at.position += size;
        atomic_store_explicit(&reader->cursor->consumed_seq, ++at.seq, memory_order_release);
    }
    reader->at = at;
    reader->last_header = matched != 0 ? matched : reader->last_header;
}

/* Where the batch ends. A lone message that finds the program spinning is a batch to itself:
 * looking behind it would cost a cache miss before the program can answer. */
static uint64_t batch_end(const rmc_stream_reader_t *reader)
{
    bool lone = reader->idle_polls >= SPINNING_POLLS &&
                !(rmc_record_flags(peek(reader, reader->at.position)) & RMC_RECORD_BURST);
    uint64_t most = reader->available == UINT64_MAX ? BATCH_BYTES : REBUILT_BATCH_BYTES;
    return reader->at.position + (lone ? 1 : rmc_min(most, reader->ring.size / 4));
}

static int read_batch(rmc_stream_reader_t *reader)
{
    rmc_dispatcher_t *dispatcher = dispatcher_of(reader);
    uint64_t stop = batch_end(reader);

    while (!dispatcher->interrupted) {
        int rc;
        if (rmc_assembly_is_whole(&reader->assembly)) {
            rc = take_assembled(reader);
        } else {
            if (reader->at.seq >= reader->plain_seq && reader->assembly.size == 0 &&
                rmc_list_empty(&reader->pending) && !reader->repeats)
                read_plain(reader, stop);
            if (dispatcher->interrupted || reader->at.position >= stop)
                break;
            uint64_t header = peek(reader, reader->at.position);
            if (header == 0)
                return DRY;
            /* A mapped log is another process's memory: this keeps every read inside the ring. */
            if (rmc_record_length(header) > rmc_record_max_length(reader->ring.size))
                return RMC_EPROTO;
            rc = take_record(reader, header,
                             rmc_ring_at(&reader->ring, reader->at.position) + RMC_RECORD_HEADER);
        }
        if (rc != 0)
            return rc;
    }
    return MORE;
}

static void block(rmc_stream_reader_t *reader)
{
    rmc_channel_t *channel = reader->message.channel;

    rmc_list_remove(&reader->in_turn);
    rmc_list_append(&channel->blocked_readers, &reader->in_turn);
    if (!channel->paused)
        rmc_list_append(&channel->dispatcher->blocked, &channel->in_blocked);
}

static bool has_message(const rmc_stream_reader_t *reader)
{
    return peek(reader, reader->at.position) != 0 || rmc_assembly_is_whole(&reader->assembly);
}

bool rmc_stream_readers_have_message(rmc_list_t *readers)
{
    RMC_LIST_EACH (rmc_stream_reader_t, reader, readers, in_turn) {
        if (has_message(reader))
            return true;
    }
    return false;
}

static bool is_polled(const rmc_stream_reader_t *reader)
{
    return reader->state == RMC_STREAM_READER_READING && reader->available == UINT64_MAX &&
           !reader->ending.known;
}

static int advance(rmc_stream_reader_t *reader)
{
    const rmc_channel_t *channel = reader->message.channel;

    channel->dispatcher->interrupted = false;
    if (reader->state == RMC_STREAM_READER_NEW) {
        int rc = rmc_resumption_begin(reader);
        if (rc != 0 || channel->dispatcher->interrupted)
            return rc;
    }
    if (!has_message(reader))
        return DRY;
    /* Until the first receive is posted, everything waits in the log. */
    if (channel->paused ||
        !(channel->listening || (channel->dispatcher->any->listening && !channel->is_private)))
        return RMC_EAGAIN;
    return read_batch(reader);
}

/* A reader on the heels of a burst takes each cache line from the sender while it is still being
 * written, which slows both severalfold. So after catching up it pauses, in proportion to what it
 * has just read: in a stream the pauses grow, while a short burst is hardly held up. */
static void plan_pause(const rmc_stream_reader_t *reader, uint64_t batch_bytes)
{
    rmc_dispatcher_t *dispatcher = dispatcher_of(reader);

    if (rmc_record_flags(reader->last_header) & RMC_RECORD_BURST)
        dispatcher->pause =
            (unsigned)rmc_clamp(batch_bytes / BYTES_PER_PAUSE, dispatcher->pause, PAUSE_MAX);
}

bool rmc_stream_reader_run(rmc_stream_reader_t *reader)
{
    if (is_polled(reader) && !has_message(reader))
        return false;

    uint64_t start = reader->at.position;
    int rc = advance(reader);
    reader->served |= dispatcher_of(reader)->yielding;
    if (rc == DRY && is_polled(reader))
        plan_pause(reader, reader->at.position - start);
    if (reader->state == RMC_STREAM_READER_READING && rc == DRY && reader->ending.known) {
        rmc_list_remove(&reader->in_turn);
        rmc_resumption_end(reader);
    }
    publish(reader);
    if (reader->state >= RMC_STREAM_READER_EXHAUSTED)
        return true;
    /* This is the engine's chance to rewind a rebuilt log. */
    if (rc == DRY && reader->available != UINT64_MAX && reader->at.position != start)
        report(reader);

    /* A callback may defer a message and resume the channel in one go. */
    bool resumed = dispatcher_of(reader)->interrupted && !reader->message.channel->paused;
    if (rc == RMC_EAGAIN && !resumed)
        block(reader);
    else if (rc == RMC_EPROTO)
        rmc_stream_reader_fail(reader, reader->at.seq, rc);
    else if (rc == RMC_ENOMEM)
        dispatcher_of(reader)->out_of_memory = true;
    else if (rc == DRY && !is_polled(reader))
        rmc_list_remove(&reader->in_turn);
    return true;
}

bool rmc_stream_reader_serve(rmc_stream_reader_t *reader, rmc_posted_receive_t *posted)
{
    const rmc_channel_t *channel = reader->message.channel;
    if (RMC_UNLIKELY(reader->state != RMC_STREAM_READER_READING || channel->paused ||
                     reader->assembly.size > 0 || reader->at.seq < reader->plain_seq ||
                     reader->repeats))
        return false;

    uint64_t header = peek(reader, reader->at.position);
    uint64_t before = reader->at.position;
    size_t length = rmc_record_length(header);
    if (RMC_UNLIKELY(length > most_in_record(reader) || rmc_record_tag(header) <= RMC_TAG_INVALID ||
                     match_plain(&reader->message, header) != posted))
        return false;
    describe(reader, header, rmc_ring_at(&reader->ring, before) + RMC_RECORD_HEADER, length);
    if (rmc_dispatch_deliver(channel->dispatcher, posted, &reader->message) != 0)
        return true;
    reader->at = (rmc_mark_t){before + rmc_record_size(length), reader->at.seq + 1};
    reader->served = true;
    if (before / SERVED_BYTES == reader->at.position / SERVED_BYTES &&
        rmc_list_empty(&reader->pending) && has_message(reader) &&
        reader->cursor->tell_consumed_seq == 0) {
        atomic_store_explicit(&reader->cursor->consumed_seq, reader->at.seq, memory_order_release);
        return true;
    }
    publish(reader);

    /* Other senders get their turn after each batch's worth. */
    if (before / BATCH_BYTES != reader->at.position / BATCH_BYTES) {
        rmc_list_remove(&reader->in_turn);
        rmc_stream_reader_wake(reader);
    }
    return true;
}

void rmc_stream_reader_stop_polling(rmc_stream_reader_t *reader)
{
    if (!is_polled(reader) || has_message(reader))
        return;
    /* The sender appends, fences and reads the flag, so one of the two sees the other. */
    atomic_store(&reader->cursor->tell_appended, 1);
    rmc_fence();
    reader->idle_polls = 0;
    if (!has_message(reader))
        rmc_list_remove(&reader->in_turn);
}
