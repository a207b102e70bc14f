#include "security/tap.h"

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LAB_SUBNET 0x0a4d0000U

tap_t *tap_create(const rmc_lab_t *lab, int host)
{
    tap_t *tap = calloc(1, sizeof *tap);
    cr_assert_not_null(tap);

    rmc_lab_enter(lab, host);
    struct sockaddr_ll link = {.sll_family = AF_PACKET,
                               .sll_protocol = htons(ETH_P_ALL),
                               .sll_ifindex = (int)if_nametoindex("eth0")};
    tap->fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    rmc_lab_leave(lab);
    /* The default would drop the end of a long message. */
    cr_assert_eq(setsockopt(tap->fd, SOL_SOCKET, SO_RCVBUF, &(int){4 << 20}, sizeof(int)), 0);
    cr_assert_eq(bind(tap->fd, (struct sockaddr *)&link, sizeof link), 0);
    return tap;
}

void tap_destroy(tap_t *tap)
{
    close(tap->fd);
    free(tap);
}

static int host_of(uint32_t address)
{
    return (ntohl(address) & ~0xffU) == LAB_SUBNET ? (int)(ntohl(address) & 0xff) : 0;
}

void tap_read(tap_t *tap)
{
    struct {
        struct iphdr ip;
        struct udphdr udp;
        uint8_t bytes[sizeof tap->datagrams->bytes];
    } frame;
    ssize_t size;

    while (tap->count < sizeof tap->datagrams / sizeof *tap->datagrams &&
           (size = recv(tap->fd, &frame, sizeof frame, 0)) > 0) {
        if (frame.ip.version != 4 || frame.ip.protocol != IPPROTO_UDP)
            continue;
        datagram_t *datagram = &tap->datagrams[tap->count++];
        *datagram = (datagram_t){.from = host_of(frame.ip.saddr),
                                 .to = host_of(frame.ip.daddr),
                                 .port = ntohs(frame.udp.dest),
                                 .size = (size_t)size - sizeof frame.ip - sizeof frame.udp};
        memcpy(datagram->bytes, frame.bytes, datagram->size);
    }
}

int tap_socket(const rmc_lab_t *lab, int host)
{
    rmc_lab_enter(lab, host);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    rmc_lab_leave(lab);
    cr_assert_geq(fd, 0);
    return fd;
}

void tap_send_batch(int fd, const datagram_t *datagrams, size_t count, int to)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(datagrams->port),
                                  .sin_addr.s_addr = htonl(LAB_SUBNET + (uint32_t)to)};
    int segment = count > 1 ? (int)datagrams->size : 0;

    cr_assert_eq(setsockopt(fd, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment), 0);
    for (size_t i = 0; i < count; i++)
        cr_assert_eq(sendto(fd, datagrams[i].bytes, datagrams[i].size, i + 1 < count ? MSG_MORE : 0,
                            (struct sockaddr *)&address, sizeof address),
                     (ssize_t)datagrams[i].size);
}

void tap_send(int fd, const datagram_t *datagram, int to)
{
    tap_send_batch(fd, datagram, 1, to);
}
