#include "services/services.h"

#include <stdlib.h>

/* A draft that grew beyond this gives its memory back. */
#define DRAFT_KEPT_BYTES (256 << 10)

/* A copy of a message that waits for its channel's window. */
typedef struct queued {
    rmc_list_t in_queue;
    rmc_tag_t tag;
    size_t size;
    uint8_t data[];
} queued_t;

rmc_wire_t *rmc_draft_begin(rmc_services_t *services, uint64_t key)
{
    rmc_wire_t *draft = &services->messaging.draft;

    if (rmc_wire_rest(draft).size > DRAFT_KEPT_BYTES)
        rmc_buffer_fini(&draft->buffer);
    rmc_buffer_clear(&draft->buffer);
    draft->status = 0;
    rmc_wire_put(draft, key);
    return draft;
}

static int enqueue(rmc_services_t *services, rmc_send_queue_t *send_queue, rmc_tag_t tag,
                   rmc_bytes_t bytes)
{
    queued_t *queued = malloc(sizeof *queued + bytes.size);
    if (queued == NULL)
        return RMC_ENOMEM;

    *queued = (queued_t){.tag = tag, .size = bytes.size};
    memcpy(queued->data, bytes.data, bytes.size);
    if (rmc_send_queue_is_empty(send_queue))
        LIST_INSERT_HEAD(&services->messaging.backlog, send_queue, in_backlog);
    rmc_window_queue_push(&send_queue->messages, &queued->in_queue);
    send_queue->queued_bytes += sizeof *queued + bytes.size;
    send_queue->services = services;
    return 0;
}

/* A message that can never be sent is dropped. */
static rmc_entry_progress_t write_queued(rmc_list_t *entry, void *arg)
{
    const queued_t *queued = RMC_OWNER(entry, queued_t, in_queue);
    const rmc_send_queue_t *send_queue = arg;
    rmc_services_t *services = send_queue->services;

    int rc = rmc_send(send_queue->channel, queued->tag, queued->data, queued->size, 0);
    bool must_retry = rc == RMC_ENOMEM || rc == RMC_EDISABLED;
    if (must_retry)
        rmc_services_wake(services, rmc_node_clock_ns(services->node) + RMC_SEND_QUEUE_RETRY_NS);
    return must_retry || rc == RMC_EAGAIN ? RMC_ENTRY_BLOCKED : RMC_ENTRY_DONE;
}

static void release_queued(rmc_list_t *entry, void *arg)
{
    queued_t *queued = RMC_OWNER(entry, queued_t, in_queue);
    rmc_send_queue_t *send_queue = arg;

    send_queue->queued_bytes -= sizeof *queued + queued->size;
    free(queued);
    if (rmc_send_queue_is_empty(send_queue))
        LIST_REMOVE(send_queue, in_backlog);
}

static void flush(rmc_send_queue_t *send_queue)
{
    rmc_window_queue_flush(&send_queue->messages, write_queued, release_queued, send_queue);
}

void rmc_send_queue_clear(rmc_send_queue_t *send_queue)
{
    rmc_window_queue_clear(&send_queue->messages, release_queued, send_queue);
}

int rmc_send_queue_open(rmc_services_t *services, rmc_send_queue_t *send_queue, const char *name,
                        unsigned flags, const rmc_channel_opts_t *opts)
{
    if (send_queue->channel != NULL)
        return 0;
    return rmc_channel_open(services->node, name, RMC_XMIT | RMC_PRIVATE | RMC_UNHURRIED | flags,
                            opts, &send_queue->channel);
}

int rmc_draft_send_on(rmc_services_t *services, rmc_send_queue_t *send_queue, rmc_tag_t tag,
                      unsigned flags)
{
    const rmc_wire_t *draft = &services->messaging.draft;
    rmc_bytes_t bytes = rmc_wire_rest(draft);

    if (draft->status != 0)
        return draft->status;
    if (bytes.size > rmc_node_max_message_size(services->node))
        return RMC_EMSGSIZE;
    if ((flags & RMC_DRAFT_BOUNDED) && send_queue->queued_bytes > RMC_BACKLOG_MAX)
        return RMC_ELIMIT;
    bool in_series = flags & RMC_DRAFT_SERIES;
    if (in_series != send_queue->in_series &&
        rmc_channel_set_series(send_queue->channel, in_series) == 0)
        send_queue->in_series = in_series;
    int rc = rmc_send_queue_is_empty(send_queue)
                 ? rmc_send(send_queue->channel, tag, bytes.data, bytes.size, 0)
                 : RMC_EAGAIN;
    return rc == RMC_EAGAIN ? enqueue(services, send_queue, tag, bytes) : rc;
}

