#include "engine/peers/control.h"

#include "engine/peers/discovery.h"
#include "engine/peers/liveness.h"
#include "engine/receiving/inbound.h"
#include "engine/receiving/subscription.h"
#include "engine/sending/interest.h"
#include "engine/sending/reader.h"
#include "engine/snapshot/request.h"
#include "engine/tree/dial.h"

static void write_acks(rmc_peer_t *peer, rmc_codec_t *codec)
{
    RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->acks, in_acks) {
        /* Leave room for the first gaps, which hold the stream up. */
        size_t gaps = rmc_min(inbound->receiver.gaps.count, 16);
        if (rmc_codec_left(codec) < 1 + RMC_ACK_SIZE + gaps * RMC_ACK_GAP_SIZE)
            return;
        uint8_t type = RMC_FRAME_ACK;
        rmc_codec_u8(codec, &type);
        rmc_inbound_write_ack(inbound, codec);
    }
}

static void send_packet(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;
    uint8_t bytes[RMC_CONTROL_MAX];
    unsigned flags = (peer->must_ask || rmc_link_has_output(&peer->link) ? RMC_LINK_ASK : 0U) |
                     (peer->must_echo ? RMC_LINK_ECHO : 0U) |
                     (rmc_liveness_hears_multicast_of(peer) ? RMC_LINK_MULTICAST : 0U);
    rmc_link_header_t header = {
        .token = peer->their_token,
        .receipt = peer->link.expected,
        .stamp = rmc_stamp(engine->now_ns),
        .echo = peer->echo + rmc_stamp(engine->now_ns),
        .port = peer->port->transport->address.port,
    };

    /* Bare acknowledgements take the data's transport. All else stays where deaths are noticed. */
    bool bare = !(flags & (RMC_LINK_ASK | RMC_LINK_ECHO)) && !rmc_list_empty(&peer->acks) &&
                !peer->unreachable && peer->data_port != peer->port;
    rmc_port_t *port = bare ? peer->data_port : peer->port;
    size_t size = rmc_clamp(peer->mtu, RMC_PACKET_MIN, sizeof bytes);
    rmc_codec_t codec = rmc_port_begin(port, bytes, size, RMC_PACKET_LINK, flags);
    rmc_codec_link_header(&codec, &header);
    rmc_link_write(&peer->link, &codec, engine->now_ns);
    write_acks(peer, &codec);

    bool taken =
        rmc_port_send(port, bare ? &peer->data_address : &peer->address,
                      rmc_peer_lane(peer, RMC_LANE_CONTROL), bytes, (size_t)(codec.at - bytes));
    peer->clogged = !taken || (peer->clogged && !rmc_link_is_settled(&peer->link));
    peer->must_ask = peer->must_echo = false;
    if (!bare)
        peer->sent_ns = engine->now_ns;
}

void rmc_control_send(rmc_engine_t *engine)
{
    rmc_peer_t *peer;

    while ((peer = RMC_LIST_POP(&engine->talking, rmc_peer_t, in_talking)) != NULL) {
        do
            send_packet(peer);
        while (rmc_link_has_output(&peer->link) || !rmc_list_empty(&peer->acks));
        rmc_engine_arm(engine, &peer->timer, peer->link.resend_ns);
    }
}

/* RMC_ENOMEM: nothing changed, and the notice will come again. RMC_EPROTO: the link is broken. */
static int handle_notice(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    switch (notice->kind) {
    case RMC_NOTICE_SUBSCRIBE:
        return rmc_interest_add(peer, notice);
    case RMC_NOTICE_UNSUBSCRIBE:
        rmc_interest_remove(peer, notice->subscription);
        return 0;
    case RMC_NOTICE_RELEASE:
        rmc_reader_on_release(peer, notice);
        return 0;
    case RMC_NOTICE_MOVED:
        rmc_reader_on_moved(peer, notice);
        return 0;
    case RMC_NOTICE_OFFER:
        rmc_dial_on_stay(peer);
        return rmc_inbound_on_offer(peer, notice);
    case RMC_NOTICE_END:
        rmc_inbound_on_end(peer, notice);
        return 0;
    case RMC_NOTICE_MOVE:
        return rmc_inbound_on_move(peer, notice);
    case RMC_NOTICE_CLASH:
        rmc_subscription_on_clash(peer, notice->subscription);
        return 0;
    case RMC_NOTICE_INTRODUCE:
        rmc_discovery_on_introduction(peer, &notice->address);
        return 0;
    case RMC_NOTICE_INQUIRE:
        return rmc_request_on_request(peer, notice);
    case RMC_NOTICE_SHEET:
        return rmc_request_on_sheet(peer, notice);
    case RMC_NOTICE_FABRIC:
        return rmc_data_path_on_notice(peer, notice);
    case RMC_NOTICE_GREETED:
        peer->greeted = peer->engine->recheck = true;
        return 0;
    default:
        return peer->rostered ? rmc_tree_on_notice(peer, notice) : RMC_EPROTO;
    }
}

