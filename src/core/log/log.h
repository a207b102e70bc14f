/* The sender's log: an append-only ring of records, addressed by position.
 *
 * The program appends without a lock, up to a limit that it raised earlier under the engine's lock.
 * The engine, perhaps on another thread, reads the bytes below `tail`. */
#ifndef RMC_CORE_LOG_LOG_H
#define RMC_CORE_LOG_LOG_H

#include "core/base/copy.h"
#include "core/log/record.h"
#include "core/log/ring.h"

#include <assert.h>
#include <string.h>

/* The cache lines ahead of the tail are still in the receivers' caches from the last lap, and
 * taking them back is slow. So the writer prefetches this far ahead. Within a longer record the
 * processor prefetches by itself. */
#define RMC_LOG_PREFETCH 2048

/* A message that is too long for one record is appended in fragments, as the window allows. This is
 * the part that has yet to be appended. */
typedef struct rmc_fragmenter {
    const uint8_t *data;
    size_t left;
    bool borrowed; /* `data` is the caller's memory, not the fragment buffer */
    uint32_t tag;
} rmc_fragmenter_t;

/* Holds a long message once the send call has returned. The buffer is kept for the next message,
 * since new pages cost several times as much as copying into them. */
typedef struct rmc_fragment_buffer {
    uint8_t *bytes;
    size_t size;
    bool used; /* since the last sweep */
} rmc_fragment_buffer_t;

typedef struct rmc_log {
    rmc_ring_t ring; /* follows the backlog, up to `size`; only whoever appends replaces it */
    _Atomic uint64_t tail;
    uint64_t next_seq;
    size_t max_length; /* of a message that goes in as one record */
    /* A lock-free append may end here at most; 0 turns such appends off. The program changes the
     * limit without the lock, so the engine must not read it. */
    uint64_t limit;
    /* An append that ends here or later must notify the engine. */
    _Atomic uint64_t notify_at;

    uint64_t size; /* how far the tail may be ahead of the slowest receiver */

    /* Under the lock: a recent record boundary, whose bytes the ring still holds. The engine counts
     * messages from here, since it may not read `next_seq`. */
    rmc_mark_t checkpoint;
    rmc_copier_t copier; /* belongs to the thread that appends */
    rmc_fragmenter_t fragmenter;
    rmc_fragment_buffer_t fragment_buffer;
} rmc_log_t;

static inline uint64_t rmc_log_tail(const rmc_log_t *log)
{
    return atomic_load_explicit(&log->tail, memory_order_acquire);
}

/* Where the next record's payload goes. */
static inline uint8_t *rmc_log_payload(const rmc_log_t *log)
{
    return rmc_ring_at(&log->ring, rmc_log_tail(log)) + RMC_RECORD_HEADER;
}

/* Whether a message can be appended without the lock, at the tail, `position`. */
static inline bool rmc_log_admits_at(const rmc_log_t *log, uint64_t position, size_t length)
{
    return length <= log->max_length && position + rmc_record_size(length) <= log->limit;
}

static inline bool rmc_log_admits(const rmc_log_t *log, size_t length)
{
    return rmc_log_admits_at(log, rmc_log_tail(log), length);
}

/* Makes a record of the payload behind `record`, which is at the tail, `position`. Returns whether
 * the engine must be notified. The record ends within the log's limit. */
static inline bool rmc_log_commit_at(rmc_log_t *log, uint64_t position, uint8_t *record,
                                     uint32_t tag, unsigned flags, size_t length)
{
    uint64_t size = rmc_record_size(length);
    uint64_t notify_at = atomic_load_explicit(&log->notify_at, memory_order_relaxed);

    assert(position == rmc_log_tail(log) && position % RMC_RECORD_HEADER == 0);
    assert(record == rmc_ring_at(&log->ring, position));
    assert(length <= rmc_record_max_length(log->size));
    rmc_record_store(record + size, 0);
    rmc_record_store(
        record, rmc_record_header(tag, flags | (notify_at != 0 ? RMC_RECORD_BURST : 0U), length));
    /* The engine appends continuations while the program reads `next_seq`: they must not write it.
     */
    if (!(flags & RMC_RECORD_CONTINUATION))
        log->next_seq++;
    atomic_store_explicit(&log->tail, position + size, memory_order_release);
    rmc_prefetch_to_write(record + size + RMC_LOG_PREFETCH);
    for (size_t at = RMC_LINE; length <= RMC_LOG_PREFETCH && at < length; at += RMC_LINE)
        rmc_prefetch_to_write(record + at + RMC_LOG_PREFETCH);
    return position + size >= atomic_load_explicit(&log->notify_at, memory_order_relaxed);
}

