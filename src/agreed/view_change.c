/* The end of an epoch: single-decree Paxos among its voters, on where it ends and on the next
 * members and voters. tests/spin/view_change.pml is a model of this file.
 *
 * A promise wedges a voter and gives the length of its log. A message was committed only if a
 * majority voted for it before being wedged, so the longest log in a majority of promises covers
 * all that anyone has delivered. A voter accepts an end only once it holds every entry before it,
 * so any majority can supply the entries up to a decided end. */
#include "agreed/replica_parts.h"

/* The trace shows a ballot as its round and its proposer's slot. */
#define BALLOT_FORMAT "ballot %" PRIu64 ".%u"
#define BALLOT_ARGS(ballot) rmc_ballot_round(ballot), rmc_ballot_proposer(ballot)

static void owe_all_voters(rmc_replica_t *replica, rmc_msg_type_t type)
{
    const rmc_replica_view_t *view = &replica->view;

    for (uint32_t slot = 0; slot < view->epoch->voter_count; slot++) {
        if (slot != view->own_slot && (view->present & rmc_bit(slot)))
            rmc_owe_msg(replica, view->voters[slot], type);
    }
}

/* Promises `ballot` if it is the highest so far, which ends any ballot of this voter's own. */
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
    uint64_t ballot = rmc_ballot(rmc_ballot_round(change->promised) + 1, replica->view.own_slot);

    promise(replica, ballot);
    RMC_TRACE_SELF(replica, "starts a view change, with " BALLOT_FORMAT " in epoch %" PRIu32 ": %s",
                   BALLOT_ARGS(ballot), rmc_epoch_ordinal(replica->view.id), why);
    change->phase = RMC_BALLOT_PREPARING;
    change->answers = rmc_bit(replica->view.own_slot);
    change->longest_log = 0;
    change->follows_decision = rmc_is_behind_record(replica);
    change->adopted_ballot = change->accepted_ballot;
    rmc_epoch_hold(&change->proposal, change->accepted);
    owe_all_voters(replica, RMC_MSG_PREPARE);
}

/* NULL if the message is malformed, or memory runs out. */
static rmc_epoch_t *decode_next_epoch(const rmc_replica_t *replica, rmc_msg_t *msg)
{
    rmc_epoch_t *next = rmc_epoch_decode(&msg->body, replica->settings.name.job);

    rmc_codec_require(&msg->body, next == NULL || (next->id == replica->view.id + 1 &&
                                                   next->position >= replica->ordering.committed));
    if (msg->body.failed)
        rmc_epoch_hold(&next, NULL);
    return next;
}

static void on_promise(rmc_replica_t *replica, rmc_msg_t *msg, uint32_t slot)
{
    rmc_view_change_t *change = &replica->change;
    uint64_t accepted_ballot = 0;
    rmc_epoch_t *accepted = NULL;

    rmc_codec_u64(&msg->body, &accepted_ballot);
    if (msg->body.failed ||
        (accepted_ballot != 0 && (accepted = decode_next_epoch(replica, msg)) == NULL))
        return;
    rmc_replica_note_log(replica, msg->from, msg->header.epoch, msg->header.position);
    promise(replica, msg->header.number);
    if (change->phase == RMC_BALLOT_PREPARING && msg->header.number == change->promised) {
        change->answers |= rmc_bit(slot);
        change->longest_log = rmc_max(change->longest_log, msg->header.position);
        if (accepted_ballot > change->adopted_ballot) {
            change->adopted_ballot = accepted_ballot;
            rmc_epoch_hold(&change->proposal, accepted);
        }
    }
    rmc_epoch_hold(&accepted, NULL);
}

static void on_accept(rmc_replica_t *replica, rmc_msg_t *msg)
{
    uint64_t ballot = msg->header.number;
    uint64_t log_end = replica->ordering.log.end;
    rmc_epoch_t *offered = decode_next_epoch(replica, msg);

    if (offered == NULL)
        return;
    rmc_replica_note_log(replica, msg->from, msg->header.epoch, offered->position);
    promise(replica, ballot);
    if (ballot < replica->change.promised) {
        trace_refusal(replica, msg->from, ballot);
        rmc_owe_msg(replica, msg->from, RMC_MSG_PROMISE);
    } else {
        if (offered->position > log_end)
            RMC_TRACE_SELF(replica,
                           "cannot accept " BALLOT_FORMAT " yet: it lacks %" PRIu64 " entries",
                           BALLOT_ARGS(ballot), offered->position - log_end);
        replica->change.offered_ballot = ballot;
        rmc_epoch_hold(&replica->change.offered, offered);
    }
    rmc_epoch_hold(&offered, NULL);
}

