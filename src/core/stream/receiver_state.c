/* How the sender's half of a session begins and ends. */
#include "core/stream/internal.h"

#include <stdlib.h>

static void destroy(rmc_receiver_state_t *receiver)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(receiver->link);

    assert(receiver->flow == NULL && receiver->subtree == NULL);
    rmc_map_remove(&peer->receivers_by_session, receiver->session, receiver);
    rmc_list_remove(&receiver->in_peer);
    if (receiver->cursor != NULL)
        peer->next_mapped_session = (uint32_t)rmc_min(peer->next_mapped_session, receiver->session);
    rmc_backing_span_release(&receiver->rings, NULL);
    rmc_queued_event_destroy(receiver->undelivered_event);
    free(receiver->undelivered);
    free(receiver);
}

/* A mapped session's number picks its shared cursor, so those numbers are small and used again. */
static uint32_t free_session(rmc_peer_streams_t *peer, bool mapped)
{
    if (mapped) {
        while (rmc_map_get(&peer->receivers_by_session, peer->next_mapped_session) != NULL)
            peer->next_mapped_session++;
        if (peer->next_mapped_session < RMC_MAPPED_SESSIONS)
            return peer->next_mapped_session;
    }
    while (peer->next_session < RMC_MAPPED_SESSIONS ||
           rmc_map_get(&peer->receivers_by_session, peer->next_session) != NULL)
        peer->next_session = (uint32_t)rmc_max(peer->next_session + 1U, RMC_MAPPED_SESSIONS);
    return peer->next_session++;
}

static rmc_receiver_state_t *try_to_create(rmc_send_stream_t *stream, rmc_link_t *link,
                                           const rmc_admission_t *admission, rmc_subtree_t *subtree)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(link);
    bool observer = admission->flags & RMC_FLAG_OBSERVER;
    rmc_mark_t start = admission->start;
    /* Nothing stops a sender from overwriting what an observer reads, so an observer gets a copy. A
     * peer whose link was reset may still be using the old link's cursors. */
    bool mapped = rmc_link_can_map(link) && !observer && !admission->is_overwritten &&
                  !rmc_peer_is_relinked(link) && subtree == NULL;
    rmc_receiver_state_t *receiver = malloc(sizeof *receiver);
    if (receiver == NULL)
        return NULL;

    *receiver = (rmc_receiver_state_t){
        .link = link,
        .stream = stream,
        .session = free_session(peer, mapped),
        .observer = observer,
        .subtree = subtree,
        .replaced_seq = UINT64_MAX,
        .progress = {.released = start.position, .consumed_seq = start.seq},
    };
    receiver->undelivered = calloc(1, sizeof *receiver->undelivered);
    receiver->undelivered_event =
        rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                               .channel = rmc_shared_handle(stream->channel),
                                               .peer = *rmc_link_name(link)});
    mapped = receiver->session < RMC_MAPPED_SESSIONS;
    if (receiver->undelivered == NULL || receiver->undelivered_event == NULL ||
        (stream->relay == NULL && rmc_send_ring_make(stream) != 0) ||
        rmc_map_put(&peer->receivers_by_session, receiver->session, receiver) != 0 ||
        rmc_map_put(&peer->receivers_by_stream, stream->id, receiver) != 0 ||
        (!mapped && rmc_flow_join(receiver, start.position) != 0)) {
        rmc_map_remove(&peer->receivers_by_stream, stream->id, receiver);
        receiver->subtree = NULL;
        destroy(receiver);
        return NULL;
    }
    if (mapped) {
        rmc_backing_span_extend(&receiver->rings, stream->backing);
        receiver->cursor = rmc_link_cursor(link, RMC_SIDE_SENDER, receiver->session);
        rmc_cursor_reset(receiver->cursor, start);
    }
    rmc_list_append(&peer->receivers, &receiver->in_peer);
    rmc_list_append(&stream->receiver_states, &receiver->in_stream);
    stream->receiver_state_count++;
    return receiver;
}

static rmc_receiver_state_t *create(rmc_send_stream_t *stream, rmc_link_t *link,
                                    const rmc_admission_t *admission, rmc_subtree_t *subtree)
{
    rmc_receiver_state_t *receiver = try_to_create(stream, link, admission, subtree);

    if (receiver == NULL)
        rmc_link_reset(link, "no session or memory for a new receiver");
    return receiver;
}

rmc_receiver_state_t *rmc_receiver_state_for_child(rmc_subtree_t *subtree, rmc_link_t *link,
                                                   uint64_t position)
{
    rmc_admission_t admission = {.flags = rmc_subtree_child(subtree)->flags & RMC_FLAG_OBSERVER,
                                 .start.position = position};

    return create(subtree->fanout->stream, link, &admission, subtree);
}

