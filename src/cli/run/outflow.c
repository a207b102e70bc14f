#include "cli/run/outflow.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A writable pipe takes PIPE_BUF bytes at once. Whole lines keep the two streams from mixing. */
void outflow_write(outflow_t *outflow)
{
    inflow_t *pending = &outflow->pending;

    while (outflow->error == 0 && outflow_size(outflow) > 0 &&
           poll(&(struct pollfd){outflow->fd, POLLOUT, 0}, 1, 0) > 0) {
        const char *bytes = pending->bytes + pending->start;
        size_t size = MIN(outflow_size(outflow), PIPE_BUF);
        const char *newline = memrchr(bytes, '\n', size);
        ssize_t written =
            write(outflow->fd, bytes, newline != NULL ? (size_t)(newline + 1 - bytes) : size);
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            outflow->error = errno;
        pending->start += written > 0 ? (size_t)written : 0;
    }
    if (outflow->error != 0)
        pending->start = pending->end;
}
