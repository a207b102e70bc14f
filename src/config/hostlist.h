/* Hostlist expressions such as "node[01-04,7],10.0.[1-2].[1-8]", and the ranges inside them. */
#ifndef RMC_CONFIG_HOSTLIST_H
#define RMC_CONFIG_HOSTLIST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most bytes in a host's name (RFC 1035). */
#define RMC_HOST_MAX 253

typedef struct rmc_number_range {
    uint32_t first, last;
    int width; /* how many digits `first` was written with */
} rmc_number_range_t;

/* Reads "7" or a rising "1-3", and the spaces around it. Returns what follows, or NULL. */
const char *rmc_range_parse(const char *text, rmc_number_range_t *range);

typedef struct rmc_hostlist {
    /* Gets each name or address in turn. Any result but 0 ends the expansion and is passed on. */
    int (*visit)(const char *host, void *arg);
    void *arg;

    /* After RMC_EINVAL: what is wrong, and the host or the start of the item that it concerns. */
    const char *problem;
    char host[RMC_HOST_MAX + 1];
} rmc_hostlist_t;

/* Items are separated by commas or white space. An IPv6 address may stand in brackets. */
int rmc_hostlist_expand(rmc_hostlist_t *list, const char *expression);

#endif
