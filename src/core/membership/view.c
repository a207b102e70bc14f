/* How members enter and leave the view. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* The oldest second claimant, if there is one, takes the rank. */
static void give_up_rank(rmc_tree_t *tree, const rmc_job_member_t *member)
{
    rmc_view_state_t *view = &tree->view;
    uint32_t rank = member->record.rank;

    if (rank == RMC_RANK_NONE)
        return;
    if (member->second_claimant) {
        view->second_claimants--;
        rmc_heartbeat_start(tree->membership); /* for rmc_member_events_catch_up */
        return;
    }
    RMC_LIST_EACH (rmc_job_member_t, heir, &view->members, in_view) {
        if (view->second_claimants == 0)
            break;
        if (heir->record.rank == rank) {
            view->second_claimants--;
            rmc_map_put(&view->by_rank, rank, heir);
            rmc_connect_on_member(tree, heir);
            heir->second_claimant = false;
            tree->membership->ops->on_claim_settled(tree->membership->links, heir, true);
            return;
        }
    }
    rmc_map_remove(&view->by_rank, rank, member);
}

static void mark_gone(rmc_tree_t *tree, rmc_job_member_t *member, rmc_departure_t how)
{
    rmc_membership_t *membership = tree->membership;
    rmc_name_t name = rmc_record_name(&member->record, membership->ctx);
    rmc_link_t *link = rmc_links_by_id(membership->links, rmc_name_id(&name));

    assert(!member->gone);
    rmc_member_ref(member);
    member->gone = membership->recheck = true;
    member->departure = (uint8_t)how;
    rmc_map_remove(&tree->view.by_id, rmc_name_id(&name), member);
    rmc_list_remove(&member->in_view);
    rmc_list_append(&tree->view.departed, &member->in_view);
    tree->view.id_sum -= member->record.observer ? 0 : rmc_name_summand(&name);
    give_up_rank(tree, member);
    rmc_overlay_on_member(tree, member);

    /* A member that leaves has its last frames and its own goodbye on the way over the link. */
    if (link != NULL && rmc_peer_member(link) == member &&
        (how != RMC_DEPARTURE_LEFT || !rmc_link_is_up(link)))
        rmc_link_abort_later(link, how);
    rmc_subscription_table_forget(tree, member);
    membership->ops->on_left(membership->links, member, &name);
    rmc_connect_flush(tree, member, NULL);
    if (tree->successor == member)
        tree->successor = NULL;
    rmc_member_unref(membership, member);
}

static rmc_frame_t gone_frame(const rmc_member_record_t *record, rmc_departure_t how)
{
    return (rmc_frame_t){.kind = RMC_FRAME_GONE, .flags = (uint8_t)how, .member = *record};
}

void rmc_view_remove(rmc_tree_t *tree, rmc_job_member_t *member, rmc_departure_t how,
                     const rmc_peer_t *source)
{
    rmc_context_t *ctx = tree->membership->ctx;
    rmc_name_t name = rmc_record_name(&member->record, ctx);
    rmc_frame_t gone = gone_frame(&member->record, how);

    if (member->gone)
        return;
    RMC_TRACE(ctx, "removing %s from the view, on the word of %s: %s", rmc_name_text(&name).text,
              source != NULL ? rmc_name_text(rmc_link_name(source->link)).text : "this node",
              how == RMC_DEPARTURE_LEFT ? "it has left" : rmc_departure_cause(how));
    rmc_overlay_flood(tree, source, &gone);
    rmc_tombstone_add(tree->membership, &name, rmc_name_generation(rmc_own_name(ctx)), how);
    mark_gone(tree, member, how);
}

void rmc_view_clear(rmc_tree_t *tree)
{
    rmc_job_member_t *member;

    tree->successor = NULL;
    while ((member = RMC_LIST_FIRST(&tree->view.members, rmc_job_member_t, in_view)) != NULL)
        mark_gone(tree, member, RMC_DEPARTURE_RESET);
}

bool rmc_view_is_outnumbered(const rmc_tree_t *tree, uint64_t host_id)
{
    const rmc_membership_t *membership = tree->membership;

    if (rmc_context_is_observer(membership->ctx) ||
        tree->view.by_id.count + 1 < membership->tombstones.silent)
        return true;
    /* No partition runs between neighbours. */
    if (rmc_links_share_host(membership->links, host_id))
        return false;
    /* A host that is cut off has not had time to give up more than a few. */
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_link_is_up(link) && !rmc_link_is_unreachable(link) && !rmc_link_is_self(link) &&
            (!rmc_link_is_local(link) || rmc_peer_of(link) == tree->overlay.parent))
            return false;
    }
    return membership->tombstones.silent > 0;
}

static int add(rmc_tree_t *tree, const rmc_member_record_t *record, rmc_job_member_t **out)
{
    rmc_view_state_t *view = &tree->view;
    rmc_name_t name = rmc_record_name(record, tree->membership->ctx);
    rmc_job_member_t *member = malloc(sizeof *member);
    rmc_queued_event_t *joined =
        rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_JOINED, .peer = name});
    bool ranked = record->rank != RMC_RANK_NONE;
    bool second = ranked && rmc_map_get(&view->by_rank, record->rank) != NULL;

    if (member == NULL || joined == NULL ||
        rmc_map_put(&view->by_id, rmc_record_id(record), member) != 0 ||
        (ranked && !second && rmc_map_put(&view->by_rank, record->rank, member) != 0)) {
        if (member != NULL)
            rmc_map_remove(&view->by_id, rmc_record_id(record), member);
        free(member);
        rmc_queued_event_destroy(joined);
        return RMC_ENOMEM;
    }
    *member = (rmc_job_member_t){
        .record = *record, .serial = view->joins++, .second_claimant = second, .joined = joined};
    view->second_claimants += second;
    view->id_sum += record->observer ? 0 : rmc_name_summand(&name);
    rmc_list_append(&view->members, &member->in_view);
    *out = member;
    return 0;
}

