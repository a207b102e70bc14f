/* The services as one extension of a node, which is attached on first use. The extension passes
 * each message and event to the service that it concerns. */

#ifndef RMC_SERVICES_CALLS_EXTENSION_H
#define RMC_SERVICES_CALLS_EXTENSION_H

#include "services/services.h"

/* Holds the node and gives its services, which start if need be. Returns what rmc_node_hold does.
 * Unless that is an error, rmc_node_release follows. */
int rmc_services_hold(rmc_node_t *node, rmc_services_t **out);

#endif
