/* Opening the sockets, and what the kernel says about them. */
#include "core/wire/seal.h"
#include "transports/os.h"
#include "transports/udp/udp.h"

#include <errno.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

/* Each node of a host takes the lowest free pair of ports above the shared one. */
#define PORT_PAIRS 256U

#define MTU_MAX 9216U
#define GSO_BYTES_MAX 65000U
#define GSO_SEGMENTS_MAX 64U

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int set_ip_option(const rmc_udp_t *udp, int fd, int v4, int v6, int value)
{
    return udp->binding.family == AF_INET ? set_option(fd, IPPROTO_IP, v4, value)
                                          : set_option(fd, IPPROTO_IPV6, v6, value);
}

static int new_socket(const rmc_udp_t *udp)
{
    return socket(udp->binding.family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static uint32_t header_size(const rmc_udp_t *udp)
{
    return (udp->binding.family == AF_INET ? 20U : 40U) + 8U;
}

static int set_multicast_interface(const rmc_udp_t *udp, int fd)
{
    struct ip_mreqn request = {.imr_ifindex = (int)udp->binding.index};
    return udp->binding.family == AF_INET
               ? setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request)
               : set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, (int)udp->binding.index);
}

static int configure(const rmc_udp_t *udp, int fd, const rmc_udp_settings_t *settings)
{
    int buffer = (int)rmc_min(settings->receive_buffer, INT32_MAX / 2);

    /* A kernel without GRO hands the datagrams over one by one. */
    set_option(fd, SOL_UDP, UDP_GRO, settings->offload);
    return set_option(fd, SOL_SOCKET, SO_RCVBUF, buffer) ||
           set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)RMC_MIB) ||
           set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1) ||
           set_ip_option(udp, fd, IP_RECVERR, IPV6_RECVERR, 1) ||
           set_ip_option(udp, fd, IP_MTU_DISCOVER, IPV6_MTU_DISCOVER, IP_PMTUDISC_DO) ||
           set_ip_option(udp, fd, IP_MULTICAST_ALL, IPV6_MULTICAST_ALL, 0) ||
           set_ip_option(udp, fd, IP_MULTICAST_TTL, IPV6_MULTICAST_HOPS, (int)settings->ttl) ||
           set_ip_option(udp, fd, IP_MULTICAST_LOOP, IPV6_MULTICAST_LOOP, !udp->with_shm) ||
           set_multicast_interface(udp, fd);
}

static int bind_to(const rmc_udp_t *udp, int fd, uint32_t port)
{
    rmc_sockaddr_t address =
        rmc_address_to_socket(&udp->binding.address, (uint16_t)port, udp->binding.index);
    return bind(fd, &address.any, rmc_sockaddr_size(&address));
}

static int bind_shared(const rmc_udp_t *udp, rmc_error_t *error)
{
    int fd = udp->sockets[RMC_SOCKET_SHARED].watch.fd;
    rmc_sockaddr_t any = {.v6 = {.sin6_family = (sa_family_t)udp->binding.family,
                                 .sin6_port = htons(udp->shared_port)}};

    if (set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) == 0 &&
        (udp->binding.family == AF_INET || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1) == 0) &&
        bind(fd, &any.any, rmc_sockaddr_size(&any)) == 0)
        return 0;
    if (errno == EADDRINUSE)
        return rmc_fail(error, RMC_EADDRINUSE,
                        "UDP port %u is in use by another program; end it, or set udp.port",
                        udp->shared_port);
    return rmc_fail_errno(error, "cannot bind UDP port %u", udp->shared_port);
}

/* Binds a traffic class's socket to the first free one of every second port from `first`. */
static int bind_own(const rmc_udp_t *udp, rmc_traffic_class_t traffic_class, uint32_t first,
                    uint16_t *port, rmc_error_t *error)
{
    uint32_t last = (uint32_t)rmc_min(first + 2 * (PORT_PAIRS - 1), UINT16_MAX);

    for (uint32_t candidate = first; candidate <= last; candidate += 2) {
        *port = (uint16_t)candidate;
        if (bind_to(udp, udp->sockets[traffic_class].watch.fd, candidate) == 0)
            return 0;
        if (errno != EADDRINUSE)
            break;
    }
    return rmc_fail_errno(error, "cannot bind a UDP port from %u to %u on %s", first, last,
                          udp->binding.interface);
}

