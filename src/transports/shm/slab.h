/* Small rings lie side by side in slabs, so that many of them share one mapping, at their owner and
 * at each peer. A slab is a part of an arena's segment, aligned to its size. */
#ifndef RMC_TRANSPORTS_SHM_SLAB_H
#define RMC_TRANSPORTS_SHM_SLAB_H

#include "core/base/list.h"
#include "core/base/map.h"
#include "core/log/ring.h"

#define RMC_SLAB_SIZE (256 * RMC_KIB)

typedef struct rmc_slab {
    uint8_t *bytes;
    uint64_t handle; /* of its first byte */
    uint32_t rings;  /* that this node uses */

    /* Only at the owner. */
    uint64_t slot_size;
    uint64_t free_slots; /* a bit for each */
    rmc_list_t in_unfilled;
} rmc_slab_t;

/* Maps the slab at `offset` of the file, and enters it in `slabs` under `handle`. */
int rmc_slab_map(rmc_map_t *slabs, int fd, uint64_t offset, uint64_t handle, bool writable,
                 rmc_slab_t **out);

/* The handle of the slab that has a small ring, in an arena whose segments have this size. */
static inline uint64_t rmc_slab_handle_of(const rmc_ring_t *ring, uint64_t segment_size)
{
    return ring->handle - ring->handle % segment_size % RMC_SLAB_SIZE;
}

/* One ring fewer is in use. Returns whether that was the last, and the slab has been unmapped. */
bool rmc_slab_release(rmc_map_t *slabs, rmc_slab_t *slab);

void rmc_slabs_fini(rmc_map_t *slabs);

#endif
