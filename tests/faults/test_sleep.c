/* On one host a sleeper is always woken, and a poller needs no system call. */
#include "faults/suite.h"
#include "faults/syscalls.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

FAULTS_SUITE(sleeping);

enum { ROUND_TRIPS = 3000, PATIENCE_MS = 20000, QUIET_MESSAGES = 200 };
enum { ON_THE_DESCRIPTOR, IN_PROGRESS };

typedef struct rally {
    actor_t *actor;
    rmc_channel_t *channel;
    uint32_t last;
} rally_t;

/* Waits for a varying time, so that messages arrive at each step of the peer's going to sleep. */
static void hit(rally_t *rally, uint32_t count)
{
    for (uint64_t end_ns = rmc_lab_now_ns() + count * 7919U % 60000; rmc_lab_now_ns() < end_ns;)
        continue;
    if (rmc_send(rally->channel, RMC_TAG_FIRST, &count, sizeof count, 0) != 0)
        actor_fail(rally->actor, "cannot send");
    rally->last = count;
}

static void on_ball(const rmc_message_t *message, void *arg)
{
    hit(arg, *(const uint32_t *)message->data + 1);
}

static void sleep_until_called(actor_t *actor, rmc_node_t *node)
{
    uint64_t start_ns = rmc_lab_now_ns();

    if (actor->role.parameter == ON_THE_DESCRIPTOR)
        poll(&(struct pollfd){.fd = rmc_node_fd(node), .events = POLLIN}, 1, PATIENCE_MS);
    rmc_progress(node, actor->role.parameter == ON_THE_DESCRIPTOR ? 0 : PATIENCE_MS);
    if (rmc_lab_now_ns() - start_ns >= PATIENCE_MS * RMC_LAB_MS)
        actor_fail(actor, "it was never woken");
}

static void play_rally(actor_t *actor, rmc_node_t *node)
{
    static rally_t rally;

    if (actor->cue != 0)
        return;
    rally.actor = actor;
    if (rmc_channel_open(node, "rally", RMC_BIDIR, NULL, &rally.channel) != 0 ||
        rmc_subscribe(rally.channel, RMC_TAG_FIRST, 0, on_ball, &rally) != 0 ||
        rmc_channel_wait(rally.channel, 1, PATIENCE_MS) != 0)
        actor_fail(actor, "cannot open the channel");
    if (actor->role.rank == 0)
        hit(&rally, 0);
    while (rally.last < 2 * ROUND_TRIPS)
        sleep_until_called(actor, node);
    rmc_cancel(rally.channel, RMC_TAG_FIRST);
    actor->cue = 1;
}

/* With no standby thread and no network, nothing else would wake a node that missed a message. */
static void rally(int sleeps, const char *settings)
{
    actor_t *players[2];

    fixture_open(1, settings);
    for (uint32_t rank = 0; rank < 2; rank++)
        players[rank] = RECEIVER(1, rank, .each_turn = play_rally, .parameter = sleeps);
    AWAIT(players[0]->cue == 1 && players[1]->cue == 1);
}

Test(sleeping, a_loop_on_the_descriptor_misses_no_wake_up)
{
    rally(ON_THE_DESCRIPTOR, "\"standby\": false");
}

Test(sleeping, progress_misses_no_wake_up)
{
    rally(IN_PROGRESS, "\"standby\": false");
}

Test(sleeping, the_standby_thread_swallows_no_wake_up)
{
    rally(ON_THE_DESCRIPTOR, "");
}

SYSCALLS_UNSEEN static void count_call(int number, void *arg)
{
    (void)number;
    atomic_fetch_add((_Atomic uint64_t *)arg, 1);
}

/* A timer, or being kept off the CPU, costs a few calls now and then. So this looks for one long
 * run of messages with none. Reading the clock is a call only on some machines. */
static void poll_until_quiet(actor_t *actor, rmc_node_t *node)
{
    static _Atomic uint64_t calls;
    const track_t *track = &actor->from[0];

    if (!syscalls_watch(SYS_clock_gettime, count_call, &calls) || getppid() == 0 || calls != 1)
        actor_fail(actor, "cannot count system calls");
    for (uint64_t before = 0; before != calls;) {
        before = calls;
        for (uint64_t goal = track->delivered + QUIET_MESSAGES; track->delivered < goal;)
            rmc_progress(node, 0);
    }
    actor->cue = 1;
    _exit(0);
}

Test(sleeping, a_polling_receiver_makes_no_system_call)
{
    fixture_open(1, "");
    actor_t *poller = RECEIVER(1, 1, .each_turn = poll_until_quiet);
    SENDER(1, 0, .receivers = 1, .quota = ENDLESS, .rate = 10000, .size_max = 64);
    AWAIT(poller->cue == 1);
}
