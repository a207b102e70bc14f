/* A node joins the program's side (channels and dispatch) to the engine, and drives both.
 *
 * The program's side belongs to one thread at a time: the caller's or, with a library thread,
 * whoever holds `program_lock`. The engine belongs to whoever holds `engine_lock`, which is taken
 * second and never held across a callback. */
#ifndef RMC_RUNTIME_NODE_H
#define RMC_RUNTIME_NODE_H

#include "channels/alarm.h"
#include "channels/dispatch.h"
#include "channels/registry.h"
#include "runtime/platform.h"
#include "runtime/spin.h"

#include <pthread.h>

typedef struct rmc_standby rmc_standby_t;

struct rmc_node {
    rmc_dispatcher_t dispatcher;
    rmc_platform_t *platform;
    unsigned depth; /* public calls under way */
    bool started;   /* its transports are */
    bool closing;   /* no more channels may be opened */
    bool closed;    /* it is freed when the last call returns */
    uint64_t goodbye_deadline_ns;
    bool fd_driven;      /* the program may sleep on the descriptor after any call */
    bool networked;      /* packets may come at any time, so every round polls for them */
    bool arriving;       /* the last poll found some */
    int fatal;           /* the engine's, as last seen */
    uint64_t sent_ns;    /* when the engine last heard of an append; 0: not since the last round */
    uint64_t polled_ns;  /* when the program last polled deeply, */
    uint64_t flushed_ns; /* and last ended all bursts */
    uint64_t unwatched_poll_ns;
    bool in_round; /* which will end by seeing to the engine */
    rmc_spin_t spin;
    uint64_t spin_calls; /* the dispatcher's count when an event_base began to wait */

    /* With a library thread: how fast the program sends. */
    uint64_t volume_bytes, volume_since_ns;
    bool streaming;

    /* Shared with the standby thread. */
    _Atomic uint64_t
        progress_count;           /* counts the times that the program has done the engine's work */
    _Atomic bool engine_due;      /* the engine has work or news */
    _Atomic bool poll_due;        /* the descriptor is readable */
    _Atomic uint64_t deadline_ns; /* the engine's */
    _Atomic unsigned takeover_delay_ms; /* how long the program's absence does no harm */

    pthread_mutex_t engine_lock;
    rmc_engine_t engine;
    bool program_asleep; /* under the engine's lock: news needs the signal */
    rmc_standby_t *standby;

    rmc_channels_t channels;
    rmc_channel_t *direct;
    rmc_channel_t *lane;
    rmc_map_t directs_by_target; /* channels that send direct messages */
    rmc_list_t directs;
    int direct_status; /* of those whose nodes have gone */

    bool threaded;
    bool thread_running;
    pthread_t thread;
    pthread_mutex_t program_lock;
    pthread_cond_t changed; /* a round or a callback has ended */
    unsigned callback_waiters;

    bool held; /* by `holder`, which counts as a callback: see rmc_node_hold */
    pthread_t holder;
    unsigned nested_holds;
    unsigned hold_waiters;
    unsigned yield_pause, yield_skips; /* in awaits */

    struct event *event;
    pid_t pid;
    rmc_config_t config;
};

/* Takes `platform`, even if it fails. */
int rmc_node_create_on(const rmc_node_opts_t *opts, rmc_platform_t *platform, rmc_node_t **out,
                       rmc_error_t *error);

/* Leaves the job, waiting until `deadline_ns` at most for peers to confirm, and frees the node. */
void rmc_node_destroy(rmc_node_t *node, uint64_t deadline_ns);

/* call.c: the frame of every public call. */

/* Returns 0, or why the call is refused; rmc_call_end follows either way. */
int rmc_call_begin(rmc_node_t *node, int timeout_ms);
/* Returns `rc`. The node may be gone afterwards. */
int rmc_call_end(rmc_node_t *node, int rc);

/* The same for a call on a channel, which must be open in `direction`, unless that is 0. The
 * channel's memory stays valid in between. */
int rmc_channel_call_begin(rmc_channel_t *channel, unsigned direction, int timeout_ms);
int rmc_channel_call_end(rmc_channel_t *channel, int rc);

bool rmc_node_in_callback(const rmc_node_t *node);

/* drive.c: doing the work. */

static inline uint64_t rmc_node_now_ns(const rmc_node_t *node)
{
    return node->platform->ops->now_ns(node->platform);
}

/* 0 for a timeout of 0. */
uint64_t rmc_node_deadline_ns(const rmc_node_t *node, int timeout_ms);

/* Takes the engine's lock and sets its time. */
rmc_engine_t *rmc_node_lock(rmc_node_t *node);
/* For the program: sees to it that someone will do what the engine has to do next, and unlocks. */
void rmc_node_unlock(rmc_node_t *node);

