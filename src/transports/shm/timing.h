/* The shared-memory transport's time constants. */

#ifndef RMC_TRANSPORTS_SHM_TIMING_H
#define RMC_TRANSPORTS_SHM_TIMING_H

#include "core/base/base.h"

/* The sweep. Every peer can write the wake flag, so a faulty peer can clear a wake-up that another
 * has set. This is the longest that such a notification goes unnoticed. */
#define RMC_SHM_SWEEP_NS RMC_SECOND
/* The least delay that arms a timerfd. */
#define RMC_SHM_SWEEP_AT_ONCE_NS 1

#endif
