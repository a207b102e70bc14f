/* IP addresses. An rmc_address_t holds IPv4 in its IPv4-mapped IPv6 form. */
#ifndef RMC_TRANSPORTS_UDP_ADDRESS_H
#define RMC_TRANSPORTS_UDP_ADDRESS_H

#include "core/wire/packet.h"

#include <netinet/in.h>

typedef union rmc_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} rmc_sockaddr_t;

static inline socklen_t rmc_sockaddr_size(const rmc_sockaddr_t *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

int rmc_address_family(const rmc_address_t *address);

/* `interface` is the scope of a link-local IPv6 address. */
rmc_sockaddr_t rmc_address_to_socket(const rmc_address_t *address, uint16_t port,
                                     unsigned interface);
rmc_address_t rmc_address_from_socket(const struct sockaddr *address);

/* Reads a numeric address. */
bool rmc_address_parse(const char *text, rmc_address_t *address);

/* Reads one with a zone, such as fe80::1%eth0. Returns the zone, or NULL if `text` is no such. */
const char *rmc_address_parse_zoned(const char *text, rmc_address_t *address);

typedef struct rmc_subnet {
    rmc_address_t address;
    unsigned bits; /* of the 128, so 96 more than an IPv4 subnet is written with */
} rmc_subnet_t;

/* Reads a subnet such as 10.1.0.0/16, or a single address. */
bool rmc_subnet_parse(const char *text, rmc_subnet_t *subnet);
bool rmc_subnet_contains(const rmc_subnet_t *subnet, const rmc_address_t *address);

bool rmc_address_is_loopback(const rmc_address_t *address);
bool rmc_address_is_link_local(const rmc_address_t *address);

/* Returns `text`. */
const char *rmc_address_print(const rmc_address_t *address, char text[INET6_ADDRSTRLEN]);

#endif
