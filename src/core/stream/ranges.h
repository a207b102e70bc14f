/* Disjoint ranges of log positions, in order: a receiver's gaps, or a sender's repairs. An
 * all-zero set is empty. */
#ifndef RMC_CORE_STREAM_RANGES_H
#define RMC_CORE_STREAM_RANGES_H

#include "core/base/base.h"

#define RMC_RANGES_MAX 16384U

typedef struct rmc_range {
    uint64_t start, end;
    union {
        uint64_t detected_ns;      /* of a gap */
        struct {                   /* of a repair */
            const void *requester; /* NULL: more than one */
            uint32_t number;       /* of the last datagram that carried the range */
            uint16_t tries;
            bool pending; /* waits to be sent; otherwise in flight */
        };
    };
} rmc_range_t;

typedef struct rmc_ranges {
    rmc_range_t *items;
    uint32_t count;
    uint32_t capacity;
} rmc_ranges_t;

void rmc_ranges_fini(rmc_ranges_t *ranges);

/* The index of the first range that ends after `position`; `count` if there is none. */
uint32_t rmc_ranges_find(const rmc_ranges_t *ranges, uint64_t position);

/* These return false, having changed nothing, at RMC_RANGES_MAX or when memory runs out. */
bool rmc_ranges_insert(rmc_ranges_t *ranges, uint32_t index, rmc_range_t range);
/* If `position` lies inside a range, splits that range there. */
bool rmc_ranges_split(rmc_ranges_t *ranges, uint64_t position);
bool rmc_ranges_remove(rmc_ranges_t *ranges, uint64_t start, uint64_t end);

#endif
