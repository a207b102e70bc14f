/* The subscriptions that a peer tells of over its own link: in a mesh, and on one host. */
#include "core/base/names.h"
#include "core/membership/internal.h"

#include <stdlib.h>

/* No node may open more channels than this. */
#define SUBSCRIPTIONS_MAX 16384U

static void destroy(rmc_peer_t *peer, rmc_remote_subscription_t *subscription)
{
    rmc_map_remove(&peer->subscriptions, subscription->id, subscription);
    rmc_map_remove(&peer->subscriptions_by_name, rmc_hash_text(subscription->name), subscription);
    rmc_map_remove(&peer->subscriptions_by_number, subscription->number, subscription);
    free(subscription);
}

int rmc_peer_on_subscribe(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    if (!rmc_name_is_valid(frame->name) || peer->subscriptions.count >= SUBSCRIPTIONS_MAX ||
        rmc_peer_has_subscription(peer->link, frame->subscription))
        return RMC_EPROTO;

    size_t size = strlen(frame->name) + 1;
    rmc_remote_subscription_t *subscription = malloc(sizeof *subscription + size);
    if (subscription == NULL)
        return RMC_ENOMEM;
    *subscription = (rmc_remote_subscription_t){
        .link = peer->link,
        .id = frame->subscription,
        .number = frame->number,
        .flags = frame->flags,
        .name = memcpy(subscription + 1, frame->name, size),
    };
    if (rmc_map_put(&peer->subscriptions, subscription->id, subscription) != 0 ||
        rmc_map_put(&peer->subscriptions_by_name, rmc_hash_text(frame->name), subscription) != 0 ||
        (subscription->number != RMC_CHANNEL_UNNUMBERED &&
         rmc_map_put(&peer->subscriptions_by_number, subscription->number, subscription) != 0)) {
        destroy(peer, subscription);
        return RMC_ENOMEM;
    }
    peer->membership->ops->on_subscribed(peer->membership->links, subscription);
    return 0;
}

void rmc_peer_on_unsubscribe(rmc_peer_t *peer, uint32_t id)
{
    rmc_remote_subscription_t *subscription = rmc_map_get(&peer->subscriptions, id);
    if (subscription != NULL)
        destroy(peer, subscription);
}

void rmc_peer_forget_subscriptions(rmc_peer_t *peer)
{
    rmc_map_fini(&peer->subscriptions_by_name, NULL);
    rmc_map_fini(&peer->subscriptions_by_number, NULL);
    rmc_map_fini(&peer->subscriptions, free);
}

const rmc_remote_subscription_t *rmc_peer_subscription_named(const rmc_link_t *link,
                                                             const char *name)
{
    return rmc_map_get(&rmc_peer_of(link)->subscriptions_by_name, rmc_hash_text(name));
}

const rmc_remote_subscription_t *rmc_peer_subscription_numbered(const rmc_link_t *link,
                                                                uint32_t number)
{
    return rmc_map_get(&rmc_peer_of(link)->subscriptions_by_number, number);
}

bool rmc_peer_has_subscription(const rmc_link_t *link, uint32_t id)
{
    const rmc_peer_t *peer = rmc_peer_of(link);

    return rmc_subscription_is_implied(id) || rmc_map_get(&peer->subscriptions, id) != NULL ||
           (!rmc_link_is_local(link) && rmc_member_has_subscription(peer->member, id));
}
