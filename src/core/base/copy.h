/* Copying a payload. A short one is copied inline, since a call to memcpy would cost more than the
 * copy. A long one may be copied with stores that bypass the caches. */
#ifndef RMC_CORE_BASE_COPY_H
#define RMC_CORE_BASE_COPY_H

#include "core/base/base.h"

#include <string.h>

#define RMC_COPY_SHORT 64U
#define RMC_COPY_LONG 4096U

/* Copies a word at a time; the empty assembly keeps the compiler from merging the loads. The caller
 * has often just written these bytes, and a load that spans two stores defeats store forwarding. */
RMC_ALWAYS_INLINE static inline void rmc_copy_run(uint8_t *to, const uint8_t *from, size_t run)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < run; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, from + at, rmc_min(run, sizeof word));
        __asm__("" : "+r"(word));
        memcpy(to + at, &word, rmc_min(run, sizeof word));
    }
}

RMC_ALWAYS_INLINE static inline void rmc_copy_ends(uint8_t *to, const uint8_t *from, size_t size,
                                                   size_t run)
{
    rmc_copy_run(to, from, run);
    rmc_copy_run(to + size - run, from + size - run, run);
}

/* Up to RMC_COPY_SHORT bytes, as two runs that may overlap. If `size` is 0, `from` may be NULL. */
RMC_ALWAYS_INLINE static inline void rmc_copy_short(uint8_t *to, const uint8_t *from, size_t size)
{
    if (RMC_UNLIKELY(size > 32)) {
        rmc_copy_ends(to, from, size, 32);
    } else if (RMC_LIKELY(size >= 16)) {
        rmc_copy_ends(to, from, size, 16);
    } else if (size >= 8) {
        rmc_copy_ends(to, from, size, 8);
    } else if (size >= 4) {
        rmc_copy_ends(to, from, size, 4);
    } else if (size > 0) {
        rmc_copy_ends(to, from, size, 1);
        to[size / 2] = from[size / 2];
    }
}

RMC_ALWAYS_INLINE static inline void rmc_copy_bytes(void *to, const void *from, size_t size)
{
    if (size <= RMC_COPY_SHORT)
        rmc_copy_short(to, from, size);
    else
        memcpy(to, from, size);
}

/* Copies into memory that other processors read. A plain store must first take its cache line back
 * from them, which is quick only if they share a cache with this one; otherwise x86's streaming
 * stores are two or three times as fast. Threads migrate, so a copier keeps timing both kinds of
 * store. An all-zero copier is ready for use. */
typedef struct rmc_copier {
    bool streaming;
    unsigned samples;
    uint64_t ticks, bytes;          /* of this sample */
    uint64_t cost[2], last_cost[2]; /* ticks per KiB, by `streaming`; 0: unknown */
} rmc_copier_t;

void rmc_copy_long(rmc_copier_t *copier, uint8_t *to, const uint8_t *from, size_t size);

/* `copier` is NULL for memory that only this thread reads. */
RMC_ALWAYS_INLINE static inline void rmc_copy_by(rmc_copier_t *copier, void *to, const void *from,
                                                 size_t size)
{
    if (RMC_UNLIKELY(size >= RMC_COPY_LONG && copier != NULL))
        rmc_copy_long(copier, to, from, size);
    else
        rmc_copy_bytes(to, from, size);
}

#endif
