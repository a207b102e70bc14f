/* The other nodes that have the channel open: their hellos, and which of them are suspected. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

rmc_replica_peer_t *rmc_replica_find_peer(const rmc_replica_t *replica, uint64_t id)
{
    for (unsigned i = 0; i < replica->peers.count; i++) {
        if (replica->peers.all[i]->id == id)
            return replica->peers.all[i];
    }
    return NULL;
}

bool rmc_replica_reaches(const rmc_replica_t *replica, uint64_t id)
{
    const rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, id);
    return peer != NULL && rmc_is_reachable(peer);
}

uint8_t rmc_replica_find_member(const rmc_replica_t *replica, const rmc_name_t *pattern)
{
    for (uint8_t i = 0; i < replica->view.epoch.count; i++) {
        if (rmc_name_matches(pattern, &replica->view.epoch.members[i].name))
            return i;
    }
    return RMC_NO_INDEX;
}

const rmc_name_t *rmc_replica_take_removed(rmc_replica_t *replica)
{
    for (unsigned i = 0; i < replica->peers.count; i++) {
        rmc_replica_peer_t *peer = replica->peers.all[i];
        bool removed = peer->newly_removed;
        peer->newly_removed = false;
        if (removed && rmc_is_reachable(peer) && !(peer->hello.flags & RMC_HELLO_LEAVING))
            return &peer->name;
    }
    return NULL;
}

void rmc_replica_peer_note_log(rmc_replica_peer_t *peer, uint64_t epoch, uint64_t end)
{
    if (epoch > peer->log.epoch || !rmc_same_group(epoch, peer->log.epoch)) {
        peer->log.epoch = epoch;
        peer->log.end = end;
    } else if (epoch == peer->log.epoch) {
        peer->log.end = rmc_max(peer->log.end, end);
    }
}

rmc_replica_hello_t rmc_replica_own_hello(const rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = &replica->view.epoch;
    rmc_replica_hello_t hello = {
        .join_id = replica->admission.join_id,
        .flags =
            (uint8_t)(replica->settings.flags |
                      (rmc_is_established(replica) ? RMC_HELLO_HAS_QUORUM : 0U) |
                      (replica->admission.leaving ? RMC_HELLO_LEAVING : 0U) |
                      (replica->election.is_candidate ? RMC_HELLO_CANDIDATE : 0U) |
                      (rmc_replica_state(replica) == RMC_REPLICA_LEFT ? RMC_HELLO_GOODBYE : 0U)),
        .member_count = epoch->count,
        .epoch = epoch->id,
        .state_epoch = replica->delivery.state_epoch,
        .joined_at = epoch->id != 0 ? epoch->members[replica->view.own_index].joined_at : 0,
        .view_number = replica->delivery.view_number,
        .consumed = replica->ordering.consumed,
        .max_size = replica->settings.max_size,
        .candidacy = replica->election.candidacy,
    };

    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (peer->state == RMC_REPLICA_PEER_REACHABLE)
            hello.heard[hello.heard_count++] = rmc_join_token(peer->id, peer->hello.join_id);
    }
    return hello;
}

/* A rank belongs to one node at a time, so another node with this rank proves this one dead. */
static bool has_successor(const rmc_replica_t *replica, const rmc_name_t *name)
{
    if (name->rank == RMC_RANK_NONE)
        return false;
    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (rmc_is_reachable(peer) && peer->name.rank == name->rank &&
            peer->id != rmc_name_id(name))
            return true;
    }
    return name->rank == replica->settings.name.rank;
}

static void classify_member(rmc_replica_t *replica, unsigned index)
{
    rmc_replica_view_t *view = &replica->view;
    const rmc_epoch_member_t *member = &view->epoch.members[index];
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, rmc_name_id(&member->name));
    bool rejoined =
        peer != NULL &&
        (peer->hello.join_id != member->join_id ||
         (peer->hello.epoch != 0 && !rmc_same_group(peer->hello.epoch, view->epoch.id)));

    peer = view->peers[index] = rejoined ? NULL : peer;
    bool reachable = peer != NULL && rmc_is_reachable(peer);
    if (reachable)
        view->reachable |= rmc_bit(index);
    else if (rejoined || (peer != NULL && peer->state == RMC_REPLICA_PEER_DEPARTED) ||
             has_successor(replica, &member->name))
        view->gone |= rmc_bit(index);
    if (!reachable || peer->evicted || (peer->hello.flags & RMC_HELLO_LEAVING))
        view->to_remove |= rmc_bit(index);
}

