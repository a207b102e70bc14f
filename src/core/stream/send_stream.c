/* Opening and closing a send stream, and what its program may ask of it. window.c has the flow
 * control. */
#include "core/stream/internal.h"

#include <stdlib.h>

static void destroy(rmc_send_stream_t *stream)
{
    rmc_streams_t *streams = stream->streams;

    assert(rmc_list_empty(&stream->receiver_states) && rmc_list_empty(&stream->flows));
    assert(stream->fanout == NULL && rmc_list_empty(&stream->undelivered));
    rmc_map_remove(&streams->by_name, rmc_hash_text(stream->channel->name), stream);
    rmc_map_remove(&streams->by_number, stream->number, stream);
    rmc_map_remove(&streams->by_target, rmc_target_key(stream->number, &stream->target), stream);
    rmc_list_remove(&stream->in_streams);
    rmc_list_remove(&stream->in_bursting);
    rmc_list_remove(&stream->in_recheck);
    rmc_list_remove(&stream->in_news);
    rmc_disarm(streams->ctx, &stream->stall.timer);
    rmc_disarm(streams->ctx, &stream->rematch_timer);
    rmc_disarm(streams->ctx, &stream->slice_timer);
    rmc_log_drop_fragments(stream->log);
    stream->log->limit = 0;
    rmc_backing_unref(stream->backing);
    rmc_queued_event_destroy(stream->ready);
    free(stream->expected);
    free(stream);
}

static int enter_maps(rmc_send_stream_t *stream)
{
    rmc_streams_t *streams = stream->streams;

    /* An RMA channel belongs to its link, and is never looked up. */
    if (stream->number == RMC_CHANNEL_RMA)
        return 0;
    if (rmc_send_stream_is_direct(stream))
        return rmc_map_put(&streams->by_target, rmc_target_key(stream->number, &stream->target),
                           stream);
    if (stream->number != RMC_CHANNEL_UNNUMBERED &&
        rmc_map_put(&streams->by_number, stream->number, stream) != 0)
        return RMC_ENOMEM;
    return rmc_map_put(&streams->by_name, rmc_hash_text(stream->channel->name), stream);
}

static int copy_expected(rmc_send_stream_t *stream, const rmc_send_stream_opts_t *opts)
{
    if (opts->expect_count == 0)
        return 0;
    stream->expected = calloc(opts->expect_count, sizeof *stream->expected);
    if (stream->expected == NULL)
        return RMC_ENOMEM;

    /* A job-wide list names this rank too, which joins only if it hears itself. */
    for (size_t i = 0; i < opts->expect_count; i++) {
        if (opts->expect[i] != rmc_own_name(stream->streams->ctx)->rank)
            stream->expected[stream->expected_count++] = opts->expect[i];
    }
    return 0;
}

int rmc_send_stream_open(rmc_streams_t *streams, rmc_shared_channel_t *channel,
                         const rmc_send_stream_opts_t *opts)
{
    bool direct = opts->target != NULL;
    rmc_send_stream_t *stream = malloc(sizeof *stream);
    if (stream == NULL)
        return RMC_ENOMEM;

    assert(channel->send_stream == NULL && channel->news != NULL);
    *stream = (rmc_send_stream_t){
        .streams = streams,
        .channel = channel,
        .log = &channel->log,
        .id = streams->next_id++,
        .number = opts->number,
        .group = (uint8_t)(1 + rmc_hash_text(channel->name) % (RMC_GROUP_COUNT - 1)),
        .self_delivery = opts->self_delivery,
        .unhurried = opts->unhurried,
        .unrelayed = opts->unrelayed,
        .history_size = opts->history_size,
        .oldest.position = RMC_LOG_ORIGIN,
        .sure_mark.position = RMC_LOG_ORIGIN,
        .sure_position = RMC_LOG_ORIGIN,
        .demand = {.start = RMC_LOG_ORIGIN, .end = RMC_LOG_ORIGIN},
        .awaits_self = opts->self_delivery && opts->receives,
        .target_state = direct ? RMC_TARGET_AWAITED : RMC_TARGET_NONE,
        .target = direct ? *opts->target : (rmc_name_t){0},
        .stall = {.after_ns = opts->stall_after_ns,
                  .evict_after_ns = opts->evict_after_ns,
                  .timer.fire = rmc_stall_on_timer},
        .rematch_timer.fire = rmc_match_on_timer,
        .slice_timer.fire = rmc_send_stream_on_slice_timer,
        .unrecorded_seq = UINT64_MAX,
    };
    rmc_list_init(&stream->receiver_states);
    rmc_list_init(&stream->flows);
    rmc_list_init(&stream->undelivered);
    if (!direct)
        stream->ready = rmc_queued_event_create(
            &(rmc_event_t){.kind = RMC_EVENT_READY, .channel = rmc_shared_handle(channel)});
    if ((stream->ready == NULL && !direct) || copy_expected(stream, opts) != 0 ||
        enter_maps(stream) != 0) {
        destroy(stream);
        return RMC_ENOMEM;
    }

    channel->send_stream = stream;
    rmc_list_append(&streams->sending, &stream->in_streams);
    rmc_match_stream(stream);
    if (!rmc_membership_is_discovering(streams->membership))
        rmc_send_stream_on_joined(stream);
    return 0;
}

void rmc_send_stream_on_joined(rmc_send_stream_t *stream)
{
    rmc_match_check_target(stream);
    if (stream->ready == NULL)
        return;
    rmc_context_post(stream->streams->ctx, &stream->ready);
    rmc_fanout_plan(stream->fanout);
    rmc_send_stream_update(stream);
}