rmc_receiver_state_t *rmc_receiver_state_offer(rmc_send_stream_t *stream, rmc_link_t *link,
                                               uint32_t subscription,
                                               const rmc_admission_t *admission)
{
    bool observer = admission->flags & RMC_FLAG_OBSERVER;
    rmc_receiver_state_t *earlier =
        rmc_map_get(&rmc_peer_streams(link)->receivers_by_stream, stream->id);
    rmc_receiver_state_t *receiver = create(stream, link, admission, NULL);
    if (receiver == NULL)
        return NULL;

    receiver->subscription = subscription;
    if (earlier != NULL && !observer && !rmc_serial_after(earlier->subscription, subscription))
        earlier->replaced_seq = rmc_log_end(stream->log).seq;
    /* Nobody waits for a receiver to consume history. */
    receiver->progress.consumed_seq = rmc_max(admission->start.seq, admission->live_seq);

    rmc_frame_t offer = {
        .kind = RMC_FRAME_OFFER,
        .flags = (admission->flags & (RMC_FLAG_OWED | RMC_FLAG_OVERRUN)) |
                 (receiver->cursor ? RMC_FLAG_MAPPED : 0),
        .session = receiver->session,
        .subscription = subscription,
        .stream = stream->id,
        .mark = admission->start,
        .live_seq = admission->live_seq,
        .term = admission->term,
        .log_size = stream->log->size,
        /* The link's own transport may come to carry the stream, if a fabric does now. */
        .group = rmc_flow_group_for(receiver, rmc_link_adapter(link)),
        .handle = receiver->cursor != NULL ? stream->backing->ring.handle : 0,
        .ring_size = (uint32_t)stream->log->ring.size,
    };
    rmc_link_queue_frame(link, &offer);
    return receiver;
}

uint64_t rmc_receiver_state_admit(rmc_send_stream_t *stream, rmc_link_t *link,
                                  uint32_t subscription, unsigned flags)
{
    uint32_t rank = rmc_link_name(link)->rank;
    rmc_admission_t admission = rmc_send_stream_admission(stream, rank, flags);
    const rmc_receiver_state_t *receiver =
        rmc_receiver_state_offer(stream, link, subscription, &admission);

    if (receiver == NULL)
        return UINT64_MAX;
    if (rmc_link_is_self(link))
        stream->awaits_self = false;
    if (!receiver->observer)
        rmc_send_stream_count(stream, rank, receiver->progress.consumed_seq,
                              rmc_peer_member(link) != NULL &&
                                  rmc_member_has_returned(rmc_peer_member(link)));
    return admission.start.seq;
}

/* Records the messages from the receiver's last confirmed one up to `end_seq` as undelivered. One
 * that did not choose to go is recorded even if that is none, as more were meant for it. */
static void record_undelivered(rmc_receiver_state_t *receiver, uint64_t end_seq, int status,
                               bool unwilling)
{
    rmc_send_stream_t *stream = receiver->stream;
    rmc_undelivered_t *range = receiver->undelivered;
    uint64_t first_seq = rmc_min(receiver->progress.consumed_seq, end_seq);
    if (first_seq == end_seq && !unwilling)
        return;

    range->receiver = *rmc_link_name(receiver->link);
    range->first_seq = first_seq;
    range->end_seq = end_seq;
    rmc_list_append(&stream->undelivered, &range->in_queue);
    receiver->open_range = end_seq == UINT64_MAX ? range : NULL;
    receiver->undelivered = NULL;

    rmc_event_t *event = &receiver->undelivered_event->event;
    event->status = status;
    event->first_seq = first_seq;
    event->last_seq = unwilling ? RMC_SEQ_OPEN : end_seq - 1;
    rmc_context_post(stream->streams->ctx, &receiver->undelivered_event);
}

/* The receiver no longer holds the sender up, or gets anything. */
static void stop_reading(rmc_receiver_state_t *receiver, rmc_session_status_t next, int status,
                         bool unwilling)
{
    rmc_send_stream_t *stream = receiver->stream;
    uint64_t log_end_seq = rmc_log_end(stream->log).seq;

    assert(receiver->status == RMC_SESSION_READING);
    if (!receiver->observer) {
        rmc_receiver_state_consumed_seq(receiver);
        uint64_t end_seq = rmc_min(log_end_seq, receiver->replaced_seq);
        record_undelivered(receiver, next == RMC_SESSION_EVICTED ? UINT64_MAX : end_seq, status,
                           unwilling);
        rmc_send_stream_uncount(stream, rmc_link_name(receiver->link),
                                receiver->progress.consumed_seq);
    }
    if (receiver->flow != NULL)
        rmc_flow_leave(receiver);
    receiver->status = next;
}

/* Takes the receiver out of its stream. If it was evicted, it has missed all before `rejoin_seq`.
 */
static void detach(rmc_receiver_state_t *receiver, uint64_t rejoin_seq)
{
    rmc_send_stream_t *stream = receiver->stream;

    if (receiver->open_range != NULL)
        receiver->open_range->end_seq = rmc_min(rejoin_seq, rmc_log_end(stream->log).seq);
    receiver->open_range = NULL;
    rmc_map_remove(&rmc_peer_streams(receiver->link)->receivers_by_stream, stream->id, receiver);
    rmc_list_remove(&receiver->in_stream);
    stream->receiver_state_count--;
    receiver->stream = NULL;
    receiver->status = RMC_SESSION_ENDED;
}

