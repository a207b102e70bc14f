/* Congestion control: how many datagrams one path may have in flight, and how fast they leave.
 *
 * - Loss behind a queue is congestion. The window is cut, and then grows as TCP's does.
 * - Loss with no queue is tested, since cutting at every loss collapses on a noisy link. If a
 *   smaller window delivers less and loses as much, the loss is random and is ignored.
 * - A path keeps only a short queue. It queues more only to keep half of its best rate when another
 *   flow competes. */
#ifndef RMC_CORE_STREAM_CONGESTION_H
#define RMC_CORE_STREAM_CONGESTION_H

#include "core/base/base.h"

/* Until a queue has been seen, a batch may be any size. After that it is this part of the window,
 * because a full queue drops a batch whole. */
#define RMC_BATCHES_PER_WINDOW 8U
/* Neither congestion control nor pacing makes a batch smaller than this. */
#define RMC_BATCH_MIN 2U

/* Pacing sends a window in a round trip divided by the gain. The gain is a little over the factor
 * by which the window grows in a round trip, so that pacing is not the limit (RFC 9002, 7.7). */
#define RMC_PACING_GAIN_SLOW_START 2.5
#define RMC_PACING_GAIN 1.25

/* What one acknowledgement says about the path. */
typedef struct rmc_feedback {
    uint64_t now_ns;
    uint64_t rtt_ns;    /* without the time that either host took; 0 if unknown */
    uint32_t in_flight; /* datagrams, before this acknowledgement */
    uint32_t acked;     /* datagrams that left the path, delivered or not */
    uint32_t lost;
} rmc_feedback_t;

/* A measurement interval: the sums of consecutive acknowledgements. */
typedef struct rmc_interval {
    uint64_t start_ns;
    uint32_t first_in_flight; /* the interval lasts at least until these are acknowledged */
    uint32_t most_in_flight;
    uint32_t acked;
    uint32_t lost;
    uint32_t loss_events; /* acknowledgements that reported a loss */
} rmc_interval_t;

typedef enum rmc_congestion_state {
    /* The window doubles each round trip; behind a queue, only while the delivery rate rises. */
    RMC_CONGESTION_SLOW_START,
    /* The rate has stopped rising, with no cut so far. The window follows the cap on the queue. */
    RMC_CONGESTION_PLATEAU,
    /* The window has been cut, and grows slowly. */
    RMC_CONGESTION_AVOIDANCE,
} rmc_congestion_state_t;

typedef struct rmc_congestion {
    rmc_congestion_state_t state;
    double window;      /* datagrams */
    double random_loss; /* the share that this path loses however little is sent */
    double best_rate;   /* datagrams per nanosecond through a queue; 0 if none has been seen */
    unsigned delayed_samples; /* how many round-trip samples in a row have shown a queue */
    /* Set by the owner: another node's multicast brings the new bytes, and this path only repairs.
     */
    bool repairs_only;
    /* Datagrams still in flight from before the window was last cut or doubled. Their
     * acknowledgements describe the old window, and are ignored. */
    uint32_t stale_in_flight;

    double mean_in_flight; /* a moving average, in datagrams */
    uint64_t sampled_ns;
    uint64_t rtt_ns;         /* smoothed */
    uint64_t base_rtt_ns[2]; /* the least of this period and of the one before */
    uint64_t rtt_floor_ns;   /* in this period, a round trip that no cut could shorten */
    uint64_t period_start_ns;

    rmc_interval_t rate_interval;
    rmc_interval_t loss_interval;

    /* The test for random loss: what was measured before the cuts that are being tested. */
    struct {
        double window; /* 0 if no test is under way */
        double loss;
        double rate;
    } before_test;
} rmc_congestion_t;

void rmc_congestion_init(rmc_congestion_t *congestion);
void rmc_congestion_on_ack(rmc_congestion_t *congestion, const rmc_feedback_t *feedback);

static inline uint32_t rmc_congestion_window(const rmc_congestion_t *congestion)
{
    return (uint32_t)congestion->window;
}

/* The most datagrams to send at once. */
static inline uint32_t rmc_congestion_batch(const rmc_congestion_t *congestion)
{
    if (congestion->state != RMC_CONGESTION_AVOIDANCE && congestion->best_rate == 0)
        return UINT32_MAX;
    return (uint32_t)rmc_max(rmc_congestion_window(congestion) / RMC_BATCHES_PER_WINDOW,
                             RMC_BATCH_MIN);
}

/* The pacing interval: the time from one datagram to the next. */
static inline uint64_t rmc_congestion_pacing_ns(const rmc_congestion_t *congestion)
{
    double gain = congestion->state == RMC_CONGESTION_SLOW_START ? RMC_PACING_GAIN_SLOW_START
                                                                 : RMC_PACING_GAIN;
    return (uint64_t)((double)congestion->rtt_ns / (gain * congestion->window));
}

#endif
