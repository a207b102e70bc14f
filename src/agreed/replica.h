/* One member's part in an agreed channel, as a state machine: memos and the time go in; memos,
 * deliveries and a deadline come out.
 *
 * The algorithm is virtually synchronous Paxos (Birman, Malkhi and van Renesse, 2010). Within an
 * epoch one member orders the messages, and a message is delivered once a majority holds it. An
 * epoch ends by one instance of Paxos, which fixes its last message and the next members.
 *
 * Safety needs nothing from the transport but that memos arrive whole or not at all. Progress
 * needs that a loss of memos is followed by rmc_replica_on_gap or rmc_replica_on_lost. */
#ifndef RMC_AGREED_REPLICA_H
#define RMC_AGREED_REPLICA_H

#include "agreed/journal.h"
#include "agreed/memo.h"

#include <rmcast/event.h>

typedef struct rmc_replica rmc_replica_t;

/* Neither may call back into the replica. */
typedef struct rmc_replica_ops {
    /* To the node with this id, or to all for 0. False: not now; run the replica again later. */
    bool (*send)(rmc_replica_t *replica, uint64_t to, const uint8_t *memo, size_t size);
    /* A STALLED, UNDELIVERED or ERROR event, but for its channel. */
    void (*tell)(rmc_replica_t *replica, const rmc_event_t *event);
} rmc_replica_ops_t;

typedef struct rmc_replica_settings {
    const rmc_replica_ops_t *ops;
    rmc_name_t name;
    uint64_t seed;
    uint64_t window;   /* bytes of its own messages that a member may have unsettled */
    uint64_t max_size; /* of a memo; the same for all members */
    uint64_t dead_after_ns;
    uint64_t stall_after_ns;
    uint64_t evict_after_ns; /* 0: never */
    uint8_t flags;           /* of its seat */
} rmc_replica_settings_t;

/* Waits for a condition to last. See rmc_replica_has_lasted. */
typedef struct rmc_patience {
    uint64_t since_ns;
    uint64_t mark;
    unsigned lapses;
    bool running;
} rmc_patience_t;

/* Another node that has the channel open. */
typedef struct rmc_fellow {
    rmc_name_t name;
    uint64_t id;
    bool heard;    /* it has greeted, and not failed or left since */
    bool muffled;  /* some of its memos were lost, and it has yet to greet again */
    bool departed; /* it has closed the channel */
    bool stale;    /* a view has left it out since it last greeted */
    bool shunned;  /* the program has evicted this session */
    bool outcast;  /* a view has left it out. The owner may clear this */
    rmc_greeting_t greeting;

    uint64_t acked_epoch, vote, consumed; /* its latest acknowledgement */
    uint64_t reach_epoch, reach;          /* how much it is known to hold */
    uint64_t asked_epoch, asked_ballot;   /* its latest prepare */

    unsigned owed;    /* a bit for each type of memo */
    uint32_t refused; /* the session that is owed a refusal */
    bool repairing;   /* it is being sent entries from `repair_next` on, */
    uint64_t repair_next;
    rmc_head_t fetch; /* but for those that this says it has */
} rmc_fellow_t;

typedef enum rmc_replica_state {
    RMC_REPLICA_SEEKING,
    RMC_REPLICA_MEMBER,
    RMC_REPLICA_DOOMED, /* it cannot go on as it is: it delivers what is committed, then seeks */
    RMC_REPLICA_LEFT,
} rmc_replica_state_t;

typedef enum rmc_ballot_phase {
    RMC_BALLOT_IDLE,
    RMC_BALLOT_PREPARING,
    RMC_BALLOT_FETCHING, /* the entries up to the end that it is about to propose */
    RMC_BALLOT_ACCEPTING,
} rmc_ballot_phase_t;

/* The instance of Paxos that ends the present epoch. A ballot is a round, times 256, plus a seat.
 */
