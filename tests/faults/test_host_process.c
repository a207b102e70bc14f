/* A node leaves its process as it found it, and trusts no wall clock. */
#include "faults/suite.h"
#include "faults/usage.h"

#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

FAULTS_SUITE(host_process);

static _Atomic bool wall_clock_jumps;

/* Stands in for the C library's throughout this program, since the real clock is the machine's. */
int clock_gettime(clockid_t clock, struct timespec *time) /* NOLINT(readability-inconsistent-*) */
{
    static int (*_Atomic real)(clockid_t, struct timespec *);

    if (real == NULL)
        real = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
    int rc = real(clock, time);
    if (wall_clock_jumps && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        time->tv_sec += (time->tv_nsec / 30000000 % 3 - 1) * 86400;
    return rc;
}

static void upset_wall_clock(actor_t *actor, rmc_node_t *node)
{
    (void)actor;
    (void)node;
    wall_clock_jumps = true;
}

Test(host_process, a_wall_clock_that_jumps_by_days_times_nobody_out)
{
    rmc_lab_set_loss(fixture_open(2, ""), 50);
    actor_t *local = RECEIVER(1, 1, .before = upset_wall_clock);
    actor_t *remote = RECEIVER(2, 2, .before = upset_wall_clock, .thread = true);
    actor_t *sender = SENDER(1, 0, .before = upset_wall_clock, .thread = true, .receivers = 2,
                             .quota = 600, .rate = 1000, .leaves = true);

    CHECK_EQ(actor_join(sender), 0);
    actor_await_all(local, sender);
    actor_await_all(remote, sender);
    CHECK_EQ(actor_count(sender, RMC_EVENT_FAILED) + actor_count(remote, RMC_EVENT_FAILED), 0);
    CHECK_EQ(actor_quit(remote), 0);
}

static bool logs_are_empty(actor_t *const actors[3])
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < 3; i++)
        bytes += usage_of(actors[i]->pid).log_bytes;
    return bytes == 0;
}

Test(host_process, idle_streams_give_their_memory_back)
{
    fixture_open(2, "");
    actor_t *sender =
        SENDER(1, 0, .receivers = 2, .quota = 100, .size_min = 16384, .size_max = 65536);
    actor_t *actors[] = {sender, RECEIVER(1, 1), RECEIVER(2, 2)};
    actor_await_all(actors[2], sender);
    CHECK(!logs_are_empty(actors));

    AWAIT(logs_are_empty(actors));
    sender->quota = 200;
    actor_await_all(actors[1], sender);
    actor_await_all(actors[2], sender);
}

/* A whole life of a node in this process, with traffic from a local and a remote peer. */
static void visit(bool thread)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_node_t *node = NULL;
    rmc_channel_t *channel = NULL;
    rmc_message_t *message = NULL;

    opts.config_json = fixture_config();
    opts.thread = thread;
    CHECK_EQ(rmc_node_create(&opts, &node), 0);
    CHECK_EQ(rmc_channel_open(node, ACTOR_CHANNEL, RMC_BIDIR, NULL, &channel), 0);
    for (uint32_t rank = 0; rank < 2; rank++)
        CHECK_EQ(rmc_recv(channel, RMC_TAG_FIRST, &(rmc_name_t){.rank = rank}, &message, 30000), 0);
    rmc_message_free(message);
    CHECK_EQ(rmc_node_close(node, 30000), 0);
}

static void enter_among_senders(void)
{
    rmc_lab_t *lab = fixture_open(2, "");
    for (uint32_t rank = 0; rank < 2; rank++)
        SENDER((int)rank + 1, rank, .quota = ENDLESS, .rate = 1000);
    rmc_lab_enter(lab, 1);
}

Test(host_process, leaks_no_descriptor_thread_or_mapping)
{
    enter_among_senders();
    visit(true); /* a sanitizer may start a thread of its own with the first */
    usage_t before = usage_of(getpid());

    for (int i = 0; i < 6; i++)
        visit(i % 2 == 0);
    usage_t after = usage_of(getpid());
    CHECK_EQ(after.descriptors, before.descriptors);
    CHECK_EQ(after.shared_mappings, 0);
    /* A thread is still listed for a moment after it was joined. */
    AWAIT(usage_of(getpid()).threads <= before.threads);
}

typedef struct signal_state {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG];
} signal_state_t;

static bool signals_are_as(signal_state_t *state)
{
    sigset_t mask;
    bool same = true;

    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        bool blocked = sigismember(&mask, number) == 1;
        same &= state->handlers[number] == action.sa_handler && state->blocked[number] == blocked;
        state->handlers[number] = action.sa_handler;
        state->blocked[number] = blocked;
    }
    return same;
}

static signal_state_t signals;

static void note_signals(actor_t *actor, rmc_node_t *node)
{
    (void)actor;
    (void)node;
    signal(SIGPIPE, SIG_DFL);
    signals_are_as(&signals);
}

/* Blocked in this thread, SIGUSR1 ends the process if one of the library's threads takes it. */
static void check_signals(actor_t *actor, rmc_node_t *node)
{
    sigset_t user, old;

    (void)node;
    if (!signals_are_as(&signals))
        actor_fail(actor, "a signal's handler or mask has changed");
    sigemptyset(&user);
    sigaddset(&user, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &user, &old);
    kill(getpid(), SIGUSR1);
    actor->cue += sigwaitinfo(&user, NULL) == SIGUSR1;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

Test(host_process, leaves_signals_alone)
{
    fixture_open(2, "");
    actor_t *peer = RECEIVER(1, 1);
    actor_t *sender = SENDER(1, 0, .thread = true, .quota = ENDLESS, .rate = 1000,
                             .before = note_signals, .each_turn = check_signals);
    await_flow(peer, sender);

    /* Writing to its socket now would raise SIGPIPE. */
    actor_kill(peer);
    AWAIT(sender->events[RMC_EVENT_FAILED][1] == 1 && sender->cue > 10);
    /* The peer may have confirmed all that was sent while it lived. */
    uint64_t sent = sender->sent;
    AWAIT(sender->sent > sent + 1);
    CHECK_EQ(actor_quit(sender), RMC_EPARTIAL);
}
