/* The name, the key and the config of a job that this command starts. */
#ifndef RMC_CLI_RUN_FRESH_JOB_H
#define RMC_CLI_RUN_FRESH_JOB_H

#include "cli/common/command.h"

typedef struct fresh_job {
    char name[32];
    uint8_t key[RMC_KEY_SIZE];
    bool has_key; /* it has none if the user's config says "security": "none" */
    char *config;
} fresh_job_t;

/* These return an exit status. The first sets `name` alone. The second sets all, for `size` ranks
 * on the options' hosts, and the caller frees `config`. */
int fresh_job_name(fresh_job_t *job);
int fresh_job_across_hosts(fresh_job_t *job, const options_t *options, uint32_t size);

#endif
