#include "channels/stream_news.h"

#include "channels/stream_reader.h"
#include "core/latest/latest.h"

static void fini_reader(void *reader)
{
    rmc_stream_reader_fini(reader);
}

const rmc_stream_reader_ops_t rmc_news_reader_ops = {sizeof(rmc_stream_reader_t), fini_reader};

int rmc_channel_subscribe(rmc_streams_t *streams, rmc_channel_t *channel)
{
    const rmc_channel_settings_t *settings = &channel->settings;
    unsigned flags =
        (settings->observer ? RMC_FLAG_OBSERVER : 0U) | (settings->replay ? RMC_FLAG_REPLAY : 0U) |
        (settings->has_note ? RMC_FLAG_NOTE : 0U) | (settings->self_delivery ? RMC_FLAG_SELF : 0U);

    int rc = rmc_streams_subscribe(streams, &channel->shared, settings->number, flags);
    channel->unready += rc == 0 && !rmc_channel_is_implied(settings->number);
    return rc;
}

void rmc_channel_unsubscribe(rmc_channel_t *channel)
{
    if (channel->shared.subscription != NULL)
        rmc_streams_unsubscribe(&channel->shared);
}

static int open_stream(rmc_streams_t *streams, rmc_channel_t *channel,
                       const rmc_channel_settings_t *settings, const rmc_name_t *target,
                       bool receives)
{
    rmc_send_stream_opts_t opts = {
        .number = settings->number,
        .self_delivery = settings->self_delivery,
        .receives = receives,
        .unhurried = settings->unhurried,
        .unrelayed = settings->unrelayed,
        .history_size = settings->history_size,
        .stall_after_ns = settings->stall_after_ns,
        .evict_after_ns = settings->evict_after_ns,
        .expect = settings->expect.ranks,
        .expect_count = settings->expect.count,
        .target = target,
    };
    int rc = rmc_send_stream_open(streams, &channel->shared, &opts);
    channel->unready += rc == 0 && target == NULL;
    return rc;
}

int rmc_channel_open_direct_stream(rmc_streams_t *streams, rmc_channel_t *channel,
                                   const rmc_name_t *target)
{
    return open_stream(streams, channel, &channel->settings, target, false);
}

/* The subscription comes last, because it cannot be taken back unnoticed: a sender that expects
 * this rank would count it as having come and gone. */
int rmc_channel_open_directions(rmc_streams_t *streams, rmc_channel_t *channel,
                                const rmc_channel_settings_t *settings, unsigned direction)
{
    bool receives = (direction & RMC_RECV) || channel->shared.subscription != NULL;
    int rc = (direction & RMC_XMIT) ? open_stream(streams, channel, settings, NULL, receives) : 0;

    return rc == 0 && (direction & RMC_RECV) ? rmc_channel_subscribe(streams, channel) : rc;
}

void rmc_channel_close_stream(rmc_channel_t *channel)
{
    rmc_send_stream_end(channel->shared.send_stream);
    rmc_channel_update_completions(channel);
    rmc_send_stream_destroy(channel->shared.send_stream);
}

void rmc_channel_update_completions(rmc_channel_t *channel)
{
    rmc_send_outcome_t outcome = rmc_channel_is_latest(channel)
                                     ? rmc_latest_take_outcome(channel->shared.latest)
                                     : rmc_send_stream_take_outcome(channel->shared.send_stream);

    if (outcome.unrecorded_seq != UINT64_MAX) {
        rmc_event_t undelivered = {
            .kind = RMC_EVENT_UNDELIVERED,
            .status = RMC_ENOMEM,
            .channel = channel,
            .peer = outcome.unnamed,
            .first_seq = outcome.unrecorded_seq,
            .last_seq = RMC_SEQ_OPEN,
        };
        rmc_completion_queue_add_unnamed(&channel->completions, outcome.unrecorded_seq,
                                         channel->shared.log.next_seq);
        rmc_dispatch_queue(channel->dispatcher, &undelivered);
    }
    rmc_completion_queue_update(channel, outcome.acked, outcome.undelivered);
}

static void collect_events(rmc_context_t *ctx, rmc_dispatcher_t *dispatcher)
{
    rmc_queued_event_t *queued_event;
    rmc_event_t shortage;

    if (rmc_context_take_shortage(ctx, &shortage))
        rmc_dispatch_queue_shortage(dispatcher, &shortage);
    while ((queued_event = rmc_context_take_event(ctx)) != NULL) {
        rmc_channel_t *channel = queued_event->event.channel;
        /* RMA channels are not the program's concern, and a channel that is open both ways is ready
         * when both directions are. */
        if (channel != NULL &&
            (channel->dispatcher != dispatcher ||
             (queued_event->event.kind == RMC_EVENT_READY && --channel->unready > 0)))
            rmc_queued_event_destroy(queued_event);
        else
            rmc_list_append(&dispatcher->events, &queued_event->in_queue);
    }
    /* While the node is disabled, events pile up in the dispatcher, and still count. */
    if (!dispatcher->disabled)
        rmc_context_events_delivered(ctx);
}

