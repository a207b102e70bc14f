/* One node's replica of an agreed channel, as a pure state machine: protocol messages, the job's
 * view and the time go in; protocol messages, deliveries and a deadline come out.
 *
 * The algorithm is virtually synchronous Paxos (Birman, Malkhi and van Renesse, 2010). Within an
 * epoch one voter orders the messages, and a message is committed once a majority of the voters
 * holds it. The orderer then feeds it to the followers. An epoch ends by one instance of Paxos
 * among its voters, which fixes its last message, and the next members and voters.
 *
 * Safety needs only that protocol messages arrive whole or not at all. */
#ifndef RMC_AGREED_REPLICA_H
#define RMC_AGREED_REPLICA_H

#include "agreed/replica_state.h"

void rmc_replica_init(rmc_replica_t *replica, const rmc_replica_settings_t *settings);
void rmc_replica_fini(rmc_replica_t *replica);

/* Does all that is due. Returns when to run the replica next, or RMC_NEVER. */
uint64_t rmc_replica_run(rmc_replica_t *replica, uint64_t now_ns);

/* Inputs. Each must be followed, sooner or later, by rmc_replica_run. */

/* `bytes` is aligned to 8. A malformed message is counted and dropped. */
void rmc_replica_on_msg(rmc_replica_t *replica, const rmc_name_t *from, const uint8_t *bytes,
                        size_t size);
/* Messages from or to the node may have been lost. */
void rmc_replica_on_gap(rmc_replica_t *replica, uint64_t id);
/* The job's view has changed. */
void rmc_replica_set_job(rmc_replica_t *replica, const rmc_replica_job_t *job);
void rmc_replica_add_roles(rmc_replica_t *replica, unsigned flags);
/* RMC_ENOENT: no other member matches. */
int rmc_replica_evict(rmc_replica_t *replica, const rmc_name_t *member);
/* Asks to be removed by the next view, after which the state is RMC_REPLICA_LEFT. */
void rmc_replica_leave(rmc_replica_t *replica);
/* Leaves without waiting for a view. */
void rmc_replica_leave_now(rmc_replica_t *replica);
/* Reports an error, for which the replica then leaves the channel. `text` is static. */
void rmc_replica_fail(rmc_replica_t *replica, const rmc_name_t *peer, int status, const char *text);

/* Makes a voter acknowledge again, as when another has begun to receive. */
static inline void rmc_replica_repeat_ack(rmc_replica_t *replica)
{
    replica->ordering.owes_ack = true;
}

/* The feed's stream, at the orderer. Counts are of its messages. */

void rmc_replica_on_feed_settled(rmc_replica_t *replica, uint64_t count);
void rmc_replica_on_feed_ended(rmc_replica_t *replica, uint64_t id, uint64_t consumed_count);
void rmc_replica_on_feed_stalled(rmc_replica_t *replica, uint64_t id);

/* Founding and joining. */

/* What this node is to say of itself in the job's view. */
rmc_member_note_t rmc_replica_note(const rmc_replica_t *replica);
/* For a joiner: asks to join that group, or with 0 none. */
void rmc_replica_set_group(rmc_replica_t *replica, uint32_t group);
/* For a joiner: the first epoch of its group, or NULL if memory runs out. Unless `forced`, messages
 * need a majority of the named voters. */
rmc_epoch_t *rmc_replica_propose_first(const rmc_replica_t *replica, bool forced);
/* Returns false if memory runs out. */
bool rmc_replica_found(rmc_replica_t *replica, rmc_epoch_t *first);
/* For a member whose group has ended. `why` is for the trace. */
void rmc_replica_yield(rmc_replica_t *replica, const char *why);
/* Traces why this node cannot join yet, once for each change of reason. `why` is static. */
void rmc_replica_trace_wait(rmc_replica_t *replica, const char *why);
bool rmc_replica_names_voter(const rmc_replica_t *replica, uint32_t rank);

/* Gives, once, the epoch that has removed this node, with its reference. Otherwise NULL. */
static inline rmc_epoch_t *rmc_replica_take_successor(rmc_replica_t *replica)
{
    rmc_epoch_t *successor = replica->admission.successor;

    replica->admission.successor = NULL;
    return successor;
}

/* Membership. */

static inline const rmc_replica_settings_t *rmc_replica_settings(const rmc_replica_t *replica)
{
    return &replica->settings;
}

static inline rmc_replica_state_t rmc_replica_state(const rmc_replica_t *replica)
{
    return replica->admission.state;
}

static inline uint32_t rmc_replica_group(const rmc_replica_t *replica)
{
    return replica->admission.group;
}

static inline uint32_t rmc_replica_join_id(const rmc_replica_t *replica)
{
    return replica->admission.join_id;
}

static inline bool rmc_replica_is_member(const rmc_replica_t *replica)
{
    return replica->admission.state == RMC_REPLICA_MEMBER;
}

static inline bool rmc_replica_is_voter(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) && replica->view.own_slot != RMC_NO_INDEX;
}

static inline bool rmc_replica_is_orderer(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) &&
           replica->view.own_index == replica->view.epoch->orderer;
}

static inline bool rmc_replica_is_leaving(const rmc_replica_t *replica)
{
    return replica->admission.leaving;
}

/* Whether a peer in a later epoch may hold all that this replica lacks. */
bool rmc_repair_can_catch_up(const rmc_replica_t *replica);

/* The error that makes the replica leave, or 0. */
static inline int rmc_replica_failure(const rmc_replica_t *replica)
{
    return replica->admission.failure;
}

