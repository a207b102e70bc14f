/* A hash table from 64-bit keys to pointers. Dispatch looks a tag up for every message, so the
 * table is open-addressed and a hit costs one multiplication and one cache line. An all-zero map
 * is empty. */
#ifndef RMC_CORE_BASE_MAP_H
#define RMC_CORE_BASE_MAP_H

#include "core/base/base.h"

typedef struct rmc_map_entry {
    uint64_t key;
    void *value; /* NULL: vacant */
} rmc_map_entry_t;

typedef struct rmc_map {
    rmc_map_entry_t *entries;
    uint32_t capacity; /* 0 or a power of two */
    uint32_t count;
} rmc_map_t;

/* The index where the search for `key` starts (Fibonacci hashing). */
static inline uint32_t rmc_map_home(const rmc_map_t *map, uint64_t key)
{
    uint64_t mixed = (key * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
    return (uint32_t)((mixed * map->capacity) >> 32);
}

/* The entry that holds `key`, or the vacant one where it would go. The capacity must not be 0. */
static inline rmc_map_entry_t *rmc_map_probe(const rmc_map_t *map, uint64_t key)
{
    uint32_t at = rmc_map_home(map, key);
    while (map->entries[at].key != key && map->entries[at].value != NULL)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

RMC_ALWAYS_INLINE static inline void *rmc_map_get(const rmc_map_t *map, uint64_t key)
{
    return map->count == 0 ? NULL : rmc_map_probe(map, key)->value;
}

/* Adds or replaces. `value` is not NULL. Replacing cannot fail; adding can give RMC_ENOMEM. */
int rmc_map_put(rmc_map_t *map, uint64_t key, void *value);

/* Removes `key` if it maps to `value`. */
void rmc_map_remove(rmc_map_t *map, uint64_t key, const void *value);

/* Calls `release`, which may be NULL, on every value, and leaves the map empty. */
void rmc_map_fini(rmc_map_t *map, void (*release)(void *value));

#endif
