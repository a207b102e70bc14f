/* Polls. A replica whose log has stopped growing fetches entries from a peer whose log is longer,
 * and one that has long waited for anything else asks a voter how things stand. */
#include "agreed/replica_parts.h"

static bool is_open_there(const rmc_replica_t *replica, uint64_t id, rmc_opener_info_t *opener)
{
    return replica->settings.ops->find_opener(replica, id, opener) == RMC_PRESENCE_NOTED &&
           opener->note.group == replica->admission.group;
}

static bool is_in_later_epoch(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return peer->log.epoch > replica->view.id &&
           is_open_there(replica, peer->id, &(rmc_opener_info_t){0});
}

static bool can_catch_up_from(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return is_in_later_epoch(replica, peer) && peer->log.first <= replica->ordering.committed;
}

static bool any_ahead(const rmc_replica_t *replica,
                      bool (*matches)(const rmc_replica_t *, const rmc_replica_peer_t *))
{
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.ahead, in_ahead) {
        if (matches(replica, peer))
            return true;
    }
    return false;
}

bool rmc_repair_sees_later_epoch(const rmc_replica_t *replica)
{
    return any_ahead(replica, is_in_later_epoch);
}

bool rmc_repair_can_catch_up(const rmc_replica_t *replica)
{
    return any_ahead(replica, can_catch_up_from);
}

static bool has_more(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return peer->log.epoch > replica->view.id ||
           (peer->log.epoch == replica->view.id && peer->log.end > replica->ordering.log.end);
}

/* Polls the next of the peers that have what this member lacks, in rotation. */
static bool poll_one_ahead(rmc_replica_t *replica)
{
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.ahead, in_ahead) {
        if (peer->log.first > replica->ordering.committed ||
            !is_open_there(replica, peer->id, &(rmc_opener_info_t){0}))
            continue;
        rmc_owe_msg(replica, peer, RMC_MSG_POLL);
        rmc_list_remove(&peer->in_ahead);
        rmc_list_append(&replica->peers.ahead, &peer->in_ahead);
        return true;
    }
    return false;
}

/* The voters of the installed epoch, or of the job's record if that is later. */
static uint32_t count_contacts(const rmc_replica_t *replica)
{
    return rmc_is_behind_record(replica) || replica->view.epoch == NULL
               ? replica->job.record.voter_count
               : replica->view.epoch->voter_count;
}

static bool poll_contact(rmc_replica_t *replica, uint32_t slot)
{
    uint64_t id = rmc_is_behind_record(replica) || replica->view.epoch == NULL
                      ? replica->job.record.voters[slot].id
                      : rmc_member_id(rmc_voter_at(replica, slot));
    rmc_opener_info_t opener;
    rmc_replica_peer_t *peer =
        is_open_there(replica, id, &opener) ? rmc_replica_get_peer(replica, &opener.name) : NULL;

    if (peer != NULL)
        rmc_owe_msg(replica, peer, RMC_MSG_POLL);
    return peer != NULL;
}

static void poll_all_contacts(rmc_replica_t *replica)
{
    for (uint32_t slot = 0; slot < count_contacts(replica); slot++)
        poll_contact(replica, slot);
}

static void poll_next_contact(rmc_replica_t *replica)
{
    uint32_t count = count_contacts(replica);

    for (uint32_t tries = count; tries > 0; tries--) {
        if (poll_contact(replica, replica->repair.polls++ % count))
            return;
    }
}

static void fetch(rmc_replica_t *replica)
{
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.ahead, in_ahead) {
        if (!has_more(replica, peer))
            rmc_list_remove(&peer->in_ahead);
    }
    bool is_behind = rmc_replica_is_member(replica) && !rmc_list_empty(&replica->peers.ahead);
    bool is_urgent =
        is_behind && rmc_replica_is_voter(replica) &&
        (rmc_is_wedged(replica) || replica->repair.has_gap || rmc_repair_can_catch_up(replica));
    uint64_t progress = replica->ordering.log.end + replica->view.id + replica->change.promised;

    if (rmc_replica_timer_expired(replica, &replica->timers.fetch, is_behind, progress,
                                  is_urgent ? RMC_AGREED_FETCH_URGENT_NS
                                            : RMC_AGREED_FETCH_STEADY_NS) &&
        !poll_one_ahead(replica))
        poll_all_contacts(replica);
}

/* The id of a member that this one wants removed, or 0. */
static uint64_t find_evicted(const rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = replica->view.epoch;

    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers) {
        if (peer->evicted && rmc_epoch_find(epoch, peer->id, peer->join_id) != RMC_NO_INDEX)
            return peer->id;
    }
    return 0;
}

