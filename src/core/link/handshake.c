/* Hellos. Each side picks a token, and its link is up once the peer has returned that token.
 * Membership decides whom to link with; see core/membership/admission.c. */
#include "core/link/internal.h"

static void send_hello(rmc_adapter_t *adapter, const rmc_target_t *to, unsigned flags,
                       rmc_hello_t *hello)
{
    const rmc_links_t *links = adapter->links;
    const rmc_name_t *own = rmc_own_name(links->ctx);
    const rmc_adapter_t *network = rmc_links_adapter(links, RMC_ADAPTER_NETWORK);
    const rmc_adapter_t *fabric = rmc_links_adapter(links, RMC_ADAPTER_FABRIC);
    uint8_t bytes[RMC_PACKET_MIN];

    hello->incarnation = own->incarnation;
    hello->rank = own->rank;
    hello->age_ns = rmc_context_age_ns(links->ctx);
    hello->newest_version = RMC_WIRE_VERSION_NEWEST;
    hello->mtu = adapter->transport->mtu;
    hello->host_id = rmc_links_host_id(links);
    if (network != NULL)
        hello->address = network->transport->address;
    if (fabric != NULL)
        hello->locator = fabric->transport->locator;
    memcpy(hello->job, own->job, strlen(own->job) + 1);
    flags |= rmc_context_is_observer(links->ctx) ? RMC_HELLO_OBSERVER : 0U;
    flags |= adapter->transport->control_only ? RMC_HELLO_CONTROL_ONLY : 0U;

    rmc_codec_t codec =
        rmc_adapter_begin_packet(adapter, bytes, sizeof bytes, RMC_PACKET_HELLO, flags);
    rmc_codec_hello(&codec, hello);
    rmc_adapter_send(adapter, to, bytes, (size_t)(codec.at - bytes));
}

void rmc_adapter_search(rmc_adapter_t *adapter, const rmc_address_t *to)
{
    rmc_target_t target = {.is_group = true, .traffic_class = RMC_CLASS_CONTROL};

    if (to != NULL)
        target = (rmc_target_t){.address = *to, .traffic_class = RMC_CLASS_SEARCH};
    send_hello(adapter, &target, to == NULL ? RMC_HELLO_MULTICAST : 0U, &(rmc_hello_t){0});
}

void rmc_adapter_turn_away(rmc_adapter_t *adapter, const rmc_address_t *to, uint64_t id)
{
    send_hello(adapter, &(rmc_target_t){.address = *to, .traffic_class = RMC_CLASS_SEARCH},
               RMC_HELLO_FULL, &(rmc_hello_t){.token = id});
}

static void send_tokens(rmc_link_t *link, const rmc_address_t *via)
{
    rmc_target_t to = rmc_link_target(link, via, RMC_CLASS_CONTROL);

    send_hello(link->adapter, &to, link->status == RMC_LINK_UP ? RMC_HELLO_LINKED : 0U,
               &(rmc_hello_t){.token = link->own_token, .your_token = link->peer_token});
    link->hello_sent_ns = rmc_now_ns(link->ctx);
}

void rmc_link_expect_answer(rmc_link_t *link, bool expected)
{
    link->answer_expected = expected;
}

void rmc_link_start_handshake(rmc_link_t *link)
{
    send_tokens(link, &link->route.via);
    rmc_question_open(link);
}

void rmc_link_retry_handshake(rmc_link_t *link)
{
    /* A peer that has had its token back may count the link as up, so it is waited for until the
     * job would have removed it. */
    uint64_t patience_ns =
        link->peer_token != 0 ? 2 * link->links->dead_after_ns : RMC_HELLO_GIVE_UP_NS;
    rmc_address_t via;

    /* This node has given up its rank, and must not go on claiming it. */
    if ((rmc_context_is_leaving(link->ctx) && rmc_link_claims_own_rank(link)) ||
        !rmc_question_is_due(link))
        return;
    if (!link->answer_expected && !rmc_link_is_local(link) &&
        link->question.waited_ns > (link->was_refused ? RMC_HELLO_GIVE_UP_NS : patience_ns)) {
        RMC_TRACE(link->ctx, "giving up the handshake with %s: no answer for %.0f ms",
                  rmc_name_text(&link->peer.name).text, (double)link->question.waited_ns / RMC_MS);
        rmc_link_close(link, RMC_DEPARTURE_IDLE);
        return;
    }
    if (rmc_route_find_other(link, &via))
        send_tokens(link, &via);
    send_tokens(link, &link->route.via);
}

bool rmc_link_read_hello(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello,
                         bool *answer)
{
    bool confirmed = hello->your_token == link->own_token && hello->token != 0;

    assert(link->status == RMC_LINK_CONNECTING);
    *answer =
        hello->token != 0 && (hello->token != link->peer_token || packet->meta->via.port != 0);
    rmc_link_on_heard(link);
    link->peer.network_address = hello->address;
    link->peer.observer =
        (packet->prefix.flags & RMC_HELLO_OBSERVER) && hello->rank == RMC_RANK_NONE;
    link->peer.host_id = hello->host_id;
    link->peer.newest_version = hello->newest_version;
    link->offered_mtu = (uint32_t)rmc_min(hello->mtu, link->adapter->transport->mtu);
    if (hello->token != 0)
        link->peer_token = hello->token;
    if (confirmed)
        rmc_route_set(link, &packet->meta->via);
    return confirmed;
}

bool rmc_link_accept(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello)
{
    rmc_links_t *links = link->links;

    if (!rmc_link_choose_data_path(link, &hello->locator,
                                   packet->prefix.flags & RMC_HELLO_CONTROL_ONLY))
        return false;
    /* The peer's earlier hellos may have been of another generation. */
    link->peer.name.incarnation = hello->incarnation;
    rmc_rtt_sample(
        &link->frames.rtt,
        rmc_min(rmc_excess(packet->meta->arrived_ns, link->hello_sent_ns), RMC_ASK_SLOW_NS));
    /* The peer may have linked before and given up, under this same token of ours. Its frames from
     * then must not pass for new. */
    link->frames.expected = (uint32_t)link->peer_token;
    link->status = RMC_LINK_UP;
    link->version =
        (uint8_t)rmc_clamp(hello->newest_version, RMC_WIRE_VERSION, RMC_WIRE_VERSION_NEWEST);
    link->question = (rmc_question_t){0};
    /* The token that has come back proves no more than that the peer lived when it was drawn. */
    link->answered_ns = link->created_ns;
    rmc_link_update_mtu(link);
    if (rmc_map_put(&links->by_address, rmc_adapter_key(link->adapter, &link->address), link) != 0)
        rmc_link_reset(link, "no memory to index the link");
    links->ops->on_up(link);
    return true;
}

void rmc_link_continue_handshake(rmc_link_t *link, const rmc_packet_t *packet, bool answer)
{
    bool starts = link->status == RMC_LINK_CONNECTING && !link->question.open;

    if (answer || starts)
        send_tokens(link, &packet->meta->via);
    if (starts)
        rmc_question_open(link);
}

uint64_t rmc_link_created_ns(const rmc_link_t *link)
{
    return link->created_ns;
}

uint64_t rmc_link_own_token(const rmc_link_t *link)
{
    return link->own_token;
}

uint64_t rmc_link_peer_token(const rmc_link_t *link)
{
    return link->peer_token;
}
