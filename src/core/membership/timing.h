/* Membership's time constants. */
#ifndef RMC_CORE_MEMBERSHIP_TIMING_H
#define RMC_CORE_MEMBERSHIP_TIMING_H

#include "core/base/base.h"

/* Asking seeds. */

/* Hellos back off from about a LAN's round trip. While a new node waits for the seed they stay
 * frequent enough that a lost one costs little. */
#define RMC_SEED_RETRY_FIRST_NS (2 * RMC_MS)
#define RMC_SEED_RETRY_AWAITED_NS (25 * RMC_MS)
/* Afterwards they only find latecomers and healed partitions. Linux refuses once a second at most.
 */
#define RMC_SEED_RETRY_SLOW_NS RMC_SECOND
/* A host with a linked node is asked only in case it has others. */
#define RMC_SEED_RETRY_LINKED_NS (2 * RMC_SECOND)
/* A host that has refused counts as empty for this long, which allows for two lost refusals. */
#define RMC_SEED_REFUSAL_MEMORY_NS (3 * RMC_SEED_RETRY_SLOW_NS)
/* In a long list of hosts, silent ones have the search to themselves for this long. */
#define RMC_SEARCH_STEP_NS (50 * RMC_MS)

/* Two claims to one rank. */

/* The age in a hello is out of date by the hello's delay. Claims that are closer in age than this,
 * and both still stand after so many hellos, are settled by id. */
#define RMC_CLAIM_SAME_AGE_NS (100 * RMC_MS)
#define RMC_CLAIM_STALEMATE_HELLOS 20U
/* A holder that is silent for this share of `dead_after` loses its rank to a claimant. */
#define RMC_CLAIM_DIVISOR 10U

/* A link that has had no use for this many heartbeats is offered for closing. */
#define RMC_IDLE_HEARTBEATS 4U

/* Changes that a minority made, and departures, matter to other nodes for this many times
 * `dead_after`. By then each side of a partition has removed the other. */
#define RMC_RECENT_DEAD_AFTERS 3U

/* The view's times are percentages of one period: a second, or half of `dead_after` if that is
 * less. A heartbeat interval is at most 50. */
#define RMC_PERIOD_MAX_NS RMC_SECOND

typedef enum rmc_span {
    /* A status that is waited for is asked for again after this and a round trip. */
    RMC_SPAN_POLL = 1,
    /* Only the parent and the children report a goodbye at once. Others wait to see if it is
     * needed.
     */
    RMC_SPAN_SECOND_REPORT = 5,
    /* Each such step doubles the number of members that an orphan, or a roll call, tries. A node
     * that leaves a large job waits this long for its departure to be numbered. */
    RMC_SPAN_STEP = 10,
    /* A node tells its peers that its parent does not answer, so that they check their own. */
    RMC_SPAN_DOUBT = 15,
    /* A departed member's link waits for its goodbye, and later joins wait for that link. */
    RMC_SPAN_GOODBYE = 20,
    /* Requests to the root are repeated, and an answer or a status this old is out of date. */
    RMC_SPAN_RETRY = 25,
    /* A lease with this much left has missed a heartbeat, and is asked for. */
    RMC_SPAN_RENEW = 30,
    /* The root asks a member for this long before it accepts another's word that it is dead. */
    RMC_SPAN_CONFIRM = 40,
    /* A peer that has answered none of some forty questions, by any route, is silent. */
    RMC_SPAN_SILENT = 60,
    /* The root vouches for the view for this long, and counts a child for as long after hearing it.
     */
    RMC_SPAN_LEASE = 90,
    /* A member whose host refuses packets is dead once it has not answered for the first of these,
     * nor been heard for the second. Behind a firewall that rejects, it would have been heard. */
    RMC_SPAN_REFUSED = 90,
    RMC_SPAN_REFUSED_UNHEARD = 115,
    /* The longest wait for missing members. Their leases have run out by then, so they know that
     * they are behind. */
    RMC_SPAN_MISSING = 100,
    /* A parent that answers, but has brought no lease for this long, leads to no root. */
    RMC_SPAN_ROOTLESS = 150,
} rmc_span_t;

#endif
