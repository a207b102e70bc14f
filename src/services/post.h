/* Sending without waiting: what a log has no room for is queued, and follows in order. */
#ifndef RMC_SERVICES_POST_H
#define RMC_SERVICES_POST_H

#include "services/wire.h"

#include <sys/queue.h>

#define RMC_SEED_BUCKETS 64

/* Requests and replies are refused once this much is queued for their destination. */
#define RMC_BACKLOG_MAX (64 << 20)

typedef struct rmc_services rmc_services_t;

/* Starts as zeroes. */
typedef struct rmc_outbox {
    rmc_channel_t *channel;
    struct rmc_queued *first, *last;
    size_t queued_bytes;
    LIST_ENTRY(rmc_outbox) in_backlog; /* while anything is queued */
} rmc_outbox_t;

/* What is known of another node, until it is gone. */
typedef struct rmc_contact {
    rmc_name_t name; /* a bare rank, if it had yet to join */
    rmc_outbox_t outbox;
    bool listens;           /* its services are known to run, so a close may wait for them */
    uint64_t first_ask_seq; /* of the first that was heard, plus 1 */
    LIST_ENTRY(rmc_contact) in_bucket;
} rmc_contact_t;

typedef struct rmc_post {
    rmc_wire_t draft; /* the message being written */
    LIST_HEAD(, rmc_contact) contacts[RMC_SEED_BUCKETS];
    LIST_HEAD(, rmc_outbox) backlog;
} rmc_post_t;

enum {
    RMC_POST_ANSWER = 1,  /* the destination's services have been heard from */
    RMC_POST_BOUNDED = 2, /* RMC_ELIMIT above RMC_BACKLOG_MAX */
};

/* Empties the draft and starts it with `key`. */
rmc_wire_t *rmc_post_begin(rmc_services_t *services, uint64_t key);

/* These send the draft, and leave it as it is. RMC_EPEER: the node is gone. */
int rmc_post_to(rmc_services_t *services, const rmc_name_t *to, rmc_tag_t tag, unsigned flags);
int rmc_post_on(rmc_services_t *services, rmc_outbox_t *outbox, rmc_tag_t tag, unsigned flags);

/* Opens the outbox's private channel, unless it is open. */
int rmc_outbox_open(rmc_services_t *services, rmc_outbox_t *outbox, const char *name,
                    const rmc_channel_opts_t *opts);

/* Drops what is queued, and leaves the channel alone. */
void rmc_outbox_clear(rmc_outbox_t *outbox);

/* Finds the contact, or makes it. NULL without memory. */
rmc_contact_t *rmc_post_contact(rmc_services_t *services, const rmc_name_t *name);

void rmc_post_on_event(rmc_services_t *services, const rmc_event_t *event);

/* Sends what there is room for. */
void rmc_post_flush(rmc_services_t *services);

/* Lets go of the nodes that a close should not wait for. */
void rmc_post_on_close(rmc_services_t *services);
void rmc_post_fini(rmc_post_t *post);

#endif
