/* Who is in the job, for the program. */
#include "core/membership/internal.h"

#include <stdio.h>

/* Above this many nodes or hosts, relays are cheaper than a link to each. Where hosts run several
 * nodes they are sooner, since a sender without multicast makes a copy for each. */
#define MESH_MAX 16U
#define CROWDED_MESH_MAX 8U

bool rmc_membership_is_large(const rmc_membership_t *membership)
{
    const rmc_adapter_t *network = rmc_membership_network(membership);
    size_t hosts = network != NULL ? rmc_adapter_transport(network)->host_count : 0;
    uint32_t size = membership->view.ranks.size - membership->view.ranks.retired_count;

    if (network == NULL || membership->settings.topology != RMC_TOPOLOGY_AUTO)
        return network != NULL && membership->settings.topology == RMC_TOPOLOGY_TREE;
    return membership->view.remote > MESH_MAX ||
           (hosts > 1 && rmc_max(hosts, size) > (size > hosts ? CROWDED_MESH_MAX : MESH_MAX));
}

bool rmc_membership_is_current(const rmc_membership_t *membership)
{
    return rmc_now_ns(membership->ctx) < membership->current_until_ns;
}

void rmc_membership_describe(const rmc_membership_t *membership, const rmc_job_member_t *member,
                             rmc_member_t *out)
{
    const rmc_adapter_t *network = rmc_membership_network(membership);
    rmc_member_record_t record = member != NULL ? member->record : rmc_view_own_record(membership);
    const rmc_link_t *link = rmc_links_by_id(membership->links, rmc_record_id(&record));
    const rmc_job_member_t *listed = member != NULL ? member : membership->view.self;
    const rmc_adapter_t *adapter = network;

    if (link != NULL && rmc_link_is_up(link))
        adapter = rmc_link_data_adapter(link);
    else if (network == NULL || rmc_record_is_neighbour(&record, membership))
        adapter = rmc_links_adapter(membership->links, RMC_ADAPTER_LOCAL);
    else if (rmc_links_adapter(membership->links, RMC_ADAPTER_FABRIC) != NULL)
        adapter = rmc_links_adapter(membership->links, RMC_ADAPTER_FABRIC);

    *out = (rmc_member_t){
        .name = rmc_record_name(&record, membership->ctx),
        .reachable = member == NULL || !member->unreachable,
        .transport = member != NULL ? rmc_adapter_transport(adapter)->name : "self",
        .view = listed != NULL ? listed->joined : 0,
    };
    snprintf(out->host, sizeof out->host, "%s",
             member != NULL ? member->host : membership->settings.host);
    if (network != NULL && record.address.port != 0)
        rmc_transport_print(rmc_adapter_transport(network), &record.address, out->address);
}

/* Hosts that share a name, as containers and clones do, are told apart by their addresses. */
static void name_host(const rmc_membership_t *membership, const rmc_job_member_t *member,
                      char host[RMC_HOST_NAME_MAX + 1])
{
    const rmc_adapter_t *network = rmc_membership_network(membership);
    const char *name = member != NULL ? member->host : membership->settings.host;

    snprintf(host, RMC_HOST_NAME_MAX + 1, "%s", name != NULL ? name : "");
    if (member != NULL && network != NULL && member->record.address.port != 0 &&
        (*host == '\0' || (strcmp(host, membership->settings.host) == 0 &&
                           !rmc_record_is_neighbour(&member->record, membership))))
        rmc_transport_print(rmc_adapter_transport(network), &member->record.address, host);
}

void rmc_membership_host(const rmc_membership_t *membership, const rmc_name_t *pattern,
                         char host[RMC_HOST_NAME_MAX + 1])
{
    const rmc_view_state_t *view = &membership->view;
    uint64_t id = rmc_name_id(pattern);
    const rmc_job_member_t *member =
        id != 0 ? rmc_map_get(&view->by_id, id) : rmc_map_get(&view->by_rank, pattern->rank);

    *host = '\0';
    if (rmc_name_is_pattern(pattern) && rmc_name_matches(pattern, rmc_own_name(membership->ctx)))
        name_host(membership, NULL, host);
    else if (rmc_name_is_pattern(pattern) && member != NULL)
        name_host(membership, member, host);
}

bool rmc_membership_has_failed(const rmc_membership_t *membership, const rmc_name_t *name)
{
    const rmc_job_member_t *member = rmc_map_get(&membership->view.by_id, rmc_name_id(name));
    rmc_departure_t how;

    return member != NULL && rmc_member_has_ended(member, &how) && how != RMC_DEPARTURE_LEFT;
}

