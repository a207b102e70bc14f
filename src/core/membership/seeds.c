#include "core/membership/internal.h"

#include <stdlib.h>

/* After this many tries, the backoff has reached its slowest. */
#define TRIES_SLOW 100U

typedef struct seed {
    rmc_membership_t *membership;
    rmc_adapter_t *adapter;
    rmc_seed_kind_t kind;
    rmc_address_t address;
    uint64_t key;
    rmc_timer_t timer;
    unsigned tries;
    bool awaited; /* discovery does not end without it */
    uint64_t patience_end_ns;
    uint32_t linked; /* peers that it stands for */
    bool was_linked;
    uint64_t vacant_until_ns; /* a host has refused: no node runs there */
} seed_t;

static uint64_t key_of(const rmc_adapter_t *adapter, rmc_seed_kind_t kind,
                       const rmc_address_t *address)
{
    rmc_address_t known = kind == RMC_SEED_GROUP ? (rmc_address_t){0} : *address;
    if (kind != RMC_SEED_NODE)
        known.port = 0;
    return rmc_adapter_key(adapter, &known) + kind;
}

static seed_t *find(const rmc_adapter_t *adapter, rmc_seed_kind_t kind,
                    const rmc_address_t *address)
{
    return rmc_map_get(&rmc_membership_at(adapter)->discovery.seeds,
                       key_of(adapter, kind, address));
}

static seed_t *find_for(const rmc_peer_t *peer, rmc_seed_kind_t kind)
{
    return find(rmc_link_adapter(peer->link), kind, rmc_link_address(peer->link));
}

static bool is_local(const seed_t *seed)
{
    return rmc_adapter_role(seed->adapter) == RMC_ADAPTER_LOCAL;
}

static void set_awaited(seed_t *seed, bool awaited)
{
    rmc_membership_t *membership = seed->membership;
    uint32_t change = (uint32_t)awaited - (uint32_t)seed->awaited;

    membership->discovery.awaited_seeds += change;
    membership->discovery.awaited_neighbours += is_local(seed) ? change : 0;
    membership->recheck |= change != 0;
    seed->awaited = awaited;
}

static void release(void *value)
{
    seed_t *seed = value;

    set_awaited(seed, false);
    rmc_disarm(seed->membership->ctx, &seed->timer);
    free(seed);
}

static void destroy(seed_t *seed)
{
    if (seed == NULL)
        return;
    rmc_map_remove(&seed->membership->discovery.seeds, seed->key, seed);
    release(seed);
}

/* A node that was introduced is asked only for a while. A local one is there until it is gone. */
static bool is_temporary(const seed_t *seed)
{
    return seed->kind == RMC_SEED_HOST_ONCE || (seed->kind == RMC_SEED_NODE && !is_local(seed));
}

static void on_timer(rmc_timer_t *timer)
{
    seed_t *seed = RMC_OWNER(timer, seed_t, timer);
    rmc_context_t *ctx = seed->membership->ctx;

    if (rmc_now_ns(ctx) >= seed->patience_end_ns) {
        set_awaited(seed, false);
        if (is_temporary(seed)) {
            destroy(seed);
            return;
        }
    }
    /* A host may run more nodes than are linked: see rmc_discovery_on_search. */
    if (seed->linked > 0 && seed->kind != RMC_SEED_HOST)
        return;
    rmc_adapter_search(seed->adapter, seed->kind == RMC_SEED_GROUP ? NULL : &seed->address);
    uint64_t most_ns = seed->awaited      ? RMC_SEED_RETRY_AWAITED_NS
                       : seed->linked > 0 ? RMC_SEED_RETRY_LINKED_NS
                                          : RMC_SEED_RETRY_SLOW_NS;
    rmc_arm_in(ctx, timer, rmc_backoff_ns(RMC_SEED_RETRY_FIRST_NS, seed->tries++, most_ns));
}

static void hurry(seed_t *seed)
{
    if (seed == NULL)
        return;
    seed->tries = 0;
    rmc_arm_in(seed->membership->ctx, &seed->timer, 0);
}

static void await(seed_t *seed, uint64_t patience_ns)
{
    const rmc_membership_t *membership = seed->membership;

    seed->patience_end_ns = rmc_now_ns(membership->ctx) +
                            rmc_min(patience_ns, rmc_links_dead_after_ns(membership->links));
    set_awaited(seed, patience_ns > 0);
    hurry(seed);
}

