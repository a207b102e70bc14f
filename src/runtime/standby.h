/* The standby thread runs the engine, never callbacks, while the program makes no calls: it sends
 * the end of a burst, repairs, acknowledges and keeps the node alive. */
#ifndef RMC_RUNTIME_STANDBY_H
#define RMC_RUNTIME_STANDBY_H

#include "runtime/node.h"

/* Sets `node->standby`. */
int rmc_standby_start(rmc_node_t *node, rmc_error_t *error);
void rmc_standby_stop(rmc_node_t *node);

/* One step of the standby thread: polls and runs the engine. Returns whether more is due at once.
 */
bool rmc_node_run_standby(rmc_node_t *node);

/* These two need the engine's lock. A parked thread sleeps until the node's descriptor is readable,
 * so it must be woken for any work that the descriptor does not signal. */
void rmc_standby_park(rmc_standby_t *standby);
void rmc_standby_wake(rmc_standby_t *standby);

#endif
