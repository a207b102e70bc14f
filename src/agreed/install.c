/* From one epoch to the next. A VIEW entry is a decision of Paxos, so it commits all before it. */
#include "agreed/replica_parts.h"

unsigned rmc_install_recent_takeovers(const rmc_replica_t *replica)
{
    const rmc_replica_takeovers_t *takeovers = &replica->takeovers;

    return replica->now_ns - takeovers->latest_ns < RMC_AGREED_TAKEOVER_MEMORY_NS ? takeovers->count
                                                                                  : 0;
}

static void count_takeover(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    rmc_replica_takeovers_t *takeovers = &replica->takeovers;

    /* If the members have changed, the last orderer may really have died: no reason to back off. */
    if (next->view_number != replica->view.epoch->view_number) {
        takeovers->count = 0;
        return;
    }
    takeovers->count =
        (unsigned)rmc_min(rmc_install_recent_takeovers(replica) + 1, RMC_AGREED_DOUBLINGS_MAX);
    takeovers->latest_ns = replica->now_ns;
}

void rmc_install_clear_change(rmc_replica_t *replica)
{
    rmc_epoch_hold(&replica->change.offered, NULL);
    rmc_epoch_hold(&replica->change.accepted, NULL);
    rmc_epoch_hold(&replica->change.proposal, NULL);
    replica->change = (rmc_view_change_t){0};
}

static void remove_members(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    const rmc_epoch_t *epoch = replica->view.epoch;

    for (uint32_t i = 0; i < epoch->count; i++) {
        const rmc_epoch_member_t *member = &epoch->members[i];
        if (rmc_epoch_find_same(next, member) != RMC_NO_INDEX)
            continue;
        RMC_TRACE_PEER(replica, &member->name, "is removed by view %" PRIu64, next->view_number);
        rmc_outbox_on_removal(replica, i, next);

        /* Without memory the node may be admitted once more, and then be removed again. */
        rmc_replica_peer_t *peer = rmc_replica_is_voter(replica)
                                       ? rmc_replica_get_peer(replica, &member->name)
                                       : rmc_replica_find_peer(replica, rmc_member_id(member));
        if (peer != NULL) {
            peer->join_id = member->join_id;
            peer->removed = true;
            peer->evicted = peer->repair.serving = false;
            rmc_list_remove(&peer->in_awaiting);
        }
    }
}

/* Nobody has delivered the entries beyond the end, so this member submits its own ones again. */
static void close_epoch(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    rmc_replica_outbox_t *outbox = &replica->outbox;

    assert(next->id == replica->view.id + 1);
    assert(ordering->committed <= next->position && next->position <= ordering->log.end);
    outbox->ordered_seq = rmc_outbox_seq_at(replica, next->position);
    outbox->subscribed_until = rmc_min(outbox->subscribed_until, outbox->ordered_seq);
    rmc_entry_log_truncate(&ordering->log, next->position);
    ordering->committed = next->position;
    remove_members(replica, next);
    rmc_feed_on_epoch_end(replica, next);
    count_takeover(replica, next);
}

static bool voted_in(const rmc_epoch_t *epoch, const rmc_epoch_member_t *member)
{
    return epoch != NULL &&
           rmc_epoch_slot(epoch, rmc_epoch_find_same(epoch, member)) != RMC_NO_INDEX;
}

/* `last` is NULL if this node has just joined. */
static void meet_voters(rmc_replica_t *replica, const rmc_epoch_t *last)
{
    rmc_replica_view_t *view = &replica->view;
    const rmc_epoch_t *epoch = view->epoch;
    bool is_orderer = rmc_replica_is_orderer(replica);

    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        const rmc_epoch_member_t *voter = rmc_voter_at(replica, slot);
        view->voters[slot] = rmc_replica_find_peer(replica, rmc_member_id(voter));
        /* A new voter does not yet receive what the voters broadcast. */
        if (is_orderer && slot != view->own_slot && !voted_in(last, voter))
            rmc_repair_push(replica, view->voters[slot], epoch->position);
    }
    /* A new orderer does not know which followers wait for their messages to be settled. */
    if (last != NULL && view->own_slot == RMC_NO_INDEX &&
        replica->outbox.log.first < replica->outbox.ordered_seq &&
        rmc_epoch_find_same(epoch, &last->members[last->orderer]) != epoch->orderer)
        rmc_owe_msg(replica, rmc_orderer(replica), RMC_MSG_POLL);
}

static void open_epoch(rmc_replica_t *replica, rmc_epoch_t *next, uint32_t own_index)
{
    rmc_replica_view_t *view = &replica->view;
    rmc_replica_ordering_t *ordering = &replica->ordering;
    rmc_epoch_t *last = view->epoch;

    replica->admission.state = RMC_REPLICA_MEMBER;
    view->epoch = NULL;
    rmc_epoch_hold(&view->epoch, next);
    view->id = next->id;
    view->installed_ns = replica->now_ns;
    view->own_index = own_index;
    view->own_slot = rmc_epoch_slot(next, own_index);
    view->present = 0;
    view->can_leave = true;
    RMC_TRACE_PEER(replica, &next->members[next->orderer].name,
                   "orders epoch %" PRIu32 ", which has view %" PRIu64 ", %u members and %u voters",
                   rmc_epoch_ordinal(next->id), next->view_number, next->count, next->voter_count);
    ordering->broadcast = next->position;
    ordering->vote = ordering->log.end;
    /* No Paxos has decided a group's first view, so its entry needs votes like any message. */
    ordering->committed =
        next->position + (rmc_epoch_ordinal(next->id) != 1 || view->own_slot == RMC_NO_INDEX);
    ordering->acked_vote = ordering->urgent_vote = 0;
    replica->repair.has_gap = replica->repair.is_in_doubt = false;
    RMC_LIST_EACH (rmc_replica_peer_t, peer, &replica->peers.all, in_peers) {
        peer->submits = 0;
        /* A repair may have got beyond the position at which the log has just been truncated. */
        peer->repair.next = rmc_min(peer->repair.next, next->position);
    }
    rmc_outbox_on_epoch(replica);
    meet_voters(replica, last);
    rmc_epoch_hold(&last, NULL);
    rmc_install_clear_change(replica);
    rmc_replica_update_view(replica);
    rmc_feed_on_epoch(replica);
}

