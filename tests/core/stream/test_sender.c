/* The sender, with acknowledgements made by hand. */
#include "sender_fixture.h"

#define PROBES 40U

TestSuite(sender, .init = set_up, .fini = tear_down);
TestSuite(sender_repair, .init = set_up, .fini = tear_down);
TestSuite(sender_pull, .init = set_up, .fini = tear_down);
TestSuite(sender_probe, .init = set_up_unreliable, .fini = tear_down);
TestSuite(sender_congestion, .init = set_up_unreliable, .fini = tear_down);

static void probe_first_path(void)
{
    for (unsigned i = 0; i < PROBES; i++)
        rmc_sender_probe(&sender, &paths[0], now_ns);
}

Test(sender, batches_are_consecutive_in_bytes_and_numbers)
{
    params.datagrams = 4;
    params.tail = 6 * PAYLOAD + 1;
    rmc_batch_t first = next_batch();
    rmc_batch_t second = next_batch();
    cr_assert(first.start == 0 && first.end == 4 * PAYLOAD && first.datagrams == 4);
    cr_assert(second.start == first.end && second.end == params.tail && second.datagrams == 3);
    cr_assert(second.number == first.number + 4 && first.to == NULL && second.to == NULL);
    cr_assert(!has_batch() && retry_ns == RMC_NEVER);
}

Test(sender, slowest_path_sets_the_window)
{
    cr_assert_eq(send_up_to(100), WINDOW);
    acknowledge_all(&paths[0]);
    cr_assert_eq(send_up_to(100), 0);
    cr_assert(!rmc_path_is_behind(&sender, &paths[0]) && rmc_path_is_behind(&sender, &paths[1]));
    acknowledge_all(&paths[1]);
    cr_assert_eq(send_up_to(100), WINDOW);
}

Test(sender, nothing_is_sent_beyond_the_space_of_a_receiver)
{
    paths[1].max_position = PAYLOAD + 8;
    params.tail = 10 * PAYLOAD;
    cr_assert_not(next_batch().flags & RMC_DATA_ACK_NOW);
    rmc_batch_t last = next_batch();
    cr_assert(last.end == PAYLOAD + 8 && (last.flags & RMC_DATA_ACK_NOW));
    cr_assert_not(has_batch());
}

Test(sender, credit_shrinks_after_100_ms_without_data)
{
    give_credit(WINDOW, IDLE_WINDOW);
    send_up_to(1);
    now_ns += 100 * RMC_MS;
    cr_assert_eq(send_up_to(IDLE_WINDOW), IDLE_WINDOW);
    acknowledge(sender.number);
    give_credit(WINDOW, IDLE_WINDOW);
    now_ns += 101 * RMC_MS;
    cr_assert_eq(send_up_to(100), IDLE_WINDOW);
}

Test(sender, credit_of_zero_still_allows_one_datagram)
{
    give_credit(0, 0);
    cr_assert_eq(send_up_to(100), 1);
}

Test(sender, nearly_full_window_waits_for_a_worthwhile_batch)
{
    params.datagrams = WINDOW;
    send_up_to(100);
    acknowledge(sender.number - WINDOW + 7);
    cr_assert_eq(send_up_to(100), 0);
    acknowledge(sender.number - WINDOW + 8);
    cr_assert_eq(send_up_to(100), 8);
}

Test(sender, short_batch_waits_while_more_is_coming)
{
    params.more_coming = true;
    params.tail = PAYLOAD + 8;
    cr_assert_eq(next_batch().flags, RMC_DATA_BULK);
    cr_assert_not(has_batch());
    params.more_coming = false;
    cr_assert_eq(next_batch().flags, 0);
}

Test(sender, ack_is_requested_four_times_in_a_window)
{
    params.tail = 100 * PAYLOAD;
    for (unsigned i = 1; i <= WINDOW; i++)
        cr_assert_eq(next_batch().flags, RMC_DATA_BULK | (i % 8 == 0 ? RMC_DATA_ACK_NOW : 0));
}

Test(sender, urgent_tail_requests_an_ack_and_unhurried_tail_does_not)
{
    params.urgent = true;
    params.tail = 2 * PAYLOAD;
    cr_assert_eq(next_batch().flags, RMC_DATA_BULK);
    cr_assert_eq(next_batch().flags, RMC_DATA_ACK_NOW);
    params.urgent = false;
    params.unhurried = true;
    params.tail += PAYLOAD;
    cr_assert_eq(next_batch().flags, RMC_DATA_BULK);
}

