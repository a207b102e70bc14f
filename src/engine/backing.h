/* The rings that this node owns, and who may still be looking at them.
 *
 * A reader that was evicted may be inside a callback on the ring, so the ring is never written
 * again: the log moves to a new one, and the old is freed when its last reader lets go. */
#ifndef RMC_ENGINE_BACKING_H
#define RMC_ENGINE_BACKING_H

#include "engine/port.h"

/* Who may go on reading a ring after its last reference has gone. */
typedef enum rmc_late_reader {
    RMC_LATE_NOBODY,
    RMC_LATE_BY_RDMA,    /* until the transport has ended its connection */
    RMC_LATE_BY_MAPPING, /* for good */
} rmc_late_reader_t;

typedef struct rmc_backing {
    rmc_memory_t *memory;
    rmc_ring_t ring;
    unsigned references;
    rmc_late_reader_t late_reader;
    struct rmc_backing *next; /* its successor, on which it holds a reference */
    uint64_t end;             /* the log's tail when it moved there */

    rmc_port_t *port; /* that it has ever been exposed on */
    rmc_exposure_t *exposure;
    rmc_remote_t remote;
    struct rmc_backing *sealed; /* with a key, peers read this copy of the long ranges instead */
} rmc_backing_t;

/* With one reference. */
int rmc_backing_create(rmc_memory_t *memory, uint64_t size, rmc_backing_t **out);

rmc_backing_t *rmc_backing_ref(rmc_backing_t *backing);

/* Registers the ring's first mapping with a port that pulls, unless it is already. */
int rmc_backing_expose(rmc_backing_t *backing, rmc_port_t *port, unsigned rights);

/* The ring that peers on `port` read this log's long ranges from: its own, or its sealed copy. NULL
 * if that cannot be exposed. */
const rmc_backing_t *rmc_backing_for_reads(rmc_backing_t *log, rmc_port_t *port);

/* Unpins the ring, and gives back the pages of its sealed copy. No peer is reading either. */
void rmc_backing_end_reads(rmc_backing_t *backing);

/* Gives the ring's pages back. */
void rmc_backing_clear(rmc_backing_t *backing);

/* These accept NULL. */
void rmc_backing_unref(rmc_backing_t *backing);
/* A reader will never say that it has let go of this ring and its successors. */
void rmc_backing_abandon(rmc_backing_t *backing, rmc_late_reader_t how);

#endif
