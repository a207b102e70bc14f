/* What has become of this member's own messages, and which members hold them up. */
#include "agreed/replica_parts.h"

uint64_t rmc_outbox_seq_at(const rmc_replica_t *replica, uint64_t position)
{
    const rmc_entry_log_t *log = &replica->ordering.log;
    uint64_t seq = replica->outbox.ordered_seq;

    for (uint64_t at = rmc_max(position, log->first); at < log->end; at++)
        seq -= rmc_entry_log_at(log, at)->own;
    return seq;
}

/* The seq of the first message that the member at `index` is not known to have consumed. */
static uint64_t first_unconfirmed(const rmc_replica_t *replica, unsigned index)
{
    if (!(replica->view.epoch.members[index].flags & RMC_ROLE_RECEIVES))
        return UINT64_MAX;
    /* Beyond `committed`, the member may have consumed a later epoch's entries instead of ours. */
    return rmc_outbox_seq_at(
        replica, rmc_min(rmc_ordering_consumed_by(replica, index), replica->ordering.committed));
}

bool rmc_replica_is_behind(const rmc_replica_t *replica, unsigned index)
{
    return first_unconfirmed(replica, index) < replica->outbox.log.end;
}

static void report_undelivered(rmc_replica_t *replica, const rmc_name_t *peer, uint64_t first_seq,
                               uint64_t end_seq, int status)
{
    if (first_seq < end_seq)
        replica->settings.ops->report(replica, &(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                                              .status = status,
                                                              .peer = *peer,
                                                              .first_seq = first_seq,
                                                              .last_seq = end_seq - 1});
}

void rmc_outbox_on_removal(rmc_replica_t *replica, unsigned index, const rmc_epoch_t *next)
{
    /* The view may have overtaken the last acknowledgement of a member that leaves. */
    uint64_t first_seq = rmc_max(first_unconfirmed(replica, index),
                                 rmc_outbox_seq_at(replica, next->removed_consumed));

    report_undelivered(replica, &replica->view.epoch.members[index].name, first_seq,
                       replica->outbox.ordered_seq, RMC_EPEER);
}

/* Some of the messages may have been delivered, so none can be sent again. */
void rmc_outbox_abandon(rmc_replica_t *replica)
{
    const rmc_epoch_t *epoch = &replica->view.epoch;
    rmc_replica_outbox_t *outbox = &replica->outbox;
    rmc_name_t anyone = {.job = replica->settings.name.job, .rank = RMC_RANK_NONE};
    int status = replica->admission.leaving ? RMC_ECLOSED : RMC_ENOQUORUM;
    uint64_t end_seq = outbox->log.end;

    for (unsigned i = 0; i < epoch->count; i++)
        report_undelivered(replica, &epoch->members[i].name, first_unconfirmed(replica, i), end_seq,
                           status);
    if (replica->view.receivers == 0)
        report_undelivered(replica, &anyone, outbox->log.first, end_seq, status);
    rmc_entry_log_reset(&outbox->log, end_seq);
    outbox->submitted_seq = outbox->ordered_seq = end_seq;
}

/* Reports, and if the settings say so evicts, the members that keep the log from being trimmed. */
void rmc_outbox_run(rmc_replica_t *replica)
{
    const rmc_replica_settings_t *settings = &replica->settings;
    uint64_t low_water = replica->ordering.log.first;
    bool held_up = rmc_replica_is_member(replica) && replica->outbox.awaited &&
                   low_water < replica->ordering.committed;
    bool stalled = rmc_replica_timer_expired(replica, &replica->timers.stall, held_up, low_water,
                                             settings->stall_after_ns) &&
                   replica->timers.stall.expiries == 1;
    bool overdue = rmc_replica_timer_expired(replica, &replica->timers.evict,
                                             held_up && settings->evict_after_ns > 0, low_water,
                                             settings->evict_after_ns);

    for (unsigned i = 0; (stalled || overdue) && i < replica->view.epoch.count; i++) {
        const rmc_name_t *name = &replica->view.epoch.members[i].name;
        if (rmc_ordering_consumed_by(replica, i) > low_water)
            continue;
        if (stalled)
            settings->ops->report(replica,
                                  &(rmc_event_t){.kind = RMC_EVENT_STALLED, .peer = *name});
        if (overdue && rmc_replica_evict(replica, name) == 0)
            RMC_TRACE_PEER(replica, name, "is evicted: it has consumed nothing for evict_after");
    }
}
