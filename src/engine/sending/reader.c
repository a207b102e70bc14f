/* How readers come and go. */
#include "engine/sending/reader.h"

#include "engine/sending/flow.h"
#include "engine/sending/interest.h"
#include "engine/tree/canopy.h"

#include <stdlib.h>

static void destroy(rmc_reader_t *reader)
{
    rmc_peer_t *peer = reader->peer;

    rmc_map_remove(&peer->readers_by_lease, reader->lease, reader);
    rmc_list_remove(&reader->in_peer);
    if (reader->cursor != NULL)
        peer->next_mapped_lease = (uint32_t)rmc_min(peer->next_mapped_lease, reader->lease);
    rmc_backing_unref(reader->backing);
    rmc_queued_event_destroy(reader->undelivered);
    free(reader->undelivered_range);
    free(reader);
}

/* A mapped lease's number picks its shared cursor, so those numbers are small and used again. */
static uint32_t free_lease(rmc_peer_t *peer, bool mapped)
{
    if (mapped) {
        while (rmc_map_get(&peer->readers_by_lease, peer->next_mapped_lease) != NULL)
            peer->next_mapped_lease++;
        if (peer->next_mapped_lease < RMC_MAPPED_LEASES)
            return peer->next_mapped_lease;
    }
    while (peer->next_lease < RMC_MAPPED_LEASES ||
           rmc_map_get(&peer->readers_by_lease, peer->next_lease) != NULL)
        peer->next_lease = (uint32_t)rmc_max(peer->next_lease + 1U, RMC_MAPPED_LEASES);
    return peer->next_lease++;
}

static void map_reader(rmc_reader_t *reader, rmc_mark_t start)
{
    rmc_transport_t *transport = reader->peer->port->transport;

    reader->backing = rmc_backing_ref(reader->outbound->backing);
    reader->cursor =
        transport->map->cursor(transport, &reader->peer->address, RMC_SIDE_SENDER, reader->lease);
    rmc_cursor_reset(reader->cursor, start);
}

static rmc_reader_t *create(rmc_outbound_t *outbound, rmc_peer_t *peer, bool observer,
                            rmc_mark_t start, rmc_branch_t *branch)
{
    /* Nothing stops a sender from overwriting what an observer reads, so it gets a copy. A peer
     * whose link was reset may still be using the old link's cursors. */
    bool mapped = peer->port->transport->map != NULL && !observer && !peer->relinked && !branch;
    rmc_reader_t *reader = malloc(sizeof *reader);
    if (reader == NULL)
        return NULL;

    *reader = (rmc_reader_t){
        .peer = peer,
        .outbound = outbound,
        .lease = free_lease(peer, mapped),
        .observer = observer,
        .branch = branch,
        .replaced_seq = UINT64_MAX,
        .progress = {.released = start.position, .consumed_seq = start.seq},
        .undelivered_range = calloc(1, sizeof *reader->undelivered_range),
        .undelivered = rmc_queued_event_create(&(rmc_event_t){
            .kind = RMC_EVENT_UNDELIVERED, .channel = outbound->channel, .peer = peer->name}),
    };
    mapped = reader->lease < RMC_MAPPED_LEASES;
    if (reader->undelivered_range == NULL || reader->undelivered == NULL ||
        rmc_outbound_back(outbound) != 0 ||
        rmc_map_put(&peer->readers_by_lease, reader->lease, reader) != 0 ||
        rmc_map_put(&peer->readers_by_stream, outbound->stream, reader) != 0 ||
        (!mapped && rmc_flow_join(reader, start.position) != 0)) {
        rmc_map_remove(&peer->readers_by_stream, outbound->stream, reader);
        destroy(reader);
        return NULL;
    }
    if (mapped)
        map_reader(reader, start);
    rmc_list_append(&peer->readers, &reader->in_peer);
    rmc_list_append(&outbound->readers, &reader->in_outbound);
    outbound->reader_count++;
    return reader;
}

rmc_reader_t *rmc_reader_create_head(rmc_outbound_t *outbound, rmc_peer_t *peer,
                                     rmc_branch_t *branch, uint64_t position)
{
    rmc_reader_t *reader =
        create(outbound, peer, false, (rmc_mark_t){.position = position}, branch);
    if (reader == NULL)
        rmc_peer_break(peer);
    return reader;
}

