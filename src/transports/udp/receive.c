#include "transports/os.h"

#include "core/membership/seeds.h"
#include "transports/udp/timing.h"
#include "transports/udp/udp.h"

#include <errno.h>
#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <stdlib.h>

/* A buffer holds the largest GRO batch. The odd size spreads the buffers' first lines over the
 * cache. */
#define BUFFER_SIZE (65536 + 1536)
#define BUFFERS 32U
#define BUFFERS_WHEN_BATCHED 2U

/* After this much is read, the program gets to consume the data while it is still in the cache. */
#define TURN_BYTES (100 * RMC_KIB)
#define TURN_READS 4

typedef union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(struct timespec)) + CMSG_SPACE(sizeof(int))];
} control_t;

typedef struct rmc_udp_buffers {
    struct mmsghdr messages[BUFFERS];
    struct iovec iov[BUFFERS];
    rmc_sockaddr_t from[BUFFERS];
    control_t control[BUFFERS];
    unsigned count;
    bool drained;        /* the socket had no more packets */
    uint64_t now_ns;     /* the time of the read, */
    uint64_t wall_ns;    /* also on the clock that the kernel stamps packets with */
    uint64_t arrived_ns; /* of the last packet delivered */
    _Alignas(64) uint8_t data[BUFFERS][BUFFER_SIZE];
} rmc_udp_buffers_t;

static void prepare(rmc_udp_buffers_t *buffers, unsigned i)
{
    buffers->iov[i] = (struct iovec){buffers->data[i], BUFFER_SIZE};
    buffers->messages[i].msg_hdr = (struct msghdr){
        .msg_name = &buffers->from[i],
        .msg_namelen = sizeof buffers->from[i],
        .msg_iov = &buffers->iov[i],
        .msg_iovlen = 1,
        .msg_control = &buffers->control[i],
        .msg_controllen = sizeof buffers->control[i],
    };
}

rmc_udp_buffers_t *rmc_udp_buffers_create(void)
{
    rmc_udp_buffers_t *buffers = aligned_alloc(_Alignof(rmc_udp_buffers_t), sizeof *buffers);
    for (unsigned i = 0; buffers != NULL && i < BUFFERS; i++)
        prepare(buffers, i);
    return buffers;
}

static void fill(rmc_udp_buffers_t *buffers, rmc_udp_socket_t *socket)
{
    unsigned most = socket->batched ? BUFFERS_WHEN_BATCHED : BUFFERS;
    int count = recvmmsg(socket->watch.fd, buffers->messages, most, 0, NULL);

    buffers->count = count > 0 ? (unsigned)count : 0;
    buffers->drained = buffers->count < most;
    /* Only the poller tells of errors in the queue. */
    if (count < 0 && errno != EAGAIN)
        rmc_udp_watch(socket);
    if (count <= 0)
        return;
    socket->batched = buffers->messages[count - 1].msg_len > 16384;
    buffers->wall_ns = rmc_clock_ns(CLOCK_REALTIME);
    buffers->now_ns = rmc_clock_ns(CLOCK_MONOTONIC);
    rmc_udp_record_read(socket, buffers->now_ns);
    rmc_adapter_set_time(socket->udp->transport.adapter, buffers->now_ns);
}

/* The wall clock only tells how long a packet waited in the socket, so that a busy program is not
 * taken for a congested path. If that clock is stepped, one sample is off. */
static uint64_t arrival_time(const rmc_udp_buffers_t *buffers, const struct timespec *stamp)
{
    uint64_t waited_ns = rmc_excess(buffers->wall_ns, rmc_timespec_ns(stamp));
    return buffers->now_ns - (waited_ns < RMC_UDP_QUEUED_MAX_NS ? waited_ns : 0);
}

