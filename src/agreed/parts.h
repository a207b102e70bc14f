/* What the files of the replica ask of each other. */
#ifndef RMC_AGREED_PARTS_H
#define RMC_AGREED_PARTS_H

#include "agreed/replica.h"
#include "core/base/identity.h"

#include <assert.h>

/* A memo that has come in, with its head read. */
typedef struct rmc_memo {
    rmc_head_t head;
    rmc_fellow_t *from;
    const uint8_t *bytes;
    size_t size;
    rmc_codec_t body;
} rmc_memo_t;

static inline uint64_t rmc_bit(unsigned number)
{
    return UINT64_C(1) << number;
}

static inline bool rmc_is_majority(const rmc_replica_t *replica, uint64_t seats)
{
    return 2 * __builtin_popcountll(seats) > replica->epoch.count;
}

/* Whether it hears a majority of a view that a majority has voted for. */
static inline bool rmc_is_established(const rmc_replica_t *replica)
{
    return replica->state == RMC_REPLICA_MEMBER && replica->working &&
           replica->committed > replica->epoch.position;
}

static inline bool rmc_is_orderer(const rmc_replica_t *replica)
{
    return replica->seat == replica->epoch.orderer;
}

static inline bool rmc_is_wedged(const rmc_replica_t *replica)
{
    return replica->change.promised != 0;
}

/* replica.c */

/* True each time that `condition` has held for a delay without `mark` changing. The delay doubles
 * each time. Sees to it that the replica runs when it is up. */
bool rmc_replica_has_lasted(rmc_replica_t *replica, rmc_patience_t *patience, bool condition,
                            uint64_t mark, uint64_t delay_ns);
bool rmc_replica_post(rmc_replica_t *replica, uint64_t to, const rmc_draft_t *draft);
void rmc_replica_complain(rmc_replica_t *replica, const rmc_name_t *peer, int status,
                          const char *text);

/* fellows.c: who is there. */

rmc_fellow_t *rmc_fellows_find(const rmc_replica_t *replica, uint64_t id);
/* The seat that this session of the node has in `epoch`, or RMC_UNSEATED. */
uint8_t rmc_epoch_find(const rmc_epoch_t *epoch, uint64_t id, uint32_t session);
void rmc_fellows_on_greeting(rmc_replica_t *replica, const rmc_name_t *from, rmc_codec_t *body);
/* Call when the epoch or a fellow has changed. */
void rmc_fellows_review(rmc_replica_t *replica);
void rmc_fellows_run(rmc_replica_t *replica);
rmc_greeting_t rmc_fellows_own_greeting(const rmc_replica_t *replica);
bool rmc_greeting_lists(const rmc_greeting_t *greeting, uint64_t id, uint32_t session);

/* admission.c: who is to be a member. */

/* Makes the epoch that should follow this one at `position`. */
void rmc_admission_draw_up(const rmc_replica_t *replica, uint64_t position, rmc_epoch_t *next);
bool rmc_admission_is_outdated(const rmc_replica_t *replica);
/* Founds the channel, gives up, and tells the program of a lost majority, as each is due. */
void rmc_admission_run(rmc_replica_t *replica);

/* election.c */

/* Whether this node is to found the channel now. */
bool rmc_election_run(rmc_replica_t *replica);

/* order.c: messages and acknowledgements. */

void rmc_order_on_message(rmc_replica_t *replica, rmc_memo_t *memo);
void rmc_order_on_submit(rmc_replica_t *replica, rmc_memo_t *memo);
void rmc_order_on_ack(const rmc_memo_t *memo);
void rmc_order_run(rmc_replica_t *replica);
/* Sends an acknowledgement if one is due. */
void rmc_order_acknowledge(rmc_replica_t *replica);
uint64_t rmc_order_consumed_by(const rmc_replica_t *replica, unsigned seat);

/* tally.c: who has this member's messages. */

/* The number of its first message at or after `position`. */
uint64_t rmc_tally_seq_at(const rmc_replica_t *replica, uint64_t position);
/* Names the members that `next` leaves out, and that are short of some. */
void rmc_tally_on_view(rmc_replica_t *replica, const rmc_epoch_t *next);
/* Gives up all that are unsettled, and names who may lack them. */
void rmc_tally_abandon(rmc_replica_t *replica);
void rmc_tally_run(rmc_replica_t *replica);

/* install.c: from one epoch to the next. */

void rmc_install_on_view(rmc_replica_t *replica, rmc_memo_t *memo);
/* `next` has been decided, and this member holds what precedes it. False: out of memory. */
bool rmc_install(rmc_replica_t *replica, const rmc_epoch_t *next);
/* Ends the membership with a loss, and seeks to join again. */
void rmc_install_give_up(rmc_replica_t *replica);

/* change.c: Paxos. */

void rmc_change_on_memo(rmc_replica_t *replica, rmc_memo_t *memo);
void rmc_change_run(rmc_replica_t *replica);
/* An epoch has brought a new orderer and nothing else. */
void rmc_change_on_handover(rmc_replica_t *replica);
/* Writes a memo of Paxos as it stands now. False: there is none of that type to send. */
bool rmc_change_draft(rmc_replica_t *replica, rmc_memo_type_t type, rmc_draft_t *draft);

/* repair.c: entries that did not come from the orderer. */

void rmc_repair_note_reach(rmc_fellow_t *fellow, uint64_t epoch, uint64_t held);
/* Whether a fellow is in a later epoch and, with `useful`, has been a member long enough to have
 * all that this one lacks. */
bool rmc_repair_is_overtaken(const rmc_replica_t *replica, bool useful);
void rmc_repair_on_fetch(rmc_replica_t *replica, rmc_memo_t *memo);
void rmc_repair_on_refusal(rmc_replica_t *replica, rmc_memo_t *memo);
void rmc_repair_run(rmc_replica_t *replica);
void rmc_repair_serve(rmc_replica_t *replica, rmc_fellow_t *fellow);

/* delivery.c */

void rmc_delivery_on_state(rmc_replica_t *replica, rmc_memo_t *memo);
void rmc_delivery_run(rmc_replica_t *replica);
/* Whether it keeps state and lacks that of the present origin. */
bool rmc_delivery_is_needy(const rmc_replica_t *replica);
void rmc_state_copy_drop(rmc_state_copy_t *copy);

#endif
