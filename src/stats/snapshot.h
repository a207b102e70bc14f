/* Takes a snapshot of the engine. The standby thread may do so, so nothing here reads what is the
 * program's alone. */
#ifndef RMC_STATS_SNAPSHOT_H
#define RMC_STATS_SNAPSHOT_H

#include "channels/dispatch.h"
#include "core/link/links.h"
#include "stats/encoding.h"

/* Who runs the node. Each text is empty or a valid name. */
typedef struct rmc_process {
    char host[65];
    char program[65];
    uint64_t pid;
} rmc_process_t;

/* This layer's state for the node: what a snapshot holds besides the engine's figures. */
typedef struct rmc_snapshot_source {
    rmc_process_t process;
    const rmc_dispatcher_t *dispatcher; /* the program's */
} rmc_snapshot_source_t;

/* `flags` are RMC_SNAPSHOT_*. */
void rmc_snapshot_take(rmc_links_t *links, unsigned flags, rmc_encoded_snapshot_t *encoded);

#endif
