/* What every layer of one node's engine shares: the node's name, the time, timers, random numbers,
 * counters, and the queue of events for the program. All of it needs the engine's lock. */
#ifndef RMC_CORE_BASE_CONTEXT_H
#define RMC_CORE_BASE_CONTEXT_H

#include "core/base/map.h"
#include "core/base/names.h"
#include "core/base/queued_event.h"
#include "core/base/shortage.h"
#include "core/base/timers.h"

#include <rmcast/node.h>

/* Use the functions below, and not the fields. */
typedef struct rmc_context {
    rmc_name_t name;
    uint64_t id;
    bool observer;
    bool leaving;
    int fatal;
    uint64_t random;
    uint64_t born_ns;
    uint64_t now_ns;
    rmc_timers_t timers;
    rmc_stats_t stats;
    rmc_list_t events;
    uint32_t event_count;
    uint64_t quiet_until_ns; /* when rmc_context_complain may next raise an event */
    rmc_shortage_t shortage;
    bool shortage_reported;
    const char *shortage_cause; /* of the event that the program has yet to take, or NULL */
    rmc_queued_event_fn log_info;
    rmc_queued_event_fn log_trace;
    uint64_t trace_dropped; /* lines, since the last one that was queued */
} rmc_context_t;

void rmc_context_init(rmc_context_t *ctx, const rmc_name_t *name, bool observer, uint64_t seed,
                      uint64_t now_ns);
void rmc_context_fini(rmc_context_t *ctx);

/* This node. */

static inline const rmc_name_t *rmc_own_name(const rmc_context_t *ctx)
{
    return &ctx->name;
}

static inline uint64_t rmc_own_id(const rmc_context_t *ctx)
{
    return ctx->id;
}

/* A name in this node's job that gives only a rank, which may be RMC_RANK_NONE. */
static inline rmc_name_t rmc_rank_name(const rmc_context_t *ctx, uint32_t rank)
{
    return (rmc_name_t){.job = ctx->name.job, .rank = rank};
}

static inline void rmc_context_next_generation(rmc_context_t *ctx)
{
    rmc_name_set_generation(&ctx->name, rmc_name_generation(&ctx->name) + 1);
}

static inline bool rmc_context_is_observer(const rmc_context_t *ctx)
{
    return ctx->observer;
}

/* A node is leaving once it has said goodbye to its peers. */
static inline bool rmc_context_is_leaving(const rmc_context_t *ctx)
{
    return ctx->leaving;
}

static inline void rmc_context_set_leaving(rmc_context_t *ctx)
{
    ctx->leaving = true;
}

/* 0, or the error because of which the node cannot go on. */
static inline int rmc_context_fatal(const rmc_context_t *ctx)
{
    return ctx->fatal;
}

static inline void rmc_context_set_fatal(rmc_context_t *ctx, int status)
{
    ctx->fatal = status;
}

static inline rmc_stats_t *rmc_context_stats(rmc_context_t *ctx)
{
    return &ctx->stats;
}

static inline uint64_t rmc_context_random(rmc_context_t *ctx)
{
    return rmc_random(&ctx->random);
}

/* Time. The engine reads no clock: whoever takes its lock sets the time first. */

static inline uint64_t rmc_now_ns(const rmc_context_t *ctx)
{
    return ctx->now_ns;
}

static inline void rmc_context_set_time(rmc_context_t *ctx, uint64_t now_ns)
{
    ctx->now_ns = now_ns;
}

/* The node's age counts from here. */
static inline void rmc_context_start(rmc_context_t *ctx)
{
    ctx->born_ns = ctx->now_ns;
}

static inline uint64_t rmc_context_age_ns(const rmc_context_t *ctx)
{
    return ctx->now_ns - ctx->born_ns;
}

/* These two bring a timer forward, and never put it off. */
static inline void rmc_arm_at(rmc_context_t *ctx, rmc_timer_t *timer, uint64_t due_ns)
{
    rmc_timer_arm(&ctx->timers, timer, due_ns);
}

