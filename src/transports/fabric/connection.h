/* Opens, accepts and closes the provider's connection to each peer. */
#ifndef RMC_TRANSPORTS_FABRIC_CONNECTION_H
#define RMC_TRANSPORTS_FABRIC_CONNECTION_H

#include "transports/fabric/peer.h"

void rmc_connection_init(rmc_connection_t *connection);
/* The connection is closed, and nothing is posted to the peer. */
void rmc_connection_fini(rmc_fabric_peer_t *peer);

/* Begins to open a closed connection. If that fails, the peer is reset or marked unreachable. */
void rmc_connection_open(rmc_fabric_peer_t *peer);

/* With FI_EP_MSG, all that was posted is completed once this returns, and neither side reaches the
 * other's memory any more. With FI_EP_RDM, what is posted has to end by itself. */
void rmc_connection_close(rmc_fabric_peer_t *peer);

/* Handles all that the event queue holds. Returns whether there was anything. */
bool rmc_connections_read_events(rmc_fabric_t *fabric);

static inline rmc_endpoint_t *rmc_connection_endpoint(rmc_fabric_peer_t *peer)
{
    return rmc_device_has_connections(&peer->fabric->device) ? &peer->connection.own
                                                             : &peer->fabric->shared;
}

/* Whether the connection on which `op` was posted has not been closed since. */
static inline bool rmc_connection_is_current(const rmc_op_t *op)
{
    return op->peer == NULL || op->generation == op->peer->connection.generation;
}

#endif
