/* Seeds: the places that a node sends hellos to, until a node there has linked. */
#include "core/membership/internal.h"

#include <stdlib.h>

/* After this many tries, the backoff has reached its slowest. */
#define TRIES_SLOW 100U

typedef struct seed {
    rmc_membership_t *membership;
    rmc_adapter_t *adapter;
    rmc_seed_kind_t kind;
    rmc_address_t address; /* of a node */
    uint32_t index;        /* of a host */
    uint64_t key;
    rmc_timer_t timer;
    unsigned tries;
    bool awaited; /* no view is founded without it */
    bool pending; /* it is awaited, and its name is being looked up */
    uint64_t patience_ns;
    uint64_t left_ns; /* of that. Time in which this node does not run takes none of it */
    uint32_t linked;  /* peers that it stands for; at most one for a host */
    bool was_linked;
    uint8_t refusals;         /* a bit for each of a host's addresses */
    uint64_t vacant_until_ns; /* all of them have refused: no node runs there */
} seed_t;

static bool is_host(rmc_seed_kind_t kind)
{
    return kind == RMC_SEED_HOST || kind == RMC_SEED_HOST_ONCE;
}

static uint64_t key_of(const rmc_adapter_t *adapter, rmc_seed_kind_t kind,
                       const rmc_address_t *address)
{
    return rmc_adapter_key(adapter, kind == RMC_SEED_GROUP ? &(rmc_address_t){0} : address) + kind;
}

static uint64_t key_of_host(rmc_seed_kind_t kind, uint32_t index)
{
    return (uint64_t)index << 2 | kind;
}

static seed_t *find(const rmc_adapter_t *adapter, rmc_seed_kind_t kind,
                    const rmc_address_t *address)
{
    return rmc_map_get(&rmc_membership_at(adapter)->search.seeds, key_of(adapter, kind, address));
}

static seed_t *find_for(const rmc_peer_t *peer, rmc_seed_kind_t kind)
{
    return find(rmc_link_adapter(peer->link), kind, rmc_link_route_address(peer->link));
}

/* A node's hosts are all of one kind. */
static seed_t *find_host(const rmc_membership_t *membership, uint32_t index)
{
    return rmc_map_get(
        &membership->search.seeds,
        key_of_host(membership->search.stepwise ? RMC_SEED_HOST_ONCE : RMC_SEED_HOST, index));
}

static bool is_local(const seed_t *seed)
{
    return rmc_adapter_role(seed->adapter) == RMC_ADAPTER_LOCAL;
}

static void set_pending(seed_t *seed, bool pending)
{
    rmc_membership_t *membership = seed->membership;

    membership->search.awaited_names += (uint32_t)pending - (uint32_t)seed->pending;
    /* The search has its whole time from when the name is known. */
    if (seed->pending && !pending && membership->view.number == 0) {
        membership->search.began_ns = membership->search.step_ns = rmc_now_ns(membership->ctx);
        membership->recheck = true;
    }
    seed->pending = pending;
}

