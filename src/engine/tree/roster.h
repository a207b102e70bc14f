/* Every member of a large job. News of arrivals and departures is flooded along the overlay, and
 * the program's membership events come from here and not from links. */
#ifndef RMC_ENGINE_TREE_ROSTER_H
#define RMC_ENGINE_TREE_ROSTER_H

#include "core/base/identity.h"
#include "engine/tree/tree.h"

typedef struct rmc_entry {
    rmc_card_t card;
    rmc_list_t in_tree;
    uint64_t serial; /* how many members had been met before it */
    uint32_t holds;  /* links and streams, which its farewell waits for */
    bool rival;      /* it claims a rank second, or went before the first claimant did */
    bool gone;
    uint8_t departure;
    bool returned; /* it may have read some of our streams before */
    bool watched;  /* by this node, whose successor it is */
    bool has_subscribed;
    uint64_t unmet_ns; /* how long a neighbour has been watched without a link */
    uint32_t last_subscription;
    struct rmc_interest *interests; /* oldest first */
    struct rmc_branch *waiting;     /* for a link to it */
    struct rmc_mail *mail;
    rmc_opener_t *opener;        /* for its multicast, once some has come */
    rmc_queued_event_t *arrival; /* NULL once raised */
} rmc_entry_t;

static inline rmc_name_t rmc_card_name(const rmc_card_t *card, const rmc_engine_t *engine)
{
    return (rmc_name_t){engine->name.job, card->rank, card->incarnation};
}

static inline uint64_t rmc_incarnation_id(const rmc_incarnation_t *incarnation)
{
    return rmc_name_id(&(rmc_name_t){.incarnation = *incarnation});
}

static inline uint32_t rmc_incarnation_generation(const rmc_incarnation_t *incarnation)
{
    return rmc_name_generation(&(rmc_name_t){.incarnation = *incarnation});
}

static inline uint64_t rmc_card_id(const rmc_card_t *card)
{
    return rmc_incarnation_id(&card->incarnation);
}

rmc_card_t rmc_own_card(const rmc_tree_t *tree);

/* Whether a node at that place and this one meet through shared memory. */
static inline bool rmc_place_is_here(uint64_t place, const rmc_engine_t *engine)
{
    return place != 0 && place == rmc_engine_place(engine);
}

static inline bool rmc_card_is_neighbour(const rmc_card_t *card, const rmc_engine_t *engine)
{
    return rmc_place_is_here(card->place, engine);
}

/* The member that `pattern` stands for, or NULL. `tree` may be NULL. */
rmc_entry_t *rmc_roster_find(const rmc_tree_t *tree, const rmc_name_t *pattern);

/* The member of exactly this generation, or NULL. */
rmc_entry_t *rmc_roster_get(const rmc_tree_t *tree, const rmc_incarnation_t *incarnation);

/* Finds or adds the member; `*out` is NULL if it is known to be gone. News goes to every edge but
 * `source`. */
int rmc_roster_learn(rmc_tree_t *tree, const rmc_card_t *card, rmc_peer_t *source,
                     rmc_entry_t **out);

/* The entry may be freed on return. */
void rmc_roster_bury(rmc_tree_t *tree, rmc_entry_t *entry, rmc_departure_t how, rmc_peer_t *source);

/* Tells the program that every member has failed, and tells nobody else. */
void rmc_roster_clear(rmc_tree_t *tree);

/* Whether this node should come back as new, rather than a node at `place` that it has given up. It
 * should if it has given up more members than it has left, or if its host seems to be cut off. */
bool rmc_roster_is_outnumbered(const rmc_tree_t *tree, uint64_t place);

/* Sends a new edge all that this node knows. */
void rmc_roster_recite(rmc_peer_t *peer);

int rmc_roster_on_member(rmc_peer_t *peer, const rmc_notice_t *notice);
int rmc_roster_on_gone(rmc_peer_t *peer, const rmc_notice_t *notice);

static inline rmc_entry_t *rmc_entry_hold(rmc_entry_t *entry)
{
    entry->holds++;
    return entry;
}

/* What the program hears, in line.c. */

/* Accepts NULL. */
void rmc_entry_release(rmc_tree_t *tree, rmc_entry_t *entry);

/* Raises the arrivals and departures of the card's rank that are due, and frees the departed. */
void rmc_line_announce(rmc_tree_t *tree, rmc_card_t card);

/* Whether the program must not hear of that node, so that its streams wait. `tree` may be NULL. */
bool rmc_roster_is_rival(const rmc_tree_t *tree, const rmc_name_t *name);

/* A rival has come to hold its rank. */
void rmc_line_promote(rmc_tree_t *tree, rmc_entry_t *heir);

/* Raises the farewells that there was no memory for, and discards the streams of departed rivals.
 */
void rmc_lines_catch_up(rmc_tree_t *tree);

#endif
