#include "transports/udp/binding.h"

#include "transports/os.h"

/* If none of this many listed addresses has a route, the rest are not tried. */
#define ROUTES_TRIED_MAX 64U

enum { V4, V6, FAMILIES };

/* What the listed hosts' addresses say about where the node should be. */
typedef struct evidence {
    const rmc_interface_t *routed[FAMILIES]; /* on the route to the first other host */
    const rmc_interface_t *listed;           /* the first of this host's, but for the loopback */
    const rmc_interface_t *loopback;         /* if that is listed as such */
    rmc_address_t first; /* of all but loopback ones; all zero if there is none */
    bool has_others;
    unsigned routes_tried;
} evidence_t;

static unsigned place_of(const rmc_address_t *address)
{
    return rmc_address_family(address) == AF_INET ? V4 : V6;
}

unsigned rmc_binder_network_count(const rmc_binder_t *binder)
{
    size_t count = binder->settings->interfaces.count;
    return count > 0 ? (unsigned)count : FAMILIES;
}

bool rmc_binder_is_own(const rmc_binder_t *binder, const rmc_address_t *address)
{
    return rmc_address_is_loopback(address) ||
           rmc_interfaces_find(&binder->interfaces, address) != NULL;
}

/* Each job gets its own run of groups in the ranges set aside for an organisation's use. */
rmc_address_t rmc_binder_first_group(const rmc_binder_t *binder, int family)
{
    uint64_t hash = rmc_hash_text(binder->job);
    rmc_address_t group;

    if (binder->settings->group != NULL && rmc_address_parse(binder->settings->group, &group))
        return group;
    hash = rmc_random(&hash);
    rmc_address_parse(family == AF_INET6 ? "ff18::8000:0" : "239.192.0.0", &group);
    group.host[13] |= (uint8_t)(hash >> 16) & 0x03;
    group.host[14] = (uint8_t)(hash >> 8);
    group.host[15] = (uint8_t)hash & 0xe0;
    return group;
}

/* udp.group settles the family. */
static bool is_allowed(const rmc_binder_t *binder, const rmc_address_t *address)
{
    int family = rmc_address_family(address);
    rmc_address_t group = rmc_binder_first_group(binder, family);

    return rmc_address_family(&group) == family;
}

static const rmc_interface_t *follow_route(const rmc_binder_t *binder, const rmc_address_t *to,
                                           unsigned zone)
{
    rmc_address_t source;

    /* An interface that has yet to get its address already has a link-local one. */
    if (!is_allowed(binder, to) || !rmc_route_source(to, zone, &source) ||
        (rmc_address_is_link_local(&source) && !rmc_address_is_link_local(to) &&
         binder->hosts.count > 0))
        return NULL;
    for (size_t i = 0; i < binder->interfaces.count; i++) {
        const rmc_interface_t *each = &binder->interfaces.items[i];
        if (rmc_address_same_host(&each->subnet.address, &source) &&
            (zone == 0 || !rmc_address_is_link_local(to) || each->index == zone))
            return each;
    }
    return NULL;
}

static void weigh(const rmc_binder_t *binder, uint32_t index, const rmc_address_t *address,
                  unsigned zone, evidence_t *evidence)
{
    const rmc_interface_t *own = rmc_interfaces_find(&binder->interfaces, address);
    const rmc_interface_t **routed = &evidence->routed[place_of(address)];

    if (rmc_address_is_loopback(address)) {
        if (evidence->loopback == NULL && rmc_host_list_means_loopback(&binder->hosts, index))
            evidence->loopback = follow_route(binder, address, 0);
        return;
    }
    if (!rmc_address_has_host(&evidence->first))
        evidence->first = *address;
    if (evidence->listed == NULL && own != NULL && is_allowed(binder, address))
        evidence->listed = own;
    evidence->has_others |= own == NULL;
    if (own == NULL && *routed == NULL && evidence->routes_tried++ < ROUTES_TRIED_MAX)
        *routed = follow_route(binder, address, zone);
}

static evidence_t gather(const rmc_binder_t *binder)
{
    evidence_t evidence = {0};
    rmc_host_addresses_t addresses;

    for (uint32_t index = 0; index < binder->hosts.count; index++) {
        rmc_host_list_get(&binder->hosts, index, &addresses);
        for (uint32_t i = 0; i < addresses.count; i++)
            weigh(binder, index, &addresses.items[i], addresses.zone, &evidence);
    }
    return evidence;
}

