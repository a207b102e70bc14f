/* Passing changes along the overlay. Two views at the same term and number are the same, so a child
 * that attaches is sent the changes that follow its position, or else a copy.
 *
 * Changes also go up: a root that fails may have sent its last ones to only some of its children,
 * and the next root must have them before it numbers any. */
#include "core/base/names.h"
#include "core/membership/internal.h"

/* A member that has been missed for a moment should get each change, which a copy does not give. */
#define STABLE_CHANGES_KEPT 32U

int rmc_feed_append(rmc_membership_t *membership, const rmc_frame_t *change)
{
    rmc_view_state_t *view = &membership->view;
    rmc_logged_change_t *entry = rmc_logged_change_create(change);

    assert(change->view == view->number + 1 && change->term == view->term);
    if (entry == NULL)
        return RMC_ENOMEM;
    view->number++;
    if (rmc_view_apply(membership, change, 0) != 0) {
        view->number--;
        rmc_logged_change_destroy(entry);
        return RMC_ENOMEM;
    }
    if (change->flags & RMC_FLAG_CONTESTED)
        view->contested_until_ns = rmc_now_ns(membership->ctx) + rmc_recent_ns(membership);
    RMC_EACH_CHILD (child, membership) {
        if (child->fed)
            rmc_link_queue_encoded(child->link, entry->frame);
    }
    rmc_change_log_append(membership, entry);
    rmc_view_check_admitted(membership);
    return 0;
}

static bool is_sound(const rmc_frame_t *frame)
{
    switch (frame->kind) {
    case RMC_FRAME_JOIN:
        return rmc_record_id(&frame->member) != 0 && strlen(frame->name) <= RMC_HOST_NAME_MAX &&
               (*frame->name == '\0' || rmc_name_is_valid(frame->name));
    case RMC_FRAME_GONE:
        return rmc_record_id(&frame->member) != 0 && frame->how <= RMC_DEPARTURE_RESET;
    case RMC_FRAME_SUBSCRIBE:
        return rmc_name_is_valid(frame->name) && !rmc_subscription_is_implied(frame->subscription);
    case RMC_FRAME_ROOT:
        return frame->view != 0 && frame->new_term != 0;
    case RMC_FRAME_RIVAL:
        return frame->view == 0 && rmc_record_id(&frame->member) != 0;
    case RMC_FRAME_COPY_BEGIN:
        return frame->view != 0 && frame->term == 0;
    case RMC_FRAME_COPY_END:
        return frame->view != 0 && frame->term != 0;
    default:
        return true;
    }
}

/* Each node that passes proof on keeps it, in case the root has changed. */
static void on_request(rmc_membership_t *membership, const rmc_frame_t *request)
{
    rmc_job_member_t *member = rmc_member_find(membership, &request->member.incarnation);

    if (request->kind != RMC_FRAME_GONE) {
        rmc_ask_root(membership, request);
    } else if (request->how != RMC_DEPARTURE_SILENT && (member == NULL || !member->ended)) {
        if (member != NULL)
            rmc_member_end(membership, member, (rmc_departure_t)request->how);
        rmc_ask_root(membership, request);
    } else if (member != NULL && member->state != RMC_MEMBER_GONE) {
        rmc_requests_plan(membership, 0);
    }
}

static bool is_fed(const rmc_membership_t *membership)
{
    const rmc_peer_t *parent = membership->overlay.parent;
    return parent != NULL && (parent->status.flags & RMC_STATUS_PARENT) &&
           parent->status.attachment == membership->overlay.attachment;
}

