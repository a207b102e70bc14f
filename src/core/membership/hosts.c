/* The entries of `hosts`: their addresses, and which node stands for each. A node need not have the
 * address that it is listed under, which may be on a management network, or a NAT's. So a search
 * names the entry, and such a node says that it has been found there.
 *
 * The maps count entries from 1. If memory for them runs out, a host is only asked once more. */
#include "core/membership/internal.h"

// NOLINTNEXTLINE(performance-no-int-to-ptr): the maps hold numbers, which are never dereferenced
#define AS_VALUE(number) ((void *)(uintptr_t)(number))

static uint64_t key_of(const rmc_membership_t *membership, rmc_address_t address)
{
    address.port = 0;
    return rmc_adapter_key(rmc_membership_network(membership), &address);
}

rmc_host_t rmc_hosts_find(const rmc_membership_t *membership, uint32_t index, bool is_sought)
{
    rmc_transport_t *transport = rmc_adapter_transport(rmc_membership_network(membership));
    rmc_host_t host;

    transport->ops->find_host(transport, index, is_sought, &host);
    return host;
}

bool rmc_hosts_is_linked(const rmc_membership_t *membership, uint32_t index)
{
    const rmc_link_t *link =
        rmc_links_by_id(membership->links, rmc_hosts_answerer(membership, index));
    return link != NULL && rmc_link_is_up(link);
}

void rmc_hosts_ask(rmc_membership_t *membership, uint32_t index, const rmc_host_t *host)
{
    rmc_adapter_t *network = rmc_membership_network(membership);
    rmc_map_t *entries = &membership->search.entry_by_address;

    /* Names may keep changing their addresses. */
    if (entries->count / 2 > RMC_HOST_ADDRESSES_MAX * rmc_adapter_transport(network)->host_count)
        rmc_map_fini(entries, NULL);
    for (unsigned i = 0; i < host->count; i++) {
        rmc_map_put(entries, key_of(membership, host->addresses[i]), AS_VALUE(index + 1));
        rmc_adapter_search(network, &host->addresses[i],
                           rmc_hosts_is_linked(membership, index) ? 0 : index + 1);
    }
}

uint32_t rmc_hosts_index_at(const rmc_membership_t *membership, const rmc_address_t *address)
{
    return (uint32_t)(uintptr_t)rmc_map_get(&membership->search.entry_by_address,
                                            key_of(membership, *address)) -
           1;
}

void rmc_hosts_note_answer(rmc_membership_t *membership, uint32_t index, uint64_t id)
{
    if (!rmc_hosts_is_linked(membership, index))
        rmc_map_put(&membership->search.id_by_entry, index + 1, AS_VALUE(id));
}

uint64_t rmc_hosts_answerer(const rmc_membership_t *membership, uint32_t index)
{
    return (uintptr_t)rmc_map_get(&membership->search.id_by_entry, index + 1);
}

uint32_t rmc_peer_host_entry(const rmc_link_t *link)
{
    const rmc_map_t *ids = &rmc_peer_of(link)->membership->search.id_by_entry;

    for (uint32_t i = 0; i < ids->capacity; i++) {
        if (ids->entries[i].value == AS_VALUE(rmc_link_id(link)))
            return (uint32_t)ids->entries[i].key;
    }
    return 0;
}

void rmc_hosts_fini(rmc_membership_t *membership)
{
    rmc_map_fini(&membership->search.entry_by_address, NULL);
    rmc_map_fini(&membership->search.id_by_entry, NULL);
}
