#include "transports/shm/connection.h"

#include "core/membership/seeds.h"

#include "transports/os.h"
#include "transports/shm/handshake.h"
#include "transports/shm/listener.h"
#include "transports/shm/segments.h"
#include "transports/shm/timing.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

/* After this many packets, the other descriptors get their turn. */
#define PACKETS_PER_TURN 64

/* A delay of 0 cancels the sweep. */
static void schedule_sweep(rmc_shm_t *shm, uint64_t delay_ns)
{
    timerfd_settime(shm->timer.fd, 0, &(struct itimerspec){.it_value = rmc_ns_timespec(delay_ns)},
                    NULL);
    shm->sweep_scheduled = delay_ns != 0;
}

static void disconnect(rmc_connection_t *connection)
{
    rmc_poller_t *poller = connection->shm->poller;

    if (connection->send_fd != connection->socket.fd)
        rmc_close(&connection->send_fd);
    connection->send_fd = -1;
    /* Unlike close, shutdown reaches the peer even if a forked child has a copy of the socket. */
    if (connection->socket.fd >= 0)
        shutdown(connection->socket.fd, SHUT_RDWR);
    rmc_poller_close(poller, &connection->socket);
    rmc_poller_close(poller, &connection->process);
    connection->setup = RMC_SETUP_DISCONNECTED;
}

static void unmap(void *bytes, size_t size)
{
    if (bytes != NULL)
        munmap(bytes, size);
}

void rmc_connection_destroy(rmc_connection_t *connection)
{
    disconnect(connection);
    rmc_close(&connection->control_block_fd);
    rmc_close(&connection->peer_arena_fd);
    rmc_segments_fini(&connection->peer_segments);
    rmc_slabs_fini(&connection->peer_slabs);
    unmap(connection->control_block, sizeof(rmc_control_block_t));
    unmap(connection->peer_control_block, sizeof(rmc_control_block_t));
    unmap(connection->peer_wake_flag, sizeof(rmc_wake_flag_t));
    connection->shm->connections[connection->address.port - 1] = NULL;
    free(connection);
}

void rmc_connection_collect(rmc_connection_t *connection)
{
    if (connection->state == RMC_CONNECTION_ENDED && connection->references == 0)
        rmc_connection_destroy(connection);
}

/* Tells the engine that the connection has ended. May free the connection. */
static void end(rmc_connection_t *connection)
{
    disconnect(connection);
    connection->state = RMC_CONNECTION_ENDED;
    connection->references++;
    rmc_membership_on_refused(connection->shm->transport.adapter, &connection->address);
    connection->references--;
    rmc_connection_collect(connection);
}

static bool is_out_of_resources(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM;
}

static void fail(rmc_connection_t *connection)
{
    if (is_out_of_resources(errno))
        rmc_adapter_on_failure(connection->shm->transport.adapter, strerrordesc_np(errno));
    end(connection);
}

static int announce(rmc_connection_t *connection)
{
    return rmc_seeds_add(connection->shm->transport.adapter, RMC_SEED_NODE, &connection->address,
                         RMC_NEVER);
}

/* Two nodes that start together connect to each other. The connection made by the node with the
 * lower listener id is kept. Returns whether that connection is `incoming`. */
static bool resolve_duplicate(rmc_connection_t *incoming)
{
    rmc_shm_t *shm = incoming->shm;

    for (uint32_t i = 0; i < shm->connection_count; i++) {
        rmc_connection_t *other = shm->connections[i];
        if (other == NULL || !other->outgoing || other->state == RMC_CONNECTION_ENDED ||
            other->listener_id != incoming->listener_id)
            continue;
        if (other->setup != RMC_SETUP_DISCONNECTED &&
            (other->handshake_received || shm->listener_id < incoming->listener_id))
            return false;
        end(other);
    }
    return true;
}

