/* A progress bar on standard error, if that is a terminal. */
#ifndef RMC_CLI_COPY_PROGRESS_H
#define RMC_CLI_COPY_PROGRESS_H

#include <rmcast/rmcast.h>

/* Starts as zeroes. */
typedef struct progress {
    int64_t began_ms; /* of the first report since the bar was cleared */
    uint64_t first_bytes;
    bool is_shown;
} progress_t;

void progress_show(progress_t *progress, const rmc_file_transfer_t *transfer);

/* Makes way for other output. */
void progress_clear(progress_t *progress);

#endif
