#include "agreed/message.h"

#include "core/base/identity.h"

void rmc_msg_writer_begin(rmc_msg_writer_t *writer, rmc_msg_header_t header)
{
    writer->codec = rmc_codec_writer(writer->bytes, sizeof writer->bytes);
    rmc_codec_msg_header(&writer->codec, &header);
}

size_t rmc_msg_writer_size(const rmc_msg_writer_t *writer)
{
    return (size_t)(writer->codec.at - writer->bytes);
}

void rmc_codec_epoch(rmc_codec_t *codec, rmc_epoch_t *epoch)
{
    rmc_codec_u64(codec, &epoch->id);
    rmc_codec_u64(codec, &epoch->position);
    rmc_codec_u64(codec, &epoch->view_number);
    rmc_codec_u64(codec, &epoch->state_origin);
    rmc_codec_u64(codec, &epoch->removed_consumed);
    rmc_codec_u8(codec, &epoch->count);
    rmc_codec_u8(codec, &epoch->orderer);
    rmc_codec_u8(codec, &epoch->state_provider);
    rmc_codec_require(codec, epoch->count <= RMC_VIEW_MAX && epoch->orderer < epoch->count &&
                                 (epoch->state_provider < epoch->count ||
                                  epoch->state_provider == RMC_NO_INDEX) &&
                                 epoch->id > UINT32_MAX && epoch->position < INT64_MAX);
    for (unsigned i = 0; i < epoch->count && !codec->failed; i++) {
        rmc_epoch_member_t *member = &epoch->members[i];
        rmc_codec_bytes(codec, &member->name.incarnation, sizeof member->name.incarnation);
        rmc_codec_u32(codec, &member->name.rank);
        rmc_codec_u32(codec, &member->join_id);
        rmc_codec_u8(codec, &member->flags);
        rmc_codec_u64(codec, &member->joined_at);
        rmc_codec_require(codec, member->joined_at <= epoch->position);
    }
}

void rmc_codec_replica_hello(rmc_codec_t *codec, rmc_replica_hello_t *hello)
{
    rmc_codec_u32(codec, &hello->join_id);
    rmc_codec_u8(codec, &hello->flags);
    rmc_codec_u8(codec, &hello->member_count);
    rmc_codec_u64(codec, &hello->epoch);
    rmc_codec_u64(codec, &hello->state_epoch);
    rmc_codec_u64(codec, &hello->joined_at);
    rmc_codec_u64(codec, &hello->view_number);
    rmc_codec_u64(codec, &hello->consumed);
    rmc_codec_u64(codec, &hello->max_size);
    rmc_codec_u64(codec, &hello->candidacy);
    rmc_codec_u8(codec, &hello->heard_count);
    rmc_codec_require(codec, hello->heard_count <= RMC_REPLICA_PEERS_MAX);
    for (unsigned i = 0; i < hello->heard_count && !codec->failed; i++)
        rmc_codec_u64(codec, &hello->heard[i]);
}

uint8_t rmc_epoch_find(const rmc_epoch_t *epoch, uint64_t id, uint32_t join_id)
{
    for (uint8_t i = 0; i < epoch->count; i++) {
        if (rmc_name_id(&epoch->members[i].name) == id && epoch->members[i].join_id == join_id)
            return i;
    }
    return RMC_NO_INDEX;
}

bool rmc_hello_lists(const rmc_replica_hello_t *hello, uint64_t id, uint32_t join_id)
{
    for (unsigned i = 0; i < hello->heard_count; i++) {
        if (hello->heard[i] == rmc_join_token(id, join_id))
            return true;
    }
    return false;
}
