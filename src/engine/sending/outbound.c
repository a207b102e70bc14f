/* Opening and closing a stream. room.c has what happens in between. */
#include "engine/sending/outbound.h"

#include "engine/receiving/subscription.h"
#include "engine/regions/regions.h"
#include "engine/sending/interest.h"
#include "engine/sending/reader.h"
#include "engine/sending/stall.h"
#include "engine/snapshot/take.h"
#include "engine/tree/canopy.h"

#include <stdlib.h>

static void destroy(rmc_outbound_t *outbound)
{
    rmc_engine_t *engine = outbound->engine;

    rmc_map_remove(&engine->outbounds_by_name, rmc_hash_text(outbound->channel->name), outbound);
    rmc_map_remove(&engine->outbounds_by_number, outbound->number, outbound);
    rmc_map_remove(&engine->outbounds_by_target,
                   rmc_target_key(outbound->number, &outbound->target), outbound);
    rmc_list_remove(&outbound->in_engine);
    rmc_list_remove(&outbound->in_bursting);
    rmc_list_remove(&outbound->in_second_look);
    rmc_list_remove(&outbound->in_news);
    rmc_timer_cancel(&engine->timers, &outbound->stall_timer);
    rmc_log_drop_fragments(outbound->log);
    outbound->log->limit = 0;
    rmc_backing_unref(outbound->backing);
    rmc_queued_event_destroy(outbound->ready);
    free(outbound->expected);
    free(outbound);
}

static int enter_maps(rmc_outbound_t *outbound)
{
    rmc_engine_t *engine = outbound->engine;

    if (outbound->number == RMC_CHANNEL_RMA)
        return 0;
    if (outbound->direct)
        return rmc_map_put(&engine->outbounds_by_target,
                           rmc_target_key(outbound->number, &outbound->target), outbound);
    if (outbound->number != RMC_CHANNEL_UNNUMBERED &&
        rmc_map_put(&engine->outbounds_by_number, outbound->number, outbound) != 0)
        return RMC_ENOMEM;
    return rmc_map_put(&engine->outbounds_by_name, rmc_hash_text(outbound->channel->name),
                       outbound);
}

static int copy_expected(rmc_outbound_t *outbound, const rmc_channel_settings_t *settings)
{
    if (settings->expect_count == 0)
        return 0;
    outbound->expected = calloc(settings->expect_count, sizeof *outbound->expected);
    if (outbound->expected == NULL)
        return RMC_ENOMEM;

    /* A job-wide list names this rank too, which joins only if it hears itself. */
    for (size_t i = 0; i < settings->expect_count; i++) {
        if (settings->expect[i] != outbound->engine->name.rank)
            outbound->expected[outbound->expected_count++] = settings->expect[i];
    }
    return 0;
}

int rmc_outbound_open(rmc_engine_t *engine, rmc_channel_t *channel,
                      const rmc_channel_settings_t *settings, const rmc_name_t *target)
{
    rmc_outbound_t *outbound = malloc(sizeof *outbound);
    if (outbound == NULL)
        return RMC_ENOMEM;

    *outbound = (rmc_outbound_t){
        .engine = engine,
        .channel = channel,
        .log = &channel->log,
        .stream = engine->next_stream++,
        .number = settings->number,
        .group = (uint8_t)(1 + rmc_hash_text(channel->name) % (RMC_GROUP_COUNT - 1)),
        .self_delivery = settings->self_delivery,
        .unhurried = settings->unhurried,
        .history_size = settings->history_size,
        .unrecorded_seq = UINT64_MAX,
        .oldest.position = RMC_LOG_ORIGIN,
        .awaits_self = settings->self_delivery && channel->subscription != NULL,
        .awaits_target = target != NULL,
        .direct = target != NULL,
        .target = target != NULL ? *target : (rmc_name_t){0},
        .stall_after_ns = settings->stall_after_ns,
        .evict_after_ns = settings->evict_after_ns,
        .stall_timer.fire = rmc_stall_on_timer,
        .news = settings->number == RMC_CHANNEL_RMA ? &engine->regions->outbound_news
                                                    : &engine->outbound_news,
    };
    rmc_list_init(&outbound->readers);
    rmc_list_init(&outbound->flows);
    rmc_list_init(&outbound->undelivered_ranges);
    if (!outbound->direct)
        outbound->ready =
            rmc_queued_event_create(&(rmc_event_t){.kind = RMC_EVENT_READY, .channel = channel});
    if ((outbound->ready == NULL && !outbound->direct) || copy_expected(outbound, settings) != 0 ||
        enter_maps(outbound) != 0) {
        destroy(outbound);
        return RMC_ENOMEM;
    }

    channel->outbound = outbound;
    channel->unready += !outbound->direct;
    rmc_list_append(&engine->outbounds, &outbound->in_engine);
    rmc_interest_on_opened(outbound);
    if (!engine->discovering)
        rmc_outbound_on_discovered(outbound);
    return 0;
}

void rmc_outbound_on_discovered(rmc_outbound_t *outbound)
{
    rmc_interest_check_target(outbound);
    if (outbound->ready == NULL)
        return;
    rmc_engine_post(outbound->engine, &outbound->ready);
    rmc_canopy_plan(outbound->canopy);
    rmc_outbound_review(outbound);
}

/* Records that `receiver` never had the messages from `first_seq` on. */
static void miss_absentee(rmc_outbound_t *outbound, const rmc_name_t *receiver, uint64_t first_seq,
                          int status)
{
    rmc_outbound_miss(outbound, receiver, first_seq, outbound->log->next_seq, status);
}

void rmc_outbound_close(rmc_outbound_t *outbound)
{
    rmc_channel_t *channel = outbound->channel;

    rmc_log_drop_fragments(outbound->log);
    rmc_canopy_close(outbound, &(rmc_notice_t){.mark = rmc_log_end(outbound->log)});
    RMC_LIST_EACH (rmc_reader_t, reader, &outbound->readers, in_outbound)
        rmc_reader_end(reader);
    for (size_t i = 0; i < outbound->expected_count; i++) {
        rmc_name_t name = {.job = outbound->engine->name.job, .rank = outbound->expected[i]};
        miss_absentee(outbound, &name, 0, RMC_ENOENT);
    }
    /* Receivers that have yet to be found cannot be named, but they rule out success. */
    if ((outbound->ready != NULL || outbound->awaits_self) && outbound->acked.subscribed_until > 0)
        miss_absentee(outbound,
                      &(rmc_name_t){.job = outbound->engine->name.job, .rank = RMC_RANK_NONE}, 0,
                      RMC_ETIMEDOUT);
    if (outbound->direct)
        miss_absentee(outbound, &outbound->target, outbound->acked.subscribed_until,
                      outbound->awaits_target ? RMC_ENOENT : RMC_EPEER);

    outbound->acked.settled_seq = outbound->log->next_seq;
    rmc_outbound_update_ledger(outbound);
    rmc_count_closing(outbound);
    destroy(outbound);
    channel->outbound = NULL;
}
