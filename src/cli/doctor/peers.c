/* The path to each other host that has a node: whether it loses packets in either direction, and
 * whether the node's data port answers on every network. The doctor asks the node for snapshots,
 * again and again, and holds the packets that each side has counted against the other's. */
#include "cli/common/deadline.h"
#include "cli/common/report.h"
#include "cli/doctor/doctor.h"
#include "cli/doctor/timing.h"

#include <string.h>
#include <sys/param.h>

/* More would overflow the doctor's own buffers, which would pass for loss. */
#define PEERS_AT_ONCE 32

/* Fewer may be a passing overflow. */
#define LOST_LEAST 4
#define FAILING_PERCENT 5

typedef struct tally {
    int64_t sent, received;
} tally_t;

typedef struct path {
    rmc_name_t own_name;
    const rmc_peer_stats_t *peer;
    bool is_asked;
    bool has_answered; /* its last request */
    tally_t theirs;
    uint64_t addresses_answering;
} path_t;

/* The counts of both sides in one round. The peer took its own between the doctor's two. */
typedef struct round {
    bool is_whole;
    tally_t before, theirs, after;
} round_t;

typedef struct batch {
    doctor_t *doctor;
    path_t paths[PEERS_AT_ONCE];
    size_t count;
} batch_t;

static const rmc_peer_stats_t *row_for(const rmc_snapshot_t *snapshot, const rmc_name_t *name)
{
    for (size_t i = 0; snapshot != NULL && i < snapshot->peer_count; i++) {
        if (memcmp(&snapshot->peers[i]->name.incarnation, &name->incarnation,
                   sizeof name->incarnation) == 0)
            return snapshot->peers[i];
    }
    return NULL;
}

static bool take_tally(const rmc_peer_stats_t *row, tally_t *tally)
{
    if (row != NULL)
        *tally =
            (tally_t){(int64_t)row->control_packets_sent, (int64_t)row->control_packets_received};
    return row != NULL;
}

static void on_snapshot(int status, rmc_snapshot_t *snapshot, void *arg)
{
    path_t *path = arg;

    (void)status;
    path->is_asked = false;
    path->has_answered = take_tally(row_for(snapshot, &path->own_name), &path->theirs);
    rmc_snapshot_free(snapshot);
}

static void ask_idle_peers(batch_t *batch)
{
    for (path_t *path = batch->paths; path < batch->paths + batch->count; path++) {
        if (path->is_asked)
            continue;
        path->has_answered = false;
        path->is_asked = rmc_snapshot_request(batch->doctor->client.node, &path->peer->name,
                                              RMC_SNAPSHOT_PEERS, on_snapshot, path) == 0;
    }
}

static bool have_all_answered(void *arg)
{
    const batch_t *batch = arg;

    for (size_t i = 0; i < batch->count; i++) {
        if (batch->paths[i].is_asked)
            return false;
    }
    return true;
}

static void run_round(batch_t *batch, round_t *rounds)
{
    client_t *client = &batch->doctor->client;
    rmc_snapshot_t *before = NULL, *after = NULL;
    bool is_late[PEERS_AT_ONCE] = {false};

    client_await(client, have_all_answered, batch, deadline_after(ANSWER_TIMEOUT_MS));
    for (size_t i = 0; i < batch->count; i++)
        is_late[i] = batch->paths[i].is_asked;
    rmc_node_snapshot(client->node, RMC_SNAPSHOT_PEERS, &before);
    ask_idle_peers(batch);
    client_await(client, have_all_answered, batch, deadline_after(ANSWER_TIMEOUT_MS));
    rmc_node_snapshot(client->node, RMC_SNAPSHOT_PEERS, &after);

    for (size_t i = 0; i < batch->count; i++) {
        path_t *path = &batch->paths[i];
        const rmc_peer_stats_t *row = row_for(after, &path->peer->name);
        rounds[i].theirs = path->theirs;
        rounds[i].is_whole = !is_late[i] && path->has_answered &&
                             take_tally(row, &rounds[i].after) &&
                             take_tally(row_for(before, &path->peer->name), &rounds[i].before);
        path->addresses_answering = row != NULL ? row->addresses_answering : 0;
    }
    rmc_snapshot_free(before);
    rmc_snapshot_free(after);
}

