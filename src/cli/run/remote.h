/* Ranks on other hosts, each host's under an agent that ssh has started. Nothing here waits for a
 * host, except remote_close. */
#ifndef RMC_CLI_RUN_REMOTE_H
#define RMC_CLI_RUN_REMOTE_H

#include "cli/run/fresh_job.h"

typedef struct remote remote_t;

typedef struct remote_plan {
    const fresh_job_t *job;
    const json_t *hosts;
    const char *rsh; /* NULL: ssh */
    /* Consecutive ranks share a host, and no host has two more than another. */
    uint32_t first_rank, count;
    char *const *argv;
    const char *directory;

    /* What ssh itself prints counts as an error of its host's first rank. */
    void (*on_line)(uint32_t rank, bool is_error, const char *line, size_t size, void *arg);
    /* Runs once for each rank. If `cause` is not NULL, the rank's host has been lost, and there is
     * no `wait_status`. */
    void (*on_end)(uint32_t rank, int wait_status, const char *cause, void *arg);
    void *arg;
} remote_plan_t;

/* Whatever `plan` points to lasts until remote_close. NULL after a failure, which it reports. */
remote_t *remote_start(const remote_plan_t *plan);

/* Kills what is still running. No callback runs. Accepts NULL. */
void remote_close(remote_t *remote);

const char *remote_host_of(const remote_t *remote, uint32_t rank);

/* Call remote_run when this descriptor is readable, and by this deadline. */
int remote_fd(const remote_t *remote);
int64_t remote_deadline(const remote_t *remote);
void remote_run(remote_t *remote);

/* A host that has yet to answer is given up if the signal is meant to end its ranks. */
void remote_signal(remote_t *remote, int number);

/* Whether rank 0 is ready for input. The second reads some from `fd`, and sends it. */
bool remote_wants_input(const remote_t *remote);
void remote_pass_input_on(remote_t *remote, int fd);

#endif
