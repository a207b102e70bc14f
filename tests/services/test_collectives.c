/* Barrier and allgather on real transports. tests/sim has deep trees and random faults. */
#include "calls.h"

#include <pthread.h>

static call_t calls[RMC_JOB_MAX_RANKS];

static void enter(rmc_job_t *job, int slot, const char *name, const rmc_collective_opts_t *opts,
                  int timeout_ms)
{
    OK(rmc_barrier_notify(job->nodes[slot], name, opts, record_result, &calls[slot], timeout_ms));
}

static void contribute(rmc_job_t *job, int slot, const char *name, const char *word,
                       const rmc_collective_opts_t *opts, call_t *call)
{
    OK(rmc_allgather_notify(job->nodes[slot], name, word, strlen(word), opts, record_result, call,
                            PATIENCE));
}

/* After these barriers, the release goes by channel. */
static void warm_up(rmc_job_t *job)
{
    start_rest(job);
    for (int round = 0; round < 2; round++) {
        for (int slot = 0; slot < job->slots; slot++)
            enter(job, slot, "warm", NULL, PATIENCE);
        for (int slot = 0; slot < job->slots; slot++)
            ENDS(job, &calls[slot], 0, "");
        let_traffic_pass(job);
    }
}

RMC_JOB_TEST(barrier, releases_nobody_until_every_rank_has_entered, 4)
{
    warm_up(job);
    for (int last = 0; last < 4; last++) {
        for (int i = 1; i < 4; i++)
            enter(job, (last + i) % 4, "b", NULL, PATIENCE);
        let_traffic_pass(job);
        EQUAL(calls[0].ends + calls[1].ends + calls[2].ends + calls[3].ends, 0);
        enter(job, last, "b", NULL, PATIENCE);
        EQUAL(calls[last].ends, 0);
        for (int slot = 0; slot < 4; slot++)
            ENDS(job, &calls[slot], 0, "");
    }
}

RMC_JOB_BASIC_TEST(barrier, waits_for_ranks_that_have_yet_to_start, 3)
{
    for (int slot = 2; slot >= 0; slot--) {
        start(job, slot);
        enter(job, slot, "b", NULL, PATIENCE);
        rmc_job_step(job);
    }
    for (int slot = 0; slot < 3; slot++)
        ENDS(job, &calls[slot], 0, "");
}

RMC_JOB_BASIC_TEST(barrier, timeout_fails_every_rank_and_names_the_absentees, 5)
{
    for (int slot = 0; slot < 4; slot++)
        start(job, slot);
    enter(job, 1, "b", NULL, BRIEF);
    enter(job, 3, "b", NULL, RMC_FOREVER);
    ENDS(job, &calls[1], RMC_ETIMEDOUT, "0!-2 2!-2 4!-2");
    ENDS(job, &calls[3], RMC_ETIMEDOUT, "0!-2 2!-2 4!-2");
    SAME_TEXT(calls[1].text, "rank 0, rank 2, rank 4: timed out");

    /* What the failed calls sent does not count towards the next. */
    start(job, 4);
    for (int slot = 0; slot < 5; slot += 2)
        enter(job, slot, "b", NULL, PATIENCE);
    let_traffic_pass(job);
    EQUAL(calls[0].ends, 0);
    enter(job, 1, "b", NULL, PATIENCE);
    enter(job, 3, "b", NULL, PATIENCE);
    for (int slot = 0; slot < 5; slot++)
        ENDS(job, &calls[slot], 0, "");
}

static void drive_alone(rmc_job_t *job, int slot, unsigned duration_ms)
{
    uint64_t end_ms = rmc_job_now_ms() + duration_ms;

    for (int each = 0; each < job->slots; each++)
        job->driven[each] = each == slot;
    RMC_JOB_UNTIL(job, rmc_job_now_ms() > end_ms);
    for (int each = 0; each < job->slots; each++)
        job->driven[each] = true;
}

/* Rank 1 starts an absentee search, and then computes for longer than the search waits. */
RMC_JOB_BASIC_TEST(barrier, busy_searcher_does_not_blame_ranks_that_answered, 3)
{
    warm_up(job);
    enter(job, 0, "b", NULL, RMC_FOREVER);
    enter(job, 1, "b", NULL, 1);
    drive_alone(job, 1, 10);
    drive_alone(job, 0, 300);
    ENDS(job, &calls[1], RMC_ETIMEDOUT, "2!-2");
}

RMC_JOB_BASIC_TEST(barrier, departure_fails_waiting_and_later_calls, 4)
{
    warm_up(job);
    enter(job, 1, "b", NULL, RMC_FOREVER);
    let_traffic_pass(job);
    rmc_job_close(job, 2, PATIENCE);
    ENDS(job, &calls[1], RMC_EPEER, "2!-32");
    SAME_TEXT(calls[1].text, "rank 2: the peer has left or failed");
    for (int slot = 0; slot < 4; slot += 3) {
        enter(job, slot, "b", NULL, RMC_FOREVER);
        ENDS(job, &calls[slot], RMC_EPEER, "2!-32");
    }
}