static bool report_loss(doctor_t *doctor, const char *way, const char *address, int64_t sent,
                        int64_t received)
{
    if (sent - received < LOST_LEAST)
        return false;
    int percent = (int)(100 * (sent - received) / sent);
    report_finding(doctor, percent >= FAILING_PERCENT ? LEVEL_FAILURE : LEVEL_WARNING, "loss",
                   "look for drops and errors with 'ethtool -S' and 'netstat -su' on both hosts, "
                   "and on the switch",
                   "%d%% of %lld packets %s %s were lost", percent, (long long)sent, way, address);
    return true;
}

static bool report_networks(doctor_t *doctor, const path_t *path)
{
    size_t networks = MAX(json_array_size(setting(doctor, "udp", "interface")), 1);
    json_int_t port = json_integer_value(setting(doctor, "udp", "port"));
    char fix[160];

    snprintf(fix, sizeof fix,
             "check the cables and routes, and that firewalls on both hosts pass UDP port %lld and "
             "two more for each node",
             port);
    if (path->addresses_answering == 0)
        report_finding(doctor, LEVEL_FAILURE, "firewall", fix,
                       "the node at %s is linked, but no packet passes between the data ports",
                       path->peer->address);
    else if (path->addresses_answering < networks)
        report_finding(doctor, LEVEL_FAILURE, "networks", fix,
                       "the node at %s answers on only %llu of %zu networks", path->peer->address,
                       (unsigned long long)path->addresses_answering, networks);
    return path->addresses_answering < networks;
}

/* Returns how many paths are sound. Each loss is a lower bound: it counts as sent only packets that
 * were sent between the two rounds, and as received all that came during them too. */
static size_t check_batch(batch_t *batch)
{
    doctor_t *doctor = batch->doctor;
    round_t first[PEERS_AT_ONCE] = {0}, last[PEERS_AT_ONCE] = {0};
    size_t sound = 0;

    run_round(batch, first);
    for (int i = 0; i < LOSS_REQUESTS && client_is_running(&doctor->client); i++) {
        ask_idle_peers(batch);
        client_await(&doctor->client, NULL, NULL, deadline_after(LOSS_STEP_MS));
    }
    run_round(batch, last);
    for (size_t i = 0; i < batch->count && client_is_running(&doctor->client); i++) {
        const char *address = batch->paths[i].peer->address;
        if (!first[i].is_whole || !last[i].is_whole) {
            report_finding(doctor, LEVEL_NOTE, "loss", NULL,
                           "not checked: the node at %s has left, or has stopped answering",
                           address);
            continue;
        }
        bool is_faulty = report_networks(doctor, &batch->paths[i]);
        is_faulty |= report_loss(doctor, "to", address, last[i].before.sent - first[i].after.sent,
                                 last[i].theirs.received - first[i].theirs.received);
        is_faulty |=
            report_loss(doctor, "from", address, last[i].theirs.sent - first[i].theirs.sent,
                        last[i].after.received - first[i].before.received);
        sound += !is_faulty;
    }
    return sound;
}

bool is_first_of_its_host(const rmc_snapshot_t *snapshot, size_t index)
{
    const char *address = snapshot->peers[index]->address;

    for (size_t i = 0; i < index; i++) {
        if (strcmp(snapshot->peers[i]->address, address) == 0)
            return false;
    }
    return *address != '\0';
}

void check_peers(doctor_t *doctor)
{
    const rmc_snapshot_t *snapshot = doctor->snapshot;
    /* An answer that comes late still finds its path, for as long as the node lives. */
    batch_t *batch = doctor->batches =
        reallocate_or_exit(NULL, snapshot->peer_count / PEERS_AT_ONCE + 1, sizeof(batch_t));
    size_t sound = 0;

    for (size_t i = 0; i < snapshot->peer_count; batch++) {
        *batch = (batch_t){.doctor = doctor};
        for (; i < snapshot->peer_count && batch->count < PEERS_AT_ONCE; i++) {
            if (is_first_of_its_host(snapshot, i))
                batch->paths[batch->count++] =
                    (path_t){.own_name = snapshot->name, .peer = snapshot->peers[i]};
        }
        sound += batch->count > 0 ? check_batch(batch) : 0;
    }
    if (sound > 0)
        report_finding(doctor, LEVEL_OK, "loss", NULL, "none with %zu other host%s", sound,
                       sound == 1 ? "" : "s");
}
