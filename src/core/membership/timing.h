/* Membership's time constants. */
#ifndef RMC_CORE_MEMBERSHIP_TIMING_H
#define RMC_CORE_MEMBERSHIP_TIMING_H

#include "core/base/base.h"

/* Asking seeds. */

/* Hellos back off from about a LAN's round trip. While readiness waits for the seed they stay
 * frequent enough that a lost one costs a new node little. */
#define RMC_SEED_RETRY_FIRST_NS (2 * RMC_MS)
#define RMC_SEED_RETRY_AWAITED_NS (25 * RMC_MS)
/* Afterwards they only find latecomers and healed partitions. Linux refuses once a second at most.
 */
#define RMC_SEED_RETRY_SLOW_NS RMC_SECOND
/* A host with a linked node is asked only in case it has others. */
#define RMC_SEED_RETRY_LINKED_NS (2 * RMC_SECOND)
/* A host that has refused counts as empty for this long, which allows for two lost refusals. */
#define RMC_SEED_REFUSAL_MEMORY_NS (3 * RMC_SEED_RETRY_SLOW_NS)

/* Discovery. */

/* A hello that leads to no link may be a replay, so it holds a new node up no longer than this. */
#define RMC_STRANGER_PATIENCE_NS (300 * RMC_MS)
/* How long a node that a peer has introduced is waited for: as long as a silent host. */
#define RMC_INTRODUCTION_PATIENCE_NS (500 * RMC_MS)
/* Discovery ends after `dead_after` whatever is missing, but a very short one must not cut it off.
 */
#define RMC_DISCOVERY_LIMIT_MIN_NS RMC_SECOND
/* In a tree, one silent node hides all beyond it. So discovery lasts this many times longer, for
 * that node to be given up and the way round it to be found. */
#define RMC_DISCOVERY_TREE_FACTOR 3U

/* Two claims to one rank. */

/* The age in a hello is out of date by the hello's delay. Claims that are closer in age than this,
 * and both still stand after so many hellos, are settled by id. */
#define RMC_CLAIM_SAME_AGE_NS (100 * RMC_MS)
#define RMC_CLAIM_STALEMATE_HELLOS 20U

/* Rejoining. */

/* Answers to a node's last generation may still be on their way for this long. */
#define RMC_RENEWAL_GRACE_NS (500 * RMC_MS)

/* Heartbeats. */

/* While a peer is overdue it is asked this many times per interval, so that loss alone does not
 * make it unreachable. */
#define RMC_OVERDUE_ASKS 4U
/* A link that has had no use for this many heartbeats is offered for closing. */
#define RMC_IDLE_HEARTBEATS 4U

/* Finding a parent in the overlay. */

/* A silent host has the search to itself for one step, and is waited for as long as in a mesh. */
#define RMC_PARENT_STEP_NS (50 * RMC_MS)
#define RMC_PARENT_PATIENCE_NS (500 * RMC_MS)
/* A node without its proper parent asks for a better one at a seed's slow rate. */
#define RMC_PARENT_IMPROVE_NS RMC_SEED_RETRY_SLOW_NS

/* Waves. */

/* A wave that has missed a newcomer is sent again with backoff, so that a job that is still forming
 * is not flooded with them, and a channel is ready soon after the last arrival. */
#define RMC_WAVE_RETRY_FIRST_NS RMC_MS
#define RMC_WAVE_RETRY_MAX_NS (250 * RMC_MS)

#endif
