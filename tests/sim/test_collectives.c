/* Collectives and asks in jobs whose trees are several levels deep. */
#include "service_job.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PART_MAX 1024
#define RANKS_MAX 64 /* in a test that blames some */

typedef struct member {
    sim_process_t *process;
    uint32_t round;
    uint32_t shown;
    bool waiting;
    int status;
    uint64_t blamed; /* a bit for each rank */
} member_t;

static service_job_t job;
static sim_t *sim;
static member_t *members;
static uint32_t ranks;
static size_t part_size; /* 0: barriers */
static uint32_t rounds;
static bool restarting;

static void begin_job(uint32_t size, unsigned hosts, uint64_t seed, sim_faults_t faults)
{
    job = service_job_start(
        (sim_opts_t){.seed = seed, .hosts = hosts, .size = size, .faults = faults});
    sim = job.sim;
    ranks = size;
    members = sim_allocate(sim, size * sizeof *members);
    for (uint32_t rank = 0; rank < size; rank++)
        members[rank].process = job.ranks[rank];
}

static void fill(uint8_t *part, uint32_t rank, uint32_t round)
{
    memset(part, (int)(rank + round), part_size);
    memcpy(part, (uint32_t[]){rank, round}, 8);
}

static void on_answer(const rmc_answer_t *answer, void *arg)
{
    member_t *member = arg;
    uint8_t expected[PART_MAX];

    fill(expected, member->shown++, member->round);
    if (answer->size != part_size || memcmp(answer->data, expected, part_size) != 0)
        sim_fail(sim, "rank %u gets a wrong part %u", member->process->rank, member->shown - 1);
}

static void call(member_t *member, int timeout_ms);

static void on_done(const rmc_result_t *result, void *arg)
{
    member_t *member = arg;

    member->waiting = false;
    member->status = result->status;
    member->blamed = 0;
    for (size_t i = 0; i < result->count; i++)
        member->blamed |= UINT64_C(1) << result->answers[i].peer.rank % RANKS_MAX;
    if (result->status == RMC_EPEER && restarting) {
        member->round--;
        call(member, RMC_FOREVER);
    }
    if (result->status != 0)
        return;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        if (members[rank].round < member->round)
            sim_fail(sim, "rank %u leaves before rank %u has come", member->process->rank, rank);
    }
    if (member->shown != (part_size > 0 ? ranks : 0))
        sim_fail(sim, "rank %u gets %u parts", member->process->rank, member->shown);
    if (member->round < rounds)
        call(member, RMC_FOREVER);
}

static void call(member_t *member, int timeout_ms)
{
    rmc_collective_opts_t opts = {sizeof opts, .await_restart = restarting, .on_answer = on_answer,
                                  .arg = member};
    rmc_node_t *node = member->process->node;
    uint8_t part[PART_MAX];

    fill(part, member->process->rank, ++member->round);
    member->shown = 0;
    int rc = part_size == 0 ? rmc_barrier_notify(node, "c", &opts, on_done, member, timeout_ms)
                            : rmc_allgather_notify(node, "c", part, part_size, &opts, on_done,
                                                   member, timeout_ms);
    member->waiting = rc == 0;
    member->status = rc;
}

static void enter(uint32_t rank, int timeout_ms)
{
    sim_enter(members[rank].process);
    call(&members[rank], timeout_ms);
    sim_leave(members[rank].process);
}

static void await_all(void)
{
    uint64_t end_ns = sim->now_ns + 60 * RMC_SECOND;

    for (uint32_t rank = 0; rank < ranks; rank++) {
        while (members[rank].process->alive && members[rank].waiting) {
            if (!sim_step(sim, end_ns) || sim_failed(sim))
                cr_assert_fail("seed %u: rank %u waits in round %u: %s", (unsigned)sim->opts.seed,
                               rank, members[rank].round, sim->failure);
        }
    }
}

