/* The end of an epoch: single-decree Paxos among its members, on where it ends and on the next
 * members. tests/spin/view_change.pml is a model of this file.
 *
 * A promise wedges a member and gives the length of its log. A message was committed only if a
 * majority voted for it before being wedged, so the longest log in a majority of promises covers
 * all that anyone has delivered. A member accepts an end only once it holds every entry before it,
 * so any majority can supply the entries up to a decided end. */
#include "agreed/replica_parts.h"

/* The trace shows a ballot as its round and its proposer's member index. */
#define BALLOT_FORMAT "ballot %" PRIu64 ".%u"
#define BALLOT_ARGS(ballot) rmc_ballot_round(ballot), rmc_ballot_proposer(ballot)

static void owe_all_members(rmc_replica_t *replica, rmc_msg_type_t type)
{
    const rmc_replica_view_t *view = &replica->view;

    for (unsigned i = 0; i < view->epoch.count; i++) {
        if (i != view->own_index && (view->reachable & rmc_bit(i)))
            rmc_owe_msg(view->peers[i], type);
    }
}

/* Promises `ballot` if it is the highest so far, which ends any ballot of this member's own. */
static void promise(rmc_replica_t *replica, uint64_t ballot)
{
    rmc_view_change_t *change = &replica->change;

    if (ballot <= change->promised)
        return;
    if (change->phase != RMC_BALLOT_IDLE)
        RMC_TRACE_SELF(replica, "abandons " BALLOT_FORMAT ": " BALLOT_FORMAT " is higher",
                       BALLOT_ARGS(change->promised), BALLOT_ARGS(ballot));
    change->promised = ballot;
    change->phase = RMC_BALLOT_IDLE;
}

static void trace_refusal(rmc_replica_t *replica, const rmc_replica_peer_t *proposer,
                          uint64_t ballot)
{
    RMC_TRACE_PEER(replica, &proposer->name,
                   "its " BALLOT_FORMAT " is refused: " BALLOT_FORMAT " has been promised",
                   BALLOT_ARGS(ballot), BALLOT_ARGS(replica->change.promised));
}

static void start_ballot(rmc_replica_t *replica, const char *why)
{
    rmc_view_change_t *change = &replica->change;
    uint64_t ballot = rmc_ballot(rmc_ballot_round(change->promised) + 1, replica->view.own_index);

    promise(replica, ballot);
    RMC_TRACE_SELF(replica, "starts a view change, with " BALLOT_FORMAT " in epoch %" PRIu32 ": %s",
                   BALLOT_ARGS(ballot), rmc_epoch_ordinal(replica->view.epoch.id), why);
    change->phase = RMC_BALLOT_PREPARING;
    change->answers = rmc_bit(replica->view.own_index);
    change->longest_log = 0;
    change->adopted_ballot = change->accepted_ballot;
    change->proposal = change->accepted;
    owe_all_members(replica, RMC_MSG_PREPARE);
}

static bool decode_next_epoch(const rmc_replica_t *replica, rmc_msg_t *msg, rmc_epoch_t *next)
{
    rmc_codec_epoch(&msg->body, next);
    rmc_codec_require(&msg->body, next->id == replica->view.epoch.id + 1 &&
                                      next->position >= replica->ordering.committed);
    return !msg->body.failed;
}

static void on_promise(rmc_replica_t *replica, rmc_msg_t *msg, unsigned index)
{
    rmc_view_change_t *change = &replica->change;
    uint64_t accepted_ballot = 0;
    rmc_epoch_t accepted = {0};

    rmc_codec_u64(&msg->body, &accepted_ballot);
    if (msg->body.failed || (accepted_ballot != 0 && !decode_next_epoch(replica, msg, &accepted)))
        return;
    rmc_replica_peer_note_log(msg->from, msg->header.epoch, msg->header.position);
    promise(replica, msg->header.number);
    if (change->phase != RMC_BALLOT_PREPARING || msg->header.number != change->promised)
        return;

    change->answers |= rmc_bit(index);
    change->longest_log = rmc_max(change->longest_log, msg->header.position);
    if (accepted_ballot > change->adopted_ballot) {
        change->adopted_ballot = accepted_ballot;
        change->proposal = accepted;
    }
}

static void on_accept(rmc_replica_t *replica, rmc_msg_t *msg)
{
    uint64_t ballot = msg->header.number;
    rmc_epoch_t offered = {0};

    if (!decode_next_epoch(replica, msg, &offered))
        return;
    rmc_replica_peer_note_log(msg->from, msg->header.epoch, offered.position);
    promise(replica, ballot);
    if (ballot < replica->change.promised) {
        trace_refusal(replica, msg->from, ballot);
        rmc_owe_msg(msg->from, RMC_MSG_PROMISE);
        return;
    }
    if (offered.position > replica->ordering.log.end)
        RMC_TRACE_SELF(replica, "cannot accept " BALLOT_FORMAT " yet: it lacks %" PRIu64 " entries",
                       BALLOT_ARGS(ballot), offered.position - replica->ordering.log.end);
    replica->change.offered_ballot = ballot;
    replica->change.offered = offered;
}