static bool is_waiting(const rmc_replica_t *replica)
{
    if (!rmc_replica_is_member(replica))
        return rmc_replica_state(replica) == RMC_REPLICA_JOINING &&
               (replica->job.record.flags & RMC_RECORD_STARTED);
    if (rmc_is_behind_record(replica) || replica->repair.is_in_doubt ||
        replica->admission.leaving || rmc_awaits_ordering(replica) ||
        replica->outbox.log.first < replica->outbox.ordered_seq)
        return true;
    return rmc_replica_is_voter(replica) ? !rmc_entry_log_is_empty(&replica->ordering.log)
                                         : find_evicted(replica) != 0;
}

static void poll_if_stuck(rmc_replica_t *replica)
{
    bool votes = rmc_replica_is_voter(replica);
    /* The backoff starts again when the voters come back. */
    uint64_t progress = replica->outbox.ordered_seq + replica->outbox.log.first + replica->view.id +
                        replica->job.record.epoch + ((uint64_t)replica->view.present << 40) +
                        (votes ? replica->ordering.settled : 0) +
                        (replica->view.epoch == NULL ? replica->job.view : 0);
    /* Only some voters may have the view that admitted a joiner, which gives up if none does. */
    bool missed_admission = replica->admission.missed_admission;

    if (!rmc_replica_timer_expired(
            replica, &replica->timers.poll, is_waiting(replica), missed_admission ? 0 : progress,
            missed_admission ? RMC_AGREED_FETCH_STEADY_NS : RMC_AGREED_POLL_NS))
        return;
    if (votes || missed_admission) {
        poll_all_contacts(replica);
        return;
    }
    poll_next_contact(replica);
    if (rmc_replica_is_member(replica))
        rmc_owe_msg(replica, rmc_orderer(replica), RMC_MSG_POLL);
}

/* Only a voter can replace the orderer, so a follower whose message waits tells the next of them.
 */
static void report_silent_orderer(rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    bool waits = rmc_replica_has_quorum(replica) && !rmc_replica_is_voter(replica) &&
                 rmc_awaits_ordering(replica);
    bool expired = rmc_replica_timer_expired(replica, &replica->timers.suspect, waits,
                                             replica->ordering.log.end, RMC_AGREED_SUSPECT_NS);

    replica->repair.suspects_orderer = waits && replica->timers.suspect.expiries > 0;
    for (uint32_t tries = expired ? view->epoch->voter_count : 0; tries > 0; tries--) {
        uint32_t slot = replica->repair.polls++ % view->epoch->voter_count;
        if (slot != view->epoch->orderer_slot && (view->present & rmc_bit(slot))) {
            rmc_owe_msg(replica, view->voters[slot], RMC_MSG_POLL);
            return;
        }
    }
}

void rmc_repair_run(rmc_replica_t *replica)
{
    fetch(replica);
    poll_if_stuck(replica);
    report_silent_orderer(replica);
}

void rmc_replica_on_gap(rmc_replica_t *replica, uint64_t id)
{
    rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, id);

    if (peer == NULL || !rmc_replica_is_member(replica))
        return;
    /* Every follower finds a gap when the orderer dies, so they wait for the next one's feed. */
    if (!rmc_replica_is_voter(replica))
        replica->repair.is_in_doubt |= peer == rmc_orderer(replica);
    else if (rmc_epoch_slot(replica->view.epoch, rmc_epoch_find_id(replica->view.epoch, id)) !=
             RMC_NO_INDEX)
        rmc_owe_msg(replica, peer, RMC_MSG_POLL);
}

bool rmc_repair_send_poll(rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    const rmc_replica_outbox_t *outbox = &replica->outbox;
    rmc_msg_header_t header = rmc_own_header(replica, RMC_MSG_POLL, replica->ordering.log.end,
                                             replica->ordering.committed);
    rmc_poll_body_t body = {0};
    uint8_t msg[RMC_MSG_CONTROL_MAX];
    rmc_codec_t codec = rmc_codec_writer(msg, sizeof msg);

    if (rmc_replica_is_member(replica))
        body = (rmc_poll_body_t){
            .suspects_orderer = replica->repair.suspects_orderer,
            .is_unsettled = outbox->log.first < outbox->ordered_seq,
            .submits = outbox->submitted_seq - outbox->epoch_seq,
            .evicted = rmc_replica_is_voter(replica) ? 0 : find_evicted(replica),
            .state_epoch = rmc_delivery_awaited_epoch(replica, peer->id),
        };
    else if (rmc_replica_state(replica) != RMC_REPLICA_JOINING)
        return true;
    rmc_codec_msg_header(&codec, &header);
    rmc_codec_poll_body(&codec, &body);
    return rmc_replica_send(replica, peer->id, msg, sizeof msg - rmc_codec_left(&codec));
}

static void begin_serving(rmc_replica_t *replica, rmc_replica_peer_t *peer, uint64_t position,
                          const rmc_msg_header_t *request)
{
    peer->repair.serving = true;
    peer->repair.next = position;
    peer->repair.request = *request;
    rmc_list_append(&replica->peers.owed, &peer->in_owed);
}

