/* The transport between hosts: UDP over IPv4 or IPv6, with IP multicast. */
#ifndef RMC_TRANSPORTS_UDP_UDP_H
#define RMC_TRANSPORTS_UDP_UDP_H

#include "core/link/transport.h"
#include "transports/poller.h"
#include "transports/udp/binding.h"

/* Each traffic class has a socket, so that no class can fill another's buffers. The shared socket
 * is on the port that all of a host's nodes bind. It receives multicast, and hellos from nodes that
 * are not peers yet. */
enum { RMC_SOCKET_SHARED = RMC_CLASS_SEARCH + 1, RMC_SOCKET_COUNT };

typedef struct rmc_udp rmc_udp_t;

typedef struct rmc_udp_socket {
    rmc_watch_t watch;
    rmc_udp_t *udp;
    bool batched;   /* the last read found GRO batches, so few buffers are needed */
    bool full;      /* waiting to become writable */
    bool unwatched; /* see polling.c */
    uint64_t busy_reads;
    uint64_t read_ns;
} rmc_udp_socket_t;

struct rmc_udp {
    rmc_transport_t transport;
    rmc_poller_t *poller;
    rmc_binding_t binding;
    uint16_t shared_port;
    bool with_shm; /* other nodes of this host are reached by shared memory alone */
    bool gso;
    uint32_t groups; /* multicast groups joined, besides the job's */
    rmc_udp_socket_t sockets[RMC_SOCKET_COUNT];
    unsigned unwatched; /* how many sockets are out of the poller */
    int route_fd;       /* sends nothing; it is connected only to ask about routes */
    struct rmc_udp_buffers *buffers[2];
};

typedef struct rmc_udp_opts {
    rmc_binding_opts_t binding;
    rmc_poller_t *poller;
    bool with_shm;
} rmc_udp_opts_t;

int rmc_udp_create(const rmc_udp_opts_t *opts, rmc_udp_t **out, rmc_error_t *error);

/* sockets.c */
int rmc_udp_open_sockets(rmc_udp_t *udp, const rmc_udp_settings_t *settings, rmc_error_t *error);
bool rmc_udp_set_member(rmc_udp_t *udp, unsigned group, bool member);
uint32_t rmc_udp_path_mtu(const rmc_udp_t *udp, const rmc_address_t *address);

/* send.c */
size_t rmc_udp_send(rmc_udp_t *udp, const rmc_packet_batch_t *batch);

/* receive.c */
struct rmc_udp_buffers *rmc_udp_buffers_create(void);
void rmc_udp_on_ready(rmc_watch_t *watch, uint32_t events);
/* Returns whether any packet was read. */
bool rmc_udp_read(rmc_udp_socket_t *socket);

/* polling.c */

/* For a program that polls: reads the busy sockets, which are kept out of the poller. Returns
 * whether any packet was read. */
bool rmc_udp_poll(rmc_udp_t *udp, uint64_t now_ns);
/* Both put sockets back in the poller, and return whether they could. */
bool rmc_udp_watch(rmc_udp_socket_t *socket);
bool rmc_udp_watch_all(rmc_udp_t *udp);
void rmc_udp_want_writable(rmc_udp_socket_t *socket, bool wanted);
void rmc_udp_record_read(rmc_udp_socket_t *socket, uint64_t now_ns);

#endif
