/* rmcast cp and rmcast accept: the two ends of a file broadcast. */
#include "cli/common/client.h"
#include "cli/common/deadline.h"
#include "cli/common/display.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/progress.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define COPY_OPTIONS (OPTION_TOPIC | OPTION_TIMEOUT | JOB_OPTIONS | OPTION_VERBOSE)

typedef struct copy {
    client_t client;
    progress_t progress;
    bool has_begun;
    bool has_progress; /* since the wait began */
    bool is_over;

    rmc_acceptor_t *acceptor;
    uint64_t ended; /* transfers */
    bool has_failure;
} copy_t;

static void on_progress(const rmc_file_transfer_t *transfer, void *arg)
{
    copy_t *copy = arg;
    copy->has_begun = copy->has_progress = true;
    progress_show(&copy->progress, transfer);
}

static bool has_progress_or_ended(void *arg)
{
    const copy_t *copy = arg;
    return copy->has_progress || copy->is_over;
}

/* Drives the node until the command is done. Returns whether a whole timeout passed with no
 * progress. */
static bool times_out(copy_t *copy)
{
    client_t *client = &copy->client;
    do
        copy->has_progress = false;
    while (!copy->is_over && client_await(client, has_progress_or_ended, copy,
                                          deadline_after(client->options->timeout_ms)));
    progress_clear(&copy->progress);
    return !copy->is_over && client_is_running(client);
}

static int refuse(const options_t *options, int rc)
{
    if (rc == RMC_EINVAL && options->topic != NULL)
        return report(STATUS_USAGE, "'%.60s' is not a topic: use up to 242 printable bytes",
                      options->topic);
    return report(STATUS_SETUP, "cannot begin: %s", rmc_strerror(rc));
}

static int explain(const copy_t *copy, const rmc_result_t *result)
{
    size_t failed = 0;

    for (size_t i = 0; i < result->count; i++)
        failed += result->answers[i].status != 0;
    switch (result->status) {
    case 0:
    case RMC_ECLOSED: /* whatever made the command leave has been reported */
        return STATUS_OK;
    case RMC_EPARTIAL:
        return report(STATUS_LOST, "%zu of %zu receivers did not get all of %s", failed,
                      result->count, copy->client.options->operands[0]);
    case RMC_ENORECEIVERS:
        return report(STATUS_NO_RECEIVERS, "no receivers; --wait N waits for some");
    default:
        return report(STATUS_FAILED, "cannot send %s", result->text);
    }
}

static void on_sent(const rmc_result_t *result, void *arg)
{
    copy_t *copy = arg;

    progress_clear(&copy->progress);
    copy->is_over = true;
    for (size_t i = 0; i < result->count && (copy->has_begun || result->status != RMC_ECLOSED);
         i++) {
        const rmc_answer_t *answer = &result->answers[i];
        const char *outcome = answer->status == 0 ? "ok"
                              : answer->size > 0  ? answer->data
                                                  : rmc_strerror(answer->status);
        printf("%s%s: %s", answer->peer.rank != RMC_RANK_NONE ? "rank " : "",
               node_word(&answer->peer).text, answer->status != 0 ? "failed: " : "");
        print_escaped(stdout, outcome, strlen(outcome));
        putchar('\n');
    }
    fflush(stdout);
    client_fail(&copy->client, explain(copy, result));
}

static int send_file(const options_t *options)
{
    copy_t copy = {.client.options = options};
    client_t *client = &copy.client;
    rmc_file_send_opts_t opts = RMC_FILE_SEND_OPTS_INIT;

    opts.topic = options->topic;
    opts.receivers = (uint32_t)options->wait;
    opts.on_progress = on_progress;
    opts.arg = &copy;
    if (!client_join(client))
        return client_close(client);

    int rc = rmc_file_send_notify(client->node, options->operands[0], &opts, on_sent, &copy,
                                  RMC_FOREVER);
    if (rc != 0)
        client_fail(client, refuse(options, rc));
    else if (times_out(&copy))
        client_fail(client, report(STATUS_TIMEOUT, copy.has_begun
                                                       ? "timed out: a receiver is not keeping up"
                                                       : "timed out waiting for receivers"));
    else if (!copy.is_over)
        client_fail(client, STATUS_SIGNAL + interrupt_signal());
    return client_close(client);
}

static void on_received(const rmc_file_transfer_t *transfer, void *arg)
{
    copy_t *copy = arg;
    const options_t *options = copy->client.options;

    progress_clear(&copy->progress);
    if (transfer->status == 0) {
        print_escaped(stdout, transfer->name, strlen(transfer->name));
        putchar('\n');
        fflush(stdout);
    } else {
        report(STATUS_LOST, "cannot receive %s", transfer->cause);
    }
    copy->has_failure |= transfer->status != 0;
    copy->has_begun = false;
    copy->has_progress = true;
    copy->is_over = ++copy->ended == options->count;
    if (copy->is_over)
        rmc_file_accept_stop(copy->acceptor);
}

static int accept_files(const options_t *options)
{
    copy_t copy = {.client.options = options};
    client_t *client = &copy.client;
    rmc_file_accept_opts_t opts = RMC_FILE_ACCEPT_OPTS_INIT;
    bool counts = options->given & OPTION_COUNT;

    opts.topic = options->topic;
    opts.replace = options->given & OPTION_REPLACE;
    opts.on_progress = on_progress;
    opts.on_end = on_received;
    opts.arg = &copy;
    if (!client_join(client) || (counts && options->count == 0))
        return client_close(client);

    int rc = rmc_file_accept(client->node, options->operands[0], &opts, &copy.acceptor);
    if (rc == RMC_ENOENT || rc == RMC_ESYSTEM)
        client_fail(client, report(STATUS_FAILED, "cannot write into %s: %s", options->operands[0],
                                   strerror(errno)));
    else if (rc != 0)
        client_fail(client, refuse(options, rc));
    else if (times_out(&copy))
        client_fail(client,
                    report(STATUS_TIMEOUT, "timed out after %" PRIu64 " transfers", copy.ended));
    else if (!copy.is_over && (counts || copy.has_begun))
        client_fail(client, STATUS_SIGNAL + interrupt_signal());
    if (copy.has_failure)
        client_fail(client, STATUS_LOST);
    return client_close(client);
}

const command_t command_cp = {
    .name = "cp",
    .summary = "send a file or a directory to everyone who accepts",
    .details = "Sends FILE, which may be a directory, once to every 'rmcast accept' of the job.\n"
               "Prints a line for each receiver, and exits with 0 only if all have all of it.\n\n"
               "Examples:\n"
               "  rmcast cp image.sif --wait 1\n"
               "  rmcast cp dataset --wait 63 --config cluster.json\n",
    .operands = OPERANDS_FILE,
    .options = COPY_OPTIONS | OPTION_WAIT,
    .run = send_file,
};

const command_t command_accept = {
    .name = "accept",
    .summary = "receive files into a directory",
    .details = "Receives what 'rmcast cp' sends into DIR, and prints the name of each file or\n"
               "directory once it is whole. Nothing is written outside DIR. Exits with 4 if a\n"
               "transfer failed.\n\n"
               "Examples:\n"
               "  rmcast accept . --count 1\n"
               "  rmcast accept /scratch --replace --config cluster.json\n",
    .operands = OPERANDS_DIRECTORY,
    .options = COPY_OPTIONS | OPTION_COUNT | OPTION_REPLACE,
    .run = accept_files,
};
