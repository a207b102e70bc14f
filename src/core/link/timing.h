/* The link layer's time constants. */
#ifndef RMC_CORE_LINK_TIMING_H
#define RMC_CORE_LINK_TIMING_H

#include "core/base/base.h"

/* Handshake. */

/* A stranger that has not returned a token by now was most likely a stale packet. */
#define RMC_HELLO_GIVE_UP_NS (2 * RMC_SECOND)

/* A node that still searches after this long has heard none of some sixty hellos. */
#define RMC_UNHEARD_AFTER_NS (900 * RMC_MS)

/* Control frames. */

/* Added to the round trip, for a peer that has to be woken before it can confirm. */
#define RMC_FRAME_RESEND_MIN_NS (2 * RMC_MS)
/* An answer may be put off for this long, which is less than the peer waits. */
#define RMC_ANSWER_DELAY_NS RMC_MS
/* Keeps backoff well below the silence after which a peer counts as unreachable. */
#define RMC_FRAME_RESEND_MAX_NS (250 * RMC_MS)
/* A link is reset once its next frame has lacked memory for this long. That is well beyond
 * RMC_SHORTAGE_PATIENCE_NS, after which the frames that need a ring are declined instead. */
#define RMC_FRAME_SHORTAGE_NS (5 * RMC_SECOND)

/* An echo that took longer than this waited for a stopped process, and says nothing of the path. */
#define RMC_LINK_RTT_MAX_NS RMC_SECOND

/* No packet is overtaken by more than this, and stamps take 35 times as long to wrap. */
#define RMC_STAMP_MEMORY_NS (60 * RMC_SECOND)

/* Heartbeats. */

/* Twenty heartbeats must all be lost before a peer fails. */
#define RMC_HEARTBEATS_PER_DEAD_AFTER 20U
/* A dead process on a live host is noticed when the next heartbeat is refused. */
#define RMC_HEARTBEAT_MAX_NS (500 * RMC_MS)
/* The program hears that a peer is unreachable after this share of `dead_after`. */
#define RMC_UNREACHABLE_DIVISOR 5U
/* A peer says hello to the job's group every second, so this allows for two lost in a row. */
#define RMC_MULTICAST_MEMORY_NS (3500 * RMC_MS)

/* Waiting for an answer, to a hello or on a link. */

/* The question is repeated with backoff, from a LAN's round trip up to a rate at which loss cannot
 * explain half a second without an answer. */
#define RMC_ASK_FIRST_NS (2 * RMC_MS)
#define RMC_ASK_BRISK_NS (15 * RMC_MS)
/* A peer that has not answered by now is most likely away for long, and is asked less often. */
#define RMC_ASK_SLOW_AFTER_NS (1500 * RMC_MS)
#define RMC_ASK_SLOW_NS (100 * RMC_MS)

/* A local transport loses nothing that it has taken, so a late answer there means a busy peer. With
 * hundreds of nodes on a host, repeats on every link would take all of its CPU time. So each link
 * beyond the first few lengthens the time between a local link's repeats. */
#define RMC_LOCAL_REPEAT_FREE_LINKS 16U
#define RMC_LOCAL_REPEAT_STEP_NS (10 * RMC_MS)
#define RMC_LOCAL_REPEAT_MAX_NS (2 * RMC_SECOND)

/* On busy hosts every peer is slow. Looking for other routes or relays would only add to the load,
 * so an answer is overdue only after this many times the usual wait, which follows each answer by a
 * step.
 */
#define RMC_USUAL_WAIT_FACTOR 8U
#define RMC_USUAL_WAIT_STEP_NS (2 * RMC_MS)
#define RMC_USUAL_WAIT_MAX_NS (100 * RMC_MS)

/* Other networks, and detours. */

/* Other routes are tried after this long without an answer, which is longer than a busy host keeps
 * a process waiting. */
#define RMC_DETOUR_AFTER_NS (50 * RMC_MS)
/* Packets that the peer sent before it heard of a new route do not undo the change. */
#define RMC_ROUTE_HOLD_NS (100 * RMC_MS)
/* The links that leave a network within this time have the others checked only once. */
#define RMC_NETWORK_CHECK_NS (500 * RMC_MS)
/* A better route must answer this many heartbeats in a row before the link returns to it. */
#define RMC_DIRECT_ANSWERS 3U

/* Paths. */

/* Surveys that follow each other within this count as one, so that loss does not hide a path. */
#define RMC_SURVEY_MEMORY_NS RMC_SECOND
/* Size probes back off, since an IPoIB driver logs each one that is too large. */
#define RMC_SIZE_PROBE_FIRST_NS (20 * RMC_MS)
#define RMC_SIZE_PROBE_SLOW_NS (600 * RMC_SECOND)
/* How long packets stay small after large ones were found to vanish. Each retry costs a stall. */
#define RMC_BLACK_HOLE_NS (30 * RMC_SECOND)
/* Sends count as working again once none has failed for this long. That is longer than the slowest
 * search, so that one bad route does not raise events by turns. */
#define RMC_SEND_RECOVERY_NS (1500 * RMC_MS)
/* Pinning that fails is slow, and a busy stream would try it for every batch. */
#define RMC_EXPOSE_RETRY_NS RMC_SECOND

/* Leaving the fabric, and returning to it. */

/* A peer that was stopped answers on both transports when it goes on, though not at the same
 * instant. So the fabric is blamed only after this many answers on the link alone. */
#define RMC_FABRIC_CHECK_NS (250 * RMC_MS)
#define RMC_FABRIC_CHECK_ANSWERS 5U
/* Each failure of the fabric lengthens the wait before streams return to it, so that a fabric that
 * comes and goes does not keep stalling them. */
#define RMC_FABRIC_HOLD_DOWN_MIN_NS (500 * RMC_MS)
#define RMC_FABRIC_HOLD_DOWN_MAX_NS (60 * RMC_SECOND)
/* A fabric that has worked for ten of the longest waits is not one that comes and goes, so its
 * earlier failures are forgotten. */
#define RMC_FABRIC_HEALTHY_NS (10 * RMC_FABRIC_HOLD_DOWN_MAX_NS)

#endif
