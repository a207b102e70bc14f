/* The receiving end of a stream that comes in datagrams: it rebuilds the sender's log in a ring of
 * its own, tracks the gaps, and decides when to acknowledge.
 *
 * The receiver keeps no repair timers. Each acknowledgement lists the gaps with the newest datagram
 * number, from which the sender can tell a lost repair from one that is under way. */
#ifndef RMC_CORE_STREAM_REASSEMBLY_H
#define RMC_CORE_STREAM_REASSEMBLY_H

#include "core/log/ring.h"
#include "core/stream/ranges.h"
#include "core/stream/timing.h"
#include "core/wire/packet.h"

typedef struct rmc_reassembly {
    uint64_t received; /* every byte below this is in the ring */
    uint64_t highest;  /* the sender has sent this far */
    rmc_ranges_t gaps;
    uint64_t reported;   /* the gaps below this have been in an acknowledgement */
    uint64_t reorder_ns; /* how long a new gap is taken for reordering, and not reported */
    uint32_t gap_bytes;  /* these two are as in rmc_ack_t */
    uint32_t arrivals;

    /* The datagram that acknowledgements echo. */
    bool has_echo;
    uint32_t number;
    uint32_t stamp;
    uint64_t arrived_ns;

    bool bulk;   /* the last datagram had RMC_DATA_BULK, and no RMC_DATA_ACK_NOW */
    bool quiet;  /* it had RMC_DATA_QUIET, whoever sent it */
    bool series; /* it had RMC_DATA_SERIES */
    uint64_t acked_ns;
    uint64_t ack_due_ns;
} rmc_reassembly_t;

static inline uint64_t rmc_reassembly_ack_delay_ns(const rmc_reassembly_t *reassembly)
{
    return reassembly->quiet    ? RMC_ACK_DELAY_QUIET_NS
           : reassembly->series ? RMC_ACK_DELAY_SERIES_NS
           : reassembly->bulk   ? RMC_ACK_DELAY_BULK_NS
                                : RMC_ACK_DELAY_NS;
}

void rmc_reassembly_init(rmc_reassembly_t *reassembly, uint64_t position);
void rmc_reassembly_fini(rmc_reassembly_t *reassembly);

/* Another sender takes over, with datagram numbers of its own. */
void rmc_reassembly_restart(rmc_reassembly_t *reassembly);

typedef struct rmc_arrival {
    rmc_data_t header;
    unsigned flags;
    const uint8_t *bytes; /* NULL: an RDMA read has put the bytes in the ring already */
    size_t size;
    uint64_t arrived_ns;
    /* Not from the node that this receiver acknowledges, so the datagram's number is ignored. */
    bool from_other_node;
} rmc_arrival_t;

/* Whether the datagram's bytes all lie below `limit`. */
static inline bool rmc_arrival_is_within(const rmc_arrival_t *arrival, uint64_t limit)
{
    return arrival->header.position <= limit && arrival->size <= limit - arrival->header.position;
}

/* Copies what is new into `ring`, which has room for it. Returns how many bytes were new. */
size_t rmc_reassembly_accept(rmc_reassembly_t *reassembly, const rmc_ring_t *ring,
                             const rmc_arrival_t *arrival);

/* Moves the bytes from `released` on back to the start of the ring, if they are few. The caller
 * ensures that no callback is reading them. A receiver that keeps up then uses only as much of its
 * ring as fits in the cache. */
void rmc_reassembly_rewind(const rmc_reassembly_t *reassembly, rmc_ring_t *ring, uint64_t released);

/* Fills in `ack`, except for its session, progress and credit. Lists at most `most_gaps` gaps. */
void rmc_reassembly_ack(rmc_reassembly_t *reassembly, uint64_t now_ns, size_t most_gaps,
                        rmc_ack_t *ack);

#endif
