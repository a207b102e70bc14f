/* Records which process owns each block. That lets a process be killed without running any of its
 * code, and shows what a node leaks or hoards. */
#include "world.h"

#include <stdlib.h>

/* Several of the longest message, beside a node's tables. */
#define HEAP_MAX_BYTES (6 * RMC_MIB)
#define STARVED_CHANCE 150

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
void __real_free(void *block);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *block, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t size);
void __wrap_free(void *block);

static sim_process_t *owner;

sim_process_t *sim_heap_switch(sim_process_t *process)
{
    sim_process_t *before = owner;
    owner = process;
    return before;
}

void *sim_malloc(size_t size)
{
    void *block = __real_malloc(size);
    if (block == NULL)
        abort();
    return block;
}

bool sim_heap_refuses_size(sim_process_t *process, size_t size)
{
    if (process == NULL)
        return false;

    sim_t *sim = process->sim;
    bool refused = (process->fail_countdown > 0 && --process->fail_countdown == 0) ||
                   (process->largest_block != 0 && size > process->largest_block) ||
                   (sim->now_ns < process->starved_until_ns && sim_chance(sim, STARVED_CHANCE));
    if (refused) {
        if (process->stays_starved)
            process->fail_countdown = 1;
        sim_trace(process, "fails an allocation");
        process->starved = sim->hosts[process->host].had_fault = true;
        process->health.last.starved_ns = sim->now_ns;
    }
    return refused;
}

bool sim_heap_refuses(sim_process_t *process)
{
    return sim_heap_refuses_size(process, 0);
}

void sim_heap_note_peaks(sim_process_t *process)
{
    sim_usage_t *usage = &process->usage;
    usage->peak_heap_bytes = rmc_max(usage->peak_heap_bytes, process->heap_bytes);
    usage->peak_bytes = rmc_max(usage->peak_bytes, process->heap_bytes + process->ring_bytes);
}

/* The table maps a block to its end. */
static void *charge(void *block, size_t size)
{
    sim_process_t *process = sim_heap_switch(NULL);

    if (process != NULL && block != NULL) {
        if (rmc_map_put(&process->blocks, (uintptr_t)block, (char *)block + size) != 0)
            abort();
        process->heap_bytes += size;
        sim_heap_note_peaks(process);
        if (process->heap_bytes > HEAP_MAX_BYTES && !process->sim->opts.large_scale)
            sim_fail(process->sim, "p%u holds %zu bytes", process->index, process->heap_bytes);
    }
    owner = process;
    return block;
}

static void discharge(void *block)
{
    char *end = owner != NULL ? rmc_map_get(&owner->blocks, (uintptr_t)block) : NULL;
    if (end == NULL)
        return;
    rmc_map_remove(&owner->blocks, (uintptr_t)block, end);
    owner->heap_bytes -= end - (char *)block;
}

void sim_heap_release(sim_process_t *process)
{
    for (uint32_t i = 0; i < process->blocks.capacity; i++) {
        if (process->blocks.entries[i].value != NULL)
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            __real_free((void *)(uintptr_t)process->blocks.entries[i].key);
    }
    rmc_map_fini(&process->blocks, NULL);
}

void *__wrap_malloc(size_t size)
{
    return sim_heap_refuses_size(owner, size) ? NULL : charge(__real_malloc(size), size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return sim_heap_refuses(owner) ? NULL : charge(__real_calloc(count, size), count * size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return sim_heap_refuses(owner) ? NULL : charge(__real_aligned_alloc(alignment, size), size);
}

void *__wrap_realloc(void *block, size_t size)
{
    if (sim_heap_refuses(owner))
        return NULL;
    discharge(block);
    return charge(__real_realloc(block, size), size);
}

void __wrap_free(void *block)
{
    discharge(block);
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier)
