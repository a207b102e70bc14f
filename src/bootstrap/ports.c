#include "bootstrap/ports.h"

#include "transports/os.h"
#include "transports/udp/address.h"

#include <errno.h>

/* Below the ports that the kernel hands out, with room for the nodes' own. */
#define PORT_FIRST 10000U
#define PORT_STEP 171U

static uint16_t candidate(unsigned index)
{
    return (uint16_t)(PORT_FIRST + index * PORT_STEP);
}

/* An IPv6 wildcard socket also conflicts with every IPv4 socket on its port. */
static bool is_taken(uint16_t port)
{
    rmc_sockaddr_t any = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd >= 0)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    else
        fd = socket(any.any.sa_family = AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* The other ranks of this host are testing the same ports. */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    bool taken = bind(fd, &any.any, rmc_sockaddr_size(&any)) != 0 && errno == EADDRINUSE;
    rmc_close(&fd);
    return taken;
}

rmc_port_set_t rmc_ports_find_taken(void)
{
    rmc_port_set_t taken = {0};

    for (unsigned i = 0; i < RMC_PORT_CANDIDATES; i++) {
        if (is_taken(candidate(i)))
            taken.bits[i / 8] |= (uint8_t)(1U << i % 8);
    }
    return taken;
}

void rmc_ports_add(rmc_port_set_t *set, const rmc_port_set_t *more)
{
    for (size_t i = 0; i < sizeof set->bits; i++)
        set->bits[i] |= more->bits[i];
}

uint16_t rmc_ports_choose(const rmc_port_set_t *taken, uint64_t random)
{
    for (unsigned tries = 0; tries < RMC_PORT_CANDIDATES; tries++) {
        unsigned i = (unsigned)((random + tries) % RMC_PORT_CANDIDATES);
        if (!(taken->bits[i / 8] & 1U << i % 8))
            return candidate(i);
    }
    return 0;
}
