/* Units and small arithmetic that every layer uses. */
#ifndef RMC_CORE_BASE_BASE_H
#define RMC_CORE_BASE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RMC_US UINT64_C(1000)
#define RMC_MS (1000 * RMC_US)
#define RMC_SECOND (1000 * RMC_MS)
#define RMC_NEVER UINT64_MAX

#define RMC_KIB UINT64_C(1024)
#define RMC_MIB (1024 * RMC_KIB)

#define RMC_LINE 64 /* of the cache */

/* Words that two processors write lie this far apart, since lines are prefetched in pairs. */
#define RMC_APART 128

#define RMC_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define RMC_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define RMC_NOINLINE __attribute__((noinline))
#define RMC_ALWAYS_INLINE __attribute__((always_inline))
/* For the top of a message's path: inlines all that it calls, down to what is RMC_NOINLINE. */
#define RMC_FLATTEN __attribute__((flatten))
#define RMC_PRINTF(text, first) __attribute__((format(printf, text, first)))

#define RMC_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define RMC_OWNER(pointer, type, member)                                                           \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Every 32-bit counter starts here, so that each run crosses the wrap and none can hide a fault. */
#define RMC_SERIAL_FIRST (UINT32_MAX - 20)

static inline size_t rmc_align_size(size_t size)
{
    return (size + _Alignof(max_align_t) - 1) & ~(_Alignof(max_align_t) - 1);
}

static inline uint64_t rmc_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t rmc_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t rmc_clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return rmc_min(rmc_max(value, least), most);
}

/* a - b, or 0 if b is the larger. */
static inline uint64_t rmc_excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* x86 compilers give the builtin a read's prefetch unless the whole build targets newer chips. */
static inline void rmc_prefetch_to_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* Idles for some tens of nanoseconds, without touching memory. */
static inline void rmc_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Whether counter `a` has passed `b`, across the wrap (RFC 1982). */
static inline bool rmc_serial_after(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) > 0;
}

/* Timestamps travel as the low 32 bits of the time in microseconds. */
static inline uint32_t rmc_stamp(uint64_t now_ns)
{
    return (uint32_t)(now_ns / RMC_US);
}

static inline uint64_t rmc_stamp_age_ns(uint32_t stamp, uint64_t now_ns)
{
    uint32_t now = rmc_stamp(now_ns);
    return rmc_serial_after(now, stamp) ? (now - stamp) * RMC_US : 0;
}

/* 64-bit FNV-1a. */
static inline uint64_t rmc_hash_text(const char *text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *text != '\0'; text++)
        hash = (hash ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
    return hash;
}

/* SplitMix64: the next number of the sequence that `*state` seeds. */
static inline uint64_t rmc_random(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

#endif
