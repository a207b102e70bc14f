/* Making links, to members on demand, and what waits for them. */
#include "core/membership/internal.h"

#include <stdlib.h>

typedef struct pending_frame {
    struct pending_frame *next;
    rmc_frame_t frame;
} pending_frame_t;

rmc_peer_t *rmc_peer_create(rmc_adapter_t *adapter, const rmc_name_t *name,
                            const rmc_address_t *address)
{
    rmc_link_t *link = rmc_link_create(adapter, name, address);
    if (link == NULL)
        return NULL;

    rmc_peer_t *peer = rmc_peer_of(link);
    peer->link = link;
    peer->membership = rmc_membership_at(adapter);
    peer->membership->recheck = true;
    peer->membership->ops->on_peer(link, RMC_PEER_CREATED);
    if (rmc_link_enlist(link) != 0) {
        rmc_peer_destroy(peer);
        return NULL;
    }
    return peer;
}

void rmc_peer_destroy(rmc_peer_t *peer)
{
    assert(!rmc_listed(&peer->in_children) && peer != peer->membership->overlay.parent);
    peer->membership->ops->on_peer(peer->link, RMC_PEER_DESTROYED);
    rmc_member_unref(peer->membership, peer->member);
    rmc_link_destroy(peer->link);
}

rmc_peer_t *rmc_connect_to_record(rmc_membership_t *membership, const rmc_member_record_t *record)
{
    rmc_name_t name = rmc_record_name(record, membership->ctx);
    rmc_peer_t *peer = rmc_peer_of(rmc_links_by_id(membership->links, rmc_name_id(&name)));

    if (membership->must_rejoin || rmc_context_is_leaving(membership->ctx) ||
        rmc_name_id(&name) == rmc_own_id(membership->ctx))
        return NULL;
    /* Neighbours link by themselves. */
    if (peer != NULL || rmc_record_is_neighbour(record, membership) ||
        !rmc_record_is_in_reach(record, membership))
        return peer;
    peer = rmc_peer_create(rmc_membership_network(membership), &name, &record->address);
    if (peer == NULL) {
        rmc_view_rejoin(membership, "no memory for a link to a member");
        return NULL;
    }
    rmc_alternates_t alternates =
        rmc_member_alternates(rmc_member_find(membership, &record->incarnation));
    rmc_link_set_addresses(peer->link, &record->address, &alternates);
    rmc_link_start_handshake(peer->link);
    return peer;
}

rmc_link_t *rmc_view_connect(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_peer_t *peer = member->ended ? NULL : rmc_connect_to_record(membership, &member->record);

    if (peer != NULL && !rmc_link_is_up(peer->link) && peer->member == NULL) {
        peer->member = rmc_member_ref(member);
        rmc_link_expect_answer(peer->link, true);
    }
    return peer != NULL && peer->member == member ? peer->link : NULL;
}

void rmc_connect_flush(rmc_membership_t *membership, const rmc_job_member_t *member,
                       rmc_link_t *link)
{
    pending_frame_t *pending = rmc_map_get(&membership->pending_frames, (uintptr_t)member);

    rmc_map_remove(&membership->pending_frames, (uintptr_t)member, pending);
    for (pending_frame_t *next; pending != NULL; pending = next) {
        next = pending->next;
        if (link != NULL)
            rmc_link_queue_frame(link, &pending->frame);
        free(pending);
    }
}

void rmc_view_send(rmc_membership_t *membership, rmc_job_member_t *member, const rmc_frame_t *frame)
{
    pending_frame_t *first = rmc_map_get(&membership->pending_frames, (uintptr_t)member);
    pending_frame_t *pending = member->ended ? NULL : malloc(sizeof *pending);
    pending_frame_t **end = &first;

    if (pending == NULL)
        return;
    while (*end != NULL)
        end = &(*end)->next;
    *pending = (pending_frame_t){.frame = *frame};
    *end = pending;
    if (rmc_map_put(&membership->pending_frames, (uintptr_t)member, first) != 0) {
        free(pending);
        return;
    }

    rmc_link_t *link = rmc_view_connect(membership, member);
    if (link != NULL && rmc_peer_is_usable(link))
        rmc_connect_flush(membership, member, link);
}

bool rmc_view_has_pending_frames(const rmc_membership_t *membership)
{
    return membership->pending_frames.count > 0;
}

bool rmc_connect_is_wanted(const rmc_membership_t *membership, const rmc_job_member_t *member)
{
    uint32_t rank = member->record.rank;

    if (member->ended)
        return false;
    return (member->introduced && !rmc_membership_is_large(membership)) || member->severed ||
           member->hidden ||
           (rank != RMC_RANK_NONE && rank == rmc_own_name(membership->ctx)->rank &&
            rmc_is_listed(member)) ||
           rmc_map_get(&membership->pending_frames, (uintptr_t)member) != NULL ||
           membership->ops->awaits_member(membership->links, member);
}

rmc_job_member_t *rmc_peer_member(const rmc_link_t *link)
{
    return rmc_peer_of(link)->member;
}

bool rmc_peer_is_usable(const rmc_link_t *link)
{
    const rmc_peer_t *peer = rmc_peer_of(link);
    const rmc_job_member_t *member = peer->member;

    if (!rmc_link_is_up(link) || rmc_link_is_aborting(link, NULL))
        return false;
    return rmc_link_is_self(link) || (member != NULL && member->introduced && !member->ended &&
                                      peer->idle != RMC_IDLE_CLOSING);
}

void rmc_peer_check_usable(rmc_peer_t *peer)
{
    if (!rmc_peer_is_usable(peer->link))
        return;
    rmc_connect_flush(peer->membership, peer->member, peer->link);
    if (peer->member != NULL && peer->member->severed) {
        peer->member->severed = false;
        rmc_subscription_table_introduce(peer->membership, peer->member, RMC_FLAG_OVERRUN);
    }
    peer->membership->ops->on_peer(peer->link, RMC_PEER_USABLE);
}

void rmc_peer_poll(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;

    peer->idle_heartbeats = 0;
    if (rmc_link_is_asking(peer->link) ||
        !rmc_has_lasted(membership, peer->polled_ns, RMC_SPAN_POLL))
        return;
    peer->polled_ns = rmc_now_ns(membership->ctx);
    rmc_link_ask(peer->link);
}

void rmc_peer_await(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    uint64_t now_ns = rmc_now_ns(membership->ctx);

    if (peer->awaited_ns == 0)
        peer->awaited_ns = now_ns;
    /* The longer the wait has been, the less likely it is that a lost packet explains it. */
    uint64_t wait_ns =
        rmc_clamp((now_ns - peer->awaited_ns) / 4, rmc_span_ns(membership, RMC_SPAN_POLL),
                  rmc_span_ns(membership, RMC_SPAN_SECOND_REPORT));
    if (rmc_is_due(membership, rmc_max(peer->awaited_ns, peer->status_ns) +
                                   rmc_max(wait_ns, rmc_link_allowance_ns(peer->link))))
        rmc_peer_poll(peer);
}
