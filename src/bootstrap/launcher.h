/* The program that started this job, as a store of text that its ranks share. */
#ifndef RMC_BOOTSTRAP_LAUNCHER_H
#define RMC_BOOTSTRAP_LAUNCHER_H

#include <rmcast/node.h>

/* With the final NUL. */
#define RMC_LAUNCHER_VALUE_MAX 1024U

typedef struct rmc_launcher rmc_launcher_t;

/* Keys and values hold no space, '=' or ';'. Each key is put once in the whole job. */
typedef struct rmc_launcher_ops {
    int (*put)(rmc_launcher_t *launcher, const char *key, const char *value);
    /* Waits for every rank to call it. What they put before can then be got. */
    int (*fence)(rmc_launcher_t *launcher);
    int (*get)(rmc_launcher_t *launcher, uint32_t rank, const char *key,
               char value[RMC_LAUNCHER_VALUE_MAX]);
    /* Tells the launcher that this rank has no more to ask. */
    int (*finish)(rmc_launcher_t *launcher);
} rmc_launcher_ops_t;

struct rmc_launcher {
    rmc_error_t *error; /* where any call that fails says why */
    uint64_t deadline_ns;
    bool lent; /* an MPI library has opened the connection, and will end it */

    /* Set by opening. */
    const rmc_launcher_ops_t *ops;
    uint32_t rank;
    uint32_t size;
    char name[256];    /* the launcher's for the job */
    size_t value_room; /* at most RMC_LAUNCHER_VALUE_MAX */
    int fd;
};

int rmc_pmi_open(rmc_launcher_t *launcher);
int rmc_pmix_open(rmc_launcher_t *launcher);

/* Reports that the deadline has passed. */
int rmc_launcher_time_out(rmc_launcher_t *launcher);

/* Shares bytes of any size, as `subject` of rank `about`. */
int rmc_launcher_put(rmc_launcher_t *launcher, const char *subject, uint32_t about,
                     const void *bytes, size_t size);

/* Gets what rank `from` has put, which must be of this size. */
int rmc_launcher_get(rmc_launcher_t *launcher, uint32_t from, const char *subject, uint32_t about,
                     void *bytes, size_t size);

#endif