/* Returns whether the peer has said goodbye. */
static bool read_notice(rmc_peer_t *peer, rmc_codec_t *codec)
{
    rmc_notice_t notice = {0};

    if (!rmc_link_read(&peer->link, codec, &notice) || peer->broken)
        return false;
    int rc = notice.kind == RMC_NOTICE_BYE ? 0 : handle_notice(peer, &notice);
    if (rc != 0 && rc != RMC_ENOMEM)
        rmc_peer_condemn(peer, RMC_DEPARTURE_RESET);
    /* A receipt says that the notice took effect. */
    if (rc == 0 && !peer->broken)
        peer->link.expected++;
    return notice.kind == RMC_NOTICE_BYE;
}

static void read_frames(rmc_packet_t *packet)
{
    rmc_peer_t *peer = packet->peer;
    rmc_codec_t *codec = &packet->codec;

    while (rmc_codec_left(codec) > 0 && !codec->failed) {
        uint8_t type = 0;
        rmc_codec_u8(codec, &type);
        if (type == RMC_FRAME_ACK) {
            rmc_reader_read_ack(packet, true);
        } else if (type != RMC_FRAME_NOTICE) {
            codec->failed = true;
        } else if (read_notice(peer, codec)) {
            send_packet(peer);
            rmc_peer_drop(peer, RMC_DEPARTURE_LEFT);
            return;
        }
    }
}

static void fence_stranger(const rmc_packet_t *packet, const rmc_link_header_t *header)
{
    rmc_port_t *port = packet->port;
    rmc_address_t from = packet->envelope->from;
    bool evicted = rmc_map_get(&port->engine->tombstones_by_id, packet->prefix.source) != NULL;

    if (!port->transport->local)
        from.port = header->port;
    if (port->transport->locator.size == 0)
        rmc_liveness_fence(port, &from, header->token, evicted ? RMC_FENCE_EVICTED : 0);
}

void rmc_control_on_link(rmc_packet_t *packet)
{
    rmc_peer_t *peer = packet->peer;
    unsigned flags = packet->prefix.flags;
    rmc_link_header_t header;

    rmc_codec_link_header(&packet->codec, &header);
    if (packet->codec.failed)
        return;
    if (peer == NULL || peer->token != header.token) {
        fence_stranger(packet, &header);
        return;
    }
    if (peer->state != RMC_PEER_LINKED)
        return;

    rmc_liveness_on_heard(peer);
    peer->hears_multicast = flags & RMC_LINK_MULTICAST;
    if (flags & RMC_LINK_ECHO)
        rmc_liveness_on_echo(peer, header.echo, packet->envelope->arrived_ns);
    if (flags & RMC_LINK_ASK) {
        peer->must_echo = true;
        peer->echo = header.stamp - rmc_stamp(packet->envelope->arrived_ns);
        rmc_peer_talk(peer);
    }
    if (rmc_link_on_receipt(&peer->link, header.receipt, peer->engine->now_ns)) {
        peer->engine->recheck = true;
        peer->clogged &= !rmc_link_is_settled(&peer->link);
        rmc_engine_arm(peer->engine, &peer->timer, peer->link.resend_ns);
        if (rmc_link_has_output(&peer->link))
            rmc_peer_talk(peer);
    }
    read_frames(packet);
}
