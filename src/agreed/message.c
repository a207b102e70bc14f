#include "agreed/message.h"

void rmc_codec_ack_body(rmc_codec_t *codec, rmc_ack_body_t *body)
{
    rmc_codec_u64(codec, &body->log_first);
    rmc_codec_u64(codec, &body->settled);
    rmc_codec_u8(codec, &body->laggards.count);
    rmc_codec_require(codec, body->laggards.count <= RMC_LAGGARDS_MAX);
    for (unsigned i = 0; i < body->laggards.count && !codec->failed; i++)
        rmc_codec_u64(codec, &body->laggards.ids[i]);
}

void rmc_codec_poll_body(rmc_codec_t *codec, rmc_poll_body_t *body)
{
    rmc_codec_u8(codec, &body->suspects_orderer);
    rmc_codec_u8(codec, &body->is_unsettled);
    rmc_codec_u64(codec, &body->submits);
    rmc_codec_u64(codec, &body->evicted);
    rmc_codec_u64(codec, &body->state_epoch);
}

void rmc_codec_member_note(rmc_codec_t *codec, rmc_member_note_t *note)
{
    rmc_codec_u32(codec, &note->join_id);
    rmc_codec_u32(codec, &note->group);
    rmc_codec_u32(codec, &note->flags);
    rmc_codec_u32(codec, &note->state_epoch);
    rmc_codec_u32(codec, &note->stuck_epoch);
    rmc_codec_u64(codec, &note->view_number);
    rmc_codec_u64(codec, &note->consumed);
}
