/* How a stream reader turns the records of a log into deliveries. */
#include "channels/internal.h"
#include "channels/resumption.h"
#include "core/log/parts.h"

#include <assert.h>

/* A batch ends after this much of the log, so that the sender's window reopens promptly and other
 * readers get their turn. */
#define BATCH_BYTES (128 * RMC_KIB)
/* A rebuilt log is read faster than one poll can fill it, or it would grow out of the cache. */
#define REBUILT_BATCH_BYTES (512 * RMC_KIB)

/* After this many empty polls, the program is taken to be busy-waiting. */
#define SPINNING_POLLS 4U

/* See plan_pause. The longest takes a few tens of microseconds. */
#define PAUSE_MAX 1024U
#define BYTES_PER_PAUSE 4U

#define PREFETCH_BYTES 512

/* After this many identical headers, call_in_a_row takes over: more are likely. */
#define ROW_REPEATS 4U

/* Blocking receives, which take one message at a time, give the log back in steps of this. */
#define SERVED_BYTES (4 * RMC_KIB)

/* How reading stopped. Negative values are errors. */
enum { READ_MORE, READ_CAUGHT_UP };

/* Delivers or queues `reader->message`. RMC_EAGAIN: the message must be read again later. */
static int route(rmc_stream_reader_t *reader)
{
    const rmc_message_t *message = &reader->message;
    rmc_dispatcher_t *dispatcher = dispatcher_of(reader);
    rmc_posted_receive_t *posted =
        rmc_receive_table_match(message->channel, message->tag, &message->sender);

    if (posted != NULL && rmc_posted_receive_is_armed(posted) && !rmc_listed(&posted->in_due))
        return rmc_dispatch_deliver(dispatcher, posted, message);
    /* A thread that calls rmc_recv in a loop will fetch the message sooner than it could be
     * queued. */
    if (posted != NULL && reader->served && dispatcher->unlock != NULL) {
        reader->served = false;
        dispatcher->interrupted = dispatcher->yield_to_receivers = true;
        return RMC_EAGAIN;
    }
    return rmc_pending_queue_add(message, posted, reader);
}

/* Skips the next message, and tells both ends. */
RMC_NOINLINE static int refuse(rmc_stream_reader_t *reader, int status)
{
    uint64_t seq = reader->at.seq++;
    atomic_store(&reader->cursor->refused_seq, seq + 1);
    if (seq >= reader->fresh_seq)
        rmc_stream_reader_raise_loss(reader, seq, seq + 1, status);
    return 0;
}

/* There is no memory for the next message. Returns 0 if the message has been given up. */
RMC_NOINLINE static int on_no_memory(rmc_stream_reader_t *reader)
{
    if (reader->starved_seq != reader->at.seq) {
        reader->starved_seq = reader->at.seq;
        reader->shortage = (rmc_shortage_t){0};
    } else if (reader->memory == RMC_READER_GIVES_UP) {
        /* If the next message fails too, and soon, that is the same shortage. */
        reader->memory = RMC_READER_HAS_MEMORY;
        reader->starved_seq++;
        return refuse(reader, RMC_ENOMEM);
    }
    reader->memory = RMC_READER_LACKS_MEMORY;
    rmc_stream_reader_report(reader);
    return RMC_ENOMEM;
}

