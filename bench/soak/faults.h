/* The faults of the soak test: one incident at a time, under some network conditions
 * (--network). */
#ifndef RMC_BENCH_SOAK_FAULTS_H
#define RMC_BENCH_SOAK_FAULTS_H

#include "soak/job.h"

typedef struct network {
    const char *name;
    int loss_permille, duplication_permille;
    int delay_us, jitter_us;
} network_t;

typedef struct incident {
    const char *name;
    /* Returns when the fault is over. */
    void (*inject)(job_t *job, unsigned seconds);
    unsigned seconds;
    bool harmful; /* otherwise no message may be lost and no peer may fail */
} incident_t;

enum { NETWORKS = 5, INCIDENTS = 8 };

/* The first entry of each table injects no fault. */
extern const network_t networks[NETWORKS];
extern const incident_t incidents[INCIDENTS];

void network_set(const job_t *job, const network_t *network);

#endif
