#include "calls.h"

static call_t call;
static _Atomic unsigned handled[RMC_JOB_MAX_RANKS];

static void echo(const rmc_request_t *request, void *arg)
{
    (void)arg;
    handled[rmc_node_name(request->node).rank]++;
    EQUAL((uintptr_t)request->data % 8, 0);
    OK(rmc_reply(request, 0, request->data, request->size));
}

static void refuse(const rmc_request_t *request, void *arg)
{
    (void)arg;
    OK(rmc_reply(request, RMC_EACCESS, "why", 3));
}

static void defer_reply(const rmc_request_t *request, void *kept)
{
    *(rmc_request_t *)kept = *request;
    handled[rmc_node_name(request->node).rank]++;
}

static void request(rmc_node_t *node, const rmc_name_t *to, rmc_tag_t tag, int timeout_ms)
{
    OK(rmc_request_notify(node, to, tag, "hi", 2, record_result, &call, timeout_ms));
}

RMC_JOB_TEST(request, gets_the_handlers_status_and_data, 2)
{
    rmc_node_t *node = start(job, 0);
    rmc_node_t *server = start_threaded(job, 1);
    uint8_t *large = make_pattern(1, 9 << 20);
    rmc_result_t *result;

    OK(rmc_serve(server, TAG_A, echo, NULL));
    OK(rmc_serve(server, TAG_B, refuse, NULL));
    OK(rmc_request(node, RANK(1), TAG_A, large, 9 << 20, &result, PATIENCE));
    HOLDS(result->count == 1 && same_node(result->answers[0].peer, rmc_node_name(server)));
    HOLDS(result->answers[0].size == 9 << 20 && is_pattern(result->answers[0].data, 1, 9 << 20));
    rmc_result_free(result);
    free(large);

    EQUAL(rmc_request(node, RANK(1), TAG_B, NULL, 0, &result, PATIENCE), RMC_EACCESS);
    SAME_TEXT(result->answers[0].data, "why");
    rmc_result_free(result);
    OK(rmc_unserve(server, TAG_B));
    EQUAL(rmc_request(node, RANK(1), TAG_B, NULL, 0, NULL, PATIENCE), RMC_ENOENT);
    OK(rmc_request(server, RANK(1), TAG_A, NULL, 0, NULL, PATIENCE));
}

RMC_JOB_BASIC_TEST(request, waits_for_a_server_to_start_and_for_a_late_reply, 2)
{
    static rmc_request_t kept;

    request(start(job, 0), RANK(1), TAG_A, PATIENCE);
    start(job, 1);
    let_traffic_pass(job);
    OK(rmc_serve(job->nodes[1], TAG_A, defer_reply, &kept));
    RMC_JOB_UNTIL(job, handled[1] == 1);
    OK(rmc_reply(&kept, 0, "late", 4));
    OK(rmc_reply(&kept, 0, "again", 5));
    ENDS(job, &call, 0, "1=late");
}

RMC_JOB_BASIC_TEST(request, late_reply_does_not_complete_the_next_request, 2)
{
    static rmc_request_t kept;
    rmc_node_t *node = start(job, 0);

    OK(rmc_serve(start(job, 1), TAG_A, defer_reply, &kept));
    request(node, RANK(1), TAG_A, BRIEF);
    ENDS(job, &call, RMC_ETIMEDOUT, "1!-2");
    RMC_JOB_UNTIL(job, handled[1] == 1);
    rmc_request_t first = kept;
    request(node, RANK(1), TAG_A, PATIENCE);
    RMC_JOB_UNTIL(job, handled[1] == 2);
    OK(rmc_reply(&first, 0, "first", 5));
    OK(rmc_reply(&kept, 0, "second", 6));
    ENDS(job, &call, 0, "1=second");

    rmc_job_close(job, 0, 0);
    RMC_JOB_UNTIL(job, count_events(1, RMC_EVENT_LEFT) + count_events(1, RMC_EVENT_FAILED) > 0);
    EQUAL(rmc_reply(&kept, 0, NULL, 0), RMC_EPEER);
}

