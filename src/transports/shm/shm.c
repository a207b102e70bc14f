#include "transports/shm/shm.h"

#include "transports/os.h"
#include "transports/shm/connection.h"
#include "transports/shm/directory.h"
#include "transports/shm/segments.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Only observers get data in packets. Together they leave room in a stock socket buffer for the
 * control packets that share it. */
#define RECEIVE_PACKETS 8U
#define BATCH_PACKETS 2U

static rmc_shm_t *shm_of(rmc_transport_t *transport)
{
    return RMC_OWNER(transport, rmc_shm_t, transport);
}

static rmc_connection_t *connection_at(rmc_transport_t *transport, const rmc_address_t *address)
{
    return shm_of(transport)->connections[address->port - 1];
}

static int start(rmc_transport_t *transport)
{
    rmc_shm_t *shm = shm_of(transport);

    int rc = rmc_connection_add_self(shm);
    if (rc != 0 || !transport->meets_neighbours)
        return rc;
    return shm->directory_fd >= 0 ? rmc_directory_probe_all(shm) : rmc_listeners_probe_all(shm);
}

static void destroy(rmc_transport_t *transport)
{
    rmc_shm_t *shm = shm_of(transport);

    rmc_directory_close(shm);
    /* A forked child may keep the names bound. After shutdown, no peer takes it for this node. */
    shutdown(shm->listener.fd, SHUT_RDWR);
    shutdown(shm->rank_fd, SHUT_RDWR);
    rmc_close(&shm->rank_fd);
    rmc_poller_close(shm->poller, &shm->listener);
    for (uint32_t i = 0; i < shm->connection_count; i++) {
        if (shm->connections[i] != NULL)
            rmc_connection_destroy(shm->connections[i]);
    }
    rmc_poller_close(shm->poller, &shm->timer);
    if (shm->wake_flag != NULL)
        munmap(shm->wake_flag, sizeof *shm->wake_flag);
    rmc_close(&shm->wake_flag_fd);
    rmc_close(&shm->arena_fd);
    rmc_close(&shm->spare_fd);
    free(shm->receive_buffer);
    free(shm);
}

static size_t send_batch(rmc_transport_t *transport, const rmc_packet_batch_t *batch)
{
    rmc_connection_t *connection = connection_at(transport, batch->to);
    size_t taken = 0;

    if (connection == NULL || connection->state != RMC_CONNECTION_ACTIVE)
        return 0;
    /* The engine repeats its hello until the peer answers, which drives each step of set-up. */
    if (connection->control_block_fd >= 0 || connection->setup != RMC_SETUP_HANDSHAKE_SENT)
        rmc_connection_retry(connection);
    if (connection->setup != RMC_SETUP_HANDSHAKE_SENT || !connection->handshake_received ||
        !rmc_segments_send(connection))
        return 0;
    while (taken < batch->size) {
        size_t size = rmc_min(batch->segment, batch->size - taken);
        if (send(connection->send_fd, batch->bytes + taken, size, MSG_NOSIGNAL) < 0)
            break;
        taken += size;
    }
    /* A peer that only polls memory would notice the packets a millisecond later. */
    if (taken > 0) {
        atomic_store(&connection->peer_wake_flag->has_packets, 1);
        atomic_store(&connection->peer_wake_flag->raised, 1);
    }
    return taken;
}

static void add_reference(rmc_transport_t *transport, const rmc_address_t *address)
{
    connection_at(transport, address)->references++;
}

static void drop_reference(rmc_transport_t *transport, const rmc_address_t *address)
{
    rmc_connection_t *connection = connection_at(transport, address);
    assert(connection->references > 0);
    connection->references--;
    rmc_connection_collect(connection);
}

static rmc_cursor_t *cursor(rmc_transport_t *transport, const rmc_address_t *peer, rmc_side_t side,
                            uint32_t session)
{
    rmc_connection_t *connection = connection_at(transport, peer);
    return &(side == RMC_SIDE_SENDER ? connection->control_block : connection->peer_control_block)
                ->cursors[session];
}

static int map(rmc_transport_t *transport, const rmc_address_t *peer, rmc_ring_t *ring)
{
    return rmc_segments_map(connection_at(transport, peer), ring);
}

static void unmap(rmc_transport_t *transport, const rmc_address_t *peer, const rmc_ring_t *ring)
{
    rmc_segments_unmap(connection_at(transport, peer), ring);
}

static bool notify(rmc_transport_t *transport, const rmc_address_t *peer, rmc_side_t side,
                   uint32_t session)
{
    const rmc_connection_t *connection = connection_at(transport, peer);

    /* The wake-up takes this node's own socket: a descriptor from the peer could be made to block,
     * or to raise SIGPIPE. If the socket is full, the peer is awake already. */
    return connection->setup != RMC_SETUP_DISCONNECTED &&
           rmc_control_block_notify(connection->peer_control_block, connection->peer_wake_flag,
                                    side, session) &&
           send(connection->send_fd, "", RMC_SHM_WAKE_SIZE, MSG_NOSIGNAL) > 0;
}

