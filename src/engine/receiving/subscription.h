/* The channels that this node receives on. Every peer is told of each, and a channel is ready once
 * they have all confirmed, since by then each sender has fixed where this node's stream starts. */
#ifndef RMC_ENGINE_RECEIVING_SUBSCRIPTION_H
#define RMC_ENGINE_RECEIVING_SUBSCRIPTION_H

#include "channels/channel.h"
#include "engine/peers/peer.h"

typedef struct rmc_subscription {
    rmc_engine_t *engine;
    rmc_channel_t *channel;
    uint32_t id;
    uint32_t number;
    unsigned flags;
    uint32_t senders;          /* at the last snapshot */
    rmc_queued_event_t *ready; /* NULL once raised */
    uint64_t met;              /* in a large job: how many members had been, by then */
    rmc_list_t in_engine;
    rmc_list_t in_sync;
} rmc_subscription_t;

/* For a channel number that every node receives on. */
static inline uint32_t rmc_implied_subscription(uint32_t number)
{
    if (number == RMC_CHANNEL_LANE)
        return RMC_SUBSCRIPTION_LANE;
    return number == RMC_CHANNEL_RMA ? RMC_SUBSCRIPTION_COURIER : RMC_SUBSCRIPTION_DIRECT;
}

/* Sets `channel->subscription`. RMC_EVENT_READY follows, except on the direct channel. */
int rmc_subscription_open(rmc_engine_t *engine, rmc_channel_t *channel);
void rmc_subscription_close(rmc_subscription_t *subscription);

/* Writes its SUBSCRIBE. Returns false if it needs none. */
bool rmc_subscription_describe(const rmc_subscription_t *subscription, rmc_notice_t *notice);

/* Tells a new peer of them all. */
void rmc_subscriptions_greet(rmc_peer_t *peer);

/* Makes ready those that every peer has confirmed. */
void rmc_subscriptions_check(rmc_engine_t *engine);

void rmc_subscription_on_clash(rmc_peer_t *peer, uint32_t id);

/* Raises the event for a channel whose name or number means something else to `peer`. */
void rmc_raise_clash(rmc_engine_t *engine, const rmc_name_t *peer, rmc_channel_t *channel);

#endif