static void expect_of_all(uint64_t but, int status, uint64_t blamed)
{
    await_all();
    for (uint32_t rank = 0; rank < ranks; rank++) {
        const member_t *member = &members[rank];
        if (!(but >> rank % RANKS_MAX & 1) &&
            (member->status != status || member->blamed != blamed))
            cr_assert_fail("seed %u: rank %u ends with %d and blames %#llx, not %#llx",
                           (unsigned)sim->opts.seed, rank, member->status,
                           (unsigned long long)member->blamed, (unsigned long long)blamed);
    }
}

static void (*story)(void);

/* Flat and deep trees, of both kinds, with one and with several ranks a host, in jobs with and
 * without a link between every two nodes. */
static void run_seed(unsigned seed)
{
    static const uint32_t sizes[] = {5, 20, 16, 40};
    static const sim_faults_t bad_network = {
        .loss = 50, .duplication = 50, .lateness = 100, .late_ns = RMC_MS};
    uint32_t size = sizes[seed % 4];

    part_size = seed / 4 % 2 == 0 ? 0 : PART_MAX;
    begin_job(size, seed % 3 == 2 ? size / 2 : size, seed, bad_network);
    story();
    service_job_end(&job);
}

static void for_each_seed(void (*wanted)(void))
{
    story = wanted;
    service_job_for_each_seed(8, run_seed);
}

/* Then a new incarnation takes its place, and all meet under the same name. */
static void kill_one_in_a_run(void)
{
    uint32_t victim = (uint32_t)sim_random(sim, 3) == 0 ? 0 : (uint32_t)sim_random(sim, ranks);

    rounds = UINT32_MAX;
    for (uint32_t rank = 0; rank < ranks; rank++)
        enter(rank, RMC_FOREVER);
    for (uint64_t end_ns = sim->now_ns + 60 * RMC_SECOND; members[victim].round < 4;)
        cr_assert(sim_step(sim, end_ns) && !sim_failed(sim), "%s", sim->failure);
    sim_run_for(sim, sim_random(sim, 2 * RMC_MS));
    sim_kill(members[victim].process);
    expect_of_all(UINT64_C(1) << victim, RMC_EPEER, UINT64_C(1) << victim);

    /* So far, some ranks know of the death only from other ranks. */
    restarting = true;
    rounds = 0;
    for (uint32_t rank = 0; rank < ranks; rank++)
        members[rank].round = 0;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        if (rank != victim)
            enter(rank, RMC_FOREVER);
    }
    members[victim] =
        (member_t){.process = service_job_spawn(&job, victim, members[victim].process->host)};
    enter(victim, RMC_FOREVER);
    expect_of_all(0, 0, 0);
    restarting = false;
}

Test(collectives, a_death_in_a_run_is_named_by_all_and_a_restart_mends_it, .timeout = 3600)
{
    for_each_seed(kill_one_in_a_run);
}

static void leave_some_out(void)
{
    uint64_t absent = sim_random(sim, 2);
    bool is_first = true;

    rounds = 0;
    for (uint64_t count = 1 + sim_random(sim, 3); count > 0; count--)
        absent |= UINT64_C(1) << sim_random(sim, ranks);
    for (uint32_t rank = ranks; rank-- > 0;) {
        if (absent >> rank & 1)
            continue;
        enter(rank, is_first || sim_chance(sim, 500) ? 1000 : RMC_FOREVER);
        is_first = false;
    }
    expect_of_all(absent, RMC_ETIMEDOUT, absent);
}

Test(collectives, all_name_exactly_those_who_never_came, .timeout = 3600)
{
    for_each_seed(leave_some_out);
}

/* Each closes its node as soon as it is through. */
static void leave_one_by_one(void)
{
    uint64_t end_ns = sim->now_ns + 60 * RMC_SECOND;

    rounds = 3;
    for (uint32_t rank = 0; rank < ranks; rank++)
        enter(rank, RMC_FOREVER);
    for (uint32_t left = 0; left < ranks && sim_step(sim, end_ns);) {
        for (uint32_t rank = 0; rank < ranks; rank++) {
            if (!members[rank].waiting && sim_is_free(members[rank].process)) {
                sim_exit(members[rank].process, 10000);
                left++;
            }
        }
    }
    expect_of_all(0, 0, 0);
}

