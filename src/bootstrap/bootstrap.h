/* "bootstrap": "launcher". */
#ifndef RMC_BOOTSTRAP_BOOTSTRAP_H
#define RMC_BOOTSTRAP_BOOTSTRAP_H

#include "config/config.h"

/* Waits for every rank that the launcher has started, and fills in what the config leaves out: the
 * job, rank, size, hosts, port and key. */
int rmc_bootstrap(rmc_config_t *config, rmc_error_t *error);

#endif
