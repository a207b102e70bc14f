/* The slowest receiver sets the pace, unless the sender opts out. */
#include "faults/suite.h"

#include <signal.h>

FAULTS_SUITE(laggard);

#define SMALL_LOG(more) "\"channel_defaults\": {\"log_size\": \"64 KiB\"" more "}"
#define EVICTS ", \"stall_after\": " SHORT_TIMEOUT ", \"evict_after\": " SHORT_TIMEOUT

enum { LOCAL = 1, REMOTE = 2, STOPS_AT = 100, LOG_MESSAGES = 64, QUOTA = 20 * LOG_MESSAGES };

static actor_t *start_sender(void)
{
    return SENDER(LOCAL, 0, .receivers = 2, .quota = QUOTA, .size_min = 1024, .size_max = 1024);
}

static void read_slowly(int slow_host, int quick_host)
{
    fixture_open(2, SMALL_LOG(""));
    actor_t *slow = RECEIVER(slow_host, 1, .read_us = 200);
    actor_t *quick = RECEIVER(quick_host, 2);
    actor_t *sender = start_sender();

    actor_await_all(slow, sender);
    actor_await_all(quick, sender);
    CHECK(actor_count(sender, RMC_EVENT_WRITABLE) > 0);
    CHECK_EQ(actor_quit(sender), 0);
}

Test(laggard, a_slow_local_receiver_misses_nothing)
{
    read_slowly(LOCAL, REMOTE);
}

Test(laggard, a_slow_remote_receiver_misses_nothing)
{
    read_slowly(REMOTE, LOCAL);
}

static void wait_for_stopped_receiver(int host)
{
    fixture_open(2, "\"dead_after\": \"60s\", " SMALL_LOG(", \"stall_after\": \"200ms\""));
    actor_t *laggard = RECEIVER(host, 1, .stops_at = STOPS_AT);
    actor_t *other = RECEIVER(LOCAL, 2);
    actor_t *sender = start_sender();

    AWAIT(actor_is_stopped(laggard) && sender->events[RMC_EVENT_STALLED][1] > 0);
    CHECK(sender->sent <= STOPS_AT + LOG_MESSAGES);
    kill(laggard->pid, SIGCONT);
    actor_await_all(laggard, sender);
    actor_await_all(other, sender);
    CHECK_EQ(actor_quit(sender), 0);
}

Test(laggard, a_stopped_local_receiver_is_named_and_waited_for)
{
    wait_for_stopped_receiver(LOCAL);
}

Test(laggard, a_stopped_remote_receiver_is_named_and_waited_for)
{
    wait_for_stopped_receiver(REMOTE);
}

/* The receiver stops inside a callback, and looks at that message only after the sender has gone
 * round its log many times. */
static void evict_stopped_receiver(int host)
{
    fixture_open(2, "\"dead_after\": \"60s\", " SMALL_LOG(EVICTS));
    actor_t *laggard = RECEIVER(host, 1, .stops_at = STOPS_AT);
    actor_t *other = RECEIVER(LOCAL, 2);
    actor_t *sender = start_sender();

    actor_await_all(other, sender);
    CHECK(actor_is_stopped(laggard));
    CHECK_EQ(sender->events[RMC_EVENT_STALLED][1], 1);
    CHECK_EQ(sender->events[RMC_EVENT_UNDELIVERED][1], 1);
    CHECK(sender->unconfirmed_from[1] <= STOPS_AT);

    kill(laggard->pid, SIGCONT);
    AWAIT(actor_has_caught_up(laggard, sender));
    uint64_t lost = laggard->from[0].lost;
    CHECK(lost >= QUOTA - STOPS_AT - 2 * LOG_MESSAGES);

    sender->quota = 2 * QUOTA;
    AWAIT(laggard->from[0].next_seq == 2 * QUOTA);
    CHECK_EQ(laggard->from[0].lost, lost);
    CHECK_EQ(actor_quit(sender), RMC_EPARTIAL);
}

Test(laggard, an_evicted_local_receiver_sees_no_torn_message_and_rejoins)
{
    evict_stopped_receiver(LOCAL);
}

Test(laggard, an_evicted_remote_receiver_learns_what_it_lost_and_rejoins)
{
    evict_stopped_receiver(REMOTE);
}
