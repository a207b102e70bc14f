/* This node's own subscriptions, and when each is ready. */
#include "core/membership/internal.h"

#include <stdlib.h>

static uint32_t free_id(rmc_membership_t *membership)
{
    uint32_t *next_id = &membership->subscriptions.next_id;

    while (rmc_subscription_is_implied(*next_id) ||
           rmc_subscriptions_find(membership, *next_id) != NULL)
        ++*next_id;
    return (*next_id)++;
}

static void request(const rmc_subscription_t *subscription)
{
    rmc_membership_t *membership = subscription->membership;
    rmc_frame_t frame = rmc_subscription_frame(&rmc_own_name(membership->ctx)->incarnation,
                                               &subscription->described);

    rmc_ask_root(membership, &frame);
}

static void request_end(rmc_membership_t *membership, uint32_t id)
{
    rmc_ask_root(membership,
                 &(rmc_frame_t){.kind = RMC_FRAME_UNSUBSCRIBE,
                                .member.incarnation = rmc_own_name(membership->ctx)->incarnation,
                                .subscription = id});
}

/* Returns whether a request is worth sending by itself. If not, it goes with all the others. */
static bool plan_retry(rmc_membership_t *membership)
{
    bool goes_alone = membership->requests.due_ns > rmc_now_ns(membership->ctx);

    rmc_requests_plan(membership, rmc_span_ns(membership, RMC_SPAN_RETRY));
    return goes_alone;
}

int rmc_subscription_create(rmc_membership_t *membership, rmc_channel_t *channel, const char *name,
                            uint32_t number, unsigned flags, rmc_subscription_t **out)
{
    bool implied = rmc_channel_is_implied(number);
    uint32_t id = implied ? rmc_implied_subscription(number) : free_id(membership);
    rmc_subscription_t *subscription = malloc(sizeof *subscription);
    if (subscription == NULL)
        return RMC_ENOMEM;

    *subscription = (rmc_subscription_t){
        .membership = membership,
        .channel = channel,
        .described = {.id = id, .number = number, .flags = flags, .name = name},
        .ready =
            rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_READY, .channel = channel}),
    };
    if (subscription->ready == NULL ||
        rmc_map_put(&membership->subscriptions.by_id, id, subscription) != 0) {
        rmc_queued_event_destroy(subscription->ready);
        free(subscription);
        return RMC_ENOMEM;
    }

    *out = subscription;
    rmc_list_append(&membership->subscriptions.all, &subscription->in_membership);
    if (implied)
        return 0;
    if (flags & RMC_FLAG_NOTE)
        subscription->described.note = &subscription->note;
    if (plan_retry(membership) && !(flags & RMC_FLAG_NOTE))
        request(subscription);
    membership->ops->on_subscribed(membership->links, &subscription->described);
    return 0;
}

void rmc_subscription_set_note(rmc_subscription_t *subscription, const uint8_t *bytes)
{
    assert(subscription->described.note != NULL);
    subscription->note.version++;
    memcpy(subscription->note.bytes, bytes, RMC_NOTE_SIZE);
    if (plan_retry(subscription->membership))
        request(subscription);
}

void rmc_subscription_destroy(rmc_subscription_t *subscription)
{
    rmc_membership_t *membership = subscription->membership;
    uint32_t id = subscription->described.id;

    if (!rmc_subscription_is_implied(id) && plan_retry(membership))
        request_end(membership, id);
    rmc_map_remove(&membership->subscriptions.by_id, id, subscription);
    rmc_list_remove(&subscription->in_membership);
    rmc_list_remove(&subscription->in_waiting);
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

rmc_remote_subscription_t rmc_subscription_describe(const rmc_subscription_t *subscription)
{
    return subscription->described;
}

bool rmc_subscription_is_listed(const rmc_subscription_t *subscription)
{
    return rmc_member_has_subscription(subscription->membership->view.self,
                                       subscription->described.id);
}

bool rmc_subscription_is_ready(const rmc_subscription_t *subscription)
{
    return subscription->ready == NULL;
}

bool rmc_subscription_is_owed(const rmc_subscription_t *subscription,
                              const rmc_job_member_t *sender, const rmc_frame_t *offer)
{
    return subscription->ready == NULL &&
           ((offer->flags & RMC_FLAG_OVERRUN) ||
            (offer->term != 0 ? offer->term != subscription->term : subscription->was_minority) ||
            rmc_member_serial(sender) > subscription->serial_at_ready);
}

bool rmc_peer_has_subscription(const rmc_link_t *link, uint32_t id)
{
    const rmc_peer_t *peer = rmc_peer_of(link);

    return rmc_subscription_is_implied(id) ||
           (rmc_link_is_self(link) ? rmc_subscriptions_find(peer->membership, id) != NULL
                                   : rmc_member_has_subscription(peer->member, id));
}

bool rmc_subscriptions_request(rmc_membership_t *membership)
{
    const rmc_job_member_t *self = membership->view.self;
    rmc_remote_subscription_t listed;
    bool any = false;

    for (uint32_t i = 0; self != NULL && rmc_member_subscription_at(self, i, &listed); i++) {
        if (rmc_subscriptions_find(membership, listed.id) == NULL) {
            request_end(membership, listed.id);
            any = true;
        }
    }
    RMC_LIST_EACH (rmc_subscription_t, subscription, &membership->subscriptions.all,
                   in_membership) {
        uint32_t id = subscription->described.id;
        rmc_frame_t noted = {.subscription = id, .note = subscription->note};
        if (!rmc_subscription_is_implied(id) && (!rmc_member_has_subscription(self, id) ||
                                                 rmc_subscription_table_lacks_note(self, &noted))) {
            request(subscription);
            any = true;
        }
    }
    return any;
}

void rmc_subscriptions_on_view(rmc_membership_t *membership, uint32_t id, bool listed)
{
    rmc_subscription_t *subscription = rmc_subscriptions_find(membership, id);

    if ((subscription != NULL) != listed)
        rmc_requests_plan(membership, rmc_span_ns(membership, RMC_SPAN_POLL));
    if (subscription == NULL || subscription->ready == NULL)
        return;
    subscription->listed = membership->view.number;
    subscription->term = membership->view.term;
    subscription->listed_ns = rmc_now_ns(membership->ctx);
    rmc_list_remove(&subscription->in_waiting);
    if (listed)
        rmc_list_append(&membership->subscriptions.waiting, &subscription->in_waiting);
}

void rmc_subscriptions_check(rmc_membership_t *membership)
{
    /* Until a new root has begun its term, nobody knows whether its side is a minority. */
    if (!membership->view.is_confirmed || !rmc_has_lease(membership) ||
        membership->view.root != membership->side.root)
        return;
    RMC_LIST_EACH (rmc_subscription_t, subscription, &membership->subscriptions.waiting,
                   in_waiting) {
        if (subscription->listed > membership->side.stable &&
            !rmc_has_lasted(membership, subscription->listed_ns, RMC_SPAN_MISSING))
            return;
        rmc_list_remove(&subscription->in_waiting);
        /* The members on the other side of a partition have yet to hear of the subscription. */
        subscription->was_minority =
            (membership->side.flags & (RMC_STATUS_PARTIAL | RMC_STATUS_MAJORITY)) ==
            RMC_STATUS_PARTIAL;
        subscription->serial_at_ready = membership->view.serial;
        subscription->ready->event.view = subscription->listed;
        rmc_context_post(membership->ctx, &subscription->ready);
    }
}
