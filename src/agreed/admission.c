/* This node's own membership: founding the channel, leaving, losing the quorum, and rejoining. */
#include "agreed/replica_parts.h"

static void found_if_elected(rmc_replica_t *replica)
{
    const char *why_not = rmc_election_run(replica);
    rmc_epoch_t first;

    if (why_not != NULL) {
        rmc_replica_trace_wait(replica, why_not);
        return;
    }
    RMC_TRACE_SELF(replica, "founds the channel: no peer is a member, and every joiner backs it");
    rmc_proposal_make_first(replica, (uint32_t)rmc_max(rmc_random(&replica->random) >> 32, 1),
                            &first);
    if (!rmc_install_epoch(replica, &first))
        rmc_replica_run_by(replica, replica->now_ns + RMC_AGREED_FOUND_RETRY_NS);
}

static void fail_if_never_admissible(rmc_replica_t *replica)
{
    bool full = false;

    for (unsigned i = 0; i < replica->peers.count && replica->admission.failure == 0; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (!rmc_is_reachable(peer) || !(peer->hello.flags & RMC_HELLO_HAS_QUORUM))
            continue;
        if (peer->hello.max_size != replica->settings.max_size)
            rmc_replica_fail(replica, &peer->name, RMC_ECONFIG,
                             "it has another max_message_size, so this node cannot join");
        full |= peer->hello.member_count == RMC_VIEW_MAX;
    }
    if (rmc_replica_timer_expired(replica, &replica->timers.view_full, full, 0,
                                  RMC_AGREED_VIEW_FULL_NS))
        rmc_replica_fail(replica, &replica->settings.name, RMC_ELIMIT,
                         "it cannot join, as an agreed channel has 64 members at most");
}

void rmc_replica_leave(rmc_replica_t *replica)
{
    if (!replica->admission.leaving)
        rmc_replica_schedule_hello(replica);
    replica->admission.leaving = true;
}

void rmc_replica_leave_now(rmc_replica_t *replica)
{
    if (rmc_replica_state(replica) == RMC_REPLICA_LEFT)
        return;
    rmc_replica_leave(replica);
    /* A last acknowledgement precedes the goodbye, so that senders learn what was consumed. */
    replica->peers.owes_hello = false;
    replica->ordering.owes_ack = true;
    if (rmc_replica_is_member(replica))
        rmc_ordering_send_due_ack(replica);
    rmc_outbox_abandon(replica);
    replica->admission.state = RMC_REPLICA_LEFT;
    replica->peers.owes_hello = true;
}

/* A leaving member stays to vote for its own removal, if there is a quorum and any member remains.
 */
static bool must_vote_on_leaving(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;

    return rmc_replica_has_quorum(replica) &&
           (view->reachable & ~view->to_remove) != rmc_bit(view->own_index);
}

/* Of two groups, the one with the larger view wins, and then the one with more epochs. Whether this
 * member has a quorum plays no part. One whose first view is not committed has nothing to lose. */
static bool yields_to(const rmc_replica_t *replica, const rmc_replica_hello_t *other)
{
    const rmc_epoch_t *own = &replica->view.epoch;

    if (replica->ordering.committed <= own->position)
        return true;
    if (other->member_count != own->count)
        return other->member_count > own->count;
    if (rmc_epoch_ordinal(other->epoch) != rmc_epoch_ordinal(own->id))
        return rmc_epoch_ordinal(other->epoch) > rmc_epoch_ordinal(own->id);
    return other->epoch < own->id;
}

/* Two groups arise only if nodes that could not reach each other both founded the channel. */
static bool must_yield_to_other_group(const rmc_replica_t *replica)
{
    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (rmc_is_reachable(peer) && (peer->hello.flags & RMC_HELLO_HAS_QUORUM) &&
            !rmc_same_group(peer->hello.epoch, replica->view.epoch.id) &&
            yields_to(replica, &peer->hello))
            return true;
    }
    return false;
}

/* Why a member can never have a quorum again, or NULL if it still can. */
static const char *why_quorum_is_impossible(const rmc_replica_t *replica)
{
    const rmc_replica_view_t *view = &replica->view;
    uint64_t all_members = UINT64_MAX >> (64 - view->epoch.count);

    if (view->has_quorum || rmc_repair_can_catch_up(replica))
        return NULL;
    if (rmc_repair_sees_later_epoch(replica))
        return "the channel has gone on, and no reachable member has the entries between";
    return rmc_is_majority(replica, all_members & ~view->gone)
               ? NULL
               : "too many members are gone for good";
}

