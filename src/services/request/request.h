/* Requests and asks. A reply goes straight to the client, but the replies to an ask of many ranks
 * go up a tree and are merged on their way. */
#ifndef RMC_SERVICES_REQUEST_REQUEST_H
#define RMC_SERVICES_REQUEST_REQUEST_H

#include "services/group.h"
#include "services/services.h"

/* Every node that serves a tag receives on this channel. */
#define RMC_ASKS "rmcast/asks"
#define RMC_ASKS_OPTS                                                                              \
    (&(rmc_channel_opts_t){.struct_size = sizeof(rmc_channel_opts_t), .self_delivery = true})

/* What follows a message's fields is aligned to this. */
#define RMC_REQUEST_ALIGNMENT 8U

/* What `start` of rmc_request_kind takes. */
typedef struct rmc_request_args {
    const rmc_name_t *to; /* NULL: an ask */
    const rmc_group_t *group;
    const uint32_t *ranks;
    size_t rank_count;
    rmc_tag_t tag;
    const void *data;
    size_t size;
} rmc_request_args_t;

extern const rmc_operation_kind_t rmc_request_kind;

/* The lowest bit of a key, which a handler sees as the request's id, is set if the replies are
 * merged. */
static inline bool rmc_key_is_merged(uint64_t key)
{
    return key & 1;
}

static inline size_t rmc_ask_bucket(uint64_t key)
{
    return key / 2 % RMC_ASK_BUCKETS;
}

/* Reads runs of ranks to their end, and returns whether `rank` is among them. */
static inline bool rmc_wire_get_runs_have(rmc_wire_t *wire, uint32_t rank)
{
    bool found = false;

    for (uint64_t count; (count = rmc_wire_get(wire)) > 0;)
        found |= rank - rmc_wire_get(wire) < count;
    return found;
}

/* Enough for a tree of radix 8 over 2^32 ranks. */
#define RMC_ROUTE_HOPS_MAX 14U

typedef struct rmc_hop {
    uint32_t rank;
    uint32_t expected; /* how many replies should pass through it */
} rmc_hop_t;

/* The nodes that merge a reply, in turn. */
typedef struct rmc_route {
    rmc_hop_t hops[RMC_ROUTE_HOPS_MAX];
    uint32_t hop_count;
    rmc_name_t asker;
} rmc_route_t;

/* client.c */

void rmc_request_on_reply(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                          rmc_wire_t *wire);

/* `replies` has a name, a status and a byte string for each. */
void rmc_request_on_replies(rmc_services_t *services, uint64_t key, rmc_wire_t *replies);

/* server.c */

/* The work of rmc_serve and rmc_unserve, once the node is held. */
int rmc_server_add(rmc_services_t *services, rmc_tag_t tag, rmc_request_fn run, void *arg);
int rmc_server_remove(rmc_services_t *services, rmc_tag_t tag);

/* And that of rmc_reply. */
int rmc_server_reply(rmc_services_t *services, const rmc_request_t *request, int status,
                     const void *data, size_t size);

void rmc_server_on_request(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                           rmc_wire_t *wire);
void rmc_server_on_ask(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                       rmc_wire_t *wire);
void rmc_server_fini(rmc_services_t *services);

/* asked.c */

/* Notes a merged ask, whose ranks are in `runs`, before its handler runs. */
int rmc_asked_add(rmc_services_t *services, uint64_t key, const rmc_name_t *asker,
                  uint32_t period_ms, rmc_wire_t runs);

int rmc_reply_directly(rmc_services_t *services, const rmc_request_t *request, int status,
                       const void *data, size_t size);
int rmc_reply_merged(rmc_services_t *services, const rmc_request_t *request, int status,
                     const void *data, size_t size);

void rmc_asked_on_reminder(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                           rmc_wire_t *wire);
void rmc_asked_on_due(rmc_services_t *services, uint64_t now_ns);
void rmc_asked_on_departure(rmc_services_t *services, const rmc_name_t *departed);
void rmc_asked_fini(rmc_services_t *services);

/* merge.c */

/* Takes `count` replies at the first hop of their route, which is this node. */
void rmc_merge_add(rmc_services_t *services, uint64_t key, const rmc_route_t *route, uint64_t count,
                   rmc_bytes_t replies);

void rmc_merge_on_replies(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                          rmc_wire_t *wire);
void rmc_merge_on_due(rmc_services_t *services, uint64_t now_ns);
void rmc_merge_fini(rmc_services_t *services);

#endif
