/* Messages that were copied out of a log because no receive was armed for them.
 *
 * A message that matches a posted receive is pending: its sender is not told that it was consumed.
 * Any other message goes to the unexpected queue, which drops its oldest and records what it
 * dropped. */
#ifndef RMC_CHANNELS_PENDING_QUEUE_H
#define RMC_CHANNELS_PENDING_QUEUE_H

#include "channels/receive_table.h"

typedef struct rmc_queued_message {
    rmc_list_t in_channel;
    rmc_list_t in_queue; /* its posted receive's, or the unexpected queue */
    rmc_list_t in_reader;
    uint64_t arrival;                 /* the order of arrival on the channel */
    rmc_posted_receive_t *posted;     /* NULL: in the unexpected queue */
    struct rmc_stream_reader *reader; /* NULL once it counts as consumed */
    rmc_message_t message;            /* an iovec's table is still part of its data */
    uint64_t data[];
} rmc_queued_message_t;

typedef struct rmc_pending_queue {
    rmc_list_t all; /* in order of arrival */
    uint64_t arrivals;
    rmc_list_t unexpected;
    uint64_t pending_bytes;
    uint64_t unexpected_bytes;
    bool full;        /* set at `hold_size`, cleared at half of that */
    rmc_list_t drops; /* loss events not yet raised, one per tag and sender */
    rmc_map_t by_drop;
    rmc_tag_t forgot_from, forgot_to; /* the tag range of the drops that were not recorded */
    uint64_t tag_bits;                /* a filter: the queued and dropped tags, modulo 64 */
    rmc_list_t in_queueing;
} rmc_pending_queue_t;

void rmc_pending_queue_init(rmc_pending_queue_t *pending);

/* Queues a copy for `posted` or, if that is NULL, as unexpected. RMC_EAGAIN: the pending queue is
 * full. */
int rmc_pending_queue_add(const rmc_message_t *message, rmc_posted_receive_t *posted,
                          struct rmc_stream_reader *reader);

/* Takes a pending message out of the queues for delivery. The caller then releases it or puts it
 * back. */
void rmc_pending_queue_take(rmc_queued_message_t *queued);
void rmc_pending_queue_release(rmc_queued_message_t *queued);
void rmc_pending_queue_put_back(rmc_queued_message_t *queued);

/* After the receives for `tag` have changed: moves every queued message to the receive that matches
 * it now, and raises the loss events for drops that now match a receive. */
void rmc_pending_queue_rematch(rmc_channel_t *channel, rmc_tag_t tag);

/* The same for a new receive. Also raises a loss event if `tag` may be among the unrecorded
 * drops. */
void rmc_pending_queue_on_posted(rmc_channel_t *channel, rmc_tag_t tag);

/* Drops everything. The channel's stream readers have been abandoned. */
void rmc_pending_queue_clear(rmc_channel_t *channel);

#endif
