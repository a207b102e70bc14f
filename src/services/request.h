/* Requests and asks: request.c is the client side, and server.c the server side. */
#ifndef RMC_SERVICES_REQUEST_H
#define RMC_SERVICES_REQUEST_H

#include "services/services.h"

/* Every node that serves a tag receives on this channel. */
#define RMC_ASKS "rmcast/asks"
#define RMC_ASKS_OPTS (&(rmc_channel_opts_t){.version = 1, .self_delivery = true})

/* What follows a message's fields is aligned to this. */
#define RMC_REQUEST_ALIGNMENT 8U

/* What `start` of rmc_request_kind takes. */
typedef struct rmc_request_args {
    const rmc_name_t *to; /* NULL: an ask */
    const uint32_t *ranks;
    size_t rank_count;
    rmc_tag_t tag;
    const void *data;
    size_t size;
} rmc_request_args_t;

extern const rmc_operation_kind_t rmc_request_kind;

void rmc_request_on_reply(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                          rmc_wire_t *wire);

/* The work of rmc_serve, rmc_unserve and rmc_reply, once the node is held. */
int rmc_server_add(rmc_services_t *services, rmc_tag_t tag, rmc_request_fn run, void *arg);
int rmc_server_remove(rmc_services_t *services, rmc_tag_t tag);
int rmc_server_reply(rmc_services_t *services, const rmc_request_t *request, int status,
                     const void *data, size_t size);

void rmc_server_on_request(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                           rmc_wire_t *wire);
void rmc_server_on_ask(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                       rmc_wire_t *wire);
void rmc_server_fini(rmc_services_t *services);

#endif
