/* Ring memory. Mappings are kept from one world to the next, since making them costs more than a
 * seed does. A spare ring is filled with rubbish, so whoever still reads it delivers rubbish.
 * In a large-scale simulation nothing is kept or filled, so that only the pages that nodes touch
 * are real. */
#include "world.h"

#include "inspect.h"
#include "transports/shm/arena.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define RUBBISH 0xa5
#define RING_MAX_BYTES (4 * RMC_MIB) /* the default log */

typedef struct ring {
    rmc_list_t in_list, in_owner;
    rmc_ring_t ring;
    uint64_t offset; /* in the arena */
    rmc_list_t mappings;
    bool doomed; /* cleared and destroyed in one step */
    uint64_t cleared_step;
} ring_t;

typedef struct mapping {
    rmc_list_t in_ring, in_process;
    sim_process_t *process;
} mapping_t;

static rmc_arena_t arena;
static rmc_list_t spares = {&spares, &spares};

static ring_t *make_fresh(uint64_t size)
{
    ring_t *fresh = sim_malloc(sizeof *fresh);
    sim_process_t *charged = sim_heap_switch(NULL);
    if ((arena.size == 0 && rmc_arena_init(&arena) != 0) ||
        arena.memory.create(&arena.memory, size, &fresh->ring) != 0)
        abort();
    sim_heap_switch(charged);
    fresh->offset = fresh->ring.handle;
    return fresh;
}

static void drop_pages(const ring_t *ring)
{
    arena.memory.clear(&arena.memory,
                       &(rmc_ring_t){.size = ring->ring.size, .handle = ring->offset});
}

static ring_t *take_spare(uint64_t size)
{
    RMC_LIST_EACH (ring_t, spare, &spares, in_list) {
        if (spare->ring.size == size) {
            rmc_list_remove(&spare->in_list);
            ASAN_UNPOISON_MEMORY_REGION(spare->ring.bytes, 2 * size);
            memset(spare->ring.bytes, 0, rmc_ring_footprint(size));
            return spare;
        }
    }
    return make_fresh(size);
}

static void retire(sim_t *sim, ring_t *ring)
{
    rmc_map_remove(&sim->rings_by_handle, ring->ring.handle, ring);
    rmc_list_remove(&ring->in_list);
    if (sim->opts.large_scale) {
        drop_pages(ring);
        sim_process_t *charged = sim_heap_switch(NULL);
        ring->ring.handle = ring->offset;
        arena.memory.destroy(&arena.memory, &ring->ring, false);
        sim_heap_switch(charged);
        free(ring);
        return;
    }
    memset(ring->ring.bytes, RUBBISH, rmc_ring_footprint(ring->ring.size));
    ASAN_POISON_MEMORY_REGION(ring->ring.bytes, 2 * ring->ring.size);
    rmc_list_append(&spares, &ring->in_list);
}

static ring_t *find(sim_process_t *process, const rmc_ring_t *wanted)
{
    ring_t *ring = rmc_map_get(&process->sim->rings_by_handle, wanted->handle);
    if (ring != NULL && ring->ring.size == wanted->size)
        return ring;
    sim_fail(process->sim, "p%u uses a ring that has been cleared and destroyed", process->index);
    return NULL;
}

static bool is_blank(const ring_t *ring)
{
    const uint8_t *bytes = ring->ring.bytes;
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, rmc_ring_footprint(ring->ring.size) - 1) == 0;
}

static int create(rmc_memory_t *memory, uint64_t size, rmc_ring_t *out)
{
    sim_process_t *process = RMC_OWNER(memory, sim_process_t, memory);
    sim_t *sim = process->sim;
    if ((size > RING_MAX_BYTES && !sim->opts.large_scale) || sim_heap_refuses_size(process, size))
        return RMC_ENOMEM;

    ring_t *ring = sim->opts.large_scale ? make_fresh(size) : take_spare(size);
    *ring = (ring_t){.ring = ring->ring, .offset = ring->offset};
    ring->ring.handle = ++sim->next_handle;
    rmc_list_init(&ring->mappings);
    rmc_list_append(&sim->rings, &ring->in_list);
    rmc_list_append(&process->rings, &ring->in_owner);

    sim_process_t *charged = sim_heap_switch(NULL);
    if (rmc_map_put(&sim->rings_by_handle, ring->ring.handle, ring) != 0)
        abort();
    sim_heap_switch(charged);
    process->ring_bytes += size;
    sim_heap_note_peaks(process);
    *out = ring->ring;
    return 0;
}

static void clear(rmc_memory_t *memory, const rmc_ring_t *cleared)
{
    sim_process_t *process = RMC_OWNER(memory, sim_process_t, memory);
    ring_t *ring = find(process, cleared);
    if (ring == NULL)
        return;
    if (process->sim->opts.large_scale) {
        drop_pages(ring);
        return;
    }
    ring->doomed = !is_blank(ring);
    ring->cleared_step = process->sim->steps;
    memset(ring->ring.bytes, 0, rmc_ring_footprint(ring->ring.size));
}

static bool is_still_read(const ring_t *ring)
{
    RMC_LIST_EACH (mapping_t, mapping, &ring->mappings, in_ring) {
        if (!mapping->process->closing)
            return true;
    }
    return false;
}

