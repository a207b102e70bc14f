/* The time constants of agreed channels, by mechanism. Those that rmc_replica_timer_expired is
 * given are first delays: each expiry doubles the next. */
#ifndef RMC_AGREED_TIMING_H
#define RMC_AGREED_TIMING_H

#include "core/base/base.h"

/* Every backoff stops at 64 times its first delay, so that a long fault does not slow recovery. */
#define RMC_AGREED_DOUBLINGS_MAX 6U

/* Memory may turn up at any time, and no event says when. */
#define RMC_AGREED_RETRY_NS (10 * RMC_MS)

/* Founding. */

/* A founder waits this long for the joiners that have no state to name its group. */
#define RMC_AGREED_GATHER_NS RMC_SECOND
/* The job's root asks each listed host that has no member once a second, so by now it has twice. */
#define RMC_AGREED_MISSING_HOSTS_NS (2 * RMC_SECOND)
/* A joiner has polled three times by now. It also waits for dead_after, as a voter may be stopped.
 */
#define RMC_AGREED_STRANDED_NS (4 * RMC_SECOND)
/* The orderer revises the channel's record at most this often, as each revision goes to every node.
 */
#define RMC_AGREED_REVISE_NS (100 * RMC_MS)

/* Membership. */

/* Voters may be absent from the job's view for a moment, as when a view removes them from the
 * channel too. So a lost quorum must last this long before the program is told. */
#define RMC_AGREED_QUORUM_REPORT_NS (50 * RMC_MS)
/* A member that no peer can give the entries that it lacks rejoins, which costs its program a loss
 * event. It has polled every voter several times by then. */
#define RMC_AGREED_GIVE_UP_NS RMC_SECOND
/* When two sides of the job merge, the losing side's nodes are listed again one by one. So a member
 * that is absent from the job's view, without proof of its end, is kept for this long. */
#define RMC_AGREED_ABSENCE_NS (500 * RMC_MS)

/* Ordering. */

/* An acknowledgement that no delivery depends on is delayed, so that it covers more entries. */
#define RMC_AGREED_ACK_DELAY_NS RMC_MS
/* Empty logs are freed after this long, so that a pause between bursts costs no page faults. */
#define RMC_AGREED_IDLE_RELEASE_NS (2 * RMC_SECOND)

/* The feed. */

/* A follower that holds the feed up for this long is named to the senders. The stream has isolated
 * it from its subtree by then. */
#define RMC_AGREED_LAGGARD_NS (250 * RMC_MS)
/* A follower whose session has ended is most often leaving, which the job's view shows by now. If
 * it stays, the feed starts again. */
#define RMC_AGREED_FEED_RESTART_NS (250 * RMC_MS)

/* View changes. */

/* Voters propose one after another, starting at the orderer, so that ballots seldom compete. The
 * step leaves time for a prepare to arrive. */
#define RMC_AGREED_PROPOSER_STAGGER_NS (8 * RMC_MS)
/* A new orderer must build the feed's tree anew. So while the orderer is there, the other voters
 * leave changes of the view to it for this long. */
#define RMC_AGREED_ORDERER_GRACE_NS (250 * RMC_MS)
/* Every view goes to every member, and lists them all. So joins and departures of followers are
 * batched: after a view, the next waits this long and as long again for each 200 members. */
#define RMC_AGREED_VIEW_GAP_NS (5 * RMC_MS)
#define RMC_AGREED_VIEW_GAP_MEMBERS 200U
/* A ballot that makes no progress is superseded. The delay covers its two round trips and a fetch,
 * and doubles with each round. */
#define RMC_AGREED_BALLOT_NS (25 * RMC_MS)
/* An orderer that orders nothing while a message waits, or answers no poll, is replaced but stays a
 * member. Delivery then resumes within 100 ms of its death. */
#define RMC_AGREED_ORDERER_SILENCE_NS (50 * RMC_MS)
/* A follower whose message has waited this long tells a voter, which polls the orderer. So does a
 * voter that has not heard for as long how far the followers are. */
#define RMC_AGREED_SUSPECT_NS (80 * RMC_MS)
/* An orderer that orders only other members' messages gets this many times as long, since it may
 * merely have a backlog. It may also be deaf, so the wait must stay well under 500 ms. */
#define RMC_AGREED_ORDERER_STARVATION_FACTOR 6U
/* Each replacement doubles both delays, in case round trips are that slow. They return to normal
 * once there has been no replacement for this long, which is three times the longest silence. */
#define RMC_AGREED_TAKEOVER_MEMORY_NS (10 * RMC_SECOND)

/* Repair and state transfer. */

/* In the steady state the orderer's stream repairs its own losses, and is given time to. */
#define RMC_AGREED_FETCH_STEADY_NS (30 * RMC_MS)
/* In a view change the orderer may be dead, and the fetch must fit well within a ballot. Nor will a
 * stream fill a gap that it has itself shown. */
#define RMC_AGREED_FETCH_URGENT_NS (3 * RMC_MS)
/* A replica that waits for anything polls a voter, in case a message was lost with a link. That is
 * rare, and thousands may be waiting for the same. */
#define RMC_AGREED_POLL_NS (500 * RMC_MS)
/* A joiner asks its state provider whether the state was lost. */
#define RMC_AGREED_STATE_WAIT_NS RMC_SECOND

#endif
