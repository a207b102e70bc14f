/* What a process holds, as /proc tells it. */
#ifndef RMC_TESTS_WEATHER_USAGE_H
#define RMC_TESTS_WEATHER_USAGE_H

#include <stdint.h>
#include <sys/types.h>

typedef struct usage {
    uint64_t descriptors;
    uint64_t threads;
    uint64_t shared_mappings; /* of the library's memory files */
    uint64_t log_bytes;       /* in the logs that it has open, its neighbours' included */
    uint64_t resident_bytes;  /* with all of the shared libraries' pages */
    uint64_t private_bytes;   /* anonymous memory */
    uint64_t cpu_ns;
} usage_t;

usage_t usage_of(pid_t pid);

#endif
