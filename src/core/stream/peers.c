/* What the stream layer does about news from the layers below: control frames, and changes of
 * links and members. */
#include "core/stream/internal.h"

static rmc_receiver_state_t *find_receiver(const rmc_link_t *link, uint32_t session)
{
    return rmc_map_get(&rmc_peer_streams(link)->receivers_by_session, session);
}

static rmc_recv_stream_t *find_receiving(const rmc_link_t *link, uint32_t session)
{
    return rmc_map_get(&rmc_peer_streams(link)->receiving_by_session, session);
}

/* `release` is NULL if the peer has gone. */
static void close_session(rmc_receiver_state_t *receiver, const rmc_frame_t *release,
                          rmc_departure_t how)
{
    rmc_relay_t *relay = receiver->subtree != NULL ? receiver->stream->relay : NULL;

    if (receiver->subtree != NULL && release != NULL)
        rmc_subtree_on_release(receiver->subtree, release);
    else if (receiver->subtree != NULL)
        rmc_subtree_on_departure(receiver->subtree, how);

    rmc_send_stream_t *stream = receiver->stream;
    rmc_receiver_state_close(receiver, release, how);
    if (stream != NULL)
        rmc_send_stream_update(stream);
    if (relay != NULL && release != NULL && (release->flags & RMC_FLAG_REPARENT))
        rmc_relay_on_child_taken(relay);
}

static int on_tree_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    switch (frame->kind) {
    case RMC_FRAME_RELAY:
    case RMC_FRAME_MISSED:
        return rmc_relay_on_offer(link, frame);
    case RMC_FRAME_GRAFT:
        return rmc_relay_on_graft(link, frame);
    case RMC_FRAME_PRUNE:
        rmc_fanout_on_prune(link, frame);
        return 0;
    case RMC_FRAME_TRIM:
        rmc_relay_on_trim(link, frame);
        return 0;
    case RMC_FRAME_ORPHAN_QUERY:
        rmc_fanout_on_orphan_query(link, frame);
        return 0;
    case RMC_FRAME_END_OF_STREAM:
        rmc_relay_on_end_of_stream(link, frame);
        return 0;
    default:
        return RMC_EPROTO;
    }
}

int rmc_streams_on_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    rmc_receiver_state_t *receiver;
    rmc_recv_stream_t *stream;

    /* The peer has departed. One of the two nodes will rejoin, which ends the link. */
    if (rmc_peer_member(link) == NULL && !rmc_link_is_self(link))
        return 0;
    switch (frame->kind) {
    case RMC_FRAME_RELEASE:
        if ((receiver = find_receiver(link, frame->session)) != NULL)
            close_session(receiver, frame, RMC_DEPARTURE_LEFT);
        return 0;
    case RMC_FRAME_MOVED:
        if ((receiver = find_receiver(link, frame->session)) != NULL)
            rmc_receiver_state_on_moved(receiver, frame->handle);
        return 0;
    case RMC_FRAME_NO_RING:
        if ((receiver = find_receiver(link, frame->session)) != NULL)
            rmc_receiver_state_on_no_ring(receiver);
        return 0;
    case RMC_FRAME_OFFER:
        rmc_peer_keep_open(link);
        return rmc_recv_session_on_offer(link, frame);
    case RMC_FRAME_END:
        if ((stream = find_receiving(link, frame->session)) != NULL)
            rmc_recv_session_on_end(stream, frame);
        return 0;
    case RMC_FRAME_MOVE:
        stream = find_receiving(link, frame->session);
        return stream != NULL ? rmc_recv_session_on_move(stream, frame) : 0;
    case RMC_FRAME_CLASH:
        rmc_subscriptions_on_clash(link, frame);
        return 0;
    default:
        return rmc_link_is_self(link) ? RMC_EPROTO : on_tree_frame(link, frame);
    }
}

void rmc_streams_on_notify(rmc_adapter_t *adapter, const rmc_address_t *peer, rmc_side_t side,
                           uint32_t session)
{
    const rmc_link_t *link = rmc_links_by_address(adapter, peer);
    if (link == NULL)
        return;

    if (side == RMC_SIDE_SENDER) {
        const rmc_receiver_state_t *receiver = find_receiver(link, session);
        if (receiver != NULL && receiver->status == RMC_SESSION_READING)
            rmc_send_stream_update(receiver->stream);
    } else {
        rmc_recv_stream_t *stream = find_receiving(link, session);
        if (stream != NULL)
            rmc_recv_stream_make_news(stream);
    }
}

static void drop_bundles(rmc_peer_streams_t *peer)
{
    for (size_t i = 0; i < RMC_COUNT(peer->bundles); i++)
        rmc_bundle_drop(peer->bundles[i]);
}

