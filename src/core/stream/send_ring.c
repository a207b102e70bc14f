/* The ring of a log that this node writes. It starts small, grows when the program asks for window,
 * and shrinks when it is trimmed. */
#include "core/stream/internal.h"

/* With its second half, this is one page. */
#define FIRST_SIZE (2 * RMC_KIB)

/* Each move costs a copy, and a frame to each mapped receiver. */
#define GROWTH_MIN 4U

/* A ring shrinks only if that copies no more than this. */
#define SHRINK_COPY_MAX RMC_MIB

static uint64_t size_for(const rmc_send_stream_t *stream, uint64_t bytes)
{
    return rmc_max(rmc_ring_size_for(bytes + RMC_RECORD_HEADER, stream->log->size), FIRST_SIZE);
}

int rmc_send_ring_make(rmc_send_stream_t *stream)
{
    if (stream->backing != NULL)
        return 0;
    int rc = rmc_backing_create(&stream->streams->rings, FIRST_SIZE, true, &stream->backing);
    if (rc == 0)
        stream->log->ring = stream->backing->ring;
    return rc;
}

bool rmc_send_stream_still_has(const rmc_send_stream_t *stream, uint64_t position)
{
    const rmc_log_t *log = stream->log;
    uint64_t tail = rmc_log_tail(log);

    return position == tail ||
           (stream->has_pages && position >= stream->ring_start &&
            rmc_max(stream->granted_end, tail) <= rmc_log_limit_for(log, position));
}

/* The first byte that a present receiver still needs. */
static uint64_t least_released(rmc_send_stream_t *stream)
{
    rmc_progress_t least = {.released = rmc_log_tail(stream->log)};

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver))
            least.released = rmc_min(least.released, rmc_receiver_state_released(receiver));
    }
    rmc_fanout_least(stream->fanout, &least);
    return least.released;
}

uint64_t rmc_send_stream_low_water(rmc_send_stream_t *stream)
{
    uint64_t released = least_released(stream);

    if (rmc_send_stream_is_keeping(stream) || stream->history_size > 0 ||
        rmc_send_stream_is_behind(stream))
        return rmc_min(released, rmc_send_stream_oldest(stream).position);
    return released;
}

/* Relays keep what the log keeps for receivers to come, so that they can serve those. If one of
 * them is short of memory, this node serves such receivers itself. */
void rmc_flow_update_trim(rmc_flow_t *flow)
{
    rmc_send_stream_t *stream = flow->stream;

    if (!flow->to_children)
        return;
    if (stream->relay != NULL) {
        flow->trim_position = stream->relay->trim_position;
    } else {
        uint64_t needed = rmc_fanout_is_limited(stream->fanout) ? least_released(stream)
                                                                : rmc_send_stream_low_water(stream);
        flow->trim_position = rmc_send_stream_kept(stream, needed, 0);
    }
    RMC_LIST_EACH (rmc_subtree_t, subtree, &stream->fanout->subtrees, in_fanout)
        subtree->start = rmc_max(subtree->start, flow->trim_position);
}

void rmc_flow_update_trim_for(rmc_receiver_state_t *receiver)
{
    rmc_flow_t *flow = receiver->flow;
    rmc_subtree_t *subtree = receiver->subtree;

    rmc_flow_update_trim(flow);
    /* Only the sender's figures survive when a subtree is assigned again. */
    if (subtree == NULL || !subtree->limited || flow->stream->relay != NULL)
        return;
    flow->trim_position = rmc_max(flow->trim_position, receiver->progress.released);
    subtree->start = rmc_max(subtree->start, flow->trim_position);
}

void rmc_flow_release_old_rings(rmc_receiver_state_t *receiver)
{
    rmc_backing_span_t *rings = &receiver->rings;

    while (rings->first != NULL && rings->first != rings->last &&
           receiver->path.received >= rings->first->end)
        rmc_backing_span_release(rings, rings->first->next);
}

static void follow_log(rmc_receiver_state_t *receiver)
{
    rmc_backing_t *backing = receiver->stream->backing;

    if (receiver->status != RMC_SESSION_READING || receiver->rings.first == NULL)
        return;
    rmc_backing_span_extend(&receiver->rings, backing);
    if (receiver->cursor != NULL)
        rmc_link_queue_frame(receiver->link,
                             &(rmc_frame_t){.kind = RMC_FRAME_MOVE,
                                            .session = receiver->session,
                                            .handle = backing->ring.handle,
                                            .ring_size = (uint32_t)backing->ring.size});
    else
        rmc_flow_release_old_rings(receiver);
}

/* Copies the bytes from `kept` on to a new ring, and sends the mapped receivers after it. The
 * caller lowers the log's limit. */
static int move_log(rmc_send_stream_t *stream, uint64_t size, uint64_t kept)
{
    rmc_log_t *log = stream->log;
    rmc_backing_t *old = stream->backing;

    assert(old->next == NULL && rmc_log_tail(log) - kept < rmc_min(size, log->ring.size));
    int rc = rmc_backing_create(old->pool, size, true, &old->next);
    if (rc != 0)
        return rc;
    old->end = rmc_log_tail(log);
    stream->backing = old->next;
    log->ring = stream->backing->ring;
    rmc_ring_copy(&log->ring, &old->ring, kept, old->end);
    rmc_backing_unref(old);

    stream->must_move = false;
    stream->ring_start = kept;
    stream->granted_end = 0;
    rmc_context_stats(stream->streams->ctx)->ring_moves++;
    /* The next append has the engine run, which sends the MOVE frames. */
    atomic_store_explicit(&log->notify_at, 0, memory_order_relaxed);
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream)
        follow_log(receiver);
    return 0;
}

