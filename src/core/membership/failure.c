/* Suspicion. A node that gets no answer from a member, directly or by way of any witness, tells the
 * root, which then asks for itself and alone gives the verdict; see sequencer.c. A node that hears
 * nobody has no way to the root, and so accuses nobody.
 *
 * The root knows how many members are missing from the overlay, but not which. If no report
 * explains them it has a roll call, in which each member checks the next. */
#include "core/membership/internal.h"

/* The most members that one node checks at once, when many in a row do not answer. */
#define ROLL_CALL_WIDTH_MAX 64U

/* So many members are looked at for one that could be a witness. */
#define WITNESS_TRIES 32U

bool rmc_peer_seems_dead(const rmc_peer_t *peer)
{
    return rmc_link_refused_ns(peer->link) >= rmc_span_ns(peer->membership, RMC_SPAN_REFUSED) &&
           rmc_link_unheard_ns(peer->link) >=
               rmc_span_ns(peer->membership, RMC_SPAN_REFUSED_UNHEARD);
}

bool rmc_peer_is_crawling(const rmc_peer_t *peer)
{
    uint64_t rtt_ns = rmc_peer_rtt_ns(peer);

    if (rtt_ns < rmc_span_ns(peer->membership, RMC_SPAN_RETRY))
        return false;
    RMC_LINKS_EACH (link, peer->membership->links, RMC_LINKS_OPEN) {
        uint64_t other_ns = rmc_peer_rtt_ns(rmc_peer_of(link));
        if (!rmc_link_is_local(link) && other_ns != 0 && 8 * other_ns < rtt_ns &&
            !rmc_link_is_asking(link))
            return true;
    }
    return false;
}

/* The listed member after `member`, and the first after the last or for NULL. */
static rmc_job_member_t *next_in_ring(const rmc_membership_t *membership,
                                      const rmc_job_member_t *member)
{
    const rmc_list_t *members = &membership->view.members;
    rmc_job_member_t *next =
        member != NULL ? RMC_LIST_NEXT(members, member, rmc_job_member_t, in_view) : NULL;

    return next != NULL ? next : RMC_LIST_FIRST(members, rmc_job_member_t, in_view);
}

static bool can_witness(const rmc_link_t *link, const rmc_job_member_t *witness)
{
    const rmc_membership_t *membership = rmc_peer_of(link)->membership;
    const rmc_member_record_t *record = &witness->record;
    const rmc_link_t *own_link = rmc_links_by_id(membership->links, rmc_record_id(record));

    return (own_link == NULL ||
            rmc_link_unanswered_ns(own_link) < rmc_span_ns(membership, RMC_SPAN_STEP)) &&
           rmc_record_role(record) == RMC_ROLE_NETWORKED && !witness->ended &&
           !rmc_address_same_host(&record->address, rmc_adapter_address(rmc_link_adapter(link))) &&
           !rmc_address_same_host(&record->address, rmc_link_address(link));
}

/* Each link goes round all the members, and each node starts after itself. */
static const rmc_job_member_t *next_witness(rmc_peer_t *peer)
{
    const rmc_view_state_t *view = &peer->membership->view;
    const rmc_job_member_t *witness = rmc_map_get(&view->by_id, peer->witness);

    if (!rmc_is_listed(witness))
        witness = rmc_is_listed(view->self) ? view->self : NULL;
    for (unsigned i = 0; i < WITNESS_TRIES && (witness = next_in_ring(peer->membership, witness));
         i++) {
        peer->witness = rmc_record_id(&witness->record);
        if (can_witness(peer->link, witness))
            return witness;
    }
    /* A node's join may be waiting for this very link. */
    RMC_LIST_EACH (rmc_job_member_t, newcomer, &view->unlisted, in_view) {
        const rmc_link_t *link =
            rmc_links_by_id(peer->membership->links, rmc_record_id(&newcomer->record));
        if (link != NULL && rmc_link_is_up(link) && rmc_link_unanswered_ns(link) == 0 &&
            rmc_is_within(peer->membership, rmc_peer_of(link)->status_ns, RMC_SPAN_MISSING) &&
            can_witness(peer->link, newcomer))
            return newcomer;
    }
    return NULL;
}

