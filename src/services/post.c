#include "services/services.h"

#include <stdlib.h>

/* A draft that grew beyond this gives its memory back. */
#define DRAFT_KEPT_BYTES (256 << 10)

/* When to try again after a failure that no event will follow. */
#define RETRY_NS (10 * RMC_SERVICES_MS)

typedef struct rmc_queued {
    struct rmc_queued *next;
    rmc_tag_t tag;
    size_t size;
    uint8_t data[];
} queued_t;

rmc_wire_t *rmc_post_begin(rmc_services_t *services, uint64_t key)
{
    rmc_wire_t *draft = &services->post.draft;

    if (rmc_wire_rest(draft).size > DRAFT_KEPT_BYTES)
        rmc_buffer_fini(&draft->buffer);
    rmc_buffer_clear(&draft->buffer);
    draft->status = 0;
    rmc_wire_put(draft, key);
    return draft;
}

static void dequeue(rmc_outbox_t *outbox)
{
    queued_t *queued = outbox->first;

    outbox->first = queued->next;
    outbox->queued_bytes -= sizeof *queued + queued->size;
    free(queued);
    if (outbox->first == NULL)
        LIST_REMOVE(outbox, in_backlog);
}

static int enqueue(rmc_post_t *post, rmc_outbox_t *outbox, rmc_tag_t tag, rmc_bytes_t bytes)
{
    queued_t *queued = malloc(sizeof *queued + bytes.size);
    if (queued == NULL)
        return RMC_ENOMEM;

    *queued = (queued_t){.tag = tag, .size = bytes.size};
    memcpy(queued->data, bytes.data, bytes.size);
    if (outbox->first == NULL) {
        outbox->first = queued;
        LIST_INSERT_HEAD(&post->backlog, outbox, in_backlog);
    } else {
        outbox->last->next = queued;
    }
    outbox->last = queued;
    outbox->queued_bytes += sizeof *queued + bytes.size;
    return 0;
}

void rmc_outbox_clear(rmc_outbox_t *outbox)
{
    while (outbox->first != NULL)
        dequeue(outbox);
}

int rmc_outbox_open(rmc_services_t *services, rmc_outbox_t *outbox, const char *name,
                    const rmc_channel_opts_t *opts)
{
    if (outbox->channel != NULL)
        return 0;
    return rmc_channel_open(services->node, name, RMC_XMIT | RMC_PRIVATE | RMC_UNHURRIED, opts,
                            &outbox->channel);
}

int rmc_post_on(rmc_services_t *services, rmc_outbox_t *outbox, rmc_tag_t tag, unsigned flags)
{
    const rmc_wire_t *draft = &services->post.draft;
    rmc_bytes_t bytes = rmc_wire_rest(draft);

    if (draft->status != 0)
        return draft->status;
    if (bytes.size > rmc_node_max_message_size(services->node))
        return RMC_EMSGSIZE;
    if ((flags & RMC_POST_BOUNDED) && outbox->queued_bytes > RMC_BACKLOG_MAX)
        return RMC_ELIMIT;
    int rc = outbox->first != NULL ? RMC_EAGAIN
                                   : rmc_send(outbox->channel, tag, bytes.data, bytes.size, 0);
    return rc == RMC_EAGAIN ? enqueue(&services->post, outbox, tag, bytes) : rc;
}

static void flush(rmc_services_t *services, rmc_outbox_t *outbox)
{
    for (const queued_t *queued; (queued = outbox->first) != NULL; dequeue(outbox)) {
        int rc = rmc_send(outbox->channel, queued->tag, queued->data, queued->size, 0);
        if (rc == RMC_ENOMEM || rc == RMC_EDISABLED)
            rmc_services_wake(services, rmc_node_clock_ns(services->node) + RETRY_NS);
        if (rc == RMC_ENOMEM || rc == RMC_EDISABLED || rc == RMC_EAGAIN)
            return;
    }
}

