/* rmcast ls: lists jobs, with their members and channels. */
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/watch/monitor.h"

#include <stdlib.h>
#include <string.h>

static const column_t member_columns[] = {
    {"NODE", "node", FORM_TEXT, 0},
    {"HOST", "host", FORM_TEXT, 0},
    {"ADDRESS", "address", FORM_TEXT, 0},
    {"PID", "pid", FORM_INTEGER, 0},
    {"UP", "uptime_s", FORM_DURATION, 0},
    {"PROGRAM", "program", FORM_TEXT, 0},
    {0},
};

static const column_t channel_columns[] = {
    {"CHANNEL", "name", FORM_TEXT, 0},
    {"MESSAGES", "messages_sent", FORM_AMOUNT, 0},
    {"SENDERS", "senders", FORM_TEXT, 0},
    {"RECEIVERS", "receivers", FORM_TEXT, 0},
    {0},
};

static json_t *describe_member(const member_t *member)
{
    const rmc_snapshot_t *snapshot = member->latest;
    uint32_t rank = member->name.rank;
    json_t *row = json_pack("{ss so sb}", "node", node_word(&member->name).text, "rank",
                            rank != RMC_RANK_NONE ? json_integer(rank) : json_null(), "answered",
                            snapshot != NULL);
    if (snapshot != NULL)
        json_object_update_new(row, json_pack("{ss ss sI sf ss}", "host", snapshot->host, "address",
                                              snapshot->address, "pid", (json_int_t)snapshot->pid,
                                              "uptime_s", (double)snapshot->uptime_ns / 1e9,
                                              "program", snapshot->program));
    return row;
}

static void add_channel(json_t *by_name, const member_t *member, const rmc_channel_stats_t *stats)
{
    json_t *row = json_object_get(by_name, stats->name);
    if (row == NULL) {
        row = json_pack("{ss si s[] s[]}", "name", stats->name, "messages_sent", 0, "senders",
                        "receivers");
        json_object_set_new(by_name, stats->name, row);
    }
    json_t *sent = json_object_get(row, "messages_sent");
    uint64_t sum = (uint64_t)json_integer_value(sent) + stats->messages_sent;
    json_integer_set(sent, (json_int_t)sum);

    word_t node = node_word(&member->name);
    if (stats->sends)
        json_array_append_new(json_object_get(row, "senders"), json_string(node.text));
    if (stats->receives)
        json_array_append_new(json_object_get(row, "receivers"), json_string(node.text));
}

static json_t *describe_job(const monitor_t *monitor)
{
    json_t *members = json_array();
    json_t *channels = json_array();
    json_t *by_name = json_object();
    bool is_truncated = false;

    for (size_t i = 0; i < monitor->count; i++) {
        const member_t *member = monitor->members[i];
        json_array_append_new(members, describe_member(member));
        for (size_t k = 0; member->latest != NULL && k < member->latest->channel_count; k++)
            add_channel(by_name, member, member->latest->channels[k]);
        is_truncated |= member->latest != NULL && member->latest->truncated;
    }
    for (void *at = json_object_iter(by_name); at != NULL; at = json_object_iter_next(by_name, at))
        json_array_append(channels, json_object_iter_value(at));
    json_decref(by_name);
    return json_pack("{ss so so sI sb}", "job", rmc_node_name(monitor->client.node).job, "members",
                     members, "channels", channels, "unseen", (json_int_t)monitor_unseen(monitor),
                     "truncated", is_truncated);
}

/* The rank that a node's word stands for, or -2 for a guest or for no node. */
static long long rank_at(const json_t *nodes, size_t index)
{
    const char *word = json_string_value(json_array_get(nodes, index));
    return word != NULL && *word != 'g' ? strtoll(word, NULL, 10) : -2;
}

/* Replaces a list of nodes with text such as "0-3,7,guest-1a2b3c4d". */
static void condense(json_t *row, const char *key)
{
    const json_t *nodes = json_object_get(row, key);
    char *text = reallocate_or_exit(NULL, json_array_size(nodes) + 1, sizeof(word_t));
    char *end = text;

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        bool follows = i > 0 && rank_at(nodes, i) == rank_at(nodes, i - 1) + 1;
        if (follows && rank_at(nodes, i + 1) == rank_at(nodes, i) + 1)
            continue;
        if (i > 0)
            *end++ = follows ? '-' : ',';
        end = stpcpy(end, json_string_value(json_array_get(nodes, i)));
    }
    json_object_set_new(row, key, json_stringn(text, (size_t)(end - text)));
    free(text);
}

static void print_job(json_t *job)
{
    const json_t *channels = json_object_get(job, "channels");
    json_int_t unseen = json_integer_value(json_object_get(job, "unseen"));

    printf("job %s\n\n", json_string_value(json_object_get(job, "job")));
    display_table(&(table_t){.columns = member_columns, .rows = json_object_get(job, "members")});
    if (unseen > 0)
        printf("No answer from %lld: stopped, cut off, or on hosts that need --config.\n", unseen);
    if (json_array_size(channels) == 0)
        return;
    for (size_t i = 0; i < json_array_size(channels); i++) {
        condense(json_array_get(channels, i), "senders");
        condense(json_array_get(channels, i), "receivers");
    }
    putchar('\n');
    display_table(&(table_t){.columns = channel_columns, .rows = channels});
    if (json_is_true(json_object_get(job, "truncated")))
        puts("A member has more channels than its snapshot holds.");
}

static int list_job(const options_t *options, const char *name, size_t *listed)
{
    monitor_t monitor;
    if (!monitor_open(&monitor, options, name))
        return monitor_close(&monitor);

    monitor_poll(&monitor, 0);
    json_t *job = describe_job(&monitor);
    if (interrupt_signal() != 0) {
        client_fail(&monitor.client, STATUS_SIGNAL + interrupt_signal());
    } else if (monitor.count > 0) {
        if (options->given & OPTION_JSON) {
            display_json(job);
        } else {
            fputs(*listed > 0 ? "\n" : "", stdout);
            print_job(job);
        }
        ++*listed;
        client_fail(&monitor.client, display_flush());
    } else if (name == NULL) {
        client_fail(&monitor.client, monitor_report_empty(&monitor));
    } else {
        report(STATUS_OK, "job \"%s\" does not answer; it may be stopped, or need its --config",
               name);
        ++*listed;
    }
    json_decref(job);
    return monitor_close(&monitor);
}

static int list(const options_t *options)
{
    json_t *jobs;
    size_t listed = 0;
    int status = monitor_list_jobs(options, &jobs);

    for (size_t i = 0; i < json_array_size(jobs) && status == STATUS_OK; i++)
        status = list_job(options, json_string_value(json_array_get(jobs, i)), &listed);
    json_decref(jobs);
    if (status == STATUS_OK && listed == 0 && !(options->given & OPTION_JSON))
        report(STATUS_OK, "no job of yours runs on this host; --config FILE looks further");
    return status;
}

const command_t command_ls = {
    .name = "ls",
    .summary = "list jobs, with their members and channels",
    .details = "Lists each of your jobs on this host, with its members and channels. With a\n"
               "config or a job's name, lists that job, on all of its hosts. It attaches as an\n"
               "observer, which no member notices or waits for.\n"
               "With --json, each line is an object for one job.\n\n"
               "Examples:\n"
               "  rmcast ls\n"
               "  rmcast ls --config cluster.json --json\n",
    .operands = OPERANDS_NONE,
    .options = MONITOR_OPTIONS,
    .run = list,
};