typedef struct rmc_change {
    uint64_t promised; /* not 0: the member is wedged, and its vote rises no more */
    uint64_t offered_ballot, accepted_ballot;
    rmc_epoch_t offered, accepted; /* an offer is accepted once its entries are held */

    rmc_ballot_phase_t phase; /* as a proposer, of the ballot `promised` */
    uint64_t answers;         /* a bit a seat */
    uint64_t most_held;
    uint64_t adopted_ballot;
    rmc_epoch_t proposal;
} rmc_change_t;

/* A copy of the program's state, as a whole memo. */
typedef struct rmc_state_copy {
    uint8_t *memo;
    size_t size;
    uint64_t epoch;
} rmc_state_copy_t;

struct rmc_replica {
    rmc_replica_settings_t settings;
    uint64_t id;
    uint64_t random;
    uint64_t now_ns, deadline_ns;
    uint64_t memos_invalid;

    /* Set by the owner. */
    uint32_t others;  /* how many other nodes have the channel open */
    bool may_found;   /* `others` can be relied on, and no partition is suspected */
    bool outnumbered; /* it may not, for most of the job is out of reach */
    bool holding;     /* this member's messages are to wait */
    bool awaited;     /* the program is waiting for them to be consumed */

    /* For the owner to take, ahead of the next delivery: why the member has lost its place. */
    int loss;

    /* fellows.c */
    rmc_replica_state_t state;
    uint32_t session;
    bool leaving;
    int failure; /* why it left of its own accord */
    rmc_fellow_t *fellows[RMC_FELLOWS_MAX];
    unsigned fellow_count;
    rmc_fellow_t *seated[RMC_VIEW_MAX];
    uint64_t heard_seats, gone_seats, unwanted_seats; /* a bit a seat */
    bool working;                                     /* it hears a majority */
    bool blocked;                                     /* the program is to know that it does not */
    bool reviewed;                                    /* `outdated` is valid */
    bool outdated; /* the epoch should admit someone, or has wrong flags */
    bool owes_greeting;

    /* election.c */
    uint64_t candidacy; /* that it backs; 0: none */
    bool standing;      /* it is its own */

    /* order.c */
    rmc_epoch_t epoch;
    uint8_t seat;
    uint64_t receiving_seats;
    rmc_journal_t journal;
    uint64_t vote; /* it holds the entries before this, and says so */
    uint64_t committed;
    uint64_t consumed;
    uint64_t announced;                  /* the next entry to send to all */
    uint64_t acked_vote, acked_consumed; /* as told to all */
    uint64_t hurried_vote;               /* as told to all that deliver messages */
    uint64_t unacked_bytes;              /* taken in, and consumed, since then */
    bool owes_ack;
    uint64_t submissions[RMC_VIEW_MAX]; /* in this epoch: taken as its orderer, or made */

    rmc_journal_t outbox; /* by seq: its own messages, until every member has consumed them */
    uint64_t submitted_seq, ordered_seq;
    uint64_t subscribed_from, subscribed_until; /* the latest run of them that had a receiver */

    rmc_change_t change;
    unsigned handovers; /* of late */
    uint64_t handover_ns;
    unsigned fetches;

    /* delivery.c */
    rmc_epoch_t shown;    /* the epoch of the entries that are being delivered */
    rmc_epoch_t next;     /* the one whose entry is at `consumed`, if there is one */
    uint64_t view_number; /* the latest delivered */
    bool in_step;         /* since then nothing has been skipped */
    uint64_t state_epoch; /* with which its state is in step; 0: it has none */
    uint64_t saved_epoch;
    uint64_t despaired_epoch; /* it waits no longer for the state as of this */
    rmc_state_copy_t given, received;

    struct {
        rmc_patience_t greeting, muffled, blocked, outnumbered, divided, doomed, ack, idle, fetch;
        rmc_patience_t trouble, ballot, silence, neglect, state, full, stall, evict;
    } patience;
};

