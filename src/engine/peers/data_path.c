#include "engine/peers/data_path.h"

#include "channels/names.h"
#include "engine/receiving/inbound.h"
#include "engine/sending/flow.h"

#include <stdio.h>
#include <stdlib.h>

/* A peer that was stopped answers on both transports when it goes on, though not at the same
 * instant. So the fabric is blamed only after this many answers on the link alone. */
#define CHECK_INTERVAL_NS (250 * RMC_MS)
#define CHECK_ANSWERS 5U

/* Each failure of the fabric lengthens the wait before streams return to it, so that a fabric that
 * comes and goes does not keep stalling them. */
#define HOLD_DOWN_MIN_NS (500 * RMC_MS)
#define HOLD_DOWN_MAX_NS (60 * RMC_SECOND)

rmc_port_t *rmc_data_path_fabric(rmc_engine_t *engine)
{
    rmc_port_t *last = &engine->ports[engine->port_count - 1];
    return last->transport->locator.size > 0 ? last : NULL;
}

static void report_fallback(rmc_peer_t *peer, const char *cause)
{
    rmc_engine_raise_text(
        peer->engine,
        &(rmc_event_t){.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM, .peer = peer->name},
        "the fabric does not reach it, so its data goes over %s: %s", peer->port->transport->name,
        cause);
}

static void report_recovery(rmc_peer_t *peer)
{
    rmc_engine_raise(peer->engine, &(rmc_event_t){.kind = RMC_EVENT_NETWORK,
                                                  .peer = peer->name,
                                                  .text = "the fabric works again"});
}

static void move_streams(rmc_peer_t *peer, rmc_port_t *port, const rmc_address_t *address)
{
    RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->inbounds, in_peer)
        rmc_intake_leave_port(inbound);
    peer->data_port = port;
    peer->data_address = *address;
    RMC_LIST_EACH (rmc_inbound_t, inbound, &peer->inbounds, in_peer)
        rmc_intake_enter_port(inbound);
    RMC_LIST_EACH (rmc_reader_t, reader, &peer->readers, in_peer) {
        if (reader->flow != NULL && rmc_flow_rejoin(reader) != 0)
            rmc_peer_break(peer);
    }
}

static bool is_down_here(const rmc_data_path_t *path)
{
    return path->state == RMC_FABRIC_DOWN || path->state == RMC_FABRIC_RECOVERING;
}

/* Moves the streams if either node's verdict calls for that. */
static void follow_verdicts(rmc_peer_t *peer, const char *cause)
{
    const rmc_data_path_t *path = &peer->data_path;
    bool down = is_down_here(path) || path->down_at_peer;

    if (down && peer->data_port == path->fabric) {
        move_streams(peer, peer->port, &peer->address);
        report_fallback(peer, cause);
    } else if (!down && peer->data_port != path->fabric) {
        move_streams(peer, path->fabric, &path->address);
        report_recovery(peer);
    }
}

static void set_verdict(rmc_peer_t *peer, rmc_fabric_state_t state)
{
    rmc_data_path_t *path = &peer->data_path;
    const char *cause = path->cause != NULL ? path->cause : "no answer";
    bool down = state == RMC_FABRIC_DOWN;

    path->state = state;
    path->failures += down;
    if (path->can_fall_back) {
        rmc_notice_t notice = {.kind = RMC_NOTICE_FABRIC, .flags = down ? RMC_NOTICE_DOWN : 0};
        snprintf(notice.name, sizeof notice.name, "%s", down ? cause : "");
        rmc_peer_tell(peer, &notice);
        follow_verdicts(peer, cause);
    } else if (down) {
        rmc_engine_raise_text(
            peer->engine,
            &(rmc_event_t){.kind = RMC_EVENT_ERROR, .status = RMC_ESYSTEM, .peer = peer->name},
            "the fabric does not reach it, so its data waits: %s; with \"udp\" in both nodes' "
            "transports, the data would go over UDP meanwhile",
            cause);
    } else {
        report_recovery(peer);
    }
}

static void check_link(rmc_peer_t *peer)
{
    rmc_engine_t *engine = peer->engine;
    rmc_data_path_t *path = &peer->data_path;

    path->answers = path->echoed ? path->answers + 1 : 0;
    if (path->answers == CHECK_ANSWERS) {
        set_verdict(peer, RMC_FABRIC_DOWN);
        return;
    }
    path->echoed = false;
    peer->must_ask = true;
    rmc_peer_talk(peer);
    rmc_engine_arm(engine, &path->timer, engine->now_ns + CHECK_INTERVAL_NS);
}

