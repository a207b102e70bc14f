/* An adapter is the engine's side of one transport. It frames and seals the packets that go out,
 * and holds one batch of data until the transport has taken it. */
#ifndef RMC_CORE_LINK_ADAPTER_H
#define RMC_CORE_LINK_ADAPTER_H

#include "core/base/context.h"
#include "core/link/transport.h"
#include "core/wire/seal.h"

typedef struct rmc_links rmc_links_t;
typedef struct rmc_link rmc_link_t;

/* A node has at most one transport in each role, and always a local one. */
typedef enum rmc_adapter_role {
    RMC_ADAPTER_LOCAL,   /* links the nodes of this host, and this node to itself */
    RMC_ADAPTER_NETWORK, /* links other hosts */
    RMC_ADAPTER_FABRIC,  /* only carries data, between nodes that the network has linked */
    RMC_ADAPTER_ROLES
} rmc_adapter_role_t;

rmc_links_t *rmc_adapter_links(const rmc_adapter_t *adapter);
rmc_adapter_role_t rmc_adapter_role(const rmc_adapter_t *adapter);
rmc_transport_t *rmc_adapter_transport(const rmc_adapter_t *adapter);
bool rmc_adapter_is_sealed(const rmc_adapter_t *adapter);

/* The largest packet, before sealing. */
uint32_t rmc_adapter_mtu(const rmc_adapter_t *adapter);

/* Where this node tells others that it is: at the transport's addresses, after the public one if it
 * is behind NAT. */
const rmc_address_t *rmc_adapter_address(const rmc_adapter_t *adapter);
const rmc_alternates_t *rmc_adapter_alternates(const rmc_adapter_t *adapter);

/* A number that stands for `address` on this adapter, as a key for maps. */
uint64_t rmc_adapter_key(const rmc_adapter_t *adapter, const rmc_address_t *address);

/* Counts the users of a multicast group. The node is in the group while there are any. */
void rmc_adapter_use_group(rmc_adapter_t *adapter, unsigned group, bool using);

/* Starts a packet from this node. */
rmc_codec_t rmc_adapter_begin_packet(const rmc_adapter_t *adapter, uint8_t *bytes, size_t size,
                                     rmc_packet_type_t type, unsigned flags);

/* Batches of data. One is encoded at a time, and stays until the transport has taken it for every
 * target. So nothing that counts as sent is dropped for lack of room on this host. */

/* Where to encode the next batch, once rmc_adapter_flush has returned true. */
uint8_t *rmc_adapter_batch_buffer(const rmc_adapter_t *adapter);

/* Seals one packet of the batch in place, if the job has a key. Returns the packet's new size. */
size_t rmc_adapter_seal_data(rmc_adapter_t *adapter, uint8_t *packet, size_t size);
/* The same for a datagram that has only its header in place, and is to carry `bytes`. */
size_t rmc_adapter_finish_datagram(rmc_adapter_t *adapter, uint8_t *packet, size_t header_size,
                                   const uint8_t *bytes, size_t size);

/* Seals a range of a log into `out`, for peers to read by RDMA. */
void rmc_adapter_seal_range(rmc_adapter_t *adapter, const uint8_t *bytes, size_t size, uint8_t *out,
                            uint8_t trailer[RMC_SEAL_OVERHEAD]);

/* The buffer holds `size` bytes of packets, each of `segment` bytes but for the last. */
void rmc_adapter_set_batch(rmc_adapter_t *adapter, size_t size, size_t segment);

/* Targets are reserved in advance, so that adding one cannot fail. */
int rmc_adapter_reserve_targets(rmc_adapter_t *adapter, size_t count);
void rmc_adapter_add_target(rmc_adapter_t *adapter, const rmc_link_t *link);
void rmc_adapter_add_group_target(rmc_adapter_t *adapter, uint8_t group);

/* Offers the batch to its remaining targets. Returns whether the buffer is free for another. */
bool rmc_adapter_flush(rmc_adapter_t *adapter);

bool rmc_adapter_holds_batch(const rmc_adapter_t *adapter);

/* Whether the transport has refused data, and has yet to call rmc_adapter_on_writable. */
bool rmc_adapter_is_blocked(const rmc_adapter_t *adapter);

/* RDMA. */

/* Whether peers may read and write regions by RDMA. With a key, that would bypass sealing. */
bool rmc_adapter_allows_rma(const rmc_adapter_t *adapter);

/* The transport's `expose`. The first failure to pin memory raises an event. */
int rmc_adapter_expose(rmc_adapter_t *adapter, void *bytes, size_t size, unsigned rights,
                       rmc_exposure_t **exposure, rmc_remote_t *remote);

/* The transport's `revoke`, unless `*exposure` is NULL, which it is afterwards. */
void rmc_adapter_revoke(rmc_adapter_t *adapter, rmc_exposure_t **exposure);

#endif
