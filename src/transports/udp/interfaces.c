#include "transports/udp/interfaces.h"

#include "transports/os.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>

/* An IPv4 address is listed under its label, such as "eth0:1" or "eth0vip", which begins with the
 * name of its interface (ip-address(8)). */
static void name_after_label(rmc_interface_t *interface, const char *label)
{
    char *name = interface->name;

    snprintf(interface->label, IF_NAMESIZE, "%s", label);
    snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(label, ":"), label);
    for (size_t length = strlen(name);
         (interface->index = if_nametoindex(name)) == 0 && errno == ENODEV && length > 1;)
        name[--length] = '\0';
}

static bool describe(const struct ifaddrs *entry, rmc_interface_t *interface)
{
    int family = entry->ifa_addr != NULL ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || entry->ifa_netmask == NULL)
        return false;

    *interface = (rmc_interface_t){
        .subnet = {rmc_address_from_socket(entry->ifa_addr), family == AF_INET ? 96 : 0},
        .running = (entry->ifa_flags & IFF_RUNNING) != 0,
    };
    name_after_label(interface, entry->ifa_name);
    rmc_address_t mask = rmc_address_from_socket(entry->ifa_netmask);
    for (size_t i = interface->subnet.bits / 8; i < sizeof mask.host; i++)
        interface->subnet.bits += (unsigned)__builtin_popcount(mask.host[i]);
    return true;
}

int rmc_interfaces_list(rmc_interfaces_t *all, rmc_error_t *error)
{
    struct ifaddrs *entries;
    size_t most = 1;

    if (getifaddrs(&entries) != 0)
        return rmc_fail_errno(error, "cannot list the network interfaces");
    for (const struct ifaddrs *entry = entries; entry != NULL; entry = entry->ifa_next)
        most++;

    rmc_interfaces_t found = {.items = calloc(most, sizeof *found.items)};
    for (const struct ifaddrs *entry = entries; entry != NULL && found.items != NULL;
         entry = entry->ifa_next)
        found.count += describe(entry, &found.items[found.count]);
    freeifaddrs(entries);
    if (found.items == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");
    free(all->items);
    *all = found;
    return 0;
}

const rmc_interface_t *rmc_interfaces_find(const rmc_interfaces_t *all,
                                           const rmc_address_t *address)
{
    for (size_t i = 0; i < all->count; i++) {
        if (rmc_address_same_host(&all->items[i].subnet.address, address))
            return &all->items[i];
    }
    return NULL;
}

unsigned rmc_zone_index(const char *zone)
{
    return zone[strspn(zone, "0123456789")] == '\0' ? (unsigned)strtoul(zone, NULL, 10)
                                                    : if_nametoindex(zone);
}

bool rmc_interface_is_chosen(const rmc_interface_t *interface, const char *choice)
{
    rmc_subnet_t subnet;
    const char *zone = rmc_address_parse_zoned(choice, &subnet.address);

    if (zone != NULL)
        return rmc_address_same_host(&subnet.address, &interface->subnet.address) &&
               rmc_zone_index(zone) == interface->index;
    if (rmc_subnet_parse(choice, &subnet))
        return rmc_subnet_contains(&subnet, &interface->subnet.address);
    return strcmp(choice, interface->name) == 0 || strcmp(choice, interface->label) == 0;
}

static bool is_name(const char *choice)
{
    rmc_subnet_t subnet;
    return !rmc_subnet_parse(choice, &subnet) &&
           rmc_address_parse_zoned(choice, &subnet.address) == NULL;
}

bool rmc_interface_is_unknown(const char *choice)
{
    return is_name(choice) && if_nametoindex(choice) == 0;
}

int rmc_interfaces_explain(const rmc_interfaces_t *all, const char *choice, rmc_error_t *error)
{
    char list[320] = "";

    for (const rmc_interface_t *each = all->items; each < all->items + all->count; each++) {
        size_t used = strlen(list);
        if (!rmc_address_is_link_local(&each->subnet.address))
            snprintf(list + used, sizeof list - used, "%s%s (%s)", used > 0 ? ", " : "", each->name,
                     rmc_address_print(&each->subnet.address, (char[INET6_ADDRSTRLEN]){0}));
    }
    return rmc_fail(error, RMC_ECONFIG, "udp.interface: \"%s\" %s; this host has: %s", choice,
                    !is_name(choice)                   ? "holds no address of this host"
                    : rmc_interface_is_unknown(choice) ? "is no interface"
                                                       : "has no address that it can use",
                    list[0] != '\0' ? list : "none");
}

int rmc_interfaces_watch(void)
{
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
                                              RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE |
                                              RTMGRP_IPV6_ROUTE};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd >= 0 && bind(fd, (struct sockaddr *)&groups, sizeof groups) != 0)
        rmc_close(&fd);
    return fd;
}

/* Connecting a UDP socket only asks for a route. */
bool rmc_route_source(const rmc_address_t *to, unsigned zone, rmc_address_t *from)
{
    rmc_sockaddr_t address = rmc_address_to_socket(to, 9, zone);
    socklen_t size = rmc_sockaddr_size(&address);
    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool found = fd >= 0 && connect(fd, &address.any, size) == 0 &&
                 getsockname(fd, &address.any, &size) == 0;

    rmc_close(&fd);
    if (found)
        *from = rmc_address_from_socket(&address.any);
    return found;
}
