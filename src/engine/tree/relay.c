/* How a relay takes, changes and gives up its place in a stream's tree. */
#include "engine/tree/relay.h"

#include "engine/program.h"
#include "engine/receiving/subscription.h"
#include "engine/tree/audience.h"
#include "engine/tree/dial.h"

#include <stdlib.h>

/* When a job ends, its receivers close at about the same time. A relay that waits this long for the
 * next of those below it saves them all from being planted again. */
#define LINGER_NS (250 * RMC_MS)

/* How often an orphan asks the sender whether to go on waiting. */
#define STRAY_NS (2 * RMC_SECOND)

static uint64_t lease_key(const rmc_entry_t *origin, uint32_t stream, uint32_t subscription)
{
    uint64_t state = rmc_stream_key((uintptr_t)origin, stream) + subscription;
    return rmc_random(&state);
}

rmc_relay_t *rmc_relay_find(const rmc_tree_t *tree, uint64_t origin, uint32_t stream)
{
    return rmc_map_get(&tree->relays_by_stream, rmc_stream_key(origin, stream));
}

/* No later offer is for this relay. */
static void unlist(rmc_relay_t *relay)
{
    rmc_tree_t *tree = relay->outbound.engine->tree;

    rmc_map_remove(&tree->relays_by_lease,
                   lease_key(relay->origin, relay->origin_stream, relay->subscription), relay);
    rmc_map_remove(&tree->relays_by_stream,
                   rmc_stream_key(rmc_card_id(&relay->origin->card), relay->origin_stream), relay);
    rmc_timer_cancel(&tree->engine->timers, &relay->timer);
}

static void hand_over(rmc_relay_t *relay)
{
    rmc_canopy_close(&relay->outbound, &(rmc_notice_t){.flags = RMC_NOTICE_HANDOVER});
}

void rmc_relay_destroy(rmc_relay_t *relay)
{
    hand_over(relay);
    unlist(relay);
    rmc_list_remove(&relay->in_tree);
    rmc_entry_release(relay->outbound.engine->tree, relay->origin);
    free(relay);
}

static void arm_anew(rmc_relay_t *relay, uint64_t delay_ns)
{
    rmc_engine_t *engine = relay->outbound.engine;

    rmc_timer_cancel(&engine->timers, &relay->timer);
    rmc_engine_arm(engine, &relay->timer, engine->now_ns + delay_ns);
}

static void release(rmc_relay_t *relay, unsigned flags)
{
    rmc_inbound_t *inbound = relay->inbound;

    hand_over(relay);
    if (relay->released || inbound->peer == NULL)
        return;
    relay->released = true;
    rmc_relay_review(relay);
    rmc_peer_tell(inbound->peer, &(rmc_notice_t){.kind = RMC_NOTICE_RELEASE,
                                                 .flags = (uint8_t)flags,
                                                 .lease = inbound->lease,
                                                 .progress = rmc_cursor_read(inbound->cursor)});
}

/* Nobody will offer it the stream again. */
static void end_orphan(rmc_relay_t *relay)
{
    unlist(relay);
    if (relay->finished)
        rmc_inbound_destroy(relay->inbound);
    else
        rmc_inbound_cut_off(relay->inbound, true);
}

static void orphan(rmc_relay_t *relay)
{
    release(relay, RMC_NOTICE_HANDOVER);
    rmc_inbound_unbind(relay->inbound);
    arm_anew(relay, STRAY_NS);
}

static void end_with(rmc_relay_t *relay, int status, uint64_t end_seq)
{
    if (status == RMC_ECLOSED)
        rmc_relay_note_closed(relay);
    orphan(relay);
    relay->inbound->ending = (rmc_end_of_stream_t){true, true, status, end_seq};
    end_orphan(relay);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_relay_t *relay = RMC_OWNER(timer, rmc_relay_t, timer);

    if (relay->inbound->peer != NULL) {
        release(relay, 0);
        return;
    }
    if (relay->origin->gone) {
        end_orphan(relay);
        return;
    }
    rmc_dial_post(relay->outbound.engine->tree, relay->origin,
                  &(rmc_notice_t){.kind = RMC_NOTICE_STRAY,
                                  .subscription = relay->subscription,
                                  .stream = relay->origin_stream});
    arm_anew(relay, STRAY_NS);
}

void rmc_relay_linger(rmc_relay_t *relay, bool anew)
{
    const rmc_inbound_t *inbound = relay->inbound;
    const rmc_canopy_t *canopy = relay->outbound.canopy;

    if (!relay->finished || relay->released || inbound->peer == NULL)
        return;
    if (canopy == NULL || canopy->listeners.count == 0 ||
        inbound->stream_reader.at.position < inbound->receiver.received)
        arm_anew(relay, 0);
    else if (anew)
        arm_anew(relay, LINGER_NS);
}

