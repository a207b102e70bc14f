/* While the program waits on a send stream: naming the receivers that hold it up, and evicting them
 * if the channel says so. */
#include "core/stream/internal.h"

/* When many receivers are slow at once, serving each of them itself would only load the sender. So
 * no more than this many are served apart before a stall is due. */
#define ISOLATED_MAX 16U

static void report(rmc_send_stream_t *stream, rmc_name_t receiver, const char *cause)
{
    rmc_context_stats(stream->streams->ctx)->stalls++;
    stream->channel->counters.stalls++;
    rmc_context_raise(stream->streams->ctx,
                      &(rmc_event_t){.kind = RMC_EVENT_STALLED,
                                     .channel = rmc_shared_handle(stream->channel),
                                     .peer = receiver,
                                     .text = cause});
}

static void report_expected(rmc_send_stream_t *stream)
{
    static const char cause[] = "it is expected, and has yet to join";

    stream->stall.expected_reported = true;
    if (stream->target_state == RMC_TARGET_AWAITED)
        report(stream, stream->target, cause);
    for (size_t i = 0; i < stream->expected_count; i++)
        report(stream, rmc_rank_name(stream->streams->ctx, stream->expected[i]), cause);
}

/* Whether the receiver has all that was sent, and room for more, so that the delay is another's. */
static bool waits_for_bytes(const rmc_receiver_state_t *receiver)
{
    const rmc_flow_t *flow = receiver != NULL ? receiver->flow : NULL;

    return flow != NULL && flow->sender.sent < rmc_log_tail(flow->stream->log) &&
           receiver->path.received == flow->sender.sent && receiver->path.window > 0 &&
           receiver->path.max_position > flow->sender.sent;
}

/* How long a receiver with this progress has been in the program's way. `session` may be NULL. */
static uint64_t read_clock(const rmc_send_stream_t *stream, rmc_stall_clock_t *clock,
                           const rmc_progress_t *progress, const rmc_receiver_state_t *session)
{
    uint64_t now_ns = rmc_now_ns(stream->streams->ctx);
    uint64_t sum = progress->released + progress->consumed_seq;
    bool in_the_way = progress->consumed_seq < stream->wanted_seq ||
                      (rmc_send_stream_needs_window(stream) &&
                       progress->released < rmc_send_stream_half_free_at(stream));

    /* A message that is longer than the log cannot be consumed before all have made room. */
    in_the_way &= !rmc_log_is_fragmenting(stream->log) ||
                  progress->released < rmc_send_stream_half_free_at(stream);
    if (!in_the_way || sum != clock->progress || waits_for_bytes(session))
        *clock = (rmc_stall_clock_t){.progress = sum, .since_ns = now_ns};
    return now_ns - rmc_max(clock->since_ns, stream->stall.waiting_since_ns);
}

static bool is_to_be_evicted(const rmc_send_stream_t *stream, uint64_t stalled_ns)
{
    return stream->stall.evict_after_ns != 0 && stalled_ns >= stream->stall.evict_after_ns;
}

/* Reports the stall when that is due. Returns whether the receiver is to be evicted. */
static bool judge(rmc_send_stream_t *stream, rmc_stall_clock_t *clock, uint64_t stalled_ns,
                  rmc_name_t name)
{
    rmc_link_t *link = rmc_links_by_id(stream->streams->links, rmc_name_id(&name));
    bool evicts = is_to_be_evicted(stream, stalled_ns);

    if (stream->channel->watcher != NULL)
        return stalled_ns >= stream->stall.after_ns &&
               stream->channel->watcher->on_stalled(rmc_shared_handle(stream->channel), &name);
    if (!clock->reported && (evicts || stalled_ns >= stream->stall.after_ns)) {
        clock->reported = true;
        if (link != NULL)
            rmc_link_counters(link)->stalls++;
        report(stream, name, NULL);
    }
    if (evicts)
        RMC_TRACE(stream->streams->ctx,
                  "channel \"%s\": evicting %s, which has held the sender up for %.0f ms",
                  stream->channel->name, rmc_name_text(&name).text, (double)stalled_ns / RMC_MS);
    return evicts;
}

static void check_receiver(rmc_send_stream_t *stream, rmc_receiver_state_t *receiver)
{
    rmc_progress_t progress = {.released = rmc_receiver_state_released(receiver),
                               .consumed_seq = rmc_receiver_state_consumed_seq(receiver)};

    if (judge(stream, &receiver->stall, read_clock(stream, &receiver->stall, &progress, receiver),
              *rmc_link_name(receiver->link)))
        rmc_receiver_state_evict(receiver);
}

/* A subtree's laggard may only be waiting for a relay above it. So the sender first serves the
 * laggard itself, and blames it only if it then still does not move. */
static void check_subtrees(rmc_send_stream_t *stream)
{
    const rmc_context_t *ctx = stream->streams->ctx;
    unsigned isolated = 0;

    RMC_LIST_EACH (rmc_subtree_t, subtree, &stream->fanout->subtrees, in_fanout)
        isolated += rmc_subtree_child(subtree)->suspected_ns != 0;
    RMC_LIST_EACH (rmc_subtree_t, subtree, &stream->fanout->subtrees, in_fanout) {
        if (rmc_fanout_receiver_observes(rmc_subtree_child(subtree)))
            continue;
        uint64_t stalled_ns =
            read_clock(stream, &subtree->stall, rmc_subtree_progress(subtree), subtree->session);
        if (stalled_ns == 0)
            continue;

        rmc_fanout_receiver_t *laggard = rmc_subtree_laggard(subtree);
        if (is_to_be_evicted(stream, stalled_ns) || stalled_ns >= stream->stall.after_ns ||
            (stalled_ns >= stream->stall.isolate_after_ns &&
             (subtree->leaf || isolated++ < ISOLATED_MAX)))
            rmc_fanout_suspect(laggard);
        if (subtree->size == 1 &&
            judge(stream, &subtree->stall, stalled_ns, rmc_record_name(&laggard->member, ctx)))
            rmc_fanout_evict_receiver(stream->fanout, laggard);
    }
}

void rmc_stall_on_timer(rmc_timer_t *timer)
{
    rmc_send_stream_t *stream = RMC_OWNER(timer, rmc_send_stream_t, stall.timer);
    if (stream->stall.waiting_since_ns == 0)
        return;

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver) && receiver->subtree == NULL)
            check_receiver(stream, receiver);
    }
    if (stream->fanout != NULL)
        check_subtrees(stream);
    if (!stream->stall.expected_reported &&
        !rmc_membership_is_discovering(stream->streams->membership) &&
        rmc_now_ns(stream->streams->ctx) - stream->stall.waiting_since_ns >= stream->stall.after_ns)
        report_expected(stream);
    rmc_stall_arm(stream);
    rmc_send_stream_update(stream);
}
