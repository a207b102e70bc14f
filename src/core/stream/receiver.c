#include "core/stream/receiver.h"

#include <assert.h>
#include <rmcast/error.h>

/* The wait for reordering exceeds the worst delay seen by this part of it... */
#define REORDER_MARGIN_DIVISOR 4U
/* ...and each repair shortens the wait by this part. Repairs far outnumber late originals. */
#define REORDER_DECAY_DIVISOR 256U

/* Rewinding must free this many bytes for each that it copies. */
#define REWIND_GAIN 8

void rmc_receiver_init(rmc_receiver_t *receiver, uint64_t position)
{
    *receiver = (rmc_receiver_t){
        .received = position,
        .highest = position,
        .reported = position,
        .ack_due_ns = RMC_NEVER,
    };
}

void rmc_receiver_fini(rmc_receiver_t *receiver)
{
    rmc_ranges_fini(&receiver->gaps);
}

void rmc_receiver_restart(rmc_receiver_t *receiver)
{
    receiver->has_echo = false;
    receiver->arrivals = receiver->gap_bytes = 0;
    receiver->ack_due_ns = 0;
}

static void check_invariants(const rmc_receiver_t *receiver)
{
    const rmc_ranges_t *gaps = &receiver->gaps;

    (void)gaps;
    assert(receiver->received == (gaps->count > 0 ? gaps->items[0].start : receiver->highest));
    assert(gaps->count == 0 || gaps->items[gaps->count - 1].end <= receiver->highest);
    assert(receiver->reported <= receiver->highest);
    assert(receiver->reorder_ns <= RMC_REORDER_MAX_NS);
}

static void ack_by(rmc_receiver_t *receiver, uint64_t due_ns)
{
    receiver->ack_due_ns = rmc_min(receiver->ack_due_ns, due_ns);
}

static void record_datagram(rmc_receiver_t *receiver, const rmc_arrival_t *arrival)
{
    /* A probe is always echoed, so that one wrong, high number cannot stop the stream for good. */
    if (!receiver->has_echo || arrival->size == 0 ||
        rmc_serial_after(arrival->header.number, receiver->number)) {
        receiver->has_echo = true;
        receiver->number = arrival->header.number;
        receiver->stamp = arrival->header.stamp;
        receiver->arrived_ns = arrival->arrived_ns;
    }
    receiver->arrivals += arrival->size > 0;

    bool now = arrival->flags & RMC_DATA_ACK_NOW;
    receiver->bulk = !now && (arrival->flags & RMC_DATA_BULK);
    /* Datagrams that have waited in the socket are all overdue, but need not get an ack each. */
    uint64_t delay_ns = rmc_receiver_ack_delay_ns(receiver);
    ack_by(receiver,
           now ? 0 : rmc_max(arrival->arrived_ns + delay_ns, receiver->acked_ns + delay_ns / 2));
}

/* Copies the bytes of [start, end) that fall in gaps, and returns how many did. Bytes outside the
 * gaps are left alone, since a callback may be reading them. */
static size_t fill_gaps(rmc_receiver_t *receiver, const rmc_ring_t *ring,
                        const rmc_arrival_t *arrival, uint64_t end)
{
    rmc_ranges_t *gaps = &receiver->gaps;
    uint64_t start = arrival->header.position;
    size_t filled = 0;

    for (uint32_t i = rmc_ranges_find(gaps, start); i < gaps->count; i++) {
        const rmc_range_t *gap = &gaps->items[i];
        if (gap->start >= end)
            break;
        uint64_t from = rmc_max(start, gap->start);
        size_t size = rmc_min(end, gap->end) - from;
        memcpy(rmc_ring_at(ring, from), arrival->bytes + (from - start), size);
        filled += size;

        /* An original that fills a gap shows how late this path can deliver. A repair shows that
         * the gap was a loss, and shortens the wait a little. */
        uint64_t late_ns = rmc_excess(arrival->arrived_ns, gap->detected_ns);
        if (arrival->flags & RMC_DATA_REPAIR)
            receiver->reorder_ns -= receiver->reorder_ns / REORDER_DECAY_DIVISOR;
        else
            receiver->reorder_ns = rmc_clamp(late_ns + late_ns / REORDER_MARGIN_DIVISOR + RMC_US,
                                             receiver->reorder_ns, RMC_REORDER_MAX_NS);
    }
    return filled > 0 && rmc_ranges_remove(gaps, start, end) ? filled : 0;
}

