/* Choosing a parent in the overlay. Members are senior in the order of joining, with the root
 * first, and a parent is senior to its child, so no cycle lasts. A new node takes whichever member
 * answers first. A node that loses its parent, or finds it crowded, moves to its place in a heap of
 * all members, or else to the most senior that answers. A host's nodes hang from its most senior.
 */
#include "core/membership/internal.h"

/* An orphan that has tried this many of the most senior members in vain takes over. */
#define SENIORS_MAX 64U

void rmc_overlay_set_parent(rmc_membership_t *membership, rmc_peer_t *parent)
{
    rmc_overlay_t *overlay = &membership->overlay;

    if (parent != NULL)
        RMC_TRACE(membership->ctx, "taking %s as parent in the overlay",
                  rmc_name_text(rmc_link_name(parent->link)).text);
    overlay->parent = parent;
    overlay->attachment++;
    overlay->since_ns = rmc_now_ns(membership->ctx);
    overlay->moving_ns = overlay->pushed = 0;
    overlay->yielded = false;
    membership->root.state = RMC_ROOT_NONE;
    membership->side.lease_end_ns = membership->current_until_ns = membership->renew_ns = 0;
    membership->side.flags = membership->side.depth = 0;
    if (membership->view.number == 0)
        membership->side.root = 0;
    rmc_frame_list_clear(&membership->copy);
    membership->is_copying = false;
    rmc_requests_plan(membership, 0);
}

static bool can_be_parent(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    rmc_member_record_t record = rmc_peer_record(peer);

    return rmc_link_is_up(peer->link) && !rmc_link_is_self(peer->link) && peer->status_ns != 0 &&
           !rmc_link_is_aborting(peer->link, NULL) && !rmc_peer_is_silent(peer) &&
           !rmc_peer_is_crawling(peer) && !rmc_peer_is_refusing(peer) &&
           peer->idle != RMC_IDLE_CLOSING && !(peer->status.flags & RMC_STATUS_CHILD) &&
           rmc_record_role(&record) <= rmc_own_role(membership) &&
           (peer->member == NULL || !peer->member->ended) &&
           (peer->shunned_ns == 0 ||
            (peer->status.lease_us > 0 && peer->status.depth < UINT8_MAX / 2) ||
            !rmc_is_within(membership, peer->shunned_ns, RMC_SPAN_ROOTLESS));
}

/* The higher, the better a first parent the peer makes. */
static unsigned merit(const rmc_peer_t *peer)
{
    return 8U * (peer->status.root != 0) + 4U * !(peer->status.flags & RMC_STATUS_CONTESTED) +
           2U * rmc_link_is_local(peer->link) + (peer->status.root == rmc_link_id(peer->link));
}

static void choose_first_parent(rmc_membership_t *membership)
{
    rmc_peer_t *parent = membership->overlay.parent;
    rmc_peer_t *best = NULL;
    /* For a moment, the nodes below this one still pass on the key of the parent that it has lost.
     */
    bool lines_up =
        parent == NULL && (membership->overlay.attachment == 0 ||
                           rmc_has_lasted(membership, membership->overlay.since_ns, RMC_SPAN_STEP));

    if (!rmc_is_due(membership, membership->resting_until_ns))
        return;
    if (parent != NULL &&
        (parent->status.root != 0 ||
         !rmc_has_lasted(membership, membership->overlay.since_ns, RMC_SPAN_POLL)))
        return;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (can_be_parent(peer) &&
            (peer->status.root != 0 || (lines_up && peer->status.view == 0 &&
                                        peer->status.term < rmc_founder_key(membership))) &&
            (best == NULL || merit(peer) > merit(best)))
            best = peer;
    }
    /* A side that has lately been a minority may be about to give way. */
    if (best != NULL &&
        (!(best->status.flags & RMC_STATUS_CONTESTED) || rmc_search_run(membership)))
        rmc_overlay_set_parent(membership, best);
    else if (best == NULL && parent == NULL && rmc_search_run(membership) && lines_up)
        rmc_root_take_over(membership, 0);
}

/* A node that has yet to join owes nothing to a side whose root has gone. */
static rmc_peer_t *find_live_side(const rmc_membership_t *membership)
{
    if (membership->view.admitted || membership->overlay.yielded ||
        (rmc_has_lease(membership) && membership->overlay.parent != NULL))
        return NULL;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (peer != membership->overlay.parent && peer->status.root != membership->side.root &&
            (peer->status.flags & RMC_STATUS_MAJORITY) &&
            rmc_now_ns(membership->ctx) < peer->status_ns + peer->status.lease_us * RMC_US &&
            can_be_parent(peer))
            return peer;
    }
    return NULL;
}