RMC_JOB_BASIC_TEST(barrier, departure_after_release_fails_no_other_rank, 3)
{
    warm_up(job);
    for (int slot = 0; slot < 3; slot++)
        enter(job, slot, "last", NULL, PATIENCE);
    job->driven[2] = false;
    ENDS(job, &calls[1], 0, "");
    OK(rmc_job_close(job, 1, PATIENCE));
    job->driven[2] = true;
    ENDS(job, &calls[2], 0, "");
    ENDS(job, &calls[0], 0, "");
}

RMC_JOB_BASIC_TEST(barrier, close_ends_the_barrier_without_waiting_for_absentees, 3)
{
    start(job, 0);
    start(job, 1);
    enter(job, 1, "b", NULL, RMC_FOREVER);
    let_traffic_pass(job);
    OK(rmc_job_close(job, 1, RMC_FOREVER));
    ENDS(job, &calls[1], RMC_ECLOSED, "");
}

static void wait_in_callback(const rmc_result_t *result, void *node)
{
    EQUAL(rmc_barrier(node, "b", AMONG(0), NULL, PATIENCE), RMC_ECALLBACK);
    record_result(result, &calls[0]);
}

RMC_JOB_BASIC_TEST(barrier, invalid_calls_are_refused, 2)
{
    rmc_node_t *node = start_configured(job, 0, "{\"max_message_size\": 1000}");
    rmc_result_t *result = (rmc_result_t *)node;
    char long_name[RMC_NAME_MAX + 2] = {0};
    char data[1000] = {0};

    EQUAL(rmc_barrier(NULL, "b", NULL, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier(node, NULL, NULL, &result, 1), RMC_EINVAL);
    HOLDS(result == NULL);
    EQUAL(rmc_barrier(node, memset(long_name, 'x', RMC_NAME_MAX + 1), NULL, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier(node, "b", NULL, NULL, 0), RMC_EINVAL);
    EQUAL(rmc_barrier(node, "b", AMONG(1), NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier(node, "b", AMONG(0, 0), NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier(node, "b", AMONG(0, 2), NULL, 1), RMC_EINVAL);
    EQUAL(rmc_barrier_notify(node, "b", NULL, NULL, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_allgather(node, "a", NULL, 1, NULL, NULL, 1), RMC_EINVAL);
    EQUAL(rmc_allgather(node, "a", data, 745, AMONG(0), NULL, 1), RMC_EMSGSIZE);
    OK(rmc_allgather(node, "a", data, 744, AMONG(0), NULL, PATIENCE));

    OK(rmc_barrier_notify(node, "alone", AMONG(0), wait_in_callback, node, PATIENCE));
    ENDS(job, &calls[0], 0, "");
    enter(job, 0, "b", NULL, PATIENCE);
    EQUAL(rmc_barrier(node, "b", AMONG(1, 0), NULL, 1), RMC_EEXIST);
}

RMC_JOB_BASIC_TEST(allgather, concurrent_calls_differ_by_name_or_by_set, 4)
{
    static call_t others[4];
    static call_t subset[4];
    static const char *const words[] = {"zero", "", "two", "three"};

    warm_up(job);
    for (int slot = 0; slot < 4; slot++) {
        if (slot % 2 == 0)
            contribute(job, slot, "a", words[slot], NULL, &calls[slot]);
        contribute(job, slot, "b", words[3 - slot], NULL, &others[slot]);
        if (slot > 0)
            contribute(job, slot, "a", "s", AMONG(3, 1, 2), &subset[slot]);
        if (slot % 2 == 1)
            contribute(job, slot, "a", words[slot], NULL, &calls[slot]);
    }
    for (int slot = 0; slot < 4; slot++) {
        ENDS(job, &calls[slot], 0, "0=zero 1= 2=two 3=three");
        ENDS(job, &others[slot], 0, "0=three 1=two 2= 3=zero");
        if (slot > 0)
            ENDS(job, &subset[slot], 0, "1=s 2=s 3=s");
    }
}

static void count_success(const rmc_result_t *result, void *call)
{
    OK(result->status);
    ((call_t *)call)->ends++;
}

RMC_JOB_BASIC_TEST(barrier, thousands_may_be_pending_before_the_root_enters, 2)
{
    enum { COUNT = 3000 };

    start_rest(job);
    OK(rmc_barrier(job->nodes[0], "alone", AMONG(0), NULL, PATIENCE));
    for (int slot = 1; slot >= 0; slot--) {
        for (int i = 0; i < COUNT; i++) {
            char name[16];
            snprintf(name, sizeof name, "%d", i);
            OK(rmc_barrier_notify(job->nodes[slot], name, NULL, count_success, &calls[slot],
                                  PATIENCE));
        }
        let_traffic_pass(job);
    }
    RMC_JOB_UNTIL(job, calls[0].ends == COUNT && calls[1].ends == COUNT);
}

RMC_JOB_BASIC_TEST(allgather, old_incarnations_contribution_is_dropped_after_a_restart, 3)
{
    rmc_collective_opts_t patient = RMC_COLLECTIVE_OPTS_INIT;

    patient.await_restart = true;
    warm_up(job);
    for (int restarted = 1; restarted >= 0; restarted--) {
        contribute(job, restarted, "modex", "old", NULL, &calls[restarted]);
        let_traffic_pass(job);
        rmc_job_close(job, restarted, PATIENCE);
        ENDS(job, &calls[restarted], RMC_ECLOSED, "");
        for (int slot = 0; slot < 3; slot++) {
            if (slot == restarted)
                continue;
            next_event(job, slot, RMC_EVENT_LEFT);
            contribute(job, slot, "modex", "same", &patient, &calls[slot]);
        }
        start(job, restarted);
        contribute(job, restarted, "modex", "new", NULL, &calls[restarted]);
        for (int slot = 0; slot < 3; slot++)
            ENDS(job, &calls[slot], 0, restarted ? "0=same 1=new 2=same" : "0=new 1=same 2=same");
    }
}

enum { ROUNDS = 12 };

typedef struct member {
    rmc_node_t *node;
    uint32_t rank;
    size_t round;
    uint32_t shown;
} member_t;

static size_t size_of(size_t round, uint32_t rank)
{
    static const size_t sizes[] = {0, 1, 300, 70000, 5, 299000, 65536};
    return sizes[(round + rank * 3) % 7];
}

static void check_answer(const rmc_answer_t *answer, void *arg)
{
    member_t *member = arg;
    uint32_t rank = member->shown++;

    EQUAL(answer->peer.rank, rank);
    EQUAL(answer->size, size_of(member->round, rank));
    HOLDS(is_pattern(answer->data, member->round + rank, answer->size));
}

/* Rank 4 skips the even rounds, so in those the other ranks form a tree. */
static void *gather_and_close(void *arg)
{
    member_t *member = arg;

    for (size_t round = member->rank == 4; round < ROUNDS; round += 1 + (member->rank == 4)) {
        rmc_collective_opts_t opts = {sizeof opts, RANKS(0, 1, 2, 3, 4), 4 + round % 2,
                                      .arg = member};
        size_t size = size_of(round, member->rank);
        uint8_t *data = make_pattern(round + member->rank, size);
        rmc_result_t *result;

        opts.on_answer = member->rank % 2 == 1 ? check_answer : NULL;
        member->round = round;
        member->shown = 0;
        OK(rmc_allgather(member->node, "same", data, size, &opts, &result, PATIENCE));
        for (size_t i = 0; i < result->count; i++)
            check_answer(&result->answers[i], member);
        EQUAL(member->shown, opts.rank_count);
        rmc_result_free(result);
        free(data);
    }
    OK(rmc_node_close(member->node, PATIENCE));
    return NULL;
}

RMC_JOB_BASIC_TEST(allgather, results_beyond_the_log_and_the_largest_message_arrive_whole, 5)
{
    member_t members[5];
    pthread_t threads[5];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    opts.config_json =
        "{\"max_message_size\": 300000, \"channel_defaults\": {\"log_size\": 65536}}";
    for (uint32_t rank = 0; rank < 5; rank++) {
        opts.thread = rank % 3 == 1;
        members[rank] = (member_t){.node = start_with(job, rank, opts), .rank = rank};
        job->nodes[rank] = NULL;
        OK(pthread_create(&threads[rank], NULL, gather_and_close, &members[rank]));
    }
    for (int rank = 0; rank < 5; rank++)
        OK(pthread_join(threads[rank], NULL));
}

enum { LOSSY_RANKS = 8 };

static _Atomic unsigned entered[LOSSY_RANKS];
static unsigned barriers = 500;

static void *pass_barriers(void *node)
{
    uint32_t rank = rmc_node_name(node).rank;

    for (unsigned round = 1; round <= barriers; round++) {
        entered[rank] = round;
        OK(rmc_barrier(node, "same", NULL, NULL, PATIENCE));
        for (int other = 0; other < LOSSY_RANKS; other++)
            HOLDS(entered[other] == round || entered[other] == round + 1);
    }
    return NULL;
}

/* RMC_BARRIERS sets the number of barriers. */
Test(barrier, no_rank_is_released_early_at_five_percent_loss, .timeout = 300)
{
    rmc_job_t *job = rmc_job_create(&(rmc_job_transport_t){"udp", true, "{}"}, LOSSY_RANKS);
    pthread_t threads[LOSSY_RANKS];
    uint64_t repairs = 0;

    const char *wanted = getenv("RMC_BARRIERS");
    if (wanted != NULL)
        barriers = (unsigned)strtoul(wanted, NULL, 10);
    rmc_lab_split_batches(job->lab);
    rmc_lab_set_loss(job->lab, 50);
    start_rest(job);
    for (int rank = 0; rank < LOSSY_RANKS; rank++)
        OK(pthread_create(&threads[rank], NULL, pass_barriers, job->nodes[rank]));
    for (int rank = 0; rank < LOSSY_RANKS; rank++) {
        rmc_stats_t stats;
        OK(pthread_join(threads[rank], NULL));
        OK(rmc_node_stats(job->nodes[rank], &stats, sizeof stats));
        repairs += stats.repairs_sent;
    }
    HOLDS(repairs > barriers / 4);
    rmc_job_destroy(job);
}
