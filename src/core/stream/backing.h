/* The rings that this node owns, and who may still be looking at them.
 *
 * An evicted receiver may be inside a callback on a log's ring, so that ring is never written
 * again: the log moves to a new one, and the old is freed when its last receiver lets go. */
#ifndef RMC_CORE_STREAM_BACKING_H
#define RMC_CORE_STREAM_BACKING_H

#include "core/link/adapter.h"

#define RMC_RETIRED_RINGS 32

/* Where rings come from, and the exposed ones that are no longer in use. A provider that works in
 * software goes on serving a read that it has begun, so those stay mapped until many more have
 * followed them. */
typedef struct rmc_ring_pool {
    rmc_context_t *ctx;
    rmc_memory_t *memory;
    struct rmc_retired_ring {
        rmc_ring_t ring;
        bool must_clear;
    } retired[RMC_RETIRED_RINGS];
    size_t next_retired;
    rmc_timer_t clear_timer;
} rmc_ring_pool_t;

void rmc_ring_pool_init(rmc_ring_pool_t *pool, rmc_context_t *ctx, rmc_memory_t *memory);
/* The transports have gone. */
void rmc_ring_pool_fini(rmc_ring_pool_t *pool);

/* Who may go on reading a ring after its last reference has gone. */
typedef enum rmc_late_reader {
    RMC_LATE_NOBODY,
    RMC_LATE_BY_RDMA,    /* until the transport has ended its connection */
    RMC_LATE_BY_MAPPING, /* for good */
} rmc_late_reader_t;

typedef struct rmc_backing {
    rmc_ring_pool_t *pool;
    rmc_ring_t ring;
    unsigned references;
    rmc_late_reader_t late_reader;
    struct rmc_backing *next; /* where the log has moved to; this holds a reference on it */
    uint64_t end;             /* the log's tail when it moved */

    rmc_adapter_t *adapter; /* that it has ever been exposed on */
    rmc_exposure_t *exposure;
    rmc_remote_t remote;
    struct rmc_backing *sealed; /* with a key, peers read this copy of the long ranges instead */
} rmc_backing_t;

/* With one reference. */
int rmc_backing_create(rmc_ring_pool_t *pool, uint64_t size, rmc_backing_t **out);

rmc_backing_t *rmc_backing_ref(rmc_backing_t *backing);

/* Registers the ring's first mapping for RDMA, unless it is already. */
int rmc_backing_expose(rmc_backing_t *backing, rmc_adapter_t *adapter, unsigned rights);

/* The ring that peers read this log's long ranges from: its own, or its sealed copy. NULL if that
 * cannot be exposed. */
const rmc_backing_t *rmc_backing_for_reads(rmc_backing_t *log, rmc_adapter_t *adapter);

/* Unpins the ring, and gives back the pages of its sealed copy. No peer is reading either. */
void rmc_backing_end_reads(rmc_backing_t *backing);

/* Gives the ring's pages back. */
void rmc_backing_clear(rmc_backing_t *backing);

/* These accept NULL. */
void rmc_backing_unref(rmc_backing_t *backing);
/* A receiver will never say that it has let go of this ring and its successors. */
void rmc_backing_abandon(rmc_backing_t *backing, rmc_late_reader_t how);

#endif
