/* VALUES packets: when values go to which peer, and what a node does with those that arrive.
 *
 * Values wait in the table, where they are merged and replaced, until their direction's turn. The
 * root sends a batch once in a period. Each node passes a batch from above on at once, and sends
 * upward twice in a period at most. A value that follows a pause waits for nothing. */
#include "core/latest/internal.h"
#include "core/stream/timing.h"

#define WINDOW_MAX_BYTES (256 * RMC_KIB)
/* An edge takes at most this share of the peer's receive buffer, taken to be like this node's. */
#define BUFFER_DIVISOR 4U

/* If probes arrive so many times without the bytes before them, the packets may be too large. */
#define BLACK_HOLE_SETBACKS 4U

/* The peer's link if it is up. Otherwise one is being made, or will be at a later call. */
static rmc_link_t *link_to(const rmc_latest_peer_t *peer)
{
    rmc_membership_t *membership = peer->latest->channels->membership;
    rmc_job_member_t *member = rmc_view_get(membership, &rmc_peer_participant(peer)->incarnation);
    rmc_link_t *link = member != NULL ? rmc_view_connect(membership, member) : NULL;

    return link != NULL && rmc_link_is_up(link) ? link : NULL;
}

static uint32_t packet_size(const rmc_latest_peer_t *peer, const rmc_link_t *link)
{
    const rmc_adapter_t *adapter = rmc_link_data_adapter(link);
    uint32_t mtu =
        adapter == rmc_link_adapter(link) ? rmc_link_mtu(link) : rmc_adapter_mtu(adapter);

    return rmc_now_ns(peer->latest->ctx) < peer->small_until_ns
               ? (uint32_t)rmc_min(mtu, RMC_PACKET_MIN)
               : mtu;
}

/* Filling outboxes. */

static bool has_news_for(const rmc_latest_peer_t *peer)
{
    return (peer->is_wanted && peer->version < peer->latest->version) ||
           !rmc_list_empty(&peer->receipts);
}

static bool needs(const rmc_latest_peer_t *peer, const rmc_value_t *value)
{
    const rmc_latest_t *latest = peer->latest;

    if (value->from == peer->key)
        return false;
    if (peer->role != RMC_EDGE_BYPASS)
        return true;
    /* The nodes beyond a suspect bypass it themselves, with all but the suspect's own values. */
    const rmc_latest_peer_t *from = rmc_map_get(&latest->peers_by_key, value->from);
    return from == NULL || from->branch != peer->branch ||
           rmc_record_id(rmc_member_record(value->source->member)) ==
               rmc_incarnation_id(&latest->roster.all[peer->branch].incarnation);
}

static int queue_values(rmc_latest_peer_t *peer)
{
    rmc_latest_t *latest = peer->latest;
    rmc_list_t *at = &latest->order;

    while (at->prev != &latest->order &&
           RMC_OWNER(at->prev, rmc_value_t, in_order)->version > peer->version)
        at = at->prev;
    for (; at != &latest->order; at = at->next) {
        rmc_value_t *value = RMC_OWNER(at, rmc_value_t, in_order);
        if (needs(peer, value) &&
            rmc_outbox_add(&peer->outbox, value, rmc_now_ns(latest->ctx)) != 0)
            return RMC_ENOMEM;
        peer->version = value->version;
    }
    peer->version = latest->version;
    return 0;
}

/* Returns whether the outbox has got anything. */
static bool fill_outbox(rmc_latest_peer_t *peer)
{
    uint64_t end = peer->outbox.end;

    if (!rmc_outbox_has_room(&peer->outbox))
        return false;
    if ((peer->is_wanted && queue_values(peer) != 0) || rmc_receipts_queue(peer) != 0)
        rmc_latest_note_shortage(peer->latest);
    return peer->outbox.end > end;
}

/* Sending. */

/* Whether a peer other than `except` still has to get something from this node. */
static bool is_passing_on(const rmc_latest_t *latest, const rmc_latest_peer_t *except)
{
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (peer != except && peer->is_wanted && peer->probes <= 1 &&
            (has_news_for(peer) || !rmc_outbox_is_settled(&peer->outbox)))
            return true;
    }
    return latest->is_stale;
}

