/* Who is in the job, for the program. A mesh knows that from its links, and a tree from its view.
 */
#include "core/membership/internal.h"

#include <stdlib.h>

static rmc_member_t describe_link(const rmc_link_t *link, const rmc_name_t *name)
{
    return (rmc_member_t){*name, !rmc_link_is_unreachable(link),
                          rmc_adapter_transport(rmc_link_data_adapter(link))->name};
}

size_t rmc_membership_visit(const rmc_membership_t *membership,
                            void (*visit)(const rmc_member_info_t *info, void *arg), void *arg)
{
    size_t count = 0;

    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        const rmc_peer_t *peer = rmc_peer_of(link);
        if (!rmc_link_is_up(link) || rmc_link_is_self(link) || rmc_link_peer(link)->observer ||
            peer->in_view)
            continue;
        count++;
        if (visit != NULL)
            visit(&(rmc_member_info_t){describe_link(link, rmc_link_name(link)),
                                       rmc_link_own_token(link),
                                       peer->set_up && !rmc_link_is_aborting(link, NULL), link},
                  arg);
    }
    for (const rmc_job_member_t *at = NULL; (at = rmc_view_next(membership, at)) != NULL;) {
        count += !at->record.observer;
        if (at->record.observer || visit == NULL)
            continue;
        rmc_name_t name = rmc_record_name(&at->record, membership->ctx);
        const rmc_link_t *link = rmc_links_find(membership->links, &name);
        rmc_member_t member =
            link != NULL ? describe_link(link, &name) : (rmc_member_t){name, true, "tree"};
        visit(&(rmc_member_info_t){member, at->serial + 1, true, NULL}, arg);
    }
    return count;
}

int rmc_membership_resolve(const rmc_membership_t *membership, rmc_name_t *name)
{
    const rmc_link_t *link = rmc_links_find(membership->links, name);
    const rmc_job_member_t *member = rmc_view_find(membership, name);
    uint32_t size = membership->settings.job_size;
    uint64_t id = rmc_name_id(name);

    name->job = rmc_own_name(membership->ctx)->job;
    if (member != NULL || (link != NULL && !rmc_peer_is_in_view(link))) {
        *name = member != NULL ? rmc_record_name(&member->record, membership->ctx)
                               : *rmc_link_name(link);
        return 0;
    }
    if (rmc_tombstone_find(membership, name) != NULL)
        return RMC_EPEER;
    if (id == 0)
        return size == 0 || name->rank < size ? 0 : RMC_EINVAL;

    if (rmc_links_by_rank(membership->links, name->rank) != NULL ||
        rmc_view_find(membership, &(rmc_name_t){.rank = name->rank}) != NULL)
        return RMC_EPEER;
    if ((link = rmc_links_by_id(membership->links, id)) != NULL)
        return rmc_link_status(link) == RMC_LINK_CONNECTING ? 0 : RMC_EPEER;
    /* A third node may pass on a name before its owner is met, which is no sign of its death. */
    return membership->discovery.under_way ? 0 : RMC_ENOENT;
}

/* In a tree few hosts are asked, so only those with a member count. */
static int count_hosts_in_view(const rmc_tree_t *tree, size_t listed, size_t *count)
{
    bool *seen = calloc(listed + 1, sizeof *seen);
    if (seen == NULL)
        return RMC_ENOMEM;

    seen[rmc_min(tree->host_index, listed)] = true;
    RMC_LIST_EACH (rmc_job_member_t, member, &tree->view.members, in_view)
        seen[rmc_min(member->record.host_index, listed)] = true;
    for (size_t i = 0; i < listed; i++)
        *count += seen[i];
    free(seen);
    return 0;
}

int rmc_membership_lacks_most_hosts(const rmc_membership_t *membership)
{
    const rmc_adapter_t *network = rmc_membership_network(membership);
    size_t listed = network != NULL ? rmc_adapter_transport(network)->host_count : 0;
    size_t heard = 0;

    if (listed == 0)
        return false;
    if (membership->tree == NULL)
        heard = listed - rmc_seeds_silent_hosts(network);
    else if (count_hosts_in_view(membership->tree, listed, &heard) != 0)
        return RMC_ENOMEM;
    return 2 * heard <= listed;
}

bool rmc_membership_has_departed(const rmc_membership_t *membership, const rmc_name_t *name,
                                 rmc_departure_t *how)
{
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(membership, name);

    if (tombstone != NULL && how != NULL)
        *how = tombstone->how;
    return tombstone != NULL;
}

rmc_link_t *rmc_membership_reach(rmc_membership_t *membership, const rmc_name_t *pattern)
{
    rmc_job_member_t *member = rmc_view_find(membership, pattern);
    return member != NULL ? rmc_view_connect(membership, member)
                          : rmc_links_find(membership->links, pattern);
}
