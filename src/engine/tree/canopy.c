/* How listeners come and go. */
#include "engine/tree/canopy.h"

#include "engine/tree/audience.h"
#include "engine/tree/relay.h"

#include <stdlib.h>

static uint64_t key_of(const rmc_incarnation_t *incarnation, uint32_t subscription)
{
    uint64_t state = (uint64_t)rmc_incarnation_generation(incarnation) << 32 | subscription;
    return rmc_incarnation_id(incarnation) ^ rmc_random(&state);
}

static rmc_listener_t *find(const rmc_canopy_t *canopy, const rmc_incarnation_t *incarnation,
                            uint32_t subscription)
{
    return canopy != NULL ? rmc_map_get(&canopy->listeners, key_of(incarnation, subscription))
                          : NULL;
}

void rmc_canopy_uproot(rmc_canopy_t *canopy, rmc_listener_t *listener)
{
    if (rmc_list_empty(&canopy->unplanted))
        canopy->unplanted_least = listener->known;
    rmc_progress_lower(&canopy->unplanted_least, &listener->known);
    listener->branch = NULL;
    rmc_list_append(&canopy->unplanted, &listener->in_list);
}

static int add(rmc_outbound_t *outbound, const rmc_listener_t *model)
{
    rmc_canopy_t *canopy = outbound->canopy;

    if (canopy == NULL) {
        if ((canopy = malloc(sizeof *canopy)) == NULL)
            return RMC_ENOMEM;
        *canopy = (rmc_canopy_t){.outbound = outbound};
        rmc_list_init(&canopy->unplanted);
        rmc_list_init(&canopy->branches);
        outbound->canopy = canopy;
    }
    rmc_listener_t *listener = malloc(sizeof *listener);
    if (listener == NULL ||
        rmc_map_put(&canopy->listeners, key_of(&model->card.incarnation, model->subscription),
                    listener) != 0) {
        free(listener);
        return RMC_ENOMEM;
    }
    *listener = *model;
    rmc_canopy_uproot(canopy, listener);
    return 0;
}

void rmc_canopy_admit(rmc_outbound_t *outbound, const rmc_entry_t *entry, uint32_t subscription,
                      unsigned flags)
{
    rmc_admission_t admission = rmc_outbound_admission(outbound, entry->card.rank, flags);
    rmc_listener_t listener = {
        .card = entry->card,
        .subscription = subscription,
        .flags = (uint8_t)(admission.flags | (flags & RMC_NOTICE_OVERRUN)),
        /* It may have to be told where it left off. */
        .was_planted = entry->returned && admission.start.seq > 0,
        .start = admission.start,
        .live_seq = admission.live_seq,
        .known = {admission.start.position, rmc_max(admission.start.seq, admission.live_seq), 0},
    };

    if (find(outbound->canopy, &entry->card.incarnation, subscription) != NULL)
        return;
    /* Both sides then report a loss, instead of diverging. */
    if (add(outbound, &listener) != 0) {
        outbound->engine->tree->must_renew = true;
        return;
    }
    if (!(flags & RMC_NOTICE_OBSERVER))
        rmc_outbound_count(outbound, entry->card.rank, listener.known.consumed_seq,
                           entry->returned);
    if (rmc_listener_is_due(&listener, rmc_log_tail(outbound->log)))
        rmc_canopy_plan(outbound->canopy);
    rmc_outbound_review(outbound);
}

int rmc_canopy_graft(rmc_outbound_t *outbound, const rmc_notice_t *graft)
{
    if (find(outbound->canopy, &graft->card.incarnation, graft->subscription) != NULL ||
        (outbound->canopy != NULL &&
         outbound->canopy->listeners.count / 4 > outbound->engine->max_peers))
        return RMC_EPROTO;

    int rc = add(outbound,
                 &(rmc_listener_t){.card = graft->card,
                                   .subscription = graft->subscription,
                                   .flags = graft->flags & (RMC_NOTICE_OWED | RMC_NOTICE_OVERRUN),
                                   .was_planted = true,
                                   .start = graft->mark,
                                   .live_seq = graft->live_seq,
                                   .known = graft->progress});
    rmc_canopy_plan(outbound->canopy);
    return rc;
}

void rmc_canopy_forget(rmc_canopy_t *canopy, rmc_listener_t *listener)
{
    if (listener->open_miss != NULL)
        listener->open_miss->end_seq = rmc_log_end(canopy->outbound->log).seq;
    if (listener->branch != NULL) {
        listener->branch->size--;
        /* A host keeps its branch, since it may have other listeners there. */
        if (listener->card.place == 0)
            rmc_map_remove(&canopy->branches_by_host, rmc_card_host(&listener->card),
                           listener->branch);
    }
    rmc_map_remove(&canopy->listeners, key_of(&listener->card.incarnation, listener->subscription),
                   listener);
    rmc_list_remove(&listener->in_list);
    free(listener);
}

