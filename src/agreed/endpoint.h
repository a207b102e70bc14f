/* An endpoint is one replica with all that joins it to the engine: its streams, its place in the
 * job's view, and what it has for the program. Everything here needs the engine's lock. */
#ifndef RMC_AGREED_ENDPOINT_H
#define RMC_AGREED_ENDPOINT_H

#include "agreed/replica.h"
#include "agreed/replicas.h"
#include "agreed/timing.h"
#include "channels/stream_news.h"
#include "core/membership/channel_records.h"

struct rmc_replicas {
    rmc_context_t *ctx;
    rmc_membership_t *membership;
    rmc_streams_t *streams;

    /* wires.c: plain channels that the engine itself reads and writes. */
    rmc_dispatcher_t dispatcher;
    rmc_channel_t *inbox; /* from any node, for all of this node's replicas */
    rmc_map_t routes;     /* to other nodes' inboxes, by rmc_target_key */
    uint64_t route_log_size;
    rmc_list_t unflushed; /* channels that have been appended to */
    rmc_timer_t retry;    /* is armed while the dispatcher lacks memory */

    rmc_list_t endpoints;
    rmc_list_t due;
    uint64_t view_stamp;
    bool must_vouch; /* see rmc_replicas_vouch */
};

#define RMC_WIRE_NAME_SIZE 40U

/* wiring.c. Each channel is NULL while the replica has no use for it. */
typedef struct rmc_endpoint_transport {
    rmc_channel_t *voters;             /* to and from the other voters */
    rmc_channel_t *feed_in, *feed_out; /* the subscription to the feed bears this node's note */
    rmc_channel_t *state_in, *state_out;
    char feed_name[RMC_WIRE_NAME_SIZE];
    uint32_t subscribed_join_id; /* of `feed_in` */
    uint8_t note[RMC_NOTE_SIZE]; /* as last published */
} rmc_wiring_t;

/* founding.c */
typedef struct rmc_founding {
    uint32_t claim; /* the group that this node is founding, or 0 */
    uint64_t claimed_ns;
    rmc_epoch_t *first; /* that group's, once the claim is stable */
    bool forced;        /* by rmc_channel_refound */
    bool watches_side;  /* what it waits for can change while the job's view does not */
    uint64_t better_id; /* a node that was last found to be a better founder */
    uint64_t ready_ns;  /* since when only missing hosts have held the founding up, or 0 */
    uint64_t rival_ns;  /* since when the channel has had another live record, or 0 */
    uint64_t revised_ns;
    uint64_t stranded_epoch,
        stranded_ns;     /* a record whose voters have been here since then, or 0 */
    uint64_t seen_epoch; /* of the replica, at the last run */
    uint64_t deadline_ns;
} rmc_founding_t;

/* What the program must hear of when it changes. */
typedef struct rmc_endpoint_summary {
    uint64_t delivery_stamp;
    uint64_t settled_seq;
    uint32_t receivers;
    int failure, loss;
    bool quorum_lost;
    bool has_left;
    bool is_all_committed; /* only while the program is closing the channel */
} rmc_endpoint_summary_t;

typedef struct rmc_endpoint {
    rmc_replicas_t *replicas;
    rmc_channel_t *channel; /* the program's: only its name is used, and events refer to it */
    uint64_t key;           /* the hash of that name */
    rmc_list_t in_replicas;
    rmc_list_t in_due;
    rmc_timer_t timer;
    bool job_has_changed;
    bool must_retry; /* something has failed, and no event will say when to try again */
    bool is_closing;

    rmc_wiring_t wiring;
    rmc_founding_t founding;

    rmc_endpoint_summary_t summary; /* as of the last wake-up */
    rmc_queued_event_t wake;        /* its `run` is the program's */
    bool is_waking;                 /* `wake` has been posted since rmc_endpoint_take_summary */
    rmc_list_t undelivered;         /* of rmc_endpoint_undelivered_t, for the program to take */
    uint64_t unnamed_first_seq, unnamed_end_seq; /* covers those for which there was no memory */

    rmc_replica_t replica;
} rmc_endpoint_t;

typedef struct rmc_endpoint_undelivered {
    rmc_undelivered_t range; /* first, as the completion queue frees it */
    int status;
} rmc_endpoint_undelivered_t;

static inline rmc_endpoint_t *rmc_endpoint_of(const rmc_replica_t *replica)
{
    return RMC_OWNER((uintptr_t)replica, rmc_endpoint_t, replica);
}

/* Has the replica run the next time that the engine does. */
static inline void rmc_endpoint_schedule(rmc_endpoint_t *endpoint)
{
    rmc_list_append(&endpoint->replicas->due, &endpoint->in_due);
}

/* The files follow from the bottom up. */

/* wires.c: the engine's own plain channels. */

/* `receive` is NULL for a channel that only sends. The result is NULL if memory runs out. */
rmc_channel_t *rmc_wire_open(rmc_replicas_t *replicas, const char *name, unsigned direction,
                             const rmc_channel_settings_t *settings, rmc_message_fn receive,
                             void *owner);
