#include "channels/dispatch.h"

#include "channels/attachment.h"
#include "channels/feed.h"
#include "core/base/identity.h"

#include <stdlib.h>

/* How many completions, or held messages, one round runs at most. */
#define ROUND_CALLS 4096

/* Polling a feed costs a cache line a round, and waking it costs its sender more than that. So a
 * few are polled for a while after they run dry, and the rest go to sleep at once. */
#define POLLED_FEEDS 16
#define POLLS_BEFORE_REST 100000

/* See take_pause. */
#define PAUSE_LOOK 32U

int rmc_dispatcher_init(rmc_dispatcher_t *dispatcher)
{
    rmc_list_init(&dispatcher->events);
    rmc_list_init(&dispatcher->completing);
    rmc_list_init(&dispatcher->due);
    rmc_list_init(&dispatcher->active);
    rmc_list_init(&dispatcher->reports);
    rmc_list_init(&dispatcher->blocked);
    rmc_list_init(&dispatcher->keeping);
    rmc_list_init(&dispatcher->bereft);
    rmc_list_init(&dispatcher->producers);
    rmc_list_init(&dispatcher->due_producers);
    dispatcher->any = rmc_channel_create(dispatcher, "WILDCARD");
    if (dispatcher->any == NULL)
        return RMC_ENOMEM;
    dispatcher->any->direction = RMC_RECV;
    return 0;
}

static void stop_completing(rmc_channel_t *channel)
{
    rmc_list_remove(&channel->ledger.in_completing);
    rmc_channel_unref(channel);
}

void rmc_dispatcher_fini(rmc_dispatcher_t *dispatcher)
{
    if (dispatcher->any == NULL)
        return;
    RMC_LIST_EACH (rmc_note_t, note, &dispatcher->events, in_queue)
        rmc_note_destroy(note);
    RMC_LIST_EACH (rmc_channel_t, channel, &dispatcher->completing, ledger.in_completing)
        stop_completing(channel);
    rmc_channel_shut(dispatcher->any);
    rmc_channel_unref(dispatcher->any);
    free(dispatcher->iov);
}

/* The program has closed the channel, and cares only for what became of its messages. */
static bool is_moot(const rmc_event_t *event)
{
    return event->channel != NULL && event->channel->closed && event->kind != RMC_EVENT_UNDELIVERED;
}

/* Returns false if a callback has disabled the node. `audience` then says who is next. */
static bool tell_extensions(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                            rmc_audience_t *audience)
{
    if (audience->stage == RMC_TO_PRODUCERS) {
        RMC_LIST_EACH (rmc_producer_t, producer, &dispatcher->producers, in_dispatcher)
            producer->on_event(producer, event);
        *audience = (rmc_audience_t){RMC_TO_EXTENSIONS, dispatcher->attachments};
    }
    while (audience->attachment != NULL && !is_moot(event)) {
        rmc_attachment_t *each = audience->attachment;
        rmc_dispatch_enter(dispatcher);
        each->extension->on_event(event, each->state);
        rmc_dispatch_leave(dispatcher);
        audience->attachment = each->next;
        if (dispatcher->disabled)
            return false;
    }
    return true;
}

/* A lane to a node whose extension has yet to start stalls as a matter of course, and an agreed
 * channel sees to the stalls of its own carriers. */
static bool is_hidden(const rmc_event_t *event)
{
    const rmc_channel_t *channel = event->channel;

    if (channel == NULL || !channel->is_private || event->kind == RMC_EVENT_ERROR)
        return false;
    return event->kind != RMC_EVENT_STALLED || channel->settings.number == RMC_CHANNEL_LANE ||
           channel->producer != NULL;
}

