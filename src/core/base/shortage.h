/* Tells a lasting lack of memory from a brief one. */
#ifndef RMC_CORE_BASE_SHORTAGE_H
#define RMC_CORE_BASE_SHORTAGE_H

#include "core/base/timing.h"

/* A run of failed attempts. All zero before the first. */
typedef struct rmc_shortage {
    uint64_t since_ns;
    uint64_t over_ns; /* unless another attempt fails before then */
} rmc_shortage_t;

/* Records a failed attempt. Returns for how long attempts have been failing. */
static inline uint64_t rmc_shortage_note(rmc_shortage_t *shortage, uint64_t now_ns)
{
    if (now_ns >= shortage->over_ns)
        shortage->since_ns = now_ns;
    shortage->over_ns = now_ns + RMC_SHORTAGE_OVER_NS;
    return rmc_excess(now_ns, shortage->since_ns);
}

#endif