Test(sender, lost_probes_before_data_use_no_window)
{
    probe_first_path();
    cr_assert_eq(send_up_to(100), WINDOW);
}

Test(sender, probes_between_data_use_no_window_on_any_path)
{
    for (unsigned i = 0; i < WINDOW - 1; i++) {
        cr_assert_eq(send_up_to(1), 1);
        probe_first_path();
    }
    cr_assert_eq(send_up_to(100), 1);
}

Test(sender, an_acknowledgement_frees_the_window_of_data_alone)
{
    cr_assert_eq(send_up_to(6), 6);
    uint32_t last_before_probes = sender.number;
    probe_first_path();
    cr_assert_eq(send_up_to(100), WINDOW - 6);

    acknowledge(last_before_probes - 2);
    cr_assert_eq(send_up_to(100), 4);
    acknowledge(last_before_probes + PROBES / 2);
    cr_assert_eq(send_up_to(100), 2);
    acknowledge(last_before_probes + PROBES + 3);
    cr_assert_eq(send_up_to(100), 3);
}

Test(sender, stale_ack_changes_neither_credit_nor_repairs)
{
    send_up_to(10);
    acknowledge(sender.number);
    rmc_ack_t stale = ack_of(sender.number - 5, 0);
    stale.window = 1;
    stale.gaps[stale.gap_count++].length = PAYLOAD;
    deliver(&paths[0], &stale);
    cr_assert_not(has_batch());
    cr_assert_eq(send_up_to(100), WINDOW);
}

Test(sender, ack_of_what_was_never_sent_is_ignored)
{
    send_up_to(100);
    rmc_ack_t forged = ack_of(sender.number + 1, sender.sent + 1);
    deliver_to_both(&forged);
    report_gap(&paths[0], sender.number + 1, 0, PAYLOAD);
    cr_assert(paths[0].received == 0 && sender.sent == WINDOW * PAYLOAD);
    cr_assert_eq(send_up_to(100), 0);
    acknowledge(sender.number);
    cr_assert_not(next_batch().flags & RMC_DATA_REPAIR);
}

Test(sender, new_path_stops_the_stream_until_its_first_ack)
{
    send_up_to(5);
    add_path(&paths[2], sender.sent);
    cr_assert_eq(send_up_to(100), 0);
    deliver(&paths[2], &(rmc_ack_t){.window = 3, .window_after_idle = 3});
    cr_assert_eq(send_up_to(100), 3);
}

Test(sender, removed_path_no_longer_limits_the_window)
{
    send_up_to(100);
    acknowledge_all(&paths[0]);
    rmc_sender_remove(&sender, &paths[1]);
    cr_assert_eq(send_up_to(100), WINDOW);
}

Test(sender, bytes_that_only_removed_paths_needed_are_skipped)
{
    add_path(&paths[2], 50 * PAYLOAD);
    deliver(&paths[2], &(rmc_ack_t){.window = WINDOW, .window_after_idle = WINDOW});
    params.tail = 60 * PAYLOAD;
    rmc_sender_remove(&sender, &paths[0]);
    cr_assert_eq(next_batch().start, 0);
    rmc_sender_remove(&sender, &paths[1]);
    cr_assert_eq(next_batch().start, 50 * PAYLOAD);
}

Test(sender_repair, goes_before_new_bytes_and_to_its_requester_alone)
{
    send_up_to(10);
    params.tail += PAYLOAD;
    report_gap(&paths[1], sender.number, 2 * PAYLOAD, PAYLOAD);
    expect_repair(2 * PAYLOAD, 3 * PAYLOAD, &paths[1]);
    cr_assert_eq(next_batch().start, 10 * PAYLOAD);
}

Test(sender_repair, is_shared_once_a_second_receiver_requests_it)
{
    send_up_to(10);
    report_gap(&paths[0], sender.number, PAYLOAD, 2 * PAYLOAD);
    report_gap(&paths[1], sender.number, 2 * PAYLOAD, PAYLOAD);
    expect_repair(PAYLOAD, 2 * PAYLOAD, &paths[0]);
    expect_repair(2 * PAYLOAD, 3 * PAYLOAD, NULL);
    cr_assert_not(has_batch());
}

