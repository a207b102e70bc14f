#include "core/stream/congestion.h"

#include "core/base/rtt.h"
#include "core/stream/timing.h"

#include <assert.h>

/* The window, in datagrams. */

/* Enough for a short burst to leave without waiting for an acknowledgement. */
#define WINDOW_INITIAL 32.0
/* With fewer in flight, too few datagrams follow a lost one to reveal the gap. */
#define WINDOW_MIN 4.0
/* Only keeps the arithmetic in range: the receiver's credit is the limit long before. */
#define WINDOW_MAX 1e6
/* A window this small builds no queue, so delay and loss at this size have another cause. */
#define WINDOW_WITHOUT_QUEUE 6.0
/* The multiplicative decrease, as in CUBIC (RFC 9438). */
#define CUT_FACTOR 0.7
/* The window grows only while this share of it is in flight (RFC 7661)... */
#define USED_SHARE 0.5
/* ...or while it keeps batches below this, the most that segmentation offload takes at once. */
#define BATCH_MAX 64U
/* With no sign of a queue, the window grows by this share per round trip: adding one datagram would
 * take minutes to fill a long, fast path again. */
#define GROWTH_WITHOUT_QUEUE (1.0 / 32)

/* Detecting a queue. */

/* A sample is delayed if it exceeds the base round trip by the base divided by this. */
#define QUEUE_DELAY_DIVISOR 2U
/* Hosts and bursts delay a sample or two on any path, so a queue takes this many in a row. */
#define QUEUE_SAMPLES 3U
/* A path with fewer datagrams than this in flight, on average over so many round trips, has built
 * no queue, whatever its delay. */
#define MEAN_IN_FLIGHT_MIN 3.0
#define MEAN_IN_FLIGHT_ROUNDS 32.0
/* A new sample has one part in this many of the smoothed round trip (RFC 6298). */
#define RTT_SMOOTHING 8U

/* Limiting the queue. */

/* Slow start goes on while doubling the window raises the rate by this factor. Alone on a full path
 * it gains nothing; beside another flow it gains this until it has a little over half. */
#define SLOW_START_RATE_GAIN 1.15
/* Alone, a path may have this many bandwidth-delay products in flight, so that the measured rate
 * can still rise, and this many datagrams more, which keep the link busy between batches. */
#define BDP_GAIN 1.25
#define QUEUE_TARGET 48.0
/* Beside another flow, the path queues enough to keep this share of its best rate. */
#define COMPETING_SHARE 0.55

/* Telling random loss from congestion. */

/* A loss interval ends after this many datagrams or loss events. Either is enough to know a loss
 * rate of a few percent to within a fifth. */
#define LOSS_INTERVAL_DATAGRAMS 2048U
#define LOSS_INTERVAL_EVENTS 32U
/* Loss is ignored up to this factor times the known random loss, which covers the error of the
 * measurement, plus this margin, which no link is cut for. */
#define RANDOM_LOSS_TOLERANCE 1.5
#define RANDOM_LOSS_MARGIN 0.02
/* A path that loses this share is overloaded or broken, and is never taken for noisy. */
#define RANDOM_LOSS_MAX 0.5
/* An interval with less than this share of the known random loss shows that the link has improved.
 * The estimate then decays slowly, so that one lucky interval does not restart the test. */
#define RANDOM_LOSS_IMPROVED 0.5
#define RANDOM_LOSS_DECAY 0.875

static rmc_interval_t new_interval(const rmc_feedback_t *feedback)
{
    return (rmc_interval_t){.start_ns = feedback->now_ns,
                            .first_in_flight = feedback->in_flight - feedback->acked};
}

static void add_to_interval(rmc_interval_t *interval, const rmc_feedback_t *feedback)
{
    interval->most_in_flight = (uint32_t)rmc_max(interval->most_in_flight, feedback->in_flight);
    interval->acked += feedback->acked;
    interval->lost += feedback->lost;
    interval->loss_events += feedback->lost > 0;
}

static double delivery_rate(const rmc_interval_t *interval, uint64_t now_ns)
{
    return (double)rmc_excess(interval->acked, interval->lost) /
           (double)(now_ns - interval->start_ns + 1);
}

static double lesser(double a, double b)
{
    return a < b ? a : b;
}

static double greater(double a, double b)
{
    return a > b ? a : b;
}

void rmc_congestion_init(rmc_congestion_t *congestion)
{
    *congestion = (rmc_congestion_t){
        .state = RMC_CONGESTION_SLOW_START,
        .window = WINDOW_INITIAL,
        .base_rtt_ns = {RMC_NEVER, RMC_NEVER},
    };
}

static uint64_t base_rtt_ns(const rmc_congestion_t *congestion)
{
    return rmc_max(rmc_min(congestion->base_rtt_ns[0], congestion->base_rtt_ns[1]),
                   congestion->rtt_floor_ns);
}

