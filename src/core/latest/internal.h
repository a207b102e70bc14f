/* The state of a latest channel, and the calls between this folder's files. */
#ifndef RMC_CORE_LATEST_INTERNAL_H
#define RMC_CORE_LATEST_INTERNAL_H

#include "core/latest/edge.h"
#include "core/latest/latest.h"
#include "core/latest/roster.h"
#include "core/latest/timing.h"
#include "core/membership/view.h"

#include <assert.h>

/* The values of one sender, from when it opens the channel until it closes it. */
typedef struct rmc_source {
    uint64_t key;    /* see rmc_source_key */
    bool is_listed;  /* in the view. Otherwise its values go no further */
    bool is_in_view; /* when the roster was last made */
    rmc_job_member_t
        *member;            /* from its listing until the program has its last value; NULL if own */
    uint64_t member_serial; /* of the last one */
    uint64_t expires_ns;    /* unless it is listed */
    rmc_map_t by_tag;
    rmc_list_t values;
    rmc_list_t in_channel;
    rmc_list_t in_ends;

    /* The sender's newest query, which is one of the values. */
    size_t checked; /* how many of its bytes list values that are here; SIZE_MAX once answered */
    bool refused;   /* one of those is too large for the program */
    uint64_t *receipts; /* that have yet to go toward the sender */
    uint32_t receipt_count;
    size_t receipt_capacity;
    uint64_t receipts_seq; /* the end of the drain that they confirm */
    rmc_list_t in_peer;
} rmc_source_t;

typedef enum rmc_edge_role {
    RMC_EDGE_NONE,   /* the peer is sent only receipts */
    RMC_EDGE_TREE,   /* the peer is a neighbour in the tree */
    RMC_EDGE_BYPASS, /* the peer is a neighbour of a suspect */
} rmc_edge_role_t;

typedef enum rmc_ack_debt {
    RMC_OWES_NO_ACK,
    RMC_OWES_ACK_LATER, /* once the peer's values have been passed on */
    RMC_OWES_ACK_NOW,
} rmc_ack_debt_t;

/* Another participant, with the edge to it and the edge from it. */
typedef struct rmc_latest_peer {
    rmc_latest_t *latest;
    uint64_t key;
    rmc_list_t in_channel;
    uint64_t heard_ns; /* 0: never */

    /* Its place in the roster. */
    uint32_t index;
    uint32_t branch; /* this node's tree neighbour on the way to it */
    uint32_t nearer; /* its own tree neighbour on the way to this node, if it has a role */
    rmc_edge_role_t role;
    rmc_list_t in_targets;
    bool is_wanted; /* it has a role, and a reader lies at it or beyond */
    bool relays;    /* one lies beyond */
    uint64_t suspect_until_ns;

    rmc_outbox_t outbox;
    uint64_t version;    /* of the table: older values have entered the outbox, or need not */
    rmc_list_t receipts; /* sources that have some for it */
    uint64_t batch_ns;   /* when it was last sent new values */
    bool was_asked;      /* for an acknowledgement, which has yet to come */
    uint64_t probe_ns;   /* RMC_NEVER: none is planned */
    unsigned probes;     /* unanswered, */
    uint64_t probed_ns;  /* since this time */
    uint64_t small_until_ns;

    rmc_inbox_t inbox;
    rmc_ack_debt_t debt;
} rmc_latest_peer_t;

/* What is known of this node's own messages. One drain runs at a time. */
typedef struct rmc_drain {
    rmc_acked_state_t acked;
    rmc_list_t undelivered;
    uint64_t unrecorded_seq;
    uint64_t wanted_seq;
    uint64_t end_seq; /* above `settled_seq` while a drain runs */
    uint64_t began_ns;
    rmc_map_t given_up;  /* receivers, by id */
    rmc_map_t receipts;  /* the receivers that have confirmed it, by key */
    uint32_t next;       /* in the roster: it waits for no receiver before this one */
    bool has_reached;    /* a receiver has confirmed it */
    uint64_t closed_seq; /* the node had sent so many when a receiver last closed the channel */
    uint64_t query_ns;   /* when the query is next sent */
    unsigned queries;
    uint32_t *expected; /* ranks that have yet to receive on the channel */
    size_t expected_count;
    uint64_t evict_after_ns;
} rmc_drain_t;

