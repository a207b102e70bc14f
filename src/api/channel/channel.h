/* Operations on channels that several public calls share. Each runs inside a call. */
#ifndef RMC_API_CHANNEL_CHANNEL_H
#define RMC_API_CHANNEL_CHANNEL_H

#include "api/channel_ops.h"
#include "runtime/node.h"

/* The work of rmc_channel_drain. */
int rmc_node_drain(rmc_channel_t *channel, int timeout_ms);

/* Whether the outcome of every message before `end_seq` is known. If not, the engine is asked to
 * report when it is. */
bool rmc_channel_is_settled(rmc_channel_t *channel, uint64_t end_seq);

/* The result of a drain of the messages before `end_seq` that ends now, settled or not. */
int rmc_channel_drain_result(rmc_channel_t *channel, uint64_t end_seq);

/* The work of rmc_channel_take_result. */
int rmc_node_take_channel_result(rmc_channel_t *channel);

/* An error that ends every wait on the channel, or 0. */
int rmc_channel_failure(rmc_channel_t *channel);

/* Returns 0 if `channel`, or the whole node if that is NULL, is ready to close. Otherwise a check
 * is due after each round, and by the time that is returned. `*grace_end_ns` starts at 0. */
uint64_t rmc_close_check(rmc_node_t *node, rmc_channel_t *channel, uint64_t *grace_end_ns);

/* Waits until `channel`, or every channel if it is NULL, is ready to close. */
void rmc_node_drain_for_close(rmc_node_t *node, rmc_channel_t *channel, uint64_t deadline_ns);

/* Closes the channel without waiting, and returns the drain status of what it sent. */
int rmc_node_shut_channel(rmc_node_t *node, rmc_channel_t *channel);

/* Runs a latest channel's `latest_source`. */
void rmc_latest_deliver(rmc_delivery_source_t *source);

/* Whether the node keeps this direct channel open for later sends to its target. */
bool rmc_node_keeps_direct(rmc_node_t *node, const rmc_channel_t *channel);
void rmc_node_forget_direct(rmc_node_t *node, const rmc_channel_t *channel);
/* Closes the direct channels whose target has gone. */
void rmc_node_retire_directs(rmc_node_t *node);

#endif
