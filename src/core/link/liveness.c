/* What a link shows of its peer's life: heartbeats, answers and refusals. Membership draws the
 * conclusions; see core/membership/failure.c. */
#include "core/link/internal.h"

void rmc_link_heartbeat(rmc_link_t *link, bool must_send)
{
    uint64_t now_ns = rmc_now_ns(link->ctx);
    uint64_t interval_ns = rmc_links_heartbeat_interval_ns(link->links);

    assert(link->status == RMC_LINK_UP);
    if (link->question.open)
        return;
    if (rmc_link_unheard_ns(link) > interval_ns + interval_ns / 2)
        rmc_link_ask(link);
    else if (now_ns - link->status_ns >
             (must_send ? interval_ns / 2 : interval_ns + interval_ns / 8))
        rmc_link_send_status(link);
    rmc_route_on_heartbeat(link);

    if (link->black_hole_ns != 0 && now_ns - link->black_hole_ns > RMC_BLACK_HOLE_NS) {
        link->black_hole_ns = 0;
        rmc_link_update_mtu(link);
    }
}

bool rmc_link_is_impaired(const rmc_link_t *link)
{
    return rmc_route_seeks_better(link) || link->black_hole_ns != 0;
}

void rmc_link_on_heard(rmc_link_t *link)
{
    link->heard_ns = rmc_now_ns(link->ctx);
    link->was_refused = false;
}

uint64_t rmc_link_unheard_ns(const rmc_link_t *link)
{
    return rmc_now_ns(link->ctx) - link->heard_ns;
}

bool rmc_link_was_refused(const rmc_link_t *link)
{
    return link->was_refused;
}

uint64_t rmc_link_refused_ns(const rmc_link_t *link)
{
    return link->was_refused
               ? rmc_min(link->question.waited_ns, rmc_now_ns(link->ctx) - link->first_refused_ns)
               : 0;
}

uint64_t rmc_link_refusing_ns(const rmc_link_t *link)
{
    return link->was_refused ? link->last_refused_ns - link->first_refused_ns : 0;
}

void rmc_link_on_echo(rmc_link_t *link, uint32_t stamp, uint64_t arrived_ns)
{
    uint64_t age_ns = rmc_stamp_age_ns(stamp, arrived_ns);

    rmc_rtt_sample(&link->frames.rtt, rmc_min(age_ns, RMC_LINK_RTT_MAX_NS));
    link->fabric.echoed = true;
    rmc_question_on_answer(link, rmc_excess(arrived_ns, age_ns));
}

bool rmc_link_hears_multicast(const rmc_link_t *link)
{
    return link->multicast_heard_ns != 0 && !link->adapter->cannot_join &&
           rmc_now_ns(link->ctx) - link->multicast_heard_ns < RMC_MULTICAST_MEMORY_NS;
}

void rmc_link_on_multicast(rmc_link_t *link)
{
    if (!rmc_link_hears_multicast(link) && !link->adapter->cannot_join &&
        link->status == RMC_LINK_UP)
        rmc_link_schedule_send(link);
    link->multicast_heard_ns = rmc_now_ns(link->ctx);
}

bool rmc_link_multicast_reaches(const rmc_link_t *link)
{
    return link->multicast_reaches && !rmc_link_is_detoured(link) &&
           link->route.network == link->adapter->group_network;
}

void rmc_links_on_refused(rmc_adapter_t *adapter, const rmc_address_t *address)
{
    RMC_LINKS_EACH (link, adapter->links, RMC_LINKS_OPEN) {
        const rmc_address_t *used = &link->route.address;
        if (link->adapter != adapter || !rmc_address_same_host(used, address) ||
            (used->port != address->port && used->data_port != address->port))
            continue;
        link->last_refused_ns = rmc_now_ns(link->ctx);
        if (rmc_link_is_local(link)) {
            RMC_TRACE(link->ctx, "%s has ended: its socket is closed",
                      rmc_name_text(&link->peer.name).text);
            rmc_link_close(link, RMC_DEPARTURE_DIED);
        } else if (!link->was_refused) {
            RMC_TRACE(link->ctx, "suspecting %s: its host has refused a packet",
                      rmc_name_text(&link->peer.name).text);
            link->was_refused = true;
            link->first_refused_ns = link->last_refused_ns;
            rmc_link_ask(link);
        }
    }
}

void rmc_link_describe(const rmc_link_t *link, rmc_peer_stats_t *row, char *address)
{
    *row = (rmc_peer_stats_t){
        .name = link->peer.name,
        .transport = link->data_adapter->transport->name,
        .address = rmc_transport_print(link->adapter->transport, &link->route.address, address),
        .reachable = rmc_link_silent_ns(link) < rmc_links_unreachable_after_ns(link->links),
        .observer = link->peer.observer,
        .multicast_out = rmc_link_multicast_reaches(link),
        .multicast_in = rmc_link_hears_multicast(link),
        .round_trip_ns = link->frames.rtt.smoothed_ns,
        .mtu_bytes = link->mtu,
        .counters = link->counters,
        .control_packets_sent = link->packets_sent,
        .control_packets_received = link->packets_received,
        .addresses_answering = (uint64_t)__builtin_popcount(link->surveyed),
    };
}
