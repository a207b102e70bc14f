/* Opening the sockets, and what the kernel says about them. */
#include "transports/os.h"
#include "transports/udp/udp.h"

#include <errno.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#define MTU_MAX 9216U
#define MTU_ETHERNET 1500U
#define GSO_BYTES_MAX 65000U
#define GSO_SEGMENTS_MAX 64U

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int set_ip_option(int fd, int family, int v4, int v6, int value)
{
    return family == AF_INET ? set_option(fd, IPPROTO_IP, v4, value)
                             : set_option(fd, IPPROTO_IPV6, v6, value);
}

uint32_t rmc_udp_header_size(int family)
{
    return (family == AF_INET ? 20U : 40U) + 8U;
}

bool rmc_udp_is_at_home(const rmc_udp_t *udp)
{
    return rmc_identify_network_namespace() == udp->namespace_id;
}

static int new_socket(int family)
{
    return socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Returns a socket on the interface's address, or -1. */
static int bind_new(const rmc_interface_t *interface, uint16_t port)
{
    rmc_sockaddr_t address =
        rmc_address_to_socket(&interface->subnet.address, port, interface->index);
    int fd = new_socket(address.any.sa_family);

    if (fd >= 0 && bind(fd, &address.any, rmc_sockaddr_size(&address)) != 0)
        rmc_close(&fd);
    return fd;
}

static int set_multicast_interface(int fd, int family, unsigned index)
{
    struct ip_mreqn request = {.imr_ifindex = (int)index};
    return family == AF_INET ? setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request)
                             : set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, (int)index);
}

static int configure(const rmc_udp_socket_t *socket, int fd, int family)
{
    const rmc_udp_settings_t *settings = socket->udp->binder.settings;
    int buffer = (int)rmc_min(settings->receive_buffer, INT32_MAX / 2);

    /* A kernel without GRO hands the datagrams over one by one. */
    set_option(fd, SOL_UDP, UDP_GRO, settings->offload);
    return set_option(fd, SOL_SOCKET, SO_RCVBUF, buffer) ||
           set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)RMC_MIB) ||
           set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1) ||
           set_ip_option(fd, family, IP_RECVERR, IPV6_RECVERR, 1) ||
           set_ip_option(fd, family, IP_MTU_DISCOVER, IPV6_MTU_DISCOVER, IP_PMTUDISC_DO) ||
           set_ip_option(fd, family, IP_MULTICAST_ALL, IPV6_MULTICAST_ALL, 0) ||
           set_ip_option(fd, family, IP_MULTICAST_TTL, IPV6_MULTICAST_HOPS, (int)settings->ttl) ||
           set_ip_option(fd, family, IP_MULTICAST_LOOP, IPV6_MULTICAST_LOOP,
                         !socket->udp->with_shm) ||
           (socket->network != NULL &&
            set_multicast_interface(fd, family, socket->network->interface.index));
}

void rmc_udp_close_socket(rmc_udp_socket_t *socket)
{
    socket->udp->unwatched -= socket->unwatched;
    socket->unwatched = socket->full = false;
    socket->busy_reads = 0;
    rmc_poller_close(socket->udp->poller, &socket->watch);
}

/* Puts `fd`, which may be -1, in the socket's place. */
static int install(rmc_udp_socket_t *socket, int fd, int family)
{
    rmc_watch_t watch = {fd, socket->watch.ready};

    if (fd < 0 || configure(socket, fd, family) != 0) {
        rmc_close(&fd);
        return -1;
    }
    rmc_udp_close_socket(socket);
    socket->watch = watch;
    return rmc_poller_add(socket->udp->poller, &socket->watch);
}

int rmc_udp_open_shared(rmc_udp_socket_t *socket, int family)
{
    rmc_sockaddr_t any = {
        .v6 = {.sin6_family = (sa_family_t)family, .sin6_port = htons(socket->udp->shared_port)}};
    int fd = new_socket(family);

    if (fd >= 0 && (set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) != 0 ||
                    (family == AF_INET ? set_option(fd, SOL_SOCKET, SO_BROADCAST, 1)
                                       : set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) != 0 ||
                    bind(fd, &any.any, rmc_sockaddr_size(&any)) != 0))
        rmc_close(&fd);
    socket->is_shared = true;
    return install(socket, fd, family);
}

int rmc_udp_renew_socket(rmc_udp_socket_t *socket, int family)
{
    if (!rmc_udp_is_at_home(socket->udp))
        return -1;
    return install(socket,
                   socket->network != NULL ? bind_new(&socket->network->interface, 0)
                                           : new_socket(family),
                   family);
}

rmc_address_t rmc_udp_group(const rmc_udp_network_t *network, unsigned group)
{
    rmc_address_t address = network->first_group;
    uint32_t low;

    memcpy(&low, address.host + 12, sizeof low);
    low = htonl(ntohl(low) + group);
    memcpy(address.host + 12, &low, sizeof low);
    return address;
}

bool rmc_udp_set_member(const rmc_udp_network_t *network, unsigned group, bool member)
{
    rmc_address_t address = rmc_udp_group(network, group);
    rmc_sockaddr_t socket = rmc_address_to_socket(&address, 0, network->interface.index);
    struct group_req request = {.gr_interface = network->interface.index};

    memcpy(&request.gr_group, &socket, rmc_sockaddr_size(&socket));
    return setsockopt(network->groups->watch.fd,
                      socket.any.sa_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                      member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request, sizeof request) == 0;
}

