/* A socket in the poller costs a wake-up for each packet, and a second system call for each read.
 * So a socket that keeps a polling program busy is taken out of the poller, and read directly. */
#include "transports/udp/timing.h"
#include "transports/udp/udp.h"

/* A socket is busy after this many reads, each within RMC_UDP_QUIET_NS of the one before. */
#define BUSY_READS 16U

void rmc_udp_record_read(rmc_udp_socket_t *socket, uint64_t now_ns)
{
    socket->busy_reads = now_ns - socket->read_ns < RMC_UDP_QUIET_NS ? socket->busy_reads + 1 : 1;
    socket->read_ns = now_ns;
}

bool rmc_udp_watch(rmc_udp_socket_t *socket)
{
    socket->busy_reads = 0;
    if (socket->unwatched && rmc_poller_add(socket->udp->poller, &socket->watch) == 0) {
        socket->unwatched = false;
        socket->udp->unwatched--;
    }
    return !socket->unwatched;
}

bool rmc_udp_watch_all(rmc_udp_t *udp)
{
    for (size_t i = 0; i < udp->socket_count; i++)
        rmc_udp_watch(&udp->sockets[i]);
    return udp->unwatched == 0;
}

void rmc_udp_want_writable(rmc_udp_socket_t *socket, bool wanted)
{
    socket->full = wanted;
    rmc_udp_watch(socket);
    rmc_poller_want_writable(socket->udp->poller, &socket->watch, wanted);
}

bool rmc_udp_poll(rmc_udp_t *udp, uint64_t now_ns)
{
    bool found = false;

    for (size_t i = 0; i < udp->socket_count; i++) {
        rmc_udp_socket_t *socket = &udp->sockets[i];
        if (!socket->unwatched && socket->busy_reads >= BUSY_READS && !socket->full) {
            rmc_poller_remove(udp->poller, &socket->watch);
            socket->unwatched = true;
            udp->unwatched++;
        }
        if (socket->unwatched && rmc_udp_read(socket))
            found = true;
        else if (socket->unwatched && now_ns > socket->read_ns + RMC_UDP_QUIET_NS)
            rmc_udp_watch(socket);
    }
    return found;
}
