/* Each configured host: whether it is up, carries full packets, has a node of this job, and
 * exchanges multicast with this one. */
#include "cli/deadline.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/probe.h"
#include "cli/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PATIENCE_MS 3000

/* Each probe takes a descriptor while it runs. */
#define PROBES_AT_ONCE 256

typedef struct host {
    const char *name;
    probe_t probe;
    bool is_own;
} host_t;

typedef struct round {
    doctor_t *doctor;
    host_t *hosts;
    size_t count;
    size_t opened;
    unsigned first_port, last_port;
} round_t;

static const rmc_peer_stats_t *peer_on(const round_t *round, const host_t *host)
{
    const rmc_snapshot_t *snapshot = round->doctor->snapshot;
    for (size_t i = 0; i < snapshot->peer_count; i++) {
        if (*host->probe.address != '\0' &&
            strcmp(snapshot->peers[i]->address, host->probe.address) == 0)
            return snapshot->peers[i];
    }
    return NULL;
}

static void open_probe(round_t *round, host_t *host)
{
    const doctor_t *doctor = round->doctor;
    const char *address = host->probe.address;

    probe_open(&host->probe, host->name, doctor->family, doctor->snapshot,
               (uint16_t)round->last_port, doctor->mtu);
    host->is_own = strcmp(address, doctor->snapshot->address) == 0 ||
                   strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0;
    if (host->is_own)
        probe_close(&host->probe);
}

/* Returns whether any probe is still running. */
static bool step_probes(round_t *round)
{
    size_t running = 0;
    for (size_t i = 0; i < round->count && running < PROBES_AT_ONCE; i++) {
        if (i == round->opened)
            open_probe(round, &round->hosts[round->opened++]);
        probe_step(&round->hosts[i].probe);
        running += round->hosts[i].probe.fd >= 0;
    }
    return running > 0;
}

static bool wants_multicast(const doctor_t *doctor)
{
    return uses_transport(doctor, "udp") && !setting_is(doctor, "udp", "multicast", "off");
}

/* With no hosts listed, nothing says when all have been met. */
static bool has_met_all(const round_t *round)
{
    for (const host_t *host = round->hosts; host < round->hosts + round->opened; host++) {
        const rmc_peer_stats_t *peer = peer_on(round, host);
        if (!host->is_own && (peer == NULL || (wants_multicast(round->doctor) &&
                                               !(peer->multicast_in && peer->multicast_out))))
            return false;
    }
    return round->count > 0;
}

/* A doctor that has finished leaves, so a look at fewer peers never replaces one at more. */
static void renew_snapshot(doctor_t *doctor)
{
    rmc_snapshot_t *snapshot;
    if (rmc_node_snapshot(doctor->session.node, RMC_SNAPSHOT_PEERS, &snapshot) != 0)
        return;
    bool is_better = snapshot->peer_count >= doctor->snapshot->peer_count;
    rmc_snapshot_free(is_better ? doctor->snapshot : snapshot);
    if (is_better)
        doctor->snapshot = snapshot;
}

static void gather(round_t *round)
{
    session_t *session = &round->doctor->session;
    const options_t *options = session->options;
    int64_t deadline =
        deadline_after(options->given & OPTION_TIMEOUT ? options->timeout_ms : PATIENCE_MS);

    while (session_is_running(session)) {
        renew_snapshot(round->doctor);
        if (!step_probes(round) && (has_met_all(round) || deadline_left_ms(deadline) == 0))
            return;
        session_await(session, NULL, NULL, deadline_after(PROBE_STEP_MS));
    }
}

