/* Each configured host: whether it is up, carries full packets, has a node of this job, and
 * exchanges multicast with this one. */
#include "cli/common/deadline.h"
#include "cli/common/report.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/names.h"
#include "cli/doctor/path_probe.h"
#include "cli/doctor/timing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Each probe takes a descriptor while it runs. */
#define PROBES_AT_ONCE 256

/* A node takes its ports from udp.port to this many above it. */
#define PORT_SPAN 512

/* The last port is closed unless the host is full of nodes. The shared one is tried on a host where
 * no node has answered in time, and is closed unless the host runs some job. */
typedef enum port { PORT_LAST, PORT_SHARED, PORTS } port_t;

typedef struct host {
    const host_name_t *name;
    const struct addrinfo *address; /* NULL if it has none */
    bool is_own;
    unsigned opened; /* probes */
    path_probe_t probes[PORTS];
} host_t;

typedef struct hosts_check {
    doctor_t *doctor;
    host_t *hosts;
    size_t count;
    struct ifaddrs *own;
    unsigned ports[PORTS];
} hosts_check_t;

static bool has_address(const host_t *host, const char *text)
{
    char address[NI_MAXHOST];

    for (const struct addrinfo *each = host->name->found; each != NULL; each = each->ai_next) {
        if (getnameinfo(each->ai_addr, each->ai_addrlen, address, sizeof(address), NULL, 0,
                        NI_NUMERICHOST) == 0 &&
            strlen(text) == strcspn(address, "%") && strncmp(text, address, strlen(text)) == 0)
            return true;
    }
    return false;
}

static const rmc_peer_stats_t *peer_on(const hosts_check_t *check, const host_t *host)
{
    const rmc_snapshot_t *snapshot = check->doctor->snapshot;

    for (size_t i = 0; i < snapshot->peer_count; i++) {
        if (snapshot->peers[i]->host_entry == (uint64_t)(host - check->hosts) + 1)
            return snapshot->peers[i];
    }
    /* A node answers for only one of the entries that name its host. */
    for (size_t i = 0; i < snapshot->peer_count; i++) {
        if (snapshot->peers[i]->host_entry != 0 && has_address(host, snapshot->peers[i]->address))
            return snapshot->peers[i];
    }
    return NULL;
}

