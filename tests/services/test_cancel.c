/* Cancelling operations under way. tests/sim has cancels in deep trees. */
#include "calls.h"

#include <pthread.h>

static call_t calls[3];

static void contribute(rmc_job_t *job, int slot, const char *word)
{
    OK(rmc_allgather_notify(job->nodes[slot], "a", word, strlen(word), NULL, record_result,
                            &calls[slot], RMC_FOREVER));
}

RMC_JOB_BASIC_TEST(cancel, frees_a_collectives_name_while_the_others_go_on_waiting, 3)
{
    static call_t again;

    start_rest(job);
    for (int canceller = 0; canceller < 2; canceller++) {
        contribute(job, canceller, "old");
        contribute(job, !canceller, "kept");
        let_traffic_pass(job);
        EQUAL(rmc_collective_cancel(job->nodes[canceller], "other"), RMC_ENOENT);
        OK(rmc_collective_cancel(job->nodes[canceller], "a"));
        EQUAL(rmc_collective_cancel(job->nodes[canceller], "a"), RMC_ENOENT);
        EQUAL(calls[canceller].ends, 0);
        OK(rmc_allgather_notify(job->nodes[canceller], "a", "new", 3, NULL, record_result, &again,
                                PATIENCE));
        ENDS(job, &calls[canceller], RMC_ECANCELED, "");
        let_traffic_pass(job);

        const char *expected = canceller == 0 ? "0=new 1=kept 2=last" : "0=kept 1=new 2=last";
        contribute(job, 2, "last");
        ENDS(job, &again, 0, expected);
        ENDS(job, &calls[!canceller], 0, expected);
        ENDS(job, &calls[2], 0, expected);
    }
}

/* Rank 0 reads the contribution, and its withdrawal, only once it has made the call itself. */
RMC_JOB_BASIC_TEST(cancel, makes_the_rank_an_absentee, 2)
{
    start_rest(job);
    contribute(job, 1, "gone");
    let_traffic_pass(job);
    OK(rmc_operation_cancel(job->nodes[1], record_result, &calls[1]));
    ENDS(job, &calls[1], RMC_ECANCELED, "");
    let_traffic_pass(job);
    OK(rmc_allgather_notify(job->nodes[0], "a", "", 0, NULL, record_result, calls, BRIEF));
    ENDS(job, calls, RMC_ETIMEDOUT, "1!-2");
}

static void cancel_own_call(const rmc_answer_t *answer, void *node)
{
    EQUAL(answer->peer.rank, 0);
    OK(rmc_collective_cancel(node, "a"));
}

RMC_JOB_BASIC_TEST(cancel, from_the_roots_first_answer_still_releases_the_others, 3)
{
    start_rest(job);
    rmc_collective_opts_t opts = {sizeof opts, .on_answer = cancel_own_call, .arg = job->nodes[0]};
    OK(rmc_allgather_notify(job->nodes[0], "a", "x", 1, &opts, record_result, calls, PATIENCE));
    contribute(job, 1, "y");
    contribute(job, 2, "z");
    ENDS(job, &calls[0], RMC_ECANCELED, "");
    ENDS(job, &calls[1], 0, "0=x 1=y 2=z");
    ENDS(job, &calls[2], 0, "0=x 1=y 2=z");
}

static void reply(const rmc_request_t *request, void *count)
{
    OK(rmc_reply(request, 0, "hi", 2));
    ++*(unsigned *)count;
}

RMC_JOB_BASIC_TEST(cancel, ends_only_the_request_ask_or_transfer_that_it_names, 3)
{
    static unsigned replies;
    rmc_node_t *node = start(job, 0);

    OK(rmc_serve(start(job, 1), TAG_A, reply, &replies));
    OK(rmc_request_notify(node, RANK(2), TAG_A, "", 0, record_result, &calls[0], RMC_FOREVER));
    OK(rmc_ask_notify(node, NULL, 0, TAG_A, "", 0, record_result, &calls[1], RMC_FOREVER));
    OK(rmc_file_send_notify(
        node, RMC_SOURCE_DIR "/LICENSE",
        &(rmc_file_send_opts_t){.struct_size = sizeof(rmc_file_send_opts_t), .receivers = 1},
        record_result, &calls[2], RMC_FOREVER));
    RMC_JOB_UNTIL(job, replies == 1);
    let_traffic_pass(job);
    for (int i = 0; i < 3; i++) {
        EQUAL(calls[i].ends, 0);
        OK(rmc_operation_cancel(node, record_result, &calls[i]));
        EQUAL(rmc_operation_cancel(node, record_result, &calls[i]), RMC_ENOENT);
        ENDS(job, &calls[i], RMC_ECANCELED, ((const char *[]){"2!-34", "1=hi 2!-34", ""})[i]);
    }
}

static rmc_result_t *awaited;

static void *wait_in_two_calls(void *node)
{
    EQUAL(rmc_barrier(node, "b", NULL, NULL, RMC_FOREVER), RMC_ECANCELED);
    EQUAL(rmc_request(node, RANK(1), TAG_A, "", 0, &awaited, RMC_FOREVER), RMC_ECANCELED);
    rmc_result_free(awaited);
    return NULL;
}

RMC_JOB_BASIC_TEST(cancel, wakes_a_thread_that_waits, 2)
{
    rmc_node_t *node = start_threaded(job, 0);
    pthread_t thread;

    OK(pthread_create(&thread, NULL, wait_in_two_calls, node));
    RMC_JOB_UNTIL(job, rmc_collective_cancel(node, "b") == 0);
    RMC_JOB_UNTIL(job, rmc_operation_cancel(node, NULL, &awaited) == 0);
    OK(pthread_join(thread, NULL));
}