static int create(rmc_entry_t *origin, const rmc_subscription_t *subscription,
                  const rmc_notice_t *offer, rmc_relay_t **out)
{
    rmc_engine_t *engine = subscription->engine;
    rmc_tree_t *tree = engine->tree;
    rmc_name_t sender = rmc_card_name(&origin->card, engine);
    rmc_inbound_t *inbound = rmc_inbound_create(subscription, &sender, offer);
    rmc_relay_t *relay = inbound != NULL ? malloc(sizeof *relay) : NULL;

    if (relay != NULL) {
        *relay = (rmc_relay_t){
            .inbound = inbound,
            .origin = rmc_entry_hold(origin),
            .origin_stream = offer->origin_stream,
            .subscription = offer->subscription,
            .log = {.tail = offer->mark.position, .checkpoint = offer->mark},
            .outbound = {.engine = engine,
                         .channel = subscription->channel,
                         .log = &relay->log,
                         .relay = relay,
                         .group = offer->group},
            .held_from = offer->mark.position,
            .timer.fire = on_timer,
        };
        rmc_list_init(&relay->outbound.readers);
        rmc_list_init(&relay->outbound.flows);
        rmc_list_append(&tree->relays, &relay->in_tree);
        inbound->relay = relay;
        inbound->stream_reader.stream = offer->origin_stream;
        inbound->stream_reader.owed = rmc_audience_is_owed(subscription, origin, offer);
    }
    if (relay == NULL || !rmc_intake_make_ring(inbound) ||
        rmc_map_put(&tree->relays_by_lease,
                    lease_key(origin, offer->origin_stream, offer->subscription), relay) != 0 ||
        rmc_map_put(&tree->relays_by_stream,
                    rmc_stream_key(rmc_name_id(&sender), offer->origin_stream), relay) != 0) {
        if (inbound != NULL)
            rmc_inbound_destroy(inbound);
        return RMC_ENOMEM;
    }
    relay->log.ring = inbound->ring;
    relay->outbound.backing = inbound->backing;
    rmc_relay_check_overtaken(relay);
    rmc_inbound_make_news(inbound);
    *out = relay;
    return 0;
}

int rmc_relay_on_offer(rmc_peer_t *peer, const rmc_notice_t *offer)
{
    rmc_engine_t *engine = peer->engine;
    rmc_entry_t *origin;

    if (!rmc_inbound_is_sound(peer, offer) || (offer->flags & RMC_NOTICE_MAPPED) ||
        rmc_subscription_is_implied(offer->subscription))
        return RMC_EPROTO;
    int rc = rmc_roster_learn(engine->tree, &offer->card, NULL, &origin);
    if (rc != 0)
        return rc;

    rmc_relay_t *relay = rmc_map_get(&engine->tree->relays_by_lease,
                                     lease_key(origin, offer->origin_stream, offer->subscription));
    const rmc_subscription_t *subscription =
        rmc_map_get(&engine->subscriptions_by_id, offer->subscription);
    /* An offer from past the start is for a relay that has been here and ended. */
    bool lost_place = subscription != NULL && offer->progress.released > offer->mark.position;
    if (relay == NULL && (origin == NULL || subscription == NULL || lost_place ||
                          rmc_offer_is_for_closed(engine->tree, offer))) {
        if (offer->kind == RMC_NOTICE_RELAY)
            rmc_peer_tell(peer, &(rmc_notice_t){.kind = RMC_NOTICE_RELEASE,
                                                .flags = lost_place ? RMC_NOTICE_REJOIN : 0,
                                                .lease = offer->lease});
        return 0;
    }
    if (relay == NULL && (rc = create(origin, subscription, offer, &relay)) != 0)
        return rc;
    if (offer->log_size != relay->log.ring.size)
        return RMC_EPROTO;

    /* If the node that had it still means to, it plants this one again. */
    orphan(relay);
    if (offer->kind == RMC_NOTICE_MISSED) {
        end_with(relay, RMC_ECLOSED, offer->end_seq);
        return 0;
    }
    if ((rc = rmc_inbound_bind(relay->inbound, peer, offer)) != 0)
        return rc;
    rmc_timer_cancel(&engine->timers, &relay->timer);
    relay->outbound.stream = engine->next_stream++;
    relay->released = false;
    relay->edits = (rmc_edits_t){0};
    relay->told = offer->progress;
    relay->told.refused_seq = 0;
    relay->own_told_seq = offer->progress.consumed_seq;
    rmc_relay_review(relay);
    rmc_relay_linger(relay, true);
    return 0;
}