static host_t describe_host(const hosts_check_t *check, const host_name_t *name)
{
    host_t host = {.name = name, .address = name->found, .probes = {{.fd = -1}, {.fd = -1}}};

    for (const struct addrinfo *each = name->found; each != NULL; each = each->ai_next) {
        const socket_address_t *address = (const void *)each->ai_addr;
        host.is_own |= find_own_address(check->own, each->ai_addr) != NULL ||
                       (each->ai_family == AF_INET &&
                        ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
        if (host.address->ai_family != check->doctor->family)
            host.address = each->ai_family == check->doctor->family ? each : host.address;
    }
    return host;
}

static void open_probe(const hosts_check_t *check, host_t *host, port_t port, uint32_t mtu)
{
    path_probe_open(&host->probes[port], host->address, (uint16_t)check->ports[port], mtu,
                    check->doctor->snapshot, check->own);
    host->opened++;
}

/* Returns whether the host's probe is running. */
static bool step_probe(const hosts_check_t *check, host_t *host, bool is_late)
{
    const path_probe_t *last = &host->probes[PORT_LAST];

    if (host->is_own || host->address == NULL)
        return false;
    if (host->opened == 0)
        open_probe(check, host, PORT_LAST, check->doctor->mtu);
    else if (host->opened == 1 && last->fd < 0 && is_late && peer_on(check, host) == NULL)
        open_probe(check, host, PORT_SHARED, last->reach == REACH_NONE ? check->doctor->mtu : 0);
    else if (host->opened == PORTS && host->probes[PORT_SHARED].fd >= 0 && peer_on(check, host))
        path_probe_close(&host->probes[PORT_SHARED]);

    path_probe_t *probe = &host->probes[host->opened - 1];
    bool was_running = probe->fd >= 0;
    path_probe_step(probe);
    return was_running;
}

/* Returns whether any probe is still running. */
static bool step_probes(const hosts_check_t *check, bool is_late)
{
    size_t running = 0;

    for (size_t i = 0; i < check->count && running < PROBES_AT_ONCE; i++)
        running += step_probe(check, &check->hosts[i], is_late);
    return running > 0;
}

static bool wants_multicast(const doctor_t *doctor)
{
    return uses_transport(doctor, "udp") && !setting_is(doctor, "udp", "multicast", "off");
}

/* Whether a node on every listed host has answered. Always false if no hosts are listed. */
static bool all_hosts_answered(const hosts_check_t *check)
{
    for (const host_t *host = check->hosts; host < check->hosts + check->count; host++) {
        const rmc_peer_stats_t *peer = peer_on(check, host);
        if (!host->is_own && host->address != NULL &&
            (peer == NULL ||
             (wants_multicast(check->doctor) && !(peer->multicast_in && peer->multicast_out))))
            return false;
    }
    return check->count > 0;
}

/* Keeps the snapshot with the most peers, because other doctors leave when they have finished. */
static void update_snapshot(doctor_t *doctor)
{
    rmc_snapshot_t *snapshot;
    if (rmc_node_snapshot(doctor->client.node, RMC_SNAPSHOT_PEERS, &snapshot) != 0)
        return;
    bool is_better = snapshot->peer_count >= doctor->snapshot->peer_count;
    rmc_snapshot_free(is_better ? doctor->snapshot : snapshot);
    if (is_better)
        doctor->snapshot = snapshot;
}

static void wait_for_hosts(hosts_check_t *check)
{
    client_t *client = &check->doctor->client;
    const options_t *options = client->options;
    int64_t deadline =
        deadline_after(options->given & OPTION_TIMEOUT ? options->timeout_ms : HOSTS_TIMEOUT_MS);

    while (client_is_running(client)) {
        update_snapshot(check->doctor);
        bool is_late = deadline_left_ms(deadline) == 0;
        if (!step_probes(check, is_late) && (is_late || all_hosts_answered(check)))
            return;
        client_await(client, NULL, NULL, deadline_after(PROBE_STEP_MS));
    }
}

static void add_job(const char *job, void *text)
{
    size_t used = strlen(text);
    snprintf((char *)text + used, NI_MAXHOST - used, "%s\"%.60s\"", used > 0 ? ", " : "", job);
}

static void report_other_job(const hosts_check_t *check, const host_t *host)
{
    doctor_t *doctor = check->doctor;
    char jobs[NI_MAXHOST] = "";

    rmc_jobs_list(add_job, jobs);
    doctor->is_awaited = true;
    report_finding(doctor, LEVEL_FAILURE, "job",
                   "give every host the same job name and key; if that is another job, run "
                   "'rmcast doctor' there too; and see that firewalls pass the job's ports",
                   "%s is up and does not refuse UDP port %u, but no node of job \"%s\" answers "
                   "there%s%s",
                   host->name->text, check->ports[PORT_SHARED],
                   json_string_value(setting(doctor, NULL, "job")),
                   *jobs != '\0' ? "; this host runs " : "", jobs);
}

static void report_reach(const hosts_check_t *check, const host_t *host)
{
    doctor_t *doctor = check->doctor;
    const rmc_peer_stats_t *peer = peer_on(check, host);
    const path_probe_t *last = &host->probes[PORT_LAST], *shared = &host->probes[PORT_SHARED];
    const char *name = host->name->text;
    int error = shared->error != 0 ? shared->error : last->error;
    char fix[200];

    snprintf(fix, sizeof(fix),
             "check that it is up and runs the job or 'rmcast doctor', the route to it, and that "
             "firewalls pass UDP port %u and two more for each node",
             check->ports[PORT_SHARED]);
    if (peer != NULL)
        report_finding(doctor, LEVEL_OK, "host", NULL, "%s: a node answers, over %s, in %s", name,
                       peer->transport, duration_word((double)peer->round_trip_ns / 1e9).text);
    else if (shared->reach != REACH_NONE && (doctor->client.options->given & OPTION_ALL))
        report_finding(doctor, LEVEL_FAILURE, "host", fix,
                       "%s refuses UDP port %u: it runs no node, or a firewall rejects the port",
                       name, check->ports[PORT_SHARED]);
    else if (shared->reach != REACH_NONE)
        report_finding(doctor, LEVEL_NOTE, "host",
                       "a firewall that rejects looks the same, so run the job or 'rmcast doctor' "
                       "there, and give --all here",
                       "%s is up, but no node of this job answers there", name);
    else if (last->reach != REACH_NONE && shared->error == 0)
        report_other_job(check, host);
    else
        report_finding(doctor, LEVEL_FAILURE, "host", fix, "%s: %s", name,
                       error != 0 ? strerror(error) : "no answer");
}

static void report_path_mtu(doctor_t *doctor, const host_t *host)
{
    const path_probe_t *probe =
        &host->probes[host->probes[PORT_LAST].reach != REACH_NONE ? PORT_LAST : PORT_SHARED];

    if (probe->reach == REACH_SMALL && probe->mtu != 0)
        report_finding(doctor, LEVEL_FAILURE, "mtu",
                       "give the hosts and switches one MTU, or set udp.mtu to the least of them",
                       "small packets reach %s, but those of %u bytes vanish", host->name->text,
                       probe->mtu);
    else if (probe->reach == REACH_LARGE && probe->mtu < doctor->mtu)
        report_finding(doctor, LEVEL_WARNING, "mtu", "raise the MTU along that route",
                       "the route to %s carries only %u bytes, and a multicast is cut to fit it",
                       host->name->text, probe->mtu);
}

/* The doctor's node has the shared port, and the loopback answers at once. */
static void report_own_host(const hosts_check_t *check, host_t *host)
{
    path_probe_t *probe = &host->probes[PORT_SHARED];

    open_probe(check, host, PORT_SHARED, 0);
    path_probe_step(probe);
    path_probe_step(probe);
    if (probe->reach != REACH_NONE || probe->error == EHOSTUNREACH)
        report_finding(check->doctor, LEVEL_FAILURE, "firewall",
                       "let that port through, and two more for each node",
                       "%s is this host, and rejects UDP port %u", host->name->text,
                       check->ports[PORT_SHARED]);
    else
        report_finding(check->doctor, LEVEL_OK, "host", NULL, "%s is this host", host->name->text);
}

static void report_multicast(doctor_t *doctor)
{
    const rmc_snapshot_t *snapshot = doctor->snapshot;
    size_t remote = 0;
    size_t blocked = 0;
    size_t unconfirmed = 0;

    for (size_t i = 0; i < snapshot->peer_count && wants_multicast(doctor); i++) {
        const rmc_peer_stats_t *peer = snapshot->peers[i];
        bool is_repeat = !is_first_of_its_host(snapshot, i);
        remote += !is_repeat;
        if (is_repeat || (peer->multicast_in && peer->multicast_out))
            continue;
        /* The members of a tree multicast nothing but data. */
        if (peer->multicast_out && !peer->observer) {
            unconfirmed++;
            continue;
        }
        blocked++;
        report_finding(
            doctor, LEVEL_WARNING, "multicast",
            "let the switch and firewalls pass it (IGMP snooping needs a querier), raise udp.ttl "
            "to cross routers, or set udp.multicast to \"off\"",
            "does not pass %s %s; unicast takes its place, at more cost",
            peer->multicast_in    ? "to"
            : peer->multicast_out ? "from"
                                  : "to or from",
            peer->address);
    }
    if (!wants_multicast(doctor))
        report_finding(doctor, LEVEL_NOTE, "multicast", NULL, "not used, as the config says");
    else if (remote == 0)
        report_finding(doctor, LEVEL_NOTE, "multicast", "run 'rmcast doctor' on two hosts at once",
                       "not checked: no node answers on another host");
    else if (unconfirmed > 0)
        report_finding(doctor, LEVEL_NOTE, "multicast",
                       "to check that way, run 'rmcast doctor' there too",
                       "passes to %zu of the hosts, but none has come from there", unconfirmed);
    else if (blocked == 0)
        report_finding(doctor, LEVEL_OK, "multicast", NULL,
                       "passes both ways with %zu other host%s", remote, remote == 1 ? "" : "s");
}

static void report_hosts(const hosts_check_t *check)
{
    for (host_t *host = check->hosts; host < check->hosts + check->count; host++) {
        if (host->is_own) {
            report_own_host(check, host);
        } else if (host->address != NULL) {
            report_reach(check, host);
            report_path_mtu(check->doctor, host);
        }
    }
}

void check_hosts(doctor_t *doctor, const host_name_t *names)
{
    size_t count = json_array_size(setting(doctor, NULL, "hosts"));
    unsigned port = (unsigned)json_integer_value(setting(doctor, "udp", "port"));
    hosts_check_t check = {
        .doctor = doctor,
        .count = count,
        .hosts = reallocate_or_exit(NULL, count, sizeof(host_t)),
        .ports = {[PORT_LAST] = port + PORT_SPAN, [PORT_SHARED] = port},
    };
    if (getifaddrs(&check.own) != 0)
        check.own = NULL;
    for (size_t i = 0; i < count; i++)
        check.hosts[i] = describe_host(&check, &names[i]);

    wait_for_hosts(&check);
    if (client_is_running(&doctor->client)) {
        report_hosts(&check);
        check_peers(doctor);
        report_multicast(doctor);
    }
    for (size_t i = 0; i < count * PORTS; i++)
        path_probe_close(&check.hosts[i / PORTS].probes[i % PORTS]);
    freeifaddrs(check.own);
    free(check.hosts);
}
