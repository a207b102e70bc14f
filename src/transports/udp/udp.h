/* The transport between hosts: UDP over IPv4 or IPv6, with IP multicast, on one or more networks.
 */
#ifndef RMC_TRANSPORTS_UDP_UDP_H
#define RMC_TRANSPORTS_UDP_UDP_H

#include "core/link/links.h"
#include "transports/udp/binding.h"

/* A network has a socket for each traffic class, so that no class can fill another's buffers. It
 * has one for multicast too if another network uses the shared socket for that. */
enum { RMC_SOCKET_GROUPS = RMC_CLASS_SEARCH + 1, RMC_NETWORK_SOCKETS };

/* The node's other sockets, each for IPv4 and then IPv6, are bound to no address. The shared ones
 * are on the port that all of a host's nodes bind. They receive multicast, and hellos from nodes
 * that are not peers yet. A seed socket sends hellos to hosts that no network of the node leads to.
 */
enum { RMC_SOCKET_SHARED = 0, RMC_SOCKET_SEED = 2, RMC_NODE_SOCKETS = 4 };

#define RMC_ROUTE_CACHE_SIZE 256U

typedef struct rmc_udp rmc_udp_t;
typedef struct rmc_udp_network rmc_udp_network_t;

typedef struct rmc_udp_socket {
    rmc_watch_t watch;
    rmc_udp_t *udp;
    rmc_udp_network_t *network; /* NULL for one of the node's */
    bool is_shared;             /* it is on the shared port */
    bool batched;               /* the last read found GRO batches, so few buffers are needed */
    bool full;                  /* waiting to become writable */
    bool unwatched;             /* see polling.c */
    uint64_t busy_reads;
    uint64_t read_ns;
} rmc_udp_socket_t;

/* What the program has last been told of a network. */
typedef enum rmc_network_state {
    RMC_NETWORK_UNUSED,
    RMC_NETWORK_WAITING, /* for an address */
    RMC_NETWORK_UP,
    RMC_NETWORK_DOWN,
} rmc_network_state_t;

struct rmc_udp_network {
    bool is_bound;
    rmc_interface_t interface; /* it is not `running` either once it has lost the address */
    rmc_address_t first_group;
    uint32_t mtu;
    rmc_udp_socket_t *sockets;
    rmc_udp_socket_t *groups; /* NULL: it has no multicast */
    int route_fd;             /* sends nothing; it is connected only to ask about routes */

    rmc_network_state_t told;
    rmc_address_t told_address;
};

struct rmc_udp {
    rmc_transport_t transport;
    rmc_poller_t *poller;
    rmc_binder_t binder;
    uint16_t shared_port;
    uint32_t job_tag;
    bool with_shm; /* the nodes of this host that shared memory reaches need no multicast */
    uint32_t neighbours;
    void (*on_bound)(void *arg);
    void *arg;
    bool gso;
    uint32_t groups; /* a bit for each that the node is in, besides the job's */

    rmc_udp_network_t networks[RMC_NETWORKS_MAX];
    unsigned bound_count;
    bool was_bound;
    uint64_t namespace_id; /* of the thread that created the node */
    rmc_watch_t changes;   /* of the host's interfaces and routes */
    rmc_timer_t review;
    uint64_t reviewed_ns;
    unsigned names_reported; /* as having no address */
    uint64_t passing_since_ns;
    unsigned passed; /* hellos for other jobs, since then */
    struct rmc_cached_route {
        rmc_address_t to;
        int network;
    } routes[RMC_ROUTE_CACHE_SIZE];

    unsigned socket_count; /* of the places that may be in use */
    unsigned unwatched;    /* how many sockets are out of the poller */
    rmc_udp_socket_t sockets[RMC_NODE_SOCKETS + RMC_NETWORKS_MAX * RMC_NETWORK_SOCKETS];
    struct rmc_udp_buffers *buffers[2];
};

