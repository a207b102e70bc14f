/* Members repair each other: a replica whose log has stopped growing fetches entries from a peer
 * whose log is longer. */
#include "agreed/replica_parts.h"

static bool is_in_later_epoch(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return rmc_is_reachable(peer) && peer->log.epoch > replica->view.epoch.id &&
           rmc_same_group(peer->log.epoch, replica->view.epoch.id);
}

static bool can_catch_up_from(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return is_in_later_epoch(replica, peer) && peer->hello.joined_at <= replica->ordering.committed;
}

static bool any_peer(const rmc_replica_t *replica,
                     bool (*matches)(const rmc_replica_t *, const rmc_replica_peer_t *))
{
    for (unsigned i = 0; i < replica->peers.count; i++) {
        if (matches(replica, replica->peers.all[i]))
            return true;
    }
    return false;
}

bool rmc_repair_sees_later_epoch(const rmc_replica_t *replica)
{
    return any_peer(replica, is_in_later_epoch);
}

bool rmc_repair_can_catch_up(const rmc_replica_t *replica)
{
    return any_peer(replica, can_catch_up_from);
}

/* A joiner asks any member, since it may have missed the view that admitted it. */
static bool is_ahead(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    if (rmc_replica_state(replica) == RMC_REPLICA_JOINING)
        return rmc_is_reachable(peer) && peer->hello.epoch != 0;
    return can_catch_up_from(replica, peer) ||
           (rmc_is_reachable(peer) && peer->log.epoch == replica->view.epoch.id &&
            peer->log.end > replica->ordering.log.end);
}

void rmc_repair_run(rmc_replica_t *replica)
{
    bool active =
        rmc_replica_state(replica) == RMC_REPLICA_JOINING || rmc_replica_is_member(replica);
    rmc_replica_peer_t *ahead[RMC_REPLICA_PEERS_MAX];
    unsigned count = 0;

    for (unsigned i = 0; active && i < replica->peers.count; i++) {
        if (is_ahead(replica, replica->peers.all[i]))
            ahead[count++] = replica->peers.all[i];
    }
    bool changing = count > 0 && (rmc_is_wedged(replica) || rmc_repair_can_catch_up(replica));
    uint64_t progress =
        replica->ordering.log.end + replica->view.epoch.id + replica->change.promised;
    if (rmc_replica_timer_expired(replica, &replica->timers.fetch, count > 0, progress,
                                  changing ? RMC_AGREED_FETCH_CHANGING_NS
                                           : RMC_AGREED_FETCH_STEADY_NS) &&
        count > 0)
        rmc_owe_msg(ahead[replica->repair.fetches++ % count], RMC_MSG_FETCH);
}

void rmc_repair_on_fetch(rmc_replica_t *replica, const rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    const rmc_epoch_t *epoch = &replica->view.epoch;
    const rmc_entry_log_t *log = &replica->ordering.log;
    rmc_replica_peer_t *peer = msg->from;
    uint8_t index = rmc_epoch_find(epoch, peer->id, header->tag);
    uint64_t joined_at = index != RMC_NO_INDEX ? epoch->members[index].joined_at : UINT64_MAX;
    bool joining = header->epoch == 0;

    if (!joining && (!rmc_same_group(header->epoch, epoch->id) || header->epoch > epoch->id))
        return;
    if (!joining && joined_at > header->number) {
        RMC_TRACE_PEER(replica, &peer->name, "its fetch is refused: a view has removed it");
        peer->repair.refused_join_id = header->tag;
        rmc_owe_msg(peer, RMC_MSG_NOT_MEMBER);
        return;
    }
    uint64_t start = joining ? joined_at : header->number;
    if (peer->repair.serving || start < log->first || start >= log->end)
        return;
    peer->repair.serving = true;
    peer->repair.next = start;
    peer->repair.request = *header;
}

void rmc_repair_on_not_member(rmc_replica_t *replica, const rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;

    if (header->tag == replica->admission.join_id && header->epoch > replica->view.epoch.id &&
        rmc_same_group(header->epoch, replica->view.epoch.id))
        rmc_replica_lose_membership(replica, "a member of a later epoch says that it was removed");
}

void rmc_repair_serve(rmc_replica_t *replica, rmc_replica_peer_t *peer)
{
    const rmc_entry_log_t *log = &replica->ordering.log;
    const rmc_msg_header_t *request = &peer->repair.request;

    for (peer->repair.next = rmc_max(peer->repair.next, log->first);
         rmc_replica_is_member(replica) && peer->repair.next < log->end; peer->repair.next++) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(log, peer->repair.next);
        rmc_msg_header_t header = rmc_msg_header_read(entry->bytes);
        bool peer_has_it = header.type == RMC_MSG_DATA && header.epoch == request->epoch &&
                           header.position < request->position;
        if (!peer_has_it && !rmc_replica_send(replica, peer->id, entry->bytes, entry->size))
            return;
    }
    peer->repair.serving = false;
}
