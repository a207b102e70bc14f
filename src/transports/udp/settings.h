/* The "udp" section of the config. */
#ifndef RMC_TRANSPORTS_UDP_SETTINGS_H
#define RMC_TRANSPORTS_UDP_SETTINGS_H

#include "core/base/texts.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum rmc_multicast_mode { RMC_MULTICAST_AUTO, RMC_MULTICAST_OFF } rmc_multicast_mode_t;

typedef struct rmc_udp_settings {
    rmc_texts_t interfaces; /* names or subnets; none: the one that the route to `hosts` uses */
    char *group;   /* the first of 17 multicast addresses; NULL: derived from the job's name */
    uint32_t port; /* shared by a host's nodes; each also takes two of the ports above it */
    uint32_t ttl;
    uint32_t mtu; /* 0: the interface's */
    uint64_t receive_buffer;
    rmc_multicast_mode_t multicast;
    bool offload; /* use GSO and GRO where the kernel has them */
} rmc_udp_settings_t;

#endif
