/* Which group a node joins, and how one is founded. It all goes through the job's view:
 *
 * 1. The founder publishes a claim: a record with itself as the only voter. Joiners name that group
 *    in their notes.
 * 2. Once the claim is stable, a quorum holds it, and the view has every record that they held.
 * 3. The founder publishes the first epoch's voters. When that comes back, it has seen those
 * records too. If none of them is live, it starts the epoch.
 *
 * Of two founders at least one therefore sees the other's record, and withdraws. */
#include "agreed/endpoint.h"

static void set_group(rmc_endpoint_t *endpoint, uint32_t group)
{
    rmc_replica_set_group(&endpoint->replica, group);
    rmc_endpoint_tell_job(endpoint);
}

static void mark_closed(rmc_endpoint_t *endpoint, const rmc_channel_record_t *known)
{
    rmc_channel_record_t record = *known;

    record.closed = (uint16_t)((1U << record.voter_count) - 1);
    rmc_endpoint_publish(endpoint, &record);
}

static void end_claim(rmc_endpoint_t *endpoint)
{
    endpoint->founding.claim = 0;
    rmc_epoch_hold(&endpoint->founding.first, NULL);
    rmc_membership_await_stable(endpoint->replicas->membership, 0);
}

/* Nothing has been sent in the group, so the founder can speak for all of its voters. */
static void withdraw(rmc_endpoint_t *endpoint)
{
    for (const rmc_channel_record_t *at = NULL; (at = rmc_endpoint_next_record(endpoint, at));) {
        if (rmc_epoch_group(at->epoch) == endpoint->founding.claim)
            mark_closed(endpoint, at);
    }
    end_claim(endpoint);
}

static void claim(rmc_endpoint_t *endpoint)
{
    rmc_context_t *ctx = endpoint->replicas->ctx;
    uint32_t group = (uint32_t)rmc_max(rmc_context_random(ctx) >> 32, 1);
    rmc_channel_record_t record =
        rmc_endpoint_make_record(endpoint, NULL, rmc_endpoint_last_generation(endpoint) + 1);

    assert(rmc_replica_group(&endpoint->replica) == 0);
    record.epoch = rmc_epoch_id(group, 0);
    record.voters[record.voter_count++] = rmc_channel_record_voter(
        endpoint->replicas->membership, rmc_own_id(ctx), rmc_replica_join_id(&endpoint->replica));
    if (!rmc_endpoint_publish(endpoint, &record))
        return;
    endpoint->founding.claim = group;
    endpoint->founding.claimed_ns = rmc_now_ns(ctx);
    set_group(endpoint, group);
}

typedef struct gathering {
    const rmc_replica_t *replica;
    uint32_t named;      /* voters that have named the claimed group */
    bool lacks_joiner;   /* some node has yet to, */
    bool lacks_survivor; /* and has the state of an earlier group */
} gathering_t;

static void count_gathered(const rmc_opener_info_t *opener, void *arg)
{
    gathering_t *gathering = arg;
    bool has_come = opener->note.group == rmc_replica_group(gathering->replica);

    if (opener->is_unreachable || (opener->note.flags & RMC_ROLE_LEAVING))
        return;
    gathering->named += has_come && rmc_replica_names_voter(gathering->replica, opener->name.rank);
    gathering->lacks_joiner |= !has_come;
    gathering->lacks_survivor |= !has_come && opener->note.state_epoch != 0;
}

/* The first view should have every node that is waiting, and must have the best state. */
static bool has_gathered(rmc_endpoint_t *endpoint)
{
    gathering_t gathering = {.replica = &endpoint->replica, .named = 1};

    rmc_wiring_visit_openers(&endpoint->replica, count_gathered, &gathering);
    return !gathering.lacks_survivor &&
           (endpoint->founding.forced ||
            2 * gathering.named > rmc_replica_settings(&endpoint->replica)->voter_count) &&
           (!gathering.lacks_joiner ||
            rmc_founding_is_due(endpoint, endpoint->founding.claimed_ns + RMC_AGREED_GATHER_NS));
}

static void confirm_claim(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    rmc_founding_t *founding = &endpoint->founding;

    founding->first = rmc_replica_propose_first(&endpoint->replica, founding->forced);
    endpoint->must_retry |= founding->first == NULL;
    if (founding->first == NULL)
        return;
    rmc_channel_record_t record =
        rmc_endpoint_make_record(endpoint, founding->first, own->generation);
    if (!rmc_endpoint_publish(endpoint, &record))
        rmc_epoch_hold(&founding->first, NULL);
}

