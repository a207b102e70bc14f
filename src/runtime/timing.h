/* The time constants of driving a node. */
#ifndef RMC_RUNTIME_TIMING_H
#define RMC_RUNTIME_TIMING_H

#include "core/base/base.h"

/* Sending. */

/* A program that only sends still polls this often, to read acknowledgements. */
#define RMC_POLL_INTERVAL_NS (40 * RMC_US)
/* The longest that the partial packet at the end of a burst waits while the program keeps sending.
 */
#define RMC_FLUSH_INTERVAL_NS (500 * RMC_US)
/* A message that follows another this closely is part of a burst: sending it alone would take about
 * as long as waiting for the next. */
#define RMC_BURST_GAP_NS (10 * RMC_US)
/* The period over which sent bytes are counted, to decide whether the program is streaming. It
 * spans two flush intervals. */
#define RMC_VOLUME_PERIOD_NS RMC_MS
/* A program that streams polls no less often than this, if at all. */
#define RMC_STREAMING_POLL_GAP_NS (200 * RMC_US)

/* Polling. */

/* After a poll finds a packet, the node counts as busy for this long: more packets are likely. */
#define RMC_BUSY_NS RMC_MS
/* A busy node reads its active sockets directly, and spends a system call on the other descriptors
 * only this often. */
#define RMC_BUSY_POLL_INTERVAL_NS (25 * RMC_US)
/* With no standby thread to watch the descriptor, a polling program checks it this often. */
#define RMC_UNWATCHED_POLL_NS RMC_MS

/* Sleeping and waiting. */

/* Nothing signals that memory is free again, so work that ran out of it is retried this often. */
#define RMC_MEMORY_RETRY_NS (10 * RMC_MS)
/* An obsolete alarm is replaced once it is this close, just before it would cause a needless
 * wake-up. */
#define RMC_ALARM_NEAR_NS (250 * RMC_US)
/* A collective's other ranks may share this processor. Yielding to them costs less than sleeping
 * and being woken, so an await yields for up to this long. */
#define RMC_YIELD_NS RMC_MS
/* Where they do share it, for this long. The limit must exceed what a collective takes while they
 * all sleep, 1.7 ms for 16 ranks a processor, or they would never return to yielding. */
#define RMC_YIELD_SHARED_NS (5 * RMC_MS)
/* A yield that takes this long has run other processes. */
#define RMC_SHARED_TURN_NS (25 * RMC_US)
/* And one this long has given a computation its time slice. */
#define RMC_COMPUTING_TURN_NS (1400 * RMC_US)
/* How long the library thread leaves the lock to threads in rmc_recv, which take messages straight
 * from the log. */
#define RMC_RECEIVER_TURN_NS (100 * RMC_US)

/* The standby thread. */

/* How long the standby thread lets the program do the engine's work before taking over. */
#define RMC_TAKEOVER_DELAY_NS RMC_MS
/* The most that a large socket buffer extends that delay, so that acknowledgements stay timely. */
#define RMC_TAKEOVER_DELAY_MAX_MS 8U
/* A node that has sent nothing for this long is only receiving, and may use the longer delay. */
#define RMC_SENDING_NS (50 * RMC_MS)

/* Leaving. */

/* The longest wait for peers to confirm a goodbye. A peer that misses the goodbye reports the node
 * as failed, which is safe. */
#define RMC_GOODBYE_NS RMC_SECOND

#endif
