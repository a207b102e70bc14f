/* The engine's packets, as messages sent against credit. A message is kept until the peer has
 * acknowledged it, so that a broken connection loses none. */
#ifndef RMC_TRANSPORTS_FABRIC_MESSAGES_H
#define RMC_TRANSPORTS_FABRIC_MESSAGES_H

#include "transports/fabric/peer.h"

#define RMC_PACKET_MAX (RMC_MESSAGE_MAX - RMC_HEADER_SIZE - RMC_LENGTH_SIZE)

/* How many packets the engine lets a peer send unacknowledged, and so how many may have to wait. */
#define RMC_PACKETS_AHEAD 128U

/* A connection's receives beyond its window: the one being read, and one for a request for credit.
 */
#define RMC_SPARE_RECEIVES 2U

/* Copies the packets. Those that find the queue full are dropped. */
void rmc_messages_queue(rmc_fabric_peer_t *peer, const rmc_packet_batch_t *batch);
void rmc_messages_drop(rmc_fabric_peer_t *peer);
/* Queues a probe: a message without packets, padded to RMC_MESSAGE_MAX. A pending message of that
 * size serves instead. Returns false if there is no memory. */
bool rmc_messages_queue_probe(rmc_fabric_peer_t *peer);
/* Returns the size of the longest message that was freed, or 0. */
size_t rmc_messages_free_acked(rmc_fabric_peer_t *peer);
void rmc_messages_requeue_unacked(rmc_fabric_peer_t *peer);

/* Posts queued messages, and one without packets if a header is still due after them. */
rmc_outcome_t rmc_messages_post(rmc_fabric_peer_t *peer);
bool rmc_messages_post_empty(rmc_fabric_peer_t *peer, unsigned flags);
void rmc_messages_on_sent(rmc_op_t *op);

/* Posts a buffer for every credit that is granted: to `peer`, or with FI_EP_RDM to anyone, when
 * `peer` may be NULL. Returns libfabric's error if some are missing. */
int rmc_messages_post_receives(rmc_fabric_t *fabric, rmc_fabric_peer_t *peer);

#endif
