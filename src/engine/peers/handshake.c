#include "engine/peers/handshake.h"

#include "core/base/identity.h"
#include "engine/peers/discovery.h"
#include "engine/peers/liveness.h"
#include "engine/peers/tombstone.h"
#include "engine/tree/roster.h"

#define RETRY_MAX_NS (50 * RMC_MS)
#define RETRY_SLOW_NS (500 * RMC_MS)
#define GIVE_UP_NS (2 * RMC_SECOND)

/* Two claims to a rank that are closer in age than this, and both still stand after so many
 * hellos, are settled by id. */
#define SAME_AGE_NS (100 * RMC_MS)
#define STALEMATE_HELLOS 20U

static void send_hello(rmc_port_t *port, const rmc_address_t *to, unsigned flags,
                       rmc_hello_t *hello)
{
    rmc_engine_t *engine = port->engine;
    const rmc_port_t *data_port = rmc_data_path_fabric(engine);
    uint8_t bytes[RMC_PACKET_MIN];

    hello->rank = engine->name.rank;
    hello->age_ns = engine->now_ns - engine->born_ns;
    hello->members = engine->linked_count;
    hello->mtu = port->transport->mtu;
    hello->place = rmc_engine_place(engine);
    hello->berth = engine->tree != NULL ? engine->tree->berth : RMC_BERTH_NONE;
    if (engine->port_count > 1)
        hello->address = engine->ports[1].transport->address;
    if (data_port != NULL)
        hello->locator = data_port->transport->locator;
    memcpy(hello->job, engine->name.job, strlen(engine->name.job) + 1);
    flags |= engine->observer ? RMC_HELLO_OBSERVER : 0U;
    flags |= engine->tree != NULL ? RMC_HELLO_TREE : 0U;
    flags |= port->transport->control_only ? RMC_HELLO_CONTROL_ONLY : 0U;

    rmc_codec_t codec = rmc_port_begin(port, bytes, sizeof bytes, RMC_PACKET_HELLO, flags);
    rmc_codec_hello(&codec, hello);
    rmc_lane_t lane = hello->token != 0 || to == NULL ? RMC_LANE_CONTROL : RMC_LANE_SEARCH;
    rmc_port_send(port, to, lane, bytes, (size_t)(codec.at - bytes));
}

void rmc_handshake_search(rmc_port_t *port, const rmc_address_t *to)
{
    send_hello(port, to, to == NULL ? RMC_HELLO_MULTICAST : 0U,
               &(rmc_hello_t){.incarnation = port->engine->name.incarnation});
}

static void answer(rmc_peer_t *peer)
{
    rmc_name_t name = peer->engine->name;
    rmc_name_set_generation(&name, peer->own_generation);

    rmc_hello_t hello = {
        .incarnation = name.incarnation,
        .token = peer->token,
        .your_token = peer->their_token,
    };
    send_hello(peer->port, &peer->address, peer->state == RMC_PEER_LINKED ? RMC_HELLO_LINKED : 0U,
               &hello);
    peer->hello_ns = peer->engine->now_ns;
}

void rmc_handshake_on_timer(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;

    /* One that has had its token back may be linked, and is owed a linked peer's patience. */
    uint64_t silence_ns = engine->now_ns - peer->heard_ns;
    uint64_t patience_ns =
        peer->their_token != 0 || peer->entry != NULL ? engine->dead_after_ns : GIVE_UP_NS;
    if (engine->leaving && rmc_peer_is_rival(peer))
        return;
    if (silence_ns > patience_ns && !peer->port->transport->local) {
        rmc_peer_drop(peer, RMC_DEPARTURE_SILENT);
        return;
    }
    answer(peer);
    engine->recheck |= engine->discovering;
    rmc_engine_arm(engine, &peer->timer,
                   engine->now_ns +
                       rmc_backoff_ns(2 * RMC_MS, peer->tries++,
                                      silence_ns > GIVE_UP_NS ? RETRY_SLOW_NS : RETRY_MAX_NS));
}

void rmc_handshake_renew(rmc_engine_t *engine, uint32_t generation)
{
    if (generation != rmc_name_generation(&engine->name) || engine->leaving)
        return;
    if (engine->tree != NULL)
        engine->tree->must_renew = true;
    else
        rmc_engine_renew(engine);
}

static bool is_outnumbered(const rmc_engine_t *engine, const rmc_hello_t *hello, uint64_t id)
{
    if (engine->tree != NULL)
        return rmc_roster_is_outnumbered(engine->tree, hello->place);
    return engine->linked_count != hello->members ? engine->linked_count < hello->members
                                                  : engine->id > id;
}

/* Two incarnations that have parted never link again: one must come back as a new generation. The
 * side with fewer members counts as the one that was evicted. Returns whether they may link. */