/* A joiner remembers members that it no longer reaches, since they may still run the channel. */
static bool may_still_be_member(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return !rmc_replica_is_member(replica) && peer->hello.epoch != 0 &&
           peer->state != RMC_REPLICA_PEER_DEPARTED && !has_successor(replica, &peer->name);
}

static void free_unneeded_peers(rmc_replica_t *replica)
{
    rmc_replica_peers_t *peers = &replica->peers;

    for (unsigned i = peers->count; i-- > 0;) {
        rmc_replica_peer_t *peer = peers->all[i];
        if (rmc_is_reachable(peer) || may_still_be_member(replica, peer) ||
            rmc_replica_find_member(replica, &peer->name) != RMC_NO_INDEX)
            continue;
        peers->all[i] = peers->all[--peers->count];
        free(peer);
    }
}

void rmc_replica_update_view(rmc_replica_t *replica)
{
    rmc_replica_view_t *view = &replica->view;
    bool had_quorum = view->has_quorum;

    free_unneeded_peers(replica);
    memset((void *)view->peers, 0, sizeof view->peers);
    view->reachable = view->epoch.count > 0 ? rmc_bit(view->own_index) : 0;
    view->gone = view->to_remove = 0;
    for (unsigned i = 0; i < view->epoch.count; i++) {
        if (i != view->own_index)
            classify_member(replica, i);
    }
    view->has_quorum = rmc_is_majority(replica, view->reachable);
    view->check = RMC_VIEW_UNCHECKED;
    replica->peers.owes_hello |= view->has_quorum != had_quorum;
    if (view->has_quorum != had_quorum && view->epoch.count > 0)
        RMC_TRACE_SELF(replica, "%s quorum: reaches %d of %u members",
                       had_quorum ? "loses its" : "has a", __builtin_popcountll(view->reachable),
                       view->epoch.count);
}

static rmc_replica_peer_t *add_peer(rmc_replica_t *replica, const rmc_name_t *name)
{
    if (replica->peers.count == RMC_REPLICA_PEERS_MAX)
        return NULL;
    rmc_replica_peer_t *peer = calloc(1, sizeof *peer);
    if (peer != NULL) {
        peer->id = rmc_name_id(name);
        replica->peers.all[replica->peers.count++] = peer;
    }
    return peer;
}

void rmc_replica_on_hello(rmc_replica_t *replica, const rmc_name_t *from, rmc_codec_t *body)
{
    rmc_replica_hello_t hello = {0};
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, rmc_name_id(from));

    rmc_codec_replica_hello(body, &hello);
    if (body->failed || rmc_name_id(from) == replica->id)
        return;
    if (hello.flags & RMC_HELLO_GOODBYE) {
        rmc_replica_on_peer_lost(replica, rmc_name_id(from), true);
        return;
    }
    if (peer == NULL && (peer = add_peer(replica, from)) == NULL)
        return;

    if (peer->hello.join_id != hello.join_id)
        *peer = (rmc_replica_peer_t){.id = peer->id};
    if (!rmc_is_reachable(peer))
        RMC_TRACE_PEER(replica, from, "is reachable, as a %s",
                       hello.epoch != 0 ? "member" : "joiner");
    /* The peer may have missed this node's last hello and acknowledgement. */
    if (peer->state != RMC_REPLICA_PEER_REACHABLE ||
        !rmc_hello_lists(&hello, replica->id, replica->admission.join_id))
        rmc_replica_schedule_hello(replica);
    peer->name = *from;
    peer->state = RMC_REPLICA_PEER_REACHABLE;
    peer->removed_since_hello = false;
    peer->hello = hello;
    rmc_replica_peer_note_log(peer, hello.epoch, 0);
    rmc_replica_update_view(replica);
}

/* The next hello does not list the peer, which makes it repeat its hello and acknowledgement. */
void rmc_replica_on_gap(rmc_replica_t *replica, uint64_t id)
{
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, id);

    if (peer != NULL && rmc_is_reachable(peer))
        peer->state = RMC_REPLICA_PEER_GAP_SEEN;
    rmc_replica_schedule_hello(replica);
}