/* Records that `receiver` never had the messages from `first_seq` on. */
static void record_never_joined(rmc_send_stream_t *stream, rmc_name_t receiver, uint64_t first_seq,
                                int status)
{
    rmc_send_stream_undelivered(stream, &receiver, first_seq, stream->log->next_seq, status);
}

void rmc_send_stream_end(rmc_send_stream_t *stream)
{
    const rmc_context_t *ctx = stream->streams->ctx;

    rmc_log_drop_fragments(stream->log);
    rmc_fanout_close(stream, &(rmc_frame_t){.mark = rmc_log_end(stream->log)});
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream)
        rmc_receiver_state_end(receiver);
    assert(stream->receivers == 0);
    for (size_t i = 0; i < stream->expected_count; i++)
        record_never_joined(stream, rmc_rank_name(ctx, stream->expected[i]), 0, RMC_ENOENT);
    /* Receivers that have yet to be found cannot be named, but they rule out success. */
    if (stream->acked.subscribed_until > 0)
        record_never_joined(stream, rmc_rank_name(ctx, RMC_RANK_NONE),
                            stream->ready != NULL || stream->awaits_self
                                ? 0
                                : rmc_send_stream_sure_mark(stream).seq,
                            RMC_ETIMEDOUT);
    if (rmc_send_stream_is_direct(stream))
        record_never_joined(stream, stream->target, stream->acked.subscribed_until,
                            stream->target_state == RMC_TARGET_AWAITED ? RMC_ENOENT : RMC_EPEER);
    stream->acked.settled_seq = stream->log->next_seq;
}

void rmc_send_stream_destroy(rmc_send_stream_t *stream)
{
    rmc_shared_channel_t *channel = stream->channel;

    rmc_describe_closing(stream);
    channel->send_stream = NULL;
    destroy(stream);
}

rmc_send_stream_t *rmc_send_streams_next(const rmc_streams_t *streams,
                                         const rmc_send_stream_t *stream)
{
    return rmc_list_owner(&streams->sending,
                          stream != NULL ? stream->in_streams.next : streams->sending.next,
                          offsetof(rmc_send_stream_t, in_streams));
}

rmc_shared_channel_t *rmc_send_stream_channel(const rmc_send_stream_t *stream)
{
    return stream->channel;
}

bool rmc_send_stream_is_in_burst(const rmc_send_stream_t *stream)
{
    return rmc_listed(&stream->in_bursting);
}

rmc_send_stream_t *rmc_send_stream_take_news(rmc_stream_news_t *news)
{
    return RMC_LIST_POP(&news->sending, rmc_send_stream_t, in_news);
}

rmc_send_status_t rmc_send_stream_status(const rmc_send_stream_t *stream)
{
    return (rmc_send_status_t){
        .receivers = stream->receivers,
        .window_open = !rmc_send_stream_needs_window(stream),
        .direct = rmc_send_stream_is_direct(stream),
        .target_gone = stream->target_gone,
        .target = stream->target,
    };
}

void rmc_send_stream_check_target(rmc_send_stream_t *stream, const rmc_name_t *name)
{
    stream->target_gone |= rmc_name_id(name) != 0 && !rmc_name_matches(&stream->target, name);
}

void rmc_send_stream_poll_receivers(rmc_send_stream_t *stream)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (rmc_receiver_state_counts(receiver))
            rmc_receiver_state_consumed_seq(receiver);
    }
}

/* Whether the receiver state stands for its peer alone, and the sender waits for that peer. */
static bool is_plain_receiver(const rmc_receiver_state_t *receiver)
{
    return rmc_receiver_state_counts(receiver) && receiver->subtree == NULL;
}

static bool is_behind(const rmc_fanout_receiver_t *receiver, uint64_t seq)
{
    return !(receiver->flags & RMC_FLAG_OBSERVER) && receiver->known.consumed_seq < seq &&
           (receiver->subtree == NULL ||
            rmc_subtree_progress(receiver->subtree)->consumed_seq < seq);
}

void rmc_send_stream_visit_behind(const rmc_send_stream_t *stream, uint64_t seq,
                                  void (*visit)(const rmc_name_t *name, void *arg), void *arg)
{
    const rmc_context_t *ctx = stream->streams->ctx;
    const rmc_fanout_t *fanout = stream->fanout;
    rmc_name_t name;

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (is_plain_receiver(receiver) && receiver->progress.consumed_seq < seq)
            visit(rmc_link_name(receiver->link), arg);
    }
    for (uint32_t i = 0; fanout != NULL && i < fanout->receivers.capacity; i++) {
        const rmc_fanout_receiver_t *receiver = fanout->receivers.entries[i].value;
        if (receiver != NULL && is_behind(receiver, seq)) {
            name = rmc_record_name(&receiver->member, ctx);
            visit(&name, arg);
        }
    }
    for (size_t i = 0; i < stream->expected_count; i++) {
        name = rmc_rank_name(ctx, stream->expected[i]);
        visit(&name, arg);
    }
    if (stream->target_state == RMC_TARGET_AWAITED)
        visit(&stream->target, arg);
}

int rmc_send_stream_evict(rmc_send_stream_t *stream, const rmc_name_t *pattern)
{
    bool found = rmc_fanout_evict(stream, pattern);

    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (is_plain_receiver(receiver) &&
            rmc_name_matches(pattern, rmc_link_name(receiver->link))) {
            rmc_receiver_state_evict(receiver);
            found = true;
        }
    }
    rmc_send_stream_update(stream);
    return found ? 0 : RMC_ENOENT;
}
