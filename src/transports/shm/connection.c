#include "transports/shm/connection.h"

#include "transports/os.h"
#include "transports/shm/booths.h"
#include "transports/shm/greeting.h"
#include "transports/shm/segments.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

/* Then the other descriptors get their turn. */
#define PACKETS_PER_TURN 64

/* Any peer can wipe another's knock off the door. This is the longest that it goes unnoticed. */
#define PATROL_NS RMC_SECOND

/* 0: never. */
static void plan_patrol(rmc_shm_t *shm, uint64_t delay_ns)
{
    timerfd_settime(shm->timer.fd, 0, &(struct itimerspec){.it_value = rmc_ns_timespec(delay_ns)},
                    NULL);
    shm->patrolling = delay_ns != 0;
}

static void hang_up(rmc_connection_t *connection)
{
    rmc_poller_t *poller = connection->shm->poller;

    if (connection->send_fd != connection->socket.fd)
        rmc_close(&connection->send_fd);
    connection->send_fd = -1;
    /* Unlike closing, this reaches the peer even if a forked child has a copy. */
    if (connection->socket.fd >= 0)
        shutdown(connection->socket.fd, SHUT_RDWR);
    rmc_poller_close(poller, &connection->socket);
    rmc_poller_close(poller, &connection->process);
    connection->connected = connection->greeted = false;
}

static void unmap(void *bytes, size_t size)
{
    if (bytes != NULL)
        munmap(bytes, size);
}

void rmc_connection_destroy(rmc_connection_t *connection)
{
    hang_up(connection);
    rmc_close(&connection->desk_fd);
    rmc_close(&connection->their_arena_fd);
    rmc_segments_fini(&connection->their_segments);
    unmap(connection->desk, sizeof(rmc_desk_t));
    unmap(connection->their_desk, sizeof(rmc_desk_t));
    unmap(connection->their_door, sizeof(rmc_door_t));
    connection->shm->connections[connection->address.port - 1] = NULL;
    free(connection);
}

void rmc_connection_collect(rmc_connection_t *connection)
{
    if (connection->gone && connection->holds == 0)
        rmc_connection_destroy(connection);
}

/* May free it. */
static void end(rmc_connection_t *connection)
{
    hang_up(connection);
    connection->gone = true;
    connection->holds++;
    rmc_port_on_refused(connection->shm->transport.port, &connection->address);
    connection->holds--;
    rmc_connection_collect(connection);
}

static bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM;
}

static void fail(rmc_connection_t *connection)
{
    if (is_shortage(errno))
        rmc_port_on_failure(connection->shm->transport.port, strerrordesc_np(errno));
    end(connection);
}

static int announce(rmc_connection_t *connection)
{
    return rmc_port_add_contact(connection->shm->transport.port, RMC_CONTACT_NODE,
                                &connection->address, RMC_NEVER);
}

/* Two nodes that start together connect to each other. The one from the lower booth is kept.
 * Returns whether that is `incoming`. */
static bool settle_duplicate(rmc_connection_t *incoming)
{
    rmc_shm_t *shm = incoming->shm;

    for (uint32_t i = 0; i < shm->connection_count; i++) {
        rmc_connection_t *other = shm->connections[i];
        if (other == NULL || !other->outgoing || other->gone || other->booth != incoming->booth)
            continue;
        if (other->connected && (other->open || shm->booth < incoming->booth))
            return false;
        end(other);
    }
    return true;
}

static void on_greeting(rmc_connection_t *connection)
{
    if (rmc_greeting_receive(connection) != 0) {
        /* The peer may have preferred a connection of its own, or mistaken this one for such. */
        if (errno == ECONNRESET && connection->outgoing)
            hang_up(connection);
        else if (errno != EAGAIN)
            fail(connection);
        return;
    }
    if (!connection->outgoing && connection->send_fd == connection->socket.fd &&
        !settle_duplicate(connection)) {
        end(connection);
        return;
    }
    connection->open = true;
    if (announce(connection) != 0)
        end(connection);
}

/* Returns false at the end of the stream. */
static bool read_packets(rmc_connection_t *connection, int most)
{
    rmc_shm_t *shm = connection->shm;
    rmc_envelope_t envelope = {.from = connection->address,
                               .arrived_ns = rmc_clock_ns(CLOCK_MONOTONIC)};

    for (int i = 0; i < most; i++) {
        ssize_t size = rmc_segments_receive_packet(connection);
        /* A reset comes ahead of what the peer sent before it. */
        if (size < 0 && errno == ECONNRESET)
            continue;
        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        if (size != RMC_SHM_WAKE_SIZE)
            rmc_port_on_packet(shm->transport.port, &envelope, shm->inbox, (size_t)size);
        else if (most == PACKETS_PER_TURN)
            break; /* saves a call that would find nothing; if there is more, epoll says so */
    }
    return true;
}

static void on_socket(rmc_watch_t *watch, uint32_t events)
{
    rmc_connection_t *connection = RMC_OWNER(watch, rmc_connection_t, socket);

    (void)events;
    if (!connection->open)
        on_greeting(connection);
    else if (!read_packets(connection, PACKETS_PER_TURN))
        end(connection);
}

