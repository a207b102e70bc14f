#include "engine/tree/roster.h"

#include "engine/peers/handshake.h"
#include "engine/peers/liveness.h"
#include "engine/peers/tombstone.h"
#include "engine/sending/interest.h"
#include "engine/tree/audience.h"
#include "engine/tree/canopy.h"
#include "engine/tree/dial.h"
#include "engine/tree/overlay.h"
#include "engine/tree/relay.h"

#include <stdlib.h>

rmc_card_t rmc_own_card(const rmc_tree_t *tree)
{
    const rmc_engine_t *engine = tree->engine;
    return (rmc_card_t){engine->name.incarnation,
                        engine->name.rank,
                        tree->berth,
                        rmc_engine_place(engine),
                        engine->ports[1].transport->address,
                        engine->observer};
}

rmc_entry_t *rmc_roster_find(const rmc_tree_t *tree, const rmc_name_t *pattern)
{
    if (tree == NULL)
        return NULL;
    if (rmc_name_id(pattern) == 0)
        return rmc_map_get(&tree->entries_by_rank, pattern->rank);

    rmc_entry_t *entry = rmc_map_get(&tree->entries_by_id, rmc_name_id(pattern));
    bool current =
        entry != NULL && !rmc_serial_after(rmc_incarnation_generation(&entry->card.incarnation),
                                           rmc_name_generation(pattern));
    return current ? entry : NULL;
}

rmc_entry_t *rmc_roster_get(const rmc_tree_t *tree, const rmc_incarnation_t *incarnation)
{
    rmc_entry_t *entry = rmc_map_get(&tree->entries_by_id, rmc_incarnation_id(incarnation));
    bool same = entry != NULL && rmc_incarnation_generation(&entry->card.incarnation) ==
                                     rmc_incarnation_generation(incarnation);
    return same ? entry : NULL;
}

static void give_up_rank(rmc_tree_t *tree, const rmc_entry_t *entry)
{
    uint32_t rank = entry->card.rank;

    if (rank == RMC_RANK_NONE)
        return;
    if (entry->rival) {
        tree->rivals--;
        rmc_liveness_start(tree->engine); /* for rmc_lines_catch_up */
        return;
    }
    RMC_LIST_EACH (rmc_entry_t, heir, &tree->entries, in_tree) {
        if (tree->rivals == 0)
            break;
        if (heir->card.rank == rank) {
            tree->rivals--;
            rmc_map_put(&tree->entries_by_rank, rank, heir);
            rmc_dial_on_member(tree, heir);
            rmc_line_promote(tree, heir);
            return;
        }
    }
    rmc_map_remove(&tree->entries_by_rank, rank, entry);
}

static void depart(rmc_tree_t *tree, rmc_entry_t *entry, rmc_departure_t how)
{
    rmc_engine_t *engine = tree->engine;
    rmc_name_t name = rmc_card_name(&entry->card, engine);
    rmc_peer_t *peer = rmc_map_get(&engine->peers_by_id, rmc_name_id(&name));

    rmc_entry_hold(entry);
    entry->gone = engine->recheck = true;
    entry->departure = (uint8_t)how;
    rmc_map_remove(&tree->entries_by_id, rmc_name_id(&name), entry);
    rmc_list_remove(&entry->in_tree);
    rmc_list_append(&tree->departed, &entry->in_tree);
    tree->id_sum -= entry->card.observer ? 0 : rmc_name_summand(&name);
    give_up_rank(tree, entry);
    rmc_overlay_on_roster(tree, entry);

    /* One that leaves has its own last words on the way. */
    if (peer != NULL && peer->entry == entry &&
        (how != RMC_DEPARTURE_LEFT || peer->state != RMC_PEER_LINKED))
        rmc_peer_condemn(peer, how);
    rmc_audience_forget(tree, entry);
    rmc_canopies_on_gone(entry);
    rmc_relays_on_gone(tree, entry);
    rmc_interest_on_dropped(engine, &name);
    rmc_dial_on_gone(tree, entry);
    rmc_entry_release(tree, entry);
}

void rmc_roster_bury(rmc_tree_t *tree, rmc_entry_t *entry, rmc_departure_t how, rmc_peer_t *source)
{
    rmc_name_t name = rmc_card_name(&entry->card, tree->engine);

    if (entry->gone)
        return;
    rmc_overlay_flood(
        tree, source,
        &(rmc_notice_t){.kind = RMC_NOTICE_GONE, .flags = (uint8_t)how, .card = entry->card});
    rmc_tombstone_lay(tree->engine, &name, rmc_name_generation(&tree->engine->name), how);
    depart(tree, entry, how);
}

void rmc_roster_clear(rmc_tree_t *tree)
{
    rmc_entry_t *entry;

    tree->successor = NULL;
    while ((entry = RMC_LIST_FIRST(&tree->entries, rmc_entry_t, in_tree)) != NULL)
        depart(tree, entry, RMC_DEPARTURE_RESET);
}

bool rmc_roster_is_outnumbered(const rmc_tree_t *tree, uint64_t place)
{
    if (tree->engine->observer || tree->entries_by_id.count + 1 < tree->engine->silent_tombstones)
        return true;
    /* No partition runs between neighbours. */
    if (rmc_place_is_here(place, tree->engine))
        return false;
    /* A host that is cut off has not had time to give up more than a few. */
    RMC_LIST_EACH (rmc_peer_t, peer, &tree->engine->peers, in_engine) {
        if (peer->state == RMC_PEER_LINKED && !peer->unreachable && !rmc_peer_is_self(peer) &&
            (!peer->port->transport->local || peer == tree->parent))
            return false;
    }
    return tree->engine->silent_tombstones > 0;
}

