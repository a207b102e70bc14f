/* Nothing is missed, whoever starts first. */
#include "faults/suite.h"

FAULTS_SUITE(start);

static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

/* Rank 0 sends as soon as it has two receivers, and leaves. Each node is started either together
 * with the one before, or once that is ready. */
static void run_every_order(const int hosts[3])
{
    for (size_t run = 0; run < 2 * sizeof orders / sizeof *orders; run++) {
        actor_t *actors[3] = {0};
        for (size_t i = 0; i < 3; i++) {
            int rank = orders[run / 2][i];
            actors[rank] = rank == 0
                               ? SENDER(hosts[0], 0, .receivers = 2, .quota = 50, .leaves = true)
                               : RECEIVER(hosts[rank], rank);
            AWAIT(run % 2 == 0 || i == 2 || actors[rank]->ready_ns != 0);
        }
        CHECK_EQ(actor_join(actors[0]), 0);
        for (int rank = 1; rank <= 2; rank++) {
            actor_await_all(actors[rank], actors[0]);
            CHECK_EQ(actor_quit(actors[rank]), 0);
        }
    }
}

Test(start, every_order_on_one_host)
{
    fixture_open(1, "");
    run_every_order((int[]){1, 1, 1});
}

Test(start, every_order_on_three_hosts)
{
    fixture_open(3, "");
    run_every_order((int[]){1, 2, 3});
}

Test(start, every_order_with_two_receivers_on_a_host_and_loss)
{
    rmc_lab_set_loss(fixture_open(2, ""), 100);
    run_every_order((int[]){1, 2, 2});
}

Test(start, every_order_with_two_receivers_on_a_host_and_no_multicast)
{
    rmc_lab_set_loss(fixture_open(2, "\"udp\": {\"multicast\": \"off\"}"), 100);
    run_every_order((int[]){1, 2, 2});
}

Test(start, a_ready_receiver_gets_all_from_a_sender_that_does_not_wait)
{
    fixture_open(2, "");
    actor_t *local = RECEIVER(1, 1);
    actor_t *remote = RECEIVER(2, 2);
    AWAIT(local->ready_ns != 0 && remote->ready_ns != 0);

    actor_t *sender = SENDER(1, 0, .quota = 50, .leaves = true);
    CHECK_EQ(actor_join(sender), 0);
    actor_await_all(local, sender);
    actor_await_all(remote, sender);
}

Test(start, a_log_is_kept_for_expected_ranks)
{
    fixture_open(2, "\"channels\": {\"" ACTOR_CHANNEL "\": {\"expect\": [1, 2]}}");
    actor_t *sender = SENDER(1, 0, .quota = 50);
    AWAIT(sender->sent == 50 && sender->ready_ns != 0);

    actor_await_all(RECEIVER(1, 1), sender);
    actor_await_all(RECEIVER(2, 2), sender);
    CHECK_EQ(actor_quit(sender), 0);
}

/* All start at once, and each sends to all the others. */
static void run_crowd(int hosts, uint32_t count)
{
    actor_t *actors[RANKS];

    for (uint32_t rank = 0; rank < count; rank++)
        actors[rank] = START(.host = 1 + (int)rank % hosts, .rank = rank, .direction = RMC_BIDIR,
                             .receivers = count - 1, .quota = 10, .nap_ms = 50);
    for (uint32_t to = 0; to < count; to++) {
        for (uint32_t from = 0; from < count; from++) {
            if (from != to)
                actor_await_all(actors[to], actors[from]);
        }
    }
    for (uint32_t rank = 0; rank < count; rank++) {
        CHECK_EQ(actor_count(actors[rank], RMC_EVENT_JOINED), count - 1);
        CHECK_EQ(actor_count(actors[rank], RMC_EVENT_FAILED), 0);
    }
    for (uint32_t rank = 0; rank < count; rank++)
        actors[rank]->quit = true;
    for (uint32_t rank = 0; rank < count; rank++)
        CHECK_EQ(actor_join(actors[rank]), 0);
}

Test(start, a_crowd_at_once_on_one_host)
{
    fixture_open(1, "");
    run_crowd(1, 48 / SLOWDOWN);
}

Test(start, a_crowd_at_once_on_three_hosts_with_loss)
{
    rmc_lab_set_loss(fixture_open(3, ""), 50);
    run_crowd(3, 48 / SLOWDOWN);
}

Test(start, twelve_at_once_with_loss_and_no_multicast)
{
    rmc_lab_set_loss(fixture_open(3, "\"udp\": {\"multicast\": \"off\"}"), 100);
    run_crowd(3, 12);
}

Test(start, twelve_at_once_with_loss_and_no_shared_memory)
{
    rmc_lab_set_loss(fixture_open(3, "\"transports\": [\"udp\"]"), 100);
    run_crowd(3, 12);
}

static void refuse_second_claim(int host)
{
    actor_t *receiver = RECEIVER(1, 1);
    actor_t *holder = SENDER(1, 0, .receivers = 1, .quota = ENDLESS, .rate = 1000);
    await_flow(receiver, holder);

    CHECK_EQ(actor_join(SENDER(host, 0, .quota = ENDLESS, .rate = 1000)), RMC_ERANK);
    await_flow(receiver, holder);
    CHECK_EQ(actor_quit(holder), 0);
    actor_await_all(receiver, holder);
    CHECK_EQ(receiver->from[0].delivered, holder->sent);
    CHECK_EQ(receiver->events[RMC_EVENT_JOINED][0], 1);
}

Test(start, a_second_claim_to_a_rank_is_refused_on_one_host)
{
    fixture_open(1, "");
    refuse_second_claim(1);
}

Test(start, a_second_claim_to_a_rank_is_refused_across_hosts)
{
    fixture_open(2, "");
    refuse_second_claim(2);
}

Test(start, one_of_two_simultaneous_claims_to_a_rank_wins)
{
    fixture_open(2, "");
    for (int run = 0; run < 6; run++) {
        actor_t *claims[] = {RECEIVER(1, 0), RECEIVER(1 + run % 2, 0)};
        AWAIT(actor_has_ended(claims[0]) || actor_has_ended(claims[1]));
        size_t loser = actor_has_ended(claims[0]) ? 0 : 1;
        CHECK_EQ(actor_join(claims[loser]), RMC_ERANK);

        actor_t *sender = SENDER(2, 1, .receivers = 1, .quota = 10, .leaves = true);
        CHECK_EQ(actor_join(sender), 0);
        actor_await_all(claims[1 - loser], sender);
        CHECK_EQ(actor_quit(claims[1 - loser]), 0);
    }
}
