/* The time constants of latest channels. */
#ifndef RMC_CORE_LATEST_TIMING_H
#define RMC_CORE_LATEST_TIMING_H

#include "core/base/base.h"

/* Merging. */

/* The root sends a batch at most once in a period, which grows with the number of senders: a few
 * senders gain little by merging. The limit leaves time to bypass a relay within half a second. */
#define RMC_PERIOD_PER_SENDER_NS (2 * RMC_MS)
#define RMC_BATCH_PERIOD_MAX_NS (100 * RMC_MS)

/* Building the tree takes time in proportion to its size, so changes of the view are collected. */
#define RMC_REPLAN_NS RMC_MS
#define RMC_REPLAN_PER_NODE_NS (20 * RMC_US)

/* Nothing signals that memory is free again. */
#define RMC_LATEST_MEMORY_RETRY_NS (10 * RMC_MS)

/* A value may overtake its sender's subscription, and is kept for so many times `dead_after`. By
 * then a node that still lacks the subscription has rejoined the job. */
#define RMC_UNLISTED_DEAD_AFTERS 3U

/* Edges. */

/* How long packets stay small after large ones were found to vanish. */
#define RMC_SMALL_PACKETS_NS (30 * RMC_SECOND)
/* A relay that has yet to pass values on is asked again after this long. That is more than the
 * usual period of a heartbeat, whose next value then asks instead. */
#define RMC_FOLLOW_UP_NS (1200 * RMC_MS)
/* A relay is allowed this long for each byte that it has to confirm: 100 Mbit/s. */
#define RMC_RELAY_BYTE_NS 80U
/* A relay stays bypassed for this long after it was last late. Each new bypass sends every value.
 */
#define RMC_BYPASS_KEPT_NS (3 * RMC_SECOND)
/* A peer that is no neighbour in the tree is forgotten after this long without a packet. */
#define RMC_PEER_KEPT_NS (10 * RMC_SECOND)

/* Drains. */

/* Receipts are lost when the tree changes, so a query is repeated: first after the batch periods
 * that a round trip through the tree may take, and then with backoff. */
#define RMC_QUERY_PERIODS 6U
#define RMC_QUERY_MIN_NS (20 * RMC_MS)
#define RMC_QUERY_MAX_NS (2 * RMC_SECOND)
/* A drain waits this long for the node to be current. One in a minority never is. */
#define RMC_CURRENT_PATIENCE_NS (2 * RMC_SECOND)

#endif
