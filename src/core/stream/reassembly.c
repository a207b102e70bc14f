#include "core/stream/reassembly.h"

#include <assert.h>

/* The wait for reordering exceeds the worst delay seen by this part of it... */
#define REORDER_MARGIN_DIVISOR 4U
/* ...and each repair shortens the wait by this part. Repairs far outnumber late originals. */
#define REORDER_DECAY_DIVISOR 256U

/* Rewinding must free this many bytes for each that it copies. */
#define REWIND_GAIN 8

void rmc_reassembly_init(rmc_reassembly_t *reassembly, uint64_t position)
{
    *reassembly = (rmc_reassembly_t){
        .received = position,
        .highest = position,
        .reported = position,
        .ack_due_ns = RMC_NEVER,
    };
}

void rmc_reassembly_fini(rmc_reassembly_t *reassembly)
{
    rmc_ranges_fini(&reassembly->gaps);
}

void rmc_reassembly_restart(rmc_reassembly_t *reassembly)
{
    reassembly->has_echo = false;
    reassembly->arrivals = reassembly->gap_bytes = 0;
    reassembly->ack_due_ns = 0;
}

static void check_invariants(const rmc_reassembly_t *reassembly)
{
    const rmc_ranges_t *gaps = &reassembly->gaps;

    (void)gaps;
    assert(reassembly->received == (gaps->count > 0 ? gaps->items[0].start : reassembly->highest));
    assert(gaps->count == 0 || gaps->items[gaps->count - 1].end <= reassembly->highest);
    assert(reassembly->reported <= reassembly->highest);
    assert(reassembly->reorder_ns <= RMC_REORDER_MAX_NS);
}

static void ack_by(rmc_reassembly_t *reassembly, uint64_t due_ns)
{
    reassembly->ack_due_ns = rmc_min(reassembly->ack_due_ns, due_ns);
}

static void record_datagram(rmc_reassembly_t *reassembly, const rmc_arrival_t *arrival)
{
    /* A probe is always echoed, so that one wrong, high number cannot stop the stream for good. */
    if (!reassembly->has_echo || arrival->size == 0 ||
        rmc_serial_after(arrival->header.number, reassembly->number)) {
        reassembly->has_echo = true;
        reassembly->number = arrival->header.number;
        reassembly->stamp = arrival->header.stamp;
        reassembly->arrived_ns = arrival->arrived_ns;
    }
    reassembly->arrivals += arrival->size > 0;

    bool now = arrival->flags & RMC_DATA_ACK_NOW;
    reassembly->bulk = !now && (arrival->flags & RMC_DATA_BULK);
    reassembly->series = rmc_data_is_of_series(arrival->flags);
    /* Datagrams that have waited in the socket are all overdue, but need not get an ack each. */
    uint64_t delay_ns = rmc_reassembly_ack_delay_ns(reassembly);
    ack_by(reassembly,
           now ? 0 : rmc_max(arrival->arrived_ns + delay_ns, reassembly->acked_ns + delay_ns / 2));
}

/* Copies the bytes of [start, end) that fall in gaps, and returns how many did. Bytes outside the
 * gaps are left alone, since a callback may be reading them. */
static size_t fill_gaps(rmc_reassembly_t *reassembly, const rmc_ring_t *ring,
                        const rmc_arrival_t *arrival, uint64_t end)
{
    rmc_ranges_t *gaps = &reassembly->gaps;
    uint64_t start = arrival->header.position;
    size_t filled = 0;

    for (uint32_t i = rmc_ranges_find(gaps, start); i < gaps->count; i++) {
        const rmc_range_t *gap = &gaps->items[i];
        if (gap->start >= end)
            break;
        uint64_t from = rmc_max(start, gap->start);
        size_t size = rmc_min(end, gap->end) - from;
        rmc_ring_write(ring, from, arrival->bytes + (from - start), size);
        filled += size;

        /* An original that fills a gap shows how late this path can deliver. A repair shows that
         * the gap was a loss, and shortens the wait a little. */
        uint64_t late_ns = rmc_excess(arrival->arrived_ns, gap->detected_ns);
        if (arrival->flags & RMC_DATA_REPAIR)
            reassembly->reorder_ns -= reassembly->reorder_ns / REORDER_DECAY_DIVISOR;
        else
            reassembly->reorder_ns = rmc_clamp(late_ns + late_ns / REORDER_MARGIN_DIVISOR + RMC_US,
                                               reassembly->reorder_ns, RMC_REORDER_MAX_NS);
    }
    return filled > 0 && rmc_ranges_remove(gaps, start, end) ? filled : 0;
}

