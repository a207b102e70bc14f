/* Dividing a canopy's listeners among branches, and the leases of their heads. */
#include "engine/peers/tombstone.h"
#include "engine/program.h"
#include "engine/sending/flow.h"
#include "engine/tree/canopy.h"
#include "engine/tree/dial.h"
#include "engine/tree/relay.h"

#include <stdlib.h>

/* Without multicast, a node sends this many copies of a stream. */
#define FANOUT 4U

/* Longer than the time between two probes of a head that is waited for. */
#define MUTE_NS (400 * RMC_MS)

static rmc_engine_t *engine_of(const rmc_canopy_t *canopy)
{
    return canopy->outbound->engine;
}

/* An eviction must reach its one reader and hurt no other, so such a reader has a plain lease. */
static bool may_be_evicted(const rmc_outbound_t *outbound, const rmc_listener_t *listener)
{
    return (listener->flags & RMC_NOTICE_OBSERVER) || outbound->evict_after_ns != 0;
}

static rmc_notice_t describe(const rmc_listener_t *listener, rmc_notice_kind_t kind, uint32_t lease)
{
    return (rmc_notice_t){
        .kind = (uint8_t)kind,
        .flags = listener->flags & (RMC_NOTICE_OWED | RMC_NOTICE_OVERRUN),
        .lease = lease,
        .card = listener->card,
        .subscription = listener->subscription,
        .mark = listener->start,
        .live_seq = listener->live_seq,
        .progress = listener->known,
    };
}

static rmc_notice_t describe_offer(const rmc_outbound_t *outbound, const rmc_listener_t *listener,
                                   uint32_t lease)
{
    const rmc_relay_t *relay = outbound->relay;
    rmc_notice_t offer = describe(listener, RMC_NOTICE_RELAY, lease);

    offer.card = relay != NULL ? relay->origin->card : rmc_own_card(outbound->engine->tree);
    offer.origin_stream = relay != NULL ? relay->origin_stream : outbound->stream;
    offer.stream = outbound->stream;
    offer.log_size = outbound->log->ring.size;
    offer.group = outbound->group;
    return offer;
}

void rmc_listener_tell_missed(const rmc_outbound_t *outbound, const rmc_listener_t *listener,
                              uint64_t end_seq)
{
    rmc_tree_t *tree = outbound->engine->tree;
    rmc_entry_t *entry = rmc_roster_get(tree, &listener->card.incarnation);
    rmc_notice_t missed = describe_offer(outbound, listener, 0);

    missed.kind = RMC_NOTICE_MISSED;
    missed.end_seq = end_seq;
    if (entry != NULL && (listener->was_planted || listener->start.seq < end_seq))
        rmc_dial_post(tree, entry, &missed);
}

static void tell_graft(rmc_branch_t *branch, const rmc_listener_t *listener)
{
    rmc_notice_t graft = describe(listener, RMC_NOTICE_GRAFT, branch->reader->lease);

    branch->edits.grafts++;
    rmc_peer_tell(branch->reader->peer, &graft);
}

static void stop_waiting(rmc_branch_t *branch)
{
    rmc_entry_t *entry = branch->awaited;
    if (entry == NULL)
        return;

    rmc_branch_t **at = &entry->waiting;
    while (*at != branch)
        at = &(*at)->next_waiting;
    *at = branch->next_waiting;
    branch->awaited = NULL;
}

static void forget_hosts(const rmc_branch_t *branch)
{
    rmc_map_t *hosts = &branch->canopy->branches_by_host;

    /* A removal may pull a later entry into its place. */
    for (uint32_t i = 0; i < hosts->capacity; i++) {
        while (hosts->entries[i].value == branch)
            rmc_map_remove(hosts, hosts->entries[i].key, branch);
    }
}

