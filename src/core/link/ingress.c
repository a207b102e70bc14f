/* Every packet that arrives passes here: it is checked, opened and handed to its reader. Until it
 * has proved authentic it changes nothing but a counter, and draws no answer. */
#include "core/link/internal.h"

static void report_stranger(rmc_context_t *ctx, const char *host, int status, const char *fault)
{
    rmc_name_t nobody = rmc_rank_name(ctx, RMC_RANK_NONE);

    rmc_context_complain(ctx, &nobody, status, "it is on %s and %s, so it cannot join this job",
                         host, fault);
}

void rmc_adapter_on_stranger(rmc_adapter_t *adapter, int status, const char *fault)
{
    rmc_stats_t *stats = rmc_context_stats(adapter->links->ctx);

    ++*(status == RMC_EVERSION ? &stats->packets_invalid : &stats->packets_unauthentic);
    report_stranger(adapter->links->ctx, "this host", status, fault);
}

void rmc_adapter_on_too_big(rmc_adapter_t *adapter)
{
    RMC_LINKS_EACH (link, adapter->links, RMC_LINKS_OPEN) {
        if (link->adapter == adapter)
            rmc_link_update_mtu(link);
    }
}

/* Only hellos are complained of, since a node that is set up wrongly keeps sending them. */
static void complain(const rmc_packet_t *packet, int status, const char *fault)
{
    rmc_context_t *ctx = packet->adapter->links->ctx;
    char host[RMC_ADDRESS_TEXT_MAX];

    if ((packet->prefix.type & ~RMC_PACKET_SEALED) != RMC_PACKET_HELLO ||
        !rmc_context_may_complain(ctx))
        return;
    rmc_transport_print(packet->adapter->transport, &packet->meta->from, host);
    report_stranger(ctx, *host != '\0' ? host : "this host", status, fault);
}

static rmc_opener_t *opener_for(const rmc_packet_t *packet)
{
    if (packet->link != NULL && packet->link->status == RMC_LINK_UP)
        return &packet->link->opener;

    return packet->adapter->links->ops->find_opener(packet, &(bool){false});
}

static bool unseal(rmc_packet_t *packet)
{
    const uint8_t *bytes = packet->bytes;
    size_t size = packet->size;
    rmc_adapter_t *adapter = packet->adapter;
    rmc_stats_t *stats = rmc_context_stats(adapter->links->ctx);
    size_t clear = rmc_readable_size(&packet->prefix);
    size_t header_size = clear - (size_t)(packet->codec.at - bytes);

    int rc = size > adapter->mtu_limit
                 ? RMC_EAUTH
                 : rmc_unseal(adapter->links->sealer, opener_for(packet), packet->prefix.source,
                              bytes, clear, size, adapter->plain + header_size);
    stats->packets_unauthentic += rc == RMC_EAUTH;
    stats->packets_replayed += rc == RMC_EEXIST;
    if (rc == RMC_EAUTH)
        complain(packet, RMC_EAUTH, "has another key");
    if (rc != 0)
        return false;
    memcpy(adapter->plain, packet->codec.at, header_size);
    packet->codec =
        rmc_codec_reader(adapter->plain, header_size + size - clear - RMC_SEAL_OVERHEAD);
    packet->prefix.type &= (uint8_t)~RMC_PACKET_SEALED;
    return true;
}

bool rmc_packet_read_follower(const rmc_packet_t *packet, const uint8_t *follower, uint8_t *out)
{
    const rmc_adapter_t *adapter = packet->adapter;
    size_t clear = rmc_readable_size(&packet->prefix);

    if (!adapter->sealed)
        memcpy(out, follower + clear, packet->size - clear);
    return !adapter->sealed ||
           rmc_unseal(adapter->links->sealer, opener_for(packet), packet->prefix.source, follower,
                      clear, packet->size, out) == 0;
}

/* A peer speaks only on the transports that its link uses. */
static bool is_on_wrong_transport(const rmc_packet_t *packet)
{
    const rmc_link_t *link = packet->link;
    return link != NULL && link->adapter != packet->adapter &&
           link->data_adapter != packet->adapter;
}

static bool admit(rmc_packet_t *packet)
{
    const rmc_adapter_t *adapter = packet->adapter;
    const rmc_links_t *links = adapter->links;
    const rmc_prefix_t *prefix = &packet->prefix;
    bool sealed = prefix->type & RMC_PACKET_SEALED;
    unsigned type = prefix->type & ~(unsigned)RMC_PACKET_SEALED;

    /* Jobs may share a port or a multicast group, so a packet for another job is no fault. */
    if (type == RMC_PACKET_HELLO && prefix->job_tag != links->job_tag)
        return false;
    if (prefix->version < RMC_WIRE_VERSION ||
        prefix->version > (packet->link != NULL ? rmc_max(packet->link->version, RMC_WIRE_VERSION)
                                                : RMC_WIRE_VERSION)) {
        rmc_context_stats(links->ctx)->packets_invalid++;
        complain(packet, RMC_EVERSION, "speaks another version of the protocol");
        return false;
    }
    /* A node's own packets come back by multicast, or because someone reflects them. */
    if (prefix->source == rmc_own_id(links->ctx) && adapter->role != RMC_ADAPTER_LOCAL)
        return false;
    if (type != RMC_PACKET_HELLO && is_on_wrong_transport(packet))
        packet->link = NULL;
    if (type == RMC_PACKET_SIZE_PROBE &&
        (packet->link == NULL || packet->size > adapter->mtu_limit))
        return false;
    if (rmc_packet_carries_data(type) && packet->link == NULL) {
        bool known = false;
        links->ops->find_opener(packet, &known);
        if (!known)
            return false;
    }
    if (sealed != adapter->sealed) {
        rmc_context_stats(links->ctx)->packets_unauthentic++;
        complain(packet, RMC_EAUTH, sealed ? "has a key while this node has none" : "has no key");
        return false;
    }
    return !sealed || unseal(packet);
}

