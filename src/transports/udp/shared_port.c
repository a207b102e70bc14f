/* Reaching all of a host's nodes. The kernel hands a unicast for the shared port to just one of the
 * sockets there, which may be another job's. A broadcast on the loopback reaches them all. So a
 * node passes other jobs' hellos on in that way, and looks for its own job's nodes in that way too.
 */
#include "core/membership/seeds.h"
#include "transports/udp/timing.h"
#include "transports/udp/udp.h"

#include <stdio.h>

/* Each costs every node of the host a wake-up. A hello that is not passed on is repeated. */
#define PASSED_PER_SECOND 2048U

/* Precedes a hello in such a broadcast. No packet begins with its `mark`. */
typedef struct envelope {
    uint8_t mark;
    uint8_t source[16];
} envelope_t;

#define MARK 0xb8

static const rmc_address_t everyone = {.host = {[10] = 0xff, 0xff, 127, 0xff, 0xff, 0xff}};

static void broadcast(rmc_udp_t *udp, const rmc_address_t *source, const uint8_t *hello,
                      size_t size)
{
    rmc_sockaddr_t to = rmc_address_to_socket(&everyone, udp->shared_port, 0);
    envelope_t envelope = {.mark = MARK};
    struct iovec parts[] = {{&envelope, sizeof envelope}, {(void *)(uintptr_t)hello, size}};

    memcpy(envelope.source, source->host, sizeof envelope.source);
    sendmsg(udp->sockets[RMC_SOCKET_SHARED].watch.fd,
            &(struct msghdr){.msg_name = &to,
                             .msg_namelen = rmc_sockaddr_size(&to),
                             .msg_iov = parts,
                             .msg_iovlen = RMC_COUNT(parts)},
            0);
}

/* Of the IPv4 sockets on the shared port, this node's included. UINT32_MAX if it cannot tell. */
static uint32_t count_sockets(const rmc_udp_t *udp)
{
    FILE *table = fopen("/proc/thread-self/net/udp", "re");
    char line[256], local[32];
    uint32_t count = 0;

    if (table == NULL)
        return UINT32_MAX;
    snprintf(local, sizeof local, ": 00000000:%04X ", udp->shared_port);
    while (fgets(line, sizeof line, table) != NULL)
        count += strstr(line, local) != NULL;
    fclose(table);
    return count;
}

/* Of two nodes, the later to get its address finds the earlier. It waits for an answer only if the
 * port has more users than shared memory explains. */
void rmc_udp_search_own_host(rmc_udp_t *udp)
{
    rmc_adapter_t *adapter = udp->transport.adapter;
    rmc_address_t to = everyone;
    uint32_t others = count_sockets(udp) - 1;

    to.port = udp->shared_port;
    for (size_t i = 0; i < RMC_NETWORKS_MAX; i++)
        others -= udp->networks[i].groups == &udp->networks[i].sockets[RMC_SOCKET_GROUPS] &&
                  rmc_udp_family(&udp->networks[i]) == AF_INET && others > 0;
    if (others > 0 && (others <= udp->neighbours ||
                       rmc_seeds_add(adapter, RMC_SEED_NODE, &to, RMC_UDP_LOCAL_TIMEOUT_NS) != 0))
        rmc_adapter_search(adapter, &to, 0);
}

bool rmc_udp_send_to_own_host(rmc_udp_t *udp, const rmc_packet_batch_t *batch)
{
    if (!rmc_address_same_host(batch->to, &everyone))
        return false;
    broadcast(udp, &udp->transport.address, batch->bytes, batch->size);
    return true;
}

static bool is_search_for_other_job(const rmc_udp_t *udp, const uint8_t *bytes, size_t size)
{
    rmc_codec_t codec = rmc_codec_reader(bytes, size);
    rmc_prefix_t prefix = {0};

    rmc_codec_prefix(&codec, &prefix);
    return !codec.failed && (prefix.type & ~RMC_PACKET_SEALED) == RMC_PACKET_HELLO &&
           !(prefix.flags & RMC_HELLO_MULTICAST) && prefix.job_tag != udp->job_tag &&
           size <= RMC_CONTROL_MAX;
}

static void pass_on(rmc_udp_t *udp, const rmc_packet_meta_t *meta, const uint8_t *bytes,
                    size_t size)
{
    if (meta->arrived_ns > udp->passing_since_ns + RMC_SECOND) {
        udp->passing_since_ns = meta->arrived_ns;
        udp->passed = 0;
    }
    if (udp->passed++ < PASSED_PER_SECOND)
        broadcast(udp, &meta->from, bytes, size);
}

bool rmc_udp_take_shared(const rmc_udp_socket_t *socket, rmc_packet_meta_t *meta,
                         const uint8_t *bytes, size_t size)
{
    rmc_udp_t *udp = socket->udp;

    if (RMC_UNLIKELY(is_search_for_other_job(udp, bytes, size))) {
        pass_on(udp, meta, bytes, size);
        return true;
    }
    if (RMC_LIKELY(size <= sizeof(envelope_t) || *bytes != MARK) ||
        !rmc_address_is_loopback(&meta->from))
        return false;
    /* A network's socket for multicast gets a copy too. */
    if (socket->network == NULL) {
        memcpy(meta->from.host, bytes + offsetof(envelope_t, source), sizeof meta->from.host);
        rmc_adapter_on_packet(udp->transport.adapter, meta, bytes + sizeof(envelope_t),
                              size - sizeof(envelope_t));
    }
    return true;
}
