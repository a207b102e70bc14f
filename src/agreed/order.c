/* The steady state. A sender submits to the orderer, the orderer sends entries to all, and each
 * member's acknowledgement is its vote for all that it holds. */
#include "agreed/parts.h"

/* An acknowledgement that nobody is waiting for can wait for more to cover. */
#define LAZY_ACK_NS RMC_MS
#define RETRY_NS (10 * RMC_MS)
#define IDLE_NS (2 * RMC_SECOND)

static uint8_t *append(rmc_replica_t *replica, const rmc_head_t *head, const uint8_t *memo,
                       size_t size)
{
    bool own = head->seat == replica->seat;
    uint8_t *entry = rmc_journal_append(&replica->journal, size, own);
    if (entry == NULL)
        return NULL;

    memcpy(entry, memo, size);
    replica->unacked_bytes += rmc_journal_cost(size);
    if (!own)
        return entry;
    replica->ordered_seq = head->number + 1;
    if (replica->receiving_seats != 0) {
        replica->subscribed_from =
            replica->subscribed_until == head->number ? replica->subscribed_from : head->number;
        replica->subscribed_until = replica->ordered_seq;
    }
    return entry;
}

static bool is_sound(const rmc_replica_t *replica, rmc_memo_t *memo)
{
    const rmc_head_t *head = &memo->head;

    rmc_codec_require(&memo->body,
                      head->seat < replica->epoch.count && head->kind <= RMC_PAYLOAD_BUFFER &&
                          head->tag > RMC_TAG_INVALID &&
                          (head->seat != replica->seat || (head->number == replica->ordered_seq &&
                                                           head->number < replica->submitted_seq)));
    return !memo->body.failed;
}

/* All entries of an epoch come from its one orderer, so it does not matter who passes one on. */
void rmc_order_on_message(rmc_replica_t *replica, rmc_memo_t *memo)
{
    const rmc_head_t *head = &memo->head;

    if (replica->state != RMC_REPLICA_MEMBER || head->epoch != replica->epoch.id ||
        head->position != replica->journal.end || !is_sound(replica, memo) ||
        append(replica, head, memo->bytes, memo->size) == NULL)
        rmc_repair_note_reach(memo->from, head->epoch, head->position + 1);
}

static bool order(rmc_replica_t *replica, rmc_head_t head, const uint8_t *memo, size_t size)
{
    head.type = RMC_MEMO_MESSAGE;
    head.position = replica->journal.end;
    uint8_t *entry = append(replica, &head, memo, size);
    if (entry != NULL)
        rmc_head_write(entry, head);
    return entry != NULL;
}

/* After a gap the sender's later messages are dropped too. It then asks for a new epoch, in which
 * it submits them all again. */
void rmc_order_on_submit(rmc_replica_t *replica, rmc_memo_t *memo)
{
    const rmc_head_t *head = &memo->head;

    if (replica->state == RMC_REPLICA_MEMBER && head->epoch == replica->epoch.id &&
        rmc_is_orderer(replica) && !rmc_is_wedged(replica) && is_sound(replica, memo) &&
        replica->seated[head->seat] == memo->from &&
        head->position == replica->submissions[head->seat])
        replica->submissions[head->seat] += order(replica, *head, memo->bytes, memo->size);
}

void rmc_order_on_ack(const rmc_memo_t *memo)
{
    const rmc_head_t *head = &memo->head;
    rmc_fellow_t *fellow = memo->from;

    if (head->tag != fellow->greeting.session || head->epoch < fellow->acked_epoch)
        return;
    fellow->vote = rmc_max(head->position, head->epoch == fellow->acked_epoch ? fellow->vote : 0);
    fellow->acked_epoch = head->epoch;
    fellow->consumed = rmc_max(fellow->consumed, head->number);
    rmc_repair_note_reach(fellow, head->epoch, head->position);
}

