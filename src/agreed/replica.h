/* One node's replica of an agreed channel, as a pure state machine: protocol messages and the time
 * go in; protocol messages, deliveries and a deadline come out.
 *
 * The algorithm is virtually synchronous Paxos (Birman, Malkhi and van Renesse, 2010). Within an
 * epoch one member orders the messages, and a message is delivered once a majority holds it. An
 * epoch ends by one instance of Paxos, which fixes its last message and the next members.
 *
 * Safety needs only that protocol messages arrive whole or not at all. Progress needs that any loss
 * of them is followed by rmc_replica_on_gap or rmc_replica_on_peer_lost. */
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
/* Messages from the node may have been lost. */
void rmc_replica_on_gap(rmc_replica_t *replica, uint64_t id);
/* The node has failed or, if `departed`, left. */
void rmc_replica_on_peer_lost(rmc_replica_t *replica, uint64_t id, bool departed);
/* Makes the replica send a hello and an acknowledgement, as when there may be a new peer. */
void rmc_replica_schedule_hello(rmc_replica_t *replica);
void rmc_replica_add_roles(rmc_replica_t *replica, unsigned flags);
/* RMC_ENOENT: no other member matches. */
int rmc_replica_evict(rmc_replica_t *replica, const rmc_name_t *member);
/* Asks to be removed by the next view, after which the state is RMC_REPLICA_LEFT. */
void rmc_replica_leave(rmc_replica_t *replica);
/* Leaves without waiting for a view. */
void rmc_replica_leave_now(rmc_replica_t *replica);

static inline void rmc_replica_set_job(rmc_replica_t *replica, rmc_replica_job_t job)
{
    replica->job = job;
}

/* For a member, which needs to know no more of the job. */
static inline void rmc_replica_set_others(rmc_replica_t *replica, uint32_t others)
{
    replica->job.others = others;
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

static inline bool rmc_replica_is_member(const rmc_replica_t *replica)
{
    return replica->admission.state == RMC_REPLICA_MEMBER;
}

static inline bool rmc_replica_is_leaving(const rmc_replica_t *replica)
{
    return replica->admission.leaving;
}

/* Whether it has left, and its goodbye has been sent. */
static inline bool rmc_replica_has_said_goodbye(const rmc_replica_t *replica)
{
    return replica->admission.state == RMC_REPLICA_LEFT && !replica->peers.owes_hello;
}

/* The error that makes the replica leave, or 0. */
static inline int rmc_replica_failure(const rmc_replica_t *replica)
{
    return replica->admission.failure;
}

/* Whether it is a member, and reaches a majority of its view at this moment. */
static inline bool rmc_replica_has_quorum(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) && replica->view.has_quorum;
}

/* Whether it has lacked a quorum for so long that the program should know. */
static inline bool rmc_replica_has_lost_quorum(const rmc_replica_t *replica)
{
    return replica->admission.quorum_lost;
}

/* The latest installed epoch, which may be ahead of the deliveries. Its id is 0 while joining. */
static inline const rmc_epoch_t *rmc_replica_epoch(const rmc_replica_t *replica)
{
    return &replica->view.epoch;
}

static inline uint32_t rmc_replica_receivers(const rmc_replica_t *replica)
{
    return (uint32_t)__builtin_popcountll(replica->view.receivers);
}

bool rmc_replica_reaches(const rmc_replica_t *replica, uint64_t id);

/* The index of the member that `pattern` matches, or RMC_NO_INDEX. */
uint8_t rmc_replica_find_member(const rmc_replica_t *replica, const rmc_name_t *pattern);

/* Gives, once each, the reachable peers that a view has removed against their will. Then NULL. */
const rmc_name_t *rmc_replica_take_removed(rmc_replica_t *replica);

/* Sending. */

static inline bool rmc_replica_has_window(const rmc_replica_t *replica)
{
    return replica->outbox.log.bytes < replica->settings.window;
}

static inline bool rmc_replica_is_half_empty(const rmc_replica_t *replica)
{
    return replica->outbox.log.bytes <= replica->settings.window / 2;
}

/* Adds a message to the outbox. The caller writes the payload to the result, which is NULL if
 * memory runs out, and then calls rmc_replica_submit. Check rmc_replica_has_window first. */
uint8_t *rmc_replica_compose(rmc_replica_t *replica, rmc_tag_t tag, unsigned kind, size_t size);
void rmc_replica_submit(rmc_replica_t *replica);

/* While paused, the outbox takes messages but submits none. */
static inline void rmc_replica_pause_outbox(rmc_replica_t *replica, bool paused)
{
    replica->outbox.paused = paused;
}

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

/* Whether its next run broadcasts several entries. */
static inline bool rmc_replica_has_burst(const rmc_replica_t *replica)
{
    return rmc_replica_is_member(replica) &&
           replica->view.own_index == replica->view.epoch.orderer &&
           replica->ordering.broadcast + 1 < replica->ordering.log.end;
}

/* Whether the member at `index` receives, and has yet to consume some of this node's messages. */
bool rmc_replica_is_behind(const rmc_replica_t *replica, unsigned index);

/* Delivering. */

typedef enum rmc_delivery_kind {
    RMC_DELIVERY_NONE,
    RMC_DELIVERY_MESSAGE,
    RMC_DELIVERY_VIEW, /* see rmc_replica_delivered_epoch */
    RMC_DELIVERY_SAVE, /* answer with rmc_replica_on_state_saved */
    RMC_DELIVERY_LOAD, /* answer with rmc_replica_on_state_loaded */
} rmc_delivery_kind_t;

typedef struct rmc_delivery {
    rmc_msg_header_t header;
    const rmc_name_t *sender;
    const uint8_t *data; /* of a message or a state. Composing and submitting leave it valid */
    size_t size;
} rmc_delivery_t;

/* What the program is to get next. A view is returned once. A message is returned again until
 * rmc_replica_consume is called. */
rmc_delivery_kind_t rmc_replica_next(rmc_replica_t *replica, rmc_delivery_t *delivery);
void rmc_replica_consume(rmc_replica_t *replica);

/* `status` is what the program's function returned. RMC_ENOMEM: nothing has changed. */
int rmc_replica_on_state_saved(rmc_replica_t *replica, int status, const void *data, size_t size);
void rmc_replica_on_state_loaded(rmc_replica_t *replica, int status);

/* Whether a saved state has yet to be sent. The next save waits for that. */
static inline bool rmc_replica_is_sending_state(const rmc_replica_t *replica)
{
    return replica->delivery.outgoing.msg != NULL;
}

static inline const rmc_epoch_t *rmc_replica_delivered_epoch(const rmc_replica_t *replica)
{
    return &replica->delivery.epoch;
}

static inline uint64_t rmc_replica_committed(const rmc_replica_t *replica)
{
    return replica->ordering.committed;
}

static inline uint64_t rmc_replica_consumed(const rmc_replica_t *replica)
{
    return replica->ordering.consumed;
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

/* Counts a delivered message whose payload turned out to be malformed. */
static inline void rmc_replica_count_invalid(rmc_replica_t *replica)
{
    replica->invalid_msgs++;
}

#endif
