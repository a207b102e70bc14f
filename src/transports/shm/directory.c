#include "transports/shm/directory.h"

#include "transports/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOB_PREFIX "rmcast-%016" PRIx64 "-"
#define TEMPORARY_SUFFIX ".new"

/* An attempt fails only if a node that starts at the same moment removes the temporary file. */
#define TRIES 100

/* Going through the directory's descriptor lifts the limit of 107 bytes on a socket's path. */
static rmc_socket_name_t name_of(const rmc_shm_t *shm, uint32_t listener_id, const char *suffix)
{
    rmc_socket_name_t name = {.address.sun_family = AF_UNIX, .size = sizeof name.address};
    snprintf(name.address.sun_path, sizeof name.address.sun_path,
             "/proc/thread-self/fd/%d/" JOB_PREFIX "%08" PRIx32 "%s", shm->directory_fd,
             shm->job_hash, listener_id, suffix);
    return name;
}

rmc_socket_name_t rmc_directory_socket_name(const rmc_shm_t *shm, uint32_t listener_id)
{
    return name_of(shm, listener_id, "");
}

/* Any user who can enter the directory may connect; rmc_shm_check_peer then checks the user. */
static int try_listen(rmc_shm_t *shm)
{
    uint32_t listener_id;
    if (getentropy(&listener_id, sizeof listener_id) != 0)
        return -1;
    listener_id %= RMC_LISTENER_NONE;

    rmc_socket_name_t temporary = name_of(shm, listener_id, TEMPORARY_SUFFIX);
    rmc_socket_name_t name = name_of(shm, listener_id, "");
    shm->listener.fd = rmc_shm_socket();
    if (shm->listener.fd < 0 || rmc_shm_listen(shm->listener.fd, &temporary) != 0 ||
        fchmodat(AT_FDCWD, temporary.address.sun_path, DEFFILEMODE, AT_SYMLINK_NOFOLLOW) != 0 ||
        rename(temporary.address.sun_path, name.address.sun_path) != 0) {
        rmc_close(&shm->listener.fd);
        return -1;
    }
    shm->listener_id = listener_id;
    return 0;
}

int rmc_directory_listen(rmc_shm_t *shm, rmc_error_t *error)
{
    shm->directory_fd = open(shm->settings->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (shm->directory_fd < 0)
        return rmc_fail_errno(error, "shm.path: cannot open the folder %s", shm->settings->path);
    shm->transport.host_id = rmc_identify_file(shm->settings->path);
    if (shm->transport.host_id == 0)
        return rmc_fail_errno(error, "shm.path: cannot read this host's boot_id in /proc");

    for (int i = 0; i < TRIES; i++) {
        if (try_listen(shm) == 0)
            return 0;
        if (errno != ENOENT)
            break;
    }
    return rmc_fail_errno(error, "shm.path: cannot make a socket in %s", shm->settings->path);
}

void rmc_directory_close(rmc_shm_t *shm)
{
    if (shm->directory_fd >= 0 && shm->listener.fd >= 0)
        unlink(name_of(shm, shm->listener_id, "").address.sun_path);
    rmc_close(&shm->directory_fd);
}

/* The owner of a temporary file has yet to scan the directory, and will find this node then. */
static int probe(rmc_shm_t *shm, uint32_t listener_id, bool is_temporary)
{
    rmc_socket_name_t name = name_of(shm, listener_id, is_temporary ? TEMPORARY_SUFFIX : "");
    int fd = rmc_shm_socket();
    if (fd < 0)
        return RMC_ESYSTEM;

    int rc = is_temporary ? 0 : rmc_listener_probe(shm, listener_id, &fd);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&name.address, name.size) != 0 &&
        errno == ECONNREFUSED)
        unlink(name.address.sun_path);
    rmc_close(&fd);
    return rc;
}

int rmc_directory_probe_all(rmc_shm_t *shm)
{
    char prefix[32];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, JOB_PREFIX, shm->job_hash);
    struct dirent **entries;
    int count = scandirat(shm->directory_fd, ".", &entries, NULL, NULL);
    if (count < 0)
        return RMC_ESYSTEM;

    int rc = 0;
    for (int i = 0; i < count; i++) {
        if (rc == 0 && strncmp(entries[i]->d_name, prefix, length) == 0) {
            char *suffix;
            uint32_t listener_id = (uint32_t)strtoul(entries[i]->d_name + length, &suffix, 16);
            rc = listener_id != shm->listener_id ? probe(shm, listener_id, *suffix != '\0') : 0;
        }
        free(entries[i]);
    }
    free(entries);
    return rc;
}
