/* The fabric transport's time constants. */
#ifndef RMC_TRANSPORTS_FABRIC_TIMING_H
#define RMC_TRANSPORTS_FABRIC_TIMING_H

#include "core/base/base.h"

/* How often peers that owe an answer are checked, and idle buffers freed. Silence is counted in
 * checks, so time for which this process was itself stopped is not held against a peer. */
#define RMC_CHECK_INTERVAL_NS (250 * RMC_MS)

/* A peer is unreachable after more silent checks than this: two seconds, which outlasts three TCP
 * retransmissions, and is well short of the default `dead_after`. */
#define RMC_UNREACHABLE_CHECKS 8U

/* An unreachable peer is tried this often: soon enough after a repair, at no cost worth naming. */
#define RMC_PROBE_INTERVAL_NS RMC_SECOND

/* The delay before connecting again, doubled at each failure. The usual failure is a peer that has
 * not yet read this node's hello, which takes it about a millisecond. The longest delay leaves
 * several attempts before the peer counts as unreachable. */
#define RMC_RECONNECT_MIN_NS (250 * RMC_US)
#define RMC_RECONNECT_MAX_NS (250 * RMC_MS)

/* verbs in libfabric 1 resolves an address inside fi_endpoint, which blocks for seconds if the
 * peer's port is down. The next attempt waits this many times as long as a failed one blocked. */
#define RMC_BLOCKED_CONNECT_FACTOR 20U

/* Nothing signals when a provider that refused a post will take one. The retry comes after a
 * quarter of the time for which it has refused, and at first after about one round trip. */
#define RMC_REPOST_MIN_NS (20 * RMC_US)
#define RMC_REPOST_MAX_NS (100 * RMC_MS)

/* Without a connection, the message that returns credit can be lost unnoticed. A sender without
 * credit first asks after longer than a busy receiver waits for a CPU, and then ever less often. */
#define RMC_CREDIT_REQUEST_MIN_NS (20 * RMC_MS)

/* A receive that could not be posted. Others are posted meanwhile, so there is no hurry. */
#define RMC_RECEIVE_RETRY_NS (10 * RMC_MS)

/* Before a failed transfer is posted again; doubled at each failure, to 64 ms at the last. */
#define RMC_TRANSFER_RETRY_NS (500 * RMC_US)

/* A provider without a descriptor is polled, the less often the longer it has been quiet: from
 * about one round trip, to a rate whose CPU time is negligible. */
#define RMC_POLL_MIN_NS (20 * RMC_US)
#define RMC_POLL_MAX_NS (10 * RMC_MS)

/* While the program polls, the provider's descriptors are not watched. This timer then wakes the
 * standby thread, which takes over from a program that has stayed away for as long. */
#define RMC_UNWATCHED_TICK_NS RMC_MS

#endif
