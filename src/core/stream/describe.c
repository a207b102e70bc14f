/* The figures of channels and receivers, for snapshots. */
#include "core/stream/internal.h"

static void add_counters(rmc_counters_t *sum, const rmc_counters_t *part)
{
    for (size_t at = 0; at < sizeof *sum; at += sizeof(uint64_t))
        *(uint64_t *)(void *)((char *)sum + at) +=
            *(const uint64_t *)(const void *)((const char *)part + at);
}

static void add_sent(rmc_channel_stats_t *row, rmc_send_stream_t *stream)
{
    rmc_mark_t log_end = rmc_log_end(stream->log);

    row->sends = true;
    row->messages_sent += log_end.seq;
    row->bytes_sent += rmc_excess(log_end.position, RMC_LOG_ORIGIN);
    row->waited_ns += stream->stall.waited_ns;
    if (stream->stall.waiting_since_ns != 0)
        row->waited_ns +=
            rmc_excess(rmc_now_ns(stream->streams->ctx), stream->stall.waiting_since_ns);
}

/* What the closed direct streams under this number had counted, or NULL for any other number. */
static rmc_channel_stats_t *closed_directs(rmc_streams_t *streams, uint32_t number)
{
    if (number == RMC_CHANNEL_LANE)
        return &streams->closed_lanes;
    return number == RMC_CHANNEL_DIRECT ? &streams->closed_directs : NULL;
}

void rmc_describe_closing(rmc_send_stream_t *stream)
{
    rmc_channel_stats_t *closed = closed_directs(stream->streams, stream->number);
    if (closed == NULL)
        return;
    add_sent(closed, stream);
    add_counters(&closed->counters, &stream->channel->counters);
}

/* A mapped receiver's cursor is looked at, and not taken in: a snapshot changes nothing. */
static rmc_receiver_stats_t describe_receiver(const rmc_receiver_state_t *receiver,
                                              rmc_mark_t log_end)
{
    rmc_progress_t progress = receiver->progress;
    if (receiver->cursor != NULL) {
        rmc_progress_t seen = rmc_cursor_read(receiver->cursor);
        rmc_progress_raise(&progress, &seen);
    }
    rmc_receiver_stats_t row = {
        .channel = receiver->stream->channel->name,
        .peer = rmc_receiver_state_laggard(receiver),
        .observer = receiver->observer,
        .stalled = receiver->stall.reported && receiver->stream->stall.waiting_since_ns != 0,
        .lag_messages = rmc_excess(log_end.seq, progress.consumed_seq),
        .lag_bytes = rmc_excess(log_end.position, progress.released),
    };
    if (receiver->flow != NULL) {
        row.transit_bytes = rmc_excess(log_end.position, receiver->path.received);
        row.round_trip_ns = receiver->path.rtt.smoothed_ns;
    }
    return row;
}

/* What a mapped receiver has consumed since the sender last needed to know. */
static uint64_t uncounted(const rmc_receiver_state_t *receiver)
{
    if (receiver->cursor == NULL || !rmc_receiver_state_counts(receiver))
        return 0;
    return rmc_excess(atomic_load(&receiver->cursor->consumed_seq),
                      receiver->progress.consumed_seq);
}

/* The log is kept from its start for a rank that has yet to join, so nobody is further behind. */
static void add_expected(rmc_channel_stats_t *row, const rmc_send_stream_t *stream,
                         rmc_mark_t log_end)
{
    bool awaits_target = stream->target_state == RMC_TARGET_AWAITED;

    if ((stream->expected_count == 0 && !awaits_target) || log_end.seq == 0 ||
        log_end.seq < row->lag_messages)
        return;
    row->laggard = rmc_rank_name(stream->streams->ctx,
                                 awaits_target ? stream->target.rank : stream->expected[0]);
    row->stalled |= stream->stall.expected_reported && stream->stall.waiting_since_ns != 0;
    row->lag_messages = log_end.seq;
    row->lag_bytes = row->transit_bytes = log_end.position - RMC_LOG_ORIGIN;
}

