/* What the program may ask of an agreed channel. The view that it has been told of is fixed, so
 * that needs no lock. */
#include "agreed/internal.h"

rmc_agreed_status_t rmc_agreed_status(const rmc_agreed_t *agreed)
{
    return (rmc_agreed_status_t){
        .max_length = agreed->max_length,
        .senders = agreed->reported.view != NULL ? agreed->reported.view->senders : 0,
        .receivers = agreed->known.receivers,
        .failure = agreed->known.failure,
        .has_window = agreed->sending.room > 0,
    };
}

int rmc_agreed_members(const rmc_agreed_t *agreed, rmc_view_member_t *members, size_t capacity)
{
    const rmc_epoch_t *view = agreed->reported.view;

    if (view == NULL)
        return RMC_ENOENT;
    for (uint32_t i = 0; i < view->count && i < capacity; i++)
        members[i] = (rmc_view_member_t){
            .name = view->members[i].name,
            .joined = view->members[i].joined_at == view->position,
            .receives = view->members[i].flags & RMC_ROLE_RECEIVES,
        };
    return (int)view->count;
}

int rmc_agreed_view(const rmc_agreed_t *agreed, rmc_view_t *view)
{
    int total = rmc_agreed_members(agreed, view->members, RMC_VIEW_MAX);

    if (total < 0)
        return total;
    view->number = agreed->reported.view->view_number;
    view->fresh = agreed->reported.view->state_origin == agreed->reported.view->id;
    view->count = (uint32_t)rmc_min((uint64_t)total, RMC_VIEW_MAX);
    view->total = (uint32_t)total;
    return 0;
}

int rmc_agreed_leader(const rmc_agreed_t *agreed, rmc_leader_t *leader)
{
    const rmc_epoch_t *view = agreed->reported.view;

    if (view == NULL)
        return RMC_ENOENT;
    if (agreed->reported.quorum_lost || agreed->reported.is_outside_view)
        return RMC_ENOQUORUM;
    *leader = (rmc_leader_t){
        .name = view->members[view->leader].name,
        .term = view->term,
        .is_self = rmc_member_id(&view->members[view->leader]) == agreed->own_id,
    };
    return 0;
}

int rmc_agreed_voters(const rmc_agreed_t *agreed, rmc_name_t *names, size_t capacity)
{
    const rmc_replica_t *replica = &agreed->endpoint.replica;

    agreed->ops->lock_passive(agreed->node);
    const rmc_epoch_t *epoch = rmc_replica_is_member(replica) ? rmc_replica_epoch(replica) : NULL;
    for (uint32_t slot = 0; epoch != NULL && slot < epoch->voter_count && slot < capacity; slot++)
        names[slot] = epoch->members[epoch->voters[slot]].name;
    int count = epoch != NULL ? (int)epoch->voter_count : RMC_ENOENT;
    agreed->ops->unlock_passive(agreed->node);
    return count;
}

int rmc_agreed_orderer(const rmc_agreed_t *agreed, rmc_name_t *name)
{
    const rmc_replica_t *replica = &agreed->endpoint.replica;

    agreed->ops->lock_passive(agreed->node);
    bool has_quorum = rmc_replica_has_quorum(replica);
    if (has_quorum)
        *name = rmc_replica_epoch(replica)->members[rmc_replica_epoch(replica)->orderer].name;
    agreed->ops->unlock_passive(agreed->node);
    return has_quorum ? 0 : RMC_ENOQUORUM;
}
