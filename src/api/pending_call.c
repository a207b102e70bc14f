#include "api/pending_call.h"

#include <stdlib.h>

/* The round in which the alarm runs ends with the checks. */
static void on_alarm(rmc_alarm_t *alarm)
{
    (void)alarm;
}

void rmc_pending_calls_init(rmc_node_t *node)
{
    rmc_alarm_init(&rmc_node_pending_calls(node)->alarm, node, on_alarm);
    rmc_node_pending_calls(node)->alarm_ns = RMC_NEVER;
}

static void set_alarm(rmc_pending_calls_t *calls, uint64_t at_ns)
{
    if (at_ns < calls->alarm_ns)
        rmc_alarm_set(&calls->alarm, calls->alarm_ns = at_ns);
}

void rmc_pending_calls_wake(rmc_node_t *node)
{
    rmc_pending_calls_t *calls = rmc_node_pending_calls(node);

    if (!rmc_list_empty(&calls->all))
        rmc_alarm_set(&calls->alarm, calls->alarm_ns = 0);
}

static void run_done(rmc_queued_event_t *queued_event, rmc_dispatcher_t *dispatcher)
{
    rmc_pending_call_t *call = RMC_OWNER(queued_event, rmc_pending_call_t, queued_event);
    rmc_channel_t *channel = call->channel;

    if (dispatcher == NULL) {
        queued_event->embedded = false; /* so that rmc_queued_event_destroy frees the call */
        return;
    }
    while (channel != NULL && channel->closed && !rmc_dispatch_is_disabled(dispatcher) &&
           rmc_completion_queue_run_next(channel))
        continue;
    queued_event->embedded = rmc_dispatch_is_disabled(dispatcher);
    if (queued_event->embedded) {
        rmc_list_insert_before(dispatcher->events.next, &queued_event->in_queue);
        return;
    }
    if (call->done != NULL) {
        rmc_dispatch_enter(dispatcher);
        call->done(call->status, call->arg);
        rmc_dispatch_leave(dispatcher);
    }
    rmc_channel_unref(channel);
}

void *rmc_pending_call_start(rmc_node_t *node, rmc_channel_t *channel, size_t size,
                             rmc_check_fn check, rmc_done_fn done, void *arg, int timeout_ms)
{
    rmc_pending_call_t *call = calloc(1, size);
    if (call == NULL)
        return NULL;

    *call = (rmc_pending_call_t){
        .queued_event = {.run = run_done, .event.channel = rmc_channel_ref(channel)},
        .node = node,
        .channel = channel,
        .check = check,
        .deadline_ns = rmc_node_deadline_ns(node, timeout_ms),
        .done = done,
        .arg = arg,
    };
    rmc_list_append(&rmc_node_pending_calls(node)->all, &call->in_node);
    if (channel != NULL)
        rmc_list_append(&channel->pending_calls, &call->in_channel);
    rmc_pending_calls_wake(node);
    return call;
}

static void finish(rmc_pending_call_t *call, int status)
{
    rmc_list_remove(&call->in_node);
    rmc_list_remove(&call->in_channel);
    rmc_list_remove(&call->queued_event.in_queue);
    call->status = status;
    rmc_list_append(&rmc_node_dispatcher(call->node)->events, &call->queued_event.in_queue);
}

void rmc_pending_calls_end(rmc_channel_t *channel)
{
    RMC_LIST_EACH (rmc_pending_call_t, call, &channel->pending_calls, in_channel)
        finish(call, RMC_ECLOSED);
}

void rmc_pending_calls_check(rmc_node_t *node)
{
    rmc_pending_calls_t *calls = rmc_node_pending_calls(node);
    uint64_t now_ns = rmc_node_now_ns(node);
    uint64_t next_ns = RMC_NEVER;
    rmc_list_t unchecked;

    if (rmc_dispatch_is_disabled(rmc_node_dispatcher(node)) && !rmc_node_is_leaving(node))
        return;
    if (calls->alarm_ns <= now_ns) {
        rmc_alarm_cancel(&calls->alarm);
        calls->alarm_ns = RMC_NEVER;
    }
    /* A check that closes a channel ends other calls, and its own. */
    rmc_list_init(&unchecked);
    rmc_list_splice(&unchecked, &calls->all);
    for (rmc_pending_call_t *call;
         (call = RMC_LIST_POP(&unchecked, rmc_pending_call_t, in_node)) != NULL;) {
        rmc_list_append(&calls->all, &call->in_node);
        call->check_ns = call->deadline_ns;
        int status = call->check(call, now_ns >= call->deadline_ns);
        if (status != RMC_EAGAIN)
            finish(call, status);
        else
            next_ns = rmc_min(next_ns, call->check_ns);
    }
    set_alarm(calls, next_ns);
}
