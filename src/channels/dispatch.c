#include "channels/dispatch.h"

#include "channels/attachment.h"
#include "channels/stream_reader.h"
#include "core/base/identity.h"

#include <stdlib.h>

/* How many completions, or held messages, one round runs at most. */
#define ROUND_CALLS 4096

/* Polling a feed costs a cache line a round, and waking it costs its sender more than that. So a
 * few are polled for a while after they run dry, and the rest go to sleep at once. */
#define POLLED_READERS 16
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
    rmc_list_init(&dispatcher->queueing);
    rmc_list_init(&dispatcher->target_lost);
    rmc_list_init(&dispatcher->sources);
    rmc_list_init(&dispatcher->due_sources);
    dispatcher->any = rmc_channel_create(dispatcher, "WILDCARD");
    if (dispatcher->any == NULL)
        return RMC_ENOMEM;
    dispatcher->any->direction = RMC_RECV;
    return 0;
}

static void stop_completing(rmc_channel_t *channel)
{
    rmc_list_remove(&channel->completions.in_completing);
    rmc_channel_unref(channel);
}

void rmc_dispatcher_fini(rmc_dispatcher_t *dispatcher)
{
    if (dispatcher->any == NULL)
        return;
    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &dispatcher->events, in_queue)
        rmc_queued_event_destroy(queued_event);
    RMC_LIST_EACH (rmc_channel_t, channel, &dispatcher->completing, completions.in_completing)
        stop_completing(channel);
    rmc_channel_shut(dispatcher->any);
    rmc_channel_unref(dispatcher->any);
    free(dispatcher->iov);
}

/* The program has closed the channel, and cares only for what became of its messages. */
static bool is_obsolete(const rmc_event_t *event)
{
    return event->channel != NULL && event->channel->closed && event->kind != RMC_EVENT_UNDELIVERED;
}

