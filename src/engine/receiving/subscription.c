#include "engine/receiving/subscription.h"
#include "engine/tree/audience.h"
#include "engine/tree/wave.h"

#include <stdlib.h>

bool rmc_subscription_describe(const rmc_subscription_t *subscription, rmc_notice_t *notice)
{
    *notice = (rmc_notice_t){
        .kind = RMC_NOTICE_SUBSCRIBE,
        .flags = (uint8_t)(subscription->flags | (subscription->ready ? 0U : RMC_NOTICE_OWED)),
        .subscription = subscription->id,
        .number = subscription->number,
    };
    memcpy(notice->name, subscription->channel->name, strlen(subscription->channel->name) + 1);
    return !rmc_subscription_is_implied(subscription->id);
}

/* The members of a large job that are on other hosts hear of it through the overlay. */
static bool is_told(const rmc_peer_t *peer)
{
    return peer->state == RMC_PEER_LINKED && (!peer->rostered || peer->port->transport->local);
}

static void tell_all(rmc_engine_t *engine, rmc_notice_t *notice)
{
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (is_told(peer))
            rmc_peer_tell(peer, notice);
    }
    if (engine->tree != NULL)
        rmc_audience_publish(engine->tree, NULL, notice);
}

static uint32_t free_id(rmc_engine_t *engine)
{
    while (rmc_subscription_is_implied(engine->next_subscription) ||
           rmc_map_get(&engine->subscriptions_by_id, engine->next_subscription) != NULL)
        engine->next_subscription++;
    return engine->next_subscription++;
}

int rmc_subscription_open(rmc_engine_t *engine, rmc_channel_t *channel)
{
    uint32_t number = channel->settings.number;
    bool direct = number >= RMC_CHANNEL_DIRECT && number <= RMC_CHANNEL_LANE;
    rmc_subscription_t *subscription = malloc(sizeof *subscription);
    if (subscription == NULL)
        return RMC_ENOMEM;

    *subscription = (rmc_subscription_t){
        .engine = engine,
        .channel = channel,
        .id = direct ? rmc_implied_subscription(number) : free_id(engine),
        .number = number,
        .flags = (channel->settings.observer ? RMC_NOTICE_OBSERVER : 0U) |
                 (channel->settings.replay ? RMC_NOTICE_REPLAY : 0U) |
                 (channel->settings.self_delivery ? RMC_NOTICE_SELF : 0U),
        .ready =
            rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_READY, .channel = channel}),
    };
    if (subscription->ready == NULL ||
        rmc_map_put(&engine->subscriptions_by_id, subscription->id, subscription) != 0) {
        rmc_queued_event_destroy(subscription->ready);
        free(subscription);
        return RMC_ENOMEM;
    }

    channel->subscription = subscription;
    rmc_list_append(&engine->subscriptions, &subscription->in_engine);
    rmc_notice_t notice;
    if (!rmc_subscription_describe(subscription, &notice))
        return 0;
    channel->unready++;
    rmc_list_append(&engine->unsynced, &subscription->in_sync);
    engine->recheck = true;
    tell_all(engine, &notice);
    return 0;
}

void rmc_subscription_close(rmc_subscription_t *subscription)
{
    rmc_engine_t *engine = subscription->engine;
    rmc_notice_t notice = {.kind = RMC_NOTICE_UNSUBSCRIBE, .subscription = subscription->id};

    if (!rmc_subscription_is_implied(subscription->id))
        tell_all(engine, &notice);
    rmc_map_remove(&engine->subscriptions_by_id, subscription->id, subscription);
    rmc_list_remove(&subscription->in_engine);
    rmc_list_remove(&subscription->in_sync);
    subscription->channel->subscription = NULL;
    rmc_queued_event_destroy(subscription->ready);
    free(subscription);
}

void rmc_subscriptions_greet(rmc_peer_t *peer)
{
    RMC_LIST_EACH (rmc_subscription_t, subscription, &peer->engine->subscriptions, in_engine) {
        rmc_notice_t notice;
        if (is_told(peer) && rmc_subscription_describe(subscription, &notice))
            rmc_peer_tell(peer, &notice);
    }
}

static bool all_confirmed(const rmc_engine_t *engine)
{
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (is_told(peer) && (!peer->observer || engine->observer) &&
            (peer->broken || rmc_serial_after(peer->sync_number, peer->link.confirmed)))
            return false;
    }
    return engine->tree == NULL || rmc_wave_is_back(engine->tree);
}

/* Subscriptions are confirmed in rounds, so that a program that keeps opening channels does not
 * keep the earlier ones waiting. */
void rmc_subscriptions_check(rmc_engine_t *engine)
{
    while (!engine->discovering) {
        if (!rmc_list_empty(&engine->syncing) && !all_confirmed(engine))
            return;
        RMC_LIST_EACH (rmc_subscription_t, subscription, &engine->syncing, in_sync) {
            rmc_list_remove(&subscription->in_sync);
            subscription->met = engine->tree != NULL ? engine->tree->met : 0;
            rmc_engine_post(engine, &subscription->ready);
        }
        if (rmc_list_empty(&engine->unsynced))
            return;
        rmc_list_splice(&engine->syncing, &engine->unsynced);
        RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine)
            peer->sync_number = peer->link.next_number;
        if (engine->tree != NULL)
            rmc_wave_start(engine->tree);
    }
}

void rmc_raise_clash(rmc_engine_t *engine, const rmc_name_t *peer, rmc_channel_t *channel)
{
    rmc_engine_raise(engine, &(rmc_event_t){
                                 .kind = RMC_EVENT_ERROR,
                                 .status = RMC_EEXIST,
                                 .channel = channel,
                                 .peer = *peer,
                                 .text = "it pairs this channel's name or number with another, so "
                                         "messages do not pass between the two",
                             });
}

void rmc_subscription_on_clash(rmc_peer_t *peer, uint32_t id)
{
    rmc_subscription_t *subscription = rmc_map_get(&peer->engine->subscriptions_by_id, id);
    if (subscription != NULL)
        rmc_raise_clash(peer->engine, &peer->name, subscription->channel);
}
