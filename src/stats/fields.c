#include "stats/fields.h"

#define FIELD(kind_, key_, member, ...)                                                            \
    {                                                                                              \
        .key = #key_, .kind = RMC_FIELD_##kind_, .offset = offsetof(ROW, member),                  \
        .help = __VA_ARGS__                                                                        \
    }
#define OWN(kind, key, ...) FIELD(kind, key, key, __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses)
#define STAT(key, help) FIELD(COUNTER, key, stats.key, help)
#define SHARED(key, help) FIELD(COUNTER, key, counters.key, help)
// NOLINTEND(bugprone-macro-parentheses)

#define SHARED_COUNTERS                                                                            \
    SHARED(messages_delivered, "Messages that a receiver has confirmed; each receiver counts."),   \
        SHARED(messages_received, "Messages that this node has consumed."),                        \
        SHARED(datagrams_sent, "Datagrams sent for the first time."),                              \
        SHARED(repairs_sent, "Datagrams sent again."),                                             \
        SHARED(duplicates, "Datagrams that came and brought nothing new."),                        \
        SHARED(naks_sent, "Requests for a repair."),                                               \
        SHARED(stalls, "Times that a receiver held this node up for stall_after."),                \
        SHARED(evictions, "Times that this node went on without a receiver.")

#define ROW rmc_snapshot_t
static const rmc_field_t node_fields[] = {
    OWN(NAME, name, "The node.", .label = "node"),
    OWN(TEXT, host, "Its host's name."),
    OWN(TEXT, program, "Its program's name."),
    OWN(TEXT, interface, "Its network interface."),
    OWN(TEXT, address, "Its IP address."),
    OWN(TEXT, provider, "Its libfabric provider."),
    OWN(FLAG, truncated, "Whether rows were left out of the snapshot."),
    OWN(GAUGE, pid, "Its process ID."),
    OWN(GAUGE, uptime_ns, "Time since the node was created."),
    OWN(GAUGE, members, "The job's members, with this node and without observers."),
    STAT(datagrams_sent, "Datagrams sent for the first time; a multicast counts once."),
    STAT(repairs_sent, "Datagrams sent again."),
    STAT(probes_sent, "Empty datagrams that asked for an acknowledgement."),
    STAT(acks_sent, "Acknowledgements sent."),
    STAT(acks_piggybacked, "Acknowledgements that rode on data."),
    STAT(naks_sent, "Acknowledgements that asked for a repair."),
    STAT(datagrams_received, "Datagrams that brought something new."),
    STAT(duplicates, "Datagrams that brought nothing new."),
    STAT(packets_invalid, "Packets that were malformed, or of another protocol version."),
    STAT(lookback_dropped, "Messages dropped because nobody asked for them in time."),
    STAT(events_dropped, "Events dropped while the program stayed away."),
    STAT(stalls, "Times that a receiver held this node up for stall_after."),
    STAT(evictions, "Times that this node went on without a receiver."),
    STAT(wakeups_sent, "System calls made to wake a sleeper on this host."),
    STAT(packets_unauthentic, "Packets that were not sealed with this job's key."),
    STAT(packets_replayed, "Sealed packets that had been seen before."),
    STAT(bytes_pulled, "Bytes read from senders by RDMA."),
    STAT(accesses_by_rdma, "Puts and gets that the transport made itself."),
    FIELD(GAUGE, ring_bytes, stats.ring_bytes, "Memory that streams hold, against stream_memory."),
    STAT(ring_moves, "Times that a log moved to another ring."),
    STAT(ring_refusals, "Times that stream_memory kept a ring from growing."),
    STAT(datagrams_bundled, "Datagrams and probes that went in a packet with other streams'."),
    STAT(values_skipped, "Messages of latest channels that were replaced before their delivery."),
    {0},
};
#undef ROW

enum { OWN_NODE_FIELDS = 10 };
_Static_assert(RMC_COUNT(node_fields) - 1 - OWN_NODE_FIELDS ==
                   sizeof(rmc_stats_t) / sizeof(uint64_t),
               "each field of rmc_stats_t needs a STAT line above");

