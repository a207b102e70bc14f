/* What closing a channel or a node needs from the files directly in src/api. */
#ifndef RMC_API_INTERNAL_H
#define RMC_API_INTERNAL_H

#include "runtime/node.h"

/* extension.c */

void rmc_node_close_extensions(rmc_node_t *node);
void rmc_node_destroy_extensions(rmc_node_t *node);

/* region.c: waits for this node's puts and gets. RMC_EPARTIAL: some had to be aborted. */
int rmc_node_end_accesses(rmc_node_t *node, uint64_t deadline_ns);

/* Combines two drain statuses. RMC_EPARTIAL outranks every other. */
static inline int rmc_worse_status(int a, int b)
{
    return a == RMC_EPARTIAL || b == 0 ? a : b;
}

#endif
