/* What rmcast cp and rmcast accept share. */
#ifndef RMC_CLI_COPY_COPY_H
#define RMC_CLI_COPY_COPY_H

#include "cli/common/client.h"
#include "cli/copy/progress.h"

#define COPY_OPTIONS (OPTION_TOPIC | OPTION_REPLACE | OPTION_TIMEOUT | JOB_OPTIONS | OPTION_VERBOSE)

typedef struct copy {
    client_t client;
    progress_t progress;
    bool has_begun;
    bool has_progress; /* since the wait began */
    bool is_over;
} copy_t;

/* `arg` is a copy_t, or begins with one. */
void copy_on_progress(const rmc_file_transfer_t *transfer, void *arg);

/* Drives the node until the copy is over. Returns whether a whole timeout passed with no progress.
 */
bool copy_times_out(copy_t *copy);

/* Explains why a transfer cannot begin, and returns the exit status. */
int copy_refuse(const options_t *options, int rc);

#endif
