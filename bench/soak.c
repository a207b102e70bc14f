/* Keeps a job on test hosts under one fault after another, while every rank checks every message.
 * Fails if a promise is broken, if the job does not recover, or if memory grows. */
#include "faults/usage.h"
#include "soak/faults.h"

#include <argp.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Hash tables and queues do not shrink from their peak size. */
#define GROWTH_BYTES_MAX (256 << 10)

typedef struct plan {
    uint32_t seconds, seed, rate;
    bool sealed;
    const network_t *network;   /* NULL: any */
    const incident_t *incident; /* NULL: each in turn, shuffled */
} plan_t;

static const struct argp_option options[] = {
    {"seconds", 't', "N", 0, "Start no new fault after this long (600)", 0},
    {"seed", 's', "N", 0, "Chooses the faults and their victims (1)", 0},
    {"rate", 'r', "N", 0, "Messages a second from each rank (50)", 0},
    {"sealed", 'k', NULL, 0, "Give the job a key", 0},
    {"network", 'w', "NAME", 0, "Only clean, loss, disorder, delay or severe", 0},
    {"incident", 'i', "NAME", 0,
     "Only none, kill, restart, short-partition, long-partition, one-way, link-down or compute", 0},
    {0},
};

static uint32_t parse_number(const char *text, struct argp_state *state)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);

    if (*end != '\0' || number < 1 || number > INT32_MAX)
        argp_error(state, "\"%s\" is not a number from 1 to %d", text, INT32_MAX);
    return (uint32_t)number;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    plan_t *plan = state->input;

    if (key == 'k') {
        plan->sealed = true;
        return 0;
    }
    if (key == 't' || key == 's' || key == 'r') {
        *(key == 't'   ? &plan->seconds
          : key == 's' ? &plan->seed
                       : &plan->rate) = parse_number(text, state);
        return 0;
    }
    for (size_t i = 0; key == 'w' && i < NETWORKS; i++) {
        if (strcmp(text, networks[i].name) == 0) {
            plan->network = &networks[i];
            return 0;
        }
    }
    for (size_t i = 0; key == 'i' && i < INCIDENTS; i++) {
        if (strcmp(text, incidents[i].name) == 0) {
            plan->incident = &incidents[i];
            return 0;
        }
    }
    if (key == 'w' || key == 'i')
        argp_error(state, "there is no fault called \"%s\"", text);
    return ARGP_ERR_UNKNOWN;
}

static double ratio(uint64_t a, uint64_t b)
{
    return b != 0 ? (double)a / (double)b : 0;
}

static void run_episode(job_t *job, const network_t *network, const incident_t *incident)
{
    printf("%-9s %-16s", network->name, incident->name);
    fflush(stdout);
    network_set(job, network);
    totals_t before = job_totals(job);
    uint64_t start_ns = rmc_lab_now_ns();

    incident->inject(job, incident->seconds);
    uint64_t over_ns = rmc_lab_now_ns();
    job_catch_up(job);

    totals_t after = job_totals(job);
    printf(
        "%7.2f %9.2f %9" PRIu64 " %6" PRIu64 " %9.1f %8.1f%% %11" PRIu64 " %6" PRIu64 " %8" PRIu64
        "\n",
        ratio(over_ns - start_ns, RMC_LAB_SECOND),
        ratio(rmc_lab_now_ns() - over_ns, RMC_LAB_SECOND), after.delivered - before.delivered,
        after.lost - before.lost,
        ratio(after.delay_ns - before.delay_ns, (after.delivered - before.delivered) * RMC_LAB_MS),
        100 * ratio(after.repairs - before.repairs, after.datagrams - before.datagrams),
        after.unreachable - before.unreachable, after.failed - before.failed,
        job->ranks[0]->heap_bytes >> 10);
    RMC_REQUIRE(incident->harmful || (after.lost == before.lost && after.failed == before.failed),
                "that should have cost nothing");
}

static void shuffle(job_t *job, uint32_t order[INCIDENTS])
{
    for (uint32_t i = 0; i < INCIDENTS; i++) {
        uint32_t other = job_pick(job, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

static void run_episodes(job_t *job, const plan_t *plan)
{
    uint64_t end_ns = rmc_lab_now_ns() + plan->seconds * RMC_LAB_SECOND;
    uint32_t order[INCIDENTS] = {0};

    puts("network   incident        fault s  recover s delivered   lost  delay ms   repairs "
         "unreachable failed heap KiB");
    for (uint32_t i = 0; rmc_lab_now_ns() < end_ns; i = (i + 1) % INCIDENTS) {
        if (i == 0)
            shuffle(job, order);
        run_episode(job, plan->network != NULL ? plan->network : &networks[job_pick(job, NETWORKS)],
                    plan->incident != NULL ? plan->incident : &incidents[order[i]]);
    }
    network_set(job, &networks[0]);
}

typedef struct footprint {
    usage_t usage;
    uint64_t heap_bytes;
} footprint_t;

static void measure_idle_footprint(const job_t *job, footprint_t footprints[JOB_STEADY_RANKS])
{
    job_quiesce(job);
    for (uint32_t rank = 0; rank < JOB_STEADY_RANKS; rank++) {
        footprint_t now = {usage_of(job->ranks[rank]->pid), job->ranks[rank]->heap_bytes};
        printf("rank %u at rest: heap %" PRIu64 " KiB, resident %" PRIu64 " KiB, %" PRIu64
               " descriptors, %" PRIu64 " shared mappings\n",
               rank, now.heap_bytes >> 10, now.usage.resident_bytes >> 10, now.usage.descriptors,
               now.usage.shared_mappings);
        footprints[rank] = now;
    }
}

int main(int argc, char **argv)
{
    plan_t plan = {.seconds = 600, .seed = 1, .rate = 50};
    footprint_t first[JOB_STEADY_RANKS], last[JOB_STEADY_RANKS];
    job_t job;

    argp_parse(&(struct argp){.options = options, .parser = parse_option}, argc, argv, 0, NULL,
               &plan);
    setlinebuf(stdout);
    job_start(&job, plan.rate, plan.seed, plan.sealed);
    measure_idle_footprint(&job, first);
    job_resume(&job);
    run_episodes(&job, &plan);
    measure_idle_footprint(&job, last);

    for (uint32_t rank = 0; rank < JOB_STEADY_RANKS; rank++)
        RMC_REQUIRE(last[rank].heap_bytes <= first[rank].heap_bytes + GROWTH_BYTES_MAX &&
                        last[rank].usage.descriptors <= first[rank].usage.descriptors &&
                        last[rank].usage.shared_mappings <= first[rank].usage.shared_mappings,
                    "rank %u has grown", rank);
    totals_t total = job_totals(&job);
    job_end(&job);
    printf("passed: %" PRIu64 " messages delivered and checked, %" PRIu64 " declared lost\n",
           total.delivered, total.lost);
    return EXIT_SUCCESS;
}