int rmc_feed_on_frame(rmc_peer_t *peer, rmc_frame_t *frame)
{
    rmc_membership_t *membership = peer->membership;
    const rmc_view_state_t *view = &membership->view;
    bool from_parent = peer == membership->overlay.parent;

    if (!is_sound(frame))
        return RMC_EPROTO;
    if (membership->must_rejoin || rmc_context_is_leaving(membership->ctx))
        return 0;
    if (frame->view == 0) {
        on_request(membership, frame);
        return 0;
    }
    if (frame->term == 0 || frame->kind == RMC_FRAME_COPY_END)
        return from_parent ? rmc_copy_on_frame(membership, frame) : 0;

    /* A child's changes count only while this node's side has no root that numbers any. */
    bool from_child = rmc_listed(&peer->in_children) && !peer->fed &&
                      membership->root.state != RMC_ROOT_NUMBERING &&
                      (frame->kind != RMC_FRAME_ROOT || !rmc_membership_is_current(membership));
    bool fits = frame->view == view->number + 1 && frame->term == view->term;
    /* Another root may have made a subscription ready while this side went on sending. */
    if (frame->kind == RMC_FRAME_SUBSCRIBE && (membership->overlay.yielded || from_child) &&
        frame->term != membership->side.alone_term &&
        rmc_now_ns(membership->ctx) < membership->side.alone_until_ns)
        frame->flags |= RMC_FLAG_OVERRUN;
    /* The parent takes changes only from a child that it has yet to feed. */
    if (fits && from_child && is_fed(membership))
        membership->overlay.attachment++;
    return fits && (from_parent || from_child) ? rmc_feed_append(membership, frame) : 0;
}

bool rmc_feed_is_ahead(const rmc_membership_t *membership)
{
    const rmc_view_state_t *view = &membership->view;
    const rmc_peer_t *parent = membership->overlay.parent;

    if (parent == NULL || membership->overlay.yielded || parent->status.view >= view->number ||
        is_fed(membership) ||
        !rmc_change_log_has(membership, parent->status.term, parent->status.view))
        return false;
    bool has_root = (parent->status.flags & RMC_STATUS_MAJORITY) && parent->status.lease_us > 0;
    return parent->status.term == view->term || (!has_root && !rmc_is_contested(membership));
}

static void start_feeding(rmc_peer_t *child)
{
    const rmc_membership_t *membership = child->membership;
    const rmc_status_t *status = &child->status;
    bool is_ahead = (status->flags & RMC_STATUS_AHEAD) || (status->term == membership->view.term &&
                                                           status->view > membership->view.number);

    /* A child with a higher number may have the last changes of a root that has since failed. */
    uint64_t granted_ns =
        rmc_excess(membership->side.lease_end_ns, rmc_span_ns(membership, RMC_SPAN_LEASE));
    bool may_replace =
        rmc_has_lease(membership) &&
        (status->view < membership->view.number || (status->flags & RMC_STATUS_YIELDED) ||
         membership->overlay.parent == NULL || granted_ns > child->attached_ns);

    if (rmc_change_log_has(membership, status->term, status->view))
        rmc_change_log_send(membership, child->link, status->view);
    else if (status->view == 0 ||
             (!is_ahead && may_replace &&
              (membership->root.state != RMC_ROOT_GATHERING || membership->root.has_term)))
        rmc_copy_send(child);
    else
        return;
    child->fed = true;
}

void rmc_feed_run(rmc_membership_t *membership)
{
    rmc_overlay_t *overlay = &membership->overlay;

    if (membership->view.number == 0 || overlay->yielded)
        return;
    RMC_EACH_CHILD (child, membership) {
        if (!child->fed)
            start_feeding(child);
    }
    if (!(membership->side.flags & RMC_STATUS_PARTIAL))
        rmc_change_log_trim(membership, rmc_excess(membership->side.stable, STABLE_CHANGES_KEPT));

    /* The parent takes changes only from a node that it knows as its child. */
    if (rmc_feed_is_ahead(membership) && overlay->pushed < membership->view.number &&
        overlay->parent->status.attachment == overlay->attachment) {
        rmc_change_log_send(membership, overlay->parent->link,
                            rmc_max(overlay->pushed, overlay->parent->status.view));
        overlay->pushed = membership->view.number;
    }
}