static const rmc_transport_ops_t ops = {
    .start = start,
    .destroy = destroy,
    .send = send_batch,
    .connect = add_reference,
    .disconnect = drop_reference,
};

static const rmc_map_ops_t map_ops = {
    .cursor = cursor, .map = map, .unmap = unmap, .notify = notify};

bool rmc_shm_poll_notifications(rmc_shm_t *shm)
{
    if (atomic_load(&shm->wake_flag->raised) == 0 ||
        atomic_exchange(&shm->wake_flag->raised, 0) == 0)
        return false;
    for (uint32_t i = 0; i < shm->connection_count; i++) {
        rmc_connection_t *connection = shm->connections[i];
        if (connection != NULL && connection->control_block != NULL)
            rmc_control_block_poll(connection->control_block, shm->transport.adapter,
                                   &connection->address);
    }
    return atomic_load(&shm->wake_flag->has_packets) != 0 &&
           atomic_exchange(&shm->wake_flag->has_packets, 0) != 0;
}

static void on_timer(rmc_watch_t *watch, uint32_t events)
{
    (void)events;
    rmc_connections_sweep(RMC_OWNER(watch, rmc_shm_t, timer));
}

static void on_listener(rmc_watch_t *watch, uint32_t events)
{
    rmc_shm_t *shm = RMC_OWNER(watch, rmc_shm_t, listener);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)events;
    if (fd >= 0) {
        rmc_connection_add_incoming(shm, fd);
    } else if (errno == EMFILE || errno == ENFILE) {
        /* A connection left in the accept queue would keep waking the node. The peer retries
         * later. */
        rmc_adapter_on_failure(shm->transport.adapter, strerrordesc_np(errno));
        rmc_close(&shm->spare_fd);
        fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
        rmc_close(&fd);
        shm->spare_fd = fcntl(shm->wake_flag_fd, F_DUPFD_CLOEXEC, 0);
    }
}

static int open_parts(rmc_shm_t *shm, const rmc_shm_opts_t *opts, rmc_error_t *error)
{
    char wake_flag_name[250]; /* the most that memfd_create takes */
    snprintf(wake_flag_name, sizeof wake_flag_name, RMC_WAKE_FLAG_PREFIX "%s",
             opts->observer ? "" : opts->job);

    if ((shm->arena_fd = rmc_memfd_reopen(opts->arena->fd)) < 0)
        return rmc_fail_errno(error, "cannot reopen shared memory through /proc");
    if ((shm->receive_buffer = malloc(RMC_SHM_MTU)) == NULL ||
        (shm->wake_flag_fd = rmc_memfd_create(wake_flag_name, sizeof *shm->wake_flag)) < 0 ||
        (shm->wake_flag = rmc_memfd_map(shm->wake_flag_fd, sizeof *shm->wake_flag)) == NULL ||
        (shm->spare_fd = fcntl(shm->wake_flag_fd, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (shm->timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0 ||
        rmc_poller_add(shm->poller, &shm->timer) != 0)
        return rmc_fail_errno(error, "cannot set up shared memory");
    if (!opts->meets_neighbours)
        return 0;

    int rc = opts->settings->path != NULL ? rmc_directory_listen(shm, error)
                                          : rmc_listener_open(shm, opts, error);
    shm->transport.host_id = (shm->transport.host_id ^ shm->job_hash) | 1;
    if (rc == 0 && rmc_poller_add(shm->poller, &shm->listener) != 0)
        return rmc_fail_errno(error, "cannot watch a Unix socket");
    return rc;
}

int rmc_shm_create(const rmc_shm_opts_t *opts, rmc_shm_t **out, rmc_error_t *error)
{
    rmc_shm_t *shm = malloc(sizeof *shm);
    if (shm == NULL)
        return rmc_fail(error, RMC_ENOMEM, "out of memory");

    *shm = (rmc_shm_t){
        .transport =
            {
                .ops = &ops,
                .map = &map_ops,
                .name = "shm",
                .mtu = RMC_SHM_MTU,
                .batch_packets = BATCH_PACKETS,
                .receive_packets = RECEIVE_PACKETS,
                .local = true,
                .meets_neighbours = opts->meets_neighbours,
            },
        .poller = opts->poller,
        .job_hash = rmc_hash_text(opts->job) + (uint64_t)getpagesize(),
        .user = geteuid(),
        .settings = opts->settings,
        .arena = opts->arena,
        .arena_fd = -1,
        .wake_flag_fd = -1,
        .timer = {-1, on_timer},
        .listener = {-1, on_listener},
        .directory_fd = -1,
        .rank_fd = -1,
        .spare_fd = -1,
    };
    int rc = open_parts(shm, opts, error);
    if (rc != 0) {
        destroy(&shm->transport);
        return rc;
    }
    *out = shm;
    return 0;
}
