/* LINK packets, which carry control frames, their receipts, statuses and acknowledgements. */
#include "core/link/internal.h"

static void write_status(rmc_link_t *link, rmc_codec_t *codec)
{
    uint8_t *body = rmc_codec_begin_frame(codec, RMC_FRAME_TYPE_STATUS);
    rmc_status_t status = link->links->ops->write_status(link);

    rmc_codec_status(codec, &status);
    rmc_codec_end_frame(codec, body);
    link->status_ns = rmc_now_ns(link->ctx);
}

static void send_packet(rmc_link_t *link)
{
    uint64_t now_ns = rmc_now_ns(link->ctx);
    uint8_t bytes[RMC_CONTROL_MAX];
    bool asks = link->must_ask || rmc_frame_queue_has_output(&link->frames);
    unsigned flags = (asks ? RMC_LINK_ASK : 0U) | (link->must_echo ? RMC_LINK_ECHO : 0U) |
                     (rmc_link_hears_multicast(link) ? RMC_LINK_MULTICAST : 0U) |
                     (unsigned)link->multicast_size.peer_class << RMC_LINK_SIZE_CLASS_SHIFT;
    rmc_link_header_t header = {
        .token = link->peer_token,
        .receipt = link->frames.expected,
        .stamp = rmc_stamp(now_ns),
        .echo = link->echo_offset + rmc_stamp(now_ns),
        .port = link->adapter->address.port,
    };

    /* A packet of acknowledgements alone follows the data, onto the fabric if there is one. All
     * else stays on the link's own transport, where deaths are noticed. */
    bool only_acks =
        !asks && !link->must_echo && !link->owes_status && !rmc_list_empty(&link->pending_acks);
    rmc_adapter_t *adapter = only_acks ? link->data_adapter : link->adapter;
    rmc_target_t to = only_acks ? rmc_link_data_target(link, RMC_CLASS_CONTROL)
                                : rmc_link_target(link, &link->route.via, RMC_CLASS_CONTROL);
    size_t size = rmc_min(rmc_link_mtu(link), sizeof bytes);
    rmc_codec_t codec = rmc_adapter_begin_packet(adapter, bytes, size, RMC_PACKET_LINK, flags);

    rmc_codec_link_header(&codec, &header);
    if (!only_acks)
        write_status(link, &codec);
    rmc_frame_queue_write(&link->frames, &codec, now_ns);
    link->links->ops->write_acks(link, &codec);

    bool taken = rmc_adapter_send(adapter, &to, bytes, (size_t)(codec.at - bytes));
    link->packets_sent++;
    link->refused = !taken || (link->refused && !rmc_frame_queue_is_settled(&link->frames));
    link->must_ask = link->must_echo = link->owes_status = link->has_put_off = false;
    if (asks || (!taken && !only_acks))
        rmc_question_open(link);
    rmc_route_on_send(link);
}

bool rmc_links_have_output(const rmc_links_t *links)
{
    return !rmc_list_empty(&links->sending);
}

void rmc_links_send(rmc_links_t *links)
{
    rmc_link_t *link;

    while ((link = RMC_LIST_POP(&links->sending, rmc_link_t, in_sending)) != NULL) {
        do
            send_packet(link);
        while (rmc_frame_queue_has_output(&link->frames) || !rmc_list_empty(&link->pending_acks));
        rmc_arm_at(links->ctx, &link->timer, link->frames.resend_ns);
    }
}

void rmc_links_say_goodbye(rmc_links_t *links)
{
    RMC_LINKS_EACH (link, links, RMC_LINKS_OPEN) {
        /* A peer that has our token may count the link as up, though this side is connecting. */
        if (link->status == RMC_LINK_UP || link->peer_token != 0)
            rmc_link_queue_frame(link, &(rmc_frame_t){.kind = RMC_FRAME_BYE});
    }
}

bool rmc_links_are_flushed(const rmc_links_t *links)
{
    RMC_LINKS_EACH (link, links, RMC_LINKS_OPEN) {
        /* A local transport delivers whatever it has taken. */
        bool flushed = rmc_link_is_local(link)
                           ? link->frames.sent == link->frames.next_number && !link->refused
                           : rmc_frame_queue_is_settled(&link->frames) || link->was_refused ||
                                 link->question.waited_ns > RMC_ASK_SLOW_AFTER_NS;
        if (link->status == RMC_LINK_UP && !rmc_link_is_self(link) && !flushed)
            return false;
    }
    return true;
}

void rmc_links_resend_now(rmc_links_t *links)
{
    RMC_LINKS_EACH (link, links, RMC_LINKS_OPEN) {
        if (!rmc_link_is_local(link) && !rmc_frame_queue_is_settled(&link->frames)) {
            rmc_frame_queue_on_timeout(&link->frames);
            rmc_link_schedule_send(link);
        }
    }
    rmc_links_send(links);
}

static int handle_frame(rmc_link_t *link, const rmc_frame_t *frame)
{
    if (frame->kind == RMC_FRAME_BYE)
        return 0;
    return frame->kind == RMC_FRAME_FABRIC ? rmc_link_on_fabric_frame(link, frame)
                                           : link->links->ops->on_frame(link, frame);
}

/* The peer sends the frame again, and all later frames wait behind it. */
static void on_no_memory(rmc_link_t *link)
{
    rmc_context_note_shortage(link->ctx, "out of memory for a peer's control frame");
    if (rmc_shortage_note(&link->shortage, rmc_now_ns(link->ctx)) >= RMC_FRAME_SHORTAGE_NS)
        rmc_link_reset(link, "no memory for a control frame");
}