void rmc_messaging_flush(rmc_services_t *services)
{
    for (rmc_send_queue_t *next, *each = LIST_FIRST(&services->messaging.backlog); each != NULL;
         each = next) {
        next = LIST_NEXT(each, in_backlog);
        flush(each);
    }
}

static size_t bucket_of(const rmc_name_t *name)
{
    return (name->rank != RMC_RANK_NONE ? name->rank : rmc_identity(name)) %
           RMC_SERVICE_PEER_BUCKETS;
}

static rmc_service_peer_t *find(rmc_messaging_t *messaging, const rmc_name_t *name)
{
    rmc_service_peer_t *peer;

    LIST_FOREACH (peer, &messaging->peers[bucket_of(name)], in_bucket) {
        if (rmc_pattern_matches(name, &peer->name) || rmc_pattern_matches(&peer->name, name))
            break;
    }
    return peer;
}

rmc_service_peer_t *rmc_service_peer_get(rmc_services_t *services, const rmc_name_t *name)
{
    rmc_service_peer_t *peer = find(&services->messaging, name);
    if (peer != NULL || (peer = calloc(1, sizeof *peer)) == NULL)
        return peer;

    if (rmc_node_lookup(services->node, name, &peer->name) != 0)
        peer->name = *name;
    LIST_INSERT_HEAD(&services->messaging.peers[bucket_of(name)], peer, in_bucket);
    return peer;
}

static void destroy(rmc_service_peer_t *peer)
{
    rmc_send_queue_clear(&peer->send_queue);
    LIST_REMOVE(peer, in_bucket);
    free(peer);
}

static void forget(rmc_service_peer_t *peer)
{
    if (peer->send_queue.channel != NULL)
        rmc_channel_close(peer->send_queue.channel, 0);
    destroy(peer);
}

int rmc_draft_send_to(rmc_services_t *services, const rmc_name_t *to, rmc_tag_t tag, unsigned flags)
{
    int rc = RMC_EPEER;

    /* The peer known for a rank may be an earlier incarnation, not yet reported as gone. */
    for (int attempt = 0; attempt < 2 && rc == RMC_EPEER; attempt++) {
        rmc_service_peer_t *peer = rmc_service_peer_get(services, to);
        if (peer == NULL)
            return RMC_ENOMEM;
        rmc_send_queue_t *send_queue = &peer->send_queue;
        peer->listens |= flags & RMC_DRAFT_ANSWER;
        rc = send_queue->channel != NULL
                 ? 0
                 : rmc_channel_open_lane(services->node, &peer->name, &send_queue->channel);
        if (rc == 0)
            rc = rmc_draft_send_on(services, send_queue, tag, flags);
        if (rc == RMC_EPEER || (send_queue->channel == NULL && peer->first_ask_seq == 0))
            forget(peer);
    }
    return rc;
}

void rmc_messaging_on_event(rmc_services_t *services, const rmc_event_t *event)
{
    rmc_service_peer_t *peer;
    rmc_send_queue_t *send_queue;

    /* A closing node frees the remaining lanes itself, and reports departures after that. */
    if (rmc_is_departure(event) && !services->closing &&
        (peer = find(&services->messaging, &event->peer)) != NULL)
        forget(peer);
    if (event->kind != RMC_EVENT_WRITABLE)
        return;
    LIST_FOREACH (send_queue, &services->messaging.backlog, in_backlog) {
        if (send_queue->channel == event->channel) {
            flush(send_queue);
            return;
        }
    }
}

static void each_peer(rmc_messaging_t *messaging, void (*act)(rmc_service_peer_t *peer))
{
    for (size_t i = 0; i < RMC_SERVICE_PEER_BUCKETS; i++) {
        for (rmc_service_peer_t *next, *each = LIST_FIRST(&messaging->peers[i]); each != NULL;
             each = next) {
            next = LIST_NEXT(each, in_bucket);
            act(each);
        }
    }
}

static void forget_unless_listening(rmc_service_peer_t *peer)
{
    if (!peer->listens)
        forget(peer);
}

void rmc_messaging_on_close(rmc_services_t *services)
{
    each_peer(&services->messaging, forget_unless_listening);
}

void rmc_messaging_fini(rmc_messaging_t *messaging)
{
    each_peer(messaging, destroy);
    rmc_buffer_fini(&messaging->draft.buffer);
}
