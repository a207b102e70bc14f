/* The way that a link's packets take. When the peer does not answer, trial packets go to its other
 * addresses, and other members are asked in turn to pass one on. All of the link's packets then
 * take the best way that has brought an answer, in both directions, until a better one works. */
#include "core/link/internal.h"

/* At 50% loss, one of this many trials is answered 99 times in 100. */
#define RECHECKS 16U

static bool is_direct(const rmc_way_t *way)
{
    return way->via.port == 0;
}

rmc_way_t rmc_route_way(const rmc_link_t *link)
{
    return (rmc_way_t){link->route.via, (uint8_t)rmc_path_at(link, &link->route.address)};
}

rmc_target_t rmc_way_target(const rmc_link_t *link, const rmc_way_t *way, rmc_traffic_class_t usual)
{
    rmc_target_t to = rmc_link_target(link, &way->via, usual);
    rmc_address_t address;

    if (is_direct(way) && rmc_path_find(link, way->path, &address))
        to.address = address;
    return to;
}

static bool is_route(const rmc_link_t *link, const rmc_way_t *way)
{
    if (memcmp(&link->route.via, &way->via, sizeof way->via) != 0)
        return false;
    if (!is_direct(way) || rmc_link_is_local(link))
        return true;
    return way->path == RMC_PATH_SEEN ? rmc_address_same_host(&link->seen, &link->route.address)
                                      : way->path == rmc_path_at(link, &link->route.address);
}

void rmc_route_set(rmc_link_t *link, const rmc_way_t *way)
{
    rmc_route_t *route = &link->route;
    char host[RMC_ADDRESS_TEXT_MAX];

    if (is_route(link, way))
        return;
    if (is_direct(way))
        rmc_path_take(link, way->path);
    *route = (rmc_route_t){.via = way->via,
                           .address = route->address,
                           .network = route->network,
                           .changed_ns = rmc_now_ns(link->ctx)};
    RMC_TRACE(link->ctx, "packets for %s now go %s %s", rmc_name_text(&link->peer.name).text,
              is_direct(way) ? "directly to" : "by way of a member at",
              rmc_transport_print(link->adapter->transport,
                                  is_direct(way) ? &route->address : &route->via, host));
    if (link->fabric.state == RMC_FABRIC_SUSPECT)
        rmc_rearm_in(link->ctx, &link->fabric.timer, 0);
}

void rmc_route_try_others(rmc_link_t *link, void (*send)(rmc_link_t *link, const rmc_way_t *way))
{
    bool is_detoured = rmc_link_is_detoured(link);
    bool tries_direct = !is_detoured || link->question.tries % 2 == 0;
    rmc_way_t way = {.path = 0};

    if (rmc_link_is_local(link) ||
        link->question.waited_ns < RMC_DETOUR_AFTER_NS + rmc_link_allowance_ns(link))
        return;
    /* A peer that was only slow has answered on the link's own route too by now. */
    if (link->route.has_candidate) {
        way = link->route.candidate;
        rmc_route_set(link, &way);
        return;
    }
    for (; way.path < RMC_PATHS && tries_direct; way.path++) {
        if (rmc_path_find(link, way.path, &(rmc_address_t){.port = 0}) && !is_route(link, &way))
            send(link, &way);
    }
    if (!(is_detoured && tries_direct) && link->links->ops->find_witness(link, &way.via))
        send(link, &way);
}

static void send_trial(rmc_link_t *link, const rmc_target_t *to, unsigned flags, uint32_t subject)
{
    uint8_t bytes[64];
    rmc_codec_t codec = rmc_adapter_begin_packet(link->adapter, bytes, sizeof bytes,
                                                 RMC_PACKET_LINK, flags | RMC_LINK_TRIAL);

    rmc_codec_link_header(&codec, &(rmc_link_header_t){.token = link->peer_token,
                                                       .stamp = subject,
                                                       .echo = subject,
                                                       .port = link->adapter->address.port});
    rmc_adapter_send(link->adapter, to, bytes, (size_t)(codec.at - bytes));
}

void rmc_route_send_trial(rmc_link_t *link, const rmc_way_t *way)
{
    rmc_target_t to = rmc_way_target(link, way, RMC_CLASS_SEARCH);

    send_trial(link, &to, RMC_LINK_ASK, way->path);
}

void rmc_link_survey(rmc_link_t *link)
{
    rmc_target_t to = {.traffic_class = RMC_CLASS_DATA};

    if (rmc_now_ns(link->ctx) - link->survey_ns > RMC_SURVEY_MEMORY_NS)
        link->surveyed = 0;
    link->survey_ns = rmc_now_ns(link->ctx);
    for (unsigned path = 0; path < RMC_PATHS; path++) {
        if (rmc_path_find(link, path, &to.address) &&
            (path != RMC_PATH_SEEN || path == rmc_route_way(link).path))
            send_trial(link, &to, RMC_LINK_ASK, path | RMC_TRIAL_SURVEY);
    }
}

/* The way back to where a packet of the peer's has come from. */
static rmc_way_t way_of(const rmc_link_t *link, const rmc_packet_meta_t *meta)
{
    return (rmc_way_t){meta->via, (uint8_t)rmc_path_at(link, &meta->from)};
}

