#include "transports/fabric/receive.h"

#include "transports/fabric/connection.h"
#include "transports/fabric/messages.h"

static void deliver(rmc_fabric_t *fabric, rmc_codec_t *codec, uint64_t source, uint64_t now_ns)
{
    rmc_packet_meta_t meta = {.from = rmc_fabric_peer_address(source), .arrived_ns = now_ns};

    while (rmc_codec_left(codec) > 0) {
        uint16_t size = 0;
        rmc_codec_u16(codec, &size);
        if (codec->failed || size > rmc_codec_left(codec))
            return;
        fabric->library->on_packet(fabric->transport.adapter, &meta, codec->at, size);
        codec->at += size;
    }
}

static void read_message(rmc_fabric_t *fabric, const rmc_op_t *op, uint64_t now_ns)
{
    rmc_codec_t codec = rmc_codec_reader(op->bytes, rmc_min(op->size, RMC_MESSAGE_MAX));
    rmc_header_t header = {0};

    rmc_codec_header(&codec, &header);
    if (codec.failed || header.secret != fabric->secret ||
        (op->peer != NULL && op->peer->id != header.source))
        return;
    /* The credit of a closed connection is void, but its last packets may never be sent again. */
    if (rmc_connection_is_current(op) ? rmc_fabric_peer_on_header(fabric, &header)
                                      : op->peer->state != RMC_FABRIC_PEER_CLOSING)
        deliver(fabric, &codec, header.source, now_ns);
}

void rmc_fabric_on_received(rmc_fabric_t *fabric, rmc_op_t *op, uint64_t now_ns)
{
    rmc_fabric_peer_t *peer = op->peer;

    if (op->error == 0)
        read_message(fabric, op, now_ns);

    bool is_current = rmc_connection_is_current(op);
    rmc_pool_give(op);
    if (!is_current)
        return;
    (peer != NULL ? &peer->connection.own : &fabric->shared)->receives--;
    if (rmc_messages_post_receives(fabric, peer) != 0 && peer != NULL)
        rmc_fabric_peer_schedule(peer);
}
