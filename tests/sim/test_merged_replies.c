/* The replies to an ask are merged on their way, and no node that merges can hold them up. */
#include "service_job.h"

#include <criterion/criterion.h>
#include <string.h>

#define RANKS_MAX 512
#define TAG RMC_TAG_FIRST
#define DELAY_MAX_NS (500 * RMC_MS)
#define MINUTE_NS (60 * RMC_SECOND)

static service_job_t job;
static uint32_t asker;
static size_t reply_size = sizeof(uint32_t);
static enum { AT_ONCE, LATER } replying;
static rmc_request_t requests[RANKS_MAX];
static unsigned handled, ended, times_handled[RANKS_MAX];
static int statuses[RANKS_MAX];

static int reply(uint32_t rank)
{
    static uint32_t data[20000];

    data[0] = data[reply_size / sizeof rank - 1] = rank;
    return rmc_reply(&requests[rank], 0, data, reply_size);
}

static void on_request(const rmc_request_t *request, void *arg)
{
    uint32_t rank = rmc_node_name(request->node).rank;

    (void)arg;
    requests[rank] = *request;
    handled++;
    if (times_handled[rank]++ > 0 || (replying == AT_ONCE && reply(rank) != 0))
        sim_fail(job.sim, "rank %u handles the ask twice, or cannot reply", rank);
}

static void on_done(const rmc_result_t *result, void *arg)
{
    (void)arg;
    ended++;
    for (const rmc_answer_t *each = result->answers; each < result->answers + result->count;
         each++) {
        const uint32_t *data = each->data;
        statuses[each->peer.rank] = each->status;
        if (each->status == 0 && (each->size != reply_size || data[0] != each->peer.rank ||
                                  data[reply_size / sizeof *data - 1] != each->peer.rank))
            sim_fail(job.sim, "the answer of rank %u is wrong", each->peer.rank);
    }
}

static void start(uint32_t size, unsigned hosts, unsigned seed)
{
    job = service_job_start((sim_opts_t){.seed = seed,
                                         .size = size,
                                         .hosts = hosts,
                                         .dead_after_ms = 10000,
                                         .unicast_only = seed % 2});
    for (uint32_t rank = 0; rank < size; rank++)
        service_job_leave(&job, rank,
                          rmc_serve(service_job_enter(&job, rank), TAG, on_request, NULL));
    sim_run_for(job.sim, 4 * RMC_SECOND);
}

/* Jobs with one and with several ranks a host, in which any rank may ask. */
static void start_any(unsigned seed)
{
    start(48, seed / 2 % 2 == 0 ? 48 : 12, seed);
    asker = seed % 3 == 0 ? 0 : (uint32_t)sim_random(job.sim, job.size);
}

static void ask(void)
{
    handled = ended = 0;
    memset(statuses, 0, sizeof statuses);
    memset(times_handled, 0, sizeof times_handled);
    service_job_leave(&job, asker,
                      rmc_ask_notify(service_job_enter(&job, asker), NULL, 0, TAG, "", 0, on_done,
                                     NULL, RMC_FOREVER));
}

static void reply_now(uint32_t rank)
{
    service_job_enter(&job, rank);
    service_job_leave(&job, rank, reply(rank));
}

static void expect_all_answers(uint64_t within_ns)
{
    service_job_await(&job, &ended, 1, within_ns);
    for (uint32_t rank = 0; rank < job.size; rank++)
        cr_assert_eq(statuses[rank], 0, "seed %u: rank %u", (unsigned)job.sim->opts.seed, rank);
}

/* A node has the links of the overlay, of the ask's stream, and of the replies. */
static void expect_few_links(void)
{
    sim_run_for(job.sim, RMC_SECOND);
    for (uint32_t rank = 0; rank < job.size; rank++)
        cr_assert_leq(service_job_remote_links(&job, rank), 30, "rank %u", rank);
}

Test(merged_replies, asking_hundreds_makes_few_links_and_brings_the_asker_few_packets)
{
    start(200, 200, 0);
    for (asker = 0; asker < job.size; asker += 77) {
        ask();
        expect_all_answers(10 * RMC_MS);
        sim_run_for(job.sim, 50 * RMC_MS);
        job.ranks[asker]->usage = (sim_usage_t){0};
        ask();
        expect_all_answers(2 * RMC_MS);
        cr_assert_lt(job.ranks[asker]->usage.packets_in, 40);
    }
    expect_few_links();
    sim_destroy(job.sim);
}

Test(merged_replies, slow_handlers_and_a_busy_asker_make_no_more_links)
{
    start(96, 96, 0);
    replying = LATER;
    ask();
    service_job_await(&job, &handled, job.size - 1, DELAY_MAX_NS);
    for (uint32_t i = 1; i < job.size; i++) {
        sim_run_for(job.sim, 13 * RMC_MS);
        reply_now(1 + i * 7 % (job.size - 1));
    }
    expect_all_answers(10 * RMC_MS);

    replying = AT_ONCE;
    ask();
    sim_keep_away(job.ranks[asker], 3 * RMC_SECOND);
    expect_all_answers(3 * RMC_SECOND + 10 * RMC_MS);
    expect_few_links();
    service_job_end(&job);
}

/* Cancelling shows which answers have come. */
static void expect_answers_but_of(const bool *is_sick)
{
    sim_run_for(job.sim, DELAY_MAX_NS);
    if (ended == 0)
        service_job_leave(&job, asker,
                          rmc_operation_cancel(service_job_enter(&job, asker), on_done, NULL));
    service_job_await(&job, &ended, 1, RMC_MS);
    for (uint32_t rank = 0; rank < job.size; rank++)
        cr_assert(is_sick[rank] || statuses[rank] == 0, "seed %u: rank %u ends with %d",
                  (unsigned)job.sim->opts.seed, rank, statuses[rank]);
}

