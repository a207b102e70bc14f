/* The sender's half of a lease: one peer's place in one stream. A reader maps the log, or is a
 * path of a flow. */
#ifndef RMC_ENGINE_SENDING_READER_H
#define RMC_ENGINE_SENDING_READER_H

#include "core/stream/sender.h"
#include "engine/sending/outbound.h"

typedef enum rmc_reader_state {
    RMC_READER_READING,
    RMC_READER_EVICTED, /* it rejoins once it has released the lease */
    RMC_READER_ENDED,   /* the stream is closed, but the peer may still have the ring mapped */
} rmc_reader_state_t;

typedef struct rmc_reader {
    rmc_peer_t *peer;
    rmc_outbound_t *outbound; /* NULL once ended */
    rmc_reader_state_t state;
    uint32_t lease;
    uint32_t subscription;
    bool observer;
    rmc_progress_t progress;
    uint64_t replaced_seq; /* from here on the peer, which has reopened the channel, has another */
    rmc_list_t in_peer;
    rmc_list_t in_outbound;

    rmc_cursor_t *cursor;   /* NULL unless mapped */
    rmc_backing_t *backing; /* the oldest ring that it may be mapping or pulling from */
    struct rmc_flow *flow;  /* NULL if mapped */
    rmc_path_t path;
    struct rmc_branch *branch; /* if set, it speaks for a branch, whose listeners count instead */

    uint64_t stood_at; /* see stall.c */
    uint64_t stood_since_ns;
    bool named;

    /* Made in advance, so that reporting a loss cannot fail. */
    rmc_undelivered_t *undelivered_range;
    rmc_queued_event_t *undelivered;
    rmc_undelivered_t *open_miss; /* the ledger's, from its eviction until it rejoins */
} rmc_reader_t;

static inline bool rmc_reader_counts(const rmc_reader_t *reader)
{
    return reader->state == RMC_READER_READING && !reader->observer;
}

/* Offers the stream to `peer`. `flags` are its subscription's. A failure breaks the link. */
void rmc_reader_admit(rmc_outbound_t *outbound, rmc_peer_t *peer, uint32_t subscription,
                      unsigned flags);

/* The same for a receiver that has been counted. Leaves the review to the caller. */
rmc_reader_t *rmc_reader_offer(rmc_outbound_t *outbound, rmc_peer_t *peer, uint32_t subscription,
                               const rmc_admission_t *admission);

/* A reader for the head of a branch, whose offer is the caller's to make. */
rmc_reader_t *rmc_reader_create_head(rmc_outbound_t *outbound, rmc_peer_t *peer,
                                     struct rmc_branch *branch, uint64_t position);

/* Ends such a reader's lease, with the flags and the mark in `end`. */
void rmc_reader_dismiss(rmc_reader_t *reader, const rmc_notice_t *end);

/* These two leave the review to the caller. */
void rmc_reader_evict(rmc_reader_t *reader);
void rmc_reader_end(rmc_reader_t *reader);

void rmc_reader_on_release(rmc_peer_t *peer, const rmc_notice_t *notice);
void rmc_reader_on_departure(rmc_reader_t *reader, rmc_departure_t how);

/* The log has moved to a new ring. */
void rmc_reader_move(rmc_reader_t *reader);
void rmc_reader_on_moved(rmc_peer_t *peer, const rmc_notice_t *notice);

/* How far it has come, in reader_progress.c. */

uint64_t rmc_reader_released(rmc_reader_t *reader);
uint64_t rmc_reader_consumed_seq(rmc_reader_t *reader);

/* Takes in what the peer says. */
void rmc_reader_advance(rmc_reader_t *reader, const rmc_progress_t *progress);

/* Asks to be told when it has released `position` and when it has consumed up to `seq`; 0 asks
 * nothing. Returns whether it has got there since it was last looked at. */
bool rmc_reader_request(rmc_reader_t *reader, uint64_t position, uint64_t seq);

/* Wakes a mapped reader that has stopped polling. Call after a fence. */
void rmc_reader_on_append(rmc_reader_t *reader);

void rmc_reader_on_ring(rmc_peer_t *peer, uint32_t lease);

/* Reads an acknowledgement from the packet, and acts on it if it is `for_us`. */
void rmc_reader_read_ack(rmc_packet_t *packet, bool for_us);

#endif
