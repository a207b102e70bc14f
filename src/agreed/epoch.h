/* An epoch is a stretch of the log with one list of members, one set of voters and one orderer. */
#ifndef RMC_AGREED_EPOCH_H
#define RMC_AGREED_EPOCH_H

#include "agreed/message.h"
#include "core/base/identity.h"

/* In place of a member's index, or of a voter's slot. */
#define RMC_NO_INDEX UINT32_MAX
/* A message's header has 24 bits for its sender. */
#define RMC_EPOCH_MEMBERS_MAX (1U << 24)

typedef struct rmc_epoch_member {
    rmc_name_t name;
    uint32_t join_id;
    uint8_t flags;
    uint64_t joined_at; /* the position of the view that admitted it */
} rmc_epoch_member_t;

/* Fixed once rmc_epoch_finish has run. The count of references needs the engine's lock. */
typedef struct rmc_epoch {
    uint64_t id;
    uint64_t position;         /* of its VIEW entry, where the previous epoch ends */
    uint64_t view_number;      /* unchanged if only the orderer or the voters have changed */
    uint64_t state_origin;     /* the epoch in which the program's state was last started afresh */
    uint64_t removed_consumed; /* every receiver that this epoch removes has consumed this far */
    uint64_t job_view;         /* the number of a view of the job that has every member's note */
    uint64_t term;             /* the leader's */
    uint32_t count;
    uint32_t orderer, leader; /* member indices */
    uint32_t state_provider;  /* sends the state to the members that need it, or RMC_NO_INDEX */
    uint32_t least_quorum;    /* a message needs this many votes, if that is over a majority */

    /* Derived from the members. A voter's slot is its place in `voters`. */
    uint32_t receivers, senders;
    uint32_t voter_count, orderer_slot;
    uint32_t voters[RMC_RECORD_VOTERS_MAX];

    unsigned references;
    uint32_t capacity;
    uint32_t *by_id; /* an open-addressed table of member indices, each plus one */
    rmc_epoch_member_t members[];
} rmc_epoch_t;

/* An empty epoch with one reference, or NULL if memory runs out. */
rmc_epoch_t *rmc_epoch_create(uint32_t capacity);
/* Makes `*holder` refer to `epoch` in place of its last one. Either may be NULL. */
void rmc_epoch_hold(rmc_epoch_t **holder, rmc_epoch_t *epoch);

/* The member is no duplicate. */
void rmc_epoch_add(rmc_epoch_t *epoch, const rmc_epoch_member_t *member);
/* Works out the derived fields. Returns whether the epoch is one that a replica could propose. */
bool rmc_epoch_finish(rmc_epoch_t *epoch);

/* The index of the member with this node id, or RMC_NO_INDEX. The second also needs the join id. */
uint32_t rmc_epoch_find_id(const rmc_epoch_t *epoch, uint64_t id);
uint32_t rmc_epoch_find(const rmc_epoch_t *epoch, uint64_t id, uint32_t join_id);
/* RMC_NO_INDEX unless the member at `index` votes. */
uint32_t rmc_epoch_slot(const rmc_epoch_t *epoch, uint32_t index);

static inline uint64_t rmc_member_id(const rmc_epoch_member_t *member)
{
    return rmc_name_id(&member->name);
}

/* The index in `epoch` of a member of another epoch, or RMC_NO_INDEX. */
static inline uint32_t rmc_epoch_find_same(const rmc_epoch_t *epoch,
                                           const rmc_epoch_member_t *member)
{
    uint32_t index = rmc_epoch_find(epoch, rmc_member_id(member), member->join_id);
    bool is_same = index != RMC_NO_INDEX && epoch->members[index].joined_at == member->joined_at;
    return is_same ? index : RMC_NO_INDEX;
}

static inline bool rmc_epoch_has_followers(const rmc_epoch_t *epoch)
{
    return epoch->count > epoch->voter_count;
}

size_t rmc_epoch_encoded_size(uint32_t count);
void rmc_epoch_encode(rmc_codec_t *codec, const rmc_epoch_t *epoch);
/* NULL if memory runs out, or if the codec has failed. The members' names get `job`. */
rmc_epoch_t *rmc_epoch_decode(rmc_codec_t *codec, const char *job);

#endif