bool rmc_membership_find_witness(const rmc_link_t *link, rmc_address_t *address)
{
    const rmc_job_member_t *witness = next_witness(rmc_peer_of(link));
    if (witness == NULL)
        return false;

    /* Any of its networks may be down. */
    rmc_alternates_t others = rmc_member_alternates(witness);
    uint64_t index = others.count > 0 ? rmc_context_random(rmc_link_context(link)) : 0;
    *address =
        rmc_address_at(&witness->record.address, &others, (unsigned)(index % (others.count + 1U)));
    return true;
}

rmc_peer_t *rmc_failure_check(rmc_membership_t *membership, rmc_job_member_t *member)
{
    rmc_peer_t *peer = rmc_peer_of(rmc_view_connect(membership, member));
    uint64_t id = rmc_record_id(&member->record);

    if (peer != NULL) {
        rmc_peer_poll(peer);
    } else if (rmc_record_is_neighbour(&member->record, membership) &&
               (id == rmc_own_id(membership->ctx) ||
                (rmc_links_by_id(membership->links, id) == NULL &&
                 !rmc_seeds_has_unmet_neighbour(membership) &&
                 rmc_has_lasted(membership, member->since_ns, RMC_SPAN_RETRY)))) {
        /* It ended before this node began, or every node of this host has a link and it has none.
         */
        rmc_member_end(membership, member, RMC_DEPARTURE_DIED);
    }
    return peer;
}

static void call_roll(rmc_membership_t *membership)
{
    rmc_job_member_t *self = membership->view.self;
    uint64_t interval_ns = rmc_links_heartbeat_interval_ns(membership->links);
    uint32_t left = membership->roll_call.width;

    membership->roll_call.asked_ns = rmc_now_ns(membership->ctx);
    for (rmc_job_member_t *at = self; (at = next_in_ring(membership, at)) != self;) {
        if (at->ended || at->unreachable || !rmc_record_is_in_reach(&at->record, membership))
            continue;
        const rmc_link_t *link = rmc_links_by_id(membership->links, rmc_record_id(&at->record));
        if (link != NULL && rmc_peer_member(link) == at && !rmc_link_is_asking(link) &&
            rmc_link_answered_ns(link) + interval_ns > rmc_now_ns(membership->ctx))
            return;
        const rmc_peer_t *peer = rmc_failure_check(membership, at);
        bool is_late = peer == NULL || rmc_link_unanswered_ns(peer->link) > 0;
        if (peer != NULL && rmc_peer_is_silent(peer))
            continue;
        if (--left == 0) {
            if (is_late)
                membership->roll_call.width = (uint32_t)rmc_min(
                    2 * (uint64_t)membership->roll_call.width, ROLL_CALL_WIDTH_MAX);
            return;
        }
    }
}

/* Another node that answers at the address of a member that does not has taken that one's place. */
static void check_address(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    rmc_adapter_t *adapter = rmc_link_adapter(peer->link);
    const rmc_address_t *address = rmc_link_address(peer->link);
    rmc_link_t *other = rmc_links_by_address(adapter, address);

    if (!rmc_address_has_host(address))
        return;
    if (rmc_adapter_key(adapter, address) ==
            rmc_adapter_key(adapter, rmc_adapter_address(adapter)) ||
        (other != NULL && rmc_link_answered_ns(other) > rmc_link_created_ns(peer->link)))
        rmc_member_end(membership, peer->member, RMC_DEPARTURE_DIED);
    else if (other != NULL)
        rmc_peer_poll(rmc_peer_of(other));
}

static void report(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    uint64_t silent_ns = rmc_link_silent_ns(peer->link);
    bool dead = rmc_peer_seems_dead(peer);
    bool suspect = rmc_link_was_refused(peer->link)
                       ? rmc_peer_is_refusing(peer)
                       : !peer->member->unreachable && rmc_peer_is_silent(peer) &&
                             silent_ns >= rmc_links_unreachable_after_ns(membership->links);

    if (!suspect || membership->overlay.parent == NULL || !rmc_has_lease(membership) ||
        (dead == peer->reported_dead &&
         rmc_is_within(membership, peer->reported_ns, RMC_SPAN_RETRY)))
        return;
    peer->reported_ns = rmc_now_ns(membership->ctx);
    peer->reported_dead = dead;
    rmc_ask_root(membership,
                 &(rmc_frame_t){.kind = RMC_FRAME_UNREACHABLE,
                                .flags = dead ? RMC_FLAG_DOWN : 0,
                                .member.incarnation = peer->member->record.incarnation,
                                .silence_us = (uint32_t)rmc_min(silent_ns / RMC_US, UINT32_MAX)});
}