rmc_reader_t *rmc_reader_offer(rmc_outbound_t *outbound, rmc_peer_t *peer, uint32_t subscription,
                               const rmc_admission_t *admission)
{
    bool observer = admission->flags & RMC_NOTICE_OBSERVER;
    rmc_reader_t *earlier = rmc_map_get(&peer->readers_by_stream, outbound->stream);
    rmc_reader_t *reader = create(outbound, peer, observer, admission->start, NULL);
    if (reader == NULL) {
        rmc_peer_break(peer);
        return NULL;
    }
    reader->subscription = subscription;
    if (earlier != NULL && !observer)
        earlier->replaced_seq = rmc_log_end(outbound->log).seq;
    /* History is a gift: nobody waits for it. */
    reader->progress.consumed_seq = rmc_max(admission->start.seq, admission->live_seq);

    rmc_notice_t offer = {
        .kind = RMC_NOTICE_OFFER,
        .flags = (admission->flags & (RMC_NOTICE_OWED | RMC_NOTICE_OVERRUN)) |
                 (reader->cursor ? RMC_NOTICE_MAPPED : 0),
        .lease = reader->lease,
        .subscription = subscription,
        .stream = outbound->stream,
        .mark = admission->start,
        .live_seq = admission->live_seq,
        .log_size = outbound->log->ring.size,
        .group = rmc_flow_group_for(reader, peer->port),
        .handle = reader->cursor != NULL ? outbound->backing->ring.handle : 0,
    };
    rmc_peer_tell(peer, &offer);
    return reader;
}

/* Returns the first message that the reader gets, or UINT64_MAX if it was not admitted. */
static uint64_t admit(rmc_outbound_t *outbound, rmc_peer_t *peer, uint32_t subscription,
                      unsigned flags)
{
    rmc_admission_t admission = rmc_outbound_admission(outbound, peer->name.rank, flags);
    const rmc_reader_t *reader = rmc_reader_offer(outbound, peer, subscription, &admission);

    if (reader == NULL)
        return UINT64_MAX;
    if (rmc_peer_is_self(peer))
        outbound->awaits_self = false;
    if (!reader->observer)
        rmc_outbound_count(outbound, peer->name.rank, reader->progress.consumed_seq,
                           peer->returned);
    return admission.start.seq;
}

void rmc_reader_admit(rmc_outbound_t *outbound, rmc_peer_t *peer, uint32_t subscription,
                      unsigned flags)
{
    admit(outbound, peer, subscription, flags);
    rmc_outbound_review(outbound);
}

/* Records the messages from its last confirmed one up to `end_seq` as missed. A reader that did
 * not choose to go is recorded even if that is none, as more were meant for it. */
static void record_miss(rmc_reader_t *reader, uint64_t end_seq, int status, bool unwilling)
{
    rmc_outbound_t *outbound = reader->outbound;
    uint64_t first_seq = rmc_min(reader->progress.consumed_seq, end_seq);
    if (first_seq == end_seq && !unwilling)
        return;

    reader->undelivered_range->receiver = reader->peer->name;
    reader->undelivered_range->first_seq = first_seq;
    reader->undelivered_range->end_seq = end_seq;
    rmc_list_append(&outbound->undelivered_ranges, &reader->undelivered_range->in_queue);
    reader->open_miss = end_seq == UINT64_MAX ? reader->undelivered_range : NULL;
    reader->undelivered_range = NULL;

    rmc_event_t *event = &reader->undelivered->event;
    event->status = status;
    event->first_seq = first_seq;
    event->last_seq = unwilling ? RMC_SEQ_OPEN : end_seq - 1;
    rmc_engine_post(outbound->engine, &reader->undelivered);
}

/* It no longer holds the sender up, or gets anything. */
static void stop_reading(rmc_reader_t *reader, rmc_reader_state_t state, int status, bool unwilling)
{
    rmc_outbound_t *outbound = reader->outbound;
    uint64_t head_seq = rmc_log_end(outbound->log).seq;

    if (rmc_reader_counts(reader)) {
        rmc_reader_consumed_seq(reader);
        uint64_t end_seq = rmc_min(head_seq, reader->replaced_seq);
        record_miss(reader, state == RMC_READER_EVICTED ? UINT64_MAX : end_seq, status, unwilling);
        rmc_outbound_uncount(outbound);
    }
    if (reader->flow != NULL)
        rmc_flow_leave(reader);
    reader->state = state;
}

/* Takes the reader out of its stream. If it was evicted, it has missed all before `rejoin_seq`. */
static void detach(rmc_reader_t *reader, uint64_t rejoin_seq)
{
    rmc_outbound_t *outbound = reader->outbound;

    if (reader->open_miss != NULL)
        reader->open_miss->end_seq = rmc_min(rejoin_seq, rmc_log_end(outbound->log).seq);
    reader->open_miss = NULL;
    rmc_map_remove(&reader->peer->readers_by_stream, outbound->stream, reader);
    rmc_list_remove(&reader->in_outbound);
    outbound->reader_count--;
    reader->outbound = NULL;
    reader->state = RMC_READER_ENDED;
}

