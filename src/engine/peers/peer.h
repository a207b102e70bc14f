/* Another node, or this one seen through its local transport, from first contact until the program
 * has been told that it is gone. */
#ifndef RMC_ENGINE_PEERS_PEER_H
#define RMC_ENGINE_PEERS_PEER_H

#include "core/group/link.h"
#include "engine/engine.h"
#include "engine/peers/data_path.h"
#include "engine/tree/edge.h"

typedef enum rmc_peer_state {
    RMC_PEER_CONNECTING,
    RMC_PEER_LINKED,
    RMC_PEER_DEPARTED,
} rmc_peer_state_t;

typedef enum rmc_departure {
    RMC_DEPARTURE_LEFT,
    RMC_DEPARTURE_DIED,
    /* After these two it may still be running, reading mapped logs, and may come back. */
    RMC_DEPARTURE_SILENT,
    RMC_DEPARTURE_RESET,
    RMC_DEPARTURE_IDLE, /* it stays a member, and only the link goes */
} rmc_departure_t;

typedef struct rmc_peer {
    rmc_engine_t *engine;
    rmc_port_t *port;
    rmc_list_t in_engine;
    rmc_peer_state_t state;
    rmc_name_t name;
    uint64_t id;
    rmc_address_t address;
    rmc_port_t *data_port; /* for its streams; `port`, unless both nodes have a better one */
    rmc_address_t data_address;
    rmc_data_path_t data_path;
    rmc_opener_t opener;
    rmc_address_t network_address; /* differs from `address` for a peer on this host */
    uint32_t mtu;
    uint32_t offered_mtu;   /* the lesser of the two nodes' own */
    uint64_t black_hole_ns; /* when large packets were last found to vanish; 0: never */
    rmc_timer_t timer;
    bool observer; /* the program hears nothing of it, and no channel waits for it */

    /* The link. */
    uint64_t token;
    uint64_t their_token;
    uint32_t own_generation; /* the one by which it knows this node */
    rmc_link_t link;
    rmc_list_t in_talking;
    uint32_t sync_number; /* it must confirm the notices before this one */
    bool greeted;
    bool owed_greeting;
    bool relinked;        /* an earlier link with it was reset */
    bool returned;        /* it had departed, and may have read some of our streams before */
    bool broken;          /* a notice could not be queued or made no sense */
    rmc_departure_t fate; /* once broken */
    bool clogged;         /* the transport did not take the last packet */
    bool must_ask;
    bool must_echo;
    /* Its stamp less this node's when it came, so that the echo leaves out the wait here. */
    uint32_t echo;
    uint64_t hello_ns;
    unsigned tries;
    unsigned claims; /* its hellos that claimed this node's rank */

    /* Liveness. */
    uint64_t heard_ns;
    uint64_t sent_ns;
    bool unreachable;
    uint64_t doubted_ns; /* 0, or since when it has had to prove that it lives */
    uint64_t claimed_ns; /* when another node last claimed its rank */
    uint64_t verdict_ns;
    rmc_departure_t verdict;
    uint64_t multicast_heard_ns; /* its multicast, here; 0: never */
    bool was_multicast_to;       /* as the program was last told */
    bool hears_multicast;        /* ours, there */

    /* In a large job. */
    bool rostered; /* both nodes keep a roster, so this link is not what makes it a member */
    struct rmc_entry *entry;
    uint32_t berth;
    uint64_t place;
    rmc_edge_t edge;
    unsigned idle_heartbeats;
    bool parting;      /* this node has offered to close the link, and must not start to use it */
    bool kept_by_peer; /* which declined, and will offer when it is done */

    /* What it wants from this node. */
    rmc_map_t interests;
    rmc_map_t interests_by_name;
    rmc_map_t interests_by_number;
    rmc_list_t readers;
    rmc_map_t readers_by_lease;
    rmc_map_t readers_by_stream;
    uint32_t next_lease;
    uint32_t next_mapped_lease; /* none below this is free */

    /* What it sends. */
    rmc_list_t inbounds;
    rmc_map_t inbounds_by_lease;
    rmc_map_t inbounds_by_stream; /* those that take datagrams */
    struct rmc_courier *courier;  /* for one-sided traffic, once there is any */
    rmc_list_t acks;              /* inbounds with something to acknowledge */

    /* Snapshots. */
    rmc_counters_t counters;
    struct rmc_snapshot_request *request; /* ours, which it has yet to answer */
    bool answered;
    uint32_t answer_end; /* the notices before this one held our last answer */

    rmc_queued_event_t *arrival; /* NULL once raised */
    rmc_queued_event_t *farewell;
} rmc_peer_t;