static bool open_gap(rmc_reassembly_t *reassembly, uint64_t end, uint64_t now_ns)
{
    rmc_range_t gap = {.start = reassembly->highest, .end = end, .detected_ns = now_ns};
    if (!rmc_ranges_insert(&reassembly->gaps, reassembly->gaps.count, gap))
        return false;
    reassembly->highest = end;
    ack_by(reassembly, now_ns + reassembly->reorder_ns);
    return true;
}

size_t rmc_reassembly_accept(rmc_reassembly_t *reassembly, const rmc_ring_t *ring,
                             const rmc_arrival_t *arrival)
{
    uint64_t start = arrival->header.position;
    uint64_t end = start + arrival->size;

    reassembly->quiet = rmc_data_is_quiet(arrival->flags);
    if (!arrival->from_other_node)
        record_datagram(reassembly, arrival);
    else if (reassembly->quiet)
        ack_by(reassembly, arrival->arrived_ns + RMC_ACK_DELAY_QUIET_NS);
    if (start > reassembly->highest && !open_gap(reassembly, start, arrival->arrived_ns))
        return 0;

    size_t new_bytes = 0;
    if (start < reassembly->highest && arrival->size > 0 && arrival->bytes != NULL)
        new_bytes = fill_gaps(reassembly, ring, arrival, end);
    if (end > reassembly->highest) {
        size_t known = reassembly->highest - start;
        if (arrival->bytes != NULL)
            rmc_ring_write(ring, reassembly->highest, arrival->bytes + known,
                           arrival->size - known);
        new_bytes += arrival->size - known;
        reassembly->highest = end;
    }
    reassembly->received =
        reassembly->gaps.count > 0 ? reassembly->gaps.items[0].start : reassembly->highest;
    check_invariants(reassembly);
    assert(new_bytes <= arrival->size);
    return new_bytes;
}

void rmc_reassembly_rewind(const rmc_reassembly_t *reassembly, rmc_ring_t *ring, uint64_t released)
{
    const uint8_t *from = rmc_ring_at(ring, released);
    uint64_t offset = (uint64_t)(from - ring->bytes);
    uint64_t size = reassembly->highest - released;

    if (offset < REWIND_GAIN * size || offset + size > ring->size)
        return;
    ring->origin = released;
    rmc_ring_write(ring, released, from, size);
}

void rmc_reassembly_ack(rmc_reassembly_t *reassembly, uint64_t now_ns, size_t most_gaps,
                        rmc_ack_t *ack)
{
    check_invariants(reassembly);
    assert(most_gaps <= RMC_ACK_GAPS_MAX);
    reassembly->ack_due_ns = RMC_NEVER;
    reassembly->acked_ns = now_ns;
    ack->gap_count = 0;
    for (uint32_t i = 0; i < reassembly->gaps.count; i++) {
        const rmc_range_t *gap = &reassembly->gaps.items[i];
        if (gap->end > reassembly->reported) {
            if (gap->detected_ns + reassembly->reorder_ns > now_ns) {
                ack_by(reassembly, gap->detected_ns + reassembly->reorder_ns);
                break;
            }
            reassembly->gap_bytes += (uint32_t)(gap->end - gap->start);
            reassembly->reported = gap->end;
        }
        if (i < most_gaps) {
            ack->gaps[ack->gap_count++] = (rmc_gap_t){
                .offset = (uint32_t)(gap->start - reassembly->received),
                .length = (uint32_t)(gap->end - gap->start),
            };
        }
    }
    ack->received = reassembly->received;
    ack->gap_bytes = reassembly->gap_bytes;
    ack->arrivals = reassembly->arrivals;
    ack->echoes = reassembly->has_echo;
    ack->flags = 0;
    ack->number = reassembly->number;
    ack->stamp = reassembly->stamp;
    ack->delay_us =
        (uint32_t)rmc_min(rmc_excess(now_ns, reassembly->arrived_ns) / RMC_US, UINT32_MAX);
}
