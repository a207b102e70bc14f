/* Congestion control: first with scripted feedback, then on a model of a bottleneck link. */
#include "core/random.h"
#include "core/stream/congestion.h"

#define RTT_NS (10 * RMC_MS)
#define QUEUED_RTT_NS (2 * RTT_NS)

static rmc_congestion_t congestion;
static uint64_t now_ns;

static void set_up(void)
{
    rmc_congestion_init(&congestion);
    now_ns = RMC_SECOND;
}

TestSuite(congestion, .init = set_up);
TestSuite(bottleneck, .init = set_up);

static uint32_t window(void)
{
    return rmc_congestion_window(&congestion);
}

static void acknowledge(uint64_t rtt_ns, uint32_t in_flight, uint32_t acked, uint32_t lost)
{
    now_ns += rtt_ns * acked / in_flight;
    rmc_congestion_on_ack(&congestion, &(rmc_feedback_t){.now_ns = now_ns,
                                                         .rtt_ns = rtt_ns,
                                                         .in_flight = in_flight,
                                                         .acked = acked,
                                                         .lost = lost});
}

/* Acknowledges `count` datagrams one by one, while the window stays full. */
static void acknowledge_each(uint64_t rtt_ns, uint32_t count)
{
    while (count-- > 0)
        acknowledge(rtt_ns, window(), 1, 0);
}

static void start_until(uint32_t wanted)
{
    for (unsigned acks = 0; window() < wanted; acks++) {
        CHECK(acks <= wanted);
        acknowledge_each(RTT_NS, 1);
    }
}

static void lose_behind_queue(void)
{
    acknowledge_each(QUEUED_RTT_NS, 3);
    acknowledge(QUEUED_RTT_NS, window(), 1, 1);
}

/* After a cut, the datagrams that were sent before it. */
static void acknowledge_stale(uint64_t rtt_ns, uint32_t old_window)
{
    acknowledge(rtt_ns, old_window - 1, old_window - 1, 0);
}

Test(congestion, slow_start_doubles_the_window_each_round_trip)
{
    cr_assert_eq(window(), 32);
    acknowledge_each(RTT_NS, 1);
    for (int round = 0; round < 5; round++) {
        uint32_t before = window();
        acknowledge_each(RTT_NS, before);
        cr_assert(window() >= 2 * before && window() <= 2 * before + 2, "%u", window());
    }
}

Test(congestion, unused_window_does_not_grow)
{
    for (int i = 0; i < 1000; i++)
        acknowledge(RTT_NS, 8, 8, 0);
    cr_assert_eq(window(), 32);
}

Test(congestion, loss_behind_a_queue_cuts_the_window_to_seven_tenths)
{
    start_until(1000);
    lose_behind_queue();
    cr_assert(window() >= 699 && window() <= 701, "%u", window());
}

Test(congestion, cut_starts_from_what_was_in_flight)
{
    start_until(1000);
    lose_behind_queue();
    acknowledge_stale(QUEUED_RTT_NS, 1000);
    acknowledge(QUEUED_RTT_NS, 1, 1, 0);
    acknowledge(QUEUED_RTT_NS, 201, 1, 1);
    cr_assert_eq(window(), 140);
}

Test(congestion, losses_in_one_window_cause_one_cut)
{
    start_until(1000);
    lose_behind_queue();
    uint32_t cut = window();
    for (uint32_t in_flight = 999; in_flight > 0; in_flight--)
        acknowledge(QUEUED_RTT_NS, in_flight, 1, 1);
    cr_assert_eq(window(), cut);
    acknowledge(QUEUED_RTT_NS, cut, 1, 1);
    cr_assert_lt(window(), cut);
}

Test(congestion, behind_a_queue_a_cut_window_gains_a_datagram_each_round_trip)
{
    start_until(140);
    lose_behind_queue();
    acknowledge_stale(QUEUED_RTT_NS, 140);
    double before = congestion.window;
    for (int round = 0; round < 5; round++)
        acknowledge_each(QUEUED_RTT_NS, window());
    cr_assert_float_eq(congestion.window, before + 5, 0.2);
}

Test(congestion, with_no_queue_a_cut_window_gains_three_percent_each_round_trip)
{
    start_until(1000);
    lose_behind_queue();
    acknowledge_stale(RTT_NS, 1000);
    uint32_t before = window();
    acknowledge_each(RTT_NS, before);
    cr_assert(window() >= before + 21 && window() <= before + 24, "%u", window());
}

Test(congestion, single_loss_without_a_queue_is_no_cut)
{
    start_until(1000);
    acknowledge(RTT_NS, 1000, 1, 1);
    cr_assert_geq(window(), 1000);
}

Test(congestion, two_delayed_samples_are_no_queue)
{
    start_until(1000);
    acknowledge_each(QUEUED_RTT_NS, 1);
    acknowledge(QUEUED_RTT_NS, 1000, 1, 1);
    cr_assert_geq(window(), 1000);
}

Test(congestion, jitter_on_a_short_path_is_no_queue)
{
    acknowledge_each(20 * RMC_US, 500);
    uint32_t before = window();
    for (int i = 0; i < 10; i++)
        acknowledge(300 * RMC_US, before, 1, 1);
    cr_assert_geq(window(), before);
}