static size_t write_packet(rmc_latest_peer_t *peer, rmc_adapter_t *adapter, uint8_t *packet,
                           unsigned flags, size_t size)
{
    rmc_latest_t *latest = peer->latest;
    rmc_outbox_t *outbox = &peer->outbox;
    rmc_values_t header = {
        .subscription = rmc_peer_participant(peer)->subscription,
        .from = latest->roster.all[latest->roster.self].key,
        .start = {outbox->session, outbox->sent, outbox->pass},
        .ack = peer->inbox.received,
    };
    rmc_codec_t codec =
        rmc_adapter_begin_packet(adapter, packet, RMC_VALUES_HEADER, RMC_PACKET_VALUES, flags);

    if (size > 0 && outbox->sent < outbox->highest) {
        latest->channel->counters.repairs_sent++;
        rmc_context_stats(latest->ctx)->repairs_sent++;
    } else if (size > 0) {
        latest->channel->counters.datagrams_sent++;
        rmc_context_stats(latest->ctx)->datagrams_sent++;
    }
    rmc_codec_values(&codec, &header);
    rmc_outbox_read(outbox, codec.at, size);
    return rmc_adapter_seal_data(adapter, packet, RMC_VALUES_HEADER + size);
}

/* Sends the sendable bytes, or one packet without any. The last packet has `last_flags`. Returns
 * false if the adapter is blocked. */
static bool send_packets(rmc_latest_peer_t *peer, rmc_link_t *link, unsigned last_flags)
{
    rmc_adapter_t *adapter = rmc_link_data_adapter(link);
    size_t payload = packet_size(peer, link) - RMC_VALUES_HEADER;
    unsigned flags = peer->inbox.is_open ? RMC_VALUES_ACK : 0U;

    flags |= peer->inbox.has_gap ? RMC_VALUES_GAP : 0U;
    flags |= is_passing_on(peer->latest, peer) ? RMC_VALUES_BUSY : 0U;
    do {
        if (!rmc_adapter_flush(adapter))
            return false;
        uint8_t *batch = rmc_adapter_batch_buffer(adapter);
        size_t size = 0, segment = 0, packets = 0;
        do {
            size_t left = rmc_outbox_sendable(&peer->outbox);
            size +=
                write_packet(peer, adapter, batch + size,
                             flags | (left <= payload ? last_flags : 0U), rmc_min(left, payload));
            segment = segment == 0 ? size : segment;
        } while (rmc_outbox_sendable(&peer->outbox) > 0 &&
                 ++packets < rmc_adapter_transport(adapter)->batch_packets);
        rmc_adapter_set_batch(adapter, size, segment);
        rmc_adapter_add_target(adapter, link);
    } while (rmc_outbox_sendable(&peer->outbox) > 0);
    rmc_adapter_flush(adapter);
    return true;
}

/* A leaf in a steady flow acknowledges only every few batches: the next batch shows it a gap. */
static bool must_ask(const rmc_latest_peer_t *peer)
{
    const rmc_outbox_t *outbox = &peer->outbox;
    uint64_t now_ns = rmc_now_ns(peer->latest->ctx);
    uint64_t period_ns = rmc_latest_period_ns(peer->latest);

    return peer->relays || rmc_peer_is_above(peer) || outbox->sent < outbox->highest ||
           2 * (outbox->end - outbox->acked) >= outbox->window_bytes ||
           now_ns - peer->batch_ns > 2 * period_ns ||
           now_ns - rmc_outbox_waiting_since_ns(outbox) > 3 * period_ns / 2;
}

/* How long the peer may take to answer, besides the round trip. */
static uint64_t grace_ns(const rmc_latest_peer_t *peer)
{
    uint64_t period_ns = rmc_latest_period_ns(peer->latest);

    if (peer->probes > 0 || peer->outbox.setbacks > 0)
        return 0;
    return peer->was_asked && !rmc_peer_is_above(peer) ? period_ns / 2 : 3 * period_ns / 2;
}

static void plan_probe(rmc_latest_peer_t *peer, const rmc_link_t *link)
{
    static const rmc_frame_queue_t unmeasured = {0};

    peer->probe_ns = rmc_now_ns(peer->latest->ctx) + grace_ns(peer) +
                     rmc_frame_queue_patience_ns(link != NULL ? rmc_link_frames(link) : &unmeasured,
                                                 peer->probes);
}

static void on_probe_due(rmc_latest_peer_t *peer, rmc_link_t *link)
{
    uint64_t now_ns = rmc_now_ns(peer->latest->ctx);

    if (peer->probes++ == 0)
        peer->probed_ns = now_ns;
    /* The link finds out whether the peer can be reached by another route. */
    if (link != NULL && now_ns - peer->probed_ns >= RMC_ASK_LINK_AFTER_NS &&
        !rmc_link_is_asking(link))
        rmc_link_ask(link);
    rmc_context_stats(peer->latest->ctx)->probes_sent += link != NULL;
    plan_probe(peer, link);
}