#define ROW rmc_channel_stats_t
static const rmc_field_t channel_fields[] = {
    OWN(TEXT, name, "The channel.", .label = "channel"),
    OWN(NAME, laggard, "The receiver that is furthest behind, if any is."),
    OWN(FLAG, sends, "Whether it is open to send."),
    OWN(FLAG, receives, "Whether it is open to receive."),
    OWN(FLAG, stalled, "Whether a receiver has held it up for stall_after, and still does."),
    OWN(GAUGE, lag_messages, "Messages that the laggard has yet to confirm."),
    OWN(GAUGE, lag_bytes, "Bytes of the log that the laggard has yet to release."),
    OWN(GAUGE, transit_bytes, "Bytes that have yet to reach the laggard's host."),
    OWN(GAUGE, log_bytes, "The size of the log: the most that a receiver can be behind."),
    OWN(GAUGE, receivers, "Nodes that get this node's messages, without observers."),
    OWN(GAUGE, senders, "Nodes whose messages this node gets."),
    OWN(COUNTER, messages_sent, "Messages sent."),
    OWN(COUNTER, bytes_sent, "Bytes put in the log: payloads, padded to 8, and 8 more for each."),
    OWN(COUNTER, waited_ns, "Time spent waiting for receivers, with a full log or in a drain."),
    OWN(COUNTER, messages_lost, "Messages that loss events named. An open range counts as one."),
    OWN(COUNTER, lookback_dropped, "Messages dropped because nobody asked for them in time."),
    SHARED_COUNTERS,
    {0},
};
#undef ROW

#define ROW rmc_peer_stats_t
static const rmc_field_t peer_fields[] = {
    OWN(NAME, name, "The peer.", .label = "peer"),
    OWN(TEXT, transport, "The transport that carries its data."),
    OWN(TEXT, address, "Its IP address; empty on this host."),
    OWN(FLAG, reachable, "Whether it has been heard lately."),
    OWN(FLAG, observer, "Whether it is an observer."),
    OWN(FLAG, multicast_out, "Whether this node's multicast has reached it lately."),
    OWN(FLAG, multicast_in, "Whether its multicast has reached this node lately."),
    OWN(GAUGE, round_trip_ns, "The smoothed round trip to it."),
    OWN(GAUGE, mtu_bytes, "The most that a packet to it holds."),
    OWN(GAUGE, lag_bytes, "Its lag on the channel where it is furthest behind."),
    SHARED_COUNTERS,
    OWN(COUNTER, control_packets_sent, "Control packets sent to it."),
    OWN(COUNTER, control_packets_received, "Control packets received from it."),
    OWN(GAUGE, addresses_answering,
        "Its addresses whose data port answered when it was last asked for a snapshot."),
    OWN(GAUGE, host_entry, "The place in hosts, from 1, at which it has answered; 0 if none."),
    {0},
};
#undef ROW

#define ROW rmc_receiver_stats_t
static const rmc_field_t receiver_fields[] = {
    OWN(TEXT, channel, "The channel.", .label = "channel"),
    OWN(NAME, peer, "The receiver.", .label = "peer"),
    OWN(FLAG, observer, "Whether it is an observer."),
    OWN(FLAG, stalled, "Whether it has held the channel up for stall_after, and still does."),
    OWN(GAUGE, lag_messages, "Messages that it has yet to confirm."),
    OWN(GAUGE, lag_bytes, "Bytes of the log that it has yet to release."),
    OWN(GAUGE, transit_bytes, "Bytes that have yet to reach its host."),
    OWN(GAUGE, round_trip_ns, "The round trip of its datagrams; 0 if it reads the log in place."),
    {0},
};
#undef ROW

const rmc_row_layout_t rmc_row_layouts[RMC_ROW_KINDS] = {
    [RMC_ROW_NODE] = {"node", sizeof(rmc_snapshot_t), node_fields},
    [RMC_ROW_CHANNEL] = {"channel", sizeof(rmc_channel_stats_t), channel_fields},
    [RMC_ROW_PEER] = {"peer", sizeof(rmc_peer_stats_t), peer_fields},
    [RMC_ROW_RECEIVER] = {"receiver", sizeof(rmc_receiver_stats_t), receiver_fields},
};

size_t rmc_snapshot_row_count(const rmc_snapshot_t *snapshot, rmc_row_kind_t kind)
{
    const size_t counts[RMC_ROW_KINDS] = {1, snapshot->channel_count, snapshot->peer_count,
                                          snapshot->receiver_count};
    return counts[kind];
}

const void *rmc_snapshot_row(const rmc_snapshot_t *snapshot, rmc_row_kind_t kind, size_t index)
{
    switch (kind) {
    case RMC_ROW_CHANNEL:
        return snapshot->channels[index];
    case RMC_ROW_PEER:
        return snapshot->peers[index];
    case RMC_ROW_RECEIVER:
        return snapshot->receivers[index];
    default:
        return snapshot;
    }
}
