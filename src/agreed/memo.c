#include "agreed/memo.h"

void rmc_draft_begin(rmc_draft_t *draft, rmc_head_t head)
{
    draft->codec = rmc_codec_writer(draft->bytes, sizeof draft->bytes);
    rmc_codec_head(&draft->codec, &head);
}

size_t rmc_draft_size(const rmc_draft_t *draft)
{
    return (size_t)(draft->codec.at - draft->bytes);
}

void rmc_codec_epoch(rmc_codec_t *codec, rmc_epoch_t *epoch)
{
    rmc_codec_u64(codec, &epoch->id);
    rmc_codec_u64(codec, &epoch->position);
    rmc_codec_u64(codec, &epoch->number);
    rmc_codec_u64(codec, &epoch->origin);
    rmc_codec_u64(codec, &epoch->parted);
    rmc_codec_u8(codec, &epoch->count);
    rmc_codec_u8(codec, &epoch->orderer);
    rmc_codec_u8(codec, &epoch->donor);
    rmc_codec_require(codec, epoch->count <= RMC_VIEW_MAX && epoch->orderer < epoch->count &&
                                 (epoch->donor < epoch->count || epoch->donor == RMC_UNSEATED) &&
                                 epoch->id > UINT32_MAX && epoch->position < INT64_MAX);
    for (unsigned i = 0; i < epoch->count && !codec->failed; i++) {
        rmc_seat_t *seat = &epoch->seats[i];
        rmc_codec_bytes(codec, &seat->name.incarnation, sizeof seat->name.incarnation);
        rmc_codec_u32(codec, &seat->name.rank);
        rmc_codec_u32(codec, &seat->session);
        rmc_codec_u8(codec, &seat->flags);
        rmc_codec_u64(codec, &seat->since);
        rmc_codec_require(codec, seat->since <= epoch->position);
    }
}

void rmc_codec_greeting(rmc_codec_t *codec, rmc_greeting_t *greeting)
{
    rmc_codec_u32(codec, &greeting->session);
    rmc_codec_u8(codec, &greeting->flags);
    rmc_codec_u8(codec, &greeting->members);
    rmc_codec_u64(codec, &greeting->epoch);
    rmc_codec_u64(codec, &greeting->state_epoch);
    rmc_codec_u64(codec, &greeting->since);
    rmc_codec_u64(codec, &greeting->view_number);
    rmc_codec_u64(codec, &greeting->consumed);
    rmc_codec_u64(codec, &greeting->max_size);
    rmc_codec_u64(codec, &greeting->candidacy);
    rmc_codec_u8(codec, &greeting->heard_count);
    rmc_codec_require(codec, greeting->heard_count <= RMC_FELLOWS_MAX);
    for (unsigned i = 0; i < greeting->heard_count && !codec->failed; i++)
        rmc_codec_u64(codec, &greeting->heard[i]);
}
