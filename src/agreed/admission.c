/* This node's own membership: leaving, losing the quorum, and rejoining. */
#include "agreed/replica_parts.h"

static void note_progress(rmc_replica_t *replica)
{
    replica->admission.noted_view_number = replica->delivery.view_number;
    replica->admission.noted_consumed = replica->ordering.consumed;
}

void rmc_replica_leave(rmc_replica_t *replica)
{
    if (replica->admission.leaving)
        return;
    replica->admission.leaving = replica->ordering.owes_ack = true;
    if (!rmc_replica_is_member(replica))
        return;
    note_progress(replica);
    replica->view.can_leave = true;
    rmc_replica_update_view(replica);
}

void rmc_replica_leave_now(rmc_replica_t *replica)
{
    if (rmc_replica_state(replica) == RMC_REPLICA_LEFT)
        return;
    rmc_replica_leave(replica);
    /* A last acknowledgement tells the senders what was consumed. */
    if (rmc_replica_is_voter(replica))
        rmc_ordering_send_ack(replica, RMC_TO_VOTERS);
    rmc_outbox_abandon(replica);
    replica->admission.state = RMC_REPLICA_LEFT;
}

void rmc_replica_yield(rmc_replica_t *replica, const char *why)
{
    assert(rmc_replica_is_member(replica));
    rmc_replica_lose_membership(replica, why);
    replica->admission.state = RMC_REPLICA_YIELDING;
}

/* A leaving member stays until a view has removed it, if there can be one. Until then it may be
 * needed as a voter, even if it is a follower now. */
static void check_leaving(rmc_replica_t *replica)
{
    bool waits = replica->admission.leaving && rmc_replica_has_quorum(replica) &&
                 (!rmc_replica_is_voter(replica) || replica->view.can_leave);
    bool overdue = rmc_replica_timer_expired(replica, &replica->timers.leaving, waits, 0,
                                             replica->settings.dead_after_ns);

    if (replica->admission.leaving && (!waits || overdue))
        rmc_replica_leave_now(replica);
}

static void update_quorum_report(rmc_replica_t *replica)
{
    rmc_replica_admission_t *admission = &replica->admission;
    bool is_joining = admission->state == RMC_REPLICA_JOINING;
    /* Voters that are there again may have installed a view without this member meanwhile. */
    bool has_quorum = rmc_replica_has_quorum(replica) &&
                      !(admission->quorum_lost &&
                        (rmc_repair_sees_later_epoch(replica) || rmc_is_behind_record(replica)));
    bool changed = admission->quorum_lost ? has_quorum : !has_quorum && !is_joining;
    bool certain = has_quorum || !rmc_replica_is_member(replica);

    if (rmc_replica_timer_expired(replica, &replica->timers.quorum, changed, admission->quorum_lost,
                                  certain ? 0 : RMC_AGREED_QUORUM_REPORT_NS))
        admission->quorum_lost = !has_quorum;
    /* The job may merely be starting, so a joiner is told only after dead_after. */
    admission->quorum_lost |= rmc_replica_timer_expired(replica, &replica->timers.joining,
                                                        is_joining && !admission->quorum_lost, 0,
                                                        replica->settings.dead_after_ns);
}

/* Forgets the group, and starts to join under a new join id. */
static void start_anew(rmc_replica_t *replica)
{
    rmc_replica_admission_t *admission = &replica->admission;
    rmc_replica_timer_t joining = replica->timers.joining;

    admission->state = RMC_REPLICA_JOINING;
    admission->join_id++;
    admission->first_epoch = admission->group = 0;
    admission->missed_admission = admission->was_cut_off = false;
    rmc_replica_run_feed(replica);
    rmc_entry_log_reset(&replica->ordering.log, replica->ordering.consumed);
    replica->ordering.committed = replica->ordering.consumed;
    rmc_epoch_hold(&replica->view.epoch, NULL);
    replica->view = (rmc_replica_view_t){0};
    replica->job.record = (rmc_channel_record_t){0};
    replica->timers = (rmc_replica_timers_t){.joining = joining};
    rmc_install_clear_change(replica);
    rmc_delivery_reset(replica);
    rmc_replica_free_peers(replica);
}

void rmc_replica_set_group(rmc_replica_t *replica, uint32_t group)
{
    assert(rmc_replica_state(replica) == RMC_REPLICA_JOINING);
    if (group == replica->admission.group)
        return;
    /* The last group may have admitted this join id. */
    if (replica->admission.group != 0)
        start_anew(replica);
    replica->admission.group = group;
    replica->view.id = rmc_epoch_id(group, 0);
}

static void rejoin(rmc_replica_t *replica)
{
    replica->admission.loss = RMC_ENOQUORUM;
    replica->admission.quorum_lost = true;
    replica->admission.traced_wait = NULL;
    rmc_outbox_abandon(replica);
    note_progress(replica);
    start_anew(replica);
}

/* Entries are kept for every member, but only by the voters that had them at the time. */
static void check_gap(rmc_replica_t *replica)
{
    bool is_member = rmc_replica_is_member(replica);
    bool is_lost = is_member
                       ? rmc_repair_sees_later_epoch(replica) && !rmc_repair_can_catch_up(replica)
                       : replica->admission.missed_admission;

    if (!rmc_replica_timer_expired(replica, &replica->timers.give_up, is_lost,
                                   replica->ordering.log.end, RMC_AGREED_GIVE_UP_NS))
        return;
    if (is_member)
        rmc_replica_lose_membership(
            replica, "the channel has gone on, and no member in reach has the entries between");
    else if (rmc_replica_state(replica) == RMC_REPLICA_JOINING)
        start_anew(replica);
}

void rmc_admission_run(rmc_replica_t *replica)
{
    const rmc_replica_admission_t *admission = &replica->admission;
    const rmc_replica_delivery_t *delivery = &replica->delivery;

    if (admission->failure != 0)
        rmc_replica_leave(replica);
    if (rmc_replica_is_voter(replica))
        rmc_proposal_review(replica);
    check_leaving(replica);
    if (admission->state == RMC_REPLICA_LEFT)
        return;
    check_gap(replica);
    update_quorum_report(replica);
    if ((admission->state == RMC_REPLICA_REMOVED || admission->state == RMC_REPLICA_YIELDING) &&
        !delivery->is_busy &&
        (replica->ordering.consumed >= replica->ordering.committed || !delivery->in_sync))
        rejoin(replica);
}
