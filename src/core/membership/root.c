/* Acting as the root: taking over, counting the members, granting leases, and giving way.
 *
 * There is no quorum. A node that reaches no senior member takes over, whether the old root has
 * died or the node is cut off. When two sides meet, the root with fewer members attaches to the
 * other. */
#include "core/membership/internal.h"

static uint32_t count_expected(const rmc_view_state_t *view)
{
    rmc_role_t role = rmc_counted_role(view);
    return view->listed[role] - view->ended[role];
}

static void renew_lease(rmc_membership_t *membership)
{
    membership->side.lease_end_ns =
        rmc_now_ns(membership->ctx) + rmc_span_ns(membership, RMC_SPAN_LEASE);
}

void rmc_root_take_over(rmc_membership_t *membership, uint32_t silent)
{
    uint64_t now_ns = rmc_now_ns(membership->ctx);
    uint64_t overlap_ns =
        rmc_span_ns(membership, RMC_SPAN_LEASE) - rmc_span_ns(membership, RMC_SPAN_SILENT);

    RMC_TRACE(membership->ctx, "acting as the root: %s",
              membership->view.number == 0 ? "no running job has answered"
                                           : "no senior member answers");
    membership->root = (rmc_root_t){
        .state = RMC_ROOT_GATHERING,
        .since_ns = now_ns,
        .replaced = membership->side.root,
        .stable_from_ns = silent > 0 ? now_ns + overlap_ns : 0,
        .incumbent = membership->view.number == 0,
        .excused = silent,
        .regained_ns = membership->root.regained_ns,
    };
    membership->side.root = rmc_own_id(membership->ctx);
    membership->side.root_role = rmc_own_role(membership);
    membership->side.flags = 0;
    renew_lease(membership);
    rmc_requests_plan(membership, 0);
    /* Members that never got this node's join will not come to it. */
    if (membership->view.number != 0 && !membership->view.is_confirmed)
        rmc_search_restart(membership);
}

/* A root that has not run for a while may have been replaced. A packet to itself comes back only
 * after the node has read its sockets. */
static void wake(rmc_membership_t *membership)
{
    rmc_root_t *root = &membership->root;
    rmc_link_t *self = rmc_links_by_id(membership->links, rmc_own_id(membership->ctx));

    if (root->state != RMC_ROOT_WAKING) {
        root->state = RMC_ROOT_WAKING;
        root->since_ns = rmc_now_ns(membership->ctx);
        if (self != NULL)
            rmc_link_ask(self);
        membership->recheck = true;
        return;
    }
    if (self == NULL || !rmc_link_is_up(self))
        return;
    if (rmc_link_answered_ns(self) + RMC_US < root->since_ns ||
        !rmc_is_within(membership, rmc_link_answered_ns(self), RMC_SPAN_RETRY)) {
        rmc_peer_poll(rmc_peer_of(self));
        return;
    }
    root->state = RMC_ROOT_GATHERING;
    root->since_ns = rmc_now_ns(membership->ctx);
    root->absence.since_ns = 0;
    renew_lease(membership);
    membership->recheck = true;
}

static void count_followers(rmc_membership_t *membership)
{
    rmc_root_t *root = &membership->root;
    uint32_t expected = count_expected(&membership->view);
    /* A member that moves is counted twice for a moment. */
    uint32_t weight = (uint32_t)rmc_min(membership->overlay.below, expected);

    /* Members that have only just joined have yet to be counted, and cannot have split off. */
    uint32_t newest = root->joins > 0 && !rmc_has_lasted(membership, root->joins_ns, RMC_SPAN_RETRY)
                          ? root->joins
                          : 0;
    bool had_majority = root->has_majority;
    bool has_grown = weight > membership->side.weight;

    membership->side.weight = weight;
    root->missing = (uint32_t)rmc_excess(expected, weight);
    newest = (uint32_t)rmc_min(newest, rmc_excess(root->missing, root->excused));
    root->incumbent |= 2 * (uint64_t)weight > expected;
    /* No partition runs between neighbours. */
    root->has_majority =
        !rmc_spans_hosts(membership) || 2 * (uint64_t)weight + root->incumbent + newest > expected;
    if (root->state == RMC_ROOT_NUMBERING && !had_majority && root->has_majority && has_grown)
        root->regained_ns = rmc_now_ns(membership->ctx);
    if (had_majority && !root->has_majority)
        root->minority_ns = rmc_now_ns(membership->ctx);
    root->incumbent &= root->has_majority || root->state == RMC_ROOT_GATHERING;
}

/* Follows how many members have been missing all the time since more than `floor` first were. */
static void track_absence(rmc_absence_t *absence, uint32_t missing, uint32_t floor, uint64_t now_ns)
{
    if (missing <= floor)
        absence->since_ns = 0;
    else if (absence->since_ns == 0)
        *absence = (rmc_absence_t){now_ns, missing};
    else
        absence->least = (uint32_t)rmc_min(absence->least, missing);
}