static bool set_memberships(const rmc_udp_network_t *network, bool member)
{
    uint32_t groups = network->sockets->udp->groups | 1U << RMC_GROUP_JOB;
    bool works = true;

    for (unsigned group = 0; group < RMC_GROUP_COUNT; group++) {
        if (groups & 1U << group)
            works &= rmc_udp_set_member(network, group, member);
    }
    return works;
}

static void leave_groups(rmc_udp_network_t *network)
{
    if (network->groups != NULL)
        set_memberships(network, false);
    rmc_udp_close_socket(&network->sockets[RMC_SOCKET_GROUPS]);
    network->groups = NULL;
}

/* A socket may join 20 groups, so it serves one network. */
static void join_groups(rmc_udp_network_t *network)
{
    rmc_udp_t *udp = network->sockets->udp;
    int family = rmc_udp_family(network);
    rmc_udp_socket_t *socket = rmc_udp_node_socket(udp, RMC_SOCKET_SHARED, family);

    for (size_t i = 0; i < RMC_NETWORKS_MAX; i++) {
        if (udp->networks[i].groups == socket)
            socket = &network->sockets[RMC_SOCKET_GROUPS];
    }
    network->first_group = rmc_binder_first_group(&udp->binder, family);
    network->groups = socket;
    if ((socket->watch.fd < 0 && rmc_udp_open_shared(socket, family) != 0) ||
        !set_memberships(network, true))
        leave_groups(network);
}

int rmc_udp_open_network(rmc_udp_network_t *network, const rmc_interface_t *interface,
                         uint16_t port)
{
    rmc_udp_socket_t *sockets = network->sockets;
    int family = rmc_address_family(&interface->subnet.address);

    network->interface = *interface;
    /* A route may depend on the source, so the socket that asks for routes has the address too. */
    if (install(&sockets[RMC_CLASS_CONTROL], bind_new(interface, port), family) != 0 ||
        install(&sockets[RMC_CLASS_DATA], bind_new(interface, (uint16_t)(port + 1)), family) != 0 ||
        install(&sockets[RMC_CLASS_SEARCH], bind_new(interface, 0), family) != 0 ||
        (network->route_fd = bind_new(interface, 0)) < 0) {
        int cause = errno;
        rmc_udp_close_network(network);
        errno = cause;
        return -1;
    }
    network->is_bound = true;
    sockets->udp->bound_count++;
    if (sockets->udp->transport.multicast)
        join_groups(network);
    return 0;
}

void rmc_udp_close_network(rmc_udp_network_t *network)
{
    leave_groups(network);
    for (size_t i = 0; i < RMC_NETWORK_SOCKETS; i++)
        rmc_udp_close_socket(&network->sockets[i]);
    rmc_close(&network->route_fd);
    network->sockets->udp->bound_count -= network->is_bound;
    network->is_bound = false;
}

/* The kernel charges a datagram for its whole buffer, a power of two, and for its bookkeeping. It
 * also returns the room of datagrams already read only in steps, of up to a quarter. */
static uint32_t packets_that_fit(uint64_t granted, uint32_t mtu)
{
    uint64_t charge = 1024;
    while (charge < mtu + 384)
        charge *= 2;
    return (uint32_t)rmc_max(granted * 5 / 8 / (charge + 256), 1);
}

static uint32_t payload_of(const rmc_udp_t *udp, uint64_t mtu, int family)
{
    uint32_t most = udp->binder.settings->mtu != 0 ? udp->binder.settings->mtu : MTU_MAX;

    return (uint32_t)rmc_clamp(rmc_excess(rmc_min(mtu, most), rmc_udp_header_size(family)),
                               RMC_PACKET_MIN + RMC_SEAL_OVERHEAD, GSO_BYTES_MAX);
}

void rmc_udp_measure(rmc_udp_t *udp)
{
    rmc_transport_t *transport = &udp->transport;
    int fd = udp->sockets[RMC_SOCKET_SHARED].watch.fd;
    int granted = 0;
    uint32_t mtu = 0;

    for (rmc_udp_network_t *each = udp->networks; each < udp->networks + RMC_NETWORKS_MAX; each++) {
        struct ifreq request = {.ifr_mtu = MTU_ETHERNET};
        if (!each->is_bound)
            continue;
        memcpy(request.ifr_name, each->interface.name, sizeof request.ifr_name);
        ioctl(fd, SIOCGIFMTU, &request);
        each->mtu = payload_of(udp, (uint64_t)request.ifr_mtu, rmc_udp_family(each));
        mtu = (uint32_t)rmc_max(mtu, each->mtu);
    }
    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &granted, &(socklen_t){sizeof granted});
    transport->mtu = mtu != 0 ? mtu : payload_of(udp, MTU_ETHERNET, AF_INET);
    transport->mtu_limit = payload_of(udp, UINT32_MAX, AF_INET);
    transport->batch_limit = GSO_BYTES_MAX;
    transport->batch_packets = (uint32_t)rmc_min(GSO_BYTES_MAX / transport->mtu, GSO_SEGMENTS_MAX);
    transport->receive_packets = packets_that_fit((uint64_t)granted, transport->mtu);
}
