/* A fan-out as a whole: closing it, evicting from it, and what its receivers send up. */
#include "core/stream/internal.h"

#include <stdlib.h>

void rmc_fanout_evict_receiver(rmc_fanout_t *fanout, rmc_fanout_receiver_t *receiver)
{
    rmc_send_stream_t *stream = fanout->stream;

    /* The receiver may be a relay that has stopped, so its subtree is assigned anew. */
    if (receiver->subtree != NULL)
        rmc_subtree_dissolve(receiver->subtree, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
    receiver->open_range = rmc_fanout_settle(stream, receiver, RMC_ECANCELED, true);
    if (receiver->open_range != NULL)
        receiver->open_range->end_seq = UINT64_MAX;
    receiver->flags |= RMC_FLAG_OBSERVER;
    receiver->evicted = receiver->plain = true;
    receiver->known.consumed_seq = rmc_log_end(stream->log).seq;
    rmc_fanout_plan(fanout);
}

bool rmc_fanout_evict(rmc_send_stream_t *stream, const rmc_name_t *pattern)
{
    rmc_fanout_t *fanout = stream->fanout;
    bool found = false;

    for (uint32_t i = 0; fanout != NULL && i < fanout->receivers.capacity; i++) {
        rmc_fanout_receiver_t *receiver = fanout->receivers.entries[i].value;
        if (receiver == NULL || (receiver->flags & RMC_FLAG_OBSERVER))
            continue;
        rmc_name_t name = rmc_record_name(&receiver->member, stream->streams->ctx);
        if (rmc_name_matches(pattern, &name)) {
            rmc_fanout_evict_receiver(fanout, receiver);
            found = true;
        }
    }
    return found;
}

void rmc_fanout_on_prune(rmc_link_t *link, const rmc_frame_t *prune)
{
    rmc_receiver_state_t *child =
        rmc_map_get(&rmc_peer_streams(link)->receivers_by_session, prune->session);
    if (child == NULL || child->subtree == NULL)
        return;

    rmc_subtree_t *subtree = child->subtree;
    rmc_send_stream_t *stream = child->stream;
    rmc_fanout_receiver_t *receiver =
        rmc_fanout_find(subtree->fanout, &prune->member.incarnation, prune->subscription);

    subtree->edits.prunes++;
    if (receiver == NULL || receiver->subtree != subtree)
        return;
    if (!(prune->flags & RMC_FLAG_REFUSED)) {
        if (receiver != rmc_subtree_child(subtree))
            rmc_fanout_prune(subtree->fanout, receiver, &prune->progress, prune->flags);
    } else if (stream->relay != NULL) {
        rmc_relay_prune(stream->relay, &receiver->member, receiver->subscription, &prune->progress,
                        prune->flags);
    } else {
        rmc_name_t name = rmc_record_name(&receiver->member, stream->streams->ctx);
        uint64_t end_seq = rmc_min(prune->progress.refused_seq, rmc_log_end(stream->log).seq);
        rmc_send_stream_undelivered(stream, &name, prune->progress.consumed_seq, end_seq,
                                    RMC_EMSGSIZE);
    }
    rmc_send_stream_update(stream);
}

/* An orphan that is still among the stream's receivers will be assigned again, and gets no answer.
 */
void rmc_fanout_on_orphan_query(rmc_link_t *link, const rmc_frame_t *query)
{
    const rmc_streams_t *streams = rmc_peer_streams(link)->streams;
    rmc_frame_t answer = *query;

    RMC_LIST_EACH (rmc_send_stream_t, stream, &streams->sending, in_streams) {
        if (stream->id == query->stream &&
            rmc_fanout_find(stream->fanout, &rmc_link_name(link)->incarnation, query->subscription))
            return;
    }
    answer.kind = RMC_FRAME_END_OF_STREAM;
    answer.end_seq = RMC_SEQ_OPEN;
    for (size_t i = 0; i < rmc_min(streams->ended_count, RMC_ENDED_STREAMS_KEPT); i++) {
        if (streams->ended[i].id == query->stream)
            answer.end_seq = streams->ended[i].end_seq;
    }
    rmc_link_queue_frame(link, &answer);
}

/* An END passes down the subtrees, but the last relay may die with it. A receiver that has had a
 * session then asks the sender; one that may never have had an offer gets a MISSED frame now. */
static void send_missed_frames(const rmc_fanout_t *fanout, uint64_t end_seq)
{
    const rmc_send_stream_t *stream = fanout->stream;

    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &fanout->unassigned, in_list)
        rmc_fanout_send_missed(stream, receiver, end_seq);
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout) {
        RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &subtree->receivers, in_list) {
            bool never_heard_from =
                stream->relay == NULL && receiver != rmc_subtree_child(subtree) &&
                receiver->known.released == receiver->start.position &&
                rmc_subtree_progress(subtree)->released <= receiver->start.position &&
                receiver->known.consumed_seq < end_seq;
            if (subtree->session == NULL || never_heard_from)
                rmc_fanout_send_missed(stream, receiver, end_seq);
        }
    }
}

static void destroy(rmc_send_stream_t *stream, const rmc_frame_t *end, int status, bool unwilling)
{
    rmc_fanout_t *fanout = stream->fanout;
    if (fanout == NULL)
        return;

    if (!(end->flags & RMC_FLAG_REPARENT))
        send_missed_frames(fanout, end->mark.seq);
    RMC_LIST_EACH (rmc_subtree_t, subtree, &fanout->subtrees, in_fanout)
        rmc_subtree_dissolve(subtree, end);
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &fanout->unassigned, in_list) {
        if (stream->relay == NULL)
            rmc_fanout_settle(stream, receiver, status, unwilling);
        rmc_fanout_forget(fanout, receiver);
    }
    assert(fanout->receivers.count == 0);
    rmc_list_remove(&fanout->in_streams);
    rmc_disarm(stream->streams->ctx, &fanout->check_timer);
    rmc_map_fini(&fanout->receivers, NULL);
    rmc_map_fini(&fanout->subtrees_by_host, NULL);
    free(fanout);
    stream->fanout = NULL;
}

void rmc_fanout_close(rmc_send_stream_t *stream, const rmc_frame_t *end)
{
    rmc_streams_t *streams = stream->streams;

    if (stream->fanout != NULL && stream->relay == NULL) {
        size_t oldest = streams->ended_count++ % RMC_ENDED_STREAMS_KEPT;
        streams->ended[oldest].id = stream->id;
        streams->ended[oldest].end_seq = end->mark.seq;
    }
    destroy(stream, end, RMC_ETIMEDOUT, false);
}

void rmc_fanout_lose_all(rmc_send_stream_t *stream)
{
    destroy(stream, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT}, RMC_EPEER, true);
    rmc_send_stream_update(stream);
}
