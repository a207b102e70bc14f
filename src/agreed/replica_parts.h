/* What the files of the replica call in each other. A file calls only those listed before it. */
#ifndef RMC_AGREED_REPLICA_PARTS_H
#define RMC_AGREED_REPLICA_PARTS_H

#include "agreed/replica.h"
#include "agreed/timing.h"
#include "core/base/identity.h"

#include <assert.h>
#include <inttypes.h>

/* A received protocol message, with its header decoded. */
typedef struct rmc_msg {
    rmc_msg_header_t header;
    rmc_replica_peer_t *from;
    const uint8_t *bytes;
    size_t size;
    rmc_codec_t body;
} rmc_msg_t;

static inline uint64_t rmc_bit(unsigned number)
{
    return UINT64_C(1) << number;
}

/* A ballot is a round, from 1, above the 8 bits of its proposer's member index. */
static inline uint64_t rmc_ballot(uint64_t round, uint8_t proposer)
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

static inline bool rmc_is_majority(const rmc_replica_t *replica, uint64_t members)
{
    return 2 * __builtin_popcountll(members) > replica->view.epoch.count;
}

/* Whether the replica has a quorum, in a view whose own entry is committed. */
static inline bool rmc_is_established(const rmc_replica_t *replica)
{
    return rmc_replica_has_quorum(replica) &&
           replica->ordering.committed > replica->view.epoch.position;
}

static inline bool rmc_is_orderer(const rmc_replica_t *replica)
{
    return replica->view.own_index == replica->view.epoch.orderer;
}

static inline bool rmc_is_wedged(const rmc_replica_t *replica)
{
    return replica->change.promised != 0;
}

static inline bool rmc_is_reachable(const rmc_replica_peer_t *peer)
{
    return peer->state == RMC_REPLICA_PEER_REACHABLE || peer->state == RMC_REPLICA_PEER_GAP_SEEN;
}

static inline void rmc_owe_msg(rmc_replica_peer_t *peer, rmc_msg_type_t type)
{
    peer->owed |= 1U << type;
}

/* Makes rmc_replica_run return `at_ns` or an earlier time. */
static inline void rmc_replica_run_by(rmc_replica_t *replica, uint64_t at_ns)
{
    replica->deadline_ns = rmc_min(replica->deadline_ns, at_ns);
}

static inline bool rmc_replica_send(rmc_replica_t *replica, uint64_t to, const uint8_t *msg,
                                    size_t size)
{
    return replica->settings.ops->send(replica, to, msg, size);
}

/* replica_output.c: timers, control messages, errors and the trace. */

/* Call on every run. True each time that `condition` has held for the delay without `progress`
 * changing. The delay doubles at each expiry. Brings the replica's deadline forward to the next. */
bool rmc_replica_timer_expired(rmc_replica_t *replica, rmc_replica_timer_t *timer, bool condition,
                               uint64_t progress, uint64_t delay_ns);
bool rmc_replica_send_control(rmc_replica_t *replica, uint64_t to, const rmc_msg_writer_t *writer);
/* Reports an error, for which the replica then leaves the channel. `text` is static. */
void rmc_replica_fail(rmc_replica_t *replica, const rmc_name_t *peer, int status, const char *text);
RMC_PRINTF(3, 4)
void rmc_replica_trace(rmc_replica_t *replica, const rmc_name_t *subject, const char *format, ...);

/* A line of the protocol trace, about a peer or about this node. With tracing off, the arguments
 * are not evaluated. */
#define RMC_TRACE_PEER(replica, subject, ...)                                                      \
    (RMC_UNLIKELY((replica)->settings.tracing) ? rmc_replica_trace(replica, subject, __VA_ARGS__)  \
                                               : (void)0)
#define RMC_TRACE_SELF(replica, ...) RMC_TRACE_PEER(replica, &(replica)->settings.name, __VA_ARGS__)

/* Traces why this node cannot join yet, once for each change of reason. `why` is static. */
static inline void rmc_replica_trace_wait(rmc_replica_t *replica, const char *why)
{
    if (why != replica->admission.traced_wait)
        RMC_TRACE_SELF(replica, "waits to join: %s", why);
    replica->admission.traced_wait = why;
}

/* Makes the replica rejoin, once it has delivered what is committed. */
static inline void rmc_replica_lose_membership(rmc_replica_t *replica, const char *why)
{
    RMC_TRACE_SELF(replica, "loses its membership: %s", why);
    replica->admission.state = RMC_REPLICA_REJOINING;
}

/* peers.c: hellos, and which peers are reachable. */