static bool precedes(const rmc_view_state_t *view, const rmc_job_member_t *a,
                     const rmc_job_member_t *b)
{
    if (rmc_record_role(&a->record) != rmc_record_role(&b->record))
        return rmc_record_role(&a->record) < rmc_record_role(&b->record);
    if (rmc_record_id(&a->record) == view->root || rmc_record_id(&b->record) == view->root)
        return rmc_record_id(&b->record) != view->root;
    return a->joined < b->joined;
}

static bool is_senior(const rmc_membership_t *membership, const rmc_job_member_t *member)
{
    const rmc_view_state_t *view = &membership->view;

    if (!rmc_is_listed(member) || member->ended ||
        rmc_record_id(&member->record) == rmc_own_id(membership->ctx) ||
        !rmc_record_is_in_reach(&member->record, membership))
        return false;
    return rmc_is_listed(view->self) ? precedes(view, member, view->self)
                                     : rmc_record_role(&member->record) <= rmc_own_role(membership);
}

/* A root that was stopped, and replaced, may lack more changes than this node could pass up. */
static bool is_outdated_root(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    const rmc_status_t *status = &peer->status;

    return status->root == rmc_link_id(peer->link) && status->term != membership->view.term &&
           status->view < membership->view.number && !rmc_is_contested(membership) &&
           !rmc_change_log_has(membership, status->term, status->view);
}

/* A minority that has gone on by itself must not draw this node into its view. */
static bool is_acceptable(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    const rmc_view_state_t *view = &membership->view;
    const rmc_status_t *status = &peer->status;

    return can_be_parent(peer) && status->view != 0 && !is_outdated_root(peer) &&
           (!(status->flags & RMC_STATUS_CONTESTED) ||
            (status->term == view->term && rmc_is_contested(membership)) ||
            2 * (uint64_t)status->weight > view->listed[rmc_counted_role(view)]);
}

static bool has_answered(const rmc_peer_t *peer)
{
    return rmc_link_answered_ns(peer->link) + RMC_US >= peer->membership->overlay.moving_ns &&
           peer->status_ns >= peer->membership->overlay.moving_ns;
}

/* This node's parent in a heap of the senior members, or NULL. */
static rmc_job_member_t *find_place(const rmc_membership_t *membership)
{
    uint32_t seniors = 0;

    RMC_EACH_LISTED (member, membership)
        seniors += is_senior(membership, member) && !member->unreachable;
    uint32_t index = seniors > 0 ? (seniors - 1) / RMC_OVERLAY_DEGREE : 0;
    RMC_EACH_LISTED (member, membership) {
        if (is_senior(membership, member) && !member->unreachable && index-- == 0)
            return member;
    }
    return NULL;
}

typedef struct attempt {
    uint32_t width; /* how many more members may be asked */
    uint32_t tried;
    uint32_t silent;
    bool undecided; /* some member may yet answer */
    rmc_peer_t *found;
} attempt_t;

static void try_member(rmc_membership_t *membership, rmc_job_member_t *member, attempt_t *attempt)
{
    if (attempt->found != NULL || !is_senior(membership, member))
        return;
    bool counts = rmc_record_role(&member->record) == rmc_counted_role(&membership->view);
    if (member->unreachable) {
        attempt->silent += counts;
        return;
    }
    if (attempt->tried++ >= SENIORS_MAX)
        return;
    if (attempt->width == 0) {
        attempt->undecided = true;
        return;
    }

    rmc_peer_t *peer = rmc_peer_of(rmc_view_connect(membership, member));
    bool answered = peer != NULL && rmc_link_is_up(peer->link) && has_answered(peer);
    bool is_slow = peer != NULL && rmc_peer_is_crawling(peer) &&
                   (answered || rmc_is_within(membership, peer->shunned_ns, RMC_SPAN_ROOTLESS));
    if (peer != NULL ? rmc_peer_is_silent(peer) || is_slow
                     : rmc_has_lasted(membership, membership->overlay.moving_ns, RMC_SPAN_SILENT)) {
        attempt->silent += counts;
    } else if (!answered) {
        rmc_failure_check(membership, member);
        attempt->undecided = true;
        /* One whose host refuses packets has most likely ended, so the next is asked at once. */
        attempt->width -= peer == NULL || !rmc_link_was_refused(peer->link);
    } else if (is_acceptable(peer)) {
        attempt->found = peer;
    }
}

