/* Membership's state for a link, from first contact until the program has been told that the peer
 * is gone. */
#include "core/membership/internal.h"

rmc_peer_t *rmc_peer_create(rmc_adapter_t *adapter, const rmc_name_t *name,
                            const rmc_address_t *address)
{
    rmc_link_t *link = rmc_link_create(adapter, name, address);
    if (link == NULL)
        return NULL;

    rmc_peer_t *peer = rmc_peer_of(link);
    peer->link = link;
    peer->membership = rmc_membership_at(adapter);
    peer->joined = rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_JOINED});
    peer->departed = rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_FAILED});
    peer->membership->ops->on_peer(link, RMC_PEER_CREATED);
    if (peer->joined == NULL || peer->departed == NULL || rmc_link_enlist(link) != 0) {
        rmc_peer_destroy(peer);
        return NULL;
    }
    return peer;
}

void rmc_peer_destroy(rmc_peer_t *peer)
{
    assert(!rmc_listed(&peer->overlay.in_overlay) && peer->subscriptions.count == 0);
    peer->membership->ops->on_peer(peer->link, RMC_PEER_DESTROYED);
    rmc_member_unref(peer->membership, peer->member);
    rmc_queued_event_destroy(peer->joined);
    rmc_queued_event_destroy(peer->departed);
    rmc_link_destroy(peer->link);
}

/* The oldest mesh peer with this rank, or for a guest this id, whose departure has yet to be
 * raised. The program hears of such peers strictly in turn. */
static rmc_peer_t *oldest_holder(const rmc_links_t *links, const rmc_name_t *name)
{
    bool ranked = name->rank != RMC_RANK_NONE;
    rmc_name_t pattern = ranked ? (rmc_name_t){.rank = name->rank} : *name;

    RMC_LINKS_EACH (link, links, RMC_LINKS_CLOSED) {
        if (!rmc_peer_is_in_view(link) && rmc_name_matches(&pattern, rmc_link_name(link)))
            return rmc_peer_of(link);
    }
    const rmc_link_t *live =
        ranked ? rmc_links_by_rank(links, name->rank) : rmc_links_by_id(links, rmc_name_id(name));
    return live != NULL && rmc_link_is_up(live) && !rmc_peer_is_in_view(live) ? rmc_peer_of(live)
                                                                              : NULL;
}

static bool is_finished(const rmc_peer_t *peer)
{
    return rmc_link_status(peer->link) == RMC_LINK_CLOSED &&
           !peer->membership->ops->uses_peer(peer->link, RMC_USE_RECEIVING);
}

void rmc_peer_raise_events(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    rmc_name_t name = *rmc_link_name(peer->link);

    if (peer->in_view) {
        if (is_finished(peer))
            rmc_peer_destroy(peer);
        return;
    }
    while ((peer = oldest_holder(membership->links, &name)) != NULL) {
        bool is_news = !rmc_link_is_self(peer->link) && !rmc_link_peer(peer->link)->observer;
        if (peer->joined != NULL && is_news)
            rmc_context_post(membership->ctx, &peer->joined);
        if (!is_finished(peer))
            return;
        if (is_news)
            rmc_context_post(membership->ctx, &peer->departed);
        rmc_peer_destroy(peer);
    }
}

void rmc_peer_on_stream_ended(rmc_link_t *link)
{
    rmc_peer_raise_events(rmc_peer_of(link));
}

bool rmc_peer_is_in_view(const rmc_link_t *link)
{
    return rmc_peer_of(link)->in_view;
}

rmc_job_member_t *rmc_peer_member(const rmc_link_t *link)
{
    return rmc_peer_of(link)->member;
}

bool rmc_peer_is_usable(const rmc_link_t *link)
{
    const rmc_peer_t *peer = rmc_peer_of(link);

    return !peer->in_view || (rmc_link_is_up(link) && peer->member != NULL && !peer->member->gone &&
                              peer->idle != RMC_IDLE_CLOSING && !rmc_link_is_aborting(link, NULL));
}

bool rmc_peer_has_returned(const rmc_link_t *link)
{
    return rmc_peer_of(link)->returned;
}

bool rmc_peer_is_relinked(const rmc_link_t *link)
{
    return rmc_peer_of(link)->relinked;
}