/* Returns whether the peer has said goodbye. */
static bool read_frame(rmc_link_t *link, rmc_codec_t *codec)
{
    rmc_frame_t frame = {0};

    if (!rmc_frame_queue_read(&link->frames, codec, &frame) || link->aborting)
        return false;
    int rc = handle_frame(link, &frame);
    if (rc == RMC_ENOMEM)
        on_no_memory(link);
    else if (rc != 0)
        rmc_link_reject(link, "its control frame makes no sense");
    /* A receipt tells the peer that the frame has taken effect. */
    if (rc == 0 && !link->aborting) {
        link->frames.expected++;
        link->shortage = (rmc_shortage_t){0};
    }
    return frame.kind == RMC_FRAME_BYE;
}

/* The status is taken in last, since it describes the view after the packet's changes. */
static void read_frames(rmc_packet_t *packet, uint32_t echo, bool is_newest)
{
    uint64_t arrived_ns = packet->meta->arrived_ns;
    rmc_link_t *link = packet->link;
    rmc_codec_t frames = packet->codec;
    rmc_status_t status;
    bool has_status = false;

    while (rmc_codec_left(&frames) > 0 && !packet->codec.failed) {
        uint8_t type = 0;
        packet->codec = rmc_codec_read_frame(&frames, &type);
        if (type == RMC_FRAME_TYPE_ACK) {
            link->links->ops->read_ack(packet);
        } else if (type == RMC_FRAME_TYPE_STATUS) {
            rmc_codec_status(&packet->codec, &status);
            has_status = !packet->codec.failed;
        } else if (type == RMC_FRAME_TYPE_CONTROL && read_frame(link, &packet->codec)) {
            send_packet(link);
            rmc_link_close(link, RMC_DEPARTURE_LEFT);
            return;
        }
    }
    if (has_status && is_newest && !link->aborting)
        link->links->ops->on_status(
            link, &status, rmc_excess(arrived_ns, rmc_stamp_age_ns(echo, arrived_ns)), arrived_ns);
}

/* Answers a packet for a link that this node does not hold. */
static void fence_unknown_link(const rmc_packet_t *packet, const rmc_link_header_t *header)
{
    rmc_adapter_t *adapter = packet->adapter;
    rmc_target_t to = {.address = packet->meta->from, .traffic_class = RMC_CLASS_SEARCH};

    if (packet->meta->via.port != 0) {
        to.address = packet->meta->via;
        to.beyond = packet->prefix.source;
    } else if (adapter->role == RMC_ADAPTER_NETWORK) {
        to.address.port = header->port;
    }
    if (adapter->role != RMC_ADAPTER_FABRIC)
        rmc_adapter_send_fence(adapter, &to, header->token);
}

/* Whether no later packet of the peer's has overtaken this one. Stamps wrap, so after a long pause
 * any packet counts as the newest. */
static bool take_stamp(rmc_link_t *link, uint32_t stamp)
{
    bool overtaken = link->stamp_ns != 0 && rmc_serial_after(link->newest_stamp, stamp) &&
                     rmc_now_ns(link->ctx) - link->stamp_ns < RMC_STAMP_MEMORY_NS;

    if (!overtaken) {
        link->newest_stamp = stamp;
        link->stamp_ns = rmc_now_ns(link->ctx);
    }
    return !overtaken;
}

void rmc_link_read_control(rmc_packet_t *packet)
{
    rmc_link_t *link = packet->link;
    unsigned flags = packet->prefix.flags;
    rmc_link_header_t header;

    rmc_codec_link_header(&packet->codec, &header);
    if (packet->codec.failed)
        return;
    if (link == NULL || link->own_token != header.token) {
        fence_unknown_link(packet, &header);
        return;
    }
    if (link->status != RMC_LINK_UP)
        return;

    rmc_link_on_heard(link);
    if (flags & RMC_LINK_TRIAL) {
        rmc_route_on_trial(link, packet, &header);
        return;
    }
    link->packets_received++;
    /* Acknowledgements on the fabric may overtake everything else. */
    bool is_newest = packet->adapter == link->adapter && take_stamp(link, header.stamp);
    if (is_newest) {
        rmc_route_follow(link, packet->meta);
        link->multicast_reaches = flags & RMC_LINK_MULTICAST;
        link->multicast_size.own_class =
            (uint8_t)((flags & RMC_LINK_SIZE_CLASS) >> RMC_LINK_SIZE_CLASS_SHIFT);
    }
    if (flags & RMC_LINK_ECHO)
        rmc_link_on_echo(link, header.echo, packet->meta->arrived_ns);
    if (is_newest || (flags & RMC_LINK_ASK))
        link->echo_offset = header.stamp - rmc_stamp(packet->meta->arrived_ns);
    if (flags & RMC_LINK_ASK) {
        link->must_echo = true;
        rmc_link_schedule_send(link);
    }
    if (rmc_frame_queue_on_receipt(&link->frames, header.receipt, rmc_now_ns(link->ctx))) {
        link->refused &= !rmc_frame_queue_is_settled(&link->frames);
        rmc_arm_at(link->ctx, &link->timer, link->frames.resend_ns);
        if (rmc_frame_queue_has_output(&link->frames))
            rmc_link_schedule_send(link);
    }
    read_frames(packet, header.echo, is_newest);
}