void rmc_post_flush(rmc_services_t *services)
{
    for (rmc_outbox_t *next, *each = LIST_FIRST(&services->post.backlog); each != NULL;
         each = next) {
        next = LIST_NEXT(each, in_backlog);
        flush(services, each);
    }
}

static size_t bucket_of(const rmc_name_t *name)
{
    return (name->rank != RMC_RANK_NONE ? name->rank : rmc_identity(name)) % RMC_SEED_BUCKETS;
}

static rmc_contact_t *find(rmc_post_t *post, const rmc_name_t *name)
{
    rmc_contact_t *contact;

    LIST_FOREACH (contact, &post->contacts[bucket_of(name)], in_bucket) {
        if (rmc_pattern_matches(name, &contact->name) || rmc_pattern_matches(&contact->name, name))
            break;
    }
    return contact;
}

rmc_contact_t *rmc_post_contact(rmc_services_t *services, const rmc_name_t *name)
{
    rmc_contact_t *contact = find(&services->post, name);
    if (contact != NULL || (contact = calloc(1, sizeof *contact)) == NULL)
        return contact;

    if (rmc_node_lookup(services->node, name, &contact->name) != 0)
        contact->name = *name;
    LIST_INSERT_HEAD(&services->post.contacts[bucket_of(name)], contact, in_bucket);
    return contact;
}

static void destroy(rmc_contact_t *contact)
{
    rmc_outbox_clear(&contact->outbox);
    LIST_REMOVE(contact, in_bucket);
    free(contact);
}

static void forget(rmc_contact_t *contact)
{
    if (contact->outbox.channel != NULL)
        rmc_channel_close(contact->outbox.channel, 0);
    destroy(contact);
}

int rmc_post_to(rmc_services_t *services, const rmc_name_t *to, rmc_tag_t tag, unsigned flags)
{
    int rc = RMC_EPEER;

    /* A rank's contact may be a predecessor whose departure is yet to be announced. */
    for (int attempt = 0; attempt < 2 && rc == RMC_EPEER; attempt++) {
        rmc_contact_t *contact = rmc_post_contact(services, to);
        if (contact == NULL)
            return RMC_ENOMEM;
        rmc_outbox_t *outbox = &contact->outbox;
        contact->listens |= flags & RMC_POST_ANSWER;
        rc = outbox->channel != NULL
                 ? 0
                 : rmc_channel_open_lane(services->node, &contact->name, &outbox->channel);
        if (rc == 0)
            rc = rmc_post_on(services, outbox, tag, flags);
        if (rc == RMC_EPEER || (outbox->channel == NULL && contact->first_ask_seq == 0))
            forget(contact);
    }
    return rc;
}

void rmc_post_on_event(rmc_services_t *services, const rmc_event_t *event)
{
    rmc_contact_t *contact;
    rmc_outbox_t *outbox;

    /* A closing node frees the remaining lanes itself, and reports departures after that. */
    if (rmc_is_departure(event) && !services->closing &&
        (contact = find(&services->post, &event->peer)) != NULL)
        forget(contact);
    if (event->kind != RMC_EVENT_WRITABLE)
        return;
    LIST_FOREACH (outbox, &services->post.backlog, in_backlog) {
        if (outbox->channel == event->channel) {
            flush(services, outbox);
            return;
        }
    }
}

static void each_contact(rmc_post_t *post, void (*act)(rmc_contact_t *contact))
{
    for (size_t i = 0; i < RMC_SEED_BUCKETS; i++) {
        for (rmc_contact_t *next, *each = LIST_FIRST(&post->contacts[i]); each != NULL;
             each = next) {
            next = LIST_NEXT(each, in_bucket);
            act(each);
        }
    }
}

static void forget_unless_listening(rmc_contact_t *contact)
{
    if (!contact->listens)
        forget(contact);
}

void rmc_post_on_close(rmc_services_t *services)
{
    each_contact(&services->post, forget_unless_listening);
}

void rmc_post_fini(rmc_post_t *post)
{
    each_contact(post, destroy);
    rmc_buffer_fini(&post->draft.buffer);
}
