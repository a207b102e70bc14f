/* What ls, top and stats share: an observer that asks every member of a job for its snapshot. */
#ifndef RMC_CLI_WATCH_MONITOR_H
#define RMC_CLI_WATCH_MONITOR_H

#include "cli/common/client.h"
#include "cli/common/display.h"

#define MONITOR_OPTIONS (OPTION_JSON | OPTION_TIMEOUT | JOB_OPTIONS)

typedef enum poll_state {
    POLL_IDLE,
    POLL_REQUESTED, /* the answer is outstanding, perhaps from an earlier poll */
    POLL_ANSWERED,  /* `latest` came in this poll */
} poll_state_t;

typedef struct member {
    rmc_name_t name;
    rmc_snapshot_t *latest; /* NULL until it has answered */
    rmc_snapshot_t *earlier;
    poll_state_t state;
    bool is_listed; /* the node still lists the member */
} member_t;

typedef struct monitor {
    client_t client;
    member_t **members; /* by rank, and then the guests */
    size_t count;
} monitor_t;

/* Lists the jobs to look at: one JSON null if the options, the environment or a config name a job,
 * and otherwise the names of the jobs on this host. Returns an exit status. */
int monitor_list_jobs(const options_t *options, json_t **jobs);

/* Joins the job and finds its members. `job` may be NULL. Needs monitor_close even if it fails. */
bool monitor_open(monitor_t *monitor, const options_t *options, const char *job);

/* As monitor_open, for the job that is named or else for the only job on this host. */
bool monitor_open_one(monitor_t *monitor, const options_t *options);

/* Requests every member's snapshot, and waits for the answers for as long as --timeout allows. */
void monitor_poll(monitor_t *monitor, unsigned flags);

/* How many more members the others know of than have answered. */
size_t monitor_unseen(const monitor_t *monitor);

/* Says that the job has no members, and returns the exit status for that. */
int monitor_report_empty(const monitor_t *monitor);

/* Leaves the job, stops as Ctrl-Z does, and joins again once continued. */
void monitor_suspend(monitor_t *monitor);

/* As client_close. */
int monitor_close(monitor_t *monitor);

#endif
