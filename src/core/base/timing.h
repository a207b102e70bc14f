/* The time constants of a node's context. */
#ifndef RMC_CORE_BASE_TIMING_H
#define RMC_CORE_BASE_TIMING_H

#include "core/base/base.h"

/* The least time between two complaints. A misconfigured node says hello every second, for as
 * long as it runs. */
#define RMC_COMPLAINT_INTERVAL_NS (60 * RMC_SECOND)

#endif
