/* A stream reader's states, and the progress that it publishes. read_log.c does the reading. */
#include "channels/stream_reader.h"

#include "channels/internal.h"
#include "channels/resumption.h"

#include <assert.h>

void rmc_stream_reader_attach(rmc_stream_reader_t *reader)
{
    assert(reader->state == RMC_STREAM_READER_NEW && !rmc_listed(&reader->in_channel));
    reader->stuck_seq = UINT64_MAX;
    reader->confirmed_seq = reader->message.channel->confirms ? reader->at.seq : UINT64_MAX;
    rmc_list_init(&reader->pending);
    rmc_list_append(&reader->message.channel->readers, &reader->in_channel);
    if (reader->message.channel->receiving_closed)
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
    rmc_stream_reader_report(reader);
}

/* The first message that was read but is not consumed, or UINT64_MAX. */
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

/* Out of line, to keep the reading loops small. */
RMC_NOINLINE void rmc_stream_reader_publish(rmc_stream_reader_t *reader)
{
    rmc_cursor_t *cursor = reader->cursor;
    uint64_t earlier_seq = rmc_stream_reader_earlier_pending_seq(reader);
    uint64_t consumed_seq = rmc_min(reader->at.seq, rmc_min(first_unconsumed(reader), earlier_seq));

    consumed_seq = rmc_min(consumed_seq, reader->confirmed_seq);
    /* The fast paths acknowledge each message as they deliver it. `repeats` keeps them off until no
     * earlier reader has a pending message. */
    if (RMC_UNLIKELY(reader->repeats) && earlier_seq == UINT64_MAX)
        reader->repeats = false;
    atomic_store_explicit(&cursor->consumed_seq, consumed_seq, memory_order_release);
    atomic_store_explicit(&cursor->released, reader->at.position, memory_order_release);
    rmc_fence();
    if (rmc_cursor_take_request(&cursor->notify_released, reader->at.position))
        rmc_stream_reader_report(reader);
    if (rmc_cursor_take_request(&cursor->notify_consumed_seq, consumed_seq))
        rmc_stream_reader_report(reader);
    if (reader->state == RMC_STREAM_READER_EXHAUSTED && rmc_list_empty(&reader->pending) &&
        !reader->repeats)
        finish(reader);
}

void rmc_stream_reader_mark_consumed(rmc_queued_message_t *queued)
{
    rmc_stream_reader_t *reader = queued->reader;
    if (reader == NULL)
        return;
    assert(queued->message.channel == reader->message.channel && rmc_listed(&queued->in_reader));
    queued->reader = NULL;
    rmc_list_remove(&queued->in_reader);
    rmc_stream_reader_publish(reader);
    if (RMC_LIKELY(reader->state < RMC_STREAM_READER_EXHAUSTED))
        return;
    RMC_LIST_EACH (rmc_stream_reader_t, later, &reader->message.channel->readers, in_channel) {
        if (later->repeats && later->state != RMC_STREAM_READER_FINISHED &&
            is_same_stream(later, reader))
            rmc_stream_reader_publish(later);
    }
}

void rmc_stream_reader_confirm(rmc_stream_reader_t *reader, uint64_t seq)
{
    seq = rmc_min(seq, reader->at.seq);
    if (seq <= reader->confirmed_seq || reader->state == RMC_STREAM_READER_FINISHED)
        return;
    reader->confirmed_seq = seq;
    rmc_stream_reader_publish(reader);
}

void rmc_stream_reader_fail(rmc_stream_reader_t *reader, uint64_t seq, int status)
{
    reader->stuck_seq = rmc_min(reader->stuck_seq, seq);
    reader->available = 0;
    reader->assembly.size = 0; /* a complete message would otherwise be retried for ever */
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
