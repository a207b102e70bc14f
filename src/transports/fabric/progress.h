/* The transport's turn: completions, events, timers and sleep. */
#ifndef RMC_TRANSPORTS_FABRIC_PROGRESS_H
#define RMC_TRANSPORTS_FABRIC_PROGRESS_H

#include "transports/fabric/state.h"

/* Adds the timer and the provider's descriptors to the poller. Returns 0, or -1 with errno set. */
int rmc_fabric_watch(rmc_fabric_t *fabric);
/* Removes the provider's. */
void rmc_fabric_unwatch_queues(rmc_fabric_t *fabric);

/* The transport's `progress` and `arm`. */
bool rmc_fabric_progress(rmc_transport_t *transport, uint64_t now_ns);
uint64_t rmc_fabric_arm(rmc_transport_t *transport, uint64_t now_ns);

/* Makes the node's descriptor readable by then, even if the node is already asleep. */
void rmc_fabric_wake_at(rmc_fabric_t *fabric, uint64_t at_ns);

/* Has peers checked and pools trimmed within RMC_CHECK_INTERVAL_NS. */
void rmc_fabric_schedule_check(rmc_fabric_t *fabric);

#endif
