/* What the files of the replica call in each other. A file calls only those listed before it. */
#ifndef RMC_AGREED_REPLICA_PARTS_H
#define RMC_AGREED_REPLICA_PARTS_H

#include "agreed/replica.h"
#include "agreed/timing.h"

#include <assert.h>
#include <inttypes.h>

/* A received protocol message of the replica's own group, with its header decoded. */
typedef struct rmc_msg {
    rmc_msg_header_t header;
    rmc_replica_peer_t *from;
    const uint8_t *bytes;
    size_t size;
    rmc_codec_t body;
} rmc_msg_t;

static inline unsigned rmc_bit(uint32_t number)
{
    return 1U << number;
}

/* A ballot is a round, from 1, above the 8 bits of its proposer's slot. */
static inline uint64_t rmc_ballot(uint64_t round, uint32_t proposer)
{
    return round << 8 | proposer;
}

static inline uint64_t rmc_ballot_round(uint64_t ballot)
{
    return ballot >> 8;
}

static inline unsigned rmc_ballot_proposer(uint64_t ballot)
{
    return ballot & UINT8_MAX;
}

static inline bool rmc_is_majority(const rmc_replica_t *replica, unsigned voters)
{
    return 2 * (uint32_t)__builtin_popcount(voters) > replica->view.epoch->voter_count;
}

/* How many votes commit a message. */
static inline uint32_t rmc_quorum(const rmc_epoch_t *epoch)
{
    return (uint32_t)rmc_max(epoch->voter_count / 2 + 1, epoch->least_quorum);
}

static inline bool rmc_is_wedged(const rmc_replica_t *replica)
{
    return replica->change.promised != 0;
}

/* Whether the job's record of the channel shows an epoch that this replica has yet to install. */
static inline bool rmc_is_behind_record(const rmc_replica_t *replica)
{
    return replica->job.record.epoch > replica->view.id;
}

/* For a member. NULL if that is this node. */
static inline rmc_replica_peer_t *rmc_orderer(const rmc_replica_t *replica)
{
    return replica->view.voters[replica->view.epoch->orderer_slot];
}

static inline const rmc_epoch_member_t *rmc_voter_at(const rmc_replica_t *replica, uint32_t slot)
{
    return &replica->view.epoch->members[replica->view.epoch->voters[slot]];
}

/* Whether some of this member's messages could be submitted, and have yet to be ordered. */
static inline bool rmc_awaits_ordering(const rmc_replica_t *replica)
{
    return replica->outbox.expected_count == 0 &&
           replica->outbox.ordered_seq < replica->outbox.log.end;
}

static inline void rmc_owe_msg(rmc_replica_t *replica, rmc_replica_peer_t *peer,
                               rmc_msg_type_t type)
{
    peer->owed |= rmc_bit(type);
    rmc_list_append(&replica->peers.owed, &peer->in_owed);
}

/* Makes rmc_replica_run return `at_ns` or an earlier time. */
static inline void rmc_replica_run_by(rmc_replica_t *replica, uint64_t at_ns)
{
    replica->deadline_ns = rmc_min(replica->deadline_ns, at_ns);
}

static inline void rmc_replica_retry_later(rmc_replica_t *replica)
{
    rmc_replica_run_by(replica, replica->now_ns + RMC_AGREED_RETRY_NS);
}

static inline bool rmc_replica_send(rmc_replica_t *replica, uint64_t to, const uint8_t *msg,
                                    size_t size)
{
    return replica->settings.ops->send(replica, to, msg, size);
}

/* The header of a message that is about this replica's own state. */
static inline rmc_msg_header_t rmc_own_header(const rmc_replica_t *replica, rmc_msg_type_t type,
                                              uint64_t position, uint64_t number)
{
    return (rmc_msg_header_t){.type = (uint8_t)type,
                              .tag = replica->admission.join_id,
                              .epoch = replica->view.id,
                              .position = position,
                              .number = number};
}

/* replica_output.c: timers, control messages, errors and the trace. */

/* Call on every run. True each time that `condition` has held for the delay without `progress`
 * changing. The delay doubles at each expiry. Brings the replica's deadline forward to the next. */
