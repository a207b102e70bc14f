/* A simulated job for the tests of the services, with its ranks dealt round the hosts. */
#ifndef TESTS_SIM_SERVICE_JOB_H
#define TESTS_SIM_SERVICE_JOB_H

#include "world.h"

typedef struct service_job {
    sim_t *sim;
    uint32_t size;
    sim_process_t **ranks; /* the latest process of each */
} service_job_t;

/* Returns once every rank knows every other. `opts` gives the size and the hosts. */
service_job_t service_job_start(sim_opts_t opts);

/* Starts the rank, or a successor to it. */
sim_process_t *service_job_spawn(const service_job_t *job, uint32_t rank, unsigned host);

/* Closes the nodes, which checks for leaks, and destroys the world. */
void service_job_end(const service_job_t *job);

/* A rank's calls go between these two. The second fails the test unless `rc` is 0. */
rmc_node_t *service_job_enter(const service_job_t *job, uint32_t rank);
void service_job_leave(const service_job_t *job, uint32_t rank, int rc);

/* Runs the world until `*count` is `wanted`, or fails the test. */
void service_job_await(const service_job_t *job, const unsigned *count, unsigned wanted,
                       uint64_t within_ns);

/* How many links the rank has to other hosts. */
unsigned service_job_remote_links(const service_job_t *job, uint32_t rank);

/* RMC_SIM_SEED and RMC_SIM_SEEDS pick other seeds than the first `count`. */
void service_job_for_each_seed(unsigned count, void (*story)(unsigned seed));

#endif
