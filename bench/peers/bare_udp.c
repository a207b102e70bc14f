/* What the kernel's UDP allows: the leader multicasts a stream of messages in GSO batches, against
 * credit, and the others answer by unicast. Datagrams have no header, and a loss is never repaired.
 */
#include "race.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/udp.h>
#include <string.h>
#include <unistd.h>

#define GROUP "239.77.1.1"

enum {
    PORT = 7402,
    DATAGRAM = 1472,
    BATCH = 44 * DATAGRAM,
    WINDOW = 1536 << 10,
    READS = 8,
    READ_SIZE = 64 << 10,
    BUFFER_SIZE = 2 << 20,
};

/* Shorter than any message. */
typedef struct credit {
    uint32_t rank;
    uint32_t received;
} credit_t;

/* Messages, each behind its size. */
typedef struct queue {
    size_t start, end;
    uint8_t bytes[BUFFER_SIZE];
} queue_t;

static race_t own;
static int fd;
static struct sockaddr_in destination;
static queue_t queue;
static uint32_t streamed;     /* bytes sent or received; it wraps */
static uint32_t credited[32]; /* how many of them each rank has confirmed */

static struct sockaddr_in address_of(const char *text)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr.s_addr = inet_addr(text)};
}

static void set(int level, int name, int value)
{
    if (setsockopt(fd, level, name, &value, sizeof value) != 0)
        err(1, "setsockopt");
}

void contender_open(const race_t *race)
{
    struct sockaddr_in any = address_of("0.0.0.0");
    struct ip_mreq group = {address_of(GROUP).sin_addr,
                            address_of(race_address(race, race->rank)).sin_addr};

    own = *race;
    destination = address_of(race->rank == 0 ? GROUP : race_address(race, 0));
    fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
    set(SOL_SOCKET, SO_SNDBUF, 4 << 20);
    set(SOL_UDP, UDP_SEGMENT, DATAGRAM);
    set(SOL_UDP, UDP_GRO, 1);
    if (bind(fd, (struct sockaddr *)&any, sizeof any) != 0 ||
        (race->rank != 0 && setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group)))
        err(1, "cannot join the group");
}

static bool transmit(const void *bytes, size_t size)
{
    return sendto(fd, bytes, size, 0, (struct sockaddr *)&destination, sizeof destination) > 0;
}

static void compact(void)
{
    if (queue.start > 0)
        memmove(queue.bytes, queue.bytes + queue.start, queue.end - queue.start);
    queue.end -= queue.start;
    queue.start = 0;
}

/* Returns whether fewer than `least` bytes are left. */
static bool send_queue(size_t least)
{
    for (size_t left; (left = queue.end - queue.start) >= least;) {
        uint32_t size = left < BATCH ? (uint32_t)left : BATCH;
        for (unsigned rank = 1; rank < own.ranks; rank++) {
            if (streamed + size - credited[rank] > WINDOW)
                return false;
        }
        if (!transmit(queue.bytes + queue.start, size))
            return false;
        queue.start += size;
        streamed += size;
    }
    compact();
    return true;
}

bool contender_send(const void *data, size_t size)
{
    uint32_t length = (uint32_t)size;

    if (own.rank != 0)
        return transmit(data, size);
    if (queue.end >= BATCH && !send_queue(BATCH))
        return false;
    memcpy(mempcpy(queue.bytes + queue.end, &length, sizeof length), data, size);
    queue.end += sizeof length + size;
    return true;
}

static void take_answer(const uint8_t *bytes, size_t size)
{
    credit_t credit;

    memcpy(&credit, bytes, sizeof credit);
    if (size == sizeof credit)
        credited[credit.rank] = credit.received;
    else
        race_receive(bytes, size);
}

static void take_stream(const uint8_t *bytes, size_t size)
{
    uint32_t length;

    memcpy(queue.bytes + queue.end, bytes, size);
    queue.end += size;
    for (; queue.start + sizeof length <= queue.end; queue.start += sizeof length + length) {
        memcpy(&length, queue.bytes + queue.start, sizeof length);
        if (queue.start + sizeof length + length > queue.end)
            break;
        race_receive(queue.bytes + queue.start + sizeof length, length);
    }
    compact();

    streamed += (uint32_t)size;
    if (streamed - credited[own.rank] >= WINDOW / 4 &&
        transmit(&(credit_t){own.rank, streamed}, sizeof(credit_t)))
        credited[own.rank] = streamed;
}

bool contender_poll(void)
{
    static uint8_t buffers[READS][READ_SIZE];
    struct mmsghdr reads[READS];
    struct iovec iov[READS];

    if (own.rank == 0)
        send_queue(1);
    for (int i = 0; i < READS; i++) {
        iov[i] = (struct iovec){buffers[i], READ_SIZE};
        reads[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &iov[i], .msg_iovlen = 1}};
    }
    int count = recvmmsg(fd, reads, READS, 0, NULL);
    for (int i = 0; i < count; i++)
        (own.rank == 0 ? take_answer : take_stream)(buffers[i], reads[i].msg_len);
    return count > 0;
}

void contender_close(void)
{
    close(fd);
}
