/* The sender's log: an append-only ring of records, addressed by position.
 *
 * The program appends without a lock, up to a limit that it raised earlier under the engine's lock.
 * The engine, perhaps on another thread, reads the bytes below `tail`. */
#ifndef RMC_CORE_LOG_LOG_H
#define RMC_CORE_LOG_LOG_H

#include "core/base/copy.h"
#include "core/log/record.h"
#include "core/log/ring.h"

#include <string.h>

/* Readers still have the lines ahead from the last lap, and taking them back is slow. So a writer
 * asks for them this far in advance. Within a longer record the processor does that by itself. */
#define RMC_LOG_PREFETCH 2048

/* The rest of a message that is longer than a record, on its way into the log. */
typedef struct rmc_spill {
    const uint8_t *data;
    size_t left;
    bool borrowed; /* `data` is the caller's */
    uint32_t tag;
} rmc_spill_t;

/* Memory for a spill that is not borrowed. It is kept for the next, since fresh pages cost several
 * times as much as copying into them. */
typedef struct rmc_stash {
    uint8_t *bytes;
    size_t size;
    bool used; /* since the last sweep */
} rmc_stash_t;

typedef struct rmc_log {
    rmc_ring_t ring;
    _Atomic uint64_t tail;
    uint64_t next_seq;
    size_t max_length; /* of a message that goes in as one record */
    /* A lock-free append may end here at most; 0 turns such appends off. The program changes it
     * without the lock, so the engine must not read it. */
    uint64_t limit;
    /* An append that ends here or later must tell the engine. */
    _Atomic uint64_t tell_at;

    /* Under the lock: a recent place, whose bytes the ring still holds. The engine counts messages
     * from here, since it may not read `next_seq`. */
    rmc_mark_t checkpoint;
    rmc_copier_t copier; /* of whoever appends */
    rmc_spill_t spill;
    rmc_stash_t stash;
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
 * the engine must be told. */
static inline bool rmc_log_commit_at(rmc_log_t *log, uint64_t position, uint8_t *record,
                                     uint32_t tag, unsigned flags, size_t length)
{
    uint64_t size = rmc_record_size(length);
    uint64_t tell_at = atomic_load_explicit(&log->tell_at, memory_order_relaxed);

    rmc_record_store(record + size, 0);
    rmc_record_store(
        record, rmc_record_header(tag, flags | (tell_at != 0 ? RMC_RECORD_BURST : 0U), length));
    /* The engine appends sequels while the program reads `next_seq`, so those must not write it. */
    if (!(flags & RMC_RECORD_SEQUEL))
        log->next_seq++;
    atomic_store_explicit(&log->tail, position + size, memory_order_release);
    rmc_prefetch_to_write(record + size + RMC_LOG_PREFETCH);
    for (size_t at = RMC_LINE; length <= RMC_LOG_PREFETCH && at < length; at += RMC_LINE)
        rmc_prefetch_to_write(record + at + RMC_LOG_PREFETCH);
    return position + size >= atomic_load_explicit(&log->tell_at, memory_order_relaxed);
}

/* The same for the payload at rmc_log_payload. */
static inline bool rmc_log_commit(rmc_log_t *log, uint32_t tag, unsigned flags, size_t length)
{
    uint64_t position = atomic_load_explicit(&log->tail, memory_order_relaxed);
    return rmc_log_commit_at(log, position, rmc_ring_at(&log->ring, position), tag, flags, length);
}

/* The rest needs the engine's lock. */

void rmc_log_init(rmc_log_t *log, uint64_t size, uint64_t max_message_size);

/* How far records may reach while the bytes from `floor` on are still needed. */
static inline uint64_t rmc_log_limit_for(const rmc_log_t *log, uint64_t floor)
{
    return floor + log->ring.size - RMC_RECORD_HEADER;
}

/* For whoever appends: notes the tail, so that rmc_log_head has little to scan. */
static inline void rmc_log_checkpoint(rmc_log_t *log)
{
    log->checkpoint = (rmc_mark_t){.position = rmc_log_tail(log), .seq = log->next_seq};
}

/* Steps `mark` over records until it has reached `position`, or the end of the last whole record.
 * A relay's tail may lie inside a record. The ring must still hold the bytes from `mark` on. */
void rmc_log_advance(const rmc_log_t *log, rmc_mark_t *mark, uint64_t position);

/* The end of the last whole record, with its sequence number. Safe while the program appends. */
rmc_mark_t rmc_log_head(rmc_log_t *log);

/* The most that one piece of a long message takes of the log. */
uint64_t rmc_log_piece_size(const rmc_log_t *log);

/* For the program, while there is no spill; it needs no lock. Returns the stash, of `size` bytes at
 * least, or NULL. */
uint8_t *rmc_log_claim_stash(rmc_log_t *log, size_t size);

/* For the program: frees the stash unless it was used since the last call. */
void rmc_log_sweep_stash(rmc_log_t *log);

/* Appends the head of a message that is longer than `max_length`, for which there must be a
 * piece's room, and makes the rest the spill. `data` is borrowed, unless it is the stash. */
void rmc_log_spill_begin(rmc_log_t *log, uint32_t tag, unsigned kind, const uint8_t *data,
                         size_t size);

/* Appends the spill's next piece, for which there must be room. */
void rmc_log_spill_step(rmc_log_t *log);

static inline bool rmc_log_spill_is_borrowed(const rmc_log_t *log)
{
    return log->spill.left > 0 && log->spill.borrowed;
}

/* Copies what is left of a borrowed spill into the stash, which was claimed for it. */
void rmc_log_spill_adopt(rmc_log_t *log);

/* Drops the spill and the stash. */
void rmc_log_spill_drop(rmc_log_t *log);

#endif
