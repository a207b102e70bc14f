/* The arithmetic of reduce and allreduce.
 *
 * A partial result is an array of items. A sum of integers wraps round, and once one has, an
 * int32_t for each item follows, which counts its wraps upward less those downward. So only the
 * total decides whether a sum fits, and not the order in which its terms were added. */
#ifndef RMC_SERVICES_COLLECTIVE_REDUCTION_H
#define RMC_SERVICES_COLLECTIVE_REDUCTION_H

#include "services/wire.h"

typedef struct rmc_reducer {
    rmc_reduction_t how; /* with `item_size` filled in */
    size_t count;
    size_t size; /* of the items */
} rmc_reducer_t;

/* RMC_EINVAL, RMC_EMSGSIZE */
int rmc_reducer_init(rmc_reducer_t *reducer, const rmc_reduction_t *how, size_t count);

/* Covers all that the ranks must agree on. */
uint64_t rmc_reducer_digest(const rmc_reducer_t *reducer);

/* Combines the partial result `from`, which is aligned as by malloc, into `into`. */
int rmc_reducer_combine(const rmc_reducer_t *reducer, rmc_wire_t *into, rmc_bytes_t from);

/* Whether every sum of a partial result fits its type. */
bool rmc_reducer_fits(const rmc_reducer_t *reducer, rmc_bytes_t partial);

#endif
