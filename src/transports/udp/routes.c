/* Which of the node's networks leads to an address. */
#include "transports/udp/udp.h"

enum { NO_ROUTE = -1, OFF_NETWORK = -2 };

static int ask_kernel(const rmc_udp_t *udp, const rmc_address_t *address)
{
    rmc_address_t source;

    if (!rmc_udp_is_at_home(udp) || !rmc_route_source(address, 0, &source))
        return NO_ROUTE;
    const rmc_interface_t *interface = rmc_interfaces_find(&udp->binder.interfaces, &source);
    for (int i = 0; i < udp->transport.network_count && interface != NULL; i++) {
        const rmc_udp_network_t *network = &udp->networks[i];
        if (network->is_bound && network->interface.index == interface->index &&
            rmc_udp_family(network) == rmc_address_family(address))
            return i;
    }
    return OFF_NETWORK;
}

/* Returns a network's index, or one of the two above. */
static int locate(rmc_udp_t *udp, const rmc_address_t *address)
{
    for (int i = 0; i < udp->transport.network_count; i++) {
        if (udp->networks[i].is_bound &&
            rmc_subnet_contains(&udp->networks[i].interface.subnet, address))
            return i;
    }

    struct rmc_cached_route *cached =
        &udp->routes[rmc_adapter_key(udp->transport.adapter, address) % RMC_ROUTE_CACHE_SIZE];
    if (!rmc_address_same_host(&cached->to, address))
        *cached = (struct rmc_cached_route){*address, ask_kernel(udp, address)};
    return cached->network;
}

/* A node's only network is used even while it is down, so that the failure is reported. */
static bool carries(const rmc_udp_t *udp, const rmc_udp_network_t *network, int family)
{
    return network->is_bound && rmc_udp_family(network) == family &&
           (network->interface.running || udp->bound_count == 1);
}

rmc_udp_network_t *rmc_udp_network_to(rmc_udp_t *udp, const rmc_address_t *address)
{
    int family = rmc_address_family(address);

    if (family == AF_INET6 && !rmc_address_has_host(address))
        return NULL;
    int located = udp->bound_count > 1 ? locate(udp, address) : NO_ROUTE;
    for (int i = 0; i < udp->transport.network_count; i++) {
        if ((located < 0 || located == i) && carries(udp, &udp->networks[i], family))
            return &udp->networks[i];
    }
    return NULL;
}

bool rmc_udp_is_off_network(rmc_udp_t *udp, const rmc_address_t *address)
{
    return rmc_address_has_host(address) && locate(udp, address) == OFF_NETWORK;
}

uint32_t rmc_udp_path_mtu(rmc_udp_t *udp, const rmc_address_t *address)
{
    const rmc_udp_network_t *network = rmc_udp_network_to(udp, address);
    if (network == NULL)
        return UINT32_MAX;

    rmc_sockaddr_t socket = rmc_address_to_socket(address, address->port, network->interface.index);
    bool v4 = socket.any.sa_family == AF_INET;
    int mtu;
    socklen_t size = sizeof mtu;
    if (connect(network->route_fd, &socket.any, rmc_sockaddr_size(&socket)) != 0 ||
        getsockopt(network->route_fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_MTU : IPV6_MTU, &mtu,
                   &size))
        return network->mtu;
    return (uint32_t)rmc_min(network->mtu,
                             rmc_excess((uint64_t)mtu, rmc_udp_header_size(socket.any.sa_family)));
}
