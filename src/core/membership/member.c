/* Looking members up, and what other layers may know of one. */
#include "core/membership/internal.h"

#include <stdlib.h>

uint64_t rmc_view_term(const rmc_membership_t *membership)
{
    return membership->view.term;
}

rmc_member_record_t rmc_view_own_record(const rmc_membership_t *membership)
{
    const rmc_name_t *name = rmc_own_name(membership->ctx);
    const rmc_adapter_t *network = rmc_membership_network(membership);

    return (rmc_member_record_t){
        .incarnation = name->incarnation,
        .rank = name->rank,
        .host_id = membership->host_id,
        .address = network != NULL ? *rmc_adapter_address(network) : (rmc_address_t){.port = 0},
        .observer = rmc_context_is_observer(membership->ctx),
        .newest_version = RMC_WIRE_VERSION_NEWEST,
    };
}

rmc_role_t rmc_own_role(const rmc_membership_t *membership)
{
    rmc_member_record_t record = rmc_view_own_record(membership);
    return rmc_record_role(&record);
}

rmc_member_record_t rmc_peer_record(const rmc_peer_t *peer)
{
    const rmc_link_peer_t *said = rmc_link_peer(peer->link);

    return (rmc_member_record_t){
        .incarnation = said->name.incarnation,
        .rank = said->name.rank,
        .host_id = rmc_link_is_local(peer->link) ? peer->membership->host_id : said->host_id,
        .address = said->network_address,
        .observer = said->observer,
        .newest_version = said->newest_version,
    };
}

bool rmc_record_is_neighbour(const rmc_member_record_t *record, const rmc_membership_t *membership)
{
    /* Nodes without a network that have met no node with one have no number for their host. */
    if (record->host_id == 0)
        return record->address.port == 0;
    return record->host_id == membership->host_id;
}

bool rmc_record_is_in_reach(const rmc_member_record_t *record, const rmc_membership_t *membership)
{
    return rmc_record_is_neighbour(record, membership) ||
           (record->address.port != 0 && rmc_membership_network(membership) != NULL);
}

static uint32_t generation_of(const rmc_job_member_t *member)
{
    return rmc_incarnation_generation(&member->record.incarnation);
}

static rmc_job_member_t *find_in(const rmc_map_t *map, const rmc_incarnation_t *incarnation)
{
    rmc_job_member_t *member = rmc_map_get(map, rmc_incarnation_id(incarnation));
    bool same = member != NULL && generation_of(member) == rmc_incarnation_generation(incarnation);
    return same ? member : NULL;
}

rmc_job_member_t *rmc_member_find(const rmc_membership_t *membership,
                                  const rmc_incarnation_t *incarnation)
{
    const rmc_view_state_t *view = &membership->view;
    rmc_job_member_t *member = find_in(&view->by_id, incarnation);

    if (member == NULL)
        member = find_in(&view->strangers, incarnation);
    return member != NULL ? member : find_in(&view->superseded, incarnation);
}

static rmc_job_member_t *if_present(rmc_job_member_t *member)
{
    return member != NULL && member->introduced && member->state != RMC_MEMBER_GONE ? member : NULL;
}

rmc_job_member_t *rmc_view_find(const rmc_membership_t *membership, const rmc_name_t *pattern)
{
    if (rmc_name_id(pattern) == 0)
        return if_present(rmc_map_get(&membership->view.by_rank, pattern->rank));

    rmc_job_member_t *member =
        if_present(rmc_map_get(&membership->view.by_id, rmc_name_id(pattern)));
    return member != NULL && !rmc_serial_after(generation_of(member), rmc_name_generation(pattern))
               ? member
               : NULL;
}

rmc_job_member_t *rmc_view_get(const rmc_membership_t *membership,
                               const rmc_incarnation_t *incarnation)
{
    return if_present(find_in(&membership->view.by_id, incarnation));
}

rmc_job_member_t *rmc_view_find_id(const rmc_membership_t *membership, uint64_t id)
{
    return if_present(rmc_map_get(&membership->view.by_id, id));
}

bool rmc_view_proves_end(const rmc_membership_t *membership, uint64_t id)
{
    const rmc_job_member_t *member = rmc_map_get(&membership->view.by_id, id);

    return member != NULL && member->state == RMC_MEMBER_GONE &&
           !rmc_departure_may_return((rmc_departure_t)member->how);
}

rmc_job_member_t *rmc_view_next(const rmc_membership_t *membership, const rmc_job_member_t *member)
{
    const rmc_view_state_t *view = &membership->view;
    rmc_list_t *at = member != NULL ? member->in_view.next : view->members.next;

    for (; at != &view->unlisted; at = at == &view->members ? view->unlisted.next : at->next) {
        rmc_job_member_t *next =
            rmc_list_owner(&view->members, at, offsetof(rmc_job_member_t, in_view));
        if (next != NULL && next->introduced && !next->record.observer)
            return next;
    }
    return NULL;
}

rmc_job_member_t *rmc_member_create(rmc_membership_t *membership, const rmc_member_record_t *record)
{
    rmc_job_member_t *member = malloc(sizeof *member);

    if (member != NULL) {
        *member = (rmc_job_member_t){.record = *record, .since_ns = rmc_now_ns(membership->ctx)};
        rmc_list_append(&membership->view.unlisted, &member->in_view);
        membership->recheck = true;
    }
    return member;
}

