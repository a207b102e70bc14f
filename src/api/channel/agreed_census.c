#include "api/channel/agreed_census.h"

#include "engine/peers/discovery.h"
#include "engine/sending/outbound.h"
#include "engine/tree/roster.h"
#include "runtime/node.h"

#include <stdlib.h>

typedef struct census {
    rmc_agreed_census_t result;
    uint32_t ranks; /* that are reachable, this node's included */
} census_t;

static void count_in(census_t *census, uint64_t token, uint32_t rank, bool reachable)
{
    census->result.fingerprint += rmc_random(&token);
    census->ranks += reachable && rank != RMC_RANK_NONE;
}

static void count_peers(const rmc_agreed_t *agreed, const rmc_channel_t *broadcast,
                        const rmc_engine_t *engine, census_t *census)
{
    uint64_t key = rmc_hash_text(broadcast->name);

    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (peer->state != RMC_PEER_LINKED || rmc_peer_is_self(peer) || peer->observer ||
            peer->rostered)
            continue;
        count_in(census, peer->token, peer->name.rank, !peer->unreachable);
        census->result.incomplete |= !peer->greeted || peer->broken;
        census->result.hello_missing |= rmc_map_get(&peer->interests_by_name, key) != NULL &&
                                        !rmc_agreed_reaches(agreed, peer->id);
    }
}

static void count_roster(const rmc_engine_t *engine, census_t *census)
{
    RMC_LIST_EACH (rmc_entry_t, entry, &engine->tree->entries, in_tree) {
        rmc_name_t name = rmc_card_name(&entry->card, engine);
        const rmc_peer_t *peer = rmc_peer_find(engine, &name);
        if (!entry->card.observer)
            count_in(census, entry->serial + 1, name.rank, peer == NULL || !peer->unreachable);
    }
}

/* In a large job few hosts are asked, so only those with a member count. */
static size_t count_hosts_of_roster(const rmc_engine_t *engine, size_t listed, census_t *census)
{
    bool *seen = calloc(listed + 1, sizeof *seen);
    size_t count = 0;

    census->result.incomplete |= seen == NULL;
    if (seen == NULL)
        return listed;
    seen[rmc_min(rmc_own_card(engine->tree).berth, listed)] = true;
    RMC_LIST_EACH (rmc_entry_t, entry, &engine->tree->entries, in_tree)
        seen[rmc_min(entry->card.berth, listed)] = true;
    for (size_t i = 0; i < listed; i++)
        count += seen[i];
    free(seen);
    return count;
}

static bool lacks_most_hosts(const rmc_engine_t *engine, census_t *census)
{
    size_t listed = engine->port_count > 1 ? engine->ports[1].transport->host_count : 0;

    if (listed == 0)
        return false;
    return 2 * (engine->tree != NULL ? count_hosts_of_roster(engine, listed, census)
                                     : listed - rmc_discovery_silent_hosts(&engine->ports[1])) <=
           listed;
}

rmc_agreed_census_t rmc_agreed_take_census(const rmc_agreed_t *agreed,
                                           const rmc_channel_t *broadcast)
{
    rmc_node_t *node = broadcast->node;
    const rmc_engine_t *engine = &node->engine;
    uint32_t size = rmc_node_config(node)->size;
    census_t census = {0};

    rmc_node_lock_passive(node);
    count_in(&census, ~(uint64_t)rmc_name_generation(&engine->name), engine->name.rank, true);
    count_peers(agreed, broadcast, engine, &census);
    if (engine->tree != NULL)
        count_roster(engine, &census);
    census.result.in_minority =
        size > 0 ? 2 * census.ranks <= size : lacks_most_hosts(engine, &census);
    census.result.others = broadcast->outbound->receivers;
    rmc_node_unlock_passive(node);
    return census.result;
}
