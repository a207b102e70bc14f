/* The hosts of rmcast cp --to. Each runs rmcast accept as one rank of a fresh job, in which this
 * process is rank 0. */
#ifndef RMC_CLI_COPY_TARGETS_H
#define RMC_CLI_COPY_TARGETS_H

#include "cli/common/client.h"
#include "cli/copy/outcomes.h"
#include "cli/run/remote.h"

typedef struct target {
    json_t *outcome;
    char last_error[256]; /* that was printed there */
    bool has_joined, has_ended;
} target_t;

typedef struct targets {
    fresh_job_t job;
    remote_t *remote;
    char *argv[12];
    target_t *all; /* rank 1 is the first */
    uint32_t count;
    uint32_t awaited; /* those that have neither joined nor ended */
} targets_t;

/* Starts the receivers, joins their job as `client`, and waits until each has joined or failed.
 * `targets` starts as zeroes, and needs targets_close even if this returns false. */
bool targets_start(targets_t *targets, client_t *client, outcomes_t *outcomes);

/* Gives the ranks that can still receive, and returns how many there are. */
size_t targets_list_ranks(const targets_t *targets, uint32_t *ranks);

/* Ends the receivers. Those that had failed by themselves have their causes by then. */
void targets_close(targets_t *targets, client_t *client);

#endif
