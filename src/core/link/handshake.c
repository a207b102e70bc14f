/* Hellos. Each side picks a token, and its link is up once the peer has returned that token.
 * Membership decides whom to link with; see core/membership/admission.c. */
#include "core/base/timing.h"
#include "core/link/internal.h"

static void send_hello(rmc_adapter_t *adapter, const rmc_target_t *to, unsigned flags,
                       rmc_hello_t *hello)
{
    const rmc_links_t *links = adapter->links;
    const rmc_name_t *own = rmc_own_name(links->ctx);
    const rmc_adapter_t *network = rmc_links_adapter(links, RMC_ADAPTER_NETWORK);
    const rmc_adapter_t *fabric = rmc_links_adapter(links, RMC_ADAPTER_FABRIC);
    uint8_t bytes[RMC_CONTROL_MAX];

    /* Nobody could answer a node that has no address yet. */
    if (adapter == network && !rmc_address_has_host(&network->address))
        return;
    hello->incarnation = own->incarnation;
    hello->rank = own->rank;
    hello->age_ns = rmc_context_age_ns(links->ctx);
    hello->newest_version = RMC_WIRE_VERSION_NEWEST;
    hello->mtu = adapter->transport->mtu;
    hello->host_id = rmc_links_host_id(links);
    if (network != NULL) {
        hello->address = network->address;
        hello->alternates = network->alternates;
    }
    memcpy(hello->your_host, to->address.host, sizeof hello->your_host);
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

void rmc_adapter_search(rmc_adapter_t *adapter, const rmc_address_t *to, uint32_t host_entry)
{
    rmc_target_t group = {.is_group = true, .traffic_class = RMC_CLASS_CONTROL};

    if (to != NULL)
        send_hello(adapter, &(rmc_target_t){.address = *to, .traffic_class = RMC_CLASS_SEED}, 0,
                   &(rmc_hello_t){.host_entry = host_entry});
    for (; to == NULL && group.network < adapter->transport->network_count; group.network++)
        send_hello(adapter, &group, RMC_HELLO_MULTICAST, &(rmc_hello_t){0});
}

void rmc_adapter_answer_search(const rmc_packet_t *packet, const rmc_hello_t *hello)
{
    rmc_adapter_t *adapter = packet->adapter;
    const rmc_link_t *link = packet->link;
    bool is_up = link != NULL && link->status == RMC_LINK_UP;
    rmc_target_t to = {.address = hello->address, .traffic_class = RMC_CLASS_SEARCH};
    rmc_address_t sought = {.port = 0};

    memcpy(sought.host, hello->your_host, sizeof sought.host);
    if (hello->host_entry == 0 || hello->token != 0 ||
        (!is_up && rmc_address_find(&adapter->address, &adapter->alternates, &sought) >= 0))
        return;
    if (is_up)
        to = rmc_link_target(link, &link->route.via, RMC_CLASS_SEARCH);
    send_hello(adapter, &to, RMC_HELLO_FOUND, &(rmc_hello_t){.host_entry = hello->host_entry});
}

void rmc_adapter_turn_away(rmc_adapter_t *adapter, const rmc_address_t *to, uint64_t id)
{
    send_hello(adapter, &(rmc_target_t){.address = *to, .traffic_class = RMC_CLASS_SEARCH},
               RMC_HELLO_FULL, &(rmc_hello_t){.token = id});
}

static void send_tokens_as(rmc_link_t *link, const rmc_way_t *way, rmc_traffic_class_t usual)
{
    rmc_target_t to = rmc_way_target(link, way, usual);

    send_hello(link->adapter, &to, link->status == RMC_LINK_UP ? RMC_HELLO_LINKED : 0U,
               &(rmc_hello_t){.token = link->own_token,
                              .your_token = link->peer_token,
                              .path = way->via.port == 0 ? way->path : RMC_PATHS,
                              .your_path = link->peer_path,
                              .claim = link->claim});
    link->hello_sent_ns = rmc_now_ns(link->ctx);
}

static void send_tokens(rmc_link_t *link, const rmc_address_t *via)
{
    send_tokens_as(link, &(rmc_way_t){*via, rmc_route_way(link).path}, RMC_CLASS_CONTROL);
}

static void try_way(rmc_link_t *link, const rmc_way_t *way)
{
    send_tokens_as(link, way, way->via.port != 0 ? RMC_CLASS_CONTROL : RMC_CLASS_SEARCH);
}

void rmc_link_expect_answer(rmc_link_t *link, bool expected)
{
    link->answer_expected = expected;
}

void rmc_link_set_claim(rmc_link_t *link, uint32_t claim)
{
    link->claim = claim;
}

uint32_t rmc_link_claim(const rmc_link_t *link)
{
    return link->claim;
}

void rmc_link_start_handshake(rmc_link_t *link)
{
    rmc_path_take_usual(link);
    send_tokens(link, &link->route.via);
    rmc_question_open(link);
}

void rmc_link_retry_handshake(rmc_link_t *link)
{
    /* A peer that has had its token back may count the link as up, so it is waited for until the
     * job would have removed it. */
    uint64_t patience_ns =
        link->peer_token != 0 ? 2 * link->links->dead_after_ns : RMC_HELLO_GIVE_UP_NS;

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
    rmc_route_try_others(link, try_way);
    send_tokens(link, &link->route.via);
    rmc_question_open(link);
}

static void report_unheard(const rmc_link_t *link)
{
    rmc_adapter_t *adapter = link->adapter;
    const rmc_address_t *address = &link->route.address;
    char host[RMC_ADDRESS_TEXT_MAX];

    if (rmc_link_is_local(link) || link->question.waited_ns < RMC_UNHEARD_AFTER_NS ||
        rmc_now_ns(link->ctx) < adapter->unheard_quiet_ns || !rmc_context_may_complain(link->ctx))
        return;
    adapter->unheard_quiet_ns = rmc_now_ns(link->ctx) + RMC_COMPLAINT_INTERVAL_NS;
    rmc_context_raise_text(
        link->ctx,
        &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ETIMEDOUT, .peer = link->peer.name},
        "its packets arrive, but it does not hear this node; check the route to %s, and that "
        "firewalls pass UDP ports %u and %u there",
        rmc_transport_print(adapter->transport, address, host), address->port, address->data_port);
}