static bool settle_parting(const rmc_packet_t *packet, const rmc_hello_t *hello,
                           const rmc_name_t *name, const rmc_address_t *address)
{
    rmc_engine_t *engine = packet->port->engine;
    const rmc_tombstone_t *tombstone = rmc_tombstone_find(engine, name);
    uint32_t own_generation = rmc_name_generation(&engine->name);
    uint32_t generation = rmc_name_generation(name);
    bool told = (packet->prefix.flags & RMC_HELLO_PARTED) && hello->your_token == 0;

    if (tombstone != NULL && rmc_serial_after(rmc_name_generation(&tombstone->name), generation))
        return false;
    if (!told && (tombstone == NULL || tombstone->own_generation != own_generation ||
                  generation != rmc_name_generation(&tombstone->name)))
        return true;

    /* A hello may be the stale word of a node that has ended, so it never makes this node renew.
     * The outnumbered side only says that they have parted, and the other then asks it to. */
    bool outnumbered = is_outnumbered(engine, hello, packet->prefix.source);
    rmc_hello_t reply = {.incarnation = engine->name.incarnation, .token = packet->prefix.source};
    if (!outnumbered || told)
        reply.your_token = (uint64_t)generation + 1;
    if (!(packet->prefix.flags & RMC_HELLO_PARTED) || told)
        send_hello(packet->port, address, RMC_HELLO_PARTED, &reply);
    return false;
}

/* Whether another live peer holds the rank. If so, it is made to prove that. The claimant has
 * linked by now, so it waits for this node's greeting and does not become ready without it. */
static bool is_rank_taken(rmc_engine_t *engine, const rmc_name_t *name)
{
    rmc_peer_t *holder = rmc_map_get(&engine->peers_by_rank, name->rank);
    if (holder == NULL || holder->id == rmc_name_id(name) || rmc_peer_is_self(holder))
        return false;
    rmc_liveness_challenge(holder);
    return true;
}

/* Both claimants are alive, so the younger gives way. The age in a hello is a little out of date,
 * which makes each think itself older than it is: they never both give way. A rival that has given
 * way sends no more hellos, so only a true stalemate is settled by id. */
static void settle_rank(rmc_peer_t *rival, const rmc_hello_t *hello)
{
    rmc_engine_t *engine = rival->engine;
    uint64_t age_ns = engine->now_ns - engine->born_ns;
    bool tied = ++rival->claims > STALEMATE_HELLOS && age_ns < hello->age_ns + SAME_AGE_NS;

    if (hello->age_ns <= age_ns && !(tied && engine->id > rival->id))
        return;
    engine->fatal = RMC_ERANK;
    rmc_engine_raise(
        engine, &(rmc_event_t){.kind = RMC_EVENT_ERROR, .status = RMC_ERANK, .peer = rival->name});
    rmc_engine_leave(engine);
}

static void on_hello_while_linked(rmc_peer_t *peer, const rmc_packet_t *packet,
                                  const rmc_hello_t *hello)
{
    if (packet->prefix.flags & RMC_HELLO_MULTICAST) {
        rmc_liveness_on_multicast(peer);
    } else if (hello->token == peer->their_token) {
        if (!(packet->prefix.flags & RMC_HELLO_LINKED))
            answer(peer);
    } else {
        /* Either stale, or the peer has dropped the link. If so it answers with a fence. */
        rmc_peer_talk(peer);
        if (hello->token == 0)
            rmc_discovery_on_search(peer, hello->members);
    }
}

static void on_hello_while_connecting(rmc_peer_t *peer, const rmc_packet_t *packet,
                                      const rmc_hello_t *hello)
{
    rmc_engine_t *engine = peer->engine;
    bool confirmed = hello->your_token == peer->token && hello->token != 0;
    bool news = hello->token != 0 && hello->token != peer->their_token;

    peer->heard_ns = engine->now_ns;
    peer->network_address = hello->address;
    peer->observer = (packet->prefix.flags & RMC_HELLO_OBSERVER) && hello->rank == RMC_RANK_NONE;
    peer->berth = hello->berth;
    peer->place = hello->place;
    peer->rostered |=
        engine->tree != NULL && (packet->prefix.flags & RMC_HELLO_TREE) && !rmc_peer_is_self(peer);
    peer->offered_mtu = (uint32_t)rmc_min(hello->mtu, peer->port->transport->mtu);
    if (hello->token != 0)
        peer->their_token = hello->token;

    if (confirmed && rmc_peer_is_rival(peer)) {
        settle_rank(peer, hello);
    } else if (confirmed && !is_rank_taken(engine, &peer->name) &&
               rmc_data_path_choose(peer, &hello->locator,
                                    packet->prefix.flags & RMC_HELLO_CONTROL_ONLY)) {
        /* Its earlier hellos may have been of another generation. */
        peer->name.incarnation = hello->incarnation;
        rmc_rtt_sample(
            &peer->link.rtt,
            rmc_min(rmc_excess(packet->envelope->arrived_ns, peer->hello_ns), RETRY_MAX_NS));
        rmc_peer_link(peer);
        news = !(packet->prefix.flags & RMC_HELLO_LINKED);
    }
    if (!peer->timer.armed && peer->state == RMC_PEER_CONNECTING)
        rmc_handshake_on_timer(peer);
    else if (news)
        answer(peer);
}

