#include "services/calls/extension.h"

#include "services/collective/collective.h"
#include "services/files/topic.h"
#include "services/request/request.h"

#include <stdlib.h>

typedef void (*handler_fn)(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                           rmc_wire_t *wire);

static const handler_fn handlers[RMC_WIRE_END] = {
    [RMC_WIRE_CONTRIBUTE] = rmc_collective_on_contribute,
    [RMC_WIRE_RELEASE] = rmc_collective_on_release,
    [RMC_WIRE_FAIL] = rmc_collective_on_fail,
    [RMC_WIRE_DEPARTED] = rmc_collective_on_departed_report,
    [RMC_WIRE_SEARCH] = rmc_collective_on_search,
    [RMC_WIRE_PRESENT] = rmc_collective_on_present,
    [RMC_WIRE_REQUEST] = rmc_server_on_request,
    [RMC_WIRE_ASK] = rmc_server_on_ask,
    [RMC_WIRE_REPLY] = rmc_request_on_reply,
    [RMC_WIRE_ACCEPT] = rmc_file_on_accept,
    [RMC_WIRE_FILE_NEEDS] = rmc_file_on_needs,
    [RMC_WIRE_FILE_RESULT] = rmc_file_on_result,
    [RMC_WIRE_RESTART] = rmc_collective_on_restart,
    [RMC_WIRE_REPLIES] = rmc_merge_on_replies,
    [RMC_WIRE_REMIND] = rmc_asked_on_reminder,
};

static void on_message(const rmc_message_t *message, void *services)
{
    rmc_wire_t wire = rmc_wire_view((rmc_bytes_t){message->data, message->size});
    uint64_t key = rmc_wire_get(&wire);

    if (wire.status == 0 && message->tag >= RMC_WIRE_CONTRIBUTE && message->tag < RMC_WIRE_END)
        handlers[message->tag](services, message, key, &wire);
}

static void on_event(const rmc_event_t *event, void *state)
{
    rmc_services_t *services = state;
    rmc_operation_t *operation;

    rmc_messaging_on_event(services, event);
    rmc_release_channels_on_event(services, event);
    rmc_trees_on_event(&services->trees, event);
    TAILQ_FOREACH (operation, &services->operations, in_services) {
        if (!operation->finished)
            operation->kind->on_event(operation, event);
    }
    rmc_collectives_on_event(services, event);
    if (rmc_is_departure(event))
        rmc_asked_on_departure(services, &event->peer);
}

static void on_alarm(void *state)
{
    rmc_services_t *services = state;
    uint64_t now_ns = rmc_node_clock_ns(services->node);

    if (services->alarm_ns <= now_ns) {
        services->alarm_ns = RMC_NO_DEADLINE;
        rmc_messaging_flush(services);
        rmc_merge_on_due(services, now_ns);
        rmc_asked_on_due(services, now_ns);
        rmc_operations_on_due(services, now_ns);
    } else if (services->alarm_ns != RMC_NO_DEADLINE) {
        /* rmc_services_wake only moves the alarm earlier, so the alarm may have been set for an
         * operation that has since finished. */
        rmc_extension_wake(services->attachment, services->alarm_ns);
    }
    rmc_collectives_on_alarm(services);
    rmc_operations_notify(services);
}

static void on_close(void *state)
{
    rmc_services_t *services = state;
    rmc_operation_t *operation;

    services->closing = true;
    TAILQ_FOREACH (operation, &services->operations, in_services)
        rmc_operation_finish(operation, RMC_ECLOSED);
    rmc_merge_on_due(services, RMC_NO_DEADLINE);
    rmc_messaging_on_close(services);
}

static void destroy(void *state)
{
    rmc_services_t *services = state;

    rmc_operations_destroy(services);
    rmc_collectives_fini(services);
    rmc_server_fini(services);
    rmc_asked_fini(services);
    rmc_merge_fini(services);
    rmc_topics_fini(services);
    rmc_send_queue_clear(&services->asks);
    rmc_trees_fini(&services->trees);
    rmc_messaging_fini(&services->messaging);
    free(services);
}

static const rmc_extension_t extension = {on_event, on_alarm, on_close, destroy};

static int start(rmc_node_t *node, rmc_services_t **out)
{
    rmc_services_t *services = calloc(1, sizeof *services);
    if (services == NULL)
        return RMC_ENOMEM;

    services->node = node;
    services->on_message = on_message;
    services->self = rmc_node_name(node);
    services->next_id = rmc_identity(&services->self);
    services->alarm_ns = RMC_NO_DEADLINE;
    TAILQ_INIT(&services->operations);
    STAILQ_INIT(&services->finished);
    rmc_trees_init(&services->trees, node);

    rmc_channel_t *lane = rmc_channel_lane(node);
    rmc_tag_t tag = RMC_WIRE_CONTRIBUTE;
    int rc = 0;
    while (tag < RMC_WIRE_END && (rc = rmc_subscribe(lane, tag, 0, on_message, services)) == 0)
        tag++;
    if (rc == 0)
        rc = rmc_extension_attach(node, &extension, services, &services->attachment);
    if (rc != 0) {
        while (tag-- > RMC_WIRE_CONTRIBUTE)
            rmc_cancel(lane, tag);
        free(services);
        return rc;
    }
    *out = services;
    return 0;
}

int rmc_services_hold(rmc_node_t *node, rmc_services_t **out)
{
    int in_callback = rmc_node_hold(node);
    if (in_callback < 0)
        return in_callback;

    *out = rmc_extension_state(node, &extension);
    int rc = *out != NULL ? 0 : start(node, out);
    if (rc == 0)
        return in_callback;
    rmc_node_release(node);
    return rc;
}