static bool open_gap(rmc_receiver_t *receiver, uint64_t end, uint64_t now_ns)
{
    rmc_range_t gap = {.start = receiver->highest, .end = end, .detected_ns = now_ns};
    if (!rmc_ranges_insert(&receiver->gaps, receiver->gaps.count, gap))
        return false;
    receiver->highest = end;
    ack_by(receiver, now_ns + receiver->reorder_ns);
    return true;
}

int rmc_receiver_accept(rmc_receiver_t *receiver, const rmc_ring_t *ring, uint64_t released,
                        const rmc_arrival_t *arrival)
{
    uint64_t start = arrival->header.position;
    uint64_t end = start + arrival->size;
    if (end < start || end > released + ring->size)
        return RMC_EPROTO;

    if (!arrival->from_other_node)
        record_datagram(receiver, arrival);
    if (start > receiver->highest && !open_gap(receiver, start, arrival->arrived_ns))
        return 0;

    size_t new_bytes = 0;
    if (start < receiver->highest && arrival->size > 0 && arrival->bytes != NULL)
        new_bytes = fill_gaps(receiver, ring, arrival, end);
    if (end > receiver->highest) {
        size_t known = receiver->highest - start;
        if (arrival->bytes != NULL)
            memcpy(rmc_ring_at(ring, receiver->highest), arrival->bytes + known,
                   arrival->size - known);
        new_bytes += arrival->size - known;
        receiver->highest = end;
    }
    receiver->received =
        receiver->gaps.count > 0 ? receiver->gaps.items[0].start : receiver->highest;
    check_invariants(receiver);
    assert(new_bytes <= arrival->size);
    return (int)new_bytes;
}

void rmc_receiver_rewind(const rmc_receiver_t *receiver, rmc_ring_t *ring, uint64_t released)
{
    const uint8_t *from = rmc_ring_at(ring, released);
    uint64_t offset = (uint64_t)(from - ring->bytes);
    uint64_t size = receiver->highest - released;

    if (offset < REWIND_GAIN * size || offset + size > ring->size)
        return;
    ring->origin = released;
    memcpy(ring->bytes, from, size);
}

void rmc_receiver_ack(rmc_receiver_t *receiver, uint64_t now_ns, size_t most_gaps, rmc_ack_t *ack)
{
    check_invariants(receiver);
    assert(most_gaps <= RMC_ACK_GAPS_MAX);
    receiver->ack_due_ns = RMC_NEVER;
    receiver->acked_ns = now_ns;
    ack->gap_count = 0;
    for (uint32_t i = 0; i < receiver->gaps.count; i++) {
        const rmc_range_t *gap = &receiver->gaps.items[i];
        if (gap->end > receiver->reported) {
            if (gap->detected_ns + receiver->reorder_ns > now_ns) {
                ack_by(receiver, gap->detected_ns + receiver->reorder_ns);
                break;
            }
            receiver->gap_bytes += (uint32_t)(gap->end - gap->start);
            receiver->reported = gap->end;
        }
        if (i < most_gaps) {
            ack->gaps[ack->gap_count++] = (rmc_gap_t){
                .offset = (uint32_t)(gap->start - receiver->received),
                .length = (uint32_t)(gap->end - gap->start),
            };
        }
    }
    ack->received = receiver->received;
    ack->gap_bytes = receiver->gap_bytes;
    ack->arrivals = receiver->arrivals;
    ack->echoes = receiver->has_echo;
    ack->flags = 0;
    ack->number = receiver->number;
    ack->stamp = receiver->stamp;
    ack->delay_us =
        (uint32_t)rmc_min(rmc_excess(now_ns, receiver->arrived_ns) / RMC_US, UINT32_MAX);
}