rmc_replica_peer_t *rmc_replica_find_peer(const rmc_replica_t *replica, uint64_t id);
rmc_replica_hello_t rmc_replica_own_hello(const rmc_replica_t *replica);
void rmc_replica_on_hello(rmc_replica_t *replica, const rmc_name_t *from, rmc_codec_t *body);
/* The peer's log reaches `end` in `epoch`, at least. */
void rmc_replica_peer_note_log(rmc_replica_peer_t *peer, uint64_t epoch, uint64_t end);
/* Derives the view's sets and quorum. Call when the epoch or a peer has changed. */
void rmc_replica_update_view(rmc_replica_t *replica);
void rmc_replica_run_peers(rmc_replica_t *replica);

/* ordering.c: submissions, entries and votes. */

void rmc_ordering_on_data(rmc_replica_t *replica, rmc_msg_t *msg);
void rmc_ordering_on_submit(rmc_replica_t *replica, rmc_msg_t *msg);
void rmc_ordering_on_ack(rmc_replica_t *replica, const rmc_msg_t *msg);
void rmc_ordering_send_due_ack(rmc_replica_t *replica);
/* The position up to which the member at `index` is known to have consumed the log. */
uint64_t rmc_ordering_consumed_by(const rmc_replica_t *replica, unsigned index);
void rmc_ordering_run(rmc_replica_t *replica);

/* outbox.c: which members have consumed this member's messages. */

/* The seq of this member's first message at or after `position` in the log. */
uint64_t rmc_outbox_seq_at(const rmc_replica_t *replica, uint64_t position);
/* Reports the messages that the member at `index`, which `next` removes, has not consumed. */
void rmc_outbox_on_removal(rmc_replica_t *replica, unsigned index, const rmc_epoch_t *next);
/* Drops all unsettled messages, and reports the members that may lack them. */
void rmc_outbox_abandon(rmc_replica_t *replica);
void rmc_outbox_run(rmc_replica_t *replica);

/* repair.c: fetching missing entries from peers. */

/* Whether a reachable peer is in a later epoch of this group. */
bool rmc_repair_sees_later_epoch(const rmc_replica_t *replica);
/* Whether such a peer has been a member for long enough to hold all that this replica lacks. */
bool rmc_repair_can_catch_up(const rmc_replica_t *replica);
void rmc_repair_on_fetch(rmc_replica_t *replica, const rmc_msg_t *msg);
void rmc_repair_on_not_member(rmc_replica_t *replica, const rmc_msg_t *msg);
void rmc_repair_serve(rmc_replica_t *replica, rmc_replica_peer_t *peer);
void rmc_repair_run(rmc_replica_t *replica);

/* delivery.c: deliveries and state transfer. */

void rmc_delivery_on_state(rmc_replica_t *replica, rmc_msg_t *msg);
/* Whether the state for the installed epoch is needed and has not arrived in time. */
bool rmc_delivery_state_timed_out(const rmc_replica_t *replica);
void rmc_delivery_run(rmc_replica_t *replica);
void rmc_state_copy_drop(rmc_state_copy_t *copy);

/* proposal.c: the members of the next epoch. */

/* The epoch that this replica would have follow the present one at `position`. */
void rmc_proposal_make_next(const rmc_replica_t *replica, uint64_t position, rmc_epoch_t *next);
/* The first epoch of a new group. */
void rmc_proposal_make_first(const rmc_replica_t *replica, uint32_t group_id, rmc_epoch_t *first);
bool rmc_proposal_would_change_view(const rmc_replica_t *replica);

/* install.c: from one epoch to the next. */

void rmc_install_on_view(rmc_replica_t *replica, rmc_msg_t *msg);
/* The log must hold every entry before the decided epoch. False: out of memory. */
bool rmc_install_epoch(rmc_replica_t *replica, const rmc_epoch_t *decided);
unsigned rmc_install_recent_takeovers(const rmc_replica_t *replica);

/* view_change.c: Paxos. */

void rmc_view_change_on_msg(rmc_replica_t *replica, rmc_msg_t *msg);
/* Encodes a Paxos message from the present state. False: none of that type is due any more. */
bool rmc_view_change_encode(rmc_replica_t *replica, rmc_msg_type_t type, rmc_msg_writer_t *writer);
void rmc_view_change_run(rmc_replica_t *replica);

/* election.c: the choice of a founder. */

/* For a joiner. Returns NULL if it is to found the channel now, or else why not, for the trace. */
const char *rmc_election_run(rmc_replica_t *replica);

/* admission.c: founding, leaving, losing the quorum and rejoining. */

void rmc_admission_run(rmc_replica_t *replica);

#endif
