/* What the engine knows of the job, for a node that might found an agreed channel. */
#ifndef RMC_API_CHANNEL_AGREED_CENSUS_H
#define RMC_API_CHANNEL_AGREED_CENSUS_H

#include "agreed/agreed.h"

/* Reads the engine under one hold of its lock. The program's events would not do: a departure is
 * reported only after the peer's last message, and an arrival before its subscriptions are known.
 */
rmc_agreed_census_t rmc_agreed_take_census(const rmc_agreed_t *agreed,
                                           const rmc_channel_t *broadcast);

#endif
