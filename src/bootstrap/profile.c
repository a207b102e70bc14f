#include "bootstrap/profile.h"

#include "core/base/map.h"
#include "transports/os.h"
#include "transports/udp/interfaces.h"

#include <stdlib.h>

/* Stands for any multicast group: a node with no hosts follows the route to its group as well. */
#define SOME_GROUP "239.192.0.0"

enum { MERIT_MAX = 4 };

static rmc_subnet_t subnet_of(const rmc_profile_address_t *address)
{
    rmc_subnet_t subnet = {.bits = (unsigned)rmc_min(address->subnet_bits, 128)};
    memcpy(subnet.address.host, address->host, sizeof address->host);
    return subnet;
}

const char *rmc_profile_print(const rmc_profile_address_t *address, char text[INET6_ADDRSTRLEN])
{
    rmc_subnet_t subnet = subnet_of(address);
    return rmc_address_print(&subnet.address, text);
}

int rmc_profile_find_place(rmc_profile_t *profile, rmc_error_t *error)
{
    uint64_t place = rmc_identify_file(RMC_NETWORK_NAMESPACE);

    memcpy(profile->place, &place, sizeof profile->place);
    return place != 0 ? 0 : rmc_fail_errno(error, "bootstrap: cannot identify this host in /proc");
}

/* 0: not to be offered. */
static int merit_of(const rmc_interface_t *interface, const rmc_address_t *routed)
{
    const rmc_address_t *address = &interface->subnet.address;

    if (!interface->running || rmc_address_is_link_local(address))
        return 0;
    if (rmc_address_is_loopback(address))
        return 1;
    if (rmc_address_same_host(address, routed))
        return MERIT_MAX;
    return rmc_address_family(address) == AF_INET ? 3 : 2;
}

/* Returns how many addresses it has put in the profile. `choice` is NULL for any interface. */
static size_t offer(rmc_profile_t *profile, const rmc_interfaces_t *all, const char *choice)
{
    rmc_address_t group;
    rmc_address_t routed = {0};
    size_t count = 0;

    rmc_address_parse(SOME_GROUP, &group);
    rmc_route_source(&group, 0, &routed);
    for (int merit = MERIT_MAX; merit > 0; merit--) {
        for (size_t i = 0; i < all->count && count < RMC_PROFILE_ADDRESSES; i++) {
            const rmc_subnet_t *subnet = &all->items[i].subnet;
            if (merit_of(&all->items[i], &routed) != merit ||
                (choice != NULL && !rmc_interface_is_chosen(&all->items[i], choice)))
                continue;
            memcpy(profile->addresses[count].host, subnet->address.host,
                   sizeof subnet->address.host);
            profile->addresses[count++].subnet_bits = (uint8_t)subnet->bits;
        }
    }
    return count;
}

int rmc_profile_find_addresses(rmc_profile_t *profile, const rmc_texts_t *choices,
                               rmc_error_t *error)
{
    rmc_interfaces_t all = {0};

    int rc = rmc_interfaces_list(&all, error);
    size_t count = choices->count == 0 ? offer(profile, &all, NULL) : 0;
    for (size_t i = 0; i < choices->count && count == 0; i++)
        count = offer(profile, &all, choices->items[i]);
    if (rc == 0 && count == 0 && choices->count > 0)
        rc = rmc_interfaces_explain(&all, choices->items[0], error);
    free(all.items);
    return rc;
}

int rmc_profiles_merge(rmc_profile_t *profiles, size_t *count)
{
    rmc_map_t seen = {0};
    size_t kept = 0;
    int rc = 0;

    for (size_t i = 0; i < *count && rc == 0; i++) {
        uint64_t place;
        memcpy(&place, profiles[i].place, sizeof place);
        if (rmc_map_get(&seen, place) == NULL && (rc = rmc_map_put(&seen, place, profiles)) == 0)
            profiles[kept++] = profiles[i];
    }
    rmc_map_fini(&seen, NULL);
    *count = kept;
    return rc;
}

typedef struct choice {
    const rmc_profile_t *profiles;
    size_t count;
    rmc_map_t owners; /* by address: the one profile that has it, or else this choice */
} choice_t;

static uint64_t key_of(const rmc_profile_address_t *address)
{
    return rmc_hash_text(rmc_profile_print(address, (char[INET6_ADDRSTRLEN]){0}));
}

static int find_owners(choice_t *choice)
{
    int rc = 0;

    for (const rmc_profile_t *profile = choice->profiles;
         profile < choice->profiles + choice->count; profile++) {
        for (size_t i = 0; i < RMC_PROFILE_ADDRESSES && rc == 0; i++) {
            uint64_t key = key_of(&profile->addresses[i]);
            const void *owner = rmc_map_get(&choice->owners, key);
            owner = owner == NULL || owner == profile ? (const void *)profile : choice;
            rc = rmc_map_put(&choice->owners, key, (void *)(uintptr_t)owner);
        }
    }
    return rc;
}

static const rmc_profile_address_t *
first_within(const choice_t *choice, const rmc_profile_t *profile, const rmc_subnet_t *subnet)
{
    for (size_t i = 0; i < RMC_PROFILE_ADDRESSES && profile->addresses[i].subnet_bits != 0; i++) {
        rmc_address_t address = subnet_of(&profile->addresses[i]).address;
        if (rmc_subnet_contains(subnet, &address) &&
            (choice->count == 1 || !rmc_address_is_loopback(&address)) &&
            rmc_map_get(&choice->owners, key_of(&profile->addresses[i])) == profile)
            return &profile->addresses[i];
    }
    return NULL;
}

static bool try_subnet(const choice_t *choice, const rmc_subnet_t *subnet,
                       rmc_profile_address_t *hosts)
{
    for (size_t i = 0; i < choice->count; i++) {
        const rmc_profile_address_t *address = first_within(choice, &choice->profiles[i], subnet);
        if (address == NULL)
            return false;
        hosts[i] = *address;
    }
    return true;
}

/* Each subnet of the first host, and then the whole of each family that it has. */
static bool try_subnets(const choice_t *choice, rmc_profile_address_t *hosts)
{
    const rmc_profile_address_t *offered = choice->profiles[0].addresses;

    for (int routed = 0; routed <= 1; routed++) {
        for (size_t i = 0; i < RMC_PROFILE_ADDRESSES && offered[i].subnet_bits != 0; i++) {
            rmc_subnet_t subnet = subnet_of(&offered[i]);
            subnet.bits = routed ? 0 : subnet.bits;
            if (try_subnet(choice, &subnet, hosts))
                return true;
        }
    }
    return false;
}

int rmc_profiles_choose(const rmc_profile_t *profiles, size_t count, rmc_profile_address_t *hosts)
{
    choice_t choice = {.profiles = profiles, .count = count};

    int rc = find_owners(&choice);
    if (rc == 0 && !try_subnets(&choice, hosts))
        rc = RMC_ENOENT;
    rmc_map_fini(&choice.owners, NULL);
    return rc;
}
