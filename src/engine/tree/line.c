/* The holders of one rank, or the generations of one guest, form a line. The program hears of them
 * strictly in turn, and of each one's departure only after its last message. */
#include "engine/peers/liveness.h"
#include "engine/tree/relay.h"
#include "engine/tree/roster.h"

#include <stdlib.h>

static bool is_same_line(const rmc_card_t *a, const rmc_card_t *b)
{
    return a->rank != RMC_RANK_NONE ? a->rank == b->rank : rmc_card_id(a) == rmc_card_id(b);
}

static rmc_entry_t *first_in_line(const rmc_tree_t *tree, const rmc_card_t *card)
{
    RMC_LIST_EACH (rmc_entry_t, entry, &tree->departed, in_tree) {
        if (!entry->rival && is_same_line(&entry->card, card))
            return entry;
    }
    return card->rank != RMC_RANK_NONE ? rmc_map_get(&tree->entries_by_rank, card->rank)
                                       : rmc_map_get(&tree->entries_by_id, rmc_card_id(card));
}

static void destroy(rmc_entry_t *entry)
{
    rmc_queued_event_destroy(entry->arrival);
    rmc_list_remove(&entry->in_tree);
    if (entry->opener != NULL)
        rmc_opener_fini(entry->opener);
    free(entry->opener);
    free(entry);
}

/* Returns false if there is no memory, and has the heartbeat try again. */
static bool bid_farewell(rmc_engine_t *engine, const rmc_entry_t *entry)
{
    rmc_event_t farewell = {.peer = rmc_card_name(&entry->card, engine)};

    rmc_departure_describe((rmc_departure_t)entry->departure, &farewell);
    rmc_queued_event_t *queued_event = rmc_queued_event_create(&farewell);
    if (queued_event == NULL) {
        rmc_liveness_start(engine);
        return false;
    }
    rmc_engine_post(engine, &queued_event);
    return true;
}

void rmc_line_announce(rmc_tree_t *tree, rmc_card_t card)
{
    rmc_engine_t *engine = tree->engine;
    rmc_entry_t *entry;

    while ((entry = first_in_line(tree, &card)) != NULL) {
        bool is_news = !entry->card.observer && !engine->leaving;
        if (is_news && entry->arrival != NULL)
            rmc_engine_post(engine, &entry->arrival);
        if (!entry->gone || entry->holds > 0 || (is_news && !bid_farewell(engine, entry)))
            return;
        destroy(entry);
    }
}

void rmc_entry_release(rmc_tree_t *tree, rmc_entry_t *entry)
{
    if (entry == NULL || --entry->holds > 0 || !entry->gone)
        return;
    if (entry->rival)
        destroy(entry);
    else
        rmc_line_announce(tree, entry->card);
}

bool rmc_roster_is_rival(const rmc_tree_t *tree, const rmc_name_t *name)
{
    if (tree == NULL || name->rank == RMC_RANK_NONE)
        return false;

    const rmc_entry_t *entry = rmc_roster_get(tree, &name->incarnation);
    if (entry != NULL)
        return entry->rival;
    RMC_LIST_EACH (rmc_entry_t, departed, &tree->departed, in_tree) {
        if (memcmp(&departed->card.incarnation, &name->incarnation, sizeof name->incarnation) == 0)
            entry = departed;
    }
    return entry != NULL && entry->rival;
}

/* The member's own streams that the program has yet to be given, from among these peers'. */
static void each_waiting_stream(rmc_tree_t *tree, const rmc_entry_t *entry, rmc_list_t *peers,
                                void (*visit)(rmc_inbound_t *inbound))
{
    RMC_LIST_EACH (rmc_relay_t, relay, &tree->relays, in_tree) {
        if (relay->origin == entry && !relay->inbound->attached)
            visit(relay->inbound);
    }
    RMC_LIST_EACH (rmc_peer_t, peer, peers, in_engine) {
        rmc_inbound_t *next =
            peer->entry == entry ? RMC_LIST_FIRST(&peer->inbounds, rmc_inbound_t, in_peer) : NULL;
        /* A departed peer, and the head of its list, are freed with its last stream. */
        for (rmc_inbound_t *inbound; (inbound = next) != NULL;) {
            next = RMC_LIST_NEXT(&peer->inbounds, inbound, rmc_inbound_t, in_peer);
            if (inbound->relay == NULL && !inbound->attached)
                visit(inbound);
        }
    }
}

void rmc_line_promote(rmc_tree_t *tree, rmc_entry_t *heir)
{
    heir->rival = false;
    each_waiting_stream(tree, heir, &tree->engine->peers, rmc_inbound_make_news);
    each_waiting_stream(tree, heir, &tree->engine->departed, rmc_inbound_make_news);
}

/* The feed is on none of the program's lists, so any thread may end it. */
static void discard(rmc_inbound_t *inbound)
{
    inbound->attached = true;
    inbound->stream_reader.state = RMC_STREAM_READER_FINISHED;
    rmc_inbound_on_report(inbound);
}

void rmc_lines_catch_up(rmc_tree_t *tree)
{
    rmc_entry_t *entry = RMC_LIST_FIRST(&tree->departed, rmc_entry_t, in_tree);
    rmc_entry_t *last = NULL;

    /* A release may free others of the same line, so the place in the list is held meanwhile. */
    for (; entry != NULL; entry = RMC_LIST_NEXT(&tree->departed, entry, rmc_entry_t, in_tree)) {
        rmc_entry_hold(entry);
        rmc_entry_release(tree, last);
        last = entry;
        if (entry->rival)
            each_waiting_stream(tree, entry, &tree->engine->departed, discard);
    }
    rmc_entry_release(tree, last);
}
