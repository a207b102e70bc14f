#include "engine/regions/courier.h"

#include "engine/sending/outbound.h"
#include "engine/sending/reader.h"

#include <stdlib.h>

#define LOG_SIZE (2 * RMC_MIB)

/* A peer that keeps to its limits cannot cause more. */
#define OWNED_ERRANDS_MAX (2 * RMC_REGIONS_MAX + 4 * RMC_ACCESSES_MAX)

void rmc_codec_letter(rmc_codec_t *codec, rmc_letter_t *letter)
{
    rmc_codec_u64(codec, &letter->access);
    rmc_codec_u64(codec, &letter->key);
    rmc_codec_u64(codec, &letter->offset);
    rmc_codec_u64(codec, &letter->size);
    rmc_codec_u64(codec, &letter->at);
    rmc_codec_u32(codec, &letter->flags);
    rmc_codec_u32(codec, &letter->status);
    rmc_codec_u64(codec, &letter->remote.key);
    rmc_codec_u64(codec, &letter->remote.address);
}

static int open_stream(rmc_courier_t *courier)
{
    rmc_regions_t *regions = courier->regions;
    rmc_channel_t *channel = rmc_channel_create(&regions->dispatcher, regions->inbox->name);
    if (channel == NULL)
        return RMC_ENOMEM;

    courier->channel = channel;
    channel->settings = (rmc_channel_settings_t){
        .number = RMC_CHANNEL_RMA, .log_size = LOG_SIZE, .stall_after_ns = 3600 * RMC_SECOND};
    rmc_log_init(&channel->log, LOG_SIZE, LOG_SIZE);
    return rmc_outbound_open(regions->engine, channel, &channel->settings, &courier->peer->name);
}

rmc_courier_t *rmc_courier_for(rmc_regions_t *regions, rmc_peer_t *peer)
{
    if (peer->courier != NULL)
        return peer->courier;
    rmc_courier_t *courier = malloc(sizeof *courier);
    if (courier == NULL)
        return NULL;

    *courier = (rmc_courier_t){.regions = regions, .peer = peer};
    rmc_list_init(&courier->errands);
    rmc_list_init(&courier->waiting);
    rmc_list_init(&courier->running);
    rmc_list_append(&regions->couriers, &courier->in_regions);
    peer->courier = courier;
    if (open_stream(courier) != 0)
        rmc_courier_destroy(courier, RMC_ENOMEM);
    return peer->courier;
}

static void drop_errand(rmc_courier_t *courier, rmc_errand_t *errand)
{
    rmc_list_remove(&errand->in_courier);
    if (errand->owned) {
        courier->owned_errands--;
        free(errand);
    }
}

void rmc_courier_destroy(rmc_courier_t *courier, int status)
{
    RMC_LIST_EACH (rmc_errand_t, errand, &courier->errands, in_courier)
        drop_errand(courier, errand);
    rmc_initiator_abandon(courier, status);
    rmc_target_abandon(courier);
    if (courier->channel != NULL && courier->channel->outbound != NULL)
        rmc_outbound_close(courier->channel->outbound);
    rmc_channel_unref(courier->channel);
    rmc_list_remove(&courier->in_regions);
    rmc_list_remove(&courier->in_busy);
    courier->peer->courier = NULL;
    free(courier);
}

void rmc_courier_add(rmc_courier_t *courier, rmc_errand_t *errand)
{
    rmc_list_append(&courier->errands, &errand->in_courier);
    rmc_list_append(&courier->regions->busy, &courier->in_busy);
}

void rmc_courier_post(rmc_courier_t *courier, rmc_letter_kind_t kind, const rmc_letter_t *letter)
{
    rmc_errand_t *errand =
        courier->owned_errands < OWNED_ERRANDS_MAX ? malloc(sizeof *errand) : NULL;
    if (errand == NULL) {
        rmc_peer_break(courier->peer);
        return;
    }
    *errand = (rmc_errand_t){.kind = kind, .letter = *letter, .owned = true};
    courier->owned_errands++;
    rmc_courier_add(courier, errand);
}

/* Writes the errand's next letter. Returns whether that was its last. */
static bool write_letter(rmc_courier_t *courier, rmc_errand_t *errand)
{
    rmc_log_t *log = &courier->channel->log;
    rmc_letter_t *letter = &errand->letter;
    const uint8_t *bytes = errand->kind == RMC_LETTER_PIECE ? rmc_target_next_piece(courier, errand)
                           : errand->bytes != NULL          ? errand->bytes + letter->at
                                                            : NULL;
    size_t size = bytes != NULL ? rmc_min(letter->size - letter->at, RMC_LETTER_PIECE_MAX) : 0;

    rmc_codec_t codec = rmc_codec_writer(rmc_log_payload(log), RMC_LETTER_SIZE);
    rmc_codec_letter(&codec, letter);
    if (size > 0)
        rmc_copy_by(&log->copier, codec.at, bytes, size);
    rmc_log_commit(log, errand->kind, RMC_PAYLOAD_BYTES, RMC_LETTER_SIZE + size);
    letter->at += size;
    return errand->kind != RMC_LETTER_PIECE && (bytes == NULL || letter->at == letter->size);
}

void rmc_courier_run(rmc_courier_t *courier)
{
    rmc_outbound_t *outbound = courier->channel->outbound;
    uint64_t told = rmc_log_tail(outbound->log);
    size_t most = RMC_LETTER_SIZE + RMC_LETTER_PIECE_MAX;
    rmc_errand_t *errand;

    while ((errand = RMC_LIST_FIRST(&courier->errands, rmc_errand_t, in_courier)) != NULL) {
        int rc = rmc_log_admits(outbound->log, most)
                     ? 0
                     : rmc_outbound_make_room(outbound, rmc_record_size(most));
        if (rc != 0 && rc != RMC_EAGAIN)
            rmc_peer_break(courier->peer);
        if (rc != 0)
            break;
        /* Long ones take turns, a piece each, so that they do not hold up the short. */
        if (write_letter(courier, errand)) {
            drop_errand(courier, errand);
        } else {
            rmc_list_remove(&errand->in_courier);
            rmc_list_append(&courier->errands, &errand->in_courier);
        }
        if (rmc_log_tail(outbound->log) - told >= RMC_LETTER_PIECE_MAX) {
            told = rmc_log_tail(outbound->log);
            rmc_outbound_on_append(outbound, false);
        }
    }
    rmc_outbound_on_append(outbound, false);
}
