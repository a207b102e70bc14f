#include "cli/copy/targets.h"

#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#define OWN_PREFIX "rmcast: "

static void on_line(uint32_t rank, bool is_error, const char *line, size_t size, void *arg)
{
    target_t *target = &((targets_t *)arg)->all[rank - 1];
    size_t skipped = size >= strlen(OWN_PREFIX) && memcmp(line, OWN_PREFIX, strlen(OWN_PREFIX)) == 0
                         ? strlen(OWN_PREFIX)
                         : 0;

    size -= size > skipped && line[size - 1] == '\r';
    if (is_error && size > skipped)
        snprintf(target->last_error, sizeof(target->last_error), "%.*s", (int)(size - skipped),
                 line + skipped);
}

static void on_end(uint32_t rank, int wait_status, const char *cause, void *arg)
{
    targets_t *targets = arg;
    target_t *target = &targets->all[rank - 1];
    char text[512];

    targets->awaited -= !target->has_joined;
    target->has_ended = true;
    if (cause == NULL && WIFSIGNALED(wait_status))
        snprintf(text, sizeof(text), "its receiver was killed by signal %d", WTERMSIG(wait_status));
    else if (cause != NULL && !target->has_joined && *target->last_error != '\0')
        snprintf(text, sizeof(text), "%s: %s", cause, target->last_error);
    else
        snprintf(text, sizeof(text), "%s",
                 cause != NULL                 ? cause
                 : *target->last_error != '\0' ? target->last_error
                                               : "its receiver has ended");
    outcome_add_failure(target->outcome, text);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    targets_t *targets = arg;
    uint32_t index = event->peer.rank - 1;

    if (event->kind != RMC_EVENT_JOINED || index >= targets->count)
        return;
    target_t *target = &targets->all[index];
    targets->awaited -= !target->has_joined && !target->has_ended;
    target->has_joined = true;
}

static int64_t run_remote(void *remote)
{
    remote_run(remote);
    return remote_deadline(remote);
}

/* The script is constant, and the user's directory only an argument of it. As with scp, a relative
 * one starts from the home directory. */
static void write_command(targets_t *targets, const options_t *options)
{
    const char *into = options->into;
    const char *words[] = {
        "/bin/sh",
        "-c",
        "mkdir -p -- \"$1\" && exec rmcast accept $2 -- \"$1\"",
        "sh",
        strcmp(into, "~") == 0 || strcmp(into, "~/") == 0
            ? "."
            : into + (strncmp(into, "~/", 2) == 0 ? 2 : 0),
        options->given & OPTION_REPLACE ? "--replace" : "",
    };

    memcpy(targets->argv, words, sizeof(words));
}

typedef struct wait {
    const targets_t *targets;
    uint32_t awaited;
} wait_t;

static bool has_changed(void *arg)
{
    const wait_t *wait = arg;
    return wait->targets->awaited != wait->awaited;
}

static void await_joins(targets_t *targets, client_t *client)
{
    int timeout_ms = client->options->timeout_ms;
    /* A host that does not answer at all is given up first, with that cause. */
    int patience_ms =
        timeout_ms != RMC_FOREVER ? timeout_ms : HOST_START_PATIENCE_MS + 2 * AGENT_PING_MS;

    while (targets->awaited > 0 &&
           client_await(client, has_changed, &(wait_t){targets, targets->awaited},
                        deadline_after(patience_ms)))
        continue;
    for (uint32_t i = 0; i < targets->count && client_is_running(client); i++) {
        if (!targets->all[i].has_joined)
            outcome_add_failure(targets->all[i].outcome,
                                "its receiver has not joined: see whether its name resolves here, "
                                "and whether UDP passes both ways (rmcast doctor)");
    }
}

bool targets_start(targets_t *targets, client_t *client, outcomes_t *outcomes)
{
    const options_t *options = client->options;

    targets->count = targets->awaited = (uint32_t)json_array_size(options->hosts);
    client_fail(client, fresh_job_across_hosts(&targets->job, options, targets->count + 1));
    client->config = targets->job.config;
    if (client->status != STATUS_OK)
        return false;

    targets->all = reallocate_or_exit(NULL, targets->count, sizeof(target_t));
    for (uint32_t i = 0; i < targets->count; i++) {
        const char *host = json_string_value(json_array_get(options->hosts, i));
        targets->all[i] = (target_t){.outcome = outcomes_get(outcomes, host, host, host, i + 1)};
    }
    write_command(targets, options);
    targets->remote = remote_start(&(remote_plan_t){.job = &targets->job,
                                                    .hosts = options->hosts,
                                                    .rsh = options->rsh,
                                                    .first_rank = 1,
                                                    .count = targets->count,
                                                    .argv = targets->argv,
                                                    .directory = "",
                                                    .on_line = on_line,
                                                    .on_end = on_end,
                                                    .arg = targets});
    if (targets->remote == NULL) {
        client_fail(client, STATUS_SETUP);
        return false;
    }
    client->key = targets->job.has_key ? targets->job.key : NULL;
    client->on_event = on_event;
    client->arg = targets;
    client->companion = (companion_t){remote_fd(targets->remote), run_remote, targets->remote};
    if (client_join(client))
        await_joins(targets, client);
    return client_is_running(client);
}

size_t targets_list_ranks(const targets_t *targets, uint32_t *ranks)
{
    size_t count = 0;

    for (uint32_t i = 0; i < targets->count; i++) {
        if (targets->all[i].has_joined && !targets->all[i].has_ended)
            ranks[count++] = i + 1;
    }
    return count;
}

static bool has_unended(const targets_t *targets)
{
    for (uint32_t i = 0; i < targets->count; i++) {
        if (!targets->all[i].has_ended && !outcome_has_failure(targets->all[i].outcome))
            return true;
    }
    return false;
}

/* A receiver that gets SIGTERM removes its unfinished copy. */
void targets_close(targets_t *targets, client_t *client)
{
    int64_t deadline = deadline_after(KILL_GRACE_MS);

    client->companion = (companion_t){0};
    if (targets->remote != NULL)
        remote_signal(targets->remote, SIGTERM);
    client_leave(client);
    while (targets->remote != NULL && has_unended(targets) && deadline_left_ms(deadline) > 0) {
        poll(&(struct pollfd){remote_fd(targets->remote), POLLIN, 0}, 1,
             deadline_left_ms(MIN(deadline, remote_deadline(targets->remote))));
        remote_run(targets->remote);
    }
    remote_close(targets->remote);
    free(targets->all);
}