/* The leader's terms follow from the generation, and a merge may bring back an earlier founding. */
static bool is_outnumbered(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    for (const rmc_channel_record_t *at = NULL; (at = rmc_endpoint_next_record(endpoint, at));) {
        if (at != own && (at->flags & RMC_RECORD_STARTED) && at->generation >= own->generation)
            return true;
    }
    return false;
}

/* Of two mere claims, the one with the higher id gives way. */
static bool must_withdraw(const rmc_endpoint_t *endpoint, const rmc_channel_record_t *own,
                          const rmc_channel_record_t *rival)
{
    if (own == NULL || !rmc_endpoint_record_is_live(endpoint, own) || is_outnumbered(endpoint, own))
        return true;
    if (rival != NULL)
        return rmc_epoch_ordinal(rival->epoch) > 0 || rival->epoch < own->epoch;
    return !endpoint->founding.forced && endpoint->founding.first == NULL &&
           !rmc_founding_has_quorum(endpoint);
}

static void pursue_claim(rmc_endpoint_t *endpoint)
{
    rmc_membership_t *membership = endpoint->replicas->membership;
    rmc_founding_t *founding = &endpoint->founding;
    const rmc_channel_record_t *own = rmc_endpoint_own_record(endpoint);
    const rmc_channel_record_t *rival = rmc_endpoint_best_other_record(endpoint);

    founding->watches_side = true;
    /* The claim may bring back a record that this node had dropped as replaced. */
    if (founding->forced && rival != NULL && own != NULL && (rival->flags & RMC_RECORD_STARTED) &&
        rival->generation < own->generation && !rmc_endpoint_record_can_run(endpoint, rival)) {
        mark_closed(endpoint, rival);
        endpoint->must_retry = true;
        return;
    }
    if (must_withdraw(endpoint, own, rival)) {
        withdraw(endpoint);
        set_group(endpoint, 0);
        return;
    }

    uint64_t view = rmc_channel_record_view(own);
    bool is_current = rmc_membership_stay_current(membership);
    if (view == 0 || rival != NULL)
        return;
    if (founding->first == NULL) {
        if (rmc_membership_await_stable(membership, view) && is_current && has_gathered(endpoint))
            confirm_claim(endpoint, own);
    } else if (rmc_replica_found(&endpoint->replica, founding->first)) {
        end_claim(endpoint);
    } else {
        endpoint->must_retry = true;
    }
}

/* A mere claim may yet be withdrawn, so only a group that has started refuses a node. */
static bool fits(rmc_endpoint_t *endpoint, const rmc_channel_record_t *record)
{
    rmc_channel_record_t own = rmc_endpoint_make_record(endpoint, NULL, 0);
    const char *why = own.size_setting != record->size_setting
                          ? "it cannot join, as the channel has another max_message_size"
                      : own.voters_setting != record->voters_setting
                          ? "it cannot join, as the channel has other voters"
                          : NULL;

    if (why != NULL && (record->flags & RMC_RECORD_STARTED))
        rmc_replica_fail(&endpoint->replica, &rmc_replica_settings(&endpoint->replica)->name,
                         RMC_ECONFIG, why);
    return why == NULL;
}

/* Whether most of the group's voters have long been here, and yet none has given this node the
 * record's epoch. They then lack it themselves, and those that had it are dead or cut off. */
static bool is_stranded(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    rmc_founding_t *founding = &endpoint->founding;
    uint64_t patience_ns =
        rmc_max(rmc_replica_settings(&endpoint->replica)->dead_after_ns, RMC_AGREED_STRANDED_NS);

    if (own == NULL || rmc_epoch_ordinal(own->epoch) == 0 ||
        !rmc_endpoint_record_can_run(endpoint, own)) {
        founding->stranded_epoch = 0;
        return false;
    }
    if (founding->stranded_epoch != own->epoch) {
        founding->stranded_epoch = own->epoch;
        founding->stranded_ns = rmc_now_ns(endpoint->replicas->ctx);
    }
    return rmc_founding_is_due(endpoint, founding->stranded_ns + patience_ns);
}

/* Stranded voters end their group by giving their places up, unless that could lose messages. */
static bool must_give_up(rmc_endpoint_t *endpoint, const rmc_channel_record_t *own)
{
    if (!is_stranded(endpoint, own))
        return false;

    unsigned present = rmc_endpoint_present_voters(endpoint, own);
    bool votes = false;
    for (unsigned i = 0; i < own->voter_count; i++)
        votes |= (present >> i & 1) && own->voters[i].id == rmc_own_id(endpoint->replicas->ctx);
    return votes && (rmc_epoch_ordinal(own->epoch) == 1 ||
                     (present | own->closed | own->ended) + 1 == 1U << own->voter_count);
}

