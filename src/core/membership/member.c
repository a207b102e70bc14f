/* Looking members up in the view, and what other layers may know of one. */
#include "core/membership/internal.h"

rmc_member_record_t rmc_view_own_record(const rmc_membership_t *membership)
{
    const rmc_name_t *name = rmc_own_name(membership->ctx);

    return (rmc_member_record_t){
        .incarnation = name->incarnation,
        .rank = name->rank,
        .host_index = membership->tree->host_index,
        .host_id = rmc_links_host_id(membership->links),
        .address = rmc_adapter_transport(rmc_membership_network(membership))->address,
        .observer = rmc_context_is_observer(membership->ctx),
    };
}

rmc_job_member_t *rmc_view_find(const rmc_membership_t *membership, const rmc_name_t *pattern)
{
    const rmc_tree_t *tree = membership->tree;

    if (tree == NULL)
        return NULL;
    if (rmc_name_id(pattern) == 0)
        return rmc_map_get(&tree->view.by_rank, pattern->rank);

    rmc_job_member_t *member = rmc_map_get(&tree->view.by_id, rmc_name_id(pattern));
    bool current =
        member != NULL && !rmc_serial_after(rmc_incarnation_generation(&member->record.incarnation),
                                            rmc_name_generation(pattern));
    return current ? member : NULL;
}

rmc_job_member_t *rmc_view_get(const rmc_membership_t *membership,
                               const rmc_incarnation_t *incarnation)
{
    const rmc_tree_t *tree = membership->tree;
    rmc_job_member_t *member =
        tree != NULL ? rmc_map_get(&tree->view.by_id, rmc_incarnation_id(incarnation)) : NULL;
    bool same = member != NULL && rmc_incarnation_generation(&member->record.incarnation) ==
                                      rmc_incarnation_generation(incarnation);
    return same ? member : NULL;
}

rmc_job_member_t *rmc_view_next(const rmc_membership_t *membership, const rmc_job_member_t *member)
{
    if (membership->tree == NULL)
        return NULL;

    const rmc_list_t *members = &membership->tree->view.members;
    return rmc_list_owner(members, member != NULL ? member->in_view.next : members->next,
                          offsetof(rmc_job_member_t, in_view));
}

bool rmc_view_is_second_claimant(const rmc_membership_t *membership, const rmc_name_t *name)
{
    if (membership->tree == NULL || name->rank == RMC_RANK_NONE)
        return false;

    const rmc_job_member_t *member = rmc_view_get(membership, &name->incarnation);
    if (member != NULL)
        return member->second_claimant;
    RMC_LIST_EACH (rmc_job_member_t, departed, &membership->tree->view.departed, in_view) {
        if (!memcmp(&departed->record.incarnation, &name->incarnation, sizeof name->incarnation))
            member = departed;
    }
    return member != NULL && member->second_claimant;
}

void rmc_view_rejoin(rmc_membership_t *membership, const char *reason)
{
    if (!membership->tree->must_rejoin)
        RMC_TRACE(membership->ctx, "rejoining the job as a new generation: %s", reason);
    membership->tree->must_rejoin = true;
}

bool rmc_view_is_rejoining(const rmc_membership_t *membership)
{
    return membership->tree != NULL && membership->tree->must_rejoin;
}

const rmc_member_record_t *rmc_member_record(const rmc_job_member_t *member)
{
    return &member->record;
}

bool rmc_member_is_gone(const rmc_job_member_t *member, rmc_departure_t *how)
{
    if (member->gone && how != NULL)
        *how = (rmc_departure_t)member->departure;
    return member->gone;
}

bool rmc_member_has_returned(const rmc_job_member_t *member)
{
    return member->returned;
}

bool rmc_member_joined_after(const rmc_job_member_t *member, const rmc_job_member_t *other)
{
    return member->serial > other->serial;
}

void *rmc_member_stream_state(const rmc_job_member_t *member)
{
    return member->stream_state;
}

void rmc_member_set_stream_state(rmc_job_member_t *member, void *state)
{
    member->stream_state = state;
}

rmc_job_member_t *rmc_member_ref(rmc_job_member_t *member)
{
    member->references++;
    return member;
}