void rmc_repair_push(rmc_replica_t *replica, rmc_replica_peer_t *voter, uint64_t position)
{
    if (!voter->repair.serving)
        begin_serving(replica, voter, position, &(rmc_msg_header_t){0});
}

/* What a poll asks beside entries. It is from the member at `index`, in this same epoch. */
static void answer_requests(rmc_replica_t *replica, const rmc_msg_t *msg, uint32_t index,
                            const rmc_poll_body_t *body)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    rmc_replica_peer_t *peer = msg->from;
    uint32_t evicted = rmc_epoch_find_id(epoch, body->evicted);

    if (evicted != RMC_NO_INDEX)
        rmc_replica_evict(replica, &epoch->members[evicted].name);
    if (!rmc_replica_is_orderer(replica)) {
        if (body->suspects_orderer && !replica->change.probes_orderer)
            rmc_owe_msg(replica, rmc_orderer(replica), RMC_MSG_POLL);
        replica->change.probes_orderer |= body->suspects_orderer;
        return;
    }
    if (body->submits > peer->submits && !rmc_is_wedged(replica))
        rmc_owe_msg(replica, peer, RMC_MSG_RESUBMIT);
    if (body->is_unsettled && !(epoch->members[index].flags & RMC_ROLE_VOTES))
        rmc_feed_note_unsettled(replica, peer, replica->ordering.settled, msg->header.number);
}

void rmc_repair_seek_admission(rmc_replica_t *replica, rmc_replica_peer_t *member)
{
    if (rmc_replica_state(replica) == RMC_REPLICA_JOINING)
        rmc_owe_msg(replica, member, RMC_MSG_POLL);
}

void rmc_repair_on_poll(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    rmc_replica_peer_t *peer = msg->from;
    rmc_poll_body_t body = {0};
    bool joins = rmc_epoch_ordinal(header->epoch) == 0;

    rmc_codec_poll_body(&msg->body, &body);
    if (msg->body.failed)
        return;
    if (!joins) {
        rmc_replica_note_log(replica, peer, header->epoch, header->position);
        rmc_repair_seek_admission(replica, peer);
    }
    if (!rmc_replica_is_member(replica) || header->epoch > replica->view.id)
        return;

    const rmc_epoch_t *epoch = replica->view.epoch;
    uint32_t index = rmc_epoch_find(epoch, peer->id, header->tag);
    uint64_t joined_at = index != RMC_NO_INDEX ? epoch->members[index].joined_at : UINT64_MAX;
    uint64_t start = joins ? joined_at : header->number;
    /* The present view shows a member that it was removed, and a joiner that it is too late. */
    if (joins ? start < replica->ordering.log.first : joined_at > start) {
        RMC_TRACE_PEER(replica, &peer->name, "its poll is refused: %s",
                       joins ? "the view that admitted it is gone" : "a view has removed it");
        rmc_owe_msg(replica, peer, RMC_MSG_VIEW);
        return;
    }
    if (index == RMC_NO_INDEX) {
        /* It was admitted and removed without hearing of either, and runs after all. */
        if (peer->removed && peer->join_id == header->tag) {
            peer->removed = false;
            replica->view.check = RMC_VIEW_UNCHECKED;
        }
        return;
    }
    if (!peer->repair.serving && start >= replica->ordering.log.first)
        begin_serving(replica, peer, start, header);
    rmc_owe_msg(replica, peer, RMC_MSG_ACK);
    if (body.state_epoch != 0 && rmc_delivery_has_provided(replica, body.state_epoch)) {
        peer->repair.state_epoch = body.state_epoch;
        rmc_owe_msg(replica, peer, RMC_MSG_NO_STATE);
    }
    if (header->epoch == replica->view.id && rmc_replica_is_voter(replica))
        answer_requests(replica, msg, index, &body);
}

void rmc_repair_serve(rmc_replica_t *replica, rmc_replica_peer_t *peer)
{
    const rmc_entry_log_t *log = &replica->ordering.log;
    const rmc_msg_header_t *request = &peer->repair.request;
    const rmc_epoch_t *epoch = replica->view.epoch;
    uint64_t end = 0;

    /* A follower takes all that it gets as committed. */
    if (rmc_replica_is_member(replica))
        end = rmc_epoch_slot(epoch, rmc_epoch_find_id(epoch, peer->id)) != RMC_NO_INDEX
                  ? log->end
                  : replica->ordering.committed;
    for (peer->repair.next = rmc_max(peer->repair.next, log->first); peer->repair.next < end;
         peer->repair.next++) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(log, peer->repair.next);
        rmc_msg_header_t header = rmc_msg_header_read(entry->bytes);
        bool peer_has_it = header.type == RMC_MSG_DATA && header.epoch == request->epoch &&
                           header.position < request->position;
        if (!peer_has_it && !rmc_replica_send(replica, peer->id, entry->bytes, entry->size))
            return;
    }
    peer->repair.serving = false;
}
