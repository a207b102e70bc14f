/* Which of a sender's recent packets have been seen, by their counters (as in RFC 6479). All zero
 * before the first. */
#ifndef RMC_CORE_WIRE_REPLAY_H
#define RMC_CORE_WIRE_REPLAY_H

#include "core/base/base.h"

#define RMC_REPLAY_WORDS 128U

typedef struct rmc_replay {
    uint64_t newest_word;
    uint64_t seen[RMC_REPLAY_WORDS];
} rmc_replay_t;

/* Returns true the first time for each counter. A counter older than the bitmap counts as seen, and
 * its packet is repaired like any other loss. */
static inline bool rmc_replay_admit(rmc_replay_t *replay, uint64_t counter)
{
    uint64_t word = counter / 64;
    uint64_t bit = UINT64_C(1) << counter % 64;

    if (word + RMC_REPLAY_WORDS <= replay->newest_word)
        return false;
    for (uint64_t i = rmc_min(rmc_excess(word, replay->newest_word), RMC_REPLAY_WORDS); i > 0; i--)
        replay->seen[(replay->newest_word + i) % RMC_REPLAY_WORDS] = 0;
    replay->newest_word = rmc_max(replay->newest_word, word);

    bool fresh = !(replay->seen[word % RMC_REPLAY_WORDS] & bit);
    replay->seen[word % RMC_REPLAY_WORDS] |= bit;
    return fresh;
}

#endif
