#include "agreed/journal.h"

#include <stdlib.h>

typedef struct block {
    rmc_list_t in_journal;
    uint64_t end; /* none of its records has this number or a later one */
    size_t used, size;
    uint64_t words[];
} block_t;

void rmc_journal_init(rmc_journal_t *journal, size_t block_size)
{
    *journal = (rmc_journal_t){.block_size = block_size};
    rmc_list_init(&journal->blocks);
    rmc_list_init(&journal->spares);
}

void rmc_journal_reset(rmc_journal_t *journal, uint64_t first)
{
    rmc_list_splice(&journal->blocks, &journal->spares);
    RMC_LIST_EACH (block_t, block, &journal->blocks, in_journal)
        free(block);
    free(journal->pages);
    rmc_journal_init(journal, journal->block_size);
    journal->first = journal->end = first;
}

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static block_t *last_block(const rmc_journal_t *journal)
{
    return RMC_OWNER(journal->blocks.prev, block_t, in_journal);
}

static bool grow_ring(rmc_journal_t *journal)
{
    uint64_t capacity = rmc_max(64, 2 * journal->capacity);
    rmc_page_t *pages = malloc(capacity * sizeof *pages);
    if (pages == NULL)
        return false;

    for (uint64_t number = journal->first; number < journal->end; number++)
        pages[number & (capacity - 1)] = *rmc_journal_at(journal, number);
    free(journal->pages);
    journal->pages = pages;
    journal->capacity = capacity;
    return true;
}

static bool add_block(rmc_journal_t *journal, size_t size)
{
    block_t *block = NULL;

    if (size <= journal->block_size) {
        size = journal->block_size;
        block = RMC_LIST_POP(&journal->spares, block_t, in_journal);
    }
    if (block == NULL && (block = malloc(sizeof *block + size)) == NULL)
        return false;
    *block = (block_t){.size = size};
    rmc_list_append(&journal->blocks, &block->in_journal);
    return true;
}

bool rmc_journal_prepare(rmc_journal_t *journal, size_t size)
{
    if (RMC_UNLIKELY(journal->end - journal->first == journal->capacity) && !grow_ring(journal))
        return false;
    if (rmc_list_empty(&journal->blocks))
        return add_block(journal, padded(size));
    const block_t *block = last_block(journal);
    return padded(size) <= block->size - block->used || add_block(journal, padded(size));
}

uint8_t *rmc_journal_append(rmc_journal_t *journal, size_t size, bool own)
{
    if (!rmc_journal_prepare(journal, size))
        return NULL;

    block_t *block = last_block(journal);
    uint8_t *bytes = (uint8_t *)block->words + block->used;
    block->used += padded(size);
    *rmc_journal_at(journal, journal->end) = (rmc_page_t){bytes, size & INT64_MAX, own};
    block->end = ++journal->end;
    journal->bytes += rmc_journal_cost(size);
    return bytes;
}

void rmc_journal_trim(rmc_journal_t *journal, uint64_t first)
{
    if (first <= journal->first)
        return;
    for (; journal->first < first; journal->first++)
        journal->bytes -= rmc_journal_cost(rmc_journal_at(journal, journal->first)->size);

    /* The C library would hand freed blocks back to the kernel, and fault them in again. */
    RMC_LIST_EACH (block_t, block, &journal->blocks, in_journal) {
        if (block->end > first)
            return;
        rmc_list_remove(&block->in_journal);
        if (block->size == journal->block_size)
            rmc_list_insert_before(journal->spares.next, &block->in_journal);
        else
            free(block);
    }
}

void rmc_journal_cut(rmc_journal_t *journal, uint64_t end)
{
    while (journal->end > end)
        journal->bytes -= rmc_journal_cost(rmc_journal_at(journal, --journal->end)->size);
    RMC_LIST_EACH (block_t, block, &journal->blocks, in_journal)
        block->end = rmc_min(block->end, end);
}
