/* The nodes that a replica deals with, and which members the job's view has. There are no
 * heartbeats here: a member is present for as long as that view has its note. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

rmc_member_note_t rmc_replica_note(const rmc_replica_t *replica)
{
    const rmc_replica_admission_t *admission = &replica->admission;

    return (rmc_member_note_t){
        .join_id = admission->join_id,
        .group = admission->group,
        .flags = replica->settings.flags | (admission->leaving ? RMC_ROLE_LEAVING : 0U) |
                 (admission->was_cut_off ? RMC_ROLE_WAS_CUT_OFF : 0U),
        .state_epoch = rmc_epoch_ordinal(replica->delivery.state_epoch),
        .stuck_epoch = rmc_epoch_ordinal(replica->delivery.stuck_epoch),
        .view_number = admission->noted_view_number,
        .consumed = admission->noted_consumed,
    };
}

bool rmc_replica_names_voter(const rmc_replica_t *replica, uint32_t rank)
{
    for (uint32_t i = 0; i < replica->settings.voter_count; i++) {
        if (replica->settings.voters[i] == rank)
            return true;
    }
    return false;
}

rmc_standing_t rmc_replica_standing(const rmc_replica_t *replica, const rmc_epoch_member_t *member,
                                    rmc_opener_info_t *opener)
{
    if (rmc_member_id(member) == replica->id) {
        *opener = (rmc_opener_info_t){.name = member->name, .note = rmc_replica_note(replica)};
        return RMC_STANDING_PRESENT;
    }

    rmc_presence_t presence =
        replica->settings.ops->find_opener(replica, rmc_member_id(member), opener);
    if (presence == RMC_PRESENCE_ENDED)
        return RMC_STANDING_GONE;
    if (presence == RMC_PRESENCE_NOTED && opener->note.join_id == member->join_id)
        return RMC_STANDING_PRESENT;
    /* This node's view of the job may be older than the epoch's. And a node that has rejoined the
     * job is listed before its note is. */
    if (presence == RMC_PRESENCE_UNLISTED || replica->job.view < replica->view.epoch->job_view)
        return RMC_STANDING_ABSENT;
    return presence == RMC_PRESENCE_NOTED ||
                   rmc_name_generation(&opener->name) == rmc_name_generation(&member->name)
               ? RMC_STANDING_GONE
               : RMC_STANDING_ABSENT;
}

rmc_replica_peer_t *rmc_replica_find_peer(const rmc_replica_t *replica, uint64_t id)
{
    return rmc_map_get(&replica->peers.by_id, id);
}

rmc_replica_peer_t *rmc_replica_get_peer(rmc_replica_t *replica, const rmc_name_t *name)
{
    uint64_t id = rmc_name_id(name);
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, id);

    if (RMC_LIKELY(peer != NULL))
        return peer;
    peer = calloc(1, sizeof *peer);
    if (peer == NULL || rmc_map_put(&replica->peers.by_id, id, peer) != 0) {
        free(peer);
        return NULL;
    }
    peer->name = *name;
    peer->id = id;
    rmc_list_append(&replica->peers.all, &peer->in_peers);
    return peer;
}

static void free_peer(rmc_replica_t *replica, rmc_replica_peer_t *peer)
{
    rmc_map_remove(&replica->peers.by_id, peer->id, peer);
    rmc_list_remove(&peer->in_peers);
    rmc_list_remove(&peer->in_owed);
    rmc_list_remove(&peer->in_ahead);
    rmc_list_remove(&peer->in_awaiting);
    free(peer);
}

/* A member may be sending, and a node that is no member yet may be a voter of a later epoch. */
static bool is_needed(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    rmc_opener_info_t opener;

    if (epoch != NULL && rmc_epoch_find_id(epoch, peer->id) != RMC_NO_INDEX)
        return true;
    if (replica->settings.ops->find_opener(replica, peer->id, &opener) != RMC_PRESENCE_NOTED)
        return false;
    return peer->owed != 0 || peer->log.epoch > replica->view.id ||
           (peer->removed && opener.note.join_id == peer->join_id);
}

void rmc_replica_prune_peers(rmc_replica_t *replica)
{
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers) {
        if (!is_needed(replica, peer))
            free_peer(replica, peer);
    }
}

void rmc_replica_free_peers(rmc_replica_t *replica)
{
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers)
        free_peer(replica, peer);
    rmc_map_fini(&replica->peers.by_id, NULL);
}

