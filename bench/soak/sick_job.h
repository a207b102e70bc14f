/* The job of soak_sick: one rank on each test host, with a key and default settings. All ranks
 * receive, and the first few send. */
#ifndef RMC_BENCH_SOAK_SICK_JOB_H
#define RMC_BENCH_SOAK_SICK_JOB_H

#include "faults/fixture.h"

#define NOBODY UINT32_MAX

typedef struct sick_job {
    unsigned size, senders, rate;
    bool no_multicast;
    rmc_lab_t *lab;
    actor_t *ranks[RANKS];
} sick_job_t;

/* Counts over the pairs of healthy ranks, since the job started. */
typedef struct harm {
    uint64_t delivered;
    uint64_t lost;    /* messages */
    uint64_t refused; /* sends */
    uint64_t false_events[EVENT_KINDS];
} harm_t;

typedef struct delay {
    uint64_t ns;
    uint32_t from, to;
} delay_t;

static inline int host_of(uint32_t rank)
{
    return 1 + (int)rank;
}

/* Takes the first four fields as given. Returns once every rank has heard every sender. */
void sick_job_start(sick_job_t *job);
/* Waits until each rank has accounted for all that has been sent so far, and one more message. */
void sick_job_catch_up(const sick_job_t *job);
/* Stops or resumes the senders. */
void sick_job_set_sending(const sick_job_t *job, bool sending);
/* The rank that most recently became the root. */
uint32_t sick_job_root(const sick_job_t *job);

/* `sick` is a rank, or NOBODY. */
harm_t sick_job_harm(const sick_job_t *job, uint32_t sick);
/* The worst delay between healthy ranks since the last call. */
delay_t sick_job_take_worst_delay(const sick_job_t *job, uint32_t sick);

#endif
