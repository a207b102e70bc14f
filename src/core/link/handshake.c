/* Hellos. Each side picks a token, and its link is up once the peer has returned that token.
 * Membership decides whom to link with; see core/membership/admission.c. */
#include "core/link/internal.h"

void rmc_links_announce_tree(rmc_links_t *links, uint32_t host_index)
{
    links->in_tree = true;
    links->host_index = host_index;
}

void rmc_adapter_send_hello(rmc_adapter_t *adapter, const rmc_address_t *to, unsigned flags,
                            rmc_hello_t *hello)
{
    const rmc_links_t *links = adapter->links;
    const rmc_name_t *own = rmc_own_name(links->ctx);
    const rmc_adapter_t *network = rmc_links_adapter(links, RMC_ADAPTER_NETWORK);
    const rmc_adapter_t *fabric = rmc_links_adapter(links, RMC_ADAPTER_FABRIC);
    uint8_t bytes[RMC_PACKET_MIN];

    hello->rank = own->rank;
    hello->age_ns = rmc_context_age_ns(links->ctx);
    hello->members = links->up_count;
    hello->mtu = adapter->transport->mtu;
    hello->host_id = rmc_links_host_id(links);
    hello->host_index = links->host_index;
    if (network != NULL)
        hello->address = network->transport->address;
    if (fabric != NULL)
        hello->locator = fabric->transport->locator;
    memcpy(hello->job, own->job, strlen(own->job) + 1);
    flags |= rmc_context_is_observer(links->ctx) ? RMC_HELLO_OBSERVER : 0U;
    flags |= links->in_tree ? RMC_HELLO_TREE : 0U;
    flags |= adapter->transport->control_only ? RMC_HELLO_CONTROL_ONLY : 0U;

    rmc_codec_t codec =
        rmc_adapter_begin_packet(adapter, bytes, sizeof bytes, RMC_PACKET_HELLO, flags);
    rmc_codec_hello(&codec, hello);
    rmc_adapter_send(adapter, to,
                     hello->token != 0 || to == NULL ? RMC_CLASS_CONTROL : RMC_CLASS_SEARCH, bytes,
                     (size_t)(codec.at - bytes));
}

void rmc_adapter_search(rmc_adapter_t *adapter, const rmc_address_t *to)
{
    rmc_adapter_send_hello(
        adapter, to, to == NULL ? RMC_HELLO_MULTICAST : 0U,
        &(rmc_hello_t){.incarnation = rmc_own_name(adapter->links->ctx)->incarnation});
}

static void send_tokens(rmc_link_t *link)
{
    rmc_name_t name = *rmc_own_name(link->ctx);
    rmc_name_set_generation(&name, link->own_generation);

    rmc_hello_t hello = {
        .incarnation = name.incarnation,
        .token = link->own_token,
        .your_token = link->peer_token,
    };
    rmc_adapter_send_hello(link->adapter, &link->address,
                           link->status == RMC_LINK_UP ? RMC_HELLO_LINKED : 0U, &hello);
    link->hello_sent_ns = rmc_now_ns(link->ctx);
}

void rmc_link_expect_answer(rmc_link_t *link)
{
    link->answer_expected = true;
}

void rmc_link_start_handshake(rmc_link_t *link)
{
    rmc_arm_in(link->ctx, &link->timer, 0);
}

void rmc_link_retry_handshake(rmc_link_t *link)
{
    /* A peer that has had its token back may count the link as up, so it gets `dead_after` too. */
    uint64_t silence_ns = rmc_now_ns(link->ctx) - link->heard_ns;
    uint64_t patience_ns = link->peer_token != 0 || link->answer_expected
                               ? link->links->dead_after_ns
                               : RMC_HELLO_GIVE_UP_NS;

    /* This node has given up its rank, and must not go on claiming it. */
    if (rmc_context_is_leaving(link->ctx) && rmc_link_claims_own_rank(link))
        return;
    if (silence_ns > patience_ns && !rmc_link_is_local(link)) {
        RMC_TRACE(link->ctx, "giving up the handshake with %s: no answer for %.0f ms",
                  rmc_name_text(&link->peer.name).text, (double)silence_ns / RMC_MS);
        rmc_link_close(link, RMC_DEPARTURE_SILENT);
        return;
    }
    send_tokens(link);
    link->links->ops->on_change(link, RMC_LINK_HELLO_REPEATED);
    rmc_arm_in(link->ctx, &link->timer,
               rmc_backoff_ns(RMC_HELLO_RETRY_FIRST_NS, link->tries++,
                              silence_ns > RMC_HELLO_GIVE_UP_NS ? RMC_HELLO_RETRY_SLOW_NS
                                                                : RMC_HELLO_RETRY_MAX_NS));
}

bool rmc_link_read_hello(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello,
                         bool *answer)
{
    assert(link->status == RMC_LINK_CONNECTING);
    *answer = hello->token != 0 && hello->token != link->peer_token;
    link->heard_ns = rmc_now_ns(link->ctx);
    link->peer.network_address = hello->address;
    link->peer.observer =
        (packet->prefix.flags & RMC_HELLO_OBSERVER) && hello->rank == RMC_RANK_NONE;
    link->peer.host_index = hello->host_index;
    link->peer.host_id = hello->host_id;
    link->offered_mtu = (uint32_t)rmc_min(hello->mtu, link->adapter->transport->mtu);
    if (hello->token != 0)
        link->peer_token = hello->token;
    return hello->your_token == link->own_token && hello->token != 0;
}

bool rmc_link_accept(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello)
{
    rmc_links_t *links = link->links;
    uint32_t rank = link->peer.name.rank;

    if (!rmc_link_choose_data_path(link, &hello->locator,
                                   packet->prefix.flags & RMC_HELLO_CONTROL_ONLY))
        return false;
    /* The peer's earlier hellos may have been of another generation. */
    link->peer.name.incarnation = hello->incarnation;
    rmc_rtt_sample(
        &link->frames.rtt,
        rmc_min(rmc_excess(packet->meta->arrived_ns, link->hello_sent_ns), RMC_HELLO_RETRY_MAX_NS));
    /* The peer may have linked before and given up, under this same token of ours. Its frames from
     * then must not pass for new. */
    link->frames.expected = (uint32_t)link->peer_token;
    link->status = RMC_LINK_UP;
    link->tries = 0;
    link->answered_ns = rmc_now_ns(link->ctx);
    links->up_count++;
    rmc_link_update_mtu(link);
    if (rmc_map_put(&links->by_address, rmc_adapter_key(link->adapter, &link->address), link) !=
            0 ||
        (rank != RMC_RANK_NONE && rmc_map_put(&links->by_rank, rank, link) != 0))
        rmc_link_reset(link, "no memory to index the link");
    links->ops->on_up(link);
    return true;
}

void rmc_link_continue_handshake(rmc_link_t *link, bool answer)
{
    if (!link->timer.armed && link->status == RMC_LINK_CONNECTING)
        rmc_link_retry_handshake(link);
    else if (answer)
        send_tokens(link);
}

uint64_t rmc_link_own_token(const rmc_link_t *link)
{
    return link->own_token;
}

uint64_t rmc_link_peer_token(const rmc_link_t *link)
{
    return link->peer_token;
}

uint32_t rmc_link_own_generation(const rmc_link_t *link)
{
    return link->own_generation;
}