/* Copies what the record at the tail has in a small ring's second half to the ring's start. */
void rmc_log_wrap_record(const rmc_log_t *log, size_t length);

/* The same as rmc_log_commit_at for the payload at rmc_log_payload, which may also be one that the
 * engine has just made room for. */
static inline bool rmc_log_commit(rmc_log_t *log, uint32_t tag, unsigned flags, size_t length)
{
    uint64_t position = atomic_load_explicit(&log->tail, memory_order_relaxed);

    if (RMC_UNLIKELY(rmc_record_size(length) >= rmc_ring_until_wrap(&log->ring, position)))
        rmc_log_wrap_record(log, length);
    return rmc_log_commit_at(log, position, rmc_ring_at(&log->ring, position), tag, flags, length);
}

/* The rest needs the engine's lock. */

void rmc_log_init(rmc_log_t *log, uint64_t size, uint64_t max_message_size);

/* Lets lock-free appends reach `limit`, or the end of a small ring if that comes first. */
void rmc_log_set_limit(rmc_log_t *log, uint64_t limit);

/* How far records may reach in the present ring, while the bytes from `low_water` on are needed. */
static inline uint64_t rmc_log_limit_for(const rmc_log_t *log, uint64_t low_water)
{
    return low_water + log->ring.size - RMC_RECORD_HEADER;
}

/* For the thread that appends: saves the tail, so that rmc_log_end has little to scan. */
static inline void rmc_log_checkpoint(rmc_log_t *log)
{
    log->checkpoint = (rmc_mark_t){.position = rmc_log_tail(log), .seq = log->next_seq};
}

/* Steps `mark` over records until it has reached `position`, or the end of the last whole record.
 * A relay's tail may lie inside a record. The ring must still hold the bytes from `mark` on. */
void rmc_log_advance(const rmc_log_t *log, rmc_mark_t *mark, uint64_t position);

/* The end of the last whole record, with its sequence number. Safe while the program appends. */
rmc_mark_t rmc_log_end(rmc_log_t *log);

/* The most bytes of log that one fragment takes. */
uint64_t rmc_log_fragment_size(const rmc_log_t *log);

/* Whether a long message has fragments left to append. No other message may be appended then. */
static inline bool rmc_log_is_fragmenting(const rmc_log_t *log)
{
    return log->fragmenter.left > 0;
}

/* For the program, while the log is not fragmenting; needs no lock. Returns the fragment buffer,
 * of at least `size` bytes, or NULL if memory has run out. */
uint8_t *rmc_log_reserve_fragment_buffer(rmc_log_t *log, size_t size);

/* For the program: frees the fragment buffer unless it was used since the last call. */
void rmc_log_sweep_fragment_buffer(rmc_log_t *log);

/* Starts a message that is longer than `max_length`. There must be space for a fragment. The log
 * borrows `data`, unless that is the fragment buffer. */
void rmc_log_append_first_fragment(rmc_log_t *log, uint32_t tag, unsigned kind, const uint8_t *data,
                                   size_t size);

/* Appends the next fragment, for which there must be space. */
void rmc_log_append_continuation(rmc_log_t *log);

/* Whether the log still needs the memory that was given to rmc_log_append_first_fragment. */
static inline bool rmc_log_borrows_message(const rmc_log_t *log)
{
    return rmc_log_is_fragmenting(log) && log->fragmenter.borrowed;
}

/* Ends the borrowing. The fragment buffer starts with the message's last `copied` bytes, which
 * include all that has yet to be appended. */
void rmc_log_switch_to_copy(rmc_log_t *log, size_t copied);

/* Drops the fragments that have not been appended, and frees the fragment buffer. */
void rmc_log_drop_fragments(rmc_log_t *log);

#endif
