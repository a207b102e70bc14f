/* The steady state. A sender submits to the orderer, the orderer broadcasts entries, and each
 * member's acknowledgement is its vote for every entry that it holds. */
#include "agreed/replica_parts.h"

static uint8_t *append(rmc_replica_t *replica, const rmc_msg_header_t *header, const uint8_t *msg,
                       size_t size)
{
    rmc_replica_outbox_t *outbox = &replica->outbox;
    bool own = header->sender == replica->view.own_index;
    uint8_t *entry = rmc_entry_log_append(&replica->ordering.log, size, own);
    if (entry == NULL)
        return NULL;

    memcpy(entry, msg, size);
    replica->ordering.unacked_bytes += rmc_entry_log_cost(size);
    if (!own)
        return entry;
    outbox->ordered_seq = header->number + 1;
    if (replica->view.receivers != 0) {
        if (outbox->subscribed_until != header->number)
            outbox->subscribed_from = header->number;
        outbox->subscribed_until = outbox->ordered_seq;
    }
    return entry;
}

/* A message of this member's own must be the next of those that it has submitted. */
static bool is_valid_data(const rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;

    rmc_codec_require(&msg->body, header->sender < replica->view.epoch.count &&
                                      header->kind <= RMC_PAYLOAD_BUFFER &&
                                      header->tag > RMC_TAG_INVALID &&
                                      (header->sender != replica->view.own_index ||
                                       (header->number == replica->outbox.ordered_seq &&
                                        header->number < replica->outbox.submitted_seq)));
    return !msg->body.failed;
}

/* All entries of an epoch come from its one orderer, so it does not matter who passes one on. */
void rmc_ordering_on_data(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;

    if (!rmc_replica_is_member(replica) || header->epoch != replica->view.epoch.id ||
        header->position != replica->ordering.log.end || !is_valid_data(replica, msg) ||
        append(replica, header, msg->bytes, msg->size) == NULL)
        rmc_replica_peer_note_log(msg->from, header->epoch, header->position + 1);
}

/* Gives a submitted message the next position. False: out of memory. */
static bool order(rmc_replica_t *replica, rmc_msg_header_t header, const uint8_t *msg, size_t size)
{
    assert(rmc_is_orderer(replica) && !rmc_is_wedged(replica));
    header.type = RMC_MSG_DATA;
    header.position = replica->ordering.log.end;
    uint8_t *entry = append(replica, &header, msg, size);
    if (entry != NULL)
        rmc_msg_header_write(entry, header);
    return entry != NULL;
}

/* Once a submission is lost, the orderer drops that sender's later ones too. The sender then starts
 * a view change, and submits them all again in the new epoch. */
void rmc_ordering_on_submit(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    uint64_t *submissions = replica->ordering.submissions;

    if (rmc_replica_is_member(replica) && header->epoch == replica->view.epoch.id &&
        rmc_is_orderer(replica) && !rmc_is_wedged(replica) && is_valid_data(replica, msg) &&
        replica->view.peers[header->sender] == msg->from &&
        header->position == submissions[header->sender])
        submissions[header->sender] += order(replica, *header, msg->bytes, msg->size);
}

void rmc_ordering_on_ack(rmc_replica_t *replica, const rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    rmc_replica_peer_t *peer = msg->from;

    if (header->tag != peer->hello.join_id || header->epoch < peer->ack.epoch) {
        RMC_TRACE_PEER(replica, &peer->name, "its vote is refused: %s",
                       header->tag != peer->hello.join_id ? "its last hello had another join id"
                                                          : "it has voted in a later epoch");
        return;
    }
    peer->ack.vote =
        rmc_max(header->position, header->epoch == peer->ack.epoch ? peer->ack.vote : 0);
    peer->ack.epoch = header->epoch;
    peer->ack.consumed = rmc_max(peer->ack.consumed, header->number);
    rmc_replica_peer_note_log(peer, header->epoch, header->position);
}

