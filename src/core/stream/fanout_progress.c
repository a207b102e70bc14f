/* How far the receivers of a fan-out have come. */
#include "core/stream/internal.h"

uint64_t rmc_fanout_least(const rmc_fanout_t *fanout, rmc_progress_t *least)
{
    uint64_t laggard = 0;

    if (fanout == NULL)
        return 0;
    if (!rmc_list_empty(&fanout->unassigned))
        rmc_progress_lower(least, &fanout->unassigned_least);
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout) {
        const rmc_progress_t *progress = rmc_subtree_progress(subtree);
        if (rmc_subtree_child(subtree)->flags & RMC_FLAG_OBSERVER)
            continue;
        if (progress->consumed_seq < least->consumed_seq ||
            (progress->consumed_seq == least->consumed_seq && progress->released < least->released))
            laggard = subtree->laggard;
        rmc_progress_lower(least, progress);
    }
    return laggard;
}

bool rmc_fanout_is_limited(const rmc_fanout_t *fanout)
{
    if (fanout == NULL)
        return false;
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout) {
        if (subtree->limited)
            return true;
    }
    return false;
}

bool rmc_fanout_trim(const rmc_fanout_t *fanout, uint64_t position)
{
    bool all = true;

    if (fanout == NULL)
        return true;
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout) {
        const rmc_receiver_state_t *child = subtree->session;
        if (child == NULL || child->progress.released != position) {
            all = false;
        } else if (subtree->trimmed_at != position) {
            subtree->trimmed_at = subtree->start = position;
            rmc_link_queue_frame(child->link, &(rmc_frame_t){.kind = RMC_FRAME_TRIM,
                                                             .session = child->session,
                                                             .position = position});
        }
    }
    return all;
}

rmc_fanout_receiver_t *rmc_subtree_laggard(const rmc_subtree_t *subtree)
{
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &subtree->receivers, in_list) {
        if (rmc_record_id(&receiver->member) == subtree->laggard)
            return receiver;
    }
    return rmc_subtree_child(subtree);
}

rmc_name_t rmc_receiver_state_laggard(const rmc_receiver_state_t *receiver)
{
    return receiver->subtree == NULL
               ? *rmc_link_name(receiver->link)
               : rmc_record_name(&rmc_subtree_laggard(receiver->subtree)->member,
                                 rmc_link_context(receiver->link));
}

/* Observers are evicted a subtree at a time, so one that falls behind is first served apart. */
static void check_observers(rmc_subtree_t *subtree, const rmc_ack_t *ack)
{
    const rmc_send_stream_t *stream = subtree->fanout->stream;
    uint64_t now_ns = rmc_now_ns(stream->streams->ctx);
    uint64_t lag = rmc_excess(ack->received, ack->progress.released);

    if (lag == 0 || ack->progress.released != subtree->stall.progress ||
        subtree->stall.since_ns == 0)
        subtree->stall = (rmc_stall_clock_t){.progress = ack->progress.released,
                                             .since_ns = lag > 0 ? now_ns : 0};
    if (lag > stream->log->size / 2 ||
        (lag > 0 && now_ns - subtree->stall.since_ns >= RMC_ISOLATE_AFTER_NS))
        rmc_fanout_suspect(rmc_subtree_laggard(subtree));
}

void rmc_subtree_on_ack(rmc_subtree_t *subtree, rmc_ack_t *ack)
{
    rmc_receiver_state_t *child = subtree->session;
    uint64_t sent = child->flow->sender.sent;

    subtree->limited = ack->flags & RMC_ACK_LIMITED;
    subtree->hears_multicast = ack->flags & RMC_ACK_OVERHEARS;
    child->path.congestion.repairs_only = subtree->hears_multicast && child->stream->relay != NULL;
    /* The child may have had bytes from the sender, or from an earlier relay. */
    if (ack->received > sent) {
        ack->received = sent;
        ack->gap_count = 0;
    }
    /* Progress counts only if both ends agree on who is in the subtree. */
    if ((ack->flags & RMC_ACK_MERGED) && ack->edits.grafts == subtree->edits.grafts &&
        ack->edits.prunes == subtree->edits.prunes) {
        subtree->laggard = ack->laggard;
        if (child->observer && subtree->size > 1)
            check_observers(subtree, ack);
    } else {
        ack->progress = child->progress;
    }
    ack->progress.refused_seq = 0;
    subtree->reported_released = ack->progress.released;
    if (rmc_subtree_is_cleared(subtree))
        rmc_fanout_plan_now(subtree->fanout);
}