/* Transmits what can still go out first. Clears `*wire`, which may be NULL already. */
void rmc_wire_close(rmc_replicas_t *replicas, rmc_channel_t **wire);
/* RMC_EAGAIN: the stream is news when it has room. The message goes out after the next flush. */
int rmc_wire_send(rmc_replicas_t *replicas, rmc_channel_t *wire, const uint8_t *msg, size_t size);
/* The same to a node's inbox. A message for a node that the job's view lacks is dropped. */
int rmc_wires_send_to(rmc_replicas_t *replicas, uint64_t id, const uint8_t *msg, size_t size);
void rmc_wires_close_route(rmc_replicas_t *replicas, rmc_channel_t *route);
void rmc_wires_close_routes(rmc_replicas_t *replicas);
void rmc_wires_flush(rmc_replicas_t *replicas);

/* wiring.c: one replica's streams, and the notes in the job's view. */

void rmc_wiring_init(rmc_endpoint_t *endpoint);
bool rmc_wiring_send_msg(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size);
void rmc_wiring_close_feed(rmc_replica_t *replica);
rmc_presence_t rmc_wiring_find_opener(const rmc_replica_t *replica, uint64_t id,
                                      rmc_opener_info_t *opener);
void rmc_wiring_visit_openers(const rmc_replica_t *replica, rmc_opener_fn visit, void *arg);
/* One of the endpoint's send streams is news. */
void rmc_wiring_on_news(rmc_endpoint_t *endpoint, rmc_channel_t *wire);
/* After each run of the replica: adapts the streams and the note to it. */
void rmc_wiring_update(rmc_endpoint_t *endpoint);
/* After each flush: asks to hear when what has been sent is settled. */
void rmc_wiring_await(rmc_endpoint_t *endpoint);

/* records.c: the channel's records in the job's view. */

/* The channel's record after `record`, or its first for NULL. */
const rmc_channel_record_t *rmc_endpoint_next_record(const rmc_endpoint_t *endpoint,
                                                     const rmc_channel_record_t *record);
/* That of the replica's group, or NULL. */
const rmc_channel_record_t *rmc_endpoint_own_record(const rmc_endpoint_t *endpoint);
/* The best record of another group that may be running, or NULL. */
const rmc_channel_record_t *rmc_endpoint_best_other_record(const rmc_endpoint_t *endpoint);
/* A bit for each of the record's voters that the job's view has in the record's group. */
unsigned rmc_endpoint_present_voters(const rmc_endpoint_t *endpoint,
                                     const rmc_channel_record_t *record);
/* Whether a majority of the record's voters may yet meet; and whether one is there now. */
bool rmc_endpoint_record_is_live(const rmc_endpoint_t *endpoint,
                                 const rmc_channel_record_t *record);
bool rmc_endpoint_record_can_run(const rmc_endpoint_t *endpoint,
                                 const rmc_channel_record_t *record);
/* A record of this node's settings, without voters if `epoch` is NULL. */
rmc_channel_record_t rmc_endpoint_make_record(const rmc_endpoint_t *endpoint,
                                              const rmc_epoch_t *epoch, uint32_t generation);
/* The highest of the channel's records' generations, or 0. */
uint32_t rmc_endpoint_last_generation(const rmc_endpoint_t *endpoint);
bool rmc_endpoint_publish(rmc_endpoint_t *endpoint, const rmc_channel_record_t *record);
/* Gives the replica the job's view as it is now. */
void rmc_endpoint_tell_job(rmc_endpoint_t *endpoint);
/* Keeps the record of the replica's group up to date. */
void rmc_endpoint_keep_record(rmc_endpoint_t *endpoint);
/* Marks this node as closed in each record that lists it under a join id that it has given up. */
void rmc_replicas_vouch(rmc_replicas_t *replicas);

/* Whether `due_ns` has come. If not, founding runs again by then. */
static inline bool rmc_founding_is_due(rmc_endpoint_t *endpoint, uint64_t due_ns)
{
    if (rmc_now_ns(endpoint->replicas->ctx) >= due_ns)
        return true;
    endpoint->founding.deadline_ns = rmc_min(endpoint->founding.deadline_ns, due_ns);
    return false;
}

/* may_found.c: whether this node may found the channel. */

/* NULL if it may, or else why not, for the trace. */
const char *rmc_founding_obstacle(rmc_endpoint_t *endpoint);
/* Whether so much of the job is in touch that any earlier founding must be known to some of it. */
bool rmc_founding_has_quorum(const rmc_endpoint_t *endpoint);

/* founding.c: choosing a group to join, and founding one. */

/* Returns whether the replica must run again. */
bool rmc_founding_run(rmc_endpoint_t *endpoint);
/* RMC_EEXIST: the channel is running in reach of this node. */
int rmc_founding_force(rmc_endpoint_t *endpoint);

/* endpoint.c */

/* `settings` needs no `ops`, `name` or `seed`. `wake` runs on the program's thread, after
 * rmc_endpoint_take_summary would give something new. */
void rmc_endpoint_init(rmc_endpoint_t *endpoint, rmc_replicas_t *replicas, rmc_channel_t *channel,
                       rmc_replica_settings_t settings, rmc_queued_event_fn wake);
void rmc_endpoint_run(rmc_endpoint_t *endpoint);
/* For the program's thread. */
rmc_endpoint_summary_t rmc_endpoint_take_summary(rmc_endpoint_t *endpoint);
/* Leaves at once. Only the replica's memory, and what there is to take, outlast this. */
void rmc_endpoint_shut(rmc_endpoint_t *endpoint);

#endif
