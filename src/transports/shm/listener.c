#include "transports/shm/listener.h"

#include "transports/os.h"
#include "transports/shm/connection.h"
#include "transports/shm/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

static rmc_socket_name_t name_for(const rmc_shm_t *shm, const char *kind, uint32_t number)
{
    rmc_socket_name_t name = {.address.sun_family = AF_UNIX};
    int length = snprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1,
                          "rmcast/%" PRIu32 "/%016" PRIx64 "/%s%" PRIu32, shm->series,
                          shm->job_hash, kind, number);
    name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return name;
}

int rmc_shm_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int rmc_shm_listen(int fd, const rmc_socket_name_t *name)
{
    return bind(fd, (const struct sockaddr *)&name->address, name->size) == 0
               ? listen(fd, SOMAXCONN)
               : -1;
}

static int connect_to(int fd, rmc_socket_name_t name)
{
    return connect(fd, (struct sockaddr *)&name.address, name.size);
}

int rmc_listener_connect(const rmc_shm_t *shm, int fd, uint32_t listener_id)
{
    return connect_to(fd, shm->directory_fd >= 0 ? rmc_directory_socket_name(shm, listener_id)
                                                 : name_for(shm, "", listener_id));
}

static bool may_join(const rmc_shm_t *shm, uid_t user)
{
    bool listed = user == shm->user;
    for (size_t i = 0; i < shm->settings->user_count; i++)
        listed |= user == shm->settings->users[i];
    return listed;
}

/* In a user namespace, every user that it does not map shows as this one (user_namespaces(7)). */
#define OVERFLOW_USER 65534

static bool maps_every_user(void)
{
    char map[64] = "";
    int fd = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, map, sizeof map - 1) > 0;

    rmc_close(&fd);
    return known && strstr(map, " 4294967295\n") != NULL;
}

/* The kernel checks the right to signal a process against the real user, mapped or not. */
static bool is_identified(const struct ucred *peer)
{
    return peer->uid != OVERFLOW_USER || (peer->pid != 0 && kill(peer->pid, 0) == 0) ||
           maps_every_user();
}

int rmc_shm_check_peer(const rmc_shm_t *shm, int fd, uid_t *user, int *pidfd)
{
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;

    *pidfd = -1;
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    *user = peer.uid;
    if (!may_join(shm, peer.uid) || !is_identified(&peer)) {
        errno = EACCES;
        return -1;
    }
    if (peer.pid == 0)
        return 0;
    *pidfd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    return *pidfd < 0 && (errno == ESRCH || errno == EMFILE || errno == ENFILE) ? -1 : 0;
}

/* A rank's name may also be held by a child of a dead node, or by another user. */
static bool is_claimant_alive(const rmc_shm_t *shm, rmc_socket_name_t name)
{
    struct pollfd watched[] = {{.fd = rmc_shm_socket()}, {.fd = -1, .events = POLLIN}};
    bool alive = connect_to(watched[0].fd, name) == 0 &&
                 rmc_shm_check_peer(shm, watched[0].fd, &(uid_t){0}, &watched[1].fd) == 0 &&
                 poll(watched, 2, 0) == 0;

    rmc_close(&watched[0].fd);
    rmc_close(&watched[1].fd);
    return alive;
}

static int claim_rank(rmc_shm_t *shm, const rmc_shm_opts_t *opts, rmc_error_t *error)
{
    rmc_socket_name_t name = name_for(shm, "rank", opts->rank);

    shm->rank_fd = rmc_shm_socket();
    if (shm->rank_fd >= 0 && rmc_shm_listen(shm->rank_fd, &name) == 0)
        return 0;
    if (errno != EADDRINUSE)
        return rmc_fail_errno(error, "cannot make a Unix socket");
    if (!is_claimant_alive(shm, name))
        return 0;
    return rmc_fail(error, RMC_ERANK,
                    "rank %" PRIu32 " of job \"%s\" is held by another live node on this host",
                    opts->rank, opts->job);
}

/* The user's number outside this user namespace, so that root in one is not taken for the host's.
 */
static uint32_t outer_user(uid_t user)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    uint32_t outer = user;
    char line[64];

    while (map != NULL && fgets(line, sizeof line, map) != NULL) {
        char *at = line;
        unsigned long inside = strtoul(at, &at, 10), outside = strtoul(at, &at, 10);
        if (user - inside < strtoul(at, NULL, 10))
            outer = (uint32_t)(outside + user - inside);
    }
    if (map != NULL)
        fclose(map);
    return outer;
}

/* Nodes meet if they have the same names in the same network namespace. Those that admit other
 * users share one series of names, and the rest have one for their user. */
static void choose_series(rmc_shm_t *shm)
{
    uint64_t state = rmc_identify_file(RMC_NETWORK_NAMESPACE);
    struct utsname system = {0};

    /* A service manager may hide the boot_id. */
    if (state == 0 && uname(&system) == 0)
        state = rmc_hash_text(system.nodename) ^ rmc_identify_network_namespace();
    shm->series = shm->settings->user_count > 0 ? UINT32_MAX : outer_user(shm->user);
    state = rmc_random(&state) ^ shm->series;
    shm->transport.host_id = rmc_random(&state);
}

int rmc_listener_open(rmc_shm_t *shm, const rmc_shm_opts_t *opts, rmc_error_t *error)
{
    choose_series(shm);
    int rc = opts->rank != RMC_RANK_NONE ? claim_rank(shm, opts, error) : 0;
    if (rc != 0)
        return rc;

    shm->listener.fd = rmc_shm_socket();
    for (; shm->listener.fd >= 0 && shm->listener_id < RMC_SHM_NODES_MAX; shm->listener_id++) {
        rmc_socket_name_t name = name_for(shm, "", shm->listener_id);
        if (rmc_shm_listen(shm->listener.fd, &name) == 0)
            return 0;
        if (errno != EADDRINUSE)
            break;
    }
    if (shm->listener_id < RMC_SHM_NODES_MAX)
        return rmc_fail_errno(error, "cannot listen on a Unix socket");
    return rmc_fail(error, RMC_ELIMIT, "job \"%s\" already has %u nodes on this host", opts->job,
                    RMC_SHM_NODES_MAX);
}

int rmc_listener_probe(rmc_shm_t *shm, uint32_t listener_id, int *fd)
{
    bool connected = rmc_listener_connect(shm, *fd, listener_id) == 0;
    if (!connected && errno != EAGAIN)
        return 0;

    int rc = rmc_connection_add_outgoing(shm, *fd, listener_id, connected);
    *fd = -1;
    return rc;
}

int rmc_listeners_probe_all(rmc_shm_t *shm)
{
    int fd = -1;
    int rc = 0;

    for (uint32_t listener_id = 0; listener_id < RMC_SHM_NODES_MAX && rc == 0; listener_id++) {
        if (listener_id == shm->listener_id)
            continue;
        if (fd < 0 && (fd = rmc_shm_socket()) < 0)
            return RMC_ESYSTEM;
        rc = rmc_listener_probe(shm, listener_id, &fd);
    }
    rmc_close(&fd);
    return rc;
}