static void lose_peer(rmc_replica_t *replica, uint64_t id, rmc_replica_peer_state_t state,
                      const char *why)
{
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, id);

    replica->peers.owes_hello |= rmc_replica_state(replica) != RMC_REPLICA_LEFT;
    if (peer == NULL)
        return;
    if (peer->state != RMC_REPLICA_PEER_DEPARTED && peer->state != state) {
        RMC_TRACE_PEER(replica, &peer->name, "%s", why);
        peer->state = state;
    }
    peer->repair.serving = false;
    peer->owed = 0;
    rmc_replica_update_view(replica);
}

void rmc_replica_on_peer_lost(rmc_replica_t *replica, uint64_t id, bool departed)
{
    if (departed)
        lose_peer(replica, id, RMC_REPLICA_PEER_DEPARTED, "has left the channel");
    else
        lose_peer(replica, id, RMC_REPLICA_PEER_SUSPECTED,
                  "is suspected: it was reported as failed");
}

void rmc_replica_schedule_hello(rmc_replica_t *replica)
{
    if (rmc_replica_state(replica) != RMC_REPLICA_LEFT)
        replica->peers.owes_hello = replica->ordering.owes_ack = true;
}

void rmc_replica_add_roles(rmc_replica_t *replica, unsigned flags)
{
    replica->settings.flags |= (uint8_t)flags;
    replica->view.check = RMC_VIEW_UNCHECKED;
    rmc_replica_schedule_hello(replica);
}

int rmc_replica_evict(rmc_replica_t *replica, const rmc_name_t *member)
{
    uint8_t index = rmc_replica_find_member(replica, member);
    if (index == RMC_NO_INDEX || replica->view.peers[index] == NULL)
        return RMC_ENOENT;
    replica->view.peers[index]->evicted = true;
    rmc_replica_update_view(replica);
    return 0;
}

/* Whether some node has the channel open, but it and this node do not hear each other yet. */
static bool lacks_two_way_peer(const rmc_replica_t *replica)
{
    unsigned two_way = 0;
    unsigned reachable = 0;

    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        reachable += rmc_is_reachable(peer);
        two_way += peer->state == RMC_REPLICA_PEER_REACHABLE &&
                   rmc_hello_lists(&peer->hello, replica->id, replica->admission.join_id);
    }
    return two_way < rmc_min(rmc_max(reachable, replica->job.others), RMC_REPLICA_PEERS_MAX);
}

/* One timer serves all peers with a gap, one after another. */
static void suspect_if_silent_after_gap(rmc_replica_t *replica)
{
    uint64_t id = 0;

    for (unsigned i = 0; i < replica->peers.count; i++) {
        if (replica->peers.all[i]->state == RMC_REPLICA_PEER_GAP_SEEN)
            id = replica->peers.all[i]->id;
    }
    if (rmc_replica_timer_expired(replica, &replica->timers.gap, id != 0, id,
                                  RMC_AGREED_GAP_ANSWER_NS)) {
        lose_peer(replica, id, RMC_REPLICA_PEER_SUSPECTED,
                  "is suspected: messages from it were lost, and it has sent no hello since");
        rmc_replica_run_by(replica, replica->now_ns); /* admission has run, and must see this */
    }
}

void rmc_replica_run_peers(rmc_replica_t *replica)
{
    suspect_if_silent_after_gap(replica);

    rmc_replica_state_t state = rmc_replica_state(replica);
    bool must_repeat =
        state == RMC_REPLICA_JOINING || (state != RMC_REPLICA_LEFT && lacks_two_way_peer(replica));
    replica->peers.owes_hello |=
        rmc_replica_timer_expired(replica, &replica->timers.hello, must_repeat, replica->job.others,
                                  RMC_AGREED_HELLO_REPEAT_NS);
    if (!replica->peers.owes_hello)
        return;

    rmc_replica_hello_t hello = rmc_replica_own_hello(replica);
    rmc_msg_writer_t writer;
    rmc_msg_writer_begin(&writer, (rmc_msg_header_t){.type = RMC_MSG_HELLO});
    rmc_codec_replica_hello(&writer.codec, &hello);
    replica->peers.owes_hello = !rmc_replica_send_control(replica, 0, &writer);
}
