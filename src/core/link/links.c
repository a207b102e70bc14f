/* The table of a node's links and adapters. */
#include "core/link/internal.h"

size_t rmc_links_size(void)
{
    return sizeof(rmc_links_t);
}

rmc_links_t *rmc_links_init(void *memory, rmc_context_t *ctx, const rmc_link_ops_t *ops,
                            uint64_t dead_after_ns)
{
    rmc_links_t *links = memory;

    *links = (rmc_links_t){
        .ctx = ctx,
        .ops = ops,
        .dead_after_ns = dead_after_ns,
        .job_tag = rmc_job_tag(rmc_own_name(ctx)->job),
        .link_size = rmc_align_size(sizeof(rmc_link_t)),
    };
    rmc_list_init(&links->sets[RMC_LINKS_OPEN]);
    rmc_list_init(&links->sets[RMC_LINKS_CLOSED]);
    rmc_list_init(&links->sending);
    return links;
}

void rmc_links_fini(rmc_links_t *links)
{
    assert(rmc_list_empty(&links->sets[RMC_LINKS_OPEN]));
    assert(rmc_list_empty(&links->sets[RMC_LINKS_CLOSED]));
    for (size_t role = 0; role < RMC_ADAPTER_ROLES; role++)
        rmc_adapter_fini(&links->adapters[role]);
    rmc_sealer_destroy(links->sealer);
    rmc_map_fini(&links->by_id, NULL);
    rmc_map_fini(&links->by_address, NULL);
}

void rmc_links_add_layer(rmc_links_t *links, rmc_layer_t layer, void *state, size_t link_state_size)
{
    assert(links->by_id.count == 0 && links->state_offsets[layer] == 0);
    links->layers[layer] = state;
    links->state_offsets[layer] = links->link_size;
    links->link_size += rmc_align_size(link_state_size);
}

void *rmc_links_layer(const rmc_links_t *links, rmc_layer_t layer)
{
    return links->layers[layer];
}

int rmc_links_set_keys(rmc_links_t *links, const rmc_keys_t *keys)
{
    rmc_context_t *ctx = links->ctx;

    if (links->sealer != NULL)
        return rmc_sealer_set_keys(links->sealer, keys);
    assert(rmc_links_adapter(links, RMC_ADAPTER_NETWORK) == NULL);
    return rmc_sealer_create(keys, rmc_own_name(ctx)->job, rmc_own_id(ctx), rmc_context_random(ctx),
                             &links->sealer);
}

int rmc_links_add_transport(rmc_links_t *links, rmc_transport_t *transport)
{
    rmc_adapter_role_t role = transport->local              ? RMC_ADAPTER_LOCAL
                              : transport->locator.size > 0 ? RMC_ADAPTER_FABRIC
                                                            : RMC_ADAPTER_NETWORK;
    int rc = rmc_adapter_init(&links->adapters[role], links, role, transport);

    if (transport->warning != NULL)
        rmc_context_raise_text(links->ctx,
                               &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM},
                               "%s", transport->warning);
    return rc != 0 || transport->ops->start == NULL ? rc : transport->ops->start(transport);
}

rmc_adapter_t *rmc_links_adapter(const rmc_links_t *links, rmc_adapter_role_t role)
{
    const rmc_transport_t *transport = links->adapters[role].transport;
    return transport != NULL ? transport->adapter : NULL;
}

rmc_context_t *rmc_links_context(const rmc_links_t *links)
{
    return links->ctx;
}

uint64_t rmc_links_dead_after_ns(const rmc_links_t *links)
{
    return links->dead_after_ns;
}

uint64_t rmc_links_unreachable_after_ns(const rmc_links_t *links)
{
    return links->dead_after_ns / RMC_UNREACHABLE_DIVISOR;
}

uint64_t rmc_links_heartbeat_interval_ns(const rmc_links_t *links)
{
    return rmc_min(links->dead_after_ns / RMC_HEARTBEATS_PER_DEAD_AFTER, RMC_HEARTBEAT_MAX_NS);
}

uint64_t rmc_links_host_id(const rmc_links_t *links)
{
    const rmc_transport_t *local = links->adapters[RMC_ADAPTER_LOCAL].transport;
    const rmc_adapter_t *network = rmc_links_adapter(links, RMC_ADAPTER_NETWORK);

    return local->meets_neighbours && network != NULL ? local->host_id : 0;
}

rmc_link_t *rmc_links_by_id(const rmc_links_t *links, uint64_t id)
{
    return rmc_map_get(&links->by_id, id);
}

rmc_link_t *rmc_links_by_address(const rmc_adapter_t *adapter, const rmc_address_t *address)
{
    return rmc_map_get(&adapter->links->by_address, rmc_adapter_key(adapter, address));
}

uint32_t rmc_links_open_count(const rmc_links_t *links)
{
    return links->by_id.count;
}

rmc_link_t *rmc_links_next(const rmc_links_t *links, rmc_link_set_t set, const rmc_link_t *link)
{
    const rmc_list_t *list = &links->sets[set];
    return rmc_list_owner(list, link != NULL ? link->in_links.next : list->next,
                          offsetof(rmc_link_t, in_links));
}
