/* The time constants of the public calls. */
#ifndef RMC_API_TIMING_H
#define RMC_API_TIMING_H

#include "core/base/base.h"

/* Closing a channel. An observer never holds up a sender, so a closing sender gives observers only
 * this long to fetch the end of the stream. */
#define RMC_OBSERVER_GRACE_NS (100 * RMC_MS)
/* An observer's progress wakes nobody, so the sender checks it at this interval. */
#define RMC_OBSERVER_CHECK_NS RMC_MS

/* The standby thread may take the replies to a goodbye, and tells nobody. So a close that does not
 * wait checks at this interval. */
#define RMC_GOODBYE_CHECK_NS RMC_MS
/* Nothing signals that memory is free again, so a send queue that lacked it tries this often. */
#define RMC_SEND_RETRY_NS (10 * RMC_MS)

#endif