Test(sender_repair, is_repeated_only_for_an_ack_of_its_number_or_later)
{
    send_up_to(10);
    report_gap(&paths[0], sender.number, 0, PAYLOAD);
    rmc_batch_t repair = next_batch();
    cr_assert(repair.flags & RMC_DATA_ACK_NOW);
    report_gap(&paths[0], repair.number - 1, 0, PAYLOAD);
    cr_assert_not(has_batch());
    report_gap(&paths[0], rmc_sender_probe(&sender, &paths[0], now_ns).number, 0, PAYLOAD);
    expect_repair(0, PAYLOAD, &paths[0]);
}

Test(sender_repair, uses_no_window_of_other_paths)
{
    send_up_to(10);
    report_gap(&paths[0], sender.number, 0, 5 * PAYLOAD);
    cr_assert_eq(send_up_to(0), 5);
    cr_assert_eq(send_up_to(100), WINDOW - 10);
}

Test(sender_repair, covers_only_bytes_that_were_sent_and_not_acknowledged)
{
    send_up_to(3);
    rmc_ack_t ack = ack_of(sender.number, 2 * PAYLOAD);
    deliver(&paths[0], &ack);
    report_gap(&paths[0], sender.number, 0, UINT32_MAX);
    expect_repair(2 * PAYLOAD, 3 * PAYLOAD, &paths[0]);
    cr_assert_not(has_batch());
}

Test(sender_repair, is_dropped_once_every_receiver_has_the_bytes)
{
    send_up_to(10);
    report_gap(&paths[0], sender.number, 0, PAYLOAD);
    acknowledge_all(&paths[0]);
    acknowledge_all(&paths[1]);
    cr_assert_not(has_batch());
}

Test(sender_repair, is_dropped_when_its_only_requester_leaves)
{
    send_up_to(10);
    report_gap(&paths[0], sender.number, 0, 2 * PAYLOAD);
    report_gap(&paths[1], sender.number, 0, PAYLOAD);
    rmc_sender_remove(&sender, &paths[0]);
    expect_repair(0, PAYLOAD, NULL);
    cr_assert_not(has_batch());
}

static void allow_pulls(uint64_t tail)
{
    params.tail = tail;
    params.pull_least = 4 * PAYLOAD;
    params.pull_most = 10 * PAYLOAD;
}

Test(sender_pull, long_range_is_announced_in_one_datagram_and_a_short_rest_is_sent)
{
    allow_pulls(13 * PAYLOAD);
    rmc_batch_t pull = next_batch();
    cr_assert((pull.flags & RMC_DATA_PULL) && pull.datagrams == 1 && pull.end == 10 * PAYLOAD);
    rmc_batch_t rest = next_batch();
    cr_assert(!(rest.flags & RMC_DATA_PULL) && rest.end == 11 * PAYLOAD);
}

Test(sender_pull, range_waits_to_be_full_while_more_is_coming)
{
    allow_pulls(2 * PAYLOAD);
    params.more_coming = true;
    cr_assert_not(has_batch());
    params.tail = 10 * PAYLOAD;
    cr_assert(next_batch().flags & RMC_DATA_PULL);
}

Test(sender_pull, range_ends_with_the_space_of_a_receiver)
{
    allow_pulls(100 * PAYLOAD);
    paths[0].max_position = 5 * PAYLOAD;
    rmc_batch_t pull = next_batch();
    cr_assert((pull.flags & RMC_DATA_PULL) && pull.end == 5 * PAYLOAD);
}

Test(sender_pull, failed_read_is_repaired_in_datagrams)
{
    allow_pulls(10 * PAYLOAD);
    report_gap(&paths[0], next_batch().number, 0, 10 * PAYLOAD);
    rmc_batch_t repair = next_batch();
    cr_assert(!(repair.flags & RMC_DATA_PULL) && repair.end == PAYLOAD);
}

static uint64_t probe_wait_ns(void)
{
    return paths[0].probe_due_ns - now_ns;
}

