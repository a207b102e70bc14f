#include "channels/completion_queue.h"

#include "channels/dispatch.h"
#include "core/base/array.h"

#include <assert.h>
#include <stdlib.h>

/* Beyond this many undelivered ranges, the oldest are merged into `unnamed`. A drain then names
 * fewer receivers but is still partial, and each range was raised as an event. */
#define UNDELIVERED_MAX 4096U

int rmc_names_add(rmc_names_t *names, const rmc_name_t *name)
{
    rmc_name_t *items =
        rmc_array_reserve(names->items, &names->capacity, names->count + 1, sizeof *items);
    if (items == NULL)
        return RMC_ENOMEM;
    names->items = items;
    names->items[names->count++] = *name;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    const rmc_name_t *left = a;
    const rmc_name_t *right = b;

    if (left->rank != right->rank)
        return left->rank < right->rank ? -1 : 1;
    return memcmp(&left->incarnation, &right->incarnation, sizeof left->incarnation);
}

void rmc_names_visit(const rmc_name_t *name, void *names)
{
    rmc_names_add(names, name);
}

void rmc_names_sort(rmc_names_t *names)
{
    size_t kept = 1;

    if (names->count < 2)
        return;
    qsort(names->items, names->count, sizeof *names->items, compare_names);
    for (size_t i = 1; i < names->count; i++) {
        if (compare_names(&names->items[kept - 1], &names->items[i]) != 0)
            names->items[kept++] = names->items[i];
    }
    names->count = kept;
}

void rmc_completion_queue_init(rmc_completion_queue_t *completions)
{
    *completions = (rmc_completion_queue_t){0};
    rmc_list_init(&completions->undelivered_ranges);
    rmc_list_init(&completions->subscribed_runs);
}

static void free_parts(rmc_completion_queue_t *completions)
{
    rmc_list_remove(&completions->unnamed.in_queue);
    rmc_list_splice(&completions->undelivered_ranges, &completions->subscribed_runs);
    RMC_LIST_EACH (rmc_undelivered_t, range, &completions->undelivered_ranges, in_queue)
        free(range);
    free(completions->missed.items);
    free(completions->entries);
}

void rmc_completion_queue_fini(rmc_completion_queue_t *completions)
{
    assert(!rmc_listed(&completions->in_completing));
    free_parts(completions);
}

void rmc_completion_queue_restart(rmc_completion_queue_t *completions)
{
    rmc_list_t in_completing = completions->in_completing;

    assert(completions->count == 0);
    free_parts(completions);
    rmc_completion_queue_init(completions);
    completions->in_completing = in_completing;
}

static rmc_queued_completion_t *entry_at(const rmc_completion_queue_t *completions, size_t index)
{
    return &completions->entries[(completions->first + index) & (completions->capacity - 1)];
}

static bool is_due(const rmc_completion_queue_t *completions, size_t index)
{
    return index < completions->count &&
           entry_at(completions, index)->end_seq <= completions->acked.settled_seq;
}

static void enlist(rmc_channel_t *channel)
{
    rmc_completion_queue_t *completions = &channel->completions;
    if (is_due(completions, 0) && !rmc_listed(&completions->in_completing))
        rmc_list_append(&channel->dispatcher->completing,
                        &rmc_channel_ref(channel)->completions.in_completing);
}

/* A range that was still open when a drain reported it may since have grown past that drain. */
static bool is_reported(const rmc_completion_queue_t *completions, const rmc_undelivered_t *range)
{
    return range->state == RMC_RANGE_REPORTED && range->end_seq <= completions->drained_seq;
}

void rmc_completion_queue_add_unnamed(rmc_completion_queue_t *completions, uint64_t first_seq,
                                      uint64_t end_seq)
{
    rmc_undelivered_t *unnamed = &completions->unnamed;
    bool widens = rmc_listed(&unnamed->in_queue);

    unnamed->first_seq = widens ? rmc_min(unnamed->first_seq, first_seq) : first_seq;
    unnamed->end_seq = widens ? rmc_max(unnamed->end_seq, end_seq) : end_seq;
    unnamed->state = RMC_RANGE_UNREPORTED;
    if (!widens)
        rmc_list_insert_before(completions->undelivered_ranges.next, &unnamed->in_queue);
}

