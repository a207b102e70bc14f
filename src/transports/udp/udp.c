#include "transports/udp/udp.h"

#include "core/membership/seeds.h"

#include "transports/os.h"
#include "transports/udp/timing.h"

#include <stdio.h>
#include <stdlib.h>

static rmc_udp_t *udp_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, rmc_udp_t, transport);
}

static int start(rmc_transport_t *transport)
{
    const rmc_udp_t *udp = udp_of(transport);
    rmc_address_t own = udp->binding.address;

    transport->hosts = udp->binding.hosts;
    transport->host_count = udp->binding.host_count;
    transport->shared_port = own.port = udp->shared_port;
    int rc = rmc_seeds_add_hosts(transport->adapter, RMC_UDP_HOST_TIMEOUT_NS);
    if (rc == 0 && !udp->with_shm && udp->binding.host_count > 0)
        rc = rmc_seeds_add(transport->adapter, RMC_SEED_HOST, &own, RMC_UDP_LOCAL_TIMEOUT_NS);
    if (rc != 0 || !transport->multicast)
        return rc;
    return rmc_seeds_add(transport->adapter, RMC_SEED_GROUP, NULL,
                         udp->binding.host_count == 0 ? RMC_UDP_GROUP_TIMEOUT_NS
                         : udp->with_shm              ? 0
                                                      : RMC_UDP_LOCAL_TIMEOUT_NS);
}

static void destroy(rmc_transport_t *transport)
{
    rmc_udp_t *udp = udp_of(transport);

    for (size_t i = 0; i < RMC_SOCKET_COUNT; i++)
        rmc_poller_close(udp->poller, &udp->sockets[i].watch);
    rmc_close(&udp->route_fd);
    rmc_binding_fini(&udp->binding);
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
    udp_of(transport)->groups += member ? 1U : -1U;
    return rmc_udp_set_member(udp_of(transport), group, member) && member;
}

static uint32_t path_mtu(rmc_transport_t *transport, const rmc_address_t *address)
{
    return rmc_udp_path_mtu(udp_of(transport), address);
}

static void print(const rmc_address_t *address, char *text, size_t size)
{
    snprintf(text, size, "%s", rmc_address_print(address, (char[INET6_ADDRSTRLEN]){0}));
}

static const rmc_transport_ops_t ops = {
    .print = print,
    .start = start,
    .destroy = destroy,
    .send = send_batch,
    .set_member = set_member,
    .path_mtu = path_mtu,
};

int rmc_udp_create(const rmc_udp_opts_t *opts, rmc_udp_t **out, rmc_error_t *error)
{
    rmc_udp_t *udp = malloc(sizeof *udp);
    if (udp == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");

    *udp = (rmc_udp_t){
        .transport = {.ops = &ops, .name = "udp", .device = udp->binding.interface},
        .poller = opts->poller,
        .shared_port = (uint16_t)opts->binding.settings->port,
        .with_shm = opts->with_shm,
        .route_fd = -1,
        .buffers = {rmc_udp_buffers_create(), rmc_udp_buffers_create()},
    };
    for (size_t i = 0; i < RMC_SOCKET_COUNT; i++)
        udp->sockets[i] = (rmc_udp_socket_t){.watch = {-1, rmc_udp_on_ready}, .udp = udp};

    int rc = udp->buffers[0] != NULL && udp->buffers[1] != NULL
                 ? rmc_binding_init(&udp->binding, &opts->binding, error)
                 : rmc_fail(error, RMC_ENOMEM, "out of memory");
    if (rc == 0)
        rc = rmc_udp_open_sockets(udp, opts->binding.settings, error);
    if (rc != 0) {
        destroy(&udp->transport);
        return rc;
    }
    *out = udp;
    return 0;
}
