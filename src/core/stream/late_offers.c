/* Offers that come too late. Each takes its own path down a tree, so one may overtake another. */
#include "core/stream/internal.h"

static uint64_t closed_key(uint64_t sender, uint32_t stream, uint32_t subscription)
{
    return rmc_stream_key(sender, stream) + subscription;
}

void rmc_recv_stream_remember_end(const rmc_recv_stream_t *stream, uint64_t until_ns)
{
    rmc_streams_t *streams = stream->streams;
    size_t oldest = streams->closed_count++ % RMC_ENDED_STREAMS_KEPT;

    streams->closed[oldest].key = closed_key(rmc_name_id(&stream->source.sender),
                                             stream->source.number, stream->subscription);
    streams->closed[oldest].until_ns = until_ns;
}

bool rmc_offer_is_for_closed(const rmc_streams_t *streams, const rmc_frame_t *offer)
{
    uint64_t key =
        closed_key(rmc_record_id(&offer->member), offer->origin_stream, offer->subscription);

    for (size_t i = 0; i < RMC_ENDED_STREAMS_KEPT; i++) {
        if (streams->closed[i].key == key && rmc_now_ns(streams->ctx) < streams->closed[i].until_ns)
            return true;
    }
    return false;
}

/* Whether `other`, a stream from `sender`, comes after the relay's on the same channel. */
static bool succeeds(const rmc_recv_stream_t *other, const rmc_job_member_t *sender,
                     const rmc_relay_t *relay)
{
    const rmc_stream_source_t *own = &relay->in->source;

    if (other == relay->in || other->end.known || other->source.channel != own->channel)
        return false;
    if (sender == relay->sender)
        return !rmc_serial_after(own->number, other->source.number);
    return own->sender.rank != RMC_RANK_NONE &&
           rmc_member_record(sender)->rank == own->sender.rank && rmc_member_has_joined(sender) &&
           rmc_member_serial(sender) > rmc_member_serial(relay->sender) &&
           !rmc_member_is_gone(sender, NULL);
}

/* An offer may arrive after that of the sender's next stream, of the next node with its rank, or of
 * the plain session that replaced it. */
static const rmc_recv_stream_t *find_successor(const rmc_relay_t *relay)
{
    const rmc_streams_t *streams = relay->in->streams;
    const rmc_name_t *sender = &relay->in->source.sender;
    const rmc_job_member_t *holder =
        rmc_view_find(streams->membership,
                      sender->rank != RMC_RANK_NONE ? &(rmc_name_t){.rank = sender->rank} : sender);
    const rmc_link_t *link =
        rmc_links_by_id(streams->links, holder != NULL ? rmc_record_id(rmc_member_record(holder))
                                                       : rmc_name_id(sender));

    RMC_LIST_EACH (rmc_relay_t, other, &streams->relays, in_streams) {
        if (succeeds(other->in, other->sender, relay))
            return other->in;
    }
    if (link == NULL || rmc_peer_member(link) == NULL)
        return NULL;
    RMC_LIST_EACH (rmc_recv_stream_t, other, &rmc_peer_streams(link)->receiving, in_peer) {
        if (other->relay == NULL && succeeds(other, rmc_peer_member(link), relay))
            return other;
    }
    return NULL;
}

/* Its messages could only come out of order, so such a relay serves those below it alone. */
void rmc_relay_check_overtaken(rmc_relay_t *relay)
{
    const rmc_recv_stream_t *successor = find_successor(relay);
    rmc_stream_source_t *source = &relay->in->source;

    if (successor == NULL)
        return;
    bool same_sender = rmc_name_id(&successor->source.sender) == rmc_name_id(&source->sender);
    if (same_sender && successor->source.number == source->number) {
        /* The session that replaced this one reports whatever is lost. */
        relay->in->reader = RMC_READER_FINISHED;
        return;
    }
    source->overtaken = true;
    if (same_sender)
        rmc_recv_stream_remember_end(relay->in, RMC_NEVER);
}
