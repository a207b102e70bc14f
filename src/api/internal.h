/* What closing a channel or a node needs from the other files of src/api. */
#ifndef RMC_API_INTERNAL_H
#define RMC_API_INTERNAL_H

#include "api/channel/channel.h"

/* send/direct.c */

/* Whether the node keeps this direct channel open for later sends to its target. */
bool rmc_node_keeps_direct(rmc_node_t *node, const rmc_channel_t *channel);
void rmc_node_forget_direct(rmc_node_t *node, const rmc_channel_t *channel);
/* Closes the direct channels whose target has gone. */
void rmc_node_retire_directs(rmc_node_t *node);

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
