/* Collectives and asks in a job that grows and retires ranks, or is too large to look up. */
#include "calls.h"

static call_t calls[RMC_JOB_MAX_RANKS];
static unsigned handled[RMC_JOB_MAX_RANKS];

static void answer(const rmc_request_t *request, void *count)
{
    ++*(unsigned *)count;
    OK(rmc_reply(request, 0, "ok", 2));
}

static void start_server(rmc_job_t *job, int slot)
{
    OK(rmc_serve(start(job, slot), TAG_A, answer, &handled[slot]));
}

static void start_joined(rmc_job_t *job, int count)
{
    for (int slot = 0; slot < count; slot++) {
        start_server(job, slot);
        RMC_JOB_UNTIL(job, rmc_node_view(job->nodes[slot]) != 0);
    }
}

static void await_resized(rmc_job_t *job, int count)
{
    for (int slot = 0; slot < count; slot++)
        next_event(job, slot, RMC_EVENT_RESIZED);
}

static void enter(rmc_job_t *job, int slot, const rmc_collective_opts_t *opts)
{
    OK(rmc_barrier_notify(job->nodes[slot], "b", opts, record_result, &calls[slot], PATIENCE));
}

static void contribute(rmc_job_t *job, int slot)
{
    OK(rmc_allgather_notify(job->nodes[slot], "a", &"abcdefgh"[slot], 1, NULL, record_result,
                            &calls[slot], PATIENCE));
}

static void ask(rmc_job_t *job, int slot)
{
    OK(rmc_ask_notify(job->nodes[slot], NULL, 0, TAG_A, NULL, 0, record_result, &calls[slot],
                      PATIENCE));
}

RMC_JOB_BASIC_TEST(whole_job, includes_the_ranks_that_it_has_grown_by, 3)
{
    job->size = 2;
    start_joined(job, 2);
    OK(rmc_node_grow(job->nodes[0], 3));
    await_resized(job, 2);
    enter(job, 0, NULL);
    enter(job, 1, NULL);
    let_traffic_pass(job);
    EQUAL(calls[0].ends + calls[1].ends, 0);

    job->size = 3;
    start_server(job, 2);
    enter(job, 2, NULL);
    for (int slot = 0; slot < 3; slot++)
        ENDS(job, &calls[slot], 0, "");
    ask(job, 1);
    ENDS(job, &calls[1], 0, "0=ok 2=ok");
}

RMC_JOB_BASIC_TEST(whole_job, leaves_out_retired_ranks, 5)
{
    start_joined(job, 5);
    OK(rmc_node_retire(job->nodes[1], 0));
    OK(rmc_node_retire(job->nodes[1], 3));
    await_resized(job, 5);
    await_resized(job, 5);
    OK(rmc_job_close(job, 0, PATIENCE));
    EQUAL(rmc_barrier(job->nodes[3], "b", NULL, NULL, PATIENCE), RMC_EINVAL);

    enter(job, 1, NULL);
    enter(job, 2, AMONG(4, 2, 1));
    enter(job, 4, NULL);
    ENDS(job, &calls[1], 0, "");
    ENDS(job, &calls[2], 0, "");
    ENDS(job, &calls[4], 0, "");
    ask(job, 2);
    ENDS(job, &calls[2], 0, "1=ok 4=ok");
    EQUAL(handled[3], 0);
}

RMC_JOB_BASIC_TEST(whole_job, a_waiting_collective_follows_growth, 4)
{
    job->size = 3;
    start_joined(job, 3);
    contribute(job, 0);
    contribute(job, 1);
    let_traffic_pass(job);
    OK(rmc_node_grow(job->nodes[2], 4));
    await_resized(job, 3);
    job->size = 4;
    start(job, 3);
    contribute(job, 2);
    contribute(job, 3);
    for (int slot = 0; slot < 4; slot++)
        ENDS(job, &calls[slot], 0, "0=a 1=b 2=c 3=d");
}

/* Without rank 7 the tree is binary, and rank 1 has contributed for ranks 2 and 3. */
RMC_JOB_BASIC_TEST(whole_job, a_waiting_collective_goes_on_once_the_absentee_is_retired, 8)
{
    start_joined(job, 7);
    OK(rmc_node_retire(job->nodes[0], 7));
    await_resized(job, 6);
    for (int slot = 0; slot < 6; slot++)
        contribute(job, slot);
    let_traffic_pass(job);
    OK(rmc_node_retire(job->nodes[5], 6));
    for (int slot = 0; slot < 6; slot++)
        ENDS(job, &calls[slot], 0, "0=a 1=b 2=c 3=d 4=e 5=f");
}

