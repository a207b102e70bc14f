/* A send stream's flow control: which bytes of the log may be reused, and who is told when. */
#include "core/stream/internal.h"

/* In a burst the engine hears of the log after this many bytes: a few batches of datagrams. */
#define STRIDE_BYTES (256 * RMC_KIB)

/* The engine appends this much of a long message at a time, and then lets go of its lock and looks
 * at the transports. That is about a millisecond of copying. */
#define SLICE_BYTES (4 * RMC_MIB)

void rmc_streams_plan_trim(rmc_streams_t *streams)
{
    rmc_arm_in(streams->ctx, &streams->trim_timer, RMC_TRIM_NS);
}

bool rmc_send_stream_still_has(const rmc_send_stream_t *stream, uint64_t position)
{
    const rmc_log_t *log = stream->log;
    uint64_t tail = rmc_log_tail(log);

    return position == tail ||
           (stream->has_pages && position >= stream->ring_start &&
            rmc_max(stream->granted_end, tail) <= rmc_log_limit_for(log, position));
}

/* The first byte that a receiver, present or awaited, still needs. */
static uint64_t find_low_water(rmc_send_stream_t *stream)
{
    rmc_progress_t least = {.released = rmc_log_tail(stream->log)};

    if (rmc_send_stream_is_keeping(stream) || stream->history_size > 0 ||
        rmc_send_stream_is_behind(stream))
        least.released = rmc_send_stream_oldest(stream).position;
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver))
            least.released = rmc_min(least.released, rmc_receiver_state_released(receiver));
    }
    rmc_fanout_least(stream->fanout, &least);
    return least.released;
}

/* Copies what is still needed to a new ring, and sends the mapped receivers after it. */
static int move_log(rmc_send_stream_t *stream, uint64_t low_water)
{
    rmc_log_t *log = stream->log;
    rmc_backing_t *old = stream->backing;

    assert(old->next == NULL && rmc_log_tail(log) - low_water <= log->ring.size);
    int rc = rmc_backing_create(old->pool, old->ring.size, &old->next);
    if (rc != 0)
        return rc;
    old->end = rmc_log_tail(log);
    stream->backing = rmc_backing_ref(old->next);
    log->ring.bytes = stream->backing->ring.bytes;
    memcpy(rmc_ring_at(&log->ring, low_water), rmc_ring_at(&old->ring, low_water),
           rmc_log_tail(log) - low_water);
    rmc_backing_unref(old);

    stream->must_move = false;
    stream->ring_start = low_water;
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream)
        rmc_receiver_state_move(receiver);
    return 0;
}

/* For whoever appends. Works out how far the log may grow, given that `size` bytes are wanted. */
static int find_limit(rmc_send_stream_t *stream, uint64_t size, uint64_t *limit)
{
    rmc_log_t *log = stream->log;
    uint64_t end = rmc_log_tail(log) + size;
    uint64_t low_water = find_low_water(stream);

    /* No byte that a receiver needs has been overwritten. */
    assert(rmc_log_tail(log) - low_water <= log->ring.size);
    rmc_log_checkpoint(log);
    rmc_send_stream_note_sure(stream);
    if (end > rmc_log_limit_for(log, low_water))
        return RMC_EAGAIN;

    /* An observer keeps its place until it is in the way. */
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (!receiver->observer || receiver->status != RMC_SESSION_READING)
            continue;
        if (end > rmc_log_limit_for(log, receiver->path.received))
            rmc_receiver_state_evict(receiver);
        else
            low_water = rmc_min(low_water, receiver->path.received);
    }
    *limit = rmc_log_limit_for(log, low_water);
    return stream->must_move ? move_log(stream, low_water) : 0;
}

