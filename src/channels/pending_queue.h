/* Messages copied out of a log because no receive was posted for them.
 *
 * A wanted one is held for its slot, and its sender is not told that it was consumed. An unwanted
 * one goes to the look-back, which drops its oldest and remembers what it dropped. */
#ifndef RMC_CHANNELS_PENDING_QUEUE_H
#define RMC_CHANNELS_PENDING_QUEUE_H

#include "channels/receive_table.h"

typedef struct rmc_queued_message {
    rmc_list_t in_channel;
    rmc_list_t in_queue; /* its slot's, or the look-back */
    rmc_list_t in_reader;
    uint64_t arrival;                 /* counts those that its channel has kept */
    rmc_posted_receive_t *posted;     /* NULL: in the look-back */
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
    bool full;        /* from `hold_size` down to half of it */
    rmc_list_t drops; /* loss events in waiting, one per tag and sender */
    rmc_map_t by_drop;
    rmc_tag_t forgot_from, forgot_to; /* drops too many to tell apart had tags in this range */
    uint64_t tag_bits;                /* tags modulo 64: at least those that are kept or dropped */
    rmc_list_t in_queueing;
} rmc_pending_queue_t;

void rmc_pending_queue_init(rmc_pending_queue_t *pending);

/* Keeps a copy, for `slot` or, if that is NULL, in the look-back. RMC_EAGAIN: the hold is full. */
int rmc_pending_queue_add(const rmc_message_t *message, rmc_posted_receive_t *posted,
                          struct rmc_stream_reader *reader);

/* Takes a held message out of the queues, to be delivered; then release it or put it back. */
void rmc_pending_queue_take(rmc_queued_message_t *queued);
void rmc_pending_queue_release(rmc_queued_message_t *queued);
void rmc_pending_queue_put_back(rmc_queued_message_t *queued);

/* After a change in the slots for `tag`: gives every kept message to the slot that matches it now,
 * and raises the loss events of what has become wanted. */
void rmc_pending_queue_rematch(rmc_channel_t *channel, rmc_tag_t tag);

/* The same for a new slot, which is also warned if its tag may be among the forgotten drops. */
void rmc_pending_queue_on_posted(rmc_channel_t *channel, rmc_tag_t tag);

/* Drops everything. The channel's feeds have been abandoned. */
void rmc_pending_queue_clear(rmc_channel_t *channel);

#endif
