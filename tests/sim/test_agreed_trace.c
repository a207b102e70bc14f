/* The protocol trace of an agreed channel says why the replicas act, at the debug level only. */
#include "agreed_app.h"

#include "fixture.h"

#define RANKS 5
#define TIMEOUT_NS (30 * RMC_SECOND)

static sim_t *sim;
static agreed_record_t *record;
static agreed_app_t *apps[RANKS];

static void begin(rmc_log_level_t level)
{
    sim = sim_create(&(sim_opts_t){.seed = 1,
                                   .hosts = RANKS,
                                   .size = RANKS,
                                   .on_log = fixture_keep_trace,
                                   .log_level = level});
    record = agreed_record_create(sim);
}

static void join(unsigned rank)
{
    apps[rank] = agreed_open(record, agreed_spawn(record, rank, rank), RMC_BIDIR, true);
}

static void join_all(rmc_log_level_t level)
{
    begin(level);
    for (unsigned rank = 0; rank < RANKS; rank++)
        join(rank);
    agreed_settle(record, TIMEOUT_NS);
    sim_run_for(sim, RMC_SECOND);
}

static void expect_line(unsigned rank, const char *text)
{
    fixture_expect_trace(apps[rank]->process, "%s", text);
}

static void end(void)
{
    cr_assert_not(sim_failed(sim), "%s", sim->failure);
    sim_destroy(sim);
}

TestSuite(agreed_trace, .fini = end);

Test(agreed_trace, says_why_a_joiner_waits_once)
{
    static const char reason[] =
        "channel \"table\": rank 0: waits to join: most of the job is out of reach\n";

    begin(RMC_LOG_DEBUG);
    join(0);
    sim_run_for(sim, 10 * RMC_SECOND);
    expect_line(0, reason);
    cr_assert_eq(fixture_count_in_trace(apps[0]->process, reason), 1);

    join(1);
    join(2);
    agreed_settle(record, TIMEOUT_NS);
    expect_line(0, "rank 0: founds the channel");
    expect_line(1, "rank 1: waits to join: another node is to found the channel");

    join(3);
    agreed_settle(record, TIMEOUT_NS);
    expect_line(3, "rank 3: waits to join: the channel exists");
}

Test(agreed_trace, says_who_is_suspected_and_why_the_view_changes)
{
    join_all(RMC_LOG_DEBUG);
    sim_kill(apps[4]->process);
    agreed_settle(record, TIMEOUT_NS);
    expect_line(0, "rank 4: is suspected: the job's view no longer has it");
    expect_line(0, ": a voter is suspected or has left");
    expect_line(3, "rank 4: is removed by view");
}

/* Two senders notice the silence at the same time, so their ballots compete. */
Test(agreed_trace, says_why_the_orderer_is_replaced_and_a_ballot_is_refused)
{
    join_all(RMC_LOG_DEBUG);
    sim_stop(apps[0]->process, RMC_SECOND);
    cr_assert(agreed_send(apps[1], 10) && agreed_send(apps[2], 10));
    agreed_settle(record, TIMEOUT_NS);

    unsigned first =
        agreed_replica(apps[1])->view.own_index < agreed_replica(apps[2])->view.own_index ? 1 : 2;
    expect_line(first, "starts a view change, with ballot 1.");
    expect_line(first, ": the orderer is silent while a message waits");
    expect_line(first, "abandons ballot 1.");
    expect_line(3 - first, " is refused: ballot 1.");
}

Test(agreed_trace, is_off_above_the_debug_level)
{
    join_all(RMC_LOG_INFO);
    sim_kill(apps[0]->process);
    agreed_settle(record, TIMEOUT_NS);
    for (unsigned rank = 0; rank < RANKS; rank++)
        cr_assert_str_empty(fixture_trace(apps[rank]->process));
}
