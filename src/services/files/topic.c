#include "services/files/topic.h"

#include <stdio.h>
#include <stdlib.h>

int rmc_topic_get(rmc_services_t *services, const char *name, rmc_topic_t **out)
{
    rmc_topic_t wanted = {.services = services};
    rmc_topic_t *topic;

    if (snprintf(wanted.channel_name, sizeof wanted.channel_name, "rmcast/files/%s",
                 name != NULL ? name : "default") > RMC_NAME_MAX)
        return RMC_EINVAL;
    LIST_FOREACH (topic, &services->topics, in_services) {
        if (strcmp(topic->channel_name, wanted.channel_name) == 0)
            break;
    }
    if (topic == NULL && (topic = malloc(sizeof *topic)) != NULL) {
        *topic = wanted;
        LIST_INSERT_HEAD(&services->topics, topic, in_services);
    }
    *out = topic;
    return topic != NULL ? 0 : RMC_ENOMEM;
}

static void destroy(rmc_topic_t *topic)
{
    rmc_send_queue_clear(&topic->send_queue);
    LIST_REMOVE(topic, in_services);
    free(topic);
}

void rmc_topic_put(rmc_topic_t *topic)
{
    if (topic->acceptor != NULL || topic->send_queue.channel != NULL)
        return;
    if (topic->in != NULL)
        rmc_channel_close(topic->in, 0);
    destroy(topic);
}

void rmc_topics_fini(rmc_services_t *services)
{
    for (rmc_topic_t *next, *each = LIST_FIRST(&services->topics); each != NULL; each = next) {
        next = LIST_NEXT(each, in_services);
        destroy(each);
    }
}

void rmc_transfer_report(rmc_services_t *services, const rmc_file_transfer_t *transfer,
                         uint64_t *next_ns, rmc_file_transfer_fn on_progress, void *arg)
{
    if (on_progress == NULL || rmc_node_clock_ns(services->node) < *next_ns)
        return;
    *next_ns = rmc_node_clock_ns(services->node) + RMC_FILE_PROGRESS_INTERVAL_NS;
    on_progress(transfer, arg);
}
