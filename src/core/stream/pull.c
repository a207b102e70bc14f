/* Long ranges that the sender only announces: this node reads them by RDMA straight into its own
 * ring, several at a time, and the usual acknowledgement confirms them. With a key, it reads them
 * sealed and opens them in place. A read that cannot be made, fails or is not authentic leaves a
 * gap, which is repaired in datagrams. */
#include "core/stream/internal.h"

#include <stdlib.h>

/* More than a sender that keeps to its credit can cause. */
#define WAITING_MAX 4096U

/* A read, or a datagram that waits behind one. */
typedef struct waiting {
    rmc_list_t in_stream;
    rmc_recv_stream_t *stream; /* NULL once abandoned */
    bool queued, started;      /* its read; neither for a datagram, or a read that cannot be made */
    rmc_backing_t *backing;    /* referenced while the read is under way */
    rmc_transfer_t transfer;
    size_t read_size; /* so far */
    rmc_arrival_t arrival;
    uint8_t bytes[]; /* a datagram's, or a sealed range's counter and tag */
} waiting_t;

/* Turns the announcement into a probe, so that the range is asked for at once. */
static void leave_gap(rmc_arrival_t *arrival)
{
    arrival->header.position += arrival->size;
    arrival->size = 0;
    arrival->flags |= RMC_DATA_ACK_NOW;
}

/* Only the ring's first mapping is registered, so a range that wraps takes two reads. */
static int read_next_part(waiting_t *waiting)
{
    const rmc_recv_stream_t *stream = waiting->stream;
    uint64_t position = waiting->arrival.header.position + waiting->read_size;

    waiting->transfer.bytes = rmc_ring_at(&stream->ring, position);
    waiting->transfer.size = rmc_min(waiting->arrival.size - waiting->read_size,
                                     rmc_ring_until_wrap(&stream->ring, position));
    return rmc_link_transfer(stream->link, &waiting->transfer);
}

static void advance(rmc_recv_stream_t *stream);

static void on_done(rmc_transfer_t *transfer, int status)
{
    waiting_t *waiting = RMC_OWNER(transfer, waiting_t, transfer);
    rmc_recv_stream_t *stream = waiting->stream;
    rmc_arrival_t *arrival = &waiting->arrival;

    if (status == 0) {
        waiting->read_size += transfer->size;
        transfer->remote.address += transfer->size;
    }
    bool whole = waiting->read_size == arrival->size;
    if (stream != NULL && status == 0 && !whole && read_next_part(waiting) == 0)
        return;

    rmc_backing_unref(waiting->backing);
    waiting->backing = NULL;
    if (stream == NULL) {
        free(waiting);
        return;
    }
    if (whole &&
        rmc_link_open_range(stream->link, rmc_ring_at(&stream->ring, arrival->header.position),
                            arrival->size, waiting->bytes))
        rmc_context_stats(stream->streams->ctx)->bytes_pulled += arrival->size;
    else
        leave_gap(arrival);
    advance(stream);
}

static bool start_read(waiting_t *waiting)
{
    rmc_recv_stream_t *stream = waiting->stream;

    if (rmc_backing_expose(stream->backing, rmc_link_data_adapter(stream->link), 0) != 0)
        return false;
    waiting->transfer.exposure = stream->backing->exposure;
    if (read_next_part(waiting) != 0)
        return false;
    waiting->backing = rmc_backing_ref(stream->backing);
    waiting->started = true;
    stream->reads++;
    return true;
}

/* Starts the queued reads, and takes in what has no read before it. A read that needs a larger ring
 * waits until those under way have ended. */
static void advance(rmc_recv_stream_t *stream)
{
    bool is_first = true;

    RMC_LIST_EACH (waiting_t, waiting, &stream->pulls, in_stream) {
        rmc_arrival_t *arrival = &waiting->arrival;
        if (waiting->queued) {
            bool fits = rmc_recv_ring_admits_read(stream, arrival->header.position + arrival->size);
            if (!fits && !is_first)
                return;
            waiting->queued = false;
            if (!fits || !start_read(waiting))
                leave_gap(arrival);
        }
        is_first &= waiting->backing == NULL;
        if (!is_first)
            continue;
        rmc_rebuild_take(stream, arrival);
        stream->reads -= waiting->started;
        rmc_list_remove(&waiting->in_stream);
        stream->pull_count--;
        free(waiting);
    }
}

/* Leaves `codec` at the range's counter and tag. Returns whether the announcement is sound. */
static bool read_announcement(const rmc_recv_stream_t *stream, uint64_t start, rmc_codec_t *codec,
                              rmc_pull_t *pull)
{
    const rmc_adapter_t *adapter = rmc_link_data_adapter(stream->link);
    uint64_t room = rmc_excess(stream->cursor->released + stream->log_size, start);

    rmc_codec_pull(codec, pull);
    return !codec->failed && rmc_adapter_transport(adapter)->pull != NULL && pull->size > 0 &&
           pull->size <= rmc_min(stream->log_size, room) &&
           rmc_codec_left(codec) == (rmc_adapter_is_sealed(adapter) ? RMC_SEAL_OVERHEAD : 0);
}

bool rmc_pulls_add(rmc_recv_stream_t *stream, const rmc_arrival_t *arrival)
{
    bool announced = arrival->flags & RMC_DATA_PULL;
    uint64_t start = arrival->header.position;
    rmc_codec_t codec = rmc_codec_reader(arrival->bytes, arrival->size);
    rmc_pull_t pull = {0};

    if (announced && !read_announcement(stream, start, &codec, &pull))
        return false;
    /* What is dropped here is repaired. */
    if (stream->pull_count == WAITING_MAX || arrival->size == 0)
        return true;
    waiting_t *waiting = malloc(sizeof *waiting + rmc_codec_left(&codec));
    if (waiting == NULL)
        return true;

    *waiting = (waiting_t){.stream = stream, .arrival = *arrival};
    waiting->arrival.bytes = memcpy(waiting->bytes, codec.at, rmc_codec_left(&codec));
    if (announced) {
        waiting->arrival.bytes = NULL;
        waiting->arrival.size = pull.size;
        waiting->transfer = (rmc_transfer_t){.remote = pull.remote, .done = on_done};
    }
    uint64_t end = start + waiting->arrival.size;
    /* A read must never land on bytes that may be in use. */
    waiting->queued = announced && start >= rmc_max(stream->reassembly.highest, stream->pulled_end);
    if (announced && !waiting->queued)
        leave_gap(&waiting->arrival);
    stream->pulled_end = rmc_max(stream->pulled_end, end);
    stream->pull_count++;
    rmc_list_append(&stream->pulls, &waiting->in_stream);
    advance(stream);
    return true;
}

void rmc_pulls_abandon(rmc_recv_stream_t *stream)
{
    RMC_LIST_EACH (waiting_t, waiting, &stream->pulls, in_stream) {
        rmc_list_remove(&waiting->in_stream);
        waiting->stream = NULL;
        if (waiting->backing == NULL)
            free(waiting);
    }
    stream->pull_count = stream->reads = 0;
}
