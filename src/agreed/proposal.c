/* The epoch that this replica would propose: which members stay, which joiners are admitted, who
 * votes, who leads, and who provides the state. It follows from the notes in the job's view. */
#include "agreed/replica_parts.h"

#include <stdlib.h>

/* What is known of a member of the proposed epoch. */
typedef struct candidate {
    rmc_opener_info_t opener; /* all zero for a member that is absent */
    bool is_fit;              /* to be made a voter, or the leader */
} candidate_t;

typedef struct proposal {
    const rmc_replica_t *replica;
    const rmc_epoch_t *present; /* NULL: it is the first */
    rmc_epoch_t *epoch;
    candidate_t *candidates; /* one for each member of `epoch` */
    uint32_t joiners;
    bool changes_nobody; /* as too few voters would be left */
    bool has_absent;
    bool has_stuck; /* a member will not get the present epoch's state */
    bool is_urgent;
} proposal_t;

static void add_member(proposal_t *proposal, rmc_epoch_member_t member,
                       const rmc_opener_info_t *opener)
{
    candidate_t *candidate = &proposal->candidates[proposal->epoch->count];

    *candidate = (candidate_t){0};
    member.flags &= RMC_OWN_ROLES | RMC_ROLE_VOTES;
    if (opener != NULL) {
        candidate->opener = *opener;
        candidate->is_fit = !opener->is_unreachable && !(opener->note.flags & RMC_ROLE_LEAVING);
        member.flags = (member.flags & RMC_ROLE_VOTES) | (opener->note.flags & RMC_OWN_ROLES);
    }
    rmc_epoch_add(proposal->epoch, &member);
}

static void note_removal(proposal_t *proposal, uint32_t index, const rmc_opener_info_t *opener)
{
    const rmc_replica_t *replica = proposal->replica;
    const rmc_epoch_member_t *member = &proposal->present->members[index];
    const rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, rmc_member_id(member));
    uint64_t consumed = rmc_replica_consumed_by(replica, index);

    if (opener != NULL && (opener->note.flags & RMC_ROLE_LEAVING))
        consumed = rmc_max(consumed, opener->note.consumed);
    if (peer != NULL && peer->missed)
        consumed = rmc_max(consumed, peer->missed_from);
    if (member->flags & RMC_ROLE_RECEIVES)
        proposal->epoch->removed_consumed = rmc_min(proposal->epoch->removed_consumed, consumed);
    proposal->is_urgent |= (member->flags & RMC_ROLE_VOTES) || index == proposal->present->leader ||
                           rmc_replica_is_evicted(replica, member);
}

/* The proposer stays even if it is leaving, so that a decision is first known to a member. */
static void add_stayers(proposal_t *proposal)
{
    const rmc_replica_t *replica = proposal->replica;

    for (uint32_t i = 0; i < proposal->present->count; i++) {
        const rmc_epoch_member_t *member = &proposal->present->members[i];
        rmc_opener_info_t found;
        rmc_standing_t standing = rmc_replica_standing(replica, member, &found);
        const rmc_opener_info_t *opener = standing == RMC_STANDING_PRESENT ? &found : NULL;
        bool goes = opener != NULL ? (found.note.flags & RMC_ROLE_LEAVING) != 0
                                   : standing == RMC_STANDING_GONE || replica->view.drops_absent;

        proposal->has_absent |= standing == RMC_STANDING_ABSENT;
        if (i == replica->view.own_index || proposal->changes_nobody ||
            !(goes || rmc_replica_is_evicted(replica, member)))
            add_member(proposal, *member, opener);
        else
            note_removal(proposal, i, opener);
    }
}

/* A node that a view has removed must take a new join id first. Otherwise one that is not running
 * would be admitted and removed without end. */
static bool is_joiner(const proposal_t *proposal, const rmc_opener_info_t *opener)
{
    const rmc_replica_t *replica = proposal->replica;
    uint64_t id = rmc_name_id(&opener->name);
    const rmc_replica_peer_t *peer = rmc_replica_find_peer(replica, id);

    return opener->note.group == replica->admission.group && !opener->is_unreachable &&
           !(opener->note.flags & (RMC_ROLE_LEAVING | RMC_ROLE_WAS_CUT_OFF)) &&
           (proposal->present == NULL ||
            rmc_epoch_find(proposal->present, id, opener->note.join_id) == RMC_NO_INDEX) &&
           (peer == NULL || !peer->removed || peer->join_id != opener->note.join_id);
}

static void count_joiner(const rmc_opener_info_t *opener, void *arg)
{
    proposal_t *proposal = arg;

    proposal->joiners += is_joiner(proposal, opener);
}

