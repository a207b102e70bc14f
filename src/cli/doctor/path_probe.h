/* Finds out whether a host is up, and whether full-sized packets reach it, without any program on
 * that host. Packets go to the last port of the job's range, which is closed unless the host is
 * full of nodes, so the host's kernel answers "port unreachable". */
#ifndef RMC_CLI_DOCTOR_PATH_PROBE_H
#define RMC_CLI_DOCTOR_PATH_PROBE_H

#include <netinet/in.h>
#include <rmcast/rmcast.h>
#include <stdbool.h>
#include <stdint.h>

/* A node takes its ports from udp.port to this many above it. */
#define PORT_SPAN 512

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
    char address[INET6_ADDRSTRLEN];
    uint32_t mtu; /* the largest packet that was tried */
    probe_phase_t phase;
    unsigned tries;
    int error; /* an errno that rules the host out; 0 if there is none */
    reach_t reach;
} path_probe_t;

/* Fills in `address`, and `error` if there is no way to the host. Sends nothing. Packets
 * leave from the address of the node that `own` describes, since a route may depend on that. */
void path_probe_open(path_probe_t *probe, const char *host, int family, const rmc_snapshot_t *own,
                     uint16_t port, uint32_t mtu);

/* Takes in any answer, and sends the next packet. Call it every PROBE_STEP_MS. */
void path_probe_step(path_probe_t *probe);

void path_probe_close(path_probe_t *probe);

#endif
