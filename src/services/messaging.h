/* Sending without waiting. A message that finds the window full is queued, and sent in order. */
#ifndef RMC_SERVICES_MESSAGING_H
#define RMC_SERVICES_MESSAGING_H

#include "core/base/window_queue.h"
#include "services/wire.h"

#include <sys/queue.h>

#define RMC_SERVICE_PEER_BUCKETS 64

/* Requests and replies are refused once this much is queued for their destination. */
#define RMC_BACKLOG_MAX (64 << 20)

typedef struct rmc_services rmc_services_t;

/* A channel, and the messages that wait for its window. Starts as zeroes. */
typedef struct rmc_send_queue {
    rmc_channel_t *channel;
    rmc_window_queue_t messages;
    size_t queued_bytes;
    bool in_series; /* what the channel was last told */
    /* These two are set while anything is queued. */
    rmc_services_t *services;
    LIST_ENTRY(rmc_send_queue) in_backlog;
} rmc_send_queue_t;

/* What is known of another node, until it is gone. */
typedef struct rmc_service_peer {
    rmc_name_t name; /* a bare rank, if it had yet to join */
    rmc_send_queue_t send_queue;
    bool listens;           /* its services are known to run, so a close may wait for them */
    uint64_t first_ask_seq; /* of the first ask that was received from it, plus 1 */
    LIST_ENTRY(rmc_service_peer) in_bucket;
} rmc_service_peer_t;

typedef struct rmc_messaging {
    rmc_wire_t draft; /* the message being written */
    LIST_HEAD(, rmc_service_peer) peers[RMC_SERVICE_PEER_BUCKETS];
    LIST_HEAD(, rmc_send_queue) backlog;
} rmc_messaging_t;

enum {
    RMC_DRAFT_ANSWER = 1,  /* the destination's services have been heard from */
    RMC_DRAFT_BOUNDED = 2, /* RMC_ELIMIT above RMC_BACKLOG_MAX */
    RMC_DRAFT_SERIES = 4,  /* see rmc_channel_set_series */
};

/* Empties the draft and starts it with `key`. */
rmc_wire_t *rmc_draft_begin(rmc_services_t *services, uint64_t key);

/* These send the draft, and leave it as it is. RMC_EPEER: the node is gone. */
int rmc_draft_send_to(rmc_services_t *services, const rmc_name_t *to, rmc_tag_t tag,
                      unsigned flags);
int rmc_draft_send_on(rmc_services_t *services, rmc_send_queue_t *send_queue, rmc_tag_t tag,
                      unsigned flags);

/* Opens the send queue's private channel with these further flags, unless it is open. */
int rmc_send_queue_open(rmc_services_t *services, rmc_send_queue_t *send_queue, const char *name,
                        unsigned flags, const rmc_channel_opts_t *opts);

static inline bool rmc_send_queue_is_empty(const rmc_send_queue_t *send_queue)
{
    return rmc_window_queue_is_empty(&send_queue->messages);
}

/* Drops what is queued, and leaves the channel alone. */
void rmc_send_queue_clear(rmc_send_queue_t *send_queue);

/* Finds the peer, or makes it. NULL without memory. */
rmc_service_peer_t *rmc_service_peer_get(rmc_services_t *services, const rmc_name_t *name);

void rmc_messaging_on_event(rmc_services_t *services, const rmc_event_t *event);

/* Sends the queued messages that the windows admit. */
void rmc_messaging_flush(rmc_services_t *services);

/* Lets go of the nodes that a close should not wait for. */
void rmc_messaging_on_close(rmc_services_t *services);
void rmc_messaging_fini(rmc_messaging_t *messaging);

#endif
