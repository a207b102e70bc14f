/* A stream's flow control: which bytes of the log may be reused, and who is told when. */
#include "engine/program.h"
#include "engine/sending/flow.h"
#include "engine/sending/outbound.h"
#include "engine/sending/reader.h"
#include "engine/sending/stall.h"
#include "engine/tree/relay.h"

/* In a burst the engine hears of the log after this many bytes: a few batches of datagrams. */
#define STRIDE_BYTES (256 * RMC_KIB)

int rmc_outbound_back(rmc_outbound_t *outbound)
{
    if (outbound->backing != NULL)
        return 0;
    int rc =
        rmc_backing_create(outbound->engine->memory, outbound->log->ring.size, &outbound->backing);
    if (rc == 0)
        outbound->log->ring.bytes = outbound->backing->ring.bytes;
    return rc;
}

rmc_mark_t rmc_outbound_oldest(rmc_outbound_t *outbound)
{
    rmc_log_t *log = outbound->log;

    if (rmc_outbound_is_keeping(outbound))
        return outbound->oldest;
    if (outbound->history_size == 0)
        return rmc_log_end(log);
    rmc_log_advance(log, &outbound->oldest, rmc_excess(rmc_log_tail(log), outbound->history_size));
    return outbound->oldest;
}

bool rmc_outbound_holds(const rmc_outbound_t *outbound, uint64_t position)
{
    const rmc_log_t *log = outbound->log;
    uint64_t tail = rmc_log_tail(log);

    return position == tail ||
           (outbound->warm && position >= outbound->moved_floor &&
            rmc_max(outbound->granted_end, tail) <= rmc_log_limit_for(log, position));
}

/* The first byte that a receiver, present or awaited, still needs. */
static uint64_t find_floor(rmc_outbound_t *outbound)
{
    uint64_t floor = rmc_log_tail(outbound->log);

    if (rmc_outbound_is_keeping(outbound) || outbound->history_size > 0)
        floor = rmc_outbound_oldest(outbound).position;
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (rmc_reader_counts(reader))
            floor = rmc_min(floor, rmc_reader_released(reader));
    }
    rmc_progress_t least = {.released = floor};
    rmc_canopy_least(outbound->canopy, &least);
    return least.released;
}

/* Copies what is still needed to a new ring, and sends the mapped readers after it. */
static int move_log(rmc_outbound_t *outbound, uint64_t floor)
{
    rmc_log_t *log = outbound->log;
    rmc_backing_t *old = outbound->backing;

    int rc = rmc_backing_create(old->memory, old->ring.size, &old->next);
    if (rc != 0)
        return rc;
    old->end = rmc_log_tail(log);
    outbound->backing = rmc_backing_ref(old->next);
    log->ring.bytes = outbound->backing->ring.bytes;
    memcpy(rmc_ring_at(&log->ring, floor), rmc_ring_at(&old->ring, floor),
           rmc_log_tail(log) - floor);
    rmc_backing_unref(old);

    outbound->must_move = false;
    outbound->moved_floor = floor;
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound)
        rmc_reader_move(reader);
    return 0;
}

/* For whoever appends. Works out how far the log may grow, given that `size` bytes are wanted. */
static int find_limit(rmc_outbound_t *outbound, uint64_t size, uint64_t *limit)
{
    rmc_log_t *log = outbound->log;
    uint64_t end = rmc_log_tail(log) + size;
    uint64_t floor = find_floor(outbound);

    rmc_log_checkpoint(log);
    if (end > rmc_log_limit_for(log, floor))
        return RMC_EAGAIN;

    /* An observer keeps its place until it is in the way. */
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (!reader->observer || reader->state != RMC_READER_READING)
            continue;
        if (end > rmc_log_limit_for(log, reader->path.received))
            rmc_reader_evict(reader);
        else
            floor = rmc_min(floor, reader->path.received);
    }
    *limit = rmc_log_limit_for(log, floor);
    return outbound->must_move ? move_log(outbound, floor) : 0;
}

int rmc_outbound_make_room(rmc_outbound_t *outbound, uint64_t size)
{
    rmc_log_t *log = outbound->log;
    uint64_t limit = 0;

    int rc = outbound->target_gone ? RMC_EPEER : rmc_outbound_back(outbound);
    if (rc == 0)
        rc = rmc_log_is_fragmenting(log) ? RMC_EAGAIN : find_limit(outbound, size, &limit);
    if (rc == 0) {
        log->limit = outbound->granted_end = limit;
        outbound->warm = true;
        rmc_program_plan_sweep(outbound->engine);
    } else if (rc == RMC_EAGAIN && !outbound->wants_room) {
        outbound->wants_room = true;
        rmc_outbound_review(outbound);
    }
    return rc;
}

void rmc_outbound_publish(rmc_outbound_t *outbound)
{
    rmc_fence();
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound)
        rmc_reader_on_append(reader);
    RMC_LIST_EACH (rmc_flow_t, flow, &outbound->flows, in_outbound)
        rmc_flow_wake(flow);
    rmc_canopy_plan(outbound->canopy);
}

