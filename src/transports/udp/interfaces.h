/* This host's addresses, and the interfaces that have them. */
#ifndef RMC_TRANSPORTS_UDP_INTERFACES_H
#define RMC_TRANSPORTS_UDP_INTERFACES_H

#include "transports/udp/address.h"

#include <net/if.h>
#include <rmcast/node.h>

/* An interface has one of these for each of its addresses. */
typedef struct rmc_interface {
    char name[IF_NAMESIZE];
    char label[IF_NAMESIZE]; /* such as "eth0:1", or else the name */
    unsigned index;
    rmc_subnet_t subnet; /* its `address` is the interface's own */
    bool running;        /* up, and with a carrier */
} rmc_interface_t;

typedef struct rmc_interfaces {
    rmc_interface_t *items; /* for the caller to free */
    size_t count;
} rmc_interfaces_t;

/* Replaces what `all` holds, unless it fails. */
int rmc_interfaces_list(rmc_interfaces_t *all, rmc_error_t *error);

/* The one that has `address`, or NULL. */
const rmc_interface_t *rmc_interfaces_find(const rmc_interfaces_t *all,
                                           const rmc_address_t *address);

/* `choice` is an entry of udp.interface: a name, a subnet or an address. */
bool rmc_interface_is_chosen(const rmc_interface_t *interface, const char *choice);

/* Whether `choice` is a name that no interface has. */
bool rmc_interface_is_unknown(const char *choice);

/* Says that `choice` gives no address, and what the host has instead. Returns RMC_ECONFIG. */
int rmc_interfaces_explain(const rmc_interfaces_t *all, const char *choice, rmc_error_t *error);

/* The index of the interface that a zone names or numbers, or 0. */
unsigned rmc_zone_index(const char *zone);

/* A socket that becomes readable when a link, an address or a route changes; or -1. */
int rmc_interfaces_watch(void);

/* The address that packets to `to` would come from. `zone` is for a link-local `to`. Sends nothing.
 */
bool rmc_route_source(const rmc_address_t *to, unsigned zone, rmc_address_t *from);

#endif
