/* Whether to poll for a while before sleeping. Polling pays when the reply comes sooner than a
 * sleeping thread could be woken, and harms when the replying process needs this processor. So
 * polling is tried after short waits, with exponential backoff while it fails. All zero is a valid
 * start. */
#ifndef RMC_RUNTIME_SPIN_H
#define RMC_RUNTIME_SPIN_H

#include "core/base/base.h"

#define RMC_SPIN_SKIPS_MAX 255U

typedef struct rmc_spin {
    uint64_t began_ns; /* the current wait */
    uint64_t until_ns; /* 0: it does not poll */
    uint64_t seen_ns;  /* when it was last known to be under way */
    unsigned penalty;
    unsigned skips; /* waits to go until the next try */
} rmc_spin_t;

/* Ends the last wait, as of the last rmc_spin_goes_on, and begins another. */
static inline void rmc_spin_begin(rmc_spin_t *spin, uint64_t most_ns, uint64_t now_ns)
{
    if (spin->until_ns != 0) {
        bool failed = spin->seen_ns >= spin->until_ns;
        spin->penalty = failed ? (2 * spin->penalty + 1) & RMC_SPIN_SKIPS_MAX : spin->penalty / 2;
        spin->skips = failed ? spin->penalty : 0;
    } else if (spin->skips > 0) {
        spin->skips--;
    }
    /* A wait that slept also paid for being woken. */
    bool was_short = spin->began_ns != 0 && spin->seen_ns - spin->began_ns < 2 * most_ns;
    spin->until_ns = was_short && spin->skips == 0 ? now_ns + most_ns : 0;
    spin->began_ns = spin->seen_ns = now_ns;
}

/* Call at each turn of the wait, and on waking. Returns whether to poll again. */
static inline bool rmc_spin_goes_on(rmc_spin_t *spin, uint64_t now_ns)
{
    spin->seen_ns = now_ns;
    return now_ns < spin->until_ns;
}

#endif
