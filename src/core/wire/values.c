#include "core/wire/values.h"

#include <rmcast/receive.h>

static void code_position(rmc_codec_t *codec, rmc_edge_position_t *position)
{
    rmc_codec_u32(codec, &position->session);
    rmc_codec_u64(codec, &position->position);
    rmc_codec_u8(codec, &position->pass);
    rmc_codec_require(codec, position->position < INT64_MAX);
}

void rmc_codec_values(rmc_codec_t *codec, rmc_values_t *values)
{
    rmc_codec_u32(codec, &values->subscription);
    rmc_codec_u64(codec, &values->from);
    code_position(codec, &values->start);
    code_position(codec, &values->ack);
}

static bool has_sound_kind(const rmc_value_header_t *header)
{
    if (header->kind == RMC_VALUE_QUERY)
        return header->tag == RMC_TAG_WILDCARD && header->size >= sizeof(uint64_t);
    return header->kind == RMC_VALUE_RECEIPTS ||
           (header->kind <= RMC_PAYLOAD_BUFFER && header->tag > RMC_TAG_INVALID);
}

void rmc_codec_value_header(rmc_codec_t *codec, rmc_value_header_t *header)
{
    rmc_codec_u64(codec, &header->source);
    rmc_codec_u64(codec, &header->seq);
    rmc_codec_u32(codec, &header->tag);
    rmc_codec_u32(codec, &header->size);
    rmc_codec_u8(codec, &header->kind);
    rmc_codec_require(codec, header->size <= RMC_VALUE_SIZE_MAX && has_sound_kind(header));
}