/* Drops the closed ranges that no completion needs, if they are reported or over the limit. */
static void prune(rmc_completion_queue_t *completions, bool reported_too)
{
    uint64_t needed_from = completions->count > 0 ? entry_at(completions, 0)->end_seq : UINT64_MAX;

    RMC_LIST_EACH (rmc_undelivered_t, range, &completions->undelivered_ranges, in_queue) {
        bool named = range != &completions->unnamed;
        bool reported = is_reported(completions, range);
        bool unwanted = (named && completions->undelivered_count > UNDELIVERED_MAX) ||
                        (reported_too && reported);
        if (!unwanted || range->end_seq >= needed_from)
            continue;
        rmc_list_remove(&range->in_queue);
        if (!reported)
            rmc_completion_queue_add_unnamed(completions, range->first_seq, range->end_seq);
        if (named) {
            assert(completions->undelivered_count > 0);
            completions->undelivered_count--;
            free(range);
        }
    }
}

static void prune_subscribed_runs(rmc_completion_queue_t *completions)
{
    RMC_LIST_EACH (rmc_undelivered_t, run, &completions->subscribed_runs, in_queue) {
        if (completions->count > 0 && run->end_seq >= entry_at(completions, 0)->end_seq)
            return;
        rmc_list_remove(&run->in_queue);
        free(run);
    }
}

void rmc_completion_queue_update(rmc_channel_t *channel, const rmc_acked_state_t *acked,
                                 rmc_list_t *undelivered_ranges)
{
    rmc_completion_queue_t *completions = &channel->completions;

    completions->acked = *acked;
    for (rmc_undelivered_t *range;
         (range = RMC_LIST_POP(undelivered_ranges, rmc_undelivered_t, in_queue)) != NULL;) {
        rmc_list_append(range->state == RMC_RANGE_SUBSCRIBED ? &completions->subscribed_runs
                                                             : &completions->undelivered_ranges,
                        &range->in_queue);
        completions->undelivered_count += range->state != RMC_RANGE_SUBSCRIBED;
    }
    prune_subscribed_runs(completions);
    if (completions->undelivered_count > UNDELIVERED_MAX)
        prune(completions, false);
    enlist(channel);
}

RMC_NOINLINE static int grow(rmc_completion_queue_t *completions)
{
    size_t capacity = completions->capacity == 0 ? 16 : 2 * completions->capacity;
    rmc_queued_completion_t *entry = malloc(capacity * sizeof *entry);
    if (entry == NULL)
        return RMC_ENOMEM;
    for (size_t i = 0; i < completions->count; i++)
        entry[i] = *entry_at(completions, i);
    free(completions->entries);
    completions->entries = entry;
    completions->capacity = capacity;
    completions->first = 0;
    return 0;
}

int rmc_completion_queue_reserve(rmc_completion_queue_t *completions, size_t count)
{
    /* Callers reserve one more at a time, so doubling once is enough. */
    return completions->count + count <= completions->capacity ? 0 : grow(completions);
}

void rmc_completion_queue_push(rmc_channel_t *channel, rmc_queued_completion_t entry)
{
    rmc_completion_queue_t *completions = &channel->completions;

    assert(completions->count < completions->capacity);
    assert(completions->count == 0 ||
           entry_at(completions, completions->count - 1)->end_seq <= entry.end_seq);
    *entry_at(completions, completions->count++) = entry;
    enlist(channel);
}

bool rmc_completion_queue_is_waiting(const rmc_completion_queue_t *completions)
{
    return completions->count > 0 && !is_due(completions, completions->count - 1);
}

uint64_t rmc_completion_queue_awaited_seq(const rmc_completion_queue_t *completions)
{
    size_t low = 0;
    for (size_t high = completions->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (is_due(completions, middle))
            low = middle + 1;
        else
            high = middle;
    }
    return low < completions->count ? entry_at(completions, low)->end_seq : 0;
}

