/* The slow path that all sends share. */
#ifndef RMC_API_SEND_SEND_H
#define RMC_API_SEND_SEND_H

#include "api/channel_ops.h"
#include "runtime/node.h"

typedef struct rmc_outgoing {
    rmc_tag_t tag;
    rmc_payload_kind_t kind;
    const void *data; /* for an iovec, its parts */
    size_t size;      /* and how many there are */
    rmc_completion_fn done;
    void *arg;
} rmc_outgoing_t;

/* Whether a send may skip rmc_channel_call_begin: there is no lock to take, and the timeout is
 * allowed. */
static inline bool rmc_channel_allows_fast_send(const rmc_channel_t *channel, int timeout_ms)
{
    return channel != NULL && !channel->threaded &&
           (timeout_ms == 0 || (timeout_ms >= RMC_FOREVER && !channel->dispatcher->calling));
}

void rmc_outgoing_write(const rmc_outgoing_t *outgoing, rmc_copier_t *copier, uint8_t *payload);

/* Queues the completion, if any, of the message that has just been given its number. */
void rmc_outgoing_add_completion(rmc_channel_t *channel, const rmc_outgoing_t *outgoing);

/* Inside a call on the channel. */
int rmc_node_send(rmc_channel_t *channel, const rmc_outgoing_t *outgoing, int timeout_ms);

/* Raises the log's limit by `size` bytes at least, waiting if need be. */
int rmc_node_wait_for_window(rmc_channel_t *channel, uint64_t size, rmc_wait_t *wait);

/* For a channel that has no log. The first sets its `reservation`. The second needs the engine's
 * lock, and returns whether it has run the engine, which in a burst it does only if `urgent`. */
int rmc_reserve_outside_log(rmc_channel_t *channel, size_t size, void **room, int timeout_ms);
bool rmc_node_transmit(rmc_node_t *node, bool urgent);

/* Tells the engine of an append, when rmc_log_commit asks for that. */
void rmc_node_notify_append(rmc_channel_t *channel);

#endif
