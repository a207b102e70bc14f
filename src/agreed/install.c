/* From one epoch to the next. A view's entry is a decision, so it commits all before it. */
#include "agreed/parts.h"

/* Its own messages beyond the end were delivered by nobody, and are submitted again. */
static void close_epoch(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    assert(replica->committed <= next->position && next->position <= replica->journal.end);
    replica->ordered_seq = rmc_tally_seq_at(replica, next->position);
    replica->subscribed_until = rmc_min(replica->subscribed_until, replica->ordered_seq);
    rmc_journal_cut(&replica->journal, next->position);
    replica->committed = next->position;
    rmc_tally_on_view(replica, next);
    if (next->number == replica->epoch.number)
        rmc_change_on_handover(replica);
    else
        replica->handovers = 0; /* the last may well have been justified */
}

static void open_epoch(rmc_replica_t *replica, const rmc_epoch_t *next, uint8_t seat)
{
    replica->state = RMC_REPLICA_MEMBER;
    replica->epoch = *next;
    replica->seat = seat;
    replica->candidacy = 0;
    replica->standing = false;
    replica->receiving_seats = 0;
    for (unsigned i = 0; i < next->count; i++) {
        replica->epoch.seats[i].name.job = replica->settings.name.job;
        replica->receiving_seats |= next->seats[i].flags & RMC_SEAT_RECEIVES ? rmc_bit(i) : 0;
    }
    replica->announced = next->position;
    replica->vote = replica->journal.end;
    /* The first view is only its founder's word, until a majority has voted for it. */
    replica->committed = next->position + ((uint32_t)next->id != 1);
    replica->acked_vote = replica->hurried_vote = 0;
    replica->submitted_seq = replica->ordered_seq;
    replica->owes_ack = replica->owes_greeting = true;
    memset(replica->submissions, 0, sizeof replica->submissions);
    memset(&replica->change, 0, sizeof replica->change);
    /* What a fellow was being sent may just have been cut off. */
    for (unsigned i = 0; i < replica->fellow_count; i++)
        replica->fellows[i]->repair_next =
            rmc_min(replica->fellows[i]->repair_next, next->position);
    rmc_fellows_review(replica);
}

bool rmc_install(rmc_replica_t *replica, const rmc_epoch_t *decided)
{
    rmc_epoch_t next = *decided;
    uint8_t seat = rmc_epoch_find(&next, replica->id, replica->session);
    bool joining = replica->state == RMC_REPLICA_SEEKING;
    rmc_draft_t draft;

    rmc_draft_begin(
        &draft,
        (rmc_head_t){.type = RMC_MEMO_VIEW, .epoch = next.id - 1, .position = next.position});
    rmc_codec_epoch(&draft.codec, &next);
    /* Only a member that broke the protocol can have brought this about. */
    if (!joining && next.position < replica->committed) {
        replica->memos_invalid++;
        replica->state = RMC_REPLICA_DOOMED;
        return true;
    }
    if (seat == RMC_UNSEATED) {
        /* Those who go on may need a majority of this epoch to learn that it has ended. */
        rmc_replica_post(replica, 0, &draft);
        replica->state = RMC_REPLICA_DOOMED;
        return true;
    }

    if (joining)
        rmc_journal_reset(&replica->journal, next.position);
    if (!rmc_journal_prepare(&replica->journal, rmc_draft_size(&draft)))
        return false;
    if (joining)
        replica->consumed = replica->acked_consumed = next.position;
    else
        close_epoch(replica, &next);
    memcpy(rmc_journal_append(&replica->journal, rmc_draft_size(&draft), false), draft.bytes,
           rmc_draft_size(&draft));
    open_epoch(replica, &next, seat);
    return true;
}

void rmc_install_on_view(rmc_replica_t *replica, rmc_memo_t *memo)
{
    rmc_epoch_t next = {0};

    rmc_codec_epoch(&memo->body, &next);
    rmc_codec_require(&memo->body,
                      next.id == memo->head.epoch + 1 && next.position == memo->head.position);
    if (memo->body.failed)
        return;
    rmc_repair_note_reach(memo->from, next.id, next.position + 1);

    uint8_t seat = rmc_epoch_find(&next, replica->id, replica->session);
    if (replica->state == RMC_REPLICA_SEEKING) {
        /* If it was admitted earlier, it is owed what has been sent since. */
        if (seat != RMC_UNSEATED && next.seats[seat].since == next.position)
            rmc_install(replica, &next);
    } else if (replica->state == RMC_REPLICA_MEMBER && memo->head.epoch == replica->epoch.id) {
        rmc_codec_require(&memo->body, next.position >= replica->committed);
        if (!memo->body.failed && (seat == RMC_UNSEATED || next.position <= replica->journal.end))
            rmc_install(replica, &next);
    }
}

void rmc_install_give_up(rmc_replica_t *replica)
{
    replica->loss = RMC_ENOQUORUM;
    rmc_tally_abandon(replica);

    rmc_journal_reset(&replica->journal, replica->consumed);
    replica->committed = replica->consumed;
    replica->state = RMC_REPLICA_SEEKING;
    replica->session++;
    replica->epoch.id = replica->receiving_seats = replica->epoch.count = 0;
    replica->state_epoch = replica->saved_epoch = replica->despaired_epoch = 0;
    replica->shown.id = replica->next.id = 0;
    replica->in_step = replica->may_found = false;
    replica->owes_greeting = true;
    memset(&replica->change, 0, sizeof replica->change);
    memset(&replica->patience, 0, sizeof replica->patience);
    rmc_state_copy_drop(&replica->given);
    rmc_state_copy_drop(&replica->received);
    for (unsigned i = 0; i < replica->fellow_count; i++) {
        replica->fellows[i]->owed = 0;
        replica->fellows[i]->repairing = replica->fellows[i]->shunned = false;
    }
    rmc_fellows_review(replica);
}
