/* Passing each event to extensions, the log callback and the program, in that order. */
#include "channels/attachment.h"
#include "channels/internal.h"

#include <assert.h>
#include <stdlib.h>

/* After the program closes a channel, only its undelivered events still matter. */
static bool is_obsolete(const rmc_event_t *event)
{
    return event->channel != NULL && event->channel->closed && event->kind != RMC_EVENT_UNDELIVERED;
}

/* Returns false if a callback has disabled the node. `next_handler` then says where to continue. */
static bool notify_extensions(rmc_dispatcher_t *dispatcher, const rmc_event_t *event,
                              rmc_next_handler_t *next_handler)
{
    if (next_handler->stage == RMC_TO_FIRST)
        *next_handler = (rmc_next_handler_t){RMC_TO_EXTENSIONS, dispatcher->attachments};
    while (next_handler->attachment != NULL && !is_obsolete(event)) {
        rmc_attachment_t *each = next_handler->attachment;
        rmc_dispatch_enter(dispatcher);
        each->extension.on_event(event, each->state);
        rmc_dispatch_leave(dispatcher);
        next_handler->attachment = each->next;
        if (dispatcher->disabled)
            return false;
    }
    return true;
}

/* Events of private channels are hidden from the program, except errors and stalls. A lane's
 * stalls are hidden too, as it stalls normally until the peer's extension starts. */
static bool is_hidden(const rmc_event_t *event)
{
    const rmc_channel_t *channel = event->channel;

    if (channel == NULL || !channel->shared.is_private || event->kind == RMC_EVENT_ERROR)
        return false;
    return event->kind != RMC_EVENT_STALLED || channel->settings.number == RMC_CHANNEL_LANE;
}

/* A failure gets one warning, and not one more for each channel. */
static rmc_log_level_t level_of(const rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    bool follows_from_failure =
        (event->kind == RMC_EVENT_LOSS || event->kind == RMC_EVENT_UNDELIVERED) &&
        event->status == RMC_EPEER && event->last_seq == RMC_SEQ_OPEN &&
        dispatcher->has_failed != NULL && dispatcher->has_failed(dispatcher->node, &event->peer);

    return follows_from_failure ? RMC_LOG_INFO : rmc_event_level(event);
}

static bool has_own_callback(const rmc_channel_t *channel)
{
    return channel != NULL && channel->on_event != NULL;
}

/* Returns as notify_extensions does. */
static bool announce(rmc_dispatcher_t *dispatcher, const rmc_event_t *raised,
                     rmc_next_handler_t *next_handler)
{
    bool logged = next_handler->stage == RMC_TO_PROGRAM;
    rmc_event_t event = *raised;

    if (event.peer.job == NULL)
        event.peer.rank = RMC_RANK_NONE;
    if (event.kind == RMC_EVENT_WRITABLE && next_handler->stage == RMC_TO_FIRST &&
        !rmc_queued_sends_on_writable(&event.channel->queued_sends))
        return true;
    if (!notify_extensions(dispatcher, &event, next_handler))
        return false;
    rmc_log_level_t level = level_of(dispatcher, &event);
    bool logging = !logged && rmc_dispatch_logs(dispatcher, level);
    if (is_hidden(&event) || is_obsolete(&event) ||
        (!logging && dispatcher->on_event == NULL && !has_own_callback(event.channel)))
        return true;

    char text[RMC_EVENT_TEXT_MAX];
    rmc_label_t label = {.host = ""};
    if (dispatcher->label != NULL && event.peer.job != NULL)
        label = dispatcher->label(dispatcher->node, &event.peer);
    event.host = label.host;
    rmc_event_describe(&event, text);
    event.text = text;

    if (logging) {
        rmc_dispatch_enter(dispatcher);
        dispatcher->on_log(level, text, dispatcher->arg);
        rmc_dispatch_leave(dispatcher);
    }
    *next_handler = (rmc_next_handler_t){.stage = RMC_TO_PROGRAM};
    bool own = has_own_callback(event.channel);
    rmc_event_fn on_event = own ? event.channel->on_event : dispatcher->on_event;
    void *arg = own ? event.channel->arg : dispatcher->arg;
    if (on_event == NULL || is_obsolete(&event))
        return true;
    if (dispatcher->disabled)
        return false;
    rmc_dispatch_enter(dispatcher);
    on_event(&event, arg);
    rmc_dispatch_leave(dispatcher);
    return true;
}

/* An event that some handlers have seen is older than every queued event. */
static void put_first(rmc_dispatcher_t *dispatcher, rmc_queued_event_t *queued_event)
{
    rmc_list_insert_before(dispatcher->events.next, &queued_event->in_queue);
}

static void embed(rmc_queued_event_t *queued_event, const rmc_event_t *event,
                  rmc_next_handler_t next_handler)
{
    assert(!rmc_listed(&queued_event->in_queue));
    *queued_event =
        (rmc_queued_event_t){.event = *event, .embedded = true, .next_handler = next_handler};
    rmc_channel_ref(event->channel);
}

/* For an event that is not in a queued event of its own. The single `suspended` is enough, since it
 * runs first once the node is enabled. */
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
        embed(queued_event, event, (rmc_next_handler_t){.stage = RMC_TO_FIRST});
    }
    rmc_list_append(&dispatcher->events, &queued_event->in_queue);
}

void rmc_dispatch_queue_shortage(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    if (rmc_listed(&dispatcher->shortage.in_queue))
        return;
    embed(&dispatcher->shortage, event, (rmc_next_handler_t){.stage = RMC_TO_FIRST});
    rmc_list_append(&dispatcher->events, &dispatcher->shortage.in_queue);
}

void rmc_dispatch_event(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    if (dispatcher->disabled || rmc_listed(&dispatcher->suspended.in_queue))
        rmc_dispatch_queue(dispatcher, event);
    else
        announce_or_suspend(dispatcher, event, (rmc_next_handler_t){.stage = RMC_TO_FIRST});
}

void rmc_dispatch_run_events(rmc_dispatcher_t *dispatcher)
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
            /* A callback may reuse the embedded struct, so the event and its reference are copied
             * out. */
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