/* Of several networks, the source has chosen the one that the packet has come by. A link that this
 * node has may be idle, and on a network that has since failed. */
static bool find_next_hop(const rmc_packet_t *packet, uint64_t id, rmc_address_t *address)
{
    rmc_links_t *links = packet->adapter->links;
    const rmc_link_t *link = rmc_links_by_id(links, id);
    rmc_alternates_t alternates;

    if (!links->ops->find_addresses(links, id, address, &alternates))
        return false;
    if (alternates.count > 0)
        *address =
            rmc_adapter_pick_address(packet->adapter, address, &alternates, &packet->meta->from);
    else if (link != NULL && link->status == RMC_LINK_UP && !rmc_link_is_local(link))
        *address = link->route.address;
    return true;
}

/* This node is the middle of a detour, which is only for nodes that it knows. */
static void forward(const rmc_packet_t *packet, const rmc_detour_t *detour)
{
    rmc_links_t *links = packet->adapter->links;
    bool is_data = packet->prefix.flags & RMC_DETOUR_DATA;
    rmc_address_t address;

    if (!links->ops->find_addresses(links, packet->prefix.source, &address,
                                    &(rmc_alternates_t){0}) ||
        !find_next_hop(packet, detour->target, &address))
        return;
    /* The node beyond may well be down, and its packets must not clog the others. */
    rmc_adapter_send_leg(
        packet->adapter,
        &(rmc_target_t){.address = address,
                        .beyond = detour->target,
                        .traffic_class = is_data ? RMC_CLASS_DATA : RMC_CLASS_SEARCH},
        RMC_DETOUR_FORWARDED, packet->codec.at, rmc_codec_left(&packet->codec));
}

// NOLINTNEXTLINE(misc-no-recursion): a packet that has come by a detour holds no other
static void read_detour(rmc_packet_t *packet)
{
    rmc_adapter_t *adapter = packet->adapter;
    rmc_packet_meta_t meta = {.from = packet->meta->from, .arrived_ns = packet->meta->arrived_ns};
    rmc_detour_t detour;

    rmc_codec_detour(&packet->codec, &detour);
    size_t size = rmc_codec_left(&packet->codec);
    rmc_codec_require(&packet->codec, adapter->role == RMC_ADAPTER_NETWORK &&
                                          packet->meta->via.port == 0 && detour.address.port != 0 &&
                                          size <= adapter->mtu_limit);
    if (packet->codec.failed)
        return;
    if (!(packet->prefix.flags & RMC_DETOUR_FORWARDED)) {
        forward(packet, &detour);
        return;
    }
    /* Opening the inner packet overwrites the outer one. */
    uint8_t *inner = memcpy(adapter->detoured + adapter->mtu_limit, packet->codec.at, size);
    rmc_address_t first;
    rmc_alternates_t alternates;
    meta.via = detour.address;
    /* The answer goes back on the same network. */
    if (adapter->links->ops->find_addresses(adapter->links, packet->prefix.source, &first,
                                            &alternates) &&
        rmc_address_find(&first, &alternates, &meta.from) > 0)
        memcpy(meta.via.host, meta.from.host, sizeof meta.via.host);
    rmc_adapter_on_packet(adapter, &meta, inner, size);
}

static void route(rmc_packet_t *packet)
{
    unsigned type = packet->prefix.type;
    /* The fabric has no part in making or ending links. */
    bool is_about_link = (type == RMC_PACKET_HELLO || type == RMC_PACKET_FENCE) &&
                         packet->adapter->role != RMC_ADAPTER_FABRIC;

    if (rmc_packet_carries_data(type) || is_about_link)
        packet->adapter->links->ops->on_packet(packet);
    else if (type == RMC_PACKET_LINK)
        rmc_link_read_control(packet);
    else if (type == RMC_PACKET_DETOUR)
        read_detour(packet);
    else if (type == RMC_PACKET_SIZE_PROBE)
        rmc_link_on_size_probe(packet);
    else
        packet->codec.failed = true;
}

void rmc_adapter_on_batch(rmc_adapter_t *adapter, const rmc_packet_meta_t *meta,
                          const uint8_t *bytes, size_t size, size_t segment)
{
    rmc_links_t *links = adapter->links;

    for (size_t at = 0; at < size;) {
        size_t length = rmc_min(segment, size - at);
        rmc_packet_t packet = {
            .adapter = adapter, .meta = meta, .bytes = bytes + at, .size = length};

        if (at + length < size)
            packet.followers = (size - at) / length - 1;
        packet.codec = rmc_codec_reader(bytes + at, length);
        rmc_codec_prefix(&packet.codec, &packet.prefix);
        packet.link = rmc_links_by_id(links, packet.prefix.source);
        if (!packet.codec.failed && admit(&packet))
            route(&packet);
        assert(packet.followers_taken <= packet.followers);
        rmc_context_stats(links->ctx)->packets_invalid += packet.codec.failed;
        at += length * (1 + packet.followers_taken);
    }
}

void rmc_adapter_on_packet(rmc_adapter_t *adapter, const rmc_packet_meta_t *meta,
                           const uint8_t *bytes, size_t size)
{
    rmc_adapter_on_batch(adapter, meta, bytes, size, size);
}
