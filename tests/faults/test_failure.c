/* Deaths, restarts, partitions and closing in spite of them. */
#include "faults/suite.h"

#include <signal.h>

FAULTS_SUITE(failure);

/* Longer than a test waits, so no failure is detected by a timeout. */
#define NEVER_SILENT "\"dead_after\": \"1h\""

static actor_t *start_stream(int host, uint32_t receivers)
{
    return SENDER(host, 0, .receivers = receivers, .quota = ENDLESS, .rate = 1000);
}

Test(failure, a_dead_sender_is_known_at_once)
{
    fixture_open(2, NEVER_SILENT);
    actor_t *receivers[] = {RECEIVER(1, 1), RECEIVER(2, 2)};
    actor_t *sender = start_stream(1, 2);
    await_flow(receivers[1], sender);

    actor_kill(sender);
    for (size_t i = 0; i < 2; i++) {
        AWAIT(receivers[i]->events[RMC_EVENT_FAILED][0] == 1);
        CHECK(receivers[i]->from[0].open);
    }
    CHECK(receivers[0]->from[0].delivered >= sender->sent);
}

Test(failure, a_dead_receiver_is_known_at_once)
{
    fixture_open(2, NEVER_SILENT);
    actor_t *receivers[] = {RECEIVER(1, 1), RECEIVER(2, 2), RECEIVER(2, 3)};
    actor_t *sender = start_stream(1, 3);
    await_flow(receivers[1], sender);

    for (uint32_t rank = 1; rank <= 2; rank++) {
        actor_kill(receivers[rank - 1]);
        AWAIT(sender->events[RMC_EVENT_FAILED][rank] == 1);
        AWAIT(sender->events[RMC_EVENT_UNDELIVERED][rank] == 1);
        CHECK(sender->unconfirmed_from[rank] <= receivers[rank - 1]->from[0].delivered);
    }
    CHECK_EQ(actor_quit(sender), RMC_EPARTIAL);
    actor_await_all(receivers[2], sender);
}

/* A node takes the lowest free ports, so each restarted node has its predecessor's ports. */
static void restart_sender(rmc_lab_t *lab)
{
    rmc_lab_set_delay(lab, 1000, 40000);
    actor_t *receivers[] = {RECEIVER(1, 1), RECEIVER(2, 2)};

    for (uint32_t life = 1; life <= 4; life++) {
        actor_t *sender = start_stream(1, 2);
        for (size_t i = 0; i < 2; i++) {
            await_flow(receivers[i], sender);
            /* The new sender's first messages may come before the events for its join and for its
             * predecessor's departure. */
            AWAIT(receivers[i]->events[RMC_EVENT_JOINED][0] == life);
            CHECK_EQ(receivers[i]->events[RMC_EVENT_FAILED][0], life - 1);
            CHECK_EQ(receivers[i]->from[0].lost + receivers[i]->from[0].skipped, 0);
        }
        actor_kill(sender);
    }
}

Test(failure, a_sender_restarts_while_its_old_packets_are_under_way)
{
    restart_sender(fixture_open(2, NEVER_SILENT));
}

Test(failure, a_sealed_sender_restarts_while_its_old_packets_are_under_way)
{
    rmc_lab_t *lab = fixture_open(2, "");
    fixture_seal(2);
    restart_sender(lab);
}

Test(failure, a_receiver_restarts_while_its_old_packets_are_under_way)
{
    rmc_lab_set_delay(fixture_open(2, NEVER_SILENT), 1000, 40000);
    actor_t *witness = RECEIVER(2, 2);
    actor_t *sender = start_stream(1, 1);
    await_flow(witness, sender);

    for (uint32_t life = 1; life <= 4; life++) {
        actor_t *receiver = RECEIVER(2, 1);
        AWAIT(receiver->from[0].delivered >= 20);
        AWAIT(sender->events[RMC_EVENT_JOINED][1] == life);
        CHECK_EQ(sender->events[RMC_EVENT_FAILED][1], life - 1);
        actor_kill(receiver);
    }
    CHECK_EQ(actor_quit(sender), RMC_EPARTIAL);
    actor_await_all(witness, sender);
}

