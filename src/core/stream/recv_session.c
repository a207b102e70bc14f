/* How a receive stream's session begins and ends, and what its reader tells it meanwhile. */
#include "core/stream/internal.h"

int rmc_recv_session_on_offer(rmc_link_t *link, const rmc_frame_t *offer)
{
    rmc_streams_t *streams = rmc_peer_streams(link)->streams;
    const rmc_job_member_t *member = rmc_peer_member(link);

    if (!rmc_offer_is_sound(link, offer))
        return RMC_EPROTO;
    if (member != NULL)
        rmc_relay_on_plain_offer(link, offer);

    const rmc_subscription_t *subscription =
        rmc_subscriptions_find(streams->membership, offer->subscription);
    if (subscription == NULL) {
        rmc_link_queue_frame(link,
                             &(rmc_frame_t){.kind = RMC_FRAME_RELEASE, .session = offer->session});
        return 0;
    }

    rmc_recv_stream_t *stream =
        rmc_recv_stream_create(streams, subscription, rmc_link_name(link), offer);
    if (stream == NULL)
        return RMC_ENOMEM;
    if (member != NULL && !stream->direct)
        stream->source.owed = rmc_subscription_is_owed(subscription, member, offer);
    int rc = rmc_recv_stream_bind(stream, link, offer);
    if (rc != 0)
        rmc_recv_stream_destroy(stream);
    else
        rmc_recv_stream_make_news(stream);
    return rc;
}

void rmc_recv_session_on_end(rmc_recv_stream_t *stream, const rmc_frame_t *end)
{
    if (stream->relay != NULL && rmc_relay_on_end(stream->relay, end))
        return;

    stream->rejoin = end->flags & RMC_FLAG_REJOIN;
    if (stream->rejoin)
        rmc_recv_stream_remember_end(stream, rmc_now_ns(stream->streams->ctx) + RMC_REMATCH_NS / 2);
    stream->end_position = rmc_min(stream->end_position, end->mark.position);
    stream->end = (rmc_end_of_stream_t){
        .known = true,
        /* A relay that has yet to hear that it was replaced may offer the stream again. */
        .may_resume = stream->rejoin || stream->relay != NULL,
        .status = stream->rejoin || stream->end.known ? RMC_ECANCELED : RMC_ECLOSED,
        .end_seq = stream->rejoin ? RMC_SEQ_OPEN : end->mark.seq,
    };
    rmc_rebuild_stop(stream);
    rmc_recv_stream_make_news(stream);
}

void rmc_recv_session_on_departure(rmc_recv_stream_t *stream, rmc_departure_t how)
{
    /* Over a network even a death is only inferred, from refusals that may have been stale. */
    bool certain =
        how == RMC_DEPARTURE_LEFT || (how == RMC_DEPARTURE_DIED && rmc_link_is_local(stream->link));

    if (stream->relay == NULL || !rmc_relay_on_departure(stream->relay))
        rmc_recv_stream_cut_off(stream, !certain || stream->relay != NULL);
}

void rmc_recv_session_destroy(rmc_recv_stream_t *stream)
{
    if (stream->relay != NULL)
        rmc_relay_destroy(stream->relay);
    else
        rmc_recv_stream_destroy(stream);
}

rmc_recv_stream_t *rmc_recv_stream_take_news(rmc_stream_news_t *news)
{
    return RMC_LIST_POP(&news->receiving, rmc_recv_stream_t, in_news);
}

bool rmc_recv_stream_must_wait(const rmc_recv_stream_t *stream)
{
    const rmc_job_member_t *sender =
        stream->relay != NULL ? stream->relay->sender : rmc_peer_member(stream->link);

    return stream->reader == RMC_READER_UNATTACHED && sender != NULL &&
           !rmc_member_may_deliver(sender);
}

const rmc_stream_source_t *rmc_recv_stream_attach(rmc_recv_stream_t *stream)
{
    if (stream->reader != RMC_READER_UNATTACHED)
        return NULL;
    stream->reader = RMC_READER_ATTACHED;
    return &stream->source;
}

bool rmc_recv_stream_is_being_read(const rmc_recv_stream_t *stream)
{
    return stream->reader == RMC_READER_ATTACHED;
}

void rmc_recv_stream_on_progress(rmc_recv_stream_t *stream, const rmc_mark_t *boundary)
{
    rmc_relay_t *relay = stream->relay;

    assert(stream->reader == RMC_READER_ATTACHED);
    if (stream->mapped) {
        rmc_link_notify(stream->link, RMC_SIDE_SENDER, stream->session);
    } else if (relay != NULL) {
        /* This saves the relay parsing the records a second time. */
        if (boundary != NULL && boundary->position > relay->log.checkpoint.position)
            relay->log.checkpoint = *boundary;
        rmc_relay_update(relay);
    } else {
        /* An RDMA read that is under way counts on each byte staying where it is. */
        if (stream->receiving && stream->backing != NULL && rmc_list_empty(&stream->pulls))
            rmc_reassembly_rewind(&stream->reassembly, &stream->ring, stream->cursor->released);
        rmc_ack_on_progress(stream);
    }
}

