/* The end of a node. */
#ifndef RMC_API_NODE_CLOSE_H
#define RMC_API_NODE_CLOSE_H

#include <rmcast/types.h>

/* Leaves the job, if the node has yet to, and frees the node. It may be half started. */
void rmc_node_destroy(rmc_node_t *node);

#endif
