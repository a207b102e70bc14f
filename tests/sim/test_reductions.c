/* Reductions, gathers and cancelling in trees that follow the hosts. */
#include "service_job.h"

#include <criterion/criterion.h>
#include <string.h>

#define RANKS_MAX 128
#define PATIENCE_NS (30 * RMC_SECOND)
#define PART_SIZE 4096

typedef struct call {
    bool waiting;
    int status;
    size_t count;
    uint32_t peers[RANKS_MAX];
    uint64_t values[RANKS_MAX]; /* the first 8 bytes of each answer */
} call_t;

static const sim_faults_t bad_network = {
    .loss = 50, .duplication = 50, .lateness = 100, .late_ns = RMC_MS};
static const rmc_reduction_t integer_sum = {.op = RMC_REDUCE_SUM, .type = RMC_TYPE_INT64};
static const rmc_reduction_t real_sum = {.op = RMC_REDUCE_SUM, .type = RMC_TYPE_DOUBLE};

static service_job_t job;
static call_t calls[RANKS_MAX];
static unsigned ended;
static rmc_collective_opts_t opts = RMC_COLLECTIVE_OPTS_INIT;

static void on_done(const rmc_result_t *result, void *arg)
{
    call_t *call = arg;

    *call = (call_t){.status = result->status, .count = result->count};
    for (size_t i = 0; i < result->count; i++) {
        call->peers[i] = result->answers[i].peer.rank;
        memcpy(&call->values[i], result->answers[i].data, rmc_min(result->answers[i].size, 8));
    }
    ended++;
}

/* Flat and deep trees, with one and with several ranks a host. */
static void start(unsigned seed)
{
    static const unsigned shapes[][2] = {{40, 40}, {30, 3}, {20, 1}, {70, 35}};

    job = service_job_start((sim_opts_t){.seed = seed,
                                         .size = shapes[seed % 4][0],
                                         .hosts = shapes[seed % 4][1],
                                         .faults = bad_network});
    ended = 0;
}

static uint32_t any_rank(void)
{
    return (uint32_t)sim_random(job.sim, job.size);
}

static void shuffle(uint32_t *ranks)
{
    for (uint32_t i = 0; i < job.size; i++) {
        uint32_t other = (uint32_t)sim_random(job.sim, i + 1);
        ranks[i] = ranks[other];
        ranks[other] = i;
    }
}

static void allreduce(uint32_t rank, const void *item, const rmc_reduction_t *how)
{
    calls[rank].waiting = true;
    service_job_leave(&job, rank,
                      rmc_allreduce_notify(service_job_enter(&job, rank), "c", item, 1, how, &opts,
                                           on_done, &calls[rank], RMC_FOREVER));
}

static void add(uint32_t rank, int64_t term)
{
    allreduce(rank, &term, &integer_sum);
}

static void expect_of_all(int status, uint64_t value)
{
    service_job_await(&job, &ended, job.size, PATIENCE_NS);
    ended = 0;
    for (uint32_t rank = 0; rank < job.size; rank++)
        cr_assert(calls[rank].status == status && (status != 0 || calls[rank].values[0] == value),
                  "seed %u: rank %u ends with %d", (unsigned)job.sim->opts.seed, rank,
                  calls[rank].status);
}

static void add_reals_in_any_order(unsigned seed)
{
    uint32_t order[RANKS_MAX] = {0};
    uint64_t first = 0;

    start(seed);
    for (int round = 0; round < 4; round++) {
        shuffle(order);
        for (uint32_t i = 0; i < job.size; i++) {
            uint32_t rank = order[i];
            allreduce(rank, &(double){(rank % 3 == 0 ? -1e15 : 1e9) / (rank + 7)}, &real_sum);
            sim_run_for(job.sim, sim_random(job.sim, 200 * RMC_US));
        }
        service_job_await(&job, &ended, job.size, PATIENCE_NS);
        first = round == 0 ? calls[0].values[0] : first;
        expect_of_all(0, first);
    }
    service_job_end(&job);
}

Test(reductions, a_sum_of_reals_has_the_same_bits_on_every_rank_and_in_every_call, .timeout = 3600)
{
    service_job_for_each_seed(4, add_reals_in_any_order);
}

static void overflow_and_mismatch(unsigned seed)
{
    start(seed);
    for (int64_t excess = 0; excess < 2; excess++) {
        for (uint32_t rank = 0; rank + 2 < job.size; rank++)
            add(rank, rank < job.size / 2 - 1 ? INT64_MAX : -INT64_MAX);
        add(job.size - 2, INT64_MAX);
        add(job.size - 1, excess);
        expect_of_all(excess == 0 ? 0 : RMC_ERANGE, INT64_MAX);
    }

    uint32_t odd = any_rank();
    for (uint32_t rank = 0; rank < job.size; rank++)
        allreduce(rank, &(int64_t){0}, rank == odd ? &real_sum : &integer_sum);
    expect_of_all(RMC_EINVAL, 0);
    for (const call_t *call = calls; call < calls + job.size; call++)
        cr_assert(call->count == 2 && (call->peers[0] == odd || call->peers[1] == odd));
    service_job_end(&job);
}

