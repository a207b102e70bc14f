/* kill -9 at any moment tears no message and leaves nothing behind. */
#include "faults/suite.h"
#include "faults/syscalls.h"
#include "faults/usage.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

FAULTS_SUITE(killing);

enum { WITNESS = 1, STEPS_MAX = 1000 };

SYSCALLS_UNSEEN static void count_down(int number, void *arg)
{
    actor_t *actor = arg;

    (void)number;
    if (--actor->cue <= 0)
        syscall(SYS_kill, syscall(SYS_getpid), SIGKILL);
}

/* A node connects to every listening socket in turn, which would turn one step into a thousand. */
static void arm_kill(actor_t *actor, rmc_node_t *node)
{
    (void)node;
    actor->cue = actor->role.parameter;
    if (!syscalls_watch(SYS_connect, count_down, actor))
        actor_fail(actor, "seccomp is not available");
}

static bool holds_no_more(const actor_t *actor, const usage_t *before)
{
    usage_t now = usage_of(actor->pid);
    return now.descriptors <= before->descriptors && now.shared_mappings <= before->shared_mappings;
}

static actor_t *start_witness(usage_t *usage)
{
    actor_t *witness =
        START(.host = 1, .rank = WITNESS, .direction = RMC_BIDIR, .quota = ENDLESS, .rate = 1000);
    AWAIT(witness->ready_ns != 0 && witness->sent > 0);
    *usage = usage_of(witness->pid);
    return witness;
}

/* No stale member is left, the rank is free, and the host keeps nothing. */
static void check_aftermath(rmc_lab_t *lab, actor_t *witness, const usage_t *before)
{
    actor_t *heir =
        START(.host = 1, .rank = 0, .direction = RMC_BIDIR, .quota = 10, .receivers = 1);
    AWAIT(heir->sent == 10 && actor_has_caught_up(witness, heir));
    await_flow(heir, witness);
    CHECK_EQ(actor_quit(heir), 0);

    AWAIT(witness->events[RMC_EVENT_LEFT][0] == 1 && witness->receivers == 0);
    CHECK_EQ(witness->events[RMC_EVENT_JOINED][0], witness->events[RMC_EVENT_FAILED][0] + 1);
    CHECK_EQ(witness->from[0].lost + witness->from[0].skipped, 0);
    AWAIT(holds_no_more(witness, before));

    actor_kill(witness);
    CHECK_EQ(rmc_lab_shell(lab, 1, "test -z \"$(grep rmcast /proc/net/unix)\""), 0);
}

Test(killing, at_every_system_call_of_set_up)
{
    usage_t before;
    rmc_lab_t *lab = fixture_open(1, "");
    actor_t *witness = start_witness(&before);

    /* With one thread, the calls come in much the same order each time. */
    fixture_configure("{\"standby\": false}");
    bool joined_in = false;
    for (int step = 1; !joined_in; step += SLOWDOWN) {
        CHECK(step < STEPS_MAX);
        actor_t *victim = START(.host = 1, .rank = 0, .direction = RMC_BIDIR, .receivers = 1,
                                .quota = 3, .before = arm_kill, .parameter = step, .nap_ms = 20);
        AWAIT(actor_has_ended(victim));
        actor_kill(victim);
        joined_in = victim->sent == 3 && victim->from[WITNESS].delivered > 0;
    }
    check_aftermath(lab, witness, &before);
}

/* Some messages are larger than the log, and the sender spends most of its time inside a send. */
Test(killing, in_the_middle_of_sending_and_receiving)
{
    usage_t before;
    rmc_lab_t *lab = fixture_open(1, "\"channel_defaults\": {\"log_size\": \"256 KiB\"}");
    actor_t *witness = start_witness(&before);

    for (uint64_t life = 1; life <= 25; life++) {
        actor_t *victim = START(.host = 1, .rank = 0, .direction = RMC_BIDIR, .receivers = 1,
                                .quota = ENDLESS, .size_min = 4096, .size_max = 1 << 20);
        AWAIT(victim->sent >= life);
        actor_kill(victim);
        AWAIT(witness->events[RMC_EVENT_FAILED][0] == life);
        CHECK(witness->from[0].open);
        /* The last message that was accepted may have been too large to be in the log yet. */
        CHECK(witness->from[0].next_seq + 1 >= victim->sent);
    }
    check_aftermath(lab, witness, &before);
}
