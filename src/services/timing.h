/* The services' time constants. */

#ifndef RMC_SERVICES_TIMING_H
#define RMC_SERVICES_TIMING_H

#include <stdint.h>

#define RMC_SERVICES_MS UINT64_C(1000000)
#define RMC_NO_DEADLINE UINT64_MAX

/* Send queues. No event says that memory is free or that the node is enabled again, so a send that
 * failed for either reason is retried this often. */
#define RMC_SEND_QUEUE_RETRY_NS (10 * RMC_SERVICES_MS)

/* Collectives. After a pause this long, a contribution may be old, and the message that takes it
 * back may be next in the log. A shorter one is no longer than that message may be on its way. */
#define RMC_COLLECTIVE_PAUSE_NS RMC_SERVICES_MS

/* The absentee search. A rank is absent if it has not answered after this many waits, 250 ms in
 * all. Several short waits are used so that a long time in which this node is too busy to read the
 * answers counts as only one. */
#define RMC_SEARCH_WAITS 10U
#define RMC_SEARCH_WAIT_MS 25

/* Asks. The delay before an ask is sent again for new receivers starts short, so that one late
 * server is answered quickly. It doubles until it reaches the limit, so that a large job that is
 * starting causes few copies. */
#define RMC_ASK_BACKOFF_FIRST_NS (2 * RMC_SERVICES_MS)
#define RMC_ASK_BACKOFF_LIMIT_NS (500 * RMC_SERVICES_MS)

/* Merged replies. The asker's reminders come this often, or five times within its timeout. A reply
 * takes its last way after three and a half periods at most, which keeps within 500 ms. */
#define RMC_REMINDER_PERIOD_MS 100
#define RMC_REMINDERS_PER_TIMEOUT 5
/* With a shorter period, a reply that is only being held would be sent again. */
#define RMC_REMINDER_PERIOD_MIN_MS 10
/* A node holds replies this long for others to merge them with. */
#define RMC_MERGE_HOLD_NS (2 * RMC_SERVICES_MS)
/* It counts them for this long, so that it need not hold the last. */
#define RMC_MERGE_MEMORY_NS (100 * RMC_SERVICES_MS)
/* A server waits this long for a busy asker's reminder, and then replies straight to it. */
#define RMC_ASKER_PATIENCE_NS (120000 * RMC_SERVICES_MS)

/* Files. How long after an answer to the offer the sender looks for receivers that are silent. The
 * healthy ones answer well within it. */
#define RMC_FILE_SILENCE_CHECK_NS (100 * RMC_SERVICES_MS)
/* A descriptor that has nothing to read is tried again after a time that doubles between these. */
#define RMC_FILE_READ_RETRY_FIRST_NS (RMC_SERVICES_MS / 4)
#define RMC_FILE_READ_RETRY_LIMIT_NS (32 * RMC_SERVICES_MS)
/* Under a rate limit, a message holds this much time's worth, and so does a burst. */
#define RMC_FILE_RATE_STEP_NS (20 * RMC_SERVICES_MS)
/* How long a receiver waits for another that is replacing a tree in the same directory. */
#define RMC_FILE_LOCK_PATIENCE_MS 30000
/* The least time between progress callbacks: often enough for a progress bar. */
#define RMC_FILE_PROGRESS_INTERVAL_NS (100 * RMC_SERVICES_MS)

#endif
