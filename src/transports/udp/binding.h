/* A node's local binding: its interface and address, and its job's hosts and multicast groups. */
#ifndef RMC_TRANSPORTS_UDP_BINDING_H
#define RMC_TRANSPORTS_UDP_BINDING_H

#include "transports/udp/address.h"
#include "transports/udp/settings.h"

#include <net/if.h>
#include <rmcast/node.h>

typedef struct rmc_binding_opts {
    const rmc_udp_settings_t *settings;
    const char *job;
    char *const *hosts;
    size_t host_count;
} rmc_binding_opts_t;

typedef struct rmc_binding {
    int family;
    char interface[IF_NAMESIZE];
    unsigned index;
    rmc_address_t address;
    rmc_address_t first_group;
    rmc_address_t *hosts;
    size_t host_count;
} rmc_binding_t;

/* Sends nothing, apart from looking up host names. Call rmc_binding_fini even after an error. */
int rmc_binding_init(rmc_binding_t *binding, const rmc_binding_opts_t *opts, rmc_error_t *error);
void rmc_binding_fini(rmc_binding_t *binding);

rmc_address_t rmc_binding_group(const rmc_binding_t *binding, unsigned group);

#endif
