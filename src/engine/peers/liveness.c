#include "engine/peers/liveness.h"

#include "engine/peers/handshake.h"
#include "engine/tree/dial.h"

/* A dead process on a live host is noticed when the next heartbeat is refused. */
#define HEARTBEAT_MAX_NS (500 * RMC_MS)

/* A peer whose heartbeat is overdue is asked this many times per interval. */
#define OVERDUE_ASKS 4U

/* A peer says hello to the job's group every second. */
#define MULTICAST_MEMORY_NS (3500 * RMC_MS)

/* A refusal may be stale or forged, so the peer gets this long, at least, to contradict it. */
#define REFUSAL_GRACE_NS (20 * RMC_MS)
/* Just after a handshake, the refusal may well have been meant for the port's last owner. */
#define STRANGER_GRACE_NS (100 * RMC_MS)
#define QUESTIONS 10U

/* How long packets stay small after large ones were found to vanish. */
#define BLACK_HOLE_NS (30 * RMC_SECOND)

static uint64_t heartbeat_interval_ns(const rmc_engine_t *engine)
{
    return rmc_min(engine->dead_after_ns / 20, HEARTBEAT_MAX_NS);
}

static uint64_t unreachable_after_ns(const rmc_engine_t *engine)
{
    return engine->dead_after_ns / 5;
}

static void ask(rmc_peer_t *peer)
{
    peer->must_ask = true;
    rmc_peer_talk(peer);
}

static void raise_about(rmc_peer_t *peer, rmc_event_kind_t kind)
{
    if (!peer->observer)
        rmc_engine_raise(peer->engine, &(rmc_event_t){.kind = kind, .peer = peer->name});
}

/* Returns whether the peer is overdue. */
static bool check_peer(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;
    uint64_t interval_ns = heartbeat_interval_ns(engine);
    uint64_t silence_ns = rmc_excess(engine->now_ns, peer->heard_ns);

    if (silence_ns >= engine->dead_after_ns) {
        rmc_liveness_give_up(peer, RMC_DEPARTURE_SILENT);
        return false;
    }
    if (silence_ns >= unreachable_after_ns(engine) && !peer->unreachable) {
        peer->unreachable = true;
        raise_about(peer, RMC_EVENT_UNREACHABLE);
    }
    bool overdue = silence_ns > interval_ns + interval_ns / 2;
    if (overdue)
        ask(peer);
    else if (engine->now_ns - peer->sent_ns > interval_ns / 2)
        rmc_peer_talk(peer);

    if (peer->black_hole_ns != 0 && engine->now_ns - peer->black_hole_ns > BLACK_HOLE_NS) {
        peer->black_hole_ns = 0;
        rmc_peer_update_mtu(peer);
    }
    return overdue;
}

static void on_heartbeat(rmc_timer_t *timer)
{
    rmc_engine_t *engine = RMC_OWNER(timer, rmc_engine_t, heartbeat);
    uint64_t interval_ns = heartbeat_interval_ns(engine);
    /* If this node was stopped, the silence meanwhile was its own. */
    uint64_t absent_ns = rmc_excess(engine->now_ns - engine->heartbeat_ns, 2 * interval_ns);
    bool needed = engine->tree != NULL && (engine->tree->entries_by_id.count > 0 ||
                                           !rmc_list_empty(&engine->tree->departed));
    bool overdue = false;

    if (needed)
        rmc_dial_on_heartbeat(engine->tree, engine->now_ns - engine->heartbeat_ns - absent_ns);
    engine->heartbeat_ns = engine->now_ns;
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (peer->state != RMC_PEER_LINKED || peer->port->transport->local)
            continue;
        needed = true;
        peer->heard_ns = rmc_min(peer->heard_ns + absent_ns, engine->now_ns);
        if (rmc_dial_is_dormant(peer))
            peer->heard_ns = engine->now_ns;
        else
            overdue |= check_peer(peer);
    }
    for (size_t i = 0; i < engine->port_count; i++) {
        rmc_port_check_recovery(&engine->ports[i]);
        needed |= engine->ports[i].failing;
    }
    if (needed)
        rmc_engine_arm(engine, timer, engine->now_ns + interval_ns / (overdue ? OVERDUE_ASKS : 1));
}

void rmc_liveness_init(rmc_engine_t *engine)
{
    engine->heartbeat.fire = on_heartbeat;
}

void rmc_liveness_start(rmc_engine_t *engine)
{
    if (engine->heartbeat.armed)
        return;
    engine->heartbeat_ns = engine->now_ns;
    rmc_engine_arm(engine, &engine->heartbeat, engine->now_ns + heartbeat_interval_ns(engine));
}

void rmc_liveness_on_heard(rmc_peer_t *peer)
{
    peer->heard_ns = peer->engine->now_ns;
    if (peer->unreachable) {
        peer->unreachable = false;
        raise_about(peer, RMC_EVENT_REACHABLE);
    }
}

void rmc_liveness_on_echo(rmc_peer_t *peer, uint32_t stamp, uint64_t arrived_ns)
{
    rmc_rtt_sample(&peer->link.rtt, rmc_min(rmc_stamp_age_ns(stamp, arrived_ns), RMC_SECOND));
    peer->data_path.echoed = true;
    /* Only an answer to a later question will do: earlier packets can outlive their sender. */
    if (!rmc_serial_after(rmc_stamp(peer->doubted_ns), stamp))
        peer->doubted_ns = 0;
}

bool rmc_liveness_hears_multicast_of(const rmc_peer_t *peer)
{
    return peer->multicast_heard_ns != 0 && !peer->port->deaf &&
           peer->engine->now_ns - peer->multicast_heard_ns < MULTICAST_MEMORY_NS;
}