bool rmc_replica_timer_expired(rmc_replica_t *replica, rmc_replica_timer_t *timer, bool condition,
                               uint64_t progress, uint64_t delay_ns);
/* Sends the header, and then `*ballot` and `epoch` unless they are NULL. */
bool rmc_replica_send_control(rmc_replica_t *replica, uint64_t to, rmc_msg_header_t header,
                              const uint64_t *ballot, const rmc_epoch_t *epoch);
/* The header of the VIEW entry that begins the epoch. */
rmc_msg_header_t rmc_view_header(const rmc_epoch_t *epoch);
RMC_PRINTF(3, 4)
void rmc_replica_trace(rmc_replica_t *replica, const rmc_name_t *subject, const char *format, ...);

/* A line of the protocol trace, about a peer or about this node. With tracing off, the arguments
 * are not evaluated. */
#define RMC_TRACE_PEER(replica, subject, ...)                                                      \
    (RMC_UNLIKELY((replica)->settings.tracing) ? rmc_replica_trace(replica, subject, __VA_ARGS__)  \
                                               : (void)0)
#define RMC_TRACE_SELF(replica, ...) RMC_TRACE_PEER(replica, &(replica)->settings.name, __VA_ARGS__)

/* Makes the replica rejoin, once it has delivered what is committed. */
static inline void rmc_replica_lose_membership(rmc_replica_t *replica, const char *why)
{
    RMC_TRACE_SELF(replica, "loses its membership: %s", why);
    replica->admission.state = RMC_REPLICA_REMOVED;
}

/* peers.c: the nodes that this replica deals with, and which members the job's view has. */

typedef enum rmc_standing {
    RMC_STANDING_PRESENT,
    RMC_STANDING_ABSENT, /* it may come back under the same join id */
    RMC_STANDING_GONE,
} rmc_standing_t;

/* For a member of the installed epoch, this node included. `opener` is filled in if it is present.
 */
rmc_standing_t rmc_replica_standing(const rmc_replica_t *replica, const rmc_epoch_member_t *member,
                                    rmc_opener_info_t *opener);
rmc_replica_peer_t *rmc_replica_find_peer(const rmc_replica_t *replica, uint64_t id);
/* NULL if memory runs out. A peer that nothing needs is freed in some later run. */
rmc_replica_peer_t *rmc_replica_get_peer(rmc_replica_t *replica, const rmc_name_t *name);
bool rmc_replica_is_evicted(const rmc_replica_t *replica, const rmc_epoch_member_t *member);
/* The peer's log reaches `end` in `epoch`, at least. */
void rmc_replica_note_log(rmc_replica_t *replica, rmc_replica_peer_t *peer, uint64_t epoch,
                          uint64_t end);
/* Derives the view's sets and quorum. Call when the epoch or the job's view has changed. */
void rmc_replica_update_view(rmc_replica_t *replica);
void rmc_replica_prune_peers(rmc_replica_t *replica);
void rmc_replica_free_peers(rmc_replica_t *replica);

/* outbox.c: this member's own messages, and which members have consumed them. */

/* The position up to which the member at `index` is known to have consumed the log. */
uint64_t rmc_replica_consumed_by(const rmc_replica_t *replica, uint32_t index);
/* The next of this member's messages has been given `position`. */
void rmc_outbox_on_ordered(rmc_replica_t *replica, uint64_t position);
/* The seq of this member's first message at or after `position` in the log. */
uint64_t rmc_outbox_seq_at(const rmc_replica_t *replica, uint64_t position);
/* Reports the messages that the member at `index`, which `next` removes, has not consumed. */
void rmc_outbox_on_removal(rmc_replica_t *replica, uint32_t index, const rmc_epoch_t *next);
void rmc_outbox_on_epoch(rmc_replica_t *replica);
/* Drops all unsettled messages, and reports the members that may lack them. */
void rmc_outbox_abandon(rmc_replica_t *replica);
void rmc_outbox_run(rmc_replica_t *replica);

/* feed.c: the followers' stream. */