static void send_end(rmc_receiver_state_t *receiver, unsigned flags, rmc_mark_t at)
{
    rmc_link_queue_frame(receiver->link, &(rmc_frame_t){.kind = RMC_FRAME_END,
                                                        .flags = (uint8_t)flags,
                                                        .session = receiver->session,
                                                        .mark = at});
}

static void evict(rmc_receiver_state_t *receiver, int status)
{
    rmc_send_stream_t *stream = receiver->stream;

    rmc_context_stats(stream->streams->ctx)->evictions++;
    RMC_COUNT_BOTH(stream->channel, receiver->link, evictions, 1);
    stream->must_move |= receiver->rings.first != NULL;
    stop_reading(receiver, RMC_SESSION_EVICTED, status, true);
    send_end(receiver, RMC_FLAG_REJOIN, rmc_log_end(stream->log));
}

void rmc_receiver_state_evict(rmc_receiver_state_t *receiver)
{
    evict(receiver, RMC_ECANCELED);
}

void rmc_receiver_state_on_no_ring(rmc_receiver_state_t *receiver)
{
    if (receiver->status != RMC_SESSION_READING || receiver->subtree != NULL)
        return;
    evict(receiver, RMC_ENOMEM);
    rmc_send_stream_update(receiver->stream);
}

void rmc_receiver_state_end(rmc_receiver_state_t *receiver)
{
    if (receiver->status == RMC_SESSION_READING)
        stop_reading(receiver, RMC_SESSION_ENDED, RMC_ETIMEDOUT, false);
    send_end(receiver, 0, rmc_log_end(receiver->stream->log));
    detach(receiver, UINT64_MAX);
}

void rmc_receiver_state_dismiss(rmc_receiver_state_t *receiver, const rmc_frame_t *end)
{
    send_end(receiver, end->flags, end->mark);
    rmc_flow_leave(receiver);
    detach(receiver, UINT64_MAX);
    receiver->subtree = NULL;
}

static void on_release(rmc_receiver_state_t *receiver, const rmc_frame_t *release)
{
    uint64_t rejoin_seq = UINT64_MAX;

    if (receiver->status == RMC_SESSION_READING) {
        rmc_receiver_state_advance(receiver, &release->progress);
        stop_reading(receiver, RMC_SESSION_ENDED, RMC_EPEER, false);
    } else if ((release->flags & RMC_FLAG_REJOIN) &&
               rmc_peer_has_subscription(receiver->link, receiver->subscription)) {
        rejoin_seq = rmc_receiver_state_admit(
            receiver->stream, receiver->link, receiver->subscription,
            RMC_FLAG_READMITTED | (receiver->observer ? RMC_FLAG_OBSERVER : 0U));
    }
    detach(receiver, rejoin_seq);
}

static void on_departure(rmc_receiver_state_t *receiver, rmc_departure_t how)
{
    rmc_send_stream_t *stream = receiver->stream;
    /* A node that has lost its rank says goodbye before its program has let go of its channels. */
    bool may_be_reading =
        receiver->rings.first != NULL &&
        (rmc_departure_may_return(how) || (how == RMC_DEPARTURE_LEFT && receiver->cursor != NULL));

    if (may_be_reading)
        rmc_backing_span_abandon(&receiver->rings,
                                 receiver->cursor != NULL ? RMC_LATE_BY_MAPPING : RMC_LATE_BY_RDMA);
    if (stream == NULL)
        return;
    stream->must_move |= may_be_reading && stream->backing->late_reader != RMC_LATE_NOBODY;
    if (receiver->status == RMC_SESSION_READING)
        stop_reading(receiver, RMC_SESSION_ENDED, RMC_EPEER, how != RMC_DEPARTURE_LEFT);
    detach(receiver, UINT64_MAX);
}

void rmc_receiver_state_close(rmc_receiver_state_t *receiver, const rmc_frame_t *release,
                              rmc_departure_t how)
{
    rmc_send_stream_t *stream = receiver->stream;

    if (release == NULL)
        on_departure(receiver, how);
    else if (stream != NULL)
        on_release(receiver, release);
    destroy(receiver);
    if (stream != NULL && rmc_send_stream_is_direct(stream) && stream->receiver_state_count == 0) {
        stream->target_gone = true;
        rmc_send_stream_make_news(stream);
    }
}

void rmc_receiver_state_on_moved(rmc_receiver_state_t *receiver, uint64_t handle)
{
    const rmc_backing_t *backing = receiver->rings.first;

    while (backing != NULL && backing->ring.handle != handle)
        backing = rmc_backing_span_next(&receiver->rings, backing);
    if (backing != NULL)
        rmc_backing_span_release(&receiver->rings, backing);
}
