#include "cli/watch/monitor.h"

#include "cli/common/deadline.h"
#include "cli/common/interrupt.h"
#include "cli/common/report.h"
#include "cli/common/timing.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Nothing is sent on this channel. Once it is ready, the node knows every member of the job. */
#define CHANNEL "rmcast.survey"

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value != NULL && *value != '\0';
}

static void add_job(const char *job, void *jobs)
{
    json_array_append_new(jobs, json_string(job));
}

int monitor_list_jobs(const options_t *options, json_t **jobs)
{
    display_init();
    *jobs = json_array();
    if ((options->given & JOB_OPTIONS) || is_set("RMCAST_JOB") || is_set("RMCAST_CONFIG")) {
        json_array_append_new(*jobs, json_null());
        return STATUS_OK;
    }
    int rc = rmc_jobs_list(add_job, *jobs);
    return rc >= 0 ? STATUS_OK : report(STATUS_FAILED, "cannot list jobs: %s", rmc_strerror(rc));
}

static int64_t poll_deadline(const monitor_t *monitor)
{
    const options_t *options = monitor->client.options;
    return deadline_after(options->given & OPTION_TIMEOUT ? options->timeout_ms : POLL_TIMEOUT_MS);
}

static bool is_ready(void *arg)
{
    rmc_channel_info_t info;
    return rmc_channel_query(((monitor_t *)arg)->client.channel, &info) == 0 && info.ready;
}

static bool join(monitor_t *monitor)
{
    if (client_open(&monitor->client, RMC_RECV))
        client_await(&monitor->client, is_ready, monitor, poll_deadline(monitor));
    return monitor->client.status == STATUS_OK;
}

bool monitor_open(monitor_t *monitor, const options_t *options, const char *job)
{
    *monitor = (monitor_t){
        .client = {.options = options, .channel_name = CHANNEL, .job = job, .is_observer = true}};
    return join(monitor);
}

static int refuse_several(const json_t *jobs)
{
    return report(STATUS_USAGE,
                  "%zu jobs run on this host, among them \"%s\"; 'rmcast ls' lists them, and "
                  "--job picks one",
                  json_array_size(jobs), json_string_value(json_array_get(jobs, 0)));
}

bool monitor_open_one(monitor_t *monitor, const options_t *options)
{
    json_t *jobs;
    int status = monitor_list_jobs(options, &jobs);
    if (status == STATUS_OK && json_array_size(jobs) > 1)
        status = refuse_several(jobs);
    *monitor = (monitor_t){.client.status = status};
    if (status == STATUS_OK)
        monitor_open(monitor, options, json_string_value(json_array_get(jobs, 0)));
    json_decref(jobs);
    return monitor->client.status == STATUS_OK;
}

static int compare_members(const void *a, const void *b)
{
    const rmc_name_t *x = &(*(member_t *const *)a)->name;
    const rmc_name_t *y = &(*(member_t *const *)b)->name;
    if (x->rank != y->rank)
        return x->rank < y->rank ? -1 : 1;
    return memcmp(&x->incarnation, &y->incarnation, sizeof(x->incarnation));
}

static void destroy_member(member_t *member)
{
    rmc_snapshot_free(member->latest);
    rmc_snapshot_free(member->earlier);
    free(member);
}

static void add_new_members(monitor_t *monitor)
{
    size_t capacity = (size_t)rmc_node_members(monitor->client.node, NULL, 0);
    rmc_member_t *listed = reallocate_or_exit(NULL, capacity, sizeof(*listed));
    size_t count = (size_t)rmc_node_members(monitor->client.node, listed, capacity);
    size_t known = monitor->count;

    monitor->members = reallocate_or_exit(monitor->members, known + capacity, sizeof(member_t *));
    for (size_t i = 1; i < MIN(count, capacity); i++) { /* the first is this node */
        member_t fresh = {.name = listed[i].name, .is_listed = true};
        member_t **found = bsearch(&(member_t *){&fresh}, monitor->members, known,
                                   sizeof(member_t *), compare_members);
        if (found != NULL)
            (*found)->is_listed = true;
        else
            monitor->members[monitor->count++] =
                memcpy(reallocate_or_exit(NULL, 1, sizeof(fresh)), &fresh, sizeof(fresh));
    }
    free(listed);
    qsort(monitor->members, monitor->count, sizeof(member_t *), compare_members);
}

/* A member that has gone is kept until its request has ended. */
static void update_members(monitor_t *monitor)
{
    for (size_t i = 0; i < monitor->count; i++)
        monitor->members[i]->is_listed = false;
    add_new_members(monitor);

    size_t kept = 0;
    for (size_t i = 0; i < monitor->count; i++) {
        if (monitor->members[i]->is_listed || monitor->members[i]->state == POLL_REQUESTED)
            monitor->members[kept++] = monitor->members[i];
        else
            destroy_member(monitor->members[i]);
    }
    monitor->count = kept;
}

static void on_snapshot(int status, rmc_snapshot_t *snapshot, void *arg)
{
    member_t *member = arg;
    member->state = POLL_IDLE;
    if (status != 0)
        return;
    rmc_snapshot_free(member->earlier);
    member->earlier = member->latest;
    member->latest = snapshot;
    member->state = POLL_ANSWERED;
}

static bool has_all_answers(void *arg)
{
    const monitor_t *monitor = arg;
    for (size_t i = 0; i < monitor->count; i++) {
        if (monitor->members[i]->state == POLL_REQUESTED)
            return false;
    }
    return true;
}

void monitor_poll(monitor_t *monitor, unsigned flags)
{
    client_t *client = &monitor->client;

    update_members(monitor);
    for (size_t i = 0; i < monitor->count; i++) {
        member_t *member = monitor->members[i];
        if (member->state == POLL_REQUESTED)
            continue;
        int rc = rmc_snapshot_request(client->node, &member->name, flags, on_snapshot, member);
        member->state = rc == 0 ? POLL_REQUESTED : POLL_IDLE;
    }
    client_await(client, has_all_answers, monitor, poll_deadline(monitor));
    update_members(monitor);
}

size_t monitor_unseen(const monitor_t *monitor)
{
    size_t known = monitor->count;
    size_t answered = 0;
    for (size_t i = 0; i < monitor->count; i++) {
        if (monitor->members[i]->state == POLL_ANSWERED) {
            known = MAX(known, monitor->members[i]->latest->members);
            answered++;
        }
    }
    return known - answered;
}

int monitor_report_empty(const monitor_t *monitor)
{
    return report(STATUS_NO_RECEIVERS, "no member of job \"%s\" answers",
                  rmc_node_name(monitor->client.node).job);
}

/* Closing the node runs the callbacks of answers that have come, so the members go after it. */
static void leave(monitor_t *monitor)
{
    client_leave(&monitor->client);
    for (size_t i = 0; i < monitor->count; i++)
        destroy_member(monitor->members[i]);
    free(monitor->members);
    monitor->members = NULL;
    monitor->count = 0;
}

void monitor_suspend(monitor_t *monitor)
{
    leave(monitor);
    raise(SIGSTOP);
    join(monitor);
}

int monitor_close(monitor_t *monitor)
{
    leave(monitor);
    return client_close(&monitor->client);
}