/* A ring that was not cleared stays, since an offer of it may still be under way. */
static void destroy(rmc_memory_t *memory, const rmc_ring_t *destroyed, bool abandoned)
{
    sim_process_t *process = RMC_OWNER(memory, sim_process_t, memory);
    ring_t *ring = find(process, destroyed);
    if (ring == NULL)
        return;

    rmc_list_remove(&ring->in_owner);
    process->ring_bytes -= ring->ring.size;
    ring->doomed =
        !abandoned && ring->doomed && ring->cleared_step == process->sim->steps && is_blank(ring);
    if (ring->doomed && !process->closing && is_still_read(ring))
        sim_fail(process->sim, "p%u frees a ring that is still being read", process->index);
    else if (ring->doomed && !process->closing && rmc_list_empty(&ring->mappings))
        retire(process->sim, ring);
}

void sim_rings_init(sim_process_t *process)
{
    rmc_list_init(&process->rings);
    rmc_list_init(&process->mappings);
    process->memory = (rmc_memory_t){.create = create, .clear = clear, .destroy = destroy};
}

int sim_ring_map(sim_process_t *process, rmc_ring_t *mapped)
{
    if (sim_heap_refuses_size(process, mapped->size))
        return RMC_ENOMEM;
    ring_t *ring = find(process, mapped);
    if (ring == NULL)
        return RMC_EPROTO;

    mapping_t *mapping = sim_malloc(sizeof *mapping);
    *mapping = (mapping_t){.process = process};
    rmc_list_append(&ring->mappings, &mapping->in_ring);
    rmc_list_append(&process->mappings, &mapping->in_process);
    mapped->bytes = ring->ring.bytes;
    return 0;
}

static void end_mapping(mapping_t *mapping)
{
    rmc_list_remove(&mapping->in_ring);
    rmc_list_remove(&mapping->in_process);
    free(mapping);
}

void sim_ring_unmap(sim_process_t *process, const rmc_ring_t *mapped)
{
    ring_t *ring = find(process, mapped);
    if (ring == NULL)
        return;
    RMC_LIST_EACH (mapping_t, mapping, &ring->mappings, in_ring) {
        if (mapping->process == process) {
            end_mapping(mapping);
            return;
        }
    }
    sim_fail(process->sim, "p%u unmaps a ring that it has not mapped", process->index);
}

unsigned sim_rings_held(const sim_process_t *process)
{
    unsigned count = 0;
    RMC_LIST_EACH (ring_t, ring, &process->rings, in_owner)
        count++;
    RMC_LIST_EACH (mapping_t, mapping, &process->mappings, in_process)
        count++;
    return count;
}

/* A node that rejoins a tree resets its links to its neighbours too. */
static bool may_have_reset_neighbour(const sim_process_t *process)
{
    const sim_t *sim = process->sim;
    bool may = sim->hosts[process->host].had_fault;

    for (unsigned i = 0; sim->opts.tree && i < sim->process_count; i++) {
        const sim_process_t *other = sim->processes[i];
        may |= other->host == process->host && other->alive &&
               rmc_name_generation(rmc_own_name(rmc_node_context(other->node))) !=
                   rmc_incarnation_generation(&other->platform.incarnation);
    }
    return may;
}

/* A neighbour whose link was reset may read a ring for good, so the ring is destroyed without being
 * cleared. The pool puts that destruction off for a ring that has been exposed. */
static bool is_left_to_neighbour(const sim_process_t *process, const ring_t *ring)
{
    const rmc_adapter_t *adapter = process->fabric.transport.adapter;

    if (adapter == NULL || !may_have_reset_neighbour(process))
        return false;
    const rmc_ring_pool_t *pool = &rmc_streams_of(rmc_adapter_links(adapter))->rings;
    for (size_t i = 0; i < RMC_RETIRED_RINGS; i++) {
        if (pool->retired[i].ring.bytes == ring->ring.bytes)
            return !pool->retired[i].must_clear;
    }
    return false;
}

unsigned sim_rings_warm(const sim_process_t *process)
{
    unsigned count = 0;
    RMC_LIST_EACH (ring_t, ring, &process->rings, in_owner)
        count += !is_blank(ring) && !is_left_to_neighbour(process, ring);
    return count;
}

size_t sim_rings_resident_bytes(const sim_process_t *process)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = 0;

    RMC_LIST_EACH (ring_t, ring, &process->rings, in_owner) {
        if (rmc_ring_is_small(ring->ring.size)) {
            bytes += rmc_ring_footprint(ring->ring.size);
            continue;
        }
        unsigned char *present = sim_malloc(ring->ring.size / page);
        if (mincore(ring->ring.bytes, ring->ring.size, present) != 0)
            abort();
        for (size_t i = 0; i < ring->ring.size / page; i++)
            bytes += (present[i] & 1) * page;
        free(present);
    }
    return bytes;
}

void sim_rings_release(sim_process_t *process)
{
    RMC_LIST_EACH (mapping_t, mapping, &process->mappings, in_process)
        end_mapping(mapping);
}

void sim_rings_fini(sim_t *sim)
{
    RMC_LIST_EACH (ring_t, ring, &sim->rings, in_list)
        retire(sim, ring);
    rmc_map_fini(&sim->rings_by_handle, NULL);
}
