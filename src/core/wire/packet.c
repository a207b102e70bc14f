#include "core/wire/packet.h"

void rmc_codec_progress(rmc_codec_t *codec, rmc_progress_t *progress)
{
    rmc_codec_u64(codec, &progress->released);
    rmc_codec_u64(codec, &progress->consumed_seq);
    rmc_codec_u64(codec, &progress->refused_seq);
}

void rmc_codec_ack(rmc_codec_t *codec, rmc_ack_t *ack)
{
    rmc_codec_u32(codec, &ack->session);
    rmc_codec_u64(codec, &ack->received);
    rmc_codec_progress(codec, &ack->progress);
    rmc_codec_u32(codec, &ack->arrivals);
    rmc_codec_u32(codec, &ack->number);
    rmc_codec_u32(codec, &ack->stamp);
    rmc_codec_u32(codec, &ack->delay_us);
    rmc_codec_u32(codec, &ack->window);
    rmc_codec_u32(codec, &ack->window_after_idle);
    rmc_codec_u32(codec, &ack->gap_bytes);
    rmc_codec_u8(codec, &ack->echoes);
    rmc_codec_u8(codec, &ack->flags);
    if (ack->flags & RMC_ACK_MERGED) {
        rmc_codec_u16(codec, &ack->edits.grafts);
        rmc_codec_u16(codec, &ack->edits.prunes);
        rmc_codec_u64(codec, &ack->laggard);
    }
    if (ack->flags & RMC_ACK_LIMITED)
        rmc_codec_u32(codec, &ack->room);
    rmc_codec_u16(codec, &ack->gap_count);
    rmc_codec_require(codec, ack->gap_count <= RMC_ACK_GAPS_MAX);
    for (size_t i = 0; i < ack->gap_count && !codec->failed; i++) {
        rmc_codec_u32(codec, &ack->gaps[i].offset);
        rmc_codec_u32(codec, &ack->gaps[i].length);
    }
}

void rmc_codec_link_header(rmc_codec_t *codec, rmc_link_header_t *header)
{
    rmc_codec_u64(codec, &header->token);
    rmc_codec_u32(codec, &header->receipt);
    rmc_codec_u32(codec, &header->stamp);
    rmc_codec_u32(codec, &header->echo);
    rmc_codec_u16(codec, &header->port);
}

uint8_t *rmc_codec_begin_frame(rmc_codec_t *codec, rmc_frame_type_t type)
{
    rmc_codec_u8(codec, &(uint8_t){(uint8_t)type});
    rmc_codec_u16(codec, &(uint16_t){0});
    return codec->at;
}

void rmc_codec_end_frame(const rmc_codec_t *codec, uint8_t *body)
{
    rmc_codec_t length = rmc_codec_writer(body - sizeof(uint16_t), sizeof(uint16_t));

    rmc_codec_u16(&length, &(uint16_t){(uint16_t)(codec->at - body)});
}

rmc_codec_t rmc_codec_read_frame(rmc_codec_t *codec, uint8_t *type)
{
    uint16_t length = 0;

    rmc_codec_u8(codec, type);
    rmc_codec_u16(codec, &length);
    rmc_codec_require(codec, length <= rmc_codec_left(codec));
    rmc_codec_t body = rmc_codec_reader(codec->at, codec->failed ? 0 : length);
    body.failed = codec->failed;
    codec->at = body.end;
    return body;
}

void rmc_codec_status(rmc_codec_t *codec, rmc_status_t *status)
{
    rmc_codec_u16(codec, &status->flags);
    rmc_codec_u8(codec, &status->root_role);
    rmc_codec_u8(codec, &status->depth);
    rmc_codec_u64(codec, &status->root);
    rmc_codec_u32(codec, &status->weight);
    rmc_codec_u32(codec, &status->lease_us);
    rmc_codec_u64(codec, &status->term);
    rmc_codec_u64(codec, &status->view);
    rmc_codec_u32(codec, &status->attachment);
    rmc_codec_u32(codec, &status->below);
    rmc_codec_u64(codec, &status->stable);
}

void rmc_codec_address(rmc_codec_t *codec, rmc_address_t *address)
{
    rmc_codec_bytes(codec, address->host, sizeof address->host);
    rmc_codec_u16(codec, &address->port);
    rmc_codec_u16(codec, &address->data_port);
}

void rmc_codec_alternates(rmc_codec_t *codec, rmc_alternates_t *alternates)
{
    rmc_codec_u8(codec, &alternates->count);
    rmc_codec_require(codec, alternates->count <= RMC_NETWORKS_MAX);
    alternates->count = (uint8_t)rmc_min(alternates->count, RMC_NETWORKS_MAX);
    rmc_codec_bytes(codec, alternates->hosts, alternates->count * sizeof *alternates->hosts);
}

void rmc_codec_hello(rmc_codec_t *codec, rmc_hello_t *hello)
{
    rmc_codec_bytes(codec, hello->incarnation.bytes, sizeof hello->incarnation.bytes);
    rmc_codec_u32(codec, &hello->rank);
    rmc_codec_u64(codec, &hello->token);
    rmc_codec_u64(codec, &hello->your_token);
    rmc_codec_u64(codec, &hello->age_ns);
    rmc_codec_u8(codec, &hello->newest_version);
    rmc_codec_u32(codec, &hello->mtu);
    rmc_codec_u64(codec, &hello->host_id);
    rmc_codec_address(codec, &hello->address);
    rmc_codec_u8(codec, &hello->locator.size);
    rmc_codec_require(codec, hello->locator.size <= RMC_LOCATOR_MAX);
    rmc_codec_bytes(codec, hello->locator.bytes, rmc_min(hello->locator.size, RMC_LOCATOR_MAX));
    rmc_codec_text(codec, hello->job);
    rmc_codec_alternates(codec, &hello->alternates);
    rmc_codec_bytes(codec, hello->your_host, sizeof hello->your_host);
    rmc_codec_u8(codec, &hello->path);
    rmc_codec_u8(codec, &hello->your_path);
    rmc_codec_u32(codec, &hello->host_entry);
    rmc_codec_u32(codec, &hello->claim);
}

void rmc_codec_pull(rmc_codec_t *codec, rmc_pull_t *pull)
{
    rmc_codec_u32(codec, &pull->size);
    rmc_codec_u64(codec, &pull->remote.key);
    rmc_codec_u64(codec, &pull->remote.address);
}

void rmc_codec_fence(rmc_codec_t *codec, rmc_fence_t *fence)
{
    rmc_codec_u64(codec, &fence->token);
    rmc_codec_address(codec, &fence->address);
}

void rmc_codec_detour(rmc_codec_t *codec, rmc_detour_t *detour)
{
    rmc_codec_u64(codec, &detour->target);
    rmc_codec_address(codec, &detour->address);
}