void rmc_channel_recount_unready(rmc_streams_t *streams, rmc_channel_t *channel)
{
    collect_events(rmc_streams_context(streams), channel->dispatcher);
    bool was_unready = channel->unready > 0;
    channel->unready = rmc_channel_is_latest(channel)
                           ? rmc_latest_status(channel->shared.latest).unready
                           : rmc_streams_count_unready(&channel->shared);
    if (was_unready && channel->unready == 0)
        rmc_dispatch_queue(channel->dispatcher,
                           &(rmc_event_t){.kind = RMC_EVENT_READY, .channel = channel});
}

static bool queue(rmc_dispatcher_t *dispatcher, const rmc_event_t *event)
{
    rmc_queued_event_t *queued_event = rmc_queued_event_create(event);
    if (queued_event != NULL)
        rmc_list_append(&dispatcher->events, &queued_event->in_queue);
    return queued_event != NULL;
}

/* Returns whether the program has been told of this number, or will be. */
static bool report_receivers(rmc_channel_t *channel, uint32_t receivers)
{
    if (channel->reported_receivers != receivers &&
        !queue(channel->dispatcher, &(rmc_event_t){.kind = RMC_EVENT_RECEIVERS,
                                                   .channel = channel,
                                                   .receivers = receivers}))
        return false;
    channel->reported_receivers = receivers;
    return true;
}

/* Returns as report_receivers does. */
static bool collect_latest(rmc_channel_t *channel)
{
    rmc_latest_t *latest = channel->shared.latest;

    rmc_list_append(&channel->dispatcher->due_sources, &channel->latest_source.in_due);
    if (!(channel->direction & RMC_XMIT))
        return true;
    rmc_channel_update_completions(channel);
    rmc_latest_await(latest, rmc_completion_queue_awaited_seq(&channel->completions));
    return report_receivers(channel, rmc_latest_status(latest).receivers);
}

/* Writable and receivers events are made here, from the stream's state, so they neither pile up
 * while the program is away nor get lost. Returns whether all were queued. */
static bool collect_sent(rmc_send_stream_t *stream, rmc_dispatcher_t *dispatcher)
{
    rmc_channel_t *channel = rmc_shared_handle(rmc_send_stream_channel(stream));

    rmc_channel_update_completions(channel);
    rmc_send_stream_await(stream, rmc_completion_queue_awaited_seq(&channel->completions));

    rmc_send_status_t status = rmc_send_stream_status(stream);
    rmc_event_t event = {.channel = channel, .peer = status.target, .receivers = status.receivers};
    if (status.target_gone) {
        rmc_channel_stop_fast_sends(channel);
        rmc_list_append(&dispatcher->target_lost, &channel->in_target_lost);
    }
    if (!status.direct && !report_receivers(channel, status.receivers))
        return false;
    channel->reservation_awaited |= channel->owes_writable && channel->reserved;
    if (channel->owes_writable && status.window_open && !channel->reserved) {
        event.kind = RMC_EVENT_WRITABLE;
        channel->owes_writable = !queue(dispatcher, &event);
        return !channel->owes_writable;
    }
    return true;
}

static void set_ring(rmc_stream_reader_t *reader, rmc_ring_t ring)
{
    reader->ring = ring;
    reader->max_length =
        rmc_min(rmc_record_max_length(reader->log_size), rmc_excess(ring.size, RMC_RECORD_HEADER));
}

static void update_reader(rmc_recv_stream_t *stream)
{
    rmc_stream_reader_t *reader = rmc_recv_stream_reader(stream);
    rmc_readable_t readable = rmc_recv_stream_readable(stream);
    const rmc_stream_source_t *source = rmc_recv_stream_attach(stream);

    /* A relay may go on for those below it after its reader has finished, or without ever having
     * one. */
    if (!rmc_recv_stream_is_being_read(stream))
        return;
    if (source != NULL)
        *reader = (rmc_stream_reader_t){
            .message = {.channel = rmc_shared_handle(source->channel), .sender = source->sender},
            .log_size = source->log_size,
            .at = source->start,
            .stream = source->number,
            .live_seq = source->live_seq,
            .owed = source->owed,
            .overtaken = source->overtaken,
        };
    set_ring(reader, readable.ring);
    reader->cursor = readable.cursor;
    if (source != NULL)
        rmc_stream_reader_attach(reader);
    /* A reader that found its log malformed has ended itself. */
    if (reader->stuck_seq == UINT64_MAX) {
        reader->available = readable.available;
        reader->ending = readable.end;
    }
    rmc_stream_reader_wake(reader);
}

void rmc_news_collect_readable(rmc_streams_t *streams, rmc_dispatcher_t *dispatcher)
{
    rmc_recv_stream_t *stream;

    assert(!dispatcher->running);
    while ((stream = rmc_recv_stream_take_news(&dispatcher->stream_news)) != NULL) {
        if (rmc_recv_stream_must_wait(stream))
            continue;
        update_reader(stream);
        rmc_streams_plan_trim(streams);
    }
}

