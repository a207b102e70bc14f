/* An untrusted process on a node's Unix socket. The input is a list of its steps: messages with any
 * bytes and descriptors of many kinds, and scribbles on the memory that the node hands it. Once it
 * has hung up, the node must hold nothing of it. */
#undef NDEBUG
#include "runtime/node.h"
#include "transports/os.h"
#include "transports/shm/listener.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STEP_SEND, STEP_HANDSHAKE, STEP_HELLO, STEP_SCRIBBLE, STEP_STOP_READING, STEP_COUNT };
enum { KINDS = 8, FDS_MAX = 7, STEPS_MAX = 16 };

/* The descriptors in a handshake. */
enum { ARENA, WAKE_FLAG, CONTROL_BLOCK, HANDSHAKE_FDS };

typedef union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FDS_MAX * sizeof(int))];
} rights_t;

static rmc_node_t *node;
static rmc_shm_t *shm;
static rmc_socket_name_t listener = {.size = sizeof listener.address};
static int kinds[KINDS]; /* the first is valid at any position in a handshake */

static void ignore(const rmc_event_t *event, void *arg)
{
    (void)event;
    (void)arg;
}

static void make_kinds(void)
{
    int ends[2];
    char path[32];

    kinds[0] = rmc_memfd_create("sound", sizeof(rmc_control_block_t));
    kinds[1] = rmc_memfd_create("short", 1);
    kinds[2] = memfd_create("unsealed", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", kinds[0]);
    kinds[3] = open(path, O_RDONLY);
    kinds[4] = open(path, O_PATH);
    kinds[5] = eventfd(0, 0);
    kinds[6] = socket(AF_UNIX, SOCK_STREAM, 0);
    if (ftruncate(kinds[2], sizeof(rmc_control_block_t)) != 0 || pipe(ends) != 0)
        abort();
    close(ends[0]);
    kinds[7] = ends[1];
}

int LLVMFuzzerInitialize(void)
{
    char job[32];
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;

    snprintf(job, sizeof job, "fuzz-%d", getpid());
    opts.job = job;
    opts.config_json = "{\"transports\": \"shm\", \"standby\": false}";
    opts.on_event = ignore;
    if (rmc_node_create(&opts, &node) != 0)
        abort();
    /* Now each rmc_progress looks at every descriptor. */
    rmc_node_fd(node);
    while (rmc_membership_is_discovering(rmc_node_membership(node)))
        rmc_progress(node, 0);
    shm =
        RMC_OWNER(rmc_adapter_transport(rmc_links_adapter(rmc_node_links(node), RMC_ADAPTER_LOCAL)),
                  rmc_shm_t, transport);
    getsockname(shm->listener.fd, (struct sockaddr *)&listener.address, &listener.size);
    make_kinds();
    return 0;
}

static uint8_t take(rmc_codec_t *input)
{
    uint8_t byte = 0;
    rmc_codec_u8(input, &byte);
    return byte;
}

static void send_with_fds(int fd, struct iovec body, size_t count, rmc_codec_t *input)
{
    rights_t rights = {.header = {CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};

    for (size_t i = 0; i < count; i++)
        memcpy(rights.bytes + CMSG_LEN(i * sizeof(int)), &kinds[take(input) % KINDS], sizeof(int));
    sendmsg(fd,
            &(struct msghdr){.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = rights.header.cmsg_len},
            MSG_NOSIGNAL);
}

/* Random bytes would never name the job. */
static void send_hello(int fd, rmc_codec_t *input)
{
    uint8_t bytes[RMC_PACKET_MIN];
    rmc_codec_t codec = rmc_codec_writer(bytes, sizeof bytes);
    rmc_hello_t hello = {.incarnation = {{take(input)}},
                         .rank = take(input),
                         .token = take(input),
                         .newest_version = take(input)};
    uint64_t id = rmc_name_id(&(rmc_name_t){.incarnation = hello.incarnation});

    snprintf(hello.job, sizeof hello.job, "%s", rmc_node_config(node)->job);
    rmc_codec_prefix(&codec, &(rmc_prefix_t){RMC_WIRE_VERSION, RMC_PACKET_HELLO, take(input), id,
                                             (uint32_t)rmc_hash_text(hello.job)});
    rmc_codec_hello(&codec, &hello);
    send(fd, bytes, (size_t)(codec.at - bytes), MSG_NOSIGNAL);
}

/* Writes to the wake flag and the control block, if the node's handshake has come. */
static void scribble(int fd, rmc_codec_t *input)
{
    rights_t rights;
    struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights};
    int fds[HANDSHAKE_FDS];

    if (recvmsg(fd, &message, MSG_PEEK) < 0 || message.msg_controllen == 0)
        return;
    memcpy(fds, rights.bytes + CMSG_LEN(0), sizeof fds);
    for (size_t i = ARENA; i < HANDSHAKE_FDS; i++) {
        uint8_t bytes[1024];
        memset(bytes, take(input), sizeof bytes);
        off_t offset = i == CONTROL_BLOCK ? 64 * take(input) : 0;
        bool is_written = pwrite(fds[i], bytes, i == CONTROL_BLOCK ? sizeof bytes : 8, offset) > 0;
        assert(is_written == (i != ARENA) && ftruncate(fds[i], 0) != 0);
        close(fds[i]);
    }
}

static void step(int fd, rmc_codec_t *input)
{
    uint8_t bytes[UINT8_MAX];
    uint32_t handshake[] = {RMC_WIRE_VERSION, 1};

    switch (take(input) % STEP_COUNT) {
    case STEP_SEND: {
        size_t size = take(input);
        rmc_codec_bytes(input, bytes, size);
        send_with_fds(fd, (struct iovec){bytes, size}, take(input) % (FDS_MAX + 1), input);
        break;
    }
    case STEP_HANDSHAKE:
        send_with_fds(fd, (struct iovec){handshake, sizeof handshake}, HANDSHAKE_FDS, input);
        break;
    case STEP_HELLO:
        send_hello(fd, input);
        break;
    case STEP_SCRIBBLE:
        scribble(fd, input);
        break;
    default:
        shutdown(fd, SHUT_RD);
    }
}

/* Descriptors are handed out lowest first, so a leak moves one of the next few. */
static int sum_of_free_fds(void)
{
    int fds[2 * FDS_MAX];
    int sum = 0;

    for (size_t i = 0; i < RMC_COUNT(fds); i++)
        sum += fds[i] = dup(kinds[0]);
    for (size_t i = 0; i < RMC_COUNT(fds); i++)
        rmc_close(&fds[i]);
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    rmc_codec_t input = rmc_codec_reader(data, size);
    int free_fds = sum_of_free_fds();

    int fd = rmc_shm_socket();
    if (connect(fd, (struct sockaddr *)&listener.address, listener.size) != 0)
        abort();
    rmc_progress(node, 0);
    for (int i = 0; i < STEPS_MAX && rmc_codec_left(&input) > 0; i++) {
        step(fd, &input);
        rmc_progress(node, 0);
    }
    close(fd);
    for (int rounds = 0; shm->connections[1] != NULL; rounds++) {
        assert(rounds < 2 * STEPS_MAX);
        rmc_progress(node, 0);
    }
    assert(rmc_links_open_count(rmc_node_links(node)) == 1 && sum_of_free_fds() == free_fds);
    return 0;
}
