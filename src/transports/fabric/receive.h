/* Reading the messages that arrive. */
#ifndef RMC_TRANSPORTS_FABRIC_RECEIVE_H
#define RMC_TRANSPORTS_FABRIC_RECEIVE_H

#include "transports/fabric/state.h"

/* Hands the packets of a completed receive to the engine, and posts another receive. */
void rmc_fabric_on_received(rmc_fabric_t *fabric, rmc_op_t *op, uint64_t now_ns);

#endif
