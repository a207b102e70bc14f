/* The steady state. A sender submits to the orderer, the orderer broadcasts entries to the voters,
 * and each voter's acknowledgement is its vote for every entry that it holds. A follower is sent
 * only entries that are committed. */
#include "agreed/replica_parts.h"

static bool append(rmc_replica_t *replica, rmc_msg_header_t header, const uint8_t *msg, size_t size)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;

    header.type = RMC_MSG_DATA;
    header.position = ordering->log.end;
    uint8_t *entry = rmc_entry_log_append(&ordering->log, size);
    if (entry == NULL)
        return false;

    rmc_msg_header_write(entry, header);
    memcpy(entry + RMC_MSG_HEADER_SIZE, msg + RMC_MSG_HEADER_SIZE, size - RMC_MSG_HEADER_SIZE);
    ordering->unacked_bytes += rmc_entry_log_cost(size);
    if (replica->view.own_slot == RMC_NO_INDEX)
        ordering->committed = ordering->log.end;
    if (header.sender == replica->view.own_index)
        rmc_outbox_on_ordered(replica, header.position);
    return true;
}

/* A message of this member's own must be the next of those in its outbox. */
static bool is_valid_data(const rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;

    rmc_codec_require(&msg->body, header->sender < replica->view.epoch->count &&
                                      header->kind <= RMC_PAYLOAD_BUFFER &&
                                      header->tag > RMC_TAG_INVALID &&
                                      (header->sender != replica->view.own_index ||
                                       (header->number == replica->outbox.ordered_seq &&
                                        header->number < replica->outbox.log.end)));
    return !msg->body.failed;
}

static bool is_in_epoch(const rmc_replica_t *replica, const rmc_msg_t *msg)
{
    return rmc_replica_is_member(replica) && msg->header.epoch == replica->view.id;
}

/* All entries of an epoch come from its one orderer, so it does not matter who passes one on. */
void rmc_ordering_on_data(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    bool is_current = is_in_epoch(replica, msg);

    if (is_current && header->position == replica->ordering.log.end &&
        is_valid_data(replica, msg) && append(replica, *header, msg->bytes, msg->size))
        replica->repair.has_gap = false;
    else if (is_current && header->position > replica->ordering.log.end)
        replica->repair.has_gap |= msg->from == rmc_orderer(replica);
    rmc_replica_note_log(replica, msg->from, header->epoch, header->position + 1);
}

/* Once a submission is lost, the orderer drops that sender's later ones too, until the sender has
 * polled it or a new epoch has begun. */
void rmc_ordering_on_submit(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    rmc_replica_peer_t *peer = msg->from;

    if (!is_in_epoch(replica, msg) || !rmc_replica_is_orderer(replica) || rmc_is_wedged(replica) ||
        !is_valid_data(replica, msg))
        return;

    const rmc_epoch_member_t *sender = &replica->view.epoch->members[header->sender];
    uint64_t position = replica->ordering.log.end;
    if (rmc_member_id(sender) != peer->id || header->position != peer->submits ||
        !append(replica, *header, msg->bytes, msg->size))
        return;
    peer->submits++;
    if (!(sender->flags & RMC_ROLE_VOTES))
        rmc_feed_note_unsettled(replica, peer, position, position + 1);
}

void rmc_ordering_on_resubmit(rmc_replica_t *replica, const rmc_msg_t *msg)
{
    rmc_replica_outbox_t *outbox = &replica->outbox;

    if (is_in_epoch(replica, msg) &&
        msg->header.position < outbox->submitted_seq - outbox->epoch_seq)
        outbox->submitted_seq =
            rmc_max(outbox->ordered_seq, outbox->epoch_seq + msg->header.position);
}

static void on_orderer_ack(rmc_replica_t *replica, const rmc_msg_t *msg, const rmc_ack_body_t *body)
{
    replica->change.probes_orderer = false;
    replica->change.orderer_acks++;
    replica->repair.has_gap |= msg->header.position > replica->ordering.log.end;
    msg->from->laggards = body->laggards;
}

void rmc_ordering_on_ack(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    rmc_replica_peer_t *peer = msg->from;
    rmc_ack_body_t body = {0};

    rmc_codec_ack_body(&msg->body, &body);
    if (msg->body.failed || header->epoch < peer->ack.epoch)
        return;
    if (header->tag != peer->ack.join_id)
        memset(&peer->ack, 0, sizeof peer->ack);
    peer->ack.join_id = header->tag;
    peer->ack.vote =
        rmc_max(header->position, header->epoch == peer->ack.epoch ? peer->ack.vote : 0);
    peer->ack.epoch = header->epoch;
    peer->ack.consumed = rmc_max(peer->ack.consumed, header->number);
    peer->ack.settled = rmc_max(peer->ack.settled, body.settled);
    peer->log.first = body.log_first;
    rmc_replica_note_log(replica, peer, header->epoch, header->position);
    if (!is_in_epoch(replica, msg))
        return;
    replica->repair.is_in_doubt = false;
    if (peer == rmc_orderer(replica))
        on_orderer_ack(replica, msg, &body);
}