/* At the sender: what the listener had not confirmed goes in the ledger. */
static rmc_undelivered_t *settle(rmc_outbound_t *outbound, const rmc_listener_t *listener,
                                 int status, bool unwilling)
{
    rmc_name_t name = rmc_card_name(&listener->card, outbound->engine);

    if (listener->flags & RMC_NOTICE_OBSERVER)
        return NULL;
    rmc_outbound_uncount(outbound);
    return rmc_outbound_miss(outbound, &name, listener->known.consumed_seq,
                             unwilling ? RMC_SEQ_OPEN : rmc_log_end(outbound->log).seq, status);
}

void rmc_canopy_prune(rmc_canopy_t *canopy, rmc_listener_t *listener,
                      const rmc_progress_t *progress, unsigned flags)
{
    rmc_outbound_t *outbound = canopy->outbound;
    rmc_listener_t pruned = *listener;

    rmc_progress_raise(&pruned.known, progress);
    rmc_canopy_forget(canopy, listener);
    if (outbound->relay != NULL) {
        rmc_relay_report(outbound->relay, &pruned.card, pruned.subscription, &pruned.known, flags);
        return;
    }
    /* One that has lost its place, but still receives on the channel, starts anew. */
    const rmc_entry_t *entry = rmc_roster_get(outbound->engine->tree, &pruned.card.incarnation);
    settle(outbound, &pruned, RMC_EPEER, flags & RMC_NOTICE_BEREFT);
    if ((flags & RMC_NOTICE_REJOIN) && rmc_audience_has(entry, pruned.subscription))
        rmc_canopy_admit(outbound, entry, pruned.subscription,
                         RMC_NOTICE_OWED | RMC_NOTICE_OVERRUN);
}

void rmc_canopy_withdraw(rmc_outbound_t *outbound, const rmc_entry_t *entry, uint32_t subscription)
{
    rmc_listener_t *listener = find(outbound->canopy, &entry->card.incarnation, subscription);
    bool failed = entry->gone && entry->departure != RMC_DEPARTURE_LEFT;

    /* One that has been planted may have more to report. */
    if (listener == NULL || listener->was_planted)
        return;
    rmc_canopy_prune(outbound->canopy, listener, &listener->known, failed ? RMC_NOTICE_BEREFT : 0);
    rmc_outbound_review(outbound);
}

bool rmc_canopy_evict(rmc_outbound_t *outbound, const rmc_name_t *pattern)
{
    rmc_canopy_t *canopy = outbound->canopy;
    bool found = false;

    for (uint32_t i = 0; canopy != NULL && i < canopy->listeners.capacity; i++) {
        rmc_listener_t *listener = canopy->listeners.entries[i].value;
        if (listener == NULL || (listener->flags & RMC_NOTICE_OBSERVER))
            continue;
        rmc_name_t name = rmc_card_name(&listener->card, outbound->engine);
        if (!rmc_name_matches(pattern, &name))
            continue;
        /* It may be a relay that has stopped, so its branch is planted anew without it. */
        if (listener->branch != NULL)
            rmc_branch_fell(listener->branch, &(rmc_notice_t){.flags = RMC_NOTICE_HANDOVER});
        listener->open_miss = settle(outbound, listener, RMC_ECANCELED, true);
        if (listener->open_miss != NULL)
            listener->open_miss->end_seq = UINT64_MAX;
        listener->flags |= RMC_NOTICE_OBSERVER;
        listener->evicted = found = true;
        listener->known.consumed_seq = rmc_log_end(outbound->log).seq;
        rmc_canopy_plan(canopy);
    }
    return found;
}

void rmc_canopy_on_prune(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    rmc_reader_t *reader = rmc_map_get(&peer->readers_by_lease, notice->lease);
    if (reader == NULL || reader->branch == NULL)
        return;

    rmc_branch_t *branch = reader->branch;
    rmc_outbound_t *outbound = reader->outbound;
    rmc_listener_t *listener =
        find(branch->canopy, &notice->card.incarnation, notice->subscription);

    branch->edits.prunes++;
    if (listener == NULL || listener->branch != branch)
        return;
    if (!(notice->flags & RMC_NOTICE_REFUSED)) {
        if (listener != rmc_branch_head(branch))
            rmc_canopy_prune(branch->canopy, listener, &notice->progress, notice->flags);
    } else if (outbound->relay != NULL) {
        rmc_relay_report(outbound->relay, &listener->card, listener->subscription,
                         &notice->progress, notice->flags);
    } else {
        rmc_name_t name = rmc_card_name(&listener->card, peer->engine);
        rmc_outbound_miss(outbound, &name, notice->progress.consumed_seq,
                          rmc_min(notice->progress.refused_seq, rmc_log_end(outbound->log).seq),
                          RMC_EMSGSIZE);
    }
    rmc_outbound_review(outbound);
}

