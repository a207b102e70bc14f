/* The link layer's time constants. */
#ifndef RMC_CORE_LINK_TIMING_H
#define RMC_CORE_LINK_TIMING_H

#include "core/base/base.h"

/* Handshake. */

/* Hellos are repeated with backoff, from a LAN's round trip up to a rate that loss cannot defeat.
 */
#define RMC_HELLO_RETRY_FIRST_NS (2 * RMC_MS)
#define RMC_HELLO_RETRY_MAX_NS (50 * RMC_MS)
/* A stranger that has not returned a token by now was most likely a stale packet. A known member is
 * tried for `dead_after`, but from here on at the slow rate. */
#define RMC_HELLO_GIVE_UP_NS (2 * RMC_SECOND)
#define RMC_HELLO_RETRY_SLOW_NS (500 * RMC_MS)

/* Control frames. */

/* Added to the round trip, for a peer that has to be woken before it can confirm. */
#define RMC_FRAME_RESEND_MIN_NS (2 * RMC_MS)
/* Keeps backoff well below the silence after which a peer counts as unreachable. */
#define RMC_FRAME_RESEND_MAX_NS (250 * RMC_MS)

/* An echo that took longer than this waited for a stopped process, and says nothing of the path. */
#define RMC_LINK_RTT_MAX_NS RMC_SECOND

/* Heartbeats. */

/* Twenty heartbeats must all be lost before a peer fails. */
#define RMC_HEARTBEATS_PER_DEAD_AFTER 20U
/* A dead process on a live host is noticed when the next heartbeat is refused. */
#define RMC_HEARTBEAT_MAX_NS (500 * RMC_MS)
/* The program hears that a peer is unreachable after this share of `dead_after`. */
#define RMC_UNREACHABLE_DIVISOR 5U
/* A peer that has answered within this share of `dead_after` is a witness that this node can both
 * hear and be heard. It has been asked dozens of times by then, so loss cannot explain a lack. */
#define RMC_WITNESS_DIVISOR 2U
/* A peer says hello to the job's group every second, so this allows for two lost in a row. */
#define RMC_MULTICAST_MEMORY_NS (3500 * RMC_MS)

/* Suspicion. */

/* A refusal may be stale or forged, so the peer gets this long, at least, to contradict it. */
#define RMC_REFUSAL_GRACE_NS (20 * RMC_MS)
/* Just after a handshake, the refusal may well have been meant for the port's last owner. */
#define RMC_NEW_PEER_GRACE_NS (100 * RMC_MS)
/* A suspect is asked this often, so that packet loss cannot explain its silence. */
#define RMC_SUSPECT_PROBES 10U

/* Paths. */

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
