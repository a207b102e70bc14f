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

/* This series is there even when no member answers, so that a dead job does not look healthy. */
static void print_member_count(const monitor_t *monitor, size_t count)
{
    fputs("# HELP rmcast_job_members_answering Members that answered this poll.\n"
          "# TYPE rmcast_job_members_answering gauge\n"
          "rmcast_job_members_answering{rmcast_job=\"",
          stdout);
    for (const char *at = rmc_node_name(monitor->client.node).job; *at != '\0'; at++)
        printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    printf("\"} %zu\n", count);
}

static int print_answers(const monitor_t *monitor)
{
    if (interrupt_signal() != 0)
        return STATUS_SIGNAL + interrupt_signal();

    bool is_json = monitor->client.options->given & OPTION_JSON;
    const rmc_snapshot_t **snapshots = reallocate_or_exit(NULL, monitor->count + 1, sizeof(void *));
    size_t count = 0;
    for (size_t i = 0; i < monitor->count; i++) {
        if (monitor->members[i]->state == POLL_ANSWERED)
            snapshots[count++] = monitor->members[i]->latest;
    }
    if (!is_json)
        print_member_count(monitor, count);
    int status = monitor->count > 0 ? print_snapshots(snapshots, count, is_json)
                                    : monitor_report_empty(monitor);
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
