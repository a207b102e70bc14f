/* Loss and undelivered events come whichever allocations fail. */
#include "plain.h"

#include "agreed/internal.h"
#include "inspect.h"
#include "runtime/node.h"

#define OTHER_TAG (PLAIN_TAG + 1)
#define RUN_NS (2 * RMC_SECOND)

static unsigned failing_allocation;
static bool memory_stays_out;

static void starve(const plain_t *plain)
{
    plain->process->fail_countdown = failing_allocation;
    plain->process->stays_starved = memory_stays_out;
}

/* Ends the shortage, and returns whether an allocation failed. */
static bool recover(const plain_t *plain)
{
    sim_run_for(plain->process->sim, RUN_NS);
    plain->process->fail_countdown = 0;
    sim_run_for(plain->process->sim, RUN_NS);
    return plain->process->starved;
}

/* Fails each allocation in turn: alone, and with all that follow. */
static void fail_each_allocation(bool (*scenario)(void))
{
    for (failing_allocation = 1;; failing_allocation++) {
        memory_stays_out = false;
        if (!scenario())
            return;
        memory_stays_out = true;
        scenario();
    }
}

/* The receiver, which takes messages of 1,000 bytes at most, has had one message. */
static sim_t *start_pair(sim_opts_t world, const rmc_channel_opts_t *receiver_opts,
                         plain_t **sender, plain_t **receiver)
{
    sim_t *sim = sim_create(&world);

    *sender = plain_start(sim, 0, 0, RMC_XMIT, NULL);
    sim->max_message_size = 1000;
    *receiver = plain_start(sim, world.hosts - 1, 1, RMC_RECV, receiver_opts);
    cr_assert_eq(plain_subscribe(*receiver, PLAIN_TAG, 0), 0);
    sim_run_for(sim, RUN_NS);
    cr_assert_eq(plain_send(*sender, PLAIN_TAG, 8), 0);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert_eq((*sender)->successes, 1);
    return sim;
}

static void disable_at_first_warning(rmc_log_level_t level, const char *text, void *process)
{
    rmc_node_t *node = ((sim_process_t *)process)->node;

    (void)level, (void)text;
    rmc_node_dispatcher(node)->on_log = NULL;
    rmc_node_disable(node);
}

static bool disable_during_a_loss(void)
{
    plain_t *sender, *receiver;
    sim_t *sim = start_pair((sim_opts_t){.hosts = 1}, NULL, &sender, &receiver);

    rmc_node_dispatcher(receiver->process->node)->on_log = disable_at_first_warning;
    starve(receiver);
    cr_assert_eq(plain_send(sender, PLAIN_TAG, 2000), 0);
    bool failed = recover(receiver);
    cr_assert_eq(receiver->losses, 0);

    sim_enter(receiver->process);
    rmc_node_enable(receiver->process->node);
    sim_leave(receiver->process);
    sim_run_for(sim, RUN_NS);
    cr_assert_geq(receiver->losses, 1, "allocation %u", failing_allocation);
    plain_end(sim);
    return failed;
}

Test(loss_events, a_loss_waits_while_the_node_is_disabled)
{
    fail_each_allocation(disable_during_a_loss);
}

static bool want_a_dropped_tag(void)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    plain_t *sender, *receiver;

    opts.lookback_size = 1;
    sim_t *sim = start_pair((sim_opts_t){.hosts = 1}, &opts, &sender, &receiver);
    receiver->process->fail_countdown = 1; /* the record of the drop */
    cr_assert_eq(plain_send(sender, OTHER_TAG, 8), 0);
    sim_run_for(sim, 100 * RMC_MS);
    cr_assert(receiver->process->starved && sender->successes == 2);

    receiver->process->starved = false;
    starve(receiver);
    int rc = plain_subscribe(receiver, OTHER_TAG, 0);
    bool failed = recover(receiver);
    cr_assert_eq(receiver->losses, rc == 0, "allocation %u", failing_allocation);
    plain_end(sim);
    return failed;
}

Test(loss_events, a_receive_for_a_dropped_tag_gets_a_loss)
{
    fail_each_allocation(want_a_dropped_tag);
}