static void on_handshake(rmc_connection_t *connection)
{
    if (rmc_handshake_receive(connection) != 0) {
        /* The peer may have closed this connection as a duplicate, rightly or not. The next send
         * then connects again. */
        if (errno == ECONNRESET && connection->outgoing)
            disconnect(connection);
        else if (errno != EAGAIN)
            fail(connection);
        return;
    }
    if (!connection->outgoing && connection->send_fd == connection->socket.fd &&
        !resolve_duplicate(connection)) {
        end(connection);
        return;
    }
    connection->handshake_received = true;
    if (announce(connection) != 0)
        end(connection);
}

/* Returns false at the end of the stream. */
static bool read_packets(rmc_connection_t *connection, int most)
{
    rmc_shm_t *shm = connection->shm;
    rmc_packet_meta_t meta = {.from = connection->address,
                              .arrived_ns = rmc_clock_ns(CLOCK_MONOTONIC)};

    for (int i = 0; i < most; i++) {
        ssize_t size = rmc_segments_receive_packet(connection);
        /* A reset comes ahead of what the peer sent before it. */
        if (size < 0 && errno == ECONNRESET)
            continue;
        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        if (size != RMC_SHM_WAKE_SIZE)
            rmc_adapter_on_packet(shm->transport.adapter, &meta, shm->receive_buffer, (size_t)size);
        else if (most == PACKETS_PER_TURN)
            break; /* saves a call that would find nothing; if there is more, epoll says so */
    }
    return true;
}

static void on_socket(rmc_watch_t *watch, uint32_t events)
{
    rmc_connection_t *connection = RMC_OWNER(watch, rmc_connection_t, socket);

    (void)events;
    if (!connection->handshake_received)
        on_handshake(connection);
    else if (!read_packets(connection, PACKETS_PER_TURN))
        end(connection);
}

static void on_process(rmc_watch_t *watch, uint32_t events)
{
    rmc_connection_t *connection = RMC_OWNER(watch, rmc_connection_t, process);

    (void)events;
    shutdown(connection->socket.fd, SHUT_RD);
    if (connection->handshake_received)
        read_packets(connection, INT32_MAX);
    end(connection);
}

static int refuse_user(rmc_connection_t *connection, uid_t user)
{
    char fault[64];
    snprintf(fault, sizeof fault, "belongs to user %u, who is not in shm.users", (unsigned)user);
    return rmc_handshake_refuse(connection, RMC_EAUTH, fault);
}

static int on_connected(rmc_connection_t *connection)
{
    rmc_poller_t *poller = connection->shm->poller;
    uid_t user;

    connection->setup = RMC_SETUP_CONNECTED;
    if (rmc_shm_check_peer(connection->shm, connection->socket.fd, &user,
                           &connection->process.fd) != 0)
        return errno == EACCES ? refuse_user(connection, user) : -1;
    if (connection->process.fd >= 0 && rmc_poller_add(poller, &connection->process) != 0)
        return -1;
    return rmc_poller_add(poller, &connection->socket);
}

static int send_handshake(rmc_connection_t *connection)
{
    if (connection->control_block == NULL) {
        connection->control_block_fd =
            rmc_memfd_create("rmcast-control", sizeof(rmc_control_block_t));
        if (connection->control_block_fd < 0 ||
            (connection->control_block =
                 rmc_memfd_map(connection->control_block_fd, sizeof(rmc_control_block_t))) == NULL)
            return -1;
    }
    assert(connection->setup == RMC_SETUP_CONNECTED);
    if (rmc_handshake_send(connection) != 0)
        return -1;
    connection->setup = RMC_SETUP_HANDSHAKE_SENT;
    return 0;
}

static int reconnect(rmc_connection_t *connection)
{
    if (connection->socket.fd < 0)
        connection->send_fd = connection->socket.fd = rmc_shm_socket();
    if (connection->socket.fd < 0 ||
        rmc_listener_connect(connection->shm, connection->socket.fd, connection->listener_id) != 0)
        return -1;
    return on_connected(connection);
}