uint8_t *rmc_replica_compose(rmc_replica_t *replica, rmc_tag_t tag, unsigned kind, size_t size)
{
    rmc_entry_log_t *outbox = &replica->outbox.log;
    rmc_msg_header_t header = {
        .type = RMC_MSG_SUBMIT, .kind = (uint8_t)kind, .tag = tag, .number = outbox->end};
    uint8_t *msg = rmc_entry_log_append(outbox, RMC_MSG_HEADER_SIZE + size, true);
    if (msg == NULL)
        return NULL;
    rmc_msg_header_write(msg, header);
    return msg + RMC_MSG_HEADER_SIZE;
}

static void broadcast_entries(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    /* Every member broadcasts the VIEW entry, in case the proposer that decided it has died. */
    uint64_t end = rmc_is_orderer(replica) ? ordering->log.end : replica->view.epoch.position + 1;

    for (ordering->broadcast = rmc_max(ordering->broadcast, ordering->log.first);
         ordering->broadcast < end; ordering->broadcast++) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(&ordering->log, ordering->broadcast);
        if (!rmc_replica_send(replica, 0, entry->bytes, entry->size))
            return;
    }
}

/* The orderer must have entered this epoch, or it would drop the submission. */
static bool may_submit(const rmc_replica_t *replica)
{
    const rmc_replica_peer_t *orderer = replica->view.peers[replica->view.epoch.orderer];

    return !replica->outbox.paused && !rmc_is_wedged(replica) &&
           (rmc_is_orderer(replica) || (orderer != NULL && rmc_is_reachable(orderer) &&
                                        orderer->ack.epoch == replica->view.epoch.id));
}

void rmc_replica_submit(rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    rmc_replica_outbox_t *outbox = &replica->outbox;

    if (!rmc_replica_is_member(replica))
        return;
    for (bool sent = may_submit(replica); sent && outbox->submitted_seq < outbox->log.end;) {
        const rmc_log_entry_t *entry = rmc_entry_log_at(&outbox->log, outbox->submitted_seq);
        rmc_msg_header_t header = rmc_msg_header_read(entry->bytes);

        header.sender = view->own_index;
        header.epoch = view->epoch.id;
        header.position = replica->ordering.submissions[view->own_index];
        if (rmc_is_orderer(replica)) {
            sent = order(replica, header, entry->bytes, entry->size);
        } else {
            rmc_msg_header_write(entry->bytes, header);
            sent = rmc_replica_send(replica, view->peers[view->epoch.orderer]->id, entry->bytes,
                                    entry->size);
        }
        replica->ordering.submissions[view->own_index] += sent;
        outbox->submitted_seq += sent;
    }
    broadcast_entries(replica);
}

static uint64_t vote_of_peer(const rmc_replica_t *replica, unsigned index)
{
    const rmc_replica_peer_t *peer = replica->view.peers[index];

    /* A wedged orderer makes no entries, so every entry counts as the orderer's vote. */
    if (index == replica->view.epoch.orderer)
        return replica->ordering.log.end;
    return peer != NULL && peer->ack.epoch == replica->view.epoch.id ? peer->ack.vote : 0;
}

/* The position up to which a majority has voted, but no further than this member's log. */
static uint64_t majority_vote(const rmc_replica_t *replica, uint64_t own_vote)
{
    uint64_t votes[RMC_VIEW_MAX]; /* highest first */
    unsigned count = replica->view.epoch.count;

    for (unsigned i = 0; i < count; i++) {
        uint64_t vote = i == replica->view.own_index ? own_vote : vote_of_peer(replica, i);
        unsigned at = i;
        for (; at > 0 && votes[at - 1] < vote; at--)
            votes[at] = votes[at - 1];
        votes[at] = vote;
    }
    return count > 0 ? rmc_min(votes[count / 2], replica->ordering.log.end) : 0;
}

uint64_t rmc_ordering_consumed_by(const rmc_replica_t *replica, unsigned index)
{
    const rmc_replica_view_t *view = &replica->view;
    const rmc_replica_peer_t *peer = view->peers[index];

    if (index == view->own_index)
        return replica->ordering.consumed;
    bool acked = peer != NULL && rmc_same_group(peer->ack.epoch, view->epoch.id);
    bool joined = peer != NULL && peer->hello.epoch != 0;
    return rmc_max(rmc_max(view->epoch.members[index].joined_at, acked ? peer->ack.consumed : 0),
                   joined ? peer->hello.consumed : 0);
}