static bool has_queue(const rmc_congestion_t *congestion)
{
    return congestion->delayed_samples >= QUEUE_SAMPLES;
}

static void sample_in_flight(rmc_congestion_t *congestion, const rmc_feedback_t *feedback)
{
    double rounds = (double)(feedback->now_ns - congestion->sampled_ns) / (double)feedback->rtt_ns;

    congestion->mean_in_flight *= greater(1 - rounds / MEAN_IN_FLIGHT_ROUNDS, 0);
    congestion->mean_in_flight += feedback->acked / MEAN_IN_FLIGHT_ROUNDS;
    congestion->sampled_ns = feedback->now_ns;
}

static void sample_rtt(rmc_congestion_t *congestion, uint64_t rtt_ns, uint64_t now_ns)
{
    /* The base follows a longer route, but must not creep up with a queue that never empties. */
    if (now_ns - congestion->period_start_ns > RMC_BASE_RTT_PERIOD_NS &&
        (!has_queue(congestion) || congestion->window <= WINDOW_INITIAL)) {
        congestion->period_start_ns = now_ns;
        congestion->base_rtt_ns[1] = congestion->base_rtt_ns[0];
        congestion->base_rtt_ns[0] = RMC_NEVER;
        congestion->rtt_floor_ns = 0;
    }
    congestion->base_rtt_ns[0] = rmc_min(congestion->base_rtt_ns[0], rtt_ns);
    congestion->rtt_ns =
        congestion->rtt_ns == 0 || rmc_rtt_has_recovered(congestion->rtt_ns, rtt_ns)
            ? rtt_ns
            : ((RTT_SMOOTHING - 1) * congestion->rtt_ns + rtt_ns) / RTT_SMOOTHING;

    uint64_t base_ns = base_rtt_ns(congestion);
    uint64_t threshold_ns =
        base_ns + rmc_max(RMC_QUEUE_DELAY_MIN_NS, base_ns / QUEUE_DELAY_DIVISOR);
    if (congestion->mean_in_flight < MEAN_IN_FLIGHT_MIN || rtt_ns <= threshold_ns)
        congestion->delayed_samples = 0;
    else if (!has_queue(congestion))
        congestion->delayed_samples++;
}

static void set_window(rmc_congestion_t *congestion, double window)
{
    congestion->window = lesser(greater(window, WINDOW_MIN), WINDOW_MAX);
}

static void cut_window(rmc_congestion_t *congestion, const rmc_feedback_t *feedback)
{
    double used = lesser(congestion->window, congestion->loss_interval.most_in_flight);

    set_window(congestion, CUT_FACTOR * used);
    congestion->state = RMC_CONGESTION_AVOIDANCE;
    congestion->stale_in_flight = feedback->in_flight - feedback->acked;
    congestion->rate_interval = congestion->loss_interval = new_interval(feedback);
}

/* The largest window at which a cut would shorten no queue. Repairs are a small part of the traffic
 * on a path that only repairs, so there the limit is higher. */
static double window_without_queue(const rmc_congestion_t *congestion)
{
    return congestion->repairs_only ? QUEUE_TARGET : WINDOW_WITHOUT_QUEUE;
}

/* The delay is not this path's doing: the cause is a longer route, jitter, or many other flows.
 * From here on, only delay on top of it counts as a queue. */
static void restart_slow_start(rmc_congestion_t *congestion)
{
    congestion->rtt_floor_ns = congestion->rtt_ns;
    congestion->best_rate = 0;
    congestion->delayed_samples = 0;
    congestion->state = RMC_CONGESTION_SLOW_START;
}

/* Behind a queue, slow start doubles the window once per interval, while that raises the rate. */
static void end_rate_interval(rmc_congestion_t *congestion, const rmc_feedback_t *feedback)
{
    double rate = delivery_rate(&congestion->rate_interval, feedback->now_ns);

    if (congestion->state == RMC_CONGESTION_SLOW_START &&
        congestion->rate_interval.most_in_flight > USED_SHARE * congestion->window) {
        if (rate > SLOW_START_RATE_GAIN * congestion->best_rate)
            set_window(congestion, 2 * congestion->window);
        else
            congestion->state = RMC_CONGESTION_PLATEAU;
        congestion->stale_in_flight = feedback->in_flight - feedback->acked;
    }
    congestion->best_rate = greater(congestion->best_rate, rate);
    congestion->rate_interval = new_interval(feedback);
}

/* Judges the loss that came with no queue. Too much of it starts a test, which cuts the window. If
 * the cuts lower the rate but not the loss, the loss is random, and they are undone. */