static int add(rmc_tree_t *tree, const rmc_card_t *card, rmc_entry_t **out)
{
    rmc_entry_t *entry = malloc(sizeof *entry);
    rmc_queued_event_t *arrival = rmc_queued_event_create(
        &(rmc_event_t){.kind = RMC_EVENT_JOINED, .peer = rmc_card_name(card, tree->engine)});
    bool ranked = card->rank != RMC_RANK_NONE;
    bool rival = ranked && rmc_map_get(&tree->entries_by_rank, card->rank) != NULL;

    if (entry == NULL || arrival == NULL ||
        rmc_map_put(&tree->entries_by_id, rmc_card_id(card), entry) != 0 ||
        (ranked && !rival && rmc_map_put(&tree->entries_by_rank, card->rank, entry) != 0)) {
        if (entry != NULL)
            rmc_map_remove(&tree->entries_by_id, rmc_card_id(card), entry);
        free(entry);
        rmc_queued_event_destroy(arrival);
        return RMC_ENOMEM;
    }
    *entry =
        (rmc_entry_t){.card = *card, .serial = tree->met++, .rival = rival, .arrival = arrival};
    tree->rivals += rival;
    tree->id_sum +=
        card->observer ? 0 : rmc_name_summand(&(rmc_name_t){.incarnation = card->incarnation});
    rmc_list_append(&tree->entries, &entry->in_tree);
    *out = entry;
    return 0;
}

int rmc_roster_learn(rmc_tree_t *tree, const rmc_card_t *card, rmc_peer_t *source,
                     rmc_entry_t **out)
{
    rmc_engine_t *engine = tree->engine;
    rmc_name_t name = rmc_card_name(card, engine);
    rmc_entry_t *known = rmc_map_get(&tree->entries_by_id, rmc_name_id(&name));
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(engine, &name);
    uint32_t generation = rmc_name_generation(&name);

    *out = rmc_roster_get(tree, &card->incarnation);
    if (*out != NULL || rmc_name_id(&name) == engine->id || rmc_name_id(&name) == 0 ||
        (known != NULL &&
         rmc_serial_after(rmc_incarnation_generation(&known->card.incarnation), generation)) ||
        (tombstone != NULL && !rmc_serial_after(generation, rmc_name_generation(&tombstone->name))))
        return 0;
    if (known == NULL && tree->entries_by_id.count >= engine->max_peers) {
        rmc_handshake_report_full(engine, &name);
        return 0;
    }

    bool returned = known != NULL || tombstone != NULL || tree->renewed;
    if (known != NULL)
        rmc_roster_bury(tree, known, RMC_DEPARTURE_RESET, source);
    int rc = add(tree, card, out);
    if (rc != 0)
        return rc;
    (*out)->returned = returned;
    rmc_tombstone_lift(engine, &name);
    rmc_overlay_flood(tree, source, &(rmc_notice_t){.kind = RMC_NOTICE_MEMBER, .card = *card});
    rmc_line_announce(tree, *card);
    rmc_overlay_on_roster(tree, *out);
    rmc_dial_on_member(tree, *out);
    return 0;
}

void rmc_roster_recite(rmc_peer_t *peer)
{
    rmc_tree_t *tree = peer->engine->tree;

    rmc_audience_recite_own(peer);
    RMC_LIST_EACH (rmc_entry_t, entry, &tree->entries, in_tree) {
        /* Its own subscriptions go too, in case word of their end was lost. */
        if (entry != peer->entry)
            rmc_peer_tell(peer, &(rmc_notice_t){.kind = RMC_NOTICE_MEMBER, .card = entry->card});
        rmc_audience_recite(peer, entry);
    }
}

int rmc_roster_on_member(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_tree_t *tree = peer->engine->tree;
    rmc_name_t name = rmc_card_name(&notice->card, peer->engine);
    rmc_entry_t *entry;

    int rc = rmc_roster_learn(tree, &notice->card, peer, &entry);
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(peer->engine, &name);
    if (rc != 0 || entry != NULL || tombstone == NULL || rmc_name_id(&name) == 0)
        return rc;

    /* Two parts of the job disagree. If they were cut off from each other, the smaller gives way.
     */
    if (tombstone->how >= RMC_DEPARTURE_SILENT &&
        rmc_roster_is_outnumbered(tree, notice->card.place))
        tree->must_renew = true;
    else
        rmc_peer_tell(peer, &(rmc_notice_t){.kind = RMC_NOTICE_GONE,
                                            .flags = (uint8_t)tombstone->how,
                                            .card = notice->card});
    return 0;
}

int rmc_roster_on_gone(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_engine_t *engine = peer->engine;
    rmc_name_t name = rmc_card_name(&notice->card, engine);
    rmc_entry_t *entry = rmc_roster_get(engine->tree, &name.incarnation);
    rmc_departure_t how = (rmc_departure_t)notice->flags;

    if (how > RMC_DEPARTURE_RESET || rmc_name_id(&name) == 0)
        return RMC_EPROTO;
    /* A tool that cannot reach a member must not put it out of the job. */
    if (peer->observer)
        return 0;
    if (rmc_name_id(&name) == engine->id)
        engine->tree->must_renew |=
            rmc_name_generation(&name) == rmc_name_generation(&engine->name);
    else if (entry != NULL)
        rmc_roster_bury(engine->tree, entry, how, peer);
    else if (rmc_map_get(&engine->tree->entries_by_id, rmc_name_id(&name)) == NULL &&
             rmc_tombstone_find(engine, &name) == NULL)
        rmc_tombstone_lay(engine, &name, rmc_name_generation(&engine->name), how);
    return 0;
}