/* Every host must come to the same family, so the kind of address that `hosts` begins with comes
 * first, and then IPv4. Being listed, running and in use already only break ties. 0: unfit. */
static unsigned score_of(const rmc_binder_t *binder, const evidence_t *evidence,
                         const rmc_interface_t *interface, const char *choice)
{
    const rmc_address_t *address = &interface->subnet.address;
    bool is_link_local = rmc_address_is_link_local(address);
    bool is_like_hosts = rmc_address_has_host(&evidence->first) &&
                         place_of(address) == place_of(&evidence->first) &&
                         is_link_local == rmc_address_is_link_local(&evidence->first);
    unsigned kind = is_link_local || rmc_address_is_loopback(address) ? 1 : 2;

    if (!is_allowed(binder, address) ||
        (choice != NULL && !rmc_interface_is_chosen(interface, choice)) ||
        (is_link_local && !is_like_hosts && binder->hosts.count > 0 &&
         (choice == NULL || strcmp(choice, interface->name) == 0)))
        return 0;
    return 64U * is_like_hosts + 16U * kind + 8U * (place_of(address) == V4) +
           2U * interface->running + 4U * (interface == evidence->listed);
}

/* `choice` is NULL for any interface. */
static const rmc_interface_t *find_best(const rmc_binder_t *binder, const evidence_t *evidence,
                                        const char *choice, const rmc_interface_t *present)
{
    const rmc_interface_t *best = NULL;
    unsigned best_score = 1;

    for (size_t i = 0; i < binder->interfaces.count; i++) {
        const rmc_interface_t *each = &binder->interfaces.items[i];
        unsigned score = score_of(binder, evidence, each, choice) +
                         (present != NULL &&
                          rmc_address_same_host(&each->subnet.address, &present->subnet.address));
        if (score > best_score) {
            best = each;
            best_score = score;
        }
    }
    return best;
}

/* For a node with no route to another listed host. */
static const rmc_interface_t *fall_back(const rmc_binder_t *binder, const evidence_t *evidence,
                                        const rmc_interface_t *present)
{
    rmc_address_t group = rmc_binder_first_group(binder, AF_INET);

    if (evidence->listed != NULL || evidence->has_others ||
        rmc_host_list_await_names(&binder->hosts))
        return evidence->listed;
    if (evidence->loopback != NULL)
        return evidence->loopback;
    const rmc_interface_t *routed = follow_route(binder, &group, 0);
    return routed != NULL || binder->hosts.count == 0 ? routed
                                                      : find_best(binder, evidence, NULL, present);
}

void rmc_binder_choose(const rmc_binder_t *binder, const rmc_interface_t **choices)
{
    const rmc_texts_t *named = &binder->settings->interfaces;
    evidence_t evidence = gather(binder);

    for (size_t i = 0; i < named->count; i++) {
        choices[i] = find_best(binder, &evidence, named->items[i], choices[i]);
        for (size_t earlier = 0; earlier < i; earlier++)
            choices[i] = choices[i] != choices[earlier] ? choices[i] : NULL;
    }
    if (named->count > 0)
        return;
    if (evidence.routed[V4] == NULL && evidence.routed[V6] == NULL) {
        const rmc_interface_t *only =
            fall_back(binder, &evidence, choices[choices[V4] != NULL ? V4 : V6]);
        if (only != NULL)
            evidence.routed[place_of(&only->subnet.address)] = only;
    }
    choices[V4] = evidence.routed[V4];
    choices[V6] = evidence.routed[V6];
}

bool rmc_binder_explain(const rmc_binder_t *binder, unsigned network, rmc_error_t *why)
{
    const rmc_texts_t *named = &binder->settings->interfaces;

    if (named->count > 0)
        rmc_interfaces_explain(&binder->interfaces, named->items[network], why);
    else if (binder->hosts.count > 0)
        rmc_fail(why, 0, "no route to any of the hosts; check the network, or set udp.interface");
    else
        rmc_fail(
            why, 0,
            "no route to the multicast group; check the network, or set hosts or udp.interface");
    return named->count > 0 || (network == V4 && !rmc_host_list_await_names(&binder->hosts));
}