void rmc_connection_retry(rmc_connection_t *connection)
{
    bool failed =
        (connection->setup == RMC_SETUP_DISCONNECTED && reconnect(connection) != 0) ||
        (connection->setup != RMC_SETUP_HANDSHAKE_SENT && send_handshake(connection) != 0);

    /* The engine is in the middle of sending, so the connection is ended by the next sweep. */
    if (failed && errno != EAGAIN && errno != EPIPE && errno != ECONNRESET) {
        if (is_out_of_resources(errno))
            rmc_adapter_on_failure(connection->shm->transport.adapter, strerrordesc_np(errno));
        disconnect(connection);
        connection->state = RMC_CONNECTION_FAILED;
        schedule_sweep(connection->shm, RMC_SHM_SWEEP_AT_ONCE_NS);
    }
    if (connection->setup == RMC_SETUP_HANDSHAKE_SENT && connection->handshake_received)
        rmc_close(&connection->control_block_fd);
}

void rmc_connections_sweep(rmc_shm_t *shm)
{
    bool has_peers = false;

    for (uint32_t i = 0; i < shm->connection_count; i++) {
        rmc_connection_t *connection = shm->connections[i];
        if (connection != NULL && connection->state == RMC_CONNECTION_FAILED)
            end(connection);
        has_peers |= i > 0 && shm->connections[i] != NULL; /* the first is to this node itself */
    }
    atomic_store(&shm->wake_flag->raised, 1);
    schedule_sweep(shm, has_peers ? RMC_SHM_SWEEP_NS : 0);
}

static rmc_connection_t *create(rmc_shm_t *shm, int fd)
{
    uint32_t index = 0;
    while (index < shm->connection_count && shm->connections[index] != NULL)
        index++;

    rmc_connection_t *connection = index < RMC_SHM_CONNECTIONS ? malloc(sizeof *connection) : NULL;
    if (connection == NULL) {
        if (index < RMC_SHM_CONNECTIONS && shm->transport.adapter != NULL)
            rmc_adapter_on_failure(shm->transport.adapter, strerrordesc_np(ENOMEM));
        rmc_close(&fd);
        return NULL;
    }
    *connection = (rmc_connection_t){
        .shm = shm,
        .address.port = (uint16_t)(index + 1),
        .listener_id = RMC_LISTENER_NONE,
        .socket = {fd, on_socket},
        .send_fd = fd,
        .process = {-1, on_process},
        .control_block_fd = -1,
        .peer_arena_fd = -1,
    };
    shm->connections[index] = connection;
    shm->connection_count = (uint32_t)rmc_max(shm->connection_count, index + 1);
    if (index > 0 && !shm->sweep_scheduled)
        schedule_sweep(shm, RMC_SHM_SWEEP_NS);
    return connection;
}

int rmc_connection_add_outgoing(rmc_shm_t *shm, int fd, uint32_t listener_id, bool connected)
{
    rmc_connection_t *connection = create(shm, fd);
    if (connection == NULL)
        return RMC_ENOMEM;

    connection->outgoing = true;
    connection->listener_id = listener_id;
    if (!connected || on_connected(connection) == 0)
        return announce(connection);
    /* Unless this node is out of descriptors or memory, the listener belongs to another user or to
     * a dead node. */
    int rc = is_out_of_resources(errno) ? RMC_ESYSTEM : 0;
    rmc_connection_destroy(connection);
    return rc;
}

void rmc_connection_add_incoming(rmc_shm_t *shm, int fd)
{
    rmc_connection_t *connection = create(shm, fd);
    if (connection != NULL && on_connected(connection) != 0)
        fail(connection);
}

int rmc_connection_add_self(rmc_shm_t *shm)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0)
        return RMC_ESYSTEM;

    rmc_connection_t *connection = create(shm, ends[0]);
    if (connection == NULL) {
        rmc_close(&ends[1]);
        return RMC_ENOMEM;
    }
    connection->send_fd = ends[1];
    connection->setup = RMC_SETUP_CONNECTED;
    if (rmc_poller_add(shm->poller, &connection->socket) != 0 || send_handshake(connection) != 0)
        return RMC_ESYSTEM;
    return announce(connection);
}
