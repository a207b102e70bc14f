/* Which hosts a node asks for the job. A short list is asked all at once. In a long one, hosts form
 * a heap, and a node first asks the host above its own, so that nodes that start together form a
 * balanced overlay. If nobody is there, it asks the host above that, and in the end more and more
 * hosts from the top of the list. */
#include "core/membership/internal.h"

/* Each host that is asked takes an entry in the kernel's table of neighbours, which has 1,024. */
#define ASKED_MAX 512U

#define SWEPT_MAX 32U

static const rmc_transport_t *network_of(const rmc_membership_t *membership)
{
    const rmc_adapter_t *network = rmc_membership_network(membership);
    return network != NULL ? rmc_adapter_transport(network) : NULL;
}

int rmc_seeds_add_hosts(rmc_adapter_t *adapter, uint64_t patience_ns)
{
    rmc_membership_t *membership = rmc_membership_at(adapter);
    const rmc_transport_t *transport = rmc_adapter_transport(adapter);
    int rc = 0;

    membership->search.stepwise = transport->host_count > 0 && rmc_membership_is_large(membership);
    membership->search.patience_ns = patience_ns;
    membership->search.host_index = transport->own_host_index;
    for (uint32_t i = 0; i < transport->host_count && !membership->search.stepwise && rc == 0; i++)
        rc = rmc_seeds_add_host(membership, i);
    return rc;
}

void rmc_seeds_on_host(rmc_adapter_t *adapter, uint32_t index)
{
    rmc_membership_t *membership = rmc_membership_at(adapter);

    /* A host without a seed was looked up for a sweep. */
    if (!rmc_seeds_resume_host(membership, index) && membership->root.state != RMC_ROOT_NONE &&
        !rmc_context_is_leaving(membership->ctx)) {
        rmc_host_t host = rmc_hosts_find(membership, index, false);
        rmc_hosts_ask(membership, index, &host);
    }
}

/* Without memory for the seed, a sweep finds the host later. */
static void ask_host(rmc_membership_t *membership, uint32_t host_index)
{
    rmc_seeds_add_host(membership, host_index);
}

static bool has_remote_link(const rmc_membership_t *membership)
{
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_link_is_up(link) && !rmc_link_is_local(link) && !rmc_link_peer(link)->observer)
            return true;
    }
    return false;
}

static bool has_steps_left(const rmc_membership_t *membership)
{
    return membership->search.stepwise &&
           membership->search.asked < rmc_min(network_of(membership)->host_count, ASKED_MAX) &&
           (membership->search.asked == 0 || !has_remote_link(membership));
}

static void take_step(rmc_membership_t *membership)
{
    uint32_t *above = &membership->search.above;
    uint32_t asked = membership->search.asked;

    if (membership->search.steps++ == 0)
        *above = membership->search.host_index;
    membership->search.step_ns = rmc_now_ns(membership->ctx);
    membership->recheck = true;
    if (*above != RMC_HOST_INDEX_NONE && *above > 0) {
        ask_host(membership, *above = (*above - 1) / RMC_OVERLAY_DEGREE);
        return;
    }
    membership->search.asked =
        (uint32_t)rmc_min(asked == 0 ? RMC_FIRST_HOSTS : 4 * asked,
                          rmc_min(network_of(membership)->host_count, ASKED_MAX));
    for (; asked < membership->search.asked; asked++)
        ask_host(membership, asked);
}

/* A handshake that leads nowhere may be a replay's, and a peer may stop at any time. */
static bool is_awaited(rmc_membership_t *membership, const rmc_link_t *link)
{
    const rmc_peer_t *peer = rmc_peer_of(link);

    return !rmc_link_is_self(link) && peer->status_ns == 0 &&
           (rmc_link_is_up(link) || !peer->was_searching) &&
           !rmc_has_lasted(membership, rmc_link_created_ns(link), RMC_SPAN_SILENT);
}

