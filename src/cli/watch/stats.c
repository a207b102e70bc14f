/* rmcast stats: prints every member's counters, for a monitoring system. */
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/watch/monitor.h"

#include <stdlib.h>

static int print_snapshots(const rmc_snapshot_t *const *snapshots, size_t count, bool is_json)
{
    for (size_t i = 0; i < (is_json ? count : 1); i++) {
        char *text;
        int rc = is_json ? rmc_snapshot_to_json(snapshots[i], &text)
                         : rmc_snapshots_to_prometheus(snapshots, count, &text);
        if (rc != 0)
            return report(STATUS_FAILED, "%s", rmc_strerror(rc));
        printf("%s%s", text, is_json ? "\n" : "");
        free(text);
    }
    return display_flush();
}

static int print_answers(const monitor_t *monitor)
{
    if (interrupt_signal() != 0)
        return STATUS_SIGNAL + interrupt_signal();
    if (monitor->count == 0)
        return monitor_report_empty(monitor);

    const rmc_snapshot_t **snapshots = reallocate_or_exit(NULL, monitor->count, sizeof(void *));
    size_t count = 0;
    for (size_t i = 0; i < monitor->count; i++) {
        if (monitor->members[i]->state == POLL_ANSWERED)
            snapshots[count++] = monitor->members[i]->latest;
    }
    int status = print_snapshots(snapshots, count, monitor->client.options->given & OPTION_JSON);
    free(snapshots);
    if (monitor_unseen(monitor) > 0)
        report(STATUS_OK, "no answer from %zu of the job's members", monitor_unseen(monitor));
    return status;
}

static int stats(const options_t *options)
{
    monitor_t monitor;
    if (monitor_open_one(&monitor, options)) {
        monitor_poll(&monitor, options->given & OPTION_PEERS ? RMC_SNAPSHOT_PEERS : 0);
        client_fail(&monitor.client, print_answers(&monitor));
    }
    return monitor_close(&monitor);
}

const command_t command_stats = {
    .name = "stats",
    .summary = "print every member's counters, as Prometheus text or JSON",
    .details = "Prints the counters of each member and its channels, in Prometheus's text format.\n"
               "With --json, each line is an object for one member.\n\n"
               "Examples:\n"
               "  rmcast stats --config cluster.json > rmcast.prom\n"
               "  rmcast stats --peers --json\n",
    .operands = OPERANDS_NONE,
    .options = MONITOR_OPTIONS | OPTION_PEERS,
    .run = stats,
};
