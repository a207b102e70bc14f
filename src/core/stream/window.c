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

static bool is_observing(const rmc_receiver_state_t *receiver)
{
    return receiver->observer && receiver->status == RMC_SESSION_READING;
}

/* Evicts the observers that need bytes from before `position`. Returns the first byte that another
 * needs, or `low_water` if that is earlier. */
static uint64_t evict_observers(rmc_send_stream_t *stream, uint64_t position, uint64_t low_water)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (!is_observing(receiver) || rmc_observer_position(receiver) >= position)
            continue;
        if (receiver->subtree != NULL)
            rmc_subtree_evict_observers(receiver->subtree);
        else
            rmc_receiver_state_evict(receiver);
    }
    return rmc_send_stream_kept(stream, low_water, position);
}

/* For whoever appends. Works out how far the log may grow, given that `size` bytes are wanted. */
static int find_limit(rmc_send_stream_t *stream, uint64_t size, uint64_t *limit)
{
    rmc_log_t *log = stream->log;
    uint64_t end = rmc_log_tail(log) + size + RMC_RECORD_HEADER;
    uint64_t low_water = rmc_send_stream_low_water(stream);

    /* No byte that a receiver needs has been overwritten. */
    assert(rmc_log_tail(log) - low_water <= log->ring.size);
    rmc_log_checkpoint(log);
    rmc_send_stream_note_sure(stream);
    if (end - low_water > log->size)
        return RMC_EAGAIN;

    /* An observer keeps its place until it is in the way: in the log, or in the ring that the
     * budget allows. */
    uint64_t kept = evict_observers(stream, rmc_excess(end, log->size), low_water);
    int rc = rmc_send_ring_prepare(stream, kept, size);
    if (rc != 0 || end - low_water > log->ring.size)
        return rc != 0 ? rc : RMC_EAGAIN;
    if (end - kept > log->ring.size)
        kept = evict_observers(stream, end - log->ring.size, low_water);
    *limit = rmc_log_limit_for(log, kept);
    return 0;
}

int rmc_send_stream_open_window(rmc_send_stream_t *stream, uint64_t size)
{
    rmc_log_t *log = stream->log;
    uint64_t limit = 0;

    int rc = stream->target_gone ? RMC_EPEER : rmc_send_ring_make(stream);
    if (rc == 0)
        rc = rmc_log_is_fragmenting(log) ? RMC_EAGAIN : find_limit(stream, size, &limit);
    rmc_log_set_limit(log, limit);
    if (rc == 0) {
        stream->granted_end = limit;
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
    uint64_t stride = rmc_min(STRIDE_BYTES, log->size / 4);

    rmc_log_checkpoint(log);
    rmc_send_ring_note_demand(stream, rmc_log_tail(log));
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
        (stream->target_gone ||
         rmc_send_stream_low_water(stream) >= rmc_send_stream_half_free_at(stream))) {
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
    uint64_t interval_ns = patience_ns / RMC_STALL_CHECKS + 1;
    if (stream->stall.isolate_after_ns < RMC_ISOLATE_AFTER_NS)
        interval_ns = rmc_min(interval_ns, stream->stall.isolate_after_ns / 2);
    rmc_arm_in(stream->streams->ctx, &stream->stall.timer, interval_ns);
}

void rmc_send_stream_limit_wait(rmc_send_stream_t *stream, uint64_t timeout_ns)
{
    uint64_t after_ns = timeout_ns / RMC_ISOLATIONS_PER_WAIT;

    if (stream->fanout == NULL || stream->stall.waiting_since_ns == 0 ||
        after_ns < RMC_ISOLATE_AFTER_MIN_NS)
        return;
    stream->stall.isolate_after_ns = rmc_min(stream->stall.isolate_after_ns, after_ns);
    rmc_stall_arm(stream);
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
        stream->stall.isolate_after_ns = RMC_ISOLATE_AFTER_NS;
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

bool rmc_send_stream_has_observer_behind(const rmc_send_stream_t *stream)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        bool relays = receiver->subtree != NULL && receiver->subtree->size > 1;
        if (is_observing(receiver) &&
            (relays ? receiver->progress.released : receiver->path.received) <
                rmc_log_tail(stream->log))
            return true;
    }
    return false;
}
