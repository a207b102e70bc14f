/* A queue of numbered records in blocks of memory. A record never moves, so one may be appended
 * while a callback is reading another. */
#ifndef RMC_AGREED_JOURNAL_H
#define RMC_AGREED_JOURNAL_H

#include "core/base/base.h"
#include "core/base/list.h"

typedef struct rmc_page {
    uint8_t *bytes; /* aligned to 8 */
    uint64_t size : 63;
    uint64_t own : 1; /* a message that this member sent */
} rmc_page_t;

typedef struct rmc_journal {
    uint64_t first, end; /* the numbers of its records */
    uint64_t bytes;      /* their cost */
    rmc_page_t *pages;   /* a ring */
    uint64_t capacity;
    rmc_list_t blocks;
    rmc_list_t spares;
    size_t block_size;
} rmc_journal_t;

void rmc_journal_init(rmc_journal_t *journal, size_t block_size);

/* Drops every record and frees all memory. The next record gets the number `first`. */
void rmc_journal_reset(rmc_journal_t *journal, uint64_t first);

/* Makes sure that the next append of this size succeeds, even after a cut. */
bool rmc_journal_prepare(rmc_journal_t *journal, size_t size);

/* Room for record `end`, or NULL if memory runs out. */
uint8_t *rmc_journal_append(rmc_journal_t *journal, size_t size, bool own);

/* Drop the records before `first`, or those from `end` on. */
void rmc_journal_trim(rmc_journal_t *journal, uint64_t first);
void rmc_journal_cut(rmc_journal_t *journal, uint64_t end);

static inline rmc_page_t *rmc_journal_at(const rmc_journal_t *journal, uint64_t number)
{
    return &journal->pages[number & (journal->capacity - 1)];
}

static inline bool rmc_journal_is_empty(const rmc_journal_t *journal)
{
    return journal->first == journal->end;
}

static inline uint64_t rmc_journal_cost(size_t size)
{
    return size + sizeof(rmc_page_t);
}

#endif
