#include "transports/shm/segments.h"

#include "transports/os.h"

#include <errno.h>
#include <sys/socket.h>

/* The segment replaces whichever had that slot before. */
typedef struct announcement {
    uint64_t slot;
    uint64_t number;
} announcement_t;

typedef union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} control_t;

/* The oldest segment in use whose number is above `number`, or NULL. */
static const rmc_segment_t *find_after(const rmc_segments_t *segments, uint64_t number)
{
    const rmc_segment_t *found = NULL;

    for (uint32_t slot = 0; slot < segments->count; slot++) {
        const rmc_segment_t *segment = &segments->slots[slot];
        if (segment->number > number && (found == NULL || segment->number < found->number))
            found = segment;
    }
    return found;
}

bool rmc_segments_send(rmc_connection_t *connection)
{
    const rmc_segments_t *segments = &connection->shm->arena->later;

    for (const rmc_segment_t *segment;
         (segment = find_after(segments, connection->last_segment_sent)) != NULL;
         connection->last_segment_sent = segment->number) {
        announcement_t announcement = {(uint64_t)(segment - segments->slots), segment->number};
        control_t control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)),
                                        .cmsg_level = SOL_SOCKET,
                                        .cmsg_type = SCM_RIGHTS}};
        struct msghdr message = {.msg_iov = &(struct iovec){&announcement, sizeof announcement},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};

        memcpy(control.bytes + CMSG_LEN(0), &segment->read_fd, sizeof(int));
        if (sendmsg(connection->send_fd, &message, MSG_NOSIGNAL) < 0)
            return false;
    }
    return true;
}

/* Takes `fd`. Without the segment, its rings cannot be mapped: the link is then reset, and streams
 * are copied from there on. */
static void adopt(rmc_connection_t *connection, int fd, size_t size)
{
    announcement_t announcement;
    rmc_segment_t *segment = NULL;

    memcpy(&announcement, connection->shm->receive_buffer, sizeof announcement);
    if (size == sizeof announcement && rmc_memfd_size(fd) == connection->peer_arena_size)
        segment = rmc_segments_clear_slot(&connection->peer_segments, announcement.slot);
    if (segment == NULL) {
        rmc_close(&fd);
        return;
    }
    segment->number = announcement.number;
    segment->read_fd = fd;
}

ssize_t rmc_segments_receive_packet(rmc_connection_t *connection)
{
    for (unsigned i = 0; i < RMC_SEGMENTS_MAX; i++) {
        control_t control = {0};
        /* With this length the kernel passes one descriptor at most. */
        struct msghdr message = {.msg_iov =
                                     &(struct iovec){connection->shm->receive_buffer, RMC_SHM_MTU},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = CMSG_LEN(sizeof(int))};
        ssize_t size = recvmsg(connection->socket.fd, &message, MSG_CMSG_CLOEXEC);
        int fd;

        if (size >= 0 && control.header.cmsg_type == SCM_RIGHTS) {
            memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof fd);
            adopt(connection, fd, (size_t)size);
        } else if (size >= 0 && (message.msg_flags & MSG_CTRUNC)) {
            connection->lost_segment = true;
            rmc_adapter_on_failure(connection->shm->transport.adapter, strerrordesc_np(EMFILE));
        } else {
            return size;
        }
    }
    /* The other descriptors get their turn. */
    errno = EAGAIN;
    return -1;
}

static int map_small(rmc_connection_t *connection, int fd, uint64_t offset, rmc_ring_t *ring)
{
    uint64_t handle = rmc_slab_handle_of(ring, connection->peer_arena_size);
    uint64_t in_slab = ring->handle - handle;
    rmc_slab_t *slab = rmc_map_get(&connection->peer_slabs, handle);

    if (in_slab % sizeof(uint64_t) != 0 ||
        in_slab + rmc_ring_footprint(ring->size) > RMC_SLAB_SIZE ||
        offset - in_slab + RMC_SLAB_SIZE > connection->peer_arena_size)
        return RMC_EPROTO;
    int rc = slab != NULL ? 0
                          : rmc_slab_map(&connection->peer_slabs, fd, offset - in_slab, handle,
                                         false, &slab);
    if (rc != 0)
        return rc;
    slab->rings++;
    ring->bytes = slab->bytes + in_slab;
    return 0;
}

int rmc_segments_map(rmc_connection_t *connection, rmc_ring_t *ring)
{
    uint64_t segment_size = connection->peer_arena_size;
    uint64_t number = ring->handle / segment_size;
    uint64_t offset = ring->handle % segment_size;
    const rmc_segment_t *segment = rmc_segments_find(&connection->peer_segments, number);

    /* This node had no descriptor to spare, which is no fault of the peer's. */
    if (number > 0 && segment == NULL && connection->lost_segment)
        return RMC_ENOMEM;
    if (number > 0 && segment == NULL)
        return RMC_EPROTO;

    int fd = number > 0 ? segment->read_fd : connection->peer_arena_fd;
    if (rmc_ring_is_small(ring->size))
        return map_small(connection, fd, offset, ring);
    return ring->size <= segment_size - offset ? rmc_ring_map(fd, offset, false, ring) : RMC_EPROTO;
}

void rmc_segments_unmap(rmc_connection_t *connection, const rmc_ring_t *ring)
{
    rmc_map_t *slabs = &connection->peer_slabs;

    if (rmc_ring_is_small(ring->size))
        rmc_slab_release(slabs,
                         rmc_map_get(slabs, rmc_slab_handle_of(ring, connection->peer_arena_size)));
    else
        rmc_ring_unmap(ring);
}
