#include "cli/common/client.h"

#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/hosts.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

int config_resolve(rmc_node_opts_t opts, char **json)
{
    rmc_error_t error;
    opts.error = &error;
    if (rmc_config_check(&opts, json) == 0)
        return STATUS_OK;
    /* A position in the settings that the options give means nothing to the user. */
    bool is_from_options = strncmp(error.text, "config_json:", strlen("config_json:")) == 0;
    return report(STATUS_SETUP, "%s", is_from_options ? strchr(error.text, ' ') + 1 : error.text);
}

void client_fail(client_t *client, int status)
{
    if (client->status == STATUS_OK)
        client->status = status;
}

static void on_log(rmc_log_level_t level, const char *text, void *arg)
{
    (void)level;
    (void)arg;
    report(STATUS_OK, "%s", text);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    client_t *client = arg;
    if (event->kind == RMC_EVENT_ERROR && event->status == RMC_ERANK)
        client_fail(client, STATUS_SETUP);
    /* The log warns that a peer is unreachable, but says that it is reachable again only with
     * --verbose. */
    if (event->kind == RMC_EVENT_REACHABLE && (client->options->given & OPTION_VERBOSE) == 0)
        report(STATUS_OK, "%s", event->text);
    if (client->on_event != NULL)
        client->on_event(event, client->arg);
}

rmc_node_opts_t client_node_opts(client_t *client)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    opts.config_file = client->options->config;
    opts.job = client->job != NULL ? client->job : client->options->job;

    display_init();
    json_t *overrides = json_pack("{sO*}", "hosts", client->options->hosts);
    if (client->is_observer)
        json_object_update_new(overrides, json_pack("{sb ss}", "observer", 1, "bootstrap", "none"));
    free(client->overrides);
    opts.config_json = client->overrides = json_dumps(overrides, 0);
    json_decref(overrides);
    return opts;
}

int client_create_node(client_t *client, rmc_error_t *error)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    /* The file may be a pipe, so it is not read again. */
    unsetenv("RMCAST_CONFIG");
    opts.config_json = client->config;
    opts.key = client->key;
    opts.error = error;
    opts.on_event = on_event;
    opts.on_log = client->is_quiet ? NULL : on_log;
    opts.log_level = client->options->given & OPTION_VERBOSE ? RMC_LOG_INFO : RMC_LOG_WARNING;
    opts.arg = client;
    return rmc_node_create(&opts, &client->node);
}

static int join(client_t *client)
{
    rmc_error_t error;
    if (client->config == NULL &&
        config_resolve(client_node_opts(client), &client->config) != STATUS_OK)
        return STATUS_SETUP;
    if (client_create_node(client, &error) != 0)
        return report(STATUS_SETUP, "%s", error.text);
    client->max_message_size = rmc_node_max_message_size(client->node);
    return STATUS_OK;
}

bool client_logs_error(const client_t *client, int rc)
{
    return rc == RMC_ERANK && !client->is_quiet;
}

static int open_channel(client_t *client, unsigned direction)
{
    const char *name =
        client->channel_name != NULL ? client->channel_name : client->options->operands[0];
    rmc_channel_opts_t opts = RMC_CHANNEL_OPTS_INIT;
    opts.error = &(rmc_error_t){0};
    opts.replay = client->options->given & OPTION_REPLAY;
    int rc = rmc_channel_open(client->node, name, direction, &opts, &client->channel);
    if (rc == RMC_EINVAL)
        return report(STATUS_USAGE,
                      "'%.60s' is not a channel: use a number from 10, or a name of 1 to 255 "
                      "printable bytes other than DIRECT and WILDCARD",
                      name);
    if (rc == RMC_ENOENT)
        return report(STATUS_SETUP, "the config's \"group\" names no channel for %s", name);
    if (client_logs_error(client, rc))
        return STATUS_SETUP;
    if (rc != 0)
        return report(STATUS_SETUP, "cannot open channel '%s': %s", name, rmc_strerror(rc));
    return STATUS_OK;
}

bool client_catch_interrupts(client_t *client)
{
    client->interrupt_fd = interrupt_catch();
    if (client->interrupt_fd < 0)
        client_fail(client, report(STATUS_SETUP, "cannot make an eventfd: %s", strerror(errno)));
    return client->status == STATUS_OK;
}

bool client_join(client_t *client)
{
    if (client_catch_interrupts(client))
        client_fail(client, join(client));
    return client->status == STATUS_OK;
}

bool client_open_channel(client_t *client, unsigned direction)
{
    client_fail(client, open_channel(client, direction));
    return client->status == STATUS_OK;
}

bool client_open(client_t *client, unsigned direction)
{
    return client_join(client) && client_open_channel(client, direction);
}

void client_leave(client_t *client)
{
    rmc_node_close(client->node, LEAVE_MS);
    client->node = NULL;
}

int client_close(client_t *client)
{
    client_leave(client);
    free(client->overrides);
    free(client->config);
    return interrupt_pass_on(client->status);
}

bool client_progress(client_t *client)
{
    int rc = rmc_progress(client->node, 0);
    if (client_logs_error(client, rc))
        client_fail(client, STATUS_SETUP);
    else if (rc < 0 && client->status == STATUS_OK)
        client_fail(client, report(STATUS_SETUP, "%s", rmc_strerror(rc)));
    return rc >= 0;
}

void client_sleep(client_t *client, struct pollfd *other, int64_t deadline)
{
    struct pollfd fds[] = {
        {.fd = rmc_node_fd(client->node), .events = POLLIN},
        {.fd = client->interrupt_fd, .events = POLLIN},
        other != NULL ? (struct pollfd){other->fd, other->events, 0} : (struct pollfd){.fd = -1},
    };
    poll(fds, sizeof(fds) / sizeof(*fds), deadline_left_ms(deadline));
    if (fds[1].revents != 0)
        client->interrupt_fd = -1;
    if (other != NULL)
        *other = fds[2];
}

bool client_is_running(const client_t *client)
{
    return client->status == STATUS_OK && interrupt_signal() == 0;
}

bool client_await(client_t *client, bool (*is_done)(void *arg), void *arg, int64_t deadline)
{
    while (client_is_running(client) && client_progress(client)) {
        const companion_t *companion = &client->companion;
        int64_t next = companion->run != NULL ? companion->run(companion->arg) : DEADLINE_NEVER;
        if (is_done != NULL && is_done(arg))
            return true;
        if (deadline_left_ms(deadline) == 0)
            break;
        client_sleep(client,
                     companion->run != NULL ? &(struct pollfd){companion->fd, POLLIN, 0} : NULL,
                     MIN(deadline, next));
    }
    return false;
}

int client_report_wait(client_t *client, int status, uint32_t receivers, uint64_t wanted)
{
    return report(status, "%s with %" PRIu32 " of %" PRIu64 " receivers%s",
                  status == STATUS_TIMEOUT ? "timed out" : "waiting", receivers, wanted,
                  hosts_attendance(client->node, client->config).text);
}
