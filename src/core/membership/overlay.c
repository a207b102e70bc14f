/* The overlay: the tree of links that news is flooded along. Hosts form a heap in the order of
 * their list, and a host's other nodes hang from its first. A node's parent always comes earlier
 * than the node, so whatever dies, and whoever is picked instead, no cycle can form. */
#include "core/membership/internal.h"

#define DEGREE 8U

/* Each host that is asked takes an entry in the kernel's table of neighbours. */
#define ASKED_BELOW_MAX 128U

/* The distance of a host that is no ancestor of this one. */
#define DISTANCE_UNRELATED 64U

static const rmc_transport_t *network_of(const rmc_tree_t *tree)
{
    return rmc_adapter_transport(rmc_membership_network(tree->membership));
}

static uint32_t host_index_of(const rmc_peer_t *peer)
{
    return rmc_link_peer(peer->link)->host_index;
}

/* The host `steps` above this node's in the heap, or RMC_HOST_INDEX_NONE. */
static uint32_t ancestor(const rmc_tree_t *tree, unsigned steps)
{
    uint32_t index = tree->host_index;
    for (; steps > 0 && index != RMC_HOST_INDEX_NONE; steps--)
        index = index == 0 ? RMC_HOST_INDEX_NONE : (index - 1) / DEGREE;
    return index;
}

/* The less, the better a parent a node on that host makes. */
static unsigned distance(const rmc_tree_t *tree, uint32_t host_index)
{
    unsigned steps = 0;
    while (ancestor(tree, steps) != RMC_HOST_INDEX_NONE && ancestor(tree, steps) != host_index)
        steps++;
    return ancestor(tree, steps) != RMC_HOST_INDEX_NONE ? steps : DISTANCE_UNRELATED;
}

/* The `nth` host at which to look for a parent: up the heap, and then among the first hosts. A node
 * whose own host is not listed tries every host that it was given. */
static uint32_t candidate(const rmc_tree_t *tree, unsigned nth)
{
    unsigned depth = 0;
    while (ancestor(tree, depth + 1) != RMC_HOST_INDEX_NONE)
        depth++;
    if (nth < depth)
        return ancestor(tree, nth + 1);

    uint32_t index = nth - depth + (depth > 0);
    size_t end = network_of(tree)->host_count;
    if (tree->host_index != RMC_HOST_INDEX_NONE) {
        index += index >= tree->host_index;
        end = rmc_min(end, DEGREE + 1);
    }
    return index < end ? index : RMC_HOST_INDEX_NONE;
}

static rmc_address_t shared_port_of(const rmc_tree_t *tree, uint32_t host_index)
{
    rmc_address_t address = network_of(tree)->hosts[host_index];

    address.port = network_of(tree)->shared_port;
    return address;
}

/* Makes the host a seed for a while, unless a node there is linked already. */
static void ask_host(rmc_tree_t *tree, uint32_t host_index)
{
    rmc_address_t address = shared_port_of(tree, host_index);

    RMC_LINKS_EACH (link, tree->membership->links, RMC_LINKS_OPEN) {
        if (rmc_link_peer(link)->host_index == host_index && rmc_link_is_up(link) &&
            rmc_peer_is_in_view(link))
            return;
    }
    /* Without memory for the seed, look_for_better_parent finds the host later. */
    rmc_seeds_add(rmc_membership_network(tree->membership), RMC_SEED_HOST_ONCE, &address,
                  RMC_PARENT_PATIENCE_NS);
}

/* Nodes below that host which started earlier have done without it, and must be met before this
 * node is ready. */
static void ask_hosts_below(rmc_tree_t *tree, uint32_t host_index)
{
    uint64_t first = (uint64_t)host_index * DEGREE + 1;
    uint64_t end = rmc_min(network_of(tree)->host_count, first + DEGREE);

    for (uint64_t child = first; child < end && tree->overlay.asked_below < ASKED_BELOW_MAX;
         child++) {
        tree->overlay.asked_below++;
        if (child != tree->host_index)
            ask_host(tree, (uint32_t)child);
    }
}

