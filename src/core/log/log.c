#include "core/log/log.h"

#include <stdlib.h>

/* Small enough that the receiver copies one piece while the sender writes the next. */
#define PIECE_MAX (128 * RMC_KIB)

void rmc_log_init(rmc_log_t *log, uint64_t size, uint64_t max_message_size)
{
    *log = (rmc_log_t){
        .ring.size = size,
        .tail = RMC_LOG_ORIGIN,
        .max_length = rmc_min(rmc_record_max_length(size), max_message_size),
        .checkpoint.position = RMC_LOG_ORIGIN,
    };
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
        mark->seq += (rmc_record_flags(header) & RMC_RECORD_SEQUEL) == 0;
    }
}

rmc_mark_t rmc_log_head(rmc_log_t *log)
{
    rmc_log_advance(log, &log->checkpoint, rmc_log_tail(log));
    return log->checkpoint;
}

uint64_t rmc_log_piece_size(const rmc_log_t *log)
{
    return rmc_min(log->ring.size / 8, PIECE_MAX);
}

/* Appends the next bytes of the spill behind `prefix` bytes that are already in place. */
static void append_piece(rmc_log_t *log, unsigned flags, size_t prefix)
{
    rmc_spill_t *spill = &log->spill;
    size_t length = rmc_min(spill->left, rmc_log_piece_size(log) - RMC_RECORD_HEADER - prefix);

    rmc_copy_by(&log->copier, rmc_log_payload(log) + prefix, spill->data, length);
    rmc_log_commit(log, spill->tag, flags, prefix + length);
    rmc_log_checkpoint(log);
    spill->data += length;
    spill->left -= length;
}

uint8_t *rmc_log_claim_stash(rmc_log_t *log, size_t size)
{
    rmc_stash_t *stash = &log->stash;

    if (size > stash->size) {
        free(stash->bytes);
        stash->bytes = malloc(size);
        stash->size = stash->bytes != NULL ? size : 0;
    }
    stash->used = true;
    return stash->bytes;
}

void rmc_log_sweep_stash(rmc_log_t *log)
{
    if (!log->stash.used && log->spill.left == 0)
        rmc_log_spill_drop(log);
    log->stash.used = false;
}

void rmc_log_spill_begin(rmc_log_t *log, uint32_t tag, unsigned kind, const uint8_t *data,
                         size_t size)
{
    uint64_t whole = htole64(size);

    log->limit = 0;
    log->spill =
        (rmc_spill_t){.data = data, .left = size, .borrowed = data != log->stash.bytes, .tag = tag};
    memcpy(rmc_log_payload(log), &whole, sizeof whole);
    append_piece(log, kind | RMC_RECORD_HEAD, RMC_RECORD_HEAD_PREFIX);
}

void rmc_log_spill_step(rmc_log_t *log)
{
    append_piece(log, RMC_RECORD_SEQUEL, 0);
}

void rmc_log_spill_adopt(rmc_log_t *log)
{
    log->spill.data = memcpy(log->stash.bytes, log->spill.data, log->spill.left);
    log->spill.borrowed = false;
}

void rmc_log_spill_drop(rmc_log_t *log)
{
    free(log->stash.bytes);
    log->stash = (rmc_stash_t){0};
    log->spill = (rmc_spill_t){0};
}
