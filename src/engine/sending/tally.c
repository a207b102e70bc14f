/* Who receives a stream, from where on, and who missed what. */
#include "engine/sending/outbound.h"

#include "channels/dispatch.h"

#include <stdlib.h>

static bool is_expected(const rmc_outbound_t *outbound, uint32_t rank)
{
    for (size_t i = 0; i < outbound->expected_count; i++) {
        if (outbound->expected[i] == rank)
            return true;
    }
    return false;
}

rmc_admission_t rmc_outbound_admission(rmc_outbound_t *outbound, uint32_t rank, unsigned flags)
{
    bool observer = flags & RMC_NOTICE_OBSERVER;
    bool owed = (flags & RMC_NOTICE_OWED) || (!observer && is_expected(outbound, rank));
    bool replay = !owed && (flags & RMC_NOTICE_REPLAY);
    rmc_mark_t start = owed || replay ? rmc_outbound_oldest(outbound) : (rmc_mark_t){0};
    rmc_mark_t head = rmc_log_end(outbound->log);

    return (rmc_admission_t){
        .flags = (flags & RMC_NOTICE_OBSERVER) | (owed ? RMC_NOTICE_OWED : 0U),
        .start = owed || replay ? start : head,
        .live_seq = replay ? head.seq : 0,
    };
}

void rmc_outbound_count(rmc_outbound_t *outbound, uint32_t rank, uint64_t seq, bool returned)
{
    rmc_acked_state_t *acked = &outbound->acked;

    /* It may start in history, whose fate is settled already. */
    seq = rmc_max(seq, acked->settled_seq);
    /* One that returns skips all before the place where it stopped, whether it had it or not. */
    if ((returned || outbound->forgot_departure) && acked->subscribed_until > 0)
        seq = rmc_log_end(outbound->log).seq;

    for (size_t i = outbound->expected_count; i-- > 0;) {
        if (outbound->expected[i] == rank)
            outbound->expected[i] = outbound->expected[--outbound->expected_count];
    }
    outbound->awaits_target = false;
    outbound->receivers++;
    rmc_acked_state_set_subscribed(acked, seq, &outbound->undelivered_ranges);
    rmc_outbound_make_news(outbound);
}

void rmc_outbound_uncount(rmc_outbound_t *outbound)
{
    if (--outbound->receivers == 0)
        outbound->acked.subscribed_until = rmc_log_end(outbound->log).seq;
    rmc_outbound_make_news(outbound);
}

void rmc_outbounds_on_forgotten_departure(rmc_engine_t *engine)
{
    RMC_LIST_EACH (rmc_outbound_t, outbound, &engine->outbounds, in_engine)
        outbound->forgot_departure = true;
}

rmc_undelivered_t *rmc_outbound_miss(rmc_outbound_t *outbound, const rmc_name_t *receiver,
                                     uint64_t first_seq, uint64_t end_seq, int status)
{
    bool open = end_seq == RMC_SEQ_OPEN;

    if (open) {
        end_seq = rmc_log_end(outbound->log).seq;
        first_seq = rmc_min(first_seq, end_seq);
    } else if (first_seq >= end_seq) {
        return NULL;
    }
    rmc_undelivered_t *undelivered_range = malloc(sizeof *undelivered_range);
    rmc_queued_event_t *queued_event =
        rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_UNDELIVERED,
                                               .status = status,
                                               .channel = outbound->channel,
                                               .peer = *receiver,
                                               .first_seq = first_seq,
                                               .last_seq = open ? RMC_SEQ_OPEN : end_seq - 1});
    rmc_outbound_make_news(outbound);
    if (undelivered_range == NULL || queued_event == NULL) {
        free(undelivered_range);
        rmc_queued_event_destroy(queued_event);
        outbound->unrecorded_seq = rmc_min(outbound->unrecorded_seq, first_seq);
        return NULL;
    }
    *undelivered_range =
        (rmc_undelivered_t){.receiver = *receiver, .first_seq = first_seq, .end_seq = end_seq};
    rmc_list_append(&outbound->undelivered_ranges, &undelivered_range->in_queue);
    rmc_engine_post(outbound->engine, &queued_event);
    return undelivered_range;
}

void rmc_outbound_update_ledger(rmc_outbound_t *outbound)
{
    rmc_channel_t *channel = outbound->channel;

    if (outbound->unrecorded_seq != UINT64_MAX) {
        rmc_event_t undelivered = {
            .kind = RMC_EVENT_UNDELIVERED,
            .status = RMC_ENOMEM,
            .channel = channel,
            .peer = {.job = outbound->engine->name.job, .rank = RMC_RANK_NONE},
            .first_seq = outbound->unrecorded_seq,
            .last_seq = RMC_SEQ_OPEN,
        };
        rmc_completion_queue_add_unnamed(&channel->completions, outbound->unrecorded_seq,
                                         channel->log.next_seq);
        rmc_dispatch_queue(channel->dispatcher, &undelivered);
        outbound->unrecorded_seq = UINT64_MAX;
    }
    rmc_completion_queue_update(channel, &outbound->acked, &outbound->undelivered_ranges);
}
