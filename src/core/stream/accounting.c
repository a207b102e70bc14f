/* Who receives a send stream, from where on, and who missed what. */
#include "core/stream/internal.h"

#include <stdlib.h>

void rmc_send_stream_make_news(rmc_send_stream_t *stream)
{
    assert(stream->relay == NULL);
    rmc_list_append(&stream->channel->news->sending, &stream->in_news);
}

void rmc_send_stream_note_sure(rmc_send_stream_t *stream)
{
    if (stream->relay != NULL || rmc_send_stream_is_direct(stream) ||
        !rmc_membership_stay_current(stream->streams->membership))
        return;
    stream->sure_mark = stream->log->checkpoint;
    stream->sure_position = rmc_log_tail(stream->log);
}

rmc_mark_t rmc_send_stream_sure_mark(rmc_send_stream_t *stream)
{
    if (!rmc_send_stream_is_behind(stream))
        return rmc_log_end(stream->log);
    rmc_log_advance(stream->log, &stream->sure_mark, stream->sure_position);
    return stream->sure_mark;
}

rmc_mark_t rmc_send_stream_oldest(rmc_send_stream_t *stream)
{
    rmc_log_t *log = stream->log;

    if (rmc_send_stream_is_keeping(stream))
        return stream->oldest;
    if (stream->history_size == 0)
        return rmc_send_stream_sure_mark(stream);
    uint64_t position = rmc_excess(rmc_log_tail(log), stream->history_size);
    if (rmc_send_stream_is_behind(stream))
        position = rmc_min(position, rmc_send_stream_sure_mark(stream).position);
    rmc_log_advance(log, &stream->oldest, position);
    return stream->oldest;
}

static bool is_expected(const rmc_send_stream_t *stream, uint32_t rank)
{
    for (size_t i = 0; i < stream->expected_count; i++) {
        if (stream->expected[i] == rank)
            return true;
    }
    return false;
}

rmc_admission_t rmc_send_stream_admission(rmc_send_stream_t *stream, uint32_t rank, unsigned flags)
{
    bool observer = flags & RMC_FLAG_OBSERVER;
    bool is_awaited = rmc_send_stream_is_direct(stream) || (flags & RMC_FLAG_SELF_AWAITED) ||
                      (!observer && is_expected(stream, rank));
    bool replay = !is_awaited && (flags & RMC_FLAG_REPLAY);
    rmc_mark_t live = rmc_send_stream_sure_mark(stream);

    return (rmc_admission_t){
        .flags = (flags & (RMC_FLAG_OBSERVER | RMC_FLAG_OWED | RMC_FLAG_OVERRUN)) |
                 (is_awaited ? RMC_FLAG_OWED : 0U),
        .start = is_awaited || replay ? rmc_send_stream_oldest(stream) : live,
        .live_seq = replay ? live.seq : 0,
        .term = flags & RMC_FLAG_READMITTED ? 0 : rmc_view_term(stream->streams->membership),
    };
}

/* The messages from `seq` on have a receiver. If that leaves a gap after the last run of such
 * messages, the run is handed to the program. */
static void extend_subscribed(rmc_send_stream_t *stream, uint64_t seq)
{
    rmc_acked_state_t *acked = &stream->acked;
    bool after_gap = seq > acked->subscribed_until;
    /* Without memory the run counts as having had no receiver, which claims no success. */
    rmc_undelivered_t *run =
        after_gap && acked->subscribed_from < acked->subscribed_until ? malloc(sizeof *run) : NULL;

    if (run != NULL) {
        *run = (rmc_undelivered_t){.first_seq = acked->subscribed_from,
                                   .end_seq = acked->subscribed_until,
                                   .state = RMC_RANGE_SUBSCRIBED};
        rmc_list_append(&stream->undelivered, &run->in_queue);
    }
    acked->subscribed_from = after_gap ? seq : rmc_min(acked->subscribed_from, seq);
    acked->subscribed_until = UINT64_MAX;
}

void rmc_send_stream_count(rmc_send_stream_t *stream, uint32_t rank, uint64_t seq, bool returned)
{
    /* The receiver may start in history, whose fate is settled already. */
    seq = rmc_max(seq, stream->acked.settled_seq);
    /* One that returns skips all before the place where it stopped, whether it had that or not. */
    if (returned && stream->acked.subscribed_until > 0)
        seq = rmc_log_end(stream->log).seq;

    for (size_t i = stream->expected_count; i-- > 0;) {
        if (stream->expected[i] == rank)
            stream->expected[i] = stream->expected[--stream->expected_count];
    }
    if (stream->target_state == RMC_TARGET_AWAITED)
        stream->target_state = RMC_TARGET_KNOWN;
    stream->receivers++;
    extend_subscribed(stream, seq);
    rmc_send_stream_make_news(stream);
}

void rmc_send_stream_uncount(rmc_send_stream_t *stream, const rmc_name_t *receiver,
                             uint64_t consumed_seq)
{
    assert(stream->receivers > 0);
    if (stream->channel->watcher != NULL)
        stream->channel->watcher->on_ended(rmc_shared_handle(stream->channel), receiver,
                                           consumed_seq);
    if (--stream->receivers == 0)
        stream->acked.subscribed_until = rmc_log_end(stream->log).seq;
    rmc_send_stream_make_news(stream);
}

rmc_undelivered_t *rmc_send_stream_undelivered(rmc_send_stream_t *stream,
                                               const rmc_name_t *receiver, uint64_t first_seq,
                                               uint64_t end_seq, int status)
{
    bool open = end_seq == RMC_SEQ_OPEN;

    if (open) {
        end_seq = rmc_log_end(stream->log).seq;
        first_seq = rmc_min(first_seq, end_seq);
    } else if (first_seq >= end_seq) {
        return NULL;
    }
    rmc_undelivered_t *range = malloc(sizeof *range);
    rmc_queued_event_t *event =
        rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                               .status = status,
                                               .channel = rmc_shared_handle(stream->channel),
                                               .peer = *receiver,
                                               .first_seq = first_seq,
                                               .last_seq = open ? RMC_SEQ_OPEN : end_seq - 1});
    rmc_send_stream_make_news(stream);
    if (range == NULL || event == NULL) {
        free(range);
        rmc_queued_event_destroy(event);
        stream->unrecorded_seq = rmc_min(stream->unrecorded_seq, first_seq);
        return NULL;
    }
    *range = (rmc_undelivered_t){.receiver = *receiver, .first_seq = first_seq, .end_seq = end_seq};
    rmc_list_append(&stream->undelivered, &range->in_queue);
    rmc_context_post(stream->streams->ctx, &event);
    return range;
}

rmc_send_outcome_t rmc_send_stream_take_outcome(rmc_send_stream_t *stream)
{
    rmc_send_outcome_t outcome = {&stream->acked, &stream->undelivered, stream->unrecorded_seq,
                                  rmc_rank_name(stream->streams->ctx, RMC_RANK_NONE)};

    stream->unrecorded_seq = UINT64_MAX;
    return outcome;
}
