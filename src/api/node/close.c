/* Closing a node, with or without waiting. The last call to return then destroys it. */
#include "api/node/close.h"

#include "api/channel/channel.h"
#include "api/internal.h"
#include "api/pending_call.h"
#include "api/timing.h"

#include <stdlib.h>

typedef enum stage { DRAINING, FLUSHING, LEAVING } stage_t;

/* A close that does not wait. Unlike other pending calls, it lasts until the node is destroyed. */
typedef struct rmc_node_closing {
    rmc_pending_call_t call;
    stage_t stage;
    uint64_t grace_end_ns;
    rmc_list_t shut_channels; /* each with a reference, so that its handle stays valid */
} closing_t;

static int shut_each(rmc_node_t *node, rmc_list_t *channels, int status, rmc_list_t *kept)
{
    rmc_channel_t *channel;
    while ((channel = RMC_LIST_FIRST(channels, rmc_channel_t, in_registry)) != NULL) {
        bool counts = !channel->shared.is_private;
        int own = rmc_node_shut_channel(node, rmc_channel_ref(channel));
        status = counts ? rmc_worse_status(status, own) : status;
        if (kept != NULL)
            rmc_list_append(kept, &channel->in_registry);
        else
            rmc_channel_unref(channel);
    }
    return status;
}

static void shut_inbox(rmc_channel_t *inbox)
{
    rmc_channel_shut(inbox);
    rmc_pending_calls_end(inbox);
}

/* Returns the result of the close. `kept` may be NULL. */
static int shut_all(rmc_node_t *node, rmc_list_t *kept)
{
    rmc_directs_t *directs = rmc_node_directs(node);
    int status = rmc_worse_status(rmc_node_end_accesses(node), directs->retired_status);

    status = shut_each(node, &rmc_node_channels(node)->channels, status, kept);
    status = shut_each(node, &directs->senders, status, kept);
    shut_inbox(directs->inbox);
    shut_inbox(directs->lane);
    shut_inbox(rmc_node_dispatcher(node)->any);
    return status;
}

int rmc_node_close(rmc_node_t *node, int timeout_ms)
{
    if (node == NULL)
        return 0;
    /* A forked child shares the sockets, and anything it said on them would be in our name. */
    if (rmc_node_is_inherited(node))
        return RMC_ECLOSED;

    int rc = rmc_call_begin(node, timeout_ms < 0 ? RMC_FOREVER : timeout_ms);
    if (rc != 0 || rmc_node_is_closing(node))
        return rmc_call_end(node, rc != 0 ? rc : RMC_ECLOSED);

    uint64_t deadline_ns = rmc_node_deadline_ns(node, timeout_ms);
    rmc_node_heed_interrupts(node);
    rmc_node_begin_close(node, deadline_ns);
    rmc_node_close_extensions(node);
    rmc_node_drain_for_close(node, NULL, deadline_ns);
    rc = shut_all(node, NULL);
    rmc_node_flush_events(node);

    rmc_node_end_close(node);
    return rmc_call_end(node, rc);
}

static void unsubscribe_inbox(rmc_node_t *node, rmc_channel_t *inbox)
{
    if (inbox == NULL)
        return;
    rmc_channel_shut(inbox);
    rmc_channel_unsubscribe(inbox);
    rmc_news_collect(rmc_node_streams(node), rmc_node_dispatcher(node));
    rmc_news_report(rmc_node_dispatcher(node));
}

/* Under the engine's lock, unless the drivers have stopped. */
static void stop_receiving(rmc_node_t *node)
{
    unsubscribe_inbox(node, rmc_node_directs(node)->inbox);
    unsubscribe_inbox(node, rmc_node_directs(node)->lane);
    rmc_rma_close(rmc_node_rma(node));
}

