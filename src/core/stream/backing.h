/* The rings that this node owns, and who may still be looking at them.
 *
 * A log moves to a larger or a smaller ring as its backlog changes. It also moves when a receiver
 * is evicted, since that one may be inside a callback on the old ring. An old ring is never written
 * again, and is freed when its last reader lets go. */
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
    uint64_t budget_bytes; /* for all rings together; 0: see rmc_ring_pool_allowance */
    struct rmc_retired_ring {
        rmc_ring_t ring;
        bool must_clear;
        bool abandoned;
    } retired[RMC_RETIRED_RINGS];
    size_t next_retired;
    rmc_timer_t clear_timer;
} rmc_ring_pool_t;

void rmc_ring_pool_init(rmc_ring_pool_t *pool, rmc_context_t *ctx, rmc_memory_t *memory,
                        uint64_t budget_bytes);
/* The transports have gone. */
void rmc_ring_pool_fini(rmc_ring_pool_t *pool);

/* The size of ring that suits a backlog of `bytes`, in a log of `log_size`. */
uint64_t rmc_ring_size_for(uint64_t bytes, uint64_t log_size);

/* The largest ring that the budget now allows such a log: a power of two, or 0. A ring gets at most
 * half of what is left, so that streams that are stuck leave something for the others. */
uint64_t rmc_ring_pool_allowance(const rmc_ring_pool_t *pool, uint64_t log_size);

/* Whether a ring of `size` is so much larger than `wanted` that moving is worth it. */
static inline bool rmc_ring_is_oversized(uint64_t size, uint64_t wanted)
{
    return size / 4 >= wanted;
}

/* Who may go on reading a ring after its last reference has gone. */
typedef enum rmc_late_reader {
    RMC_LATE_NOBODY,
    RMC_LATE_BY_RDMA,    /* until the transport has ended its connection */
    RMC_LATE_BY_MAPPING, /* for good */
} rmc_late_reader_t;

typedef struct rmc_backing {
    rmc_ring_pool_t *pool;
    rmc_ring_t ring;
    bool on_heap;
    unsigned references;
    rmc_late_reader_t late_reader;
    struct rmc_backing *next; /* where the log has moved to; valid for a span that has both */
    uint64_t end;             /* the log's tail when it moved */

    rmc_adapter_t *adapter; /* that it has ever been exposed on */
    rmc_exposure_t *exposure;
    rmc_remote_t remote;
    struct rmc_backing *sealed; /* with a key, peers read this copy of the long ranges instead */
} rmc_backing_t;

/* With one reference. Peers on this host can map the ring if it is `shared`. */
int rmc_backing_create(rmc_ring_pool_t *pool, uint64_t size, bool shared, rmc_backing_t **out);

rmc_backing_t *rmc_backing_ref(rmc_backing_t *backing);

/* Registers a large ring's first mapping for RDMA, unless it is already. */
int rmc_backing_expose(rmc_backing_t *backing, rmc_adapter_t *adapter, unsigned rights);

/* The ring that peers read this log's long ranges from: its own, or its sealed copy. NULL if that
 * cannot be exposed. */
const rmc_backing_t *rmc_backing_for_reads(rmc_backing_t *log, rmc_adapter_t *adapter);

/* Unpins the ring, and gives back the pages of its sealed copy. No peer is reading either. */
void rmc_backing_end_reads(rmc_backing_t *backing);

/* Gives the ring's pages back. */
void rmc_backing_clear(rmc_backing_t *backing);

/* Accepts NULL. */
void rmc_backing_unref(rmc_backing_t *backing);

/* The consecutive rings of a log that one peer may be mapping or reading by RDMA, with a reference
 * on each. An all-zero span is empty. */
typedef struct rmc_backing_span {
    rmc_backing_t *first, *last;
} rmc_backing_span_t;

/* Adds the ring that the log has moved to from the span's last, or a first one. */
void rmc_backing_span_extend(rmc_backing_span_t *span, rmc_backing_t *backing);

/* Lets go of the rings before `kept`, which is in the span, or of all for NULL. */
void rmc_backing_span_release(rmc_backing_span_t *span, const rmc_backing_t *kept);

/* The ring after `backing` in the span, or NULL. */
static inline rmc_backing_t *rmc_backing_span_next(const rmc_backing_span_t *span,
                                                   const rmc_backing_t *backing)
{
    return backing != span->last ? backing->next : NULL;
}

/* The peer will never say that it has let go of these rings. */
void rmc_backing_span_abandon(const rmc_backing_span_t *span, rmc_late_reader_t how);

#endif
