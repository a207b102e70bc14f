/* The roll call, by which a node that seeks to join makes sure that the channel is not running.
 *
 * It asks the engine, under one hold of its lock. The program's events will not do: a departure is
 * told only after the peer's last message, and an arrival before its subscriptions are known. */
#include "agreed/inside.h"
#include "engine/peers/discovery.h"
#include "engine/sending/outbound.h"
#include "engine/tree/roster.h"

#include <stdlib.h>

typedef struct census {
    uint64_t company; /* changes with each link or member that comes or goes */
    uint32_t ranks;   /* in touch, this node's included */
    uint32_t others;
    bool outnumbered;
    bool unsure;  /* a peer has yet to say what it has open */
    bool unheard; /* one has the channel open, and has yet to say whether it is a member */
} census_t;

static void count_in(census_t *census, uint64_t token, uint32_t rank, bool reachable)
{
    census->company += rmc_random(&token);
    census->ranks += reachable && rank != RMC_RANK_NONE;
}

static void count_peers(const rmc_agreed_t *agreed, const rmc_engine_t *engine, census_t *census)
{
    uint64_t key = rmc_hash_text(agreed->everyone->name);

    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (peer->state != RMC_PEER_LINKED || rmc_peer_is_self(peer) || peer->observer ||
            peer->rostered)
            continue;
        count_in(census, peer->token, peer->name.rank, !peer->unreachable);
        census->unsure |= !peer->greeted || peer->broken;
        census->unheard |= rmc_map_get(&peer->interests_by_name, key) != NULL &&
                           !rmc_replica_hears(&agreed->replica, peer->id);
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

    census->unsure |= seen == NULL;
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

static census_t take_census(const rmc_agreed_t *agreed)
{
    rmc_node_t *node = agreed->node;
    const rmc_engine_t *engine = &node->engine;
    uint32_t size = rmc_node_config(node)->size;
    census_t census = {0};

    rmc_node_lock_passive(node);
    count_in(&census, ~(uint64_t)rmc_name_generation(&engine->name), engine->name.rank, true);
    count_peers(agreed, engine, &census);
    if (engine->tree != NULL)
        count_roster(engine, &census);
    census.outnumbered = size > 0 ? 2 * census.ranks <= size : lacks_most_hosts(engine, &census);
    census.others = agreed->everyone->outbound->receivers;
    rmc_node_unlock_passive(node);
    return census;
}

/* A new channel becomes ready once every peer has answered, so one is opened for no other purpose.
 * The answers lapse if the company changes, and well before a peer could have given this node up.
 */
void rmc_roll_call(rmc_agreed_t *agreed)
{
    rmc_replica_t *replica = &agreed->replica;
    uint64_t now_ns = rmc_node_now_ns(agreed->node);
    census_t census = take_census(agreed);
    bool possible = agreed->everyone->unready == 0 && !census.outnumbered;

    if (!possible || census.company != agreed->probed_company ||
        now_ns - agreed->probed_ns > rmc_node_config(agreed->node)->dead_after_ns / 2)
        rmc_carriers_close_probe(agreed);
    if (possible && agreed->probe == NULL) {
        agreed->probed_company = census.company;
        agreed->probed_ns = now_ns;
        rmc_carriers_open_probe(agreed);
    }
    bool answered = agreed->probe != NULL && agreed->probe->unready == 0;
    agreed->must_retry |= answered && census.unsure; /* no event marks the end of that */
    replica->may_found = answered && !census.unsure && !census.unheard;
    replica->outnumbered = census.outnumbered;
    replica->others = census.others;
}
