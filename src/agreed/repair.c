/* Members repair each other. One that is behind, and gets no further, asks one that is ahead. */
#include "agreed/parts.h"

/* In the steady state the orderer's stream repairs itself, and is given time to. */
#define STEADY_NS (30 * RMC_MS)
#define CHANGING_NS (3 * RMC_MS)

void rmc_repair_note_reach(rmc_fellow_t *fellow, uint64_t epoch, uint64_t held)
{
    if (epoch > fellow->reach_epoch || !rmc_same_lineage(epoch, fellow->reach_epoch)) {
        fellow->reach_epoch = epoch;
        fellow->reach = held;
    } else if (epoch == fellow->reach_epoch) {
        fellow->reach = rmc_max(fellow->reach, held);
    }
}

static bool is_later(const rmc_replica_t *replica, const rmc_fellow_t *fellow, bool useful)
{
    return fellow->heard && fellow->reach_epoch > replica->epoch.id &&
           rmc_same_lineage(fellow->reach_epoch, replica->epoch.id) &&
           (!useful || fellow->greeting.since <= replica->committed);
}

bool rmc_repair_is_overtaken(const rmc_replica_t *replica, bool useful)
{
    for (unsigned i = 0; i < replica->fellow_count; i++) {
        if (is_later(replica, replica->fellows[i], useful))
            return true;
    }
    return false;
}

/* A seeker may have been admitted without hearing of it. */
static bool is_ahead(const rmc_replica_t *replica, const rmc_fellow_t *fellow)
{
    if (replica->state == RMC_REPLICA_SEEKING)
        return fellow->heard && fellow->greeting.epoch != 0;
    return is_later(replica, fellow, true) ||
           (fellow->heard && fellow->reach_epoch == replica->epoch.id &&
            fellow->reach > replica->journal.end);
}

void rmc_repair_run(rmc_replica_t *replica)
{
    rmc_fellow_t *ahead[RMC_FELLOWS_MAX];
    unsigned count = 0;

    for (unsigned i = 0; replica->state <= RMC_REPLICA_MEMBER && i < replica->fellow_count; i++) {
        if (is_ahead(replica, replica->fellows[i]))
            ahead[count++] = replica->fellows[i];
    }
    bool changing = count > 0 && (rmc_is_wedged(replica) || rmc_repair_is_overtaken(replica, true));
    if (rmc_replica_has_lasted(replica, &replica->patience.fetch, count > 0,
                               replica->journal.end + replica->epoch.id + replica->change.promised,
                               changing ? CHANGING_NS : STEADY_NS) &&
        count > 0)
        ahead[replica->fetches++ % count]->owed |= (unsigned)rmc_bit(RMC_MEMO_FETCH);
}

void rmc_repair_on_fetch(rmc_replica_t *replica, rmc_memo_t *memo)
{
    const rmc_head_t *head = &memo->head;
    rmc_fellow_t *fellow = memo->from;
    uint8_t seat = rmc_epoch_find(&replica->epoch, fellow->id, head->tag);
    uint64_t since = seat != RMC_UNSEATED ? replica->epoch.seats[seat].since : UINT64_MAX;
    bool seeking = head->epoch == 0;

    if (!seeking &&
        (!rmc_same_lineage(head->epoch, replica->epoch.id) || head->epoch > replica->epoch.id))
        return;
    if (!seeking && since > head->number) {
        fellow->refused = head->tag;
        fellow->owed |= (unsigned)rmc_bit(RMC_MEMO_REFUSAL);
        return;
    }
    uint64_t start = seeking ? since : head->number;
    if (fellow->repairing || start < replica->journal.first || start >= replica->journal.end)
        return;
    fellow->repairing = true;
    fellow->repair_next = start;
    fellow->fetch = *head;
}

void rmc_repair_on_refusal(rmc_replica_t *replica, rmc_memo_t *memo)
{
    if (memo->head.tag == replica->session && memo->head.epoch > replica->epoch.id &&
        rmc_same_lineage(memo->head.epoch, replica->epoch.id))
        replica->state = RMC_REPLICA_DOOMED;
}

void rmc_repair_serve(rmc_replica_t *replica, rmc_fellow_t *fellow)
{
    const rmc_journal_t *journal = &replica->journal;

    for (fellow->repair_next = rmc_max(fellow->repair_next, journal->first);
         replica->state == RMC_REPLICA_MEMBER && fellow->repair_next < journal->end;
         fellow->repair_next++) {
        const rmc_page_t *page = rmc_journal_at(journal, fellow->repair_next);
        rmc_head_t head = rmc_head_read(page->bytes);
        bool held = head.type == RMC_MEMO_MESSAGE && head.epoch == fellow->fetch.epoch &&
                    head.position < fellow->fetch.position;
        if (!held && !replica->settings.ops->send(replica, fellow->id, page->bytes, page->size))
            return;
    }
    fellow->repairing = false;
}
