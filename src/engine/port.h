/* The engine's side of one transport. Every packet passes through here, in and out. */
#ifndef RMC_ENGINE_PORT_H
#define RMC_ENGINE_PORT_H

#include "core/base/list.h"
#include "core/base/timers.h"
#include "core/wire/seal.h"
#include "engine/transport.h"

#define RMC_RETIRED_RINGS 32

typedef struct rmc_engine rmc_engine_t;

/* Where a batch of data goes: to a node, or to a multicast group. */
typedef struct rmc_target {
    rmc_address_t address;
    bool is_group;
    uint8_t group;
    rmc_lane_t lane;
} rmc_target_t;

typedef struct rmc_retired_ring {
    rmc_ring_t ring;
    bool has_pages;
} rmc_retired_ring_t;

struct rmc_port {
    rmc_engine_t *engine;
    rmc_transport_t *transport;
    bool sealed;
    uint32_t mtu;     /* the transport's, less what sealing adds */
    uint8_t *plain;   /* for a packet that has been opened */
    rmc_list_t ready; /* flows that may have something to send, each served in turn */

    /* One batch is encoded at a time, and stays until the transport has taken it for every
     * target. So nothing that counts as sent is dropped for lack of room on this host. */
    uint8_t *batch;
    size_t batch_size;
    size_t segment;
    size_t taken; /* for the first remaining target */
    rmc_target_t *targets;
    size_t target_count;
    size_t target_capacity;
    bool blocked;

    /* The receive budget is shared out among the streams that are using it. */
    uint32_t inbounds;
    uint32_t active_inbounds;
    uint32_t group_users[RMC_GROUP_COUNT];

    bool deaf; /* it could not join a group, so peers must not rely on multicast */
    bool failing;
    uint64_t failed_ns;

    /* The last `expose` that failed. No other of this size and these rights is tried for a while.
     */
    struct {
        size_t size;
        unsigned rights;
        uint64_t retry_ns;
    } refused;
    bool pin_failure_raised;

    /* Rings that were exposed stay mapped for a while: see backing.c. */
    rmc_retired_ring_t retired[RMC_RETIRED_RINGS];
    rmc_timer_t clear_timer;
    size_t next_retired;
};

int rmc_port_init(rmc_port_t *port, rmc_engine_t *engine, rmc_transport_t *transport);
void rmc_port_fini(rmc_port_t *port);

static inline bool rmc_port_has_work(const rmc_port_t *port)
{
    return !port->blocked && (port->target_count > 0 || !rmc_list_empty(&port->ready));
}

/* A number that stands for `address` on this port. */
uint64_t rmc_port_key(const rmc_port_t *port, const rmc_address_t *address);

/* Starts a packet from this node. */
rmc_codec_t rmc_port_begin(const rmc_port_t *port, uint8_t *bytes, size_t size,
                           rmc_packet_type_t type, unsigned flags);

/* The most that a packet may hold on a path that carries `mtu` bytes. */
uint32_t rmc_port_room_in(const rmc_port_t *port, uint64_t mtu);

/* Seals a whole packet in place, if the port does, and returns its new size. */
size_t rmc_port_seal(rmc_port_t *port, rmc_lane_t lane, uint8_t *packet, size_t size);

/* Seals a range of a log into `out`, for peers to read. `trailer` goes in the announcement. */
void rmc_port_seal_range(rmc_port_t *port, const uint8_t *bytes, size_t size, uint8_t *out,
                         uint8_t trailer[RMC_SEAL_OVERHEAD]);

/* Whether peers may read and write regions by RDMA. With a key, that would bypass sealing. */
static inline bool rmc_port_allows_rma(const rmc_port_t *port)
{
    return port->transport->pull != NULL && !port->sealed;
}

/* The transport's `expose`. The first failure to pin memory raises an event. */
int rmc_port_expose(rmc_port_t *port, void *bytes, size_t size, unsigned rights,
                    rmc_exposure_t **exposure, rmc_remote_t *remote);

/* Unmaps an exposed ring once many more have followed it, or the transport is gone. If it
 * `has_pages`, those are given back once no departed peer can still be reading them. */
void rmc_port_retire_ring(rmc_port_t *port, const rmc_ring_t *ring, bool has_pages);

/* Sends one packet of at most RMC_CONTROL_MAX bytes, to the job's group if `to` is NULL. Returns
 * whether the transport took it. */
bool rmc_port_send(rmc_port_t *port, const rmc_address_t *to, rmc_lane_t lane, const uint8_t *bytes,
                   size_t size);

int rmc_port_reserve_targets(rmc_port_t *port, size_t count);

/* Offers the batch to its remaining targets. Returns whether the port is free for another. */
bool rmc_port_drain(rmc_port_t *port);

/* Counts the users of a multicast group, and is in it while there are any. */
void rmc_port_use_group(rmc_port_t *port, unsigned group, bool using);

/* Call now and then: reports that sends work again once none has failed for a while. */
void rmc_port_check_recovery(rmc_port_t *port);

#endif