/* The tombstone that covers this generation of the node, or NULL. */
static const rmc_tombstone_t *find_tombstone(const rmc_membership_t *membership,
                                             const rmc_name_t *name)
{
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(membership, name);
    bool covers = tombstone != NULL && !rmc_serial_after(rmc_name_generation(name),
                                                         rmc_name_generation(&tombstone->name));
    return covers ? tombstone : NULL;
}

/* News of a member goes to every overlay link but `source`'s. */
static int learn(rmc_tree_t *tree, const rmc_member_record_t *record, const rmc_peer_t *source,
                 rmc_job_member_t **out)
{
    rmc_membership_t *membership = tree->membership;
    rmc_name_t name = rmc_record_name(record, membership->ctx);
    uint64_t id = rmc_name_id(&name);
    rmc_job_member_t *known = rmc_map_get(&tree->view.by_id, id);
    bool is_outdated =
        known != NULL && rmc_serial_after(rmc_incarnation_generation(&known->record.incarnation),
                                          rmc_name_generation(&name));

    *out = rmc_view_get(membership, &record->incarnation);
    if (*out != NULL || id == rmc_own_id(membership->ctx) || id == 0 || is_outdated ||
        find_tombstone(membership, &name) != NULL)
        return 0;
    if (known == NULL && tree->view.by_id.count >= membership->settings.max_peers) {
        rmc_membership_report_full(membership, &name);
        return 0;
    }

    bool returned =
        known != NULL || rmc_tombstone_find(membership, &name) != NULL || tree->has_rejoined;
    if (known != NULL)
        rmc_view_remove(tree, known, RMC_DEPARTURE_RESET, source);
    int rc = add(tree, record, out);
    if (rc != 0)
        return rc;
    (*out)->returned = returned;
    rmc_tombstone_remove(membership, &name);
    rmc_overlay_flood(tree, source, &(rmc_frame_t){.kind = RMC_FRAME_MEMBER, .member = *record});
    rmc_member_events_raise(tree, *record);
    rmc_overlay_on_member(tree, *out);
    rmc_connect_on_member(tree, *out);
    return 0;
}

int rmc_view_learn(rmc_membership_t *membership, const rmc_member_record_t *record,
                   rmc_job_member_t **out)
{
    return learn(membership->tree, record, NULL, out);
}

void rmc_view_forward_departure(rmc_link_t *link, const rmc_member_record_t *record)
{
    const rmc_membership_t *membership = rmc_peer_of(link)->membership;
    rmc_name_t name = rmc_record_name(record, membership->ctx);
    const rmc_tombstone_t *tombstone = find_tombstone(membership, &name);

    if (tombstone != NULL) {
        rmc_frame_t gone = gone_frame(record, tombstone->how);
        rmc_link_queue_frame(link, &gone);
    }
}

int rmc_view_on_member(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    rmc_membership_t *membership = peer->membership;
    rmc_name_t name = rmc_record_name(&frame->member, membership->ctx);
    rmc_job_member_t *member;

    int rc = learn(membership->tree, &frame->member, peer, &member);
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(membership, &name);
    if (rc != 0 || member != NULL || tombstone == NULL || rmc_name_id(&name) == 0)
        return rc;

    /* Two parts of the job disagree. If they were cut off from each other, the smaller rejoins. */
    if (rmc_departure_may_return(tombstone->how) &&
        rmc_view_is_outnumbered(membership->tree, frame->member.host_id)) {
        RMC_TRACE(membership->ctx, "a larger part of the job still has %s as a member",
                  rmc_name_text(&name).text);
        rmc_view_rejoin(membership, "it is on the smaller side of a partition");
    } else {
        rmc_frame_t gone = gone_frame(&frame->member, tombstone->how);
        rmc_link_queue_frame(peer->link, &gone);
    }
    return 0;
}

int rmc_view_on_gone(rmc_peer_t *peer, const rmc_frame_t *frame)
{
    rmc_membership_t *membership = peer->membership;
    rmc_name_t name = rmc_record_name(&frame->member, membership->ctx);
    rmc_job_member_t *member = rmc_view_get(membership, &name.incarnation);
    rmc_departure_t how = (rmc_departure_t)frame->flags;
    uint32_t own_generation = rmc_name_generation(rmc_own_name(membership->ctx));
    uint64_t id = rmc_name_id(&name);

    if (how > RMC_DEPARTURE_RESET || id == 0)
        return RMC_EPROTO;
    /* A tool that cannot reach a member must not put it out of the job. */
    if (rmc_link_peer(peer->link)->observer)
        return 0;
    if (id == rmc_own_id(membership->ctx)) {
        if (rmc_name_generation(&name) != own_generation)
            return 0;
        RMC_TRACE(membership->ctx, "%s says that the job has removed this node",
                  rmc_name_text(rmc_link_name(peer->link)).text);
        rmc_view_rejoin(membership, "it has been given up");
    } else if (member != NULL) {
        rmc_view_remove(membership->tree, member, how, peer);
    } else if (rmc_map_get(&membership->tree->view.by_id, id) == NULL &&
               rmc_tombstone_find(membership, &name) == NULL) {
        rmc_tombstone_add(membership, &name, own_generation, how);
    }
    return 0;
}
