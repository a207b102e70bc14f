#include "channels/dispatch.h"

#include "channels/internal.h"

#include <assert.h>
#include <stdlib.h>

/* How many completions, or pending messages, one round runs at most. */
#define ROUND_CALLS 4096

/* Polling a stream costs a cache line per round, and a wake-up costs its sender more than that. So
 * a few idle readers are polled for a while, and the rest wait for a wake-up at once. */
#define POLLED_READERS 16
#define IDLE_POLLS_MAX 100000

/* See take_pause. */
#define PAUSE_CHECK_STEP 32U

int rmc_dispatcher_init(rmc_dispatcher_t *dispatcher)
{
    rmc_stream_news_init(&dispatcher->stream_news);
    rmc_list_init(&dispatcher->events);
    rmc_list_init(&dispatcher->completing);
    rmc_list_init(&dispatcher->due);
    rmc_list_init(&dispatcher->active);
    rmc_list_init(&dispatcher->reports);
    rmc_list_init(&dispatcher->blocked);
    rmc_list_init(&dispatcher->queueing);
    rmc_list_init(&dispatcher->target_lost);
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
    assert(dispatcher->delivery.message == NULL);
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

static bool may_go_on(const rmc_dispatcher_t *dispatcher)
{
    return !dispatcher->disabled && !dispatcher->yielding;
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

/* A receive on the wildcard channel may have pending messages of paused channels, which must
 * wait. */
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
    } else if (rc != RMC_EPROTO && !channel->receiving_closed) {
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

/* The pause ends early if no message has come by PAUSE_CHECK_STEP, since the burst is then over. */
static void take_pause(rmc_dispatcher_t *dispatcher)
{
    for (unsigned i = 0; i < dispatcher->pause; i++) {
        rmc_relax();
        if (i == PAUSE_CHECK_STEP && !rmc_stream_readers_have_message(&dispatcher->active))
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

    /* Events and pending messages are older than anything in a log, so they go first. */
    for (unsigned polled = 0; !rmc_list_empty(&round) && may_go_on(dispatcher) &&
                              rmc_list_empty(&dispatcher->events) &&
                              rmc_list_empty(&dispatcher->due);) {
        rmc_stream_reader_t *reader = RMC_LIST_POP(&round, rmc_stream_reader_t, in_turn);
        rmc_list_append(&dispatcher->active, &reader->in_turn);
        if (rmc_stream_reader_run(reader))
            reader->idle_polls = 0;
        else if (++polled > POLLED_READERS || ++reader->idle_polls > IDLE_POLLS_MAX)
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
        rmc_dispatch_run_events(dispatcher);
        run_completions(dispatcher, SIZE_MAX);
    } while (!dispatcher->disabled && !rmc_list_empty(&dispatcher->events));
    dispatcher->flush_requested = false;
    dispatcher->running = false;
}

void rmc_dispatch_run(rmc_dispatcher_t *dispatcher)
{
    assert(!dispatcher->running && !dispatcher->calling);
    dispatcher->running = true;
    dispatcher->yielding = dispatcher->out_of_memory = false;
    rmc_dispatch_run_events(dispatcher);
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
