/* A sender and a receiver that mean different things by one channel. Both are told. */
#include "core/base/names.h"
#include "core/membership/internal.h"

bool rmc_subscription_clashes(const rmc_remote_subscription_t *subscription, const char *name,
                              uint32_t number)
{
    if (strcmp(name, subscription->name) != 0)
        return !rmc_channel_name_is_digits(name) && !rmc_channel_name_is_digits(subscription->name);
    return number != subscription->number && number != RMC_CHANNEL_UNNUMBERED &&
           subscription->number != RMC_CHANNEL_UNNUMBERED;
}

static void raise_clash(rmc_context_t *ctx, const rmc_name_t *peer, rmc_channel_t *channel,
                        bool in_delivery)
{
    rmc_context_raise(
        ctx, &(rmc_event_t){
                 .kind = RMC_EVENT_ERROR,
                 .status = in_delivery ? RMC_ECONFIG : RMC_EEXIST,
                 .channel = channel,
                 .peer = *peer,
                 .text = in_delivery ? "it has another \"delivery\" setting for this channel, so "
                                       "messages do not pass between the two"
                                     : "it pairs this channel's name or number with another, so "
                                       "messages do not pass between the two",
             });
}

void rmc_subscription_report_clash(rmc_membership_t *membership,
                                   const rmc_remote_subscription_t *subscription,
                                   rmc_channel_t *channel, bool in_delivery)
{
    rmc_name_t name = rmc_record_name(&subscription->member->record, membership->ctx);

    raise_clash(membership->ctx, &name, channel, in_delivery);
    rmc_view_send(membership, subscription->member,
                  &(rmc_frame_t){.kind = RMC_FRAME_CLASH,
                                 .flags = in_delivery ? RMC_FLAG_LATEST : 0,
                                 .subscription = subscription->id});
}

void rmc_subscriptions_on_clash(const rmc_link_t *link, const rmc_frame_t *clash)
{
    const rmc_membership_t *membership = rmc_peer_of(link)->membership;
    const rmc_subscription_t *own = rmc_subscriptions_find(membership, clash->subscription);

    if (own != NULL)
        raise_clash(membership->ctx, rmc_link_name(link), rmc_subscription_channel(own),
                    clash->flags & RMC_FLAG_LATEST);
}
