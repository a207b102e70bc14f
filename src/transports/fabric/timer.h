/* The transport's timer descriptor. */
#ifndef RMC_TRANSPORTS_FABRIC_TIMER_H
#define RMC_TRANSPORTS_FABRIC_TIMER_H

#include "transports/fabric/state.h"

/* Replaces the deadline, and clears the descriptor if the timer has fired. */
void rmc_fabric_set_timer(rmc_fabric_t *fabric, uint64_t at_ns);

/* Makes the node's descriptor readable by then, even if the node is already asleep. */
void rmc_fabric_wake_at(rmc_fabric_t *fabric, uint64_t at_ns);

/* Schedules the check of peers and the trimming of pools, within RMC_CHECK_INTERVAL_NS. */
void rmc_fabric_schedule_check(rmc_fabric_t *fabric);

#endif