/* Members that have stayed missing for a period are no longer waited for. */
static void excuse_missing(rmc_membership_t *membership)
{
    rmc_root_t *root = &membership->root;
    uint64_t now_ns = rmc_now_ns(membership->ctx);

    track_absence(&root->absence, root->missing, root->excused, now_ns);
    if (root->absence.since_ns == 0) {
        /* After a take-over many members move, and each may be counted twice for a moment. */
        if (rmc_is_due(membership, root->stable_from_ns))
            root->excused = root->missing;
        return;
    }
    track_absence(&root->later_absence, root->missing, root->absence.least, now_ns);
    if (rmc_has_lasted(membership, root->absence.since_ns, RMC_SPAN_MISSING)) {
        root->excused = root->absence.least;
        root->absence = root->later_absence;
        root->later_absence.since_ns = 0;
        root->calls_roll = membership->recheck = true;
    }
}

static bool needs_roll_call(rmc_membership_t *membership)
{
    const rmc_root_t *root = &membership->root;
    bool is_overdue = root->absence.since_ns != 0 &&
                      rmc_has_lasted(membership, root->absence.since_ns, RMC_SPAN_RETRY);

    return rmc_spans_hosts(membership) &&
           (is_overdue ? root->absence.least : root->excused) > membership->view.unreachable;
}

/* The best peer of another side that outranks this one, or NULL. */
static rmc_peer_t *find_rival(const rmc_membership_t *membership)
{
    const rmc_root_t *root = &membership->root;
    uint64_t lease_ns = rmc_span_ns(membership, RMC_SPAN_LEASE);
    rmc_peer_t *best = NULL;

    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (!rmc_link_is_up(link) || rmc_link_is_aborting(link, NULL) ||
            peer->idle == RMC_IDLE_CLOSING || !rmc_status_outranks(peer) ||
            rmc_peer_is_crawling(peer) || rmc_peer_is_refusing(peer))
            continue;
        /* A peer may still hold a lease from the very root that this node is replacing. */
        uint64_t granted_ns = peer->status_ns + peer->status.lease_us * RMC_US - lease_ns;
        bool is_outdated =
            peer->status.root == root->replaced &&
            granted_ns < root->since_ns + rmc_span_ns(membership, RMC_SPAN_SECOND_REPORT);
        const rmc_job_member_t *its_root = rmc_map_get(&membership->view.by_id, peer->status.root);
        bool is_dead = its_root != NULL && its_root->ended && !its_root->disputed &&
                       rmc_is_within(membership, its_root->since_ns, RMC_SPAN_MISSING) &&
                       !rmc_departure_may_return((rmc_departure_t)its_root->how);
        if (!is_outdated && !is_dead && (best == NULL || peer->status.weight > best->status.weight))
            best = peer;
    }
    return best;
}

/* While members are still attaching, this side may be larger than it seems. */
static bool must_yield_to(const rmc_peer_t *rival)
{
    const rmc_membership_t *membership = rival->membership;
    const rmc_root_t *root = &membership->root;
    uint32_t expected = count_expected(&membership->view);
    const rmc_job_member_t *its_root = rmc_map_get(&membership->view.by_id, rival->status.root);
    /* Otherwise its followers are not the members that this node expects. */
    bool is_member = rmc_is_listed(its_root);

    if (rival->status.root_role < membership->side.root_role || rival->status.weight > expected ||
        (is_member && 2 * (uint64_t)rival->status.weight > expected))
        return true;
    /* If either side has given the other up, the loser must rejoin. A third side may be about to
     * join this one, and spare it that. */
    if (((rival->status.flags & RMC_STATUS_DISPUTED) ||
         (its_root != NULL && its_root->state == RMC_MEMBER_GONE)) &&
        !rmc_has_lasted(rival->membership, root->rival_ns, RMC_SPAN_MISSING))
        return false;
    return root->missing <= root->excused ||
           (is_member && (uint64_t)rival->status.weight + membership->side.weight >= expected);
}

/* Whether the peer has a view that may have changes which this root's lacks. Those may include the
 * peer's own join, so the count of members does not show that. */
static bool may_know_more(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;

    if (!rmc_link_is_up(peer->link) || rmc_peer_is_silent(peer) || peer->fed ||
        rmc_peer_is_crawling(peer) || (peer->member != NULL && peer->member->ended) ||
        (peer->status.flags & RMC_STATUS_CONTESTED))
        return false;
    return peer->status.term == membership->view.term
               ? peer->status.view > membership->view.number
               : peer->status.view != 0 &&
                     !((peer->status.term ^ membership->view.term) & RMC_TERM_ORIGIN);
}

/* Nodes whose searches time out together may each found a view. A peer that has heard of two shows
 * them to each other. */
