/* The sender, when one path keeps the other waiting. */
#include "sender_fixture.h"

#include "core/stream/timing.h"

static rmc_path_t *const prompt = &paths[0], *const slow = &paths[1];

TestSuite(sender_apart, .init = set_up, .fini = tear_down);

/* The slow path has a window in flight, and the prompt path waits for more. */
static void start_waiting(void)
{
    cr_assert_eq(send_up_to(WINDOW), WINDOW);
    acknowledge_all(prompt);
    cr_assert_eq(send_up_to(WINDOW), 0);
}

/* The slow path then lacks two windows, and was sent only the first. Returns the number of the last
 * datagram that it was sent. */
static uint32_t set_apart(void)
{
    start_waiting();
    uint32_t number = sender.number;
    now_ns += RMC_PATH_PATIENCE_NS;
    cr_assert_eq(send_up_to(WINDOW), WINDOW);
    cr_assert(rmc_path_is_apart(slow) && !rmc_path_is_apart(prompt));
    acknowledge_all(prompt);
    return number;
}

static void acknowledge_windows(uint32_t number, unsigned windows)
{
    rmc_ack_t ack = ack_of(number, PAYLOAD * WINDOW * windows);
    deliver(slow, &ack);
}

Test(sender_apart, path_is_waited_for_until_the_patience_ends)
{
    start_waiting();
    cr_assert_eq(retry_ns, now_ns + RMC_PATH_PATIENCE_NS);
    now_ns = retry_ns - 1;
    cr_assert(!has_batch() && !rmc_path_is_apart(slow));
    now_ns++;
    rmc_batch_t batch = next_batch();
    cr_assert(rmc_batch_goes_to(&batch, prompt) && !rmc_batch_goes_to(&batch, slow));
}

Test(sender_apart, short_waits_add_up)
{
    start_waiting();
    now_ns += RMC_PATH_PATIENCE_NS * 3 / 4;
    acknowledge_all(slow);
    cr_assert_eq(send_up_to(2 * WINDOW), WINDOW);
    acknowledge_all(prompt);
    cr_assert_not(has_batch());
    cr_assert_eq(retry_ns, now_ns + RMC_PATH_PATIENCE_NS / 4);
}

Test(sender_apart, waits_are_forgotten_once_all_has_been_sent)
{
    start_waiting();
    now_ns += RMC_PATH_PATIENCE_NS * 3 / 4;
    acknowledge_all(slow);
    cr_assert_eq(send_up_to(WINDOW), WINDOW);
    acknowledge_all(prompt);
    cr_assert_eq(send_up_to(WINDOW), 0);
    cr_assert_eq(retry_ns, now_ns + RMC_PATH_PATIENCE_NS);
}

Test(sender_apart, no_path_is_set_apart_while_all_are_slow)
{
    cr_assert_eq(send_up_to(2 * WINDOW), WINDOW);
    now_ns += RMC_SECOND;
    cr_assert_not(has_batch());
    cr_assert(!rmc_path_is_apart(slow) && !rmc_path_is_apart(prompt));
}

Test(sender_apart, silent_path_limits_no_other)
{
    set_apart();
    for (unsigned i = 0; i < 10; i++)
        rmc_sender_probe(&sender, slow, now_ns);
    for (unsigned round = 0; round < 10; round++) {
        now_ns += RMC_PAUSE_INTERVAL_NS / 2;
        cr_assert_eq(send_up_to(WINDOW), WINDOW);
        acknowledge_all(prompt);
    }
}

Test(sender_apart, path_gets_what_it_missed_once_and_then_shares_again)
{
    acknowledge_windows(set_apart(), 1);
    for (uint64_t i = WINDOW; i < UINT64_C(2) * WINDOW; i++)
        expect_repair(i * PAYLOAD, (i + 1) * PAYLOAD, slow);
    cr_assert(!has_batch() && rmc_path_is_apart(slow));

    acknowledge_all(slow);
    params.tail += PAYLOAD;
    rmc_batch_t batch = next_batch();
    cr_assert(rmc_batch_goes_to(&batch, slow) && rmc_batch_goes_to(&batch, prompt));
}

Test(sender_apart, bytes_that_the_path_got_by_multicast_are_not_sent_again)
{
    acknowledge_windows(set_apart(), 2);
    cr_assert(!has_batch() && !rmc_path_is_apart(slow));
}

Test(sender_apart, path_with_no_space_stays_apart)
{
    acknowledge_windows(set_apart(), 2);
    slow->max_position = sender.sent;
    cr_assert_eq(send_up_to(WINDOW), WINDOW);
    cr_assert(rmc_path_is_apart(slow));
}

Test(sender_apart, path_with_a_full_window_shares_again_once_it_is_level_with_the_others)
{
    acknowledge_windows(set_apart(), 1);
    cr_assert_eq(send_up_to(0), WINDOW);
    uint32_t first_repair = slow->acked_number + 1;
    cr_assert_eq(send_up_to(1), 1);
    cr_assert(rmc_path_is_apart(slow));

    acknowledge_windows(first_repair, 2);
    send_up_to(0);
    cr_assert_not(rmc_path_is_apart(slow));
}

Test(sender_apart, busy_transmission_pauses_once_in_an_interval_for_a_path_that_answers)
{
    set_apart();
    now_ns += RMC_PAUSE_INTERVAL_NS;
    cr_assert_eq(send_up_to(WINDOW), 0);
    cr_assert_eq(retry_ns, now_ns + RMC_PATH_PATIENCE_NS);
    now_ns = retry_ns;
    cr_assert_eq(send_up_to(WINDOW), WINDOW);
    acknowledge_all(prompt);
    now_ns += RMC_PAUSE_INTERVAL_NS / 2;
    cr_assert_eq(send_up_to(WINDOW), WINDOW);
}

Test(sender_apart, stream_goes_on_when_only_a_path_that_is_apart_is_left)
{
    uint32_t number = set_apart();
    rmc_sender_remove(&sender, prompt);
    params.tail += PAYLOAD;
    acknowledge_windows(number, 2);
    rmc_batch_t batch = next_batch();
    cr_assert(batch.end == params.tail && rmc_batch_goes_to(&batch, slow));
}
