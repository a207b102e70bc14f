/* The program's side of an agreed channel. Its fields belong to the program's thread, but for
 * `endpoint`, which needs the engine's lock. */
#ifndef RMC_AGREED_INTERNAL_H
#define RMC_AGREED_INTERNAL_H

#include "agreed/agreed.h"
#include "agreed/endpoint.h"

typedef enum rmc_agreed_window {
    RMC_AGREED_WINDOW_OPEN,
    RMC_AGREED_WINDOW_AWAITED, /* a send is waiting for room */
    RMC_AGREED_WINDOW_REFUSED, /* a send has given up, so RMC_EVENT_WRITABLE is owed */
} rmc_agreed_window_t;

/* channel.c: the program's sends. */
typedef struct rmc_agreed_sending {
    rmc_agreed_window_t window;
    uint64_t room;         /* the replica's window is at least this */
    bool is_in_burst;      /* the last send has left the replica to the engine's next run */
    uint64_t unsent_bytes; /* since a send last ran the engine */
    uint64_t awaited_seq;
    bool is_awaited; /* as the replica was last told */
} rmc_agreed_sending_t;

/* events.c: what the program has been told. Events that must not be lost are derived from the
 * difference between this and the replica, which needs no memory. */
typedef struct rmc_agreed_reported {
    bool quorum_lost;
    bool is_outside_view; /* it has had a loss event, and no view since */
    uint32_t receivers;
    rmc_epoch_t *view; /* NULL until there has been one */
} rmc_agreed_reported_t;

struct rmc_agreed {
    rmc_delivery_source_t delivery_source; /* first, for rmc_agreed_of */
    const rmc_agreed_node_ops_t *ops;
    rmc_node_t *node;
    rmc_dispatcher_t *dispatcher;
    rmc_channel_t *channel; /* NULL once it is shut */
    rmc_state_ops_t state_ops;
    uint64_t own_id;
    uint64_t window_bytes, max_length;

    rmc_endpoint_summary_t known; /* as last taken; `loss` stays until its event is raised */
    rmc_agreed_sending_t sending;
    rmc_agreed_reported_t reported;
    bool is_closing, is_leaving;

    /* run.c */
    bool running;
    bool awaits_receive; /* the next message cannot be delivered until the program posts one */
    bool has_batch;
    uint32_t batch_consumed;
    rmc_delivery_t delivery;

    rmc_endpoint_t endpoint;
};

/* Has rmc_agreed_run called in the dispatcher's next round. */
static inline void rmc_agreed_schedule(rmc_agreed_t *agreed)
{
    rmc_list_append(&agreed->dispatcher->due_sources, &agreed->delivery_source.in_due);
}

/* Any callback may close the channel, or disable the node. */
static inline bool rmc_agreed_may_call_back(const rmc_agreed_t *agreed)
{
    return agreed->channel != NULL && !rmc_dispatch_is_disabled(agreed->dispatcher);
}

/* A change of the replica goes between these two, and the engine then runs it. */
static inline rmc_replica_t *rmc_agreed_lock(rmc_agreed_t *agreed)
{
    agreed->ops->lock(agreed->node);
    return &agreed->endpoint.replica;
}

static inline void rmc_agreed_unlock(rmc_agreed_t *agreed)
{
    rmc_endpoint_schedule(&agreed->endpoint);
    agreed->ops->unlock(agreed->node);
}

/* events.c */

/* Under the engine's lock: brings `known`, the window and the completions up to date. */
void rmc_agreed_sync(rmc_agreed_t *agreed);
/* The rest run callbacks. The first raises QUORUM, LOSS and RECEIVERS, and returns whether all were
 * raised, so that a delivery may follow. */
bool rmc_agreed_raise_changes(rmc_agreed_t *agreed);
void rmc_agreed_raise_writable(rmc_agreed_t *agreed);
void rmc_agreed_raise_view(rmc_agreed_t *agreed, bool is_first);

/* run.c */

void rmc_agreed_on_wake(rmc_queued_event_t *wake, rmc_dispatcher_t *dispatcher);
void rmc_agreed_run(rmc_delivery_source_t *source);
/* Tells the replica whether the program is waiting for its messages. */
void rmc_agreed_update_awaited(rmc_agreed_t *agreed);
/* Under the engine's lock: tells the replica how much of the batch has been consumed. */
void rmc_agreed_end_batch(rmc_agreed_t *agreed);
/* Frees a channel that is shut. If its run is under way, that frees it at the end instead. */
void rmc_agreed_release(rmc_agreed_t *agreed);

#endif