static void strike(uint32_t rank, bool *is_sick)
{
    unsigned host = job.ranks[rank]->host;
    uint64_t fault = sim_random(job.sim, 4);

    if (host == job.ranks[asker]->host || is_sick[rank])
        return;
    is_sick[rank] = true;
    if (fault == 0)
        sim_stop(job.ranks[rank], 5 * RMC_SECOND);
    if (fault == 1)
        sim_keep_away(job.ranks[rank], MINUTE_NS);
    if (fault == 2)
        sim_kill(job.ranks[rank]);
    for (uint32_t other = 0; fault == 3 && other < job.size; other++) {
        is_sick[other] |= job.ranks[other]->host == host;
        if (job.ranks[other]->host != host) {
            sim_cut(job.sim, host, job.ranks[other]->host, 5 * RMC_SECOND);
            sim_cut(job.sim, job.ranks[other]->host, host, 5 * RMC_SECOND);
        }
    }
}

/* The first and the last rank are the roots of the two trees. */
static void strike_some(bool *is_sick, unsigned seed)
{
    strike(seed % 5 < 3 ? 0 : 1, is_sick);
    if (seed % 5 == 0)
        strike(job.size - 1, is_sick);
    for (uint64_t more = sim_random(job.sim, 3); more > 0; more--)
        strike((uint32_t)sim_random(job.sim, job.size), is_sick);
}

static void strike_while_replies_are_held(unsigned seed)
{
    bool is_sick[RANKS_MAX] = {false};

    start_any(seed);
    replying = LATER;
    ask();
    service_job_await(&job, &handled, job.size - 1, DELAY_MAX_NS);
    sim_run_for(job.sim, sim_random(job.sim, RMC_SECOND));
    for (uint32_t rank = 2; rank < job.size; rank++) {
        if (rank != asker)
            reply_now(rank);
    }
    is_sick[0] = asker != 0;
    is_sick[1] = true;
    sim_run_for(job.sim, sim_random(job.sim, 2 * RMC_MS));
    bool is_struck[RANKS_MAX] = {false};
    strike_some(is_struck, seed);
    for (uint32_t rank = 0; rank < job.size; rank++)
        is_sick[rank] |= is_struck[rank];
    expect_answers_but_of(is_sick);
    sim_destroy(job.sim);
}

Test(merged_replies, ranks_that_fail_with_replies_in_hand_delay_them_by_500_ms_at_most,
     .timeout = 3600)
{
    service_job_for_each_seed(10, strike_while_replies_are_held);
}

static void strike_before_the_ask(unsigned seed)
{
    bool is_sick[RANKS_MAX] = {false};

    start_any(seed);
    strike_some(is_sick, seed);
    ask();
    expect_answers_but_of(is_sick);
    sim_destroy(job.sim);
}

Test(merged_replies, ranks_that_are_sick_at_the_ask_delay_the_rest_by_500_ms_at_most,
     .timeout = 3600)
{
    service_job_for_each_seed(10, strike_before_the_ask);
}

static void reply_and_go(unsigned seed, bool closes)
{
    start_any(seed);
    replying = LATER;
    ask();
    service_job_await(&job, &handled, job.size - 1, DELAY_MAX_NS);
    for (uint32_t rank = job.size; rank-- > 0;) {
        if (rank != asker && !closes)
            sim_keep_away(job.ranks[rank], MINUTE_NS);
    }
    for (uint32_t rank = 0; rank < job.size; rank++) {
        if (rank == asker)
            continue;
        reply_now(rank);
        if (closes)
            sim_exit(job.ranks[rank], 1000);
    }
    expect_all_answers(DELAY_MAX_NS);
    service_job_end(&job);
}

static void reply_and_compute(unsigned seed)
{
    reply_and_go(seed, false);
}

Test(merged_replies, arrive_when_every_rank_computes_as_soon_as_it_has_replied, .timeout = 3600)
{
    service_job_for_each_seed(4, reply_and_compute);
}

static void reply_and_close(unsigned seed)
{
    reply_and_go(seed, true);
}

Test(merged_replies, arrive_when_every_rank_closes_as_soon_as_it_has_replied, .timeout = 3600)
{
    service_job_for_each_seed(4, reply_and_close);
}

Test(merged_replies, of_any_size_arrive_whole_on_a_bad_network)
{
    static const size_t sizes[] = {4, 3000, 65496, 65500, 80000};

    start_any(2);
    job.sim->faults = (sim_faults_t){
        .loss = 50, .duplication = 50, .lateness = 100, .late_ns = RMC_MS, .delay_ns = 50 * RMC_US};
    for (size_t i = 0; i < RMC_COUNT(sizes); i++) {
        reply_size = sizes[i];
        ask();
        expect_all_answers(5 * RMC_SECOND);
    }
    service_job_end(&job);
}

Test(merged_replies, each_allocation_may_fail_without_a_wrong_answer_or_a_leak)
{
    bool struck = true;

    for (unsigned countdown = 1; struck; countdown++) {
        start(12, 12, countdown);
        job.ranks[1]->fail_countdown = countdown;
        service_job_leave(
            &job, 0,
            rmc_ask_notify(service_job_enter(&job, 0), NULL, 0, TAG, "", 0, on_done, NULL, 1000));
        service_job_await(&job, &ended, countdown, 2 * RMC_SECOND);
        for (uint32_t rank = 2; rank < job.size; rank++)
            cr_assert_eq(statuses[rank], 0, "countdown %u: rank %u", countdown, rank);
        struck = job.ranks[1]->starved;
        job.ranks[1]->fail_countdown = 0;
        memset(times_handled, 0, sizeof times_handled);
        service_job_end(&job);
    }
}
