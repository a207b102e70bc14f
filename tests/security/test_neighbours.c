/* A peer on the same host that misuses its socket, or the memory that it shares. */
#include "runtime/node.h"
#include "security/member.h"
#include "transports/shm/connection.h"
#include "transports/shm/listener.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HANDSHAKE_FDS = 3, FDS_MAX = 6 };

static rmc_job_t *job;
static member_t alice, bob, rogue;

static void start(void)
{
    job = rmc_job_create(&(rmc_job_transport_t){"shm", false, "{}"}, 3);
    member_start(&alice, job, 0, NULL);
    member_start(&bob, job, 1, NULL);
    member_meet(job, &alice, &bob);
}

static void stop(void)
{
    rmc_job_destroy(job);
}

TestSuite(neighbours, .init = start, .fini = stop, .timeout = 120);

static rmc_shm_t *shm_of(const member_t *member)
{
    return RMC_OWNER(
        rmc_adapter_transport(rmc_links_adapter(rmc_node_links(member->node), RMC_ADAPTER_LOCAL)),
        rmc_shm_t, transport);
}

static int count_fds(void)
{
    int count = 0;
    DIR *fds = opendir("/proc/self/fd");
    while (fds != NULL && readdir(fds) != NULL)
        count++;
    cr_assert(fds != NULL && closedir(fds) == 0);
    return count;
}

static bool has_hung_up(int fd)
{
    return poll(&(struct pollfd){.fd = fd}, 1, 0) == 1;
}

/* Sends Alice a handshake, and returns once she has hung up. Gives the version in her answer, or 0.
 */
static uint32_t send_refused_handshake(uint32_t version, const int *fds, size_t count)
{
    uint32_t handshake[] = {version, 77};
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(FDS_MAX * sizeof(int))];
    } rights = {.header = {CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){handshake, sizeof handshake},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = rights.header.cmsg_len};
    int fd = rmc_shm_socket();

    memcpy(rights.bytes + CMSG_LEN(0), fds, count * sizeof(int));
    cr_assert_eq(rmc_listener_connect(shm_of(&alice), fd, shm_of(&alice)->listener_id), 0);
    cr_assert_eq(sendmsg(fd, &message, 0), sizeof handshake);
    RMC_JOB_UNTIL(job, has_hung_up(fd));
    bool answered = recv(fd, handshake, sizeof handshake, 0) > 0;
    close(fd);
    return answered ? handshake[0] : 0;
}

Test(neighbours, odd_descriptors_are_refused_and_closed)
{
    int ends[2];
    int sound = rmc_memfd_create("sound", sizeof(rmc_control_block_t));
    int unsealed = memfd_create("unsealed", 0);
    cr_assert(ftruncate(unsealed, sizeof(rmc_control_block_t)) == 0 && pipe(ends) == 0);
    const int odd[] = {unsealed,         rmc_memfd_create("empty", 0), ends[1], eventfd(0, 0),
                       rmc_shm_socket(), open(".", O_RDONLY)};
    member_pass(job, &alice, &bob, "before");
    int before = count_fds();

    for (size_t i = 0; i < RMC_COUNT(odd) * HANDSHAKE_FDS; i++) {
        int fds[] = {sound, sound, sound};
        fds[i % HANDSHAKE_FDS] = odd[i / HANDSHAKE_FDS];
        send_refused_handshake(RMC_WIRE_VERSION, fds, HANDSHAKE_FDS);
    }
    for (size_t count = 0; count <= FDS_MAX; count++)
        send_refused_handshake(RMC_WIRE_VERSION, odd, count);

    cr_assert_leq(count_fds(), before);
    member_pass(job, &alice, &bob, "after");
    cr_assert(alice.joins == 1 && alice.troubles == 0);
}

Test(neighbours, another_version_is_counted_reported_and_told)
{
    for (int i = 0; i < 3; i++)
        cr_assert_eq(send_refused_handshake(i == 0 ? 1 : RMC_WIRE_VERSION + 1, &(int){0}, 0),
                     RMC_WIRE_VERSION);

    member_pass(job, &alice, &bob, "after");
    cr_assert_eq(member_stats(&alice).packets_invalid, 3);
    cr_assert(alice.errors == 1 && alice.error_status == RMC_EVERSION);
    cr_assert_not_null(strstr(alice.error_text, "on this host and speaks another version"));
}

static void start_rogue(void)
{
    member_start(&rogue, job, 2, NULL);
    RMC_JOB_UNTIL(job, rmc_channel_wait(alice.news, 2, 0) == 0 &&
                           rmc_channel_wait(bob.news, 2, 0) == 0 &&
                           rmc_channel_wait(rogue.news, 2, 0) == 0);
    member_pass(job, &rogue, &bob, "still sound");
    job->driven[2] = false;
}

