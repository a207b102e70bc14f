/* A channel's posted receives. There is one for each tag and sender filter, from the first receive
 * until it is cancelled. It is armed while it has a callback or a waiter; otherwise its messages
 * stay pending. */
#ifndef RMC_CHANNELS_RECEIVE_TABLE_H
#define RMC_CHANNELS_RECEIVE_TABLE_H

#include "core/base/list.h"
#include "core/base/map.h"

#include <rmcast/receive.h>

typedef struct rmc_posted_receive {
    rmc_message_fn callback; /* NULL: none is posted */
    void *arg;
    bool once;
    bool peeks; /* see RMC_PEEK */
    bool plain; /* has a callback, no pending message and no waiter */
    rmc_list_t waiters;
    rmc_list_t pending;

    rmc_channel_t *channel;
    rmc_tag_t tag;
    rmc_name_t from; /* no incarnation and no rank: anyone */
    rmc_list_t in_channel;
    rmc_list_t in_due;
} rmc_posted_receive_t;

/* A blocking receive. */
typedef struct rmc_waiter {
    rmc_list_t in_posted; /* on no list once it has its result */
    rmc_posted_receive_t *posted;
    rmc_message_t **message;
    int status;
} rmc_waiter_t;

typedef struct rmc_receive_table {
    rmc_map_t by_tag;      /* those for anyone, or for a rank */
    rmc_map_t by_identity; /* those for one incarnation */
    uint32_t filtered;     /* how many name a sender */
    rmc_list_t all;
} rmc_receive_table_t;

void rmc_receive_table_init(rmc_receive_table_t *receives);

/* `from` may be NULL in these. */
int rmc_receive_table_subscribe(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                                unsigned flags, rmc_message_fn callback, void *arg);
int rmc_receive_table_add_waiter(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                                 rmc_waiter_t *waiter);
int rmc_receive_table_cancel(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from);
void rmc_receive_table_remove_waiter(rmc_waiter_t *waiter);

/* Cancels every receive; waiters get RMC_ECLOSED. The channel's pending queue is already empty. */
void rmc_receive_table_clear(rmc_channel_t *channel);

/* The receive that matches this tag and sender, or NULL. */
rmc_posted_receive_t *rmc_receive_table_match(const rmc_channel_t *channel, rmc_tag_t tag,
                                              const rmc_name_t *sender);

static inline bool rmc_posted_receive_is_armed(const rmc_posted_receive_t *posted)
{
    return posted->callback != NULL || !rmc_list_empty(&posted->waiters);
}

/* Call after changing a receive's callback, waiters or pending messages. */
void rmc_posted_receive_refresh(rmc_posted_receive_t *posted);

#endif