/* Why a Paxos message does not count here and now, or NULL. `*slot` is then its sender's. */
static const char *why_ignored(const rmc_replica_t *replica, const rmc_msg_t *msg, uint32_t *slot)
{
    const rmc_epoch_t *epoch = replica->view.epoch;

    if (!rmc_replica_is_voter(replica))
        return "this node is no voter";
    if (msg->header.epoch != epoch->id)
        return "this node is in another epoch";
    *slot = rmc_epoch_slot(epoch, rmc_epoch_find(epoch, msg->from->id, msg->header.tag));
    return *slot == RMC_NO_INDEX || rmc_ballot_proposer(msg->header.number) >= epoch->voter_count
               ? "it is no voter of this epoch"
               : NULL;
}

void rmc_view_change_on_msg(rmc_replica_t *replica, rmc_msg_t *msg)
{
    const rmc_msg_header_t *header = &msg->header;
    rmc_replica_peer_t *from = msg->from;
    rmc_view_change_t *change = &replica->change;
    uint64_t ballot = header->number;
    uint32_t slot = 0;

    rmc_codec_require(&msg->body, rmc_ballot_round(ballot) > 0 && ballot < INT64_MAX);
    if (msg->body.failed)
        return;
    rmc_replica_note_log(replica, from, header->epoch, 0);
    rmc_repair_seek_admission(replica, from);
    /* A prepare is kept, as it may be for an epoch that this member is about to enter. */
    if (header->type == RMC_MSG_PREPARE) {
        from->prepare.join_id = header->tag;
        from->prepare.epoch = header->epoch;
        from->prepare.ballot = ballot;
    }
    /* An acknowledgement tells a peer in an earlier epoch that it is behind. */
    if (header->epoch < replica->view.id)
        rmc_owe_msg(replica, from, RMC_MSG_ACK);

    const char *why = why_ignored(replica, msg, &slot);
    if (why != NULL)
        RMC_TRACE_PEER(replica, &from->name,
                       "its message for " BALLOT_FORMAT " of epoch %" PRIu32 " does not count: %s",
                       BALLOT_ARGS(ballot), rmc_epoch_ordinal(header->epoch), why);
    else if (header->type == RMC_MSG_PROMISE)
        on_promise(replica, msg, slot);
    else if (header->type == RMC_MSG_ACCEPT)
        on_accept(replica, msg);
    else if (header->type == RMC_MSG_ACCEPTED && change->phase == RMC_BALLOT_ACCEPTING &&
             ballot == change->promised)
        change->answers |= rmc_bit(slot);
}

bool rmc_view_change_send(rmc_replica_t *replica, uint64_t to, rmc_msg_type_t type)
{
    const rmc_view_change_t *change = &replica->change;
    rmc_msg_header_t header =
        rmc_own_header(replica, type, replica->ordering.log.end, change->promised);

    if (!rmc_replica_is_voter(replica) || !rmc_is_wedged(replica))
        return true;
    switch (type) {
    case RMC_MSG_PREPARE:
        return change->phase == RMC_BALLOT_IDLE ||
               rmc_replica_send_control(replica, to, header, NULL, NULL);
    case RMC_MSG_PROMISE:
        return rmc_replica_send_control(replica, to, header, &change->accepted_ballot,
                                        change->accepted);
    case RMC_MSG_ACCEPT:
        return change->phase != RMC_BALLOT_ACCEPTING ||
               rmc_replica_send_control(replica, to, header, NULL, change->proposal);
    default:
        assert(type == RMC_MSG_ACCEPTED);
        return change->accepted_ballot != change->promised ||
               rmc_replica_send_control(replica, to, header, NULL, NULL);
    }
}