bool rmc_search_is_open(rmc_membership_t *membership, const rmc_link_t *asker, uint64_t key)
{
    /* A neighbour meets this host's other nodes by itself. */
    bool skips_local = rmc_link_is_local(asker);
    bool is_open = membership->search.awaited_seeds >
                   (skips_local ? membership->search.awaited_neighbours : 0);

    if (membership->view.number != 0 || membership->side.root != 0)
        return false;
    /* The founder that this node waits for may never hear of the asker's lesser key. */
    is_open |= membership->overlay.parent != NULL && rmc_peer_of(asker)->status.term < key;
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        const rmc_peer_t *peer = rmc_peer_of(link);
        if (link != asker && !(skips_local && rmc_link_is_local(link)))
            is_open |= is_awaited(membership, link) || peer->status.root != 0 ||
                       (peer->status_ns != 0 && peer->status.term < key);
    }
    return is_open;
}

bool rmc_search_run(rmc_membership_t *membership)
{
    if (membership->search.began_ns == 0)
        membership->search.began_ns = membership->search.step_ns = rmc_now_ns(membership->ctx);

    bool awaits_names = membership->search.awaited_names > 0;
    bool is_over = !awaits_names &&
                   rmc_is_due(membership, membership->search.began_ns + 3 * membership->period_ns);
    bool awaits_links = false, awaits_peers = false;

    /* A peer's list may name a host that this node's does not. */
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        awaits_links |= is_awaited(membership, link);
        /* A refusal alone may be a firewall's, with the job or its founder behind it. */
        awaits_peers |= rmc_link_is_up(link) && rmc_peer_is_refusing(rmc_peer_of(link)) &&
                        !rmc_peer_is_silent(rmc_peer_of(link));
        awaits_peers |= (rmc_peer_of(link)->status.flags & RMC_STATUS_SEARCHING) &&
                        !rmc_has_lasted(membership, membership->search.began_ns, RMC_SPAN_SILENT);
    }
    if (has_steps_left(membership) && !is_over) {
        uint32_t awaited = membership->search.steps == 0 ? membership->search.awaited_neighbours
                                                         : membership->search.awaited_seeds;
        /* A slow name server is no reason to look up hundreds of names. */
        if (!awaits_links && !(awaits_names && membership->search.asked > 0) &&
            (awaited == 0 ||
             rmc_is_due(membership, membership->search.step_ns + RMC_SEARCH_STEP_NS)))
            take_step(membership);
        return false;
    }
    return is_over || (membership->search.awaited_seeds == 0 && !awaits_links && !awaits_peers);
}

void rmc_search_restart(rmc_membership_t *membership)
{
    membership->search.began_ns = membership->search.covered = 0;
    membership->search.steps = membership->search.asked = 0;
    rmc_seeds_restart(membership);
}

void rmc_membership_on_moved(rmc_links_t *links)
{
    rmc_membership_t *membership = rmc_membership_of(links);

    rmc_requests_plan(membership, 0);
    rmc_seeds_hurry(membership);
    membership->search.covered = 0;
    /* Nobody has heard what a node sent while it had no address. */
    if (membership->view.number == 0 && membership->overlay.parent == NULL)
        rmc_search_restart(membership);
    else if (membership->root.state != RMC_ROOT_NONE)
        membership->search.began_ns = rmc_now_ns(membership->ctx);
}

static uint64_t host_key(const rmc_membership_t *membership, rmc_address_t address)
{
    address.port = 0;
    return rmc_adapter_key(rmc_membership_network(membership), &address);
}

/* Maps the first addresses of the hosts that have a member. */
static int map_hosts(const rmc_membership_t *membership, rmc_map_t *hosts)
{
    int rc = 0;

    RMC_EACH_LISTED (member, membership) {
        if (rc == 0 && !member->record.observer && member->record.address.port != 0)
            rc = rmc_map_put(hosts, host_key(membership, member->record.address), hosts);
    }
    return rc;
}

static bool has_member(const rmc_membership_t *membership, const rmc_map_t *hosts, uint32_t index,
                       const rmc_host_t *host)
{
    const rmc_job_member_t *answerer =
        rmc_map_get(&membership->view.by_id, rmc_hosts_answerer(membership, index));
    bool found = host->is_own || (rmc_is_listed(answerer) && !answerer->record.observer);

    for (unsigned i = 0; i < host->count && !found; i++)
        found = rmc_map_get(hosts, host_key(membership, host->addresses[i])) != NULL;
    return found;
}

