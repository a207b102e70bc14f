/* Sets of ranks, and the names of nodes. */
#ifndef RMC_SERVICES_RANKS_H
#define RMC_SERVICES_RANKS_H

#include <rmcast/rmcast.h>
#include <string.h>

#define RMC_NOT_A_MEMBER UINT32_MAX

/* Consecutive ranks, which last until the next run's index. */
typedef struct rmc_rank_run {
    uint32_t rank;
    uint32_t index;
} rmc_rank_run_t;

/* Ranks in ascending order. A rank's index is its position in the set. Equal sets have equal
 * runs. */
typedef struct rmc_ranks {
    rmc_rank_run_t *runs; /* NULL: 0 to count - 1 */
    uint32_t run_count;
    uint32_t count;
    uint64_t digest; /* of the runs */
} rmc_ranks_t;

/* FNV-1a, a value at a time. */
#define RMC_DIGEST_START UINT64_C(0xcbf29ce484222325)

static inline uint64_t rmc_digest(uint64_t digest, uint32_t value)
{
    return (digest ^ value) * UINT64_C(0x100000001b3);
}

static inline uint64_t rmc_digest_wide(uint64_t digest, uint64_t value)
{
    return rmc_digest(rmc_digest(digest, (uint32_t)value), (uint32_t)(value >> 32));
}

/* With `list` NULL, the whole job. `node` may be NULL with a list. RMC_EINVAL: the set is empty, or
 * a rank is there twice or cannot exist. rmc_ranks_fini follows, whatever these two return. */
int rmc_ranks_init(rmc_ranks_t *ranks, rmc_node_t *node, const uint32_t *list, size_t count);
int rmc_ranks_copy(rmc_ranks_t *copy, const rmc_ranks_t *ranks);
void rmc_ranks_fini(rmc_ranks_t *ranks);

/* To build a set from at most `run_count` runs. Each has the ranks from `first` to before `end`,
 * and is above those before it. The end gives RMC_EINVAL for an empty set. */
int rmc_ranks_begin(rmc_ranks_t *ranks, size_t run_count);
void rmc_ranks_append(rmc_ranks_t *ranks, uint32_t first, uint32_t end);
int rmc_ranks_end(rmc_ranks_t *ranks);

bool rmc_ranks_equal(const rmc_ranks_t *a, const rmc_ranks_t *b);

uint32_t rmc_ranks_at(const rmc_ranks_t *ranks, uint32_t index);

/* The rank's index, or RMC_NOT_A_MEMBER. */
uint32_t rmc_ranks_find(const rmc_ranks_t *ranks, uint32_t rank);

/* Tells incarnations apart. 0 if the name gives only a rank. */
static inline uint64_t rmc_identity(const rmc_name_t *name)
{
    uint64_t identity;
    memcpy(&identity, name->incarnation.bytes, sizeof identity);
    return identity;
}

/* Whether `name` matches `pattern`, which is an incarnation or only a rank. */
static inline bool rmc_pattern_matches(const rmc_name_t *pattern, const rmc_name_t *name)
{
    uint64_t identity = rmc_identity(pattern);
    return identity != 0 ? identity == rmc_identity(name) : pattern->rank == name->rank;
}

static inline bool rmc_is_departure(const rmc_event_t *event)
{
    return event->kind == RMC_EVENT_LEFT || event->kind == RMC_EVENT_FAILED;
}

#endif
