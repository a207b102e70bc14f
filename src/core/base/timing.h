/* The time constants of a node's context. */
#ifndef RMC_CORE_BASE_TIMING_H
#define RMC_CORE_BASE_TIMING_H

#include "core/base/base.h"

/* The least time between two complaints. A misconfigured node says hello every second, for as
 * long as it runs. */
#define RMC_COMPLAINT_INTERVAL_NS (60 * RMC_SECOND)

/* Work that lacks memory is retried for this long before the program is told and anything is given
 * up. A program that holds a large block for a moment has freed it by then. */
#define RMC_SHORTAGE_PATIENCE_NS (2 * RMC_SECOND)
/* A shortage is over once nothing has failed for this long. All retries are more frequent. */
#define RMC_SHORTAGE_OVER_NS RMC_SECOND

#endif