Test(sender_probe, has_no_bytes_and_says_how_far_the_sender_has_sent)
{
    send_up_to(3);
    uint32_t last = sender.number;
    rmc_batch_t probe = rmc_sender_probe(&sender, &paths[1], now_ns);
    cr_assert(probe.start == 3 * PAYLOAD && probe.end == probe.start && probe.number == last + 1);
    cr_assert(probe.flags == RMC_DATA_ACK_NOW && probe.to == &paths[1]);
}

Test(sender_probe, is_due_after_two_round_trips_and_the_ack_delay)
{
    send_up_to(1);
    cr_assert_eq(probe_wait_ns(), 200 * RMC_US);
    paths[0].rtt.smoothed_ns = RMC_MS;
    send_up_to(1);
    cr_assert_eq(probe_wait_ns(), 2100 * RMC_US);
    params.unhurried = true;
    send_up_to(1);
    cr_assert_eq(probe_wait_ns(), 3 * RMC_MS);
    sender.reliable = true;
    send_up_to(1);
    cr_assert_eq(probe_wait_ns(), 10 * RMC_MS);
}

/* The receiver acknowledges at once, `delay_us` after the datagram reached its host. */
static void acknowledge_late(uint64_t rtt_ns, uint32_t delay_us)
{
    rmc_ack_t ack = ack_of(sender.number, sender.sent);
    ack.delay_us = delay_us;
    now_ns += rtt_ns + delay_us * RMC_US;
    deliver_to_both(&ack);
}

Test(sender_probe, allows_for_a_late_receiver_whose_delay_is_not_in_the_round_trip)
{
    params.urgent = true;
    for (int i = 0; i < 50; i++) {
        send_up_to(1);
        acknowledge_late(RMC_MS, 5000);
    }
    cr_assert_eq(paths[0].rtt.smoothed_ns, RMC_MS);
    send_up_to(1);
    cr_assert_float_eq((double)probe_wait_ns(), (2 + 3 * 5) * RMC_MS, RMC_US);
}

Test(sender_probe, backs_off_by_half_from_the_third_up_to_250_ms)
{
    static const uint64_t waits_us[] = {200, 200, 300, 450, 675};

    for (size_t i = 0; i < RMC_COUNT(waits_us); i++) {
        rmc_sender_probe(&sender, &paths[0], now_ns);
        cr_assert_eq(probe_wait_ns(), waits_us[i] * RMC_US);
    }
    probe_first_path();
    cr_assert_eq(probe_wait_ns(), 250 * RMC_MS);
}

Test(sender_probe, backs_off_half_as_fast_for_a_second_after_a_loss)
{
    static const uint64_t waits_us[] = {200, 200, 200, 200, 200, 300, 300, 450};

    send_up_to(2);
    report_gap(&paths[0], sender.number, 0, PAYLOAD);
    deliver(&paths[0], &(rmc_ack_t){.echoes = true, .number = sender.number, .gap_bytes = PAYLOAD});
    for (size_t i = 0; i < RMC_COUNT(waits_us); i++) {
        rmc_sender_probe(&sender, &paths[0], now_ns);
        cr_assert_eq(probe_wait_ns(), waits_us[i] * RMC_US);
    }
    now_ns += RMC_SECOND;
    rmc_sender_probe(&sender, &paths[0], now_ns);
    cr_assert_gt(probe_wait_ns(), 3 * RMC_MS);
}

Test(sender_probe, backoff_does_not_multiply_a_long_round_trip)
{
    paths[0].rtt.smoothed_ns = 50 * RMC_MS;
    for (int i = 0; i < 5; i++)
        rmc_sender_probe(&sender, &paths[0], now_ns);
    cr_assert(probe_wait_ns() > 100 * RMC_MS && probe_wait_ns() < 105 * RMC_MS);
}

Test(sender_probe, backoff_ends_when_the_receiver_makes_progress)
{
    send_up_to(1);
    probe_first_path();
    acknowledge_all(&paths[0]);
    rmc_sender_probe(&sender, &paths[0], now_ns);
    cr_assert_eq(probe_wait_ns(), 200 * RMC_US);
}

Test(sender_probe, rounds_in_which_only_probes_arrive_are_counted)
{
    for (unsigned round = 1; round <= 3; round++) {
        send_up_to(1);
        acknowledge(rmc_sender_probe(&sender, &paths[0], now_ns).number);
        acknowledge(rmc_sender_probe(&sender, &paths[0], now_ns).number);
        cr_assert_eq(paths[0].probe_only_rounds, round);
    }
    send_up_to(1);
    rmc_ack_t ack = ack_of(sender.number, 0);
    ack.arrivals = 1;
    deliver(&paths[0], &ack);
    cr_assert_eq(paths[0].probe_only_rounds, 0);
}

