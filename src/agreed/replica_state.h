/* The state of a replica, in one struct for each part of the protocol. The comment on a struct
 * names the file that maintains it; install.c also resets several when an epoch begins. Code
 * outside the replica uses the functions of replica.h. */
#ifndef RMC_AGREED_REPLICA_STATE_H
#define RMC_AGREED_REPLICA_STATE_H

#include "agreed/entry_log.h"
#include "agreed/epoch.h"
#include "core/base/map.h"

#include <rmcast/event.h>

/* How many members vote, unless the config names ranks. Any two of five may fail. */
#define RMC_DEFAULT_VOTERS 5U

/* Destinations beside a node's id, which has its top bit set. */
enum {
    RMC_TO_VOTERS,
    RMC_TO_FEED,    /* every member and joiner */
    RMC_TO_JOINERS, /* those that need the state */
};

typedef struct rmc_replica rmc_replica_t;

/* A node that has the channel open, as the job's view shows it. */
typedef struct rmc_opener_info {
    rmc_name_t name;
    rmc_member_note_t note;
    bool is_unreachable;
} rmc_opener_info_t;

typedef enum rmc_presence {
    RMC_PRESENCE_NOTED,   /* the node has the channel open */
    RMC_PRESENCE_UNNOTED, /* the node is in the job, and only `name` is filled in */
    RMC_PRESENCE_UNLISTED,
    RMC_PRESENCE_ENDED, /* there is proof that its process has ended */
} rmc_presence_t;

typedef void (*rmc_opener_fn)(const rmc_opener_info_t *opener, void *arg);

/* How the replica reaches its owner. None of these may call back into the replica. */
typedef struct rmc_replica_ops {
    /* Sends to a node or an RMC_TO_*. False: not now; run the replica later. */
    bool (*send)(rmc_replica_t *replica, uint64_t to, const uint8_t *msg, size_t size);
    /* Ends the feed's stream. The next message for the feed starts another. */
    void (*close_feed)(rmc_replica_t *replica);
    /* These two look at other nodes in the job's view. */
    rmc_presence_t (*find_opener)(const rmc_replica_t *replica, uint64_t id,
                                  rmc_opener_info_t *opener);
    void (*visit_openers)(const rmc_replica_t *replica, rmc_opener_fn visit, void *arg);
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
    uint64_t max_size; /* of a DATA or STATE message; the same for all members */
    uint64_t dead_after_ns;
    uint64_t stall_after_ns;
    uint64_t evict_after_ns; /* 0: never */
    uint32_t voter_count;    /* of the named ranks; 0: the first members vote */
    uint32_t voters[RMC_RECORD_VOTERS_MAX];
    uint8_t flags; /* RMC_OWN_ROLES */
    bool tracing;
} rmc_replica_settings_t;

/* What the job's view says of the replica's group. The replica's owner supplies it. */
typedef struct rmc_replica_job {
    uint64_t view; /* its number */
    bool has_own_note;
    rmc_channel_record_t record; /* all zero if there is none */
} rmc_replica_job_t;

typedef enum rmc_replica_state {
    RMC_REPLICA_JOINING,
    RMC_REPLICA_MEMBER,
    /* In these two it has lost its membership. It delivers what is committed, and then joins. */
    RMC_REPLICA_REMOVED,  /* its group goes on */
    RMC_REPLICA_YIELDING, /* its group does not */
    RMC_REPLICA_LEFT,
} rmc_replica_state_t;

/* admission.c: this node's own membership. */
typedef struct rmc_replica_admission {
    rmc_replica_state_t state;
    uint32_t join_id;
    uint32_t group;             /* that it is in, or asks to join; 0: none */
    uint64_t first_epoch;       /* of this membership */
    uint64_t noted_view_number; /* these two are its progress, as its note gives it */
    uint64_t noted_consumed;
    rmc_epoch_t *successor;  /* an epoch that has removed it, until the owner takes that */
    bool missed_admission;   /* a joiner has seen itself in a view that did not admit it */
    bool was_cut_off;        /* as a member, under this join id */
    bool leaving;            /* a member stays one until a view has removed it */
    bool quorum_lost;        /* as the program is to be told */
    int failure;             /* the error that made it leave */
    int loss;                /* the status of a loss event that precedes the next delivery */
    const char *traced_wait; /* the reason for which it last said that it cannot join yet */
} rmc_replica_admission_t;