static void release(rmc_recv_stream_t *stream)
{
    rmc_link_t *link = stream->link;
    bool rejoin = stream->rejoin && stream->source.channel->subscription != NULL;

    if (link != NULL)
        rmc_link_queue_frame(link, &(rmc_frame_t){.kind = RMC_FRAME_RELEASE,
                                                  .flags = rejoin ? RMC_FLAG_REJOIN : 0,
                                                  .session = stream->session,
                                                  .progress = rmc_cursor_read(stream->cursor)});
    rmc_recv_session_destroy(stream);
    if (link != NULL)
        rmc_peer_on_stream_ended(link);
}

static void retry_release(rmc_timer_t *timer)
{
    rmc_recv_stream_t *stream = RMC_OWNER(timer, rmc_recv_stream_t, ring_timer);

    if (!rmc_ring_shortage_delays_release(stream, retry_release))
        release(stream);
}

void rmc_recv_stream_finish(rmc_recv_stream_t *stream, uint64_t position)
{
    /* Any thread may free the stream from here on, so its reader must be off the program's lists.
     */
    if (stream->reader == RMC_READER_ATTACHED)
        stream->streams->reader_ops->fini(rmc_recv_stream_reader(stream));
    stream->reader = RMC_READER_FINISHED;
    stream->final_position = position;
    rmc_backing_unref(stream->read_backing);
    stream->read_backing = NULL;
    if (rmc_ring_shortage_delays_release(stream, retry_release))
        return;
    if (stream->relay == NULL || stream->end.known) {
        release(stream);
        return;
    }
    /* A relay stays until its parent has confirmed how far it came. */
    rmc_relay_update(stream->relay);
    rmc_relay_linger(stream->relay, true);
}

rmc_recv_stream_t *rmc_recv_streams_next(const rmc_streams_t *streams,
                                         const rmc_recv_stream_t *stream)
{
    const rmc_link_t *link = stream != NULL ? stream->link : NULL;
    rmc_recv_stream_t *next =
        stream != NULL ? rmc_list_owner(&rmc_peer_streams(link)->receiving, stream->in_peer.next,
                                        offsetof(rmc_recv_stream_t, in_peer))
                       : NULL;

    while (next == NULL && (link = rmc_links_next(streams->links, RMC_LINKS_OPEN, link)) != NULL)
        next = RMC_LIST_FIRST(&rmc_peer_streams(link)->receiving, rmc_recv_stream_t, in_peer);
    return next;
}

rmc_trim_result_t rmc_recv_stream_trim(rmc_recv_stream_t *stream, const uint64_t *at,
                                       bool in_message)
{
    uint64_t position = at != NULL ? *at : stream->final_position;
    bool idle = position == stream->trimmed_position;
    rmc_relay_t *relay = stream->relay;

    stream->trimmed_position = position;
    rmc_recv_ring_shrink(stream);
    if (!idle || in_message)
        return RMC_TRIM_BUSY;
    /* A relay may be asked for old bytes until the sender says that nobody needs them. That TRIM
     * frame starts the trimming again. */
    if (relay != NULL && relay->trim_position < position)
        return RMC_TRIM_DONE;
    if (relay != NULL && !rmc_fanout_trim(relay->out.fanout, relay->trim_position))
        return RMC_TRIM_LATER;
    if (stream->backing != NULL)
        rmc_recv_ring_drop(stream);
    return stream->backing != NULL ? RMC_TRIM_LATER : RMC_TRIM_DONE;
}

static void end_wait(rmc_recv_stream_t *stream, bool joined)
{
    if (stream->reader != RMC_READER_UNATTACHED)
        return;
    /* The streams of one rank's holders must reach the program in the order of their joins. */
    rmc_list_remove(&stream->in_news);
    if (joined)
        rmc_recv_stream_make_news(stream);
    else
        rmc_recv_stream_finish(stream, stream->final_position);
}

static void end_waits_on(rmc_links_t *links, rmc_link_set_t set, const rmc_job_member_t *member,
                         bool joined)
{
    RMC_LINKS_EACH (link, links, set) {
        rmc_list_t *receiving = &rmc_peer_streams(link)->receiving;
        rmc_recv_stream_t *next = rmc_peer_member(link) == member
                                      ? RMC_LIST_FIRST(receiving, rmc_recv_stream_t, in_peer)
                                      : NULL;
        /* A closed link, and with it the list, is freed with its last stream. */
        for (rmc_recv_stream_t *stream; (stream = next) != NULL;) {
            next = RMC_LIST_NEXT(receiving, stream, rmc_recv_stream_t, in_peer);
            if (stream->relay == NULL)
                end_wait(stream, joined);
        }
    }
}

/* Oldest first: a session of its own comes after a relayed one, and an open link after a closed
 * one. */
static void end_waits(rmc_links_t *links, const rmc_job_member_t *member, bool joined)
{
    RMC_LIST_EACH (rmc_relay_t, relay, &rmc_streams_of(links)->relays, in_streams) {
        if (relay->sender == member)
            end_wait(relay->in, joined);
    }
    end_waits_on(links, RMC_LINKS_CLOSED, member, joined);
    end_waits_on(links, RMC_LINKS_OPEN, member, joined);
}

void rmc_streams_on_joined(rmc_links_t *links, const rmc_job_member_t *member)
{
    end_waits(links, member, true);
}

void rmc_recv_sessions_drop_waiting(rmc_links_t *links, const rmc_job_member_t *member)
{
    end_waits(links, member, false);
}
