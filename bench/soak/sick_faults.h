/* The faults of soak_sick. Each has one victim. */
#ifndef RMC_BENCH_SOAK_SICK_FAULTS_H
#define RMC_BENCH_SOAK_SICK_FAULTS_H

#include "soak/sick_job.h"

typedef struct sick_fault {
    const char *name;
    void (*begin)(const sick_job_t *job, uint32_t victim);
    void (*end)(const sick_job_t *job, uint32_t victim);
    bool stays_healthy; /* the victim is still in touch, through other members */
} sick_fault_t;

enum { SICK_FAULTS = 6 };

extern const sick_fault_t sick_faults[SICK_FAULTS];

#endif