void rmc_liveness_on_multicast(rmc_peer_t *peer)
{
    if (!rmc_liveness_hears_multicast_of(peer) && !peer->port->deaf &&
        peer->state == RMC_PEER_LINKED)
        rmc_peer_talk(peer);
    peer->multicast_heard_ns = peer->engine->now_ns;
}

static void doubt(rmc_peer_t *peer, uint64_t grace_ns, rmc_departure_t verdict)
{
    rmc_engine_t *engine = peer->engine;
    uint64_t verdict_ns = engine->now_ns + grace_ns + 2 * rmc_rtt_timeout_ns(&peer->link.rtt);

    if (peer->doubted_ns != 0 && peer->verdict_ns <= verdict_ns)
        return;
    if (peer->doubted_ns == 0)
        peer->doubted_ns = engine->now_ns;
    peer->verdict_ns = verdict_ns;
    peer->verdict = verdict;
    peer->tries = 0;
    rmc_engine_arm(engine, &peer->timer, engine->now_ns);
}

/* The time to answer is up. A peer that is still being heard may only be behind a long queue, and a
 * claim to its rank that was not kept up came from a predecessor. Whatever raised the doubt will
 * raise it again if it was right. */
static void pass_verdict(rmc_peer_t *peer)
{
    uint64_t halfway_ns = peer->doubted_ns + (peer->verdict_ns - peer->doubted_ns) / 2;
    bool lapsed = peer->verdict == RMC_DEPARTURE_SILENT && peer->claimed_ns < halfway_ns;

    peer->doubted_ns = 0;
    if (peer->heard_ns < halfway_ns && !lapsed)
        rmc_liveness_give_up(peer, peer->verdict);
}

void rmc_liveness_on_timer(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;
    if (peer->doubted_ns == 0)
        return;

    /* Ask often enough that loss cannot explain the silence, even if this timer ran late. */
    if (engine->now_ns >= peer->verdict_ns && peer->tries >= QUESTIONS) {
        pass_verdict(peer);
        return;
    }
    peer->tries++;
    ask(peer);
    rmc_engine_arm(engine, &peer->timer,
                   engine->now_ns + (peer->verdict_ns - peer->doubted_ns) / QUESTIONS + 1);
}

void rmc_liveness_challenge(rmc_peer_t *peer)
{
    peer->claimed_ns = peer->engine->now_ns;
    if (!peer->port->transport->local)
        doubt(peer, unreachable_after_ns(peer->engine) / 2, RMC_DEPARTURE_SILENT);
}

void rmc_liveness_on_refused(rmc_port_t *port, const rmc_address_t *address)
{
    RMC_LIST_EACH (rmc_peer_t, peer, &port->engine->peers, in_engine) {
        if (peer->port != port || !rmc_address_same_host(&peer->address, address) ||
            (peer->address.port != address->port && peer->address.data_port != address->port))
            continue;
        uint64_t now_ns = port->engine->now_ns;
        bool is_new = now_ns - peer->hello_ns < STRANGER_GRACE_NS;
        if (port->transport->local ||
            (peer->state == RMC_PEER_CONNECTING && now_ns - peer->heard_ns > STRANGER_GRACE_NS))
            rmc_peer_drop(peer, RMC_DEPARTURE_DIED);
        else if (peer->state == RMC_PEER_LINKED)
            doubt(peer, is_new ? STRANGER_GRACE_NS : REFUSAL_GRACE_NS, RMC_DEPARTURE_DIED);
    }
}

void rmc_liveness_fence(rmc_port_t *port, const rmc_address_t *to, uint64_t token, unsigned flags)
{
    uint8_t bytes[64];
    rmc_codec_t codec = rmc_port_begin(port, bytes, sizeof bytes, RMC_PACKET_FENCE, flags);

    rmc_codec_fence(&codec, &(rmc_fence_t){token, port->transport->address});
    rmc_port_send(port, to, RMC_LANE_SEARCH, bytes, (size_t)(codec.at - bytes));
}

void rmc_liveness_give_up(rmc_peer_t *peer, rmc_departure_t how)
{
    bool evicts = how != RMC_DEPARTURE_IDLE && !peer->parting && peer->entry != NULL &&
                  !peer->engine->tree->must_renew;

    rmc_liveness_fence(peer->port, &peer->address, peer->token, evicts ? RMC_FENCE_EVICTED : 0);
    rmc_peer_drop(peer, how);
}

void rmc_liveness_on_fence(rmc_packet_t *packet)
{
    rmc_engine_t *engine = packet->port->engine;
    rmc_fence_t fence = {0};

    rmc_codec_fence(&packet->codec, &fence);
    RMC_LIST_EACH (rmc_peer_t, peer, &engine->peers, in_engine) {
        if (peer->state != RMC_PEER_LINKED || peer->their_token != fence.token)
            continue;
        if (peer != packet->peer) {
            /* If another node has its address, it is dead. If not, a packet merely went astray. */
            if (rmc_port_key(packet->port, &fence.address) ==
                rmc_port_key(peer->port, &peer->address))
                rmc_peer_drop(peer, RMC_DEPARTURE_DIED);
        } else if (peer->rostered) {
            /* Unless it blames this node, it has started afresh itself, or the link was idle. */
            if ((packet->prefix.flags & RMC_FENCE_EVICTED) && !peer->observer)
                rmc_handshake_renew(engine, peer->own_generation);
            rmc_peer_drop(peer, peer->broken ? peer->fate : RMC_DEPARTURE_RESET);
        } else {
            uint32_t generation = peer->own_generation;
            rmc_peer_drop(peer, RMC_DEPARTURE_RESET);
            rmc_handshake_renew(engine, generation);
        }
        return;
    }
}