static rmc_relay_t *find_from(const rmc_peer_t *origin, const rmc_notice_t *notice)
{
    return rmc_map_get(&origin->engine->tree->relays_by_lease,
                       lease_key(origin->entry, notice->stream, notice->subscription));
}

void rmc_relay_on_plain_offer(rmc_peer_t *peer, const rmc_notice_t *offer)
{
    rmc_relay_t *relay = find_from(peer, offer);
    if (relay != NULL)
        end_with(relay, RMC_ECANCELED, RMC_SEQ_OPEN);
}

void rmc_relay_on_over(rmc_peer_t *peer, const rmc_notice_t *over)
{
    rmc_relay_t *relay = find_from(peer, over);
    if (relay != NULL && relay->inbound->peer == NULL)
        end_with(relay, over->end_seq != RMC_SEQ_OPEN ? RMC_ECLOSED : RMC_EPEER, over->end_seq);
}

static rmc_relay_t *find_serving(const rmc_peer_t *peer, uint32_t lease)
{
    const rmc_inbound_t *inbound = rmc_map_get(&peer->inbounds_by_lease, lease);
    bool serving = inbound != NULL && inbound->relay != NULL && inbound->receiving &&
                   !inbound->relay->released;
    return serving ? inbound->relay : NULL;
}

int rmc_relay_on_graft(rmc_peer_t *peer, const rmc_notice_t *graft)
{
    rmc_relay_t *relay = find_serving(peer, graft->lease);
    if (relay == NULL)
        return 0;

    /* Only a node whose own place has been given away asks for bytes that are no longer here. */
    uint64_t overwritten = rmc_excess(relay->inbound->receiver.highest, relay->log.ring.size);
    if (graft->progress.released < rmc_max(relay->held_from, overwritten)) {
        orphan(relay);
        return 0;
    }
    int rc = rmc_canopy_graft(&relay->outbound, graft);
    if (rc != 0)
        return rc;
    relay->edits.grafts++;
    rmc_relay_linger(relay, true);
    rmc_intake_on_progress(relay->inbound);
    return 0;
}

void rmc_relay_on_rest(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_relay_t *relay = find_serving(peer, notice->lease);
    if (relay == NULL)
        return;
    relay->rest_position = notice->position;
    rmc_canopy_rest(relay->outbound.canopy, notice->position);
    rmc_program_plan_sweep(peer->engine);
}

bool rmc_relay_on_end(rmc_relay_t *relay, const rmc_notice_t *end)
{
    if (!relay->inbound->receiving)
        return true;
    if (end->flags & RMC_NOTICE_HANDOVER) {
        orphan(relay);
        if (relay->origin->gone)
            end_orphan(relay);
        return true;
    }
    /* Without a mark it only confirms a RELEASE, and the stream goes on. */
    if (!(end->flags & RMC_NOTICE_BEREFT) && end->mark.position != 0)
        rmc_relay_note_closed(relay);
    rmc_canopy_close(&relay->outbound, end);
    unlist(relay);
    if (!relay->finished)
        return false;
    release(relay, 0);
    rmc_inbound_destroy(relay->inbound);
    return true;
}

bool rmc_relay_on_departure(rmc_relay_t *relay)
{
    if (!relay->inbound->receiving)
        return false;
    if (relay->inbound->peer->entry == relay->origin)
        return rmc_relay_on_end(relay, &(rmc_notice_t){.flags = RMC_NOTICE_BEREFT});
    return rmc_relay_on_end(relay, &(rmc_notice_t){.flags = RMC_NOTICE_HANDOVER});
}

bool rmc_relay_on_finished(rmc_relay_t *relay)
{
    if (relay->inbound->ending.known)
        return false;
    /* It stays until the node above has confirmed how far it came. */
    relay->finished = true;
    /* Any thread may free it from here on, so it must be off the program's lists. */
    rmc_stream_reader_fini(&relay->inbound->stream_reader);
    rmc_relay_review(relay);
    rmc_relay_linger(relay, true);
    return true;
}

void rmc_relays_on_gone(rmc_tree_t *tree, const rmc_entry_t *entry)
{
    /* The others hear from above, after the last bytes. */
    RMC_LIST_EACH (rmc_relay_t, relay, &tree->relays, in_tree) {
        if (relay->origin == entry && relay->inbound->peer == NULL && !relay->inbound->ending.known)
            end_orphan(relay);
    }
}

void rmc_relays_abandon(rmc_tree_t *tree)
{
    RMC_LIST_EACH (rmc_relay_t, relay, &tree->relays, in_tree)
        release(relay, 0);
}
