/* Closing channels. */
#include "api/channel/channel.h"
#include "api/internal.h"
#include "api/pending_call.h"
#include "api/send/queue.h"
#include "api/timing.h"

#include <stdlib.h>

static bool has_observer_behind(rmc_channel_t *channel)
{
    if (!rmc_channel_has_send_stream(channel))
        return false;
    rmc_node_lock_passive(channel->node);
    bool behind = rmc_send_stream_has_observer_behind(rmc_channel_send_stream(channel));
    rmc_node_unlock_passive(channel->node);
    return behind;
}

/* An extension whose send found the window full may send more after RMC_EVENT_WRITABLE. */
static bool may_send_more(rmc_channel_t *channel)
{
    const rmc_dispatcher_t *dispatcher = channel->dispatcher;

    if (!channel->shared.is_private || !rmc_channel_has_send_stream(channel) ||
        rmc_dispatch_is_disabled(dispatcher))
        return false;
    return channel->owes_writable || dispatcher->running || !rmc_list_empty(&dispatcher->events);
}

rmc_close_wait_t rmc_plain_prepare_close(rmc_channel_t *channel)
{
    const rmc_dispatcher_t *dispatcher = channel->dispatcher;

    /* In a callback the program may still post a receive, and so may one that is due to run. */
    if (!dispatcher->running &&
        (rmc_dispatch_is_disabled(dispatcher) || rmc_list_empty(&dispatcher->due)))
        rmc_channel_abandon_stuck(channel);
    if (!rmc_channel_is_settled(channel, rmc_channel_next_seq(channel)) || may_send_more(channel))
        return RMC_CLOSE_UNSETTLED;
    return has_observer_behind(channel) ? RMC_CLOSE_OBSERVERS : RMC_CLOSE_READY;
}

static rmc_close_wait_t prepare_close(rmc_channel_t *channel)
{
    return channel->queued_sends.messages > 0 ? RMC_CLOSE_UNSETTLED
                                              : channel->ops->prepare_close(channel);
}

static void raise_to(rmc_close_wait_t *worst, rmc_close_wait_t awaited)
{
    if (awaited > *worst)
        *worst = awaited;
}

static rmc_close_wait_t prepare_close_all(rmc_node_t *node)
{
    rmc_close_wait_t worst = rmc_node_awaits_accesses(node) ? RMC_CLOSE_UNSETTLED : RMC_CLOSE_READY;

    raise_to(&worst, prepare_close(rmc_node_directs(node)->inbox));
    raise_to(&worst, prepare_close(rmc_node_directs(node)->lane));
    RMC_LIST_EACH (rmc_channel_t, channel, &rmc_node_channels(node)->channels, in_registry)
        raise_to(&worst, prepare_close(channel));
    RMC_LIST_EACH (rmc_channel_t, channel, &rmc_node_directs(node)->senders, in_registry)
        raise_to(&worst, prepare_close(channel));
    return worst;
}

uint64_t rmc_close_check(rmc_node_t *node, rmc_channel_t *channel, uint64_t *grace_end_ns)
{
    rmc_close_wait_t awaited = channel != NULL ? prepare_close(channel) : prepare_close_all(node);

    if (awaited != RMC_CLOSE_OBSERVERS)
        return awaited == RMC_CLOSE_READY ? 0 : RMC_NEVER;
    uint64_t now_ns = rmc_node_now_ns(node);
    if (*grace_end_ns == 0)
        *grace_end_ns = now_ns + RMC_OBSERVER_GRACE_NS;
    return now_ns < *grace_end_ns ? now_ns + RMC_OBSERVER_CHECK_NS : 0;
}

void rmc_node_drain_for_close(rmc_node_t *node, rmc_channel_t *channel, uint64_t deadline_ns)
{
    rmc_wait_t wait = {0};
    uint64_t grace_end_ns = 0;

    while (channel == NULL || !channel->closed) {
        uint64_t check_ns = rmc_close_check(node, channel, &grace_end_ns);
        if (check_ns == 0)
            return;
        wait.deadline_ns = rmc_min(deadline_ns, check_ns);
        int rc = rmc_node_wait(node, &wait);
        if (rc != 0 && (rc != RMC_ETIMEDOUT || wait.deadline_ns == deadline_ns))
            return;
    }
}

