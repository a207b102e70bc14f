/* Whether a job is a tree, and how a node that the job has given up joins it again. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* A job with more nodes or hosts than this is a tree. One whose hosts run several nodes is sooner,
 * since a mesh without multicast sends a copy to each. */
#define MESH_MAX 16U
#define CROWDED_MESH_MAX 8U

static int create(rmc_membership_t *membership, uint32_t host_index)
{
    rmc_tree_t *tree = malloc(sizeof *tree);
    if (tree == NULL)
        return RMC_ENOMEM;

    *tree = (rmc_tree_t){.membership = membership, .host_index = host_index, .watch_width = 1};
    rmc_list_init(&tree->view.members);
    rmc_list_init(&tree->view.departed);
    membership->tree = tree;
    rmc_links_announce_tree(membership->links, host_index);
    rmc_overlay_init(tree);
    return 0;
}

void rmc_tree_destroy(rmc_tree_t *tree)
{
    if (tree == NULL)
        return;
    rmc_view_clear(tree);
    rmc_member_events_catch_up(tree);
    rmc_disarm(tree->membership->ctx, &tree->overlay.search_timer);
    rmc_disarm(tree->membership->ctx, &tree->waves.timer);
    rmc_map_fini(&tree->view.by_id, NULL);
    rmc_map_fini(&tree->view.by_rank, NULL);
    rmc_map_fini(&tree->view.topics, NULL);
    free(tree);
}

static bool calls_for_tree(const rmc_membership_settings_t *settings, size_t host_count)
{
    if (settings->topology != RMC_TOPOLOGY_AUTO)
        return settings->topology == RMC_TOPOLOGY_TREE && host_count > 0;
    return host_count > 1 && rmc_max(host_count, settings->job_size) >
                                 (settings->job_size > host_count ? CROWDED_MESH_MAX : MESH_MAX);
}

int rmc_seeds_add_hosts(rmc_adapter_t *adapter, uint64_t patience_ns)
{
    rmc_membership_t *membership = rmc_membership_at(adapter);
    const rmc_transport_t *transport = rmc_adapter_transport(adapter);
    bool tree = calls_for_tree(&membership->settings, transport->host_count);
    uint32_t host_index = RMC_HOST_INDEX_NONE;
    int rc = 0;

    for (uint32_t i = 0; i < transport->host_count && rc == 0; i++) {
        rmc_address_t host = transport->hosts[i];
        host.port = transport->shared_port;
        if (rmc_address_same_host(&host, &transport->address))
            host_index = (uint32_t)rmc_min(host_index, i);
        else if (!tree)
            rc = rmc_seeds_add(adapter, RMC_SEED_HOST, &host, patience_ns);
    }
    if (!tree)
        return rc;
    return create(membership,
                  rmc_context_is_observer(membership->ctx) ? RMC_HOST_INDEX_NONE : host_index);
}

static bool has_network(const rmc_link_t *link)
{
    return rmc_link_peer(link)->network_address.port != 0 && !rmc_link_is_self(link);
}

void rmc_tree_adopt(rmc_membership_t *membership, uint64_t member_id)
{
    if (membership->tree != NULL || membership->settings.topology != RMC_TOPOLOGY_AUTO ||
        rmc_membership_network(membership) == NULL || create(membership, RMC_HOST_INDEX_NONE) != 0)
        return;
    RMC_TRACE(membership->ctx, "changing from a mesh to a tree, as a node of the job keeps a view");
    rmc_seeds_remove_hosts(membership);
    /* A peer that has this node's token counts on a mesh, and must meet it anew. */
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_link_peer_token(link) != 0 && rmc_link_id(link) != member_id && has_network(link))
            rmc_view_rejoin(membership, "its peers have met it in a mesh");
    }
}

static void start_next_generation(rmc_membership_t *membership)
{
    rmc_context_t *ctx = membership->ctx;

    rmc_context_next_generation(ctx);
    membership->renewed_ns = rmc_now_ns(ctx);
    rmc_context_raise(ctx, &(rmc_event_t){.kind = RMC_EVENT_EVICTED, .peer = *rmc_own_name(ctx)});
    rmc_seeds_hurry(membership);
}

void rmc_membership_on_evicted(rmc_membership_t *membership, uint32_t generation)
{
    if (generation != rmc_name_generation(rmc_own_name(membership->ctx)) ||
        rmc_context_is_leaving(membership->ctx))
        return;
    if (membership->tree != NULL)
        rmc_view_rejoin(membership, "it has been given up");
    else
        start_next_generation(membership);
}

/* The job has given this generation up, and with it every session. So the node forgets the job too,
 * and meets it again as the next generation. */
static void rejoin(rmc_tree_t *tree)
{
    rmc_membership_t *membership = tree->membership;

    rmc_tombstones_clear(membership);
    RMC_LINKS_EACH (link, membership->links, RMC_LINKS_OPEN) {
        if (rmc_peer_is_in_view(link) || has_network(link)) {
            rmc_link_send_fence(link, 0);
            rmc_link_close(link, RMC_DEPARTURE_RESET);
        }
    }
    rmc_view_clear(tree);
    membership->ops->on_own_change(membership->links, RMC_OWN_VIEW_CLEARED);
    tree->must_rejoin = false;
    tree->has_rejoined = true;
    start_next_generation(membership);
    rmc_overlay_search(tree);
}

void rmc_tree_run(rmc_tree_t *tree)
{
    if (tree->must_rejoin && !rmc_context_is_leaving(tree->membership->ctx))
        rejoin(tree);
    tree->must_rejoin = false;
}