static inline void rmc_arm_in(rmc_context_t *ctx, rmc_timer_t *timer, uint64_t delay_ns)
{
    rmc_arm_at(ctx, timer, ctx->now_ns + delay_ns);
}

static inline void rmc_disarm(rmc_context_t *ctx, rmc_timer_t *timer)
{
    rmc_timer_cancel(&ctx->timers, timer);
}

/* Sets the timer, whenever it was due before. */
static inline void rmc_rearm_in(rmc_context_t *ctx, rmc_timer_t *timer, uint64_t delay_ns)
{
    rmc_disarm(ctx, timer);
    rmc_arm_in(ctx, timer, delay_ns);
}

static inline void rmc_context_run_timers(rmc_context_t *ctx)
{
    rmc_timers_run(&ctx->timers, ctx->now_ns);
}

static inline uint64_t rmc_context_next_timer_ns(const rmc_context_t *ctx)
{
    return rmc_timers_next_ns(&ctx->timers);
}

/* Events for the program. */

/* If memory runs out, or the program has let too many pile up, the event is dropped and counted. */
void rmc_context_raise(rmc_context_t *ctx, const rmc_event_t *event);

/* The same for an event without a channel, whose cause is formatted. */
RMC_PRINTF(3, 4)
void rmc_context_raise_text(rmc_context_t *ctx, const rmc_event_t *event, const char *format, ...);

/* Queues an event that must not be dropped, and so was allocated in advance. Clears `*event`. */
void rmc_context_post(rmc_context_t *ctx, rmc_queued_event_t **event);

/* Raises RMC_EVENT_ERROR about a node that could not be linked. Such a node keeps trying, so these
 * events are rate-limited. */
RMC_PRINTF(4, 5)
void rmc_context_complain(rmc_context_t *ctx, const rmc_name_t *peer, int status,
                          const char *format, ...);

static inline bool rmc_context_may_complain(const rmc_context_t *ctx)
{
    return ctx->now_ns >= ctx->quiet_until_ns;
}

/* Records that something will be tried again for lack of memory. `cause` is a static phrase.
 * Returns whether the node's shortage is a lasting one, of which the program is told once. */
bool rmc_context_note_shortage(rmc_context_t *ctx, const char *cause);

/* Gives the event for a lasting shortage, if one is due. It takes no memory, so it is not queued.
 */
bool rmc_context_take_shortage(rmc_context_t *ctx, rmc_event_t *event);

static inline bool rmc_context_has_events(const rmc_context_t *ctx)
{
    return !rmc_list_empty(&ctx->events) || ctx->shortage_cause != NULL;
}

/* The oldest event, or NULL. It counts against the limit until rmc_context_events_delivered. */
static inline rmc_queued_event_t *rmc_context_take_event(rmc_context_t *ctx)
{
    return RMC_LIST_POP(&ctx->events, rmc_queued_event_t, in_queue);
}

static inline void rmc_context_events_delivered(rmc_context_t *ctx)
{
    ctx->event_count = 0;
}

/* Lines for the log at RMC_LOG_INFO that are no events. `log_info` runs on the program's thread. */
static inline void rmc_context_enable_info(rmc_context_t *ctx, rmc_queued_event_fn log_info)
{
    ctx->log_info = log_info;
}

RMC_PRINTF(2, 3) void rmc_context_inform(rmc_context_t *ctx, const char *format, ...);

/* The protocol trace: lines for the debug log that say why the engine did something. */

/* Turns the trace on. `log_trace` runs on the program's thread, for each line's `event.text`. */
static inline void rmc_context_enable_trace(rmc_context_t *ctx, rmc_queued_event_fn log_trace)
{
    ctx->log_trace = log_trace;
}

RMC_PRINTF(2, 3) void rmc_context_add_trace(rmc_context_t *ctx, const char *format, ...);

/* While the trace is off, the arguments are not evaluated. */
#define RMC_TRACE(ctx, ...)                                                                        \
    (RMC_UNLIKELY((ctx)->log_trace != NULL) ? rmc_context_add_trace((ctx), __VA_ARGS__) : (void)0)

#endif
