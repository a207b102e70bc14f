#include "stats/snapshot.h"

#include "core/base/names.h"
#include "core/latest/latest.h"
#include "core/stream/streams.h"

static void add_channel(const rmc_channel_stats_t *row, void *encoded)
{
    rmc_encoded_snapshot_add_row(encoded, RMC_ROW_CHANNEL, row);
}

static void add_receiver(const rmc_receiver_stats_t *row, void *encoded)
{
    rmc_encoded_snapshot_add_row(encoded, RMC_ROW_RECEIVER, row);
}

/* Adds the peer's row, and a receiver's row for each of this node's streams that the peer reads. */
static void add_peer(rmc_encoded_snapshot_t *encoded, const rmc_link_t *link)
{
    char address[RMC_ADDRESS_TEXT_MAX];
    rmc_peer_stats_t row;

    rmc_link_describe(link, &row, address);
    row.host_entry = rmc_peer_host_entry(link);
    rmc_streams_describe_receivers(link, &row, add_receiver, encoded);
    if (!rmc_link_is_self(link))
        rmc_encoded_snapshot_add_row(encoded, RMC_ROW_PEER, &row);
}

static const char *device_of(const rmc_adapter_t *adapter)
{
    const char *device = adapter != NULL ? rmc_adapter_transport(adapter)->device : NULL;
    return device != NULL && rmc_name_is_valid(device) ? device : "";
}

void rmc_snapshot_take(rmc_links_t *links, unsigned flags, rmc_encoded_snapshot_t *encoded)
{
    const rmc_snapshot_source_t *source = rmc_links_layer(links, RMC_LAYER_STATS);
    const rmc_adapter_t *network = rmc_links_adapter(links, RMC_ADAPTER_NETWORK);
    rmc_context_t *ctx = rmc_links_context(links);
    char address[RMC_ADDRESS_TEXT_MAX] = "";
    rmc_snapshot_t row = {
        .name = *rmc_own_name(ctx),
        .host = source->process.host,
        .program = source->process.program,
        .interface = device_of(network),
        .address = address,
        .provider = device_of(rmc_links_adapter(links, RMC_ADAPTER_FABRIC)),
        .pid = source->process.pid,
        .uptime_ns = rmc_context_age_ns(ctx),
        .members = 1 + rmc_membership_count(rmc_membership_of(links)),
        .stats = *rmc_context_stats(ctx),
    };
    row.stats.lookback_dropped = source->dispatcher->lookback_dropped;
    if (network != NULL) {
        const rmc_transport_t *transport = rmc_adapter_transport(network);
        rmc_transport_print(transport, &transport->address, address);
    }

    rmc_streams_describe_channels(rmc_streams_of(links), add_channel, encoded);
    rmc_latest_describe(links, add_channel, encoded);
    RMC_LINKS_EACH (link, links, RMC_LINKS_OPEN) {
        if ((flags & RMC_SNAPSHOT_PEERS) && rmc_link_is_up(link))
            add_peer(encoded, link);
    }
    row.truncated = encoded->status == RMC_ELIMIT;
    rmc_encoded_snapshot_add_row(encoded, RMC_ROW_NODE, &row);
}