static void start_log(rmc_replica_t *replica, const rmc_epoch_t *first)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;

    ordering->consumed = ordering->acked_consumed = first->position;
    ordering->settled = ordering->acked_settled = 0;
    ordering->laggards.count = 0;
    replica->feed = (rmc_replica_feed_t){0};
    replica->admission.first_epoch = first->id;
    replica->admission.missed_admission = false;
}

static void accept_removal(rmc_replica_t *replica, rmc_epoch_t *successor)
{
    rmc_epoch_hold(&replica->admission.successor, successor);
    rmc_replica_lose_membership(replica, "a later view does not include it");
}

static bool reserve_voters(rmc_replica_t *replica, const rmc_epoch_t *epoch, uint32_t own_index)
{
    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        if (epoch->voters[slot] != own_index &&
            rmc_replica_get_peer(replica, &epoch->members[epoch->voters[slot]].name) == NULL)
            return false;
    }
    return true;
}

bool rmc_install_epoch(rmc_replica_t *replica, rmc_epoch_t *decided)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    uint32_t own_index = rmc_epoch_find(decided, replica->id, replica->admission.join_id);
    bool joining = rmc_replica_state(replica) == RMC_REPLICA_JOINING;
    size_t size = RMC_MSG_HEADER_SIZE + rmc_epoch_encoded_size(decided->count);

    /* Only a peer that broke the protocol can cause this. */
    if (!joining && decided->position < ordering->committed) {
        rmc_replica_lose_membership(replica, "the decided view would drop committed entries");
        return true;
    }
    if (own_index == RMC_NO_INDEX) {
        /* The remaining voters may depend on this one to learn of the decision. */
        if (rmc_replica_is_voter(replica))
            rmc_replica_send_control(replica, RMC_TO_VOTERS, rmc_view_header(decided), NULL,
                                     decided);
        accept_removal(replica, decided);
        return true;
    }

    if (joining) {
        rmc_entry_log_reset(&ordering->log, decided->position);
        ordering->consumed = ordering->committed = decided->position;
    }
    if (!rmc_entry_log_prepare(&ordering->log, size) ||
        !reserve_voters(replica, decided, own_index))
        return false;
    if (joining)
        start_log(replica, decided);
    else
        close_epoch(replica, decided);

    rmc_codec_t entry = rmc_codec_writer(rmc_entry_log_append(&ordering->log, size), size);
    rmc_msg_header_t header = rmc_view_header(decided);
    rmc_codec_msg_header(&entry, &header);
    rmc_epoch_encode(&entry, decided);
    open_epoch(replica, decided, own_index);
    return true;
}

bool rmc_replica_found(rmc_replica_t *replica, rmc_epoch_t *first)
{
    assert(rmc_replica_state(replica) == RMC_REPLICA_JOINING && first->id == replica->view.id + 1);
    RMC_TRACE_SELF(replica, "founds the channel: the job's view has no other that may be running");
    return rmc_install_epoch(replica, first);
}

/* A joiner starts only at the view that admitted it, or it would miss messages. */
static void on_view_while_joining(rmc_replica_t *replica, rmc_epoch_t *next)
{
    uint32_t own_index = rmc_epoch_find(next, replica->id, replica->admission.join_id);

    if (own_index != RMC_NO_INDEX &&
        (next->members[own_index].joined_at != next->position || !rmc_install_epoch(replica, next)))
        replica->admission.missed_admission = true;
}

static void on_later_view(rmc_replica_t *replica, rmc_msg_t *msg, rmc_epoch_t *next)
{
    const rmc_replica_view_t *view = &replica->view;
    bool follows = next->id == view->id + 1;
    bool stays = rmc_epoch_find_same(next, &view->epoch->members[view->own_index]) != RMC_NO_INDEX;

    rmc_codec_require(&msg->body, next->position >= replica->ordering.committed);
    if (msg->body.failed)
        return;
    if (!stays &&
        (!follows || rmc_epoch_find(next, replica->id, replica->admission.join_id) != RMC_NO_INDEX))
        accept_removal(replica, next);
    else if (follows && (!stays || next->position <= replica->ordering.log.end))
        rmc_install_epoch(replica, next);
}

void rmc_install_on_view(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    bool joining = rmc_replica_state(replica) == RMC_REPLICA_JOINING;

    rmc_codec_require(&msg->body, rmc_epoch_ordinal(header->epoch) < UINT32_MAX);
    if (msg->body.failed)
        return;
    rmc_replica_note_log(replica, msg->from, header->epoch + 1, header->position + 1);
    if (!joining && (!rmc_replica_is_member(replica) || header->epoch < replica->view.id))
        return;

    rmc_epoch_t *next = rmc_epoch_decode(&msg->body, replica->settings.name.job);
    if (next == NULL)
        return;
    rmc_codec_require(&msg->body,
                      next->id == header->epoch + 1 && next->position == header->position);
    if (!msg->body.failed && joining)
        on_view_while_joining(replica, next);
    else if (!msg->body.failed)
        on_later_view(replica, msg, next);
    rmc_epoch_hold(&next, NULL);
}