static void on_timer(rmc_timer_t *timer)
{
    rmc_peer_t *peer = RMC_OWNER(timer, rmc_peer_t, data_path.timer);

    if (peer->state != RMC_PEER_LINKED)
        return;
    if (peer->data_path.state == RMC_FABRIC_SUSPECT)
        check_link(peer);
    else if (peer->data_path.state == RMC_FABRIC_RECOVERING)
        set_verdict(peer, RMC_FABRIC_UP);
}

static void wait_in_state(rmc_peer_t *peer, rmc_fabric_state_t state, uint64_t delay_ns)
{
    rmc_engine_t *engine = peer->engine;

    peer->data_path.state = state;
    rmc_timer_cancel(&engine->timers, &peer->data_path.timer);
    rmc_engine_arm(engine, &peer->data_path.timer, engine->now_ns + delay_ns);
}

static rmc_peer_t *find_peer(const rmc_port_t *port, const rmc_address_t *address)
{
    return rmc_map_get(&port->engine->peers_by_address, rmc_port_key(port, address));
}

void rmc_port_on_unreachable(rmc_port_t *port, const rmc_address_t *address, const char *cause)
{
    rmc_peer_t *peer = find_peer(port, address);
    if (peer == NULL)
        return;

    rmc_data_path_t *path = &peer->data_path;
    free(path->cause);
    size_t size = strlen(cause) + 1;
    if ((path->cause = malloc(size)) != NULL)
        memcpy(path->cause, cause, size);
    if (path->state == RMC_FABRIC_RECOVERING) {
        path->state = RMC_FABRIC_DOWN;
    } else if (path->state == RMC_FABRIC_UP) {
        path->echoed = false;
        wait_in_state(peer, RMC_FABRIC_SUSPECT, 0);
    }
}

void rmc_port_on_reachable(rmc_port_t *port, const rmc_address_t *address)
{
    rmc_peer_t *peer = find_peer(port, address);
    if (peer == NULL)
        return;

    rmc_data_path_t *path = &peer->data_path;
    if (path->state == RMC_FABRIC_SUSPECT)
        path->state = RMC_FABRIC_UP;
    else if (path->state == RMC_FABRIC_DOWN)
        wait_in_state(peer, RMC_FABRIC_RECOVERING,
                      path->can_fall_back
                          ? rmc_backoff_ns(HOLD_DOWN_MIN_NS, path->failures, HOLD_DOWN_MAX_NS)
                          : 0);
}

int rmc_data_path_on_notice(rmc_peer_t *peer, const rmc_notice_t *notice)
{
    char cause[RMC_NAME_MAX + 32];

    if (!peer->data_path.can_fall_back)
        return RMC_EPROTO;
    snprintf(cause, sizeof cause, "that node reports: %s",
             rmc_name_is_valid(notice->name) ? notice->name : "no answer");
    peer->data_path.down_at_peer = notice->flags & RMC_NOTICE_DOWN;
    follow_verdicts(peer, cause);
    return 0;
}

bool rmc_data_path_choose(rmc_peer_t *peer, const rmc_locator_t *locator, bool control_only)
{
    rmc_port_t *port = rmc_data_path_fabric(peer->engine);
    if (port == NULL || peer->port->transport->local)
        return true;

    rmc_transport_t *transport = port->transport;
    rmc_data_path_t *path = &peer->data_path;
    int rc = locator->size == 0
                 ? RMC_ENOENT
                 : transport->ops->locate(transport, peer->id, locator, &path->address);
    if (rc == 0) {
        peer->data_port = path->fabric = port;
        peer->data_address = path->address;
        path->can_fall_back = !control_only && !peer->port->transport->control_only;
        path->timer.fire = on_timer;
        if (rmc_map_put(&peer->engine->peers_by_address, rmc_port_key(port, &path->address),
                        peer) != 0)
            rmc_peer_break(peer);
    }
    if (rc != RMC_ENOENT)
        return rc == 0;

    if (peer->port->transport->control_only) {
        rmc_engine_complain(peer->engine, &peer->name, RMC_ECONFIG,
                            "the %s transport cannot reach it; give both nodes the same "
                            "transports and provider",
                            transport->name);
        return false;
    }
    if (locator->size > 0 && !control_only)
        report_fallback(peer, "the two nodes have different providers; set fabric.provider");
    return true;
}

void rmc_data_path_fini(rmc_peer_t *peer)
{
    rmc_data_path_t *path = &peer->data_path;

    if (path->fabric == NULL)
        return;
    rmc_map_remove(&peer->engine->peers_by_address, rmc_port_key(path->fabric, &path->address),
                   peer);
    rmc_timer_cancel(&peer->engine->timers, &path->timer);
    path->fabric->transport->ops->disconnect(path->fabric->transport, &path->address);
    free(path->cause);
    *path = (rmc_data_path_t){0};
}
