/* Once and in order: across restarts, wrap-around and, on a network, faults. */
#include "api/fixture.h"
#include "channels/channel.h"

static counter_t counter;

RMC_JOB_TEST(sequence, a_restarted_sender_is_heard_even_if_its_first_packets_are_lost, 2)
{
    static inbox_t inbox;
    pair_t pair = connect_pair(job, NULL);

    OK(rmc_subscribe(pair.in, TAG_A, 0, keep, &inbox));
    say(pair.out, TAG_A, "a b c");
    OK(drained(job, pair.out));
    OK(rmc_job_close(job, 0, PATIENCE));
    rmc_channel_t *out = open_on(start(job, 0), "news", RMC_XMIT, NULL);
    await_receivers(job, out, 1);

    if (job->lab != NULL)
        rmc_lab_cut(job->lab, 2);
    say(out, TAG_A, "d");
    rmc_job_step(job);
    if (job->lab != NULL)
        rmc_lab_heal(job->lab, 2);
    say(out, TAG_A, "e");
    HEARS(job, &inbox, "a b c d e");
    HOLDS(inbox.messages[3].seq == 0 && inbox.messages[3].flags == RMC_MESSAGE_RESTART);
    HOLDS(!same_node(inbox.messages[3].sender, inbox.messages[2].sender));
}

RMC_JOB_BASIC_TEST(sequence, the_oldest_message_of_a_full_log_is_still_delivered, 2)
{
    pair_t pair = connect_pair(job, OPTS(.log_size = SMALL_LOG));

    OK(rmc_subscribe(pair.in, TAG_A, 0, count_run, &counter));
    if (job->lab != NULL)
        rmc_lab_cut(job->lab, 2);
    while (send_numbered(pair.out, TAG_A, 0) == 0)
        continue;
    if (job->lab != NULL)
        rmc_lab_heal(job->lab, 2);
    OK(drained(job, pair.out));
    EQUAL(counter.count, query(pair.out).next_seq);
}

/* Sending 2^32 messages would take minutes, so this one test reaches inside to skip them. */
RMC_JOB_BASIC_TEST(sequence, numbers_pass_32_bits_without_wrapping, 2)
{
    static const uint64_t limits[] = {INT32_MAX, UINT32_MAX};
    static counter_t counters[2];

    start_rest(job);
    for (size_t i = 0; i < 2; i++) {
        const char *name = i == 0 ? "signed" : "unsigned";
        rmc_channel_t *out = open_on(job->nodes[0], name, RMC_XMIT, OPTS(.log_size = SMALL_LOG));
        await_receivers(job, out, 0);
        out->shared.log.next_seq = limits[i] - 500;
        send_run(job, out, TAG_A, 1);
        EQUAL(drained(job, out), RMC_ENORECEIVERS);

        rmc_channel_t *in = open_on(job->nodes[1], name, RMC_RECV, NULL);
        OK(rmc_subscribe(in, TAG_A, 0, count_run, &counters[i]));
        await_receivers(job, out, 1);
        send_run(job, out, TAG_A, 1000);
        OK(drained(job, out));
        EQUAL(counters[i].count, 1000);
        EQUAL(counters[i].next_seq, limits[i] + 501);
    }
}

static void broadcast_through_faults(rmc_job_t *job, const char *config_json)
{
    static counter_t counters[RMC_JOB_MAX_RANKS];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json = config_json;
    rmc_channel_t *out = open_on(start_with(job, 0, opts), "SYSTEM", RMC_XMIT, NULL);
    for (int slot = 1; slot < job->slots; slot++) {
        opts.rank = slot == 1 ? RMC_RANK_NONE : RMC_RANK_AUTO;
        rmc_channel_t *in = open_on(start_with(job, slot, opts), "SYSTEM", RMC_RECV, NULL);
        OK(rmc_subscribe(in, TAG_A, 0, count_run, &counters[slot]));
    }
    await_receivers(job, out, job->slots - 1);
    if (job->lab != NULL) {
        rmc_lab_split_batches(job->lab);
        rmc_lab_set_loss(job->lab, 50);
        rmc_lab_set_duplication(job->lab, 100);
    }
    send_run(job, out, TAG_A, 3000);
    OK(drained(job, out));
    for (int slot = 1; slot < job->slots; slot++)
        EQUAL(counters[slot].count, 3000);
}

RMC_JOB_TEST(sequence, ranks_and_a_guest_get_each_message_once, 4)
{
    broadcast_through_faults(job, NULL);
}

RMC_JOB_BASIC_TEST(sequence, ranks_and_a_guest_get_each_message_once_without_multicast, 4)
{
    broadcast_through_faults(job, "{\"udp\": {\"multicast\": \"off\"}}");
}
