/* The parts of an incarnation. Its first eight bytes are the node's id, which packets carry. Its
 * last four are a generation, which rises when an evicted node comes back. */
#ifndef RMC_CORE_BASE_IDENTITY_H
#define RMC_CORE_BASE_IDENTITY_H

#include "core/base/base.h"

#include <endian.h>
#include <rmcast/name.h>
#include <string.h>

static inline uint64_t rmc_incarnation_id(const rmc_incarnation_t *incarnation)
{
    uint64_t id;
    memcpy(&id, incarnation->bytes, sizeof id);
    return le64toh(id);
}

static inline uint32_t rmc_incarnation_generation(const rmc_incarnation_t *incarnation)
{
    uint32_t generation;
    memcpy(&generation, incarnation->bytes + 12, sizeof generation);
    return le32toh(generation);
}

/* Never 0 for a real node, so 0 marks a name that gives only a rank. */
static inline uint64_t rmc_name_id(const rmc_name_t *name)
{
    return rmc_incarnation_id(&name->incarnation);
}

static inline uint32_t rmc_name_generation(const rmc_name_t *name)
{
    return rmc_incarnation_generation(&name->incarnation);
}

static inline void rmc_name_set_generation(rmc_name_t *name, uint32_t generation)
{
    generation = htole32(generation);
    memcpy(name->incarnation.bytes + 12, &generation, sizeof generation);
}

/* Whether `pattern`, an identity or a bare rank, stands for the node called `name`. */
static inline bool rmc_name_matches(const rmc_name_t *pattern, const rmc_name_t *name)
{
    uint64_t id = rmc_name_id(pattern);
    return id != 0 ? id == rmc_name_id(name) : pattern->rank == name->rank;
}

/* False for a name that stands for nobody: no incarnation and no rank. */
static inline bool rmc_name_is_pattern(const rmc_name_t *name)
{
    return rmc_name_id(name) != 0 || name->rank != RMC_RANK_NONE;
}

#endif
