#include "core/base/copy.h"

#ifdef __x86_64__

#include <emmintrin.h>

/* A sample times one kind of store over this many bytes. One sample in so many uses the slower
 * kind, in case that has become the faster. */
#define SAMPLE_BYTES (256 * RMC_KIB)
#define RETRY_SAMPLES 64U

static void copy_streaming(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t at = -(uintptr_t)to % RMC_LINE;

    memcpy(to, from, at);
    for (; at + RMC_LINE <= size; at += RMC_LINE) {
        for (size_t i = 0; i < RMC_LINE / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)(to + at) + i,
                             _mm_loadu_si128((const __m128i_u *)(from + at) + i));
    }
    memcpy(to + at, from + at, size - at);
    /* Without a fence, streaming stores are not ordered before the store that publishes them. */
    _mm_sfence();
}

static void end_sample(rmc_copier_t *copier)
{
    uint64_t cost = copier->ticks * RMC_KIB / copier->bytes;
    uint64_t *last = &copier->last_cost[copier->streaming];

    /* The lesser of two samples, since the thread may have been preempted in one. */
    copier->cost[copier->streaming] = *last != 0 ? rmc_min(cost, *last) : cost;
    *last = cost;
    copier->ticks = copier->bytes = 0;

    /* Streaming makes readers fetch from memory, so it must win clearly. */
    bool wins = copier->cost[true] != 0 && 3 * copier->cost[true] < 2 * copier->cost[false];
    copier->streaming = wins != (++copier->samples % RETRY_SAMPLES == 0);
}

void rmc_copy_long(rmc_copier_t *copier, uint8_t *to, const uint8_t *from, size_t size)
{
    uint64_t start = __builtin_ia32_rdtsc();

    if (copier->streaming)
        copy_streaming(to, from, size);
    else
        memcpy(to, from, size);
    copier->ticks += rmc_excess(__builtin_ia32_rdtsc(), start);
    copier->bytes += size;
    if (copier->bytes >= SAMPLE_BYTES)
        end_sample(copier);
}

#else

void rmc_copy_long(rmc_copier_t *copier, uint8_t *to, const uint8_t *from, size_t size)
{
    (void)copier;
    memcpy(to, from, size);
}

#endif
