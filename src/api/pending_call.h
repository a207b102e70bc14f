/* Calls that go on after they have returned: the _notify forms of waiting calls, and the emptying
 * of a send queue. Each is checked after every round, as a waiting call would check. */
#ifndef RMC_API_PENDING_CALL_H
#define RMC_API_PENDING_CALL_H

#include "runtime/node.h"

typedef struct rmc_pending_call rmc_pending_call_t;

/* Returns the call's result, or RMC_EAGAIN. It runs no callback. It may set `check_ns` earlier. */
typedef int (*rmc_check_fn)(rmc_pending_call_t *call, bool is_overdue);

struct rmc_pending_call {
    rmc_queued_event_t queued_event; /* runs `done`, and holds the reference to `channel` */
    rmc_list_t in_node;
    rmc_list_t in_channel;
    rmc_node_t *node;
    rmc_channel_t *channel; /* or NULL. Closing it ends the call with RMC_ECLOSED */
    rmc_check_fn check;
    uint64_t deadline_ns;
    uint64_t check_ns; /* there is a round by then */
    rmc_done_fn done;  /* or NULL */
    void *arg;
    int status;
};

void rmc_pending_calls_init(rmc_node_t *node);

/* Starts a call in `size` zeroed bytes that begin with it, which are freed after `done`. Returns
 * NULL if memory runs out. */
void *rmc_pending_call_start(rmc_node_t *node, rmc_channel_t *channel, size_t size,
                             rmc_check_fn check, rmc_done_fn done, void *arg, int timeout_ms);

void rmc_pending_calls_check(rmc_node_t *node);

/* Causes a round, if any call is pending. */
void rmc_pending_calls_wake(rmc_node_t *node);

/* For a channel that has just been closed. */
void rmc_pending_calls_end(rmc_channel_t *channel);

#endif
