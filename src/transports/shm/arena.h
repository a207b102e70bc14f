/* A node's rings, in a sparse memfd: peers need a single descriptor to map any of them, and nothing
 * is left behind when the last process that has the memfd ends.
 *
 * Only a slab's slots are used twice, and not an abandoned one, so a stale mapping never shows a
 * new ring. Under `ulimit -f` a memfd is soon used up, and the arena goes on in another of the same
 * size: its next segment. A ring's handle is the segment's number times that size, plus the ring's
 * offset. */
#ifndef RMC_TRANSPORTS_SHM_ARENA_H
#define RMC_TRANSPORTS_SHM_ARENA_H

#include "transports/shm/slab.h"

#define RMC_SEGMENTS_MAX 4096U

typedef struct rmc_segment {
    uint64_t number; /* 0 marks a free slot */
    int read_fd;
    int write_fd;   /* this and `rings` only at the owner */
    uint64_t rings; /* a slab counts as one */
} rmc_segment_t;

/* The segments after the first. An all-zero table is empty. */
typedef struct rmc_segments {
    rmc_segment_t *slots;
    uint32_t count;
} rmc_segments_t;

typedef struct rmc_arena {
    rmc_memory_t memory;
    int fd;               /* of the first segment */
    uint64_t size;        /* of each segment */
    uint64_t newest;      /* the number of the segment that new rings go to */
    uint64_t used;        /* of that segment */
    rmc_segments_t later; /* the newest, and those that still hold a ring */
    rmc_map_t slabs;
    rmc_list_t unfilled_slabs;
} rmc_arena_t;

/* These two return -1 with errno set on failure. */
int rmc_arena_init(rmc_arena_t *arena);
/* A memfd of this size that can neither shrink nor grow. */
int rmc_memfd_create(const char *name, uint64_t size);

void rmc_arena_fini(rmc_arena_t *arena);

/* The size of a memfd, or 0 if touching it could raise SIGBUS: it is not sealed against shrinking,
 * or is made of huge pages, which can run out. */
uint64_t rmc_memfd_size(int fd);

/* A shared mapping that a forked child does not inherit, or NULL. */
void *rmc_memfd_map(int fd, size_t size);

/* Another descriptor for a memfd, with which it can only be read; or -1. */
int rmc_memfd_reopen(int fd);

/* NULL if there is no such segment, and for number 0. */
rmc_segment_t *rmc_segments_find(const rmc_segments_t *segments, uint64_t number);
/* Closes what the slot holds, or adds the slot. NULL at RMC_SEGMENTS_MAX, or out of memory. */
rmc_segment_t *rmc_segments_clear_slot(rmc_segments_t *segments, uint64_t slot);
void rmc_segments_fini(rmc_segments_t *segments);

/* Maps a large ring of `ring->size` bytes from `offset` on. */
int rmc_ring_map(int fd, uint64_t offset, bool writable, rmc_ring_t *ring);
void rmc_ring_unmap(const rmc_ring_t *ring);

#endif
