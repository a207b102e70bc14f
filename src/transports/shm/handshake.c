#include "transports/shm/handshake.h"

#include "transports/os.h"

#include <errno.h>
#include <sys/socket.h>

enum { ARENA, WAKE_FLAG, CONTROL_BLOCK, FD_COUNT };

typedef struct handshake {
    uint32_t version;
    uint32_t listener_id; /* RMC_LISTENER_NONE, and no descriptors: a refusal */
} handshake_t;

typedef union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FD_COUNT * sizeof(int))];
} rights_t;

static struct msghdr message_for(struct iovec *body, rights_t *rights)
{
    return (struct msghdr){
        .msg_iov = body, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof *rights};
}

int rmc_handshake_send(rmc_connection_t *connection)
{
    const rmc_shm_t *shm = connection->shm;
    handshake_t handshake = {.version = RMC_WIRE_VERSION, .listener_id = shm->listener_id};
    int fds[FD_COUNT] = {shm->arena_fd, shm->wake_flag_fd, connection->control_block_fd};
    rights_t rights = {.header = {.cmsg_len = CMSG_LEN(sizeof fds),
                                  .cmsg_level = SOL_SOCKET,
                                  .cmsg_type = SCM_RIGHTS}};
    struct iovec body = {&handshake, sizeof handshake};
    struct msghdr message = message_for(&body, &rights);

    memcpy(rights.bytes + CMSG_LEN(0), fds, sizeof fds);
    if (sendmsg(connection->send_fd, &message, MSG_NOSIGNAL) >= 0)
        return 0;
    /* A user may have only so many descriptors in flight, which a large job's start can reach. */
    if (errno == ETOOMANYREFS)
        errno = EAGAIN;
    return -1;
}

int rmc_handshake_refuse(rmc_connection_t *connection, int status, const char *fault)
{
    handshake_t refusal = {.version = RMC_WIRE_VERSION, .listener_id = RMC_LISTENER_NONE};

    rmc_adapter_on_stranger(connection->shm->transport.adapter, status, fault);
    send(connection->send_fd, &refusal, sizeof refusal, MSG_NOSIGNAL);
    errno = EACCES;
    return -1;
}

static int adopt(rmc_connection_t *connection, const handshake_t *handshake, int *fds)
{
    if (handshake->version != RMC_WIRE_VERSION)
        return rmc_handshake_refuse(connection, RMC_EVERSION,
                                    "speaks another version of the protocol");
    if (handshake->listener_id == RMC_LISTENER_NONE)
        return rmc_handshake_refuse(connection, RMC_EAUTH,
                                    "does not have this node's user in shm.users");

    errno = EPROTO;
    connection->listener_id = handshake->listener_id;
    connection->peer_arena_size = rmc_memfd_size(fds[ARENA]);
    connection->peer_wake_flag = rmc_memfd_map(fds[WAKE_FLAG], sizeof(rmc_wake_flag_t));
    connection->peer_control_block = rmc_memfd_map(fds[CONTROL_BLOCK], sizeof(rmc_control_block_t));
    if (connection->peer_arena_size == 0 || connection->peer_wake_flag == NULL ||
        connection->peer_control_block == NULL)
        return -1;
    connection->peer_arena_fd = fds[ARENA];
    fds[ARENA] = -1;
    return 0;
}

int rmc_handshake_receive(rmc_connection_t *connection)
{
    handshake_t handshake = {0};
    rights_t rights = {0};
    struct iovec body = {&handshake, sizeof handshake};
    struct msghdr message = message_for(&body, &rights);

    /* A reset comes ahead of the refusal that explains it. */
    ssize_t size = recvmsg(connection->socket.fd, &message, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(connection->socket.fd, &message, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return -1;

    /* The padding has room for more descriptors than were asked for, and all must be closed. */
    int fds[(sizeof rights - CMSG_LEN(0)) / sizeof(int)];
    memset(fds, -1, sizeof fds);
    if (message.msg_controllen >= CMSG_LEN(0) && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, rights.bytes + CMSG_LEN(0), rights.header.cmsg_len - CMSG_LEN(0));

    int rc = -1;
    if (size != sizeof handshake)
        errno = size == 0 ? ECONNRESET : EPROTO;
    else if ((message.msg_flags & MSG_CTRUNC) && fds[FD_COUNT - 1] < 0)
        errno = EMFILE;
    else
        rc = adopt(connection, &handshake, fds);
    for (size_t i = 0; i < RMC_COUNT(fds); i++)
        rmc_close(&fds[i]);
    return rc;
}
