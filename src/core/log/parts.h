/* The payload of an iovec message: the parts end to end, then each part's length in 8 bytes, then
 * the number of parts in 4, all little-endian. The table comes last, so the data stays aligned. */
#ifndef RMC_CORE_LOG_PARTS_H
#define RMC_CORE_LOG_PARTS_H

#include "core/base/copy.h"

#include <rmcast/send.h>

static inline size_t rmc_parts_table_size(size_t count)
{
    return count * sizeof(uint64_t) + sizeof(uint32_t);
}

void rmc_parts_write(rmc_copier_t *copier, uint8_t *payload, const struct iovec *iov, size_t count);

/* Reads how many parts a payload has. RMC_EPROTO if its table does not fit. */
int rmc_parts_count(const uint8_t *payload, size_t size, size_t *count);

/* Points `iov` at the parts. RMC_EPROTO if their lengths do not add up. */
int rmc_parts_read(const uint8_t *payload, size_t size, size_t count, struct iovec *iov);

#endif
