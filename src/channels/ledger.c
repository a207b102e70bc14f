#include "channels/ledger.h"

#include "channels/dispatch.h"

#include <stdlib.h>

/* Beyond this many misses the oldest are forgotten. A drain then names fewer, but is partial all
 * the same, and each was raised as an event. */
#define MISSES_MAX 4096U

int rmc_names_add(rmc_names_t *names, const rmc_name_t *name)
{
    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i].rank == name->rank &&
            memcmp(&names->items[i].incarnation, &name->incarnation, sizeof name->incarnation) == 0)
            return 0;
    }
    if (names->count == names->capacity) {
        size_t capacity = 2 * names->capacity + 4;
        rmc_name_t *items = realloc(names->items, capacity * sizeof *items);
        if (items == NULL)
            return RMC_ENOMEM;
        names->items = items;
        names->capacity = capacity;
    }
    names->items[names->count++] = *name;
    return 0;
}

void rmc_standing_hear(rmc_standing_t *standing, uint64_t seq, rmc_list_t *misses)
{
    bool after_gap = seq > standing->heard_until;
    /* Without memory the run counts as unheard, which claims no success. */
    rmc_miss_t *run =
        after_gap && standing->heard_from < standing->heard_until ? malloc(sizeof *run) : NULL;

    if (run != NULL) {
        *run = (rmc_miss_t){
            .first_seq = standing->heard_from, .end_seq = standing->heard_until, .heard = true};
        rmc_list_append(misses, &run->in_ledger);
    }
    standing->heard_from = after_gap ? seq : rmc_min(standing->heard_from, seq);
    standing->heard_until = UINT64_MAX;
}

void rmc_ledger_init(rmc_ledger_t *ledger)
{
    *ledger = (rmc_ledger_t){0};
    rmc_list_init(&ledger->misses);
    rmc_list_init(&ledger->heard_runs);
}

void rmc_ledger_fini(rmc_ledger_t *ledger)
{
    rmc_list_remove(&ledger->unnamed.in_ledger);
    rmc_list_splice(&ledger->misses, &ledger->heard_runs);
    RMC_LIST_EACH (rmc_miss_t, miss, &ledger->misses, in_ledger)
        free(miss);
    free(ledger->missed.items);
    free(ledger->pending);
}

static rmc_pending_t *pending_at(const rmc_ledger_t *ledger, size_t index)
{
    return &ledger->pending[(ledger->first + index) & (ledger->capacity - 1)];
}

static bool is_due(const rmc_ledger_t *ledger, size_t index)
{
    return index < ledger->count &&
           pending_at(ledger, index)->end_seq <= ledger->standing.settled_seq;
}

static void enlist(rmc_channel_t *channel)
{
    rmc_ledger_t *ledger = &channel->ledger;
    if (is_due(ledger, 0) && !rmc_listed(&ledger->in_completing))
        rmc_list_append(&channel->dispatcher->completing,
                        &rmc_channel_ref(channel)->ledger.in_completing);
}

/* One that was still open when it was reported may since have grown past that drain. */
static bool is_told(const rmc_ledger_t *ledger, const rmc_miss_t *miss)
{
    return miss->reported && miss->end_seq <= ledger->judged_seq;
}

void rmc_ledger_add_unnamed(rmc_ledger_t *ledger, uint64_t first_seq, uint64_t end_seq)
{
    rmc_miss_t *unnamed = &ledger->unnamed;
    bool widens = rmc_listed(&unnamed->in_ledger);

    unnamed->first_seq = widens ? rmc_min(unnamed->first_seq, first_seq) : first_seq;
    unnamed->end_seq = widens ? rmc_max(unnamed->end_seq, end_seq) : end_seq;
    unnamed->reported = false;
    if (!widens)
        rmc_list_insert_before(ledger->misses.next, &unnamed->in_ledger);
}

/* Drops the misses that are closed, that no completion needs, and that are reported or surplus. */
static void prune(rmc_ledger_t *ledger, bool reported_too)
{
    uint64_t needed_from = ledger->count > 0 ? pending_at(ledger, 0)->end_seq : UINT64_MAX;

    RMC_LIST_EACH (rmc_miss_t, miss, &ledger->misses, in_ledger) {
        bool named = miss != &ledger->unnamed;
        bool told = is_told(ledger, miss);
        bool unwanted = (named && ledger->miss_count > MISSES_MAX) || (reported_too && told);
        if (!unwanted || miss->end_seq >= needed_from)
            continue;
        rmc_list_remove(&miss->in_ledger);
        if (!told)
            rmc_ledger_add_unnamed(ledger, miss->first_seq, miss->end_seq);
        if (named) {
            ledger->miss_count--;
            free(miss);
        }
    }
}

static void forget_heard_runs(rmc_ledger_t *ledger)
{
    RMC_LIST_EACH (rmc_miss_t, run, &ledger->heard_runs, in_ledger) {
        if (ledger->count > 0 && run->end_seq >= pending_at(ledger, 0)->end_seq)
            return;
        rmc_list_remove(&run->in_ledger);
        free(run);
    }
}

