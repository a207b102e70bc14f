/* A receive stream whose ring cannot be made or mapped.
 *
 * At first the stream waits, and loses nothing. If the shortage lasts, the receiver asks to be
 * evicted, which tells both ends of the loss. It delays its RELEASE, and so the next offer, until
 * it can have a ring. */
#include "core/stream/internal.h"

static const char cannot_map[] = "out of memory or mappings for a neighbour's log";
static const char cannot_make[] = "out of memory, mappings or descriptors for a receive ring";

static bool try_for_ring(rmc_recv_stream_t *stream)
{
    rmc_ring_t *newest = stream->next_ring.size != 0 ? &stream->next_ring : &stream->ring;
    int rc = 0;

    if (!stream->mapped)
        rc = rmc_recv_ring_make_enough(stream) ? 0 : RMC_ENOMEM;
    else if (newest->bytes == NULL)
        rc = rmc_link_map(stream->link, newest);
    if (rc == RMC_ENOMEM)
        rmc_context_note_shortage(stream->streams->ctx, stream->mapped ? cannot_map : cannot_make);
    else if (rc != 0)
        rmc_link_reject(stream->link, "its log cannot be mapped");
    return rc == 0;
}

static void give_up(rmc_recv_stream_t *stream)
{
    RMC_TRACE(stream->streams->ctx,
              "channel \"%s\": giving up the stream of %s, for lack of a ring",
              stream->source.channel->name, rmc_name_text(&stream->source.sender).text);
    /* The sender then offers a plain session, in which the node can do without a ring. */
    if (stream->relay != NULL) {
        stream->ring_status = RMC_RING_OK;
        rmc_relay_give_up(stream->relay);
        return;
    }
    stream->ring_status = RMC_RING_GIVEN_UP;
    rmc_link_queue_frame(stream->link,
                         &(rmc_frame_t){.kind = RMC_FRAME_NO_RING, .session = stream->session});
    rmc_recv_stream_make_news(stream);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_recv_stream_t *stream = RMC_OWNER(timer, rmc_recv_stream_t, ring_timer);
    rmc_context_t *ctx = stream->streams->ctx;

    if ((!stream->mapped && !stream->receiving) || try_for_ring(stream)) {
        stream->ring_status = RMC_RING_OK;
        rmc_recv_stream_make_news(stream);
        rmc_ack_on_progress(stream);
    } else if (rmc_shortage_note(&stream->shortage, rmc_now_ns(ctx)) >= RMC_SHORTAGE_PATIENCE_NS) {
        give_up(stream);
    } else {
        rmc_arm_in(ctx, timer, RMC_RING_RETRY_NS);
    }
}

void rmc_ring_shortage_begin(rmc_recv_stream_t *stream)
{
    if (stream->ring_status != RMC_RING_OK)
        return;
    stream->ring_status = RMC_RING_AWAITED;
    stream->ring_timer.fire = on_timer;
    rmc_arm_in(stream->streams->ctx, &stream->ring_timer, RMC_RING_RETRY_NS);
}

void rmc_ring_shortage_on_cut_off(rmc_recv_stream_t *stream)
{
    if (stream->ring_status == RMC_RING_OK)
        return;
    stream->ring_status = RMC_RING_OK;
    rmc_disarm(stream->streams->ctx, &stream->ring_timer);
    if (stream->reader == RMC_READER_FINISHED)
        rmc_arm_in(stream->streams->ctx, &stream->ring_timer, 0);
}

bool rmc_ring_shortage_delays_release(rmc_recv_stream_t *stream, void (*retry)(rmc_timer_t *timer))
{
    if (stream->ring_status != RMC_RING_GIVEN_UP || !stream->rejoin ||
        stream->source.channel->subscription == NULL || try_for_ring(stream))
        return false;
    stream->ring_timer.fire = retry;
    rmc_arm_in(stream->streams->ctx, &stream->ring_timer, RMC_RING_PROBE_NS);
    return true;
}