uint64_t rmc_membership_view(const rmc_membership_t *membership)
{
    return membership->view.admitted ? membership->view.number : 0;
}

uint64_t rmc_membership_view_stamp(const rmc_membership_t *membership)
{
    return membership->view.term + membership->view.number;
}

size_t rmc_membership_count(const rmc_membership_t *membership)
{
    return membership->view.introduced;
}

bool rmc_membership_await_stable(rmc_membership_t *membership, uint64_t view)
{
    membership->recheck |= membership->channel_records.awaited_view != view;
    membership->channel_records.awaited_view = view;
    return membership->side.stable >= view;
}

/* The root counts the members that follow it, but does not know which they are. */
static uint32_t count_missing(const rmc_membership_t *membership)
{
    const rmc_view_state_t *view = &membership->view;
    rmc_role_t role = rmc_counted_role(view);

    return (uint32_t)rmc_excess(view->listed[role] - view->ended[role], membership->side.weight);
}

uint32_t rmc_membership_ranks_in_touch(const rmc_membership_t *membership)
{
    const rmc_job_ranks_t *ranks = &membership->view.ranks;
    uint32_t count = 0;

    RMC_EACH_LISTED (member, membership)
        count += !member->ended && member->record.rank < ranks->size &&
                 !rmc_ranks_has_retired(ranks, member->record.rank);
    return (uint32_t)rmc_excess(count, count_missing(membership));
}

bool rmc_membership_is_whole(const rmc_membership_t *membership)
{
    return membership->view.unreachable == 0 && count_missing(membership) == 0;
}

static bool is_own(const rmc_membership_t *membership, const rmc_name_t *pattern)
{
    const rmc_name_t *own = rmc_own_name(membership->ctx);
    return rmc_name_matches(pattern, own) && rmc_name_is_pattern(pattern);
}

int rmc_membership_resolve(const rmc_membership_t *membership, rmc_name_t *name)
{
    const rmc_view_state_t *view = &membership->view;
    const rmc_job_member_t *member = rmc_view_find(membership, name);
    const rmc_job_member_t *holder = rmc_map_get(&view->by_rank, name->rank);
    uint64_t id = rmc_name_id(name);
    const rmc_job_member_t *known = id != 0 ? rmc_map_get(&view->by_id, id) : holder;

    name->job = rmc_own_name(membership->ctx)->job;
    if (is_own(membership, name) || (member != NULL && !member->ended)) {
        *name = member != NULL ? rmc_record_name(&member->record, membership->ctx)
                               : *rmc_own_name(membership->ctx);
        return 0;
    }
    if (known != NULL && (known->introduced || (id != 0 && known->ended)))
        return RMC_EPEER;
    if (id == 0)
        return view->ranks.size == 0 || name->rank < view->ranks.size ? 0 : RMC_EINVAL;
    if (holder != NULL && holder != known && !holder->ended)
        return RMC_EPEER;
    /* A third node may pass on a name before its owner is met, which is no sign of its death. */
    return !view->admitted || rmc_links_by_id(membership->links, id) != NULL ? 0 : RMC_ENOENT;
}

int rmc_membership_locate(const rmc_membership_t *membership, uint32_t rank, uint64_t *host)
{
    const rmc_job_member_t *member = rank == rmc_own_name(membership->ctx)->rank
                                         ? membership->view.self
                                         : rmc_view_find(membership, &(rmc_name_t){.rank = rank});

    if (!rmc_is_listed(member))
        return RMC_ENOENT;
    const rmc_member_record_t *record = &member->record;
    *host =
        record->host_id != 0 || record->address.port == 0 ? record->host_id : rmc_record_id(record);
    return 0;
}

rmc_link_t *rmc_membership_reach(rmc_membership_t *membership, const rmc_name_t *pattern)
{
    rmc_job_member_t *member = rmc_view_find(membership, pattern);

    if (is_own(membership, pattern))
        return rmc_links_by_id(membership->links, rmc_own_id(membership->ctx));
    return member != NULL ? rmc_view_connect(membership, member) : NULL;
}

bool rmc_membership_may_reach(const rmc_membership_t *membership, const rmc_name_t *pattern)
{
    const rmc_job_member_t *member = rmc_view_find(membership, pattern);
    return member != NULL && !member->ended;
}