void rmc_ledger_update(rmc_channel_t *channel, const rmc_standing_t *standing, rmc_list_t *misses)
{
    rmc_ledger_t *ledger = &channel->ledger;

    ledger->standing = *standing;
    for (rmc_miss_t *miss; (miss = RMC_LIST_POP(misses, rmc_miss_t, in_ledger)) != NULL;) {
        rmc_list_append(miss->heard ? &ledger->heard_runs : &ledger->misses, &miss->in_ledger);
        ledger->miss_count += !miss->heard;
    }
    forget_heard_runs(ledger);
    if (ledger->miss_count > MISSES_MAX)
        prune(ledger, false);
    enlist(channel);
}

RMC_NOINLINE static int grow(rmc_ledger_t *ledger)
{
    size_t capacity = ledger->capacity == 0 ? 16 : 2 * ledger->capacity;
    rmc_pending_t *pending = malloc(capacity * sizeof *pending);
    if (pending == NULL)
        return RMC_ENOMEM;
    for (size_t i = 0; i < ledger->count; i++)
        pending[i] = *pending_at(ledger, i);
    free(ledger->pending);
    ledger->pending = pending;
    ledger->capacity = capacity;
    ledger->first = 0;
    return 0;
}

int rmc_ledger_prepare(rmc_ledger_t *ledger)
{
    return ledger->count < ledger->capacity ? 0 : grow(ledger);
}

void rmc_ledger_push(rmc_channel_t *channel, rmc_pending_t pending)
{
    *pending_at(&channel->ledger, channel->ledger.count++) = pending;
    enlist(channel);
}

bool rmc_ledger_is_waiting(const rmc_ledger_t *ledger)
{
    return ledger->count > 0 && !is_due(ledger, ledger->count - 1);
}

uint64_t rmc_ledger_awaited_seq(const rmc_ledger_t *ledger)
{
    size_t low = 0;
    for (size_t high = ledger->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (is_due(ledger, middle))
            low = middle + 1;
        else
            high = middle;
    }
    return low < ledger->count ? pending_at(ledger, low)->end_seq : 0;
}

static int unless_unheard(const rmc_ledger_t *ledger, uint64_t seq)
{
    bool heard = seq >= ledger->standing.heard_from && seq < ledger->standing.heard_until;

    if (!heard) {
        RMC_LIST_EACH (rmc_miss_t, run, &ledger->heard_runs, in_ledger)
            heard |= seq >= run->first_seq && seq < run->end_seq;
    }
    return heard ? 0 : RMC_ENORECEIVERS;
}

int rmc_ledger_judge(rmc_ledger_t *ledger, uint64_t end_seq)
{
    bool settled = end_seq <= ledger->standing.settled_seq;
    bool fresh = end_seq > ledger->judged_seq;
    int status = !settled ? RMC_EPARTIAL : end_seq > 0 ? unless_unheard(ledger, end_seq - 1) : 0;

    if (fresh)
        prune(ledger, true);
    ledger->missed.count = 0;
    RMC_LIST_EACH (rmc_miss_t, miss, &ledger->misses, in_ledger) {
        if (miss->first_seq >= end_seq)
            continue;
        if (fresh && is_told(ledger, miss))
            continue;
        status = RMC_EPARTIAL;
        miss->reported |= settled && (miss->end_seq <= end_seq || miss->end_seq == UINT64_MAX);
        if (miss != &ledger->unnamed)
            rmc_names_add(&ledger->missed, &miss->receiver);
    }
    if (settled)
        ledger->judged_seq = rmc_max(ledger->judged_seq, end_seq);
    return status;
}

static int judge_one(const rmc_ledger_t *ledger, uint64_t seq, rmc_names_t *missed)
{
    int status = unless_unheard(ledger, seq);

    RMC_LIST_EACH (rmc_miss_t, miss, &ledger->misses, in_ledger) {
        if (seq >= miss->first_seq && seq < miss->end_seq) {
            status = RMC_EPARTIAL;
            if (miss != &ledger->unnamed)
                rmc_names_add(missed, &miss->receiver);
        }
    }
    return status;
}

bool rmc_ledger_complete(rmc_channel_t *channel)
{
    rmc_ledger_t *ledger = &channel->ledger;
    if (!is_due(ledger, 0))
        return false;

    rmc_pending_t pending = *pending_at(ledger, 0);
    rmc_completion_t completion = {.channel = channel, .tag = pending.tag, .seq = pending.end_seq};
    rmc_names_t missed = {0};
    if (pending.tag == RMC_TAG_WILDCARD) {
        completion.status = rmc_ledger_judge(ledger, pending.end_seq);
        for (size_t i = 0; i < ledger->missed.count; i++)
            rmc_names_add(&missed, &ledger->missed.items[i]);
    } else {
        completion.status = judge_one(ledger, --completion.seq, &missed);
    }
    completion.missed = missed.items;
    completion.missed_count = missed.count;
    ledger->first++;
    ledger->count--;

    rmc_dispatch_enter(channel->dispatcher);
    pending.done(&completion, pending.arg);
    rmc_dispatch_leave(channel->dispatcher);
    if (missed.items != NULL)
        free(missed.items);
    return true;
}
