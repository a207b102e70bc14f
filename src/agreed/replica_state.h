/* The state of a replica, in one struct for each part of the protocol. The comment on a struct
 * names the file that maintains it; install.c also resets several when an epoch begins. Code
 * outside the replica uses the functions of replica.h. */
#ifndef RMC_AGREED_REPLICA_STATE_H
#define RMC_AGREED_REPLICA_STATE_H

#include "agreed/entry_log.h"
#include "agreed/message.h"

#include <rmcast/event.h>

typedef struct rmc_replica rmc_replica_t;

/* The replica's outputs. None of them may call back into the replica. */
typedef struct rmc_replica_ops {
    /* Sends to the node with id `to`, or to all for 0. False: not now; run the replica later. */
    bool (*send)(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size);
    /* Reports a STALLED, UNDELIVERED or ERROR event, whose channel is not filled in. */
    void (*report)(rmc_replica_t *replica, const rmc_event_t *event);
    /* Takes a line of the protocol trace about the node `subject`. Only if `tracing` is set. */
    void (*trace)(rmc_replica_t *replica, const rmc_name_t *subject, const char *text);
} rmc_replica_ops_t;

typedef struct rmc_replica_settings {
    const rmc_replica_ops_t *ops;
    rmc_name_t name;
    uint64_t seed;
    uint64_t window;   /* bytes of its own messages that a member may have unsettled */
    uint64_t max_size; /* of a protocol message; the same for all members */
    uint64_t dead_after_ns;
    uint64_t stall_after_ns;
    uint64_t evict_after_ns; /* 0: never */
    uint8_t flags;           /* RMC_ROLE_* */
    bool tracing;
} rmc_replica_settings_t;

/* What the node knows of the job. The replica's owner supplies it. */
typedef struct rmc_replica_job {
    uint32_t others;  /* how many other nodes have the channel open */
    bool may_found;   /* `others` is complete, and no partition is suspected */
    bool in_minority; /* most of the job is out of reach, so `may_found` is false */
} rmc_replica_job_t;

typedef enum rmc_replica_state {
    RMC_REPLICA_JOINING,
    RMC_REPLICA_MEMBER,
    RMC_REPLICA_REJOINING, /* it has lost its membership: it delivers what is committed, then joins
                            */
    RMC_REPLICA_LEFT,
} rmc_replica_state_t;

/* admission.c: this node's own membership. */
typedef struct rmc_replica_admission {
    rmc_replica_state_t state;
    uint32_t join_id;
    bool leaving;            /* a member stays one until a view has removed it */
    bool quorum_lost;        /* as the program is to be told */
    int failure;             /* the error that made it leave */
    int loss;                /* the status of a loss event that must precede the next delivery */
    const char *traced_wait; /* the reason for which it last said that it cannot join yet */
} rmc_replica_admission_t;

typedef enum rmc_replica_peer_state {
    RMC_REPLICA_PEER_SUSPECTED, /* it has failed or fallen silent since its last hello */
    RMC_REPLICA_PEER_REACHABLE,
    RMC_REPLICA_PEER_GAP_SEEN, /* reachable, but messages were lost since its last hello */
    RMC_REPLICA_PEER_DEPARTED, /* it has closed the channel */
} rmc_replica_peer_state_t;

/* Another node that has the channel open, under one join id. */
typedef struct rmc_replica_peer {
    rmc_name_t name;
    uint64_t id;
    rmc_replica_peer_state_t state;
    rmc_replica_hello_t hello; /* its latest */
    bool evicted;              /* the next view is to remove it, although it is reachable */
    bool removed_since_hello;  /* a view has removed it, so `hello` is out of date */
    bool newly_removed;        /* see rmc_replica_take_removed */
    unsigned owed;             /* a bit for each type of message that is due to be sent to it */

    struct {
        uint64_t epoch, vote, consumed;
    } ack; /* its latest */
    struct {
        uint64_t epoch, end;
    } log; /* how far its log is known to reach */
    struct {
        uint64_t epoch, ballot;
    } prepare; /* its latest; `epoch` is 0 once that is answered */
    struct {
        bool serving;             /* entries are being sent to it */
        uint64_t next;            /* the position of the next one */
        rmc_msg_header_t request; /* its FETCH, which says which entries it has already */
        uint32_t refused_join_id; /* for the NOT_MEMBER that it is owed */
    } repair;
} rmc_replica_peer_t;

/* peers.c */
typedef struct rmc_replica_peers {
    rmc_replica_peer_t *all[RMC_REPLICA_PEERS_MAX];
    unsigned count;
    bool owes_hello;
} rmc_replica_peers_t;

typedef enum rmc_view_check {
    RMC_VIEW_UNCHECKED, /* a peer or a role has changed since the last check */
    RMC_VIEW_CURRENT,
    RMC_VIEW_OUTDATED, /* a new view would have other members or roles, or a state provider */
} rmc_view_check_t;

/* install.c sets the epoch, and peers.c derives the rest. The sets have a bit a member index. */
typedef struct rmc_replica_view {
    rmc_epoch_t epoch; /* the latest installed; its id is 0 while joining */
    uint8_t own_index;
    uint64_t receivers;

    rmc_replica_peer_t *peers[RMC_VIEW_MAX]; /* NULL: this node, or no peer with that join id */
    uint64_t reachable;                      /* includes this node */
    uint64_t gone;                           /* can never vote in this epoch again */
    uint64_t to_remove;                      /* unreachable, evicted or leaving */
    bool has_quorum;                         /* `reachable` is a majority */
    rmc_view_check_t check;
} rmc_replica_view_t;