void rmc_canopy_on_stray(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    const rmc_tree_t *tree = peer->engine->tree;
    rmc_notice_t over = *notice;

    RMC_LIST_EACH (rmc_outbound_t, outbound, &peer->engine->outbounds, in_engine) {
        if (outbound->stream == notice->stream &&
            find(outbound->canopy, &peer->name.incarnation, notice->subscription) != NULL)
            return;
    }
    over.kind = RMC_NOTICE_OVER;
    over.end_seq = RMC_SEQ_OPEN;
    for (size_t i = 0; i < rmc_min(tree->ending_count, RMC_ENDINGS_KEPT); i++) {
        if (tree->endings[i].stream == notice->stream)
            over.end_seq = tree->endings[i].end_seq;
    }
    rmc_peer_tell(peer, &over);
}

uint64_t rmc_canopy_least(const rmc_canopy_t *canopy, rmc_progress_t *least)
{
    uint64_t laggard = 0;

    if (canopy == NULL)
        return 0;
    if (!rmc_list_empty(&canopy->unplanted))
        rmc_progress_lower(least, &canopy->unplanted_least);
    RMC_LIST_EACH (rmc_branch_t, branch, &canopy->branches, in_canopy) {
        const rmc_progress_t *progress = rmc_branch_progress(branch);
        if (rmc_branch_head(branch)->flags & RMC_NOTICE_OBSERVER)
            continue;
        if (progress->consumed_seq < least->consumed_seq ||
            (progress->consumed_seq == least->consumed_seq && progress->released < least->released))
            laggard = rmc_branch_laggard(branch);
        rmc_progress_lower(least, progress);
    }
    return laggard;
}

void rmc_canopy_name_behind(const rmc_canopy_t *canopy, uint64_t seq, rmc_names_t *names)
{
    for (uint32_t i = 0; canopy != NULL && i < canopy->listeners.capacity; i++) {
        const rmc_listener_t *listener = canopy->listeners.entries[i].value;
        if (listener == NULL || (listener->flags & RMC_NOTICE_OBSERVER) ||
            listener->known.consumed_seq >= seq ||
            (listener->branch != NULL &&
             rmc_branch_progress(listener->branch)->consumed_seq >= seq))
            continue;
        rmc_name_t name = rmc_card_name(&listener->card, canopy->outbound->engine);
        rmc_names_add(names, &name);
    }
}

/* An END passes down the branches, but the last relay may die with it. One that has a lease then
 * asks the sender; one that may never have had an offer is told now. */
static void tell_the_unaware(const rmc_canopy_t *canopy, uint64_t end_seq)
{
    const rmc_outbound_t *outbound = canopy->outbound;

    RMC_LIST_EACH (rmc_listener_t, listener, &canopy->unplanted, in_list)
        rmc_listener_tell_missed(outbound, listener, end_seq);
    RMC_LIST_EACH (rmc_branch_t, branch, &canopy->branches, in_canopy) {
        RMC_LIST_EACH (rmc_listener_t, listener, &branch->listeners, in_list) {
            bool doubtful = outbound->relay == NULL && listener != rmc_branch_head(branch) &&
                            listener->known.released == listener->start.position &&
                            rmc_branch_progress(branch)->released <= listener->start.position &&
                            listener->known.consumed_seq < end_seq;
            if (branch->reader == NULL || doubtful)
                rmc_listener_tell_missed(outbound, listener, end_seq);
        }
    }
}

static void clear(rmc_outbound_t *outbound, const rmc_notice_t *end, int status, bool unwilling)
{
    rmc_canopy_t *canopy = outbound->canopy;
    if (canopy == NULL)
        return;

    if (!(end->flags & (RMC_NOTICE_HANDOVER | RMC_NOTICE_BEREFT)))
        tell_the_unaware(canopy, end->mark.seq);
    RMC_LIST_EACH (rmc_branch_t, branch, &canopy->branches, in_canopy)
        rmc_branch_fell(branch, end);
    RMC_LIST_EACH (rmc_listener_t, listener, &canopy->unplanted, in_list) {
        if (outbound->relay == NULL)
            settle(outbound, listener, status, unwilling);
        rmc_canopy_forget(canopy, listener);
    }
    rmc_list_remove(&canopy->in_untended);
    rmc_map_fini(&canopy->listeners, NULL);
    rmc_map_fini(&canopy->branches_by_host, NULL);
    free(canopy);
    outbound->canopy = NULL;
}

void rmc_canopy_close(rmc_outbound_t *outbound, const rmc_notice_t *end)
{
    rmc_tree_t *tree = outbound->engine->tree;

    if (outbound->canopy != NULL && outbound->relay == NULL)
        tree->endings[tree->ending_count++ % RMC_ENDINGS_KEPT] =
            (rmc_stream_end_t){outbound->stream, end->mark.seq};
    clear(outbound, end, RMC_ETIMEDOUT, false);
}

void rmc_canopies_clear(rmc_tree_t *tree)
{
    RMC_LIST_EACH (rmc_outbound_t, outbound, &tree->engine->outbounds, in_engine) {
        clear(outbound, &(rmc_notice_t){.flags = RMC_NOTICE_BEREFT}, RMC_EPEER, true);
        rmc_outbound_review(outbound);
    }
}
