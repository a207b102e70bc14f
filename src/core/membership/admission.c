/* Whom to link with: what this node does about each hello. core/link/handshake.c exchanges the
 * tokens. */
#include "core/membership/internal.h"

void rmc_membership_leave(rmc_membership_t *membership)
{
    rmc_context_set_leaving(membership->ctx);
    rmc_seeds_fini(membership);
    rmc_links_say_goodbye(membership->links);
}

/* Of two nodes with one rank, the one that is a member together with more others keeps it. */
static uint32_t own_claim(const rmc_membership_t *membership)
{
    if (!rmc_is_listed(membership->view.self))
        return 0;
    return rmc_has_lease(membership) ? (uint32_t)rmc_max(membership->side.weight, 1) : 1;
}

/* The peer has this node's rank and both are alive, so the one with the lower claim gives way, or
 * else the younger. The claims are fixed for one pair of tokens, and the age in a hello is a little
 * out of date, which makes each side think itself the older: they never both give way. A node that
 * has given way sends no more hellos, so only a true stalemate is settled by id. */
static void settle_own_rank(rmc_peer_t *peer, const rmc_hello_t *hello)
{
    rmc_context_t *ctx = peer->membership->ctx;
    uint64_t age_ns = rmc_context_age_ns(ctx);
    bool tied = ++peer->claims > RMC_CLAIM_STALEMATE_HELLOS &&
                age_ns < hello->age_ns + RMC_CLAIM_SAME_AGE_NS;
    bool is_younger = hello->age_ns > age_ns || (tied && rmc_own_id(ctx) > rmc_link_id(peer->link));
    uint32_t claim = rmc_link_claim(peer->link);

    if (hello->claim != claim ? hello->claim < claim : !is_younger)
        return;
    rmc_context_set_fatal(ctx, RMC_ERANK);
    rmc_context_raise(ctx, &(rmc_event_t){.kind = RMC_EVENT_ERROR,
                                          .status = RMC_ERANK,
                                          .peer = *rmc_link_name(peer->link)});
    peer->membership->ops->on_own_change(peer->membership->links, RMC_OWN_LOST_RANK);
    rmc_membership_leave(peer->membership);
}

static void on_hello_while_up(rmc_link_t *link, const rmc_packet_t *packet,
                              const rmc_hello_t *hello)
{
    if (hello->token == 0) {
        rmc_link_on_search(link, packet, hello);
    } else if (hello->token == rmc_link_peer_token(link)) {
        rmc_link_continue_handshake(link, packet, !(packet->prefix.flags & RMC_HELLO_LINKED));
    } else {
        /* The hello is stale, or the peer has dropped the link and will answer this with a fence.
         */
        rmc_link_schedule_send(link);
    }
}

static void on_hello_while_connecting(rmc_peer_t *peer, const rmc_packet_t *packet,
                                      const rmc_hello_t *hello)
{
    rmc_link_t *link = peer->link;
    bool answer;

    if (hello->token != rmc_link_peer_token(link) && hello->token != 0)
        rmc_link_set_claim(link, own_claim(peer->membership));
    bool confirmed = rmc_link_read_hello(link, packet, hello, &answer);
    if (confirmed && rmc_link_claims_own_rank(link))
        settle_own_rank(peer, hello);
    else if (confirmed && rmc_link_accept(link, packet, hello))
        answer = !(packet->prefix.flags & RMC_HELLO_LINKED);
    rmc_link_continue_handshake(link, packet, answer);
}