static bool may_know_other_founder(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;

    return rmc_link_is_up(peer->link) && !rmc_link_is_self(peer->link) &&
           !rmc_peer_is_silent(peer) && peer->status.root != membership->side.root &&
           !rmc_is_within(membership, membership->search.began_ns, RMC_SPAN_STEP) &&
           !rmc_has_lasted(peer->membership, membership->root.since_ns, RMC_SPAN_STEP);
}

/* Nodes that have yet to join have no seniority among them, so several may take over at once. */
static bool may_have_taken_over(const rmc_peer_t *peer)
{
    rmc_membership_t *membership = peer->membership;

    return !membership->view.admitted && rmc_link_is_up(peer->link) && !rmc_peer_is_silent(peer) &&
           peer->status.root == rmc_link_id(peer->link) &&
           peer->status.root != membership->root.replaced &&
           !rmc_has_lasted(membership, membership->root.since_ns, RMC_SPAN_STEP);
}

/* The members that this node has found silent or crawling, or the view has as unreachable. */
static uint32_t count_silent(const rmc_membership_t *membership)
{
    rmc_role_t role = rmc_counted_role(&membership->view);
    uint32_t count = 0;

    RMC_EACH_LISTED (member, membership) {
        const rmc_link_t *link = rmc_links_by_id(membership->links, rmc_record_id(&member->record));
        bool is_silent = link != NULL && (rmc_peer_is_silent(rmc_peer_of(link)) ||
                                          rmc_peer_is_crawling(rmc_peer_of(link)));
        bool answers = link != NULL && rmc_link_is_up(link) && !is_silent;
        count += !member->ended && rmc_record_role(&member->record) == role &&
                 (is_silent || (member->unreachable && !answers));
    }
    return count;
}

static void gather(rmc_membership_t *membership)
{
    rmc_root_t *root = &membership->root;
    const rmc_view_state_t *view = &membership->view;
    bool complete = membership->overlay.acked == view->number &&
                    (root->missing <= root->excused || root->missing <= count_silent(membership));

    if (!root->has_term) {
        complete &= view->number == 0 || view->is_confirmed || rmc_search_run(membership);
        RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
            const rmc_peer_t *peer = rmc_peer_of(link);
            complete &= view->number == 0 ? !may_know_other_founder(peer)
                                          : !may_know_more(peer) && !may_have_taken_over(peer);
        }
    }
    if (!complete && !rmc_has_lasted(membership, root->since_ns, RMC_SPAN_MISSING))
        return;
    root->has_term &= view->root == rmc_own_id(membership->ctx);
    root->has_term = root->has_term || rmc_sequencer_begin_term(membership);
    if (root->has_term) {
        root->state = RMC_ROOT_NUMBERING;
        membership->recheck = true;
    }
}

/* The count of members is exact only if all of them have the latest join or departure. */
static void advance_stable(rmc_membership_t *membership)
{
    const rmc_root_t *root = &membership->root;
    uint64_t acked = membership->overlay.acked;

    if (root->missing <= root->excused && acked >= membership->view.members_changed &&
        rmc_is_due(membership, root->stable_from_ns))
        membership->side.stable = rmc_max(membership->side.stable, acked);
}

rmc_peer_t *rmc_root_run(rmc_membership_t *membership)
{
    rmc_root_t *root = &membership->root;
    rmc_side_state_t *side = &membership->side;

    if (!rmc_has_lease(membership)) {
        side->flags &= ~(unsigned)RMC_STATUS_MAJORITY;
        if (membership->overlay.needs_lease || root->state != RMC_ROOT_NUMBERING)
            wake(membership);
        return NULL;
    }
    if (membership->overlay.needs_lease && rmc_is_due(membership, membership->renew_ns))
        renew_lease(membership);
    count_followers(membership);
    excuse_missing(membership);
    bool is_settled = root->state == RMC_ROOT_NUMBERING && root->has_majority;
    side->flags = (is_settled ? RMC_STATUS_MAJORITY : 0U) |
                  (root->excused > 0 || (root->missing > 0 && root->missing >= side->weight)
                       ? RMC_STATUS_PARTIAL
                       : 0U) |
                  (needs_roll_call(membership) ? RMC_STATUS_ROLL_CALL : 0U);

    rmc_peer_t *rival = find_rival(membership);
    if (rival == NULL || root->rival_ns == 0)
        root->rival_ns = rival != NULL ? rmc_now_ns(membership->ctx) : 0;
    if (rival != NULL)
        return must_yield_to(rival) ? rival : NULL;
    if (root->state == RMC_ROOT_GATHERING) {
        gather(membership);
        return NULL;
    }
    /* The missing may be on their way to a new parent, or else to a new root. */
    if (!root->has_majority && root->missing > root->excused)
        return NULL;
    advance_stable(membership);
    rmc_requests_run(membership);
    rmc_sequencer_run(membership);
    return NULL;
}
