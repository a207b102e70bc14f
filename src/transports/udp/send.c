#include "transports/os.h"
#include "transports/udp/udp.h"

#include <errno.h>
#include <netinet/udp.h>

#define PACKETS_MAX 64

typedef struct outgoing {
    int fd;
    rmc_sockaddr_t to;
    const uint8_t *bytes;
    size_t size;
    size_t segment;
} outgoing_t;

static struct msghdr message_for(outgoing_t *outgoing, struct iovec *iov)
{
    return (struct msghdr){.msg_name = &outgoing->to,
                           .msg_namelen = rmc_sockaddr_size(&outgoing->to),
                           .msg_iov = iov,
                           .msg_iovlen = 1};
}

static ssize_t send_segmented(outgoing_t *outgoing)
{
    uint16_t segment = (uint16_t)outgoing->segment;
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof segment)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof segment),
                            .cmsg_level = SOL_UDP,
                            .cmsg_type = UDP_SEGMENT}};
    struct iovec iov = {(void *)(uintptr_t)outgoing->bytes, outgoing->size};
    struct msghdr message = message_for(outgoing, &iov);

    memcpy(control.bytes + CMSG_LEN(0), &segment, sizeof segment);
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
    return sendmsg(outgoing->fd, &message, 0);
}

static ssize_t send_plain(outgoing_t *outgoing)
{
    if (outgoing->size <= outgoing->segment)
        return sendto(outgoing->fd, outgoing->bytes, outgoing->size, 0, &outgoing->to.any,
                      rmc_sockaddr_size(&outgoing->to));

    struct iovec iov[PACKETS_MAX];
    struct mmsghdr messages[PACKETS_MAX];
    unsigned count = 0;
    for (size_t at = 0; at < outgoing->size && count < PACKETS_MAX; at += outgoing->segment) {
        iov[count] = (struct iovec){(void *)(uintptr_t)(outgoing->bytes + at),
                                    rmc_min(outgoing->segment, outgoing->size - at)};
        messages[count] = (struct mmsghdr){.msg_hdr = message_for(outgoing, &iov[count])};
        count++;
    }
    int sent = sendmmsg(outgoing->fd, messages, count, 0);
    return sent < 0 ? -1 : (ssize_t)rmc_min((size_t)sent * outgoing->segment, outgoing->size);
}

static ssize_t send_some(rmc_udp_t *udp, outgoing_t *outgoing)
{
    if (!udp->gso || outgoing->size <= outgoing->segment)
        return send_plain(outgoing);

    ssize_t sent = send_segmented(outgoing);
    if (sent >= 0 || (errno != EIO && errno != EINVAL && errno != EMSGSIZE))
        return sent;
    /* These errors also come from a packet that is too large, or from an earlier such packet. GSO
     * is turned off only if it fails again while the same packets can be sent one by one. */
    if ((sent = send_segmented(outgoing)) < 0 && (sent = send_plain(outgoing)) >= 0)
        udp->gso = false;
    return sent;
}

/* Whether the error is about one destination, which failure detection will deal with. */
static bool is_remote(int error)
{
    return error == ECONNREFUSED || error == EHOSTUNREACH || error == EHOSTDOWN;
}

/* Returns the socket that the batch leaves by, or NULL if it has none and is lost. */
static rmc_udp_socket_t *aim(rmc_udp_t *udp, const rmc_packet_batch_t *batch, rmc_sockaddr_t *to)
{
    rmc_traffic_class_t traffic_class = batch->traffic_class;

    if (batch->to == NULL) {
        rmc_udp_network_t *network = &udp->networks[batch->network];
        if (network->groups == NULL || (udp->bound_count > 1 && !network->interface.running))
            return NULL;
        rmc_address_t group = rmc_udp_group(network, batch->group);
        *to = rmc_address_to_socket(&group, udp->shared_port, network->interface.index);
        return &network->sockets[traffic_class];
    }

    rmc_udp_network_t *network = rmc_udp_network_to(udp, batch->to);
    *to = rmc_address_to_socket(
        batch->to, traffic_class == RMC_CLASS_DATA ? batch->to->data_port : batch->to->port,
        network != NULL ? network->interface.index : 0);
    if (traffic_class != RMC_CLASS_SEED)
        return network != NULL ? &network->sockets[traffic_class] : NULL;
    if (rmc_udp_send_to_own_host(udp, batch))
        return NULL;
    if (!rmc_udp_is_off_network(udp, batch->to))
        return network != NULL ? &network->sockets[RMC_CLASS_SEARCH] : NULL;

    /* Strict reverse-path filtering would drop a packet from an address on another network. */
    rmc_udp_socket_t *seed = rmc_udp_node_socket(udp, RMC_SOCKET_SEED, to->any.sa_family);
    return seed->watch.fd >= 0 || rmc_udp_renew_socket(seed, to->any.sa_family) == 0 ? seed : NULL;
}

size_t rmc_udp_send(rmc_udp_t *udp, const rmc_packet_batch_t *batch)
{
    rmc_adapter_t *adapter = udp->transport.adapter;
    outgoing_t outgoing = {.bytes = batch->bytes, .size = batch->size, .segment = batch->segment};
    rmc_udp_socket_t *socket = aim(udp, batch, &outgoing.to);

    /* A send also fails, once, for each ICMP error that an earlier one drew. */
    for (int failures = 0; socket != NULL && outgoing.size > 0;) {
        outgoing.fd = socket->watch.fd;
        ssize_t sent = send_some(udp, &outgoing);
        if (sent >= 0) {
            outgoing.bytes += sent;
            outgoing.size -= (size_t)sent;
        } else if (errno == EAGAIN) {
            /* Packets for hosts that are off wait seconds for ARP, and are charged to the socket
             * meanwhile. A few hundred fill it, so the rest take a new one. */
            if (batch->traffic_class >= RMC_CLASS_SEARCH && ++failures < 3 &&
                rmc_udp_renew_socket(socket, outgoing.to.any.sa_family) == 0)
                continue;
            if (batch->traffic_class == RMC_CLASS_DATA)
                rmc_udp_want_writable(socket, true);
            return batch->size - outgoing.size;
        } else if (errno == ENOBUFS) {
            break; /* this host's own queue dropped it, as any other on the path might */
        } else if (++failures < 3) {
            rmc_udp_watch(socket); /* only the poller tells of errors in the queue */
        } else {
            if (errno == EMSGSIZE)
                rmc_adapter_on_too_big(adapter);
            else if (!is_remote(errno))
                rmc_adapter_on_failure(adapter, strerrordesc_np(errno));
            break;
        }
    }
    rmc_adapter_set_time(adapter, rmc_clock_ns(CLOCK_MONOTONIC));
    return batch->size;
}