Test(collectives, leaving_right_after_the_last_fails_nobody, .timeout = 3600)
{
    for_each_seed(leave_one_by_one);
}

Test(collectives, each_allocation_may_fail_without_a_wrong_result_or_a_leak)
{
    bool struck = true;

    part_size = 8;
    for (unsigned countdown = 2; struck; countdown++) {
        begin_job(3, 3, countdown, (sim_faults_t){0});
        sim_process_t *starving = members[countdown % 2].process;
        starving->fail_countdown = countdown / 2;
        for (uint32_t rank = 0; rank < ranks; rank++)
            enter(rank, 1000);
        await_all();
        struck = starving->starved || countdown % 2 == 1;
        starving->fail_countdown = 0;
        service_job_end(&job);
    }
}

static void reply_at_once(const rmc_request_t *request, void *member)
{
    ((member_t *)member)->shown++;
    rmc_reply(request, 0, NULL, 0);
}

static void on_asked(const rmc_result_t *result, void *member)
{
    ((member_t *)member)->status = result->count == ranks - 1 ? result->status : RMC_EPROTO;
    ((member_t *)member)->waiting = false;
}

static void ask_while_they_begin_to_serve(void)
{
    for (uint32_t rank = 1; rank < ranks; rank++) {
        sim_enter(members[rank].process);
        cr_assert_eq(rmc_serve(members[rank].process->node, 100, reply_at_once, &members[rank]), 0);
        sim_leave(members[rank].process);
        sim_run_for(sim, sim_random(sim, 2 * RMC_MS));
        if (rank != ranks / 2)
            continue;
        sim_enter(members[0].process);
        members[0].waiting = rmc_ask_notify(members[0].process->node, NULL, 0, 100, NULL, 0,
                                            on_asked, &members[0], RMC_FOREVER) == 0;
        sim_leave(members[0].process);
    }
    expect_of_all(0, 0, 0);
    sim_run_for(sim, RMC_SECOND);
    for (uint32_t rank = 1; rank < ranks; rank++)
        cr_assert_eq(members[rank].shown, 1);
}

Test(collectives, an_ask_is_handled_once_by_each_even_if_it_starts_late, .timeout = 3600)
{
    for_each_seed(ask_while_they_begin_to_serve);
}

/* RMC_SIM_NODES sets the size, and prints the figures. */
Test(collectives, no_node_handles_more_than_a_few_times_an_allgathers_result, .timeout = 3600)
{
    const char *wanted = getenv("RMC_SIM_NODES");
    uint32_t size = wanted != NULL ? (uint32_t)strtoul(wanted, NULL, 10) : 128;
    uint64_t most = 0;
    uint64_t sum = 0;

    part_size = PART_MAX;
    begin_job(size, size, 1, (sim_faults_t){.byte_ns = 1});
    sim_run_for(sim, 2 * RMC_SECOND);
    uint64_t start_ns = sim->now_ns;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        members[rank].process->usage = (sim_usage_t){0};
        enter(rank, RMC_FOREVER);
    }
    expect_of_all(0, 0, 0);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        const sim_usage_t *usage = &members[rank].process->usage;
        most = rmc_max(most, usage->bytes_in + usage->bytes_out);
        sum += usage->bytes_in + usage->bytes_out;
    }
    double result = (double)ranks * PART_MAX;
    if (wanted != NULL)
        fprintf(stderr, "bytes in and out, over the result's: mean %.2f, most %.2f; %.1f ms\n",
                (double)sum / ranks / result, (double)most / result,
                (double)(sim->now_ns - start_ns) / RMC_MS);
    cr_assert_lt((double)most / result, 5);
    sim_destroy(sim);
}