/* Why a Paxos message from the member at `index` does not count here and now, or NULL. */
static const char *why_ignored(const rmc_replica_t *replica, const rmc_msg_t *msg, uint8_t index)
{
    if (!rmc_replica_is_member(replica))
        return "this node is no member";
    if (msg->header.epoch != replica->view.epoch.id)
        return "this node is in another epoch";
    return index == RMC_NO_INDEX ? "it is no member of this epoch" : NULL;
}

void rmc_view_change_on_msg(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    rmc_replica_peer_t *from = msg->from;
    rmc_view_change_t *change = &replica->change;
    uint64_t ballot = header->number;

    rmc_codec_require(&msg->body, rmc_ballot_round(ballot) > 0 && ballot < INT64_MAX &&
                                      rmc_ballot_proposer(ballot) < RMC_VIEW_MAX);
    if (msg->body.failed)
        return;
    rmc_replica_peer_note_log(from, header->epoch, 0);
    /* A prepare is kept, as it may be for an epoch that this member is about to enter. */
    if (header->type == RMC_MSG_PREPARE) {
        from->prepare.epoch = header->epoch;
        from->prepare.ballot = ballot;
    }
    /* An acknowledgement tells a peer in an earlier epoch that it is behind. */
    replica->ordering.owes_ack |= header->epoch < replica->view.epoch.id;

    uint8_t index = rmc_epoch_find(&replica->view.epoch, from->id, from->hello.join_id);
    const char *why = why_ignored(replica, msg, index);
    if (why != NULL)
        RMC_TRACE_PEER(replica, &from->name,
                       "its message for " BALLOT_FORMAT " of epoch %" PRIu32 " does not count: %s",
                       BALLOT_ARGS(ballot), rmc_epoch_ordinal(header->epoch), why);
    else if (header->type == RMC_MSG_PROMISE)
        on_promise(replica, msg, index);
    else if (header->type == RMC_MSG_ACCEPT)
        on_accept(replica, msg);
    else if (header->type == RMC_MSG_ACCEPTED && change->phase == RMC_BALLOT_ACCEPTING &&
             ballot == change->promised)
        change->answers |= rmc_bit(index);
}

bool rmc_view_change_encode(rmc_replica_t *replica, rmc_msg_type_t type, rmc_msg_writer_t *writer)
{
    rmc_view_change_t *change = &replica->change;

    rmc_msg_writer_begin(writer, (rmc_msg_header_t){.type = (uint8_t)type,
                                                    .epoch = replica->view.epoch.id,
                                                    .position = replica->ordering.log.end,
                                                    .number = change->promised});
    if (!rmc_replica_is_member(replica) || !rmc_is_wedged(replica))
        return false;
    switch (type) {
    case RMC_MSG_PREPARE:
        return change->phase != RMC_BALLOT_IDLE;
    case RMC_MSG_PROMISE:
        rmc_codec_u64(&writer->codec, &change->accepted_ballot);
        if (change->accepted_ballot != 0)
            rmc_codec_epoch(&writer->codec, &change->accepted);
        return true;
    case RMC_MSG_ACCEPT:
        if (change->phase == RMC_BALLOT_ACCEPTING)
            rmc_codec_epoch(&writer->codec, &change->proposal);
        return change->phase == RMC_BALLOT_ACCEPTING;
    default:
        assert(type == RMC_MSG_ACCEPTED);
        return change->accepted_ballot == change->promised;
    }
}

static void act_as_acceptor(rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    rmc_view_change_t *change = &replica->change;

    for (unsigned i = 0; i < view->epoch.count; i++) {
        rmc_replica_peer_t *peer = view->peers[i];
        if (peer == NULL || peer->prepare.epoch != view->epoch.id)
            continue;
        /* A promise of a higher ballot than the one in the prepare serves as the refusal. */
        promise(replica, peer->prepare.ballot);
        if (peer->prepare.ballot < change->promised)
            trace_refusal(replica, peer, peer->prepare.ballot);
        rmc_owe_msg(peer, RMC_MSG_PROMISE);
        peer->prepare.epoch = 0;
    }
    if (change->offered_ballot == change->promised &&
        change->offered_ballot > change->accepted_ballot &&
        change->offered.position <= replica->ordering.log.end) {
        rmc_replica_peer_t *proposer = view->peers[rmc_ballot_proposer(change->promised)];
        change->accepted_ballot = change->offered_ballot;
        change->accepted = change->offered;
        if (proposer != NULL)
            rmc_owe_msg(proposer, RMC_MSG_ACCEPTED);
    }
}

