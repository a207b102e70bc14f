/* A receive stream's memory, and its tie to one session. */
#include "core/stream/internal.h"

#include <stdlib.h>

/* A peer cannot make this node hold more sessions than this. */
#define SESSIONS_MAX (4 * RMC_MAPPED_SESSIONS)

int rmc_streams_subscribe(rmc_streams_t *streams, rmc_shared_channel_t *channel, uint32_t number,
                          unsigned flags)
{
    assert(channel->subscription == NULL && channel->news != NULL);
    return rmc_subscription_create(streams->membership, rmc_shared_handle(channel), channel->name,
                                   number, flags, &channel->subscription);
}

void rmc_streams_unsubscribe(rmc_shared_channel_t *channel)
{
    rmc_subscription_t *subscription = channel->subscription;

    channel->subscription = NULL;
    rmc_subscription_destroy(subscription);
    if (channel->send_stream != NULL)
        channel->send_stream->awaits_self = false;
}

unsigned rmc_streams_count_unready(const rmc_shared_channel_t *channel)
{
    return (unsigned)(channel->send_stream != NULL && channel->send_stream->ready != NULL) +
           (channel->subscription != NULL && !rmc_subscription_is_ready(channel->subscription));
}

static bool is_size_between(uint64_t size, uint64_t least, uint64_t most)
{
    return size >= least && size <= most && (size & (size - 1)) == 0;
}

bool rmc_offer_is_sound(const rmc_link_t *link, const rmc_frame_t *offer)
{
    const rmc_map_t *sessions = &rmc_peer_streams(link)->receiving_by_session;
    bool mappable = rmc_link_can_map(link) && offer->session < RMC_MAPPED_SESSIONS &&
                    is_size_between(offer->ring_size, RMC_RING_SIZE_MIN, offer->log_size);

    return is_size_between(offer->log_size, RMC_LOG_SIZE_MIN, RMC_LOG_SIZE_MAX) &&
           offer->group < RMC_GROUP_COUNT && (mappable || !(offer->flags & RMC_FLAG_MAPPED)) &&
           (offer->kind == RMC_FRAME_MISSED || rmc_map_get(sessions, offer->session) == NULL) &&
           sessions->count < SESSIONS_MAX;
}

rmc_recv_stream_t *rmc_recv_stream_create(rmc_streams_t *streams,
                                          const rmc_subscription_t *subscription,
                                          const rmc_name_t *sender, const rmc_frame_t *offer)
{
    size_t alignment = _Alignof(rmc_recv_stream_t);
    size_t size = sizeof(rmc_recv_stream_t) + streams->reader_ops->size;
    rmc_recv_stream_t *stream = aligned_alloc(alignment, (size + alignment - 1) & ~(alignment - 1));
    if (stream == NULL)
        return NULL;

    *stream = (rmc_recv_stream_t){
        .streams = streams,
        .source = {.channel = rmc_shared_of(rmc_subscription_channel(subscription)),
                   .sender = *sender,
                   .number = offer->stream,
                   .start = offer->mark,
                   .live_seq = offer->live_seq,
                   .log_size = offer->log_size,
                   .owed = offer->flags & RMC_FLAG_OWED},
        .subscription = offer->subscription,
        .direct = rmc_subscription_is_implied(offer->subscription),
        .mapped = offer->flags & RMC_FLAG_MAPPED,
        .cursor = &stream->own_cursor,
        .log_size = offer->log_size,
        .final_position = offer->mark.position,
        .counted_seq = offer->mark.seq,
        .end_position = UINT64_MAX,
    };
    rmc_refcount_ref(&stream->source.channel->refcount);
    rmc_cursor_reset(stream->cursor, offer->mark);
    rmc_reassembly_init(&stream->reassembly, offer->mark.position);
    return stream;
}

void *rmc_recv_stream_reader(rmc_recv_stream_t *stream)
{
    return stream + 1;
}

rmc_recv_stream_t *rmc_recv_stream_of(void *reader)
{
    return (rmc_recv_stream_t *)reader - 1;
}

/* Maps the ring that an OFFER or a MOVE names, now or once there is memory. */
static int map(rmc_recv_stream_t *stream, rmc_ring_t *ring, const rmc_frame_t *frame)
{
    *ring = (rmc_ring_t){.size = frame->ring_size, .handle = frame->handle};

    int rc = rmc_link_map(stream->link, ring);
    if (rc == RMC_ENOMEM)
        rmc_ring_shortage_begin(stream);
    return rc == RMC_ENOMEM ? 0 : rc;
}

static int start_mapped(rmc_recv_stream_t *stream, const rmc_frame_t *offer)
{
    stream->cursor = rmc_link_cursor(stream->link, RMC_SIDE_RECEIVER, offer->session);
    return map(stream, &stream->ring, offer);
}

