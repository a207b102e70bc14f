/* A receive stream's acknowledgements, which also give credit and ask for repairs. */
#include "core/stream/internal.h"

/* An acknowledgement is started only if the packet has room for this many of its gaps. */
#define GAPS_WORTH_A_PACKET 16U

/* The sender hears at once when this share of its room has been released. */
#define REPORT_DIVISOR 8U

void rmc_ack_plan(rmc_recv_stream_t *stream)
{
    assert(stream->receiving);
    rmc_list_append(rmc_link_pending_acks(stream->link), &stream->in_acks);
    rmc_arm_at(stream->streams->ctx, &stream->ack_timer, stream->reassembly.ack_due_ns);
}

static void on_ack_timer(rmc_timer_t *timer)
{
    rmc_recv_stream_t *stream = RMC_OWNER(timer, rmc_recv_stream_t, ack_timer);

    rmc_list_append(rmc_link_pending_acks(stream->link), &stream->in_acks);
    rmc_link_schedule_send(stream->link);
}

static rmc_stream_adapter_t *budget_of(const rmc_recv_stream_t *stream)
{
    return rmc_stream_adapter(stream->streams, rmc_link_data_adapter(stream->link));
}

void rmc_ack_set_active(rmc_recv_stream_t *stream, bool active)
{
    budget_of(stream)->active_streams += (uint32_t)active - (uint32_t)stream->active;
    stream->active = active;
    stream->arrivals_seen = stream->reassembly.arrivals;
    if (active)
        rmc_arm_in(stream->streams->ctx, &stream->idle_timer, RMC_CREDIT_KEPT_NS);
}

static void on_idle_timer(rmc_timer_t *timer)
{
    rmc_recv_stream_t *stream = RMC_OWNER(timer, rmc_recv_stream_t, idle_timer);
    rmc_ack_set_active(stream, stream->reassembly.arrivals != stream->arrivals_seen);
}

void rmc_ack_init(rmc_recv_stream_t *stream)
{
    stream->ack_timer.fire = on_ack_timer;
    stream->idle_timer.fire = on_idle_timer;
}

void rmc_ack_on_progress(rmc_recv_stream_t *stream)
{
    rmc_reassembly_t *receiver = &stream->reassembly;

    if (!stream->receiving)
        return;
    uint64_t low_water = rmc_recv_stream_low_water(stream);
    if (low_water >= stream->report_position || (receiver->quiet && low_water == receiver->highest))
        receiver->ack_due_ns = 0;
    else if (receiver->ack_due_ns == RMC_NEVER)
        receiver->ack_due_ns =
            rmc_now_ns(stream->streams->ctx) + rmc_reassembly_ack_delay_ns(receiver);
    rmc_ack_plan(stream);
}

void rmc_ack_write(rmc_recv_stream_t *stream, rmc_codec_t *codec)
{
    rmc_context_t *ctx = stream->streams->ctx;
    const rmc_stream_adapter_t *users = budget_of(stream);
    uint32_t budget = rmc_adapter_transport(rmc_link_data_adapter(stream->link))->receive_packets;
    rmc_cursor_t *cursor = stream->cursor;
    size_t most_gaps = (rmc_codec_left(codec) - RMC_ACK_SIZE) / RMC_ACK_GAP_SIZE;
    rmc_ack_t ack;

    assert(rmc_codec_left(codec) >= RMC_ACK_SIZE && users->active_streams <= users->streams);
    rmc_reassembly_ack(&stream->reassembly, rmc_now_ns(ctx), rmc_min(most_gaps, RMC_ACK_GAPS_MAX),
                       &ack);
    ack.session = stream->session;
    ack.window_after_idle = budget / (2 * users->streams);
    ack.window = stream->active ? budget / users->active_streams : ack.window_after_idle;

    uint64_t limit = rmc_recv_ring_limit(stream);
    uint64_t step = rmc_min(stream->log_size, limit - cursor->released) / REPORT_DIVISOR + 1;

    /* Ask to hear of the program's next step, and look again in case it came in between. */
    ack.progress = rmc_cursor_read(cursor);
    atomic_store(&cursor->notify_released, ack.progress.released + step);
    atomic_store(&cursor->notify_consumed_seq, ack.progress.consumed_seq + 1);
    ack.progress = rmc_cursor_read(cursor);
    if (stream->relay != NULL)
        rmc_relay_merge_ack(stream->relay, &ack);
    ack.flags |= limit != UINT64_MAX ? RMC_ACK_LIMITED : 0U;
    ack.room = (uint32_t)rmc_excess(limit, ack.received);
    rmc_codec_ack(codec, &ack);

    stream->report_position = ack.progress.released + step;
    rmc_context_stats(ctx)->acks_sent++;
    rmc_context_stats(ctx)->naks_sent += ack.gap_count > 0;
    RMC_COUNT_BOTH(stream->source.channel, stream->link, naks_sent, ack.gap_count > 0);
    rmc_list_remove(&stream->in_acks);
    rmc_disarm(ctx, &stream->ack_timer);
    rmc_arm_at(ctx, &stream->ack_timer, stream->reassembly.ack_due_ns);
}

void rmc_streams_write_acks(rmc_link_t *link, rmc_codec_t *codec)
{
    RMC_LIST_EACH (rmc_recv_stream_t, stream, rmc_link_pending_acks(link), in_acks) {
        size_t gaps = rmc_min(stream->reassembly.gaps.count, GAPS_WORTH_A_PACKET);
        if (rmc_codec_left(codec) < RMC_FRAME_HEADER + RMC_ACK_SIZE + gaps * RMC_ACK_GAP_SIZE)
            return;
        uint8_t *body = rmc_codec_begin_frame(codec, RMC_FRAME_TYPE_ACK);
        rmc_ack_write(stream, codec);
        rmc_codec_end_frame(codec, body);
    }
}
