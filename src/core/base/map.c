#include "core/base/map.h"

#include <assert.h>
#include <rmcast/error.h>
#include <stdlib.h>

static int grow(rmc_map_t *map)
{
    rmc_map_t grown = {.capacity = map->capacity == 0 ? 8 : 2 * map->capacity, .count = map->count};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (grown.entries == NULL)
        return RMC_ENOMEM;

    for (uint32_t i = 0; i < map->capacity; i++) {
        if (map->entries[i].value != NULL)
            *rmc_map_probe(&grown, map->entries[i].key) = map->entries[i];
    }
    free(map->entries);
    *map = grown;
    return 0;
}

int rmc_map_put(rmc_map_t *map, uint64_t key, void *value)
{
    assert(value != NULL);
    if (rmc_map_get(map, key) == NULL) {
        if (2 * (map->count + 1) > map->capacity && grow(map) != 0)
            return RMC_ENOMEM;
        map->count++;
    }
    *rmc_map_probe(map, key) = (rmc_map_entry_t){.key = key, .value = value};
    return 0;
}

void rmc_map_remove(rmc_map_t *map, uint64_t key, const void *value)
{
    if (value == NULL || rmc_map_get(map, key) != value)
        return;

    /* Backward-shift deletion: move up each later entry whose probe sequence crosses the hole. */
    uint32_t mask = map->capacity - 1;
    uint32_t hole = (uint32_t)(rmc_map_probe(map, key) - map->entries);
    for (uint32_t at = (hole + 1) & mask; map->entries[at].value != NULL; at = (at + 1) & mask) {
        uint32_t home = rmc_map_home(map, map->entries[at].key);
        if (((at - home) & mask) >= ((at - hole) & mask)) {
            map->entries[hole] = map->entries[at];
            hole = at;
        }
    }
    map->entries[hole] = (rmc_map_entry_t){0};
    map->count--;
}

void rmc_map_fini(rmc_map_t *map, void (*release)(void *value))
{
    for (uint32_t i = 0; release != NULL && i < map->capacity; i++) {
        if (map->entries[i].value != NULL)
            release(map->entries[i].value);
    }
    free(map->entries);
    *map = (rmc_map_t){0};
}