static void deliver_one(rmc_udp_buffers_t *buffers, const rmc_udp_socket_t *socket, unsigned i)
{
    rmc_udp_t *udp = socket->udp;
    struct msghdr *message = &buffers->messages[i].msg_hdr;
    size_t size = buffers->messages[i].msg_len;
    size_t segment = size;
    rmc_packet_meta_t meta = {
        .from = rmc_address_from_socket(&buffers->from[i].any),
        .arrived_ns = buffers->now_ns,
        .to_group = socket->is_shared,
    };

    for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c != NULL; c = CMSG_NXTHDR(message, c)) {
        if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_TIMESTAMPNS) {
            struct timespec stamp;
            meta.arrived_ns = arrival_time(buffers, memcpy(&stamp, CMSG_DATA(c), sizeof stamp));
        } else if (c->cmsg_level == SOL_UDP && c->cmsg_type == UDP_GRO) {
            int gro_size;
            memcpy(&gro_size, CMSG_DATA(c), sizeof gro_size);
            segment = (size_t)gro_size;
        }
    }
    if (!socket->is_shared || !rmc_udp_take_shared(socket, &meta, buffers->data[i], segment))
        rmc_adapter_on_batch(udp->transport.adapter, &meta, buffers->data[i], size, segment);
    buffers->arrived_ns = meta.arrived_ns;
}

static size_t deliver(rmc_udp_buffers_t *buffers, const rmc_udp_socket_t *socket)
{
    size_t bytes = 0;

    for (unsigned i = 0; i < buffers->count; i++) {
        bytes += buffers->messages[i].msg_len;
        deliver_one(buffers, socket, i);
        prepare(buffers, i);
    }
    return bytes;
}

/* Probes and repairs come by unicast, and must not overtake the multicast that was sent before
 * them. Otherwise the receiver would report the multicast that is still queued as lost. */
static void catch_up_with_multicast(rmc_udp_socket_t *shared, uint64_t until_ns)
{
    rmc_udp_buffers_t *buffers = shared->udp->buffers[1];

    do {
        fill(buffers, shared);
        deliver(buffers, shared);
    } while (!buffers->drained && buffers->arrived_ns < until_ns);
}

bool rmc_udp_read(rmc_udp_socket_t *socket)
{
    rmc_udp_t *udp = socket->udp;
    const rmc_udp_network_t *network = socket->network;
    rmc_udp_buffers_t *buffers = udp->buffers[0];
    size_t bytes = 0;

    for (int reads = 0; reads < TURN_READS && bytes < TURN_BYTES; reads++) {
        fill(buffers, socket);
        if (network != NULL && socket == &network->sockets[RMC_CLASS_DATA] &&
            network->groups != NULL && udp->groups != 0 && buffers->count > 0)
            catch_up_with_multicast(network->groups, buffers->now_ns);
        bytes += deliver(buffers, socket);
        if (buffers->drained)
            break;
    }
    return bytes > 0;
}

/* Returns false when there are no more. */
static bool read_error(const rmc_udp_socket_t *socket)
{
    rmc_adapter_t *adapter = socket->udp->transport.adapter;
    rmc_sockaddr_t to = {0};
    union {
        struct cmsghdr header;
        char bytes[256];
    } control;
    struct msghdr message = {.msg_name = &to,
                             .msg_namelen = sizeof to,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};

    if (recvmsg(socket->watch.fd, &message, MSG_ERRQUEUE) < 0)
        return false;
    for (struct cmsghdr *c = CMSG_FIRSTHDR(&message); c != NULL; c = CMSG_NXTHDR(&message, c)) {
        struct sock_extended_err error;
        if (c->cmsg_level != IPPROTO_IP && c->cmsg_level != IPPROTO_IPV6)
            continue;
        memcpy(&error, CMSG_DATA(c), sizeof error);
        rmc_address_t address = rmc_address_from_socket(&to.any);
        if (error.ee_errno == ECONNREFUSED)
            rmc_membership_on_refused(adapter, &address);
        else if (error.ee_errno == EMSGSIZE && error.ee_origin != SO_EE_ORIGIN_LOCAL)
            rmc_adapter_on_too_big(adapter);
    }
    return true;
}

void rmc_udp_on_ready(rmc_watch_t *watch, uint32_t events)
{
    rmc_udp_socket_t *socket = RMC_OWNER(watch, rmc_udp_socket_t, watch);

    if (events & EPOLLERR) {
        for (int i = 0; i < 64 && read_error(socket); i++)
            continue;
    }
    if (events & EPOLLOUT) {
        rmc_udp_want_writable(socket, false);
        rmc_adapter_on_writable(socket->udp->transport.adapter);
    }
    /* A read also clears an error that found no room in the queue. */
    if (events & (EPOLLIN | EPOLLERR))
        rmc_udp_read(socket);
}
