/* The UDP transport's time constants. */

#ifndef RMC_TRANSPORTS_UDP_TIMING_H
#define RMC_TRANSPORTS_UDP_TIMING_H

#include "core/base/base.h"

/* Discovery. How long a new node waits for a listed host that neither answers nor refuses. */
#define RMC_UDP_HOST_TIMEOUT_NS (500 * RMC_MS)
/* Without a list of hosts, nothing says when all nodes have answered a multicast hello. */
#define RMC_UDP_GROUP_TIMEOUT_NS (200 * RMC_MS)
/* The same for the nodes of this host that shared memory does not reach. */
#define RMC_UDP_LOCAL_TIMEOUT_NS (50 * RMC_MS)

/* Names. While a host stays silent its name is looked up again, less and less often. A host that
 * comes back under another address is found within the usual dead_after. */
#define RMC_UDP_LOOKUP_FIRST_NS (500 * RMC_MS)
#define RMC_UDP_LOOKUP_SLOW_NS (8 * RMC_SECOND)

/* Interfaces. Changes come in bursts, and on a host with many containers all the time. */
#define RMC_UDP_REVIEW_GAP_NS (50 * RMC_MS)
/* What has failed, such as binding a port that another program holds, is tried again after this. */
#define RMC_UDP_REVIEW_RETRY_NS RMC_SECOND

/* Polling. A socket that has been quiet for this long goes back into the poller, so that a polling
 * program does not keep reading an idle socket. */
#define RMC_UDP_QUIET_NS (10 * RMC_MS)

/* Receive timestamps. A packet that seems to have been queued for this long is taken to show a step
 * of the wall clock, and its timestamp is ignored. */
#define RMC_UDP_QUEUED_MAX_NS RMC_SECOND

#endif
