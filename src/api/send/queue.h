/* The send queue: messages that wait for room in the log. Each function runs inside a call. */
#ifndef RMC_API_SEND_QUEUE_H
#define RMC_API_SEND_QUEUE_H

#include "api/send/send.h"

/* The slow path of a send on a channel that has a send queue. */
int rmc_send_queue_send(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, size_t length,
                        int timeout_ms);

/* The work of rmc_channel_drain_notify, on any channel. */
int rmc_send_queue_drain(rmc_channel_t *channel, rmc_completion_fn done, void *arg);

/* Gives up what is queued. An event, the completions and the next drain say so. */
void rmc_send_queue_drop(rmc_channel_t *channel, int status);

#endif
