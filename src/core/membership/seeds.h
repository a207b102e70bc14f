/* For transports: where to look for the job's other nodes. A seed is such a place, and is sent
 * hellos until a node there has linked. */
#ifndef RMC_CORE_MEMBERSHIP_SEEDS_H
#define RMC_CORE_MEMBERSHIP_SEEDS_H

#include "core/link/transport.h"

typedef enum rmc_seed_kind {
    RMC_SEED_NODE, /* one node is thought to be there */
    RMC_SEED_HOST, /* any node on a listed host may answer; asked again whenever none is linked */
    RMC_SEED_HOST_ONCE, /* likewise, but asked only until one has answered, or patience ends */
    RMC_SEED_GROUP,     /* the job's multicast group; `address` is not used */
} rmc_seed_kind_t;

/* A new node founds no view of its own until the seed has answered or refused, or `patience_ns` has
 * passed. Adding a seed again has it asked at once. `kind` is none of those for hosts. */
int rmc_seeds_add(rmc_adapter_t *adapter, rmc_seed_kind_t kind, const rmc_address_t *address,
                  uint64_t patience_ns);

/* Starts the search among the transport's other `hosts`: all of them at once, unless they are
 * many. The patience for a name begins once it has been looked up. Comes before any other seed is
 * added. */
int rmc_seeds_add_hosts(rmc_adapter_t *adapter, uint64_t patience_ns);

/* What the transport knows of this entry of `hosts` has changed. */
void rmc_seeds_on_host(rmc_adapter_t *adapter, uint32_t index);

/* Nothing listens at `address`. On a local transport that is proof of death. */
void rmc_membership_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address);

#endif