static void act_as_proposer(rmc_replica_t *replica)
{
    rmc_view_change_t *change = &replica->change;
    uint64_t log_end = replica->ordering.log.end;

    if (change->phase == RMC_BALLOT_PREPARING && rmc_is_majority(replica, change->answers)) {
        if (change->adopted_ballot == 0)
            rmc_proposal_make_next(replica, rmc_max(change->longest_log, log_end),
                                   &change->proposal);
        change->phase = RMC_BALLOT_FETCHING;
    }
    if (change->phase == RMC_BALLOT_FETCHING && change->proposal.position <= log_end) {
        change->accepted_ballot = change->promised;
        change->accepted = change->proposal;
        change->phase = RMC_BALLOT_ACCEPTING;
        change->answers = rmc_bit(replica->view.own_index);
        owe_all_members(replica, RMC_MSG_ACCEPT);
    }
    /* If memory runs out here, the ballot times out and the next one decides the same epoch. */
    if (change->phase == RMC_BALLOT_ACCEPTING && rmc_is_majority(replica, change->answers))
        rmc_install_epoch(replica, &change->proposal);
}

/* How long this member lets those between the orderer and itself propose first. */
static uint64_t stagger_ns(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    unsigned ahead = 0;

    for (unsigned i = view->epoch.orderer; i != view->own_index; i = (i + 1) % view->epoch.count)
        ahead += !(view->to_remove & rmc_bit(i));
    return ahead * RMC_AGREED_PROPOSER_STAGGER_NS;
}

/* The three checks below each return why a ballot is due, or NULL. They run their timers only while
 * `enabled` holds. */

static const char *check_ballot(rmc_replica_t *replica, bool enabled)
{
    const rmc_view_change_t *change = &replica->change;
    bool proposer_lost =
        !(replica->view.reachable & rmc_bit(rmc_ballot_proposer(change->promised)));
    uint64_t doublings = rmc_min(rmc_ballot_round(change->promised) - 1, RMC_AGREED_DOUBLINGS_MAX);
    uint64_t delay_ns = proposer_lost ? 0 : RMC_AGREED_BALLOT_NS << doublings;
    uint64_t progress = change->promised + change->accepted_ballot + replica->ordering.log.end;

    if (!rmc_replica_timer_expired(replica, &replica->timers.ballot, enabled, progress,
                                   enabled ? delay_ns + stagger_ns(replica) : 0))
        return NULL;
    return proposer_lost ? "the last ballot's proposer is unreachable"
                         : "the last ballot has timed out";
}

static const char *check_orderer(rmc_replica_t *replica, bool enabled)
{
    const rmc_replica_outbox_t *outbox = &replica->outbox;
    uint64_t epoch = replica->view.epoch.id;
    bool waiting = enabled && !rmc_is_orderer(replica) && !outbox->paused &&
                   outbox->ordered_seq < outbox->log.end;
    uint64_t delay_ns = RMC_AGREED_ORDERER_SILENCE_NS << rmc_install_recent_takeovers(replica);

    bool silent = rmc_replica_timer_expired(replica, &replica->timers.silence, waiting,
                                            replica->ordering.log.end + epoch, delay_ns);
    bool starved = rmc_replica_timer_expired(replica, &replica->timers.starvation, waiting,
                                             outbox->ordered_seq + epoch,
                                             RMC_AGREED_ORDERER_STARVATION_FACTOR * delay_ns);
    if (silent)
        return "the orderer is silent while a message waits";
    return starved ? "the orderer orders only the messages of others" : NULL;
}

static const char *check_view(rmc_replica_t *replica, bool enabled)
{
    rmc_replica_view_t *view = &replica->view;

    if (enabled && view->check == RMC_VIEW_UNCHECKED)
        view->check =
            rmc_proposal_would_change_view(replica) ? RMC_VIEW_OUTDATED : RMC_VIEW_CURRENT;
    bool due =
        enabled && (view->check == RMC_VIEW_OUTDATED || rmc_delivery_state_timed_out(replica));
    if (!rmc_replica_timer_expired(replica, &replica->timers.outdated, due, view->epoch.id,
                                   due ? stagger_ns(replica) : 0))
        return NULL;
    if (view->check != RMC_VIEW_OUTDATED)
        return "the state has not arrived in time";
    if (view->to_remove & ~view->reachable)
        return "a member is suspected or has left";
    if (view->to_remove != 0)
        return "a member is leaving or was evicted";
    return "a node is joining, has changed its roles or needs the state";
}

void rmc_view_change_run(rmc_replica_t *replica)
{
    if (!rmc_replica_is_member(replica))
        return;
    act_as_acceptor(replica);

    /* A leaving member never proposes, so that a decision is first known to one that stays. */
    bool may_propose = replica->view.has_quorum && !replica->admission.leaving &&
                       !rmc_repair_can_catch_up(replica);
    const char *ballot = check_ballot(replica, may_propose && rmc_is_wedged(replica));
    const char *orderer = check_orderer(replica, may_propose && !rmc_is_wedged(replica));
    const char *view = check_view(replica, may_propose && !rmc_is_wedged(replica));
    const char *why = view != NULL ? view : orderer != NULL ? orderer : ballot;
    if (why != NULL) {
        start_ballot(replica, why);
        rmc_replica_run_by(replica, replica->now_ns); /* to start the new ballot's timer */
    }
    act_as_proposer(replica);
}
