#include "transports/udp/udp.h"

#include "core/membership/seeds.h"
#include "transports/os.h"
#include "transports/udp/timing.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>

/* If a name server is down, every name fails alike. */
#define NAMES_REPORTED_MAX 8U

static rmc_udp_t *udp_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, rmc_udp_t, transport);
}

static int start(rmc_transport_t *transport)
{
    int rc = rmc_seeds_add_hosts(transport->adapter, RMC_UDP_HOST_TIMEOUT_NS);

    rmc_udp_start_networks(udp_of(transport));
    if (rc != 0 || !transport->multicast)
        return rc;
    return rmc_seeds_add(transport->adapter, RMC_SEED_GROUP, NULL,
                         transport->host_count == 0 ? RMC_UDP_GROUP_TIMEOUT_NS : 0);
}

static void destroy(rmc_transport_t *transport)
{
    rmc_udp_t *udp = udp_of(transport);

    rmc_udp_close_networks(udp);
    for (size_t i = 0; i < RMC_NODE_SOCKETS; i++)
        rmc_udp_close_socket(&udp->sockets[i]);
    rmc_host_list_close(&udp->binder.hosts);
    free(udp->binder.interfaces.items);
    free(udp->buffers[0]);
    free(udp->buffers[1]);
    free(udp);
}

static size_t send_batch(rmc_transport_t *transport, const rmc_packet_batch_t *batch)
{
    return rmc_udp_send(udp_of(transport), batch);
}

static bool set_member(rmc_transport_t *transport, unsigned group, bool member)
{
    rmc_udp_t *udp = udp_of(transport);
    bool works = true;

    udp->groups = (udp->groups & ~(1U << group)) | (uint32_t)member << group;
    for (size_t i = 0; i < RMC_NETWORKS_MAX; i++) {
        if (udp->networks[i].groups != NULL)
            works &= rmc_udp_set_member(&udp->networks[i], group, member);
    }
    return works && member;
}

/* A name's IPv6 address is of no use to a host that has only IPv4, and the reverse. */
static bool can_send_to(const rmc_udp_t *udp, const rmc_address_t *address)
{
    const rmc_interfaces_t *all = &udp->binder.interfaces;

    for (const rmc_interface_t *each = all->items; each < all->items + all->count; each++) {
        const rmc_address_t *own = &each->subnet.address;
        if (rmc_address_family(own) == rmc_address_family(address) &&
            !rmc_address_is_loopback(own) &&
            (!rmc_address_is_link_local(own) || rmc_address_is_link_local(address)))
            return true;
    }
    return false;
}

static void find_host(rmc_transport_t *transport, uint32_t index, bool is_sought, rmc_host_t *host)
{
    rmc_udp_t *udp = udp_of(transport);
    rmc_host_addresses_t known;

    if (is_sought)
        rmc_host_list_seek(&udp->binder.hosts, index);
    *host = (rmc_host_t){.pending = !rmc_host_list_get(&udp->binder.hosts, index, &known)};
    for (rmc_address_t *each = known.items; each < known.items + known.count; each++) {
        each->port = udp->shared_port;
        if (rmc_binder_is_own(&udp->binder, each))
            host->is_own = true;
        else if (known.count == 1 || can_send_to(udp, each))
            host->addresses[host->count++] = *each;
    }
}

static void on_host_news(rmc_host_list_t *hosts, uint32_t index, const char *fault)
{
    rmc_udp_t *udp = RMC_OWNER(hosts, rmc_udp_t, binder.hosts);

    if (fault != NULL && udp->names_reported++ < NAMES_REPORTED_MAX)
        rmc_context_raise_text(
            rmc_udp_context(udp), &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ENOENT},
            "hosts: no address for \"%s\": %s; the name will be tried again%s", hosts->texts[index],
            fault, udp->names_reported == NAMES_REPORTED_MAX ? ", and no more are reported" : "");
    if (udp->bound_count == 0)
        rmc_udp_review_networks(udp);
    else
        rmc_udp_plan_review(udp);
    rmc_seeds_on_host(udp->transport.adapter, index);
}

static int find_network(rmc_transport_t *transport, const rmc_address_t *address)
{
    const rmc_udp_network_t *network = rmc_udp_network_to(udp_of(transport), address);
    return network != NULL ? (int)(network - udp_of(transport)->networks) : -1;
}

static uint32_t path_mtu(rmc_transport_t *transport, const rmc_address_t *address)
{
    return rmc_udp_path_mtu(udp_of(transport), address);
}

