/* The segments of an arena after its first, which comes with the handshake. Each goes to a peer on
 * the connection's socket, ahead of any packet that could name a ring in that segment. */
#ifndef RMC_TRANSPORTS_SHM_SEGMENTS_H
#define RMC_TRANSPORTS_SHM_SEGMENTS_H

#include "transports/shm/connection.h"

#include <sys/types.h>

/* Sends the segments that the peer lacks. Returns false if the socket did not take them all. */
bool rmc_segments_send(rmc_connection_t *connection);

/* As recv into the transport's receive buffer, but keeps the segments that come before the next
 * packet. */
ssize_t rmc_segments_receive_packet(rmc_connection_t *connection);

/* Maps the peer's ring with the `size` and `handle` in `ring`. */
int rmc_segments_map(rmc_connection_t *connection, rmc_ring_t *ring);
void rmc_segments_unmap(rmc_connection_t *connection, const rmc_ring_t *ring);

#endif
