/* What a channel's program and the engine share. Everything else of a channel belongs to the
 * program's thread, and everything else of a stream to the engine's lock. */
#ifndef RMC_CORE_STREAM_SHARED_H
#define RMC_CORE_STREAM_SHARED_H

#include "core/base/queued_event.h"
#include "core/log/log.h"

#include <rmcast/snapshot.h>

typedef struct rmc_send_stream rmc_send_stream_t;
typedef struct rmc_recv_stream rmc_recv_stream_t;

/* The streams that have something for their channels' program to take. Needs the engine's lock. */
typedef struct rmc_stream_news {
    rmc_list_t sending;
    rmc_list_t receiving;
    rmc_list_t latest; /* latest channels */
} rmc_stream_news_t;

static inline void rmc_stream_news_init(rmc_stream_news_t *news)
{
    rmc_list_init(&news->sending);
    rmc_list_init(&news->receiving);
    rmc_list_init(&news->latest);
}

static inline bool rmc_stream_news_is_empty(const rmc_stream_news_t *news)
{
    return rmc_list_empty(&news->sending) && rmc_list_empty(&news->receiving) &&
           rmc_list_empty(&news->latest);
}

/* For a channel that the engine itself sends on, in place of events. Neither may use the stream. */
typedef struct rmc_receiver_watcher {
    /* Called again and again while the stall lasts. Returns whether to evict the receiver. */
    bool (*on_stalled)(rmc_channel_t *channel, const rmc_name_t *receiver);
    /* The stream no longer waits for the receiver, whatever the cause. */
    void (*on_ended)(rmc_channel_t *channel, const rmc_name_t *receiver, uint64_t consumed_seq);
} rmc_receiver_watcher_t;

/* The start of every rmc_channel_t. */
typedef struct rmc_shared_channel {
    rmc_refcount_t refcount; /* atomic: either thread may free a closed channel */
    const char *name;        /* fixed */
    bool is_private;         /* fixed; see RMC_PRIVATE */

    /* Written by the program under the engine's lock; it may read them without. */
    rmc_stream_news_t *news;
    rmc_send_stream_t *send_stream;        /* NULL unless open to send */
    struct rmc_subscription *subscription; /* NULL unless open to receive */
    struct rmc_latest *latest;             /* of a latest channel, which has neither */
    bool in_series;                        /* see rmc_channel_set_series */

    const rmc_receiver_watcher_t *watcher; /* or NULL */

    rmc_log_t log; /* log.h says who owns which part */

    /* For snapshots. The first two need the engine's lock; the program adds to the others. */
    rmc_counters_t counters;
    uint32_t senders;
    _Atomic uint64_t messages_lost;
    _Atomic uint64_t lookback_dropped;
} rmc_shared_channel_t;

static inline rmc_channel_t *rmc_shared_handle(rmc_shared_channel_t *shared)
{
    return (rmc_channel_t *)(void *)shared;
}

static inline rmc_shared_channel_t *rmc_shared_of(rmc_channel_t *channel)
{
    return (rmc_shared_channel_t *)(void *)channel;
}

/* How a received stream has ended. */
typedef struct rmc_end_of_stream {
    bool known;
    bool may_resume;  /* the same stream may be offered again */
    int status;       /* the cause of whatever is lost */
    uint64_t end_seq; /* RMC_SEQ_OPEN if the sender did not say */
} rmc_end_of_stream_t;

#endif