/* The link takes the network that the peer has chosen, and then the path that the peer has heard.
 */
static void choose_way(rmc_link_t *link, const rmc_packet_meta_t *meta, const rmc_hello_t *hello,
                       bool confirmed)
{
    bool is_direct = meta->via.port == 0;
    unsigned source = rmc_path_at(link, &meta->from);

    link->peer_path = hello->path;
    if (is_direct && source != RMC_PATH_SEEN)
        rmc_path_take(link, source);
    if (!confirmed)
        return;
    if (is_direct && hello->your_path < RMC_PATHS && source != rmc_route_way(link).path)
        rmc_path_take(link, hello->your_path);
    rmc_route_set(link, &(rmc_way_t){meta->via, rmc_route_way(link).path});
    if (is_direct)
        rmc_adapter_on_reached(link->adapter, hello->your_host);
}

bool rmc_link_read_hello(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello,
                         bool *answer)
{
    bool confirmed = hello->your_token == link->own_token && hello->token != 0;

    assert(link->status == RMC_LINK_CONNECTING);
    *answer = hello->token != 0 && (hello->token != link->peer_token ||
                                    packet->meta->via.port != 0 || hello->path != link->peer_path);
    rmc_link_on_heard(link);
    rmc_link_set_addresses(link, &hello->address, &hello->alternates);
    rmc_path_note_source(link, packet->meta);
    link->peer.observer =
        (packet->prefix.flags & RMC_HELLO_OBSERVER) && hello->rank == RMC_RANK_NONE;
    link->peer.host_id = hello->host_id;
    link->peer.newest_version = hello->newest_version;
    link->offered_mtu = hello->mtu;
    if (hello->token == 0) {
        report_unheard(link);
        return false;
    }
    link->peer_token = hello->token;
    choose_way(link, packet->meta, hello, confirmed);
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
    rmc_path_count(link, 1);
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

    if (starts && link->peer_token == 0)
        rmc_path_take_usual(link);
    if (answer || starts)
        send_tokens(link, &packet->meta->via);
    if (starts)
        rmc_question_open(link);
}

void rmc_link_on_search(rmc_link_t *link, const rmc_packet_t *packet, const rmc_hello_t *hello)
{
    /* Both nodes may have new addresses, so that neither hears the other on the link. */
    if (!rmc_link_is_local(link) && rmc_path_at(link, &hello->address) == RMC_PATH_SEEN)
        link->seen = hello->address;
    /* The peer may have dropped the link, and will then answer this with a fence. */
    if (!(packet->prefix.flags & RMC_HELLO_MULTICAST))
        rmc_link_schedule_send(link);
    else if (link->peer.alternates.count == 0 ||
             rmc_address_same_host(&packet->meta->from, &link->route.address))
        rmc_link_on_multicast(link);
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
