#include "cli/doctor/path_probe.h"

#include "cli/doctor/timing.h"

#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static const unsigned phase_ms[] = {[PHASE_LARGE] = PROBE_FIRST_PHASE_MS,
                                    [PHASE_SMALL] = PROBE_LATER_PHASE_MS,
                                    [PHASE_LARGE_AGAIN] = PROBE_LATER_PHASE_MS};

static bool is_v4(const path_probe_t *probe)
{
    return probe->to.any.sa_family == AF_INET;
}

static int level_of(const path_probe_t *probe)
{
    return is_v4(probe) ? IPPROTO_IP : IPPROTO_IPV6;
}

static void fail(path_probe_t *probe, int error)
{
    probe->error = error;
    path_probe_close(probe);
}

/* Each phase has its own socket, so a late answer is not taken for an answer to another size. */
static void begin(path_probe_t *probe, probe_phase_t phase)
{
    bool v4 = is_v4(probe);

    path_probe_close(probe);
    probe->phase = phase;
    probe->tries = 0;
    probe->fd = socket(probe->to.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe->fd < 0 ||
        setsockopt(probe->fd, level_of(probe), v4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER,
                   &(int){IP_PMTUDISC_DO}, sizeof(int)) != 0 ||
        setsockopt(probe->fd, level_of(probe), v4 ? IP_RECVERR : IPV6_RECVERR, &(int){1},
                   sizeof(int)) != 0 ||
        bind(probe->fd, &probe->from.any, sizeof(probe->from)) != 0 ||
        connect(probe->fd, &probe->to.any, sizeof(probe->to)) != 0)
        fail(probe, errno);
}

static bool resolve(const char *host, int family, const char *interface, uint16_t port,
                    socket_address_t *address)
{
    const struct addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_DGRAM};
    struct addrinfo *found;
    char service[8];

    snprintf(service, sizeof(service), "%u", port);
    if (getaddrinfo(host, service, &hints, &found) != 0)
        return false;
    memcpy(address, found->ai_addr, MIN(found->ai_addrlen, sizeof(*address)));
    freeaddrinfo(found);
    if (family == AF_INET6)
        address->v6.sin6_scope_id = if_nametoindex(interface);
    return true;
}

void path_probe_open(path_probe_t *probe, const char *host, int family, const rmc_snapshot_t *own,
                     uint16_t port, uint32_t mtu)
{
    *probe = (path_probe_t){.fd = -1, .mtu = mtu};
    if (!resolve(host, family, own->interface, port, &probe->to) ||
        !resolve(own->address, family, own->interface, 0, &probe->from)) {
        fail(probe, EHOSTUNREACH);
        return;
    }
    /* Without the scope, as snapshots give it. */
    const void *bytes =
        is_v4(probe) ? (const void *)&probe->to.v4.sin_addr : &probe->to.v6.sin6_addr;
    inet_ntop(family, bytes, probe->address, sizeof(probe->address));
    begin(probe, PHASE_LARGE);
}

/* A send reports, and clears, the error that an earlier packet brought. Returns an errno, or 0. */
static int send_next(path_probe_t *probe)
{
    static const char zeroes[UINT16_MAX];
    int route_mtu;

    if (getsockopt(probe->fd, level_of(probe), is_v4(probe) ? IP_MTU : IPV6_MTU, &route_mtu,
                   &(socklen_t){sizeof(route_mtu)}) == 0)
        probe->mtu = MIN(probe->mtu, (uint32_t)route_mtu);
    size_t size = probe->phase == PHASE_SMALL ? 1 : probe->mtu - (is_v4(probe) ? 28 : 48);
    return send(probe->fd, zeroes, MIN(size, sizeof(zeroes)), 0) < 0 ? errno : 0;
}

void path_probe_step(path_probe_t *probe)
{
    if (probe->fd < 0)
        return;

    int error = send_next(probe);
    if (error == ECONNREFUSED) {
        probe->reach = probe->phase == PHASE_SMALL ? REACH_SMALL : REACH_LARGE;
        if (probe->reach == REACH_LARGE)
            path_probe_close(probe);
        else
            begin(probe, PHASE_LARGE_AGAIN);
    } else if (error != 0 && error != EMSGSIZE && error != EAGAIN && error != ENOBUFS) {
        fail(probe, error);
    } else if (++probe->tries * PROBE_STEP_MS >= phase_ms[probe->phase]) {
        if (probe->phase == PHASE_LARGE)
            begin(probe, PHASE_SMALL);
        else
            path_probe_close(probe);
    }
}

void path_probe_close(path_probe_t *probe)
{
    if (probe->fd >= 0)
        close(probe->fd);
    probe->fd = -1;
}
