/* The size and the header of a flow's datagrams. */
#include "core/stream/internal.h"

uint32_t rmc_flow_payload_size(const rmc_flow_t *flow)
{
    uint64_t mtu = rmc_adapter_mtu(flow->adapter);
    bool may_multicast = flow->group != RMC_GROUP_JOB &&
                         (flow->to_children || flow->sender.paths.next != flow->sender.paths.prev);

    RMC_LIST_EACH (rmc_path_t, path, &flow->sender.paths, in_sender) {
        rmc_link_t *link = rmc_path_receiver(path)->link;
        if (rmc_link_adapter(link) == flow->adapter)
            mtu = rmc_min(mtu, may_multicast ? rmc_link_fit_multicast(link) : rmc_link_mtu(link));
    }
    return (uint32_t)(mtu - rmc_flow_header_size(flow)) & ~7U;
}

unsigned rmc_flow_describe_datagram(const rmc_flow_t *flow, const rmc_batch_t *batch,
                                    rmc_data_t *header)
{
    bool last = header->number == batch->number + batch->datagrams - 1;

    header->stream = flow->stream->id;
    header->stamp = rmc_stamp(rmc_now_ns(flow->stream->streams->ctx));
    return (batch->flags & (last ? ~0U : ~(unsigned)RMC_DATA_ACK_NOW)) |
           (flow->to_children ? RMC_DATA_TRIM : 0U);
}

rmc_codec_t rmc_flow_begin_datagram(const rmc_flow_t *flow, const rmc_batch_t *batch,
                                    uint8_t *bytes, size_t size, rmc_data_t *header)
{
    rmc_codec_t codec = rmc_adapter_begin_packet(flow->adapter, bytes, size, RMC_PACKET_DATA,
                                                 rmc_flow_describe_datagram(flow, batch, header));

    rmc_codec_data(&codec, header);
    if (flow->to_children)
        rmc_codec_u64(&codec, &(uint64_t){flow->trim_position});
    return codec;
}