/* Whether this hello could lead to a link over the port that it came in on. */
static bool is_welcome(const rmc_packet_t *packet, const rmc_hello_t *hello)
{
    const rmc_engine_t *engine = packet->port->engine;
    const rmc_transport_t *transport = packet->port->transport;

    if (strcmp(hello->job, engine->name.job) != 0)
        return false;
    if (packet->peer != NULL)
        return packet->peer->port == packet->port;
    if (transport->local)
        return true;
    /* Both sides must pick the same port, or each ignores the other's hellos. */
    bool neighbour = rmc_place_is_here(hello->place, engine);
    /* A stranger that calls out to a large job needs one answer, and the first node gives it. */
    bool for_another = (packet->prefix.flags & RMC_HELLO_MULTICAST) && engine->tree != NULL &&
                       engine->tree->parent != NULL;
    return !neighbour && !for_another && packet->prefix.source != engine->id;
}

void rmc_handshake_report_full(rmc_engine_t *engine, const rmc_name_t *name)
{
    rmc_engine_complain(engine, name, RMC_ELIMIT, "it was turned away, as max_peers is %u",
                        engine->max_peers);
}

static rmc_peer_t *admit(const rmc_packet_t *packet, const rmc_name_t *name,
                         const rmc_address_t *address)
{
    rmc_engine_t *engine = packet->port->engine;

    if (engine->peers_by_id.count <= engine->max_peers)
        return rmc_peer_create(packet->port, name, address);
    rmc_handshake_report_full(engine, name);
    send_hello(packet->port, address, RMC_HELLO_FULL,
               &(rmc_hello_t){.incarnation = engine->name.incarnation, .token = rmc_name_id(name)});
    return NULL;
}

static void on_hello_while_unlinked(const rmc_packet_t *packet, const rmc_hello_t *hello,
                                    const rmc_name_t *name)
{
    rmc_engine_t *engine = packet->port->engine;
    const rmc_address_t *address =
        packet->port->transport->local ? &packet->envelope->from : &hello->address;

    if ((packet->prefix.flags & RMC_HELLO_PARTED) && hello->your_token != 0) {
        uint32_t generation = (uint32_t)(hello->your_token - 1);
        /* Other handshakes go on under the old generation: their far ends may be linked by now. */
        if (packet->peer != NULL && packet->peer->own_generation == generation)
            rmc_peer_drop(packet->peer, RMC_DEPARTURE_RESET);
        rmc_handshake_renew(engine, generation);
    }
    if (packet->prefix.flags & RMC_HELLO_TREE)
        rmc_tree_adopt(engine, packet->prefix.source);
    if (!settle_parting(packet, hello, name, address) ||
        (engine->tree != NULL && engine->tree->must_renew))
        return;

    rmc_peer_t *peer = rmc_map_get(&engine->peers_by_id, packet->prefix.source);

    if ((peer == NULL && (peer = admit(packet, name, address)) == NULL) || peer->broken)
        return;
    if (packet->prefix.flags & RMC_HELLO_MULTICAST)
        rmc_liveness_on_multicast(peer);
    on_hello_while_connecting(peer, packet, hello);
}

void rmc_handshake_on_hello(rmc_packet_t *packet)
{
    rmc_engine_t *engine = packet->port->engine;
    rmc_hello_t hello;

    rmc_codec_hello(&packet->codec, &hello);
    rmc_name_t name = {
        .job = engine->name.job, .rank = hello.rank, .incarnation = hello.incarnation};
    rmc_codec_require(&packet->codec,
                      rmc_name_id(&name) == packet->prefix.source && packet->prefix.source != 0);
    if (packet->codec.failed || !is_welcome(packet, &hello))
        return;
    if (packet->prefix.flags & RMC_HELLO_FULL) {
        if (hello.token == engine->id)
            rmc_engine_complain(engine, &name, RMC_ELIMIT,
                                "it turned this node away, as it is at max_peers");
        return;
    }
    /* A parting names its addressee in place of a token, since a successor may have the address. */
    if (packet->prefix.flags & RMC_HELLO_PARTED) {
        if (hello.token != engine->id)
            return;
        hello.token = 0;
    }

    if (packet->peer != NULL && packet->peer->state == RMC_PEER_LINKED)
        on_hello_while_linked(packet->peer, packet, &hello);
    else if (!engine->leaving)
        on_hello_while_unlinked(packet, &hello, &name);
}
