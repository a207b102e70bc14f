/* The libfabric transport's state. docs/fabric.md describes its protocol. */
#ifndef RMC_TRANSPORTS_FABRIC_STATE_H
#define RMC_TRANSPORTS_FABRIC_STATE_H

#include "core/base/map.h"
#include "transports/fabric/pool.h"

/* A send or a transfer is given up when it has failed this often. */
#define RMC_FAILURES_MAX 8U

/* A request for credit from a node that the engine had not yet located. */
typedef struct rmc_early_request {
    uint64_t id;
    uint64_t number;
} rmc_early_request_t;

/* One of libfabric's endpoints, and what it holds. */
typedef struct rmc_endpoint {
    struct fid_ep *ep;
    rmc_list_t posted;
    size_t receives; /* posted, or completed and not yet handled */
} rmc_endpoint_t;

typedef struct rmc_fabric {
    rmc_transport_t transport;
    const rmc_fabric_library_t *library;
    rmc_poller_t *poller;
    rmc_device_t device;
    uint64_t id;
    uint64_t identity; /* of the provider and the protocol; only equals can talk */
    uint64_t secret;
    uint64_t highest_number;      /* of any message that it has sent */
    uint64_t connection_requests; /* that it has made */

    rmc_pool_t pools[RMC_POOL_COUNT];
    rmc_endpoint_t shared; /* with FI_EP_RDM */
    rmc_list_t completed;  /* operations whose completions are yet to be handled */
    rmc_list_t finished;   /* transfers whose `done` is due */
    size_t transmits;      /* sends and transfers that are posted */
    size_t granted;        /* the windows of all peers */

    rmc_map_t peers;       /* by id, but for those that are closing */
    rmc_list_t due;        /* peers that may be able to post something */
    rmc_list_t waiting;    /* peers that try again at their `retry_ns` */
    rmc_list_t checked;    /* peers that may owe an answer */
    rmc_list_t initiators; /* peers that have sent RMC_HEADER_ACCESSES on this connection */
    rmc_list_t closing;
    rmc_early_request_t early_requests[64]; /* the oldest is overwritten, and asks again */
    size_t early_request_count;

    rmc_watch_t watches[RMC_WAIT_COUNT]; /* closed while the program polls */
    bool signalled[RMC_WAIT_COUNT];      /* the poller has found the descriptor readable */
    bool events_due;                     /* the event queue may have entries */
    uint64_t busy_rounds;                /* that found something, since the node last slept */
    rmc_watch_t timer;
    uint64_t timer_ns;
    uint64_t check_ns;  /* when peers are next checked, or RMC_NEVER */
    uint64_t active_ns; /* when a completion last came */

    char warning[RMC_CAUSE_MAX + 64];
} rmc_fabric_t;

static inline rmc_fabric_t *rmc_fabric_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, rmc_fabric_t, transport);
}

#endif
