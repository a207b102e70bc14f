/* The sending end of a stream that goes in datagrams. One sender serves a set of paths, one per
 * receiver, in step: it says what to transmit next, and to whom, and learns from their
 * acknowledgements. */
#ifndef RMC_CORE_STREAM_SENDER_H
#define RMC_CORE_STREAM_SENDER_H

#include "core/base/list.h"
#include "core/stream/congestion.h"
#include "core/stream/repair.h"
#include "core/stream/rtt.h"
#include "core/wire/packet.h"

#define RMC_PATH_SKIPS_MAX 16

/* Consecutive numbers that went to probes, or to repairs for other paths. */
typedef struct rmc_skip {
    uint32_t last;
    uint32_t count;
} rmc_skip_t;

typedef struct rmc_path {
    rmc_list_t in_sender;
    uint64_t received;  /* the receiver has every byte below this, */
    uint64_t room;      /* and space for those below this */
    uint64_t joined_at; /* what it asks for below this was never lost: it came late */
    uint32_t window;    /* its credit in datagrams; 0 until it has answered */
    uint32_t window_after_idle;
    uint32_t number;       /* of the last datagram sent to it, */
    uint32_t bytes_number; /* of the last that was no probe, */
    uint32_t acked_number; /* and of the last that it has seen */
    uint32_t arrivals;
    uint32_t gap_bytes;
    rmc_congestion_t congestion;
    rmc_rtt_t rtt;
    uint64_t lag_ns; /* smoothed: how much later than it was asked to the receiver answers */

    uint64_t expect_ns;  /* when its answer to the last datagram is overdue */
    unsigned probes;     /* since it last made headway */
    bool hurried;        /* the last datagram asked to be acknowledged at once */
    bool sent_bytes;     /* since its last acknowledgement */
    unsigned dry_rounds; /* times in a row that it saw a probe but none of the bytes before it */

    uint32_t skip_count;
    rmc_skip_t skips[RMC_PATH_SKIPS_MAX]; /* before `bytes_number`, oldest first */
} rmc_path_t;

typedef struct rmc_sender {
    rmc_list_t paths;
    bool reliable; /* the transport paces itself and rarely loses anything */
    uint64_t sent;
    uint32_t number;
    uint32_t asked_number; /* of the last datagram that asked to be acknowledged at once */
    uint64_t sent_ns;
    uint64_t paced_ns; /* when the bytes sent so far should have left */
    rmc_repairs_t repairs;
} rmc_sender_t;

/* What is there to send, and in what pieces. */
typedef struct rmc_supply {
    uint64_t tail;
    uint32_t payload;    /* bytes per datagram */
    uint32_t datagrams;  /* per batch */
    uint32_t pull_least; /* new bytes from this many go as one range to pull; 0: never */
    uint32_t pull_most;
    bool whole_only; /* more is coming, so leave a short last datagram for later */
    bool urgent;     /* someone waits for the tail to be acknowledged */
    bool unhurried;  /* see RMC_UNHURRIED */
} rmc_supply_t;

/* A run of datagrams, numbered from `number`. */
typedef struct rmc_batch {
    uint64_t start, end;
    uint32_t number;
    uint32_t datagrams;
    unsigned flags;       /* RMC_DATA_*; ACK_NOW is for the last datagram */
    const rmc_path_t *to; /* NULL: all */
} rmc_batch_t;

void rmc_sender_init(rmc_sender_t *sender, uint64_t position);
void rmc_sender_fini(rmc_sender_t *sender);

/* The path starts at `position`, with a first guess at its round trip. */
void rmc_sender_add(rmc_sender_t *sender, rmc_path_t *path, uint64_t position, rmc_rtt_t rtt);
void rmc_sender_remove(rmc_sender_t *sender, rmc_path_t *path);

/* Gives the next batch, repairs first, and counts it as sent. Otherwise returns false and sets
 * `*retry_ns` to when pacing allows one, or RMC_NEVER if only news can. */
bool rmc_sender_next(rmc_sender_t *sender, const rmc_supply_t *supply, uint64_t now_ns,
                     rmc_batch_t *batch, uint64_t *retry_ns);

/* `path->room` is the caller's to keep up. `arrived_ns` is when the ack reached this host. */
void rmc_sender_on_ack(rmc_sender_t *sender, rmc_path_t *path, const rmc_ack_t *ack,
                       uint32_t payload, uint64_t arrived_ns, uint64_t now_ns);

/* Whether the receiver has yet to confirm some datagram or byte. */
bool rmc_path_is_behind(const rmc_sender_t *sender, const rmc_path_t *path);

/* Gives a probe for `path`, and puts its `expect_ns` off by a longer time than the last. */
rmc_batch_t rmc_sender_probe(rmc_sender_t *sender, rmc_path_t *path, uint64_t now_ns);

#endif