void rmc_streams_on_link_change(rmc_link_t *link, rmc_link_change_t change)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(link);

    if (change == RMC_LINK_UNANSWERED &&
        rmc_link_unanswered_ns(link) >= RMC_BYPASS_AFTER_NS + rmc_link_allowance_ns(link)) {
        rmc_subtrees_on_silence(link);
    } else if (change == RMC_LINK_ANSWERED) {
        RMC_LIST_EACH (rmc_receiver_state_t, receiver, &peer->receivers, in_peer) {
            if (receiver->flow != NULL)
                rmc_flow_end_backoff(receiver);
        }
    } else if (change == RMC_LINK_DATA_LEAVING) {
        drop_bundles(peer);
        RMC_LIST_EACH (rmc_recv_stream_t, stream, &peer->receiving, in_peer)
            rmc_rebuild_leave_adapter(stream);
    } else if (change == RMC_LINK_DATA_MOVED) {
        RMC_LIST_EACH (rmc_recv_stream_t, stream, &peer->receiving, in_peer)
            rmc_rebuild_enter_adapter(stream);
        RMC_LIST_EACH (rmc_receiver_state_t, receiver, &peer->receivers, in_peer) {
            if (receiver->flow != NULL && rmc_flow_rejoin(receiver) != 0)
                rmc_link_reset(link, "no memory to move a stream to another transport");
        }
    }
}

static void init_peer(rmc_link_t *link)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(link);

    peer->streams = rmc_streams_of(rmc_link_links(link));
    peer->next_session = RMC_SERIAL_FIRST;
    rmc_list_init(&peer->receivers);
    rmc_list_init(&peer->receiving);
}

static void fini_peer(rmc_peer_streams_t *peer)
{
    assert(rmc_list_empty(&peer->receivers));
    RMC_LIST_EACH (rmc_recv_stream_t, stream, &peer->receiving, in_peer)
        rmc_recv_session_destroy(stream);
    rmc_map_fini(&peer->receiving_by_session, NULL);
    rmc_map_fini(&peer->receiving_by_stream, NULL);
    rmc_map_fini(&peer->receivers_by_session, NULL);
    rmc_map_fini(&peer->receivers_by_stream, NULL);
}

void rmc_streams_on_peer(rmc_link_t *link, rmc_peer_change_t change)
{
    switch (change) {
    case RMC_PEER_CREATED:
        init_peer(link);
        break;
    case RMC_PEER_USABLE:
        rmc_subtrees_on_usable(link);
        rmc_match_peer(link);
        break;
    case RMC_PEER_DESTROYED:
        fini_peer(rmc_peer_streams(link));
        break;
    }
}

void rmc_streams_on_peer_down(rmc_link_t *link, rmc_departure_t how)
{
    rmc_peer_streams_t *peer = rmc_peer_streams(link);

    drop_bundles(peer);
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &peer->receivers, in_peer)
        close_session(receiver, NULL, how);
    if (how != RMC_DEPARTURE_IDLE)
        rmc_subtrees_on_silence(link);
    RMC_LIST_EACH (rmc_recv_stream_t, stream, &peer->receiving, in_peer)
        rmc_recv_session_on_departure(stream, how);
}

bool rmc_streams_use_peer(const rmc_link_t *link, rmc_peer_use_t use)
{
    const rmc_peer_streams_t *peer = rmc_peer_streams(link);

    switch (use) {
    case RMC_USE_RECEIVING:
        return !rmc_list_empty(&peer->receiving);
    case RMC_USE_STREAMS:
        return !rmc_list_empty(&peer->receiving) || !rmc_list_empty(&peer->receivers);

    default:
        return false;
    }
}

void rmc_streams_on_left(rmc_links_t *links, rmc_job_member_t *member, const rmc_name_t *name)
{
    rmc_streams_t *streams = rmc_streams_of(links);

    if (member != NULL) {
        rmc_subtrees_on_gone(streams, member);
        if (!rmc_member_is_announced(member))
            rmc_recv_sessions_drop_waiting(links, member);
        rmc_relays_on_gone(streams, member);
    }
    rmc_match_on_left(streams, name);
}

void rmc_streams_on_own_change(rmc_links_t *links, rmc_own_change_t change)
{
    rmc_streams_t *streams = rmc_streams_of(links);

    if (change == RMC_OWN_LOST_RANK)
        rmc_streams_abandon_relays(streams);
    RMC_LIST_EACH (rmc_send_stream_t, stream, &streams->sending, in_streams) {
        if (change == RMC_OWN_JOINED) {
            rmc_send_stream_on_joined(stream);
        } else if (change == RMC_OWN_VIEW_CLEARED) {
            rmc_fanout_lose_all(stream);
        } else if (change == RMC_OWN_CAUGHT_UP &&
                   stream->sure_position != rmc_log_tail(stream->log)) {
            rmc_send_stream_note_sure(stream);
            rmc_send_stream_update(stream);
        }
    }
}
