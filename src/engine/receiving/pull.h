/* Long ranges that the sender only announces: this node reads them by RDMA straight into its own
 * ring, several at a time, and the usual acknowledgement confirms them. With a key, it reads them
 * sealed and opens them in place. A read that cannot be made, fails or is not authentic leaves a
 * gap, which is repaired in datagrams. */
#ifndef RMC_ENGINE_RECEIVING_PULL_H
#define RMC_ENGINE_RECEIVING_PULL_H

#include "engine/receiving/inbound.h"

/* Starts the read that `arrival` announces. An ordinary datagram waits here for the reads before
 * it, or they would look like a gap. Returns false if it is malformed. */
bool rmc_pulls_add(rmc_inbound_t *inbound, const rmc_arrival_t *arrival);

/* Reads that are under way run to their end, into a ring that nobody looks at. */
void rmc_pulls_abandon(rmc_inbound_t *inbound);

#endif
