/* A node joins channels and their dispatcher to the engine, and drives both. Unless its comment
 * says otherwise, a function here is for the program's thread (see state.h). */
#ifndef RMC_RUNTIME_NODE_H
#define RMC_RUNTIME_NODE_H

#include "channels/alarm.h"
#include "runtime/state.h"

/* Accessors. The first four are safe on any thread. */

static inline const rmc_config_t *rmc_node_config(const rmc_node_t *node)
{
    return &node->config;
}

static inline rmc_platform_t *rmc_node_platform(const rmc_node_t *node)
{
    return node->platform;
}

static inline uint64_t rmc_node_now_ns(const rmc_node_t *node)
{
    return node->platform->ops->now_ns(node->platform);
}

static inline bool rmc_node_has_thread(const rmc_node_t *node)
{
    return node->program.mode == RMC_DRIVE_THREAD;
}

static inline bool rmc_node_uses_descriptor(const rmc_node_t *node)
{
    return node->program.mode != RMC_DRIVE_CALLS;
}

static inline bool rmc_node_is_closing(const rmc_node_t *node)
{
    return node->program.state >= RMC_NODE_CLOSING;
}

static inline bool rmc_node_is_leaving(const rmc_node_t *node)
{
    return node->program.state >= RMC_NODE_LEAVING;
}

static inline bool rmc_node_is_closed(const rmc_node_t *node)
{
    return node->program.state == RMC_NODE_CLOSED;
}

static inline int rmc_node_fatal_error(const rmc_node_t *node)
{
    return node->program.fatal;
}

static inline rmc_dispatcher_t *rmc_node_dispatcher(rmc_node_t *node)
{
    return &node->program.dispatcher;
}

static inline rmc_channels_t *rmc_node_channels(rmc_node_t *node)
{
    return &node->program.channels;
}

static inline rmc_directs_t *rmc_node_directs(rmc_node_t *node)
{
    return &node->program.directs;
}

static inline rmc_pending_calls_t *rmc_node_pending_calls(rmc_node_t *node)
{
    return &node->program.pending_calls;
}

/* The engine's layers. Using one needs the engine's lock. */

static inline rmc_context_t *rmc_node_context(const rmc_node_t *node)
{
    return rmc_engine_context(node->engine);
}

static inline rmc_links_t *rmc_node_links(const rmc_node_t *node)
{
    return rmc_engine_links(node->engine);
}

static inline rmc_membership_t *rmc_node_membership(const rmc_node_t *node)
{
    return rmc_engine_membership(node->engine);
}

static inline rmc_streams_t *rmc_node_streams(const rmc_node_t *node)
{
    return rmc_engine_streams(node->engine);
}

static inline rmc_rma_t *rmc_node_rma(const rmc_node_t *node)
{
    return rmc_engine_rma(node->engine);
}

/* node.c: a node's life, in this order. */

/* Takes `platform`, even on failure. Loads the config, and leaves the engine and the dispatcher for
 * the caller to initialize. */
int rmc_node_allocate(const rmc_node_opts_t *opts, rmc_platform_t *platform,
                      const rmc_node_hooks_t *hooks, rmc_node_t **out, rmc_error_t *error);
/* Moves the key from the config to the engine, and starts the transports. */
int rmc_node_start_transports(rmc_node_t *node, rmc_error_t *error);

/* Gives the keys, if there are any, to the engine, and wipes them. Needs the engine's lock once the
 * node has started. */
int rmc_node_take_keys(rmc_node_t *node, rmc_keys_t *keys, rmc_error_t *error);
/* Whether the caller is a child that the node's process has forked. */
bool rmc_node_is_inherited(const rmc_node_t *node);
/* `deadline_ns` bounds the wait for peers when the node is destroyed. */
void rmc_node_begin_close(rmc_node_t *node, uint64_t deadline_ns);
/* For a close that does not wait: stops all callbacks, so that rounds serve only the goodbye. */
void rmc_node_begin_leaving(rmc_node_t *node);
/* Refuses further calls, and waits for the calls of other threads to return. */
void rmc_node_end_close(rmc_node_t *node);
/* Stops the library thread, the event_base and the standby thread. */
void rmc_node_stop_drivers(rmc_node_t *node);
/* The caller has finalized the engine and the dispatcher. */
void rmc_node_free(rmc_node_t *node);

/* goodbye.c: leaving the job. Peers have until the close's deadline to confirm. */

/* Under the engine's lock: takes the steps that are due. Returns whether the node has left. */
bool rmc_node_continue_goodbye(rmc_node_t *node);
/* Once the drivers have stopped: waits for the remaining steps. */
void rmc_node_say_goodbye(rmc_node_t *node);

/* call.c: the entry and exit of every public call. */

/* Returns 0, or why the call is refused. rmc_call_end must follow either way. */
int rmc_call_begin(rmc_node_t *node, int timeout_ms);
/* Returns `rc`. The node may be freed afterwards. */
int rmc_call_end(rmc_node_t *node, int rc);

/* The same for a call on a channel, which must be open in `direction` unless that is 0. The
 * channel's memory stays valid in between. */
int rmc_channel_call_begin(rmc_channel_t *channel, unsigned direction, int timeout_ms);
int rmc_channel_call_end(rmc_channel_t *channel, int rc);

bool rmc_node_in_callback(const rmc_node_t *node);

