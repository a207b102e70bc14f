/* Small wrappers of system calls, for the transports and the runtime. */
#ifndef RMC_TRANSPORTS_OS_H
#define RMC_TRANSPORTS_OS_H

#include "core/base/base.h"

#include <pthread.h>
#include <rmcast/node.h>
#include <signal.h>
#include <time.h>

static inline uint64_t rmc_timespec_ns(const struct timespec *time)
{
    return (uint64_t)time->tv_sec * RMC_SECOND + (uint64_t)time->tv_nsec;
}

static inline struct timespec rmc_ns_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / RMC_SECOND),
                             .tv_nsec = (long)(ns % RMC_SECOND)};
}

static inline uint64_t rmc_clock_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return rmc_timespec_ns(&now);
}

/* Closes `*fd` unless it is -1, and makes it -1. Keeps errno. */
void rmc_close(int *fd);

/* Blocks the signals of the calling thread, and so of the threads that it starts. Signals that a
 * fault raises stay unblocked: blocked, they would end the process without running its handlers. */
void rmc_signals_block(sigset_t *before);

/* Starts a thread with signals blocked. Returns 0 or an errno value. */
int rmc_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* An id for a file that is the same in every container that has the file, and differs on every
 * other host. 0, with errno set, on failure. */
uint64_t rmc_identify_file(const char *path);

#define RMC_NETWORK_NAMESPACE "/proc/thread-self/ns/net"

/* The number of the calling thread's network namespace on this host, or 0. */
uint64_t rmc_identify_network_namespace(void);

/* These write why set-up failed into `error` and return the code. The second adds errno's text,
 * and picks the code from it. */
RMC_PRINTF(3, 4) int rmc_fail(rmc_error_t *error, int code, const char *format, ...);
RMC_PRINTF(2, 3) int rmc_fail_errno(rmc_error_t *error, const char *format, ...);

#endif