Test(sender_congestion, smallest_congestion_window_limits_all_paths)
{
    give_credit(1000, 1000);
    paths[0].congestion.window = 100;
    cr_assert_eq(send_up_to(1000), 32);
}

Test(sender_congestion, new_bytes_are_not_limited_on_a_path_that_only_repairs)
{
    give_credit(1000, 1000);
    paths[0].congestion.window = 100;
    paths[1].congestion.repairs_only = true;
    cr_assert_eq(send_up_to(1000), 100);

    rmc_ack_t ack = ack_of(sender.number, 0);
    ack.window = 1000;
    ack.gaps[ack.gap_count++].length = 100 * PAYLOAD;
    deliver(&paths[1], &ack);
    cr_assert_eq(send_up_to(0), 32);
}

Test(sender_congestion, at_most_1280_kib_is_in_flight_on_a_short_path)
{
    give_credit(5000, 5000);
    paths[0].congestion.window = paths[1].congestion.window = 5000;
    cr_assert_eq(send_up_to(5000), 1280 * RMC_KIB / PAYLOAD);
}

Test(sender_congestion, datagrams_are_paced_in_bursts_of_half_a_millisecond)
{
    /* In slow start, 32 datagrams are spread over two fifths of this: 100 µs each. */
    paths[1].congestion.rtt_ns = 8 * RMC_MS;
    params.datagrams = WINDOW;
    params.tail = WINDOW * PAYLOAD;
    uint64_t start_ns = now_ns;

    cr_assert_eq(next_batch().datagrams, 5);
    cr_assert_eq(next_batch().datagrams, 5);
    while (sender.sent < params.tail) {
        cr_assert(!has_batch() && retry_ns > now_ns && retry_ns != RMC_NEVER);
        now_ns = retry_ns;
        next_batch();
    }
    /* The last batch follows 30 datagrams, less half a burst. */
    cr_assert_eq(now_ns - start_ns, 2750 * RMC_US);
}

/* The receiver acknowledges a datagram, and reports that `gap_bytes` have ever gone missing. */
static uint32_t loss_seen_by(rmc_path_t *path, uint64_t received, uint32_t gap_bytes)
{
    rmc_ack_t ack = ack_of(path->acked_number + 1, received);
    ack.gap_bytes = gap_bytes;
    deliver(path, &ack);
    return path->congestion.loss_interval.lost;
}

Test(sender_congestion, each_missing_datagram_counts_as_lost_once)
{
    send_up_to(10);
    cr_assert_eq(loss_seen_by(&paths[0], 0, 0), 0);
    cr_assert_eq(loss_seen_by(&paths[0], 0, 2 * PAYLOAD), 2);
    cr_assert_eq(loss_seen_by(&paths[0], 0, 2 * PAYLOAD), 2);
    cr_assert_eq(loss_seen_by(&paths[0], 0, 3 * PAYLOAD), 3);
}

Test(sender_congestion, bytes_sent_before_a_path_joined_do_not_count_as_lost)
{
    send_up_to(10);
    add_path(&paths[2], 0);
    acknowledge_all(&paths[0]);
    rmc_ack_t first = ack_of(sender.number, 0);
    deliver(&paths[2], &first);
    send_up_to(5);
    cr_assert_eq(loss_seen_by(&paths[2], 0, 10 * PAYLOAD), 0);
    cr_assert_eq(loss_seen_by(&paths[2], 10 * PAYLOAD, 11 * PAYLOAD), 1);
}

Test(sender, a_probe_to_a_path_that_is_served_apart_lies_within_its_space)
{
    paths[1].unawaited = true;
    paths[1].max_position = PAYLOAD;
    cr_assert_eq(send_up_to(1), 1);
    acknowledge_all(&paths[0]);
    send_up_to(3);

    cr_assert(rmc_path_is_apart(&paths[1]) && sender.sent > PAYLOAD);
    cr_assert_eq(rmc_sender_probe(&sender, &paths[1], now_ns).start, PAYLOAD);
}