/* drive.c: running the engine. */

/* The caller has made the engine, which the node then owns until just before rmc_node_free. */
static inline void rmc_node_set_engine(rmc_node_t *node, rmc_engine_t *engine)
{
    node->engine = engine;
}

static inline rmc_engine_t *rmc_node_engine(const rmc_node_t *node)
{
    return node->engine;
}

/* Takes the engine's lock and sets the engine's time. */
rmc_engine_t *rmc_node_lock(rmc_node_t *node);
/* Arranges for some thread to wake by the engine's next deadline, and unlocks. */
void rmc_node_unlock(rmc_node_t *node);

/* The engine's lock alone, for any thread that gives the engine no new work. No clock is read. */
static inline void rmc_node_lock_passive(rmc_node_t *node)
{
    pthread_mutex_lock(&node->engine_lock);
}

static inline void rmc_node_unlock_passive(rmc_node_t *node)
{
    pthread_mutex_unlock(&node->engine_lock);
}

/* Under the engine's lock, after a send: transmits and, when it is time, polls and ends bursts.
 * Runs no callback. */
void rmc_node_service(rmc_node_t *node);
/* rmc_node_service for a put or a get. A burst of those is transmitted in batches. */
void rmc_node_service_access(rmc_node_t *node);

/* Under the engine's lock: whether the program has just sent, so that more is likely to follow. */
bool rmc_node_is_in_burst(const rmc_node_t *node);

/* Under the engine's lock: an append has been transmitted. */
void rmc_node_record_send(rmc_node_t *node);
/* Under the engine's lock: the program has appended `bytes`. */
void rmc_node_record_volume(rmc_node_t *node, uint64_t bytes);

/* Reports the stream readers' progress to the engine, and sends the acknowledgements. */
void rmc_node_report(rmc_node_t *node);

/* wait.c: waiting inside a call. */

/* 0 for a timeout of 0. */
uint64_t rmc_node_deadline_ns(const rmc_node_t *node, int timeout_ms);

/* Set the deadline and zero the rest. */
typedef struct rmc_wait {
    uint64_t deadline_ns;
    unsigned turns;
    bool has_begun;
    uint64_t interrupts; /* that had been heeded when the wait began */
} rmc_wait_t;

/* One step of a waiting call, after which anything may have changed. The first step runs a round
 * even if the deadline has passed. Returns RMC_ETIMEDOUT, RMC_EINTR, or why the node cannot go on.
 */
int rmc_node_wait(rmc_node_t *node, rmc_wait_t *wait);

/* Makes the waits that begin from now on ignore the interrupts that have come so far. */
static inline void rmc_node_heed_interrupts(rmc_node_t *node)
{
    node->program.interrupts_heeded = node->shared.interrupts;
}

/* Safe in a signal handler. */
void rmc_node_raise_interrupt(rmc_node_t *node);

/* rmc_progress and rmc_node_fd, for a node that is not NULL. */
int rmc_node_progress(rmc_node_t *node, int timeout_ms);
int rmc_node_use_descriptor(rmc_node_t *node);

/* Runs the queued events and completions of closed channels before the call returns. Inside a
 * callback, they run when the round ends. */
void rmc_node_flush_events(rmc_node_t *node);

/* hold.c: the work of rmc_node_hold, rmc_node_release and rmc_node_await, inside those calls. */

/* Returns 1 for a nested hold, and 0 otherwise. */
int rmc_hold_acquire(rmc_node_t *node);
void rmc_hold_release(rmc_node_t *node);
int rmc_hold_await(rmc_node_t *node, const bool *flag, int timeout_ms);
/* Inside a call: runs `run` as a callback. */
void rmc_hold_run(rmc_node_t *node, void (*run)(rmc_node_t *node));

/* library_thread.c and event_loop.c: the other ways to drive a node. */

int rmc_library_thread_start(rmc_node_t *node, rmc_error_t *error);
/* The dispatcher calls these two around each callback. */
void rmc_library_thread_unlock(rmc_node_t *node);
void rmc_library_thread_lock(rmc_node_t *node);
/* Returns once no callback that began before the call is running on another thread. */
void rmc_library_thread_await_callback(rmc_node_t *node);

/* These three do nothing without a library thread. */
static inline void rmc_node_lock_program(rmc_node_t *node)
{
    if (rmc_node_has_thread(node))
        pthread_mutex_lock(&node->library_thread.program_lock);
}

static inline void rmc_node_unlock_program(rmc_node_t *node)
{
    if (rmc_node_has_thread(node))
        pthread_mutex_unlock(&node->library_thread.program_lock);
}

static inline void rmc_node_wake_waiters(rmc_node_t *node)
{
    if (rmc_node_has_thread(node))
        pthread_cond_broadcast(&node->library_thread.changed);
}

int rmc_event_loop_attach(rmc_node_t *node, struct event_base *base, rmc_error_t *error);

/* alarm.c: the caller does not hold the engine's lock. */

void rmc_alarm_init(rmc_alarm_t *alarm, rmc_node_t *node, void (*callback)(rmc_alarm_t *alarm));
/* Makes the alarm fire no later than `at_ns`. An earlier time that is already set stays. */
void rmc_alarm_set(rmc_alarm_t *alarm, uint64_t at_ns);
void rmc_alarm_cancel(rmc_alarm_t *alarm);

#endif
