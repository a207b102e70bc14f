/* The dispatcher runs every callback: events, completions, pending messages, then the messages in
 * the logs. It belongs to the program's thread, and does not need the engine's lock. */
#ifndef RMC_CHANNELS_DISPATCH_H
#define RMC_CHANNELS_DISPATCH_H

#include "channels/channel.h"
#include "channels/events.h"

#include <rmcast/node.h>

typedef struct rmc_dispatcher rmc_dispatcher_t;

struct rmc_dispatcher {
    bool calling;            /* a callback is running */
    bool running;            /* a round is running */
    bool interrupted;        /* a callback changed something that the round must look at */
    bool yielding;           /* the round should end, and let the program act */
    bool yield_to_receivers; /* the last round left a reader to threads in rmc_recv */
    bool disabled;
    bool flush_requested; /* a channel has closed: run all events and completions */
    bool out_of_memory;   /* the last round put something off for lack of memory */
    unsigned pause;       /* spins before the next read: see read_log.c */
    uint64_t calls;

    /* With a library thread: the program's lock, which is let go for each callback. */
    void (*unlock)(rmc_node_t *node);
    void (*lock)(rmc_node_t *node);

    struct {
        const rmc_message_t *message; /* NULL unless its callback is running */
        rmc_posted_receive_t *posted;
        rmc_message_fn once; /* the one-shot callback that it used up */
        void *arg;
        bool deferred;
    } delivery;

    rmc_stream_news_t stream_news; /* needs the engine's lock */
    rmc_list_t events;
    rmc_queued_event_t suspended; /* interrupted by a callback that disabled the node */
    rmc_queued_event_t shortage;  /* the error event for a lack of memory */
    rmc_list_t completing;        /* channels with completions to run */
    rmc_list_t due;               /* armed receives that have pending messages */
    rmc_list_t active;            /* stream readers to run */
    rmc_list_t reports;           /* stream readers with progress to report to the engine */
    rmc_list_t blocked;           /* channels with blocked stream readers */
    rmc_list_t queueing;          /* channels with queued messages or recorded drops */
    rmc_list_t target_lost;       /* direct channels whose node has gone */
    rmc_list_t due_sources;

    rmc_node_t *node;
    rmc_label_t (*label)(rmc_node_t *node, const rmc_name_t *name); /* these two are optional */
    bool (*has_failed)(rmc_node_t *node, const rmc_name_t *name);
    rmc_channel_t *any;
    const struct rmc_channel_ops *default_ops; /* of a new channel */
    uint64_t max_message_size;
    _Atomic uint64_t lookback_dropped; /* the engine reads it */
    struct iovec *iov;                 /* for the message being delivered */
    size_t iov_capacity;

    struct rmc_attachment *attachments;
    rmc_event_fn on_event;
    rmc_log_fn on_log;
    rmc_log_level_t log_level;
    void *arg;
};

/* The caller has set the fields from `node` on, and `lock` and `unlock` if it needs them. */
int rmc_dispatcher_init(rmc_dispatcher_t *dispatcher);
void rmc_dispatcher_fini(rmc_dispatcher_t *dispatcher);

/* One round, of bounded length. */
void rmc_dispatch_run(rmc_dispatcher_t *dispatcher);

/* Gives a blocking receive a message that is pending or next in a log, if no callback has to run
 * first. */
void rmc_dispatch_serve(rmc_dispatcher_t *dispatcher, rmc_waiter_t *waiter);

/* Runs only the queued events and completions, as after a channel has closed. */
void rmc_dispatch_flush_events(rmc_dispatcher_t *dispatcher);

/* Whether a round would find work, or a stream reader to poll. */
bool rmc_dispatch_is_busy(const rmc_dispatcher_t *dispatcher);

/* Before the program sleeps: stops polling idle streams, and asks their senders for a wake-up
 * instead. Returns whether no work is left. */
bool rmc_dispatch_prepare_sleep(rmc_dispatcher_t *dispatcher);

/* Runs the event's callbacks now or, if the node is disabled, after it is enabled. */
void rmc_dispatch_event(rmc_dispatcher_t *dispatcher, const rmc_event_t *event);

/* Queues the event for the next round. Without memory it is dropped, unless it is a loss or an
 * undelivered event: a channel's are then merged into one of each kind that covers them all. */
void rmc_dispatch_queue(rmc_dispatcher_t *dispatcher, const rmc_event_t *event);

/* Queues the event of rmc_context_take_shortage, unless the last one is still queued. */
void rmc_dispatch_queue_shortage(rmc_dispatcher_t *dispatcher, const rmc_event_t *event);

/* Gives a message to `posted`, which is armed. RMC_EAGAIN: the callback deferred the message.
 * RMC_ENOMEM and RMC_EPROTO: the message was not delivered. */
int rmc_dispatch_deliver(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                         const rmc_message_t *message);

/* The same for a receive without waiters. An iovec's table is taken out of `message` itself. */
int rmc_dispatch_to_callback(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                             rmc_message_t *message);

int rmc_dispatch_defer(const rmc_message_t *message);
void rmc_dispatch_resume(rmc_channel_t *channel);

static inline bool rmc_dispatch_is_disabled(const rmc_dispatcher_t *dispatcher)
{
    return dispatcher->disabled;
}

/* Whether the program's log callback wants lines of this level. */
static inline bool rmc_dispatch_logs(const rmc_dispatcher_t *dispatcher, rmc_log_level_t level)
{
    return dispatcher->on_log != NULL && level <= dispatcher->log_level;
}

/* Whether a delivery source must stop delivering: queued events, and queued messages that now have
 * a receive, must precede its next message. */
static inline bool rmc_dispatch_must_yield(const rmc_dispatcher_t *dispatcher)
{
    return dispatcher->yielding || !rmc_list_empty(&dispatcher->events) ||
           !rmc_list_empty(&dispatcher->due);
}

/* Every callback runs between these two. */
static inline void rmc_dispatch_enter(rmc_dispatcher_t *dispatcher)
{
    dispatcher->calling = true;
    if (RMC_UNLIKELY(dispatcher->unlock != NULL))
        dispatcher->unlock(dispatcher->node);
}

static inline void rmc_dispatch_leave(rmc_dispatcher_t *dispatcher)
{
    if (RMC_UNLIKELY(dispatcher->lock != NULL))
        dispatcher->lock(dispatcher->node);
    dispatcher->calling = false;
    dispatcher->calls++;
}

/* A message callback runs between these two. The second returns false if the callback deferred the
 * message. */
static inline void rmc_delivery_begin(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                                      const rmc_message_t *message)
{
    dispatcher->delivery.message = message;
    dispatcher->delivery.posted = posted;
    rmc_dispatch_enter(dispatcher);
}

static inline bool rmc_delivery_end(rmc_dispatcher_t *dispatcher)
{
    rmc_dispatch_leave(dispatcher);
    dispatcher->delivery.message = NULL;
    dispatcher->delivery.posted = NULL;
    if (RMC_LIKELY(!dispatcher->delivery.deferred))
        return true;
    dispatcher->delivery.deferred = false;
    return false;
}

static inline bool rmc_dispatch_call(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                                     rmc_message_fn callback, const rmc_message_t *message)
{
    void *arg = posted->arg;

    rmc_delivery_begin(dispatcher, posted, message);
    callback(message, arg);
    return rmc_delivery_end(dispatcher);
}

#endif