static bool be_offered_an_overtaken_stream(void)
{
    plain_t *sender, *receiver;
    sim_t *sim = start_pair((sim_opts_t){.hosts = 2, .tree = true}, NULL, &sender, &receiver);
    rmc_node_t *node = receiver->process->node;
    const rmc_relay_t *later = inspect_first_relay(node);
    rmc_frame_t offer = {
        .kind = RMC_FRAME_MISSED,
        .member = later->sender->record,
        .subscription = later->in->subscription,
        .origin_stream = later->in->source.number - 1,
        .mark.position = RMC_LOG_ORIGIN,
        .log_size = later->log.ring.size,
        .end_seq = 5,
    };

    starve(receiver);
    sim_enter(receiver->process);
    rmc_node_lock(node);
    int rc = rmc_relay_on_offer(later->in->link, &offer);
    rmc_node_unlock(node);
    sim_leave(receiver->process);
    receiver->process->fail_countdown = 0;
    bool failed = recover(receiver);
    cr_assert_eq(receiver->losses, rc == 0, "allocation %u", failing_allocation);
    plain_end(sim);
    return failed;
}

Test(loss_events, an_overtaken_offer_that_is_accepted_gives_a_loss)
{
    fail_each_allocation(be_offered_an_overtaken_stream);
}

static bool have_a_message_refused(void)
{
    plain_t *sender, *receiver;
    sim_t *sim = start_pair((sim_opts_t){.hosts = 1}, NULL, &sender, &receiver);

    cr_assert_eq(plain_send(sender, PLAIN_TAG, 2000), 0);
    starve(sender);
    bool failed = recover(sender);
    cr_assert_eq(sender->failures, 1);
    cr_assert_geq(sender->undelivered, 1, "allocation %u", failing_allocation);
    plain_end(sim);
    return failed;
}

Test(loss_events, a_refused_message_is_undelivered)
{
    fail_each_allocation(have_a_message_refused);
}

Test(loss_events, a_refused_message_is_undelivered_when_the_event_queue_is_full)
{
    plain_t *sender, *receiver;
    sim_t *sim = start_pair((sim_opts_t){.hosts = 1}, NULL, &sender, &receiver);

    cr_assert_eq(plain_send(sender, PLAIN_TAG, 2000), 0);
    sim_keep_away(sender->process, RMC_SECOND);
    rmc_node_context(sender->process->node)->event_count = UINT32_MAX / 2;
    sim_run_for(sim, RUN_NS);
    cr_assert_eq(sender->undelivered, 1);
    plain_end(sim);
}

static bool close_without_an_expected_rank(void)
{
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 1});

    opts.expect = (uint32_t[]){1};
    opts.expect_count = 1;
    plain_t *sender = plain_start(sim, 0, 0, RMC_XMIT, &opts);
    sim_run_for(sim, RUN_NS);
    cr_assert_eq(plain_send(sender, PLAIN_TAG, 8), 0);

    starve(sender);
    int result = plain_close(sender);
    cr_assert_eq(sender->undelivered, 1, "allocation %u", failing_allocation);
    cr_assert_eq(result, RMC_EPARTIAL);
    bool failed = sender->process->starved;
    plain_end(sim);
    return failed;
}

Test(loss_events, a_close_reports_an_absent_rank)
{
    fail_each_allocation(close_without_an_expected_rank);
}

/* The replica reports that message 0 was missed, and message 1 is then consumed. */
static bool miss_an_agreed_message(void)
{
    sim_t *sim = sim_create(&(sim_opts_t){.hosts = 1, .size = 1});
    plain_t *member = plain_start(sim, 0, 0, RMC_RECV, NULL);

    sim_enter(member->process);
    cr_assert_eq(rmc_channel_open_agreed(member->process->node, "b", RMC_BIDIR, NULL, NULL,
                                         &member->channel),
                 0);
    sim_leave(member->process);
    cr_assert_eq(plain_subscribe(member, PLAIN_TAG, 0), 0);
    sim_run_for(sim, RUN_NS);
    cr_assert_eq(plain_send(member, PLAIN_TAG, 8), 0);
    sim_run_for(sim, RUN_NS);

    starve(member);
    sim_enter(member->process);
    rmc_replica_t *replica = &rmc_agreed_of(member->channel)->endpoint.replica;
    replica->settings.ops->report(replica,
                                  &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED, .peer.rank = 1});
    sim_leave(member->process);
    member->process->fail_countdown = 0;
    cr_assert_eq(plain_send(member, PLAIN_TAG, 8), 0);
    bool failed = recover(member);
    cr_assert_eq(member->messages, 2);
    cr_assert_eq(plain_close(member), RMC_EPARTIAL, "allocation %u", failing_allocation);
    cr_assert_eq(member->undelivered, 1, "allocation %u", failing_allocation);
    plain_end(sim);
    return failed;
}

Test(loss_events, a_missed_agreed_message_is_undelivered_and_rules_out_success)
{
    fail_each_allocation(miss_an_agreed_message);
}
