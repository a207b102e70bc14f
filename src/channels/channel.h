/* A channel. Only the program's thread uses these fields, except for `shared` and the fields that
 * are fixed at open. */
#ifndef RMC_CHANNELS_CHANNEL_H
#define RMC_CHANNELS_CHANNEL_H

#include "channels/completion_queue.h"
#include "channels/delivery_source.h"
#include "channels/events.h"
#include "channels/pending_queue.h"
#include "channels/queued_sends.h"
#include "channels/receive_table.h"
#include "channels/settings.h"
#include "core/stream/shared.h"
#include "core/wire/frame.h"

#include <rmcast/channel.h>
#include <rmcast/snapshot.h>

struct rmc_channel {
    rmc_shared_channel_t shared;
    rmc_node_t *node;
    struct rmc_dispatcher *dispatcher;
    bool threaded; /* several threads may call, so every call takes the program's lock */
    bool paused;
    bool closed;
    unsigned unready; /* directions that have yet to become ready */
    rmc_receive_table_t receives;

    unsigned opens;
    unsigned calls; /* public calls under way on it */
    bool orphaned;  /* closed; the last call drops the registry's reference */
    unsigned direction;
    rmc_channel_settings_t settings; /* without `expect` */
    rmc_list_t in_registry;
    const struct rmc_channel_ops *ops;      /* the API layer defines them */
    rmc_delivery_source_t *delivery_source; /* of an agreed or a latest channel */
    void *owner;                            /* of a channel that the engine itself uses */
    rmc_event_fn on_event;                  /* or NULL for the node's */
    void *arg;
    rmc_list_t pending_calls; /* see api/pending_call.h */

    /* Sending. */
    rmc_queued_sends_t queued_sends;
    rmc_completion_queue_t completions;
    rmc_name_t target; /* of direct messages, as last named */
    rmc_list_t in_target_lost;
    uint32_t reported_receivers; /* by the last RMC_EVENT_RECEIVERS */
    bool owes_writable;          /* a send has found the window full */
    bool reserved;
    void *reservation; /* its memory, if the channel has no log: `ops` then commits it */
    size_t reserved_size;
    uintptr_t reserved_by;    /* the thread */
    uint64_t reserved_limit;  /* the log's limit, which is 0 meanwhile */
    bool reservation_awaited; /* by another thread */

    /* Receiving. */
    bool listening;        /* a receive has been posted on it */
    bool receiving_closed; /* by a close of the channel, or of that direction */
    bool confirms;         /* a message is consumed only by rmc_stream_reader_confirm */
    rmc_pending_queue_t pending;
    rmc_list_t readers;
    rmc_list_t blocked_readers; /* waiting for a receive, queue space or a resume */
    rmc_list_t in_blocked;
    rmc_delivery_source_t latest_source;
    rmc_map_t resume_points; /* by sender: see resumption.h */

    /* For rmc_dispatch_queue, when memory runs out. */
    rmc_queued_event_t spare_loss, spare_undelivered;

    char name[];
};

/* With one reference. NULL if memory runs out. */
rmc_channel_t *rmc_channel_create(struct rmc_dispatcher *dispatcher, const char *name);

/* Whatever outlives a call and points at a channel holds a reference. Both accept NULL. */
rmc_channel_t *rmc_channel_ref(rmc_channel_t *channel);
void rmc_channel_unref(rmc_channel_t *channel);

/* NULL unless the channel is open to send on a stream of its own, which an agreed channel is not.
 */
static inline rmc_send_stream_t *rmc_channel_send_stream(const rmc_channel_t *channel)
{
    return channel->shared.send_stream;
}

static inline bool rmc_channel_has_send_stream(const rmc_channel_t *channel)
{
    return channel->shared.send_stream != NULL;
}

static inline bool rmc_channel_is_latest(const rmc_channel_t *channel)
{
    return channel->shared.latest != NULL;
}

static inline bool rmc_channel_is_agreed(const rmc_channel_t *channel)
{
    return channel->delivery_source != NULL && !rmc_channel_is_latest(channel);
}

/* The seq that the next message sent on the channel will have. */
static inline uint64_t rmc_channel_next_seq(const rmc_channel_t *channel)
{
    return channel->shared.log.next_seq;
}

/* The same for the next message that the program sends, which follows those in the send queue. */
static inline uint64_t rmc_channel_end_seq(const rmc_channel_t *channel)
{
    return rmc_channel_next_seq(channel) + channel->queued_sends.messages;
}

/* Counts a message that is sent without the channel's log, as on an agreed channel. */
static inline void rmc_channel_advance_seq(rmc_channel_t *channel)
{
    channel->shared.log.next_seq++;
}

/* For a channel that is being opened to send, perhaps not for the first time. */
static inline void rmc_channel_restart_seq(rmc_channel_t *channel)
{
    channel->shared.log.next_seq = 0;
    channel->reported_receivers = 0;
    rmc_completion_queue_restart(&channel->completions);
}

/* Makes the next send ask the engine for window, even if a reservation ends first. */
static inline void rmc_channel_stop_fast_sends(rmc_channel_t *channel)
{
    channel->shared.log.limit = channel->reserved_limit = 0;
}

/* Cancels the channel's receives, drops its queued messages and finishes its stream readers. */
void rmc_channel_stop_receiving(rmc_channel_t *channel);

/* The same, and marks the channel closed. */
void rmc_channel_shut(rmc_channel_t *channel);

/* For a channel that is about to close: finishes the stream readers that wait for the program to
 * post a receive or to enable the node. Two nodes that close at once would otherwise wait for each
 * other. */
void rmc_channel_abandon_stuck(rmc_channel_t *channel);

/* Lets whatever was blocked on the channel try again. */
void rmc_channel_unblock(rmc_channel_t *channel);

#endif
