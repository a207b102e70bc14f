/* The time constants of one-sided access. */
#ifndef RMC_RMA_TIMING_H
#define RMC_RMA_TIMING_H

#include "core/base/base.h"

/* No program receives the events of an RMA channel's stream, so a stall report would be wasted. The
 * delay is long enough that the stall timer costs nothing. */
#define RMC_RMA_STALL_AFTER_NS (3600 * RMC_SECOND)

#endif