static void act_as_acceptor(rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    rmc_view_change_t *change = &replica->change;

    for (uint32_t slot = 0; slot < view->epoch->voter_count; slot++) {
        rmc_replica_peer_t *peer = view->voters[slot];
        if (peer == NULL || peer->prepare.epoch != view->id ||
            peer->prepare.join_id != rmc_voter_at(replica, slot)->join_id ||
            rmc_ballot_proposer(peer->prepare.ballot) != slot)
            continue;
        /* A promise of a higher ballot than the one in the prepare serves as the refusal. */
        promise(replica, peer->prepare.ballot);
        if (peer->prepare.ballot < change->promised)
            trace_refusal(replica, peer, peer->prepare.ballot);
        rmc_owe_msg(replica, peer, RMC_MSG_PROMISE);
        peer->prepare.epoch = 0;
    }
    if (change->offered_ballot == change->promised &&
        change->offered_ballot > change->accepted_ballot &&
        change->offered->position <= replica->ordering.log.end) {
        rmc_replica_peer_t *proposer = view->voters[rmc_ballot_proposer(change->promised)];
        change->accepted_ballot = change->offered_ballot;
        rmc_epoch_hold(&change->accepted, change->offered);
        if (proposer != NULL)
            rmc_owe_msg(replica, proposer, RMC_MSG_ACCEPTED);
    }
}

/* The channel's record may show that the epoch's end was decided, by a voter that died before it
 * told anyone. Half of the voters have one in common with the majority that accepted that end, so
 * it is the end that was accepted under the highest ballot among them. Their promises must be from
 * after the decision. */
static bool can_recover_decision(const rmc_replica_t *replica, unsigned voters)
{
    return rmc_is_behind_record(replica) &&
           2 * (uint32_t)__builtin_popcount(voters) >= replica->view.epoch->voter_count;
}

/* If memory runs out here, the ballot times out and the next one goes on from the same place. */
static void act_as_proposer(rmc_replica_t *replica)
{
    rmc_view_change_t *change = &replica->change;
    uint64_t log_end = replica->ordering.log.end;

    if (change->phase == RMC_BALLOT_PREPARING && rmc_is_majority(replica, change->answers)) {
        bool keeps_orderer = !change->replaces_orderer &&
                             (change->answers & rmc_bit(replica->view.epoch->orderer_slot));
        if (change->proposal == NULL)
            change->proposal = rmc_proposal_make_next(
                replica, rmc_max(change->longest_log, log_end), keeps_orderer);
        if (change->proposal == NULL)
            return;
        change->phase = RMC_BALLOT_FETCHING;
    }
    if (change->phase == RMC_BALLOT_PREPARING && change->proposal != NULL &&
        change->follows_decision && can_recover_decision(replica, change->answers))
        change->phase = RMC_BALLOT_FETCHING;
    if (change->phase == RMC_BALLOT_FETCHING && change->proposal->position <= log_end) {
        if (!rmc_is_majority(replica, change->answers)) {
            rmc_install_epoch(replica, change->proposal);
            return;
        }
        change->accepted_ballot = change->promised;
        rmc_epoch_hold(&change->accepted, change->proposal);
        change->phase = RMC_BALLOT_ACCEPTING;
        change->answers = rmc_bit(replica->view.own_slot);
        owe_all_voters(replica, RMC_MSG_ACCEPT);
    }
    if (change->phase == RMC_BALLOT_ACCEPTING && rmc_is_majority(replica, change->answers))
        rmc_install_epoch(replica, change->proposal);
}

/* How long this voter lets those between the orderer and itself propose first. If all are leaving,
 * all may propose. */
static uint64_t stagger_ns(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    unsigned proposers = view->staying != 0 ? view->staying : view->present;
    unsigned ahead = 0;

    for (uint32_t slot = view->epoch->orderer_slot; slot != view->own_slot;
         slot = (slot + 1) % view->epoch->voter_count)
        ahead += (proposers & rmc_bit(slot)) != 0;
    return ahead * RMC_AGREED_PROPOSER_STAGGER_NS;
}

/* The three checks below each return why a ballot is due, or NULL. They run their timers only while
 * `enabled` holds. */

static const char *check_ballot(rmc_replica_t *replica, bool enabled)
{
    const rmc_view_change_t *change = &replica->change;
    bool proposer_lost = !(replica->view.present & rmc_bit(rmc_ballot_proposer(change->promised)));
    uint64_t doublings = rmc_min(rmc_ballot_round(change->promised) - 1, RMC_AGREED_DOUBLINGS_MAX);
    uint64_t delay_ns = proposer_lost ? 0 : RMC_AGREED_BALLOT_NS << doublings;
    uint64_t progress = change->promised + change->accepted_ballot + replica->ordering.log.end;

    if (!rmc_replica_timer_expired(replica, &replica->timers.ballot, enabled, progress,
                                   enabled ? delay_ns + stagger_ns(replica) : 0))
        return NULL;
    return proposer_lost ? "the last ballot's proposer is unreachable"
                         : "the last ballot has timed out";
}

