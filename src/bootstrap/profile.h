/* What each rank tells rank 0 about its host, and the addresses that rank 0 picks from that. */
#ifndef RMC_BOOTSTRAP_PROFILE_H
#define RMC_BOOTSTRAP_PROFILE_H

#include "bootstrap/key_transfer.h"
#include "bootstrap/ports.h"
#include "core/base/texts.h"
#include "transports/udp/address.h"

#include <rmcast/node.h>

#define RMC_PROFILE_ADDRESSES 8U

/* These cross between machines as they are, so they hold only bytes. */
typedef struct rmc_profile_address {
    uint8_t host[16];
    uint8_t subnet_bits; /* 0 marks an unused place */
} rmc_profile_address_t;

typedef struct rmc_profile {
    uint8_t place[8]; /* the same for ranks that share a kernel and a network namespace */
    rmc_profile_address_t addresses[RMC_PROFILE_ADDRESSES]; /* the preferred first */
    rmc_port_set_t taken_ports;
    uint8_t public_key[RMC_KEY_TRANSFER_PUBLIC_SIZE]; /* all 0 if the rank needs no key */
} rmc_profile_t;

int rmc_profile_find_place(rmc_profile_t *profile, rmc_error_t *error);

/* `choices` is the setting udp.interface. Of redundant networks, the first that has an address here
 * is offered. */
int rmc_profile_find_addresses(rmc_profile_t *profile, const rmc_texts_t *choices,
                               rmc_error_t *error);

/* Keeps the first profile of each host, in order, and updates `*count`. Can give RMC_ENOMEM. */
int rmc_profiles_merge(rmc_profile_t *profiles, size_t *count);

/* Picks an address for each host from those that no other has too: all in one subnet if that can
 * be, and else each host's preferred one.
 *   RMC_ENOENT  some host has none in a family that the others have
 *   RMC_ENOMEM */
int rmc_profiles_choose(const rmc_profile_t *profiles, size_t count, rmc_profile_address_t *hosts);

/* Returns `text`. */
const char *rmc_profile_print(const rmc_profile_address_t *address, char text[INET6_ADDRSTRLEN]);

#endif
