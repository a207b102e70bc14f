#include "core/stream/ranges.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

void rmc_ranges_fini(rmc_ranges_t *ranges)
{
    free(ranges->items);
    *ranges = (rmc_ranges_t){0};
}

uint32_t rmc_ranges_find(const rmc_ranges_t *ranges, uint64_t position)
{
    uint32_t low = 0;
    for (uint32_t high = ranges->count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (ranges->items[middle].end > position)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool rmc_ranges_insert(rmc_ranges_t *ranges, uint32_t index, rmc_range_t range)
{
    assert(index <= ranges->count && range.start < range.end);
    assert(index == 0 || ranges->items[index - 1].end <= range.start);
    if (ranges->count == ranges->capacity) {
        uint32_t capacity = ranges->capacity == 0 ? 8 : 2 * ranges->capacity;
        rmc_range_t *items =
            capacity > RMC_RANGES_MAX ? NULL : realloc(ranges->items, capacity * sizeof *items);
        if (items == NULL)
            return false;
        ranges->items = items;
        ranges->capacity = capacity;
    }
    rmc_range_t *item = &ranges->items[index];
    memmove(item + 1, item, (ranges->count++ - index) * sizeof *item);
    *item = range;
    return true;
}

bool rmc_ranges_split(rmc_ranges_t *ranges, uint64_t position)
{
    uint32_t index = rmc_ranges_find(ranges, position);
    if (index == ranges->count || ranges->items[index].start >= position)
        return true;
    if (!rmc_ranges_insert(ranges, index, ranges->items[index]))
        return false;
    ranges->items[index].end = ranges->items[index + 1].start = position;
    return true;
}

bool rmc_ranges_remove(rmc_ranges_t *ranges, uint64_t start, uint64_t end)
{
    uint32_t first = rmc_ranges_find(ranges, start);
    if (first == ranges->count)
        return true;
    if (ranges->items[first].start < start) {
        if (ranges->items[first].end > end && !rmc_ranges_split(ranges, end))
            return false;
        ranges->items[first++].end = start;
    }

    uint32_t kept = rmc_ranges_find(ranges, end);
    if (kept < ranges->count)
        ranges->items[kept].start = rmc_max(ranges->items[kept].start, end);
    memmove(&ranges->items[first], &ranges->items[kept],
            (ranges->count - kept) * sizeof *ranges->items);
    ranges->count -= kept - first;
    return true;
}
