/* The receiver's half of a lease: a stream that comes to this node. The engine maps or rebuilds the
 * sender's log, and the program reads it through the feed. */
#ifndef RMC_ENGINE_RECEIVING_INBOUND_H
#define RMC_ENGINE_RECEIVING_INBOUND_H

#include "channels/stream_reader.h"
#include "core/stream/receiver.h"
#include "engine/backing.h"
#include "engine/receiving/subscription.h"

typedef struct rmc_inbound {
    rmc_cursor_t own_cursor; /* unless mapped */
    rmc_stream_reader_t
        stream_reader; /* the program's; the engine changes it only in rmc_inbound_deliver_news */
    bool attached;     /* to its channel */

    rmc_engine_t *engine;
    rmc_peer_t *peer;        /* NULL while a relay is between two leases */
    struct rmc_relay *relay; /* if it comes down a tree */
    rmc_cursor_t *cursor;
    uint32_t lease;
    uint32_t stream;
    uint64_t counted_seq; /* see rmc_count_consumed */
    bool direct;          /* it is sent to this node alone */
    bool mapped;
    rmc_ring_t ring;      /* without bytes until a rebuilt log's first datagram */
    rmc_ring_t next_ring; /* a mapped log has moved here */
    rmc_list_t in_peer;
    rmc_list_t *news; /* the program's, or that of the engine's own streams */
    rmc_list_t in_news;

    rmc_end_of_stream_t ending;
    uint64_t end_position; /* UINT64_MAX unless the sender said */
    bool rejoin;

    /* Unless mapped. */
    rmc_backing_t *backing;
    rmc_receiver_t receiver;
    rmc_list_t pulls; /* see pull.h */
    uint32_t pull_count;
    uint64_t pulled_end;
    bool receiving;
    uint8_t group;
    bool active; /* it has a share of the receive budget */
    uint32_t arrivals_seen;
    uint64_t bytes_ns; /* when new bytes last came */
    uint64_t acked_released;
    rmc_timer_t ack_timer;
    rmc_timer_t idle_timer;
    rmc_list_t in_acks;

    uint64_t swept_position; /* the feed's, at the last sweep */
    bool warm;
} rmc_inbound_t;

bool rmc_inbound_is_sound(const rmc_peer_t *peer, const rmc_notice_t *offer);

/* One that has yet to be bound, or NULL. */
rmc_inbound_t *rmc_inbound_create(const rmc_subscription_t *subscription, const rmc_name_t *sender,
                                  const rmc_notice_t *offer);

/* Takes the lease in `offer`. A failure changes nothing. */
int rmc_inbound_bind(rmc_inbound_t *inbound, rmc_peer_t *peer, const rmc_notice_t *offer);
void rmc_inbound_unbind(rmc_inbound_t *inbound);

/* Nothing more will come, and nobody knows how much was sent. */
void rmc_inbound_cut_off(rmc_inbound_t *inbound, bool may_resume);

int rmc_inbound_on_offer(rmc_peer_t *peer, const rmc_notice_t *offer);
void rmc_inbound_on_end(rmc_peer_t *peer, const rmc_notice_t *notice);
int rmc_inbound_on_move(rmc_peer_t *peer, const rmc_notice_t *notice);
void rmc_inbound_on_ring(rmc_peer_t *peer, uint32_t lease);
void rmc_inbound_on_departure(rmc_inbound_t *inbound, rmc_departure_t how);
void rmc_inbound_destroy(rmc_inbound_t *inbound);

static inline void rmc_inbound_make_news(rmc_inbound_t *inbound)
{
    rmc_list_append(inbound->news, &inbound->in_news);
}

/* For the program's thread, between rounds. */
void rmc_inbound_deliver_news(rmc_inbound_t *inbound);
void rmc_inbound_on_report(rmc_inbound_t *inbound);
/* Frees what an idle stream holds. Returns whether it still holds anything. */
bool rmc_inbound_sweep(rmc_inbound_t *inbound);

/* Datagrams and acknowledgements, in intake.c. */

int rmc_intake_start(rmc_inbound_t *inbound, const rmc_notice_t *offer);
void rmc_intake_stop(rmc_inbound_t *inbound);

/* These stand before and after a change of the peer's `data_port`. */
void rmc_intake_leave_port(rmc_inbound_t *inbound);
void rmc_intake_enter_port(rmc_inbound_t *inbound);

/* Returns whether it has a ring. */
bool rmc_intake_make_ring(rmc_inbound_t *inbound);

/* For the program's thread, between rounds, and not for a relay: see rmc_receiver_rewind. */
void rmc_intake_rewind(rmc_inbound_t *inbound);

/* The program has consumed more. */
void rmc_intake_on_progress(rmc_inbound_t *inbound);

void rmc_inbound_on_data(rmc_packet_t *packet);

/* Takes a datagram's bytes in. Returns false if they lie beyond the ring. */
bool rmc_intake_take(rmc_inbound_t *inbound, const rmc_arrival_t *arrival);

/* There is room for RMC_ACK_SIZE bytes at least. */
void rmc_inbound_write_ack(rmc_inbound_t *inbound, rmc_codec_t *codec);

#endif