void rmc_replica_note_log(rmc_replica_t *replica, rmc_replica_peer_t *peer, uint64_t epoch,
                          uint64_t end)
{
    if (epoch < peer->log.epoch)
        return;
    peer->log.end = epoch == peer->log.epoch ? rmc_max(peer->log.end, end) : end;
    peer->log.epoch = epoch;
    if (epoch > replica->view.id || (epoch == replica->view.id && end > replica->ordering.log.end))
        rmc_list_append(&replica->peers.ahead, &peer->in_ahead);
}

bool rmc_replica_is_evicted(const rmc_replica_t *replica, const rmc_epoch_member_t *member)
{
    const rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, rmc_member_id(member));

    return peer != NULL && peer->evicted && peer->join_id == member->join_id;
}

static void trace_presence(rmc_replica_t *replica, unsigned before)
{
    const rmc_replica_view_t *view = &replica->view;

    for (uint32_t slot = 0; slot < view->epoch->voter_count; slot++) {
        if (before & ~view->present & rmc_bit(slot))
            RMC_TRACE_PEER(replica, &rmc_voter_at(replica, slot)->name,
                           "is suspected: the job's view no longer has it on the channel");
    }
}

void rmc_replica_update_view(rmc_replica_t *replica)
{
    rmc_replica_view_t *view = &replica->view;
    const rmc_epoch_t *epoch = view->epoch;
    unsigned before = view->present;
    bool had_quorum = view->has_quorum;

    view->present = view->staying = view->waiting = 0;
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        const rmc_epoch_member_t *voter = rmc_voter_at(replica, slot);
        rmc_opener_info_t opener;
        if (rmc_replica_standing(replica, voter, &opener) != RMC_STANDING_PRESENT)
            continue;
        view->present |= rmc_bit(slot);
        if (!(opener.note.flags & RMC_ROLE_LEAVING) && !rmc_replica_is_evicted(replica, voter))
            view->staying |= rmc_bit(slot);
        if (slot != view->own_slot &&
            ((voter->flags & RMC_ROLE_RECEIVES) ||
             (slot == epoch->orderer_slot && rmc_epoch_has_followers(epoch))))
            view->waiting |= rmc_bit(slot);
    }
    view->can_decide = rmc_is_majority(replica, view->present);
    view->has_quorum = (uint32_t)__builtin_popcount(view->present) >= rmc_quorum(epoch);
    view->check = RMC_VIEW_UNCHECKED;

    /* A voter that comes back may have missed anything, and so may this node. */
    replica->ordering.owes_ack |= (view->present & ~before) != 0;
    replica->repair.is_in_doubt |= !view->has_quorum;
    replica->admission.was_cut_off |= had_quorum && !view->has_quorum;
    trace_presence(replica, before);
    if (view->has_quorum != had_quorum)
        RMC_TRACE_SELF(replica, "%s quorum: the job has %d of %u voters",
                       had_quorum ? "loses its" : "has a", __builtin_popcount(view->present),
                       epoch->voter_count);
}

void rmc_replica_set_job(rmc_replica_t *replica, const rmc_replica_job_t *job)
{
    replica->job = *job;
    if (rmc_replica_is_member(replica))
        rmc_replica_update_view(replica);
    rmc_replica_prune_peers(replica);
}

void rmc_replica_add_roles(rmc_replica_t *replica, unsigned flags)
{
    replica->settings.flags |= (uint8_t)flags;
    replica->view.check = RMC_VIEW_UNCHECKED;
}

/* A follower asks the orderer to evict, or another voter if the orderer is the one. */
static void pass_on_eviction(rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    uint32_t slot = view->epoch->orderer_slot;

    if (view->own_slot != RMC_NO_INDEX || view->staying == 0)
        return;
    if (!(view->staying & rmc_bit(slot)))
        slot = (uint32_t)__builtin_ctz(view->staying);
    rmc_owe_msg(replica, view->voters[slot], RMC_MSG_POLL);
}

int rmc_replica_evict(rmc_replica_t *replica, const rmc_name_t *member)
{
    const rmc_epoch_t *epoch = replica->view.epoch;

    for (uint32_t i = 0; rmc_replica_is_member(replica) && i < epoch->count; i++) {
        if (i == replica->view.own_index || !rmc_name_matches(member, &epoch->members[i].name))
            continue;
        rmc_replica_peer_t *peer = rmc_replica_get_peer(replica, &epoch->members[i].name);
        if (peer == NULL)
            return RMC_ENOMEM;
        peer->join_id = epoch->members[i].join_id;
        peer->evicted = true;
        rmc_replica_update_view(replica);
        pass_on_eviction(replica);
        return 0;
    }
    return RMC_ENOENT;
}