uint8_t *rmc_replica_compose(rmc_replica_t *replica, rmc_tag_t tag, unsigned kind, size_t size)
{
    rmc_head_t head = {
        .type = RMC_MEMO_SUBMIT, .kind = (uint8_t)kind, .tag = tag, .number = replica->outbox.end};
    uint8_t *memo = rmc_journal_append(&replica->outbox, RMC_MEMO_HEAD + size, true);
    if (memo == NULL)
        return NULL;
    rmc_head_write(memo, head);
    return memo + RMC_MEMO_HEAD;
}

static void announce(rmc_replica_t *replica)
{
    const rmc_journal_t *journal = &replica->journal;
    /* Every member passes the view on, in case whoever decided it has died. */
    uint64_t end = rmc_is_orderer(replica) ? journal->end : replica->epoch.position + 1;

    for (replica->announced = rmc_max(replica->announced, journal->first); replica->announced < end;
         replica->announced++) {
        const rmc_page_t *page = rmc_journal_at(journal, replica->announced);
        if (!replica->settings.ops->send(replica, 0, page->bytes, page->size))
            return;
    }
}

static bool may_submit(const rmc_replica_t *replica)
{
    const rmc_fellow_t *orderer = replica->seated[replica->epoch.orderer];

    return !replica->holding && !rmc_is_wedged(replica) &&
           (rmc_is_orderer(replica) ||
            (orderer != NULL && orderer->heard && orderer->acked_epoch == replica->epoch.id));
}

void rmc_replica_submit(rmc_replica_t *replica)
{
    if (replica->state != RMC_REPLICA_MEMBER)
        return;
    for (bool may = may_submit(replica); may && replica->submitted_seq < replica->outbox.end;) {
        const rmc_page_t *page = rmc_journal_at(&replica->outbox, replica->submitted_seq);
        rmc_head_t head = rmc_head_read(page->bytes);

        head.seat = replica->seat;
        head.epoch = replica->epoch.id;
        head.position = replica->submissions[replica->seat];
        if (rmc_is_orderer(replica)) {
            may = order(replica, head, page->bytes, page->size);
        } else {
            rmc_head_write(page->bytes, head);
            may = replica->settings.ops->send(replica, replica->seated[replica->epoch.orderer]->id,
                                              page->bytes, page->size);
        }
        replica->submissions[replica->seat] += may;
        replica->submitted_seq += may;
    }
    announce(replica);
}

static uint64_t vote_of(const rmc_replica_t *replica, unsigned seat)
{
    const rmc_fellow_t *fellow = replica->seated[seat];

    if (seat == replica->seat)
        return replica->vote;
    /* A wedged orderer makes no entries, so each entry is its vote. */
    if (seat == replica->epoch.orderer)
        return replica->journal.end;
    return fellow != NULL && fellow->acked_epoch == replica->epoch.id ? fellow->vote : 0;
}

/* How far a majority has voted, among those that this member holds. */
static uint64_t count_votes(const rmc_replica_t *replica, uint64_t own_vote)
{
    uint64_t votes[RMC_VIEW_MAX];
    unsigned count = replica->epoch.count;

    for (unsigned i = 0; i < count; i++) {
        uint64_t vote = i == replica->seat ? own_vote : vote_of(replica, i);
        unsigned at = i;
        for (; at > 0 && votes[at - 1] < vote; at--)
            votes[at] = votes[at - 1];
        votes[at] = vote;
    }
    return count > 0 ? rmc_min(votes[count / 2], replica->journal.end) : 0;
}

uint64_t rmc_order_consumed_by(const rmc_replica_t *replica, unsigned seat)
{
    const rmc_fellow_t *fellow = replica->seated[seat];

    if (seat == replica->seat)
        return replica->consumed;
    bool known = fellow != NULL && rmc_same_lineage(fellow->acked_epoch, replica->epoch.id);
    bool greeted = fellow != NULL && fellow->greeting.epoch != 0;
    return rmc_max(rmc_max(replica->epoch.seats[seat].since, known ? fellow->consumed : 0),
                   greeted ? fellow->greeting.consumed : 0);
}

/* An entry is kept until every member has consumed it: that is the repair buffer, flow control and
 * completion. */