/* The sweep begins near this node's own host, since hosts are mostly started in ranges. */
static uint32_t next_swept_host(rmc_membership_t *membership)
{
    uint32_t own = membership->search.host_index;
    uint64_t first = own != RMC_HOST_INDEX_NONE ? rmc_excess(own, SWEPT_MAX / 2) : 0;

    return (uint32_t)((first + membership->search.swept_host++) %
                      network_of(membership)->host_count);
}

static void sweep_hosts(rmc_membership_t *membership)
{
    rmc_map_t hosts = {0};
    unsigned asked = 0;

    if (map_hosts(membership, &hosts) == 0) {
        for (size_t i = 0; i < network_of(membership)->host_count && asked < SWEPT_MAX; i++) {
            uint32_t index = next_swept_host(membership);
            rmc_host_t host = rmc_hosts_find(membership, index, false);
            if (has_member(membership, &hosts, index, &host))
                continue;
            host = rmc_hosts_find(membership, index, true);
            rmc_hosts_ask(membership, index, &host);
            asked++;
        }
        membership->search.covered = asked == 0 ? membership->view.members_changed : 0;
    }
    rmc_map_fini(&hosts, NULL);
}

/* A member that was removed for silence, or by a minority, may be running on a host that no list
 * here names. */
static void sweep_former_members(rmc_membership_t *membership)
{
    uint32_t first = membership->search.swept_member;
    uint32_t index = 0;

    RMC_LIST_EACH (rmc_job_member_t, member, &membership->view.former, in_view) {
        if ((member->how != RMC_DEPARTURE_SILENT && !member->disputed) ||
            member->record.address.port == 0 ||
            member != rmc_map_get(&membership->view.by_id, rmc_record_id(&member->record)))
            continue;
        rmc_alternates_t alternates = rmc_member_alternates(member);
        for (unsigned i = 0; i <= alternates.count && index - first < SWEPT_MAX; i++) {
            rmc_address_t address = rmc_address_at(&member->record.address, &alternates, i);
            rmc_adapter_search(rmc_membership_network(membership), &address, 0);
        }
        index++;
    }
    membership->search.swept_member = first + SWEPT_MAX < index ? first + SWEPT_MAX : 0;
}

void rmc_search_sweep(rmc_membership_t *membership)
{
    /* Sides are most often founded apart while a job starts. */
    uint64_t last_ns = rmc_max(membership->search.swept_ns, membership->search.began_ns);
    uint64_t wait_ns = rmc_clamp(last_ns - membership->search.began_ns, RMC_SEARCH_STEP_NS,
                                 RMC_SEED_RETRY_SLOW_NS);

    if (network_of(membership) == NULL || !rmc_is_due(membership, last_ns + wait_ns))
        return;
    membership->search.swept_ns = rmc_now_ns(membership->ctx);
    membership->recheck = true;
    if (membership->search.stepwise &&
        membership->search.covered != membership->view.members_changed)
        sweep_hosts(membership);
    sweep_former_members(membership);
}

int rmc_membership_lacks_most_hosts(const rmc_membership_t *membership)
{
    const rmc_transport_t *network = network_of(membership);
    size_t listed = network != NULL ? network->host_count : 0;
    rmc_map_t hosts = {0};
    size_t heard = 0;

    if (listed == 0)
        return false;
    int rc = map_hosts(membership, &hosts);
    size_t present = 0, unplaced = 0;
    for (uint32_t i = 0; i < listed; i++) {
        rmc_host_t host = rmc_hosts_find(membership, i, false);
        if (has_member(membership, &hosts, i, &host))
            present++;
        else if (rmc_seeds_is_vacant(membership, i))
            heard++;
        else
            unplaced += membership->search.stepwise;
    }
    /* In a long list few hosts are asked, so the other members are taken to be on the rest. */
    heard += present + rmc_min(unplaced, rmc_excess(hosts.count, present));
    rmc_map_fini(&hosts, NULL);
    return rc != 0 ? rc : 2 * heard <= listed;
}
