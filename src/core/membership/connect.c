/* In a tree: making a link to a member on demand. */
#include "core/membership/internal.h"

#include <stdlib.h>

typedef struct rmc_pending_frame {
    struct rmc_pending_frame *next;
    rmc_frame_t frame;
} pending_frame_t;

rmc_link_t *rmc_view_connect(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_name_t name = rmc_record_name(&member->record, membership->ctx);
    rmc_peer_t *peer = rmc_peer_of(rmc_links_by_id(membership->links, rmc_name_id(&name)));

    if (member->gone || membership->tree->must_rejoin || rmc_context_is_leaving(membership->ctx))
        return NULL;
    /* Neighbours link by themselves. */
    if (peer == NULL && !rmc_record_is_neighbour(&member->record, membership)) {
        peer = rmc_peer_create(rmc_membership_network(membership), &name, &member->record.address);
        if (peer != NULL)
            rmc_link_start_handshake(peer->link);
        else
            rmc_view_rejoin(membership, "no memory for a link to a member");
    }
    if (peer != NULL && !rmc_link_is_up(peer->link) && peer->member == NULL) {
        peer->member = rmc_member_ref(member);
        peer->in_view = true;
        rmc_link_expect_answer(peer->link);
    }
    return peer != NULL && peer->member == member ? peer->link : NULL;
}

void rmc_connect_flush(rmc_tree_t *tree, rmc_job_member_t *member, rmc_peer_t *peer)
{
    for (pending_frame_t *pending; (pending = member->pending_frames); tree->pending_frames--) {
        member->pending_frames = pending->next;
        if (peer != NULL)
            rmc_link_queue_frame(peer->link, &pending->frame);
        free(pending);
    }
}

void rmc_view_send(rmc_membership_t *membership, rmc_job_member_t *member, const rmc_frame_t *frame)
{
    pending_frame_t *pending = malloc(sizeof *pending);
    pending_frame_t **end = &member->pending_frames;

    if (pending == NULL)
        return;
    while (*end != NULL)
        end = &(*end)->next;
    *pending = (pending_frame_t){.frame = *frame};
    *end = pending;
    membership->tree->pending_frames++;

    rmc_link_t *link = rmc_view_connect(membership, member);
    if (link != NULL && rmc_peer_is_usable(link))
        rmc_connect_flush(membership->tree, member, rmc_peer_of(link));
}

bool rmc_view_has_pending_frames(const rmc_membership_t *membership)
{
    return membership->tree != NULL && membership->tree->pending_frames > 0;
}

bool rmc_connect_is_wanted(const rmc_tree_t *tree, const rmc_job_member_t *member)
{
    const rmc_membership_t *membership = tree->membership;
    uint32_t rank = member->record.rank;
    /* Two claims to one rank are settled in the handshake. */
    bool claims_own_rank = rank != RMC_RANK_NONE && rank == rmc_own_name(membership->ctx)->rank;

    return member->watched || member->pending_frames != NULL || claims_own_rank ||
           membership->ops->awaits_member(membership->links, member);
}

void rmc_connect_on_member(rmc_tree_t *tree, rmc_job_member_t *member)
{
    uint64_t id = rmc_own_id(tree->membership->ctx);

    if (tree->successor != NULL && !member->record.observer &&
        rmc_member_distance(member, id) < rmc_member_distance(tree->successor, id)) {
        tree->successor->watched = false;
        tree->successor = member;
    }
    if (rmc_connect_is_wanted(tree, member))
        rmc_view_connect(tree->membership, member);
    rmc_heartbeat_start(tree->membership);
}
