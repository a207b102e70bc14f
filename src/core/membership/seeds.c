/* Seeds: the places that a node sends hellos to, until a node there has linked. */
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
    bool awaited; /* no view is founded without it */
    uint64_t patience_ns;
    uint64_t left_ns; /* of that. Time in which this node does not run takes none of it */
    uint32_t linked;  /* peers that it stands for */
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
    return rmc_map_get(&rmc_membership_at(adapter)->search.seeds, key_of(adapter, kind, address));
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

    membership->search.awaited_seeds += change;
    membership->search.awaited_neighbours += is_local(seed) ? change : 0;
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
    rmc_map_remove(&seed->membership->search.seeds, seed->key, seed);
    release(seed);
}

/* A node on another host is asked only for a while. A local one is there until it is gone. */
static bool is_temporary(const seed_t *seed)
{
    return seed->kind == RMC_SEED_HOST_ONCE || (seed->kind == RMC_SEED_NODE && !is_local(seed));
}

/* Hellos to the job's group also tell linked peers that this node's multicast reaches them. In a
 * large job they would cost every node a packet, so few nodes send them. */
static bool is_worth_asking(const seed_t *seed)
{
    const rmc_membership_t *membership = seed->membership;
    bool is_root = membership->root.state != RMC_ROOT_NONE;
    bool is_searching = membership->view.number == 0 && membership->overlay.parent == NULL;

    if (seed->kind != RMC_SEED_GROUP)
        return seed->linked == 0 || is_root || is_searching;
    return is_root || membership->was_small || !rmc_membership_is_large(membership) ||
           (is_searching &&
            (!membership->search.stepwise || membership->search.asked > RMC_FIRST_HOSTS));
}

static void on_timer(rmc_timer_t *timer)
{
    seed_t *seed = RMC_OWNER(timer, seed_t, timer);
    rmc_context_t *ctx = seed->membership->ctx;

    if (rmc_now_ns(ctx) < seed->membership->resting_until_ns) {
        rmc_arm_at(ctx, timer, seed->membership->resting_until_ns);
        return;
    }
    if (seed->left_ns == 0) {
        set_awaited(seed, false);
        if (is_temporary(seed)) {
            destroy(seed);
            return;
        }
    }
    if (seed->linked > 0 && seed->kind != RMC_SEED_HOST)
        return;
    if (is_worth_asking(seed))
        rmc_adapter_search(seed->adapter, seed->kind == RMC_SEED_GROUP ? NULL : &seed->address);
    uint64_t most_ns = seed->awaited      ? RMC_SEED_RETRY_AWAITED_NS
                       : seed->linked > 0 ? RMC_SEED_RETRY_LINKED_NS
                                          : RMC_SEED_RETRY_SLOW_NS;
    uint64_t wait_ns = rmc_backoff_ns(RMC_SEED_RETRY_FIRST_NS, seed->tries++, most_ns);
    if (seed->awaited)
        wait_ns = rmc_min(wait_ns, seed->left_ns);
    seed->left_ns = rmc_excess(seed->left_ns, wait_ns);
    rmc_arm_in(ctx, timer, wait_ns);
}

static void hurry(seed_t *seed)
{
    if (seed == NULL)
        return;
    seed->tries = 0;
    rmc_arm_in(seed->membership->ctx, &seed->timer, 0);
}

static void await(seed_t *seed)
{
    seed->left_ns = rmc_min(seed->patience_ns, seed->membership->period_ns);
    set_awaited(seed, seed->patience_ns > 0);
    hurry(seed);
}

int rmc_seeds_add(rmc_adapter_t *adapter, rmc_seed_kind_t kind, const rmc_address_t *address,
                  uint64_t patience_ns)
{
    rmc_membership_t *membership = rmc_membership_at(adapter);
    seed_t *seed = find(adapter, kind, address);

    hurry(seed);
    if (seed != NULL || rmc_context_is_leaving(membership->ctx))
        return 0;

    seed = malloc(sizeof *seed);
    uint64_t key = key_of(adapter, kind, address);
    if (seed == NULL || rmc_map_put(&membership->search.seeds, key, seed) != 0) {
        free(seed);
        return RMC_ENOMEM;
    }
    *seed = (seed_t){
        .membership = membership,
        .adapter = adapter,
        .kind = kind,
        .key = key,
        .patience_ns = patience_ns,
        .timer.fire = on_timer,
    };
    if (kind != RMC_SEED_GROUP)
        seed->address = *address;
    await(seed);
    return 0;
}

void rmc_seeds_fini(rmc_membership_t *membership)
{
    rmc_map_fini(&membership->search.seeds, release);
}

void rmc_seeds_restart(rmc_membership_t *membership)
{
    const rmc_map_t *seeds = &membership->search.seeds;

    for (uint32_t i = 0; i < seeds->capacity; i++) {
        seed_t *seed = seeds->entries[i].value;
        if (seed != NULL && seed->linked == 0)
            await(seed);
    }
}

bool rmc_seeds_has_unmet_neighbour(const rmc_membership_t *membership)
{
    const rmc_map_t *seeds = &membership->search.seeds;

    for (uint32_t i = 0; i < seeds->capacity; i++) {
        const seed_t *seed = seeds->entries[i].value;
        if (seed != NULL && is_local(seed) && seed->linked == 0)
            return true;
    }
    return false;
}

bool rmc_seeds_on_link_up(const rmc_peer_t *peer)
{
    seed_t *node = find_for(peer, RMC_SEED_NODE);
    seed_t *host = find_for(peer, RMC_SEED_HOST);
    bool was_linked = node != NULL && node->was_linked;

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
    if (!rmc_membership_is_large(peer->membership))
        hurry(find_for(peer, RMC_SEED_GROUP));
    return was_linked;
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
        /* The host may have other nodes. */
        if (kind == RMC_SEED_HOST && seed->linked == 0 && peer->membership->view.number == 0)
            await(seed);
    }
}

void rmc_seeds_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    seed_t *host = find(adapter, RMC_SEED_HOST, address);
    seed_t *once = find(adapter, RMC_SEED_HOST_ONCE, address);

    destroy(find(adapter, RMC_SEED_NODE, address));
    if (once != NULL && once->address.port == address->port)
        destroy(once);
    if (host != NULL && host->address.port == address->port) {
        host->tries = TRIES_SLOW;
        host->vacant_until_ns = rmc_now_ns(host->membership->ctx) + RMC_SEED_REFUSAL_MEMORY_NS;
        set_awaited(host, false);
    }
}

bool rmc_seeds_is_vacant(const rmc_adapter_t *network, const rmc_address_t *host)
{
    const seed_t *seed = find(network, RMC_SEED_HOST, host);
    return seed != NULL && rmc_now_ns(seed->membership->ctx) < seed->vacant_until_ns;
}