void rmc_outbound_on_append(rmc_outbound_t *outbound, bool in_burst)
{
    rmc_log_t *log = outbound->log;
    uint64_t stride = rmc_min(STRIDE_BYTES, log->ring.size / 4);

    rmc_log_checkpoint(log);
    atomic_store_explicit(&log->notify_at, in_burst ? rmc_log_tail(log) + stride : 0,
                          memory_order_relaxed);
    if (in_burst)
        rmc_list_append(&outbound->engine->bursting, &outbound->in_bursting);
    else
        rmc_list_remove(&outbound->in_bursting);
    rmc_outbound_publish(outbound);
}

/* While a long message is under way the program's appends are off, so the engine may make them. */
static void pump_spill(rmc_outbound_t *outbound)
{
    rmc_log_t *log = outbound->log;
    uint64_t limit = 0;

    while (rmc_log_is_fragmenting(log) &&
           find_limit(outbound, rmc_log_fragment_size(log), &limit) == 0) {
        rmc_log_append_continuation(log);
        rmc_outbound_publish(outbound);
        if (!rmc_log_is_fragmenting(log))
            rmc_outbound_make_news(outbound);
    }
}

static uint64_t find_settled_seq(rmc_outbound_t *outbound)
{
    if (rmc_outbound_is_keeping(outbound))
        return 0;
    /* No further than was sent, whatever a reader claims. */
    uint64_t settled_seq = rmc_log_end(outbound->log).seq;
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (rmc_reader_counts(reader))
            settled_seq = rmc_min(settled_seq, rmc_reader_consumed_seq(reader));
    }
    rmc_progress_t least = {.consumed_seq = settled_seq};
    rmc_canopy_least(outbound->canopy, &least);
    return least.consumed_seq;
}

/* Returns whether the program is still waiting for something. */
static bool meet_wants(rmc_outbound_t *outbound)
{
    rmc_acked_state_t *acked = &outbound->acked;

    pump_spill(outbound);
    if (outbound->wants_room && !rmc_log_is_fragmenting(outbound->log) &&
        (outbound->target_gone || find_floor(outbound) >= rmc_outbound_half_mark(outbound))) {
        outbound->wants_room = false;
        rmc_outbound_make_news(outbound);
    }
    if (outbound->wanted_seq != 0) {
        acked->settled_seq = rmc_max(acked->settled_seq, find_settled_seq(outbound));
        if (acked->settled_seq >= outbound->wanted_seq) {
            outbound->wanted_seq = 0;
            rmc_outbound_make_news(outbound);
        }
    }
    return rmc_outbound_needs_room(outbound) || outbound->wanted_seq != 0;
}

/* Asks the readers to say when they have got as far as the program needs. Returns whether one of
 * them may have got there meanwhile without seeing the request. */
static bool place_requests(rmc_outbound_t *outbound)
{
    uint64_t position = rmc_outbound_needs_room(outbound) ? rmc_outbound_half_mark(outbound) : 0;
    bool crossed = false;

    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (rmc_reader_counts(reader))
            crossed |= rmc_reader_request(reader, position, outbound->wanted_seq);
    }
    return crossed;
}

void rmc_outbound_review(rmc_outbound_t *outbound)
{
    bool waiting;

    if (outbound->relay != NULL) {
        rmc_relay_review(outbound->relay);
        return;
    }
    do
        waiting = meet_wants(outbound);
    while (waiting && place_requests(outbound));
    rmc_stall_watch(outbound, waiting);
}

void rmc_outbound_await(rmc_outbound_t *outbound, uint64_t seq)
{
    if (seq == 0 || (outbound->wanted_seq != 0 && outbound->wanted_seq <= seq))
        return;
    outbound->wanted_seq = seq;
    rmc_outbound_review(outbound);
}

/* An idle stream keeps its history, but peers need no longer read it by RDMA once they have it all.
 * Returns whether that is so. */
static bool unpin_history(rmc_outbound_t *outbound)
{
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (reader->flow != NULL && reader->flow->pulled &&
            reader->path.received < rmc_log_tail(outbound->log))
            return false;
    }
    rmc_backing_end_reads(outbound->backing);
    return true;
}

static bool sweep_ring(rmc_outbound_t *outbound)
{
    uint64_t tail = rmc_log_tail(outbound->log);
    bool idle = tail == outbound->swept_tail && !outbound->channel->reserved;

    outbound->swept_tail = tail;
    rmc_log_sweep_fragment_buffer(outbound->log);
    if (!outbound->warm || !idle)
        return outbound->warm;

    /* The next append must ask for room, which starts the sweeps again. */
    rmc_log_checkpoint(outbound->log);
    outbound->log->limit = outbound->granted_end = 0;
    if (find_floor(outbound) != tail)
        return outbound->history_size == 0 || !unpin_history(outbound);
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound) {
        if (reader->observer && reader->state == RMC_READER_READING && reader->path.received < tail)
            return true;
    }

    if (!outbound->must_move)
        rmc_backing_clear(outbound->backing);
    else if (move_log(outbound, tail) != 0)
        return true;
    outbound->warm = false;
    outbound->moved_floor = tail;
    return false;
}

bool rmc_outbound_sweep(rmc_outbound_t *outbound)
{
    uint64_t tail = rmc_log_tail(outbound->log);
    bool rested = tail == outbound->swept_tail && rmc_canopy_rest(outbound->canopy, tail);

    return sweep_ring(outbound) || !rested;
}
