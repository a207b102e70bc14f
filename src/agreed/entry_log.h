/* A queue of numbered entries in blocks of memory. An entry never moves, so one may be appended
 * while a callback is reading another. */
#ifndef RMC_AGREED_ENTRY_LOG_H
#define RMC_AGREED_ENTRY_LOG_H

#include "core/base/base.h"
#include "core/base/list.h"

typedef struct rmc_log_entry {
    uint8_t *bytes; /* aligned to 8 */
    uint64_t size;
} rmc_log_entry_t;

typedef struct rmc_entry_log {
    uint64_t first, end;      /* the numbers of its entries */
    uint64_t bytes;           /* the sum of their rmc_entry_log_cost */
    rmc_log_entry_t *entries; /* circular, indexed by number */
    uint64_t capacity;
    rmc_list_t blocks;
    rmc_list_t spares;
    size_t block_size;
} rmc_entry_log_t;

void rmc_entry_log_init(rmc_entry_log_t *log, size_t block_size);

/* Drops every entry and frees all memory. The next entry gets the number `first`. */
void rmc_entry_log_reset(rmc_entry_log_t *log, uint64_t first);

/* Makes sure that the next append of this size succeeds, even after a truncation. */
bool rmc_entry_log_prepare(rmc_entry_log_t *log, size_t size);

/* Room for entry `end`, or NULL if memory runs out. */
uint8_t *rmc_entry_log_append(rmc_entry_log_t *log, size_t size);

/* Drop the entries before `first`, or those from `end` on. */
void rmc_entry_log_trim(rmc_entry_log_t *log, uint64_t first);
void rmc_entry_log_truncate(rmc_entry_log_t *log, uint64_t end);

static inline rmc_log_entry_t *rmc_entry_log_at(const rmc_entry_log_t *log, uint64_t number)
{
    return &log->entries[number & (log->capacity - 1)];
}

static inline bool rmc_entry_log_is_empty(const rmc_entry_log_t *log)
{
    return log->first == log->end;
}

static inline uint64_t rmc_entry_log_cost(size_t size)
{
    return size + sizeof(rmc_log_entry_t);
}

#endif
