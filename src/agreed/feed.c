/* The feed: one stream of committed entries, from the orderer to every member by the ordinary
 * fan-out. A member acknowledges an entry on that stream only once its program has consumed the
 * entry, so the relays' merged acknowledgements tell the orderer how far all followers have come.
 *
 * A stream holds consecutive entries. A new one starts at the first entry that some follower may
 * lack, so after a change of orderer no follower has to ask for anything. */
#include "agreed/replica_parts.h"

static bool is_follower(const rmc_epoch_t *epoch, uint32_t index)
{
    return index != RMC_NO_INDEX && !(epoch->members[index].flags & RMC_ROLE_VOTES);
}

/* The stream's acknowledgements no longer speak for the follower, from `position` on. */
static void mark_missed(rmc_replica_t *replica, const rmc_epoch_member_t *follower,
                        uint64_t position)
{
    rmc_replica_peer_t *peer = rmc_replica_get_peer(replica, &follower->name);

    position = rmc_max(position, follower->joined_at);
    if (peer == NULL) {
        replica->feed.lacks_memory = true;
    } else if (!peer->missed) {
        peer->missed = true;
        peer->missed_from = position;
    }
    replica->feed.limit = rmc_min(replica->feed.limit, position);
}

/* The stream serves the followers whose notes the job's view has. */
static void find_missed(rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    rmc_replica_feed_t *feed = &replica->feed;
    rmc_opener_info_t opener;

    feed->limit = feed->lacks_memory ? feed->limit : UINT64_MAX;
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers) {
        if (peer->missed)
            feed->limit = rmc_min(feed->limit, peer->missed_from);
    }
    for (uint32_t i = 0; i < epoch->count; i++) {
        bool may_lack_session =
            feed->has_dropped_joiner && epoch->members[i].joined_at == epoch->position;
        if (is_follower(epoch, i) &&
            (may_lack_session ||
             rmc_replica_standing(replica, &epoch->members[i], &opener) != RMC_STANDING_PRESENT))
            mark_missed(replica, &epoch->members[i], feed->confirmed);
    }
}

void rmc_replica_on_feed_ended(rmc_replica_t *replica, uint64_t id, uint64_t consumed_count)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    uint32_t index = replica->feed.is_open ? rmc_epoch_find_id(epoch, id) : RMC_NO_INDEX;
    rmc_opener_info_t opener;

    if (replica->feed.is_open && index == RMC_NO_INDEX &&
        replica->settings.ops->find_opener(replica, id, &opener) == RMC_PRESENCE_NOTED &&
        !(opener.note.flags & RMC_ROLE_LEAVING))
        replica->feed.has_dropped_joiner = true;
    if (!is_follower(epoch, index))
        return;
    /* A session that starts within the stream counts as having consumed all before its start. Its
     * follower was marked already, as absent or by the end of an earlier session. */
    mark_missed(replica, &epoch->members[index],
                consumed_count > 0 ? replica->feed.first + consumed_count : 0);
}

void rmc_replica_on_feed_settled(rmc_replica_t *replica, uint64_t count)
{
    rmc_replica_feed_t *feed = &replica->feed;

    if (feed->is_open && count > 0)
        feed->acknowledged = feed->first + count;
}

static void tell_awaiting(rmc_replica_t *replica, bool all)
{
    uint64_t settled = replica->ordering.settled;

    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.awaiting, in_awaiting) {
        if (!all && settled <= peer->awaits_from)
            continue;
        rmc_owe_msg(replica, peer, RMC_MSG_ACK);
        peer->awaits_from = rmc_max(peer->awaits_from, settled);
        if (settled >= peer->awaits_until)
            rmc_list_remove(&peer->in_awaiting);
    }
}

void rmc_replica_on_feed_stalled(rmc_replica_t *replica, uint64_t id)
{
    rmc_laggards_t *laggards = &replica->ordering.laggards;

    for (unsigned i = 0; i < laggards->count; i++) {
        if (laggards->ids[i] == id)
            return;
    }
    if (laggards->count == RMC_LAGGARDS_MAX)
        return;
    laggards->ids[laggards->count++] = id;
    replica->ordering.owes_ack = true;
    tell_awaiting(replica, true);
}

void rmc_feed_note_unsettled(rmc_replica_t *replica, rmc_replica_peer_t *follower, uint64_t first,
                             uint64_t end)
{
    if (!rmc_listed(&follower->in_awaiting) || first < follower->awaits_from)
        follower->awaits_from = first;
    follower->awaits_until = rmc_max(follower->awaits_until, end);
    rmc_list_append(&replica->peers.awaiting, &follower->in_awaiting);
}

void rmc_feed_on_settled(rmc_replica_t *replica)
{
    replica->ordering.laggards.count = 0;
    tell_awaiting(replica, false);
}

void rmc_feed_on_epoch_end(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    const rmc_epoch_t *epoch = replica->view.epoch;

    /* Followers learn from the feed that they are removed, or are to vote. */
    if (rmc_epoch_has_followers(epoch))
        replica->feed.end = next->position + 1;
    else
        replica->feed.confirmed = next->position;
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers) {
        uint32_t index = rmc_epoch_find_id(epoch, peer->id);
        peer->missed &= index != RMC_NO_INDEX &&
                        is_follower(next, rmc_epoch_find_same(next, &epoch->members[index]));
    }
}

void rmc_feed_on_epoch(rmc_replica_t *replica)
{
    if (replica->feed.is_open)
        find_missed(replica);
}

static void close_stream(rmc_replica_t *replica)
{
    replica->feed.is_open = replica->feed.lacks_memory = replica->feed.has_dropped_joiner = false;
    replica->settings.ops->close_feed(replica);
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers)
        peer->missed = false;
}

/* Whether a follower that the stream has missed is still there, and so needs a new stream. */
static bool has_missed_a_stayer(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;

    return replica->feed.is_open && replica->feed.limit != UINT64_MAX && !view->has_absent &&
           view->check == RMC_VIEW_CURRENT;
}

void rmc_replica_run_feed(rmc_replica_t *replica)
{
    const rmc_replica_ordering_t *ordering = &replica->ordering;
    rmc_replica_feed_t *feed = &replica->feed;
    bool is_orderer = rmc_replica_is_orderer(replica);

    if (feed->is_open && is_orderer)
        feed->confirmed = rmc_max(feed->confirmed, rmc_min(feed->acknowledged, feed->limit));

    bool has_followers = is_orderer && rmc_epoch_has_followers(replica->view.epoch);
    uint64_t start = rmc_max(ordering->log.first, feed->confirmed);
    uint64_t end = has_followers ? ordering->committed : feed->end;
    bool is_needed =
        has_followers || (is_orderer && (feed->is_open ? feed->acknowledged : start) < feed->end);
    bool restarts =
        rmc_replica_timer_expired(replica, &replica->timers.restart, has_missed_a_stayer(replica),
                                  0, RMC_AGREED_FEED_RESTART_NS);

    if (restarts)
        RMC_TRACE_SELF(replica, "starts the feed again: a follower has lost its place in it");
    if (feed->is_open && (!is_needed || restarts || (feed->next < start && feed->next < end)))
        close_stream(replica);
    if (!is_needed || (!feed->is_open && start >= end))
        return;
    if (!feed->is_open) {
        feed->is_open = true;
        feed->first = feed->next = start;
        feed->acknowledged = 0;
        find_missed(replica);
    }
    for (; feed->next < end; feed->next++) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(&ordering->log, feed->next);
        if (!rmc_replica_send(replica, RMC_TO_FEED, entry->bytes, entry->size))
            return;
    }
}
