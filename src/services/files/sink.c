#include "services/files/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWN_DESCRIPTORS "/proc/thread-self/fd"

static int current_directory(const rmc_sink_t *sink)
{
    return sink->directories[sink->walk.depth].fd;
}

static int out_of_order(rmc_sink_t *sink)
{
    return rmc_walk_fail(&sink->walk, RMC_EPROTO, "the sender broke the protocol");
}

void rmc_sink_init(rmc_sink_t *sink, int directory, bool replace, uint64_t id)
{
    *sink = (rmc_sink_t){.replace = replace, .directories[0].fd = directory, .file = -1};
    snprintf(sink->temporary, sizeof sink->temporary, ".rmcast-%016" PRIx64, id);
}

static int enter(rmc_sink_t *sink, const rmc_file_entry_t *entry)
{
    bool made = mkdirat(current_directory(sink), entry->name, S_IRWXU) == 0;
    if (!made && errno != EEXIST)
        return rmc_walk_fail_errno(&sink->walk);

    int fd = openat(current_directory(sink), entry->name,
                    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return rmc_walk_fail(&sink->walk, RMC_EEXIST, "it exists, and is not a directory");
    if (fd < 0)
        return rmc_walk_fail_errno(&sink->walk);
    rmc_walk_enter(&sink->walk);
    sink->directories[sink->walk.depth].fd = fd;
    sink->directories[sink->walk.depth].mode = made ? (int)(entry->mode & RMC_MODE_KEPT) : -1;
    return 0;
}

static int leave(rmc_sink_t *sink)
{
    int fd = current_directory(sink);
    int mode = sink->directories[sink->walk.depth].mode;

    rmc_walk_leave(&sink->walk);
    int rc = mode < 0 || fchmod(fd, (mode_t)mode) == 0 ? 0 : rmc_walk_fail_errno(&sink->walk);
    close(fd);
    return rc;
}

/* Moves the temporary entry into place. */
static int publish(rmc_sink_t *sink)
{
    int fd = current_directory(sink);
    int rc = renameat2(fd, sink->temporary, fd, sink->name, sink->replace ? 0 : RENAME_NOREPLACE);

    /* NFS cannot rename without replacing. */
    if (rc != 0 && errno == EINVAL && (rc = linkat(fd, sink->temporary, fd, sink->name, 0)) == 0)
        unlinkat(fd, sink->temporary, 0);
    sink->has_temporary = rc != 0;
    return rc == 0 ? 0 : rmc_walk_fail_errno(&sink->walk);
}

static int make_link(rmc_sink_t *sink, const rmc_file_entry_t *entry)
{
    sink->has_temporary = symlinkat(entry->target, current_directory(sink), sink->temporary) == 0;
    return sink->has_temporary ? publish(sink) : rmc_walk_fail_errno(&sink->walk);
}

/* Checks at the start for what would fail the file at its end, or would raise SIGXFSZ. */
static int check_destination(rmc_sink_t *sink, const rmc_file_entry_t *entry)
{
    struct stat old;
    struct rlimit limit;
    bool exists = fstatat(current_directory(sink), entry->name, &old, AT_SYMLINK_NOFOLLOW) == 0;

    if (exists && (!sink->replace || S_ISDIR(old.st_mode)))
        errno = sink->replace ? EISDIR : EEXIST;
    else if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && entry->size > limit.rlim_cur)
        errno = EFBIG;
    else
        return 0;
    return rmc_walk_fail_errno(&sink->walk);
}

/* With O_TMPFILE the file has no name until it is complete, so not even kill -9 leaves a partial
 * file. */
static int begin_file(rmc_sink_t *sink, const rmc_file_entry_t *entry)
{
    int rc = check_destination(sink, entry);
    if (rc != 0)
        return rc;

    if (access(OWN_DESCRIPTORS, X_OK) == 0)
        sink->file = openat(current_directory(sink), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (sink->file < 0) {
        sink->file = openat(current_directory(sink), sink->temporary,
                            O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
        sink->has_temporary = sink->file >= 0;
    }
    if (sink->file < 0)
        return rmc_walk_fail_errno(&sink->walk);
    sink->mode = entry->mode & RMC_MODE_KEPT;
    sink->left = entry->size;
    rmc_checksum_begin(&sink->checksum);
    return 0;
}

int rmc_sink_step(rmc_sink_t *sink, const rmc_file_entry_t *entry)
{
    if (sink->file >= 0 || entry->step > RMC_STEP_END)
        return out_of_order(sink);
    if (entry->step == RMC_STEP_LEAVE)
        return sink->walk.depth > 0 ? leave(sink) : out_of_order(sink);
    if (entry->step == RMC_STEP_END)
        return sink->walk.depth == 0 ? 0 : out_of_order(sink);

    int rc = rmc_walk_visit(&sink->walk, entry);
    if (rc != 0)
        return rc;
    memcpy(sink->name, entry->name, sizeof sink->name);
    if (entry->step == RMC_STEP_ENTER)
        return enter(sink, entry);
    return entry->step == RMC_STEP_LINK ? make_link(sink, entry) : begin_file(sink, entry);
}

int rmc_sink_write(rmc_sink_t *sink, rmc_bytes_t bytes)
{
    if (sink->file < 0 || bytes.size > sink->left)
        return out_of_order(sink);

    sink->left -= bytes.size;
    rmc_checksum_add(&sink->checksum, bytes.data, bytes.size);
    for (size_t done = 0; done < bytes.size;) {
        ssize_t count = write(sink->file, (const char *)bytes.data + done, bytes.size - done);
        if (count < 0 && errno != EINTR)
            return rmc_walk_fail_errno(&sink->walk);
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

int rmc_sink_end_file(rmc_sink_t *sink, rmc_bytes_t sum)
{
    uint8_t own[RMC_CHECKSUM_SIZE];
    char path[sizeof OWN_DESCRIPTORS + 16];
    int file = sink->file;

    if (file < 0 || sink->left > 0 || sum.size != sizeof own)
        return out_of_order(sink);
    if (rmc_checksum_end(&sink->checksum, own) != 0)
        return rmc_walk_fail(&sink->walk, RMC_ENOMEM, "cannot compute its checksum");
    if (memcmp(own, sum.data, sizeof own) != 0)
        return rmc_walk_fail(&sink->walk, RMC_ELOST, "its checksum is wrong");

    snprintf(path, sizeof path, OWN_DESCRIPTORS "/%d", file);
    if (!sink->has_temporary)
        sink->has_temporary = linkat(AT_FDCWD, path, current_directory(sink), sink->temporary,
                                     AT_SYMLINK_FOLLOW) == 0;
    if (!sink->has_temporary || fchmod(file, sink->mode) != 0)
        return rmc_walk_fail_errno(&sink->walk);
    /* A network file system may report a full disk only now. */
    sink->file = -1;
    return close(file) == 0 ? publish(sink) : rmc_walk_fail_errno(&sink->walk);
}

void rmc_sink_fini(rmc_sink_t *sink)
{
    if (sink->file >= 0)
        close(sink->file);
    if (sink->has_temporary)
        unlinkat(current_directory(sink), sink->temporary, 0);
    while (sink->walk.depth > 0)
        leave(sink);
    rmc_checksum_fini(&sink->checksum);
}
