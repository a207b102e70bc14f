/* Finding the relays that have fallen silent. Their subtrees are then assigned again. */
#include "core/stream/internal.h"

/* The receivers of a larger subtree are too many to link with at once. */
#define CHECKED_MAX 64U

void rmc_streams_bypass(rmc_links_t *links, const rmc_job_member_t *member)
{
    for (const rmc_subtree_t *subtree =
             rmc_map_get(&rmc_streams_of(links)->waiting_subtrees, (uintptr_t)member);
         subtree != NULL; subtree = subtree->next_waiting)
        rmc_fanout_suspect(rmc_subtree_child(subtree));
}

void rmc_subtrees_on_silence(const rmc_link_t *link)
{
    const rmc_peer_streams_t *peer = rmc_peer_streams(link);

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &peer->receivers, in_peer) {
        if (receiver->subtree != NULL)
            rmc_fanout_suspect(rmc_subtree_child(receiver->subtree));
    }
    rmc_streams_bypass(rmc_link_links(link), rmc_peer_member(link));
}

void rmc_subtree_check_receivers(rmc_subtree_t *subtree)
{
    rmc_streams_t *streams = subtree->fanout->stream->streams;

    if (subtree->size > CHECKED_MAX)
        return;
    RMC_LIST_EACH (rmc_fanout_receiver_t, receiver, &subtree->receivers, in_list) {
        rmc_job_member_t *member = rmc_view_get(streams->membership, &receiver->member.incarnation);
        rmc_link_t *link = member != NULL && !rmc_fanout_receiver_is_suspect(receiver, streams->ctx)
                               ? rmc_view_connect(streams->membership, member)
                               : NULL;
        receiver->is_checked = link != NULL;
        if (link != NULL)
            rmc_link_ask(link);
    }
    rmc_arm_in(streams->ctx, &subtree->fanout->check_timer, RMC_CHECK_AFTER_NS);
}

void rmc_fanout_on_check_timer(rmc_timer_t *timer)
{
    rmc_fanout_t *fanout = RMC_OWNER(timer, rmc_fanout_t, check_timer);
    rmc_streams_t *streams = fanout->stream->streams;

    for (uint32_t i = 0; i < fanout->receivers.capacity; i++) {
        rmc_fanout_receiver_t *receiver = fanout->receivers.entries[i].value;
        if (receiver == NULL || !receiver->is_checked)
            continue;
        const rmc_link_t *link = rmc_links_by_id(streams->links, rmc_record_id(&receiver->member));
        uint64_t unanswered_ns = link != NULL ? rmc_link_unanswered_ns(link) : 0;

        receiver->is_checked = unanswered_ns > 0 && receiver->subtree != NULL;
        if (!receiver->is_checked)
            continue;
        if (unanswered_ns >= RMC_CHECK_AFTER_NS + rmc_link_allowance_ns(link)) {
            receiver->is_checked = false;
            rmc_fanout_suspect(receiver);
        } else {
            rmc_arm_in(streams->ctx, timer, RMC_CHECK_AFTER_NS / 4);
        }
    }
}
