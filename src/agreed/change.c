/* The end of an epoch: single-decree Paxos among its members, on where it ends and who comes next.
 * tests/spin/view_change.pml is a model of this file.
 *
 * A promise wedges a member and says how much it holds. A message was committed only if a majority
 * voted for it before being wedged, so the most that a majority of promises hold covers all that
 * anyone has delivered. A member accepts an end only once it holds everything before it, so a
 * decided end can be reached from any majority. */
#include "agreed/parts.h"

/* Members take turns, from the orderer on, so that they seldom compete. */
#define TURN_NS (8 * RMC_MS)
#define BALLOT_NS (25 * RMC_MS)

/* An orderer that is silent for this long while a message waits loses its post, but not its seat.
 */
#define SILENCE_NS (50 * RMC_MS)
/* So does one that orders only the messages of others for this many times as long. */
#define NEGLECT 20U
/* Each handover doubles that patience, until there has been none for this long. */
#define HANDOVER_MEMORY_NS (10 * RMC_SECOND)
#define DOUBLINGS_MAX 6U

static unsigned seat_of(uint64_t ballot)
{
    return ballot & UINT8_MAX;
}

static void owe_all(rmc_replica_t *replica, rmc_memo_type_t type)
{
    for (unsigned i = 0; i < replica->epoch.count; i++) {
        if (i != replica->seat && (replica->heard_seats & rmc_bit(i)))
            replica->seated[i]->owed |= (unsigned)rmc_bit(type);
    }
}

static void promise(rmc_replica_t *replica, uint64_t ballot)
{
    if (ballot > replica->change.promised) {
        replica->change.promised = ballot;
        replica->change.phase = RMC_BALLOT_IDLE;
    }
}

static void propose(rmc_replica_t *replica)
{
    rmc_change_t *change = &replica->change;

    promise(replica, ((change->promised >> 8) + 1) << 8 | replica->seat);
    change->phase = RMC_BALLOT_PREPARING;
    change->answers = rmc_bit(replica->seat);
    change->most_held = 0;
    change->adopted_ballot = change->accepted_ballot;
    change->proposal = change->accepted;
    owe_all(replica, RMC_MEMO_PREPARE);
}

static bool read_successor(const rmc_replica_t *replica, rmc_memo_t *memo, rmc_epoch_t *next)
{
    rmc_codec_epoch(&memo->body, next);
    rmc_codec_require(&memo->body,
                      next->id == replica->epoch.id + 1 && next->position >= replica->committed);
    return !memo->body.failed;
}

static void on_promise(rmc_replica_t *replica, rmc_memo_t *memo, unsigned seat)
{
    rmc_change_t *change = &replica->change;
    uint64_t accepted_ballot = 0;
    rmc_epoch_t accepted = {0};

    rmc_codec_u64(&memo->body, &accepted_ballot);
    if (memo->body.failed || (accepted_ballot != 0 && !read_successor(replica, memo, &accepted)))
        return;
    rmc_repair_note_reach(memo->from, memo->head.epoch, memo->head.position);
    promise(replica, memo->head.number);
    if (change->phase != RMC_BALLOT_PREPARING || memo->head.number != change->promised)
        return;

    change->answers |= rmc_bit(seat);
    change->most_held = rmc_max(change->most_held, memo->head.position);
    if (accepted_ballot > change->adopted_ballot) {
        change->adopted_ballot = accepted_ballot;
        change->proposal = accepted;
    }
}

static void on_accept(rmc_replica_t *replica, rmc_memo_t *memo)
{
    rmc_epoch_t offered = {0};

    if (!read_successor(replica, memo, &offered))
        return;
    rmc_repair_note_reach(memo->from, memo->head.epoch, offered.position);
    promise(replica, memo->head.number);
    if (memo->head.number < replica->change.promised) {
        memo->from->owed |= (unsigned)rmc_bit(RMC_MEMO_PROMISE);
        return;
    }
    replica->change.offered_ballot = memo->head.number;
    replica->change.offered = offered;
}