/* Followers get entries from the orderer alone, so it must not fall silent while they lack any. */
static void probe_quiet_orderer(rmc_replica_t *replica, bool enabled)
{
    const rmc_replica_ordering_t *ordering = &replica->ordering;
    bool watches = enabled && !replica->change.probes_orderer &&
                   rmc_epoch_has_followers(replica->view.epoch) &&
                   ordering->settled < ordering->log.end;

    if (!rmc_replica_timer_expired(replica, &replica->timers.quiet, watches,
                                   ordering->log.end + replica->change.orderer_acks,
                                   RMC_AGREED_SUSPECT_NS))
        return;
    replica->change.probes_orderer = true;
    rmc_owe_msg(replica, rmc_orderer(replica), RMC_MSG_POLL);
}

static const char *check_orderer(rmc_replica_t *replica, bool enabled)
{
    uint64_t epoch = replica->view.id;
    uint64_t delay_ns = RMC_AGREED_ORDERER_SILENCE_NS << rmc_install_recent_takeovers(replica);

    enabled &= replica->view.has_quorum && !rmc_replica_is_orderer(replica);
    probe_quiet_orderer(replica, enabled);
    bool waiting = enabled && rmc_awaits_ordering(replica);
    bool silent = rmc_replica_timer_expired(replica, &replica->timers.silence,
                                            waiting || (enabled && replica->change.probes_orderer),
                                            replica->ordering.log.end + epoch, delay_ns);
    bool starved = rmc_replica_timer_expired(replica, &replica->timers.starvation, waiting,
                                             replica->outbox.ordered_seq + epoch,
                                             RMC_AGREED_ORDERER_STARVATION_FACTOR * delay_ns);
    if (silent)
        return waiting ? "the orderer is silent while a message waits"
                       : "the orderer does not answer, and followers may be waiting";
    return starved ? "the orderer orders only the messages of others" : NULL;
}

/* How long a change of the view that is due now waits. */
static uint64_t view_delay_ns(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    const rmc_replica_timer_t *timer = &replica->timers.outdated;
    uint64_t due_ns =
        timer->running && timer->progress == view->id ? timer->since_ns : replica->now_ns;
    uint64_t gap_ns = RMC_AGREED_VIEW_GAP_NS +
                      RMC_AGREED_VIEW_GAP_NS * view->epoch->count / RMC_AGREED_VIEW_GAP_MEMBERS;
    bool leaves_it_to_orderer = !rmc_replica_is_orderer(replica) &&
                                view->check != RMC_VIEW_URGENT &&
                                (view->staying & rmc_bit(view->epoch->orderer_slot));

    if (leaves_it_to_orderer)
        return RMC_AGREED_ORDERER_GRACE_NS + gap_ns + stagger_ns(replica);
    return stagger_ns(replica) +
           (view->check == RMC_VIEW_URGENT ? 0 : rmc_excess(view->installed_ns + gap_ns, due_ns));
}

static const char *check_view(rmc_replica_t *replica, bool enabled)
{
    const rmc_replica_view_t *view = &replica->view;
    bool due = enabled && view->check >= RMC_VIEW_OUTDATED;

    if (!rmc_replica_timer_expired(replica, &replica->timers.outdated, due, view->id,
                                   due ? view_delay_ns(replica) : 0))
        return NULL;
    if (!rmc_replica_has_all_voters(replica))
        return "a voter is suspected or has left";
    return "a node is joining or leaving, has changed its roles or needs the state";
}

void rmc_view_change_run(rmc_replica_t *replica)
{
    if (!rmc_replica_is_voter(replica))
        return;
    act_as_acceptor(replica);

    /* A leaving voter proposes only to hand the channel over, if no other voter stays. */
    bool may_propose =
        (replica->view.can_decide || can_recover_decision(replica, replica->view.present)) &&
        !rmc_repair_can_catch_up(replica) &&
        (!replica->admission.leaving || replica->view.staying == 0);
    const char *ballot = check_ballot(replica, may_propose && rmc_is_wedged(replica));
    const char *orderer = check_orderer(replica, may_propose && !rmc_is_wedged(replica));
    const char *view = check_view(replica, may_propose && !rmc_is_wedged(replica));
    const char *why = view != NULL ? view : orderer != NULL ? orderer : ballot;
    replica->change.replaces_orderer |= orderer != NULL;
    if (why != NULL) {
        start_ballot(replica, why);
        rmc_replica_run_by(replica, replica->now_ns); /* to start the new ballot's timer */
    }
    act_as_proposer(replica);
}