/* Under the engine's lock. */
static void end_stream(rmc_channel_t *channel)
{
    /* Whatever can still go out does so ahead of the stream's end. */
    rmc_send_stream_on_append(rmc_channel_send_stream(channel), false);
    rmc_engine_run(rmc_node_engine(channel->node));
    rmc_channel_close_stream(channel);
}

void rmc_plain_shut_direction(rmc_channel_t *channel, unsigned direction)
{
    if (direction == RMC_XMIT)
        end_stream(channel);
    else
        rmc_channel_unsubscribe(channel);
}

/* Under the engine's lock, which this releases. */
static void announce_close(rmc_node_t *node)
{
    rmc_news_collect(rmc_node_streams(node), rmc_node_dispatcher(node));
    rmc_news_report(rmc_node_dispatcher(node));
    rmc_engine_run(rmc_node_engine(node));
    rmc_node_unlock(node);
    rmc_node_wake_waiters(node);
}

static int status_of_all(rmc_channel_t *channel)
{
    return rmc_completion_queue_drain_status(&channel->completions, rmc_channel_next_seq(channel));
}

int rmc_node_shut_channel(rmc_node_t *node, rmc_channel_t *channel)
{
    rmc_channels_remove(rmc_node_channels(node), channel);
    rmc_node_forget_direct(node, channel);
    rmc_channel_shut(channel);
    rmc_send_queue_drop(channel, RMC_ECLOSED);
    int status = channel->ops->shut(channel);

    rmc_node_lock(node);
    if (rmc_channel_has_send_stream(channel)) {
        end_stream(channel);
        status = status_of_all(channel);
    }
    rmc_channel_unsubscribe(channel);
    announce_close(node);

    rmc_pending_calls_end(channel);
    channel->orphaned = channel->calls > 0;
    if (!channel->orphaned)
        rmc_channel_unref(channel);
    return status;
}

static bool sends(const rmc_channel_t *channel)
{
    return rmc_channel_has_send_stream(channel) || channel->delivery_source != NULL;
}

static int check_closable(const rmc_channel_t *channel)
{
    rmc_node_t *node = channel->node;

    if (channel == rmc_node_directs(node)->inbox || channel == rmc_node_directs(node)->lane ||
        channel == rmc_node_dispatcher(node)->any)
        return RMC_EINVAL;
    return channel->opens == 0 ? RMC_ECLOSED : 0;
}

/* Whether the channel outlasts this close, which is then only a drain. The node keeps a direct
 * channel for as long as its peer lives. */
static bool stays_open(const rmc_channel_t *channel)
{
    return channel->opens > 1 || rmc_node_keeps_direct(channel->node, channel);
}

/* After such a drain. Returns whether the channel has been shut after all. */
static bool give_up_open(rmc_channel_t *channel)
{
    if (channel->closed || channel->opens == 0 || --channel->opens > 0 ||
        rmc_node_keeps_direct(channel->node, channel))
        return false;
    rmc_node_shut_channel(channel->node, channel);
    return true;
}

/* A close cannot be tried again. */
static int drain_once(rmc_channel_t *channel, int timeout_ms)
{
    int rc = sends(channel) ? rmc_node_drain(channel, timeout_ms) : 0;
    return rc == RMC_EAGAIN || rc == RMC_EINTR ? RMC_EPARTIAL : rc;
}

static int close_channel(rmc_channel_t *channel, int timeout_ms)
{
    rmc_node_t *node = channel->node;

    int rc = check_closable(channel);
    if (rc != 0)
        return rc;
    if (timeout_ms != 0)
        rmc_node_heed_interrupts(node);
    if (stays_open(channel)) {
        rc = drain_once(channel, timeout_ms);
        if (give_up_open(channel))
            rmc_node_flush_events(node);
        return rc;
    }

    channel->opens = 0;
    if (sends(channel))
        rmc_node_drain_for_close(node, channel, rmc_node_deadline_ns(node, timeout_ms));
    if (channel->closed)
        return RMC_ECLOSED;
    rc = rmc_node_shut_channel(node, channel);
    rmc_node_flush_events(node);
    return rc;
}

int rmc_channel_close(rmc_channel_t *channel, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, timeout_ms);
    return rmc_channel_call_end(channel, rc != 0 ? rc : close_channel(channel, timeout_ms));
}