int rmc_recv_stream_bind(rmc_recv_stream_t *stream, rmc_link_t *link, const rmc_frame_t *offer)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(link);

    assert(stream->link == NULL && !stream->receiving);
    stream->link = link;
    stream->session = offer->session;
    stream->id = offer->stream;
    rmc_list_append(&peer->receiving, &stream->in_peer);

    int rc = rmc_map_put(&peer->receiving_by_session, offer->session, stream);
    if (rc == 0)
        rc = stream->mapped ? start_mapped(stream, offer) : rmc_rebuild_start(stream, offer);
    if (rc != 0)
        rmc_recv_stream_unbind(stream);
    return rc;
}

void rmc_recv_stream_unbind(rmc_recv_stream_t *stream)
{
    if (stream->link == NULL)
        return;
    rmc_rebuild_stop(stream);
    rmc_map_remove(&rmc_peer_streams(stream->link)->receiving_by_session, stream->session, stream);
    rmc_list_remove(&stream->in_peer);
    stream->link = NULL;
}

void rmc_recv_stream_cut_off(rmc_recv_stream_t *stream, bool may_resume)
{
    if (!stream->end.known)
        stream->end = (rmc_end_of_stream_t){
            .known = true, .may_resume = may_resume, .status = RMC_EPEER, .end_seq = RMC_SEQ_OPEN};
    rmc_ring_shortage_on_cut_off(stream);
    rmc_rebuild_stop(stream);
    rmc_recv_stream_make_news(stream);
}

void rmc_recv_stream_count_consumed(rmc_recv_stream_t *stream)
{
    if (stream->reader == RMC_READER_UNATTACHED)
        return;
    uint64_t fresh = rmc_excess(atomic_load(&stream->cursor->consumed_seq), stream->counted_seq);
    stream->counted_seq += fresh;
    stream->source.channel->counters.messages_received += fresh;
    if (stream->link != NULL)
        rmc_link_counters(stream->link)->messages_received += fresh;
}

static void unmap(rmc_recv_stream_t *stream, rmc_ring_t *ring)
{
    if (ring->bytes != NULL && stream->mapped)
        rmc_link_unmap(stream->link, ring);
    ring->bytes = NULL;
}

int rmc_recv_session_on_move(rmc_recv_stream_t *stream, const rmc_frame_t *move)
{
    if (!is_size_between(move->ring_size, RMC_RING_SIZE_MIN, stream->log_size))
        return RMC_EPROTO;
    if (!stream->mapped || stream->ring_status == RMC_RING_GIVEN_UP)
        return 0;
    unmap(stream, &stream->next_ring);
    rmc_recv_stream_make_news(stream);
    return map(stream, &stream->next_ring, move);
}

rmc_ring_t rmc_recv_stream_lend_ring(rmc_recv_stream_t *stream)
{
    if (stream->read_backing != stream->backing && stream->reader != RMC_READER_FINISHED) {
        rmc_backing_unref(stream->read_backing);
        stream->read_backing = stream->backing != NULL ? rmc_backing_ref(stream->backing) : NULL;
    }
    return stream->ring;
}

rmc_readable_t rmc_recv_stream_readable(rmc_recv_stream_t *stream)
{
    /* Only between rounds is the reader sure to have let go of the old ring. */
    if (stream->next_ring.bytes != NULL) {
        unmap(stream, &stream->ring);
        stream->ring = stream->next_ring;
        stream->next_ring = (rmc_ring_t){0};
        rmc_link_queue_frame(stream->link, &(rmc_frame_t){.kind = RMC_FRAME_MOVED,
                                                          .session = stream->session,
                                                          .handle = stream->ring.handle});
    }

    bool is_mapped = stream->mapped && stream->ring.bytes != NULL;
    rmc_readable_t readable = {
        .ring = rmc_recv_stream_lend_ring(stream),
        .cursor = stream->cursor,
        .available = is_mapped ? stream->end_position : stream->reassembly.received,
        .end = stream->end,
    };
    /* A log that has ended can still be mapped and read. */
    if (stream->ring_status == RMC_RING_AWAITED && stream->mapped)
        readable.end = (rmc_end_of_stream_t){0};
    else if (stream->ring_status == RMC_RING_GIVEN_UP)
        readable.end.status = RMC_ENOMEM;
    return readable;
}

uint64_t rmc_recv_stream_now_ns(const rmc_recv_stream_t *stream)
{
    return rmc_now_ns(stream->streams->ctx);
}

void rmc_recv_stream_destroy(rmc_recv_stream_t *stream)
{
    rmc_recv_stream_count_consumed(stream);
    rmc_list_remove(&stream->in_news);
    rmc_disarm(stream->streams->ctx, &stream->ring_timer);
    if (stream->reader == RMC_READER_ATTACHED)
        stream->streams->reader_ops->fini(rmc_recv_stream_reader(stream));
    unmap(stream, &stream->ring);
    unmap(stream, &stream->next_ring);
    rmc_recv_stream_unbind(stream);
    rmc_reassembly_fini(&stream->reassembly);
    rmc_backing_unref(stream->backing);
    rmc_backing_unref(stream->read_backing);
    rmc_refcount_unref(&stream->source.channel->refcount);
    free(stream);
}