static void judge_reach(const round_t *round, const host_t *host, const rmc_peer_stats_t *peer)
{
    doctor_t *doctor = round->doctor;
    const probe_t *probe = &host->probe;
    char fix[160];

    snprintf(fix, sizeof(fix),
             "check that it is up, the route to it, and that firewalls pass UDP ports %u to %u",
             round->first_port, round->last_port);
    if (peer != NULL)
        find(doctor, LEVEL_OK, "host", NULL, "%s: a node answers, over %s, in %s", host->name,
             peer->transport, duration_word((double)peer->round_trip_ns / 1e9).text);
    else if (probe->answers_small)
        find(doctor, LEVEL_NOTE, "host",
             "to check its key and multicast, run the job or 'rmcast doctor' there meanwhile",
             "%s is up, but no node of this job answers there", host->name);
    else
        find(doctor, LEVEL_FAILURE, "host", fix, "%s: %s", host->name,
             probe->error != 0 ? strerror(probe->error) : "no answer");
}

static void judge_size(doctor_t *doctor, const host_t *host)
{
    const probe_t *probe = &host->probe;

    if (probe->answers_small && !probe->answers_large)
        find(doctor, LEVEL_FAILURE, "mtu",
             "give the hosts and switches one MTU, or set udp.mtu to the least of them",
             "small packets reach %s, but those of %u bytes vanish", host->name, probe->mtu);
    else if (probe->answers_small && probe->mtu < doctor->mtu)
        find(doctor, LEVEL_WARNING, "mtu", "raise the MTU along that route",
             "the route to %s carries only %u bytes, and a multicast is cut to fit it", host->name,
             probe->mtu);
}

static void judge_multicast(doctor_t *doctor)
{
    const rmc_snapshot_t *snapshot = doctor->snapshot;
    size_t remote = 0;
    size_t deaf = 0;
    size_t mute = 0;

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
            mute++;
            continue;
        }
        deaf++;
        find(doctor, LEVEL_WARNING, "multicast",
             "let the switch and firewalls pass it (IGMP snooping needs a querier), raise udp.ttl "
             "to cross routers, or set udp.multicast to \"off\"",
             "does not pass %s %s; unicast takes its place, at more cost",
             peer->multicast_in    ? "to"
             : peer->multicast_out ? "from"
                                   : "to or from",
             peer->address);
    }
    if (!wants_multicast(doctor))
        find(doctor, LEVEL_NOTE, "multicast", NULL, "not used, as the config says");
    else if (remote == 0)
        find(doctor, LEVEL_NOTE, "multicast", "run 'rmcast doctor' on two hosts at once",
             "not checked: no node answers on another host");
    else if (mute > 0)
        find(doctor, LEVEL_NOTE, "multicast", "to check that way, run 'rmcast doctor' there too",
             "passes to %zu of the hosts, but none has come from there", mute);
    else if (deaf == 0)
        find(doctor, LEVEL_OK, "multicast", NULL, "passes both ways with %zu other host%s", remote,
             remote == 1 ? "" : "s");
}

static void judge(const round_t *round)
{
    for (const host_t *host = round->hosts; host < round->hosts + round->count; host++) {
        if (host->is_own) {
            find(round->doctor, LEVEL_OK, "host", NULL, "%s is this host", host->name);
            continue;
        }
        judge_reach(round, host, peer_on(round, host));
        judge_size(round->doctor, host);
    }
    judge_multicast(round->doctor);
}

void check_hosts(doctor_t *doctor)
{
    const json_t *names = setting(doctor, NULL, "hosts");
    round_t round = {
        .doctor = doctor,
        .count = json_array_size(names),
        .hosts = reallocate_or_exit(NULL, json_array_size(names), sizeof(host_t)),
        .first_port = (unsigned)json_integer_value(setting(doctor, "udp", "port")),
    };
    round.last_port = MIN(round.first_port + PORT_SPAN, UINT16_MAX);
    for (size_t i = 0; i < round.count; i++)
        round.hosts[i] = (host_t){json_string_value(json_array_get(names, i)), {.fd = -1}, false};

    gather(&round);
    if (session_is_running(&doctor->session))
        judge(&round);
    for (size_t i = 0; i < round.count; i++)
        probe_close(&round.hosts[i].probe);
    free(round.hosts);
}
