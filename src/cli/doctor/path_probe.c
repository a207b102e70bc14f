#include "cli/doctor/path_probe.h"

#include "cli/doctor/timing.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <net/if.h>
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

const struct ifaddrs *find_own_address(const struct ifaddrs *own, const struct sockaddr *address)
{
    const socket_address_t *sought = (const void *)address;

    for (; own != NULL; own = own->ifa_next) {
        const socket_address_t *each = (const void *)own->ifa_addr;
        if (each != NULL && each->any.sa_family == address->sa_family &&
            (address->sa_family == AF_INET
                 ? each->v4.sin_addr.s_addr == sought->v4.sin_addr.s_addr
                 : IN6_ARE_ADDR_EQUAL(&each->v6.sin6_addr, &sought->v6.sin6_addr)))
            return own;
    }
    return NULL;
}

static bool leaves_elsewhere(const path_probe_t *probe, const char *interface,
                             const struct ifaddrs *own)
{
    socket_address_t source = {0};
    int fd = socket(probe->to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_routed = connect(fd, &probe->to.any, sizeof(probe->to)) == 0 &&
                     getsockname(fd, &source.any, &(socklen_t){sizeof(source)}) == 0;

    close(fd);
    own = is_routed ? find_own_address(own, &source.any) : NULL;
    /* An address's label begins with the name of its interface. */
    return own != NULL && (strncmp(own->ifa_name, interface, strlen(interface)) != 0 ||
                           isdigit((unsigned char)own->ifa_name[strlen(interface)]));
}

void path_probe_open(path_probe_t *probe, const struct addrinfo *host, uint16_t port, uint32_t mtu,
                     const rmc_snapshot_t *node, const struct ifaddrs *own)
{
    *probe = (path_probe_t){.fd = -1, .from.any.sa_family = (sa_family_t)host->ai_family};
    memcpy(&probe->to, host->ai_addr, MIN(host->ai_addrlen, sizeof(probe->to)));
    probe->to.v4.sin_port = htons(port); /* in the same place for both families */
    if (!is_v4(probe) && probe->to.v6.sin6_scope_id == 0)
        probe->to.v6.sin6_scope_id = if_nametoindex(node->interface);

    void *from = is_v4(probe) ? (void *)&probe->from.v4.sin_addr : &probe->from.v6.sin6_addr;
    if (!leaves_elsewhere(probe, node->interface, own) &&
        inet_pton(host->ai_family, node->address, from) == 1)
        probe->mtu = mtu;
    if (!is_v4(probe))
        probe->from.v6.sin6_scope_id = probe->to.v6.sin6_scope_id;
    begin(probe, probe->mtu != 0 ? PHASE_LARGE : PHASE_SMALL);
}

/* A send reports, and clears, the error that an earlier packet brought. Returns an errno, or 0. */
static int send_next(path_probe_t *probe)
{
    static const char zeroes[UINT16_MAX];
    int route_mtu;

    if (getsockopt(probe->fd, level_of(probe), is_v4(probe) ? IP_MTU : IPV6_MTU, &route_mtu,
                   &(socklen_t){sizeof(route_mtu)}) == 0)
        probe->mtu = MIN(probe->mtu, (uint32_t)route_mtu);
    size_t size = probe->phase == PHASE_SMALL ? 0 : probe->mtu - (is_v4(probe) ? 28 : 48);
    return send(probe->fd, zeroes, MIN(size, sizeof(zeroes)), 0) < 0 ? errno : 0;
}

void path_probe_step(path_probe_t *probe)
{
    if (probe->fd < 0)
        return;

    int error = send_next(probe);
    if (error == ECONNREFUSED) {
        probe->reach = probe->phase == PHASE_SMALL ? REACH_SMALL : REACH_LARGE;
        if (probe->reach == REACH_LARGE || probe->mtu == 0)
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