/* Words that are zero, all ones, random, or close to a real position or sequence number. */
static void scribble(void *bytes, size_t size, uint64_t *seed)
{
    for (uint64_t *word = bytes; size >= sizeof *word; word++, size -= sizeof *word) {
        uint64_t noise = rmc_random(seed);
        const uint64_t values[] = {0, UINT64_MAX, noise, noise >> 56,
                                   RMC_LOG_ORIGIN + (noise >> 52)};
        *word = values[noise % RMC_COUNT(values)];
    }
}

Test(neighbours, corrupt_wake_flags_control_blocks_and_cursors_harm_no_other_peer)
{
    size_t in_use = offsetof(rmc_control_block_t, cursors[4]);
    uint64_t seed = 1;
    start_rogue();

    for (unsigned round = 0; round < 30; round++) {
        cr_assert_eq(rmc_send(alice.news, RMC_TAG_FIRST, "ping", 4, 0), 0);
        cr_assert_eq(rmc_send(bob.news, RMC_TAG_FIRST, "pong", 4, 0), 0);
        RMC_JOB_UNTIL(job, alice.received == round + 2 && bob.received == round + 2);
        for (uint32_t i = 1; i < shm_of(&rogue)->connection_count; i++) {
            rmc_connection_t *connection = shm_of(&rogue)->connections[i];
            scribble(connection->peer_wake_flag, sizeof(rmc_wake_flag_t), &seed);
            scribble(connection->peer_control_block, in_use, &seed);
            scribble(connection->control_block, in_use, &seed);
        }
        rmc_channel_drain(alice.news, 0);
    }
    rmc_job_close(job, 2, 0);
    RMC_JOB_UNTIL(job, rmc_channel_drain(alice.news, 0) != RMC_EAGAIN);
    member_pass(job, &alice, &bob, "after");
}

Test(neighbours, a_sleeper_whose_wake_flag_was_cleared_still_wakes)
{
    struct pollfd fd = {.fd = rmc_node_fd(bob.node), .events = POLLIN};
    rmc_wake_flag_t *wake_flag = shm_of(&bob)->wake_flag;

    member_pass(job, &alice, &bob, "first");
    RMC_JOB_UNTIL(job, poll(&fd, 1, 0) == 0);
    wake_flag->asleep = 0;
    cr_assert_eq(rmc_send(alice.news, RMC_TAG_FIRST, "second", 6, 0), 0);
    rmc_progress(alice.node, 0);
    wake_flag->raised = 0;

    while (bob.received < 2) {
        cr_assert_eq(poll(&fd, 1, RMC_JOB_PATIENCE_MS), 1);
        rmc_progress(bob.node, 0);
    }
}

static void assert_record_ends_stream(unsigned flags, size_t length, uint64_t payload)
{
    start_rogue();
    rmc_log_t *log = &rogue.news->shared.log;
    uint8_t *record = rmc_ring_at(&log->ring, rmc_log_tail(log));

    memcpy(record + RMC_RECORD_HEADER, &payload, sizeof payload);
    rmc_record_store(record, rmc_record_header(RMC_TAG_FIRST, flags, length));
    rmc_node_lock(rogue.node);
    uint64_t id = rmc_own_id(rmc_node_context(bob.node));
    rmc_link_notify(rmc_links_by_id(rmc_node_links(rogue.node), id), RMC_SIDE_RECEIVER, 0);
    rmc_node_unlock(rogue.node);

    RMC_JOB_UNTIL(job, bob.troubles > 0);
    cr_assert(bob.trouble.kind == RMC_EVENT_LOSS && bob.trouble.status == RMC_EPROTO);
    cr_assert(bob.trouble.peer.rank == 2 && bob.trouble.first_seq == 1 && bob.received == 1);
    job->driven[2] = true;
    member_pass(job, &alice, &bob, "after");
}

Test(neighbours, a_record_longer_than_its_log_ends_only_that_stream)
{
    assert_record_ends_stream(0, RMC_RECORD_LENGTH_MASK, 0);
}

Test(neighbours, an_oversized_table_of_parts_ends_only_that_stream)
{
    assert_record_ends_stream(RMC_PAYLOAD_IOVEC, 8, UINT64_MAX);
}

Test(neighbours, a_reassembled_message_of_unknown_kind_ends_only_that_stream)
{
    assert_record_ends_stream(RMC_RECORD_FIRST_FRAGMENT | RMC_RECORD_KIND, 64,
                              64 - RMC_FIRST_FRAGMENT_PREFIX);
}

Test(neighbours, a_fragment_longer_than_its_message_ends_only_that_stream)
{
    assert_record_ends_stream(RMC_RECORD_FIRST_FRAGMENT, 64, 1);
}
