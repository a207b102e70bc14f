/* A completion says success only for a message that was consumed. */
#include "fixture.h"
#include "plain.h"

/* The link is reset while the receiver has the log mapped. Its old session goes on to hold messages
 * 1 to 3, which its new session covers too. */
static sim_t *hold_in_two_sessions(plain_t **sender, plain_t **receiver)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 1});

    *sender = plain_start(sim, 0, 0, RMC_XMIT, NULL);
    *receiver = plain_start(sim, 0, 1, RMC_RECV, NULL);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq(plain_send(*sender, PLAIN_TAG, 8), 0);
    plain_reset_link(*sender, 1);
    /* The unread message holds the sender's new join back for a second. */
    sim_run_for(sim, 1100 * RMC_MS);
    for (unsigned i = 0; i < 3; i++)
        cr_assert_eq(plain_send(*sender, PLAIN_TAG, 8), 0);
    cr_assert_eq(plain_subscribe(*receiver, PLAIN_TAG, RMC_ONCE), 0);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq((*receiver)->messages, 1);
    cr_assert_eq((*sender)->successes, 0);
    return sim;
}

Test(completions, a_message_held_from_before_a_reset_succeeds_once_it_is_consumed)
{
    plain_t *sender, *receiver;
    sim_t *sim = hold_in_two_sessions(&sender, &receiver);

    for (unsigned consumed = 1; consumed <= 3; consumed++) {
        cr_assert_eq(plain_subscribe(receiver, PLAIN_TAG, RMC_ONCE), 0);
        sim_run_for(sim, 500 * RMC_MS);
        cr_assert_eq(sender->successes, consumed);
    }
    plain_end(sim);
}

Test(completions, a_message_held_from_before_a_reset_fails_if_the_receiver_closes)
{
    plain_t *sender, *receiver;
    sim_t *sim = hold_in_two_sessions(&sender, &receiver);

    plain_close(receiver);
    sim_run_for(sim, 500 * RMC_MS);
    cr_assert_eq(sender->successes, 0);
    cr_assert_eq(sender->failures, 4);
    plain_end(sim);
}

static uint64_t lose_data(const sim_packet_t *packet, void *arg)
{
    (void)arg;
    return fixture_inspect(packet).is_data ? RMC_NEVER : 0;
}

/* The link is reset before the message has arrived, and the receiver's next session starts after
 * it. Returns whether the sender made that many allocations. */
static bool return_after_a_late_start(unsigned failing_allocation)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 2});
    plain_t *sender = plain_start(sim, 0, 0, RMC_XMIT, NULL);
    plain_t *receiver = plain_start(sim, 1, 1, RMC_RECV, NULL);

    cr_assert_eq(plain_subscribe(receiver, PLAIN_TAG, 0), 0);
    sim_run_for(sim, 50 * RMC_MS);
    sim->script = lose_data;
    cr_assert_eq(plain_send(sender, PLAIN_TAG, 8), 0);
    sim_run_for(sim, 50 * RMC_MS);
    cr_assert_eq(sender->failures, 0);

    sim->script = NULL;
    sender->process->fail_countdown = failing_allocation;
    plain_reset_link(sender, 1);
    sim_run_for(sim, 30 * RMC_SECOND);
    cr_assert_eq(receiver->messages, 0);
    cr_assert_eq(sender->failures, 1, "allocation %u", failing_allocation);

    bool failed = sender->process->starved;
    plain_end(sim);
    return failed;
}

Test(completions, a_receiver_that_returns_does_not_confirm_what_came_before_its_start)
{
    unsigned number = 1;
    while (return_after_a_late_start(number))
        number++;
    cr_assert_gt(number, 5);
}

/* Returns whether the expected rank's open failed. */
static bool open_expected_rank_short_of_memory(unsigned failing_allocation)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 1});
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;

    opts.expect = (const uint32_t[]){2};
    opts.expect_count = 1;
    plain_t *sender = plain_start(sim, 0, 0, RMC_XMIT, &opts);
    plain_t *receiver = plain_start(sim, 0, 1, RMC_RECV, NULL);
    plain_t *expected = plain_start(sim, 0, 2, RMC_XMIT, NULL);
    const char *name = rmc_channel_name(sender->channel);
    cr_assert_eq(plain_subscribe(receiver, PLAIN_TAG, 0), 0);
    plain_close(expected);
    sim_run_for(sim, 100 * RMC_MS);

    sim_enter(expected->process);
    expected->process->fail_countdown = failing_allocation;
    int rc = rmc_channel_open(expected->process->node, name, RMC_BIDIR, NULL, &expected->channel);
    expected->process->fail_countdown = 0;
    sim_leave(expected->process);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq(plain_send(sender, PLAIN_TAG, 8), 0);
    sim_run_for(sim, 500 * RMC_MS);
    cr_assert(rc == 0 || sender->successes == 0, "allocation %u", failing_allocation);
    plain_end(sim);
    return rc != 0;
}

Test(completions, an_open_that_fails_does_not_count_as_the_expected_rank_having_come)
{
    unsigned failures = 0;

    for (unsigned allocation = 1; allocation <= 16; allocation++)
        failures += open_expected_rank_short_of_memory(allocation);
    cr_assert_geq(failures, 4);
}
