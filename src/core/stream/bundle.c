/* Bundles: small datagrams of different streams that go to one node, or to one multicast group, in
 * shared packets. They are collected during one turn of the flows, so none waits for another. */
#include "core/stream/internal.h"

#include "core/base/array.h"

#include <stdlib.h>

/* A datagram is split between two packets only if this many of its bytes fit in the first. */
#define PART_MIN 64U

/* What precedes a packet's frames: the prefix and a token. */
#define BUNDLE_HEADER (RMC_PREFIX_SIZE + sizeof(uint64_t))

/* One datagram. Its bytes follow, and are a multiple of 8. */
typedef struct entry {
    rmc_data_t header;
    uint64_t trim_position;
    uint32_t size;
    uint32_t flags;
} entry_t;

struct rmc_bundle {
    rmc_list_t in_adapter; /* among the open ones, or the spare ones */
    rmc_stream_adapter_t *users;
    rmc_bundle_t **slot;
    rmc_link_t *link; /* NULL: it goes to `group` */
    uint8_t group;
    uint32_t mtu;
    uint32_t count;
    uint8_t *entries;
    size_t size, capacity;
    size_t sent;      /* the offset of the first entry that has not gone whole, */
    size_t sent_part; /* and how many of its bytes have */
};

void rmc_bundle_drop(rmc_bundle_t *bundle)
{
    if (bundle == NULL)
        return;
    *bundle->slot = NULL;
    rmc_list_remove(&bundle->in_adapter);
    rmc_list_append(&bundle->users->spare_bundles, &bundle->in_adapter);
}

void rmc_bundles_free_spares(rmc_stream_adapter_t *users)
{
    rmc_bundle_t *bundle;

    while ((bundle = RMC_LIST_POP(&users->spare_bundles, rmc_bundle_t, in_adapter)) != NULL) {
        free(bundle->entries);
        free(bundle);
    }
}

/* Probes have a bundle of their own, in the smallest packets. They must arrive where larger packets
 * vanish, since that is how a sender finds out. */
static rmc_bundle_t *find_or_create(const rmc_flow_t *flow, rmc_link_t *link, bool for_probes)
{
    rmc_adapter_t *adapter = link != NULL ? rmc_link_data_adapter(link) : flow->adapter;
    rmc_stream_adapter_t *users = rmc_stream_adapter(flow->stream->streams, adapter);
    rmc_bundle_t **slot = link != NULL ? &rmc_peer_streams(link)->bundles[for_probes]
                                       : &users->group_bundles[flow->group];

    if (*slot != NULL)
        return *slot;
    rmc_bundle_t *bundle = RMC_LIST_POP(&users->spare_bundles, rmc_bundle_t, in_adapter);
    if (bundle == NULL && (bundle = calloc(1, sizeof *bundle)) == NULL)
        return NULL;

    *bundle = (rmc_bundle_t){.users = users,
                             .slot = slot,
                             .link = link,
                             .group = flow->group,
                             .mtu = for_probes ? RMC_PACKET_MIN : rmc_adapter_mtu(adapter),
                             .entries = bundle->entries,
                             .capacity = bundle->capacity};
    rmc_list_append(&users->bundles, &bundle->in_adapter);
    return *slot = bundle;
}

static entry_t *add_entry(rmc_bundle_t *bundle, size_t size)
{
    size_t end = bundle->size + sizeof(entry_t) + size;

    uint8_t *entries = rmc_array_reserve(bundle->entries, &bundle->capacity, end, sizeof *entries);
    if (entries == NULL)
        return NULL;
    bundle->entries = entries;
    entry_t *entry = (entry_t *)(void *)(bundle->entries + bundle->size);
    bundle->size = end;
    bundle->count++;
    return entry;
}

void rmc_bundle_add(const rmc_flow_t *flow, const rmc_batch_t *batch, rmc_link_t *link)
{
    bool is_probe = batch->end <= batch->start;
    uint32_t payload = is_probe ? 0 : rmc_flow_payload_size(flow);
    rmc_bundle_t *bundle = find_or_create(flow, link, is_probe);

    if (bundle != NULL && !is_probe)
        bundle->mtu = (uint32_t)rmc_min(bundle->mtu, payload + rmc_flow_header_size(flow));
    for (uint32_t i = 0; bundle != NULL && i < batch->datagrams; i++) {
        rmc_data_t header = {.position = batch->start + (uint64_t)i * payload,
                             .number = batch->number + i};
        uint32_t size = (uint32_t)rmc_min(payload, rmc_excess(batch->end, header.position));
        unsigned flags = rmc_flow_describe_datagram(flow, batch, &header);
        entry_t *entry = add_entry(bundle, size);
        if (entry == NULL)
            return;
        *entry = (entry_t){header, flow->trim_position, size, flags};
        if (size > 0)
            rmc_ring_read(&flow->stream->log->ring, header.position, (uint8_t *)(entry + 1), size);
    }
}

static const entry_t *next_entry(const rmc_bundle_t *bundle)
{
    return bundle->sent < bundle->size ? (const entry_t *)(void *)(bundle->entries + bundle->sent)
                                       : NULL;
}