static void broadcast_entries(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    /* Every voter broadcasts the VIEW entry, in case the proposer that decided it has died. */
    uint64_t end =
        rmc_replica_is_orderer(replica) ? ordering->log.end : replica->view.epoch->position + 1;

    for (ordering->broadcast = rmc_max(ordering->broadcast, ordering->log.first);
         ordering->broadcast < end; ordering->broadcast++) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(&ordering->log, ordering->broadcast);
        if (!rmc_replica_send(replica, RMC_TO_VOTERS, entry->bytes, entry->size))
            return;
    }
}

/* The orderer must have entered this epoch, or it would drop the submission. */
static bool may_submit(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    const rmc_replica_peer_t *orderer = rmc_orderer(replica);

    return replica->outbox.expected_count == 0 && !rmc_is_wedged(replica) &&
           (orderer == NULL || ((view->present & rmc_bit(view->epoch->orderer_slot)) &&
                                orderer->log.epoch == view->id));
}

static void submit(rmc_replica_t *replica)
{
    rmc_replica_outbox_t *outbox = &replica->outbox;
    const rmc_replica_peer_t *orderer = rmc_orderer(replica);

    if (outbox->submitted_seq == outbox->log.end || !may_submit(replica))
        return;
    while (outbox->submitted_seq < outbox->log.end) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(&outbox->log, outbox->submitted_seq);
        rmc_msg_header_t header = rmc_msg_header_read(entry->bytes);

        header.sender = replica->view.own_index;
        header.epoch = replica->view.id;
        header.position = outbox->submitted_seq - outbox->epoch_seq;
        if (orderer != NULL) {
            rmc_msg_header_write(entry->bytes, header);
            if (!rmc_replica_send(replica, orderer->id, entry->bytes, entry->size))
                return;
            outbox->submitted_seq++;
        } else if (!append(replica, header, entry->bytes, entry->size)) {
            rmc_replica_retry_later(replica);
            return;
        }
    }
}

static uint64_t vote_of_peer(const rmc_replica_t *replica, uint32_t slot)
{
    const rmc_replica_peer_t *peer = replica->view.voters[slot];

    /* A wedged orderer makes no entries, so every entry counts as the orderer's vote. */
    if (slot == replica->view.epoch->orderer_slot)
        return replica->ordering.log.end;
    return peer->ack.epoch == replica->view.id &&
                   peer->ack.join_id == rmc_voter_at(replica, slot)->join_id
               ? peer->ack.vote
               : 0;
}

/* The position up to which a quorum has voted, but no further than this voter's log. */
static uint64_t quorum_vote(const rmc_replica_t *replica, uint64_t own_vote)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    uint64_t votes[RMC_RECORD_VOTERS_MAX] = {0}; /* highest first */

    for (uint32_t slot = 0; slot < epoch->voter_count; slot++) {
        uint64_t vote = slot == replica->view.own_slot ? own_vote : vote_of_peer(replica, slot);
        uint32_t at = slot;
        for (; at > 0 && votes[at - 1] < vote; at--)
            votes[at] = votes[at - 1];
        votes[at] = vote;
    }
    return rmc_min(votes[rmc_quorum(epoch) - 1], replica->ordering.log.end);
}

/* The most that a voter has said to be settled. Its word counts only once this member has seen the
 * views before it, and so has reported the members that they removed. */
static uint64_t settled_by_voters_word(const rmc_replica_t *replica)
{
    uint64_t settled = 0;

    for (uint32_t slot = 0; slot < replica->view.epoch->voter_count; slot++) {
        const rmc_replica_peer_t *peer = replica->view.voters[slot];
        if (peer != NULL && peer->ack.epoch <= replica->view.id)
            settled = rmc_max(settled, peer->ack.settled);
    }
    return settled;
}

static uint64_t least_consumed(const rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = replica->view.epoch;
    uint64_t least = rmc_epoch_has_followers(epoch) ? replica->feed.confirmed : UINT64_MAX;

    for (uint32_t slot = 0; slot < epoch->voter_count; slot++)
        least = rmc_min(least, rmc_replica_consumed_by(replica, epoch->voters[slot]));
    return least;
}

/* Voters keep an entry until every member has consumed it. That one rule provides the repair
 * buffer, flow control and completions. */
static void settle(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    const rmc_replica_peer_t *orderer = rmc_orderer(replica);
    bool votes = rmc_replica_is_voter(replica);
    uint64_t settled =
        rmc_min(rmc_max(settled_by_voters_word(replica), votes ? least_consumed(replica) : 0),
                ordering->consumed);

    if (settled > ordering->settled) {
        ordering->settled = settled;
        rmc_entry_log_trim(&replica->outbox.log, rmc_outbox_seq_at(replica, settled));
        rmc_feed_on_settled(replica);
    }
    if (orderer != NULL && orderer->ack.settled == ordering->settled)
        ordering->laggards = orderer->laggards;
    rmc_entry_log_trim(&ordering->log, votes ? ordering->settled : ordering->consumed);
}

