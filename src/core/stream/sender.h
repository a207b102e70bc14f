/* The sending end of a stream that goes in datagrams. One sender serves a set of paths, one per
 * receiver. It decides which range to transmit next, and to whom, and processes the receivers'
 * acknowledgements.
 *
 * The paths share one transmission, at the pace of the slowest. A path that keeps the others
 * waiting is served apart: it gets each byte as a repair of its own, until it has caught up. */
#ifndef RMC_CORE_STREAM_SENDER_H
#define RMC_CORE_STREAM_SENDER_H

#include "core/base/list.h"
#include "core/base/rtt.h"
#include "core/stream/congestion.h"
#include "core/stream/repair.h"
#include "core/wire/packet.h"

#define RMC_PATH_SKIPS_MAX 16

/* Consecutive datagram numbers that went to probes, or to repairs for other paths. They do not
 * count against a path's window. */
typedef struct rmc_skip {
    uint32_t last;
    uint32_t count;
} rmc_skip_t;

/* What the shared transmission, or one path that is served apart, has to repair, and how soon. */
typedef struct rmc_transmission {
    rmc_repairs_t repairs;
    uint64_t paced_ns; /* when the bytes sent so far should have left */
} rmc_transmission_t;

/* The sender's state for one receiver. */
typedef struct rmc_path {
    rmc_list_t in_sender;
    uint64_t received;      /* the receiver has every byte below this */
    uint64_t max_position;  /* the receiver has space for the bytes below this */
    uint64_t join_position; /* bytes below this were sent before the path joined, and not lost */
    uint32_t window;        /* the receiver's credit in datagrams; 0 until its first ack */
    uint32_t window_after_idle;
    uint32_t number;       /* of the last datagram sent on this path */
    uint32_t data_number;  /* of the last one that was not a probe */
    uint32_t acked_number; /* of the last one that the receiver has seen */
    uint32_t arrivals;     /* these two are from the latest ack */
    uint32_t gap_bytes;
    rmc_congestion_t congestion;
    rmc_rtt_t rtt;
    uint64_t ack_lateness_ns; /* smoothed: how far the receiver exceeds the allowed ack delay */

    uint64_t probe_due_ns;   /* when the ack of the last datagram is overdue */
    unsigned probes;         /* since the last data or progress */
    uint64_t lossy_until_ns; /* see RMC_PATH_LOSSY_NS */
    bool ack_requested;      /* the last datagram had RMC_DATA_ACK_NOW */
    bool quiet;              /* it had RMC_DATA_QUIET */
    bool series;             /* it had RMC_DATA_SERIES */
    bool data_in_flight;     /* data was sent that no ack has covered yet */
    /* How many times in a row a probe arrived, but none of the data before the probe. */
    unsigned probe_only_rounds;
    uint32_t round_number; /* of the last datagram sent when the last such round ended */

    unsigned unanswered;    /* probes since the last ack */
    uint64_t unanswered_ns; /* when the first of them left */

    /* The receiver has lacked some byte below `lag_position` since then. */
    uint64_t lag_position, lag_ns;

    bool unawaited; /* set by the owner: the other paths never wait for this one */
    rmc_list_t in_apart;
    rmc_transmission_t own;
    uint64_t queued; /* its own repairs have covered the bytes below this */

    uint32_t skip_count;
    rmc_skip_t skips[RMC_PATH_SKIPS_MAX]; /* before `data_number`, oldest first */
} rmc_path_t;

typedef struct rmc_sender {
    rmc_list_t paths;
    bool reliable;                 /* the transport paces itself and rarely loses anything */
    uint64_t sent;                 /* the position where new bytes start */
    uint32_t number;               /* of the last datagram */
    uint32_t ack_requested_number; /* of the last datagram to all paths with RMC_DATA_ACK_NOW */
    uint64_t sent_ns;
    rmc_transmission_t shared;

    rmc_list_t apart;
    /* How long some paths have waited for others, since the shared transmission last had nothing to
     * send: before the present wait, and when that began. */
    uint64_t waited_ns, waiting_since_ns;
    uint64_t paused_ns; /* when it last paused for the paths that are apart; 0: one caught up */
} rmc_sender_t;

/* What there is to send, and how the transport takes it. */
typedef struct rmc_send_params {
    uint64_t tail;
    uint32_t payload;    /* bytes per datagram */
    uint32_t datagrams;  /* per batch */
    uint32_t pull_least; /* this many new bytes or more go as one range to pull; 0: never */
    uint32_t pull_most;
    bool more_coming; /* the program is in a burst, so a batch that is not full can wait */
    bool urgent;      /* the program waits for the tail to be acknowledged */
    bool unhurried;   /* see RMC_UNHURRIED */
    bool in_series;   /* the last of the new bytes may get RMC_DATA_SERIES */
    bool quiet;       /* the last of the new bytes get RMC_DATA_QUIET */
} rmc_send_params_t;

/* Consecutive datagrams, numbered from `number`. */
typedef struct rmc_batch {
    uint64_t start, end;
    uint32_t number;
    uint32_t datagrams;
    unsigned flags;       /* RMC_DATA_*; ACK_NOW is for the last datagram */
    const rmc_path_t *to; /* NULL: all that are not apart */
} rmc_batch_t;

void rmc_sender_init(rmc_sender_t *sender, uint64_t position);
void rmc_sender_fini(rmc_sender_t *sender);

/* The path starts at `position`. `rtt` is a first estimate of its round trip. */
void rmc_sender_add(rmc_sender_t *sender, rmc_path_t *path, uint64_t position, rmc_rtt_t rtt);
void rmc_sender_remove(rmc_sender_t *sender, rmc_path_t *path);

/* Gives the next batch, repairs first, and counts it as sent. Otherwise returns false and sets
 * `*retry_ns` to when pacing allows a batch, or to RMC_NEVER if that takes an ack or new bytes. */
bool rmc_sender_next(rmc_sender_t *sender, const rmc_send_params_t *params, uint64_t now_ns,
                     rmc_batch_t *batch, uint64_t *retry_ns);

/* Takes the latest batch off the path, whose receiver gets those bytes from another node, and may
 * have said already that it `has_them`. Returns false, with nothing changed, if earlier datagrams
 * are in flight. */
bool rmc_sender_withhold(rmc_sender_t *sender, rmc_path_t *path, const rmc_batch_t *batch,
                         bool has_them);

/* The caller updates `path->max_position`. `arrived_ns` is when the ack reached this host. */
void rmc_sender_on_ack(rmc_sender_t *sender, rmc_path_t *path, const rmc_ack_t *ack,
                       uint32_t payload, uint64_t arrived_ns, uint64_t now_ns);

static inline bool rmc_path_is_apart(const rmc_path_t *path)
{
    return rmc_listed(&path->in_apart);
}

static inline bool rmc_batch_goes_to(const rmc_batch_t *batch, const rmc_path_t *path)
{
    return batch->to != NULL ? batch->to == path : !rmc_path_is_apart(path);
}

/* Whether the receiver has yet to acknowledge some datagram or byte. */
bool rmc_path_is_behind(const rmc_sender_t *sender, const rmc_path_t *path);

/* Gives a probe for `path`, and sets `path->probe_due_ns` for the next, with backoff. */
rmc_batch_t rmc_sender_probe(rmc_sender_t *sender, rmc_path_t *path, uint64_t now_ns);

#endif
