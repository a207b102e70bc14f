#include "security/member.h"

#include "runtime/node.h"

#include <stdio.h>

static void on_message(const rmc_message_t *message, void *arg)
{
    member_t *member = arg;

    member->received++;
    member->last_sum = 0;
    for (size_t i = 0; i < message->size; i++)
        member->last_sum += ((const uint8_t *)message->data)[i];
    snprintf(member->last, sizeof member->last, "%.*s", (int)message->size,
             (const char *)message->data);
}

static void on_event(const rmc_event_t *event, void *arg)
{
    member_t *member = arg;

    switch (event->kind) {
    case RMC_EVENT_READY:
    case RMC_EVENT_WRITABLE:
    case RMC_EVENT_RECEIVERS:
        break;
    case RMC_EVENT_JOINED:
        member->joins++;
        break;
    case RMC_EVENT_ERROR:
        member->errors++;
        member->error_status = event->status;
        snprintf(member->error_text, sizeof member->error_text, "%s", event->text);
        break;
    default:
        member->troubles++;
        member->trouble = *event;
    }
}

void member_start(member_t *member, rmc_job_t *job, int slot, const char *json)
{
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    char config[1024];

    snprintf(config, sizeof config, "{\"standby\": false, \"dead_after\": \"10min\"%s%s}",
             json != NULL ? "," : "", json != NULL ? json : "");
    *member = (member_t){.key = member->key};
    opts.key = member->key;
    opts.config_json = config;
    opts.on_event = on_event;
    opts.arg = member;
    member->node = rmc_job_start(job, slot, &opts);
    cr_assert_eq(rmc_channel_open(member->node, "news", RMC_BIDIR, NULL, &member->news), 0);
    cr_assert_eq(rmc_subscribe(member->news, RMC_TAG_WILDCARD, 0, on_message, member), 0);
}

void member_meet(rmc_job_t *job, member_t *from, member_t *to)
{
    RMC_JOB_UNTIL(job,
                  rmc_channel_wait(from->news, 1, 0) == 0 && rmc_channel_wait(to->news, 1, 0) == 0);
}

void member_pass(rmc_job_t *job, member_t *from, member_t *to, const char *text)
{
    unsigned before = to->received;
    int result;

    RMC_JOB_UNTIL(job, (result = rmc_send(from->news, RMC_TAG_FIRST, text, strlen(text), 0)) !=
                           RMC_EAGAIN);
    cr_assert_eq(result, 0, "%s", rmc_strerror(result));
    RMC_JOB_UNTIL(job, (result = rmc_channel_drain(from->news, 0)) != RMC_EAGAIN);
    cr_assert_eq(result, 0, "%s", rmc_strerror(result));
    cr_assert_eq(to->received, before + 1);
    cr_assert_eq(strncmp(to->last, text, sizeof to->last - 1), 0);
}

rmc_stats_t member_stats(const member_t *member)
{
    rmc_stats_t stats;
    cr_assert_eq(rmc_node_stats(member->node, &stats, sizeof stats), 0);
    return stats;
}

unsigned member_peers(const member_t *member)
{
    return rmc_links_open_count(rmc_node_links(member->node));
}
