/* A smoothed round-trip time, as in RFC 6298. All zero until the first sample. */
#ifndef RMC_CORE_BASE_RTT_H
#define RMC_CORE_BASE_RTT_H

#include "core/base/base.h"

typedef struct rmc_rtt {
    uint64_t smoothed_ns;
    uint64_t variation_ns;
} rmc_rtt_t;

/* Whether the sample shows that a long delay is over. An average would need dozens of samples to
 * follow, and they come only as often as the old delay allows. */
static inline bool rmc_rtt_has_recovered(uint64_t smoothed_ns, uint64_t sample_ns)
{
    return smoothed_ns > 20 * RMC_MS && sample_ns < smoothed_ns / 4;
}

static inline void rmc_rtt_sample(rmc_rtt_t *rtt, uint64_t sample_ns)
{
    sample_ns = rmc_max(sample_ns, RMC_US);
    if (rtt->smoothed_ns == 0 || rmc_rtt_has_recovered(rtt->smoothed_ns, sample_ns)) {
        *rtt = (rmc_rtt_t){.smoothed_ns = sample_ns, .variation_ns = sample_ns / 2};
        return;
    }
    uint64_t error = rmc_max(sample_ns, rtt->smoothed_ns) - rmc_min(sample_ns, rtt->smoothed_ns);
    rtt->variation_ns = (3 * rtt->variation_ns + error) / 4;
    rtt->smoothed_ns = (7 * rtt->smoothed_ns + sample_ns) / 8;
}

/* How long to wait for a reply before the request counts as lost. */
static inline uint64_t rmc_rtt_timeout_ns(const rmc_rtt_t *rtt)
{
    return rmc_max(2 * rtt->smoothed_ns, rtt->smoothed_ns + 2 * rtt->variation_ns);
}

/* The wait after `tries` unanswered tries. At 30% loss half of all exchanges fail, and doubling
 * would make the expected wait unbounded; so the wait grows by half, and only from the third try.
 */
static inline uint64_t rmc_backoff_ns(uint64_t first_ns, unsigned tries, uint64_t most_ns)
{
    uint64_t wait_ns = first_ns;
    for (unsigned i = 2; i < tries && wait_ns < most_ns; i++)
        wait_ns += wait_ns / 2;
    return rmc_max(first_ns, rmc_min(wait_ns, most_ns));
}

#endif