typedef struct closing {
    rmc_pending_call_t call;
    uint64_t grace_end_ns;
    uint64_t end_seq;
} closing_t;

static int check_last_close(rmc_pending_call_t *call, bool is_overdue)
{
    closing_t *closing = RMC_OWNER(call, closing_t, call);
    uint64_t check_ns = sends(call->channel)
                            ? rmc_close_check(call->node, call->channel, &closing->grace_end_ns)
                            : 0;

    call->check_ns = rmc_min(call->check_ns, check_ns);
    if (check_ns != 0 && !is_overdue && rmc_node_fatal_error(call->node) == 0)
        return RMC_EAGAIN;
    return rmc_node_shut_channel(call->node, call->channel);
}

static int check_other_close(rmc_pending_call_t *call, bool is_overdue)
{
    rmc_channel_t *channel = call->channel;
    uint64_t end_seq = RMC_OWNER(call, closing_t, call)->end_seq;

    if (sends(channel) && !rmc_channel_is_settled(channel, end_seq) && !is_overdue &&
        rmc_channel_failure(channel) == 0)
        return RMC_EAGAIN;
    int status = sends(channel) ? rmc_channel_drain_result(channel, end_seq) : 0;
    give_up_open(channel);
    return status;
}

int rmc_channel_close_notify(rmc_channel_t *channel, rmc_done_fn done, void *arg, int timeout_ms)
{
    if (channel == NULL || done == NULL || timeout_ms < RMC_FOREVER)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, 0);
    if (rc != 0 || (rc = check_closable(channel)) != 0)
        return rmc_channel_call_end(channel, rc);

    bool is_last = !stays_open(channel);
    closing_t *closing = rmc_pending_call_start(channel->node, channel, sizeof *closing,
                                                is_last ? check_last_close : check_other_close,
                                                done, arg, timeout_ms);
    if (closing == NULL)
        return rmc_channel_call_end(channel, RMC_ENOMEM);
    closing->end_seq = rmc_channel_end_seq(channel);
    channel->opens -= is_last;
    return rmc_channel_call_end(channel, 0);
}

static int close_direction(rmc_channel_t *channel, unsigned direction, int timeout_ms)
{
    rmc_node_t *node = channel->node;
    int status = 0;

    if (channel->ops->shut_direction == NULL) {
        rmc_node_log(node, RMC_LOG_ERROR,
                     "a member of an agreed channel closes both directions together");
        return RMC_EINVAL;
    }
    if (direction == RMC_XMIT) {
        if (timeout_ms != 0)
            rmc_node_heed_interrupts(node);
        rmc_wait_t wait = {.deadline_ns = rmc_node_deadline_ns(node, timeout_ms)};
        while (!channel->closed && (channel->direction & RMC_XMIT) &&
               !rmc_channel_is_settled(channel, rmc_channel_end_seq(channel)) &&
               rmc_node_wait(node, &wait) == 0)
            continue;
        if (channel->closed || !(channel->direction & RMC_XMIT))
            return RMC_ECLOSED;
        /* A callback may have closed the other direction meanwhile. */
        if (channel->direction == RMC_XMIT)
            return close_channel(channel, 0);
        rmc_send_queue_drop(channel, RMC_ECLOSED);
    } else {
        rmc_channel_stop_receiving(channel);
    }
    channel->direction &= ~direction;
    channel->opens -= channel->opens > 1;

    rmc_node_lock(node);
    channel->ops->shut_direction(channel, direction);
    if (direction == RMC_XMIT) {
        status = status_of_all(channel);
        channel->reserved = channel->reservation_awaited = channel->owes_writable = false;
        free(channel->reservation);
        channel->reservation = NULL;
    }
    rmc_channel_recount_unready(rmc_node_streams(node), channel);
    announce_close(node);
    rmc_node_flush_events(node);
    return status;
}

int rmc_channel_close_direction(rmc_channel_t *channel, unsigned direction, int timeout_ms)
{
    if (channel == NULL || (direction != RMC_XMIT && direction != RMC_RECV))
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, direction, timeout_ms);
    if (rc == 0 && (rc = check_closable(channel)) == 0)
        rc = channel->direction == direction ? close_channel(channel, timeout_ms)
                                             : close_direction(channel, direction, timeout_ms);
    return rmc_channel_call_end(channel, rc);
}
