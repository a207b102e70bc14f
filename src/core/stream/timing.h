/* The stream layer's time constants, by mechanism. */
#ifndef RMC_CORE_STREAM_TIMING_H
#define RMC_CORE_STREAM_TIMING_H

#include "core/base/base.h"

/* Acknowledgements. */

/* An acknowledgement waits this long for the program's reply, which can carry it. */
#define RMC_ACK_DELAY_NS (100 * RMC_US)
/* When the sender has said that more data follows, one acknowledgement covers this much time. */
#define RMC_ACK_DELAY_BULK_NS RMC_MS
/* A stream is quiet if its sender hears many others in a tree, and has sent nothing for a while. A
 * relay then acknowledges once, when its whole subtree has consumed the message, and waits this
 * long for that. A lost message is noticed as much later. */
#define RMC_ACK_DELAY_QUIET_NS (20 * RMC_MS)
#define RMC_QUIET_AFTER_NS (100 * RMC_MS)
/* See rmc_channel_set_series. A message continues a series if it follows the last by between these
 * two times, and its acknowledgement may then wait for the longer. Otherwise, once a collective
 * took over 1 ms, each message would get an acknowledgement of its own, and those would keep it
 * that slow. In a faster series the usual delay spans the few releases that carry them all. */
#define RMC_SERIES_INTERVAL_MIN_NS (RMC_ACK_DELAY_BULK_NS / 4)
#define RMC_ACK_DELAY_SERIES_NS (16 * RMC_MS)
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
/* For this long after a path has lost data, its probes back off half as fast. At 50% loss three
 * exchanges in four fail, and with the usual backoff the rare long waits would set the pace. */
#define RMC_PATH_LOSSY_NS RMC_SECOND
/* Backoff ends here, so that a stream resumes soon after an outage. */
#define RMC_PROBE_MAX_NS (250 * RMC_MS)
/* Probes allow for a receiver that is slow to read its socket. A longer delay is a pause of the
 * process, and says nothing about the next acknowledgement. */
#define RMC_ACK_LATENESS_MAX_NS (20 * RMC_MS)

/* One peer is probed this often at most, after a first few. If it is merely busy, a probe for each
 * of thousands of streams would only make it busier. */
#define RMC_PROBE_INTERVAL_NS (50 * RMC_US)
#define RMC_PROBE_BURST_NS (64 * RMC_PROBE_INTERVAL_NS)

/* A receiver that runs would have answered a probe by now, so its link is checked. */
#define RMC_ASK_LINK_AFTER_NS (15 * RMC_MS)
/* While this host holds a batch back, a probe would only queue behind it, so it is put off. */
#define RMC_PROBE_BLOCKED_NS RMC_MS
/* A receiver that has every byte but has yet to consume them reports by itself. It is asked only in
 * case that report is lost: this often at first, and with backoff up to the second. */
#define RMC_WATCH_NS (4 * RMC_MS)
#define RMC_WATCH_MAX_NS (250 * RMC_MS)

/* Slow receivers. */

/* Receivers that share a transmission wait this long in all for the slowest, which is then served
 * apart. A mistake costs only some copies. */
#define RMC_PATH_PATIENCE_NS (50 * RMC_MS)
/* They wait as long again for it to catch up, but only this often. */
#define RMC_PAUSE_INTERVAL_NS RMC_SECOND

/* Credit and pacing. */

/* After this long without data, a receiver may have given the stream's credit to other streams. The
 * wire protocol fixes the value: see `window_after_idle`. */
#define RMC_CREDIT_IDLE_NS (100 * RMC_MS)
/* Pacing sends this much time's worth of datagrams at once, since timers are no finer. */
#define RMC_PACING_BURST_NS (500 * RMC_US)

/* A receiver keeps a stream's share of its credit for longer than the sender counts on that. */
#define RMC_CREDIT_KEPT_NS (2 * RMC_CREDIT_IDLE_NS)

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

/* Sending. */

/* Long enough for any store to have left a processor's buffer: see rmc_streams_flush. */
#define RMC_FLUSH_RECHECK_NS RMC_MS
/* How often a waiting sender looks for stalled receivers within `stall_after`, which bounds how
 * late the event comes. */
#define RMC_STALL_CHECKS 8

/* By now the view has the end of a subscription whose receiver has let go of a stream. */
#define RMC_REMATCH_NS (3 * RMC_SECOND)

/* Memory. */

/* A ring shrinks to what it needed in the last such interval. A stream is idle, and gives all its
 * pages back, once a whole interval has passed without a message. */
#define RMC_TRIM_NS (2 * RMC_SECOND)
/* A sender's ring holds what is appended in this time, even if the receivers keep up. In a smaller
 * one, a busy program would have to ask for its window often, and wait whenever they are preempted.
 */
#define RMC_DEMAND_SPAN_NS (2 * RMC_MS)
/* A peer may still be reading a ring that has been retired, so the ring is cleared this much later.
 */
#define RMC_LATE_READ_NS RMC_SECOND

/* Relays. */

/* A child that has not answered for this long is bypassed. That leaves time to find a detour. */
#define RMC_BYPASS_AFTER_NS (110 * RMC_MS)
/* So is one that has lacked a byte for as long, plus this many of its siblings' round trips. */
#define RMC_BYPASS_ROUND_TRIPS 16U
/* A receiver below a bypassed relay is no relay itself if it does not answer within this. */
#define RMC_CHECK_AFTER_NS (45 * RMC_MS)
/* The sender serves a receiver itself once that has held the program up for this long. */
#define RMC_ISOLATE_AFTER_NS (200 * RMC_MS)
/* A wait with a timeout does so sooner, in time to name a few such receivers and no others. Below
 * the least time, a busy host would pass for a slow one. */
#define RMC_ISOLATIONS_PER_WAIT 5U
#define RMC_ISOLATE_AFTER_MIN_NS (4 * RMC_MS)
/* Either kind of suspect relays to nobody for this long, so that a busy host changes a tree rarely.
 */
#define RMC_SUSPECT_NS (10 * RMC_SECOND)
/* When a job ends, its receivers close at about the same time. A relay that waits this long for the
 * next of those below it saves them all from being assigned again. */
#define RMC_RELAY_LINGER_NS (250 * RMC_MS)
/* How long a receiver waits for its parent's next bytes from a sender that has gone. The departure
 * waits as long, and must not be overtaken by later ones. */
#define RMC_LAST_BYTES_NS (600 * RMC_MS)
/* How often a receiver that has lost its parent asks the sender whether to go on waiting. */
#define RMC_ORPHAN_QUERY_NS (2 * RMC_SECOND)
/* The sender's multicast counts as arriving while it is no further than this behind the parent. */
#define RMC_MULTICAST_LAG_NS (100 * RMC_MS)
/* A tree that multicast does not reach is sent a batch this often, in case that has changed. */
#define RMC_MULTICAST_SAMPLE_NS (250 * RMC_MS)

/* Long messages. The engine's time stands still while its lock is held, so a timer with this delay
 * fires the next time that the lock is taken. */
#define RMC_NEXT_TURN_NS UINT64_C(1)

/* A ring that could not be made or mapped is tried again this often, since no event says when
 * memory is free. Once the stream is given up nobody waits, and the attempts are rarer. */
#define RMC_RING_RETRY_NS (10 * RMC_MS)
#define RMC_RING_PROBE_NS (250 * RMC_MS)

#endif