/* The most senior neighbour that could be this node's parent, or NULL. */
static rmc_peer_t *find_neighbour(const rmc_membership_t *membership)
{
    rmc_peer_t *best = NULL;

    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        rmc_peer_t *peer = rmc_peer_of(link);
        if (rmc_link_is_local(link) && is_senior(membership, peer->member) &&
            (best == NULL || precedes(&membership->view, peer->member, best->member)) &&
            !peer->member->unreachable && is_acceptable(peer) &&
            (membership->overlay.parent == NULL || peer->status.root == membership->side.root))
            best = peer;
    }
    return best;
}

/* `only_place`: the present parent will do, unless the one in the heap answers. */
static attempt_t look_for_parent(rmc_membership_t *membership, bool only_place)
{
    rmc_overlay_t *overlay = &membership->overlay;
    const rmc_view_state_t *view = &membership->view;
    uint64_t step_ns = rmc_span_ns(membership, RMC_SPAN_STEP);

    if (overlay->moving_ns == 0) {
        const rmc_job_member_t *place = find_place(membership);
        overlay->moving_ns = rmc_now_ns(membership->ctx);
        overlay->place = place != NULL ? rmc_record_id(&place->record) : 0;
    }
    uint64_t steps = (rmc_now_ns(membership->ctx) - overlay->moving_ns) / step_ns;
    attempt_t attempt = {.width = (uint32_t)rmc_min(1U << rmc_min(2 * steps, 8), SENIORS_MAX)};
    const rmc_peer_t *neighbour = only_place ? NULL : find_neighbour(membership);
    rmc_job_member_t *first[] = {neighbour != NULL ? neighbour->member : NULL,
                                 rmc_map_get(&view->by_id, overlay->place),
                                 only_place ? NULL : rmc_map_get(&view->by_id, view->root)};

    for (size_t i = 0; i < RMC_COUNT(first); i++) {
        if ((i < 1 || first[i] != first[0]) && (i < 2 || first[i] != first[1]))
            try_member(membership, first[i], &attempt);
    }
    RMC_EACH_LISTED (member, membership) {
        if (only_place || attempt.found != NULL || attempt.tried > SENIORS_MAX)
            break;
        if (member != first[0] && member != first[1] && member != first[2])
            try_member(membership, member, &attempt);
    }
    if (attempt.undecided)
        rmc_is_due(membership, overlay->moving_ns + (steps + 1) * step_ns);
    return attempt;
}

/* Whether this node could move to the peer, which must not be below it. */
static bool is_safe_move(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;

    return peer != membership->overlay.parent && peer->status.root == membership->side.root &&
           (peer->status.depth <= membership->side.depth ||
            rmc_list_empty(&membership->overlay.children));
}

static void improve(rmc_membership_t *membership)
{
    rmc_overlay_t *overlay = &membership->overlay;
    rmc_peer_t *parent = overlay->parent;

    if (!rmc_is_listed(membership->view.self) || !rmc_has_lease(membership))
        return;
    rmc_peer_t *neighbour = find_neighbour(membership);
    bool is_junior = !is_senior(membership, parent->member) &&
                     rmc_link_id(parent->link) != membership->side.root;
    bool is_crowded =
        (parent->status.flags & RMC_STATUS_CROWDED) && overlay->place != rmc_link_id(parent->link);

    /* Until a new root has begun its term, it may be junior to a neighbour that has been stopped.
     */
    if (neighbour != NULL && is_safe_move(neighbour) &&
        membership->view.root == membership->side.root &&
        rmc_link_unanswered_ns(neighbour->link) == 0) {
        rmc_overlay_set_parent(membership, neighbour);
    } else if (is_junior || is_crowded) {
        attempt_t attempt = look_for_parent(membership, !is_junior);
        if (attempt.found != NULL && is_safe_move(attempt.found))
            rmc_overlay_set_parent(membership, attempt.found);
        else if (!attempt.undecided && !is_junior)
            overlay->place = rmc_link_id(parent->link);
        else if (!attempt.undecided &&
                 rmc_has_lasted(membership, overlay->moving_ns, RMC_SPAN_MISSING))
            overlay->moving_ns = 0;
    } else {
        overlay->moving_ns = 0;
    }
}