static void join_or_claim(rmc_endpoint_t *endpoint)
{
    rmc_replica_t *replica = &endpoint->replica;
    const rmc_channel_record_t *own = rmc_endpoint_own_record(endpoint);

    if (must_give_up(endpoint, own) || own == NULL || !rmc_endpoint_record_is_live(endpoint, own)) {
        if (rmc_replica_group(replica) != 0)
            set_group(endpoint, 0);
        own = rmc_endpoint_best_other_record(endpoint);
        if (own != NULL && fits(endpoint, own))
            set_group(endpoint, rmc_epoch_group(own->epoch));
    }

    const char *why = own == NULL ? rmc_founding_obstacle(endpoint)
                      : rmc_endpoint_record_can_run(endpoint, own)
                          ? "the channel exists, and its voters have yet to admit this node"
                          : "the channel exists, and most of its voters are out of reach";
    endpoint->founding.forced &= own == NULL;
    if (why != NULL)
        rmc_replica_trace_wait(replica, why);
    else
        claim(endpoint);
}

/* A member of a dead group stays, without a quorum, until there is another to join or to found. */
static void check_group(rmc_endpoint_t *endpoint)
{
    rmc_replica_t *replica = &endpoint->replica;
    const rmc_channel_record_t *own = rmc_endpoint_own_record(endpoint);
    /* The voter that decided the record's epoch may have died before it told any other member. */
    bool is_behind = own != NULL && !rmc_replica_has_quorum(replica) &&
                     own->epoch > rmc_replica_epoch(replica)->id &&
                     !rmc_repair_can_catch_up(replica);

    endpoint->founding.forced &= !rmc_replica_has_quorum(replica);
    if (!is_behind)
        endpoint->founding.stranded_epoch = 0;
    if (own == NULL) {
        rmc_replica_yield(replica, "a later founding has replaced its group");
    } else if (is_behind && must_give_up(endpoint, own)) {
        rmc_replica_yield(replica, "no member that has the latest view is left");
    } else if (!rmc_replica_has_quorum(replica) && !rmc_endpoint_record_is_live(endpoint, own)) {
        const char *why_not = rmc_endpoint_best_other_record(endpoint) == NULL
                                  ? rmc_founding_obstacle(endpoint)
                                  : NULL;
        if (why_not == NULL)
            rmc_replica_yield(replica, "most voters are gone for good");
        else
            rmc_replica_trace_wait(replica, why_not);
    }
}

bool rmc_founding_run(rmc_endpoint_t *endpoint)
{
    rmc_replica_t *replica = &endpoint->replica;
    rmc_replica_state_t state = rmc_replica_state(replica);
    uint32_t group = rmc_replica_group(replica);
    uint32_t join_id = rmc_replica_join_id(replica);
    int failure = rmc_replica_failure(replica);

    endpoint->founding.watches_side = false;
    endpoint->founding.deadline_ns = RMC_NEVER;
    if (endpoint->founding.claim != 0 &&
        (state != RMC_REPLICA_JOINING || group != endpoint->founding.claim))
        withdraw(endpoint);
    if (state > RMC_REPLICA_MEMBER)
        endpoint->founding.stranded_epoch = 0;
    rmc_endpoint_keep_record(endpoint);
    if (state == RMC_REPLICA_MEMBER)
        check_group(endpoint);
    else if (state == RMC_REPLICA_JOINING && endpoint->founding.claim != 0)
        pursue_claim(endpoint);
    else if (state == RMC_REPLICA_JOINING)
        join_or_claim(endpoint);
    return rmc_replica_state(replica) != state || rmc_replica_group(replica) != group ||
           rmc_replica_join_id(replica) != join_id || rmc_replica_failure(replica) != failure;
}

int rmc_founding_force(rmc_endpoint_t *endpoint)
{
    const rmc_channel_record_t *at = NULL;

    if (rmc_replica_has_quorum(&endpoint->replica))
        return RMC_EEXIST;
    /* Another node may be founding the channel already, or this one be about to join it. */
    while ((at = rmc_endpoint_next_record(endpoint, at)) != NULL) {
        uint32_t named = rmc_replica_settings(&endpoint->replica)->voter_count;
        if (rmc_endpoint_record_can_run(endpoint, at) &&
            !(at->epoch == endpoint->founding.stranded_epoch && is_stranded(endpoint, at)) &&
            (rmc_epoch_ordinal(at->epoch) == 0 ||
             2U * (unsigned)__builtin_popcount(rmc_endpoint_present_voters(endpoint, at)) > named ||
             2U * at->voter_count <= named))
            return RMC_EEXIST;
    }
    while ((at = rmc_endpoint_next_record(endpoint, at)) != NULL)
        mark_closed(endpoint, at);
    endpoint->founding.forced = endpoint->job_has_changed = true;
    rmc_endpoint_schedule(endpoint);
    return 0;
}