struct rmc_latest {
    rmc_latest_channels_t *channels;
    rmc_context_t *ctx;
    rmc_shared_channel_t *channel;
    uint32_t number;
    bool self_delivery;
    bool observer;
    uint64_t max_message_size;
    rmc_subscription_t *sending, *receiving; /* NULL unless open that way */
    rmc_list_t in_all, in_due;
    rmc_timer_t timer;
    uint64_t retry_ns; /* something lacks memory, and is tried again then; 0: nothing does */

    rmc_roster_t roster;
    bool is_stale; /* the roster, which is not made again before `replan_ns` */
    uint64_t replan_ns;

    /* The table. */
    rmc_source_t *own; /* NULL unless open to send */
    rmc_list_t sources;
    rmc_map_t sources_by_key;
    uint64_t expiry_ns; /* of the next source */
    rmc_list_t order;   /* the values of listed sources, by version */
    uint64_t version;
    uint64_t own_bytes, table_bytes;
    uint64_t next_seq, bytes_sent;

    rmc_list_t peers;
    rmc_map_t peers_by_key;
    bool must_route;
    bool must_pass_on; /* a batch has come from above */
    uint64_t sent_up_ns, sent_down_ns;

    rmc_drain_t drain;

    /* For the program. */
    rmc_list_t news, aside; /* values */
    rmc_list_t ends;        /* sources that are no longer listed, */
    rmc_list_t last;        /* and their values */
    const rmc_value_t *lent;
    rmc_list_t in_news;
};

static inline void rmc_latest_make_news(rmc_latest_t *latest)
{
    rmc_list_append(&latest->channel->news->latest, &latest->in_news);
}

static inline void rmc_latest_wake(rmc_latest_t *latest)
{
    rmc_list_remove(&latest->in_due);
    rmc_list_append(&latest->channels->due, &latest->in_due);
}

static inline void rmc_latest_note_shortage(rmc_latest_t *latest)
{
    rmc_context_note_shortage(latest->ctx, "out of memory for a latest channel");
    latest->retry_ns = rmc_now_ns(latest->ctx) + RMC_LATEST_MEMORY_RETRY_NS;
}

static inline uint64_t rmc_latest_period_ns(const rmc_latest_t *latest)
{
    return rmc_min(latest->roster.senders * RMC_PERIOD_PER_SENDER_NS, RMC_BATCH_PERIOD_MAX_NS);
}

static inline bool rmc_latest_hears_itself(const rmc_latest_t *latest)
{
    return latest->self_delivery && latest->sending != NULL && latest->receiving != NULL;
}

static inline rmc_name_t rmc_participant_name(const rmc_participant_t *participant,
                                              const rmc_context_t *ctx)
{
    return (rmc_name_t){rmc_own_name(ctx)->job, participant->rank, participant->incarnation};
}

static inline const rmc_participant_t *rmc_peer_participant(const rmc_latest_peer_t *peer)
{
    return &peer->latest->roster.all[peer->index];
}

/* Whether the way to the peer starts toward the root. */
static inline bool rmc_peer_is_above(const rmc_latest_peer_t *peer)
{
    const rmc_roster_t *roster = &peer->latest->roster;
    return peer->branch == roster->all[roster->self].parent;
}

static inline bool rmc_peer_is_suspect(const rmc_latest_peer_t *peer)
{
    return rmc_now_ns(peer->latest->ctx) < peer->suspect_until_ns;
}

/* table.c */