RMC_JOB_BASIC_TEST(request, fails_when_the_server_leaves_and_reaches_its_restart_by_rank, 2)
{
    static rmc_request_t kept;
    rmc_node_t *node = start(job, 0);

    OK(rmc_serve(start(job, 1), TAG_A, defer_reply, &kept));
    request(node, RANK(1), TAG_A, RMC_FOREVER);
    RMC_JOB_UNTIL(job, handled[1] == 1);
    rmc_name_t old = rmc_node_name(job->nodes[1]);
    old.job = NULL;
    rmc_job_close(job, 1, PATIENCE);
    ENDS(job, &call, RMC_EPEER, "1!-32");

    OK(rmc_serve(start(job, 1), TAG_A, echo, NULL));
    RMC_JOB_UNTIL(job, count_events(0, RMC_EVENT_JOINED) == 2);
    request(node, &old, TAG_A, PATIENCE);
    ENDS(job, &call, RMC_EPEER, "1!-32");
    request(node, RANK(1), TAG_A, PATIENCE);
    ENDS(job, &call, 0, "1=hi");
}

static void check_number(const rmc_result_t *result, void *arg)
{
    OK(result->status);
    EQUAL(*(const uint32_t *)result->answers[0].data, (uintptr_t)arg);
    call.ends++;
}

RMC_JOB_BASIC_TEST(request, requests_that_overflow_the_log_each_get_their_reply, 2)
{
    rmc_node_t *node = start_configured(job, 0, SMALL_LOGS);

    OK(rmc_serve(start_configured(job, 1, SMALL_LOGS), TAG_A, echo, NULL));
    for (uint32_t i = 0; i < 3000; i++)
        OK(rmc_request_notify(node, RANK(1), TAG_A, &i, sizeof i, check_number,
                              (void *)(uintptr_t)i, PATIENCE));
    RMC_JOB_UNTIL(job, call.ends == 3000);
}