Test(reductions, every_rank_hears_of_a_total_that_overflows_or_a_call_that_differs, .timeout = 3600)
{
    service_job_for_each_seed(4, overflow_and_mismatch);
}

static void gather_in_a_random_order(unsigned seed)
{
    uint32_t order[RANKS_MAX] = {0};
    rmc_group_t *group;

    start(seed);
    shuffle(order);
    cr_assert_eq(rmc_group_create(order, job.size, &group), 0);
    opts.group = group;
    for (int round = 0; round < 3; round++) {
        uint32_t root = any_rank();
        for (uint32_t rank = 0; rank < job.size; rank++) {
            rmc_node_t *node = service_job_enter(&job, rank);
            uint64_t value = 1000 * round + rank;
            service_job_leave(&job, rank,
                              round == 0 ? rmc_allgather_notify(node, "c", &value, 8, &opts,
                                                                on_done, &calls[rank], RMC_FOREVER)
                                         : rmc_gather_notify(node, "c", root, &value, 8, &opts,
                                                             on_done, &calls[rank], RMC_FOREVER));
        }
        service_job_await(&job, &ended, (round + 1) * job.size, PATIENCE_NS);
        for (uint32_t rank = 0; rank < job.size; rank++) {
            const call_t *call = &calls[rank];
            cr_assert(call->status == 0 && call->count == (round == 0 || rank == root) * job.size);
            for (size_t i = 0; i < call->count; i++) {
                if (call->peers[i] != order[i] || call->values[i] != 1000U * round + order[i])
                    cr_assert_fail("seed %u: answer %zu at rank %u", seed, i, rank);
            }
        }
    }
    rmc_group_free(group);
    opts.group = NULL;
    service_job_end(&job);
}

Test(reductions, gathers_keep_a_groups_order_at_any_root, .timeout = 3600)
{
    service_job_for_each_seed(4, gather_in_a_random_order);
}

static void cancel(uint32_t rank)
{
    service_job_leave(&job, rank, rmc_collective_cancel(service_job_enter(&job, rank), "c"));
    service_job_await(&job, &ended, 1, RMC_MS);
    cr_assert_eq(calls[rank].status, RMC_ECANCELED);
    ended = 0;
}

/* One rank stays away meanwhile, so nobody can be released. */
static void cancel_and_call_again(unsigned seed)
{
    start(seed);
    uint32_t last = any_rank();
    for (uint32_t rank = 0; rank < job.size; rank++) {
        if (rank != last)
            add(rank, 1000);
    }
    for (uint32_t turn = 0; turn < 3 * job.size; turn++) {
        uint32_t rank = turn < 2 * job.size ? any_rank() : turn - 2 * job.size;
        sim_run_for(job.sim, sim_random(job.sim, 300 * RMC_US));
        if (rank == last)
            continue;
        cancel(rank);
        add(rank, turn < 2 * job.size ? 1000 : 1);
    }
    sim_run_for(job.sim, RMC_SECOND);
    add(last, 1);
    expect_of_all(0, job.size);
    service_job_end(&job);
}

Test(reductions, a_cancelled_call_counts_for_nothing_and_fails_no_other, .timeout = 3600)
{
    service_job_for_each_seed(8, cancel_and_call_again);
}

/* Either the canceller's term is in everyone's sum, or everyone waits for its next call. */
static void cancel_as_the_release_goes_out(unsigned seed)
{
    start(seed);
    for (int round = 0; round < 12; round++) {
        uint32_t canceller = (uint32_t)sim_random(job.sim, round % 2 == 0 ? 3 : job.size);
        for (uint32_t rank = 0; rank < job.size; rank++)
            add(rank, 1);
        sim_run_for(job.sim, sim_random(job.sim, 400 * RMC_US));
        int rc = rmc_collective_cancel(service_job_enter(&job, canceller), "c");
        service_job_leave(&job, canceller, rc == RMC_ENOENT ? 0 : rc);
        sim_run_for(job.sim, RMC_SECOND);
        if (ended == 1) {
            ended = 0;
            add(canceller, 2);
            expect_of_all(0, job.size + 1);
            continue;
        }
        calls[canceller] = calls[(canceller + 1) % job.size];
        expect_of_all(0, job.size);
    }
    service_job_end(&job);
}

Test(reductions, a_cancel_that_meets_the_release_releases_all_others_or_none, .timeout = 3600)
{
    service_job_for_each_seed(4, cancel_as_the_release_goes_out);
}

static void add_again_after_a_failure(uint64_t until_ns, uint32_t but)
{
    while (job.sim->now_ns < until_ns) {
        sim_run_for(job.sim, 10 * RMC_MS);
        for (uint32_t rank = 0; rank < job.size; rank++) {
            if (rank != but && !calls[rank].waiting && calls[rank].status == RMC_EPEER) {
                ended--;
                add(rank, 1);
            }
        }
    }
}