/* Counts something for a channel and for a peer. */
#define RMC_COUNT_BOTH(channel, peer, field, amount)                                               \
    ((channel)->counters.field += (amount), (peer)->counters.field += (amount))

/* A packet being read. */
typedef struct rmc_packet {
    rmc_port_t *port;
    const rmc_envelope_t *envelope;
    rmc_prefix_t prefix;
    rmc_peer_t *peer; /* its source, if known */
    rmc_codec_t codec;
    /* Unless sealed: how many more of its size follow it directly, and how many of those were taken
     * along with it. */
    size_t followers, followers_taken;
} rmc_packet_t;

/* A connecting peer, or NULL if there is no room for one. */
rmc_peer_t *rmc_peer_create(rmc_port_t *port, const rmc_name_t *name, const rmc_address_t *address);

/* The handshake is done: tells the program, and greets the peer. */
void rmc_peer_link(rmc_peer_t *peer);

/* Ends the link and every lease. The peer may be freed on return. */
void rmc_peer_drop(rmc_peer_t *peer, rmc_departure_t how);

/* Tells the program of the arrivals and departures of the peer's rank that are due. A departed peer
 * is due, and freed, once it has no streams left and its predecessors have gone. */
void rmc_peer_announce(rmc_peer_t *peer);
void rmc_peer_destroy(rmc_peer_t *peer);

/* The linked peer that `pattern` stands for, or NULL. */
rmc_peer_t *rmc_peer_find(const rmc_engine_t *engine, const rmc_name_t *pattern);

/* The same, or a peer on its way to that if the node is a member of a large job. */
rmc_peer_t *rmc_peer_reach(rmc_engine_t *engine, const rmc_name_t *pattern);

/* Queues a notice. If that fails the link is reset, so both sides hear of it. */
void rmc_peer_tell(rmc_peer_t *peer, rmc_notice_t *notice);

/* The same for one that goes to many. `frame` is NULL if there was no memory for it. */
void rmc_peer_queue(rmc_peer_t *peer, rmc_frame_t *frame);

/* Resets the link at the next run. */
void rmc_peer_break(rmc_peer_t *peer);

/* Drops the peer at the next run. */
void rmc_peer_condemn(rmc_peer_t *peer, rmc_departure_t how);

/* Sets the kind and the text of the event for a departure. */
void rmc_departure_describe(rmc_departure_t how, rmc_event_t *event);

void rmc_peer_update_mtu(rmc_peer_t *peer);

/* Makes a peer that shares memory, and is on `side` of the lease, look at it. */
void rmc_peer_ring(rmc_peer_t *peer, rmc_side_t side, uint32_t lease);

/* Sends it a control packet at the next run. */
static inline void rmc_peer_talk(rmc_peer_t *peer)
{
    rmc_list_append(&peer->engine->talking, &peer->in_talking);
}

static inline bool rmc_peer_is_self(const rmc_peer_t *peer)
{
    return peer->id == peer->engine->id;
}

/* Whether it claims this node's rank. */
static inline bool rmc_peer_is_rival(const rmc_peer_t *peer)
{
    return peer->name.rank != RMC_RANK_NONE && peer->name.rank == peer->engine->name.rank &&
           !rmc_peer_is_self(peer);
}

static inline rmc_lane_t rmc_peer_lane(const rmc_peer_t *peer, rmc_lane_t usual)
{
    bool elsewhere = usual == RMC_LANE_DATA && peer->data_port != peer->port;
    return peer->unreachable && !elsewhere ? RMC_LANE_SEARCH : usual;
}

#endif
