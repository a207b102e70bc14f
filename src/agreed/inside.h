/* An agreed channel is a handle with no stream of its own. Behind it a replica exchanges memos over
 * private ordinary channels, its carriers: one that reaches everyone, and an inbox for each node.
 * All of it belongs to the program's side. */
#ifndef RMC_AGREED_INSIDE_H
#define RMC_AGREED_INSIDE_H

#include "agreed/agreed.h"
#include "agreed/replica.h"

/* The way to one node's inbox. */
typedef struct rmc_route {
    rmc_list_t in_agreed;
    uint64_t id;
    rmc_channel_t *channel;
    bool open; /* it has had a receiver */
} rmc_route_t;

struct rmc_agreed {
    rmc_delivery_source_t delivery_source; /* first, for rmc_agreed_of */
    rmc_node_t *node;
    rmc_channel_t *channel; /* NULL once it is shut */
    rmc_state_ops_t state;
    uint32_t *expected; /* ranks that have yet to be members */
    size_t expected_count;
    void *reservation;

    rmc_channel_t *everyone;
    rmc_channel_t *inbox;
    rmc_channel_t *probe; /* while seeking: see rmc_roll_call */
    uint64_t probed_company, probed_ns;
    rmc_list_t routes;
    bool must_retry; /* a memo was refused, and no event will say when to try again */
    uint64_t tended_epoch;

    rmc_alarm_t alarm;
    uint64_t alarm_ns;
    bool running;
    bool stuck; /* the next message waits for a receive */
    bool owes_writable;
    bool sends_wait; /* for room */
    uint64_t awaited_seq;
    uint64_t leave_by_ns; /* while it is closing: when it stops waiting for the others */
    bool said_farewell;

    /* These events must not be lost, so they need no memory. */
    bool told_blocked;
    uint32_t told_receivers;
    bool has_view;
    rmc_view_t view;
    uint32_t senders; /* in that view */

    rmc_replica_t replica;
};

void rmc_agreed_destroy(rmc_agreed_t *agreed);

/* carrier.c */

int rmc_carriers_open(rmc_agreed_t *agreed);
void rmc_carriers_close(rmc_agreed_t *agreed);
/* `probe` stays NULL if that fails. */
void rmc_carriers_open_probe(rmc_agreed_t *agreed);
void rmc_carriers_close_probe(rmc_agreed_t *agreed);
bool rmc_carriers_send(rmc_replica_t *replica, uint64_t to, const uint8_t *memo, size_t size);
void rmc_carriers_on_event(rmc_delivery_source_t *delivery_source, const rmc_event_t *event);
/* Tells the replica what it needs to know of the job, and tidies up after its changes. */
void rmc_carriers_tend(rmc_agreed_t *agreed);

/* roll.c */

/* Tells a replica that seeks to join whether it may found the channel. */
void rmc_roll_call(rmc_agreed_t *agreed);

/* pump.c */

void rmc_agreed_wake(rmc_agreed_t *agreed);
void rmc_agreed_set_alarm(rmc_agreed_t *agreed, uint64_t at_ns);
void rmc_agreed_on_alarm(rmc_alarm_t *alarm);
void rmc_agreed_run(rmc_delivery_source_t *delivery_source);
void rmc_agreed_tell(rmc_replica_t *replica, const rmc_event_t *event);
void rmc_agreed_update_ledger(rmc_agreed_t *agreed);

#endif
