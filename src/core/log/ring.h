/* The memory behind a log. */
#ifndef RMC_CORE_LOG_RING_H
#define RMC_CORE_LOG_RING_H

#include "core/base/base.h"

#define RMC_LOG_SIZE_MIN (UINT64_C(16) << 10)
#define RMC_LOG_SIZE_MAX (UINT64_C(1) << 30)

/* `size` bytes, a power of two, mapped twice in a row: any range of up to `size` bytes is
 * contiguous, so no user of a ring deals with the wrap. */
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

/* How many bytes from `position` on lie in the first of the two mappings. */
static inline uint64_t rmc_ring_until_wrap(const rmc_ring_t *ring, uint64_t position)
{
    return (uint64_t)(ring->bytes + ring->size - rmc_ring_at(ring, position));
}

/* The allocator of rings. */
typedef struct rmc_memory rmc_memory_t;
struct rmc_memory {
    /* A ring of zeros that takes no memory until it is written. */
    int (*create)(rmc_memory_t *memory, uint64_t size, rmc_ring_t *ring);
    /* Gives the pages back. The ring reads as zeros again, for everyone who maps it. */
    void (*clear)(rmc_memory_t *memory, const rmc_ring_t *ring);
    /* Ends this node's use of the ring. Unless it was cleared, peers can go on reading it. */
    void (*destroy)(rmc_memory_t *memory, const rmc_ring_t *ring);
};

#endif
