/* rmcast doctor: what its checks share. */
#ifndef RMC_CLI_DOCTOR_DOCTOR_H
#define RMC_CLI_DOCTOR_DOCTOR_H

#include "cli/common/client.h"
#include "cli/common/display.h"

typedef enum level { LEVEL_OK, LEVEL_NOTE, LEVEL_WARNING, LEVEL_FAILURE } level_t;

typedef struct doctor {
    client_t client; /* an observer in the job, once the config is checked */
    json_t *config;  /* the settings in effect */
    rmc_snapshot_t *snapshot;
    struct batch *batches; /* of peers.c; to be freed after the node */
    bool is_awaited;       /* some host may run a doctor that has yet to finish */
    int family;
    uint32_t mtu; /* the largest IP packet that a node here would send */
    size_t counts[LEVEL_FAILURE + 1];
} doctor_t;

/* findings.c */

/* Prints one finding. `fix` is NULL where there is nothing to do. */
void report_finding(doctor_t *doctor, level_t level, const char *check, const char *fix,
                    const char *format, ...) __attribute__((format(printf, 5, 6)));

/* A setting, or NULL. `section` is NULL for the top level. */
const json_t *setting(const doctor_t *doctor, const char *section, const char *key);
/* Of a setting that is one text or a list of them; NULL past the end. */
const char *text_at(const json_t *texts, size_t index);
bool setting_is(const doctor_t *doctor, const char *section, const char *key, const char *word);
bool uses_transport(const doctor_t *doctor, const char *name);

/* system.c: this host. check_interface needs the snapshot, and sets `family` and `mtu`. */
void check_descriptors(doctor_t *doctor);
void check_interface(doctor_t *doctor);

/* hosts.c: each configured host, and multicast between them. Updates the snapshot. */
struct host_name;
void check_hosts(doctor_t *doctor, const struct host_name *names);

/* peers.c: loss, and each network, to the hosts that have a node. */
void check_peers(doctor_t *doctor);
/* Whether that peer is the first in the snapshot at its address, and on the network. */
bool is_first_of_its_host(const rmc_snapshot_t *snapshot, size_t index);

/* fabric.c: real data over the fabric, on this host and to the other doctors. The check starts
 * early, so that the other doctors find its nodes. fabric_check_start returns NULL if the config
 * has no fabric, and fabric_check_stop accepts NULL. */
typedef struct fabric_check fabric_check_t;
fabric_check_t *fabric_check_start(const doctor_t *doctor);
void fabric_check_run(doctor_t *doctor, fabric_check_t *check, size_t other_doctors);
void fabric_check_stop(fabric_check_t *check);

#endif
