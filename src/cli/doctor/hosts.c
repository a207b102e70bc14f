/* Each configured host: whether it is up, carries full packets, has a node of this job, and
 * exchanges multicast with this one. */
#include "cli/common/deadline.h"
#include "cli/common/report.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/path_probe.h"
#include "cli/doctor/timing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Each probe takes a descriptor while it runs. */
#define PROBES_AT_ONCE 256

typedef struct host {
    const char *name;
    path_probe_t probe;
    bool is_own;
} host_t;

typedef struct hosts_check {
    doctor_t *doctor;
    host_t *hosts;
    size_t count;
    size_t opened;
    unsigned first_port, last_port;
} hosts_check_t;

static const rmc_peer_stats_t *peer_on(const hosts_check_t *check, const host_t *host)
{
    const rmc_snapshot_t *snapshot = check->doctor->snapshot;
    for (size_t i = 0; i < snapshot->peer_count; i++) {
        if (*host->probe.address != '\0' &&
            strcmp(snapshot->peers[i]->address, host->probe.address) == 0)
            return snapshot->peers[i];
    }
    return NULL;
}

static void open_probe(hosts_check_t *check, host_t *host)
{
    const doctor_t *doctor = check->doctor;
    const char *address = host->probe.address;

    path_probe_open(&host->probe, host->name, doctor->family, doctor->snapshot,
                    (uint16_t)check->last_port, doctor->mtu);
    host->is_own = strcmp(address, doctor->snapshot->address) == 0 ||
                   strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0;
    if (host->is_own)
        path_probe_close(&host->probe);
}

/* Returns whether any probe is still running. */
static bool step_probes(hosts_check_t *check)
{
    size_t running = 0;
    for (size_t i = 0; i < check->count && running < PROBES_AT_ONCE; i++) {
        if (i == check->opened)
            open_probe(check, &check->hosts[check->opened++]);
        path_probe_step(&check->hosts[i].probe);
        running += check->hosts[i].probe.fd >= 0;
    }
    return running > 0;
}

static bool wants_multicast(const doctor_t *doctor)
{
    return uses_transport(doctor, "udp") && !setting_is(doctor, "udp", "multicast", "off");
}

/* Whether a node on every listed host has answered. Always false if no hosts are listed. */
static bool all_hosts_answered(const hosts_check_t *check)
{
    for (const host_t *host = check->hosts; host < check->hosts + check->opened; host++) {
        const rmc_peer_stats_t *peer = peer_on(check, host);
        if (!host->is_own && (peer == NULL || (wants_multicast(check->doctor) &&
                                               !(peer->multicast_in && peer->multicast_out))))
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
        if (!step_probes(check) && (all_hosts_answered(check) || deadline_left_ms(deadline) == 0))
            return;
        client_await(client, NULL, NULL, deadline_after(PROBE_STEP_MS));
    }
}

static void report_reach(const hosts_check_t *check, const host_t *host,
                         const rmc_peer_stats_t *peer)
{
    doctor_t *doctor = check->doctor;
    const path_probe_t *probe = &host->probe;
    char fix[160];

    snprintf(fix, sizeof(fix),
             "check that it is up, the route to it, and that firewalls pass UDP ports %u to %u",
             check->first_port, check->last_port);
    if (peer != NULL)
        report_finding(doctor, LEVEL_OK, "host", NULL, "%s: a node answers, over %s, in %s",
                       host->name, peer->transport,
                       duration_word((double)peer->round_trip_ns / 1e9).text);
    else if (probe->reach != REACH_NONE)
        report_finding(
            doctor, LEVEL_NOTE, "host",
            "to check its key and multicast, run the job or 'rmcast doctor' there meanwhile",
            "%s is up, but no node of this job answers there", host->name);
    else
        report_finding(doctor, LEVEL_FAILURE, "host", fix, "%s: %s", host->name,
                       probe->error != 0 ? strerror(probe->error) : "no answer");
}

static void report_path_mtu(doctor_t *doctor, const host_t *host)
{
    const path_probe_t *probe = &host->probe;

    if (probe->reach == REACH_SMALL)
        report_finding(doctor, LEVEL_FAILURE, "mtu",
                       "give the hosts and switches one MTU, or set udp.mtu to the least of them",
                       "small packets reach %s, but those of %u bytes vanish", host->name,
                       probe->mtu);
    else if (probe->reach == REACH_LARGE && probe->mtu < doctor->mtu)
        report_finding(doctor, LEVEL_WARNING, "mtu", "raise the MTU along that route",
                       "the route to %s carries only %u bytes, and a multicast is cut to fit it",
                       host->name, probe->mtu);
}

static void report_multicast(doctor_t *doctor)
{
    const rmc_snapshot_t *snapshot = doctor->snapshot;
    size_t remote = 0;
    size_t blocked = 0;
    size_t unconfirmed = 0;

    for (size_t i = 0; i < snapshot->peer_count && wants_multicast(doctor); i++) {
        const rmc_peer_stats_t *peer = snapshot->peers[i];
        bool is_repeat = *peer->address == '\0';
        for (size_t k = 0; k < i && !is_repeat; k++)
            is_repeat = strcmp(snapshot->peers[k]->address, peer->address) == 0;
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
    for (const host_t *host = check->hosts; host < check->hosts + check->count; host++) {
        if (host->is_own) {
            report_finding(check->doctor, LEVEL_OK, "host", NULL, "%s is this host", host->name);
            continue;
        }
        report_reach(check, host, peer_on(check, host));
        report_path_mtu(check->doctor, host);
    }
    report_multicast(check->doctor);
}

void check_hosts(doctor_t *doctor)
{
    const json_t *names = setting(doctor, NULL, "hosts");
    hosts_check_t check = {
        .doctor = doctor,
        .count = json_array_size(names),
        .hosts = reallocate_or_exit(NULL, json_array_size(names), sizeof(host_t)),
        .first_port = (unsigned)json_integer_value(setting(doctor, "udp", "port")),
    };
    check.last_port = MIN(check.first_port + PORT_SPAN, UINT16_MAX);
    for (size_t i = 0; i < check.count; i++)
        check.hosts[i] = (host_t){json_string_value(json_array_get(names, i)), {.fd = -1}, false};

    wait_for_hosts(&check);
    if (client_is_running(&doctor->client))
        report_hosts(&check);
    for (size_t i = 0; i < check.count; i++)
        path_probe_close(&check.hosts[i].probe);
    free(check.hosts);
}
