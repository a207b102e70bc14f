/* This node's own subscriptions, and when each is ready. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* The members of a tree that are on other hosts hear of subscriptions through the overlay. */
static bool is_told_directly(const rmc_link_t *link)
{
    return rmc_link_is_up(link) && (!rmc_peer_is_in_view(link) || rmc_link_is_local(link));
}

static void send_to_all(rmc_membership_t *membership, rmc_frame_t *frame)
{
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (is_told_directly(link))
            rmc_link_queue_frame(link, frame);
    }
    if (membership->tree != NULL)
        rmc_subscription_table_publish(membership->tree, frame);
}

static uint32_t free_id(rmc_membership_t *membership)
{
    uint32_t *next_id = &membership->subscriptions.next_id;

    while (rmc_subscription_is_implied(*next_id) ||
           rmc_subscriptions_find(membership, *next_id) != NULL)
        ++*next_id;
    return (*next_id)++;
}

int rmc_subscription_create(rmc_membership_t *membership, rmc_channel_t *channel, const char *name,
                            uint32_t number, unsigned flags, rmc_subscription_t **out)
{
    rmc_subscription_t *subscription = malloc(sizeof *subscription);
    if (subscription == NULL)
        return RMC_ENOMEM;

    *subscription = (rmc_subscription_t){
        .membership = membership,
        .channel = channel,
        .name = name,
        .id =
            rmc_channel_is_implied(number) ? rmc_implied_subscription(number) : free_id(membership),
        .number = number,
        .flags = flags,
        .ready =
            rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_READY, .channel = channel}),
    };
    if (subscription->ready == NULL ||
        rmc_map_put(&membership->subscriptions.by_id, subscription->id, subscription) != 0) {
        rmc_queued_event_destroy(subscription->ready);
        free(subscription);
        return RMC_ENOMEM;
    }

    *out = subscription;
    rmc_list_append(&membership->subscriptions.all, &subscription->in_membership);
    rmc_frame_t frame;
    if (!rmc_subscription_describe(subscription, &frame))
        return 0;
    rmc_list_append(&membership->subscriptions.next_round, &subscription->in_round);
    membership->recheck = true;
    send_to_all(membership, &frame);
    return 0;
}

void rmc_subscription_destroy(rmc_subscription_t *subscription)
{
    rmc_membership_t *membership = subscription->membership;

    if (!rmc_subscription_is_implied(subscription->id))
        send_to_all(membership, &(rmc_frame_t){.kind = RMC_FRAME_UNSUBSCRIBE,
                                               .subscription = subscription->id});
    rmc_map_remove(&membership->subscriptions.by_id, subscription->id, subscription);
    rmc_list_remove(&subscription->in_membership);
    rmc_list_remove(&subscription->in_round);
    rmc_queued_event_destroy(subscription->ready);
    free(subscription);
}

rmc_subscription_t *rmc_subscriptions_find(const rmc_membership_t *membership, uint32_t id)
{
    return rmc_map_get(&membership->subscriptions.by_id, id);
}

rmc_subscription_t *rmc_subscriptions_next(const rmc_membership_t *membership,
                                           const rmc_subscription_t *subscription)
{
    const rmc_list_t *all = &membership->subscriptions.all;
    return rmc_list_owner(all, subscription != NULL ? subscription->in_membership.next : all->next,
                          offsetof(rmc_subscription_t, in_membership));
}

rmc_channel_t *rmc_subscription_channel(const rmc_subscription_t *subscription)
{
    return subscription->channel;
}

uint32_t rmc_subscription_number(const rmc_subscription_t *subscription)
{
    return subscription->number;
}

bool rmc_subscription_predates(const rmc_subscription_t *subscription,
                               const rmc_job_member_t *member)
{
    return subscription->ready == NULL && member->serial >= subscription->joins_at_ready;
}

void rmc_subscriptions_send_all(rmc_peer_t *peer)
{
    RMC_LIST_EACH (rmc_subscription_t, subscription, &peer->membership->subscriptions.all,
                   in_membership) {
        rmc_frame_t frame;
        if (is_told_directly(peer->link) && rmc_subscription_describe(subscription, &frame))
            rmc_link_queue_frame(peer->link, &frame);
    }
}

static bool is_round_confirmed(const rmc_membership_t *membership)
{
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        bool counts = is_told_directly(link) &&
                      (!rmc_link_peer(link)->observer || rmc_context_is_observer(membership->ctx));
        if (counts &&
            (rmc_link_is_aborting(link, NULL) ||
             !rmc_frame_queue_has_confirmed(rmc_link_frames(link), rmc_peer_of(link)->sync_number)))
            return false;
    }
    return membership->tree == NULL || rmc_wave_is_back(membership->tree);
}

/* Subscriptions are confirmed in rounds, so that a program that keeps opening channels does not
 * keep the earlier ones waiting. */
void rmc_subscriptions_check(rmc_membership_t *membership)
{
    rmc_list_t *this_round = &membership->subscriptions.this_round;
    rmc_tree_t *tree = membership->tree;

    while (!membership->discovery.under_way) {
        if (!rmc_list_empty(this_round) && !is_round_confirmed(membership))
            return;
        RMC_LIST_EACH (rmc_subscription_t, subscription, this_round, in_round) {
            rmc_list_remove(&subscription->in_round);
            subscription->joins_at_ready = tree != NULL ? tree->view.joins : 0;
            rmc_context_post(membership->ctx, &subscription->ready);
        }
        if (rmc_list_empty(&membership->subscriptions.next_round))
            return;
        rmc_list_splice(this_round, &membership->subscriptions.next_round);
        RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN)
            rmc_peer_of(link)->sync_number = rmc_frame_queue_next_number(rmc_link_frames(link));
        if (tree != NULL)
            rmc_wave_start(tree);
    }
}