static void end_loss_interval(rmc_congestion_t *congestion, const rmc_feedback_t *feedback)
{
    const rmc_interval_t *interval = &congestion->loss_interval;
    double loss = lesser((double)interval->lost / interval->acked, 1);
    double rate = delivery_rate(interval, feedback->now_ns);
    bool loss_persists =
        congestion->before_test.window > 0 && loss > CUT_FACTOR * congestion->before_test.loss;
    bool rate_fell =
        rate < CUT_FACTOR * congestion->before_test.rate || congestion->window <= WINDOW_MIN;

    if (loss_persists && rate_fell && loss < RANDOM_LOSS_MAX) {
        congestion->random_loss = lesser(loss, congestion->before_test.loss);
        set_window(congestion, congestion->before_test.window);
        congestion->before_test.window = 0;
    } else if (loss > RANDOM_LOSS_TOLERANCE * congestion->random_loss + RANDOM_LOSS_MARGIN) {
        if (!loss_persists || rate > congestion->before_test.rate) {
            congestion->before_test.window = congestion->window;
            congestion->before_test.loss = loss;
            congestion->before_test.rate = rate;
        }
        cut_window(congestion, feedback);
    } else {
        congestion->before_test.window = 0;
        if (loss < RANDOM_LOSS_IMPROVED * congestion->random_loss)
            congestion->random_loss *= RANDOM_LOSS_DECAY;
    }
    congestion->loss_interval = new_interval(feedback);
}

/* The largest useful window behind a queue. A larger one would only lengthen the queue. */
static double window_cap(const rmc_congestion_t *congestion)
{
    if (congestion->best_rate == 0)
        return WINDOW_MAX;
    double alone =
        BDP_GAIN * congestion->best_rate * (double)base_rtt_ns(congestion) + QUEUE_TARGET;
    return greater(alone, COMPETING_SHARE * congestion->best_rate * (double)congestion->rtt_ns);
}

static void grow_window(rmc_congestion_t *congestion, const rmc_feedback_t *feedback)
{
    double window = congestion->window;
    bool window_limited =
        feedback->in_flight >= USED_SHARE * window ||
        rmc_congestion_batch(congestion) <= rmc_min(feedback->in_flight, BATCH_MAX);
    bool may_grow = window_limited && congestion->before_test.window == 0;
    bool was_cut = congestion->state == RMC_CONGESTION_AVOIDANCE;
    /* The growth for each acknowledged datagram: at first, TCP's additive increase. */
    double step = lesser((double)congestion->rtt_ns / RMC_WINDOW_INCREASE_MIN_NS, 1) / window;

    if (!has_queue(congestion)) {
        if (congestion->delayed_samples == 0)
            step += was_cut ? GROWTH_WITHOUT_QUEUE : 1;
        set_window(congestion, window + may_grow * step * feedback->acked);
    } else if (congestion->state != RMC_CONGESTION_SLOW_START) {
        step = was_cut ? step : 1;
        set_window(congestion,
                   lesser(window + may_grow * step * feedback->acked, window_cap(congestion)));
    }
}

void rmc_congestion_on_ack(rmc_congestion_t *congestion, const rmc_feedback_t *feedback)
{
    rmc_interval_t *rate = &congestion->rate_interval;
    rmc_interval_t *loss = &congestion->loss_interval;

    assert(feedback->acked <= feedback->in_flight);
    assert(congestion->window >= WINDOW_MIN && congestion->window <= WINDOW_MAX);
    assert(congestion->random_loss >= 0 && congestion->random_loss < RANDOM_LOSS_MAX);
    if (feedback->rtt_ns != 0) {
        sample_in_flight(congestion, feedback);
        sample_rtt(congestion, feedback->rtt_ns, feedback->now_ns);
    }
    if (congestion->stale_in_flight > 0 || loss->start_ns == 0) {
        congestion->stale_in_flight -=
            (uint32_t)rmc_min(congestion->stale_in_flight, feedback->acked);
        *rate = *loss = new_interval(feedback);
        return;
    }

    add_to_interval(rate, feedback);
    add_to_interval(loss, feedback);
    if (feedback->lost > 0 && has_queue(congestion)) {
        congestion->before_test.window = 0;
        if (congestion->window > window_without_queue(congestion))
            cut_window(congestion, feedback);
        else
            restart_slow_start(congestion);
    } else if (loss->acked > loss->first_in_flight && (loss->acked >= LOSS_INTERVAL_DATAGRAMS ||
                                                       loss->loss_events >= LOSS_INTERVAL_EVENTS)) {
        end_loss_interval(congestion, feedback);
    } else if (!has_queue(congestion)) {
        *rate = new_interval(feedback);
        grow_window(congestion, feedback);
    } else if (rate->acked >= rate->first_in_flight &&
               feedback->now_ns - rate->start_ns >= RMC_RATE_INTERVAL_MIN_NS) {
        end_rate_interval(congestion, feedback);
    } else {
        grow_window(congestion, feedback);
    }
}
