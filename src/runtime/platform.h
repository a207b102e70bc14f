/* All that a node needs from outside: a clock, memory, transports and a way to wait. system.c
 * gives the real ones; the simulator brings its own and runs everything else as it ships. */
#ifndef RMC_RUNTIME_PLATFORM_H
#define RMC_RUNTIME_PLATFORM_H

#include "config/config.h"
#include "core/link/links.h"

typedef struct rmc_platform rmc_platform_t;

typedef enum rmc_poll {
    RMC_POLL_MEMORY, /* only where that takes no system call */
    RMC_POLL_ACTIVE, /* sources that were recently active, and now and then all */
    RMC_POLL_ALL,
} rmc_poll_t;

/* Calls that are not marked need no lock. */
typedef struct rmc_platform_ops {
    uint64_t (*now_ns)(rmc_platform_t *platform);

    /* Adds the transports. */
    int (*start)(rmc_platform_t *platform, rmc_links_t *links, const rmc_config_t *config,
                 rmc_error_t *error);

    /* Under the engine's lock: passes received packets to the engine. Returns whether there may be
     * more. */
    bool (*poll)(rmc_platform_t *platform, rmc_poll_t how);

    /* Under the engine's lock: makes sure that whatever comes next makes `fd` readable. Returns
     * false if something has come already. */
    bool (*prepare_wait)(rmc_platform_t *platform);

    /* Sleeps until `fd` is readable or the time has come. */
    void (*wait)(rmc_platform_t *platform, uint64_t until_ns);

    /* Ends the present `wait`, or else the next. Safe in a signal handler. */
    void (*interrupt)(rmc_platform_t *platform);

    /* Under the engine's lock: makes `fd` readable at this time, or earlier. */
    void (*set_alarm)(rmc_platform_t *platform, uint64_t at_ns);

    /* Makes `fd` readable, until this is called with false. */
    void (*set_signal)(rmc_platform_t *platform, bool raised);

    /* The engine has destroyed the transports by now. */
    void (*destroy)(rmc_platform_t *platform);
} rmc_platform_ops_t;

struct rmc_platform {
    const rmc_platform_ops_t *ops;
    rmc_memory_t *memory;
    rmc_incarnation_t incarnation;
    uint64_t seed;
    int fd;
    const _Atomic uint32_t *wake_flag; /* not 0: `poll` has something. Set by `start` */
    uint64_t alarm_ns;                 /* when `fd` will be readable; under the engine's lock */
    bool unwatched; /* under the lock: `fd` may miss packets until `prepare_wait` */
};

int rmc_system_create(rmc_platform_t **out, rmc_error_t *error);

#endif
