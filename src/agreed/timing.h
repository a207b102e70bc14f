/* The time constants of agreed channels, by mechanism. Those that rmc_replica_timer_expired is
 * given are first delays: each expiry doubles the next. */
#ifndef RMC_AGREED_TIMING_H
#define RMC_AGREED_TIMING_H

#include "core/base/base.h"

/* Every backoff stops at 64 times its first delay, so that a long fault does not slow recovery. */
#define RMC_AGREED_DOUBLINGS_MAX 6U

/* Memory or a free channel may turn up at any time, and no event says when. */
#define RMC_AGREED_RETRY_NS (10 * RMC_MS)

/* Hellos. */

/* A hello is repeated until every peer's hello lists this node, and by a joiner until it is a
 * member. The first repeat waits for many round trips of a LAN. */
#define RMC_AGREED_HELLO_REPEAT_NS (20 * RMC_MS)
/* A gap in a peer's messages may have swallowed its goodbye, so the peer is suspected unless it
 * sends a hello within this time. Three repeats of our own hello fit in it. */
#define RMC_AGREED_GAP_ANSWER_NS (250 * RMC_MS)
/* The transport channels close with the agreed one, which waits this long for the peers to confirm
 * its goodbye. */
#define RMC_AGREED_GOODBYE_NS (100 * RMC_MS)

/* Founding and membership. */

/* Candidates that have split the vote run again, which frees every joiner to back the best one. The
 * delay lets a few rounds of hellos settle the vote first. */
#define RMC_AGREED_SPLIT_VOTE_NS (100 * RMC_MS)
/* A member that was busy reads departures, and the views that dealt with them, in any order. So a
 * lost quorum must last this long before the program is told, */
#define RMC_AGREED_QUORUM_REPORT_NS (50 * RMC_MS)
/* and this long before the member rejoins, which costs the program a loss event. */
#define RMC_AGREED_GIVE_UP_NS (500 * RMC_MS)
/* A full view may be about to lose a member, so a joiner waits this long before it fails. */
#define RMC_AGREED_VIEW_FULL_NS (500 * RMC_MS)
/* A founder that ran out of memory tries again; nobody else can found the channel meanwhile. */
#define RMC_AGREED_FOUND_RETRY_NS (50 * RMC_MS)

/* Ordering. */

/* An acknowledgement that no delivery depends on is delayed, so that it covers more entries. */
#define RMC_AGREED_ACK_DELAY_NS RMC_MS
/* Empty logs are freed after this long, so that a pause between bursts costs no page faults. */
#define RMC_AGREED_IDLE_RELEASE_NS (2 * RMC_SECOND)

/* View changes. */

/* Members propose one after another, starting at the orderer, so that ballots seldom compete. The
 * step leaves time for a prepare to arrive. */
#define RMC_AGREED_PROPOSER_STAGGER_NS (8 * RMC_MS)
/* A ballot that makes no progress is superseded. The delay covers its two round trips and a fetch,
 * and doubles with each round. */
#define RMC_AGREED_BALLOT_NS (25 * RMC_MS)
/* An orderer that orders nothing while a message waits is replaced, but stays a member. Delivery
 * then resumes within 100 ms of its death. */
#define RMC_AGREED_ORDERER_SILENCE_NS (50 * RMC_MS)
/* An orderer that orders only other members' messages gets this many times as long, since it may
 * merely have a backlog. */
#define RMC_AGREED_ORDERER_STARVATION_FACTOR 20U
/* Each replacement doubles both delays, in case round trips are that slow. They return to normal
 * once there has been no replacement for this long, which is three times the longest silence. */
#define RMC_AGREED_TAKEOVER_MEMORY_NS (10 * RMC_SECOND)

/* Repair and state transfer. */

/* In the steady state the orderer's stream repairs its own losses, and is given time to. */
#define RMC_AGREED_FETCH_STEADY_NS (30 * RMC_MS)
/* In a view change the orderer may be dead, and the fetch must fit well within a ballot. */
#define RMC_AGREED_FETCH_CHANGING_NS (3 * RMC_MS)
/* The state provider has consumed the view, so the state is on its way or was lost. Giving up costs
 * a view change and another copy, so the wait is long. */
#define RMC_AGREED_STATE_WAIT_NS RMC_SECOND

#endif