/* Returns as tell_extensions does. */
static bool announce(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                     rmc_audience_t *audience)
{
    bool logged = audience->stage == RMC_TO_PROGRAM;

    if (!tell_extensions(dispatcher, event, audience))
        return false;
    rmc_log_level_t level = rmc_event_level(event);
    bool logging = !logged && dispatcher->on_log != NULL && level <= dispatcher->log_level;
    if (is_hidden(event) || is_moot(event) || (!logging && dispatcher->on_event == NULL))
        return true;

    char text[RMC_EVENT_TEXT_MAX];
    rmc_event_t described = *event;
    rmc_event_describe(event, text);
    described.text = text;

    if (logging) {
        rmc_dispatch_enter(dispatcher);
        dispatcher->on_log(level, text, dispatcher->arg);
        rmc_dispatch_leave(dispatcher);
    }
    *audience = (rmc_audience_t){.stage = RMC_TO_PROGRAM};
    if (dispatcher->on_event == NULL || is_moot(event))
        return true;
    if (dispatcher->disabled)
        return false;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_event(&described, dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
    return true;
}

/* An event that some have heard is older than all that are queued. */
static void put_first(rmc_dispatcher_t *dispatcher, rmc_note_t *note)
{
    rmc_list_insert_before(dispatcher->events.next, &note->in_queue);
}

static void embed(rmc_note_t *note, const rmc_event_t *event, rmc_audience_t audience)
{
    *note = (rmc_note_t){.event = *event, .embedded = true, .audience = audience};
    rmc_channel_ref(event->channel);
}

/* For an event with no note of its own. One note serves all such events, since a suspended event is
 * the first to run once the node is enabled. */
static void announce_or_suspend(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                                rmc_audience_t audience)
{
    if (announce(dispatcher, event, &audience))
        return;
    embed(&dispatcher->suspended, event, audience);
    put_first(dispatcher, &dispatcher->suspended);
}

static void widen(rmc_event_t *merged, const rmc_event_t *event)
{
    if (merged->peer.rank != event->peer.rank ||
        rmc_name_id(&merged->peer) != rmc_name_id(&event->peer))
        merged->peer = (rmc_name_t){.job = event->peer.job, .rank = RMC_RANK_NONE};
    if (merged->tag != event->tag)
        merged->tag = RMC_TAG_WILDCARD;
    if (merged->status != event->status)
        merged->status = RMC_ENOMEM;
    merged->first_seq = rmc_min(merged->first_seq, event->first_seq);
    merged->last_seq = rmc_max(merged->last_seq, event->last_seq);
}

void rmc_dispatch_queue(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    rmc_note_t *note = rmc_note_create(event);

    if (note == NULL) {
        if (event->kind != RMC_EVENT_LOSS && event->kind != RMC_EVENT_UNDELIVERED)
            return;
        note = event->kind == RMC_EVENT_LOSS ? &event->channel->spare_loss
                                             : &event->channel->spare_undelivered;
        if (rmc_listed(&note->in_queue)) {
            widen(&note->event, event);
            return;
        }
        embed(note, event, (rmc_audience_t){.stage = RMC_TO_PRODUCERS});
    }
    rmc_list_append(&dispatcher->events, &note->in_queue);
}

void rmc_dispatch_event(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    if (dispatcher->disabled || rmc_listed(&dispatcher->suspended.in_queue))
        rmc_dispatch_queue(dispatcher, event);
    else
        announce_or_suspend(dispatcher, event, (rmc_audience_t){.stage = RMC_TO_PRODUCERS});
}

static bool may_go_on(const rmc_dispatcher_t *dispatcher)
{
    return !dispatcher->disabled && !dispatcher->yielding;
}

static void run_events(rmc_dispatcher_t *dispatcher)
{
    rmc_note_t *note;
    while (!dispatcher->disabled &&
           (note = RMC_LIST_POP(&dispatcher->events, rmc_note_t, in_queue)) != NULL) {
        if (note->run != NULL) {
            note->run(note, dispatcher);
            if (!note->embedded)
                free(note);
        } else if (note->embedded) {
            /* A callback may need the note again, so the event and its reference are taken out. */
            rmc_event_t event = note->event;
            announce_or_suspend(dispatcher, &event, note->audience);
            rmc_channel_unref(event.channel);
        } else if (announce(dispatcher, &note->event, &note->audience)) {
            rmc_note_destroy(note);
        } else {
            put_first(dispatcher, note);
        }
    }
}

static void run_completions(rmc_dispatcher_t *dispatcher, size_t most)
{
    rmc_list_t *list = &dispatcher->completing;
    for (size_t i = 0; i < most && !dispatcher->disabled && !rmc_list_empty(list); i++) {
        rmc_channel_t *channel = RMC_LIST_FIRST(list, rmc_channel_t, ledger.in_completing);
        if (!rmc_ledger_complete(channel))
            stop_completing(channel);
    }
}

/* A slot of the wildcard channel may hold messages of paused channels, which must wait. */
static rmc_kept_t *first_unpaused(rmc_slot_t *slot)
{
    if (slot->channel->paused)
        return NULL;
    RMC_LIST_EACH (rmc_kept_t, kept, &slot->held, in_queue) {
        if (!kept->message.channel->paused)
            return kept;
    }
    return NULL;
}

RMC_NOINLINE static void deliver_held(rmc_dispatcher_t *dispatcher, rmc_slot_t *slot,
                                      rmc_kept_t *kept)
{
    rmc_channel_t *channel = rmc_channel_ref(kept->message.channel);

    rmc_hold_take(kept);
    int rc = rmc_dispatch_deliver(dispatcher, slot, &kept->message);
    if (rc == RMC_ENOMEM)
        dispatcher->starved = dispatcher->yielding = true;
    if (rc == 0) {
        rmc_hold_release(kept);
    } else if (rc != RMC_EPROTO && !channel->closed) {
        rmc_hold_put_back(kept);
    } else {
        if (kept->feed != NULL)
            rmc_feed_fail(kept->feed, kept->message.seq, rc);
        rmc_hold_release(kept);
    }
    rmc_channel_unref(channel);
}

static void run_held(rmc_dispatcher_t *dispatcher)
{
    for (int i = 0; i < ROUND_CALLS && !rmc_list_empty(&dispatcher->due); i++) {
        if (!may_go_on(dispatcher) || !rmc_list_empty(&dispatcher->events))
            return;
        rmc_slot_t *slot = RMC_LIST_POP(&dispatcher->due, rmc_slot_t, in_due);
        rmc_kept_t *kept = first_unpaused(slot);
        if (kept != NULL)
            deliver_held(dispatcher, slot, kept);
    }
}

/* A pause is cut short if nothing has come by its PAUSE_LOOK'th step: nobody is writing. */
static void take_pause(rmc_dispatcher_t *dispatcher)
{
    for (unsigned i = 0; i < dispatcher->pause; i++) {
        rmc_relax();
        if (i == PAUSE_LOOK && !rmc_feeds_have_message(&dispatcher->active))
            break;
    }
    dispatcher->pause = 0;
}

static void run_feeds(rmc_dispatcher_t *dispatcher)
{
    take_pause(dispatcher);

    rmc_list_t round;
    rmc_list_init(&round);
    rmc_list_splice(&round, &dispatcher->active);

    /* Events and held messages are older than anything in a log, so they go first. */
    for (unsigned polled = 0; !rmc_list_empty(&round) && may_go_on(dispatcher) &&
                              rmc_list_empty(&dispatcher->events) &&
                              rmc_list_empty(&dispatcher->due);) {
        rmc_feed_t *feed = RMC_LIST_POP(&round, rmc_feed_t, in_turn);
        rmc_list_append(&dispatcher->active, &feed->in_turn);
        if (rmc_feed_run(feed))
            feed->idle_polls = 0;
        else if (++polled > POLLED_FEEDS || ++feed->idle_polls > POLLS_BEFORE_REST)
            rmc_feed_rest(feed);
    }
    rmc_list_splice(&round, &dispatcher->active);
    rmc_list_splice(&dispatcher->active, &round);
}

static void run_producers(rmc_dispatcher_t *dispatcher)
{
    rmc_list_t round;
    rmc_list_init(&round);
    rmc_list_splice(&round, &dispatcher->due_producers);

    while (!rmc_list_empty(&round) && !dispatcher->disabled) {
        rmc_producer_t *producer = RMC_LIST_POP(&round, rmc_producer_t, in_due);
        producer->run(producer);
    }
    rmc_list_splice(&dispatcher->due_producers, &round);
}

void rmc_dispatch_serve(rmc_dispatcher_t *dispatcher, rmc_waiter_t *waiter)
{
    rmc_slot_t *slot = waiter->slot;

    /* A loss event must come before the messages that follow it. */
    if (RMC_UNLIKELY(!rmc_list_empty(&dispatcher->events) ||
                     slot->waiters.next != &waiter->in_slot || dispatcher->delivery.slot == slot))
        return;
    rmc_kept_t *kept = first_unpaused(slot);
    if (RMC_UNLIKELY(kept != NULL)) {
        if (kept->feed != NULL)
            kept->feed->served = true;
        deliver_held(dispatcher, slot, kept);
    } else if (RMC_LIKELY(!dispatcher->running && rmc_list_empty(&slot->held))) {
        RMC_LIST_EACH (rmc_feed_t, feed, &dispatcher->active, in_turn) {
            if (rmc_feed_serve(feed, slot))
                return;
        }
    }
}

void rmc_dispatch_notices(rmc_dispatcher_t *dispatcher)
{
    dispatcher->running = true;
    do {
        run_events(dispatcher);
        run_completions(dispatcher, SIZE_MAX);
    } while (!dispatcher->disabled && !rmc_list_empty(&dispatcher->events));
    dispatcher->last_words = false;
    dispatcher->running = false;
}

void rmc_dispatch_run(rmc_dispatcher_t *dispatcher)
{
    dispatcher->running = true;
    dispatcher->yielding = dispatcher->starved = false;
    run_events(dispatcher);
    run_completions(dispatcher, ROUND_CALLS);
    run_held(dispatcher);
    run_feeds(dispatcher);
    if (RMC_UNLIKELY(!rmc_list_empty(&dispatcher->due_producers)))
        run_producers(dispatcher);
    if (RMC_UNLIKELY(dispatcher->last_words))
        rmc_dispatch_notices(dispatcher);
    dispatcher->running = false;
}

bool rmc_dispatch_is_busy(const rmc_dispatcher_t *dispatcher)
{
    return !dispatcher->disabled &&
           !(rmc_list_empty(&dispatcher->events) && rmc_list_empty(&dispatcher->completing) &&
             rmc_list_empty(&dispatcher->due) && rmc_list_empty(&dispatcher->active) &&
             rmc_list_empty(&dispatcher->due_producers) && !dispatcher->last_words);
}

bool rmc_dispatch_rest(rmc_dispatcher_t *dispatcher)
{
    dispatcher->pause = 0;
    RMC_LIST_EACH (rmc_feed_t, feed, &dispatcher->active, in_turn)
        rmc_feed_rest(feed);
    return !rmc_dispatch_is_busy(dispatcher);
}

void rmc_dispatch_resume(rmc_channel_t *channel)
{
    channel->paused = false;
    rmc_channel_unblock(channel);
    RMC_LIST_EACH (rmc_kept_t, kept, &channel->hold.all, in_channel) {
        if (kept->slot != NULL)
            rmc_slot_refresh(kept->slot);
    }
}