static int bind_all(rmc_udp_t *udp, rmc_error_t *error)
{
    rmc_address_t *own = &udp->transport.address;

    *own = udp->binding.address;
    int rc = bind_shared(udp, error);
    if (rc == 0)
        rc = bind_own(udp, RMC_CLASS_CONTROL, udp->shared_port + 1U, &own->port, error);
    if (rc == 0)
        rc = bind_own(udp, RMC_CLASS_DATA, udp->shared_port + 2U, &own->data_port, error);
    /* A route may depend on the source, so the socket that asks for routes has the address too. */
    if (rc == 0 && (bind_to(udp, udp->sockets[RMC_CLASS_SEARCH].watch.fd, 0) != 0 ||
                    bind_to(udp, udp->route_fd, 0) != 0))
        rc = rmc_fail_errno(error, "cannot bind a UDP port on %s", udp->binding.interface);
    return rc;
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

static int measure(rmc_udp_t *udp, const rmc_udp_settings_t *settings, rmc_error_t *error)
{
    rmc_transport_t *transport = &udp->transport;
    int fd = udp->sockets[RMC_CLASS_DATA].watch.fd;
    struct ifreq request = {0};
    int granted = 0;
    socklen_t size = sizeof granted;

    memcpy(request.ifr_name, udp->binding.interface, sizeof request.ifr_name);
    if (ioctl(fd, SIOCGIFMTU, &request) != 0 ||
        getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &granted, &size) != 0)
        return rmc_fail_errno(error, "cannot read the MTU of %s", udp->binding.interface);

    uint64_t mtu = rmc_min((uint64_t)request.ifr_mtu, settings->mtu != 0 ? settings->mtu : MTU_MAX);
    transport->mtu = (uint32_t)rmc_clamp(rmc_excess(mtu, header_size(udp)),
                                         RMC_PACKET_MIN + RMC_SEAL_OVERHEAD, GSO_BYTES_MAX);
    transport->batch_packets = (uint32_t)rmc_min(GSO_BYTES_MAX / transport->mtu, GSO_SEGMENTS_MAX);
    transport->receive_packets = packets_that_fit((uint64_t)granted, transport->mtu);
    udp->gso = settings->offload && set_option(fd, SOL_UDP, UDP_SEGMENT, 0) == 0;
    return 0;
}

int rmc_udp_open_sockets(rmc_udp_t *udp, const rmc_udp_settings_t *settings, rmc_error_t *error)
{
    if ((udp->route_fd = new_socket(udp)) < 0)
        return rmc_fail_errno(error, "cannot open a UDP socket");
    for (size_t i = 0; i < RMC_SOCKET_COUNT; i++) {
        rmc_watch_t *watch = &udp->sockets[i].watch;
        if ((watch->fd = new_socket(udp)) < 0 || configure(udp, watch->fd, settings) != 0 ||
            rmc_poller_add(udp->poller, watch) != 0)
            return rmc_fail_errno(error, "cannot set up a UDP socket on %s",
                                  udp->binding.interface);
    }

    int rc = bind_all(udp, error);
    if (rc != 0)
        return rc;
    udp->transport.multicast =
        settings->multicast != RMC_MULTICAST_OFF && rmc_udp_set_member(udp, RMC_GROUP_JOB, true);
    return measure(udp, settings, error);
}

bool rmc_udp_set_member(rmc_udp_t *udp, unsigned group, bool member)
{
    rmc_address_t address = rmc_binding_group(&udp->binding, group);
    rmc_sockaddr_t socket = rmc_address_to_socket(&address, 0, udp->binding.index);
    struct group_req request = {.gr_interface = udp->binding.index};

    memcpy(&request.gr_group, &socket, rmc_sockaddr_size(&socket));
    return setsockopt(udp->sockets[RMC_SOCKET_SHARED].watch.fd,
                      udp->binding.family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                      member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request, sizeof request) == 0;
}

uint32_t rmc_udp_path_mtu(const rmc_udp_t *udp, const rmc_address_t *address)
{
    rmc_sockaddr_t socket = rmc_address_to_socket(address, address->port, udp->binding.index);
    bool v4 = udp->binding.family == AF_INET;
    int mtu;
    socklen_t size = sizeof mtu;

    if (connect(udp->route_fd, &socket.any, rmc_sockaddr_size(&socket)) != 0 ||
        getsockopt(udp->route_fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_MTU : IPV6_MTU, &mtu,
                   &size))
        return UINT32_MAX;
    return (uint32_t)rmc_excess((uint64_t)mtu, header_size(udp));
}