/* A node that this replica is dealing with: a voter, or any other for as long as that lasts. */
typedef struct rmc_replica_peer {
    rmc_name_t name;
    uint64_t id;
    unsigned owed; /* a bit for each type of message that is due to be sent to it */
    rmc_list_t in_peers;
    rmc_list_t in_owed;
    rmc_list_t in_ahead;
    rmc_list_t in_awaiting;

    struct {
        uint32_t join_id;
        uint64_t epoch, vote, consumed, settled;
    } ack;                   /* its latest */
    rmc_laggards_t laggards; /* in that */
    struct {
        uint64_t epoch, first, end;
    } log; /* how far its log is known to reach */
    struct {
        uint32_t join_id;
        uint64_t epoch, ballot;
    } prepare; /* its latest; `epoch` is 0 once that is answered */
    struct {
        bool serving;             /* entries are being sent to it */
        uint64_t next;            /* the position of the next one */
        rmc_msg_header_t request; /* its POLL, which says which entries it has already */
        uint64_t state_epoch;     /* for the NO_STATE that it is owed */
    } repair;

    /* These are about its membership under this join id. */
    uint32_t join_id;
    bool evicted; /* the next view is to remove it, although it is there */
    bool removed; /* a view has, and its note is still the same */

    /* At the orderer. */
    uint64_t submits;                   /* that have been taken from it in this epoch */
    uint64_t awaits_from, awaits_until; /* the positions of a follower's unsettled messages */
    bool missed;                        /* the feed's stream does not speak for it, */
    uint64_t missed_from;               /* from this position on */
} rmc_replica_peer_t;

/* peers.c */
typedef struct rmc_replica_peers {
    rmc_map_t by_id;
    rmc_list_t all;
    rmc_list_t owed;     /* a message, or entries */
    rmc_list_t ahead;    /* whose logs may reach beyond this one's */
    rmc_list_t awaiting; /* followers that are to be told when `settled` advances */
} rmc_replica_peers_t;

/* How the next view would differ from the present one. Only voters work this out. */
typedef enum rmc_view_check {
    RMC_VIEW_UNCHECKED, /* something has changed since the last check */
    RMC_VIEW_CURRENT,
    RMC_VIEW_OUTDATED, /* in its followers, their roles, or its state provider */
    RMC_VIEW_URGENT,   /* in its voters, or by an eviction */
} rmc_view_check_t;

/* install.c sets the epoch, and peers.c derives the rest. The sets have a bit a voter's slot. */
typedef struct rmc_replica_view {
    rmc_epoch_t *epoch; /* the latest installed; NULL while joining */
    uint64_t id;        /* the epoch's; for a joiner, its group's with ordinal 0 */
    uint64_t installed_ns;
    uint32_t own_index;
    uint32_t own_slot; /* RMC_NO_INDEX: it follows */

    rmc_replica_peer_t *voters[RMC_RECORD_VOTERS_MAX]; /* NULL: this node */
    unsigned present; /* in the job's view, under their join ids; includes this node */
    unsigned staying; /* those of them that are neither leaving nor evicted */
    unsigned waiting; /* for each vote, to deliver or to feed the followers */
    bool can_decide;  /* `present` is a majority */
    bool has_quorum;  /* and enough for a message */

    rmc_view_check_t check;
    bool can_leave;           /* the next view would have enough voters without this one */
    bool has_absent;          /* some member is absent without proof of its end, */
    uint64_t absent_since_ns; /* and has been since then while the voters could decide; or 0 */
    bool drops_absent;
} rmc_replica_view_t;

/* ordering.c. Each position is that of the first entry to which the word does not yet apply. */
typedef struct rmc_replica_ordering {
    rmc_entry_log_t log; /* a voter keeps entries until they are settled */
    uint64_t vote;       /* the log's end, unless the voter is wedged */
    uint64_t committed;
    uint64_t consumed; /* by the program; delivery.c advances it */
    uint64_t settled;  /* consumed by every member */
    uint64_t broadcast;
    uint64_t acked_vote, acked_consumed, acked_settled; /* as last sent to all voters */
    uint64_t urgent_vote;                               /* as last sent to those that wait for it */
    uint64_t unacked_bytes; /* appended, and consumed, since the last ack to all */
    bool owes_ack;
    rmc_laggards_t laggards; /* as the orderer names them */
} rmc_replica_ordering_t;

/* outbox.c: this member's own messages, numbered by seq. One that is ordered has its position in
 * its header. */
typedef struct rmc_replica_outbox {
    rmc_entry_log_t log; /* messages stay until they are settled */
    uint64_t submitted_seq, ordered_seq;
    uint64_t epoch_seq;                         /* the first that was submitted in this epoch */
    uint64_t subscribed_from, subscribed_until; /* the latest run of messages that had a receiver */
    uint32_t *expected; /* ascending ranks that must become members before anything is submitted */
    size_t expected_count;
    bool awaited;        /* the program is waiting for the messages to be settled */
    bool stall_reported; /* since the last progress */
} rmc_replica_outbox_t;

