/* The soak's job: six ranks on four test hosts, with default settings, each sending to the rest. */
#ifndef RMC_BENCH_SOAK_JOB_H
#define RMC_BENCH_SOAK_JOB_H

#include "faults/fixture.h"

/* The ranks below JOB_STEADY_RANKS are never killed, so a leak would add up in them. */
enum { JOB_HOSTS = 4, JOB_RANKS = 6, JOB_STEADY_RANKS = 2 };

/* Sums over all ranks, and over the processes that had them before. */
typedef struct totals {
    uint64_t delivered, lost, delay_ns;
    uint64_t datagrams, repairs;
    uint64_t unreachable, failed;
} totals_t;

typedef struct job {
    rmc_lab_t *lab;
    actor_t *ranks[JOB_RANKS];
    totals_t of_killed_ranks;
    uint32_t rate;
    unsigned seed;
} job_t;

/* Each rank sends `rate` messages a second. */
void job_start(job_t *job, uint32_t rate, unsigned seed, bool sealed);
/* Requires that every rank closes its node. */
void job_end(job_t *job);

void job_kill(job_t *job, uint32_t rank);
void job_start_rank(job_t *job, uint32_t rank);

/* Waits until each rank has accounted for all that the others have sent so far, and one more. */
void job_catch_up(const job_t *job);
/* Stops the sending, and waits until every message is accounted for and the logs are empty. */
void job_quiesce(const job_t *job);
void job_resume(const job_t *job);

totals_t job_totals(const job_t *job);
/* A seeded random number below `limit`. */
uint32_t job_pick(job_t *job, uint32_t limit);

#endif
