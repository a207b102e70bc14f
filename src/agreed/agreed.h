/* What the calls on a channel come to when it is agreed. Each is made inside the call. */
#ifndef RMC_AGREED_AGREED_H
#define RMC_AGREED_AGREED_H

#include "api/send/send.h"

#include <rmcast/agreed.h>

typedef struct rmc_agreed rmc_agreed_t;

/* NULL unless the channel is the handle of an agreed one. */
static inline rmc_agreed_t *rmc_agreed_of(const rmc_channel_t *channel)
{
    if (RMC_LIKELY(channel->delivery_source == NULL) || channel->is_private)
        return NULL;
    return (rmc_agreed_t *)channel->delivery_source;
}

/* Opens the channel, or its other direction. `state` may be NULL. */
int rmc_agreed_open(rmc_channel_t *channel, unsigned direction,
                    const rmc_channel_settings_t *settings, const rmc_state_ops_t *state);
/* A step towards closing. Returns whether nothing is left to wait for. */
bool rmc_agreed_wind_down(rmc_agreed_t *agreed);
/* Leaves at once, and settles the channel's ledger. */
void rmc_agreed_shut(rmc_agreed_t *agreed);

/* RMC_EAGAIN: none. After a `last_try`, RMC_EVENT_WRITABLE follows. */
int rmc_agreed_try_for_room(rmc_agreed_t *agreed, bool last_try);
/* Takes a message of `length` bytes, whether there is room or not. */
int rmc_agreed_send(rmc_agreed_t *agreed, const rmc_outgoing_t *outgoing, size_t length);
/* It has no log to lend, so a reserved message is copied after all. NULL: out of memory. */
void *rmc_agreed_reserve(rmc_agreed_t *agreed, size_t size);
int rmc_agreed_commit(rmc_agreed_t *agreed, rmc_tag_t tag, size_t size);
void rmc_agreed_unreserve(rmc_agreed_t *agreed);
void rmc_agreed_await(rmc_agreed_t *agreed, uint64_t end_seq);
/* The verdict of a drain whose time has run out, which names those who are merely behind too. */
int rmc_agreed_judge_in_haste(const rmc_agreed_t *agreed, uint64_t end_seq);
int rmc_agreed_evict(rmc_agreed_t *agreed, const rmc_name_t *member);

typedef struct rmc_agreed_status {
    uint64_t max_length; /* of a message */
    uint32_t senders, receivers;
    int failure; /* why it has left the channel of its own accord */
    bool has_room;
} rmc_agreed_status_t;

rmc_agreed_status_t rmc_agreed_status(const rmc_agreed_t *agreed);

#endif
