/* rmcast accept: the receiving end of a file broadcast. */
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/copy/copy.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

typedef struct accepting {
    copy_t copy;
    rmc_acceptor_t *acceptor;
    uint64_t ended; /* transfers */
    bool has_failure;
} accepting_t;

static void on_received(const rmc_file_transfer_t *transfer, void *arg)
{
    accepting_t *accepting = arg;
    copy_t *copy = &accepting->copy;

    progress_clear(&copy->progress);
    if (transfer->status == 0) {
        print_escaped(stdout, transfer->name, strlen(transfer->name));
        putchar('\n');
        fflush(stdout);
    } else {
        report(STATUS_LOST, "cannot receive %s (from %s)", transfer->cause,
               rmc_node_label(copy->client.node, &transfer->sender).text);
    }
    accepting->has_failure |= transfer->status != 0;
    copy->has_begun = false;
    copy->has_progress = true;
    copy->is_over = ++accepting->ended == copy->client.options->count;
    if (copy->is_over)
        rmc_file_accept_stop(accepting->acceptor);
}

static int accept_files(const options_t *options)
{
    accepting_t accepting = {.copy.client.options = options};
    copy_t *copy = &accepting.copy;
    client_t *client = &copy->client;
    rmc_file_accept_opts_t opts = RMC_FILE_ACCEPT_OPTS_INIT;
    bool counts = options->given & OPTION_COUNT;

    opts.topic = options->topic;
    opts.replace = options->given & OPTION_REPLACE;
    opts.on_progress = copy_on_progress;
    opts.on_end = on_received;
    opts.arg = &accepting;
    opts.error = &(rmc_error_t){0};
    if (!client_join(client) || (counts && options->count == 0))
        return client_close(client);

    int rc = rmc_file_accept(client->node, options->operands[0], &opts, &accepting.acceptor);
    if (rc == RMC_ENOENT || rc == RMC_ESYSTEM)
        client_fail(client, report(STATUS_FAILED, "cannot write into %s: %s", options->operands[0],
                                   strerror(errno)));
    else if (rc != 0)
        client_fail(client, copy_refuse(options, rc));
    else if (copy_times_out(copy))
        client_fail(client, report(STATUS_TIMEOUT, "timed out after %" PRIu64 " transfers",
                                   accepting.ended));
    else if (!copy->is_over && (counts || copy->has_begun))
        client_fail(client, STATUS_SIGNAL + interrupt_signal());
    if (accepting.has_failure)
        client_fail(client, STATUS_LOST);
    return client_close(client);
}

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
    .options = COPY_OPTIONS | OPTION_COUNT,
    .run = accept_files,
};