/* Sends the peer whatever is ready for it. Returns false if the adapter is blocked. */
static bool serve(rmc_latest_peer_t *peer)
{
    rmc_latest_t *latest = peer->latest;
    uint64_t now_ns = rmc_now_ns(latest->ctx);
    bool has_bytes = rmc_outbox_sendable(&peer->outbox) > 0;

    if (peer->probe_ns <= now_ns && !peer->relays && rmc_outbox_is_settled(&peer->outbox)) {
        peer->probe_ns = RMC_NEVER;
        peer->probes = 0;
    }
    bool probes = peer->probe_ns <= now_ns;
    if (!has_bytes && !probes && peer->debt != RMC_OWES_ACK_NOW)
        return true;

    rmc_link_t *link = link_to(peer);
    if (link != NULL && rmc_adapter_reserve_targets(rmc_link_data_adapter(link), 1) != 0)
        link = NULL;
    if (link == NULL) {
        peer->debt = RMC_OWES_NO_ACK;
        if (probes || (has_bytes && peer->probes == 0))
            on_probe_due(peer, NULL);
        return true;
    }

    bool asks = has_bytes && must_ask(peer);
    bool is_urgent = probes || (has_bytes && (peer->outbox.sent < peer->outbox.highest ||
                                              !rmc_outbox_has_room(&peer->outbox)));
    unsigned flags = (asks ? RMC_VALUES_ASK : 0U) | (is_urgent ? RMC_VALUES_ASK_NOW : 0U) |
                     (has_bytes && !rmc_peer_is_above(peer) ? RMC_VALUES_DOWNWARD : 0U);
    if (!send_packets(peer, link, flags))
        return false;
    peer->debt = RMC_OWES_NO_ACK;
    peer->inbox.has_gap = false;
    if (has_bytes)
        peer->batch_ns = now_ns;
    if (probes) {
        on_probe_due(peer, link);
    } else if (has_bytes && !peer->was_asked && peer->probes == 0) {
        peer->was_asked = asks;
        plan_probe(peer, link);
    }
    return true;
}

/* When the peer's direction next has its turn. Below the root, the batch from above should come
 * first. */
static uint64_t turn_ns(const rmc_latest_t *latest, bool upward)
{
    const rmc_roster_t *roster = &latest->roster;
    uint64_t period_ns = rmc_latest_period_ns(latest);
    bool is_root = roster->all[roster->self].parent == RMC_ROSTER_NONE;
    uint64_t sent_ns = upward ? latest->sent_up_ns : latest->sent_down_ns;

    if (sent_ns == 0)
        return latest->retry_ns;
    return rmc_max(latest->retry_ns, sent_ns + (upward    ? period_ns / 2
                                                : is_root ? period_ns
                                                          : period_ns + period_ns / 4));
}

/* When the next turn comes that a peer is waiting for: in `due_ns[1]` upward, and else downward. */
static void find_turns(const rmc_latest_t *latest, uint64_t due_ns[2])
{
    due_ns[0] = due_ns[1] = RMC_NEVER;
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        bool upward = rmc_peer_is_above(peer);
        if (has_news_for(peer) && rmc_outbox_has_room(&peer->outbox))
            due_ns[upward] = turn_ns(latest, upward);
        if (peer->debt == RMC_OWES_ACK_LATER)
            due_ns[0] = turn_ns(latest, false);
    }
}

uint64_t rmc_exchange_run(rmc_latest_t *latest, bool at_once)
{
    uint64_t now_ns = rmc_now_ns(latest->ctx), next_ns = RMC_NEVER;
    uint64_t due_ns[2];
    bool is_blocked = false;

    find_turns(latest, due_ns);
    /* A downward turn acknowledges values, so those must go upward with it. */
    bool is_everyones_turn = at_once || latest->must_pass_on || due_ns[0] <= now_ns;
    latest->must_pass_on = false;
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        bool upward = rmc_peer_is_above(peer);
        if ((is_everyones_turn || (upward && due_ns[1] <= now_ns)) && fill_outbox(peer))
            *(upward ? &latest->sent_up_ns : &latest->sent_down_ns) = now_ns;
        if (is_everyones_turn && peer->debt == RMC_OWES_ACK_LATER)
            peer->debt = RMC_OWES_ACK_NOW;
    }
    RMC_LIST_EACH (rmc_latest_peer_t, peer, &latest->peers, in_channel) {
        if (serve(peer))
            next_ns = rmc_min(next_ns, peer->probe_ns);
        else
            is_blocked = true;
    }
    if (is_blocked)
        rmc_list_append(&latest->channels->blocked, &latest->in_due);
    find_turns(latest, due_ns);
    return rmc_min(next_ns, rmc_min(due_ns[0], due_ns[1]));
}