/* Whether this hello could lead to a link over the transport that it came in on. */
static bool is_welcome(const rmc_packet_t *packet, const rmc_hello_t *hello)
{
    const rmc_membership_t *membership = rmc_membership_at(packet->adapter);

    if (strcmp(hello->job, rmc_own_name(membership->ctx)->job) != 0)
        return false;
    if (packet->link != NULL)
        return rmc_link_adapter(packet->link) == packet->adapter;
    if (rmc_adapter_role(packet->adapter) == RMC_ADAPTER_LOCAL)
        return true;
    if (!rmc_address_has_host(rmc_adapter_address(packet->adapter)))
        return false;
    /* Both sides must pick the same transport, or each would ignore the other's hellos. */
    bool neighbour = rmc_links_share_host(membership->links, hello->host_id);
    /* A stranger that multicasts to a large job needs one answer, and the root gives it. */
    bool for_the_root = (packet->prefix.flags & RMC_HELLO_MULTICAST) &&
                        rmc_membership_is_large(membership) &&
                        (membership->overlay.parent != NULL ||
                         rmc_is_listed(rmc_member_find(membership, &hello->incarnation)));
    return !neighbour && !for_the_root && packet->prefix.source != rmc_own_id(membership->ctx);
}

static rmc_peer_t *admit(const rmc_packet_t *packet, const rmc_name_t *name,
                         const rmc_address_t *address)
{
    rmc_membership_t *membership = rmc_membership_at(packet->adapter);

    if (rmc_links_open_count(membership->links) <= membership->settings.max_peers)
        return rmc_peer_create(packet->adapter, name, address);
    rmc_membership_report_full(membership, name);
    rmc_adapter_turn_away(packet->adapter, address, rmc_name_id(name));
    return NULL;
}

static void on_hello_while_not_up(const rmc_packet_t *packet, const rmc_hello_t *hello,
                                  const rmc_name_t *name)
{
    rmc_membership_t *membership = rmc_membership_at(packet->adapter);
    const rmc_address_t *address = rmc_adapter_role(packet->adapter) == RMC_ADAPTER_LOCAL
                                       ? &packet->meta->from
                                       : &hello->address;

    if (membership->must_rejoin || (rmc_now_ns(membership->ctx) < membership->resting_until_ns &&
                                    packet->prefix.source != rmc_own_id(membership->ctx)))
        return;
    rmc_peer_t *peer = rmc_peer_of(rmc_links_by_id(membership->links, packet->prefix.source));
    if (peer == NULL && (peer = admit(packet, name, address)) != NULL)
        peer->was_searching = hello->token == 0;
    if (peer == NULL || rmc_link_is_aborting(peer->link, NULL))
        return;
    if (packet->prefix.flags & RMC_HELLO_MULTICAST)
        rmc_link_on_multicast(peer->link);
    on_hello_while_connecting(peer, packet, hello);
}

void rmc_membership_on_hello(rmc_packet_t *packet)
{
    rmc_context_t *ctx = rmc_membership_at(packet->adapter)->ctx;
    rmc_hello_t hello;

    rmc_codec_hello(&packet->codec, &hello);
    rmc_name_t name = {rmc_own_name(ctx)->job, hello.rank, hello.incarnation};
    rmc_codec_require(&packet->codec,
                      rmc_name_id(&name) == packet->prefix.source && packet->prefix.source != 0);
    if (packet->codec.failed || !is_welcome(packet, &hello))
        return;
    if (packet->prefix.flags & RMC_HELLO_FULL) {
        if (hello.token == rmc_own_id(ctx))
            rmc_context_complain(ctx, &name, RMC_ELIMIT,
                                 "it turned this node away, as it is at max_peers");
        return;
    }
    if (packet->prefix.flags & RMC_HELLO_FOUND) {
        if (hello.host_entry - 1 < rmc_adapter_transport(packet->adapter)->host_count)
            rmc_seeds_on_found(rmc_membership_at(packet->adapter), hello.host_entry - 1,
                               packet->prefix.source);
        return;
    }
    if (!rmc_context_is_leaving(ctx))
        rmc_adapter_answer_search(packet, &hello);
    if (packet->link != NULL && rmc_link_is_up(packet->link))
        on_hello_while_up(packet->link, packet, &hello);
    else if (!rmc_context_is_leaving(ctx))
        on_hello_while_not_up(packet, &hello, &name);
}
