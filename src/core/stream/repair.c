#include "core/stream/repair.h"

#include <assert.h>

/* After this many tries a range goes to each requester alone, in case multicast is what fails. */
#define SHARED_TRIES_MAX 3

/* Whether this request needs no change to `repair`: the repair is pending or still in flight for
 * the requester, or the requester must wait until another has been sent its own copy. */
static bool is_served(const rmc_range_t *repair, const void *requester, uint32_t number)
{
    if (repair->requester != NULL && repair->requester != requester)
        return repair->pending && repair->tries >= SHARED_TRIES_MAX;
    return repair->pending || rmc_serial_after(repair->number, number);
}

static void requeue(rmc_range_t *repair, const void *requester)
{
    bool second = repair->requester != NULL && repair->requester != requester;
    repair->requester = second && repair->tries < SHARED_TRIES_MAX ? NULL : requester;
    repair->pending = true;
}

uint64_t rmc_repairs_request(rmc_repairs_t *repairs, const void *requester, uint64_t start,
                             uint64_t end, uint32_t number)
{
    rmc_ranges_t *ranges = &repairs->ranges;
    uint64_t lost = 0;

    while (start < end) {
        uint32_t index = rmc_ranges_find(ranges, start);
        uint64_t next_start = index < ranges->count ? ranges->items[index].start : end;
        if (next_start > start) {
            rmc_range_t added = {.start = start, .end = rmc_min(next_start, end)};
            if (!rmc_ranges_insert(ranges, index, added))
                break;
            ranges->items[index].requester = requester;
            ranges->items[index].pending = true;
        } else if (!is_served(&ranges->items[index], requester, number)) {
            uint64_t cut = rmc_min(end, ranges->items[index].end);
            if (!rmc_ranges_split(ranges, start) || !rmc_ranges_split(ranges, cut))
                break;
            index = rmc_ranges_find(ranges, start);
            const void *previous = ranges->items[index].requester;
            lost += previous == NULL || previous == requester ? cut - start : 0;
            requeue(&ranges->items[index], requester);
        }
        if (ranges->items[index].pending)
            repairs->scan_from = rmc_min(repairs->scan_from, ranges->items[index].start);
        start = ranges->items[index].end;
    }
    return lost;
}

const rmc_range_t *rmc_repairs_next(rmc_repairs_t *repairs)
{
    rmc_ranges_t *ranges = &repairs->ranges;

    for (uint32_t i = rmc_ranges_find(ranges, repairs->scan_from); i < ranges->count; i++) {
        if (ranges->items[i].pending) {
            repairs->scan_from = ranges->items[i].start;
            return &ranges->items[i];
        }
    }
    repairs->scan_from = UINT64_MAX;
    return NULL;
}

void rmc_repairs_sent(rmc_repairs_t *repairs, uint64_t start, uint64_t end, uint32_t number)
{
    /* If the split fails, the rest counts as sent and lost, and is requested again. */
    rmc_ranges_split(&repairs->ranges, end);
    uint32_t index = rmc_ranges_find(&repairs->ranges, start);
    assert(index < repairs->ranges.count);
    rmc_range_t *repair = &repairs->ranges.items[index];
    assert(repair->pending && repair->start == start && start < end);
    repair->pending = false;
    repair->number = number;
    repair->tries++;
}

void rmc_repairs_drop_below(rmc_repairs_t *repairs, uint64_t position)
{
    rmc_ranges_remove(&repairs->ranges, 0, position);
}

void rmc_repairs_drop_requester(rmc_repairs_t *repairs, const void *requester)
{
    rmc_ranges_t *ranges = &repairs->ranges;
    uint32_t kept = 0;

    for (uint32_t i = 0; i < ranges->count; i++) {
        if (ranges->items[i].requester != requester)
            ranges->items[kept++] = ranges->items[i];
    }
    ranges->count = kept;
}
