/* What the kernel says of this host: its limits, and the job's interface. */
#include "cli/doctor/doctor.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>
/* These need <net/if.h> before them. */
#include <linux/ethtool.h>
#include <linux/sockios.h>

/* A node holds about this many descriptors for each other node on its host. DESCRIPTORS_OWN allows
 * for the node itself and its program. */
#define DESCRIPTORS_PER_NEIGHBOUR 4
#define DESCRIPTORS_OWN 64
#define NEIGHBOURS_MAX 1024

/* What a node asks for and uses unless udp.mtu says otherwise. */
#define SEND_BUFFER (1 << 20)
#define MTU_MAX 9216

void check_descriptors(doctor_t *doctor)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    unsigned long long most = limit.rlim_cur;
    unsigned long long cores = (unsigned long long)sysconf(_SC_NPROCESSORS_ONLN);
    bool is_low =
        most < DESCRIPTORS_PER_NEIGHBOUR * cores + DESCRIPTORS_OWN; /* one rank per core */

    report_finding(
        doctor, is_low ? LEVEL_WARNING : LEVEL_OK, "descriptors",
        is_low ? "raise the limit with 'ulimit -n', or LimitNOFILE in a systemd unit" : NULL,
        "%llu may be open: room for about %llu nodes of a job on this host", most,
        MIN((most - MIN(most, DESCRIPTORS_OWN)) / DESCRIPTORS_PER_NEIGHBOUR, NEIGHBOURS_MAX));
}

static struct ifreq request_for(const doctor_t *doctor)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", doctor->snapshot->interface);
    return request;
}

static void check_link(doctor_t *doctor, int fd)
{
    struct ifreq request = request_for(doctor);
    const char *name = request.ifr_name;
    char fix[128];

    ioctl(fd, SIOCGIFFLAGS, &request);
    if (!(request.ifr_flags & IFF_RUNNING)) {
        snprintf(fix, sizeof(fix), "check its cable and switch, and run: ip link set %s up", name);
        report_finding(doctor, LEVEL_FAILURE, "interface", fix, "%s is down, or has no carrier",
                       name);
    } else if (request.ifr_flags & IFF_LOOPBACK) {
        report_finding(doctor, LEVEL_NOTE, "interface",
                       "list other hosts in hosts, or set udp.interface",
                       "%s is the loopback, which reaches no other host", name);
    } else {
        report_finding(doctor, LEVEL_OK, "interface", NULL, "%s is up, with the address %s", name,
                       doctor->snapshot->address);
    }
    if (!(request.ifr_flags & (IFF_MULTICAST | IFF_LOOPBACK)) &&
        !setting_is(doctor, "udp", "multicast", "off")) {
        snprintf(fix, sizeof(fix), "ip link set %s multicast on", name);
        report_finding(doctor, LEVEL_WARNING, "multicast", fix, "%s has multicast turned off",
                       name);
    }
}

static void check_mtu(doctor_t *doctor, int fd)
{
    struct ifreq request = request_for(doctor);
    json_int_t wanted = json_integer_value(setting(doctor, "udp", "mtu"));

    ioctl(fd, SIOCGIFMTU, &request);
    doctor->mtu = (uint32_t)MIN(request.ifr_mtu, wanted != 0 ? wanted : MTU_MAX);
    if (wanted > request.ifr_mtu)
        report_finding(doctor, LEVEL_WARNING, "mtu",
                       "take udp.mtu out, or raise the interface's MTU",
                       "udp.mtu is %lld, but %s carries only %d bytes", wanted, request.ifr_name,
                       request.ifr_mtu);
    else
        report_finding(doctor, LEVEL_OK, "mtu", NULL, "packets of up to %u bytes", doctor->mtu);
}

/* rmc_config_check writes a size as a whole number and one of B, KiB, MiB, GiB and TiB. */
static uint64_t size_of(const json_t *value)
{
    static const char units[] = "BKMGT";
    char *unit;
    uint64_t size = strtoull(json_string_value(value), &unit, 10);
    return size << 10 * (strchrnul(units, unit[1]) - units);
}

/* The kernel reports twice what it granted: see socket(7). */
static void check_buffer(doctor_t *doctor, int fd, bool is_receive, int wanted)
{
    int option = is_receive ? SO_RCVBUF : SO_SNDBUF;
    const char *kind = is_receive ? "receive" : "send";
    int granted = 0;
    char fix[128];

    setsockopt(fd, SOL_SOCKET, option, &wanted, sizeof(wanted));
    getsockopt(fd, SOL_SOCKET, option, &granted, &(socklen_t){sizeof(granted)});
    snprintf(fix, sizeof(fix), "sysctl -w net.core.%cmem_max=%d", is_receive ? 'r' : 'w', wanted);
    if (granted / 2 >= wanted)
        report_finding(doctor, LEVEL_OK, "buffers", NULL, "%d KiB to %s", wanted >> 10, kind);
    else
        report_finding(doctor, LEVEL_WARNING, "buffers", fix,
                       "the kernel grants %d KiB to %s, not %d KiB, which limits the rate",
                       granted >> 11, kind, wanted >> 10);
}

/* A driver that does not say counts as having the feature. */
static bool has_feature(const doctor_t *doctor, int fd, uint32_t command)
{
    struct ethtool_value value = {.cmd = command};
    struct ifreq request = request_for(doctor);
    request.ifr_data = (void *)&value;
    return ioctl(fd, SIOCETHTOOL, &request) != 0 || value.data != 0;
}

static void check_offloads(doctor_t *doctor, int fd)
{
    bool sums = has_feature(doctor, fd, ETHTOOL_GTXCSUM);
    bool merges = has_feature(doctor, fd, ETHTOOL_GGRO);
    char fix[128];

    snprintf(fix, sizeof(fix), "ethtool -K %s%s%s", doctor->snapshot->interface,
             sums ? "" : " tx on", merges ? "" : " gro on");
    if (!json_is_true(setting(doctor, "udp", "offload")))
        report_finding(doctor, LEVEL_WARNING, "offloads", "take udp.offload out of the config",
                       "turned off, so each datagram costs the kernel a pass of its own");
    else if (setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){0}, sizeof(int)) != 0 ||
             setsockopt(fd, SOL_UDP, UDP_GRO, &(int){1}, sizeof(int)) != 0)
        report_finding(doctor, LEVEL_WARNING, "offloads", "use Linux 5.0 or later",
                       "the kernel lacks GSO or GRO for UDP");
    else if (!sums || !merges)
        report_finding(doctor, LEVEL_WARNING, "offloads", fix,
                       "%s has %s turned off, which costs CPU time", doctor->snapshot->interface,
                       sums     ? "GRO"
                       : merges ? "checksum offload"
                                : "checksum offload and GRO");
    else
        report_finding(doctor, LEVEL_OK, "offloads", NULL, "GSO and GRO are on");
}

void check_interface(doctor_t *doctor)
{
    doctor->family = strchr(doctor->snapshot->address, ':') != NULL ? AF_INET6 : AF_INET;
    int fd = socket(doctor->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        report_finding(doctor, LEVEL_FAILURE, "interface", "raise the limit with 'ulimit -n'",
                       "cannot open a socket: %s", strerror(errno));
        return;
    }
    check_link(doctor, fd);
    check_mtu(doctor, fd);
    uint64_t receive_buffer = size_of(setting(doctor, "udp", "receive_buffer"));
    check_buffer(doctor, fd, true, (int)MIN(receive_buffer, INT32_MAX / 2));
    check_buffer(doctor, fd, false, SEND_BUFFER);
    check_offloads(doctor, fd);
    close(fd);
}
