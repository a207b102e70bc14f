/* How far a receiver has come. Whatever a peer reports, or leaves in shared memory, is held between
 * what it reported before and what has been sent. */
#include "core/stream/internal.h"

static void advance_released(rmc_receiver_state_t *receiver, uint64_t released)
{
    released = rmc_min(released, rmc_log_tail(receiver->stream->log));
    receiver->progress.released = rmc_max(receiver->progress.released, released);
}

/* The peer has refused a message, and its report shows only the latest such. So everything since
 * the last report counts as undelivered. */
static void record_refusal(rmc_receiver_state_t *receiver, uint64_t refused_seq)
{
    rmc_send_stream_t *stream = receiver->stream;
    uint64_t end_seq = rmc_min(refused_seq, rmc_log_end(stream->log).seq);
    uint64_t first_seq = rmc_max(receiver->progress.consumed_seq, receiver->progress.refused_seq);

    if (!receiver->observer)
        rmc_send_stream_undelivered(stream, rmc_link_name(receiver->link), first_seq, end_seq,
                                    RMC_EMSGSIZE);
    receiver->progress.refused_seq = refused_seq;
}

void rmc_receiver_state_advance(rmc_receiver_state_t *receiver, const rmc_progress_t *progress)
{
    advance_released(receiver, progress->released);
    if (progress->refused_seq > receiver->progress.refused_seq)
        record_refusal(receiver, progress->refused_seq);
    uint64_t fresh = rmc_excess(progress->consumed_seq, receiver->progress.consumed_seq);
    receiver->progress.consumed_seq += fresh;
    if (rmc_receiver_state_counts(receiver) && receiver->stream->relay == NULL)
        RMC_COUNT_BOTH(receiver->stream->channel, receiver->link, messages_delivered,
                       fresh * (receiver->subtree != NULL ? receiver->subtree->size : 1));
}

uint64_t rmc_receiver_state_released(rmc_receiver_state_t *receiver)
{
    if (receiver->cursor != NULL)
        advance_released(receiver, atomic_load(&receiver->cursor->released));
    return receiver->progress.released;
}

uint64_t rmc_receiver_state_consumed_seq(rmc_receiver_state_t *receiver)
{
    if (receiver->cursor != NULL) {
        rmc_progress_t progress = rmc_cursor_read(receiver->cursor);
        rmc_receiver_state_advance(receiver, &progress);
    }
    return receiver->progress.consumed_seq;
}

/* The program waits on this receiver, so keep asking it in case its answer was lost. */
static void watch(rmc_receiver_state_t *receiver)
{
    rmc_flow_t *flow = receiver->flow;
    rmc_context_t *ctx = flow->stream->streams->ctx;
    rmc_path_t *path = &receiver->path;

    /* The acknowledgement of a series would be too long in coming. */
    if (path->series && rmc_path_is_behind(&flow->sender, path))
        path->probe_due_ns = rmc_min(path->probe_due_ns, rmc_now_ns(ctx) + RMC_ACK_DELAY_BULK_NS);
    /* A time that has passed is left over from earlier bytes, unless the timer is about to fire. */
    if (!rmc_path_is_behind(&flow->sender, path) && path->probe_due_ns <= rmc_now_ns(ctx) &&
        (!flow->timer.armed || flow->timer.due_ns > rmc_now_ns(ctx)))
        path->probe_due_ns = rmc_now_ns(ctx) + RMC_WATCH_NS;
    rmc_arm_at(ctx, &flow->timer, path->probe_due_ns);
}

bool rmc_receiver_state_request(rmc_receiver_state_t *receiver, uint64_t position, uint64_t seq)
{
    bool short_of_position = receiver->progress.released < position;
    bool short_of_seq = receiver->progress.consumed_seq < seq;

    if (receiver->cursor == NULL) {
        if (short_of_position || short_of_seq)
            watch(receiver);
        return false;
    }
    if (short_of_position)
        atomic_store(&receiver->cursor->notify_released, position);
    if (short_of_seq)
        atomic_store(&receiver->cursor->notify_consumed_seq, seq);
    return (short_of_position && rmc_receiver_state_released(receiver) >= position) ||
           (short_of_seq && rmc_receiver_state_consumed_seq(receiver) >= seq);
}

void rmc_relay_update(rmc_relay_t *relay)
{
    rmc_progress_t progress = rmc_cursor_read(relay->in->cursor);

    if (!relay->in->receiving)
        return;
    rmc_relay_report_refusal(relay, &progress);
    /* Children that are behind this node are asked now and then, in case their answer was lost. */
    relay->out.wanted_seq = progress.consumed_seq;
    RMC_LIST_EACH (rmc_receiver_state_t, child, &relay->out.receiver_states, in_stream)
        rmc_receiver_state_request(child, progress.released, progress.consumed_seq);

    rmc_relay_merge(relay, &progress);
    if (progress.released != relay->acked.released ||
        progress.consumed_seq != relay->acked.consumed_seq)
        rmc_ack_on_progress(relay->in);
}