static void answer_trial(rmc_link_t *link, const rmc_packet_meta_t *meta, uint32_t subject)
{
    rmc_traffic_class_t usual = subject & RMC_TRIAL_SURVEY ? RMC_CLASS_DATA : RMC_CLASS_SEARCH;
    rmc_way_t way = way_of(link, meta);
    rmc_target_t to = rmc_way_target(link, &way, usual);

    send_trial(link, &to, RMC_LINK_ECHO, subject);
    /* An address that the peer has not named may be one that only sends, as with masquerading. */
    if (is_direct(&way) && way.path == RMC_PATH_SEEN &&
        !rmc_address_same_host(&to.address, &link->route.address)) {
        to.address = link->route.address;
        send_trial(link, &to, RMC_LINK_ECHO, subject);
    }
}

static void on_answer_while_silent(rmc_route_t *route, const rmc_way_t *way)
{
    if (!route->has_candidate ||
        (is_direct(way) && (!is_direct(&route->candidate) || way->path < route->candidate.path)))
        route->candidate = *way;
    route->has_candidate = true;
}

void rmc_route_on_trial(rmc_link_t *link, const rmc_packet_t *packet,
                        const rmc_link_header_t *header)
{
    rmc_route_t *route = &link->route;
    rmc_way_t way = {packet->meta->via, header->echo & RMC_TRIAL_PATH};
    uint8_t bit = (uint8_t)(1U << way.path);

    rmc_path_note_source(link, packet->meta);
    if (packet->prefix.flags & RMC_LINK_ASK) {
        answer_trial(link, packet->meta, header->stamp);
        return;
    }
    link->trial_answered_ns = rmc_now_ns(link->ctx);
    if (header->echo & RMC_TRIAL_SURVEY) {
        link->surveyed |= bit;
    } else if (is_route(link, &way) || (is_direct(&way) && way.path >= RMC_PATHS)) {
        return;
    } else if (link->question.waited_ns >= RMC_DETOUR_AFTER_NS) {
        on_answer_while_silent(route, &way);
    } else if (is_direct(&way) && route->rechecks > 0 &&
               rmc_now_ns(link->ctx) - route->rechecked_ns < RMC_ROUTE_HOLD_NS) {
        rmc_route_set(link, &way);
        rmc_link_ask(link);
    } else if (is_direct(&way) && (route->awaited & bit) &&
               /* The link would follow the peer straight back from a path that it does not send on.
                */
               (rmc_link_is_detoured(link) || way.path == way_of(link, packet->meta).path)) {
        route->awaited &= (uint8_t)~bit;
        if (++route->answers[way.path] == RMC_DIRECT_ANSWERS) {
            rmc_route_set(link, &way);
            rmc_link_ask(link);
        }
    }
}

void rmc_route_follow(rmc_link_t *link, const rmc_packet_meta_t *meta)
{
    if (RMC_LIKELY(rmc_link_is_local(link) ||
                   (meta->via.port == 0 && !rmc_link_is_detoured(link) &&
                    rmc_address_same_host(&meta->from, &link->route.address))))
        return;

    rmc_way_t way = way_of(link, meta);
    /* The peer may have a new address, which is taken only once the old one has gone silent. */
    if (rmc_path_note_source(link, meta))
        rmc_link_ask(link);
    if (is_direct(&way) && way.path == RMC_PATH_SEEN)
        way.path = rmc_route_way(link).path;
    if (rmc_now_ns(link->ctx) - link->route.changed_ns >= RMC_ROUTE_HOLD_NS)
        rmc_route_set(link, &way);
}

/* The direct route may only have been unlucky, and where every link loses packets a detour loses
 * far more. So a new detour ends at the first direct answer. */
void rmc_route_on_send(rmc_link_t *link)
{
    if (RMC_UNLIKELY(rmc_link_is_detoured(link)) && link->route.rechecks < RECHECKS) {
        link->route.rechecks++;
        link->route.rechecked_ns = rmc_now_ns(link->ctx);
        rmc_route_send_trial(link, &(rmc_way_t){.path = rmc_route_way(link).path});
    }
}

/* The paths below this are better than the link's way. The two nodes may rank their networks
 * differently, so only the one with the lower id leaves a direct path that works. */
static unsigned end_of_better_paths(const rmc_link_t *link)
{
    if (rmc_link_is_detoured(link))
        return RMC_PATHS;
    return rmc_own_id(link->ctx) < link->id ? rmc_route_way(link).path : 0;
}

bool rmc_route_seeks_better(const rmc_link_t *link)
{
    return end_of_better_paths(link) > 0;
}

void rmc_route_on_heartbeat(rmc_link_t *link)
{
    rmc_route_t *route = &link->route;

    for (rmc_way_t way = {.path = 0}; way.path < end_of_better_paths(link); way.path++) {
        uint8_t bit = (uint8_t)(1U << way.path);
        if (route->awaited & bit)
            route->answers[way.path] = 0;
        route->awaited |= bit;
        if (rmc_path_find(link, way.path, &(rmc_address_t){.port = 0}))
            rmc_route_send_trial(link, &way);
    }
}