void rmc_branch_fell(rmc_branch_t *branch, const rmc_notice_t *end)
{
    rmc_canopy_t *canopy = branch->canopy;
    rmc_listener_t *listener;

    while ((listener = RMC_LIST_POP(&branch->listeners, rmc_listener_t, in_list)) != NULL) {
        rmc_progress_raise(&listener->known, rmc_branch_progress(branch));
        rmc_canopy_uproot(canopy, listener);
    }
    if (!branch->solitary)
        forget_hosts(branch);
    if (branch->reader != NULL)
        rmc_reader_dismiss(branch->reader, end);
    stop_waiting(branch);
    rmc_list_remove(&branch->in_canopy);
    free(branch);
    rmc_canopy_plan(canopy);
}

static void behead(rmc_branch_t *branch, const rmc_progress_t *progress, unsigned flags)
{
    rmc_canopy_t *canopy = branch->canopy;
    rmc_listener_t *head = rmc_branch_head(branch);

    rmc_branch_fell(branch, &(rmc_notice_t){0});
    rmc_canopy_prune(canopy, head, progress, flags);
    rmc_outbound_review(canopy->outbound);
}

void rmc_branch_on_release(rmc_branch_t *branch, const rmc_notice_t *notice)
{
    if (notice->flags & RMC_NOTICE_HANDOVER)
        rmc_branch_fell(branch, &(rmc_notice_t){.flags = RMC_NOTICE_HANDOVER});
    else
        behead(branch, &notice->progress, notice->flags & RMC_NOTICE_REJOIN);
}

void rmc_branch_on_departure(rmc_branch_t *branch, rmc_departure_t how)
{
    /* It is this node that goes, and whoever is above it finds the head alive. */
    if (engine_of(branch->canopy)->tree->must_renew)
        rmc_branch_fell(branch, &(rmc_notice_t){.flags = RMC_NOTICE_HANDOVER});
    else
        behead(branch, &(rmc_progress_t){0}, how == RMC_DEPARTURE_LEFT ? 0 : RMC_NOTICE_BEREFT);
}

void rmc_canopies_on_gone(rmc_entry_t *entry)
{
    while (entry->waiting != NULL)
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a branch leaves `waiting` as it falls
        rmc_branch_on_departure(entry->waiting, (rmc_departure_t)entry->departure);
}

static void offer_plainly(rmc_branch_t *branch, rmc_peer_t *peer)
{
    rmc_canopy_t *canopy = branch->canopy;
    rmc_outbound_t *outbound = canopy->outbound;
    rmc_listener_t *head = rmc_branch_head(branch);
    rmc_admission_t admission = {head->flags, head->start, head->live_seq};
    uint32_t subscription = head->subscription;

    /* The log was not kept for an observer. */
    if (head->evicted)
        admission = (rmc_admission_t){.flags = head->flags & RMC_NOTICE_OWED, .start = head->start};
    else if ((head->flags & RMC_NOTICE_OBSERVER) &&
             !rmc_outbound_holds(outbound, head->start.position))
        admission = (rmc_admission_t){.flags = head->flags | RMC_NOTICE_OWED | RMC_NOTICE_OVERRUN,
                                      .start = rmc_log_end(outbound->log)};
    rmc_reader_t *reader = rmc_reader_offer(outbound, peer, subscription, &admission);
    if (reader == NULL) {
        rmc_branch_on_departure(branch, RMC_DEPARTURE_RESET);
        return;
    }
    /* The lease ends before it gets a byte, and it rejoins as any evicted reader does. */
    if (head->evicted) {
        reader->progress.consumed_seq = head->known.consumed_seq;
        rmc_outbound_count(outbound, head->card.rank, head->known.consumed_seq, true);
        rmc_reader_evict(reader);
    }
    rmc_branch_fell(branch, NULL);
    rmc_canopy_forget(canopy, head);
    rmc_outbound_review(outbound);
}

