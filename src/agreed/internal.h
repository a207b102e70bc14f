/* What joins a replica to its channel and its node. */
#ifndef RMC_AGREED_INTERNAL_H
#define RMC_AGREED_INTERNAL_H

#include "agreed/agreed.h"
#include "agreed/replica.h"
#include "agreed/timing.h"
#include "channels/dispatch.h"

/* transport.c: the private plain channels that carry the protocol messages. */
typedef struct rmc_agreed_transport {
    rmc_channel_t *broadcast; /* to and from every replica; NULL once they are all closed */
    rmc_channel_t *inbox;     /* from any replica to this one */
    rmc_list_t routes;        /* to the inboxes of others */
    uint64_t updated_epoch;   /* for which rmc_agreed_transport_update has run; 0: it is due */

    /* While joining: a channel that is ready once every peer has answered its subscription. */
    rmc_channel_t *probe;
    uint64_t probe_fingerprint, probe_ns; /* the census and the time at which it was opened */
} rmc_agreed_transport_t;

typedef enum rmc_agreed_window {
    RMC_AGREED_WINDOW_OPEN,
    RMC_AGREED_WINDOW_AWAITED, /* a send is waiting for room */
    RMC_AGREED_WINDOW_REFUSED, /* a send has given up, so RMC_EVENT_WRITABLE is owed */
} rmc_agreed_window_t;

/* channel.c: the program's sends. */
typedef struct rmc_agreed_sending {
    rmc_agreed_window_t window;
    uint64_t awaited_seq;
    uint32_t *expected; /* ranks that must become members before anything is submitted */
    size_t expected_count;
    void *reservation;
} rmc_agreed_sending_t;

typedef enum rmc_agreed_close_phase {
    RMC_AGREED_OPEN,
    RMC_AGREED_LEAVING,      /* it waits for a view without this node */
    RMC_AGREED_SAID_GOODBYE, /* it waits for the peers to confirm the goodbye */
} rmc_agreed_close_phase_t;

/* events.c: what the program has been told. Events that must not be lost are derived from the
 * difference between this and the replica, which needs no memory. */
typedef struct rmc_agreed_reported {
    bool quorum_lost;
    uint32_t receivers;
    bool has_view;
    rmc_view_t view;
    uint32_t senders; /* in that view */
} rmc_agreed_reported_t;

struct rmc_agreed {
    rmc_delivery_source_t delivery_source; /* first, for rmc_agreed_of */
    const rmc_agreed_node_ops_t *ops;
    rmc_node_t *node;
    rmc_dispatcher_t *dispatcher;
    rmc_channel_t *channel; /* NULL once it is shut */
    rmc_state_ops_t state_ops;

    rmc_agreed_transport_t transport;
    rmc_agreed_sending_t sending;
    rmc_agreed_reported_t reported;
    rmc_agreed_close_phase_t close_phase;
    uint64_t close_deadline_ns; /* of that phase */

    /* run.c */
    rmc_alarm_t alarm;
    uint64_t alarm_ns;
    bool running;
    bool awaits_receive; /* the next message cannot be delivered until the program posts one */
    bool must_retry;     /* something has failed, and no event will say when to try again */

    rmc_replica_t replica;
};

/* Has rmc_agreed_run called in the dispatcher's next round. */
static inline void rmc_agreed_schedule(rmc_agreed_t *agreed)
{
    rmc_list_append(&agreed->dispatcher->due_sources, &agreed->delivery_source.in_due);
}

/* Any callback may close the channel, or disable the node. */
static inline bool rmc_agreed_may_call_back(const rmc_agreed_t *agreed)
{
    return agreed->channel != NULL && !rmc_dispatch_is_disabled(agreed->dispatcher);
}

/* transport.c */

int rmc_agreed_transport_open(rmc_agreed_t *agreed);
void rmc_agreed_transport_close(rmc_agreed_t *agreed);
bool rmc_agreed_transport_send(rmc_replica_t *replica, uint64_t to, const uint8_t *msg,
                               size_t size);
void rmc_agreed_transport_on_event(rmc_delivery_source_t *source, const rmc_event_t *event);
/* Whether the peers have confirmed every broadcast. */
bool rmc_agreed_transport_is_drained(rmc_agreed_t *agreed);
/* Tells the replica about the job, and adapts the transport channels to its view. */
void rmc_agreed_transport_update(rmc_agreed_t *agreed);

/* events.c. The functions that raise an event run callbacks. */

void rmc_agreed_queue_event(rmc_replica_t *replica, const rmc_event_t *event);
void rmc_agreed_queue_trace(rmc_replica_t *replica, const rmc_name_t *subject, const char *text);
void rmc_agreed_update_completions(rmc_agreed_t *agreed);
/* QUORUM, LOSS and RECEIVERS. Returns whether all were raised, so that a delivery may follow. */
bool rmc_agreed_raise_changes(rmc_agreed_t *agreed);
void rmc_agreed_raise_writable(rmc_agreed_t *agreed);
void rmc_agreed_raise_view(rmc_agreed_t *agreed);

/* run.c */

void rmc_agreed_set_alarm(rmc_agreed_t *agreed, uint64_t at_ns);
void rmc_agreed_on_alarm(rmc_alarm_t *alarm);
void rmc_agreed_run(rmc_delivery_source_t *source);
/* Frees a channel that is shut. If its run is under way, that frees it at the end instead. */
void rmc_agreed_release(rmc_agreed_t *agreed);

#endif