Test(congestion, slow_stream_is_not_cut_for_the_queue_of_another_flow)
{
    acknowledge(RTT_NS, 1, 1, 0);
    for (int i = 0; i < 500; i++)
        acknowledge(QUEUED_RTT_NS, 1, 1, i % 100 == 50);
    cr_assert_eq(window(), 32);
}

Test(congestion, base_round_trip_follows_a_longer_route_within_a_minute)
{
    acknowledge(RTT_NS, 1, 1, 0);
    for (uint64_t end_ns = now_ns + 61 * RMC_SECOND; now_ns < end_ns;)
        acknowledge(QUEUED_RTT_NS, 1, 1, 0);
    acknowledge_each(QUEUED_RTT_NS, 500);
    cr_assert_eq(congestion.delayed_samples, 0);
}

/* Returns the least window that constant loss behind a queue leads to, before slow start resumes.
 */
static uint32_t cut_until_restart(void)
{
    start_until(200);
    lose_behind_queue();
    for (int acks = 0; congestion.state == RMC_CONGESTION_AVOIDANCE; acks++) {
        CHECK(acks < 10000);
        acknowledge(QUEUED_RTT_NS, window(), 1, 1);
    }
    return window();
}

Test(congestion, delay_that_no_cut_shortens_becomes_the_base)
{
    uint32_t least = cut_until_restart();
    cr_assert(least >= 4 && least <= 6, "%u", least);
    acknowledge_each(QUEUED_RTT_NS, 100);
    cr_assert_geq(window(), 100);
}

Test(congestion, path_that_only_repairs_keeps_a_larger_window)
{
    congestion.repairs_only = true;
    uint32_t least = cut_until_restart();
    cr_assert(least > 32 && least <= 48, "%u", least);
}

Test(congestion, loss_is_not_random_while_cuts_cost_no_throughput)
{
    start_until(1000);
    for (int acks = 0; window() > 100; acks++) {
        CHECK(acks < 10000 && congestion.random_loss == 0);
        /* The path delivers at the same rate, whatever the window. */
        now_ns += 100 * RMC_US;
        rmc_feedback_t feedback = {
            .now_ns = now_ns, .rtt_ns = RTT_NS, .in_flight = window(), .acked = 10, .lost = 1};
        rmc_congestion_on_ack(&congestion, &feedback);
    }
}

Test(congestion, total_loss_leaves_the_minimum_window_and_is_never_random)
{
    for (int i = 0; i < 10000; i++)
        acknowledge(RTT_NS, window(), 1, 1);
    cr_assert_eq(window(), 4);
    cr_assert_eq(congestion.random_loss, 0);
}

Test(congestion, pacing_spreads_a_window_over_less_than_a_round_trip)
{
    cr_assert_eq(rmc_congestion_pacing_ns(&congestion), 0);
    start_until(1000);
    cr_assert_float_eq(rmc_congestion_pacing_ns(&congestion) * window(), 0.4 * RTT_NS, 20 * RMC_US);
    lose_behind_queue();
    acknowledge_each(RTT_NS, 100);
    cr_assert_float_eq(rmc_congestion_pacing_ns(&congestion) * window(), 0.8 * RTT_NS, 20 * RMC_US);
}

Test(congestion, batches_are_an_eighth_of_the_window_after_a_cut)
{
    start_until(1000);
    cr_assert_eq(rmc_congestion_batch(&congestion), UINT32_MAX);
    lose_behind_queue();
    cr_assert_eq(rmc_congestion_batch(&congestion), window() / 8);
}

/* The link carries a datagram every 20 µs, and so holds 100 in its round trip of 2 ms. */
#define SERVICE_NS (20 * RMC_US)
#define LINK_RTT_NS (2 * RMC_MS)
#define TICK_NS SERVICE_NS
#define IN_FLIGHT_MAX 65536U

typedef struct datagram {
    uint64_t sent_ns, acked_ns;
    bool lost;
    bool is_competitor;
} datagram_t;

static struct {
    uint64_t rtt_ns;
    uint32_t buffer;            /* datagrams; more are dropped */
    uint32_t loss_percent;      /* at random, ahead of the queue */
    uint32_t competitor_window; /* of another flow, which never backs off */

    datagram_t datagrams[IN_FLIGHT_MAX];
    uint32_t first, next;
    uint32_t in_flight, competitor_in_flight;
    uint64_t busy_ns, paced_ns;
} net;

typedef struct outcome {
    double share; /* of the link's capacity that the flow delivered */
    double loss;
    double queue; /* datagrams, on average */
} outcome_t;

static uint64_t queue_length(void)
{
    return rmc_excess(net.busy_ns, now_ns) / SERVICE_NS;
}

