/* The epoch that this replica would propose: which members stay, which joiners are admitted, and
 * who provides the state. The proposer makes itself the orderer. */
#include "agreed/replica_parts.h"

/* The flags that a member chooses for itself. */
#define OWN_ROLES (RMC_ROLE_RECEIVES | RMC_ROLE_SENDS | RMC_ROLE_KEEPS_STATE)

/* A proposed epoch, with the latest hello of each of its members. */
typedef struct proposal {
    rmc_epoch_t *epoch;
    const rmc_replica_hello_t *hellos[RMC_VIEW_MAX];
    rmc_replica_hello_t own_hello;
} proposal_t;

static void add_member(proposal_t *proposal, rmc_epoch_member_t member,
                       const rmc_replica_hello_t *hello)
{
    assert(proposal->epoch->count < RMC_VIEW_MAX);
    member.flags = hello->flags & OWN_ROLES;
    proposal->hellos[proposal->epoch->count] = hello;
    proposal->epoch->members[proposal->epoch->count++] = member;
}

/* A joiner that a view has removed must send a new hello first. Otherwise one that is not listening
 * would be admitted and removed without end. */
static bool is_eligible_joiner(const rmc_replica_t *replica, const rmc_replica_peer_t *peer)
{
    return rmc_is_reachable(peer) && !peer->removed_since_hello && peer->hello.epoch == 0 &&
           !(peer->hello.flags & RMC_HELLO_LEAVING) &&
           peer->hello.max_size == replica->settings.max_size;
}

/* The joiner and every member must hear each other, or the next view would remove one of them. */
static bool can_admit(const proposal_t *proposal, const rmc_replica_peer_t *joiner)
{
    for (unsigned i = 0; i < proposal->epoch->count; i++) {
        const rmc_epoch_member_t *member = &proposal->epoch->members[i];
        if (!rmc_hello_lists(proposal->hellos[i], joiner->id, joiner->hello.join_id) ||
            !rmc_hello_lists(&joiner->hello, rmc_name_id(&member->name), member->join_id))
            return false;
    }
    return proposal->epoch->count < RMC_VIEW_MAX;
}

static void add_joiners(const rmc_replica_t *replica, proposal_t *proposal)
{
    for (unsigned i = 0; i < replica->peers.count; i++) {
        const rmc_replica_peer_t *peer = replica->peers.all[i];
        if (is_eligible_joiner(replica, peer) &&
            rmc_epoch_find(&replica->view.epoch, peer->id, peer->hello.join_id) == RMC_NO_INDEX &&
            can_admit(proposal, peer))
            add_member(proposal,
                       (rmc_epoch_member_t){.name = peer->name,
                                            .join_id = peer->hello.join_id,
                                            .joined_at = proposal->epoch->position},
                       &peer->hello);
    }
}

/* Marks the members that need the state, and picks its provider. If no member has the state, and
 * none can be about to get it, the state starts afresh from the member that has come furthest. */
static void choose_state_provider(const rmc_replica_t *replica, proposal_t *proposal)
{
    const rmc_epoch_t *present = &replica->view.epoch;
    rmc_epoch_t *next = proposal->epoch;
    uint8_t holder = RMC_NO_INDEX;   /* has the state; the orderer is preferred */
    uint8_t furthest = RMC_NO_INDEX; /* among those that need it */
    bool none_in_transit = present->id == 0 || present->state_provider == RMC_NO_INDEX;

    for (uint8_t i = 0; i < next->count; i++) {
        const rmc_replica_hello_t *hello = proposal->hellos[i];
        if (!(hello->flags & RMC_ROLE_KEEPS_STATE))
            continue;
        if (hello->state_epoch >= next->state_origin) {
            holder = holder == RMC_NO_INDEX || i == next->orderer ? i : holder;
            continue;
        }
        next->members[i].flags |= RMC_ROLE_NEEDS_STATE;
        /* A member that is still at an earlier view may get the state there, or be its origin. */
        none_in_transit &= next->members[i].joined_at == next->position ||
                           (hello->epoch == present->id && hello->consumed >= present->position);
        if (furthest == RMC_NO_INDEX || rmc_hello_is_further(hello, proposal->hellos[furthest]))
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
    for (unsigned i = 0; i < a->count && i < b->count; i++) {
        const rmc_epoch_member_t *x = &a->members[i];
        const rmc_epoch_member_t *y = &b->members[i];
        if (x->joined_at != y->joined_at || x->join_id != y->join_id ||
            ((x->flags ^ y->flags) & OWN_ROLES))
            return false;
    }
    return a->count == b->count;
}

void rmc_proposal_make_next(const rmc_replica_t *replica, uint64_t position, rmc_epoch_t *next)
{
    const rmc_replica_view_t *view = &replica->view;
    const rmc_epoch_t *present = &view->epoch;
    proposal_t proposal = {.epoch = next, .own_hello = rmc_replica_own_hello(replica)};

    *next = (rmc_epoch_t){.id = present->id + 1,
                          .position = position,
                          .state_origin = present->state_origin,
                          .removed_consumed = position};
    for (unsigned i = 0; i < present->count; i++) {
        if (i == view->own_index) {
            next->orderer = next->count;
            add_member(&proposal, present->members[i], &proposal.own_hello);
        } else if (!(view->to_remove & rmc_bit(i))) {
            add_member(&proposal, present->members[i], &view->peers[i]->hello);
        } else if (view->receivers & rmc_bit(i)) {
            next->removed_consumed =
                rmc_min(next->removed_consumed, rmc_ordering_consumed_by(replica, i));
        }
    }
    add_joiners(replica, &proposal);
    choose_state_provider(replica, &proposal);
    next->view_number = present->view_number +
                        (!has_same_members(present, next) || next->state_provider != RMC_NO_INDEX);
}

void rmc_proposal_make_first(const rmc_replica_t *replica, uint32_t group_id, rmc_epoch_t *first)
{
    proposal_t proposal = {.epoch = first, .own_hello = rmc_replica_own_hello(replica)};

    *first = (rmc_epoch_t){.position = replica->ordering.consumed,
                           .view_number = replica->delivery.view_number + 1};
    first->id = first->state_origin = (uint64_t)group_id << 32 | 1;
    add_member(&proposal,
               (rmc_epoch_member_t){.name = replica->settings.name,
                                    .join_id = replica->admission.join_id,
                                    .joined_at = first->position},
               &proposal.own_hello);
    add_joiners(replica, &proposal);
    choose_state_provider(replica, &proposal);
}

bool rmc_proposal_would_change_view(const rmc_replica_t *replica)
{
    const rmc_epoch_t *present = &replica->view.epoch;
    rmc_epoch_t next;

    rmc_proposal_make_next(replica, replica->ordering.log.end, &next);
    return !has_same_members(present, &next) ||
           (present->state_provider == RMC_NO_INDEX && next.state_provider != RMC_NO_INDEX);
}
