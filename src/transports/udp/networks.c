/* Keeping the node's sockets on the addresses that binding.c chooses. Addresses may come late,
 * change or go, so the choice is reviewed whenever the kernel or a look-up brings news. */
#include "transports/os.h"
#include "transports/udp/timing.h"
#include "transports/udp/udp.h"

#include <errno.h>
#include <stdio.h>

/* Each node of a host takes the lowest free pair of ports above the shared one. */
#define PORT_PAIRS 256U

typedef const rmc_interface_t *choices_t[RMC_NETWORKS_MAX];

const rmc_udp_network_t *rmc_udp_first_network(const rmc_udp_t *udp)
{
    for (size_t i = 0; i < RMC_NETWORKS_MAX; i++) {
        if (udp->networks[i].is_bound)
            return &udp->networks[i];
    }
    return NULL;
}

/* A network with nowhere better to go stays where it is, since its address may come back. */
static void leave_outdated(rmc_udp_t *udp, const choices_t choices)
{
    bool moves_elsewhere =
        udp->binder.settings->interfaces.count == 0 && (choices[0] != NULL || choices[1] != NULL);

    for (size_t i = 0; i < udp->transport.network_count; i++) {
        rmc_udp_network_t *network = &udp->networks[i];
        const rmc_interface_t *now =
            choices[i] != NULL
                ? choices[i]
                : rmc_interfaces_find(&udp->binder.interfaces, &network->interface.subnet.address);
        bool stays =
            now != NULL && now->index == network->interface.index &&
            rmc_address_same_host(&now->subnet.address, &network->interface.subnet.address);

        if (stays)
            network->interface = *now;
        else
            network->interface.running = false;
        if (choices[i] != NULL ? !stays : moves_elsewhere)
            rmc_udp_close_network(network);
    }
}

/* Returns the network that could not be bound, with errno set, or NULL. An IPv6 address cannot be
 * bound until it has passed duplicate address detection, which the kernel then announces. */
static const rmc_interface_t *open_on(rmc_udp_t *udp, const choices_t choices, uint16_t port)
{
    for (size_t i = 0; i < udp->transport.network_count; i++) {
        if (choices[i] != NULL && !udp->networks[i].is_bound &&
            rmc_udp_open_network(&udp->networks[i], choices[i], port) != 0 &&
            errno != EADDRNOTAVAIL)
            return choices[i];
    }
    udp->transport.address.port = port;
    udp->transport.address.data_port = (uint16_t)(port + 1);
    return NULL;
}

/* A node has the same ports on all of its networks, and keeps them if it can. */
static int open_chosen(rmc_udp_t *udp, const choices_t choices, rmc_error_t *error)
{
    uint32_t first = udp->shared_port + 1U;
    uint32_t last = first + 2 * (PORT_PAIRS - 1);
    bool may_change = udp->bound_count == 0;
    const rmc_interface_t *failed = open_on(udp, choices, udp->transport.address.port);

    for (uint32_t port = first; failed != NULL && errno == EADDRINUSE && may_change && port <= last;
         port += 2) {
        for (size_t i = 0; i < udp->transport.network_count; i++)
            rmc_udp_close_network(&udp->networks[i]);
        failed = open_on(udp, choices, (uint16_t)port);
    }
    if (failed == NULL)
        return 0;
    return rmc_fail_errno(error, "cannot bind a UDP port from %u to %u on %s",
                          may_change ? first : udp->transport.address.port,
                          may_change ? last + 1 : udp->transport.address.data_port, failed->name);
}

static void publish(rmc_udp_t *udp)
{
    rmc_transport_t *transport = &udp->transport;
    const rmc_udp_network_t *first = rmc_udp_first_network(udp);

    transport->device = first != NULL ? first->interface.name : NULL;
    transport->alternates = (rmc_alternates_t){0};
    memset(transport->address.host, 0, sizeof transport->address.host);
    for (const rmc_udp_network_t *each = udp->networks; each < udp->networks + RMC_NETWORKS_MAX;
         each++) {
        if (each->is_bound)
            memcpy(each == first ? transport->address.host
                                 : transport->alternates.hosts[transport->alternates.count++],
                   each->interface.subnet.address.host, sizeof transport->address.host);
    }
    memset(udp->routes, 0, sizeof udp->routes);
    rmc_udp_measure(udp);
}

static int move(rmc_udp_t *udp, rmc_error_t *error)
{
    choices_t choices = {NULL};

    for (size_t i = 0; i < udp->transport.network_count; i++)
        choices[i] = udp->networks[i].is_bound ? &udp->networks[i].interface : NULL;
    rmc_binder_choose(&udp->binder, choices);
    leave_outdated(udp, choices);
    int rc = open_chosen(udp, choices, error);
    publish(udp);
    return rc;
}

/* Telling the program. */

static void tell_use(rmc_udp_t *udp, rmc_udp_network_t *network)
{
    char text[128];

    snprintf(text, sizeof text, "using interface %s, address %s, port %u", network->interface.name,
             rmc_address_print(&network->interface.subnet.address, (char[INET6_ADDRSTRLEN]){0}),
             udp->shared_port);
    if (network->told == RMC_NETWORK_UNUSED)
        rmc_context_inform(rmc_udp_context(udp), "%s", text);
    else
        rmc_context_raise_text(rmc_udp_context(udp), &(rmc_event_t){.kind = RMC_EVENT_NETWORK},
                               "%s", text);
    network->told = RMC_NETWORK_UP;
    network->told_address = network->interface.subnet.address;
}