RMC_JOB_BASIC_TEST(whole_job, a_rank_that_is_retired_while_it_waits_is_told, 3)
{
    start_joined(job, 3);
    contribute(job, 0);
    contribute(job, 1);
    let_traffic_pass(job);
    OK(rmc_node_retire(job->nodes[2], 0));
    ENDS(job, &calls[0], RMC_EINVAL, "");
    await_resized(job, 3);
    contribute(job, 2);
    ENDS(job, &calls[1], 0, "1=b 2=c");
    ENDS(job, &calls[2], 0, "1=b 2=c");
}

/* Rank 1 finds both the release and the new size waiting. */
RMC_JOB_BASIC_TEST(whole_job, growth_after_the_release_restarts_nobody, 2)
{
    start_joined(job, 2);
    next_event(job, 1, RMC_EVENT_JOINED);
    enter(job, 1, NULL);
    job->driven[1] = false;
    enter(job, 0, NULL);
    ENDS(job, &calls[0], 0, "");
    OK(rmc_node_grow(job->nodes[0], 3));
    RMC_JOB_UNTIL(job, rmc_node_size(job->nodes[1]) == 3);
    job->driven[1] = true;
    ENDS(job, &calls[1], 0, "");
}

RMC_JOB_BASIC_TEST(whole_job, calls_before_the_join_take_the_running_jobs_ranks, 4)
{
    static call_t asked;

    for (int slot = 2; slot < 4; slot++) {
        start_server(job, slot);
        RMC_JOB_UNTIL(job, rmc_node_view(job->nodes[slot]) != 0);
    }
    OK(rmc_node_retire(job->nodes[2], 0));
    for (int slot = 2; slot < 4; slot++) {
        next_event(job, slot, RMC_EVENT_RESIZED);
        contribute(job, slot);
    }
    job->size = 2;
    start(job, 1);
    contribute(job, 1);
    OK(rmc_ask_notify(job->nodes[1], NULL, 0, TAG_A, NULL, 0, record_result, &asked, PATIENCE));
    for (int slot = 1; slot < 4; slot++)
        ENDS(job, &calls[slot], 0, "1=b 2=c 3=d");
    ENDS(job, &asked, 0, "2=ok 3=ok");
    HOLDS(handled[2] == 1 && handled[3] == 1);
}

RMC_JOB_BASIC_TEST(whole_job, a_node_of_size_one_waits_for_a_job_that_is_larger, 2)
{
    start(job, 1);
    RMC_JOB_UNTIL(job, rmc_node_view(job->nodes[1]) != 0);
    job->size = 1;
    start(job, 0);
    contribute(job, 0);
    contribute(job, 1);
    ENDS(job, &calls[0], 0, "0=a 1=b");
    ENDS(job, &calls[1], 0, "0=a 1=b");
}

RMC_JOB_BASIC_TEST(whole_job, a_node_of_size_one_is_released_once_it_has_found_no_job, 2)
{
    job->size = 1;
    start(job, 0);
    contribute(job, 0);
    ENDS(job, &calls[0], 0, "0=a");
}

/* In a job of 200, rank 130 is neither the parent nor a child of rank 0. */
static void start_far_rank(rmc_job_t *job)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    rmc_name_t name;

    opts.rank = 130;
    rmc_name_t own = rmc_node_name(start_with(job, 1, opts));
    RMC_JOB_UNTIL(job,
                  rmc_node_lookup(job->nodes[0], RANK(130), &name) == 0 && same_node(name, own));
}

RMC_JOB_BASIC_TEST(large_barrier, fails_for_a_departure_before_or_during_the_call, 2)
{
    job->size = 200;
    start(job, 0);
    for (int round = 0; round < 3; round++) {
        start_far_rank(job);
        if (round == 1) {
            enter(job, 0, NULL);
            let_traffic_pass(job);
            EQUAL(calls[0].ends, 0);
        }
        OK(rmc_job_close(job, 1, PATIENCE));
        next_event(job, 0, RMC_EVENT_LEFT);
        if (round != 1)
            enter(job, 0, NULL);
        ENDS(job, &calls[0], RMC_EPEER, "130!-32");
    }
}

RMC_JOB_BASIC_TEST(large_barrier, ignores_a_late_event_about_a_rank_that_has_restarted, 2)
{
    job->size = 200;
    start_joined(job, 1);
    start_far_rank(job);
    job->driven[0] = false;
    OK(rmc_job_close(job, 1, PATIENCE));
    start_far_rank(job);
    enter(job, 0, NULL);
    job->driven[0] = true;
    next_event(job, 0, RMC_EVENT_LEFT);
    let_traffic_pass(job);
    EQUAL(calls[0].ends, 0);
}