/* The root's children have no links with each other. With links, all hear of one's doubt and check
 * the root, so that they give it up together. They are about the first in the view. */
static void share_doubt(rmc_membership_t *membership, const rmc_link_t *parent)
{
    uint32_t left = RMC_OVERLAY_DEGREE + 1;

    if (rmc_link_id(parent) != membership->side.root ||
        rmc_link_unanswered_ns(parent) < rmc_span_ns(membership, RMC_SPAN_DOUBT))
        return;
    RMC_EACH_LISTED (member, membership) {
        if (left-- == 0)
            return;
        rmc_view_connect(membership, member);
    }
}

static const char *why_to_leave(rmc_peer_t *parent)
{
    rmc_membership_t *membership = parent->membership;
    rmc_overlay_t *overlay = &membership->overlay;

    bool lacked_lease = overlay->lacks_lease;

    overlay->lacks_lease = overlay->needs_lease && !rmc_has_lease(membership);
    if (!lacked_lease)
        overlay->since_ns = rmc_now_ns(membership->ctx);
    if (rmc_peer_is_silent(parent))
        return "it does not answer";
    /* Its own parent may know of its death at once, and waits only so long for its subtree. */
    if (rmc_link_id(parent->link) != membership->side.root && rmc_peer_is_refusing(parent))
        return "its host refuses packets";
    if (rmc_peer_is_crawling(parent)) {
        parent->shunned_ns = rmc_now_ns(membership->ctx);
        return "it answers far more slowly than other hosts";
    }
    if (parent->member != NULL && parent->member->ended && !overlay->yielded)
        return "it has gone";
    if (parent->status.flags & RMC_STATUS_CHILD)
        return "it has taken this node as its own";
    /* Every cycle has a node that hangs from a junior one, in its own view or in the winner's. */
    if (parent->status.depth == UINT8_MAX &&
        (overlay->yielded || !is_senior(membership, parent->member))) {
        parent->shunned_ns = rmc_now_ns(membership->ctx);
        return "it hangs from this node";
    }
    if (!overlay->lacks_lease || !rmc_has_lasted(membership, overlay->since_ns, RMC_SPAN_ROOTLESS))
        return NULL;
    /* A large view may take longer than that to come. */
    if (membership->is_copying &&
        rmc_link_unheard_ns(parent->link) < rmc_span_ns(membership, RMC_SPAN_STEP))
        return NULL;
    parent->shunned_ns = rmc_now_ns(membership->ctx);
    return "it leads to no root";
}

void rmc_overlay_run(rmc_membership_t *membership)
{
    rmc_overlay_t *overlay = &membership->overlay;
    const char *reason = overlay->parent != NULL ? why_to_leave(overlay->parent) : NULL;

    rmc_peer_t *other;

    if (reason != NULL) {
        RMC_TRACE(membership->ctx, "leaving %s as parent: %s",
                  rmc_name_text(rmc_link_name(overlay->parent->link)).text, reason);
        rmc_overlay_set_parent(membership, NULL);
    }
    if (membership->root.state != RMC_ROOT_NONE) {
        rmc_peer_t *rival = rmc_root_run(membership);
        if (rival == NULL)
            return;
        RMC_TRACE(membership->ctx, "giving way as the root, with %u members, to a side with %u",
                  membership->side.weight, rival->status.weight);
        rmc_overlay_set_parent(membership, rival);
        membership->root.regained_ns = rmc_now_ns(membership->ctx);
        overlay->yielded = true;
    } else if (membership->view.number == 0) {
        choose_first_parent(membership);
    } else if ((other = find_live_side(membership)) != NULL) {
        rmc_overlay_set_parent(membership, other);
        overlay->yielded = true;
    } else if (overlay->parent != NULL) {
        share_doubt(membership, overlay->parent->link);
        improve(membership);
    } else if (membership->withdrawn_ns == 0 || membership->view.self != NULL) {
        attempt_t attempt = look_for_parent(membership, false);
        if (attempt.found != NULL)
            rmc_overlay_set_parent(membership, attempt.found);
        else if (!attempt.undecided)
            rmc_root_take_over(membership, attempt.silent);
    }
    if (overlay->parent != NULL)
        rmc_requests_run(membership);
}