static void restart_on_another_host(unsigned seed)
{
    start(seed);
    uint32_t moved = seed % 3 == 0 ? 0 : any_rank();
    opts.await_restart = true;
    for (uint32_t rank = 0; rank < job.size; rank++) {
        if (rank != moved)
            add(rank, 1);
    }
    sim_run_for(job.sim, 100 * RMC_MS);
    sim_exit(job.ranks[moved], 1000);
    add_again_after_a_failure(job.sim->now_ns + RMC_SECOND, moved);
    service_job_spawn(&job, moved, (job.ranks[moved]->host + 1) % job.sim->opts.hosts);
    add(moved, 1);
    expect_of_all(0, job.size);
    service_job_end(&job);
}

Test(reductions, a_waiting_call_follows_a_rank_to_another_host, .timeout = 3600)
{
    service_job_for_each_seed(8, restart_on_another_host);
}

/* Each rank calls as it starts, when its view has only some of the others. */
Test(reductions, even_the_first_allgather_crosses_the_network_once_for_each_host)
{
    enum { RANKS = 48, HOSTS = 4 };
    static const char part[PART_SIZE];
    uint64_t bytes_in = 0;

    job = (service_job_t){
        sim_create(&(sim_opts_t){.size = RANKS, .hosts = HOSTS, .large_scale = true}), RANKS,
        (sim_process_t *[RANKS]){NULL}};
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        service_job_spawn(&job, rank, rank % HOSTS);
        service_job_leave(&job, rank,
                          rmc_allgather_notify(service_job_enter(&job, rank), "c", part, PART_SIZE,
                                               NULL, on_done, &calls[rank], 30000));
        sim_run_for(job.sim, RMC_MS);
    }
    expect_of_all(0, 0);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        bytes_in += job.ranks[rank]->usage.bytes_in;
    /* Three hosts each get the result and send a quarter of it. Forming the job costs the rest. */
    cr_assert_lt(bytes_in, (uint64_t)6 * RANKS * PART_SIZE, "%.2f",
                 (double)bytes_in / RANKS / PART_SIZE);
    service_job_end(&job);
}

/* Rounds of 2 ms, in which the ranks come one by one. Returns the packets of each. */
static double add_in_slow_rounds(unsigned rounds)
{
    uint64_t packets = 0;

    for (uint32_t rank = 0; rank < job.size; rank++)
        job.ranks[rank]->usage = (sim_usage_t){0};
    for (unsigned round = 0; round < rounds; round++) {
        for (uint32_t rank = 0; rank < job.size; rank++) {
            sim_run_for(job.sim, 2 * RMC_MS / job.size);
            add(rank, 1);
        }
        expect_of_all(0, job.size);
    }
    for (uint32_t rank = 0; rank < job.size; rank++)
        packets += job.ranks[rank]->usage.packets_out;
    return (double)packets / rounds;
}

static void start_series(void)
{
    job = service_job_start((sim_opts_t){.size = 32, .hosts = 32, .receive_packets = 1000});
    sim_run_for(job.sim, 2 * RMC_SECOND);
    add_in_slow_rounds(50);
}

Test(reductions, slow_rounds_cost_about_one_packet_a_host)
{
    start_series();
    double packets = add_in_slow_rounds(100);
    cr_assert_lt(packets, 1.25 * job.size, "%.1f", packets);
    service_job_end(&job);
}

/* Returns how long a round takes whose last contribution is lost. */
static uint64_t add_with_a_loss(void)
{
    for (uint32_t rank = 0; rank + 1 < job.size; rank++)
        add(rank, 1);
    sim_run_for(job.sim, 500 * RMC_US);

    uint64_t start_ns = job.sim->now_ns;
    sim_cut(job.sim, job.size - 1, 0, 200 * RMC_US);
    add(job.size - 1, 1);
    expect_of_all(0, job.size);
    return job.sim->now_ns - start_ns;
}

Test(reductions, only_the_first_loss_in_a_series_is_noticed_late)
{
    start_series();
    cr_assert_lt(add_with_a_loss(), 18 * RMC_MS);
    add_in_slow_rounds(5);
    uint64_t second_ns = add_with_a_loss();
    cr_assert(second_ns > RMC_MS && second_ns < 2 * RMC_MS, "%.2f ms", (double)second_ns / RMC_MS);
    service_job_end(&job);
}

Test(reductions, a_collective_of_many_hosts_makes_few_links)
{
    job = service_job_start((sim_opts_t){.size = RANKS_MAX, .hosts = RANKS_MAX / 2});
    sim_run_for(job.sim, 4 * RMC_SECOND);
    for (uint32_t rank = 0; rank < job.size; rank++)
        add(rank, 1);
    expect_of_all(0, job.size);
    for (uint32_t rank = 0; rank < job.size; rank++)
        cr_assert_leq(service_job_remote_links(&job, rank), 16, "rank %u", rank);
    sim_destroy(job.sim);
}
