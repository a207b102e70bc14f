#include "engine/program.h"

#include "engine/receiving/inbound.h"
#include "engine/sending/outbound.h"
#include "engine/tree/roster.h"

/* A stream is idle once a whole interval has passed without a message. */
#define SWEEP_NS (2 * RMC_SECOND)

void rmc_program_plan_sweep(rmc_engine_t *engine)
{
    rmc_engine_arm(engine, &engine->sweep_timer, engine->now_ns + SWEEP_NS);
}

static void sweep(rmc_engine_t *engine)
{
    bool again = false;

    engine->sweep_due = false;
    RMC_LIST_EACH (rmc_outbound_t, outbound, &engine->outbounds, in_engine)
        again |= rmc_outbound_sweep(outbound);
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->inbounds, in_peer)
            again |= rmc_inbound_sweep(inbound);
    }
    if (again)
        rmc_program_plan_sweep(engine);
}

static bool queue(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    rmc_queued_event_t *queued_event = rmc_queued_event_create(event);
    if (queued_event != NULL)
        rmc_list_append(&dispatcher->events, &queued_event->in_queue);
    return queued_event != NULL;
}

/* Writable and receivers events are made here, from the stream's state, so they neither pile up
 * while the program is away nor get lost. Returns whether all were queued. */
static bool collect_outbound(rmc_outbound_t *outbound, rmc_dispatcher_t *dispatcher)
{
    rmc_channel_t *channel = outbound->channel;
    rmc_event_t event = {
        .channel = channel, .peer = outbound->target, .receivers = outbound->receivers};

    rmc_outbound_update_ledger(outbound);
    rmc_outbound_await(outbound, rmc_completion_queue_awaited_seq(&channel->completions));
    if (outbound->target_gone) {
        rmc_channel_stop_fast_sends(channel);
        rmc_list_append(&dispatcher->target_lost, &channel->in_target_lost);
    }
    if (outbound->told_receivers != outbound->receivers && !outbound->direct) {
        event.kind = RMC_EVENT_RECEIVERS;
        if (!queue(dispatcher, &event))
            return false;
        outbound->told_receivers = outbound->receivers;
    }
    if (outbound->owes_writable && !rmc_outbound_needs_room(outbound) && !channel->reserved) {
        event.kind = RMC_EVENT_WRITABLE;
        outbound->owes_writable = !queue(dispatcher, &event);
        return !outbound->owes_writable;
    }
    return true;
}

static void collect_events(rmc_engine_t *engine, rmc_dispatcher_t *dispatcher)
{
    rmc_queued_event_t *queued_event;

    while ((queued_event = RMC_LIST_POP(&engine->events, rmc_queued_event_t, in_queue)) != NULL) {
        rmc_channel_t *channel = queued_event->event.channel;
        /* The engine's own streams are not the program's concern, and a channel that is open both
         * ways is ready when both are. */
        if (channel != NULL &&
            (channel->dispatcher != dispatcher ||
             (queued_event->event.kind == RMC_EVENT_READY && --channel->unready > 0)))
            rmc_queued_event_destroy(queued_event);
        else
            rmc_list_append(&dispatcher->events, &queued_event->in_queue);
    }
    /* While the node is disabled they pile up in the dispatcher, and still count. */
    if (!dispatcher->disabled)
        engine->event_count = 0;
}

void rmc_program_collect(rmc_engine_t *engine, rmc_dispatcher_t *dispatcher)
{
    rmc_outbound_t *outbound;
    rmc_inbound_t *inbound;

    collect_events(engine, dispatcher);
    while ((outbound = RMC_LIST_POP(&engine->outbound_news, rmc_outbound_t, in_news)) != NULL) {
        if (!collect_outbound(outbound, dispatcher)) {
            rmc_outbound_make_news(outbound);
            dispatcher->out_of_memory = true;
            break;
        }
    }
    if (dispatcher->running)
        return;
    while ((inbound = RMC_LIST_POP(&engine->inbound_news, rmc_inbound_t, in_news)) != NULL) {
        if (inbound->attached ||
            !rmc_roster_is_rival(engine->tree, &inbound->stream_reader.message.sender))
            rmc_inbound_deliver_news(inbound);
    }
    if (engine->sweep_due)
        sweep(engine);
}

void rmc_program_report(rmc_dispatcher_t *dispatcher)
{
    rmc_stream_reader_t *stream_reader;

    while (!dispatcher->running &&
           (stream_reader = RMC_LIST_POP(&dispatcher->reports, rmc_stream_reader_t, in_reports)) !=
               NULL)
        rmc_inbound_on_report(RMC_OWNER(stream_reader, rmc_inbound_t, stream_reader));
}
