/* Makes one host of a job sick after another, while every rank checks every byte. Fails if the
 * healthy ranks are delayed, lose a message or get a false event, or if memory grows. */
#include "common/options.h"
#include "faults/usage.h"
#include "soak/sick_faults.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DELAY_MAX_NS (500 * RMC_LAB_MS)
#define REST_NS (4 * RMC_LAB_SECOND)
/* By then the senders, and after them the receivers, have given their logs' pages back. */
#define IDLE_NS (10 * RMC_LAB_SECOND)
#define TICK_NS (20 * RMC_LAB_MS)
/* Tables keep their peak size, and a rank pages in more code when it first has a new role. */
#define GROWTH_BYTES_MAX (1 << 20)

/* On both sides of dead_after, which is 10 s. */
static const unsigned lengths_s[] = {1, 3, 6, 9, 11, 14, 20};

typedef struct soak {
    sick_job_t job;
    unsigned seconds, seed;
    const char *only;
    uint64_t start_ns;
    uint64_t pause_ns; /* the most that this process overslept during the current fault */
    uint64_t faults, worst_delay_ns, delivered, lost, refused, false_events;
} soak_t;

typedef struct memory {
    uint64_t resident[RANKS];
    uint64_t mean, most, mean_private;
} memory_t;

/* A log's pages become resident as a stream passes through them, and stay so until it is idle. So
 * only the idle figures show a leak. */
typedef struct footprint {
    memory_t sending, idle;
} footprint_t;

static uint32_t pick(soak_t *soak, uint32_t limit)
{
    return (uint32_t)rand_r(&soak->seed) % limit;
}

static uint64_t elapsed_s(const soak_t *soak)
{
    return (rmc_lab_now_ns() - soak->start_ns) / RMC_LAB_SECOND;
}

/* Oversleeping tells a delay that the machine caused from one that the library caused. */
static void let_time_pass(soak_t *soak, uint64_t span_ns)
{
    for (uint64_t now_ns = rmc_lab_now_ns(), end_ns = now_ns + span_ns; now_ns < end_ns;) {
        uint64_t due_ns = now_ns + TICK_NS;
        rmc_lab_sleep(TICK_NS);
        now_ns = rmc_lab_now_ns();
        if (now_ns > due_ns + soak->pause_ns)
            soak->pause_ns = now_ns - due_ns;
    }
}

static memory_t measure_memory(const sick_job_t *job)
{
    memory_t memory = {0};

    for (uint32_t rank = 0; rank < job->size; rank++) {
        usage_t usage = usage_of(job->ranks[rank]->pid);
        uint64_t bytes = usage.resident_bytes;
        memory.resident[rank] = bytes;
        memory.mean += bytes / job->size;
        memory.mean_private += usage.private_bytes / job->size;
        if (bytes > memory.most)
            memory.most = bytes;
    }
    return memory;
}

/* A third of the victims are the root, a third senders, and a third any rank. */
static uint32_t pick_victim(soak_t *soak)
{
    uint32_t kind = pick(soak, 3);

    if (kind == 0)
        return sick_job_root(&soak->job);
    return pick(soak, kind == 1 ? soak->job.senders : soak->job.size);
}

/* Adds what one fault did to the totals, and ends the fault's line. */
static void account(soak_t *soak, const harm_t *before, uint32_t sick)
{
    harm_t after = sick_job_harm(&soak->job, sick);
    delay_t delay = sick_job_take_worst_delay(&soak->job, sick);
    memory_t memory = measure_memory(&soak->job);

    printf(" %8" PRIu64 " %3u>%-3u %8" PRIu64 " %5" PRIu64 " %8" PRIu64 " %8" PRIu64,
           delay.ns / RMC_LAB_MS, delay.from, delay.to, soak->pause_ns / RMC_LAB_MS,
           after.lost - before->lost, memory.mean >> 10, memory.mean_private >> 10);
    if (delay.ns > DELAY_MAX_NS)
        printf("  LATE");
    if (after.refused != before->refused)
        printf("  LOG FULL");
    for (int kind = 0; kind < EVENT_KINDS; kind++) {
        uint64_t count = after.false_events[kind] - before->false_events[kind];
        if (count != 0)
            printf("  FALSE %s x%" PRIu64, rmc_event_name((rmc_event_kind_t)kind), count);
        soak->false_events += count;
    }
    putchar('\n');

    soak->delivered += after.delivered - before->delivered;
    soak->lost += after.lost - before->lost;
    soak->refused += after.refused - before->refused;
    if (delay.ns > soak->worst_delay_ns)
        soak->worst_delay_ns = delay.ns;
}

/* The victim counts as sick until it has caught up and rested. */
static void run_fault(soak_t *soak, const sick_fault_t *fault)
{
    const sick_job_t *job = &soak->job;
    uint32_t victim = pick_victim(soak);
    uint32_t sick = fault->stays_healthy ? NOBODY : victim;
    unsigned length_s = lengths_s[pick(soak, sizeof lengths_s / sizeof *lengths_s)];
    harm_t before = sick_job_harm(job, sick);

    printf("%5" PRIu64 " %-9s %4u %-4s %-6s %5u", elapsed_s(soak), fault->name, victim,
           victim == sick_job_root(job) ? "root" : "", victim < job->senders ? "sender" : "",
           length_s);
    fflush(stdout);
    soak->pause_ns = 0;
    fault->begin(job, victim);
    let_time_pass(soak, length_s * RMC_LAB_SECOND);
    fault->end(job, victim);

    uint64_t over_ns = rmc_lab_now_ns();
    sick_job_catch_up(job);
    printf(" %9.2f", (double)(rmc_lab_now_ns() - over_ns) / RMC_LAB_SECOND);
    let_time_pass(soak, REST_NS);
    sick_job_catch_up(job);
    account(soak, &before, sick);
    soak->faults++;
}

