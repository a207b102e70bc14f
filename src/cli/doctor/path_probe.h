/* Finds out whether a host is up, and whether full-sized packets reach it, without any program on
 * that host. Packets go to a port that may be closed, for which the host's kernel answers "port
 * unreachable". */
#ifndef RMC_CLI_DOCTOR_PATH_PROBE_H
#define RMC_CLI_DOCTOR_PATH_PROBE_H

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <rmcast/rmcast.h>
#include <stdbool.h>
#include <stdint.h>

typedef union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address_t;

/* The size of the packets that are being sent. */
typedef enum probe_phase { PHASE_LARGE, PHASE_SMALL, PHASE_LARGE_AGAIN } probe_phase_t;

/* The largest packets that the host has answered. */
typedef enum reach { REACH_NONE, REACH_SMALL, REACH_LARGE } reach_t;

typedef struct path_probe {
    int fd; /* -1 unless the probe is running */
    socket_address_t from, to;
    uint32_t mtu; /* the largest packet that was tried; 0: it tries only empty ones */
    probe_phase_t phase;
    unsigned tries;
    int error; /* an errno that rules the host out; 0 if there is none */
    reach_t reach;
} path_probe_t;

/* The entry of `own` with this address, or NULL. */
const struct ifaddrs *find_own_address(const struct ifaddrs *own, const struct sockaddr *address);

/* Sets `error` if there is no way to the host, and sends nothing. Packets leave as those of `node`
 * would: from its address, unless the route takes another interface. The MTU of such a route does
 * not matter, and is not tried. */
void path_probe_open(path_probe_t *probe, const struct addrinfo *host, uint16_t port, uint32_t mtu,
                     const rmc_snapshot_t *node, const struct ifaddrs *own);

/* Takes in any answer, and sends the next packet. Call it every PROBE_STEP_MS. */
void path_probe_step(path_probe_t *probe);

void path_probe_close(path_probe_t *probe);

#endif
