#include "transports/udp/address.h"

#include <arpa/inet.h>
#include <stdlib.h>

static const uint8_t mapped_prefix[12] = {[10] = 0xff, [11] = 0xff};

int rmc_address_family(const rmc_address_t *address)
{
    return memcmp(address->host, mapped_prefix, sizeof mapped_prefix) == 0 ? AF_INET : AF_INET6;
}

rmc_sockaddr_t rmc_address_to_socket(const rmc_address_t *address, uint16_t port,
                                     unsigned interface)
{
    rmc_sockaddr_t socket;

    if (rmc_address_family(address) == AF_INET) {
        socket.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&socket.v4.sin_addr, address->host + sizeof mapped_prefix,
               sizeof socket.v4.sin_addr);
    } else {
        socket.v6 = (struct sockaddr_in6){
            .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = interface};
        memcpy(&socket.v6.sin6_addr, address->host, sizeof socket.v6.sin6_addr);
    }
    return socket;
}

rmc_address_t rmc_address_from_socket(const struct sockaddr *address)
{
    const rmc_sockaddr_t *socket = (const void *)address;
    rmc_address_t result = {0};

    if (address->sa_family == AF_INET) {
        memcpy(mempcpy(result.host, mapped_prefix, sizeof mapped_prefix), &socket->v4.sin_addr,
               sizeof socket->v4.sin_addr);
        result.port = ntohs(socket->v4.sin_port);
    } else {
        memcpy(result.host, &socket->v6.sin6_addr, sizeof result.host);
        result.port = ntohs(socket->v6.sin6_port);
    }
    return result;
}

bool rmc_address_parse(const char *text, rmc_address_t *address)
{
    *address = (rmc_address_t){0};
    return inet_pton(AF_INET6, text, address->host) == 1 ||
           inet_pton(AF_INET, text, mempcpy(address->host, mapped_prefix, sizeof mapped_prefix)) ==
               1;
}

static bool parse_start(const char *text, size_t length, rmc_address_t *address)
{
    char start[INET6_ADDRSTRLEN] = "";
    return length < sizeof start && rmc_address_parse(memcpy(start, text, length), address);
}

const char *rmc_address_parse_zoned(const char *text, rmc_address_t *address)
{
    size_t length = strcspn(text, "%");

    return text[length] == '%' && text[length + 1] != '\0' && parse_start(text, length, address) &&
                   rmc_address_family(address) == AF_INET6
               ? text + length + 1
               : NULL;
}

bool rmc_subnet_parse(const char *text, rmc_subnet_t *subnet)
{
    size_t length = strcspn(text, "/");

    if (!parse_start(text, length, &subnet->address))
        return false;
    subnet->bits = 128;
    if (text[length] == '\0')
        return true;

    const char *suffix = text + length + 1;
    size_t digits = strspn(suffix, "0123456789");
    if (digits == 0 || digits > 3 || suffix[digits] != '\0')
        return false;
    subnet->bits = (unsigned)strtoul(suffix, NULL, 10) + (strchr(text, ':') == NULL ? 96U : 0U);
    return subnet->bits <= 128;
}

bool rmc_subnet_contains(const rmc_subnet_t *subnet, const rmc_address_t *address)
{
    const uint8_t *own = subnet->address.host;
    unsigned whole = subnet->bits / 8;
    unsigned rest = subnet->bits % 8;

    return rmc_address_family(address) == rmc_address_family(&subnet->address) &&
           memcmp(own, address->host, whole) == 0 &&
           (rest == 0 || (own[whole] ^ address->host[whole]) >> (8 - rest) == 0);
}

bool rmc_address_is_loopback(const rmc_address_t *address)
{
    return rmc_address_family(address) == AF_INET
               ? address->host[12] == IN_LOOPBACKNET
               : memcmp(address->host, &in6addr_loopback, sizeof address->host) == 0;
}

bool rmc_address_is_link_local(const rmc_address_t *address)
{
    return rmc_address_family(address) == AF_INET
               ? address->host[12] == 169 && address->host[13] == 254
               : address->host[0] == 0xfe && (address->host[1] & 0xc0) == 0x80;
}

const char *rmc_address_print(const rmc_address_t *address, char text[INET6_ADDRSTRLEN])
{
    int family = rmc_address_family(address);
    return inet_ntop(family, address->host + (family == AF_INET ? sizeof mapped_prefix : 0), text,
                     INET6_ADDRSTRLEN);
}
