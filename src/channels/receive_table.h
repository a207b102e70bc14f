/* The tag registry. A slot is a wanted (channel, tag, sender): it lasts from the first receive
 * posted for it until it is cancelled, and holds its messages while no receive is posted. */
#ifndef RMC_CHANNELS_RECEIVE_TABLE_H
#define RMC_CHANNELS_RECEIVE_TABLE_H

#include "core/base/list.h"
#include "core/base/map.h"

#include <rmcast/receive.h>

typedef struct rmc_posted_receive {
    rmc_message_fn callback; /* NULL: none is posted */
    void *arg;
    bool once;
    bool plain; /* a callback, with nothing held and no waiter ahead of it */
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
                                bool once, rmc_message_fn callback, void *arg);
int rmc_receive_table_add_waiter(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from,
                                 rmc_waiter_t *waiter);
int rmc_receive_table_cancel(rmc_channel_t *channel, rmc_tag_t tag, const rmc_name_t *from);
void rmc_receive_table_remove_waiter(rmc_waiter_t *waiter);

/* Cancels them all; waiters get RMC_ECLOSED. The channel holds no messages by now. */
void rmc_receive_table_clear(rmc_channel_t *channel);

/* The slot that gets such a message, or NULL. */
rmc_posted_receive_t *rmc_receive_table_match(const rmc_channel_t *channel, rmc_tag_t tag,
                                              const rmc_name_t *sender);

static inline bool rmc_posted_receive_is_armed(const rmc_posted_receive_t *posted)
{
    return posted->callback != NULL || !rmc_list_empty(&posted->waiters);
}

/* Call after changing a slot's callback, waiters or held messages. */
void rmc_posted_receive_refresh(rmc_posted_receive_t *posted);

#endif
