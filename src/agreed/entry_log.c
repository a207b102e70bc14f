#include "agreed/entry_log.h"

#include <assert.h>
#include <stdlib.h>

typedef struct block {
    rmc_list_t in_log;
    uint64_t end; /* none of its entries has this number or a later one */
    size_t used, size;
    uint64_t words[];
} block_t;

void rmc_entry_log_init(rmc_entry_log_t *log, size_t block_size)
{
    *log = (rmc_entry_log_t){.block_size = block_size};
    rmc_list_init(&log->blocks);
    rmc_list_init(&log->spares);
}

void rmc_entry_log_reset(rmc_entry_log_t *log, uint64_t first)
{
    rmc_list_splice(&log->blocks, &log->spares);
    RMC_LIST_EACH (block_t, block, &log->blocks, in_log)
        free(block);
    free(log->entries);
    rmc_entry_log_init(log, log->block_size);
    log->first = log->end = first;
}

static size_t padded(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

static block_t *last_block(const rmc_entry_log_t *log)
{
    return RMC_OWNER(log->blocks.prev, block_t, in_log);
}

static bool grow_index(rmc_entry_log_t *log)
{
    uint64_t capacity = rmc_max(64, 2 * log->capacity);
    rmc_log_entry_t *entries = malloc(capacity * sizeof *entries);
    if (entries == NULL)
        return false;

    for (uint64_t number = log->first; number < log->end; number++)
        entries[number & (capacity - 1)] = *rmc_entry_log_at(log, number);
    free(log->entries);
    log->entries = entries;
    log->capacity = capacity;
    return true;
}

static bool add_block(rmc_entry_log_t *log, size_t size)
{
    block_t *block = NULL;

    if (size <= log->block_size) {
        size = log->block_size;
        block = RMC_LIST_POP(&log->spares, block_t, in_log);
    }
    if (block == NULL && (block = malloc(sizeof *block + size)) == NULL)
        return false;
    *block = (block_t){.size = size};
    rmc_list_append(&log->blocks, &block->in_log);
    return true;
}

bool rmc_entry_log_prepare(rmc_entry_log_t *log, size_t size)
{
    if (RMC_UNLIKELY(log->end - log->first == log->capacity) && !grow_index(log))
        return false;
    if (rmc_list_empty(&log->blocks))
        return add_block(log, padded(size));
    const block_t *block = last_block(log);
    return padded(size) <= block->size - block->used || add_block(log, padded(size));
}

uint8_t *rmc_entry_log_append(rmc_entry_log_t *log, size_t size)
{
    if (!rmc_entry_log_prepare(log, size))
        return NULL;

    block_t *block = last_block(log);
    uint8_t *bytes = (uint8_t *)block->words + block->used;
    block->used += padded(size);
    *rmc_entry_log_at(log, log->end) = (rmc_log_entry_t){bytes, size};
    block->end = ++log->end;
    log->bytes += rmc_entry_log_cost(size);
    return bytes;
}

void rmc_entry_log_trim(rmc_entry_log_t *log, uint64_t first)
{
    assert(first <= log->end);
    if (first <= log->first)
        return;
    for (; log->first < first; log->first++)
        log->bytes -= rmc_entry_log_cost(rmc_entry_log_at(log, log->first)->size);

    /* Blocks are kept for reuse, as free would return them to the kernel and cost page faults. */
    RMC_LIST_EACH (block_t, block, &log->blocks, in_log) {
        if (block->end > first)
            return;
        rmc_list_remove(&block->in_log);
        if (block->size == log->block_size)
            rmc_list_insert_before(log->spares.next, &block->in_log);
        else
            free(block);
    }
}

void rmc_entry_log_truncate(rmc_entry_log_t *log, uint64_t end)
{
    assert(end >= log->first);
    while (log->end > end)
        log->bytes -= rmc_entry_log_cost(rmc_entry_log_at(log, --log->end)->size);
    RMC_LIST_EACH (block_t, block, &log->blocks, in_log)
        block->end = rmc_min(block->end, end);
}
