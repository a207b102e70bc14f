#include "services/files/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Opening a named pipe must not wait. */
#define OPEN_FLAGS (O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)

#define CHANGED "it changed while it was being sent"
#define SPECIAL "not a file, a directory or a link"

static void close_file(rmc_source_t *source)
{
    if (source->file >= 0)
        close(source->file);
    source->file = -1;
}

static int enter(rmc_source_t *source)
{
    DIR *directory = fdopendir(source->file);
    if (directory == NULL)
        return rmc_walk_fail_errno(&source->walk);

    source->file = -1;
    rewinddir(directory);
    source->directories[source->walk.depth] = directory;
    rmc_walk_enter(&source->walk);
    return 0;
}

static void leave(rmc_source_t *source)
{
    rmc_walk_leave(&source->walk);
    closedir(source->directories[source->walk.depth]);
}

static int fail_at_entry(rmc_source_t *source, const char *why)
{
    int cause = errno;

    source->entry.step = RMC_STEP_FILE;
    rmc_walk_visit(&source->walk, &source->entry);
    errno = cause;
    return why != NULL ? rmc_walk_fail(&source->walk, RMC_EINVAL, why)
                       : rmc_walk_fail_errno(&source->walk);
}

/* Takes `fd`, the result of opening the entry. */
static int visit(rmc_source_t *source, int fd)
{
    rmc_file_entry_t *entry = &source->entry;
    struct stat *opened = &source->opened;

    source->file = fd;
    if (fd < 0 || fstat(fd, opened) != 0)
        return fail_at_entry(source, NULL);
    if (!S_ISREG(opened->st_mode) && !S_ISDIR(opened->st_mode))
        return fail_at_entry(source, SPECIAL);

    entry->step = S_ISDIR(opened->st_mode) ? RMC_STEP_ENTER : RMC_STEP_FILE;
    entry->mode = opened->st_mode & RMC_MODE_KEPT;
    entry->size = source->left = S_ISDIR(opened->st_mode) ? 0 : (uint64_t)opened->st_size;
    int rc = rmc_walk_visit(&source->walk, entry);
    if (rc == 0 && entry->step == RMC_STEP_FILE)
        rmc_checksum_begin(&source->checksum);
    return rc == 0 && entry->step == RMC_STEP_ENTER ? enter(source) : rc;
}

static int visit_in(rmc_source_t *source, int directory)
{
    rmc_file_entry_t *entry = &source->entry;
    struct stat status;

    /* Merely opening a device may do something. */
    if (fstatat(directory, entry->name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return fail_at_entry(source, NULL);
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))
        return visit(source, openat(directory, entry->name, OPEN_FLAGS | O_NOFOLLOW));
    if (!S_ISLNK(status.st_mode))
        return fail_at_entry(source, SPECIAL);

    ssize_t length = readlinkat(directory, entry->name, entry->target, sizeof entry->target - 1);
    if (length < 0)
        return fail_at_entry(source, NULL);
    entry->target[length] = '\0';
    entry->step = RMC_STEP_LINK;
    return rmc_walk_visit(&source->walk, entry);
}

static int next_entry(rmc_source_t *source)
{
    rmc_file_entry_t *entry = &source->entry;
    const struct dirent *found;

    entry->mode = 0;
    entry->size = 0;
    entry->name[0] = entry->target[0] = '\0';
    entry->step = source->walk.depth > 0 ? RMC_STEP_LEAVE : RMC_STEP_END;
    if (!source->begun) {
        source->begun = true;
        memcpy(entry->name, source->name, sizeof entry->name);
        return visit(source, fcntl(source->top, F_DUPFD_CLOEXEC, 0));
    }
    if (entry->step == RMC_STEP_END)
        return 0;

    DIR *directory = source->directories[source->walk.depth - 1];
    do {
        errno = 0;
        found = readdir(directory);
    } while (found != NULL &&
             (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0));
    if (found != NULL) {
        snprintf(entry->name, sizeof entry->name, "%s", found->d_name);
        return visit_in(source, dirfd(directory));
    }
    if (errno != 0)
        return rmc_walk_fail_errno(&source->walk);
    leave(source);
    return 0;
}

