/* Looking a name up without waiting. Only the C library's getaddrinfo knows all of a site's sources
 * of names (nsswitch.conf), and it blocks, so each look-up has a thread. The thread shares nothing
 * with its node but a socket for the result, so the node can close without waiting for it.
 * getaddrinfo_a would keep a pool of threads that a forked child waits for in vain. */
#ifndef RMC_TRANSPORTS_UDP_LOOKUP_H
#define RMC_TRANSPORTS_UDP_LOOKUP_H

#include "core/link/transport.h"

typedef struct rmc_host_addresses {
    uint32_t count;
    uint32_t zone; /* the interface of those that are link-local; 0: unknown */
    rmc_address_t items[RMC_HOST_ADDRESSES_MAX]; /* IPv4 first, and in order */
} rmc_host_addresses_t;

typedef struct rmc_lookup_result {
    uint32_t index;
    int error; /* 0, or as from getaddrinfo */
    rmc_host_addresses_t addresses;
} rmc_lookup_result_t;

/* Exactly one result is sent to `fd`, a SOCK_SEQPACKET socket, even if no look-up can start. */
void rmc_lookup_start(int fd, uint32_t index, const char *name);

#endif