void rmc_change_on_memo(rmc_replica_t *replica, rmc_memo_t *memo)
{
    const rmc_head_t *head = &memo->head;
    rmc_fellow_t *from = memo->from;
    rmc_change_t *change = &replica->change;

    rmc_codec_require(&memo->body, head->number > UINT8_MAX && head->number < INT64_MAX &&
                                       seat_of(head->number) < RMC_VIEW_MAX);
    if (memo->body.failed)
        return;
    rmc_repair_note_reach(from, head->epoch, 0);
    /* It may be for an epoch that this member is about to enter. */
    if (head->type == RMC_MEMO_PREPARE) {
        from->asked_epoch = head->epoch;
        from->asked_ballot = head->number;
    }
    replica->owes_ack |= head->epoch < replica->epoch.id;

    uint8_t seat = rmc_epoch_find(&replica->epoch, from->id, from->greeting.session);
    if (replica->state != RMC_REPLICA_MEMBER || head->epoch != replica->epoch.id ||
        seat == RMC_UNSEATED)
        return;
    if (head->type == RMC_MEMO_PROMISE)
        on_promise(replica, memo, seat);
    else if (head->type == RMC_MEMO_ACCEPT)
        on_accept(replica, memo);
    else if (head->type == RMC_MEMO_ACCEPTED && change->phase == RMC_BALLOT_ACCEPTING &&
             head->number == change->promised)
        change->answers |= rmc_bit(seat);
}

bool rmc_change_draft(rmc_replica_t *replica, rmc_memo_type_t type, rmc_draft_t *draft)
{
    rmc_change_t *change = &replica->change;

    rmc_draft_begin(draft, (rmc_head_t){.type = (uint8_t)type,
                                        .epoch = replica->epoch.id,
                                        .position = replica->journal.end,
                                        .number = change->promised});
    if (replica->state != RMC_REPLICA_MEMBER || !rmc_is_wedged(replica))
        return false;
    switch (type) {
    case RMC_MEMO_PREPARE:
        return change->phase != RMC_BALLOT_IDLE;
    case RMC_MEMO_PROMISE:
        rmc_codec_u64(&draft->codec, &change->accepted_ballot);
        if (change->accepted_ballot != 0)
            rmc_codec_epoch(&draft->codec, &change->accepted);
        return true;
    case RMC_MEMO_ACCEPT:
        if (change->phase == RMC_BALLOT_ACCEPTING)
            rmc_codec_epoch(&draft->codec, &change->proposal);
        return change->phase == RMC_BALLOT_ACCEPTING;
    default:
        return change->accepted_ballot == change->promised;
    }
}

static void act_as_acceptor(rmc_replica_t *replica)
{
    rmc_change_t *change = &replica->change;

    for (unsigned i = 0; i < replica->epoch.count; i++) {
        rmc_fellow_t *fellow = replica->seated[i];
        if (fellow == NULL || fellow->asked_epoch != replica->epoch.id)
            continue;
        /* A promise of a higher ballot than was asked for is a refusal. */
        promise(replica, fellow->asked_ballot);
        fellow->owed |= (unsigned)rmc_bit(RMC_MEMO_PROMISE);
        fellow->asked_epoch = 0;
    }
    if (change->offered_ballot == change->promised &&
        change->offered_ballot > change->accepted_ballot &&
        change->offered.position <= replica->journal.end) {
        rmc_fellow_t *proposer = replica->seated[seat_of(change->promised)];
        change->accepted_ballot = change->offered_ballot;
        change->accepted = change->offered;
        if (proposer != NULL)
            proposer->owed |= (unsigned)rmc_bit(RMC_MEMO_ACCEPTED);
    }
}