/* Fails if the tree's size differs from the first walk's, as when a directory is copied into
 * itself. */
int rmc_source_next(rmc_source_t *source)
{
    int rc = next_entry(source);
    if (rc != 0)
        return rc;

    source->walked_bytes += source->entry.size;
    bool changed = source->entry.step == RMC_STEP_END ? source->walked_bytes != source->total_bytes
                                                      : source->walked_bytes > source->total_bytes;
    if (!changed)
        return 0;
    snprintf(source->walk.path, sizeof source->walk.path, "%s", source->name);
    return rmc_walk_fail(&source->walk, RMC_ESYSTEM, CHANGED);
}

int rmc_source_read(rmc_source_t *source, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(source->file, (char *)data + done, size - done,
                              (off_t)(source->entry.size - source->left));
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return count < 0 ? rmc_walk_fail_errno(&source->walk)
                             : rmc_walk_fail(&source->walk, RMC_ESYSTEM, CHANGED);
        done += (size_t)count;
        source->left -= (uint64_t)count;
    }
    rmc_checksum_add(&source->checksum, data, size);
    return 0;
}

int rmc_source_end_file(rmc_source_t *source, uint8_t sum[RMC_CHECKSUM_SIZE])
{
    const struct stat *opened = &source->opened;
    struct stat now;

    /* Files in /proc claim to be empty. */
    ssize_t more = pread(source->file, &(char){0}, 1, opened->st_size);
    if (more < 0 || fstat(source->file, &now) != 0)
        return rmc_walk_fail_errno(&source->walk);
    if (more > 0 || now.st_mtim.tv_sec != opened->st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened->st_mtim.tv_nsec)
        return rmc_walk_fail(&source->walk, RMC_ESYSTEM, CHANGED);
    close_file(source);
    return rmc_checksum_end(&source->checksum, sum);
}

/* The last part of the path or, where that is "." or "..", of the directory's real path. */
static int name_from_path(rmc_source_t *source, const char *path)
{
    char real[PATH_MAX];
    size_t end = strlen(path);

    while (end > 1 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end);
    const char *last = slash != NULL ? slash + 1 : path;
    size_t length = end - (size_t)(last - path);
    if (length <= 2 && strspn(last, ".") == length) {
        if (realpath(path, real) == NULL)
            return rmc_walk_fail_errno(&source->walk);
        last = strrchr(real, '/') + 1;
        length = strlen(last);
    }
    if (length == 0)
        return rmc_walk_fail(&source->walk, RMC_EINVAL, "the root has no name to be sent under");
    snprintf(source->name, sizeof source->name, "%.*s", (int)length, last);
    return 0;
}

int rmc_source_open(rmc_source_t *source, const char *path, const char *name)
{
    struct stat status;

    source->top = source->file = -1;
    snprintf(source->walk.path, sizeof source->walk.path, "%s", path);
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return rmc_walk_fail(&source->walk, RMC_EINVAL, "not a file or a directory");
    source->top = open(path, OPEN_FLAGS);
    if (source->top < 0)
        return rmc_walk_fail_errno(&source->walk);
    if (name != NULL && snprintf(source->name, sizeof source->name, "%s", name) > NAME_MAX)
        return rmc_walk_fail(&source->walk, RMC_EINVAL, "its new name is over 255 bytes long");

    int rc = name == NULL ? name_from_path(source, path) : 0;
    while (rc == 0 && (rc = next_entry(source)) == 0 && source->entry.step != RMC_STEP_END) {
        source->total_bytes += source->entry.size;
        close_file(source);
    }
    source->begun = false;
    return rc;
}

void rmc_source_fini(rmc_source_t *source)
{
    close_file(source);
    while (source->walk.depth > 0)
        leave(source);
    if (source->top >= 0)
        close(source->top);
    rmc_checksum_fini(&source->checksum);
}
