/* What the ranks of a job agree on through their launcher.
 *
 * Each rank puts a profile. After a fence, rank 0 reads them all and puts the terms, the hosts and
 * a masked key for each rank that needs one, which the others get after a second fence. So only
 * rank 0 makes a request for each rank. */
#ifndef RMC_BOOTSTRAP_EXCHANGE_H
#define RMC_BOOTSTRAP_EXCHANGE_H

#include "bootstrap/launcher.h"
#include "bootstrap/profile.h"

typedef struct rmc_agreement {
    uint64_t random; /* fresh for each job, and no secret */
    uint16_t port;   /* free on every host; 0 if no candidate is */
    uint8_t key[RMC_KEY_SIZE];
    size_t host_count;
    rmc_profile_address_t *hosts; /* NULL if the profiles gave no way to reach them all */
} rmc_agreement_t;

/* `profile` needs all but its public key. Call rmc_agreement_fini even if this fails. */
int rmc_exchange(rmc_launcher_t *launcher, rmc_profile_t profile, bool needs_key,
                 rmc_agreement_t *agreement);
void rmc_agreement_fini(rmc_agreement_t *agreement);

#endif