Test(failure, unreachable_then_reachable_loses_nothing)
{
    rmc_lab_t *lab = fixture_open(2, "");
    actor_t *receiver = RECEIVER(2, 1);
    actor_t *sender = start_stream(1, 1);
    await_flow(receiver, sender);

    rmc_lab_cut(lab, 2);
    AWAIT(sender->events[RMC_EVENT_UNREACHABLE][1] && receiver->events[RMC_EVENT_UNREACHABLE][0]);
    rmc_lab_heal(lab, 2);
    AWAIT(sender->events[RMC_EVENT_REACHABLE][1] && receiver->events[RMC_EVENT_REACHABLE][0]);
    CHECK_EQ(actor_quit(sender), 0);
    actor_await_all(receiver, sender);
    CHECK_EQ(actor_count(receiver, RMC_EVENT_LOSS), 0);
}

typedef struct trio {
    rmc_lab_t *lab;
    actor_t *ranks[3];
} trio_t;

/* Each sends to the others, from a host of its own. */
static trio_t start_trio(void)
{
    trio_t trio = {.lab = fixture_open(3, "\"dead_after\": " SHORT_TIMEOUT)};

    for (uint32_t rank = 0; rank < 3; rank++)
        trio.ranks[rank] = START(.host = (int)rank + 1, .rank = rank, .direction = RMC_BIDIR,
                                 .receivers = 2, .quota = ENDLESS, .rate = 500);
    for (uint32_t rank = 0; rank < 3; rank++)
        await_flow(trio.ranks[(rank + 1) % 3], trio.ranks[rank]);
    return trio;
}

/* Rank 0 has declared rank 2 failed. The actors check that the loss events are exact. */
static void check_recovery(const trio_t *trio)
{
    actor_t *const *ranks = trio->ranks;

    for (size_t from = 0; from < 3; from++) {
        await_flow(ranks[(from + 1) % 3], ranks[from]);
        await_flow(ranks[(from + 2) % 3], ranks[from]);
    }
    CHECK(ranks[2]->from[0].lost > 0);
    CHECK(ranks[0]->unconfirmed_from[2] <= ranks[2]->from[0].delivered);
    CHECK(actor_count(ranks[2], RMC_EVENT_EVICTED) > 0);
    CHECK(ranks[0]->events[RMC_EVENT_JOINED][2] >= 2);

    actor_stop_sending(ranks[0]);
    actor_await_all(ranks[1], ranks[0]);
    CHECK_EQ(actor_quit(ranks[0]), RMC_EPARTIAL);
}

static void await_giving_up(const trio_t *trio)
{
    AWAIT(trio->ranks[0]->events[RMC_EVENT_FAILED][2] > 0);
    AWAIT(trio->ranks[0]->events[RMC_EVENT_UNDELIVERED][2] > 0);
    await_flow(trio->ranks[1], trio->ranks[0]);
}

Test(failure, a_long_partition_gives_exact_losses_and_a_new_incarnation)
{
    trio_t trio = start_trio();

    rmc_lab_cut(trio.lab, 3);
    await_giving_up(&trio);
    AWAIT(actor_count(trio.ranks[2], RMC_EVENT_FAILED) == 2);
    CHECK(trio.ranks[0]->from[2].open && trio.ranks[2]->from[0].open);
    rmc_lab_heal(trio.lab, 3);
    check_recovery(&trio);
    CHECK(trio.ranks[1]->from[2].lost > 0);
}

Test(failure, a_node_that_hears_but_is_not_heard_recovers)
{
    trio_t trio = start_trio();

    rmc_lab_cut_one_way(trio.lab, 3, 1);
    rmc_lab_cut_one_way(trio.lab, 3, 2);
    await_giving_up(&trio);
    rmc_lab_heal(trio.lab, 3);
    check_recovery(&trio);
}

