/* Reads and writes of a peer's memory. */
#ifndef RMC_TRANSPORTS_FABRIC_TRANSFERS_H
#define RMC_TRANSPORTS_FABRIC_TRANSFERS_H

#include "transports/fabric/peer.h"

extern const rmc_pull_ops_t rmc_transfers_ops;

rmc_outcome_t rmc_transfers_post(rmc_fabric_peer_t *peer);
void rmc_transfers_on_completion(rmc_op_t *op, uint64_t now_ns);

/* Fails the peer's transfers. One that is posted ends only when the provider has let go of its
 * memory. */
void rmc_transfers_fail(rmc_fabric_peer_t *peer, int status);

/* Runs `done` for the transfers that have ended. */
void rmc_transfers_report(rmc_fabric_t *fabric);

#endif