/* Whether each of the messages had a receiver. Runs are apart, so one of them must cover all. */
static int receiver_status(const rmc_completion_queue_t *completions, uint64_t first_seq,
                           uint64_t end_seq)
{
    bool subscribed = first_seq >= completions->acked.subscribed_from &&
                      end_seq <= completions->acked.subscribed_until;

    if (!subscribed) {
        RMC_LIST_EACH (rmc_undelivered_t, run, &completions->subscribed_runs, in_queue)
            subscribed |= first_seq >= run->first_seq && end_seq <= run->end_seq;
    }
    return subscribed ? 0 : RMC_ENORECEIVERS;
}

int rmc_completion_queue_drain_status(rmc_completion_queue_t *completions, uint64_t end_seq)
{
    bool settled = end_seq <= completions->acked.settled_seq;
    bool fresh = end_seq > completions->drained_seq ||
                 (completions->result_taken && end_seq == completions->drained_seq);
    /* A drain that covers nothing new repeats the last one. One that a later drain has overtaken
     * cannot tell where it began, and so covers all. */
    uint64_t first_seq = fresh                                 ? completions->drained_seq
                         : end_seq > completions->drained_from ? completions->drained_from
                                                               : 0;
    int status = !settled || completions->has_unsent ? RMC_EPARTIAL
                 : end_seq > first_seq ? receiver_status(completions, first_seq, end_seq)
                                       : 0;

    if (fresh)
        prune(completions, true);
    completions->missed.count = 0;
    RMC_LIST_EACH (rmc_undelivered_t, range, &completions->undelivered_ranges, in_queue) {
        if (range->first_seq >= end_seq)
            continue;
        if (fresh && is_reported(completions, range))
            continue;
        status = RMC_EPARTIAL;
        if (settled && (range->end_seq <= end_seq || range->end_seq == UINT64_MAX))
            range->state = RMC_RANGE_REPORTED;
        if (range != &completions->unnamed)
            rmc_names_add(&completions->missed, &range->receiver);
    }
    if (settled && fresh) {
        completions->drained_from = first_seq;
        completions->drained_seq = end_seq;
        completions->result_taken = false;
    }
    return status;
}

int rmc_completion_queue_take_result(rmc_completion_queue_t *completions)
{
    completions->result_taken = true;
    int status = rmc_completion_queue_drain_status(completions, completions->acked.settled_seq);
    completions->result_taken = true;
    completions->has_unsent = false;
    return status;
}

static int message_status(const rmc_completion_queue_t *completions, uint64_t seq,
                          rmc_names_t *missed)
{
    int status = receiver_status(completions, seq, seq + 1);

    RMC_LIST_EACH (rmc_undelivered_t, range, &completions->undelivered_ranges, in_queue) {
        if (seq >= range->first_seq && seq < range->end_seq) {
            status = RMC_EPARTIAL;
            if (range != &completions->unnamed)
                rmc_names_add(missed, &range->receiver);
        }
    }
    return status;
}

bool rmc_completion_queue_run_next(rmc_channel_t *channel)
{
    rmc_completion_queue_t *completions = &channel->completions;
    if (!is_due(completions, 0))
        return false;

    rmc_queued_completion_t entry = *entry_at(completions, 0);
    rmc_completion_t completion = {.channel = channel, .tag = entry.tag, .seq = entry.end_seq};
    rmc_names_t missed = {0};
    if (entry.tag == RMC_TAG_WILDCARD) {
        completion.status = rmc_completion_queue_drain_status(completions, entry.end_seq);
        for (size_t i = 0; i < completions->missed.count; i++)
            rmc_names_add(&missed, &completions->missed.items[i]);
    } else if (entry.unsent) {
        completion.status = RMC_EPARTIAL;
        completion.seq = RMC_SEQ_OPEN;
    } else {
        completion.status = message_status(completions, --completion.seq, &missed);
    }
    rmc_names_sort(&missed);
    completion.missed = missed.items;
    completion.missed_count = missed.count;
    completions->first++;
    completions->count--;

    rmc_dispatch_enter(channel->dispatcher);
    entry.done(&completion, entry.arg);
    rmc_dispatch_leave(channel->dispatcher);
    if (missed.items != NULL)
        free(missed.items);
    return true;
}