static void check_membership(rmc_replica_t *replica)
{
    bool member = rmc_replica_is_member(replica);
    const char *why = member ? why_quorum_is_impossible(replica) : NULL;

    if (rmc_replica_timer_expired(replica, &replica->timers.give_up, why != NULL,
                                  replica->ordering.log.end, RMC_AGREED_GIVE_UP_NS))
        rmc_replica_lose_membership(replica, why);
    else if (member && must_yield_to_other_group(replica))
        rmc_replica_lose_membership(replica,
                                    "the channel was founded twice, and the other group wins");
}

static void update_quorum_report(rmc_replica_t *replica)
{
    rmc_replica_admission_t *admission = &replica->admission;
    /* Members that are reachable again may have installed a view without this one meanwhile. */
    bool has_quorum = rmc_replica_has_quorum(replica) &&
                      !(admission->quorum_lost && rmc_repair_sees_later_epoch(replica));
    bool changed = admission->quorum_lost ? has_quorum : !has_quorum && replica->view.epoch.id != 0;
    bool certain = has_quorum || admission->state == RMC_REPLICA_REJOINING;

    if (rmc_replica_timer_expired(replica, &replica->timers.quorum, changed, admission->quorum_lost,
                                  certain ? 0 : RMC_AGREED_QUORUM_REPORT_NS))
        admission->quorum_lost = !has_quorum;
    /* The job may merely be starting, so a joiner in a minority is told only after dead_after. */
    bool in_minority = admission->state == RMC_REPLICA_JOINING && replica->job.in_minority &&
                       !admission->quorum_lost;
    admission->quorum_lost |= rmc_replica_timer_expired(
        replica, &replica->timers.minority, in_minority, 0, replica->settings.dead_after_ns);
}

/* Reports a loss, forgets the group, and starts to join under a new join id. */
static void rejoin(rmc_replica_t *replica)
{
    rmc_replica_delivery_t *delivery = &replica->delivery;

    replica->admission.loss = RMC_ENOQUORUM;
    rmc_outbox_abandon(replica);

    replica->admission.state = RMC_REPLICA_JOINING;
    replica->admission.join_id++;
    replica->admission.traced_wait = NULL;
    replica->job.may_found = false;
    rmc_entry_log_reset(&replica->ordering.log, replica->ordering.consumed);
    replica->ordering.committed = replica->ordering.consumed;
    replica->view.epoch.id = replica->view.receivers = replica->view.epoch.count = 0;
    memset(&replica->change, 0, sizeof replica->change);
    memset(&replica->timers, 0, sizeof replica->timers);

    delivery->state_epoch = delivery->saved_epoch = delivery->timed_out_epoch = 0;
    delivery->epoch.id = delivery->next.id = 0;
    delivery->in_sync = false;
    rmc_state_copy_drop(&delivery->outgoing);
    rmc_state_copy_drop(&delivery->incoming);

    replica->peers.owes_hello = true;
    for (unsigned i = 0; i < replica->peers.count; i++) {
        rmc_replica_peer_t *peer = replica->peers.all[i];
        peer->owed = 0;
        peer->repair.serving = peer->evicted = false;
    }
    rmc_replica_update_view(replica);
}

void rmc_admission_run(rmc_replica_t *replica)
{
    const rmc_replica_admission_t *admission = &replica->admission;

    if (admission->state == RMC_REPLICA_JOINING)
        fail_if_never_admissible(replica);
    if (admission->failure != 0)
        rmc_replica_leave(replica);
    if (admission->leaving && !must_vote_on_leaving(replica))
        rmc_replica_leave_now(replica);
    if (admission->state == RMC_REPLICA_JOINING)
        found_if_elected(replica);

    check_membership(replica);
    if (admission->state != RMC_REPLICA_LEFT)
        update_quorum_report(replica);
    if (admission->state == RMC_REPLICA_REJOINING &&
        (replica->ordering.consumed >= replica->ordering.committed || !replica->delivery.in_sync))
        rejoin(replica);
}