void rmc_send_ring_note_demand(rmc_send_stream_t *stream, uint64_t end)
{
    uint64_t now_ns = rmc_now_ns(stream->streams->ctx);

    if (now_ns - stream->demand.since_ns > RMC_DEMAND_SPAN_NS) {
        stream->demand.since_ns = now_ns;
        stream->demand.start = stream->demand.end;
    }
    stream->demand.end = rmc_log_tail(stream->log);
    stream->demand.peak_bytes = rmc_max(stream->demand.peak_bytes, end - stream->demand.start);
}

int rmc_send_ring_prepare(rmc_send_stream_t *stream, uint64_t kept, uint64_t size)
{
    const rmc_log_t *log = stream->log;
    uint64_t end = rmc_log_tail(log) + size;
    uint64_t present = log->ring.size;

    rmc_send_ring_note_demand(stream, end);
    stream->demand.peak_bytes =
        rmc_max(stream->demand.peak_bytes, end - kept + log->fragmenter.left);
    /* Whatever the budget, the record must fit once the receivers have caught up. */
    uint64_t least =
        size_for(stream, size + rmc_min(stream->history_size, rmc_log_tail(log) - kept));
    uint64_t wanted = size_for(stream, stream->demand.peak_bytes);

    if (wanted > present) {
        uint64_t allowed = rmc_ring_pool_allowance(&stream->streams->rings, log->size);
        wanted = rmc_min(rmc_max(wanted, GROWTH_MIN * present), allowed);
        rmc_context_stats(stream->streams->ctx)->ring_refusals += wanted <= present;
        if (wanted > rmc_max(present, least) && move_log(stream, wanted, kept) == 0)
            return 0;
    }
    return least > present || stream->must_move ? move_log(stream, rmc_max(least, present), kept)
                                                : 0;
}

uint64_t rmc_send_stream_kept(const rmc_send_stream_t *stream, uint64_t low_water, uint64_t oldest)
{
    uint64_t kept = low_water;

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (receiver->observer && receiver->status == RMC_SESSION_READING)
            kept = rmc_min(kept, rmc_observer_position(receiver));
    }
    if (stream->fanout == NULL)
        return kept;
    /* These observers wait for their links. */
    RMC_LIST_EACH (rmc_subtree_t, subtree, &stream->fanout->subtrees, in_fanout) {
        const rmc_fanout_receiver_t *child = rmc_subtree_child(subtree);
        uint64_t position = subtree->progress.released;
        if (subtree->session == NULL && rmc_fanout_receiver_observes(child) && !child->evicted &&
            position >= oldest && rmc_send_stream_still_has(stream, position))
            kept = rmc_min(kept, position);
    }
    return kept;
}

/* An idle stream keeps its history, but peers need no longer read it by RDMA once they have it all.
 * Returns whether that is so. */
static bool unpin_history(rmc_send_stream_t *stream)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (receiver->flow != NULL && receiver->flow->pulled &&
            receiver->path.received < rmc_log_tail(stream->log))
            return false;
    }
    rmc_backing_end_reads(stream->backing);
    return true;
}

/* Takes the program's window away, so that the ring may change. The next append opens the window
 * again, which also starts the trimming again. */
static void close_window(rmc_send_stream_t *stream)
{
    uint64_t tail = rmc_log_tail(stream->log);

    rmc_log_checkpoint(stream->log);
    stream->log->limit = 0;
    if (stream->sure_position == tail || !rmc_send_stream_is_behind(stream)) {
        stream->sure_mark = stream->log->checkpoint;
        stream->sure_position = tail;
    }
}

/* Returns whether the ring should be looked at again. */
static bool trim_ring(rmc_send_stream_t *stream, bool idle)
{
    uint64_t tail = rmc_log_tail(stream->log);

    close_window(stream);
    uint64_t kept = rmc_send_stream_kept(stream, rmc_send_stream_low_water(stream), 0);
    uint64_t wanted = size_for(stream, rmc_max(stream->demand.peak_bytes, tail - kept));
    bool unused = idle && kept == tail;
    uint64_t size_before = stream->log->ring.size;

    stream->demand.peak_bytes = 0;
    if (unused && !stream->must_move)
        rmc_backing_clear(stream->backing);
    if ((rmc_ring_is_oversized(stream->log->ring.size, wanted) && tail - kept <= SHRINK_COPY_MAX) ||
        (unused && stream->must_move)) {
        if (move_log(stream, rmc_min(wanted, stream->log->ring.size), kept) != 0 && !unused)
            return true;
    }
    if (!unused)
        return !idle || stream->history_size == 0 || !unpin_history(stream);
    stream->ring_start = tail;
    stream->granted_end = 0;
    /* Mapped receivers touch a page of a new ring when they follow the log there. */
    stream->has_pages = stream->must_move || stream->log->ring.size != size_before ||
                        rmc_ring_is_oversized(stream->log->ring.size, FIRST_SIZE);
    return stream->has_pages;
}

bool rmc_send_stream_trim(rmc_send_stream_t *stream, bool has_reservation)
{
    uint64_t tail = rmc_log_tail(stream->log);
    bool idle = tail == stream->trimmed_tail;
    bool relays_trimmed = idle && rmc_fanout_trim(stream->fanout, tail);
    bool again = stream->has_pages;

    stream->trimmed_tail = tail;
    rmc_log_sweep_fragment_buffer(stream->log);
    if (stream->has_pages && !has_reservation)
        again = trim_ring(stream, idle);
    return again || !relays_trimmed;
}
