/* Lines on their way to standard output or standard error. A reader that has stopped must not keep
 * the command from passing a signal on, so nothing here waits. */
#ifndef RMC_CLI_RUN_OUTFLOW_H
#define RMC_CLI_RUN_OUTFLOW_H

#include "cli/run/frames.h"

typedef struct outflow {
    int fd;
    int error; /* of a write, after which the rest is dropped */
    inflow_t pending;
} outflow_t;

static inline size_t outflow_size(const outflow_t *outflow)
{
    return outflow->pending.end - outflow->pending.start;
}

/* Writes as much as the descriptor takes now. */
void outflow_write(outflow_t *outflow);

#endif