/* Whether it is a member, and the job's view has enough of its voters at this moment. */
static inline bool rmc_replica_has_quorum(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) && replica->view.has_quorum;
}

static inline bool rmc_replica_has_all_voters(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) &&
           replica->view.present + 1 == 1U << replica->view.epoch->voter_count;
}

/* Whether it has lacked a quorum for so long that the program should know. */
static inline bool rmc_replica_has_lost_quorum(const rmc_replica_t *replica)
{
    return replica->admission.quorum_lost;
}

/* The latest installed epoch, which may be ahead of the deliveries. NULL while joining. */
static inline const rmc_epoch_t *rmc_replica_epoch(const rmc_replica_t *replica)
{
    return replica->view.epoch;
}

/* The epoch that this voter has accepted to follow that one, or NULL. */
static inline const rmc_epoch_t *rmc_replica_accepted(const rmc_replica_t *replica)
{
    return replica->change.accepted;
}

/* Sending. */

/* How many more bytes the outbox takes. While that is not 0, it takes a message of any size. */
static inline uint64_t rmc_replica_window(const rmc_replica_t *replica)
{
    return rmc_excess(replica->settings.window, replica->outbox.log.bytes);
}

/* Adds a message to the outbox. The caller writes the payload to the result, which is NULL if
 * memory runs out. */
uint8_t *rmc_replica_compose(rmc_replica_t *replica, rmc_tag_t tag, unsigned kind, size_t size);

/* Nothing is submitted until each of these ranks has been a member. */
int rmc_replica_expect(rmc_replica_t *replica, const uint32_t *ranks, size_t count);

/* Slow members are reported, and evicted, only while the program waits for its messages. */
static inline void rmc_replica_set_awaited(rmc_replica_t *replica, bool awaited)
{
    replica->outbox.awaited = awaited;
}

typedef struct rmc_outbox_progress {
    uint64_t settled_seq;                       /* the fate of every earlier message is known */
    uint64_t end_seq;                           /* of the next message */
    uint64_t subscribed_from, subscribed_until; /* the latest run of messages that had a receiver */
} rmc_outbox_progress_t;

static inline rmc_outbox_progress_t rmc_replica_outbox_progress(const rmc_replica_t *replica)
{
    const rmc_replica_outbox_t *outbox = &replica->outbox;
    return (rmc_outbox_progress_t){outbox->log.first, outbox->log.end, outbox->subscribed_from,
                                   outbox->subscribed_until};
}

/* Whether the whole outbox has been ordered, and the whole log committed. */
static inline bool rmc_replica_is_all_committed(const rmc_replica_t *replica)
{
    return replica->outbox.ordered_seq == replica->outbox.log.end &&
           replica->ordering.committed == replica->ordering.log.end;
}

/* Visits the members, and expected ranks, that have yet to consume some of this node's messages. */
void rmc_replica_visit_behind(const rmc_replica_t *replica,
                              void (*visit)(const rmc_name_t *name, void *arg), void *arg);

/* Delivering. The program may use a delivery while the replica runs on, until it answers. */

#define RMC_DELIVERY_BATCH_MAX 256U

typedef enum rmc_delivery_kind {
    RMC_DELIVERY_NONE,
    RMC_DELIVERY_NO_MEMORY,
    RMC_DELIVERY_MESSAGES, /* answer with rmc_replica_on_consumed */
    RMC_DELIVERY_VIEW,     /* is given once, and needs no answer */
    RMC_DELIVERY_SAVE,     /* answer with rmc_replica_on_state_saved */
    RMC_DELIVERY_LOAD,     /* answer with rmc_replica_on_state_loaded */
} rmc_delivery_kind_t;

typedef struct rmc_delivery {
    rmc_epoch_t *epoch; /* the view, or the one that the messages are in */
    uint32_t count;
    rmc_log_entry_t entries[RMC_DELIVERY_BATCH_MAX]; /* whole DATA messages, or one STATE */
} rmc_delivery_t;

/* What the program is to get next. */
rmc_delivery_kind_t rmc_replica_next(rmc_replica_t *replica, rmc_delivery_t *delivery);
/* The rest of the batch is given again. */
void rmc_replica_on_consumed(rmc_replica_t *replica, uint32_t count);
/* `status` is what the program's function returned. RMC_ENOMEM: the save is asked for again. */
int rmc_replica_on_state_saved(rmc_replica_t *replica, int status, const void *data, size_t size);
void rmc_replica_on_state_loaded(rmc_replica_t *replica, int status);

/* Differs whenever rmc_replica_next may have something new. 0: it has nothing. */
uint64_t rmc_replica_delivery_stamp(const rmc_replica_t *replica);

/* Whether the program keeps state and has none. */
bool rmc_replica_needs_state(const rmc_replica_t *replica);

/* Whether some joiner has yet to confirm a state that has been sent. */
static inline void rmc_replica_set_providing(rmc_replica_t *replica, bool is_providing)
{
    replica->delivery.is_providing = is_providing;
}

/* A joiner has consumed nothing. */
static inline uint64_t rmc_replica_consumed(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) ? replica->ordering.consumed : 0;
}

/* Not 0: the program must get a loss event with this status before the next delivery. */
static inline int rmc_replica_loss(const rmc_replica_t *replica)
{
    return replica->admission.loss;
}

static inline void rmc_replica_clear_loss(rmc_replica_t *replica)
{
    replica->admission.loss = 0;
}

#endif
