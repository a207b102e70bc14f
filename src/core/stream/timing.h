/* The stream layer's time constants, by mechanism. */
#ifndef RMC_CORE_STREAM_TIMING_H
#define RMC_CORE_STREAM_TIMING_H

#include "core/base/base.h"

/* Acknowledgements. */

/* An acknowledgement waits this long for the program's reply, which can carry it. */
#define RMC_ACK_DELAY_NS (100 * RMC_US)
/* When the sender has said that more data follows, one acknowledgement covers this much time. */
#define RMC_ACK_DELAY_BULK_NS RMC_MS
/* A receiver reports a gap only once reordering no longer explains it. The cap keeps one very late
 * datagram from delaying all later repairs by as much. */
#define RMC_REORDER_MAX_NS (100 * RMC_MS)

/* Probes. */

/* The least wait for an acknowledgement: a LAN's round trip is shorter than a wake-up. */
#define RMC_PROBE_MIN_NS (200 * RMC_US)
/* On a transport that retransmits by itself, a late acknowledgement rarely means a loss. */
#define RMC_PROBE_MIN_RELIABLE_NS (10 * RMC_MS)
/* Backoff adds at most what it would add to this wait. If it multiplied a long round trip, a few
 * lost probes would stop a lossy path for seconds. */
#define RMC_PROBE_BACKOFF_BASE_NS RMC_MS
/* Backoff ends here, so that a stream resumes soon after an outage. */
#define RMC_PROBE_MAX_NS (250 * RMC_MS)
/* Probes allow for a receiver that is slow to read its socket. A longer delay is a pause of the
 * process, and says nothing about the next acknowledgement. */
#define RMC_ACK_LATENESS_MAX_NS (20 * RMC_MS)

/* Credit and pacing. */

/* After this long without data, a receiver may have given the stream's credit to other streams. The
 * wire protocol fixes the value: see `window_after_idle`. */
#define RMC_CREDIT_IDLE_NS (100 * RMC_MS)
/* Pacing sends this much time's worth of datagrams at once, since timers are no finer. */
#define RMC_PACING_BURST_NS (500 * RMC_US)

/* Congestion control. */

/* Hosts and bursts add this much delay on any path, so less does not count as a queue. */
#define RMC_QUEUE_DELAY_MIN_NS (300 * RMC_US)
/* The window gains a datagram per round trip, but not more often than this: each loss costs several
 * datagrams, and a short queue would overflow all the time. */
#define RMC_WINDOW_INCREASE_MIN_NS (3 * RMC_MS)
/* A delivery rate is measured over at least this long, to span several delayed acknowledgements. */
#define RMC_RATE_INTERVAL_MIN_NS (8 * RMC_MS)
/* The base round trip is the least of two such periods, so it follows a longer route in a minute.
 */
#define RMC_BASE_RTT_PERIOD_NS (30 * RMC_SECOND)

#endif