static void offer(rmc_branch_t *branch, rmc_peer_t *peer)
{
    rmc_outbound_t *outbound = branch->canopy->outbound;
    rmc_listener_t *head = rmc_branch_head(branch);

    stop_waiting(branch);
    if (may_be_evicted(outbound, head)) {
        offer_plainly(branch, peer);
        return;
    }
    /* A relay may be behind the start of a listener, and must not count on bytes that it lacks. */
    branch->reader = rmc_reader_create_head(outbound, peer, branch,
                                            rmc_min(branch->start, rmc_log_tail(outbound->log)));
    if (branch->reader == NULL) {
        rmc_branch_on_departure(branch, RMC_DEPARTURE_RESET);
        return;
    }
    branch->reader->progress = branch->progress;

    rmc_notice_t notice = describe_offer(outbound, head, branch->reader->lease);
    rmc_peer_tell(peer, &notice);
    RMC_LIST_EACH (rmc_listener_t, listener, &branch->listeners, in_list) {
        if (listener != head)
            tell_graft(branch, listener);
    }
    rmc_program_plan_sweep(peer->engine);
}

void rmc_canopies_on_linked(rmc_peer_t *peer)
{
    while (rmc_dial_is_usable(peer) && peer->entry->waiting != NULL)
        offer(peer->entry->waiting, peer);
}

static void join(rmc_branch_t *branch, rmc_listener_t *listener)
{
    rmc_list_remove(&listener->in_list);
    rmc_list_append(&branch->listeners, &listener->in_list);
    listener->branch = branch;
    listener->was_planted = true;
    branch->size++;
    rmc_progress_lower(rmc_branch_progress(branch), &listener->known);
    /* Without the note, a host's nodes are merely spread over more branches. */
    if (!branch->solitary)
        rmc_map_put(&branch->canopy->branches_by_host, rmc_card_host(&listener->card), branch);
}

static void sprout(rmc_canopy_t *canopy, rmc_listener_t *listener, bool solitary)
{
    rmc_engine_t *engine = engine_of(canopy);
    rmc_branch_t *branch = malloc(sizeof *branch);
    rmc_entry_t *entry = NULL;

    if (branch == NULL || rmc_roster_learn(engine->tree, &listener->card, NULL, &entry) != 0 ||
        entry == NULL) {
        rmc_name_t name = rmc_card_name(&listener->card, engine);
        const rmc_tombstone_t *tombstone = rmc_tombstone_find(engine, &name);
        bool left = tombstone != NULL && tombstone->how == RMC_DEPARTURE_LEFT;
        free(branch);
        rmc_canopy_prune(canopy, listener, &listener->known,
                         left ? 0 : RMC_NOTICE_BEREFT | RMC_NOTICE_REJOIN);
        return;
    }
    *branch = (rmc_branch_t){
        .canopy = canopy,
        .solitary = solitary,
        .start = listener->known.released,
        .awaited = entry,
        .next_waiting = entry->waiting,
        .progress = listener->known,
        .laggard = rmc_card_id(&listener->card),
    };
    entry->waiting = branch;
    rmc_list_init(&branch->listeners);
    rmc_list_append(&canopy->branches, &branch->in_canopy);
    join(branch, listener);

    rmc_peer_t *peer = rmc_dial(engine->tree, entry);
    if (peer != NULL)
        rmc_canopies_on_linked(peer);
}

/* The branch that has its host, so that the bytes go there once, or else the smallest. */
static rmc_branch_t *choose(const rmc_canopy_t *canopy, const rmc_listener_t *listener)
{
    rmc_branch_t *best = rmc_map_get(&canopy->branches_by_host, rmc_card_host(&listener->card));
    unsigned count = 0;

    if (best != NULL && best->start <= listener->known.released &&
        rmc_card_id(&rmc_branch_head(best)->card) != rmc_card_id(&listener->card))
        return best;
    best = NULL;
    RMC_LIST_EACH (rmc_branch_t, branch, &canopy->branches, in_canopy) {
        count += !branch->solitary;
        if (!branch->solitary && branch->start <= listener->known.released &&
            rmc_card_id(&rmc_branch_head(branch)->card) != rmc_card_id(&listener->card) &&
            (best == NULL || branch->size < best->size))
            best = branch;
    }
    return count < FANOUT ? NULL : best;
}

