/* The sender's repair queue: the ranges that receivers have requested, pending or in flight.
 *
 * Requests for the same bytes merge. A range with one requester is sent to that receiver alone; a
 * range with more is sent to all. */
#ifndef RMC_CORE_STREAM_REPAIR_H
#define RMC_CORE_STREAM_REPAIR_H

#include "core/stream/ranges.h"

typedef struct rmc_repairs {
    rmc_ranges_t ranges;
    uint64_t scan_from; /* nothing below this is pending */
} rmc_repairs_t;

/* `requester` lacks [start, end) and has seen datagram `number`. A request that finds the queue
 * full is dropped; the requester repeats it with its next acknowledgement. Returns how many of the
 * bytes were in earlier repairs that the requester lost. */
uint64_t rmc_repairs_request(rmc_repairs_t *repairs, const void *requester, uint64_t start,
                             uint64_t end, uint32_t number);

/* The first pending repair, or NULL. Valid until the queue changes. */
const rmc_range_t *rmc_repairs_next(rmc_repairs_t *repairs);

/* The pending repair that starts at `start` has gone out up to `end`, in datagrams up to `number`.
 */
void rmc_repairs_sent(rmc_repairs_t *repairs, uint64_t start, uint64_t end, uint32_t number);

/* Drops the repairs below `position`, whose bytes every receiver has. */
void rmc_repairs_drop_below(rmc_repairs_t *repairs, uint64_t position);

/* Drops the repairs that only `requester` wanted. */
void rmc_repairs_drop_requester(rmc_repairs_t *repairs, const void *requester);

#endif