static void print(const rmc_address_t *address, char *text, size_t size)
{
    snprintf(text, size, "%s",
             rmc_address_has_host(address) ? rmc_address_print(address, (char[INET6_ADDRSTRLEN]){0})
                                           : "");
}

static const rmc_transport_ops_t ops = {
    .print = print,
    .start = start,
    .destroy = destroy,
    .send = send_batch,
    .set_member = set_member,
    .find_host = find_host,
    .find_network = find_network,
    .path_mtu = path_mtu,
};

/* Other nodes may know this host by an address of either family, if the kernel has IPv6. */
static int open_shared_port(rmc_udp_t *udp, rmc_error_t *error)
{
    rmc_udp_socket_t *v4 = rmc_udp_node_socket(udp, RMC_SOCKET_SHARED, AF_INET);
    rmc_udp_socket_t *v6 = rmc_udp_node_socket(udp, RMC_SOCKET_SHARED, AF_INET6);

    if (rmc_udp_open_shared(v4, AF_INET) == 0 &&
        (rmc_udp_open_shared(v6, AF_INET6) == 0 || errno == EAFNOSUPPORT)) {
        udp->gso = udp->binder.settings->offload &&
                   setsockopt(v4->watch.fd, SOL_UDP, UDP_SEGMENT, &(int){0}, sizeof(int)) == 0;
        return 0;
    }
    if (errno == EADDRINUSE)
        return rmc_fail(error, RMC_EADDRINUSE,
                        "UDP port %u is in use by another program; end it, or set udp.port",
                        udp->shared_port);
    return rmc_fail_errno(error, "cannot bind UDP port %u", udp->shared_port);
}

static void lay_out_sockets(rmc_udp_t *udp)
{
    udp->transport.network_count = (uint8_t)rmc_binder_network_count(&udp->binder);
    udp->socket_count = RMC_NODE_SOCKETS + udp->transport.network_count * RMC_NETWORK_SOCKETS;
    for (size_t i = 0; i < RMC_COUNT(udp->sockets); i++)
        udp->sockets[i] = (rmc_udp_socket_t){.watch = {-1, rmc_udp_on_ready}, .udp = udp};
    for (size_t i = 0; i < RMC_NETWORKS_MAX; i++) {
        rmc_udp_network_t *network = &udp->networks[i];
        network->sockets = &udp->sockets[RMC_NODE_SOCKETS + i * RMC_NETWORK_SOCKETS];
        network->route_fd = -1;
        for (size_t k = 0; k < RMC_NETWORK_SOCKETS; k++)
            network->sockets[k].network = network;
    }
}

int rmc_udp_create(const rmc_udp_opts_t *opts, rmc_udp_t **out, rmc_error_t *error)
{
    uint16_t port = (uint16_t)opts->settings->port;
    rmc_udp_t *udp = malloc(sizeof *udp);
    if (udp == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");

    *udp = (rmc_udp_t){
        .transport = {.ops = &ops,
                      .name = "udp",
                      .address.port = (uint16_t)(port + 1),
                      .multicast = opts->settings->multicast != RMC_MULTICAST_OFF,
                      .host_count = opts->host_count},
        .poller = opts->poller,
        .binder = {.settings = opts->settings,
                   .job = opts->job,
                   .hosts = {.texts = opts->hosts,
                             .count = opts->host_count,
                             .on_news = on_host_news,
                             .poller = opts->poller}},
        .shared_port = port,
        .job_tag = rmc_job_tag(opts->job),
        .with_shm = opts->with_shm,
        .neighbours = opts->neighbours,
        .on_bound = opts->on_bound,
        .arg = opts->arg,
        .namespace_id = rmc_identify_network_namespace(),
        .changes.fd = -1,
        .buffers = {rmc_udp_buffers_create(), rmc_udp_buffers_create()},
    };
    lay_out_sockets(udp);

    int rc = rmc_host_list_open(&udp->binder.hosts, error);
    if (rc == 0 && (udp->buffers[0] == NULL || udp->buffers[1] == NULL))
        rc = rmc_fail(error, RMC_ENOMEM, "out of memory");
    if (rc == 0)
        rc = open_shared_port(udp, error);
    if (rc == 0)
        rc = rmc_udp_open_networks(udp, error);
    if (rc != 0) {
        destroy(&udp->transport);
        return rc;
    }
    udp->transport.own_host_index =
        rmc_host_list_guess_own(&udp->binder.hosts, &udp->binder.interfaces);
    *out = udp;
    return 0;
}
