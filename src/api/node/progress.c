/* Driving a node from the program's own loop. */
#include "runtime/node.h"

int rmc_progress(rmc_node_t *node, int timeout_ms)
{
    return node != NULL ? rmc_node_progress(node, timeout_ms) : RMC_EINVAL;
}

void rmc_node_interrupt(rmc_node_t *node)
{
    if (node != NULL && !rmc_node_is_inherited(node))
        rmc_node_raise_interrupt(node);
}

int rmc_node_fd(rmc_node_t *node)
{
    return node != NULL ? rmc_node_use_descriptor(node) : RMC_EINVAL;
}