/* Puts the joiner after the candidates that there are. */
static void collect_joiner(const rmc_opener_info_t *opener, void *arg)
{
    proposal_t *proposal = arg;
    const rmc_epoch_t *epoch = proposal->epoch;

    if (is_joiner(proposal, opener) && epoch->count + proposal->joiners < epoch->capacity &&
        rmc_epoch_find_id(epoch, rmc_name_id(&opener->name)) == RMC_NO_INDEX)
        proposal->candidates[epoch->count + proposal->joiners++].opener = *opener;
}

static int compare_joiners(const void *a, const void *b)
{
    const rmc_name_t *x = &((const candidate_t *)a)->opener.name;
    const rmc_name_t *y = &((const candidate_t *)b)->opener.name;

    if (x->rank != y->rank)
        return x->rank < y->rank ? -1 : 1;
    return (rmc_name_id(x) > rmc_name_id(y)) - (rmc_name_id(x) < rmc_name_id(y));
}

static void add_joiners(proposal_t *proposal)
{
    const rmc_replica_t *replica = proposal->replica;

    proposal->joiners = 0;
    if (proposal->present == NULL)
        collect_joiner(
            &(rmc_opener_info_t){.name = replica->settings.name, .note = rmc_replica_note(replica)},
            proposal);
    if (!proposal->changes_nobody)
        replica->settings.ops->visit_openers(replica, collect_joiner, proposal);
    qsort(&proposal->candidates[proposal->epoch->count], proposal->joiners, sizeof(candidate_t),
          compare_joiners);
    for (uint32_t left = proposal->joiners; left > 0; left--) {
        rmc_opener_info_t opener = proposal->candidates[proposal->epoch->count].opener;
        add_member(proposal,
                   (rmc_epoch_member_t){.name = opener.name,
                                        .join_id = opener.note.join_id,
                                        .joined_at = proposal->epoch->position},
                   &opener);
    }
}

static bool has_voter_of_rank(const rmc_epoch_t *epoch, uint32_t rank)
{
    for (uint32_t i = 0; i < epoch->count; i++) {
        if ((epoch->members[i].flags & RMC_ROLE_VOTES) && epoch->members[i].name.rank == rank)
            return true;
    }
    return false;
}

/* Voters stay voters, and the most senior followers fill the vacancies. Returns how many vote. */
static uint32_t choose_voters(proposal_t *proposal)
{
    const rmc_replica_t *replica = proposal->replica;
    rmc_epoch_t *next = proposal->epoch;
    bool are_named = replica->settings.voter_count > 0;
    uint32_t most = are_named ? RMC_RECORD_VOTERS_MAX : RMC_DEFAULT_VOTERS;
    uint32_t count = 0;

    next->members[next->orderer].flags |= RMC_ROLE_VOTES;
    for (uint32_t i = 0; i < next->count; i++)
        count += (next->members[i].flags & RMC_ROLE_VOTES) != 0;
    for (uint32_t i = 0; i < next->count && count < most && !proposal->changes_nobody; i++) {
        rmc_epoch_member_t *member = &next->members[i];
        if ((member->flags & RMC_ROLE_VOTES) || !proposal->candidates[i].is_fit ||
            (are_named && (!rmc_replica_names_voter(replica, member->name.rank) ||
                           has_voter_of_rank(next, member->name.rank))))
            continue;
        member->flags |= RMC_ROLE_VOTES;
        proposal->is_urgent = true;
        count++;
    }
    return count;
}

/* Marks the members that need the state, and picks its provider. If no member has the state, and
 * none can be about to get it, the state starts afresh from the member that has come furthest. */
static void choose_state_provider(proposal_t *proposal)
{
    const rmc_epoch_t *present = proposal->present;
    rmc_epoch_t *next = proposal->epoch;
    uint32_t holder = RMC_NO_INDEX;   /* has the state; the orderer is preferred */
    uint32_t furthest = RMC_NO_INDEX; /* among those that need it */
    bool none_in_transit = present == NULL || present->state_provider == RMC_NO_INDEX;

    for (uint32_t i = 0; i < next->count; i++) {
        const rmc_member_note_t *note = &proposal->candidates[i].opener.note;
        if (!(next->members[i].flags & RMC_ROLE_KEEPS_STATE))
            continue;
        bool is_new = next->members[i].joined_at == next->position;
        if (!is_new && note->state_epoch >= rmc_epoch_ordinal(next->state_origin)) {
            if (holder == RMC_NO_INDEX || (i == next->orderer && proposal->candidates[i].is_fit))
                holder = i;
            continue;
        }
        /* A member that is still at an earlier view may get the state there, or be its origin. */
        bool is_stuck = !is_new && note->stuck_epoch == rmc_epoch_ordinal(next->id - 1);
        none_in_transit &= is_new || is_stuck;
        proposal->has_stuck |= is_stuck;
        if (note->group == 0)
            continue;
        next->members[i].flags |= RMC_ROLE_NEEDS_STATE;
        if (furthest == RMC_NO_INDEX ||
            rmc_note_is_further(note, &proposal->candidates[furthest].opener.note))
            furthest = i;
    }
    next->state_provider = furthest != RMC_NO_INDEX ? holder : RMC_NO_INDEX;
    if (furthest != RMC_NO_INDEX && holder == RMC_NO_INDEX && none_in_transit) {
        next->state_origin = next->id;
        next->state_provider = furthest;
    }
}

