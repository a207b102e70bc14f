/* The ring of a rebuilt log. There is none until bytes come. It grows when they do not fit, and
 * shrinks when it is trimmed. The reader goes on in the old ring until it is given the new one. */
#include "core/stream/internal.h"

/* A ring shrinks only if that copies no more than this. */
#define SHRINK_COPY_MAX RMC_MIB

uint64_t rmc_recv_stream_low_water(rmc_recv_stream_t *stream)
{
    rmc_progress_t least = {.released = stream->cursor->released};
    rmc_relay_t *relay = stream->relay;

    if (relay != NULL) {
        rmc_fanout_least(relay->out.fanout, &least);
        rmc_log_advance(&relay->log, &relay->log.checkpoint, least.released);
    }
    return least.released;
}

/* The first byte that the ring must keep, if the sender has sent those below `end`. A relay also
 * keeps what receivers elsewhere in the tree lack, which is never more than the sender's log. */
static uint64_t first_kept(rmc_recv_stream_t *stream, uint64_t end, uint64_t low_water)
{
    rmc_relay_t *relay = stream->relay;

    if (relay == NULL)
        return low_water;
    uint64_t unneeded = rmc_max(relay->trim_position, rmc_excess(end, stream->log_size));
    relay->ring_start = rmc_max(relay->ring_start, rmc_min(unneeded, low_water));
    return relay->ring_start;
}

static uint64_t find_kept(rmc_recv_stream_t *stream)
{
    return first_kept(stream, stream->reassembly.highest, rmc_recv_stream_low_water(stream));
}

/* Takes over the reference on `backing`, which may be NULL. */
static void replace_ring(rmc_recv_stream_t *stream, rmc_backing_t *backing, const rmc_ring_t *ring)
{
    rmc_backing_unref(stream->backing);
    stream->backing = backing;
    stream->ring = *ring;
    if (stream->relay != NULL)
        stream->relay->log.ring = *ring;
}

static bool move_log(rmc_recv_stream_t *stream, uint64_t size, uint64_t kept)
{
    rmc_context_t *ctx = stream->streams->ctx;
    rmc_backing_t *backing;

    /* What an RDMA read has brought is not known to the reassembly until its turn comes. */
    if (stream->reads > 0)
        return false;
    if (rmc_backing_create(&stream->streams->rings, size, false, &backing) != 0) {
        stream->grow_after_ns = rmc_now_ns(ctx) + RMC_RING_RETRY_NS;
        return false;
    }
    rmc_ring_t ring = backing->ring;
    ring.origin = kept;
    /* What did not fit in the old ring is a gap. */
    rmc_ring_copy(&ring, &stream->ring, kept,
                  rmc_min(stream->reassembly.highest, kept + stream->ring.size));
    rmc_context_stats(ctx)->ring_moves += stream->backing != NULL;
    replace_ring(stream, backing, &ring);
    return true;
}

/* The ring that holds the record at `kept`, which a stream may have whatever the budget. */
static uint64_t least_size(const rmc_recv_stream_t *stream, uint64_t kept)
{
    bool has_header = stream->reassembly.received >= kept + RMC_RECORD_HEADER;
    uint64_t header = has_header ? rmc_record_load(rmc_ring_at(&stream->ring, kept)) : 0;

    return rmc_ring_size_for(rmc_record_size(rmc_record_length(header)) / 2, stream->log_size);
}

static uint64_t allowance(const rmc_recv_stream_t *stream)
{
    return stream->grow_after_ns > rmc_now_ns(stream->streams->ctx)
               ? 0
               : rmc_ring_pool_allowance(&stream->streams->rings, stream->log_size);
}

RMC_NOINLINE static void grow(rmc_recv_stream_t *stream, uint64_t wanted, uint64_t kept)
{
    uint64_t size = rmc_min(wanted, allowance(stream));
    uint64_t least = least_size(stream, kept);

    rmc_context_stats(stream->streams->ctx)->ring_refusals += size <= stream->ring.size;
    if (size > rmc_max(stream->ring.size, least) && move_log(stream, size, kept))
        return;
    if (least > stream->ring.size && stream->ring_status == RMC_RING_OK)
        move_log(stream, least, kept);
}

uint64_t rmc_recv_ring_make_room(rmc_recv_stream_t *stream, uint64_t end, uint64_t low_water)
{
    uint64_t kept = first_kept(stream, end, low_water);
    uint64_t bytes = rmc_min(rmc_excess(end, kept), stream->log_size);

    stream->peak_bytes = rmc_max(stream->peak_bytes, bytes);
    if (RMC_UNLIKELY(bytes > stream->ring.size))
        grow(stream, rmc_ring_size_for(bytes, stream->log_size), kept);
    return kept + stream->ring.size;
}

bool rmc_recv_ring_admits_read(rmc_recv_stream_t *stream, uint64_t end)
{
    uint64_t low_water = rmc_recv_stream_low_water(stream);

    /* Only a large ring can be registered, and shows a range that wraps in one piece. */
    return end <= rmc_recv_ring_make_room(stream, rmc_max(end, low_water + RMC_SMALL_RING_MAX + 1),
                                          low_water) &&
           !rmc_ring_is_small(stream->ring.size);
}

uint64_t rmc_recv_ring_limit(rmc_recv_stream_t *stream)
{
    uint64_t size = rmc_max(stream->ring.size, allowance(stream));

    if (size == stream->log_size)
        return stream->relay != NULL && rmc_fanout_is_limited(stream->relay->out.fanout)
                   ? stream->reassembly.received + size
                   : UINT64_MAX;
    uint64_t kept = find_kept(stream);
    if (stream->ring_status != RMC_RING_OK)
        return kept + stream->ring.size;
    return kept + rmc_max(size, least_size(stream, kept));
}

bool rmc_recv_ring_is_enough(rmc_recv_stream_t *stream)
{
    return stream->ring.size >= least_size(stream, find_kept(stream));
}

bool rmc_recv_ring_make_enough(rmc_recv_stream_t *stream)
{
    uint64_t kept = find_kept(stream);
    uint64_t least = least_size(stream, kept);

    return stream->ring.size >= least || move_log(stream, least, kept);
}

void rmc_recv_ring_shrink(rmc_recv_stream_t *stream)
{
    if (stream->backing == NULL)
        return;
    uint64_t kept = find_kept(stream);
    uint64_t bytes = stream->reassembly.highest - kept;
    uint64_t wanted =
        rmc_max(rmc_ring_size_for(rmc_max(bytes, stream->peak_bytes), stream->log_size),
                least_size(stream, kept));

    stream->peak_bytes = 0;
    if (rmc_ring_is_oversized(stream->ring.size, wanted) && bytes <= SHRINK_COPY_MAX)
        move_log(stream, wanted, kept);
}

void rmc_recv_ring_drop(rmc_recv_stream_t *stream)
{
    if (stream->reads == 0 && find_kept(stream) == stream->reassembly.highest) {
        replace_ring(stream, NULL, &(rmc_ring_t){0});
        rmc_ranges_fini(&stream->reassembly.gaps);
    }
}