int rmc_send_stream_open_window(rmc_send_stream_t *stream, uint64_t size)
{
    rmc_log_t *log = stream->log;
    uint64_t limit = 0;

    int rc = stream->target_gone ? RMC_EPEER : rmc_send_stream_make_ring(stream);
    if (rc == 0)
        rc = rmc_log_is_fragmenting(log) ? RMC_EAGAIN : find_limit(stream, size, &limit);
    if (rc == 0) {
        log->limit = stream->granted_end = limit;
        stream->has_pages = true;
        rmc_streams_plan_trim(stream->streams);
    } else if (rc == RMC_EAGAIN && !stream->wants_window) {
        stream->wants_window = true;
        rmc_send_stream_update(stream);
    }
    return rc;
}

void rmc_send_stream_publish(rmc_send_stream_t *stream)
{
    /* A mapped receiver that has stopped polling asks to be notified, and then looks at the log
     * once more. With this fence, either it sees the append or this node sees its request. */
    rmc_fence();
    rmc_send_stream_note_sure(stream);
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (receiver->cursor != NULL &&
            rmc_cursor_take_request(&receiver->cursor->notify_appended, 1))
            rmc_link_notify(receiver->link, RMC_SIDE_RECEIVER, receiver->session);
    }
    RMC_LIST_EACH (rmc_flow_t, flow, &stream->flows, in_stream)
        rmc_flow_wake(flow);
    rmc_fanout_plan(stream->fanout);
}

void rmc_send_stream_on_append(rmc_send_stream_t *stream, bool in_burst)
{
    rmc_log_t *log = stream->log;
    uint64_t stride = rmc_min(STRIDE_BYTES, log->ring.size / 4);

    rmc_log_checkpoint(log);
    atomic_store_explicit(&log->notify_at, in_burst ? rmc_log_tail(log) + stride : 0,
                          memory_order_relaxed);
    if (in_burst)
        rmc_list_append(&stream->streams->bursting, &stream->in_bursting);
    else
        rmc_list_remove(&stream->in_bursting);
    rmc_send_stream_publish(stream);
}

/* While a long message is under way the program's appends are off, so the engine may make them. */
static void append_fragments(rmc_send_stream_t *stream)
{
    rmc_log_t *log = stream->log;
    uint64_t slice_end = rmc_log_tail(log) + SLICE_BYTES;
    uint64_t limit = 0;

    while (rmc_log_is_fragmenting(log) && !stream->slice_timer.armed &&
           find_limit(stream, rmc_log_fragment_size(log), &limit) == 0) {
        rmc_log_append_continuation(log);
        rmc_send_stream_publish(stream);
        if (!rmc_log_is_fragmenting(log))
            rmc_send_stream_make_news(stream);
        else if (rmc_log_tail(log) >= slice_end)
            rmc_arm_in(stream->streams->ctx, &stream->slice_timer, RMC_NEXT_TURN_NS);
    }
}

void rmc_send_stream_on_slice_timer(rmc_timer_t *timer)
{
    rmc_send_stream_update(RMC_OWNER(timer, rmc_send_stream_t, slice_timer));
}

static uint64_t find_settled_seq(rmc_send_stream_t *stream)
{
    if (rmc_send_stream_is_keeping(stream))
        return 0;

    /* No further than was sent, whatever a receiver claims. */
    rmc_progress_t least = {.consumed_seq = rmc_send_stream_sure_mark(stream).seq};
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver))
            least.consumed_seq =
                rmc_min(least.consumed_seq, rmc_receiver_state_consumed_seq(receiver));
    }
    rmc_fanout_least(stream->fanout, &least);
    return least.consumed_seq;
}

/* Gives the program what it is waiting for, as far as possible. Returns whether it still waits. */
static bool serve_program(rmc_send_stream_t *stream)
{
    rmc_acked_state_t *acked = &stream->acked;

    append_fragments(stream);
    if (stream->wants_window && !rmc_log_is_fragmenting(stream->log) &&
        (stream->target_gone || find_low_water(stream) >= rmc_send_stream_half_free_at(stream))) {
        stream->wants_window = false;
        rmc_send_stream_make_news(stream);
    }
    if (stream->wanted_seq != 0) {
        rmc_send_stream_note_sure(stream);
        acked->settled_seq = rmc_max(acked->settled_seq, find_settled_seq(stream));
        if (acked->settled_seq >= stream->wanted_seq) {
            stream->wanted_seq = 0;
            rmc_send_stream_make_news(stream);
        }
    }
    return rmc_send_stream_needs_window(stream) || stream->wanted_seq != 0;
}