static void add_send_stream(rmc_channel_stats_t *row, rmc_send_stream_t *stream)
{
    add_sent(row, stream);
    row->log_bytes = stream->log->size;
    row->receivers += stream->receivers;

    rmc_mark_t log_end = rmc_log_end(stream->log);
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &stream->receiver_states, in_stream) {
        if (!rmc_receiver_state_counts(receiver))
            continue;
        rmc_receiver_stats_t own = describe_receiver(receiver, log_end);
        row->counters.messages_delivered += uncounted(receiver);
        row->stalled |= own.stalled;
        if (own.lag_messages > row->lag_messages) {
            row->laggard = own.peer;
            row->lag_messages = own.lag_messages;
            row->lag_bytes = own.lag_bytes;
            row->transit_bytes = own.transit_bytes;
        }
    }
    add_expected(row, stream, log_end);
}

/* All direct streams under one number share a row, which is left out until they have had a use.
 * Returns whether there is a row. */
static bool describe_channel(rmc_streams_t *streams, const rmc_shared_channel_t *channel,
                             uint32_t number, rmc_channel_stats_t *row)
{
    const rmc_channel_stats_t *closed = closed_directs(streams, number);

    *row = closed != NULL ? *closed : (rmc_channel_stats_t){0};
    row->name = channel->name;
    row->receives = channel->subscription != NULL;
    row->senders = row->receives ? channel->senders : 0;
    row->messages_lost = channel->messages_lost;
    row->lookback_dropped = channel->lookback_dropped;
    add_counters(&row->counters, &channel->counters);
    if (channel->send_stream != NULL)
        add_send_stream(row, channel->send_stream);
    /* An extension's channel is of interest only once it is used. */
    if (closed == NULL)
        return !channel->is_private || row->messages_sent > 0 ||
               row->counters.messages_received > 0 || row->messages_lost > 0;

    RMC_LIST_EACH (rmc_send_stream_t, stream, &streams->sending, in_streams) {
        if (stream->number != number)
            continue;
        add_send_stream(row, stream);
        add_counters(&row->counters, &stream->channel->counters);
    }
    return row->sends || row->senders > 0 || row->counters.messages_received > 0;
}

static void count_received(rmc_streams_t *streams)
{
    const rmc_subscription_t *subscription = NULL;

    while ((subscription = rmc_subscriptions_next(streams->membership, subscription)) != NULL)
        rmc_shared_of(rmc_subscription_channel(subscription))->senders = 0;
    RMC_LINKS_EACH (link, streams->links, RMC_LINKS_OPEN) {
        RMC_LIST_EACH (rmc_recv_stream_t, stream, &rmc_peer_streams(link)->receiving, in_peer) {
            rmc_recv_stream_count_consumed(stream);
            stream->source.channel->senders += !stream->end.known;
        }
    }
}

void rmc_streams_describe_channels(rmc_streams_t *streams,
                                   void (*visit)(const rmc_channel_stats_t *row, void *arg),
                                   void *arg)
{
    const rmc_subscription_t *subscription = NULL;
    rmc_channel_stats_t row;

    count_received(streams);
    while ((subscription = rmc_subscriptions_next(streams->membership, subscription)) != NULL) {
        uint32_t number = rmc_subscription_describe(subscription).number;
        const rmc_shared_channel_t *channel = rmc_shared_of(rmc_subscription_channel(subscription));
        /* What the engine itself receives is shown at its sender. */
        bool is_hidden = number == RMC_CHANNEL_RMA || channel->latest != NULL ||
                         (channel->watcher != NULL && channel->send_stream == NULL);
        if (!is_hidden && describe_channel(streams, channel, number, &row))
            visit(&row, arg);
    }
    RMC_LIST_EACH (rmc_send_stream_t, stream, &streams->sending, in_streams) {
        if (!rmc_send_stream_is_direct(stream) && stream->channel->subscription == NULL &&
            describe_channel(streams, stream->channel, stream->number, &row))
            visit(&row, arg);
    }
}

void rmc_streams_describe_receivers(const rmc_link_t *link, rmc_peer_stats_t *peer,
                                    void (*visit)(const rmc_receiver_stats_t *row, void *arg),
                                    void *arg)
{
    RMC_LIST_EACH (rmc_receiver_state_t, receiver, &rmc_peer_streams(link)->receivers, in_peer) {
        if (receiver->status != RMC_SESSION_READING ||
            receiver->stream->number == RMC_CHANNEL_RMA ||
            receiver->stream->number == RMC_CHANNEL_REPLICAS)
            continue;
        rmc_receiver_stats_t row = describe_receiver(receiver, rmc_log_end(receiver->stream->log));
        peer->lag_bytes = rmc_max(peer->lag_bytes, row.lag_bytes);
        peer->counters.messages_delivered += uncounted(receiver);
        visit(&row, arg);
    }
}