/* `fault` says why a network that has an address could not be bound, or is NULL. */
static void tell(rmc_udp_t *udp, unsigned index, const rmc_error_t *fault)
{
    static const rmc_event_t warning = {.kind = RMC_EVENT_NETWORK, .status = RMC_ESYSTEM};
    rmc_udp_network_t *network = &udp->networks[index];
    bool is_needed = udp->binder.settings->interfaces.count > 0 || udp->bound_count == 0;
    rmc_error_t why;

    if (!network->is_bound) {
        if (network->told == RMC_NETWORK_WAITING || !is_needed ||
            !rmc_binder_explain(&udp->binder, index, &why))
            return;
        rmc_context_raise_text(rmc_udp_context(udp), &warning, "%s; the node waits for that",
                               fault != NULL ? fault->text : why.text);
        network->told = RMC_NETWORK_WAITING;
    } else if (network->interface.running || udp->bound_count == 1) {
        if (network->told != RMC_NETWORK_UP ||
            !rmc_address_same_host(&network->told_address, &network->interface.subnet.address))
            tell_use(udp, network);
    } else if (network->told != RMC_NETWORK_DOWN) {
        rmc_context_raise_text(rmc_udp_context(udp), &warning,
                               "interface %s is down, or has lost its carrier or its address",
                               network->interface.name);
        network->told = RMC_NETWORK_DOWN;
    }
}

static void tell_all(rmc_udp_t *udp, const rmc_error_t *fault)
{
    for (unsigned i = 0; i < udp->transport.network_count; i++)
        tell(udp, i, fault);
}

void rmc_udp_start_networks(rmc_udp_t *udp)
{
    tell_all(udp, NULL);
    udp->was_bound = udp->bound_count > 0;
    if (udp->was_bound)
        rmc_udp_search_own_host(udp);
}

/* Reviewing. */

/* Differs if anything that the engine goes by does. */
static uint64_t digest(const rmc_udp_t *udp)
{
    uint64_t state = udp->transport.address.port;

    for (const rmc_udp_network_t *each = udp->networks; each < udp->networks + RMC_NETWORKS_MAX;
         each++) {
        state = rmc_random(&state);
        if (each->is_bound)
            state ^= rmc_adapter_key(udp->transport.adapter, &each->interface.subnet.address) +
                     ((uint64_t)each->interface.index << 32 | each->mtu << 1 |
                      (each->interface.running || udp->bound_count == 1));
    }
    return state;
}

void rmc_udp_review_networks(rmc_udp_t *udp)
{
    rmc_context_t *ctx = rmc_udp_context(udp);
    uint64_t before = digest(udp);
    rmc_error_t error;

    udp->reviewed_ns = rmc_now_ns(ctx);
    if (!rmc_udp_is_at_home(udp) || rmc_interfaces_list(&udp->binder.interfaces, &error) != 0) {
        rmc_arm_in(ctx, &udp->review, RMC_UDP_REVIEW_RETRY_NS);
        return;
    }
    int rc = move(udp, &error);
    if (rc != 0)
        rmc_arm_in(ctx, &udp->review, RMC_UDP_REVIEW_RETRY_NS);
    tell_all(udp, rc != 0 ? &error : NULL);

    bool is_first = !udp->was_bound && udp->bound_count > 0;
    udp->was_bound |= is_first;
    if (is_first)
        udp->on_bound(udp->arg);
    if (digest(udp) != before)
        rmc_adapter_on_networks(udp->transport.adapter);
    if (is_first)
        rmc_udp_search_own_host(udp);
}

void rmc_udp_plan_review(rmc_udp_t *udp)
{
    rmc_arm_at(rmc_udp_context(udp), &udp->review, udp->reviewed_ns + RMC_UDP_REVIEW_GAP_NS);
}

static void on_review(rmc_timer_t *timer)
{
    rmc_udp_review_networks(RMC_OWNER(timer, rmc_udp_t, review));
}

/* What has changed is not read from the messages, some of which may have been dropped. */
static void on_changes(rmc_watch_t *watch, uint32_t events)
{
    (void)events;
    for (int i = 0; i < 64 && (recv(watch->fd, NULL, 0, 0) >= 0 || errno == ENOBUFS); i++)
        continue;
    rmc_udp_plan_review(RMC_OWNER(watch, rmc_udp_t, changes));
}

/* A name that no interface has is more likely a mistake than an interface that is yet to be made.
 */
static int check_names(const rmc_binder_t *binder, rmc_error_t *error)
{
    const rmc_texts_t *named = &binder->settings->interfaces;
    size_t unknown = 0;

    while (unknown < named->count && rmc_interface_is_unknown(named->items[unknown]))
        unknown++;
    return unknown > 0 && unknown == named->count
               ? rmc_interfaces_explain(&binder->interfaces, named->items[0], error)
               : 0;
}

int rmc_udp_open_networks(rmc_udp_t *udp, rmc_error_t *error)
{
    udp->review.fire = on_review;
    udp->changes = (rmc_watch_t){rmc_interfaces_watch(), on_changes};
    if (rmc_poller_add(udp->poller, &udp->changes) != 0)
        return rmc_fail_errno(error, "cannot watch the network interfaces");

    int rc = rmc_interfaces_list(&udp->binder.interfaces, error);
    if (rc == 0)
        rc = move(udp, error);
    return rc != 0 || udp->bound_count > 0 ? rc : check_names(&udp->binder, error);
}

void rmc_udp_close_networks(rmc_udp_t *udp)
{
    if (udp->review.armed)
        rmc_disarm(rmc_udp_context(udp), &udp->review);
    rmc_poller_close(udp->poller, &udp->changes);
    for (size_t i = 0; i < RMC_NETWORKS_MAX; i++)
        rmc_udp_close_network(&udp->networks[i]);
}
