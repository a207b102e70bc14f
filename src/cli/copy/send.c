/* rmcast cp: the sending end of a file broadcast. */
#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/hosts.h"
#include "cli/common/interrupt.h"
#include "cli/common/json.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"
#include "cli/copy/copy.h"
#include "cli/copy/targets.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct sending {
    copy_t copy;
    outcomes_t outcomes;
    targets_t targets; /* with --to */
    bool is_abandoned;
    int status; /* of the first source that could not be sent */
} sending_t;

static json_t *outcome_of(sending_t *sending, const rmc_name_t *peer)
{
    if (sending->targets.count > 0)
        return peer->rank - 1 < sending->targets.count
                   ? sending->targets.all[peer->rank - 1].outcome
                   : NULL;
    rmc_label_t label = rmc_node_label(sending->copy.client.node, peer);
    return outcomes_get(&sending->outcomes, incarnation_to_text(&peer->incarnation).text,
                        label.text, label.host, peer->rank);
}

static int explain(const rmc_result_t *result)
{
    if (result->status == 0 || result->status == RMC_EPARTIAL)
        return STATUS_OK;
    if (result->status == RMC_ENORECEIVERS)
        return report(STATUS_NO_RECEIVERS, "no receivers; --wait N waits for some");
    return report(STATUS_FAILED, "cannot send %s", result->text);
}

static void on_sent(const rmc_result_t *result, void *arg)
{
    sending_t *sending = arg;
    /* Whatever made the command give up has been reported. */
    int status = sending->is_abandoned ? STATUS_OK : explain(result);

    sending->copy.is_over = true;
    if (sending->status == STATUS_OK)
        sending->status = status;
    for (size_t i = 0; i < result->count && (sending->copy.has_begun || !sending->is_abandoned);
         i++) {
        const rmc_answer_t *answer = &result->answers[i];
        json_t *outcome = outcome_of(sending, &answer->peer);
        if (outcome != NULL && answer->status == 0)
            outcome_add_success(outcome);
        /* The host's agent will say how its receiver ended. */
        else if (outcome != NULL && (answer->status != RMC_EPEER || sending->targets.count == 0))
            outcome_add_failure(outcome, answer->size > 0      ? answer->data
                                         : status != STATUS_OK ? result->text
                                                               : rmc_strerror(answer->status));
    }
}

static bool has_begun(void *arg)
{
    const copy_t *copy = arg;
    return copy->has_begun || copy->is_over;
}

static void await_transfer(sending_t *sending)
{
    copy_t *copy = &sending->copy;
    client_t *client = &copy->client;
    int timeout_ms = client->options->timeout_ms;

    if ((timeout_ms == RMC_FOREVER || timeout_ms > WAIT_NOTICE_MS) && client->options->wait > 0 &&
        !client_await(client, has_begun, copy, deadline_after(WAIT_NOTICE_MS)) &&
        client_is_running(client))
        report(STATUS_OK, "waiting for receivers%s",
               hosts_attendance(client->node, client->config).text);
    if (copy_times_out(copy))
        client_fail(client, copy->has_begun
                                ? report(STATUS_TIMEOUT, "timed out: a receiver is not keeping up")
                                : report(STATUS_TIMEOUT, "timed out waiting for receivers%s",
                                         hosts_attendance(client->node, client->config).text));
    else if (!copy->is_over)
        client_fail(client, STATUS_SIGNAL + interrupt_signal());
    sending->is_abandoned = !copy->is_over;
    if (sending->is_abandoned && rmc_operation_cancel(client->node, on_sent, sending) == 0)
        rmc_progress(client->node, 0);
}

static void send_source(sending_t *sending, const char *source)
{
    static uint32_t ranks[RANKS_MAX];
    client_t *client = &sending->copy.client;
    const options_t *options = client->options;
    rmc_file_send_opts_t opts = RMC_FILE_SEND_OPTS_INIT;

    opts.topic = options->topic;
    opts.name = options->name;
    opts.receivers = (uint32_t)options->wait;
    opts.on_progress = copy_on_progress;
    opts.arg = sending;
    opts.ranks = ranks;
    opts.rank_count = targets_list_ranks(&sending->targets, ranks);
    opts.exclude = options->exclude;
    opts.bytes_per_second = options->bytes_per_second;
    opts.fd = STDIN_FILENO;
    opts.error = &(rmc_error_t){0};
    if (sending->targets.count > 0 && opts.rank_count == 0)
        return;
    sending->copy.has_begun = sending->copy.is_over = false;
    int rc = rmc_file_send_notify(client->node, strcmp(source, "-") != 0 ? source : NULL, &opts,
                                  on_sent, sending, RMC_FOREVER);
    if (rc != 0)
        client_fail(client, copy_refuse(options, rc));
    else
        await_transfer(sending);
}