bool rmc_ordering_send_ack(rmc_replica_t *replica, uint64_t to)
{
    const rmc_replica_ordering_t *ordering = &replica->ordering;
    uint8_t msg[RMC_MSG_CONTROL_MAX];
    rmc_codec_t codec = rmc_codec_writer(msg, sizeof msg);

    if (!rmc_replica_is_member(replica))
        return true;
    const rmc_epoch_t *epoch = replica->view.epoch;
    bool to_voter =
        to == RMC_TO_VOTERS || rmc_epoch_slot(epoch, rmc_epoch_find_id(epoch, to)) != RMC_NO_INDEX;
    uint64_t vote =
        to_voter && rmc_replica_is_voter(replica) ? ordering->vote : ordering->committed;
    rmc_msg_header_t header = rmc_own_header(replica, RMC_MSG_ACK, vote, ordering->consumed);
    rmc_ack_body_t body = {.log_first = ordering->log.first, .settled = ordering->settled};

    if (rmc_replica_is_orderer(replica))
        body.laggards = ordering->laggards;
    rmc_codec_msg_header(&codec, &header);
    rmc_codec_ack_body(&codec, &body);
    return rmc_replica_send(replica, to, msg, sizeof msg - rmc_codec_left(&codec));
}

/* Some voters need this vote at once, unless the other votes already make a quorum. A single such
 * voter gets it by unicast. */
static void send_urgent_vote(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    unsigned waiting = replica->view.waiting;

    if (waiting == 0 || ordering->vote <= ordering->urgent_vote ||
        quorum_vote(replica, ordering->urgent_vote) >= ordering->vote)
        return;
    bool several = (waiting & (waiting - 1)) != 0;
    if (several ||
        !rmc_ordering_send_ack(replica, replica->view.voters[__builtin_ctz(waiting)]->id))
        ordering->owes_ack = true;
    else
        ordering->urgent_vote = ordering->vote;
}

static void send_due_ack(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    bool is_orderer = rmc_replica_is_orderer(replica);
    bool voted = ordering->vote > ordering->acked_vote && !is_orderer;
    bool advanced = voted || ordering->consumed > ordering->acked_consumed ||
                    (is_orderer && rmc_epoch_has_followers(replica->view.epoch) &&
                     ordering->settled > ordering->acked_settled);

    ordering->owes_ack |= advanced && ordering->unacked_bytes > replica->settings.window / 4;
    ordering->owes_ack |= rmc_replica_timer_expired(replica, &replica->timers.ack, advanced, 0,
                                                    RMC_AGREED_ACK_DELAY_NS);
    if (voted && !ordering->owes_ack)
        send_urgent_vote(replica);
    if (!ordering->owes_ack || !rmc_ordering_send_ack(replica, RMC_TO_VOTERS))
        return;
    ordering->owes_ack = replica->timers.ack.running = false;
    ordering->acked_vote = ordering->urgent_vote = ordering->vote;
    ordering->acked_consumed = ordering->consumed;
    ordering->acked_settled = ordering->settled;
    ordering->unacked_bytes = 0;
}

static void release_if_idle(rmc_replica_t *replica)
{
    rmc_entry_log_t *log = &replica->ordering.log;
    rmc_entry_log_t *outbox = &replica->outbox.log;
    bool idle = rmc_entry_log_is_empty(log) && rmc_entry_log_is_empty(outbox) &&
                log->capacity + outbox->capacity > 0;

    if (rmc_replica_timer_expired(replica, &replica->timers.idle, idle, log->end,
                                  RMC_AGREED_IDLE_RELEASE_NS)) {
        rmc_entry_log_reset(log, log->end);
        rmc_entry_log_reset(outbox, outbox->end);
    }
}

static void vote_and_commit(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;

    broadcast_entries(replica);
    if (!rmc_is_wedged(replica) || rmc_replica_is_orderer(replica))
        ordering->vote = ordering->log.end;
    if (ordering->committed < ordering->log.end)
        ordering->committed = rmc_max(ordering->committed, quorum_vote(replica, ordering->vote));
}

void rmc_ordering_run(rmc_replica_t *replica)
{
    if (rmc_replica_is_member(replica))
        submit(replica);
    if (rmc_replica_is_voter(replica))
        vote_and_commit(replica);
    rmc_replica_run_feed(replica);
    if (!rmc_replica_is_member(replica))
        return;
    settle(replica);
    if (rmc_replica_is_voter(replica))
        send_due_ack(replica);
    release_if_idle(replica);
}
