/* Finding the posted receive for a message, and keeping its derived state current. */
#include "channels/internal.h"

static rmc_posted_receive_t *match_tag(const rmc_receive_table_t *receives, rmc_tag_t tag,
                                       const rmc_name_t *sender)
{
    rmc_posted_receive_t *posted = NULL;
    if (receives->filtered > 0) {
        posted = rmc_map_get(&receives->by_identity, rmc_receive_key(tag, sender));
        if (posted == NULL)
            posted = rmc_map_get(&receives->by_tag, rmc_receive_rank_key(tag, sender->rank));
    }
    return posted != NULL ? posted : rmc_map_get(&receives->by_tag, tag);
}

rmc_posted_receive_t *rmc_receive_table_match(const rmc_channel_t *channel, rmc_tag_t tag,
                                              const rmc_name_t *sender)
{
    const rmc_receive_table_t *any = &channel->dispatcher->any->receives;

    rmc_posted_receive_t *posted = match_tag(&channel->receives, tag, sender);
    if (posted == NULL && channel->shared.is_private)
        return match_tag(&channel->receives, RMC_TAG_WILDCARD, sender);
    if (posted == NULL)
        posted = match_tag(any, tag, sender);
    if (posted == NULL)
        posted = match_tag(&channel->receives, RMC_TAG_WILDCARD, sender);
    return posted != NULL ? posted : match_tag(any, RMC_TAG_WILDCARD, sender);
}

void rmc_posted_receive_refresh(rmc_posted_receive_t *posted)
{
    bool holding = !rmc_list_empty(&posted->pending);

    posted->plain = posted->callback != NULL && !holding && rmc_list_empty(&posted->waiters);
    if (holding && rmc_posted_receive_is_armed(posted))
        rmc_list_append(&posted->channel->dispatcher->due, &posted->in_due);
    else
        rmc_list_remove(&posted->in_due);
}

void rmc_receive_table_remove_waiter(rmc_waiter_t *waiter)
{
    if (!rmc_listed(&waiter->in_posted))
        return;
    rmc_list_remove(&waiter->in_posted);
    rmc_posted_receive_refresh(waiter->posted);
}
