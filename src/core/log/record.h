/* The format of a log: records, each an 8-byte header and a payload padded to 8 bytes.
 *
 * The header is one little-endian word: length (24 bits), flags (8) and tag (32). The header is
 * never zero, and the word after the last record always is, so a reader can poll for the next
 * record in the cache line that will hold it. */
#ifndef RMC_CORE_LOG_RECORD_H
#define RMC_CORE_LOG_RECORD_H

#include "core/base/base.h"

#include <endian.h>
#include <stdatomic.h>

#define RMC_RECORD_HEADER 8U
#define RMC_RECORD_LENGTH_MASK 0xffffffU

enum {
    RMC_RECORD_KIND = 0x03, /* an rmc_payload_kind_t */
    /* A message too long for one record is a first fragment, whose payload starts with the
     * message's total size in eight bytes, and then continuations. */
    RMC_RECORD_FIRST_FRAGMENT = 0x04,
    RMC_RECORD_CONTINUATION = 0x08,
    RMC_RECORD_BURST = 0x10, /* a hint: more is likely to follow at once */
    RMC_RECORD_PRESENT = 0x80,
};

#define RMC_FIRST_FRAGMENT_PREFIX 8U

/* Streams start just short of 4 GiB, so that a position cut to 32 bits fails at once. */
#define RMC_LOG_ORIGIN ((UINT64_C(1) << 32) - 4096)

/* A record boundary: its position, and the number of the next message to start. */
typedef struct rmc_mark {
    uint64_t position;
    uint64_t seq;
} rmc_mark_t;

static inline uint64_t rmc_record_header(uint32_t tag, unsigned flags, size_t length)
{
    return (uint64_t)tag << 32 | (uint64_t)(flags | RMC_RECORD_PRESENT) << 24 | length;
}

static inline size_t rmc_record_length(uint64_t header)
{
    return header & RMC_RECORD_LENGTH_MASK;
}

static inline unsigned rmc_record_flags(uint64_t header)
{
    return (uint8_t)(header >> 24);
}

static inline uint32_t rmc_record_tag(uint64_t header)
{
    return (uint32_t)(header >> 32);
}

/* The bytes of log that a payload of this length takes. */
static inline uint64_t rmc_record_size(size_t length)
{
    return RMC_RECORD_HEADER + ((length + 7) & ~UINT64_C(7));
}

/* The longest payload of one record. Such a record fits whenever half the log is free. */
static inline size_t rmc_record_max_length(uint64_t log_size)
{
    return rmc_min(log_size / 2, 16 * RMC_MIB) - UINT64_C(2) * RMC_RECORD_HEADER;
}

static inline uint64_t rmc_record_load(const uint8_t *record)
{
    return le64toh(
        atomic_load_explicit((const _Atomic uint64_t *)(const void *)record, memory_order_acquire));
}

static inline void rmc_record_store(void *record, uint64_t header)
{
    atomic_store_explicit((_Atomic uint64_t *)record, htole64(header), memory_order_release);
}

#endif
