/* Which of this host's addresses a node should be on, given its settings and what is known now of
 * the host's interfaces and routes, and of the listed hosts. */
#ifndef RMC_TRANSPORTS_UDP_BINDING_H
#define RMC_TRANSPORTS_UDP_BINDING_H

#include "transports/udp/host_list.h"
#include "transports/udp/settings.h"

typedef struct rmc_binder {
    const rmc_udp_settings_t *settings;
    const char *job;
    rmc_host_list_t hosts;
    rmc_interfaces_t interfaces;
} rmc_binder_t;

/* One for each entry of udp.interface. Without that setting, one for IPv4 and one for IPv6. */
unsigned rmc_binder_network_count(const rmc_binder_t *binder);

/* Replaces each of `choices`, which the node is on now or else is NULL, with the one of
 * `binder->interfaces` that it should be on, or with NULL. Sends nothing. */
void rmc_binder_choose(const rmc_binder_t *binder, const rmc_interface_t **choices);

/* Says why the network has no choice. Returns false if there is nothing to complain of. */
bool rmc_binder_explain(const rmc_binder_t *binder, unsigned network, rmc_error_t *why);

/* Whether the address is this host's, or a loopback one. */
bool rmc_binder_is_own(const rmc_binder_t *binder, const rmc_address_t *address);

rmc_address_t rmc_binder_first_group(const rmc_binder_t *binder, int family);

#endif