RMC_JOB_BASIC_TEST(request, invalid_calls_and_full_send_queue_are_refused, 2)
{
    enum { SIZE = 8 << 20 };
    rmc_node_t *node = start(job, 0);
    void *data = calloc(1, SIZE);
    unsigned taken = 0;
    int rc;

    EQUAL(rmc_request(node, NULL, TAG_A, NULL, 0, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_request(node, RANK(2), TAG_A, NULL, 0, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_request(node, RANK(1), RMC_TAG_WILDCARD, NULL, 0, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_ask(node, LIST(1, 1), TAG_A, NULL, 0, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_serve(node, TAG_A, NULL, NULL), RMC_EINVAL);
    EQUAL(rmc_unserve(node, TAG_A), RMC_ENOENT);
    OK(rmc_serve(node, TAG_A, echo, NULL));
    EQUAL(rmc_serve(node, TAG_A, echo, NULL), RMC_EEXIST);
    EQUAL(rmc_reply(&(rmc_request_t){.node = node}, 1, NULL, 0), RMC_EINVAL);

    while ((rc = rmc_request_notify(node, RANK(1), TAG_A, data, SIZE, record_result, &call,
                                    RMC_FOREVER)) == 0)
        taken++;
    EQUAL(rc, RMC_ELIMIT);
    OK(rmc_job_close(job, 0, RMC_FOREVER));
    HOLDS(taken >= 8 && taken <= 10 && call.ends == taken && call.status == RMC_ECLOSED);
    free(data);
}

RMC_JOB_BASIC_TEST(ask, gives_a_status_for_each_rank, 6)
{
    static rmc_request_t kept;

    start_rest(job);
    OK(rmc_serve(job->nodes[1], TAG_A, echo, NULL));
    OK(rmc_serve(job->nodes[2], TAG_A, refuse, NULL));
    OK(rmc_serve(job->nodes[3], TAG_B, echo, NULL));
    OK(rmc_serve(job->nodes[4], TAG_A, defer_reply, &kept));
    OK(rmc_ask_notify(job->nodes[0], LIST(4, 3, 2, 1), TAG_A, "hi", 2, record_result, &call,
                      PATIENCE));
    RMC_JOB_UNTIL(job, handled[4] == 1);
    rmc_job_close(job, 4, PATIENCE);
    ENDS(job, &call, RMC_EPARTIAL, "1=hi 2!-20 3!-12 4!-32");

    OK(rmc_ask_notify(job->nodes[0], LIST(4, 5), TAG_A, "hi", 2, record_result, &call, BRIEF));
    ENDS(job, &call, RMC_EPARTIAL, "4!-32 5!-2");
    SAME_TEXT(call.text, "rank 4: the peer has left or failed; rank 5: timed out");
    let_traffic_pass(job);
    EQUAL(handled[1], 1);
}

RMC_JOB_TEST(ask, reaches_late_servers_and_each_server_once, 4)
{
    static rmc_request_t kept;
    rmc_node_t *node = start(job, 0);

    OK(rmc_serve(node, TAG_A, echo, NULL));
    OK(rmc_serve(start(job, 1), TAG_A, defer_reply, &kept));
    start(job, 2);
    OK(rmc_ask_notify(node, NULL, 0, TAG_A, "hi", 2, record_result, &call, PATIENCE));
    RMC_JOB_UNTIL(job, handled[1] == 1);
    OK(rmc_serve(job->nodes[2], TAG_A, echo, NULL));
    RMC_JOB_UNTIL(job, handled[2] == 1);
    OK(rmc_serve(start(job, 3), TAG_A, echo, NULL));
    RMC_JOB_UNTIL(job, handled[3] == 1);
    OK(rmc_reply(&kept, 0, "slow", 4));
    ENDS(job, &call, 0, "1=slow 2=hi 3=hi");
    HOLDS(handled[0] == 0 && handled[1] == 1 && handled[2] == 1 && handled[3] == 1);

    OK(rmc_ask_notify(node, LIST(0, 2), TAG_A, "me", 2, record_result, &call, PATIENCE));
    ENDS(job, &call, 0, "0=me 2=me");
}

RMC_JOB_BASIC_TEST(ask, skips_the_restart_of_a_rank_that_already_failed, 3)
{
    static rmc_request_t kept;
    static call_t other;
    rmc_node_t *node = start(job, 0);

    OK(rmc_serve(start(job, 1), TAG_A, defer_reply, &kept));
    OK(rmc_ask_notify(node, LIST(1, 2), TAG_A, "hi", 2, record_result, &call, PATIENCE));
    RMC_JOB_UNTIL(job, handled[1] == 1);
    rmc_job_close(job, 1, PATIENCE);
    next_event(job, 0, RMC_EVENT_LEFT);

    /* Once the successor has answered another ask, it hears the copy that is made for rank 2. */
    OK(rmc_serve(start(job, 1), TAG_A, echo, NULL));
    OK(rmc_serve(job->nodes[1], TAG_B, refuse, NULL));
    RMC_JOB_UNTIL(job, count_events(0, RMC_EVENT_JOINED) == 2);
    OK(rmc_ask_notify(node, LIST(1), TAG_B, NULL, 0, record_result, &other, PATIENCE));
    ENDS(job, &other, RMC_EPARTIAL, "1!-20");
    OK(rmc_serve(start(job, 2), TAG_A, echo, NULL));
    ENDS(job, &call, RMC_EPARTIAL, "1!-32 2=hi");
    let_traffic_pass(job);
    EQUAL(handled[1], 1);
}

RMC_JOB_BASIC_TEST(ask, a_guest_asks_the_members_of_a_job_of_unknown_size, 3)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    job->size = 0;
    opts.rank = RMC_RANK_NONE;
    rmc_node_t *guest = start_with(job, 2, opts);
    EQUAL(rmc_ask(guest, NULL, 0, TAG_A, NULL, 0, NULL, PATIENCE), RMC_ENORECEIVERS);
    for (int slot = 0; slot < 2; slot++) {
        OK(rmc_serve(start(job, slot), TAG_A, echo, NULL));
        next_event(job, 2, RMC_EVENT_JOINED);
    }
    OK(rmc_ask_notify(guest, NULL, 0, TAG_A, "hi", 2, record_result, &call, PATIENCE));
    ENDS(job, &call, 0, "0=hi 1=hi");
}

/* Rank 0 is the root of the tree, and the last rank that of the mirrored one. */
RMC_JOB_BASIC_TEST(ask, merged_replies_get_past_ranks_that_compute, 12)
{
    static rmc_request_t kept[12];

    for (int slot = 0; slot < 12; slot++)
        OK(rmc_serve(start(job, slot), TAG_A, defer_reply, &kept[slot]));
    for (unsigned round = 1; round <= 2; round++) {
        OK(rmc_ask_notify(job->nodes[5], NULL, 0, TAG_A, "", 0, record_result, &call, PATIENCE));
        for (int slot = 0; slot < 12; slot++) {
            job->driven[slot] = true;
            RMC_JOB_UNTIL(job, slot == 5 || handled[slot] == round);
        }
        for (int slot = 0; slot < 12; slot++) {
            if (slot == 5)
                continue;
            OK(rmc_reply(&kept[slot], 0, "", 0));
            job->driven[slot] = round == 1 && slot != 0;
        }
        ENDS(job, &call, 0, "0= 1= 2= 3= 4= 6= 7= 8= 9= 10= 11=");
    }
}