/* For a program that is sending, under the lock: sends what can be sent and, when it is time, polls
 * and ends bursts. Runs no callback. */
void rmc_node_service(rmc_node_t *node);

/* Under the lock: whether the program has just sent, so that more is likely to follow. */
bool rmc_node_is_in_burst(const rmc_node_t *node);

/* Under the lock: the program has appended this much. */
void rmc_node_record_volume(rmc_node_t *node, uint64_t bytes);

/* rmc_node_service for a put or a get, of which a burst goes out in batches. */
void rmc_node_service_access(rmc_node_t *node);

/* Tells the engine how far the feeds have come, and sends what follows from that. */
void rmc_node_report(rmc_node_t *node);

/* Polls, runs a round of callbacks, and sends what they left. */
void rmc_node_round(rmc_node_t *node);

/* Gets ready for the program to sleep on the descriptor. Returns false if there is work first. */
bool rmc_node_prepare_sleep(rmc_node_t *node);

/* Set the deadline and zero the rest. */
typedef struct rmc_wait {
    uint64_t deadline_ns;
    unsigned turns;
} rmc_wait_t;

/* One step of a waiting call, after which anything may have changed. The first step runs a round
 * even if the deadline has passed. Returns RMC_ETIMEDOUT, or why the node cannot go on. */
int rmc_node_wait(rmc_node_t *node, rmc_wait_t *wait);

/* Does the engine's work in the program's place. Returns whether there is more to do at once. */
bool rmc_node_run_standby(rmc_node_t *node);

/* thread.c and event_loop.c: the other ways to drive a node. */

/* Starts a thread with signals blocked. Returns 0 or an errno value. */
int rmc_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

int rmc_library_thread_start(rmc_node_t *node, rmc_error_t *error);
void rmc_library_thread_lock(rmc_node_t *node);
void rmc_library_thread_unlock(rmc_node_t *node);
/* Waits, without `program_lock`, for `changed` or the deadline. */
void rmc_library_thread_sleep(rmc_node_t *node, uint64_t deadline_ns);
/* Returns once no callback that began before the call is running on another thread. */
void rmc_library_thread_await_callback(rmc_node_t *node);

int rmc_event_loop_attach(rmc_node_t *node, struct event_base *base, rmc_error_t *error);
void rmc_event_loop_detach(rmc_node_t *node);

/* alarm.c: for the program's side, without the engine's lock. */

void rmc_alarm_init(rmc_alarm_t *alarm, rmc_node_t *node, void (*ring)(rmc_alarm_t *alarm));
/* Makes it ring no later than `at_ns`. It is never put off. */
void rmc_alarm_set(rmc_alarm_t *alarm, uint64_t at_ns);
void rmc_alarm_cancel(rmc_alarm_t *alarm);

/* extension.c */

void rmc_node_close_extensions(rmc_node_t *node);
void rmc_node_destroy_extensions(rmc_node_t *node);

/* open.c: opens a channel of the library's own, inside a call, even while the node is closing. */
int rmc_node_open_private(rmc_node_t *node, const char *name, unsigned direction,
                          const rmc_channel_settings_t *settings, rmc_channel_t **out);

/* drain.c, close.c and direct.c */

/* rmc_channel_evict, inside a call. */
int rmc_node_evict(rmc_channel_t *channel, const rmc_name_t *receiver);

/* rmc_channel_drain, inside a call. */
int rmc_node_drain(rmc_channel_t *channel, int timeout_ms);

/* Closes it for good, without waiting, and returns the verdict on what it sent. */
int rmc_node_shut_channel(rmc_node_t *node, rmc_channel_t *channel);

uint32_t rmc_channel_receivers(rmc_channel_t *channel);

/* Whether all that the channel has sent before `end_seq` is settled. If not, the engine is asked to
 * say when. */
bool rmc_channel_is_settled(rmc_channel_t *channel, uint64_t end_seq);

/* Waits for the channel, or all of them if it is NULL, to be fit to close. */
void rmc_node_drain_for_close(rmc_node_t *node, rmc_channel_t *channel, uint64_t deadline_ns);

/* Lets the events and completions of closed channels run before the call returns. */
void rmc_node_flush_events(rmc_node_t *node);

bool rmc_node_keeps_direct(const rmc_node_t *node, const rmc_channel_t *channel);
void rmc_node_forget_direct(rmc_node_t *node, const rmc_channel_t *channel);

/* Forgets the direct channels whose nodes have gone. */
void rmc_node_retire_directs(rmc_node_t *node);

/* region.c: waits for this node's puts and gets, and ends those that remain. Returns the verdict.
 */
int rmc_node_end_accesses(rmc_node_t *node, uint64_t deadline_ns);

static inline int rmc_worse_status(int a, int b)
{
    return a == RMC_EPARTIAL || b == 0 ? a : b;
}

#endif
