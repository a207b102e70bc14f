/* Creating a node on a given platform, as the simulator does. */
#ifndef RMC_API_NODE_CREATE_H
#define RMC_API_NODE_CREATE_H

#include "runtime/node.h"

/* Takes `platform`, even on failure. */
int rmc_node_create_on(const rmc_node_opts_t *opts, rmc_platform_t *platform, rmc_node_t **out,
                       rmc_error_t *error);

#endif
