/* The transport's turn: completions, events, timers and sleep. */
#ifndef RMC_TRANSPORTS_FABRIC_PROGRESS_H
#define RMC_TRANSPORTS_FABRIC_PROGRESS_H

#include "transports/fabric/state.h"

/* Adds the timer and the provider's descriptors to the poller. Returns 0, or -1 with errno set. */
int rmc_fabric_watch(rmc_fabric_t *fabric);
/* Removes the provider's descriptors from the poller. */
void rmc_fabric_unwatch_queues(rmc_fabric_t *fabric);

/* The transport's `progress` and `arm`. */
bool rmc_fabric_progress(rmc_transport_t *transport, uint64_t now_ns);
uint64_t rmc_fabric_arm(rmc_transport_t *transport, uint64_t now_ns);

/* Handles the completed operations, which may call the engine. */
void rmc_fabric_handle_completions(rmc_fabric_t *fabric, uint64_t now_ns);

#endif