static void act_as_proposer(rmc_replica_t *replica)
{
    rmc_change_t *change = &replica->change;

    if (change->phase == RMC_BALLOT_PREPARING && rmc_is_majority(replica, change->answers)) {
        if (change->adopted_ballot == 0)
            rmc_admission_draw_up(replica, rmc_max(change->most_held, replica->journal.end),
                                  &change->proposal);
        change->phase = RMC_BALLOT_FETCHING;
    }
    if (change->phase == RMC_BALLOT_FETCHING && change->proposal.position <= replica->journal.end) {
        change->accepted_ballot = change->promised;
        change->accepted = change->proposal;
        change->phase = RMC_BALLOT_ACCEPTING;
        change->answers = rmc_bit(replica->seat);
        owe_all(replica, RMC_MEMO_ACCEPT);
    }
    /* If memory runs out, the ballot times out and the next comes to the same. */
    if (change->phase == RMC_BALLOT_ACCEPTING && rmc_is_majority(replica, change->answers))
        rmc_install(replica, &change->proposal);
}

/* How long the members before this one get to act first. */
static uint64_t turn_ns(const rmc_replica_t *replica)
{
    unsigned ahead = 0;

    for (unsigned i = replica->epoch.orderer; i != replica->seat;
         i = (i + 1) % replica->epoch.count)
        ahead += !(replica->unwanted_seats & rmc_bit(i));
    return ahead * TURN_NS;
}

static bool is_ballot_overdue(rmc_replica_t *replica, bool able)
{
    const rmc_change_t *change = &replica->change;
    bool orphaned = !(replica->heard_seats & rmc_bit(seat_of(change->promised)));
    uint64_t delay_ns =
        orphaned ? 0 : BALLOT_NS << rmc_min((change->promised >> 8) - 1, DOUBLINGS_MAX);
    uint64_t progress = change->promised + change->accepted_ballot + replica->journal.end;

    able &= rmc_is_wedged(replica);
    return rmc_replica_has_lasted(replica, &replica->patience.ballot, able, progress,
                                  able ? delay_ns + turn_ns(replica) : 0);
}

static unsigned recent_handovers(const rmc_replica_t *replica)
{
    return replica->now_ns - replica->handover_ns < HANDOVER_MEMORY_NS ? replica->handovers : 0;
}

void rmc_change_on_handover(rmc_replica_t *replica)
{
    replica->handovers = (unsigned)rmc_min(recent_handovers(replica) + 1, DOUBLINGS_MAX);
    replica->handover_ns = replica->now_ns;
}

static bool is_orderer_overdue(rmc_replica_t *replica, bool able)
{
    bool waiting = able && !rmc_is_orderer(replica) && !replica->holding &&
                   replica->ordered_seq < replica->outbox.end;
    uint64_t delay_ns = SILENCE_NS << recent_handovers(replica);

    bool silent = rmc_replica_has_lasted(replica, &replica->patience.silence, waiting,
                                         replica->journal.end + replica->epoch.id, delay_ns);
    return rmc_replica_has_lasted(replica, &replica->patience.neglect, waiting,
                                  replica->ordered_seq + replica->epoch.id, NEGLECT * delay_ns) ||
           silent;
}

static bool is_change_due(rmc_replica_t *replica, bool able)
{
    if (able && !replica->reviewed) {
        replica->outdated = rmc_admission_is_outdated(replica);
        replica->reviewed = true;
    }
    bool troubled = able && (replica->outdated || (replica->despaired_epoch == replica->epoch.id &&
                                                   rmc_delivery_is_needy(replica)));
    return rmc_replica_has_lasted(replica, &replica->patience.trouble, troubled, replica->epoch.id,
                                  troubled ? turn_ns(replica) : 0);
}

void rmc_change_run(rmc_replica_t *replica)
{
    if (replica->state != RMC_REPLICA_MEMBER)
        return;
    act_as_acceptor(replica);

    /* A member that leaves never proposes, so that a decision stays with one that goes on. */
    bool able = replica->working && !replica->leaving && !rmc_repair_is_overtaken(replica, true);
    bool steady = able && !rmc_is_wedged(replica);
    bool due = is_ballot_overdue(replica, able);
    due |= is_orderer_overdue(replica, steady);
    due |= is_change_due(replica, steady);
    if (due) {
        propose(replica);
        replica->deadline_ns = replica->now_ns; /* to time the new ballot */
    }
    act_as_proposer(replica);
}