/* Writes the next entry's header, and its next `size` bytes. */
static void write_part(rmc_bundle_t *bundle, rmc_codec_t *codec, size_t size)
{
    const entry_t *entry = next_entry(bundle);
    rmc_data_t header = entry->header;

    header.position += bundle->sent_part;
    rmc_codec_data(codec, &header);
    if (entry->flags & RMC_DATA_TRIM)
        rmc_codec_u64(codec, &(uint64_t){entry->trim_position});
    codec->at = mempcpy(codec->at, (const uint8_t *)(entry + 1) + bundle->sent_part, size);
    bundle->sent_part += size;
    if (bundle->sent_part == entry->size) {
        bundle->sent += sizeof *entry + entry->size;
        bundle->sent_part = 0;
    }
}

/* Writes as much of the next entry as fits. Returns whether that was anything. */
static bool write_frame(rmc_bundle_t *bundle, rmc_codec_t *codec)
{
    const entry_t *entry = next_entry(bundle);
    if (entry == NULL)
        return false;

    size_t overhead =
        RMC_FRAME_HEADER + sizeof(uint8_t) + rmc_data_header_size(entry->flags) - RMC_PREFIX_SIZE;
    size_t left = entry->size - bundle->sent_part;
    if (rmc_codec_left(codec) < overhead + rmc_min(left, PART_MIN))
        return false;

    size_t size = rmc_min(left, (rmc_codec_left(codec) - overhead) & ~(size_t)7);
    uint8_t *body = rmc_codec_begin_frame(codec, RMC_FRAME_TYPE_DATA);
    rmc_codec_u8(codec, &(uint8_t){(uint8_t)(entry->flags &
                                             (size < left ? ~(unsigned)RMC_DATA_ACK_NOW : ~0U))});
    write_part(bundle, codec, size);
    rmc_codec_end_frame(codec, body);
    return true;
}

/* Returns the packet's size. Each but the last is padded, since a batch's packets are of one size.
 */
static size_t write_packet(rmc_bundle_t *bundle, rmc_adapter_t *adapter, uint8_t *packet)
{
    rmc_codec_t codec =
        rmc_adapter_begin_packet(adapter, packet, bundle->mtu, RMC_PACKET_BUNDLE, 0);
    rmc_stats_t *stats = rmc_context_stats(rmc_links_context(rmc_adapter_links(adapter)));
    uint64_t acks_before = stats->acks_sent;

    rmc_codec_u64(&codec,
                  &(uint64_t){bundle->link != NULL ? rmc_link_peer_token(bundle->link) : 0});
    while (write_frame(bundle, &codec))
        continue;
    if (next_entry(bundle) != NULL) {
        memset(codec.at, RMC_FRAME_TYPE_PADDING, rmc_codec_left(&codec));
        return bundle->mtu;
    }
    if (bundle->link != NULL)
        rmc_streams_write_acks(bundle->link, &codec);
    stats->acks_piggybacked += stats->acks_sent - acks_before;
    stats->datagrams_bundled += bundle->count > 1 ? bundle->count : 0;
    return (size_t)(codec.at - packet);
}

/* Whether the bundle is one datagram, which has nothing to share its packet with. */
static bool is_alone(const rmc_bundle_t *bundle)
{
    const entry_t *entry = next_entry(bundle);

    return bundle->count == 1 && bundle->sent_part == 0 &&
           (bundle->link == NULL || rmc_list_empty(rmc_link_pending_acks(bundle->link)) ||
            BUNDLE_HEADER + RMC_DATA_HEADER + entry->size + RMC_ACK_SIZE > bundle->mtu);
}

static size_t write_alone(rmc_bundle_t *bundle, const rmc_adapter_t *adapter, uint8_t *packet)
{
    const entry_t *entry = next_entry(bundle);
    rmc_codec_t codec =
        rmc_adapter_begin_packet(adapter, packet, bundle->mtu, RMC_PACKET_DATA, entry->flags);

    write_part(bundle, &codec, entry->size);
    return (size_t)(codec.at - packet);
}

/* Gives the adapter as much of the bundle as a batch holds. */
static void make_batch(rmc_bundle_t *bundle, rmc_adapter_t *adapter)
{
    uint8_t *batch = rmc_adapter_batch_buffer(adapter);
    size_t size = 0, segment = 0;

    for (uint32_t i = 0;
         i < rmc_adapter_transport(adapter)->batch_packets && next_entry(bundle) != NULL; i++) {
        uint8_t *packet = batch + size;
        size += rmc_adapter_seal_data(adapter, packet,
                                      is_alone(bundle) ? write_alone(bundle, adapter, packet)
                                                       : write_packet(bundle, adapter, packet));
        segment = i == 0 ? size : segment;
    }
    rmc_adapter_set_batch(adapter, size, segment);
    if (bundle->link != NULL)
        rmc_adapter_add_target(adapter, bundle->link);
    else
        rmc_adapter_add_group_target(adapter, bundle->group);
}

bool rmc_bundles_flush(rmc_stream_adapter_t *users, rmc_adapter_t *adapter)
{
    rmc_bundle_t *bundle;

    while (rmc_adapter_flush(adapter)) {
        if ((bundle = RMC_LIST_FIRST(&users->bundles, rmc_bundle_t, in_adapter)) == NULL)
            return true;
        if (next_entry(bundle) != NULL)
            make_batch(bundle, adapter);
        if (next_entry(bundle) == NULL)
            rmc_bundle_drop(bundle);
    }
    return false;
}