/* Returns whether the stream should be looked at again. */
static bool trim_received(rmc_recv_stream_t *stream)
{
    rmc_stream_reader_t *reader = rmc_recv_stream_reader(stream);

    if (!rmc_recv_stream_is_being_read(stream))
        return rmc_recv_stream_trim(stream, NULL, false) != RMC_TRIM_DONE;

    rmc_trim_result_t result =
        rmc_recv_stream_trim(stream, &reader->at.position, reader->assembly.size > 0);
    set_ring(reader, rmc_recv_stream_lend_ring(stream));
    if (result != RMC_TRIM_BUSY)
        rmc_assembly_fini(&reader->assembly);
    return result != RMC_TRIM_DONE;
}

static void trim(rmc_streams_t *streams)
{
    bool again = false;

    rmc_streams_begin_trim(streams);
    for (rmc_send_stream_t *at = NULL; (at = rmc_send_streams_next(streams, at)) != NULL;)
        again |= rmc_send_stream_trim(at, rmc_shared_handle(rmc_send_stream_channel(at))->reserved);
    for (rmc_recv_stream_t *at = NULL; (at = rmc_recv_streams_next(streams, at)) != NULL;)
        again |= trim_received(at);
    if (again)
        rmc_streams_plan_trim(streams);
}

void rmc_news_collect(rmc_streams_t *streams, rmc_dispatcher_t *dispatcher)
{
    rmc_send_stream_t *stream;

    if (RMC_UNLIKELY(dispatcher->out_of_memory) && rmc_dispatch_is_busy(dispatcher))
        rmc_context_note_shortage(rmc_streams_context(streams),
                                  "out of memory to deliver a message or an event");
    collect_events(rmc_streams_context(streams), dispatcher);
    while ((stream = rmc_send_stream_take_news(&dispatcher->stream_news)) != NULL) {
        if (!collect_sent(stream, dispatcher)) {
            rmc_send_stream_make_news(stream);
            dispatcher->out_of_memory = true;
            break;
        }
    }
    for (rmc_shared_channel_t *at; (at = rmc_latest_take_news(&dispatcher->stream_news)) != NULL;) {
        if (!collect_latest(rmc_shared_handle(at))) {
            rmc_latest_repeat_news(at->latest);
            dispatcher->out_of_memory = true;
            break;
        }
    }
    if (dispatcher->running)
        return;
    rmc_news_collect_readable(streams, dispatcher);
    if (rmc_streams_trim_is_due(streams))
        trim(streams);
}

static void report(rmc_stream_reader_t *reader)
{
    rmc_recv_stream_t *stream = rmc_recv_stream_of(reader);

    if (reader->state == RMC_STREAM_READER_FINISHED) {
        rmc_recv_stream_finish(stream, reader->at.position);
        return;
    }
    if (reader->memory == RMC_READER_LACKS_MEMORY && reader->starved_seq == reader->at.seq &&
        rmc_shortage_note(&reader->shortage, rmc_recv_stream_now_ns(stream)) >=
            RMC_SHORTAGE_PATIENCE_NS)
        reader->memory = RMC_READER_GIVES_UP;
    bool reading = reader->state == RMC_STREAM_READER_READING && reader->stuck_seq == UINT64_MAX;
    rmc_mark_t boundary = {reader->at.position, reader->at.seq + (reader->assembly.size > 0)};
    rmc_recv_stream_on_progress(stream, reading ? &boundary : NULL);
    set_ring(reader, rmc_recv_stream_lend_ring(stream));
}

void rmc_news_report(rmc_dispatcher_t *dispatcher)
{
    rmc_stream_reader_t *reader;

    while (!dispatcher->running &&
           (reader = RMC_LIST_POP(&dispatcher->reports, rmc_stream_reader_t, in_reports)) != NULL)
        report(reader);
}

static void log_line(rmc_log_level_t level, const rmc_queued_event_t *line,
                     rmc_dispatcher_t *dispatcher)
{
    if (dispatcher == NULL)
        return;
    rmc_dispatch_enter(dispatcher);
    dispatcher->on_log(level, line->event.text, dispatcher->arg);
    rmc_dispatch_leave(dispatcher);
    dispatcher->calls--; /* so that the log changes neither what rmc_progress returns nor when */
}

static void log_info(rmc_queued_event_t *line, rmc_dispatcher_t *dispatcher)
{
    log_line(RMC_LOG_INFO, line, dispatcher);
}

static void log_trace(rmc_queued_event_t *line, rmc_dispatcher_t *dispatcher)
{
    log_line(RMC_LOG_DEBUG, line, dispatcher);
}

void rmc_news_start_log(rmc_context_t *ctx, const rmc_dispatcher_t *dispatcher)
{
    if (rmc_dispatch_logs(dispatcher, RMC_LOG_INFO))
        rmc_context_enable_info(ctx, log_info);
    if (rmc_dispatch_logs(dispatcher, RMC_LOG_DEBUG))
        rmc_context_enable_trace(ctx, log_trace);
}