/* An entry is kept until every member has consumed it. That one rule provides the repair buffer,
 * flow control and completions. */
static void trim_consumed(rmc_replica_t *replica)
{
    rmc_entry_log_t *log = &replica->ordering.log;
    uint64_t low_water = replica->ordering.consumed;
    uint64_t seq = replica->outbox.log.first;

    for (unsigned i = 0; i < replica->view.epoch.count; i++)
        low_water = rmc_min(low_water, rmc_ordering_consumed_by(replica, i));
    for (uint64_t position = log->first; position < low_water; position++)
        seq += rmc_entry_log_at(log, position)->own;
    rmc_entry_log_trim(log, low_water);
    rmc_entry_log_trim(&replica->outbox.log, seq);
}

static bool send_ack(rmc_replica_t *replica, uint64_t to)
{
    uint8_t msg[RMC_MSG_HEADER_SIZE];

    rmc_msg_header_write(msg, (rmc_msg_header_t){.type = RMC_MSG_ACK,
                                                 .tag = replica->admission.join_id,
                                                 .epoch = replica->view.epoch.id,
                                                 .position = replica->ordering.vote,
                                                 .number = replica->ordering.consumed});
    if (!rmc_replica_send(replica, to, msg, sizeof msg))
        return false;
    replica->ordering.urgent_vote = replica->ordering.vote;
    return true;
}

/* Members that deliver messages need this vote at once, unless the other votes already make a
 * majority. A single such member gets it by unicast. */
static void send_urgent_vote(rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    rmc_replica_ordering_t *ordering = &replica->ordering;
    uint64_t waiting = view->receivers & view->reachable & ~rmc_bit(view->own_index);

    if (waiting == 0 || ordering->vote <= ordering->urgent_vote ||
        majority_vote(replica, ordering->urgent_vote) >= ordering->vote)
        return;
    bool several = (waiting & (waiting - 1)) != 0;
    ordering->owes_ack |= several || !send_ack(replica, view->peers[__builtin_ctzll(waiting)]->id);
}

void rmc_ordering_send_due_ack(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;
    bool voted = ordering->vote > ordering->acked_vote && !rmc_is_orderer(replica);
    bool advanced = voted || ordering->consumed > ordering->acked_consumed;

    ordering->owes_ack |= advanced && ordering->unacked_bytes > replica->settings.window / 4;
    ordering->owes_ack |= rmc_replica_timer_expired(replica, &replica->timers.ack, advanced, 0,
                                                    RMC_AGREED_ACK_DELAY_NS);
    if (voted && !ordering->owes_ack)
        send_urgent_vote(replica);
    /* The hello goes first, as peers refuse an acknowledgement with a join id unknown to them. */
    if (!ordering->owes_ack || replica->peers.owes_hello || !send_ack(replica, 0))
        return;
    ordering->owes_ack = replica->timers.ack.running = false;
    ordering->acked_vote = ordering->vote;
    ordering->acked_consumed = ordering->consumed;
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

void rmc_ordering_run(rmc_replica_t *replica)
{
    rmc_replica_ordering_t *ordering = &replica->ordering;

    if (!rmc_replica_is_member(replica))
        return;
    rmc_replica_submit(replica);
    /* An orderer that could not order its own messages has run out of memory. */
    if (rmc_is_orderer(replica) && replica->outbox.submitted_seq < replica->outbox.log.end &&
        may_submit(replica))
        rmc_replica_run_by(replica, replica->now_ns + RMC_AGREED_RETRY_NS);

    if (!rmc_is_wedged(replica) || rmc_is_orderer(replica))
        ordering->vote = ordering->log.end;
    bool was_established = rmc_is_established(replica);
    if (ordering->committed < ordering->log.end)
        ordering->committed = rmc_max(ordering->committed, majority_vote(replica, ordering->vote));
    if (was_established != rmc_is_established(replica)) {
        replica->peers.owes_hello = true;
        rmc_replica_run_by(replica, replica->now_ns);
    }
    rmc_ordering_send_due_ack(replica);
    trim_consumed(replica);
    release_if_idle(replica);
}
