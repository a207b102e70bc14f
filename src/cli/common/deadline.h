/* Points in time, in milliseconds of the monotonic clock. */
#ifndef RMC_CLI_COMMON_DEADLINE_H
#define RMC_CLI_COMMON_DEADLINE_H

#include <rmcast/types.h>
#include <time.h>

#define DEADLINE_NEVER INT64_MAX

/* Safe in a signal handler. */
static inline int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline int64_t deadline_after(int timeout_ms)
{
    return timeout_ms == RMC_FOREVER ? DEADLINE_NEVER : now_ms() + timeout_ms;
}

/* As a timeout: 0 once the deadline has passed, and RMC_FOREVER if it never will. */
static inline int deadline_left_ms(int64_t deadline)
{
    if (deadline == DEADLINE_NEVER)
        return RMC_FOREVER;
    int64_t left = deadline - now_ms();
    return left > 0 ? (int)left : 0;
}

#endif
