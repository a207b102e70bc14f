/* While the program waits on a send stream: naming the receivers that hold it up, and evicting them
 * if the channel says so. */
#include "core/stream/internal.h"

static void look_again(rmc_send_stream_t *stream)
{
    uint64_t patience_ns = stream->stall.after_ns;

    if (stream->stall.evict_after_ns != 0)
        patience_ns = rmc_min(patience_ns, stream->stall.evict_after_ns);
    rmc_arm_in(stream->streams->ctx, &stream->stall.timer, patience_ns / RMC_STALL_CHECKS + 1);
}

void rmc_stall_watch(rmc_send_stream_t *stream, bool waiting)
{
    uint64_t now_ns = rmc_now_ns(stream->streams->ctx);

    if (!waiting) {
        if (stream->stall.waiting_since_ns != 0)
            stream->stall.waited_ns += rmc_excess(now_ns, stream->stall.waiting_since_ns);
        stream->stall.waiting_since_ns = 0;
    } else if (stream->stall.waiting_since_ns == 0) {
        stream->stall.waiting_since_ns = now_ns;
        look_again(stream);
    }
}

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

static void check_receiver(rmc_send_stream_t *stream, rmc_receiver_state_t *receiver)
{
    rmc_context_t *ctx = stream->streams->ctx;
    uint64_t released = rmc_receiver_state_released(receiver);
    uint64_t consumed_seq = rmc_receiver_state_consumed_seq(receiver);
    bool in_the_way =
        consumed_seq < stream->wanted_seq ||
        (rmc_send_stream_needs_window(stream) && released < rmc_send_stream_half_free_at(stream));

    if (!in_the_way || released + consumed_seq != receiver->stall.progress) {
        receiver->stall.progress = released + consumed_seq;
        receiver->stall.since_ns = rmc_now_ns(ctx);
        receiver->stall.reported = false;
        return;
    }
    uint64_t stalled_ns =
        rmc_now_ns(ctx) - rmc_max(receiver->stall.since_ns, stream->stall.waiting_since_ns);
    bool evict = stream->stall.evict_after_ns != 0 && stalled_ns >= stream->stall.evict_after_ns;
    if (!receiver->stall.reported && (evict || stalled_ns >= stream->stall.after_ns)) {
        receiver->stall.reported = true;
        rmc_link_counters(receiver->link)->stalls++;
        report(stream, rmc_receiver_state_laggard(receiver), NULL);
    }
    if (!evict)
        return;
    RMC_TRACE(ctx, "channel \"%s\": evicting %s, which has held the sender up for %.0f ms",
              stream->channel->name, rmc_name_text(rmc_link_name(receiver->link)).text,
              (double)stalled_ns / RMC_MS);
    rmc_receiver_state_evict(receiver);
}

void rmc_stall_on_timer(rmc_timer_t *timer)
{
    rmc_send_stream_t *stream = RMC_OWNER(timer, rmc_send_stream_t, stall.timer);
    if (stream->stall.waiting_since_ns == 0)
        return;

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver))
            check_receiver(stream, receiver);
    }
    if (!stream->stall.expected_reported &&
        rmc_now_ns(stream->streams->ctx) - stream->stall.waiting_since_ns >= stream->stall.after_ns)
        report_expected(stream);
    look_again(stream);
    rmc_send_stream_update(stream);
}