/* election.c */
typedef struct rmc_replica_election {
    uint64_t candidacy; /* the one that this node backs; 0: none */
    bool is_candidate;  /* it is this node's own */
} rmc_replica_election_t;

/* ordering.c. Each position is that of the first entry to which the word does not yet apply. */
typedef struct rmc_replica_ordering {
    rmc_entry_log_t log; /* entries stay until every member has consumed them */
    uint64_t vote;       /* the log's end, unless the member is wedged */
    uint64_t committed;
    uint64_t consumed; /* by the program; delivery.c advances it */
    uint64_t broadcast;
    uint64_t acked_vote, acked_consumed; /* as last sent to all */
    uint64_t urgent_vote;                /* as last sent to all that deliver messages */
    uint64_t unacked_bytes;              /* appended, and consumed, since the last ack to all */
    bool owes_ack;
    uint64_t submissions[RMC_VIEW_MAX]; /* in this epoch: made, or taken as the orderer */
} rmc_replica_ordering_t;

/* ordering.c and outbox.c: this member's own messages, numbered by seq. */
typedef struct rmc_replica_outbox {
    rmc_entry_log_t log; /* messages stay until every member has consumed them */
    uint64_t submitted_seq, ordered_seq;
    uint64_t subscribed_from, subscribed_until; /* the latest run of messages that had a receiver */
    bool paused;                                /* nothing is submitted */
    bool awaited;                               /* the program is waiting for them to be consumed */
} rmc_replica_outbox_t;

typedef enum rmc_ballot_phase {
    RMC_BALLOT_IDLE,
    RMC_BALLOT_PREPARING,
    RMC_BALLOT_FETCHING, /* the entries up to the end that it is about to propose */
    RMC_BALLOT_ACCEPTING,
} rmc_ballot_phase_t;

/* view_change.c: the instance of Paxos that ends the present epoch. */
typedef struct rmc_view_change {
    /* As an acceptor. An offer is accepted once the log holds every entry before its position. */
    uint64_t promised; /* not 0: the member is wedged, and its vote rises no more */
    uint64_t offered_ballot, accepted_ballot;
    rmc_epoch_t offered, accepted;

    /* As the proposer of the ballot `promised`. */
    rmc_ballot_phase_t phase;
    uint64_t answers;        /* the members that have answered in this phase */
    uint64_t longest_log;    /* among the promises */
    uint64_t adopted_ballot; /* the highest under which any of them had accepted */
    rmc_epoch_t proposal;
} rmc_view_change_t;

/* install.c: recent epochs that replaced the orderer and changed nothing else. */
typedef struct rmc_replica_takeovers {
    unsigned count;
    uint64_t latest_ns;
} rmc_replica_takeovers_t;

/* repair.c */
typedef struct rmc_replica_repair {
    unsigned fetches; /* so that peers are asked in rotation */
} rmc_replica_repair_t;

/* A copy of the program's state, as a whole STATE message. */
typedef struct rmc_state_copy {
    uint8_t *msg;
    size_t size;
    uint64_t epoch;
} rmc_state_copy_t;

/* delivery.c */
typedef struct rmc_replica_delivery {
    rmc_epoch_t epoch;        /* of the entries that are being delivered */
    rmc_epoch_t next;         /* of the VIEW entry at `consumed`; its id is 0 if there is none */
    uint64_t view_number;     /* the latest delivered */
    bool in_sync;             /* no entry has been skipped since that view */
    uint64_t state_epoch;     /* at which the program got its state; 0: it has none */
    uint64_t saved_epoch;     /* for which the program last saved its state */
    uint64_t timed_out_epoch; /* the latest whose state did not arrive in time */
    rmc_state_copy_t outgoing, incoming;
} rmc_replica_delivery_t;

/* Measures how long a condition has held. See rmc_replica_timer_expired. */
typedef struct rmc_replica_timer {
    uint64_t since_ns;
    uint64_t progress;
    unsigned expiries;
    bool running;
} rmc_replica_timer_t;

/* They lie together since a replica that rejoins stops them all. */
typedef struct rmc_replica_timers {
    rmc_replica_timer_t hello, gap;                            /* peers.c */
    rmc_replica_timer_t quorum, minority, give_up, view_full;  /* admission.c */
    rmc_replica_timer_t split_vote;                            /* election.c */
    rmc_replica_timer_t ack, idle;                             /* ordering.c */
    rmc_replica_timer_t stall, evict;                          /* outbox.c */
    rmc_replica_timer_t outdated, ballot, silence, starvation; /* view_change.c */
    rmc_replica_timer_t fetch;                                 /* repair.c */
    rmc_replica_timer_t state;                                 /* delivery.c */
} rmc_replica_timers_t;

struct rmc_replica {
    rmc_replica_settings_t settings;
    uint64_t id;
    uint64_t random;
    uint64_t now_ns, deadline_ns;
    uint64_t invalid_msgs;

    rmc_replica_job_t job;
    rmc_replica_admission_t admission;
    rmc_replica_peers_t peers;
    rmc_replica_view_t view;
    rmc_replica_election_t election;
    rmc_replica_ordering_t ordering;
    rmc_replica_outbox_t outbox;
    rmc_view_change_t change;
    rmc_replica_takeovers_t takeovers;
    rmc_replica_repair_t repair;
    rmc_replica_delivery_t delivery;
    rmc_replica_timers_t timers;
};

#endif