/* The last part of a path, without any "/" after it. */
static const char *last_part(const char *path, size_t *length)
{
    size_t end = strlen(path);

    while (end > 1 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end);
    const char *last = slash != NULL ? slash + 1 : path;
    *length = end - (size_t)(last - path);
    return last;
}

static int check_sources(const options_t *options, size_t *count)
{
    json_t *names = json_object();
    int status = STATUS_OK;

    for (*count = 0; status == STATUS_OK && options->operands[*count] != NULL; ++*count) {
        const char *source = options->operands[*count];
        size_t length;
        const char *name = last_part(source, &length);
        if (strcmp(source, "-") == 0 && options->name == NULL)
            status = report(STATUS_USAGE, "standard input needs a --name");
        else if (*count > 0 && options->name != NULL)
            status = report(STATUS_USAGE, "--name goes with a single source");
        else if (strcmp(source, "-") != 0 && stat(source, &(struct stat){0}) != 0)
            status = report(STATUS_FAILED, "cannot send %s: %s", source, strerror(errno));
        else if (json_object_getn(names, name, length) != NULL)
            status = report(STATUS_USAGE, "two sources have the name %.*s", (int)length, name);
        json_object_setn_new_nocheck(names, name, length, json_true());
    }
    json_decref(names);
    return status;
}

static int check_options(const options_t *options)
{
    unsigned given = options->given;

    if (!(given & OPTION_TO))
        return given & (OPTION_INTO | OPTION_RSH | OPTION_REPLACE)
                   ? report(STATUS_USAGE, "--into, --rsh and --replace need --to")
                   : STATUS_OK;
    if (options->into == NULL || *options->into == '\0')
        return report(STATUS_USAGE, "--to needs --into DIR");
    if (given & (OPTION_HOSTS | OPTION_WAIT | OPTION_JOB | OPTION_TOPIC))
        return report(STATUS_USAGE, "--to starts a job of its own, and so takes no --hosts, --job, "
                                    "--topic or --wait");
    if (json_array_size(options->hosts) > RANKS_MAX)
        return report(STATUS_USAGE, "--to takes %d hosts at most", RANKS_MAX);
    return STATUS_OK;
}

static int send_sources(const options_t *options)
{
    sending_t sending = {.copy.client.options = options};
    client_t *client = &sending.copy.client;
    size_t count = 0;

    display_init();
    int status = check_options(options);
    if (status != STATUS_OK || (status = check_sources(options, &count)) != STATUS_OK)
        return status;
    bool has_joined = options->given & OPTION_TO
                          ? targets_start(&sending.targets, client, &sending.outcomes)
                          : client_join(client);
    for (size_t i = 0; has_joined && i < count && client_is_running(client); i++)
        send_source(&sending, options->operands[i]);
    targets_close(&sending.targets, client);

    size_t all = json_object_size(sending.outcomes.by_receiver);
    size_t failed = outcomes_print(&sending.outcomes, count, options->given & OPTION_JSON);
    json_decref(sending.outcomes.by_receiver);
    client_fail(client, sending.status);
    if (interrupt_signal() != 0 && (failed > 0 || all == 0))
        client_fail(client, STATUS_SIGNAL + interrupt_signal());
    if (failed > 0 && client->status == STATUS_OK)
        client_fail(client, report(STATUS_LOST, "%zu of %zu receivers did not get all of %s",
                                   failed, all, count == 1 ? options->operands[0] : "the sources"));
    return client_close(client);
}

const command_t command_cp = {
    .name = "cp",
    .summary = "send files and directories to many hosts at once",
    .details =
        "Sends each SOURCE once, to the hosts of --to, on which it starts the receivers over\n"
        "ssh. Without --to it sends to every 'rmcast accept' of the job. Prints a line for\n"
        "each receiver, and exits with 0 only if all have all of it on disk.\n\n"
        "Examples:\n"
        "  rmcast cp image.sif dataset --to node[01-16] --into /scratch\n"
        "  tar c . | rmcast cp - --name work.tar --to hosts.txt --into /tmp\n"
        "  rmcast cp dataset --wait 63 --config cluster.json\n",
    .operands = OPERANDS_SOURCES,
    .options = COPY_OPTIONS | OPTION_WAIT | OPTION_TO | OPTION_INTO | OPTION_RSH | OPTION_EXCLUDE |
               OPTION_RATE | OPTION_NAME | OPTION_JSON,
    .run = send_sources,
};
