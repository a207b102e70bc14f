/* What has become of this member's own messages, and who is holding them up. */
#include "agreed/parts.h"

uint64_t rmc_tally_seq_at(const rmc_replica_t *replica, uint64_t position)
{
    uint64_t seq = replica->ordered_seq;

    for (uint64_t at = rmc_max(position, replica->journal.first); at < replica->journal.end; at++)
        seq -= rmc_journal_at(&replica->journal, at)->own;
    return seq;
}

/* The first of them that the member has not said that it consumed. */
static uint64_t first_unconfirmed(const rmc_replica_t *replica, unsigned seat)
{
    if (!(replica->epoch.seats[seat].flags & RMC_SEAT_RECEIVES))
        return UINT64_MAX;
    /* What it consumed beyond that may be a later epoch's entries, and not those held here. */
    return rmc_tally_seq_at(replica,
                            rmc_min(rmc_order_consumed_by(replica, seat), replica->committed));
}

bool rmc_replica_is_behind(const rmc_replica_t *replica, unsigned seat)
{
    return first_unconfirmed(replica, seat) < replica->outbox.end;
}

static void tell_undelivered(rmc_replica_t *replica, const rmc_name_t *peer, uint64_t first_seq,
                             uint64_t end_seq, int status)
{
    if (first_seq < end_seq)
        replica->settings.ops->tell(replica, &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                                            .status = status,
                                                            .peer = *peer,
                                                            .first_seq = first_seq,
                                                            .last_seq = end_seq - 1});
}

void rmc_tally_on_view(rmc_replica_t *replica, const rmc_epoch_t *next)
{
    for (unsigned i = 0; i < replica->epoch.count; i++) {
        const rmc_seat_t *seat = &replica->epoch.seats[i];
        if (rmc_epoch_find(next, rmc_name_id(&seat->name), seat->session) != RMC_UNSEATED)
            continue;
        /* The view may have overtaken the last acknowledgement of a member that leaves. */
        uint64_t first_seq =
            rmc_max(first_unconfirmed(replica, i), rmc_tally_seq_at(replica, next->parted));
        tell_undelivered(replica, &seat->name, first_seq, replica->ordered_seq, RMC_EPEER);
        rmc_fellow_t *fellow = replica->seated[i];
        if (fellow != NULL) {
            fellow->outcast = fellow->stale = true;
            fellow->shunned = false;
        }
    }
}

/* Some of them may have been delivered, so none can be sent again. */
void rmc_tally_abandon(rmc_replica_t *replica)
{
    rmc_name_t anyone = {.job = replica->settings.name.job, .rank = RMC_RANK_NONE};
    int status = replica->leaving ? RMC_ECLOSED : RMC_ENOQUORUM;
    uint64_t end_seq = replica->outbox.end;

    for (unsigned i = 0; i < replica->epoch.count; i++)
        tell_undelivered(replica, &replica->epoch.seats[i].name, first_unconfirmed(replica, i),
                         end_seq, status);
    if (replica->receiving_seats == 0)
        tell_undelivered(replica, &anyone, replica->outbox.first, end_seq, status);
    rmc_journal_reset(&replica->outbox, end_seq);
    replica->submitted_seq = replica->ordered_seq = end_seq;
}

void rmc_tally_run(rmc_replica_t *replica)
{
    const rmc_replica_settings_t *settings = &replica->settings;
    uint64_t floor = replica->journal.first;
    bool held_up =
        replica->state == RMC_REPLICA_MEMBER && replica->awaited && floor < replica->committed;
    bool stalled = rmc_replica_has_lasted(replica, &replica->patience.stall, held_up, floor,
                                          settings->stall_after_ns) &&
                   replica->patience.stall.lapses == 1;
    bool overdue = rmc_replica_has_lasted(replica, &replica->patience.evict,
                                          held_up && settings->evict_after_ns > 0, floor,
                                          settings->evict_after_ns);

    for (unsigned i = 0; (stalled || overdue) && i < replica->epoch.count; i++) {
        const rmc_name_t *name = &replica->epoch.seats[i].name;
        if (rmc_order_consumed_by(replica, i) > floor)
            continue;
        if (stalled)
            settings->ops->tell(replica, &(rmc_event_t){.kind = RMC_EVENT_STALLED, .peer = *name});
        if (overdue)
            rmc_replica_evict(replica, name);
    }
}