static void settle(rmc_replica_t *replica)
{
    uint64_t floor = replica->consumed;
    uint64_t seq = replica->outbox.first;

    for (unsigned i = 0; i < replica->epoch.count; i++)
        floor = rmc_min(floor, rmc_order_consumed_by(replica, i));
    for (uint64_t position = replica->journal.first; position < floor; position++)
        seq += rmc_journal_at(&replica->journal, position)->own;
    rmc_journal_trim(&replica->journal, floor);
    rmc_journal_trim(&replica->outbox, seq);
}

static bool send_ack(rmc_replica_t *replica, uint64_t to)
{
    uint8_t memo[RMC_MEMO_HEAD];

    rmc_head_write(memo, (rmc_head_t){.type = RMC_MEMO_ACK,
                                      .tag = replica->session,
                                      .epoch = replica->epoch.id,
                                      .position = replica->vote,
                                      .number = replica->consumed});
    if (!replica->settings.ops->send(replica, to, memo, sizeof memo))
        return false;
    replica->hurried_vote = replica->vote;
    return true;
}

/* A vote is urgent for those who deliver messages, unless others' make a majority without it. */
static void hurry_vote(rmc_replica_t *replica)
{
    uint64_t waiting = replica->receiving_seats & replica->heard_seats & ~rmc_bit(replica->seat);

    if (waiting == 0 || replica->vote <= replica->hurried_vote ||
        count_votes(replica, replica->hurried_vote) >= replica->vote)
        return;
    replica->owes_ack |= (waiting & (waiting - 1)) != 0 ||
                         !send_ack(replica, replica->seated[__builtin_ctzll(waiting)]->id);
}

void rmc_order_acknowledge(rmc_replica_t *replica)
{
    bool voted = replica->vote > replica->acked_vote && !rmc_is_orderer(replica);
    bool news = voted || replica->consumed > replica->acked_consumed;

    replica->owes_ack |= news && replica->unacked_bytes > replica->settings.window / 4;
    replica->owes_ack |=
        rmc_replica_has_lasted(replica, &replica->patience.ack, news, 0, LAZY_ACK_NS);
    if (voted && !replica->owes_ack)
        hurry_vote(replica);
    /* It is of no use to those who have yet to hear of this session. */
    if (!replica->owes_ack || replica->owes_greeting || !send_ack(replica, 0))
        return;
    replica->owes_ack = replica->patience.ack.running = false;
    replica->acked_vote = replica->vote;
    replica->acked_consumed = replica->consumed;
    replica->unacked_bytes = 0;
}

static void release_if_idle(rmc_replica_t *replica)
{
    rmc_journal_t *journal = &replica->journal;
    rmc_journal_t *outbox = &replica->outbox;
    bool idle = rmc_journal_is_empty(journal) && rmc_journal_is_empty(outbox) &&
                journal->capacity + outbox->capacity > 0;

    if (rmc_replica_has_lasted(replica, &replica->patience.idle, idle, journal->end, IDLE_NS)) {
        rmc_journal_reset(journal, journal->end);
        rmc_journal_reset(outbox, outbox->end);
    }
}

void rmc_order_run(rmc_replica_t *replica)
{
    if (replica->state != RMC_REPLICA_MEMBER)
        return;
    rmc_replica_submit(replica);
    if (rmc_is_orderer(replica) && replica->submitted_seq < replica->outbox.end &&
        may_submit(replica))
        replica->deadline_ns = rmc_min(replica->deadline_ns, replica->now_ns + RETRY_NS);

    if (!rmc_is_wedged(replica) || rmc_is_orderer(replica))
        replica->vote = replica->journal.end;
    bool established = rmc_is_established(replica);
    if (replica->committed < replica->journal.end)
        replica->committed = rmc_max(replica->committed, count_votes(replica, replica->vote));
    if (established != rmc_is_established(replica)) {
        replica->owes_greeting = true;
        replica->deadline_ns = replica->now_ns;
    }
    rmc_order_acknowledge(replica);
    settle(replica);
    release_if_idle(replica);
}