static int check_close(rmc_pending_call_t *call, bool is_overdue)
{
    closing_t *closing = RMC_OWNER(call, closing_t, call);
    rmc_node_t *node = call->node;
    rmc_dispatcher_t *dispatcher = rmc_node_dispatcher(node);

    if (closing->stage == DRAINING) {
        uint64_t check_ns = rmc_close_check(node, NULL, &closing->grace_end_ns);
        call->check_ns = rmc_min(call->check_ns, check_ns);
        if (check_ns != 0 && !is_overdue && rmc_node_fatal_error(node) == 0)
            return RMC_EAGAIN;
        call->status = shut_all(node, &closing->shut_channels);
        dispatcher->flush_requested = true;
        closing->stage = FLUSHING;
    }
    call->check_ns = rmc_node_now_ns(node) + RMC_GOODBYE_CHECK_NS;
    if (closing->stage == FLUSHING && dispatcher->flush_requested)
        return RMC_EAGAIN;

    rmc_node_lock(node);
    if (closing->stage == FLUSHING) {
        rmc_node_begin_leaving(node);
        stop_receiving(node);
        closing->stage = LEAVING;
    }
    bool has_left = rmc_node_continue_goodbye(node);
    rmc_node_unlock(node);
    if (has_left) {
        rmc_list_remove(&call->in_node);
        dispatcher->calls++; /* `done` runs before the call that drives the node returns */
        rmc_node_end_close(node);
    }
    return RMC_EAGAIN;
}

int rmc_node_close_notify(rmc_node_t *node, rmc_done_fn done, void *arg, int timeout_ms)
{
    if (node == NULL || done == NULL || timeout_ms < RMC_FOREVER)
        return RMC_EINVAL;
    if (rmc_node_is_inherited(node))
        return RMC_ECLOSED;
    int rc = rmc_call_begin(node, 0);
    if (rc != 0 || rmc_node_is_closing(node))
        return rmc_call_end(node, RMC_ECLOSED);
    if (rmc_dispatch_is_disabled(rmc_node_dispatcher(node)))
        return rmc_call_end(node, RMC_EDISABLED);

    closing_t *closing =
        rmc_pending_call_start(node, NULL, sizeof *closing, check_close, done, arg, timeout_ms);
    if (closing == NULL)
        return rmc_call_end(node, RMC_ENOMEM);
    /* The checks must not begin while the extensions close, which lets go of the program's lock. */
    rmc_list_remove(&closing->call.in_node);
    rmc_list_init(&closing->shut_channels);
    rmc_node_pending_calls(node)->closing = closing;
    rmc_node_begin_close(node, closing->call.deadline_ns);
    rmc_node_close_extensions(node);
    rmc_list_append(&rmc_node_pending_calls(node)->all, &closing->call.in_node);
    rmc_pending_calls_wake(node);
    return rmc_call_end(node, 0);
}

int rmc_node_take_result(rmc_node_t *node)
{
    if (node == NULL)
        return RMC_EINVAL;
    int status = rmc_call_begin(node, 0);
    if (status != 0)
        return rmc_call_end(node, status);

    rmc_directs_t *directs = rmc_node_directs(node);
    rmc_list_t *lists[] = {&rmc_node_channels(node)->channels, &directs->senders};
    status = directs->retired_status;
    directs->retired_status = 0;
    for (size_t i = 0; i < RMC_COUNT(lists); i++) {
        RMC_LIST_EACH (rmc_channel_t, channel, lists[i], in_registry) {
            if (!channel->shared.is_private && (channel->direction & RMC_XMIT))
                status = rmc_worse_status(status, rmc_node_take_channel_result(channel));
        }
    }
    return rmc_call_end(node, status);
}

void rmc_node_destroy(rmc_node_t *node)
{
    closing_t *closing = rmc_node_pending_calls(node)->closing;

    rmc_node_stop_drivers(node);
    rmc_node_destroy_extensions(node);
    rmc_alarm_cancel(&rmc_node_pending_calls(node)->alarm);

    stop_receiving(node);
    rmc_engine_stop_replicas(rmc_node_engine(node));
    rmc_node_say_goodbye(node);
    /* Queued events refer to the engine's objects, so they are destroyed before the engine. */
    RMC_LIST_EACH (rmc_queued_event_t, queued_event, &rmc_node_dispatcher(node)->events, in_queue) {
        rmc_list_remove(&queued_event->in_queue);
        rmc_queued_event_destroy(queued_event);
    }
    rmc_engine_destroy(rmc_node_engine(node));
    rmc_channel_unref(rmc_node_directs(node)->inbox);
    rmc_channel_unref(rmc_node_directs(node)->lane);
    rmc_dispatcher_fini(rmc_node_dispatcher(node));
    if (closing != NULL) {
        RMC_LIST_EACH (rmc_channel_t, channel, &closing->shut_channels, in_registry)
            rmc_channel_unref(channel);
        closing->call.done(closing->call.status, closing->call.arg);
        free(closing);
    }
    rmc_node_free(node);
}
