/* Merging the replies to an ask on their way to the asker. A batch of replies carries the rest of
 * its route, so a node that merges needs to know nothing of the ask. It holds replies until it has
 * as many as the route expects, or for a moment at most, and keeps none once it has sent them. */
#include "services/request/request.h"

#include <stdlib.h>

typedef struct rmc_batch {
    uint64_t key;
    rmc_route_t route; /* its first hop is this node */
    uint64_t seen;     /* replies, those that have been sent on included */
    uint64_t held;
    rmc_wire_t replies;
    uint64_t due_ns; /* to send what it holds, or else to be forgotten */
    LIST_ENTRY(rmc_batch) in_bucket;
    LIST_ENTRY(rmc_batch) in_services;
} batch_t;

/* Sends to the hop, or to the asker if that is the end of the route. */
static int send_to_hop(rmc_services_t *services, const batch_t *batch, uint32_t hop)
{
    const rmc_route_t *route = &batch->route;
    rmc_bytes_t replies = rmc_wire_rest(&batch->replies);
    rmc_name_t to =
        hop < route->hop_count ? (rmc_name_t){.rank = route->hops[hop].rank} : route->asker;

    int rc = rmc_node_lookup(services->node, &to, &to);
    if (rc != 0)
        return rc;
    rmc_wire_t *draft = rmc_draft_begin(services, batch->key);
    rmc_wire_put(draft, batch->held);
    rmc_wire_put(draft, route->hop_count - hop);
    for (uint32_t i = hop; i < route->hop_count; i++) {
        rmc_wire_put(draft, route->hops[i].rank);
        rmc_wire_put(draft, route->hops[i].expected);
    }
    rmc_wire_put_name(draft, &route->asker);
    rmc_wire_put_rest(draft, replies.data, replies.size);
    return rmc_draft_send_to(services, &to, RMC_WIRE_REPLIES, RMC_DRAFT_BOUNDED);
}

/* Replies that cannot be sent on are dropped, since their servers send them again. */
static void flush(rmc_services_t *services, batch_t *batch)
{
    for (uint32_t hop = 1; batch->held > 0 && hop <= batch->route.hop_count; hop++) {
        if (batch->replies.status != 0 || send_to_hop(services, batch, hop) == 0)
            break;
    }
    rmc_buffer_fini(&batch->replies.buffer);
    batch->replies.status = 0;
    batch->held = 0;
    batch->due_ns = rmc_node_clock_ns(services->node) + RMC_MERGE_MEMORY_NS;
}

static void destroy(batch_t *batch)
{
    LIST_REMOVE(batch, in_bucket);
    LIST_REMOVE(batch, in_services);
    rmc_buffer_fini(&batch->replies.buffer);
    free(batch);
}

static bool is_same_route(const rmc_route_t *a, const rmc_route_t *b)
{
    return rmc_identity(&a->asker) == rmc_identity(&b->asker) && a->hop_count == b->hop_count &&
           memcmp(a->hops, b->hops, a->hop_count * sizeof *a->hops) == 0;
}

static batch_t *get(rmc_services_t *services, uint64_t key, const rmc_route_t *route)
{
    batch_t *batch;

    LIST_FOREACH (batch, &services->batch_buckets[rmc_ask_bucket(key)], in_bucket) {
        if (batch->key == key && is_same_route(&batch->route, route))
            return batch;
    }
    if ((batch = malloc(sizeof *batch)) == NULL)
        return NULL;
    *batch = (batch_t){.key = key, .route = *route};
    LIST_INSERT_HEAD(&services->batch_buckets[rmc_ask_bucket(key)], batch, in_bucket);
    LIST_INSERT_HEAD(&services->batches, batch, in_services);
    return batch;
}

void rmc_merge_add(rmc_services_t *services, uint64_t key, const rmc_route_t *route, uint64_t count,
                   rmc_bytes_t replies)
{
    batch_t *batch = get(services, key, route);
    if (batch == NULL)
        return;

    if (rmc_wire_rest(&batch->replies).size + replies.size > rmc_services_frame_size(services))
        flush(services, batch);
    if (batch->held == 0)
        batch->due_ns = rmc_node_clock_ns(services->node) + RMC_MERGE_HOLD_NS;
    rmc_wire_put_rest(&batch->replies, replies.data, replies.size);
    batch->held += count;
    batch->seen += count;
    if (batch->seen < route->hops[0].expected && !services->closing) {
        rmc_services_wake(services, batch->due_ns);
        return;
    }
    flush(services, batch);
    destroy(batch);
}

void rmc_merge_on_replies(rmc_services_t *services, const rmc_message_t *message, uint64_t key,
                          rmc_wire_t *wire)
{
    uint64_t count = rmc_wire_get(wire);
    uint64_t hop_count = rmc_wire_get(wire);
    rmc_route_t route = {.hop_count = 0};

    (void)message;
    if (hop_count > RMC_ROUTE_HOPS_MAX)
        return;
    for (; route.hop_count < hop_count; route.hop_count++) {
        route.hops[route.hop_count].rank = (uint32_t)rmc_wire_get(wire);
        route.hops[route.hop_count].expected = (uint32_t)rmc_wire_get(wire);
    }
    route.asker = rmc_wire_get_name(wire, services->self.job);
    if (wire->status != 0)
        return;
    if (hop_count > 0)
        rmc_merge_add(services, key, &route, count, rmc_wire_rest(wire));
    else
        rmc_request_on_replies(services, key, wire);
}

void rmc_merge_on_due(rmc_services_t *services, uint64_t now_ns)
{
    for (batch_t *next, *each = LIST_FIRST(&services->batches); each != NULL; each = next) {
        next = LIST_NEXT(each, in_services);
        if (each->due_ns <= now_ns && each->held == 0) {
            destroy(each);
            continue;
        }
        if (each->due_ns <= now_ns)
            flush(services, each);
        rmc_services_wake(services, each->due_ns);
    }
}

void rmc_merge_fini(rmc_services_t *services)
{
    for (batch_t *next, *each = LIST_FIRST(&services->batches); each != NULL; each = next) {
        next = LIST_NEXT(each, in_services);
        destroy(each);
    }
}