void rmc_overlay_on_refused(rmc_tree_t *tree, const rmc_address_t *host)
{
    const rmc_transport_t *network = network_of(tree);

    if (tree->overlay.parent != NULL || tree->host_index == RMC_HOST_INDEX_NONE ||
        !tree->membership->discovery.under_way)
        return;
    for (uint32_t index = 0; index < rmc_min(network->host_count, ASKED_BELOW_MAX); index++) {
        if (rmc_address_same_host(&network->hosts[index], host))
            ask_hosts_below(tree, index);
    }
}

static bool can_ask_above(const rmc_tree_t *tree)
{
    return tree->overlay.searching && tree->overlay.parent == NULL &&
           tree->membership->discovery.awaited_neighbours == 0 &&
           candidate(tree, tree->overlay.asked_above) != RMC_HOST_INDEX_NONE;
}

static void ask_next_above(rmc_tree_t *tree)
{
    ask_host(tree, candidate(tree, tree->overlay.asked_above++));
    tree->membership->recheck = true;
    rmc_rearm_in(tree->membership->ctx, &tree->overlay.search_timer, RMC_PARENT_STEP_NS);
}

static void send_hello(const rmc_tree_t *tree, uint32_t host_index)
{
    rmc_address_t address = shared_port_of(tree, host_index);
    rmc_adapter_search(rmc_membership_network(tree->membership), &address);
}

/* Returns whether a better parent may yet turn up. */
static bool look_for_better_parent(rmc_tree_t *tree)
{
    const rmc_peer_t *parent = tree->overlay.parent;
    unsigned best = parent != NULL ? distance(tree, host_index_of(parent)) : UINT32_MAX;
    uint32_t earlier = (uint32_t)rmc_min(tree->host_index, network_of(tree)->host_count);
    unsigned hellos = 0;

    for (; hellos + 1 < best && ancestor(tree, hellos + 1) != RMC_HOST_INDEX_NONE; hellos++)
        send_hello(tree, ancestor(tree, hellos + 1));
    for (unsigned i = 0; parent == NULL && i < rmc_min(earlier, DEGREE); i++, hellos++)
        send_hello(tree, tree->overlay.swept++ % earlier);
    return hellos > 0;
}

static void on_search_timer(rmc_timer_t *timer)
{
    rmc_tree_t *tree = RMC_OWNER(timer, rmc_tree_t, overlay.search_timer);

    if (rmc_context_is_leaving(tree->membership->ctx))
        return;
    if (can_ask_above(tree))
        ask_next_above(tree);
    else if (!tree->overlay.searching && look_for_better_parent(tree))
        rmc_arm_in(tree->membership->ctx, timer, RMC_PARENT_IMPROVE_NS);
}

static bool comes_earlier(const rmc_member_record_t *a, const rmc_member_record_t *b)
{
    if (a->observer != b->observer)
        return b->observer;
    if (a->host_index != b->host_index)
        return a->host_index < b->host_index;
    if (a->address.port != b->address.port)
        return a->address.port < b->address.port;
    return rmc_record_id(a) < rmc_record_id(b);
}

static bool could_be_parent(const rmc_tree_t *tree, const rmc_job_member_t *member)
{
    rmc_member_record_t own = rmc_view_own_record(tree->membership);
    return !member->record.observer && comes_earlier(&member->record, &own);
}

/* The search has found nobody, but the view may hold a member that will do. */
static void connect_to_prospect(rmc_tree_t *tree)
{
    rmc_job_member_t *best = NULL;

    tree->overlay.has_prospects = false;
    RMC_LIST_EACH (rmc_job_member_t, member, &tree->view.members, in_view) {
        if (could_be_parent(tree, member) &&
            (best == NULL ||
             distance(tree, member->record.host_index) < distance(tree, best->record.host_index)))
            best = member;
    }
    rmc_link_t *link = best != NULL ? rmc_view_connect(tree->membership, best) : NULL;
    if (link != NULL)
        rmc_overlay_consider(rmc_peer_of(link));
}

void rmc_overlay_on_member(rmc_tree_t *tree, const rmc_job_member_t *member)
{
    if (tree->overlay.parent == NULL && could_be_parent(tree, member))
        tree->overlay.has_prospects = tree->membership->recheck = true;
}