static rmc_job_member_t *make_stranger(rmc_membership_t *membership,
                                       const rmc_member_record_t *record)
{
    rmc_map_t *strangers = &membership->view.strangers;
    rmc_job_member_t *member = find_in(strangers, &record->incarnation);

    if (member != NULL) {
        member->since_ns = rmc_now_ns(membership->ctx);
    } else if ((member = rmc_member_create(membership, record)) != NULL &&
               rmc_map_put(strangers, rmc_record_id(record), member) != 0) {
        rmc_member_destroy(membership, member);
        return NULL;
    }
    return member;
}

bool rmc_member_is_later(const rmc_job_member_t *member, const rmc_member_record_t *record)
{
    return member != NULL && rmc_serial_after(generation_of(member),
                                              rmc_incarnation_generation(&record->incarnation));
}

int rmc_view_learn(rmc_membership_t *membership, const rmc_member_record_t *record,
                   rmc_job_member_t **out)
{
    uint64_t id = rmc_record_id(record);
    rmc_job_member_t *known = rmc_map_get(&membership->view.by_id, id);

    *out = NULL;
    if (id == 0 || id == rmc_own_id(membership->ctx) || rmc_member_is_later(known, record))
        return 0;
    if ((*out = find_in(&membership->view.by_id, &record->incarnation)) != NULL) {
        /* A member that nothing refers to any more must not be referred to again. */
        if ((*out)->state == RMC_MEMBER_GONE && (*out)->references == 0)
            *out = NULL;
        return 0;
    }
    if (rmc_member_is_later(rmc_map_get(&membership->view.strangers, id), record) ||
        membership->view.strangers.count > 2 * (uint64_t)membership->settings.max_peers + 2)
        return 0;
    if (known != NULL)
        rmc_member_end(membership, known, RMC_DEPARTURE_RESET);
    return (*out = make_stranger(membership, record)) != NULL ? 0 : RMC_ENOMEM;
}

void rmc_member_drop_link(rmc_membership_t *membership, const rmc_job_member_t *member)
{
    rmc_link_t *link = rmc_links_by_id(membership->links, rmc_record_id(&member->record));
    rmc_departure_t how = (rmc_departure_t)member->how;

    /* A member that leaves has its last frames and its own goodbye on the way over the link. */
    if (link == NULL || rmc_peer_of(link)->member != member ||
        (how == RMC_DEPARTURE_LEFT && rmc_link_is_up(link)))
        return;
    /* Only the kernel's word shows that a neighbour no longer reads this node's memory. */
    rmc_link_abort_later(
        link, rmc_link_is_local(link) && how == RMC_DEPARTURE_DIED ? RMC_DEPARTURE_SILENT : how);
}

void rmc_member_end(rmc_membership_t *membership, rmc_job_member_t *member, rmc_departure_t how)
{
    if (member->ended || member->state == RMC_MEMBER_GONE || member == membership->view.self)
        return;
    member->ended = true;
    member->since_ns = rmc_now_ns(membership->ctx);
    member->how = (uint8_t)how;
    membership->view.ended[rmc_record_role(&member->record)] += rmc_is_listed(member);
    rmc_member_drop_link(membership, member);
    membership->ops->on_ended(membership->links, member);
    rmc_requests_plan(membership, how == RMC_DEPARTURE_LEFT
                                      ? rmc_span_ns(membership, RMC_SPAN_SECOND_REPORT)
                                      : 0);
}

void rmc_view_rejoin(rmc_membership_t *membership, const char *reason)
{
    if (!membership->must_rejoin)
        RMC_TRACE(membership->ctx, "rejoining the job as a new generation: %s", reason);
    membership->must_rejoin = membership->recheck = true;
    membership->current_until_ns = 0;
}

bool rmc_view_is_rejoining(const rmc_membership_t *membership)
{
    return membership->must_rejoin;
}

const rmc_member_record_t *rmc_member_record(const rmc_job_member_t *member)
{
    return &member->record;
}

bool rmc_member_has_joined(const rmc_job_member_t *member)
{
    return member->introduced;
}

bool rmc_member_may_deliver(const rmc_job_member_t *member)
{
    return member->delivers;
}

bool rmc_member_is_gone(const rmc_job_member_t *member, rmc_departure_t *how)
{
    return member->state == RMC_MEMBER_GONE && rmc_member_has_ended(member, how);
}

bool rmc_member_has_ended(const rmc_job_member_t *member, rmc_departure_t *how)
{
    if (member->ended && how != NULL)
        *how = (rmc_departure_t)member->how;
    return member->ended;
}

bool rmc_member_is_unreachable(const rmc_job_member_t *member)
{
    return member->unreachable;
}

bool rmc_view_has_departed(const rmc_membership_t *membership, const rmc_incarnation_t *incarnation,
                           rmc_departure_t *how)
{
    const rmc_job_member_t *member = rmc_member_find(membership, incarnation);
    return member != NULL && rmc_member_is_gone(member, how);
}

bool rmc_member_has_returned(const rmc_job_member_t *member)
{
    return member->returned;
}

uint32_t rmc_member_serial(const rmc_job_member_t *member)
{
    return member->introduced ? member->join_serial : UINT32_MAX;
}

rmc_job_member_t *rmc_member_ref(rmc_job_member_t *member)
{
    member->references++;
    return member;
}
