/* How far a reader has come. Whatever a peer reports, or leaves in shared memory, is held between
 * what it reported before and what has been sent. */
#include "engine/peers/liveness.h"
#include "engine/sending/flow.h"
#include "engine/sending/reader.h"
#include "engine/tree/canopy.h"

static void advance_released(rmc_reader_t *reader, uint64_t released)
{
    released = rmc_min(released, rmc_log_tail(reader->outbound->log));
    reader->progress.released = rmc_max(reader->progress.released, released);
}

/* The peer has refused a message, and the report shows only the latest such. So everything since
 * the last report counts as missed. */
static void record_refusal(rmc_reader_t *reader, uint64_t refused_seq)
{
    rmc_outbound_t *outbound = reader->outbound;
    uint64_t end_seq = rmc_min(refused_seq, rmc_log_end(outbound->log).seq);
    uint64_t first_seq = rmc_max(reader->progress.consumed_seq, reader->progress.refused_seq);

    if (!reader->observer)
        rmc_outbound_miss(outbound, &reader->peer->name, first_seq, end_seq, RMC_EMSGSIZE);
    reader->progress.refused_seq = refused_seq;
}

void rmc_reader_advance(rmc_reader_t *reader, const rmc_progress_t *progress)
{
    advance_released(reader, progress->released);
    if (progress->refused_seq > reader->progress.refused_seq)
        record_refusal(reader, progress->refused_seq);
    uint64_t fresh = rmc_excess(progress->consumed_seq, reader->progress.consumed_seq);
    reader->progress.consumed_seq += fresh;
    if (rmc_reader_counts(reader) && reader->outbound->relay == NULL)
        RMC_COUNT_BOTH(reader->outbound->channel, reader->peer, messages_delivered,
                       fresh * (reader->branch != NULL ? reader->branch->size : 1));
}

uint64_t rmc_reader_released(rmc_reader_t *reader)
{
    if (reader->cursor != NULL)
        advance_released(reader, atomic_load(&reader->cursor->released));
    return reader->progress.released;
}

uint64_t rmc_reader_consumed_seq(rmc_reader_t *reader)
{
    if (reader->cursor != NULL) {
        rmc_progress_t progress = rmc_cursor_read(reader->cursor);
        rmc_reader_advance(reader, &progress);
    }
    return reader->progress.consumed_seq;
}

bool rmc_reader_request(rmc_reader_t *reader, uint64_t position, uint64_t seq)
{
    bool short_of_position = reader->progress.released < position;
    bool short_of_seq = reader->progress.consumed_seq < seq;

    if (reader->cursor == NULL) {
        if (short_of_position || short_of_seq)
            rmc_flow_watch(reader);
        return false;
    }
    if (short_of_position)
        atomic_store(&reader->cursor->notify_released, position);
    if (short_of_seq)
        atomic_store(&reader->cursor->notify_consumed_seq, seq);
    return (short_of_position && rmc_reader_released(reader) >= position) ||
           (short_of_seq && rmc_reader_consumed_seq(reader) >= seq);
}

void rmc_reader_on_append(rmc_reader_t *reader)
{
    if (reader->cursor != NULL && rmc_cursor_take_request(&reader->cursor->notify_appended, 1))
        rmc_peer_ring(reader->peer, RMC_SIDE_RECEIVER, reader->lease);
}

static rmc_reader_t *find_reading(const rmc_peer_t *peer, uint32_t lease)
{
    rmc_reader_t *reader = rmc_map_get(&peer->readers_by_lease, lease);
    return reader != NULL && reader->state == RMC_READER_READING ? reader : NULL;
}

void rmc_reader_on_ring(rmc_peer_t *peer, uint32_t lease)
{
    rmc_reader_t *reader = find_reading(peer, lease);
    if (reader != NULL)
        rmc_outbound_review(reader->outbound);
}

void rmc_reader_read_ack(rmc_packet_t *packet, bool for_us)
{
    rmc_ack_t ack;

    rmc_codec_ack(&packet->codec, &ack);
    if (packet->codec.failed || !for_us)
        return;
    rmc_liveness_on_heard(packet->peer);

    rmc_reader_t *reader = find_reading(packet->peer, ack.lease);
    if (reader == NULL || reader->flow == NULL)
        return;
    if (reader->branch != NULL)
        rmc_branch_on_ack(reader->branch, &ack);
    rmc_flow_on_ack(reader, &ack, packet->envelope->arrived_ns);
    rmc_outbound_review(reader->outbound);
}
