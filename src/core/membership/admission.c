/* Whom to link with: what this node does about each hello. core/link/handshake.c exchanges the
 * tokens. */
#include "core/membership/internal.h"

void rmc_membership_leave(rmc_membership_t *membership)
{
    rmc_context_set_leaving(membership->ctx);
    rmc_seeds_fini(membership);
    rmc_links_say_goodbye(membership->links);
}

static bool is_outnumbered(const rmc_membership_t *membership, const rmc_hello_t *hello,
                           uint64_t id)
{
    uint32_t links = rmc_links_up_count(membership->links);

    if (membership->tree != NULL)
        return rmc_view_is_outnumbered(membership->tree, hello->host_id);
    return links != hello->members ? links < hello->members : rmc_own_id(membership->ctx) > id;
}

/* Two incarnations that have parted never link again: one must come back as a new generation. The
 * side with fewer members counts as the one that was evicted. Returns whether they may link. */
static bool settle_parting(const rmc_packet_t *packet, const rmc_hello_t *hello,
                           const rmc_name_t *name, const rmc_address_t *address)
{
    rmc_membership_t *membership = rmc_membership_at(packet->adapter);
    const rmc_name_t *own = rmc_own_name(membership->ctx);
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(membership, name);
    uint32_t generation = rmc_name_generation(name);
    bool parted = packet->prefix.flags & RMC_HELLO_PARTED;
    bool peer_gives_way = parted && hello->your_token == 0;

    if (tombstone != NULL && rmc_serial_after(rmc_name_generation(&tombstone->name), generation))
        return false;
    /* The peer is most likely answering a hello of the last generation, whose count of members had
     * not been confirmed. If it means this one, it will say so again. */
    if (peer_gives_way && membership->renewed_ns != 0 &&
        rmc_now_ns(membership->ctx) - membership->renewed_ns < RMC_RENEWAL_GRACE_NS)
        return false;
    if (!peer_gives_way &&
        (tombstone == NULL || tombstone->own_generation != rmc_name_generation(own) ||
         generation != rmc_name_generation(&tombstone->name)))
        return true;

    /* A plain hello may be a stale one from a node that has ended, so it never evicts this node.
     * The outnumbered side only says that they have parted, and the other then asks it to rejoin.
     */
    rmc_hello_t reply = {.incarnation = own->incarnation, .token = packet->prefix.source};
    if (peer_gives_way || !is_outnumbered(membership, hello, packet->prefix.source))
        reply.your_token = (uint64_t)generation + 1;
    if (!parted || peer_gives_way)
        rmc_adapter_send_hello(packet->adapter, address, RMC_HELLO_PARTED, &reply);
    return false;
}

/* Whether another live peer holds the rank. If so, that peer is made to prove that it lives. The
 * claimant counts its link as up by now, so it does not become ready without this node. */
static bool is_rank_taken(const rmc_membership_t *membership, const rmc_name_t *name)
{
    rmc_link_t *holder = rmc_links_by_rank(membership->links, name->rank);
    if (holder == NULL || rmc_link_id(holder) == rmc_name_id(name) || rmc_link_is_self(holder))
        return false;
    rmc_link_challenge(holder);
    return true;
}

/* The peer has this node's rank and both are alive, so the younger gives way. The age in a hello is
 * a little out of date, which makes each side think itself the older: they never both give way. A
 * node that has given way sends no more hellos, so only a true stalemate is settled by id. */
static void settle_own_rank(rmc_peer_t *peer, const rmc_hello_t *hello)
{
    rmc_context_t *ctx = peer->membership->ctx;
    uint64_t age_ns = rmc_context_age_ns(ctx);
    bool tied = ++peer->claims > RMC_CLAIM_STALEMATE_HELLOS &&
                age_ns < hello->age_ns + RMC_CLAIM_SAME_AGE_NS;

    if (hello->age_ns <= age_ns && !(tied && rmc_own_id(ctx) > rmc_link_id(peer->link)))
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
    if (packet->prefix.flags & RMC_HELLO_MULTICAST) {
        rmc_link_on_multicast(link);
    } else if (hello->token == rmc_link_peer_token(link)) {
        rmc_link_continue_handshake(link, !(packet->prefix.flags & RMC_HELLO_LINKED));
    } else {
        /* The hello is stale, or the peer has dropped the link and will answer this with a fence.
         */
        rmc_link_schedule_send(link);
        if (hello->token == 0)
            rmc_discovery_on_search(rmc_peer_of(link), hello->members);
    }
}