/* Before the installed epoch is replaced with `next`, and after. */
void rmc_feed_on_epoch_end(rmc_replica_t *replica, const rmc_epoch_t *next);
void rmc_feed_on_epoch(rmc_replica_t *replica);
/* The follower is to be told when the positions from `first` to before `end` are settled. */
void rmc_feed_note_unsettled(rmc_replica_t *replica, rmc_replica_peer_t *follower, uint64_t first,
                             uint64_t end);
void rmc_feed_on_settled(rmc_replica_t *replica);
void rmc_replica_run_feed(rmc_replica_t *replica);

/* ordering.c: submissions, entries and votes. */

void rmc_ordering_on_data(rmc_replica_t *replica, rmc_msg_t *msg);
void rmc_ordering_on_submit(rmc_replica_t *replica, rmc_msg_t *msg);
void rmc_ordering_on_resubmit(rmc_replica_t *replica, const rmc_msg_t *msg);
void rmc_ordering_on_ack(rmc_replica_t *replica, rmc_msg_t *msg);
bool rmc_ordering_send_ack(rmc_replica_t *replica, uint64_t to);
void rmc_ordering_run(rmc_replica_t *replica);

/* delivery.c: deliveries and state transfer. */

void rmc_delivery_on_state(rmc_replica_t *replica, rmc_msg_t *msg);
void rmc_delivery_on_no_state(rmc_replica_t *replica, const rmc_msg_t *msg);
/* The epoch whose state the program is waiting for from the node with that id, or 0. */
uint64_t rmc_delivery_awaited_epoch(const rmc_replica_t *replica, uint64_t provider);
/* Whether this node will send no more state for the epoch. */
bool rmc_delivery_has_provided(const rmc_replica_t *replica, uint64_t epoch);
void rmc_delivery_run(rmc_replica_t *replica);
void rmc_delivery_reset(rmc_replica_t *replica);

/* repair.c: polls, and fetching missing entries from peers. */

bool rmc_repair_sees_later_epoch(const rmc_replica_t *replica);
/* The member has written to this node as to another member, which a joiner then may be. */
void rmc_repair_seek_admission(rmc_replica_t *replica, rmc_replica_peer_t *member);
void rmc_repair_on_poll(rmc_replica_t *replica, rmc_msg_t *msg);
bool rmc_repair_send_poll(rmc_replica_t *replica, const rmc_replica_peer_t *peer);
/* Has a new voter sent the log from `position` on. */
void rmc_repair_push(rmc_replica_t *replica, rmc_replica_peer_t *voter, uint64_t position);
void rmc_repair_serve(rmc_replica_t *replica, rmc_replica_peer_t *peer);
void rmc_repair_run(rmc_replica_t *replica);

/* proposal.c: the members of the next epoch. */

/* The epoch that this voter would have follow the present one at `position`, or NULL if memory runs
 * out. Its orderer is this voter, unless `keeps_orderer` and the present one stays. */
rmc_epoch_t *rmc_proposal_make_next(const rmc_replica_t *replica, uint64_t position,
                                    bool keeps_orderer);
/* Brings the view's `check`, and what goes with it, up to date. */
void rmc_proposal_review(rmc_replica_t *replica);

/* install.c: from one epoch to the next. */

void rmc_install_on_view(rmc_replica_t *replica, rmc_msg_t *msg);
/* The log must hold every entry before the decided epoch. False: out of memory. */
bool rmc_install_epoch(rmc_replica_t *replica, rmc_epoch_t *decided);
void rmc_install_clear_change(rmc_replica_t *replica);
unsigned rmc_install_recent_takeovers(const rmc_replica_t *replica);

/* view_change.c: Paxos. */

void rmc_view_change_on_msg(rmc_replica_t *replica, rmc_msg_t *msg);
/* Sends a Paxos message from the present state, if one of that type is still due. */
bool rmc_view_change_send(rmc_replica_t *replica, uint64_t to, rmc_msg_type_t type);
void rmc_view_change_run(rmc_replica_t *replica);

/* admission.c: leaving, losing the quorum and rejoining. */

void rmc_admission_run(rmc_replica_t *replica);

#endif
