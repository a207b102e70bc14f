#include "transports/udp/binding.h"

#include "transports/os.h"
#include "transports/udp/interfaces.h"

#include <netdb.h>
#include <stdlib.h>

/* A name may stand for an address on each of its host's networks. */
static rmc_address_t pick_address(const struct addrinfo *found, const rmc_subnet_t *subnet)
{
    for (const struct addrinfo *each = found; each != NULL && subnet != NULL;
         each = each->ai_next) {
        rmc_address_t address = rmc_address_from_socket(each->ai_addr);
        if (rmc_subnet_contains(subnet, &address))
            return address;
    }
    return rmc_address_from_socket(found->ai_addr);
}

/* The first host settles the family, unless a setting has. `subnet` may be NULL. */
static int resolve_hosts(rmc_binding_t *binding, const rmc_binding_opts_t *opts,
                         const rmc_subnet_t *subnet, rmc_error_t *error)
{
    binding->hosts = calloc(opts->host_count + 1, sizeof *binding->hosts);
    if (binding->hosts == NULL) {
        rmc_fail(error, RMC_ENOMEM, "out of memory");
        return RMC_ENOMEM;
    }

    for (size_t i = 0; i < opts->host_count; i++) {
        struct addrinfo hints = {.ai_family = binding->family, .ai_socktype = SOCK_DGRAM};
        struct addrinfo *found;
        int rc = getaddrinfo(opts->hosts[i], NULL, &hints, &found);
        if (rc != 0)
            return rmc_fail(error, RMC_ECONFIG, "hosts: no %saddress for \"%s\": %s",
                            binding->family == AF_INET    ? "IPv4 "
                            : binding->family == AF_INET6 ? "IPv6 "
                                                          : "",
                            opts->hosts[i], gai_strerror(rc));
        binding->family = found->ai_family;
        binding->hosts[binding->host_count++] = pick_address(found, subnet);
        freeaddrinfo(found);
    }
    return 0;
}

/* Each job gets its own run of groups in the ranges set aside for an organisation's use. */
static void derive_group(rmc_binding_t *binding, const char *job)
{
    uint64_t hash = rmc_hash_text(job);
    uint8_t *host = binding->first_group.host;

    hash = rmc_random(&hash);
    rmc_address_parse(binding->family == AF_INET6 ? "ff18::8000:0" : "239.192.0.0",
                      &binding->first_group);
    host[13] |= (uint8_t)(hash >> 16) & 0x03;
    host[14] = (uint8_t)(hash >> 8);
    host[15] = (uint8_t)hash & 0xe0;
}

rmc_address_t rmc_binding_group(const rmc_binding_t *binding, unsigned group)
{
    rmc_address_t address = binding->first_group;
    uint32_t low;

    memcpy(&low, address.host + 12, sizeof low);
    low = htonl(ntohl(low) + group);
    memcpy(address.host + 12, &low, sizeof low);
    return address;
}

/* The route to another host decides. This host's own name may stand for its loopback address. */
static bool follow_routes(const rmc_binding_t *binding, rmc_address_t *from)
{
    bool found = false;

    for (size_t i = 0; i < binding->host_count; i++) {
        rmc_address_t source;
        if (!rmc_route_source(&binding->hosts[i], &source))
            continue;
        bool remote = !rmc_address_is_loopback(&binding->hosts[i]) &&
                      !rmc_address_same_host(&source, &binding->hosts[i]);
        if (remote || !found)
            *from = source;
        found = true;
        if (remote)
            break;
    }
    return found || (binding->host_count == 0 && rmc_route_source(&binding->first_group, from));
}

/* Scores an address: best is one that is listed in `hosts`, then IPv4, and last link-local. */
static int score_of(const rmc_binding_t *binding, const rmc_interface_t *interface)
{
    const rmc_address_t *address = &interface->subnet.address;
    int score = rmc_address_is_link_local(address)       ? 1
                : rmc_address_family(address) == AF_INET ? 3
                                                         : 2;

    for (size_t i = 0; i < binding->host_count; i++) {
        if (rmc_address_same_host(address, &binding->hosts[i]))
            score = 4;
    }
    return 2 * score + interface->running;
}

static int pick_interface(rmc_binding_t *binding, const char *choice, rmc_error_t *error)
{
    rmc_interfaces_t found;
    int rc = rmc_interfaces_find(choice, binding->family, &found, error);
    if (rc != 0)
        return rc;

    const rmc_interface_t *best = found.items;
    for (size_t i = 1; i < found.count; i++) {
        if (score_of(binding, &found.items[i]) > score_of(binding, best))
            best = &found.items[i];
    }
    binding->address = best->subnet.address;
    memcpy(binding->interface, best->name, sizeof binding->interface);
    free(found.items);
    return 0;
}

/* Debian gives a host's own name the address 127.0.1.1. If that address were taken for another
 * host, every node would wait for it at start-up and keep probing it afterwards. */
static void recognise_own_name(rmc_binding_t *binding)
{
    for (size_t i = 0; i < binding->host_count; i++) {
        if (rmc_address_is_loopback(&binding->hosts[i]) &&
            !rmc_address_is_loopback(&binding->address))
            binding->hosts[i] = binding->address;
    }
}

int rmc_binding_init(rmc_binding_t *binding, const rmc_binding_opts_t *opts, rmc_error_t *error)
{
    const rmc_udp_settings_t *settings = opts->settings;
    rmc_address_t from = {0};
    rmc_subnet_t subnet;
    bool by_subnet = settings->interface != NULL && rmc_subnet_parse(settings->interface, &subnet);

    *binding =
        (rmc_binding_t){.family = by_subnet ? rmc_address_family(&subnet.address) : AF_UNSPEC};
    if (settings->group != NULL && rmc_address_parse(settings->group, &binding->first_group))
        binding->family = rmc_address_family(&binding->first_group);
    int rc = resolve_hosts(binding, opts, by_subnet ? &subnet : NULL, error);
    if (rc != 0)
        return rc;

    if (settings->group == NULL)
        derive_group(binding, opts->job);
    if (settings->interface == NULL && !follow_routes(binding, &from))
        return rmc_fail(error, RMC_ECONFIG, "no route to %s; check the network, or set %s",
                        binding->host_count > 0 ? "any of the hosts" : "the multicast group",
                        binding->host_count > 0 ? "udp.interface" : "hosts or udp.interface");
    char source[INET6_ADDRSTRLEN];
    const char *choice =
        settings->interface != NULL ? settings->interface : rmc_address_print(&from, source);
    rc = pick_interface(binding, choice, error);
    if (rc != 0)
        return rc;

    binding->family = rmc_address_family(&binding->address);
    binding->index = if_nametoindex(binding->interface);
    recognise_own_name(binding);
    if (settings->group == NULL)
        derive_group(binding, opts->job);
    return 0;
}

void rmc_binding_fini(rmc_binding_t *binding)
{
    free(binding->hosts);
    binding->hosts = NULL;
}
