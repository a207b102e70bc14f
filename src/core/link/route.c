/* Detours. When the peer does not answer, other members are asked in turn to pass a trial packet
 * on. If one brings an answer back, all of the link's packets go by way of that member, in both
 * directions, until the direct route works again. */
#include "core/link/internal.h"

/* At 50% loss, one of this many trials is answered 99 times in 100. */
#define RECHECKS 16U

static const rmc_address_t direct;

static bool is_route(const rmc_link_t *link, const rmc_address_t *via)
{
    return memcmp(&link->route.via, via, sizeof *via) == 0;
}

void rmc_route_set(rmc_link_t *link, const rmc_address_t *via)
{
    char host[RMC_ADDRESS_TEXT_MAX];

    if (is_route(link, via))
        return;
    RMC_TRACE(link->ctx, "packets for %s now go %s%s", rmc_name_text(&link->peer.name).text,
              via->port != 0 ? "by way of a member at " : "directly",
              via->port != 0 ? rmc_transport_print(link->adapter->transport, via, host) : "");
    link->route = (rmc_route_t){.via = *via, .changed_ns = rmc_now_ns(link->ctx)};
    if (link->fabric.state == RMC_FABRIC_SUSPECT)
        rmc_rearm_in(link->ctx, &link->fabric.timer, 0);
}

bool rmc_route_find_other(rmc_link_t *link, rmc_address_t *via)
{
    if (rmc_link_is_local(link) ||
        link->question.waited_ns < RMC_DETOUR_AFTER_NS + rmc_link_allowance_ns(link))
        return false;
    /* A peer that was only slow has answered on the link's own route too by now. */
    if (link->route.has_candidate) {
        *via = link->route.candidate;
        rmc_route_set(link, via);
        return false;
    }
    *via = direct;
    return (rmc_link_is_detoured(link) && link->question.tries % 2 == 0) ||
           link->links->ops->find_witness(link, via);
}

void rmc_route_send_trial(rmc_link_t *link, const rmc_address_t *via, unsigned flags)
{
    uint8_t bytes[64];
    rmc_target_t to = rmc_link_target(link, via, RMC_CLASS_SEARCH);
    rmc_codec_t codec = rmc_adapter_begin_packet(link->adapter, bytes, sizeof bytes,
                                                 RMC_PACKET_LINK, flags | RMC_LINK_TRIAL);

    rmc_codec_link_header(&codec,
                          &(rmc_link_header_t){.token = link->peer_token,
                                               .port = link->adapter->transport->address.port});
    rmc_adapter_send(link->adapter, &to, bytes, (size_t)(codec.at - bytes));
}

void rmc_route_on_trial(rmc_link_t *link, const rmc_packet_t *packet)
{
    const rmc_address_t *via = &packet->meta->via;
    rmc_route_t *route = &link->route;

    if (packet->prefix.flags & RMC_LINK_ASK) {
        rmc_route_send_trial(link, via, RMC_LINK_ECHO);
    } else if (is_route(link, via)) {
        return;
    } else if (via->port == 0 && route->rechecks > 0 &&
               rmc_now_ns(link->ctx) - route->rechecked_ns < RMC_ROUTE_HOLD_NS) {
        rmc_route_set(link, &direct);
        rmc_link_ask(link);
    } else if (link->question.waited_ns >= RMC_DETOUR_AFTER_NS) {
        if (!route->has_candidate || via->port == 0)
            route->candidate = *via;
        route->has_candidate = true;
    } else if (via->port == 0 && route->direct_answers < route->direct_trials &&
               ++route->direct_answers == RMC_DIRECT_ANSWERS) {
        rmc_route_set(link, &direct);
        rmc_link_ask(link);
    }
}

void rmc_route_follow(rmc_link_t *link, const rmc_address_t *via)
{
    if (RMC_UNLIKELY(!is_route(link, via)) &&
        rmc_now_ns(link->ctx) - link->route.changed_ns >= RMC_ROUTE_HOLD_NS)
        rmc_route_set(link, via);
}

/* The direct route may only have been unlucky, and where every link loses packets a detour loses
 * far more. So a new detour ends at the first direct answer. */
void rmc_route_on_send(rmc_link_t *link)
{
    if (RMC_UNLIKELY(rmc_link_is_detoured(link)) && link->route.rechecks < RECHECKS) {
        link->route.rechecks++;
        link->route.rechecked_ns = rmc_now_ns(link->ctx);
        rmc_route_send_trial(link, &direct, RMC_LINK_ASK);
    }
}

void rmc_route_on_heartbeat(rmc_link_t *link)
{
    rmc_route_t *route = &link->route;

    if (!rmc_link_is_detoured(link))
        return;
    if (route->direct_answers < route->direct_trials)
        route->direct_answers = route->direct_trials = 0;
    route->direct_trials++;
    rmc_route_send_trial(link, &direct, RMC_LINK_ASK);
}