static void plant(rmc_canopy_t *canopy, rmc_listener_t *listener)
{
    bool solitary = may_be_evicted(canopy->outbound, listener) ||
                    rmc_card_is_neighbour(&listener->card, engine_of(canopy));
    rmc_branch_t *branch = solitary ? NULL : choose(canopy, listener);

    if (branch == NULL) {
        sprout(canopy, listener, solitary);
        return;
    }
    join(branch, listener);
    if (branch->reader != NULL)
        tell_graft(branch, listener);
}

void rmc_canopy_tend(rmc_canopy_t *canopy)
{
    rmc_outbound_t *outbound = canopy->outbound;
    uint64_t tail = rmc_log_tail(outbound->log);
    size_t count = 0;

    /* Until then this node's rank may turn out to be another's. */
    if (outbound->relay == NULL && outbound->engine->discovering)
        return;
    /* Those that wait their turn stay on the list, where they count. Any that come back to it are
     * planted by the next call. */
    RMC_LIST_EACH (rmc_listener_t, listener, &canopy->unplanted, in_list)
        count++;
    for (; count > 0 && !rmc_list_empty(&canopy->unplanted); count--) {
        rmc_listener_t *listener = RMC_LIST_FIRST(&canopy->unplanted, rmc_listener_t, in_list);
        if (rmc_listener_is_due(listener, tail)) {
            plant(canopy, listener);
        } else {
            rmc_list_remove(&listener->in_list);
            rmc_canopy_uproot(canopy, listener);
        }
    }
    canopy->unplanted_least = (rmc_progress_t){UINT64_MAX, UINT64_MAX, 0};
    RMC_LIST_EACH (rmc_listener_t, listener, &canopy->unplanted, in_list)
        rmc_progress_lower(&canopy->unplanted_least, &listener->known);
    rmc_outbound_review(outbound);
}

bool rmc_canopy_rest(const rmc_canopy_t *canopy, uint64_t position)
{
    bool all = true;

    if (canopy == NULL)
        return true;
    RMC_LIST_EACH (rmc_branch_t, branch, &canopy->branches, in_canopy) {
        if (branch->reader == NULL || branch->reader->progress.released != position) {
            all = false;
        } else if (branch->rested_at != position) {
            branch->rested_at = branch->start = position;
            rmc_peer_tell(branch->reader->peer, &(rmc_notice_t){.kind = RMC_NOTICE_REST,
                                                                .lease = branch->reader->lease,
                                                                .position = position});
        }
    }
    return all;
}

uint64_t rmc_branch_laggard(const rmc_branch_t *branch)
{
    const rmc_peer_t *head = branch->reader != NULL ? branch->reader->peer : NULL;
    return head != NULL && head->engine->now_ns - head->heard_ns > MUTE_NS ? head->id
                                                                           : branch->laggard;
}

rmc_name_t rmc_reader_laggard(const rmc_reader_t *reader)
{
    const rmc_branch_t *branch = reader->branch;
    if (branch == NULL)
        return reader->peer->name;

    const rmc_listener_t *laggard = rmc_branch_head(branch);
    RMC_LIST_EACH (rmc_listener_t, listener, &branch->listeners, in_list) {
        if (rmc_card_id(&listener->card) == rmc_branch_laggard(branch))
            laggard = listener;
    }
    return rmc_card_name(&laggard->card, engine_of(branch->canopy));
}

void rmc_branch_on_ack(rmc_branch_t *branch, rmc_ack_t *ack)
{
    const rmc_reader_t *reader = branch->reader;
    uint64_t sent = reader->flow->sender.sent;

    branch->overhears = ack->flags & RMC_ACK_OVERHEARS;
    branch->reader->path.congestion.repairs_only =
        branch->overhears && reader->outbound->relay != NULL;
    /* Its head may have had bytes from the sender, or from an earlier relay. */
    if (ack->received > sent) {
        ack->received = sent;
        ack->gap_count = 0;
    }
    /* Progress counts only if both ends agree on who is in the branch. */
    if ((ack->flags & RMC_ACK_MERGED) && ack->edits.grafts == branch->edits.grafts &&
        ack->edits.prunes == branch->edits.prunes)
        branch->laggard = ack->laggard;
    else
        ack->progress = reader->progress;
    ack->progress.refused_seq = 0;
}