static bool has_same_members(const rmc_epoch_t *a, const rmc_epoch_t *b)
{
    for (uint32_t i = 0; i < a->count && i < b->count; i++) {
        const rmc_epoch_member_t *x = &a->members[i];
        const rmc_epoch_member_t *y = &b->members[i];
        if (x->joined_at != y->joined_at || x->join_id != y->join_id ||
            ((x->flags ^ y->flags) & RMC_OWN_ROLES))
            return false;
    }
    return a->count == b->count;
}

/* A leader should run, get the messages and vote, in that order of weight. */
static unsigned merit_as_leader(const proposal_t *proposal, uint32_t index)
{
    unsigned flags = proposal->epoch->members[index].flags;

    return (proposal->candidates[index].is_fit ? 4U : 0U) | (flags & RMC_ROLE_RECEIVES ? 2U : 0U) |
           (flags & RMC_ROLE_VOTES ? 1U : 0U);
}

/* The leader stays for as long as it is a member. The upper half of its term counts the foundings,
 * so a term is above all those of a group that this one has replaced. */
static void choose_leader(proposal_t *proposal)
{
    const rmc_epoch_t *present = proposal->present;
    rmc_epoch_t *next = proposal->epoch;
    uint64_t least_term = (rmc_excess(proposal->replica->job.record.generation, 1) << 32) + 1;

    if (present != NULL) {
        next->leader = rmc_epoch_find_same(next, &present->members[present->leader]);
        next->term = present->term;
    }
    if (present == NULL || next->leader == RMC_NO_INDEX) {
        next->leader = 0;
        next->term++;
        for (uint32_t i = 1; i < next->count; i++) {
            if (merit_as_leader(proposal, i) > merit_as_leader(proposal, next->leader))
                next->leader = i;
        }
    }
    if (present == NULL || next->view_number != present->view_number)
        next->term = rmc_max(next->term, least_term);
}

static void number_view(proposal_t *proposal)
{
    const rmc_epoch_t *present = proposal->present;
    rmc_epoch_t *next = proposal->epoch;

    if (present != NULL) {
        next->view_number = present->view_number + (!has_same_members(present, next) ||
                                                    next->state_provider != RMC_NO_INDEX);
        return;
    }
    for (uint32_t i = 0; i < next->count; i++)
        next->view_number =
            rmc_max(next->view_number, proposal->candidates[i].opener.note.view_number + 1);
}

/* Fills in an empty epoch. Returns false if it would have too few voters. */
static bool fill(proposal_t *proposal, bool keeps_orderer)
{
    const rmc_replica_t *replica = proposal->replica;
    const rmc_epoch_t *present = proposal->present;
    rmc_epoch_t *next = proposal->epoch;
    uint32_t named_majority = replica->settings.voter_count / 2 + 1;

    if (present != NULL)
        add_stayers(proposal);
    add_joiners(proposal);
    next->orderer = present != NULL && keeps_orderer
                        ? rmc_epoch_find_same(next, &present->members[present->orderer])
                        : RMC_NO_INDEX;
    if (next->orderer == RMC_NO_INDEX)
        next->orderer = rmc_epoch_find_id(next, replica->id);

    uint32_t voters = choose_voters(proposal);
    /* An absent member, or this one, may have been admitted in a view of the job that this node has
     * yet to get. */
    if (present != NULL && (proposal->has_absent || !replica->job.has_own_note))
        next->job_view = rmc_max(next->job_view, present->job_view);
    if (voters >= named_majority)
        next->least_quorum = named_majority;
    if (voters < next->least_quorum)
        return false;
    choose_state_provider(proposal);
    number_view(proposal);
    choose_leader(proposal);
    return rmc_epoch_finish(next);
}