void rmc_overlay_init(rmc_tree_t *tree)
{
    rmc_list_init(&tree->overlay.peers);
    tree->overlay.search_timer.fire = on_search_timer;
    rmc_overlay_search(tree);
}

void rmc_overlay_search(rmc_tree_t *tree)
{
    tree->overlay.searching = tree->overlay.has_prospects = tree->membership->recheck = true;
    tree->overlay.asked_above = 0;
    RMC_LINKS_EACH (link, tree->membership->links, RMC_LINKS_OPEN)
        rmc_overlay_consider(rmc_peer_of(link));
}

void rmc_overlay_check(rmc_tree_t *tree)
{
    rmc_membership_t *membership = tree->membership;
    rmc_overlay_t *overlay = &tree->overlay;
    bool first_on_host =
        overlay->parent == NULL || host_index_of(overlay->parent) != tree->host_index;

    if (overlay->has_prospects && overlay->parent == NULL && !overlay->searching)
        connect_to_prospect(tree);
    if (!overlay->searching || membership->discovery.awaited_neighbours > 0 ||
        rmc_context_is_leaving(membership->ctx))
        return;
    if (can_ask_above(tree) &&
        (overlay->asked_above == 0 || membership->discovery.awaited_seeds == 0))
        ask_next_above(tree);
    if (first_on_host && !overlay->asked_children) {
        overlay->asked_children = true;
        ask_hosts_below(tree, tree->host_index);
    }
    if (overlay->parent != NULL ||
        (!can_ask_above(tree) && membership->discovery.awaited_seeds == 0)) {
        overlay->searching = false;
        membership->recheck = true;
        rmc_rearm_in(membership->ctx, &overlay->search_timer, RMC_PARENT_IMPROVE_NS);
    }
}

static void set_in_overlay(rmc_peer_t *peer, bool in_overlay)
{
    rmc_list_remove(&peer->overlay.in_overlay);
    peer->overlay = (rmc_overlay_link_t){0};
    peer->membership->recheck = true;
    if (!in_overlay)
        return;
    rmc_list_append(&peer->membership->tree->overlay.peers, &peer->overlay.in_overlay);
    rmc_subscription_table_send_all(peer);
}

static bool is_better_parent(const rmc_tree_t *tree, const rmc_peer_t *peer)
{
    const rmc_peer_t *parent = tree->overlay.parent;

    return distance(tree, host_index_of(peer)) < distance(tree, host_index_of(parent)) ||
           (host_index_of(peer) == tree->host_index &&
            comes_earlier(&peer->member->record, &parent->member->record));
}

void rmc_overlay_consider(rmc_peer_t *peer)
{
    rmc_tree_t *tree = peer->membership->tree;
    rmc_peer_t *parent = tree->overlay.parent;

    if (!peer->in_view || !rmc_peer_is_usable(peer->link) || tree->must_rejoin ||
        rmc_context_is_leaving(peer->membership->ctx) || !could_be_parent(tree, peer->member) ||
        (parent != NULL && !is_better_parent(tree, peer)))
        return;
    RMC_TRACE(peer->membership->ctx, "taking %s as parent in the overlay: %s",
              rmc_name_text(rmc_link_name(peer->link)).text,
              parent == NULL ? "this node has none" : "it is nearer in the order of hosts");
    if (parent != NULL) {
        rmc_link_queue_frame(parent->link, &(rmc_frame_t){.kind = RMC_FRAME_DETACH});
        set_in_overlay(parent, false);
    }
    tree->overlay.parent = peer;
    rmc_link_queue_frame(peer->link, &(rmc_frame_t){.kind = RMC_FRAME_ATTACH});
    set_in_overlay(peer, true);
}

void rmc_overlay_set_child(rmc_peer_t *peer, bool child)
{
    if (peer != peer->membership->tree->overlay.parent)
        set_in_overlay(peer, child);
}

void rmc_overlay_on_link_down(rmc_peer_t *peer)
{
    rmc_tree_t *tree = peer->membership->tree;

    if (!rmc_listed(&peer->overlay.in_overlay))
        return;
    set_in_overlay(peer, false);
    if (peer == tree->overlay.parent) {
        tree->overlay.parent = NULL;
        rmc_overlay_search(tree);
    }
}
