/* Control frames between two nodes, delivered once and in order over packets that may be lost.
 *
 * Such frames are few and small, so this is plain go-back-N: they are numbered, kept until a
 * receipt covers them, and sent again from the oldest if none comes in time. */
#ifndef RMC_CORE_LINK_FRAME_QUEUE_H
#define RMC_CORE_LINK_FRAME_QUEUE_H

#include "core/base/rtt.h"
#include "core/wire/frame.h"

/* The most frames that may wait for one peer: a large job's whole view. */
#define RMC_FRAME_BACKLOG_MAX (1U << 20)

/* An encoded frame, which any number of links may hold. */
typedef struct rmc_encoded_frame rmc_encoded_frame_t;

/* NULL if there is no memory. */
rmc_encoded_frame_t *rmc_encoded_frame_create(const rmc_frame_t *decoded);

void rmc_encoded_frame_decode(const rmc_encoded_frame_t *frame, rmc_frame_t *decoded);

/* Accepts NULL. */
void rmc_encoded_frame_unref(rmc_encoded_frame_t *frame);

typedef struct rmc_frame_queue {
    rmc_encoded_frame_t **frames; /* the unconfirmed, by number modulo `capacity` */
    uint32_t capacity;            /* 0 or a power of two */
    uint32_t sent;                /* the next frame to send */
    uint32_t next_number;         /* for the next frame queued */
    uint32_t confirmed;           /* the peer has handled every frame before this one */
    uint32_t expected;            /* the next frame to take from the peer */
    size_t flight_bytes;
    size_t window_bytes; /* doubles each round trip while it is in use, until a timeout */
    uint64_t resend_ns;
    unsigned tries;
    rmc_rtt_t rtt;
} rmc_frame_queue_t;

/* `first` numbers its first frame. The caller sets `expected`. */
void rmc_frame_queue_init(rmc_frame_queue_t *queue, uint32_t first);
void rmc_frame_queue_fini(rmc_frame_queue_t *queue);

/* RMC_ENOMEM or RMC_ELIMIT: the frame is not queued, and the link is of no more use. `frame` may
 * be NULL, and stays the caller's. */
int rmc_frame_queue_add(rmc_frame_queue_t *queue, rmc_encoded_frame_t *frame);

static inline bool rmc_frame_queue_is_settled(const rmc_frame_queue_t *queue)
{
    return queue->confirmed == queue->next_number;
}

/* Whether the frame with this number is queued, and has no receipt yet. */
static inline bool rmc_frame_queue_is_unconfirmed(const rmc_frame_queue_t *queue, uint32_t number)
{
    return number - queue->confirmed < queue->next_number - queue->confirmed;
}

static inline uint32_t rmc_frame_queue_next_number(const rmc_frame_queue_t *queue)
{
    return queue->next_number;
}

static inline const rmc_rtt_t *rmc_frame_queue_rtt(const rmc_frame_queue_t *queue)
{
    return &queue->rtt;
}

/* Whether rmc_frame_queue_write has something to send. */
bool rmc_frame_queue_has_output(const rmc_frame_queue_t *queue);

/* Writes as many control frames as fit. */
void rmc_frame_queue_write(rmc_frame_queue_t *queue, rmc_codec_t *codec, uint64_t now_ns);

/* Reads the body of a control frame. Returns whether it is the next in order; once it has been
 * handled, the caller advances `expected`. */
bool rmc_frame_queue_read(const rmc_frame_queue_t *queue, rmc_codec_t *codec, rmc_frame_t *decoded);

/* Returns whether the receipt confirmed anything new. */
bool rmc_frame_queue_on_receipt(rmc_frame_queue_t *queue, uint32_t receipt, uint64_t now_ns);

/* Call at `resend_ns`. */
void rmc_frame_queue_on_timeout(rmc_frame_queue_t *queue);

/* How long to wait for an answer to the `tries`th repeat of anything sent on this link. */
uint64_t rmc_frame_queue_patience_ns(const rmc_frame_queue_t *queue, unsigned tries);

#endif
