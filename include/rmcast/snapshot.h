/* Snapshots: the counters of a node, its channels, its peers and its streams, at one moment.
 *
 * Any member can ask any other for its snapshot. The answer comes from the library, so a program
 * that is busy or stuck still gives one. Counts begin when the node was created, the channel opened
 * or the peer met. The structs gain fields at their ends, so reach them only by pointer. */
#ifndef RMCAST_SNAPSHOT_H
#define RMCAST_SNAPSHOT_H

#include <rmcast/error.h>
#include <rmcast/name.h>
#include <rmcast/node.h>
#include <rmcast/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a channel and a peer both count. Shared memory has no datagrams, and loses nothing. */
typedef struct rmc_counters {
    uint64_t messages_delivered; /* confirmed by a receiver; each receiver counts */
    uint64_t messages_received;  /* consumed by this node */
    uint64_t datagrams_sent;     /* first transmissions */
    uint64_t repairs_sent;       /* datagrams sent again */
    uint64_t duplicates;         /* datagrams that brought nothing new */
    uint64_t naks_sent;          /* requests for a repair */
    uint64_t stalls;             /* times that a receiver held this node up for stall_after */
    uint64_t evictions;          /* times that this node went on without a receiver */
} rmc_counters_t;

/* An open channel. All direct messages count under the name "DIRECT", and those of extensions under
 * "LANE". */
typedef struct rmc_channel_stats {
    const char *name;
    bool sends;
    bool receives;
    bool stalled; /* a receiver has held it up for stall_after, and still does */
    /* The receiver that is furthest behind; its `job` is NULL if none is. An expected rank that has
     * yet to join has an all-zero incarnation. */
    rmc_name_t laggard;
    uint64_t lag_messages;  /* that the laggard has yet to confirm */
    uint64_t lag_bytes;     /* of the log, which it has yet to release */
    uint64_t transit_bytes; /* of those, the ones that have yet to reach its host */
    uint64_t log_bytes;     /* the most that it can be behind */
    uint64_t receivers;
    uint64_t senders;
    uint64_t messages_sent;
    uint64_t bytes_sent;       /* into the log: payloads, padded to 8, and 8 more for each */
    uint64_t waited_ns;        /* for receivers, with a full log or in a drain */
    uint64_t messages_lost;    /* that loss events named; an open-ended range counts as one */
    uint64_t lookback_dropped; /* messages that nobody asked for in time */
    __extension__ union {
        rmc_counters_t counters;
        uint64_t counters_room[16]; /* keeps later fields in place as `counters` grows */
    };
} rmc_channel_stats_t;

/* Another node that is linked to this one. */
typedef struct rmc_peer_stats {
    rmc_name_t name;
    const char *transport; /* that carries its data: "shm", "udp" or "fabric" */
    const char *address;   /* its IP address; empty on this host */
    bool reachable;
    bool observer;
    bool multicast_out;     /* this node's multicast reaches it */
    bool multicast_in;      /* and the reverse */
    uint64_t round_trip_ns; /* smoothed */
    uint64_t mtu_bytes;     /* the most that a packet to it holds */
    uint64_t lag_bytes;     /* on the channel where it is furthest behind */
    __extension__ union {
        rmc_counters_t counters;
        uint64_t counters_room[16]; /* keeps later fields in place as `counters` grows */
    };
    uint64_t control_packets_sent; /* held against its count of those received, they show loss */
    uint64_t control_packets_received;
    /* How many of its addresses have answered at their data port. Each rmc_snapshot_request to it
     * tests them all. */
    uint64_t addresses_answering;
    uint64_t host_entry; /* the place in `hosts`, from 1, at which it has answered; 0: none */
} rmc_peer_stats_t;

/* One receiver's progress through what this node sends on one channel. */
typedef struct rmc_receiver_stats {
    const char *channel;
    rmc_name_t peer;
    bool observer;
    bool stalled;
    uint64_t lag_messages;
    uint64_t lag_bytes;
    uint64_t transit_bytes;
    uint64_t round_trip_ns; /* of its datagrams; 0 if it reads the log in place */
} rmc_receiver_stats_t;

/* Every text in it is UTF-8 with no control characters, and lives as long as the snapshot. */
typedef struct rmc_snapshot {
    const rmc_channel_stats_t *const *channels;
    size_t channel_count;
    const rmc_peer_stats_t *const *peers; /* these two only with RMC_SNAPSHOT_PEERS */
    size_t peer_count;
    const rmc_receiver_stats_t *const *receivers;
    size_t receiver_count;

    rmc_name_t name;
    const char *host;
    const char *program;
    const char *interface; /* these two are empty without a network transport */
    const char *address;
    const char *provider; /* libfabric's; empty without the fabric transport */
    bool truncated;       /* it came from another node, and only the first 1 MiB of rows fitted */
    uint64_t pid;
    uint64_t uptime_ns;
    uint64_t members; /* itself and its peers, without observers */
    __extension__ union {
        rmc_stats_t stats;
        uint64_t stats_room[64]; /* keeps later fields in place as `stats` grows */
    };
} rmc_snapshot_t;

/* A flag: also list peers and receivers, whose number grows with the job. */
enum { RMC_SNAPSHOT_PEERS = 1 };

/* This node's snapshot, for the caller to free. */
RMC_API int rmc_node_snapshot(rmc_node_t *node, unsigned flags, rmc_snapshot_t **out);

/* `status` is 0 and the callback owns `snapshot`; or it is RMC_EPEER, RMC_EPROTO or RMC_ENOMEM, and
 * `snapshot` is NULL. */
typedef void (*rmc_snapshot_fn)(int status, rmc_snapshot_t *snapshot, void *arg);

/* Asks a member for its snapshot. `of` is matched by incarnation, or by rank if that is all zero.
 * `done` runs once, when the member answers or is gone, unless this node closes first.
 *   RMC_ENOENT  there is no such member
 *   RMC_EAGAIN  it has yet to answer the last request, or this node's greeting */
RMC_API int rmc_snapshot_request(rmc_node_t *node, const rmc_name_t *of, unsigned flags,
                                 rmc_snapshot_fn done, void *arg);

/* Accepts NULL. */
RMC_API void rmc_snapshot_free(rmc_snapshot_t *snapshot);

/* One line of JSON, with a key for each field, for the caller to free. */
RMC_API int rmc_snapshot_to_json(const rmc_snapshot_t *snapshot, char **json);

/* The snapshots of `count` different nodes in Prometheus's text format, for the caller to free. */
RMC_API int rmc_snapshots_to_prometheus(const rmc_snapshot_t *const *snapshots, size_t count,
                                        char **text);

/* Calls `found` once for each job that has a member on this host, in this network namespace and of
 * this user, in order of name. Only the first 237 bytes of a name are known. Returns how many. */
RMC_API int rmc_jobs_list(void (*found)(const char *job, void *arg), void *arg);

#ifdef __cplusplus
}
#endif

#endif