/* Asks the receivers to say when they have got as far as the program needs. Returns whether one of
 * them may have got there meanwhile without seeing the request. */
static bool place_requests(rmc_send_stream_t *stream)
{
    uint64_t position =
        rmc_send_stream_needs_window(stream) ? rmc_send_stream_half_free_at(stream) : 0;
    bool crossed = false;

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver))
            crossed |= rmc_receiver_state_request(receiver, position, stream->wanted_seq);
    }
    return crossed;
}

void rmc_stall_arm(rmc_send_stream_t *stream)
{
    uint64_t patience_ns = stream->stall.after_ns;

    if (stream->stall.evict_after_ns != 0)
        patience_ns = rmc_min(patience_ns, stream->stall.evict_after_ns);
    rmc_arm_in(stream->streams->ctx, &stream->stall.timer, patience_ns / RMC_STALL_CHECKS + 1);
}

/* Starts or stops timing the program's wait. */
static void time_wait(rmc_send_stream_t *stream, bool waiting)
{
    uint64_t now_ns = rmc_now_ns(stream->streams->ctx);

    if (!waiting) {
        if (stream->stall.waiting_since_ns != 0)
            stream->stall.waited_ns += rmc_excess(now_ns, stream->stall.waiting_since_ns);
        stream->stall.waiting_since_ns = 0;
    } else if (stream->stall.waiting_since_ns == 0) {
        stream->stall.waiting_since_ns = now_ns;
        rmc_stall_arm(stream);
    }
}

void rmc_send_stream_update(rmc_send_stream_t *stream)
{
    bool waiting;

    if (stream->relay != NULL) {
        rmc_relay_update(stream->relay);
        return;
    }
    do
        waiting = serve_program(stream);
    while (waiting && place_requests(stream));
    time_wait(stream, waiting);
}

void rmc_send_stream_await(rmc_send_stream_t *stream, uint64_t seq)
{
    if (seq == 0 || (stream->wanted_seq != 0 && stream->wanted_seq <= seq))
        return;
    stream->wanted_seq = seq;
    rmc_send_stream_update(stream);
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

bool rmc_send_stream_has_observer_behind(const rmc_send_stream_t *stream)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (receiver->observer && receiver->status == RMC_SESSION_READING &&
            receiver->path.received < rmc_log_tail(stream->log))
            return true;
    }
    return false;
}

/* Returns whether the ring should be looked at again. */
static bool trim_ring(rmc_send_stream_t *stream, uint64_t tail, bool idle)
{
    rmc_log_sweep_fragment_buffer(stream->log);
    if (!stream->has_pages || !idle)
        return stream->has_pages;

    /* The next append must open the window, which starts the trimming again. */
    rmc_log_checkpoint(stream->log);
    stream->log->limit = stream->granted_end = 0;
    if (stream->sure_position == tail || !rmc_send_stream_is_behind(stream)) {
        stream->sure_mark = stream->log->checkpoint;
        stream->sure_position = tail;
    }
    if (find_low_water(stream) != tail)
        return stream->history_size == 0 || !unpin_history(stream);
    if (rmc_send_stream_has_observer_behind(stream))
        return true;

    if (!stream->must_move)
        rmc_backing_clear(stream->backing);
    else if (move_log(stream, tail) != 0)
        return true;
    stream->has_pages = false;
    stream->ring_start = tail;
    return false;
}

bool rmc_send_stream_trim(rmc_send_stream_t *stream, bool has_reservation)
{
    uint64_t tail = rmc_log_tail(stream->log);
    bool idle = tail == stream->trimmed_tail;
    bool relays_trimmed = idle && rmc_fanout_trim(stream->fanout, tail);

    stream->trimmed_tail = tail;
    return trim_ring(stream, tail, idle && !has_reservation) || !relays_trimmed;
}
