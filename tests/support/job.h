/* A job whose nodes all live in the test's process, and talk over one chosen transport.
 *
 *     RMC_JOB_TEST(suite, name, 2)      // one test per transport: name_shm, name_udp, ...
 *     {
 *         rmc_node_t *sender = rmc_job_start(job, 0, NULL);
 *         rmc_node_t *receiver = rmc_job_start(job, 1, NULL);
 *         ...
 *         RMC_JOB_UNTIL(job, received == 3);
 *     }
 *
 * In the guest of tests/vm, a job on the "fabric" transport has no test hosts: its nodes share the
 * RDMA device of the test's own namespace. It fails unless they use that device, through verbs.
 *
 * A call that cannot do its job fails the test. */
#ifndef RMC_TESTS_JOB_H
#define RMC_TESTS_JOB_H

#include "support/lab.h"

#include <criterion/criterion.h>
#include <rmcast/rmcast.h>

/* X(suffix for tests, transport, whether each rank needs a test host of its own, settings, ...)
 * A network transport whose settings have no "security" is given a key. */
#define RMC_JOB_BASIC_TRANSPORTS(X, ...)                                                           \
    X(shm, "shm", false, "{\"transports\": [\"shm\"]}", __VA_ARGS__)                               \
    X(udp, "udp", true, "{\"transports\": [\"udp\"], \"security\": \"none\"}", __VA_ARGS__)
#define RMC_JOB_TRANSPORTS(X, ...)                                                                 \
    RMC_JOB_BASIC_TRANSPORTS(X, __VA_ARGS__)                                                       \
    X(sealed, "udp", true, "{\"transports\": [\"udp\"]}", __VA_ARGS__)                             \
    RMC_JOB_FABRIC(X, __VA_ARGS__)

#ifdef RMC_HAVE_FABRIC
#define RMC_JOB_FABRIC(X, ...)                                                                     \
    X(fabric, "fabric", true, "{\"transports\": [\"fabric\"], \"security\": \"none\"}", __VA_ARGS__)
#else
#define RMC_JOB_FABRIC(X, ...)
#endif

enum {
    RMC_JOB_MAX_RANKS = 16,
    RMC_JOB_PATIENCE_MS = 30000, /* a timeout for what should not time out */
};

typedef struct rmc_job_transport {
    const char *name;
    bool networked;
    const char *config_json;
} rmc_job_transport_t;

typedef struct rmc_job {
    rmc_job_transport_t transport;
    uint32_t size;         /* what nodes are told; a test may change it, to 0 for "unknown" */
    int slots;             /* the entries of `nodes` that the test may use */
    rmc_lab_t *lab;        /* NULL unless networked. Slot S is on host S + 1 */
    const char *rdma_host; /* the RDMA device's address, if the job runs there and not in a lab */
    unsigned long rdma_packets_before;
    bool had_peers;
    char name[32];
    char key_file[32]; /* empty unless sealed */
    /* NULL where none runs. A test that closes a node itself must clear its entry. */
    rmc_node_t *nodes[RMC_JOB_MAX_RANKS];
    bool driven[RMC_JOB_MAX_RANKS]; /* by rmc_job_step; clear it to make a node look busy */
} rmc_job_t;

/* Starts no node yet. */
rmc_job_t *rmc_job_create(const rmc_job_transport_t *transport, int size);
/* Closes the nodes that are left, without waiting. */
void rmc_job_destroy(rmc_job_t *job);

/* The JSON settings for a node of the job, with `extra_json` (or NULL) laid over them. Free it. */
char *rmc_job_config(const rmc_job_t *job, const char *extra_json);

/* The lab's host for a slot. */
int rmc_job_host(const rmc_job_t *job, int slot);

/* Starts a node, whose rank is its slot unless `opts` gives one. `opts` may be NULL. */
rmc_node_t *rmc_job_start(rmc_job_t *job, int slot, const rmc_node_opts_t *opts);
/* Returns what rmc_node_close does. The other nodes run no callbacks meanwhile. */
int rmc_job_close(rmc_job_t *job, int slot, int timeout_ms);

/* Gives a turn to each driven node: at first, those without a thread or an event_base. */
void rmc_job_step(rmc_job_t *job);

uint64_t rmc_job_now_ms(void);

/* Steps until `condition` holds. As the loop's own condition, clang would warn that nothing in the
 * loop changes it. */
#define RMC_JOB_UNTIL(job, condition)                                                              \
    do {                                                                                           \
        for (uint64_t give_up_ms = rmc_job_now_ms() + RMC_JOB_PATIENCE_MS;;) {                     \
            if (condition)                                                                         \
                break;                                                                             \
            rmc_job_step_until(job, give_up_ms, __FILE__, __LINE__, #condition);                   \
        }                                                                                          \
    } while (0)

void rmc_job_step_until(rmc_job_t *job, uint64_t give_up_ms, const char *file, int line,
                        const char *condition);

void rmc_job_run(const rmc_job_transport_t *transport, int size, void (*body)(rmc_job_t *job));

#define RMC_JOB_TEST_ON(suffix, transport, networked, config_json, suite, name, size)              \
    Test(suite, name##_##suffix, .timeout = 120)                                                   \
    {                                                                                              \
        rmc_job_run(&(rmc_job_transport_t){transport, networked, config_json}, size,               \
                    suite##_##name);                                                               \
    }

#define RMC_JOB_TEST_OVER(TRANSPORTS, suite, name, size)                                           \
    static void suite##_##name(rmc_job_t *job);                                                    \
    TRANSPORTS(RMC_JOB_TEST_ON, suite, name, size)                                                 \
    static void suite##_##name(rmc_job_t *job)

/* Begins the body of a test, in which `job` is a fresh job of `size` ranks. */
#define RMC_JOB_TEST(suite, name, size) RMC_JOB_TEST_OVER(RMC_JOB_TRANSPORTS, suite, name, size)

/* The same on shm and udp alone, for what lies above the transports: loading libfabric costs each
 * test about a second. `./dev fabric` runs these on every transport too. */
#ifdef RMC_JOB_EXHAUSTIVE
#define RMC_JOB_BASIC_TEST RMC_JOB_TEST
#else
#define RMC_JOB_BASIC_TEST(suite, name, size)                                                      \
    RMC_JOB_TEST_OVER(RMC_JOB_BASIC_TRANSPORTS, suite, name, size)
#endif

#endif