static void check_peer(rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;
    const rmc_job_member_t *member = peer->member;

    if (member->state == RMC_MEMBER_GONE) {
        /* Its goodbye has been lost. */
        if (rmc_has_lasted(membership, member->since_ns, RMC_SPAN_GOODBYE))
            rmc_link_abort_later(peer->link, (rmc_departure_t)member->how);
        return;
    }
    if (!rmc_is_listed(member) || member->ended)
        return;
    if (!rmc_link_is_up(peer->link) && !rmc_link_is_local(peer->link))
        check_address(peer);

    /* The kernel reports a neighbour's death, so on one host silence only means that it is busy. */
    if (rmc_spans_hosts(membership))
        report(peer);
}

/* A stranger that a current view does not list, and that has no link, has gone or will come anew.
 */
static void forget_strangers(rmc_membership_t *membership)
{
    rmc_job_member_t *expired;

    do {
        expired = NULL;
        RMC_LIST_EACH (rmc_job_member_t, member, &membership->view.unlisted, in_view) {
            const rmc_link_t *link =
                rmc_links_by_id(membership->links, rmc_record_id(&member->record));
            if (member->state == RMC_MEMBER_STRANGER &&
                (link == NULL || !rmc_link_is_up(link) || rmc_peer_member(link) != member) &&
                rmc_has_lasted(membership, member->since_ns, RMC_SPAN_MISSING))
                expired = member;
        }
        if (expired != NULL && !rmc_membership_is_current(membership))
            membership->overlay.checked_ns = rmc_now_ns(membership->ctx);
        else if (expired != NULL)
            rmc_view_remove(membership, expired,
                            expired->ended ? (rmc_departure_t)expired->how : RMC_DEPARTURE_SILENT,
                            0);
    } while (expired != NULL && rmc_membership_is_current(membership));
}

void rmc_failure_run(rmc_membership_t *membership)
{
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_peer_member(link) != NULL && !rmc_link_is_aborting(link, NULL))
            check_peer(rmc_peer_of(link));
    }
    if (membership->view.admitted)
        forget_strangers(membership);

    if (!(membership->side.flags & RMC_STATUS_ROLL_CALL) || !rmc_is_listed(membership->view.self)) {
        membership->roll_call.width = 1;
    } else if (rmc_has_lasted(membership, membership->roll_call.asked_ns, RMC_SPAN_STEP)) {
        call_roll(membership);
        rmc_has_lasted(membership, membership->roll_call.asked_ns, RMC_SPAN_STEP);
    }
}

void rmc_membership_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    rmc_seeds_on_refused(adapter, address);
    rmc_links_on_refused(adapter, address);
    rmc_membership_at(adapter)->recheck = true;
}

/* A fence closes a link and no more. If the peer had reason to drop it, the view will say so. */
void rmc_membership_on_fence(rmc_packet_t *packet)
{
    rmc_fence_t fence = {0};

    rmc_codec_fence(&packet->codec, &fence);
    RMC_LINKS_EACH (link, rmc_adapter_links(packet->adapter), RMC_LINKS_OPEN) {
        rmc_departure_t how = RMC_DEPARTURE_RESET;
        if (!rmc_link_is_up(link) || rmc_link_peer_token(link) != fence.token)
            continue;
        if (link == packet->link) {
            RMC_TRACE(rmc_link_context(link), "%s no longer holds its link to this node",
                      rmc_name_text(rmc_link_name(link)).text);
            rmc_link_is_aborting(link, &how);
            rmc_link_close(link, how);
        } else if (rmc_adapter_key(packet->adapter, &fence.address) ==
                   rmc_adapter_key(rmc_link_adapter(link), rmc_link_address(link))) {
            RMC_TRACE(rmc_link_context(link), "%s has ended: another node has its address",
                      rmc_name_text(rmc_link_name(link)).text);
            rmc_link_close(link, RMC_DEPARTURE_DIED);
        }
        return;
    }
}