/* Returns false if a callback has disabled the node. `audience` then says who is next. */
static bool notify_extensions(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                              rmc_next_handler_t *next_handler)
{
    if (next_handler->stage == RMC_TO_SOURCES) {
        RMC_LIST_EACH (rmc_delivery_source_t, delivery_source, &dispatcher->sources, in_dispatcher)
            delivery_source->on_event(delivery_source, event);
        *next_handler = (rmc_next_handler_t){RMC_TO_EXTENSIONS, dispatcher->attachments};
    }
    while (next_handler->attachment != NULL && !is_obsolete(event)) {
        rmc_attachment_t *each = next_handler->attachment;
        rmc_dispatch_enter(dispatcher);
        each->extension->on_event(event, each->state);
        rmc_dispatch_leave(dispatcher);
        next_handler->attachment = each->next;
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
           channel->delivery_source != NULL;
}

/* Returns as tell_extensions does. */
static bool announce(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                     rmc_next_handler_t *next_handler)
{
    bool logged = next_handler->stage == RMC_TO_PROGRAM;

    if (!notify_extensions(dispatcher, event, next_handler))
        return false;
    rmc_log_level_t level = rmc_event_level(event);
    bool logging = !logged && dispatcher->on_log != NULL && level <= dispatcher->log_level;
    if (is_hidden(event) || is_obsolete(event) || (!logging && dispatcher->on_event == NULL))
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
    *next_handler = (rmc_next_handler_t){.stage = RMC_TO_PROGRAM};
    if (dispatcher->on_event == NULL || is_obsolete(event))
        return true;
    if (dispatcher->disabled)
        return false;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_event(&described, dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
    return true;
}

/* An event that some have heard is older than all that are queued. */
static void put_first(rmc_dispatcher_t *dispatcher, rmc_queued_event_t *queued_event)
{
    rmc_list_insert_before(dispatcher->events.next, &queued_event->in_queue);
}

static void embed(rmc_queued_event_t *queued_event, const rmc_event_t *event,
                  rmc_next_handler_t next_handler)
{
    *queued_event =
        (rmc_queued_event_t){.event = *event, .embedded = true, .next_handler = next_handler};
    rmc_channel_ref(event->channel);
}

/* For an event with no note of its own. One note serves all such events, since a suspended event is
 * the first to run once the node is enabled. */
static void announce_or_suspend(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                                rmc_next_handler_t next_handler)
{
    if (announce(dispatcher, event, &next_handler))
        return;
    embed(&dispatcher->suspended, event, next_handler);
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
    rmc_queued_event_t *queued_event = rmc_queued_event_create(event);

    if (queued_event == NULL) {
        if (event->kind != RMC_EVENT_LOSS && event->kind != RMC_EVENT_UNDELIVERED)
            return;
        queued_event = event->kind == RMC_EVENT_LOSS ? &event->channel->spare_loss
                                                     : &event->channel->spare_undelivered;
        if (rmc_listed(&queued_event->in_queue)) {
            widen(&queued_event->event, event);
            return;
        }
        embed(queued_event, event, (rmc_next_handler_t){.stage = RMC_TO_SOURCES});
    }
    rmc_list_append(&dispatcher->events, &queued_event->in_queue);
}

void rmc_dispatch_event(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    if (dispatcher->disabled || rmc_listed(&dispatcher->suspended.in_queue))
        rmc_dispatch_queue(dispatcher, event);
    else
        announce_or_suspend(dispatcher, event, (rmc_next_handler_t){.stage = RMC_TO_SOURCES});
}

static bool may_go_on(const rmc_dispatcher_t *dispatcher)
{
    return !dispatcher->disabled && !dispatcher->yielding;
}

static void run_events(rmc_dispatcher_t *dispatcher)
{
    rmc_queued_event_t *queued_event;
    while (!dispatcher->disabled &&
           (queued_event = RMC_LIST_POP(&dispatcher->events, rmc_queued_event_t, in_queue)) !=
               NULL) {
        if (queued_event->run != NULL) {
            queued_event->run(queued_event, dispatcher);
            if (!queued_event->embedded)
                free(queued_event);
        } else if (queued_event->embedded) {
            /* A callback may need the note again, so the event and its reference are taken out. */
            rmc_event_t event = queued_event->event;
            announce_or_suspend(dispatcher, &event, queued_event->next_handler);
            rmc_channel_unref(event.channel);
        } else if (announce(dispatcher, &queued_event->event, &queued_event->next_handler)) {
            rmc_queued_event_destroy(queued_event);
        } else {
            put_first(dispatcher, queued_event);
        }
    }
}

static void run_completions(rmc_dispatcher_t *dispatcher, size_t most)
{
    rmc_list_t *list = &dispatcher->completing;
    for (size_t i = 0; i < most && !dispatcher->disabled && !rmc_list_empty(list); i++) {
        rmc_channel_t *channel = RMC_LIST_FIRST(list, rmc_channel_t, completions.in_completing);
        if (!rmc_completion_queue_run_next(channel))
            stop_completing(channel);
    }
}

/* A slot of the wildcard channel may hold messages of paused channels, which must wait. */
static rmc_queued_message_t *first_unpaused(rmc_posted_receive_t *posted)
{
    if (posted->channel->paused)
        return NULL;
    RMC_LIST_EACH (rmc_queued_message_t, queued, &posted->pending, in_queue) {
        if (!queued->message.channel->paused)
            return queued;
    }
    return NULL;
}

RMC_NOINLINE static void deliver_pending(rmc_dispatcher_t *dispatcher, rmc_posted_receive_t *posted,
                                         rmc_queued_message_t *queued)
{
    rmc_channel_t *channel = rmc_channel_ref(queued->message.channel);

    rmc_pending_queue_take(queued);
    int rc = rmc_dispatch_deliver(dispatcher, posted, &queued->message);
    if (rc == RMC_ENOMEM)
        dispatcher->out_of_memory = dispatcher->yielding = true;
    if (rc == 0) {
        rmc_pending_queue_release(queued);
    } else if (rc != RMC_EPROTO && !channel->closed) {
        rmc_pending_queue_put_back(queued);
    } else {
        if (queued->reader != NULL)
            rmc_stream_reader_fail(queued->reader, queued->message.seq, rc);
        rmc_pending_queue_release(queued);
    }
    rmc_channel_unref(channel);
}

static void run_pending(rmc_dispatcher_t *dispatcher)
{
    for (int i = 0; i < ROUND_CALLS && !rmc_list_empty(&dispatcher->due); i++) {
        if (!may_go_on(dispatcher) || !rmc_list_empty(&dispatcher->events))
            return;
        rmc_posted_receive_t *posted = RMC_LIST_POP(&dispatcher->due, rmc_posted_receive_t, in_due);
        rmc_queued_message_t *queued = first_unpaused(posted);
        if (queued != NULL)
            deliver_pending(dispatcher, posted, queued);
    }
}

/* A pause is cut short if nothing has come by its PAUSE_LOOK'th step: nobody is writing. */
static void take_pause(rmc_dispatcher_t *dispatcher)
{
    for (unsigned i = 0; i < dispatcher->pause; i++) {
        rmc_relax();
        if (i == PAUSE_LOOK && !rmc_stream_readers_have_message(&dispatcher->active))
            break;
    }
    dispatcher->pause = 0;
}

static void run_readers(rmc_dispatcher_t *dispatcher)
{
    take_pause(dispatcher);

    rmc_list_t round;
    rmc_list_init(&round);
    rmc_list_splice(&round, &dispatcher->active);

    /* Events and held messages are older than anything in a log, so they go first. */
    for (unsigned polled = 0; !rmc_list_empty(&round) && may_go_on(dispatcher) &&
                              rmc_list_empty(&dispatcher->events) &&
                              rmc_list_empty(&dispatcher->due);) {
        rmc_stream_reader_t *reader = RMC_LIST_POP(&round, rmc_stream_reader_t, in_turn);
        rmc_list_append(&dispatcher->active, &reader->in_turn);
        if (rmc_stream_reader_run(reader))
            reader->idle_polls = 0;
        else if (++polled > POLLED_READERS || ++reader->idle_polls > POLLS_BEFORE_REST)
            rmc_stream_reader_stop_polling(reader);
    }
    rmc_list_splice(&round, &dispatcher->active);
    rmc_list_splice(&dispatcher->active, &round);
}

static void run_sources(rmc_dispatcher_t *dispatcher)
{
    rmc_list_t round;
    rmc_list_init(&round);
    rmc_list_splice(&round, &dispatcher->due_sources);

    while (!rmc_list_empty(&round) && !dispatcher->disabled) {
        rmc_delivery_source_t *delivery_source =
            RMC_LIST_POP(&round, rmc_delivery_source_t, in_due);
        delivery_source->run(delivery_source);
    }
    rmc_list_splice(&dispatcher->due_sources, &round);
}

void rmc_dispatch_serve(rmc_dispatcher_t *dispatcher, rmc_waiter_t *waiter)
{
    rmc_posted_receive_t *posted = waiter->posted;

    /* A loss event must come before the messages that follow it. */
    if (RMC_UNLIKELY(!rmc_list_empty(&dispatcher->events) ||
                     posted->waiters.next != &waiter->in_posted ||
                     dispatcher->delivery.posted == posted))
        return;
    rmc_queued_message_t *queued = first_unpaused(posted);
    if (RMC_UNLIKELY(queued != NULL)) {
        if (queued->reader != NULL)
            queued->reader->served = true;
        deliver_pending(dispatcher, posted, queued);
    } else if (RMC_LIKELY(!dispatcher->running && rmc_list_empty(&posted->pending))) {
        RMC_LIST_EACH (rmc_stream_reader_t, reader, &dispatcher->active, in_turn) {
            if (rmc_stream_reader_serve(reader, posted))
                return;
        }
    }
}

void rmc_dispatch_flush_events(rmc_dispatcher_t *dispatcher)
{
    dispatcher->running = true;
    do {
        run_events(dispatcher);
        run_completions(dispatcher, SIZE_MAX);
    } while (!dispatcher->disabled && !rmc_list_empty(&dispatcher->events));
    dispatcher->flush_requested = false;
    dispatcher->running = false;
}

void rmc_dispatch_run(rmc_dispatcher_t *dispatcher)
{
    dispatcher->running = true;
    dispatcher->yielding = dispatcher->out_of_memory = false;
    run_events(dispatcher);
    run_completions(dispatcher, ROUND_CALLS);
    run_pending(dispatcher);
    run_readers(dispatcher);
    if (RMC_UNLIKELY(!rmc_list_empty(&dispatcher->due_sources)))
        run_sources(dispatcher);
    if (RMC_UNLIKELY(dispatcher->flush_requested))
        rmc_dispatch_flush_events(dispatcher);
    dispatcher->running = false;
}

bool rmc_dispatch_is_busy(const rmc_dispatcher_t *dispatcher)
{
    return !dispatcher->disabled &&
           !(rmc_list_empty(&dispatcher->events) && rmc_list_empty(&dispatcher->completing) &&
             rmc_list_empty(&dispatcher->due) && rmc_list_empty(&dispatcher->active) &&
             rmc_list_empty(&dispatcher->due_sources) && !dispatcher->flush_requested);
}

bool rmc_dispatch_prepare_sleep(rmc_dispatcher_t *dispatcher)
{
    dispatcher->pause = 0;
    RMC_LIST_EACH (rmc_stream_reader_t, reader, &dispatcher->active, in_turn)
        rmc_stream_reader_stop_polling(reader);
    return !rmc_dispatch_is_busy(dispatcher);
}

void rmc_dispatch_resume(rmc_channel_t *channel)
{
    channel->paused = false;
    rmc_channel_unblock(channel);
    RMC_LIST_EACH (rmc_queued_message_t, queued, &channel->pending.all, in_channel) {
        if (queued->posted != NULL)
            rmc_posted_receive_refresh(queued->posted);
    }
}