static void transmit(bool is_competitor)
{
    bool lost =
        !is_competitor && (queue_length() >= net.buffer || random_below(100) < net.loss_percent);

    net.busy_ns = rmc_max(net.busy_ns, now_ns) + (lost ? 0 : SERVICE_NS);
    CHECK(net.next - net.first < IN_FLIGHT_MAX);
    net.datagrams[net.next++ % IN_FLIGHT_MAX] = (datagram_t){.sent_ns = now_ns,
                                                             .acked_ns = net.busy_ns + net.rtt_ns,
                                                             .lost = lost,
                                                             .is_competitor = is_competitor};
}

static rmc_feedback_t collect_acks(void)
{
    rmc_feedback_t feedback = {.now_ns = now_ns, .in_flight = net.in_flight};

    for (; net.first != net.next; net.first++) {
        const datagram_t *datagram = &net.datagrams[net.first % IN_FLIGHT_MAX];
        if (datagram->acked_ns > now_ns)
            break;
        if (datagram->is_competitor) {
            net.competitor_in_flight--;
            continue;
        }
        feedback.acked++;
        feedback.lost += datagram->lost;
        feedback.rtt_ns = now_ns - datagram->sent_ns;
    }
    net.in_flight -= feedback.acked;
    return feedback;
}

/* Sends as fast as congestion control allows. */
static outcome_t run_for(uint64_t duration_ns)
{
    double acked = 0;
    double lost = 0;
    double queued = 0;
    uint64_t ticks = duration_ns / TICK_NS;

    for (uint64_t tick = 0; tick < ticks; tick++, now_ns += TICK_NS) {
        rmc_feedback_t feedback = collect_acks();
        if (feedback.acked > 0)
            rmc_congestion_on_ack(&congestion, &feedback);
        acked += feedback.acked;
        lost += feedback.lost;
        queued += (double)queue_length();

        for (; net.competitor_in_flight < net.competitor_window; net.competitor_in_flight++)
            transmit(true);
        for (; net.in_flight < window() && net.paced_ns < now_ns + TICK_NS; net.in_flight++) {
            net.paced_ns = rmc_max(net.paced_ns, now_ns) + rmc_congestion_pacing_ns(&congestion);
            transmit(false);
        }
    }
    return (outcome_t){.share = (acked - lost) * SERVICE_NS / (double)duration_ns,
                       .loss = lost / acked,
                       .queue = queued / (double)ticks};
}

/* Gives congestion control time to adapt, and then measures. */
static outcome_t steady_state(void)
{
    run_for(3 * RMC_SECOND);
    return run_for(2 * RMC_SECOND);
}

static void build_link(uint32_t buffer, uint32_t loss_percent)
{
    net.rtt_ns = LINK_RTT_NS;
    net.buffer = buffer;
    net.loss_percent = loss_percent;
}

#define EXPECT(outcome, condition)                                                                 \
    cr_assert(condition, "share %.3f, loss %.3f, queue %.1f, random loss %.3f", (outcome).share,   \
              (outcome).loss, (outcome).queue, congestion.random_loss)

Test(bottleneck, slow_start_ends_without_loss_when_the_rate_stops_rising)
{
    build_link(2000, 0);
    outcome_t start = run_for(RMC_SECOND);
    EXPECT(start, start.loss == 0 && congestion.state == RMC_CONGESTION_PLATEAU);
}

Test(bottleneck, flow_alone_fills_the_link_and_keeps_a_short_queue)
{
    build_link(10000, 0);
    outcome_t alone = steady_state();
    /* 48 datagrams, and a quarter of what the link holds. */
    EXPECT(alone, alone.share > 0.99 && alone.loss == 0 && alone.queue > 65 && alone.queue < 80);
}

Test(bottleneck, flow_keeps_half_of_its_rate_beside_another)
{
    build_link(10000, 0);
    steady_state();
    net.competitor_window = 400;
    outcome_t beside = steady_state();
    EXPECT(beside, beside.share > 0.5 && beside.share < 0.6);

    net.competitor_window = 0;
    outcome_t alone = steady_state();
    EXPECT(alone, alone.share > 0.99 && alone.queue < 80);
}

Test(bottleneck, short_buffer_is_filled_with_little_loss)
{
    build_link(60, 0);
    outcome_t outcome = steady_state();
    EXPECT(outcome, outcome.share > 0.95 && outcome.loss > 0 && outcome.loss < 0.01);
}

Test(bottleneck, overflow_of_a_buffer_too_short_to_show_delay_is_not_taken_for_random_loss)
{
    build_link(8, 0);
    outcome_t outcome = steady_state();
    EXPECT(outcome, outcome.share > 0.75 && outcome.loss < 0.05 && congestion.random_loss == 0);
}

Test(bottleneck, random_loss_is_learnt_and_ignored)
{
    build_link(10000, 10);
    outcome_t noisy = steady_state();
    EXPECT(noisy, noisy.share > 0.9);
    EXPECT(noisy, congestion.random_loss > 0.05 && congestion.random_loss < 0.15);
}

Test(bottleneck, random_loss_is_forgotten_when_the_link_improves)
{
    build_link(10000, 10);
    steady_state();
    cr_assert_gt(congestion.random_loss, 0.05);
    net.loss_percent = 0;
    outcome_t clean = steady_state();
    EXPECT(clean, congestion.random_loss < 0.001);
}