int rmc_seeds_add(rmc_adapter_t *adapter, rmc_seed_kind_t kind, const rmc_address_t *address,
                  uint64_t patience_ns)
{
    rmc_membership_t *membership = rmc_membership_at(adapter);
    seed_t *seed = find(adapter, kind, address);

    hurry(seed);
    if (seed != NULL || rmc_context_is_leaving(membership->ctx) ||
        (kind == RMC_SEED_GROUP && membership->tree != NULL))
        return 0;

    seed = malloc(sizeof *seed);
    uint64_t key = key_of(adapter, kind, address);
    if (seed == NULL || rmc_map_put(&membership->discovery.seeds, key, seed) != 0) {
        free(seed);
        return RMC_ENOMEM;
    }
    *seed = (seed_t){
        .membership = membership,
        .adapter = adapter,
        .kind = kind,
        .key = key,
        .timer.fire = on_timer,
    };
    if (kind != RMC_SEED_GROUP)
        seed->address = *address;
    await(seed, patience_ns);
    return 0;
}

void rmc_seeds_fini(rmc_membership_t *membership)
{
    rmc_map_fini(&membership->discovery.seeds, release);
}

void rmc_seeds_hurry(rmc_membership_t *membership)
{
    const rmc_map_t *seeds = &membership->discovery.seeds;

    for (uint32_t i = 0; i < seeds->capacity; i++)
        hurry(seeds->entries[i].value);
}

void rmc_seeds_remove_hosts(rmc_membership_t *membership)
{
    const rmc_adapter_t *network = rmc_membership_network(membership);
    const rmc_transport_t *transport = rmc_adapter_transport(network);

    destroy(find(network, RMC_SEED_GROUP, NULL));
    for (size_t i = 0; i < transport->host_count; i++)
        destroy(find(network, RMC_SEED_HOST, &transport->hosts[i]));
}

bool rmc_seeds_were_linked(const rmc_peer_t *peer)
{
    const seed_t *node = find_for(peer, RMC_SEED_NODE);
    return node != NULL && node->was_linked;
}

void rmc_seeds_on_link_up(const rmc_peer_t *peer)
{
    seed_t *node = find_for(peer, RMC_SEED_NODE);
    seed_t *host = find_for(peer, RMC_SEED_HOST);

    destroy(find_for(peer, RMC_SEED_HOST_ONCE));
    if (node != NULL && is_temporary(node)) {
        destroy(node);
    } else if (node != NULL) {
        node->linked++;
        node->was_linked = true;
        set_awaited(node, false);
    }
    if (host != NULL) {
        host->linked++;
        host->tries = TRIES_SLOW;
        set_awaited(host, false);
    }
    /* Lets the peer find out soon whether this node's multicast reaches it. */
    hurry(find_for(peer, RMC_SEED_GROUP));
}

void rmc_seeds_on_link_down(const rmc_peer_t *peer)
{
    for (rmc_seed_kind_t kind = RMC_SEED_NODE; kind <= RMC_SEED_HOST; kind++) {
        seed_t *seed = find_for(peer, kind);
        if (seed == NULL || seed->linked == 0)
            continue;
        seed->linked--;
        seed->tries = TRIES_SLOW;
        rmc_arm_in(peer->membership->ctx, &seed->timer, RMC_SEED_RETRY_AWAITED_NS);
        /* The peer went before it had said who else is on its host. */
        if (kind == RMC_SEED_HOST && seed->linked == 0 && !peer->set_up &&
            peer->membership->discovery.under_way)
            await(seed, RMC_INTRODUCTION_PATIENCE_NS);
    }
}

bool rmc_seeds_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    seed_t *host = find(adapter, RMC_SEED_HOST, address);
    seed_t *once = find(adapter, RMC_SEED_HOST_ONCE, address);
    bool was_asked_once = once != NULL && once->address.port == address->port;

    destroy(find(adapter, RMC_SEED_NODE, address));
    if (was_asked_once)
        destroy(once);
    if (host != NULL && host->address.port == address->port) {
        host->tries = TRIES_SLOW;
        host->vacant_until_ns = rmc_now_ns(host->membership->ctx) + RMC_SEED_REFUSAL_MEMORY_NS;
        set_awaited(host, false);
    }
    return was_asked_once;
}

size_t rmc_seeds_silent_hosts(const rmc_adapter_t *network)
{
    const rmc_transport_t *transport = rmc_adapter_transport(network);
    size_t silent = 0;

    for (size_t i = 0; i < transport->host_count; i++) {
        const seed_t *host = find(network, RMC_SEED_HOST, &transport->hosts[i]);
        silent += host != NULL && !rmc_address_same_host(&host->address, &transport->address) &&
                  host->linked == 0 && rmc_now_ns(host->membership->ctx) >= host->vacant_until_ns;
    }
    return silent;
}
