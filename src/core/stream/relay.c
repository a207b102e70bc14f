/* How a relay takes, changes and gives up its place in a stream's tree. */
#include "core/stream/internal.h"

#include <stdlib.h>

static uint64_t session_key(const rmc_job_member_t *sender, uint32_t stream, uint32_t subscription)
{
    uint64_t state = rmc_stream_key((uintptr_t)sender, stream) + subscription;
    return rmc_random(&state);
}

static uint64_t own_session_key(const rmc_relay_t *relay)
{
    return session_key(relay->sender, relay->in->source.number, relay->in->subscription);
}

static uint64_t own_stream_key(const rmc_relay_t *relay)
{
    return rmc_stream_key(rmc_name_id(&relay->in->source.sender), relay->in->source.number);
}

/* No later offer is for this relay. */
static void unlist(rmc_relay_t *relay)
{
    rmc_streams_t *streams = relay->in->streams;

    rmc_map_remove(&streams->relays_by_session, own_session_key(relay), relay);
    rmc_map_remove(&streams->relays_by_stream, own_stream_key(relay), relay);
    rmc_disarm(streams->ctx, &relay->timer);
}

/* The children are to expect the stream from another parent. */
static void drop_children(rmc_relay_t *relay)
{
    rmc_fanout_close(&relay->out, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
}

void rmc_relay_destroy(rmc_relay_t *relay)
{
    rmc_recv_stream_t *in = relay->in;

    drop_children(relay);
    assert(rmc_list_empty(&relay->out.receiver_states) && rmc_list_empty(&relay->out.flows));
    unlist(relay);
    rmc_list_remove(&relay->in_streams);
    rmc_member_unref(in->streams->membership, relay->sender);
    rmc_recv_stream_destroy(in);
    free(relay);
}

static void release(rmc_relay_t *relay, unsigned flags)
{
    rmc_recv_stream_t *in = relay->in;

    drop_children(relay);
    if (relay->status == RMC_RELAY_RELEASED || in->link == NULL)
        return;
    relay->status = RMC_RELAY_RELEASED;
    rmc_relay_update(relay);
    rmc_link_queue_frame(in->link, &(rmc_frame_t){.kind = RMC_FRAME_RELEASE,
                                                  .flags = (uint8_t)flags,
                                                  .session = in->session,
                                                  .progress = rmc_cursor_read(in->cursor)});
}

/* The relay gives its session up, and waits to be offered the stream by another parent. */
static void orphan(rmc_relay_t *relay)
{
    release(relay, RMC_FLAG_REPARENT);
    rmc_recv_stream_unbind(relay->in);
    rmc_rearm_in(relay->in->streams->ctx, &relay->timer, RMC_ORPHAN_QUERY_NS);
}

/* Nobody will offer the orphan its stream again. */
static void end_orphan(rmc_relay_t *relay)
{
    unlist(relay);
    if (relay->in->reader == RMC_READER_FINISHED)
        rmc_relay_destroy(relay);
    else
        rmc_recv_stream_cut_off(relay->in, true);
}

static void end_with(rmc_relay_t *relay, int status, uint64_t end_seq)
{
    if (status == RMC_ECLOSED)
        rmc_recv_stream_remember_end(relay->in, RMC_NEVER);
    orphan(relay);
    relay->in->end = (rmc_end_of_stream_t){true, true, status, end_seq};
    end_orphan(relay);
}

/* The relay has lingered long enough, or waited long enough for a departed sender's last bytes. Or
 * it has no session, and asks the sender. */
static void on_timer(rmc_timer_t *timer)
{
    rmc_relay_t *relay = RMC_OWNER(timer, rmc_relay_t, timer);
    rmc_streams_t *streams = relay->in->streams;

    if (relay->in->link != NULL && relay->in->reader == RMC_READER_FINISHED) {
        release(relay, 0);
    } else if (relay->in->link != NULL && !rmc_member_is_gone(relay->sender, NULL)) {
        return;
    } else if (relay->in->link != NULL &&
               rmc_now_ns(streams->ctx) < relay->in->bytes_ns + RMC_LAST_BYTES_NS) {
        rmc_arm_at(streams->ctx, timer, relay->in->bytes_ns + RMC_LAST_BYTES_NS);
    } else if (rmc_member_is_gone(relay->sender, NULL)) {
        orphan(relay);
        end_orphan(relay);
    } else {
        rmc_view_send(streams->membership, relay->sender,
                      &(rmc_frame_t){.kind = RMC_FRAME_ORPHAN_QUERY,
                                     .subscription = relay->in->subscription,
                                     .stream = relay->in->source.number});
        rmc_rearm_in(streams->ctx, timer, RMC_ORPHAN_QUERY_NS);
    }
}

static rmc_relay_t *create(rmc_streams_t *streams, rmc_job_member_t *sender,
                           const rmc_subscription_t *subscription, const rmc_frame_t *offer)
{
    rmc_name_t name = rmc_record_name(rmc_member_record(sender), streams->ctx);
    rmc_recv_stream_t *in = rmc_recv_stream_create(streams, subscription, &name, offer);
    if (in == NULL)
        return NULL;
    rmc_relay_t *relay = malloc(sizeof *relay);
    if (relay == NULL) {
        rmc_recv_stream_destroy(in);
        return NULL;
    }

    *relay = (rmc_relay_t){
        .in = in,
        .out = {.streams = streams,
                .channel = in->source.channel,
                .log = &relay->log,
                .relay = relay,
                .group = offer->group},
        .log = {.tail = offer->mark.position, .size = offer->log_size, .checkpoint = offer->mark},
        .sender = rmc_member_ref(sender),
        .ring_start = offer->mark.position,
        .timer.fire = on_timer,
    };
    rmc_list_init(&relay->out.receiver_states);
    rmc_list_init(&relay->out.flows);
    rmc_list_append(&streams->relays, &relay->in_streams);
    in->relay = relay;
    in->source.number = offer->origin_stream;
    in->source.owed = rmc_subscription_is_owed(subscription, sender, offer);
    if (rmc_map_put(&streams->relays_by_session, own_session_key(relay), relay) != 0 ||
        rmc_map_put(&streams->relays_by_stream, own_stream_key(relay), relay) != 0) {
        rmc_relay_destroy(relay);
        return NULL;
    }
    rmc_relay_check_overtaken(relay);
    rmc_recv_stream_make_news(in);
    return relay;
}

static int take_session(rmc_relay_t *relay, rmc_link_t *link, const rmc_frame_t *offer)
{
    rmc_streams_t *streams = relay->in->streams;

    int rc = rmc_recv_stream_bind(relay->in, link, offer);
    if (rc != 0)
        return rc;
    RMC_TRACE(streams->ctx, "channel \"%s\": the stream of %s now comes through %s",
              relay->out.channel->name, rmc_name_text(&relay->in->source.sender).text,
              rmc_name_text(rmc_link_name(link)).text);
    rmc_disarm(streams->ctx, &relay->timer);
    if (rmc_member_is_gone(relay->sender, NULL))
        rmc_arm_in(streams->ctx, &relay->timer, RMC_LAST_BYTES_NS);
    relay->out.id = streams->next_id++;
    relay->status = RMC_RELAY_SERVING;
    relay->edits = (rmc_edits_t){0};
    relay->acked = offer->progress;
    relay->acked.refused_seq = 0;
    relay->own_acked_seq = offer->progress.consumed_seq;
    rmc_relay_update(relay);
    rmc_relay_linger(relay, true);
    return 0;
}

int rmc_relay_on_offer(rmc_link_t *link, const rmc_frame_t *offer)
{
    rmc_streams_t *streams = rmc_peer_streams(link)->streams;
    rmc_job_member_t *sender;

    if (!rmc_offer_is_sound(link, offer) || (offer->flags & RMC_FLAG_MAPPED) ||
        rmc_subscription_is_implied(offer->subscription))
        return RMC_EPROTO;
    int rc = rmc_view_learn(streams->membership, &offer->member, &sender);
    if (rc != 0)
        return rc;

    rmc_relay_t *relay =
        rmc_map_get(&streams->relays_by_session,
                    session_key(sender, offer->origin_stream, offer->subscription));
    const rmc_subscription_t *subscription =
        rmc_subscriptions_find(streams->membership, offer->subscription);
    /* This node was pruned and has been admitted anew, further on. The bytes in between will never
     * come, so the old stream ends, and the next one reports the loss. */
    if (relay != NULL && offer->mark.position > relay->in->reassembly.received) {
        end_with(relay, RMC_EPEER, RMC_SEQ_OPEN);
        relay = NULL;
    }
    /* An offer from past the start is for a relay that has been here and ended. */
    bool lost_place = subscription != NULL && offer->progress.released > offer->mark.position;
    if (relay == NULL && (sender == NULL || subscription == NULL || lost_place ||
                          rmc_offer_is_for_closed(streams, offer))) {
        if (offer->kind == RMC_FRAME_RELAY)
            rmc_link_queue_frame(link, &(rmc_frame_t){.kind = RMC_FRAME_RELEASE,
                                                      .flags = lost_place ? RMC_FLAG_REJOIN : 0,
                                                      .session = offer->session});
        return 0;
    }
    if (relay == NULL && (relay = create(streams, sender, subscription, offer)) == NULL)
        return RMC_ENOMEM;
    if (offer->log_size != relay->log.size)
        return RMC_EPROTO;

    /* If the old parent still means to serve this node, it assigns it again. */
    orphan(relay);
    if (offer->kind == RMC_FRAME_RELAY)
        return take_session(relay, link, offer);
    end_with(relay, RMC_ECLOSED, offer->end_seq);
    return 0;
}

/* The relay of a stream that the link's peer itself sends. */
static rmc_relay_t *find_from(const rmc_link_t *sender, const rmc_frame_t *frame)
{
    return rmc_map_get(&rmc_peer_streams(sender)->streams->relays_by_session,
                       session_key(rmc_peer_member(sender), frame->stream, frame->subscription));
}

void rmc_relay_on_plain_offer(rmc_link_t *link, const rmc_frame_t *offer)
{
    rmc_relay_t *relay = find_from(link, offer);
    if (relay != NULL)
        end_with(relay, RMC_ECANCELED, RMC_SEQ_OPEN);
}

void rmc_relay_on_end_of_stream(rmc_link_t *link, const rmc_frame_t *frame)
{
    rmc_relay_t *relay = find_from(link, frame);
    if (relay != NULL && relay->in->link == NULL)
        end_with(relay, frame->end_seq != RMC_SEQ_OPEN ? RMC_ECLOSED : RMC_EPEER, frame->end_seq);
}

static rmc_relay_t *find_serving(const rmc_link_t *parent, uint32_t session)
{
    const rmc_recv_stream_t *in =
        rmc_map_get(&rmc_peer_streams(parent)->receiving_by_session, session);
    bool serving =
        in != NULL && in->relay != NULL && in->receiving && in->relay->status == RMC_RELAY_SERVING;
    return serving ? in->relay : NULL;
}

int rmc_relay_on_graft(rmc_link_t *link, const rmc_frame_t *graft)
{
    rmc_relay_t *relay = find_serving(link, graft->session);
    if (relay == NULL)
        return 0;

    /* Only a parent whose own place has been given away asks for bytes that are no longer here. */
    if (graft->progress.released < relay->ring_start) {
        orphan(relay);
        return 0;
    }
    int rc = rmc_fanout_graft(&relay->out, graft);
    if (rc != 0)
        return rc;
    relay->edits.grafts++;
    rmc_relay_linger(relay, true);
    rmc_ack_on_progress(relay->in);
    return 0;
}

/* This relay may have been bypassed and not know it yet. If it offered the stream again, it and the
 * new parent would take the child from each other without end. So only the sender does that. */
void rmc_relay_on_child_taken(rmc_relay_t *relay)
{
    if (relay->status == RMC_RELAY_SERVING && relay->in->link != NULL && relay->in->receiving &&
        !rmc_member_is_gone(relay->sender, NULL))
        orphan(relay);
}

void rmc_relay_on_trim(rmc_link_t *link, const rmc_frame_t *trim)
{
    rmc_relay_t *relay = find_serving(link, trim->session);
    if (relay == NULL)
        return;
    relay->trim_position = rmc_max(relay->trim_position, trim->position);
    rmc_fanout_trim(relay->out.fanout, trim->position);
    rmc_streams_plan_trim(relay->in->streams);
}

bool rmc_relay_on_end(rmc_relay_t *relay, const rmc_frame_t *end)
{
    if (!relay->in->receiving)
        return true;
    if (end->flags & RMC_FLAG_REPARENT) {
        orphan(relay);
        if (rmc_member_is_gone(relay->sender, NULL))
            end_orphan(relay);
        return true;
    }
    /* An END without a mark only confirms a RELEASE, and the stream goes on. */
    if (end->mark.position != 0)
        rmc_recv_stream_remember_end(relay->in, RMC_NEVER);
    rmc_fanout_close(&relay->out, end);
    unlist(relay);
    if (relay->in->reader != RMC_READER_FINISHED)
        return false;
    release(relay, 0);
    rmc_relay_destroy(relay);
    return true;
}

bool rmc_relay_on_departure(rmc_relay_t *relay)
{
    /* Only the view says whether the sender has gone, even if the sender was the parent. */
    return relay->in->receiving &&
           rmc_relay_on_end(relay, &(rmc_frame_t){.flags = RMC_FLAG_REPARENT});
}

void rmc_relay_give_up(rmc_relay_t *relay)
{
    release(relay, RMC_FLAG_REJOIN | RMC_FLAG_NO_RING);
    end_with(relay, RMC_ENOMEM, RMC_SEQ_OPEN);
}

void rmc_relays_on_gone(rmc_streams_t *streams, const rmc_job_member_t *member)
{
    /* A relay that has a parent hears from it after the last bytes, unless the parent has stopped.
     */
    RMC_LIST_EACH (rmc_relay_t, relay, &streams->relays, in_streams) {
        if (relay->sender != member || relay->in->end.known)
            continue;
        if (relay->in->link == NULL)
            end_orphan(relay);
        else
            rmc_arm_in(streams->ctx, &relay->timer, RMC_LAST_BYTES_NS);
    }
}

void rmc_streams_abandon_relays(rmc_streams_t *streams)
{
    RMC_LIST_EACH (rmc_relay_t, relay, &streams->relays, in_streams)
        release(relay, 0);
}

void rmc_streams_destroy_relays(rmc_streams_t *streams)
{
    RMC_LIST_EACH (rmc_relay_t, relay, &streams->relays, in_streams)
        rmc_relay_destroy(relay);
}
