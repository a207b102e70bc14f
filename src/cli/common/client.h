/* What the commands that join a job share: a node with one channel, whose warnings go to stderr. */
#ifndef RMC_CLI_COMMON_CLIENT_H
#define RMC_CLI_COMMON_CLIENT_H

#include "cli/common/command.h"

#include <poll.h>

/* The options that say which job to join. */
#define JOB_OPTIONS (OPTION_CONFIG | OPTION_JOB | OPTION_HOSTS)
#define CLIENT_OPTIONS (OPTION_TAG | OPTION_JSON | OPTION_TIMEOUT | JOB_OPTIONS | OPTION_VERBOSE)

/* Other work that client_await does: `run` is called whenever `fd` may be readable, and returns the
 * deadline for its next call. */
typedef struct companion {
    int fd;
    int64_t (*run)(void *arg); /* NULL: there is none */
    void *arg;
} companion_t;

/* Starts as zeroes but for `options`, and whatever else in the first group is needed. */
typedef struct client {
    const options_t *options;
    const char *channel_name; /* NULL: the first operand */
    const char *job;          /* NULL: as the options say */
    const uint8_t *key;       /* or NULL */
    bool is_observer;
    bool is_quiet; /* the node's log is not printed */
    rmc_event_fn on_event;
    void *arg;
    companion_t companion;

    char *overrides; /* the settings that the options give */
    char *config;    /* the settings in effect */
    rmc_node_t *node;
    rmc_channel_t *channel;
    uint64_t max_message_size;
    int interrupt_fd;
    int status; /* the first failure, which has been reported */
} client_t;

/* Gives the settings that `opts` leads to, for the caller to free. Returns an exit status. */
int config_resolve(rmc_node_opts_t opts, char **json);

/* Joins the job and opens the channel. Call client_close even if this fails. */
bool client_open(client_t *client, unsigned direction);

/* Whether the error also raises an event, which the log prints by the time that the node has
 * closed. */
bool client_logs_error(const client_t *client, int rc);

/* The two halves of client_open. */
bool client_join(client_t *client);
bool client_open_channel(client_t *client, unsigned direction);

/* The steps of client_open, for a command that reports failures its own way. client_create_node
 * needs `config`, and returns what rmc_node_create does. */
bool client_catch_interrupts(client_t *client);
rmc_node_opts_t client_node_opts(client_t *client);
int client_create_node(client_t *client, rmc_error_t *error);

/* Leaves the job. The client may be opened again. */
void client_leave(client_t *client);

/* Leaves the job and returns the exit status, or dies of the signal that the status stands for. */
int client_close(client_t *client);

/* Records `status`, unless an earlier failure has been recorded. */
void client_fail(client_t *client, int status);

/* Runs the node's pending work. If the node has failed, records that and returns false. */
bool client_progress(client_t *client);

/* Sleeps until the node has work, `other` (which may be NULL) is ready, the deadline passes or the
 * user first interrupts. */
void client_sleep(client_t *client, struct pollfd *other, int64_t deadline);

/* Whether the command has neither failed nor been interrupted. */
bool client_is_running(const client_t *client);

/* Drives the node until `is_done`, which may be NULL, returns true, the deadline passes or the
 * command stops running. Returns whether `is_done` returned true. */
bool client_await(client_t *client, bool (*is_done)(void *arg), void *arg, int64_t deadline);

/* Says that a wait for `wanted` receivers goes on or, with STATUS_TIMEOUT, has ended, and who is
 * there and who is missing. Returns `status`. */
int client_report_wait(client_t *client, int status, uint32_t receivers, uint64_t wanted);

#endif
