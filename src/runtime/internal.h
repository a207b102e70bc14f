/* What the files of src/runtime share. */
#ifndef RMC_RUNTIME_INTERNAL_H
#define RMC_RUNTIME_INTERNAL_H

#include "runtime/node.h"
#include "runtime/timing.h"

/* Polls, runs a round of callbacks, and transmits what the callbacks sent. `is_poll`: the program
 * has called with a timeout of 0. */
void rmc_node_round(rmc_node_t *node, bool is_poll);

/* Prepares for the program to sleep on the descriptor. Returns false if there is work to do first.
 */
bool rmc_node_prepare_sleep(rmc_node_t *node);

/* Waits, without `program_lock`, for `changed` or the deadline. */
void rmc_library_thread_sleep(rmc_node_t *node, uint64_t deadline_ns);

void rmc_event_loop_detach(rmc_node_t *node);

#endif