static void set_awaited(seed_t *seed, bool awaited)
{
    rmc_membership_t *membership = seed->membership;
    uint32_t change = (uint32_t)awaited - (uint32_t)seed->awaited;

    membership->search.awaited_seeds += change;
    membership->search.awaited_neighbours += is_local(seed) ? change : 0;
    membership->recheck |= change != 0;
    seed->awaited = awaited;
    set_pending(seed, seed->pending && awaited);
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

/* Returns whether the seed is still there. */
static bool check_link_to_host(seed_t *seed)
{
    seed->linked = rmc_hosts_is_linked(seed->membership, seed->index);
    if (seed->linked == 0)
        return true;
    seed->tries = TRIES_SLOW;
    set_awaited(seed, false);
    if (seed->kind == RMC_SEED_HOST)
        return true;
    destroy(seed);
    return false;
}

/* Returns whether the host is to be asked again later. If not, rmc_seeds_resume_host goes on. */
static bool ask_host(seed_t *seed)
{
    rmc_membership_t *membership = seed->membership;
    rmc_host_t host = rmc_hosts_find(membership, seed->index, seed->linked == 0);

    set_pending(seed, host.pending && seed->awaited);
    if (host.pending)
        return false;
    if (host.is_own)
        membership->search.host_index =
            (uint32_t)rmc_min(membership->search.host_index, seed->index);
    if (host.count == 0) {
        seed->left_ns = 0;
        seed->tries = TRIES_SLOW;
        set_awaited(seed, false);
    }
    rmc_hosts_ask(membership, seed->index, &host);
    return host.count > 0 || !host.is_own;
}

static void on_timer(rmc_timer_t *timer)
{
    seed_t *seed = RMC_OWNER(timer, seed_t, timer);
    rmc_context_t *ctx = seed->membership->ctx;

    if (rmc_now_ns(ctx) < seed->membership->resting_until_ns) {
        rmc_arm_at(ctx, timer, seed->membership->resting_until_ns);
        return;
    }
    /* A node that has not been running has not been searching. */
    if (seed->awaited && seed->membership->search.began_ns != 0 &&
        !rmc_is_within(seed->membership, timer->due_ns, RMC_SPAN_SILENT))
        seed->membership->search.began_ns = rmc_now_ns(ctx);
    if (is_host(seed->kind) && !check_link_to_host(seed))
        return;
    if (seed->left_ns == 0) {
        set_awaited(seed, false);
        if (is_temporary(seed)) {
            destroy(seed);
            return;
        }
    }
    if (seed->linked > 0 && seed->kind != RMC_SEED_HOST)
        return;
    if (is_worth_asking(seed) && !is_host(seed->kind))
        rmc_adapter_search(seed->adapter, seed->kind == RMC_SEED_GROUP ? NULL : &seed->address, 0);
    else if (is_worth_asking(seed) && !ask_host(seed))
        return;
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

static int add(const seed_t *model)
{
    rmc_membership_t *membership = model->membership;
    seed_t *seed = rmc_map_get(&membership->search.seeds, model->key);

    hurry(seed);
    if (seed != NULL || rmc_context_is_leaving(membership->ctx))
        return 0;

    seed = malloc(sizeof *seed);
    if (seed == NULL || rmc_map_put(&membership->search.seeds, model->key, seed) != 0) {
        free(seed);
        return RMC_ENOMEM;
    }
    *seed = *model;
    seed->timer.fire = on_timer;
    await(seed);
    return 0;
}

int rmc_seeds_add(rmc_adapter_t *adapter, rmc_seed_kind_t kind, const rmc_address_t *address,
                  uint64_t patience_ns)
{
    assert(!is_host(kind));
    return add(&(seed_t){.membership = rmc_membership_at(adapter),
                         .adapter = adapter,
                         .kind = kind,
                         .address = kind == RMC_SEED_NODE ? *address : (rmc_address_t){.port = 0},
                         .key = key_of(adapter, kind, address),
                         .patience_ns = patience_ns});
}

int rmc_seeds_add_host(rmc_membership_t *membership, uint32_t index)
{
    rmc_seed_kind_t kind = membership->search.stepwise ? RMC_SEED_HOST_ONCE : RMC_SEED_HOST;

    return add(&(seed_t){.membership = membership,
                         .adapter = rmc_membership_network(membership),
                         .kind = kind,
                         .index = index,
                         .key = key_of_host(kind, index),
                         .patience_ns = membership->search.patience_ns});
}

bool rmc_seeds_resume_host(rmc_membership_t *membership, uint32_t index)
{
    seed_t *seed = find_host(membership, index);

    if (seed != NULL)
        seed->refusals = 0;
    hurry(seed);
    return seed != NULL;
}

void rmc_seeds_on_found(rmc_membership_t *membership, uint32_t index, uint64_t id)
{
    seed_t *seed = find_host(membership, index);

    rmc_hosts_note_answer(membership, index, id);
    if (seed != NULL)
        check_link_to_host(seed);
}

void rmc_seeds_fini(rmc_membership_t *membership)
{
    rmc_map_fini(&membership->search.seeds, release);
}

void rmc_seeds_hurry(rmc_membership_t *membership)
{
    const rmc_map_t *seeds = &membership->search.seeds;

    for (uint32_t i = 0; i < seeds->capacity; i++)
        hurry(seeds->entries[i].value);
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

static void match_hosts(const rmc_peer_t *peer)
{
    const rmc_link_peer_t *said = rmc_link_peer(peer->link);

    for (unsigned i = 0; i <= said->alternates.count && !rmc_link_is_local(peer->link); i++) {
        rmc_address_t address = rmc_address_at(&said->network_address, &said->alternates, i);
        uint32_t index = rmc_hosts_index_at(peer->membership, &address);
        if (index != RMC_HOST_INDEX_NONE)
            rmc_seeds_on_found(peer->membership, index, rmc_link_id(peer->link));
    }
}

bool rmc_seeds_on_link_up(const rmc_peer_t *peer)
{
    seed_t *node = find_for(peer, RMC_SEED_NODE);
    bool was_linked = node != NULL && node->was_linked;

    if (node != NULL && is_temporary(node)) {
        destroy(node);
    } else if (node != NULL) {
        node->linked++;
        node->was_linked = true;
        set_awaited(node, false);
    }
    match_hosts(peer);
    /* Lets the peer find out soon whether this node's multicast reaches it. */
    if (!rmc_membership_is_large(peer->membership))
        hurry(find_for(peer, RMC_SEED_GROUP));
    return was_linked;
}

static void on_unlinked(seed_t *seed)
{
    if (seed == NULL || seed->linked == 0)
        return;
    seed->linked--;
    seed->tries = TRIES_SLOW;
    rmc_arm_in(seed->membership->ctx, &seed->timer, RMC_SEED_RETRY_AWAITED_NS);
    /* The host may have other nodes. */
    if (is_host(seed->kind) && seed->membership->view.number == 0)
        await(seed);
}

void rmc_seeds_on_link_down(const rmc_peer_t *peer)
{
    const rmc_membership_t *membership = peer->membership;
    const rmc_map_t *seeds = &membership->search.seeds;

    on_unlinked(find_for(peer, RMC_SEED_NODE));
    for (uint32_t i = 0; i < seeds->capacity && !rmc_link_is_local(peer->link); i++) {
        seed_t *seed = seeds->entries[i].value;
        if (seed != NULL && is_host(seed->kind) &&
            rmc_hosts_answerer(membership, seed->index) == rmc_link_id(peer->link))
            on_unlinked(seed);
    }
}

/* A name may stand for several machines, so each of its addresses must refuse. */
static void on_host_refused(seed_t *seed, const rmc_address_t *address)
{
    rmc_host_t host = rmc_hosts_find(seed->membership, seed->index, false);

    for (unsigned i = 0; i < host.count; i++) {
        if (rmc_address_same_host(&host.addresses[i], address) &&
            host.addresses[i].port == address->port)
            seed->refusals |= (uint8_t)(1U << i);
    }
    if (host.count == 0 || seed->refusals != (1U << host.count) - 1)
        return;
    seed->refusals = 0;
    seed->tries = TRIES_SLOW;
    seed->vacant_until_ns = rmc_now_ns(seed->membership->ctx) + RMC_SEED_REFUSAL_MEMORY_NS;
    set_awaited(seed, false);
    if (is_temporary(seed))
        destroy(seed);
}

void rmc_seeds_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    rmc_membership_t *membership = rmc_membership_at(adapter);
    seed_t *host = adapter == rmc_membership_network(membership)
                       ? find_host(membership, rmc_hosts_index_at(membership, address))
                       : NULL;

    destroy(find(adapter, RMC_SEED_NODE, address));
    if (host != NULL)
        on_host_refused(host, address);
}

bool rmc_seeds_is_vacant(const rmc_membership_t *membership, uint32_t index)
{
    const seed_t *seed = find_host(membership, index);
    return seed != NULL && rmc_now_ns(membership->ctx) < seed->vacant_until_ns;
}
