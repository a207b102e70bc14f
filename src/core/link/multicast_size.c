/* How large a multicast reaches each peer. A network may carry less by multicast than by unicast,
 * as IPoIB does in connected mode, and it tells the sender nothing. So a node whose packets are
 * larger than Ethernet's multicasts a probe of each common size, and its peers report the largest
 * that they get. */
#include "core/link/internal.h"

#define ETHERNET_PAYLOAD 1472U

/* By class, from 1: what IPv6 and UDP leave of the MTU of Ethernet, and of IPoIB's two (RFC 4391).
 * The class after these is the sender's own size. */
static const uint32_t sizes[] = {1500 - 48, 2044 - 48, 4092 - 48};

#define CLASS_FULL (RMC_COUNT(sizes) + 1)

/* The largest goes first, so that the peer's first report is its last. */
static void send_probes(rmc_adapter_t *adapter)
{
    rmc_transport_t *transport = adapter->transport;
    uint8_t *packet = adapter->detoured;

    adapter->size_probe_ns = rmc_now_ns(adapter->links->ctx);
    for (unsigned size_class = CLASS_FULL; size_class > 0; size_class--) {
        if (size_class < CLASS_FULL && sizes[size_class - 1] >= transport->mtu)
            continue;
        size_t size = rmc_adapter_fit(adapter, size_class == CLASS_FULL ? transport->mtu
                                                                        : sizes[size_class - 1]);
        rmc_adapter_begin_packet(adapter, memset(packet, 0, size), size, RMC_PACKET_SIZE_PROBE,
                                 size_class);
        size = rmc_adapter_seal_data(adapter, packet, size);
        transport->ops->send(transport, &(rmc_packet_batch_t){.network = adapter->group_network,
                                                              .traffic_class = RMC_CLASS_DATA,
                                                              .bytes = packet,
                                                              .size = size,
                                                              .segment = size});
    }
}

uint32_t rmc_link_fit_multicast(rmc_link_t *link)
{
    rmc_adapter_t *adapter = link->adapter;
    rmc_multicast_size_t *known = &link->multicast_size;
    uint64_t now_ns = rmc_now_ns(link->ctx);
    uint32_t mtu = rmc_link_mtu(link);

    if (adapter->transport->mtu <= ETHERNET_PAYLOAD || known->own_class >= CLASS_FULL)
        return mtu;
    if (now_ns >= known->due_ns && now_ns >= adapter->size_probe_ns + RMC_SIZE_PROBE_FIRST_NS)
        send_probes(adapter);
    if (adapter->size_probe_ns >= known->due_ns)
        known->due_ns = now_ns + rmc_backoff_ns(RMC_SIZE_PROBE_FIRST_NS, known->probes++,
                                                RMC_SIZE_PROBE_SLOW_NS);
    /* Copies to a peer that no multicast reaches may be of any size. */
    if (known->own_class == 0 && !rmc_link_multicast_reaches(link))
        return mtu;
    return (uint32_t)rmc_min(mtu, rmc_adapter_fit(adapter, sizes[rmc_excess(known->own_class, 1)]));
}

void rmc_link_on_size_probe(rmc_packet_t *packet)
{
    rmc_link_t *link = packet->link;
    uint8_t size_class = (uint8_t)rmc_min(packet->prefix.flags, CLASS_FULL);

    if (link->status == RMC_LINK_UP && size_class > link->multicast_size.peer_class) {
        link->multicast_size.peer_class = size_class;
        rmc_link_schedule_send(link);
    }
}
