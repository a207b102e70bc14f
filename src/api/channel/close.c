/* Closing channels. */
#include "agreed/agreed.h"
#include "engine/program.h"
#include "engine/receiving/subscription.h"
#include "engine/sending/reader.h"

/* Observers never hold a sender up, but a closing one gives them this long to fetch the end. */
#define OBSERVER_GRACE_NS (100 * RMC_MS)
#define OBSERVER_CHECK_NS RMC_MS

static bool has_observer_behind(rmc_channel_t *channel)
{
    bool behind = false;

    if (channel->outbound == NULL)
        return false;
    pthread_mutex_lock(&channel->node->engine_lock);
    RMC_LIST_EACH (rmc_reader_t, reader, &channel->outbound->readers, in_outbound)
        behind |= reader->observer && reader->flow != NULL &&
                  reader->path.received < rmc_log_tail(&channel->log);
    pthread_mutex_unlock(&channel->node->engine_lock);
    return behind;
}

/* An extension that was refused for lack of room may send more when it is told of some. */
static bool may_send_more(rmc_channel_t *channel)
{
    const rmc_dispatcher_t *dispatcher = channel->dispatcher;

    if (!channel->is_private || channel->outbound == NULL || dispatcher->disabled)
        return false;
    pthread_mutex_lock(&channel->node->engine_lock);
    bool owed = channel->outbound->owes_writable;
    pthread_mutex_unlock(&channel->node->engine_lock);
    return owed || dispatcher->running || !rmc_list_empty(&dispatcher->events);
}

typedef struct fitness {
    bool unsettled;
    bool observed;
} fitness_t;

static void assess(rmc_channel_t *channel, fitness_t *fitness)
{
    const rmc_dispatcher_t *dispatcher = channel->dispatcher;

    /* An agreed channel answers for its carriers. */
    if (channel->delivery_source != NULL) {
        fitness->unsettled |= !channel->is_private && !rmc_agreed_wind_down(rmc_agreed_of(channel));
        return;
    }
    /* In a callback the program may still post a receive, and so may one that is due to run. */
    if (!dispatcher->running && (dispatcher->disabled || rmc_list_empty(&dispatcher->due)))
        rmc_channel_abandon_stuck(channel);
    fitness->unsettled |= !rmc_channel_is_settled(channel, channel->log.next_seq);
    fitness->unsettled |= may_send_more(channel);
    fitness->observed |= has_observer_behind(channel);
}

static fitness_t assess_all(rmc_node_t *node, rmc_channel_t *only)
{
    fitness_t fitness = {0};

    if (only != NULL) {
        assess(only, &fitness);
        return fitness;
    }
    assess(node->direct, &fitness);
    assess(node->lane, &fitness);
    RMC_LIST_EACH (rmc_channel_t, channel, &node->channels.channels, in_registry)
        assess(channel, &fitness);
    RMC_LIST_EACH (rmc_channel_t, channel, &node->directs, in_registry)
        assess(channel, &fitness);
    return fitness;
}

void rmc_node_drain_for_close(rmc_node_t *node, rmc_channel_t *channel, uint64_t deadline_ns)
{
    rmc_wait_t wait = {.deadline_ns = deadline_ns};
    uint64_t grace_end_ns = 0;

    while (channel == NULL || !channel->closed) {
        fitness_t fitness = assess_all(node, channel);
        if (!fitness.unsettled) {
            uint64_t now_ns = rmc_node_now_ns(node);
            if (grace_end_ns == 0)
                grace_end_ns = rmc_min(deadline_ns, now_ns + OBSERVER_GRACE_NS);
            if (!fitness.observed || now_ns >= grace_end_ns)
                return;
            /* As a wait that is past its polling, or each check would begin that anew. */
            wait = (rmc_wait_t){.deadline_ns = now_ns + OBSERVER_CHECK_NS, .turns = 2};
            rmc_node_wait(node, &wait);
            wait.deadline_ns = deadline_ns;
        } else if (rmc_node_wait(node, &wait) != 0) {
            return;
        }
    }
}

int rmc_node_shut_channel(rmc_node_t *node, rmc_channel_t *channel)
{
    int status = 0;

    rmc_channels_remove(&node->channels, channel);
    rmc_node_forget_direct(node, channel);
    rmc_channel_shut(channel);
    if (rmc_agreed_of(channel) != NULL) {
        rmc_agreed_shut(rmc_agreed_of(channel));
        status = rmc_completion_queue_drain_status(&channel->completions, channel->log.next_seq);
    }

    rmc_engine_t *engine = rmc_node_lock(node);
    if (channel->outbound != NULL) {
        /* Whatever can still go out does so ahead of the stream's end. */
        rmc_outbound_on_append(channel->outbound, false);
        rmc_engine_run(engine);
        rmc_outbound_close(channel->outbound);
        status = rmc_completion_queue_drain_status(&channel->completions, channel->log.next_seq);
    }
    if (channel->subscription != NULL)
        rmc_subscription_close(channel->subscription);
    rmc_program_collect(engine, &node->dispatcher);
    rmc_program_report(&node->dispatcher);
    rmc_engine_run(engine);
    rmc_node_unlock(node);

    if (node->threaded)
        pthread_cond_broadcast(&node->changed);
    channel->orphaned = channel->calls > 0;
    if (!channel->orphaned)
        rmc_channel_unref(channel);
    return status;
}

void rmc_node_flush_events(rmc_node_t *node)
{
    rmc_dispatcher_t *dispatcher = &node->dispatcher;

    if (rmc_node_in_callback(node)) {
        dispatcher->flush_requested = true;
    } else if (!node->threaded) {
        rmc_dispatch_flush_events(dispatcher);
    } else {
        dispatcher->flush_requested = true;
        node->platform->ops->set_signal(node->platform, true);
        while (dispatcher->flush_requested && !dispatcher->disabled && !node->closed)
            rmc_library_thread_sleep(node, RMC_NEVER);
        rmc_library_thread_await_callback(node);
    }
}

static int close_channel(rmc_channel_t *channel, int timeout_ms)
{
    rmc_node_t *node = channel->node;

    if (channel == node->direct || channel == node->lane || channel == node->dispatcher.any)
        return RMC_EINVAL;
    if (channel->opens == 0)
        return RMC_ECLOSED;
    /* The node keeps a direct channel for as long as its peer lives. */
    if (channel->opens > 1 || rmc_node_keeps_direct(node, channel)) {
        int rc = channel->outbound != NULL || channel->delivery_source != NULL
                     ? rmc_node_drain(channel, timeout_ms)
                     : 0;
        if (--channel->opens == 0 && !channel->closed && !rmc_node_keeps_direct(node, channel)) {
            rmc_node_shut_channel(node, channel);
            rmc_node_flush_events(node);
        }
        return rc == RMC_EAGAIN ? RMC_EPARTIAL : rc;
    }

    channel->opens = 0;
    if (channel->outbound != NULL || channel->delivery_source != NULL)
        rmc_node_drain_for_close(node, channel, rmc_node_deadline_ns(node, timeout_ms));
    if (channel->closed)
        return RMC_ECLOSED;
    int status = rmc_node_shut_channel(node, channel);
    rmc_node_flush_events(node);
    return status;
}

int rmc_channel_close(rmc_channel_t *channel, int timeout_ms)
{
    if (channel == NULL)
        return RMC_EINVAL;
    int rc = rmc_channel_call_begin(channel, 0, timeout_ms);
    return rmc_channel_call_end(channel, rc != 0 ? rc : close_channel(channel, timeout_ms));
}
