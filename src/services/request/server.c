/* Handlers, and their replies. */
#include "services/request/request.h"

#include <stdlib.h>

typedef struct rmc_handler {
    rmc_tag_t tag;
    rmc_request_fn run;
    void *arg;
    LIST_ENTRY(rmc_handler) in_services;
} handler_t;

static handler_t *find(rmc_services_t *services, rmc_tag_t tag)
{
    handler_t *handler;

    LIST_FOREACH (handler, &services->handlers, in_services) {
        if (handler->tag == tag)
            break;
    }
    return handler;
}

int rmc_server_add(rmc_services_t *services, rmc_tag_t tag, rmc_request_fn run, void *arg)
{
    if (find(services, tag) != NULL)
        return RMC_EEXIST;
    int rc = services->asks_in != NULL
                 ? 0
                 : rmc_services_listen(services, RMC_ASKS, RMC_ASKS_OPTS, &services->asks_in);
    handler_t *handler = rc == 0 ? malloc(sizeof *handler) : NULL;
    if (handler == NULL)
        return rc != 0 ? rc : RMC_ENOMEM;

    *handler = (handler_t){.tag = tag, .run = run, .arg = arg};
    LIST_INSERT_HEAD(&services->handlers, handler, in_services);
    return 0;
}

int rmc_server_remove(rmc_services_t *services, rmc_tag_t tag)
{
    handler_t *handler = find(services, tag);

    if (handler == NULL)
        return RMC_ENOENT;
    LIST_REMOVE(handler, in_services);
    free(handler);
    return 0;
}

void rmc_server_fini(rmc_services_t *services)
{
    for (handler_t *next, *each = LIST_FIRST(&services->handlers); each != NULL; each = next) {
        next = LIST_NEXT(each, in_services);
        free(each);
    }
}

int rmc_server_reply(rmc_services_t *services, const rmc_request_t *request, int status,
                     const void *data, size_t size)
{
    rmc_name_t asker;

    if (rmc_node_lookup(services->node, &request->sender, &asker) == RMC_EPEER)
        return RMC_EPEER;
    return rmc_key_is_merged(request->id)
               ? rmc_reply_merged(services, request, status, data, size)
               : rmc_reply_directly(services, request, status, data, size);
}

static void skip_padding(const rmc_message_t *message, rmc_wire_t *wire)
{
    rmc_bytes_t rest = rmc_wire_rest(wire);
    size_t padding = (rest.size - message->size) % RMC_REQUEST_ALIGNMENT;

    if (padding > rest.size)
        rmc_wire_keep_error(wire, RMC_EPROTO);
    else
        rmc_buffer_view(&wire->buffer, (const char *)rest.data + padding, rest.size - padding);
}

void rmc_server_on_request(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                           rmc_wire_t *wire)
{
    rmc_request_t request = {.node = services->node, .sender = message->sender, .id = key};

    request.tag = (rmc_tag_t)rmc_wire_get(wire);
    skip_padding(message, wire);
    request.data = rmc_buffer_unread(&wire->buffer, &request.size);
    if (wire->status != 0)
        return;

    const handler_t *handler = find(services, request.tag);
    if (handler != NULL)
        handler->run(&request, handler->arg);
    else
        rmc_server_reply(services, &request, RMC_ENOENT, NULL, 0);
}

void rmc_server_on_ask(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                       rmc_wire_t *wire)
{
    rmc_service_peer_t *asker = rmc_service_peer_get(services, &message->sender);
    uint64_t previous_seq = rmc_wire_get(wire);
    uint32_t period_ms = (uint32_t)rmc_wire_get(wire);
    rmc_wire_t runs = *wire;

    if (asker == NULL)
        return;
    if (asker->first_ask_seq == 0)
        asker->first_ask_seq = message->seq + 1;
    if (!rmc_wire_get_runs_have(wire, services->self.rank) ||
        asker->first_ask_seq <= previous_seq || wire->status != 0)
        return;

    int rc = rmc_key_is_merged(key)
                 ? rmc_asked_add(services, key, &message->sender, period_ms, runs)
                 : 0;
    if (rc == 0)
        rmc_server_on_request(services, message, key, wire);
    else
        rmc_reply_directly(services, &(rmc_request_t){.sender = message->sender, .id = key}, rc,
                           NULL, 0);
}