/* feed.c: the orderer's stream of committed entries. */
typedef struct rmc_replica_feed {
    bool is_open;
    uint64_t first, next;    /* the positions of the stream's first entry, and of its next */
    uint64_t end;            /* just past the last entry that a former follower needs */
    uint64_t acknowledged;   /* by all that the stream serves */
    uint64_t confirmed;      /* every follower has consumed this far */
    uint64_t limit;          /* the least `missed_from`, or UINT64_MAX */
    bool lacks_memory;       /* to mark some follower as missed, so `limit` stays */
    bool has_dropped_joiner; /* the session of a node that was no member yet has ended */
} rmc_replica_feed_t;

typedef enum rmc_ballot_phase {
    RMC_BALLOT_IDLE,
    RMC_BALLOT_PREPARING,
    RMC_BALLOT_FETCHING, /* the entries up to the end that it is about to propose */
    RMC_BALLOT_ACCEPTING,
} rmc_ballot_phase_t;

/* view_change.c: the instance of Paxos that ends the present epoch. */
typedef struct rmc_view_change {
    /* As an acceptor. An offer is accepted once the log holds every entry before its position. */
    uint64_t promised; /* not 0: the voter is wedged, and its vote rises no more */
    uint64_t offered_ballot, accepted_ballot;
    rmc_epoch_t *offered, *accepted;

    /* As the proposer of the ballot `promised`. */
    rmc_ballot_phase_t phase;
    unsigned answers;        /* the voters that have answered in this phase */
    uint64_t longest_log;    /* among the promises */
    uint64_t adopted_ballot; /* the highest under which any of them had accepted */
    rmc_epoch_t *proposal;
    bool replaces_orderer; /* even if that answers */

    bool follows_decision; /* the ballot began when the record showed a later epoch */
    bool probes_orderer;   /* it has polled the orderer, and had no answer yet */
    uint64_t orderer_acks;
} rmc_view_change_t;

/* install.c: recent epochs that replaced the orderer and changed nothing else. */
typedef struct rmc_replica_takeovers {
    unsigned count;
    uint64_t latest_ns;
} rmc_replica_takeovers_t;

/* repair.c */
typedef struct rmc_replica_repair {
    unsigned polls;   /* so that peers are asked in rotation */
    bool has_gap;     /* the orderer's own messages show that entries are missing */
    bool is_in_doubt; /* a follower may have missed entries, or its own removal */
    bool suspects_orderer;
} rmc_replica_repair_t;

/* A copy of the program's state, as a whole STATE message. */
typedef struct rmc_state_copy {
    uint8_t *msg;
    size_t size;
    uint64_t epoch;
} rmc_state_copy_t;

/* delivery.c */
typedef struct rmc_replica_delivery {
    rmc_epoch_t *epoch;   /* of the entries that are being delivered, or NULL */
    rmc_epoch_t *next;    /* of the VIEW entry at `consumed`, or NULL */
    uint64_t view_number; /* the latest delivered */
    bool in_sync;         /* no entry has been skipped since that view */
    bool is_busy;         /* the program has a delivery that it has yet to answer */
    bool is_providing;    /* some joiner has yet to confirm a state that this node has sent */
    uint64_t state_epoch; /* at which the program got its state; 0: it has none */
    uint64_t saved_epoch; /* for which the program last saved its state */
    uint64_t stuck_epoch; /* the latest whose state will not come */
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
    rmc_replica_timer_t quorum, joining, leaving, give_up;            /* admission.c */
    rmc_replica_timer_t ack, idle;                                    /* ordering.c */
    rmc_replica_timer_t stall, evict;                                 /* outbox.c */
    rmc_replica_timer_t restart;                                      /* feed.c */
    rmc_replica_timer_t outdated, ballot, quiet, silence, starvation; /* view_change.c */
    rmc_replica_timer_t fetch, poll, suspect;                         /* repair.c */
    rmc_replica_timer_t state;                                        /* delivery.c */
} rmc_replica_timers_t;

struct rmc_replica {
    rmc_replica_settings_t settings;
    uint64_t id;
    uint64_t now_ns, deadline_ns;

    rmc_replica_job_t job;
    rmc_replica_admission_t admission;
    rmc_replica_peers_t peers;
    rmc_replica_view_t view;
    rmc_replica_ordering_t ordering;
    rmc_replica_outbox_t outbox;
    rmc_replica_feed_t feed;
    rmc_view_change_t change;
    rmc_replica_takeovers_t takeovers;
    rmc_replica_repair_t repair;
    rmc_replica_delivery_t delivery;
    rmc_replica_timers_t timers;
};

#endif
