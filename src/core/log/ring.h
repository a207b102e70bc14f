/* The memory behind a log. */
#ifndef RMC_CORE_LOG_RING_H
#define RMC_CORE_LOG_RING_H

#include "core/base/base.h"

#include <string.h>

#define RMC_LOG_SIZE_MIN (UINT64_C(16) << 10)
#define RMC_LOG_SIZE_MAX (UINT64_C(1) << 30)

#define RMC_RING_SIZE_MIN UINT64_C(512)
/* A larger ring is a whole number of pages on every system. */
#define RMC_SMALL_RING_MAX (UINT64_C(32) << 10)

/* `size` bytes, a power of two, and then as many again, so that no record has to wrap. A large ring
 * is mapped twice in a row. A small ring is plain memory, which costs no mapping: its writer copies
 * into the second half what a reader will look for there. */
typedef struct rmc_ring {
    uint8_t *bytes;
    uint64_t size;
    uint64_t handle; /* what a peer on this host needs to map it */
    uint64_t origin; /* a position that lies at the first byte; 0 in a ring that peers read */
} rmc_ring_t;

static inline uint8_t *rmc_ring_at(const rmc_ring_t *ring, uint64_t position)
{
    return ring->bytes + ((position - ring->origin) & (ring->size - 1));
}

/* How many bytes from `position` on lie in the first half. */
static inline uint64_t rmc_ring_until_wrap(const rmc_ring_t *ring, uint64_t position)
{
    return (uint64_t)(ring->bytes + ring->size - rmc_ring_at(ring, position));
}

static inline bool rmc_ring_is_small(uint64_t size)
{
    return size <= RMC_SMALL_RING_MAX;
}

/* The most memory that a ring of this size takes. */
static inline uint64_t rmc_ring_footprint(uint64_t size)
{
    return rmc_ring_is_small(size) ? 2 * size : size;
}

/* Copies `size` bytes out of the ring, and returns their end in `out`. */
static inline uint8_t *rmc_ring_read(const rmc_ring_t *ring, uint64_t position, uint8_t *out,
                                     size_t size)
{
    size_t first = rmc_min(size, rmc_ring_until_wrap(ring, position));

    memcpy(out, rmc_ring_at(ring, position), first);
    if (RMC_UNLIKELY(first < size))
        memcpy(out + first, ring->bytes, size - first);
    return out + size;
}

/* Copies `size` bytes into the ring, where both halves show them. */
static inline void rmc_ring_write(const rmc_ring_t *ring, uint64_t position, const uint8_t *bytes,
                                  size_t size)
{
    uint8_t *at = memcpy(rmc_ring_at(ring, position), bytes, size);

    if (!rmc_ring_is_small(ring->size))
        return;
    size_t first = rmc_min(size, rmc_ring_until_wrap(ring, position));
    memcpy(at + ring->size, bytes, first);
    memcpy(ring->bytes, bytes + first, size - first);
}

/* Copies the bytes of [start, end), which both rings have room for. */
static inline void rmc_ring_copy(const rmc_ring_t *to, const rmc_ring_t *from, uint64_t start,
                                 uint64_t end)
{
    for (size_t size; start < end; start += size) {
        size = rmc_min(end - start, rmc_ring_until_wrap(from, start));
        rmc_ring_write(to, start, rmc_ring_at(from, start), size);
    }
}

/* The allocator of the rings that peers on this host can map. */
typedef struct rmc_memory rmc_memory_t;
struct rmc_memory {
    /* A ring of zeros that takes no memory until it is written. */
    int (*create)(rmc_memory_t *memory, uint64_t size, rmc_ring_t *ring);
    /* Gives the pages back. The ring reads as zeros again, for everyone who maps it. */
    void (*clear)(rmc_memory_t *memory, const rmc_ring_t *ring);
    /* Ends this node's use of the ring. Peers can go on reading one that is `abandoned`. Any other
     * has been cleared, and its memory may be used again. */
    void (*destroy)(rmc_memory_t *memory, const rmc_ring_t *ring, bool abandoned);
};

#endif
