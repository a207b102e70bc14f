#include "core/log/log.h"

#include <stdlib.h>

/* Small enough that the receiver copies one fragment while the sender writes the next. */
#define FRAGMENT_MAX (128 * RMC_KIB)
/* A small log holds this many fragments, for the same reason. */
#define FRAGMENTS_PER_LOG 8U

void rmc_log_init(rmc_log_t *log, uint64_t size, uint64_t max_message_size)
{
    assert((size & (size - 1)) == 0);
    *log = (rmc_log_t){
        .size = size,
        .tail = RMC_LOG_ORIGIN,
        .max_length = rmc_min(rmc_record_max_length(size), max_message_size),
        .checkpoint.position = RMC_LOG_ORIGIN,
    };
}

void rmc_log_set_limit(rmc_log_t *log, uint64_t limit)
{
    uint64_t tail = rmc_log_tail(log);

    if (limit != 0 && rmc_ring_is_small(log->ring.size))
        limit = rmc_min(limit, tail + rmc_ring_until_wrap(&log->ring, tail) - RMC_RECORD_HEADER);
    log->limit = limit;
}

RMC_NOINLINE void rmc_log_wrap_record(const rmc_log_t *log, size_t length)
{
    const rmc_ring_t *ring = &log->ring;
    size_t beyond = rmc_record_size(length) - rmc_ring_until_wrap(ring, rmc_log_tail(log));

    if (!rmc_ring_is_small(ring->size))
        return;
    memcpy(ring->bytes, ring->bytes + ring->size, beyond);
    rmc_record_store(ring->bytes + beyond, 0);
}

void rmc_log_advance(const rmc_log_t *log, rmc_mark_t *mark, uint64_t position)
{
    uint64_t tail = rmc_log_tail(log);

    while (mark->position < position && mark->position + RMC_RECORD_HEADER <= tail) {
        uint64_t header = rmc_record_load(rmc_ring_at(&log->ring, mark->position));
        uint64_t end = mark->position + rmc_record_size(rmc_record_length(header));
        if (end > tail)
            return;
        mark->position = end;
        mark->seq += (rmc_record_flags(header) & RMC_RECORD_CONTINUATION) == 0;
    }
}

rmc_mark_t rmc_log_end(rmc_log_t *log)
{
    assert(log->checkpoint.position <= rmc_log_tail(log));
    rmc_log_advance(log, &log->checkpoint, rmc_log_tail(log));
    return log->checkpoint;
}

uint64_t rmc_log_fragment_size(const rmc_log_t *log)
{
    return rmc_min(log->size / FRAGMENTS_PER_LOG, FRAGMENT_MAX);
}

/* Appends the next bytes of the message, behind `prefix` bytes that are already in place. */
static void append_fragment(rmc_log_t *log, unsigned flags, size_t prefix)
{
    rmc_fragmenter_t *fragmenter = &log->fragmenter;
    size_t length =
        rmc_min(fragmenter->left, rmc_log_fragment_size(log) - RMC_RECORD_HEADER - prefix);

    rmc_copy_by(&log->copier, rmc_log_payload(log) + prefix, fragmenter->data, length);
    rmc_log_commit(log, fragmenter->tag, flags, prefix + length);
    rmc_log_checkpoint(log);
    fragmenter->data += length;
    fragmenter->left -= length;
}

uint8_t *rmc_log_reserve_fragment_buffer(rmc_log_t *log, size_t size)
{
    rmc_fragment_buffer_t *buffer = &log->fragment_buffer;

    assert(!rmc_log_is_fragmenting(log));
    if (size > buffer->size) {
        free(buffer->bytes);
        buffer->bytes = malloc(size);
        buffer->size = buffer->bytes != NULL ? size : 0;
    }
    buffer->used = true;
    return buffer->bytes;
}

void rmc_log_sweep_fragment_buffer(rmc_log_t *log)
{
    if (!log->fragment_buffer.used && !rmc_log_is_fragmenting(log))
        rmc_log_drop_fragments(log);
    log->fragment_buffer.used = false;
}

void rmc_log_append_first_fragment(rmc_log_t *log, uint32_t tag, unsigned kind, const uint8_t *data,
                                   size_t size)
{
    uint64_t total_size = htole64(size);

    assert(!rmc_log_is_fragmenting(log) && size > log->max_length);
    log->limit = 0;
    log->fragmenter = (rmc_fragmenter_t){
        .data = data, .left = size, .borrowed = data != log->fragment_buffer.bytes, .tag = tag};
    memcpy(rmc_log_payload(log), &total_size, sizeof total_size);
    append_fragment(log, kind | RMC_RECORD_FIRST_FRAGMENT, RMC_FIRST_FRAGMENT_PREFIX);
}

void rmc_log_append_continuation(rmc_log_t *log)
{
    assert(rmc_log_is_fragmenting(log));
    append_fragment(log, RMC_RECORD_CONTINUATION, 0);
}

void rmc_log_switch_to_copy(rmc_log_t *log, size_t copied)
{
    assert(rmc_log_borrows_message(log));
    assert(log->fragmenter.left <= copied && copied <= log->fragment_buffer.size);
    log->fragmenter.data = log->fragment_buffer.bytes + (copied - log->fragmenter.left);
    log->fragmenter.borrowed = false;
}

void rmc_log_drop_fragments(rmc_log_t *log)
{
    free(log->fragment_buffer.bytes);
    log->fragment_buffer = (rmc_fragment_buffer_t){0};
    log->fragmenter = (rmc_fragmenter_t){0};
}
