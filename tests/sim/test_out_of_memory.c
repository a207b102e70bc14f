/* A receiver rides out a brief lack of memory. It reports a lasting one, and lets the sender go on.
 */
#include "plain.h"

#define BRIEF_NS RMC_SECOND
#define LASTING_NS (10 * RMC_SECOND)
#define LOG_SIZE (64 * RMC_KIB)
#define MESSAGE_SIZE 20000 /* which takes a ring of LOG_SIZE */
#define HOSTS_MAX 8

static const rmc_channel_opts_t small_log = {.struct_size = sizeof(rmc_channel_opts_t),
                                             .log_size = LOG_SIZE};

static sim_t *sim;
static plain_t *sender, *receivers[HOSTS_MAX];
static unsigned receiver_count;

/* The sender has yet to start, so no receiver has a ring. */
static void start_receivers(sim_opts_t opts, unsigned count)
{
    sim = sim_create(&opts);
    receiver_count = count;
    for (unsigned i = 0; i < count; i++) {
        receivers[i] = plain_start(sim, i % opts.hosts, i, RMC_RECV, NULL);
        cr_assert_eq(plain_subscribe(receivers[i], PLAIN_TAG, 0), 0);
    }
    sim_run_for(sim, 3 * RMC_SECOND);
}

static void start_sender(void)
{
    sender = plain_start(sim, sim->opts.hosts - 1, receiver_count, RMC_XMIT, &small_log);
}

/* Tries to send every 10 ms. Returns how many messages the log took. */
static unsigned send_for(uint64_t duration_ns)
{
    unsigned sent = 0;

    for (uint64_t end_ns = sim->now_ns + duration_ns; sim->now_ns < end_ns;) {
        sent += plain_send(sender, PLAIN_TAG, MESSAGE_SIZE) == 0;
        sim_run_for(sim, 10 * RMC_MS);
    }
    return sent;
}

static void assert_untouched(const plain_t *receiver, unsigned sent)
{
    cr_assert_eq(receiver->messages, sent, "%u of %u", receiver->messages, sent);
    cr_assert_eq(receiver->losses + receiver->errors, 0);
}

static void assert_told_once(const plain_t *receiver)
{
    cr_assert_eq(receiver->errors, 1, "%u errors", receiver->errors);
    cr_assert_eq(receiver->last_error.status, RMC_ENOMEM);
    cr_assert_eq(receiver->last_error.peer.rank, receiver->process->rank);
}

static void lack_a_ring_briefly(sim_opts_t opts, unsigned count, unsigned victim)
{
    start_receivers(opts, count);
    receivers[victim]->process->largest_block = LOG_SIZE - 1;
    start_sender();
    unsigned sent = send_for(BRIEF_NS);
    cr_assert(receivers[victim]->process->starved);
    receivers[victim]->process->largest_block = 0;
    sent += send_for(LASTING_NS);

    for (unsigned i = 0; i < count; i++)
        assert_untouched(receivers[i], sent);
    cr_assert_eq(sender->successes, sent);
    plain_end(sim);
}

static void lack_a_ring_for_long(sim_opts_t opts, unsigned count, unsigned victim)
{
    start_receivers(opts, count);
    const plain_t *starved = receivers[victim];
    starved->process->largest_block = LOG_SIZE - 1;
    start_sender();
    unsigned sent = send_for(LASTING_NS);

    assert_told_once(starved);
    cr_assert_eq(starved->last_loss.status, RMC_ENOMEM);
    cr_assert_eq(starved->last_loss.last_seq, RMC_SEQ_OPEN);
    cr_assert_eq(sender->last_undelivered.status, RMC_ENOMEM);
    cr_assert_eq(sender->last_undelivered.peer.rank, victim);
    unsigned events = starved->losses + sender->undelivered;
    cr_assert_eq(send_for(LASTING_NS), 1000, "the sender is held up");
    sent += 1000;
    cr_assert_eq(starved->losses + sender->undelivered, events);
    cr_assert_eq(sender->successes, 0);

    starved->process->largest_block = 0;
    sent += send_for(LASTING_NS);
    assert_told_once(starved);
    cr_assert_gt(starved->messages, 900);
    cr_assert_eq(starved->last_loss.last_seq + 1 + starved->messages, sent);
    cr_assert_eq(sender->successes, starved->messages);
    for (unsigned i = 0; i < count; i++) {
        if (i != victim)
            assert_untouched(receivers[i], sent);
    }
    plain_end(sim);
}

