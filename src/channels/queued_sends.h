/* The state of a channel's send queue. api/send/queue.c fills and empties it. */
#ifndef RMC_CHANNELS_QUEUED_SENDS_H
#define RMC_CHANNELS_QUEUED_SENDS_H

#include "core/base/list.h"

typedef struct rmc_queued_sends {
    rmc_list_t entries; /* messages and drains, oldest first */
    uint64_t capacity;  /* bytes; 0: the channel has no send queue */
    uint64_t bytes;
    uint64_t messages;
    size_t completions;
    bool is_checked;    /* a pending call empties the queue */
    bool flushing;      /* the message being sent is the oldest in the queue */
    bool window_closed; /* the oldest message waits for the log's RMC_EVENT_WRITABLE */
    bool owes_writable; /* a send has found the queue full */
} rmc_queued_sends_t;

/* Whether a message that is sent now must wait behind queued ones. */
static inline bool rmc_queued_sends_go_first(const rmc_queued_sends_t *queue)
{
    return queue->messages > 0 && !queue->flushing;
}

static inline bool rmc_queued_sends_have_room(const rmc_queued_sends_t *queue)
{
    return queue->bytes <= queue->capacity / 2;
}

/* Takes note of an RMC_EVENT_WRITABLE, and returns whether the program should get it too. */
static inline bool rmc_queued_sends_on_writable(rmc_queued_sends_t *queue)
{
    bool is_due =
        queue->capacity == 0 || (queue->owes_writable && rmc_queued_sends_have_room(queue));

    queue->window_closed = false;
    queue->owes_writable &= !is_due;
    return is_due;
}

#endif