static void on_hello_while_connecting(rmc_peer_t *peer, const rmc_packet_t *packet,
                                      const rmc_hello_t *hello)
{
    rmc_link_t *link = peer->link;
    bool answer;
    bool confirmed = rmc_link_read_hello(link, packet, hello, &answer);

    peer->in_view |= peer->membership->tree != NULL && (packet->prefix.flags & RMC_HELLO_TREE) &&
                     !rmc_link_is_self(link);
    if (confirmed && rmc_link_claims_own_rank(link))
        settle_own_rank(peer, hello);
    else if (confirmed && !is_rank_taken(peer->membership, rmc_link_name(link)) &&
             rmc_link_accept(link, packet, hello))
        answer = !(packet->prefix.flags & RMC_HELLO_LINKED);
    rmc_link_continue_handshake(link, answer);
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
    /* Both sides must pick the same transport, or each would ignore the other's hellos. */
    bool neighbour = rmc_links_share_host(membership->links, hello->host_id);
    /* A stranger that multicasts to a tree needs one answer, and the overlay's root gives it. */
    bool for_the_root = (packet->prefix.flags & RMC_HELLO_MULTICAST) && membership->tree != NULL &&
                        membership->tree->overlay.parent != NULL;
    return !neighbour && !for_the_root && packet->prefix.source != rmc_own_id(membership->ctx);
}

static rmc_peer_t *admit(const rmc_packet_t *packet, const rmc_name_t *name,
                         const rmc_address_t *address)
{
    rmc_membership_t *membership = rmc_membership_at(packet->adapter);

    if (rmc_links_open_count(membership->links) <= membership->settings.max_peers)
        return rmc_peer_create(packet->adapter, name, address);
    rmc_membership_report_full(membership, name);
    rmc_adapter_send_hello(packet->adapter, address, RMC_HELLO_FULL,
                           &(rmc_hello_t){.incarnation = rmc_own_name(membership->ctx)->incarnation,
                                          .token = rmc_name_id(name)});
    return NULL;
}

static void on_asked_to_rejoin(const rmc_packet_t *packet, const rmc_name_t *name,
                               uint32_t generation)
{
    rmc_membership_t *membership = rmc_membership_at(packet->adapter);

    RMC_TRACE(membership->ctx, "%s has given this node up, and has the larger part of the job",
              rmc_name_text(name).text);
    /* Other handshakes go on under the old generation: their far ends may be up by now. */
    if (packet->link != NULL && rmc_link_own_generation(packet->link) == generation)
        rmc_link_close(packet->link, RMC_DEPARTURE_RESET);
    rmc_membership_on_evicted(membership, generation);
}

static void on_hello_while_not_up(const rmc_packet_t *packet, const rmc_hello_t *hello,
                                  const rmc_name_t *name)
{
    rmc_membership_t *membership = rmc_membership_at(packet->adapter);
    const rmc_address_t *address = rmc_adapter_role(packet->adapter) == RMC_ADAPTER_LOCAL
                                       ? &packet->meta->from
                                       : &hello->address;

    if ((packet->prefix.flags & RMC_HELLO_PARTED) && hello->your_token != 0)
        on_asked_to_rejoin(packet, name, (uint32_t)(hello->your_token - 1));
    if (packet->prefix.flags & RMC_HELLO_TREE)
        rmc_tree_adopt(membership, packet->prefix.source);
    if (!settle_parting(packet, hello, name, address) || rmc_view_is_rejoining(membership))
        return;

    rmc_peer_t *peer = rmc_peer_of(rmc_links_by_id(membership->links, packet->prefix.source));
    if ((peer == NULL && (peer = admit(packet, name, address)) == NULL) ||
        rmc_link_is_aborting(peer->link, NULL))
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
    /* A parted hello names its addressee in place of a token, since a successor may have the
     * address. */
    if (packet->prefix.flags & RMC_HELLO_PARTED) {
        if (hello.token != rmc_own_id(ctx))
            return;
        hello.token = 0;
    }

    if (packet->link != NULL && rmc_link_is_up(packet->link))
        on_hello_while_up(packet->link, packet, &hello);
    else if (!rmc_context_is_leaving(ctx))
        on_hello_while_not_up(packet, &hello, &name);
}
