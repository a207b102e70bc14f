/* The addresses at both ends of the links: where this node says that it is, and the paths to each
 * peer. route.c decides which path a link takes. */
#include "core/link/internal.h"

/* This node's addresses. */

const rmc_address_t *rmc_adapter_address(const rmc_adapter_t *adapter)
{
    return &adapter->address;
}

const rmc_alternates_t *rmc_adapter_alternates(const rmc_adapter_t *adapter)
{
    return &adapter->alternates;
}

static void update_addresses(rmc_adapter_t *adapter)
{
    const rmc_transport_t *transport = adapter->transport;
    rmc_address_t address = transport->address;
    rmc_alternates_t alternates = transport->alternates;

    if (rmc_address_has_host(&adapter->public_address)) {
        memmove(alternates.hosts[1], alternates.hosts[0],
                (RMC_NETWORKS_MAX - 1) * sizeof *alternates.hosts);
        memcpy(alternates.hosts[0], address.host, sizeof address.host);
        memcpy(address.host, adapter->public_address.host, sizeof address.host);
        alternates.count++;
    }
    if (memcmp(&address, &adapter->address, sizeof address) == 0 &&
        memcmp(&alternates, &adapter->alternates, sizeof alternates) == 0)
        return;
    adapter->address = address;
    adapter->alternates = alternates;
    adapter->links->ops->on_moved(adapter->links);
}

/* A node's sockets are bound to its addresses, so a packet for any other has been translated. */
void rmc_adapter_on_reached(rmc_adapter_t *adapter, const uint8_t host[16])
{
    rmc_address_t address = {.port = 0};
    char text[RMC_ADDRESS_TEXT_MAX];

    memcpy(address.host, host, sizeof address.host);
    if (adapter->role != RMC_ADAPTER_NETWORK || !rmc_address_has_host(&address) ||
        rmc_address_find(&adapter->address, &adapter->alternates, &address) >= 0)
        return;
    rmc_context_inform(adapter->links->ctx, "peers reach this node through NAT, at address %s",
                       rmc_transport_print(adapter->transport, &address, text));
    adapter->public_address = address;
    update_addresses(adapter);
}

/* A peer's addresses. */

static int network_for(const rmc_adapter_t *adapter, const rmc_address_t *address)
{
    rmc_transport_t *transport = adapter->transport;
    return transport->ops->find_network != NULL ? transport->ops->find_network(transport, address)
                                                : 0;
}

/* The index of the first address on that network, or 0. */
static unsigned index_on(const rmc_adapter_t *adapter, const rmc_address_t *first,
                         const rmc_alternates_t *alternates, int network)
{
    for (unsigned i = 0; i <= alternates->count; i++) {
        rmc_address_t address = rmc_address_at(first, alternates, i);
        if (network_for(adapter, &address) == network)
            return i;
    }
    return 0;
}

rmc_address_t rmc_adapter_pick_address(const rmc_adapter_t *adapter, const rmc_address_t *first,
                                       const rmc_alternates_t *alternates,
                                       const rmc_address_t *like)
{
    return rmc_address_at(first, alternates,
                          index_on(adapter, first, alternates, network_for(adapter, like)));
}

bool rmc_path_find(const rmc_link_t *link, unsigned path, rmc_address_t *address)
{
    bool is_named = path <= link->peer.alternates.count;

    *address = is_named ? rmc_address_at(&link->address, &link->peer.alternates, path) : link->seen;
    return !rmc_link_is_local(link) &&
           (is_named ||
            (path == RMC_PATH_SEEN && address->port != 0 && rmc_path_at(link, address) == path)) &&
           network_for(link->adapter, address) >= 0;
}

unsigned rmc_path_at(const rmc_link_t *link, const rmc_address_t *address)
{
    int index = rmc_address_find(&link->address, &link->peer.alternates, address);
    return index >= 0 ? (unsigned)index : RMC_PATH_SEEN;
}

bool rmc_path_note_source(rmc_link_t *link, const rmc_packet_meta_t *meta)
{
    if (rmc_link_is_local(link) || meta->via.port != 0 ||
        rmc_path_at(link, &meta->from) != RMC_PATH_SEEN ||
        rmc_address_same_host(&link->seen, &meta->from))
        return false;
    link->seen = link->address;
    memcpy(link->seen.host, meta->from.host, sizeof link->seen.host);
    return true;
}

void rmc_path_count(const rmc_link_t *link, int change)
{
    rmc_adapter_t *adapter = link->adapter;

    adapter->links_on[link->route.network] += (uint32_t)change;
    adapter->group_network = 0;
    for (uint8_t network = 1; network < RMC_NETWORKS_MAX; network++) {
        if (adapter->links_on[network] > adapter->links_on[adapter->group_network])
            adapter->group_network = network;
    }
}