/* NULL if there is no memory for a new one. */
rmc_source_t *rmc_table_source(rmc_latest_t *latest, uint64_t key);
/* Takes a reference, unless the source has a newer value for the tag. */
int rmc_table_put(rmc_latest_t *latest, rmc_source_t *source, rmc_value_t *value);
/* `member` is NULL for this node's own. */
void rmc_table_list(rmc_latest_t *latest, rmc_source_t *source, rmc_job_member_t *member);
void rmc_table_unlist(rmc_latest_t *latest, rmc_source_t *source);
/* Ends the sources whose members have departed. */
void rmc_table_end_departed(rmc_latest_t *latest);
void rmc_table_plan_expiry(rmc_latest_t *latest, rmc_source_t *source);
void rmc_table_expire(rmc_latest_t *latest);
void rmc_table_destroy_source(rmc_latest_t *latest, rmc_source_t *source);
void rmc_table_fini(rmc_latest_t *latest);
bool rmc_source_may_deliver(const rmc_latest_t *latest, const rmc_source_t *source);

/* offers.c */

rmc_message_t rmc_value_message(const rmc_latest_t *latest, rmc_value_t *value);
/* For a node that has stopped receiving. Every value is offered anew if it begins again. */
void rmc_offers_withdraw(rmc_latest_t *latest);

/* peers.c */

/* NULL if the roster has no such participant, or memory runs out. */
rmc_latest_peer_t *rmc_peers_get(rmc_latest_t *latest, uint64_t key);
/* Starts a new session on the edge to the peer, which gets every value again. */
void rmc_peer_restart(rmc_latest_peer_t *peer);
/* Finds each peer in a new roster, and forgets those that it lacks. */
void rmc_peers_on_roster(rmc_latest_t *latest);
void rmc_peers_clear(rmc_latest_t *latest);
/* Suspects the relays that are late, and gives each peer its role. The second says when that is
 * next due. */
void rmc_peers_route(rmc_latest_t *latest);
uint64_t rmc_peers_next_ns(const rmc_latest_t *latest);

/* receipts.c: a receiver's and a relay's part in a drain. */

/* Answers the source's query, once every value that it lists is here. */
void rmc_receipts_check(rmc_latest_t *latest, rmc_source_t *source);
void rmc_receipts_pass_on(rmc_latest_t *latest, rmc_source_t *source, rmc_value_t *receipts);
/* Moves those that wait for the peer to its outbox. */
int rmc_receipts_queue(rmc_latest_peer_t *peer);

/* drain.c: the sender's part. */

int rmc_drain_init(rmc_latest_t *latest, const rmc_latest_opts_t *opts);
void rmc_drain_fini(rmc_latest_t *latest);
/* Needs a roster that is not stale. Returns when to call again. */
uint64_t rmc_drain_run(rmc_latest_t *latest);
int rmc_drain_on_receipts(rmc_latest_t *latest, rmc_value_t *receipts);
void rmc_drain_on_roster(rmc_latest_t *latest);
void rmc_drain_on_receiver_gone(rmc_latest_t *latest, const rmc_job_member_t *member);
void rmc_drain_visit_behind(rmc_latest_t *latest, uint64_t end_seq,
                            void (*visit)(const rmc_name_t *name, void *arg), void *arg);
void rmc_drain_give_up(rmc_latest_t *latest, const rmc_name_t *receiver, int status);
void rmc_drain_end(rmc_latest_t *latest);

/* plan.c */

/* Makes the roster and the listed sources follow the view, if they are stale. */
void rmc_latest_replan(rmc_latest_t *latest);

/* exchange.c */

/* Sends what is due, or with `at_once` all that can go. Returns when to call again. */
uint64_t rmc_exchange_run(rmc_latest_t *latest, bool at_once);
void rmc_exchange_on_packet(rmc_latest_peer_t *peer, rmc_packet_t *packet,
                            const rmc_values_t *header);

#endif
