#include "cli/copy/copy.h"

#include "cli/common/deadline.h"
#include "cli/common/report.h"

void copy_on_progress(const rmc_file_transfer_t *transfer, void *arg)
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

bool copy_times_out(copy_t *copy)
{
    client_t *client = &copy->client;
    do
        copy->has_progress = false;
    while (!copy->is_over && client_await(client, has_progress_or_ended, copy,
                                          deadline_after(client->options->timeout_ms)));
    progress_clear(&copy->progress);
    return !copy->is_over && client_is_running(client);
}

int copy_refuse(const options_t *options, int rc)
{
    if (rc == RMC_EINVAL && options->topic != NULL)
        return report(STATUS_USAGE, "'%.60s' is not a topic: use up to 242 printable bytes",
                      options->topic);
    return report(STATUS_SETUP, "cannot begin: %s", rmc_strerror(rc));
}
