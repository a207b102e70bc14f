/* A stream that this node sends: its log, its readers, and the one rule that ties them. Log bytes
 * are reused once the slowest receiver has let go of them. That rule is flow control, the repair
 * buffer, completion and drain. */
#ifndef RMC_ENGINE_SENDING_OUTBOUND_H
#define RMC_ENGINE_SENDING_OUTBOUND_H

#include "channels/channel.h"
#include "core/base/identity.h"
#include "engine/backing.h"
#include "engine/peers/peer.h"

typedef struct rmc_outbound {
    rmc_engine_t *engine;
    rmc_channel_t *channel;
    rmc_log_t *log;
    uint32_t stream;
    uint32_t number;
    uint8_t group;
    bool self_delivery;
    bool unhurried;
    uint64_t history_size;
    rmc_list_t in_engine;

    rmc_backing_t *backing; /* NULL until the first reader or the first message */
    bool must_move;         /* see backing.h */
    rmc_mark_t oldest;    /* the earliest place at which a reader may start, if anything is kept */
    uint64_t moved_floor; /* the ring has nothing from before this */
    uint64_t granted_end; /* the program may have written up to here, beyond the tail too */
    uint64_t swept_tail;  /* the tail at the last sweep */
    bool warm;            /* its ring holds pages */

    /* While any of these holds, the log is kept from its start. */
    rmc_queued_event_t *ready; /* the node has yet to find its peers */
    bool awaits_self;
    bool awaits_target;
    uint32_t *expected; /* ranks that have yet to join */
    size_t expected_count;

    bool direct;
    rmc_name_t target;
    bool target_gone;

    rmc_list_t readers;
    rmc_list_t flows;
    struct rmc_canopy *canopy; /* its receivers in a large job, once there are any */
    struct rmc_relay
        *relay; /* if set, the stream is another node's, and the program has no part in it */
    uint32_t receivers; /* readers and listeners that are neither observers nor evicted */
    uint32_t reader_count;
    rmc_list_t in_bursting;
    rmc_list_t in_second_look;

    /* What the program is waiting for. */
    bool wants_room;
    uint64_t wanted_seq; /* 0: nothing */
    uint64_t stall_after_ns;
    uint64_t evict_after_ns;
    uint64_t waiting_since_ns;
    uint64_t waited_ns; /* in all the waits that have ended */
    bool absentees_named;
    rmc_timer_t stall_timer;

    /* News for the program. */
    rmc_acked_state_t acked;
    rmc_list_t undelivered_ranges;
    uint64_t unrecorded_seq; /* UINT64_MAX: every miss is on record */
    bool forgot_departure;   /* so any new receiver may be one that returns */
    bool owes_writable;      /* a send gave RMC_EAGAIN */
    uint32_t told_receivers;
    rmc_list_t *news; /* the program's, or that of the engine's own streams */
    rmc_list_t in_news;
} rmc_outbound_t;

/* All direct messages to one node share a stream, whether it is named by rank or by identity.
 * `number` is RMC_CHANNEL_DIRECT or RMC_CHANNEL_LANE. */
static inline uint64_t rmc_target_key(uint32_t number, const rmc_name_t *name)
{
    return (name->rank != RMC_RANK_NONE ? name->rank : rmc_name_id(name)) ^ (uint64_t)number << 32;
}

/* Sets `channel->outbound`. `target` is NULL but for direct messages. */
int rmc_outbound_open(rmc_engine_t *engine, rmc_channel_t *channel,
                      const rmc_channel_settings_t *settings, const rmc_name_t *target);

/* Ends the stream where it stands, and settles the channel's ledger. For the program's thread. */
void rmc_outbound_close(rmc_outbound_t *outbound);

void rmc_outbound_on_discovered(rmc_outbound_t *outbound);

/* Who receives, and who missed what, in tally.c. */

/* Where a new receiver starts. */
typedef struct rmc_admission {
    unsigned flags; /* RMC_NOTICE_OBSERVER, and an OFFER's */
    rmc_mark_t start;
    uint64_t live_seq; /* earlier messages are history */
} rmc_admission_t;

/* `flags` are its subscription's. */
rmc_admission_t rmc_outbound_admission(rmc_outbound_t *outbound, uint32_t rank, unsigned flags);

/* Counts a receiver that has yet to consume the messages from `seq` on. */
void rmc_outbound_count(rmc_outbound_t *outbound, uint32_t rank, uint64_t seq, bool returned);
void rmc_outbound_uncount(rmc_outbound_t *outbound);

/* There was no memory to remember a node that has departed. */
void rmc_outbounds_on_forgotten_departure(rmc_engine_t *engine);

/* Records that `receiver` did not confirm these messages. An `end_seq` of RMC_SEQ_OPEN is for one
 * that did not choose to go, and is recorded even if it had confirmed all. Returns the
 * ledger's record, if one was made. */
rmc_undelivered_t *rmc_outbound_miss(rmc_outbound_t *outbound, const rmc_name_t *receiver,
                                     uint64_t first_seq, uint64_t end_seq, int status);

/* For the program's thread: brings the channel's ledger up to date. Misses that there was no memory
 * for are recorded and raised now, without their names. */
void rmc_outbound_update_ledger(rmc_outbound_t *outbound);

/* Flow control, in room.c. */

/* Whether the log still has its bytes from `position` on, though it was not kept for them. */
bool rmc_outbound_holds(const rmc_outbound_t *outbound, uint64_t position);

/* Makes sure that the log has a ring. */
int rmc_outbound_back(rmc_outbound_t *outbound);

/* Raises the log's limit so that `size` more bytes fit. RMC_EAGAIN: not until receivers have
 * caught up; the stream is news again when half of the log is free. For the program's thread. */
int rmc_outbound_make_room(rmc_outbound_t *outbound, uint64_t size);

/* The program has appended. In a burst, the log tells again after a batch's worth, and what is left
 * over waits for rmc_engine_flush. */
void rmc_outbound_on_append(rmc_outbound_t *outbound, bool in_burst);

/* Gets the readers going on what has been appended. */
void rmc_outbound_publish(rmc_outbound_t *outbound);

/* Makes the stream news once the messages before `seq` are settled. */
void rmc_outbound_await(rmc_outbound_t *outbound, uint64_t seq);

/* Call when a reader has come, gone or moved on: works out what follows. */
void rmc_outbound_review(rmc_outbound_t *outbound);

/* Whether the log is being kept from its start for readers that have yet to come. */
static inline bool rmc_outbound_is_keeping(const rmc_outbound_t *outbound)
{
    return outbound->ready != NULL || outbound->awaits_self || outbound->awaits_target ||
           outbound->expected_count > 0;
}

/* The earliest place at which a reader may start. */
rmc_mark_t rmc_outbound_oldest(rmc_outbound_t *outbound);

/* Where the slowest receiver must have got to for half of the log to be free. */
static inline uint64_t rmc_outbound_half_mark(const rmc_outbound_t *outbound)
{
    return rmc_excess(rmc_log_tail(outbound->log), outbound->log->ring.size / 2);
}

static inline bool rmc_outbound_needs_room(const rmc_outbound_t *outbound)
{
    return outbound->wants_room || rmc_log_is_fragmenting(outbound->log);
}

static inline void rmc_outbound_make_news(rmc_outbound_t *outbound)
{
    rmc_list_append(outbound->news, &outbound->in_news);
}

/* Gives the ring's pages back if nothing has used them since the last call. Returns whether it
 * still holds any. For the program's thread. */
bool rmc_outbound_sweep(rmc_outbound_t *outbound);

#endif