static void on_process(rmc_watch_t *watch, uint32_t events)
{
    rmc_connection_t *connection = RMC_OWNER(watch, rmc_connection_t, process);

    (void)events;
    shutdown(connection->socket.fd, SHUT_RD);
    if (connection->open)
        read_packets(connection, INT32_MAX);
    end(connection);
}

static int refuse_user(rmc_connection_t *connection, uid_t user)
{
    char fault[64];
    snprintf(fault, sizeof fault, "belongs to user %u, who is not in shm.users", (unsigned)user);
    return rmc_greeting_refuse(connection, RMC_EAUTH, fault);
}

static int on_connected(rmc_connection_t *connection)
{
    rmc_poller_t *poller = connection->shm->poller;
    uid_t user;

    connection->connected = true;
    if (rmc_booth_check_peer(connection->shm, connection->socket.fd, &user,
                             &connection->process.fd) != 0)
        return errno == EACCES ? refuse_user(connection, user) : -1;
    if (connection->process.fd >= 0 && rmc_poller_add(poller, &connection->process) != 0)
        return -1;
    return rmc_poller_add(poller, &connection->socket);
}

static int greet(rmc_connection_t *connection)
{
    if (connection->desk == NULL) {
        connection->desk_fd = rmc_memfd_create("rmcast-desk", sizeof(rmc_desk_t));
        if (connection->desk_fd < 0 ||
            (connection->desk = rmc_memfd_map(connection->desk_fd, sizeof(rmc_desk_t))) == NULL)
            return -1;
    }
    connection->greeted = rmc_greeting_send(connection) == 0;
    return connection->greeted ? 0 : -1;
}

static int reconnect(rmc_connection_t *connection)
{
    if (connection->socket.fd < 0)
        connection->send_fd = connection->socket.fd = rmc_booth_socket();
    if (connection->socket.fd < 0 ||
        rmc_booth_connect(connection->shm, connection->socket.fd, connection->booth) != 0)
        return -1;
    return on_connected(connection);
}

void rmc_connection_retry(rmc_connection_t *connection)
{
    bool failed = (!connection->connected && reconnect(connection) != 0) ||
                  (!connection->greeted && greet(connection) != 0);

    /* The engine is in the middle of sending, so the end is left to the next poll. */
    if (failed && errno != EAGAIN && errno != EPIPE && errno != ECONNRESET) {
        if (is_shortage(errno))
            rmc_port_on_failure(connection->shm->transport.port, strerrordesc_np(errno));
        hang_up(connection);
        connection->doomed = true;
        plan_patrol(connection->shm, 1);
    }
    if (connection->greeted && connection->open)
        rmc_close(&connection->desk_fd);
}

void rmc_connections_patrol(rmc_shm_t *shm)
{
    bool has_peers = false;

    for (uint32_t i = 0; i < shm->connection_count; i++) {
        rmc_connection_t *connection = shm->connections[i];
        if (connection != NULL && connection->doomed && !connection->gone)
            end(connection);
        has_peers |= i > 0 && shm->connections[i] != NULL; /* the first is to this node itself */
    }
    atomic_store(&shm->door->knocked, 1);
    plan_patrol(shm, has_peers ? PATROL_NS : 0);
}

static rmc_connection_t *create(rmc_shm_t *shm, int fd)
{
    uint32_t index = 0;
    while (index < shm->connection_count && shm->connections[index] != NULL)
        index++;

    rmc_connection_t *connection = index < RMC_SHM_CONNECTIONS ? malloc(sizeof *connection) : NULL;
    if (connection == NULL) {
        rmc_close(&fd);
        return NULL;
    }
    *connection = (rmc_connection_t){
        .shm = shm,
        .address.port = (uint16_t)(index + 1),
        .booth = RMC_BOOTH_NONE,
        .socket = {fd, on_socket},
        .send_fd = fd,
        .process = {-1, on_process},
        .desk_fd = -1,
        .their_arena_fd = -1,
    };
    shm->connections[index] = connection;
    shm->connection_count = (uint32_t)rmc_max(shm->connection_count, index + 1);
    if (index > 0 && !shm->patrolling)
        plan_patrol(shm, PATROL_NS);
    return connection;
}

int rmc_connection_add_outgoing(rmc_shm_t *shm, int fd, uint32_t booth, bool connected)
{
    rmc_connection_t *connection = create(shm, fd);
    if (connection == NULL)
        return RMC_ENOMEM;

    connection->outgoing = true;
    connection->booth = booth;
    if (!connected || on_connected(connection) == 0)
        return announce(connection);
    /* Unless this node lacks something, the booth is another user's or a dead node's. */
    int rc = is_shortage(errno) ? RMC_ESYSTEM : 0;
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
    connection->connected = true;
    if (rmc_poller_add(shm->poller, &connection->socket) != 0 || greet(connection) != 0)
        return RMC_ESYSTEM;
    return announce(connection);
}