static const sick_fault_t *next_fault(const soak_t *soak)
{
    if (soak->only == NULL)
        return &sick_faults[soak->faults % SICK_FAULTS];
    for (size_t i = 0; i < SICK_FAULTS; i++) {
        if (strcmp(soak->only, sick_faults[i].name) == 0)
            return &sick_faults[i];
    }
    rmc_lab_fail("there is no fault called \"%s\"", soak->only);
}

static footprint_t measure_footprint(soak_t *soak)
{
    const sick_job_t *job = &soak->job;
    footprint_t footprint = {.sending = measure_memory(job)};
    harm_t before = sick_job_harm(job, NOBODY);

    printf("%5" PRIu64 " %-42s", elapsed_s(soak), "idle");
    soak->pause_ns = 0;
    sick_job_set_sending(job, false);
    let_time_pass(soak, IDLE_NS);
    footprint.idle = measure_memory(job);
    sick_job_set_sending(job, true);
    sick_job_catch_up(job);
    account(soak, &before, NOBODY);
    return footprint;
}

static footprint_t run_until(soak_t *soak, unsigned seconds)
{
    do
        run_fault(soak, next_fault(soak));
    while (elapsed_s(soak) < seconds);
    return measure_footprint(soak);
}

static uint64_t cpu_ns(const sick_job_t *job)
{
    uint64_t sum = 0;

    for (uint32_t rank = 0; rank < job->size; rank++)
        sum += usage_of(job->ranks[rank]->pid).cpu_ns;
    return sum;
}

/* Returns the most that one rank has grown. */
static uint64_t compare_memory(const soak_t *soak, const char *state, const memory_t *early,
                               const memory_t *late)
{
    uint64_t growth = 0;

    for (uint32_t rank = 0; rank < soak->job.size; rank++) {
        if (late->resident[rank] > early->resident[rank] + growth)
            growth = late->resident[rank] - early->resident[rank];
    }
    printf("resident KiB a rank, %s: early mean %" PRIu64 ", most %" PRIu64 "; late mean %" PRIu64
           ", most %" PRIu64 "; largest growth %" PRIu64 "\n",
           state, early->mean >> 10, early->most >> 10, late->mean >> 10, late->most >> 10,
           growth >> 10);
    return growth;
}

/* Returns whether the soak has passed. */
static bool summarize(const soak_t *soak, const footprint_t *early, const footprint_t *late)
{
    printf("%" PRIu64 " faults in %" PRIu64 " s. Between healthy ranks: %" PRIu64
           " messages checked, worst delay %" PRIu64 " ms, %" PRIu64 " lost, %" PRIu64
           " false events, %" PRIu64 " sends refused\n",
           soak->faults, elapsed_s(soak), soak->delivered, soak->worst_delay_ns / RMC_LAB_MS,
           soak->lost, soak->false_events, soak->refused);
    compare_memory(soak, "sending", &early->sending, &late->sending);
    uint64_t growth = compare_memory(soak, "idle", &early->idle, &late->idle);

    return soak->worst_delay_ns <= DELAY_MAX_NS && soak->lost == 0 && soak->false_events == 0 &&
           soak->refused == 0 && growth <= GROWTH_BYTES_MAX;
}

static void read_options(soak_t *soak, int argc, char **argv)
{
    sick_job_t *job = &soak->job;
    const option_row_t rows[] = {
        {"--seconds", "start no new fault after this long", .number = &soak->seconds, 1, 1000000},
        {"--hosts", "test hosts, with one rank each", .number = &job->size, 4, RANKS},
        {"--senders", "ranks that send", .number = &job->senders, 1, RANKS},
        {"--rate", "messages a second from each sender", .number = &job->rate, 1, 1000},
        {"--seed", "chooses the victims and the faults' lengths", .number = &soak->seed, 1,
         INT32_MAX},
        {"--fault", "only unplugged, deaf, lossy, stopped, pair or slow", .text = &soak->only},
        {"--no-multicast", "the switch drops multicast", .flag = &job->no_multicast},
        {0},
    };

    options_read(argc, argv, "Makes one host sick after another, and checks the healthy ranks.",
                 rows);
    RMC_REQUIRE(job->senders <= job->size, "there are more senders than hosts");
    next_fault(soak);
}

int main(int argc, char **argv)
{
    soak_t soak = {.job = {.size = 24, .senders = 4, .rate = 5}, .seconds = 600, .seed = 1};

    read_options(&soak, argc, argv);
    setlinebuf(stdout);
    sick_job_start(&soak.job);
    let_time_pass(&soak, REST_NS);
    sick_job_take_worst_delay(&soak.job, NOBODY);

    uint64_t start_cpu_ns = cpu_ns(&soak.job);
    soak.start_ns = rmc_lab_now_ns();
    puts(" at s fault     rank             for s recover s delay ms from>to pause ms  lost "
         " RSS KiB anon KiB");
    footprint_t early = run_until(&soak, soak.seconds / 6);
    footprint_t late = run_until(&soak, soak.seconds);

    bool passed = summarize(&soak, &early, &late);
    printf("the ranks together used %.1f%% of a core\n%s\n",
           100 * (double)(cpu_ns(&soak.job) - start_cpu_ns) /
               (double)(rmc_lab_now_ns() - soak.start_ns),
           passed ? "passed" : "FAILED");
    fixture_close();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
