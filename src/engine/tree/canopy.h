/* The receivers that a node serves with one stream, directly or through others. A sender's canopy
 * holds them all. It divides them among a few branches, offers the stream to the head of each, and
 * hands that head the rest of the branch for a canopy of its own.
 *
 * A branch reports how far its slowest listener has come. If its head goes, that report stands
 * still and keeps the bytes in every ring above, while the others are planted again. A listener
 * ends only by word passed up the branch, so no report can overtake the news of a loss. */
#ifndef RMC_ENGINE_TREE_CANOPY_H
#define RMC_ENGINE_TREE_CANOPY_H

#include "engine/sending/reader.h"
#include "engine/tree/roster.h"

/* One member's subscription to the stream. */
typedef struct rmc_listener {
    rmc_list_t in_list; /* its branch's, or the canopy's unplanted */
    struct rmc_branch *branch;
    rmc_card_t card;
    uint32_t subscription;
    uint8_t flags;
    bool was_planted;
    bool evicted;                 /* it no longer counts, and has yet to be told */
    rmc_undelivered_t *open_miss; /* the ledger's, meanwhile */
    rmc_mark_t start;
    uint64_t live_seq;
    rmc_progress_t known; /* it had come this far at least when it was last planted */
} rmc_listener_t;

typedef struct rmc_branch {
    struct rmc_canopy *canopy;
    rmc_list_t in_canopy;
    rmc_list_t listeners; /* the head first */
    uint32_t size;
    bool solitary;  /* its head relays to nobody */
    uint64_t start; /* its head has no bytes before this */

    rmc_entry_t *awaited; /* the head's, until there is a link to it */
    struct rmc_branch *next_waiting;
    rmc_progress_t progress; /* until there is a reader */
    rmc_reader_t *reader;

    uint64_t rested_at;
    rmc_edits_t edits;
    uint64_t laggard;
    bool overhears; /* the sender's multicast reaches its head */
    bool overheard; /* the same, at the last batch */
} rmc_branch_t;

typedef struct rmc_canopy {
    rmc_outbound_t *outbound;
    rmc_map_t listeners;
    rmc_list_t unplanted;
    rmc_progress_t unplanted_least;
    rmc_list_t branches;
    rmc_map_t branches_by_host;
    rmc_list_t in_untended;
} rmc_canopy_t;

/* Listeners, in canopy.c. */

/* At the sender: the member's stream starts now, though nothing is sent until there is a message.
 */
void rmc_canopy_admit(rmc_outbound_t *outbound, const rmc_entry_t *entry, uint32_t subscription,
                      unsigned flags);
void rmc_canopy_withdraw(rmc_outbound_t *outbound, const rmc_entry_t *entry, uint32_t subscription);

/* Returns whether any receiver has that name. */
bool rmc_canopy_evict(rmc_outbound_t *outbound, const rmc_name_t *pattern);

/* At a relay: takes on the listener in a GRAFT. */
int rmc_canopy_graft(rmc_outbound_t *outbound, const rmc_notice_t *graft);

/* Frees a listener, and passes word of it to the sender. `flags` are a PRUNE's. */
void rmc_canopy_prune(rmc_canopy_t *canopy, rmc_listener_t *listener,
                      const rmc_progress_t *progress, unsigned flags);
void rmc_canopy_on_prune(rmc_peer_t *peer, const rmc_notice_t *notice);
void rmc_canopy_on_stray(rmc_peer_t *peer, const rmc_notice_t *notice);

/* Frees a listener, and tells nobody. */
void rmc_canopy_forget(rmc_canopy_t *canopy, rmc_listener_t *listener);

/* Puts a listener that is on no list with the unplanted. */
void rmc_canopy_uproot(rmc_canopy_t *canopy, rmc_listener_t *listener);

/* Has the unplanted planted at the next run. `canopy` may be NULL. */
static inline void rmc_canopy_plan(rmc_canopy_t *canopy)
{
    if (canopy != NULL && !rmc_list_empty(&canopy->unplanted))
        rmc_list_append(&canopy->outbound->engine->tree->untended, &canopy->in_untended);
}

/* Lowers `*least` to the slowest listener's progress, and returns that one's id, or 0. */
uint64_t rmc_canopy_least(const rmc_canopy_t *canopy, rmc_progress_t *least);

/* Adds the listeners that have yet to confirm the messages before `seq`. */
void rmc_canopy_name_behind(const rmc_canopy_t *canopy, uint64_t seq, rmc_names_t *names);

/* Sends every head `end`, and frees the canopy, if there is one. */
void rmc_canopy_close(rmc_outbound_t *outbound, const rmc_notice_t *end);

/* This node's own listeners are all lost to it. */
void rmc_canopies_clear(rmc_tree_t *tree);

/* Branches, in branch.c. */

void rmc_canopy_tend(rmc_canopy_t *canopy);
void rmc_canopies_on_linked(rmc_peer_t *peer);
void rmc_canopies_on_gone(rmc_entry_t *entry);

/* Lets the branches that have consumed up to `position` give their pages back. Returns whether all
 * have. `canopy` may be NULL. */
bool rmc_canopy_rest(const rmc_canopy_t *canopy, uint64_t position);

/* Tells a listener that no END will reach where the stream ended. */
void rmc_listener_tell_missed(const rmc_outbound_t *outbound, const rmc_listener_t *listener,
                              uint64_t end_seq);

/* Sends the head `end`, uproots every listener and frees the branch. */
void rmc_branch_fell(rmc_branch_t *branch, const rmc_notice_t *end);
void rmc_branch_on_release(rmc_branch_t *branch, const rmc_notice_t *notice);
void rmc_branch_on_departure(rmc_branch_t *branch, rmc_departure_t how);

/* The id of its slowest listener, or of its head if that has stopped answering. */
uint64_t rmc_branch_laggard(const rmc_branch_t *branch);

/* The reader's peer, or the slowest in its branch. */
rmc_name_t rmc_reader_laggard(const rmc_reader_t *reader);

/* Takes in what the ack says of the branch, and strikes out what cannot be relied on. */
void rmc_branch_on_ack(rmc_branch_t *branch, rmc_ack_t *ack);

/* Until there is something to tell it, a listener costs no lease and no link. */
static inline bool rmc_listener_is_due(const rmc_listener_t *listener, uint64_t tail)
{
    return listener->was_planted || listener->start.position < tail ||
           (listener->flags & RMC_NOTICE_OBSERVER) ||
           ((listener->flags & RMC_NOTICE_OWED) && listener->start.seq > 0);
}

static inline rmc_progress_t *rmc_branch_progress(rmc_branch_t *branch)
{
    return branch->reader != NULL ? &branch->reader->progress : &branch->progress;
}

static inline rmc_listener_t *rmc_branch_head(const rmc_branch_t *branch)
{
    return RMC_LIST_FIRST(&branch->listeners, rmc_listener_t, in_list);
}

/* The same for members that meet through shared memory, and for no others. */
static inline uint64_t rmc_card_host(const rmc_card_t *card)
{
    return card->place != 0 ? card->place : rmc_card_id(card);
}

static inline void rmc_progress_lower(rmc_progress_t *progress, const rmc_progress_t *other)
{
    progress->released = rmc_min(progress->released, other->released);
    progress->consumed_seq = rmc_min(progress->consumed_seq, other->consumed_seq);
}

static inline void rmc_progress_raise(rmc_progress_t *progress, const rmc_progress_t *other)
{
    progress->released = rmc_max(progress->released, other->released);
    progress->consumed_seq = rmc_max(progress->consumed_seq, other->consumed_seq);
}

#endif