static void tell_end(rmc_reader_t *reader, unsigned flags)
{
    rmc_peer_tell(reader->peer, &(rmc_notice_t){.kind = RMC_NOTICE_END,
                                                .flags = (uint8_t)flags,
                                                .lease = reader->lease,
                                                .mark = rmc_log_end(reader->outbound->log)});
}

void rmc_reader_evict(rmc_reader_t *reader)
{
    reader->outbound->engine->stats.evictions++;
    RMC_COUNT_BOTH(reader->outbound->channel, reader->peer, evictions, 1);
    reader->outbound->must_move |= reader->backing != NULL;
    stop_reading(reader, RMC_READER_EVICTED, RMC_ECANCELED, true);
    tell_end(reader, RMC_NOTICE_REJOIN);
}

void rmc_reader_end(rmc_reader_t *reader)
{
    if (reader->state == RMC_READER_READING)
        stop_reading(reader, RMC_READER_ENDED, RMC_ETIMEDOUT, false);
    tell_end(reader, 0);
    detach(reader, UINT64_MAX);
}

void rmc_reader_dismiss(rmc_reader_t *reader, const rmc_notice_t *end)
{
    rmc_peer_tell(reader->peer, &(rmc_notice_t){.kind = RMC_NOTICE_END,
                                                .flags = end->flags,
                                                .lease = reader->lease,
                                                .mark = end->mark});
    rmc_flow_leave(reader);
    detach(reader, UINT64_MAX);
    reader->branch = NULL;
}

static void part_from(rmc_outbound_t *outbound)
{
    if (outbound->direct && outbound->reader_count == 0) {
        outbound->target_gone = true;
        rmc_outbound_make_news(outbound);
    }
    rmc_outbound_review(outbound);
}

void rmc_reader_on_release(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_reader_t *reader = rmc_map_get(&peer->readers_by_lease, notice->lease);
    if (reader == NULL)
        return;
    if (reader->branch != NULL)
        rmc_branch_on_release(reader->branch, notice);

    rmc_outbound_t *outbound = reader->outbound;
    if (outbound != NULL) {
        uint64_t rejoin_seq = UINT64_MAX;
        if (reader->state == RMC_READER_READING) {
            rmc_reader_advance(reader, &notice->progress);
            stop_reading(reader, RMC_READER_ENDED, RMC_EPEER, false);
        } else if ((notice->flags & RMC_NOTICE_REJOIN) &&
                   rmc_interest_stands(peer, reader->subscription)) {
            rejoin_seq = admit(outbound, peer, reader->subscription,
                               reader->observer ? RMC_NOTICE_OBSERVER : 0U);
        }
        detach(reader, rejoin_seq);
    }
    destroy(reader);
    if (outbound != NULL)
        part_from(outbound);
}

void rmc_reader_on_departure(rmc_reader_t *reader, rmc_departure_t how)
{
    if (reader->branch != NULL)
        rmc_branch_on_departure(reader->branch, how);

    rmc_outbound_t *outbound = reader->outbound;
    bool may_be_looking = reader->backing != NULL && how >= RMC_DEPARTURE_SILENT;

    if (may_be_looking)
        rmc_backing_abandon(reader->backing,
                            reader->cursor != NULL ? RMC_LATE_BY_MAPPING : RMC_LATE_BY_RDMA);
    if (outbound != NULL) {
        outbound->must_move |= may_be_looking && outbound->backing->late_reader != RMC_LATE_NOBODY;
        if (reader->state == RMC_READER_READING)
            stop_reading(reader, RMC_READER_ENDED, RMC_EPEER, how != RMC_DEPARTURE_LEFT);
        detach(reader, UINT64_MAX);
    }
    destroy(reader);
    if (outbound != NULL)
        part_from(outbound);
}

void rmc_reader_move(rmc_reader_t *reader)
{
    if (reader->cursor != NULL && reader->state == RMC_READER_READING)
        rmc_peer_tell(reader->peer,
                      &(rmc_notice_t){.kind = RMC_NOTICE_MOVE,
                                      .lease = reader->lease,
                                      .handle = reader->outbound->backing->ring.handle});
    else if (reader->flow != NULL)
        rmc_flow_release_old_rings(reader);
}

void rmc_reader_on_moved(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_reader_t *reader = rmc_map_get(&peer->readers_by_lease, notice->lease);
    if (reader == NULL)
        return;

    rmc_backing_t *old = reader->backing;
    for (rmc_backing_t *backing = old; backing != NULL; backing = backing->next) {
        if (backing->ring.handle == notice->handle) {
            reader->backing = rmc_backing_ref(backing);
            rmc_backing_unref(old);
            return;
        }
    }
}