static void in_each_place(void (*scenario)(sim_opts_t opts, unsigned count, unsigned victim))
{
    scenario((sim_opts_t){.hosts = 1}, 2, 1);
    scenario((sim_opts_t){.hosts = 3}, 2, 1);
    for (unsigned victim = 0; victim < HOSTS_MAX - 1; victim++)
        scenario((sim_opts_t){.hosts = HOSTS_MAX, .tree = true, .unicast_only = victim % 2},
                 HOSTS_MAX - 1, victim);
}

Test(out_of_memory, a_brief_lack_of_a_mapping_or_ring_loses_nothing)
{
    in_each_place(lack_a_ring_briefly);
}

Test(out_of_memory, a_stream_without_a_mapping_or_ring_is_given_up_and_resumes)
{
    in_each_place(lack_a_ring_for_long);
}

/* The receiver has its ring, but no room for the long message that follows the first. */
static void send_a_long_message(unsigned hosts)
{
    start_receivers((sim_opts_t){.hosts = hosts}, 1);
    start_sender();
    cr_assert_eq(plain_send(sender, PLAIN_TAG, MESSAGE_SIZE), 0);
    sim_run_for(sim, 3 * RMC_SECOND);
    receivers[0]->process->largest_block = 2 * LOG_SIZE;
    cr_assert_eq(plain_send(sender, PLAIN_TAG, SIM_SIZE_MAX), 0);
}

Test(out_of_memory, a_long_message_waits_out_a_brief_shortage)
{
    for (unsigned hosts = 1; hosts <= 2; hosts++) {
        send_a_long_message(hosts);
        sim_run_for(sim, BRIEF_NS);
        cr_assert_eq(receivers[0]->messages, 1);
        receivers[0]->process->largest_block = 0;
        sim_run_for(sim, LASTING_NS);
        assert_untouched(receivers[0], 2);
        cr_assert_eq(sender->successes, 2);
        plain_end(sim);
    }
}

Test(out_of_memory, a_long_message_is_given_up_and_the_next_arrives)
{
    for (unsigned hosts = 1; hosts <= 2; hosts++) {
        send_a_long_message(hosts);
        sim_run_for(sim, LASTING_NS);
        const plain_t *receiver = receivers[0];
        assert_told_once(receiver);
        cr_assert_eq(receiver->losses, 1);
        cr_assert_eq(receiver->last_loss.status, RMC_ENOMEM);
        cr_assert(receiver->last_loss.first_seq == 1 && receiver->last_loss.last_seq == 1);
        cr_assert(sender->undelivered == 1 && sender->failures == 1);

        cr_assert_eq(plain_send(sender, PLAIN_TAG, MESSAGE_SIZE), 0);
        sim_run_for(sim, RMC_SECOND);
        cr_assert(receiver->messages == 2 && sender->successes == 2);
        plain_end(sim);
    }
}

Test(out_of_memory, a_node_without_any_memory_says_so_and_lets_the_sender_go_on)
{
    for (unsigned hosts = 1; hosts <= 3; hosts += 2) {
        start_receivers((sim_opts_t){.hosts = hosts}, 2);
        sender = plain_start(sim, hosts - 1, 2, RMC_RECV, &small_log);
        cr_assert_eq(plain_subscribe(sender, PLAIN_TAG, 0), 0);
        sim_run_for(sim, 3 * RMC_SECOND);
        receivers[1]->process->fail_countdown = 1;
        receivers[1]->process->stays_starved = true;
        sim_enter(sender->process);
        cr_assert_eq(
            rmc_channel_open(sender->process->node, "a", RMC_XMIT, &small_log, &sender->channel),
            0);
        sim_leave(sender->process);

        unsigned sent = send_for(3 * LASTING_NS);
        cr_assert_geq(receivers[1]->errors, 1);
        cr_assert_eq(receivers[1]->last_error.status, RMC_ENOMEM);
        cr_assert_eq(sender->last_undelivered.peer.rank, 1);
        cr_assert_eq(send_for(LASTING_NS), 1000, "the sender is held up");
        assert_untouched(receivers[0], sent + 1000);
        plain_end(sim);
    }
}
