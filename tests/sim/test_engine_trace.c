/* The engine's protocol trace says whom a node suspects and why it chooses a relay, at the debug
 * level only. */
#include "fixture.h"

#include "inspect.h"

#define TREE_HOSTS 12U

static sim_t *start(sim_opts_t opts, unsigned ranks, rmc_log_level_t level)
{
    opts.on_log = fixture_keep_trace;
    opts.log_level = level;
    return fixture_start(&opts, ranks);
}

static sim_t *start_tree(unsigned ranks, rmc_log_level_t level)
{
    return start((sim_opts_t){.hosts = TREE_HOSTS, .tree = true, .unicast_only = true}, ranks,
                 level);
}

static void send_to_all(sim_t *sim)
{
    sim_send(fixture_stream(sim), 10, 1000, 1000);
    fixture_settle(sim, 30 * RMC_SECOND);
}

static sim_process_t *busiest_relay(const sim_t *sim)
{
    sim_process_t *busiest = sim->processes[1];

    for (unsigned i = 2; i < sim->process_count; i++) {
        if (inspect_receivers_below(sim->processes[i]) > inspect_receivers_below(busiest))
            busiest = sim->processes[i];
    }
    cr_assert_gt(inspect_receivers_below(busiest), 0);
    return busiest;
}

Test(engine_trace, says_who_is_suspected_and_why)
{
    sim_t *sim = start((sim_opts_t){.hosts = 3}, 3, RMC_LOG_DEBUG);
    const sim_process_t *sender = sim->processes[0];

    send_to_all(sim);
    cr_assert_eq(fixture_count_in_trace(sender, "suspecting"), 0);
    sim_crash(sim->processes[2]);
    send_to_all(sim);
    fixture_expect_trace(sender, "suspecting rank 2: its host has refused a packet\n");
    fixture_expect_trace(sender, "rank 2 has failed: it has answered by no route for ");
    fixture_expect_trace(sender, " ms, and its host refuses packets\n");
    cr_expect_eq(fixture_count_in_trace(sender, "suspecting rank 1"), 0);
    fixture_end(sim);
}

Test(engine_trace, says_that_a_peer_failed_by_silence)
{
    sim_t *sim = start((sim_opts_t){.hosts = 3, .faults.no_refusals = true}, 3, RMC_LOG_DEBUG);

    sim_crash(sim->processes[2]);
    send_to_all(sim);
    fixture_expect_trace(sim->processes[0], "rank 2 has failed: it has answered by no route for ");
    fixture_expect_trace(sim->processes[1], " removes rank 2: it was silent for too long\n");
    cr_expect_eq(fixture_count_in_trace(sim->processes[0], "refuses"), 0);
    cr_expect_eq(fixture_count_in_trace(sim->processes[0], "rank 1 has failed"), 0);
    fixture_end(sim);
}

Test(engine_trace, says_why_each_remote_receiver_has_its_relay)
{
    sim_t *sim = start_tree(2 * TREE_HOSTS, RMC_LOG_DEBUG);
    const sim_process_t *sender = sim->processes[0];

    send_to_all(sim);
    for (unsigned rank = 1; rank < sim->process_count; rank++) {
        if (sim->processes[rank]->host != sender->host)
            fixture_expect_trace(sender, ": rank %u is served by ", rank);
    }
    fixture_expect_trace(sender, " is served by this node: this node has room for another child\n");
    fixture_expect_trace(sender, ": that subtree is the smallest\n");
    fixture_expect_trace(sender, ": that subtree has its host, so the bytes go there once\n");
    fixture_expect_trace(sender, " is served by rank %u: ", busiest_relay(sim)->rank);
    fixture_end(sim);
}

Test(engine_trace, says_why_a_relay_is_replaced)
{
    sim_t *sim = start_tree(TREE_HOSTS, RMC_LOG_DEBUG);
    unsigned reparented = 0;

    send_to_all(sim);
    sim_process_t *relay = busiest_relay(sim);
    unsigned orphans = inspect_receivers_below(relay);
    sim_crash(relay);
    send_to_all(sim);
    /* The relay is bypassed on suspicion, so none is left below it by the time of the verdict. */
    fixture_expect_trace(
        sim->processes[0],
        "the subtree of rank %u is assigned again: it has a slow or silent member\n", relay->rank);
    fixture_expect_trace(sim->processes[0],
                         "child rank %u has failed, so 0 receivers below it need a new relay\n",
                         relay->rank);
    for (unsigned rank = 1; rank < TREE_HOSTS; rank++)
        reparented +=
            fixture_count_in_trace(sim->processes[rank], "rank 0 now comes through rank ") > 0;
    cr_expect_geq(reparented, orphans);
    fixture_end(sim);
}

Test(engine_trace, is_off_above_the_debug_level)
{
    for (rmc_log_level_t level = RMC_LOG_ERROR; level < RMC_LOG_DEBUG; level++) {
        sim_t *sim = start_tree(TREE_HOSTS, level);

        send_to_all(sim);
        sim_crash(busiest_relay(sim));
        send_to_all(sim);
        for (unsigned rank = 0; rank < TREE_HOSTS; rank++)
            cr_assert_str_empty(fixture_trace(sim->processes[rank]));
        fixture_end(sim);
    }
}