static uint64_t max_message_length(const rmc_stream_reader_t *reader, uint64_t header)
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
        return refuse(reader, RMC_EMSGSIZE);

    int rc = seq < reader->fresh_seq ? 0 : route(reader);
    reader->at.seq += rc == 0;
    return rc == RMC_ENOMEM ? on_no_memory(reader) : rc;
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
    if (rmc_record_flags(header) & (RMC_RECORD_FIRST_FRAGMENT | RMC_RECORD_CONTINUATION)) {
        rc = rmc_assembly_add(&reader->assembly, header, payload,
                              max_message_length(reader, header));
        if (rc == RMC_EMSGSIZE)
            rc = refuse(reader, rc);
        else if (rc == RMC_ENOMEM)
            rc = on_no_memory(reader);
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

static uint64_t max_record_length(const rmc_stream_reader_t *reader)
{
    return rmc_min(reader->max_length, dispatcher_of(reader)->max_message_size);
}

/* The receive for a record that can go straight to a callback, or NULL. Sets the message's tag and
 * kind. */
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

/* Delivers `reader->message`, and each following record that has the same header. Such records have
 * the same size and receive, so they need no further checks. Returns how many were consumed. Not
 * for a node with a library thread, which unlocks around each callback. */
RMC_NOINLINE static uint64_t call_in_a_row(rmc_stream_reader_t *reader,
                                           rmc_posted_receive_t *posted, uint64_t header,
                                           uint64_t most)
{
    assert(dispatcher_of(reader)->unlock == NULL && most > 0);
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
    assert(reader->at.seq >= reader->plain_seq && rmc_list_empty(&reader->pending));
    rmc_message_t *message = &reader->message;
    rmc_dispatcher_t *dispatcher = message->channel->dispatcher;
    uint64_t most = max_record_length(reader);
    rmc_mark_t at = reader->at;
    uint64_t matched = 0; /* the header that `posted` was matched for */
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
        /* After a lone message, a prefetch would only take cache lines from the sender. */
        if (rmc_record_flags(header) & RMC_RECORD_BURST)
            __builtin_prefetch((const uint8_t *)message->data + PREFETCH_BYTES);
        message->size = rmc_record_length(header);
        message->seq = at.seq;
        uint64_t size = rmc_record_size(rmc_record_length(header));
        repeats = header == last ? repeats + 1 : 0;
        last = header;
        if (repeats >= ROW_REPEATS && dispatcher->unlock == NULL && is_simple(posted, message)) {
            /* In a sender's small ring, the record after the wrap lies only at the start. */
            uint64_t fit = rmc_min(rmc_min(stop, reader->available) - at.position,
                                   rmc_ring_until_wrap(&reader->ring, at.position)) /
                           size;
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

/* Where the batch ends. If the program is busy-waiting, a lone message is a whole batch: checking
 * for the next record would cost a cache miss before the program can reply. */
static uint64_t batch_end(const rmc_stream_reader_t *reader)
{
    bool lone = reader->idle_polls >= SPINNING_POLLS &&
                !(rmc_record_flags(peek(reader, reader->at.position)) & RMC_RECORD_BURST);
    uint64_t most = reader->available == UINT64_MAX ? BATCH_BYTES : REBUILT_BATCH_BYTES;
    return reader->at.position + (lone ? 1 : rmc_min(most, reader->log_size / 4));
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
                return READ_CAUGHT_UP;
            /* A mapped log is another process's memory: this keeps every read inside the ring. */
            if (rmc_record_length(header) > reader->max_length)
                return RMC_EPROTO;
            rc = take_record(reader, header,
                             rmc_ring_at(&reader->ring, reader->at.position) + RMC_RECORD_HEADER);
        }
        if (rc != 0)
            return rc;
    }
    return READ_MORE;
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
        return READ_CAUGHT_UP;
    /* Until the first receive is posted, everything waits in the log. */
    if (channel->paused || !(channel->listening ||
                             (channel->dispatcher->any->listening && !channel->shared.is_private)))
        return RMC_EAGAIN;
    return read_batch(reader);
}

/* A reader that has caught up with a burst takes each cache line while the sender is still writing
 * it, which slows both severalfold. So the reader then pauses, in proportion to what it has just
 * read: in a long stream the pauses grow, while a short burst is hardly delayed. */
static void plan_pause(const rmc_stream_reader_t *reader, uint64_t batch_bytes)
{
    rmc_dispatcher_t *dispatcher = dispatcher_of(reader);

    if (rmc_record_flags(reader->last_header) & RMC_RECORD_BURST)
        dispatcher->pause =
            (unsigned)rmc_clamp(batch_bytes / BYTES_PER_PAUSE, dispatcher->pause, PAUSE_MAX);
}

bool rmc_stream_reader_run(rmc_stream_reader_t *reader)
{
    assert(reader->state < RMC_STREAM_READER_EXHAUSTED);
    if (is_polled(reader) && !has_message(reader))
        return false;

    uint64_t start = reader->at.position;
    int rc = advance(reader);
    reader->served |= dispatcher_of(reader)->yielding;
    if (rc == READ_CAUGHT_UP && is_polled(reader))
        plan_pause(reader, reader->at.position - start);
    if (reader->state == RMC_STREAM_READER_READING && rc == READ_CAUGHT_UP &&
        reader->ending.known) {
        rmc_list_remove(&reader->in_turn);
        rmc_resumption_end(reader);
    }
    rmc_stream_reader_publish(reader);
    if (reader->state >= RMC_STREAM_READER_EXHAUSTED)
        return true;
    /* This is the engine's chance to rewind a rebuilt log. */
    if (rc == READ_CAUGHT_UP && reader->available != UINT64_MAX && reader->at.position != start)
        rmc_stream_reader_report(reader);

    /* A callback may defer a message and resume the channel in one go. */
    bool resumed = dispatcher_of(reader)->interrupted && !reader->message.channel->paused;
    if (rc == RMC_EAGAIN && !resumed)
        block(reader);
    else if (rc == RMC_EPROTO)
        rmc_stream_reader_fail(reader, reader->at.seq, rc);
    else if (rc == RMC_ENOMEM)
        dispatcher_of(reader)->out_of_memory = true;
    else if (rc == READ_CAUGHT_UP && !is_polled(reader))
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
    if (RMC_UNLIKELY(length > max_record_length(reader) ||
                     rmc_record_tag(header) <= RMC_TAG_INVALID ||
                     match_plain(&reader->message, header) != posted))
        return false;
    describe(reader, header, rmc_ring_at(&reader->ring, before) + RMC_RECORD_HEADER, length);
    if (rmc_dispatch_deliver(channel->dispatcher, posted, &reader->message) != 0)
        return true;
    reader->at = (rmc_mark_t){before + rmc_record_size(length), reader->at.seq + 1};
    reader->served = true;
    if (before / SERVED_BYTES == reader->at.position / SERVED_BYTES &&
        rmc_list_empty(&reader->pending) && has_message(reader) &&
        reader->cursor->notify_consumed_seq == 0) {
        atomic_store_explicit(&reader->cursor->consumed_seq, reader->at.seq, memory_order_release);
        return true;
    }
    rmc_stream_reader_publish(reader);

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
    atomic_store(&reader->cursor->notify_appended, 1);
    rmc_fence();
    reader->idle_polls = 0;
    if (!has_message(reader))
        rmc_list_remove(&reader->in_turn);
}