/* Receiving. */

static void on_ack(rmc_latest_peer_t *peer, const rmc_packet_t *packet,
                   const rmc_edge_position_t *ack)
{
    rmc_outbox_t *outbox = &peer->outbox;
    const rmc_transport_t *transport = rmc_adapter_transport(packet->adapter);
    uint64_t buffer_bytes = (uint64_t)transport->receive_packets * transport->mtu;
    uint64_t now_ns = rmc_now_ns(peer->latest->ctx);
    uint64_t acked = outbox->acked;
    uint8_t pass = outbox->pass;

    if (!rmc_outbox_on_ack(outbox, ack, packet->prefix.flags & RMC_VALUES_GAP,
                           rmc_min(buffer_bytes / BUFFER_DIVISOR, WINDOW_MAX_BYTES))) {
        rmc_peer_restart(peer);
        return;
    }
    if (outbox->setbacks >= BLACK_HOLE_SETBACKS)
        peer->small_until_ns = now_ns + RMC_SMALL_PACKETS_NS;
    /* Every packet has an acknowledgement, which need not answer anything. */
    bool answers = outbox->acked > acked || outbox->pass != pass ||
                   (peer->probes > 0 && rmc_outbox_is_settled(outbox));
    if (!answers)
        return;
    /* A peer that is short of memory reports the same gap again and again. */
    if (outbox->setbacks < BLACK_HOLE_SETBACKS)
        peer->probes = 0;
    peer->was_asked = false;
    if (!rmc_outbox_is_settled(outbox))
        plan_probe(peer, packet->link);
    else if (packet->prefix.flags & RMC_VALUES_BUSY)
        peer->probe_ns = now_ns + RMC_FOLLOW_UP_NS;
    else
        peer->probe_ns = RMC_NEVER;
}

static int accept_value(rmc_value_t *value, void *arg)
{
    rmc_latest_peer_t *peer = arg;
    rmc_latest_t *latest = peer->latest;
    rmc_source_t *source = rmc_map_get(&latest->sources_by_key, value->header.source);

    if (value->header.kind == RMC_VALUE_RECEIPTS) {
        if (source != NULL && source != latest->own)
            rmc_receipts_pass_on(latest, source, value);
        return source != NULL && source == latest->own ? rmc_drain_on_receipts(latest, value) : 0;
    }
    /* Sources that the view lacks expire, which makes room again. */
    if (source == NULL && latest->sources_by_key.count <
                              2 * (uint64_t)rmc_membership_max_peers(latest->channels->membership))
        source = rmc_table_source(latest, value->header.source);
    if (source == NULL)
        return RMC_ENOMEM;
    if (source == latest->own)
        return 0;
    value->from = peer->key;
    int rc = rmc_table_put(latest, source, value);
    rmc_receipts_check(latest, source);
    return rc;
}

void rmc_exchange_on_packet(rmc_latest_peer_t *peer, rmc_packet_t *packet,
                            const rmc_values_t *header)
{
    rmc_latest_t *latest = peer->latest;
    unsigned flags = packet->prefix.flags;
    size_t size = rmc_codec_left(&packet->codec);

    peer->heard_ns = rmc_now_ns(latest->ctx);
    if ((flags & RMC_VALUES_ACK) && header->ack.session == peer->outbox.session)
        on_ack(peer, packet, &header->ack);
    rmc_latest_wake(latest);
    if (size == 0 && !(flags & RMC_VALUES_ASK_NOW))
        return;

    int rc =
        rmc_inbox_take(&peer->inbox, &header->start, packet->codec.at, size, accept_value, peer);
    rmc_codec_require(&packet->codec, rc != RMC_EPROTO);
    if (rc == RMC_ENOMEM)
        rmc_latest_note_shortage(latest);
    if (rc != 0)
        return;
    rmc_context_stats(latest->ctx)->datagrams_received += size > 0;
    latest->channel->counters.naks_sent += peer->inbox.has_gap;
    latest->must_pass_on |= (flags & RMC_VALUES_DOWNWARD) != 0;
    if (peer->inbox.has_gap || (flags & RMC_VALUES_ASK_NOW))
        peer->debt = RMC_OWES_ACK_NOW;
    else if ((flags & RMC_VALUES_ASK) && peer->debt == RMC_OWES_NO_ACK)
        peer->debt = RMC_OWES_ACK_LATER;
}