typedef struct rmc_udp_opts {
    const rmc_udp_settings_t *settings; /* this, `job` and `hosts` must outlive the transport */
    const char *job;
    char *const *hosts;
    uint32_t host_count;
    rmc_poller_t *poller;
    bool with_shm;
    uint32_t neighbours; /* how many nodes that has found */
    /* For a node that starts without an address: it has its first, and has yet to send from it. */
    void (*on_bound)(void *arg);
    void *arg;
} rmc_udp_opts_t;

int rmc_udp_create(const rmc_udp_opts_t *opts, rmc_udp_t **out, rmc_error_t *error);

static inline rmc_context_t *rmc_udp_context(const rmc_udp_t *udp)
{
    return rmc_links_context(rmc_adapter_links(udp->transport.adapter));
}

static inline int rmc_udp_family(const rmc_udp_network_t *network)
{
    return rmc_address_family(&network->interface.subnet.address);
}

/* `first` is RMC_SOCKET_SHARED or RMC_SOCKET_SEED. */
static inline rmc_udp_socket_t *rmc_udp_node_socket(rmc_udp_t *udp, unsigned first, int family)
{
    return &udp->sockets[first + (family == AF_INET6)];
}

/* networks.c */

/* Binds the networks that have an address now. Fails only for what waiting would not cure. */
int rmc_udp_open_networks(rmc_udp_t *udp, rmc_error_t *error);
/* Tells the program of them, once the engine has the transport. */
void rmc_udp_start_networks(rmc_udp_t *udp);
/* Moves the networks to where they should be now, and tells the engine and the program. */
void rmc_udp_review_networks(rmc_udp_t *udp);
/* The same, soon. */
void rmc_udp_plan_review(rmc_udp_t *udp);
void rmc_udp_close_networks(rmc_udp_t *udp);
/* NULL until the node has an address. */
const rmc_udp_network_t *rmc_udp_first_network(const rmc_udp_t *udp);

/* routes.c */

/* The network that packets to `address` leave by, or NULL if none can carry them now. */
rmc_udp_network_t *rmc_udp_network_to(rmc_udp_t *udp, const rmc_address_t *address);
/* Whether the route to `address` leaves by an interface that is none of the node's. */
bool rmc_udp_is_off_network(rmc_udp_t *udp, const rmc_address_t *address);
uint32_t rmc_udp_path_mtu(rmc_udp_t *udp, const rmc_address_t *address);

/* sockets.c. Those that give an int return 0, or -1 with errno set. */

/* Whether sockets that the calling thread opens are in the node's network namespace. */
bool rmc_udp_is_at_home(const rmc_udp_t *udp);
int rmc_udp_open_shared(rmc_udp_socket_t *socket, int family);
/* Opens a search or seed socket anew, unless that fails. */
int rmc_udp_renew_socket(rmc_udp_socket_t *socket, int family);
void rmc_udp_close_socket(rmc_udp_socket_t *socket);
/* `port` is for control packets, and the next is for data. */
int rmc_udp_open_network(rmc_udp_network_t *network, const rmc_interface_t *interface,
                         uint16_t port);
void rmc_udp_close_network(rmc_udp_network_t *network);
bool rmc_udp_set_member(const rmc_udp_network_t *network, unsigned group, bool member);
rmc_address_t rmc_udp_group(const rmc_udp_network_t *network, unsigned group);
/* Sets the transport's sizes, and the networks'. */
void rmc_udp_measure(rmc_udp_t *udp);
uint32_t rmc_udp_header_size(int family);

/* shared_port.c */

/* Looks for the job's nodes on this host that shared memory does not reach. */
void rmc_udp_search_own_host(rmc_udp_t *udp);
/* Returns whether `batch` is a hello of that search, which it has then sent. */
bool rmc_udp_send_to_own_host(rmc_udp_t *udp, const rmc_packet_batch_t *batch);
/* Returns whether it has dealt with a packet that has come to the shared port. */
bool rmc_udp_take_shared(const rmc_udp_socket_t *socket, rmc_packet_meta_t *meta,
                         const uint8_t *bytes, size_t size);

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