static void report_move(const rmc_link_t *link, unsigned from, unsigned to)
{
    char left[RMC_ADDRESS_TEXT_MAX], taken[RMC_ADDRESS_TEXT_MAX];
    rmc_address_t address = rmc_address_at(&link->address, &link->peer.alternates, to);
    rmc_event_t event = {.kind = RMC_EVENT_NETWORK, .peer = link->peer.name};

    rmc_transport_print(link->adapter->transport, &link->route.address, left);
    rmc_transport_print(link->adapter->transport, &address, taken);
    event.status = to < from ? 0 : RMC_ESYSTEM;
    if (to < from)
        rmc_context_raise_text(link->ctx, &event, "packets go to its address %s again", taken);
    else
        rmc_context_raise_text(link->ctx, &event,
                               "its address %s does not answer, so packets go to %s", left, taken);
}

/* A network mostly fails for many peers at once, and each link would otherwise find that out only
 * when a message is waiting. */
static void check_network_of(const rmc_link_t *failed)
{
    rmc_adapter_t *adapter = failed->adapter;

    if (rmc_now_ns(failed->ctx) < adapter->checked_ns + RMC_NETWORK_CHECK_NS)
        return;
    adapter->checked_ns = rmc_now_ns(failed->ctx);
    RMC_LINKS_EACH (link, failed->links, RMC_LINKS_OPEN) {
        if (link->adapter == adapter && link->route.network == failed->route.network &&
            !rmc_link_is_asking(link))
            rmc_link_ask(link);
    }
}

void rmc_path_take(rmc_link_t *link, unsigned path)
{
    unsigned before = rmc_path_at(link, &link->route.address);
    bool is_up = link->status == RMC_LINK_UP;
    rmc_address_t address;

    if (!rmc_path_find(link, path, &address))
        return;
    if (is_up && path != before && rmc_max(path, before) < RMC_PATH_SEEN) {
        if (!link->peer.observer)
            report_move(link, before, path);
        if (path > before)
            check_network_of(link);
    }
    if (!rmc_address_same_host(&address, &link->route.address)) {
        link->multicast_size = (rmc_multicast_size_t){0};
        link->multicast_heard_ns = is_up ? 0 : link->multicast_heard_ns;
        link->black_hole_ns = 0;
        link->was_refused = false;
    }
    rmc_path_count(link, -is_up);
    link->route.address = address;
    link->route.network = (uint8_t)network_for(link->adapter, &address);
    rmc_path_count(link, is_up);
    if (is_up)
        rmc_link_update_mtu(link);
}

void rmc_path_take_usual(rmc_link_t *link)
{
    if (link->route.network != link->adapter->group_network)
        rmc_path_take(link, index_on(link->adapter, &link->address, &link->peer.alternates,
                                     link->adapter->group_network));
}

/* Keeps the link's path if this node has a way there, and else takes the best that it has. */
static void check_path(rmc_link_t *link)
{
    unsigned path = rmc_path_at(link, &link->route.address);
    rmc_address_t address;

    if (!rmc_path_find(link, path, &address) ||
        !rmc_address_same_host(&address, &link->route.address)) {
        for (path = 0; path < RMC_PATHS && !rmc_path_find(link, path, &address);)
            path++;
        link->route.changed_ns = rmc_now_ns(link->ctx);
    }
    rmc_path_take(link, path);
}

void rmc_link_set_addresses(rmc_link_t *link, const rmc_address_t *address,
                            const rmc_alternates_t *alternates)
{
    rmc_map_t *by_address = &link->links->by_address;
    bool moves = memcmp(address, &link->address, sizeof *address) != 0;

    link->peer.network_address = *address;
    link->peer.alternates = *alternates;
    if (rmc_link_is_local(link))
        return;
    if (moves && link->status == RMC_LINK_UP) {
        rmc_map_remove(by_address, rmc_adapter_key(link->adapter, &link->address), link);
        /* Without the entry, it only takes longer to prove a predecessor at that address dead. */
        rmc_map_put(by_address, rmc_adapter_key(link->adapter, address), link);
        rmc_link_ask(link);
    }
    link->address = *address;
    check_path(link);
}

const rmc_address_t *rmc_link_route_address(const rmc_link_t *link)
{
    return &link->route.address;
}

void rmc_adapter_on_networks(rmc_adapter_t *adapter)
{
    const rmc_transport_t *transport = adapter->transport;

    adapter->mtu = rmc_adapter_fit(adapter, transport->mtu);
    /* The socket that was full may be closed, or on a network that is down. */
    adapter->blocked = false;
    if (rmc_address_has_host(&adapter->public_address) &&
        memcmp(adapter->alternates.hosts[0], transport->address.host,
               sizeof transport->address.host) != 0)
        adapter->public_address = (rmc_address_t){.port = 0};
    update_addresses(adapter);
    RMC_LINKS_EACH (link, adapter->links, RMC_LINKS_OPEN) {
        if (link->adapter != adapter)
            continue;
        check_path(link);
        /* That tells the peer where this node's packets come from now. */
        rmc_link_ask(link);
    }
}