Test(failure, a_link_that_is_cut_one_way_takes_a_detour_and_loses_nothing)
{
    trio_t trio = start_trio();
    actor_t *const *ranks = trio.ranks;

    rmc_lab_cut_one_way(trio.lab, 3, 1);
    /* At the senders' rate, these messages take longer than dead_after. */
    uint64_t end = ranks[2]->sent + 2500;
    AWAIT(ranks[0]->from[2].next_seq > end);
    for (size_t rank = 0; rank < 3; rank++)
        actor_stop_sending(ranks[rank]);
    for (size_t rank = 0; rank < 3; rank++) {
        actor_await_all(ranks[(rank + 1) % 3], ranks[rank]);
        actor_await_all(ranks[(rank + 2) % 3], ranks[rank]);
        CHECK_EQ(actor_count(ranks[rank], RMC_EVENT_FAILED), 0);
        CHECK_EQ(actor_count(ranks[rank], RMC_EVENT_EVICTED), 0);
    }
}

Test(failure, a_node_that_was_stopped_for_too_long_recovers)
{
    trio_t trio = start_trio();

    kill(trio.ranks[2]->pid, SIGSTOP);
    await_giving_up(&trio);
    kill(trio.ranks[2]->pid, SIGCONT);
    check_recovery(&trio);
}

static void bounce_interface(const char *hosts)
{
    rmc_lab_t *lab = fixture_open(2, "");
    fixture_configure("{\"hosts\": \"%s\", \"security\": \"none\", " NEVER_SILENT "}", hosts);
    actor_t *receiver = RECEIVER(2, 1);
    actor_t *sender = start_stream(1, 1);
    await_flow(receiver, sender);

    rmc_lab_set_link(lab, 1, false);
    AWAIT(sender->network_status == RMC_ESYSTEM);
    uint64_t goal = sender->sent + 300;
    AWAIT(sender->sent > goal);
    CHECK_EQ(actor_count(sender, RMC_EVENT_NETWORK), 1);

    rmc_lab_set_link(lab, 1, true);
    AWAIT(sender->network_status == 0);
    CHECK_EQ(actor_quit(sender), 0);
    CHECK_EQ(actor_count(sender, RMC_EVENT_NETWORK), 2);
    actor_await_all(receiver, sender);
}

Test(failure, an_interface_that_goes_down_gives_one_event_and_recovers)
{
    bounce_interface("10.77.0.[1-2]");
}

Test(failure, an_ipv6_interface_that_goes_down_gives_one_event_and_recovers)
{
    bounce_interface("fd77::[1-2]");
}

Test(failure, close_ends_on_time_and_names_who_is_short)
{
    enum { TIMEOUT_MS = 1000, BEFORE = 50 };
    rmc_lab_t *lab = fixture_open(2, NEVER_SILENT);
    actor_t *stopped = RECEIVER(1, 1);
    actor_t *well = RECEIVER(1, 2);
    actor_t *vanished = RECEIVER(2, 3);
    actor_t *sender = SENDER(1, 0, .receivers = 3, .quota = BEFORE, .close_timeout_ms = TIMEOUT_MS);
    actor_await_all(stopped, sender);
    actor_await_all(vanished, sender);

    kill(stopped->pid, SIGSTOP);
    AWAIT(actor_is_stopped(stopped));
    rmc_lab_cut(lab, 2);
    actor_kill(vanished);
    sender->quota = 2 * BEFORE;
    actor_await_all(well, sender);
    actor_await_turn(well); /* it confirms a message only after the callback */

    CHECK_EQ(actor_quit(sender), RMC_EPARTIAL);
    CHECK(sender->close_ns >= TIMEOUT_MS * RMC_LAB_MS);
    CHECK(sender->close_ns < 5 * TIMEOUT_MS * RMC_LAB_MS);
    CHECK_EQ(sender->events[RMC_EVENT_UNDELIVERED][2], 0);
    for (size_t rank = 1; rank <= 3; rank += 2) {
        CHECK_EQ(sender->events[RMC_EVENT_UNDELIVERED][rank], 1);
        CHECK(sender->unconfirmed_from[rank] <= BEFORE);
    }

    kill(stopped->pid, SIGCONT);
    AWAIT(stopped->events[RMC_EVENT_LEFT][0] == 1);
    CHECK(actor_has_caught_up(stopped, sender));
}

Test(failure, close_says_when_nobody_was_listening)
{
    fixture_open(2, "");
    CHECK_EQ(actor_join(SENDER(1, 0, .quota = 5, .leaves = true)), RMC_ENORECEIVERS);
}