/* Leaves the epoch NULL if memory runs out, or if it would have too few voters. */
static int build(proposal_t *proposal, uint64_t position, uint32_t least_quorum, bool keeps_orderer)
{
    const rmc_replica_t *replica = proposal->replica;
    const rmc_epoch_t *present = proposal->present;

    proposal->joiners = 0;
    replica->settings.ops->visit_openers(replica, count_joiner, proposal);
    uint32_t capacity =
        (uint32_t)rmc_min((uint64_t)(present != NULL ? present->count : 1) + proposal->joiners,
                          RMC_EPOCH_MEMBERS_MAX);
    rmc_epoch_t *next = proposal->epoch = rmc_epoch_create(capacity);
    proposal->candidates = malloc(capacity * sizeof(candidate_t));

    int rc = next != NULL && proposal->candidates != NULL ? 0 : RMC_ENOMEM;
    if (rc == 0) {
        next->id = replica->view.id + 1;
        next->position = next->removed_consumed = position;
        next->state_origin = present != NULL ? present->state_origin : next->id;
        next->job_view = replica->job.view;
        next->least_quorum = least_quorum;
        rc = fill(proposal, keeps_orderer) ? 0 : RMC_ENOQUORUM;
    }
    free(proposal->candidates);
    if (rc != 0)
        rmc_epoch_hold(&proposal->epoch, NULL);
    return rc;
}

rmc_epoch_t *rmc_proposal_make_next(const rmc_replica_t *replica, uint64_t position,
                                    bool keeps_orderer)
{
    proposal_t proposal = {.replica = replica, .present = replica->view.epoch};
    uint32_t least_quorum = proposal.present->least_quorum;

    proposal.changes_nobody =
        build(&proposal, position, least_quorum, keeps_orderer) == RMC_ENOQUORUM;
    if (proposal.changes_nobody)
        build(&proposal, position, least_quorum, keeps_orderer);
    return proposal.epoch;
}

rmc_epoch_t *rmc_replica_propose_first(const rmc_replica_t *replica, bool forced)
{
    proposal_t proposal = {.replica = replica};

    assert(rmc_replica_state(replica) == RMC_REPLICA_JOINING && !replica->admission.leaving);
    build(&proposal, 0, forced ? 1 : replica->settings.voter_count / 2 + 1, false);
    return proposal.epoch;
}

static rmc_view_check_t compare(const proposal_t *proposal)
{
    const rmc_epoch_t *present = proposal->present;
    const rmc_epoch_t *next = proposal->epoch;
    bool has_provider = next->state_provider != RMC_NO_INDEX;

    if (proposal->is_urgent)
        return RMC_VIEW_URGENT;
    /* A provider is named again only for a member that has said that it needs another. */
    return !has_same_members(present, next) ||
                   (proposal->has_stuck &&
                    (has_provider || present->state_provider != RMC_NO_INDEX))
               ? RMC_VIEW_OUTDATED
               : RMC_VIEW_CURRENT;
}

static void time_absence(rmc_replica_t *replica)
{
    rmc_replica_view_t *view = &replica->view;
    /* A view of the job that is behind the epoch's may simply lack the newest members. */
    uint64_t patience_ns = replica->job.view >= view->epoch->job_view
                               ? RMC_AGREED_ABSENCE_NS
                               : rmc_max(replica->settings.dead_after_ns, RMC_AGREED_ABSENCE_NS);

    if (!view->has_absent || !view->can_decide)
        view->absent_since_ns = 0;
    else if (view->absent_since_ns == 0)
        view->absent_since_ns = replica->now_ns;

    bool is_timed = view->absent_since_ns != 0;
    bool drops = is_timed && replica->now_ns >= view->absent_since_ns + patience_ns;
    if (is_timed && !drops)
        rmc_replica_run_by(replica, view->absent_since_ns + patience_ns);
    if (drops != view->drops_absent) {
        view->drops_absent = drops;
        view->check = RMC_VIEW_UNCHECKED;
        rmc_replica_run_by(replica, replica->now_ns);
    }
}

void rmc_proposal_review(rmc_replica_t *replica)
{
    rmc_replica_view_t *view = &replica->view;

    if (view->check == RMC_VIEW_UNCHECKED) {
        proposal_t proposal = {.replica = replica, .present = view->epoch};
        if (build(&proposal, replica->ordering.log.end, view->epoch->least_quorum, true) ==
            RMC_ENOMEM) {
            rmc_replica_retry_later(replica);
            return;
        }
        view->has_absent = proposal.has_absent;
        view->check = proposal.epoch != NULL ? compare(&proposal) : RMC_VIEW_CURRENT;
        view->can_leave =
            proposal.epoch != NULL && proposal.epoch->voter_count > view->epoch->least_quorum;
        rmc_epoch_hold(&proposal.epoch, NULL);
    }
    time_absence(replica);
}
