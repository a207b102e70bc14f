/* The roster of a latest channel: the nodes that have it open, and the tree that joins them. Each
 * node works it out from its own view, so all come to the same tree without a word. */
#ifndef RMC_CORE_LATEST_ROSTER_H
#define RMC_CORE_LATEST_ROSTER_H

#include "core/wire/frame.h"

#define RMC_ROSTER_NONE UINT32_MAX

enum {
    RMC_PART_SENDS = 0x01,
    RMC_PART_RECEIVES = 0x02,
    RMC_PART_OBSERVES = 0x04, /* it receives, but does not count, and relays only if it sends */
};

typedef struct rmc_participant {
    rmc_incarnation_t incarnation;
    uint32_t rank;
    uint32_t subscription; /* its first on the channel */
    uint64_t key;          /* of that subscription */
    uint64_t host;
    bool has_network;
    uint8_t parts;

    /* Indexes in the roster. */
    uint32_t parent, first_child, next_sibling;
    uint32_t readers_below; /* receivers and observers, itself included */
} rmc_participant_t;

/* An all-zero roster is empty. */
typedef struct rmc_roster {
    rmc_participant_t *all;
    uint32_t count;
    size_t capacity;
    uint32_t self;
    uint32_t senders, receivers, readers; /* with this node */
} rmc_roster_t;

/* A number that stands for one subscription of one generation of a node. It is even, and not 0. */
uint64_t rmc_subscription_key(const rmc_incarnation_t *incarnation, uint32_t subscription);

/* The same for a sender's values, which outlast the generation. */
uint64_t rmc_source_key(const rmc_incarnation_t *incarnation, uint32_t subscription);

/* Adds one subscription. Nodes with the same `host` form one subtree. */
int rmc_roster_add(rmc_roster_t *roster, const rmc_member_record_t *record, uint64_t host,
                   uint32_t subscription, unsigned parts);

/* Makes one participant of each node's subscriptions, and the tree. */
int rmc_roster_build(rmc_roster_t *roster, uint64_t own_id);
void rmc_roster_fini(rmc_roster_t *roster);

/* The index of the participant with this key, or RMC_ROSTER_NONE. */
uint32_t rmc_roster_find(const rmc_roster_t *roster, uint64_t key);

/* The tree neighbour of `index` that follows `after`: first its parent, then its children.
 * RMC_ROSTER_NONE starts and ends the sequence. */
uint32_t rmc_roster_next_neighbour(const rmc_roster_t *roster, uint32_t index, uint32_t after);

/* This node's neighbour on the way to `index`. */
uint32_t rmc_roster_branch_to(const rmc_roster_t *roster, uint32_t index);

/* How many readers lie at `index` or beyond it, as seen from its neighbour `from`. */
uint32_t rmc_roster_readers_at(const rmc_roster_t *roster, uint32_t index, uint32_t from);

static inline bool rmc_participant_reads(const rmc_participant_t *participant)
{
    return participant->parts & (RMC_PART_RECEIVES | RMC_PART_OBSERVES);
}

#endif
