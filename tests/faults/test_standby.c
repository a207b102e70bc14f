/* What the standby thread does while the program makes no call to the library. */
#include "faults/suite.h"

FAULTS_SUITE(standby);

static void compute_after_the_last_send(actor_t *actor, rmc_node_t *node)
{
    (void)node;
    if (actor->sent == 0 && actor->receivers == actor->role.receivers && actor->cue == 0) {
        actor->quota = (uint64_t)actor->role.parameter;
        actor->computing = true;
        actor->cue = 1;
    }
}

static void deliver_while_computing(role_t role)
{
    actor_t *local = RECEIVER(1, 1);
    actor_t *remote = RECEIVER(2, 2);

    role.host = 1;
    role.direction = RMC_XMIT;
    role.receivers = 2;
    role.each_turn = compute_after_the_last_send;
    actor_t *sender = fixture_start(role);

    AWAIT(sender->away);
    CHECK_EQ(sender->sent, role.parameter);
    actor_await_all(local, sender);
    actor_await_all(remote, sender);
    sender->computing = false;
    CHECK_EQ(actor_quit(sender), 0);
}

Test(standby, sends_the_tail_of_a_burst)
{
    fixture_open(2, "");
    deliver_while_computing((role_t){.parameter = 50, .size_max = 64});
}

Test(standby, repairs)
{
    rmc_lab_t *lab = fixture_open(2, "");
    rmc_lab_split_batches(lab);
    rmc_lab_set_loss(lab, 300);
    deliver_while_computing((role_t){.parameter = 50, .size_min = 8192, .size_max = 8192});
}

Test(standby, streams_a_message_through_a_smaller_log)
{
    fixture_open(2, "\"channel_defaults\": {\"log_size\": \"64 KiB\"}");
    deliver_while_computing((role_t){.parameter = 1, .size_min = 4 << 20, .size_max = 4 << 20});
}

Test(standby, keeps_a_computing_program_alive)
{
    fixture_open(2, "\"dead_after\": " SHORT_TIMEOUT);
    actor_t *busy = RECEIVER(2, 1);
    actor_t *sender = SENDER(1, 0, .receivers = 1, .quota = ENDLESS, .rate = 200);
    await_flow(busy, sender);

    busy->computing = true;
    AWAIT(busy->away);
    fixture_sleep(SHORT_TIMEOUT_NS + RMC_LAB_SECOND);
    actor_t *newcomer = SENDER(1, 2, .receivers = 1, .quota = 10);
    AWAIT(newcomer->sent == 10);
    busy->computing = false;

    CHECK_EQ(actor_quit(sender), 0);
    CHECK_EQ(actor_count(sender, RMC_EVENT_FAILED), 0);
    actor_await_all(busy, sender);
    actor_await_all(busy, newcomer);
}