void rmc_replica_init(rmc_replica_t *replica, const rmc_replica_settings_t *settings);
void rmc_replica_fini(rmc_replica_t *replica);

/* Each input must be followed, sooner or later, by rmc_replica_run. */

/* `bytes` is aligned to 8. One that makes no sense is counted and dropped. */
void rmc_replica_on_memo(rmc_replica_t *replica, const rmc_name_t *from, const uint8_t *bytes,
                         size_t size);
/* Memos from the node may have been lost. */
void rmc_replica_on_gap(rmc_replica_t *replica, uint64_t id);
/* The node has failed or, `for_good`, left. */
void rmc_replica_on_lost(rmc_replica_t *replica, uint64_t id, bool for_good);
/* There may be a new node to hear this one. */
void rmc_replica_greet(rmc_replica_t *replica);
void rmc_replica_add_flags(rmc_replica_t *replica, unsigned flags);
/* RMC_ENOENT: no other member matches. */
int rmc_replica_evict(rmc_replica_t *replica, const rmc_name_t *member);

/* Asks to be left out of the next view, after which the state is RMC_REPLICA_LEFT. */
void rmc_replica_leave(rmc_replica_t *replica);
/* Goes at once. */
void rmc_replica_quit(rmc_replica_t *replica);

/* Does all that is due. Returns when to run it next, or RMC_NEVER. */
uint64_t rmc_replica_run(rmc_replica_t *replica, uint64_t now_ns);

/* A message goes in in two steps: room for its payload, which is NULL if memory runs out, and then
 * rmc_replica_submit. Only while this holds: */
static inline bool rmc_replica_has_room(const rmc_replica_t *replica)
{
    return replica->outbox.bytes < replica->settings.window;
}

uint8_t *rmc_replica_compose(rmc_replica_t *replica, rmc_tag_t tag, unsigned kind, size_t size);
void rmc_replica_submit(rmc_replica_t *replica);

/* Whether its next run sends several entries to all. */
static inline bool rmc_replica_has_burst(const rmc_replica_t *replica)
{
    return replica->state == RMC_REPLICA_MEMBER && replica->seat == replica->epoch.orderer &&
           replica->announced + 1 < replica->journal.end;
}

/* Whether a member receives, and has yet to consume some of this one's messages. */
bool rmc_replica_is_behind(const rmc_replica_t *replica, unsigned seat);

static inline uint32_t rmc_replica_receivers(const rmc_replica_t *replica)
{
    return (uint32_t)__builtin_popcountll(replica->receiving_seats);
}

bool rmc_replica_hears(const rmc_replica_t *replica, uint64_t id);

/* The seat of the member that `pattern` matches, or RMC_UNSEATED. */
uint8_t rmc_replica_find_seat(const rmc_replica_t *replica, const rmc_name_t *pattern);

typedef enum rmc_delivery_kind {
    RMC_DELIVERY_NONE,
    RMC_DELIVERY_MESSAGE,
    RMC_DELIVERY_VIEW, /* it is in `shown` */
    RMC_DELIVERY_SAVE, /* answer with rmc_replica_give_state */
    RMC_DELIVERY_LOAD, /* answer with rmc_replica_took_state */
} rmc_delivery_kind_t;

typedef struct rmc_delivery {
    rmc_head_t head;
    const rmc_name_t *sender;
    const uint8_t *data; /* of a message or a state; valid until the next input but a message's */
    size_t size;
} rmc_delivery_t;

/* What the program is to get next. A view is consumed by this; a message comes again until
 * rmc_replica_consume. */
rmc_delivery_kind_t rmc_replica_next(rmc_replica_t *replica, rmc_delivery_t *delivery);
void rmc_replica_consume(rmc_replica_t *replica);

/* `status` is the program's. RMC_ENOMEM: nothing has changed. */
int rmc_replica_give_state(rmc_replica_t *replica, int status, const void *data, size_t size);
void rmc_replica_took_state(rmc_replica_t *replica, int status);

#endif
