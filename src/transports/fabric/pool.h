/* Records for libfabric's operations, each with a message buffer if the pool has them. A pool grows
 * and shrinks by slabs. */
#ifndef RMC_TRANSPORTS_FABRIC_POOL_H
#define RMC_TRANSPORTS_FABRIC_POOL_H

#include "transports/fabric/memory.h"

#define RMC_SLAB_OPS 8U

typedef struct rmc_fabric_peer rmc_fabric_peer_t;
typedef struct rmc_slab rmc_slab_t;

typedef enum rmc_op_kind { RMC_OP_RECEIVE, RMC_OP_SEND, RMC_OP_TRANSFER } rmc_op_kind_t;

typedef enum rmc_op_state {
    RMC_OP_UNPOSTED,
    RMC_OP_POSTED,    /* the provider holds it */
    RMC_OP_COMPLETED, /* its completion has been read, and waits to be handled */
} rmc_op_state_t;

typedef struct rmc_op rmc_op_t;
struct rmc_op {
    struct fi_context2 context; /* the provider's while it is posted */
    rmc_list_t in_state;        /* the posted operations of its endpoint, or the completed ones */
    rmc_list_t in_queue;
    rmc_slab_t *slab;
    rmc_op_kind_t kind;
    rmc_op_state_t state;
    int error; /* of its completion: 0 or libfabric's, positive */
    unsigned failures;
    rmc_fabric_peer_t *peer; /* NULL for a receive of the shared endpoint */
    uint64_t generation;     /* of the connection on which it was posted */
    uint8_t *bytes;
    void *descriptor;
    size_t size;      /* of a message so far; of the part of a transfer that is done */
    uint64_t number;  /* of a message, as it was last sent */
    rmc_op_t *bounce; /* a registered buffer that stands in for unregistered memory */

    rmc_transfer_t *transfer;
    rmc_exposure_t *registration; /* of its memory, for this transfer alone */
    uint64_t retry_ns;            /* after a failure */
    int status;
};

typedef enum rmc_pool_kind {
    RMC_POOL_TRANSFERS, /* no buffers */
    RMC_POOL_MESSAGES,  /* buffers that are not registered */
    RMC_POOL_BOUNCES,   /* registered buffers */
    RMC_POOL_RECEIVES,  /* likewise, but a slab is freed as soon as it is unused */
    RMC_POOL_COUNT
} rmc_pool_kind_t;

typedef struct rmc_pool {
    rmc_device_t *device;
    rmc_pool_kind_t kind;
    rmc_list_t idle;
    rmc_list_t slabs;
    size_t slab_count;
    int error; /* libfabric's, for the last take that failed */
} rmc_pool_t;

void rmc_pool_init(rmc_pool_t *pool, rmc_device_t *device, rmc_pool_kind_t kind);
/* The device is stopped, and not yet closed. */
void rmc_pool_fini(rmc_pool_t *pool);

/* NULL: memory could not be allocated or pinned. */
rmc_op_t *rmc_pool_take(rmc_pool_t *pool, rmc_op_kind_t kind);
/* Takes `op` off its queue. Accepts NULL. */
void rmc_pool_give(rmc_op_t *op);

/* Frees the slabs, but for one, that have been unused since the last call. Returns whether another
 * call may free more. */
bool rmc_pool_trim(rmc_pool_t *pool);

#endif
