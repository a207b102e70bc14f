#include "services/files/scan.h"

#include "services/files/acl.h"
#include "services/files/directory.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A file that has several names. */
typedef struct linked {
    dev_t device;
    ino_t inode;
    uint32_t index;
} linked_t;

typedef struct scan {
    rmc_manifest_t *manifest;
    const char *const *exclude;
    void *linked;                                         /* a tree for tsearch */
    char path[(RMC_FILE_DEPTH_MAX + 1) * (NAME_MAX + 1)]; /* from the top's name on */
} scan_t;

static bool matches(const char *given, const char *path, bool is_directory)
{
    char pattern[PATH_MAX];
    size_t length = strlen(given);
    bool wants_directory = length > 0 && given[length - 1] == '/';
    size_t anchor = given[0] == '/' ? 1 : strncmp(given, "./", 2) == 0 ? 2 : 0;

    if ((wants_directory && !is_directory) || length <= anchor)
        return false;
    snprintf(pattern, sizeof pattern, "%.*s", (int)(length - anchor - wants_directory),
             given + anchor);
    if (anchor > 0)
        return fnmatch(pattern, strchr(path, '/') + 1, FNM_PATHNAME) == 0;
    for (const char *tail = path;; tail++) {
        if (fnmatch(pattern, tail, FNM_PATHNAME) == 0)
            return true;
        if ((tail = strchr(tail, '/')) == NULL)
            return false;
    }
}

static bool is_excluded(const scan_t *scan, bool is_directory)
{
    for (const char *const *each = scan->exclude; each != NULL && *each != NULL; each++) {
        if (matches(*each, scan->path, is_directory))
            return true;
    }
    return false;
}

static int compare_linked(const void *a, const void *b)
{
    const linked_t *left = a;
    const linked_t *right = b;

    if (left->device != right->device)
        return left->device < right->device ? -1 : 1;
    return (left->inode > right->inode) - (left->inode < right->inode);
}

/* Makes `entry`, which is about to be added, a hard link if its file has been met. */
static bool note_hard_link(scan_t *scan, const struct stat *status, rmc_file_entry_t *entry)
{
    linked_t *fresh = malloc(sizeof *fresh);
    if (fresh == NULL)
        return false;

    *fresh = (linked_t){status->st_dev, status->st_ino, scan->manifest->count};
    linked_t **found = tsearch(fresh, &scan->linked, compare_linked);
    if (found != NULL && *found == fresh)
        return true;
    free(fresh);
    if (found != NULL)
        *entry = (rmc_file_entry_t){
            .type = RMC_ENTRY_HARD_LINK, .parent = entry->parent, .original = (*found)->index};
    return found != NULL;
}

static int add_contents(scan_t *scan, uint32_t index, int fd);

static int refuse_special(scan_t *scan, uint32_t parent, const char *name)
{
    return rmc_manifest_fail(scan->manifest, parent, name, RMC_EINVAL,
                             "not a file, a directory or a link; exclude it");
}

static int add_opened(scan_t *scan, uint32_t parent, const char *name, int fd)
{
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0 || !rmc_acl_narrow_mode(fd, &status.st_mode))
        return rmc_manifest_fail_errno(scan->manifest, parent, name);
    rmc_file_entry_t entry = {
        .parent = parent, .mode = status.st_mode & ALLPERMS, .modified = status.st_mtim};
    if (S_ISDIR(status.st_mode)) {
        entry.type = RMC_ENTRY_DIRECTORY;
        int rc = rmc_manifest_add(scan->manifest, entry, name, "");
        return rc != 0 ? rc : add_contents(scan, scan->manifest->count - 1, fd);
    }
    if (!S_ISREG(status.st_mode))
        return refuse_special(scan, parent, name);
    entry.size = (uint64_t)status.st_size;
    entry.stored_size = (uint64_t)MIN(status.st_size, status.st_blocks * S_BLKSIZE);
    if (status.st_nlink > 1 && !note_hard_link(scan, &status, &entry))
        return rmc_manifest_fail_errno(scan->manifest, parent, name);
    return rmc_manifest_add(scan->manifest, entry, name, "");
}

/* Not inlined, so that its buffer is no part of each level of the recursion. */
__attribute__((noinline)) static int add_link(scan_t *scan, uint32_t parent, rmc_file_place_t place,
                                              const struct stat *status)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(place.directory, place.name, target, sizeof target - 1);
    rmc_file_entry_t entry = {
        .type = RMC_ENTRY_SYMBOLIC_LINK, .parent = parent, .modified = status->st_mtim};

    if (length < 0)
        return rmc_manifest_fail_errno(scan->manifest, parent, place.name);
    target[length] = '\0';
    return rmc_manifest_add(scan->manifest, entry, place.name, target);
}

static int add_child(scan_t *scan, uint32_t parent, rmc_file_place_t place)
{
    struct stat status;

    /* Merely opening a device may do something. */
    if (fstatat(place.directory, place.name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return is_excluded(scan, false)
                   ? 0
                   : rmc_manifest_fail_errno(scan->manifest, parent, place.name);
    if (is_excluded(scan, S_ISDIR(status.st_mode)))
        return 0;
    if (S_ISLNK(status.st_mode))
        return add_link(scan, parent, place, &status);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return refuse_special(scan, parent, place.name);

    int fd = rmc_file_place_open(place, O_RDONLY);
    int rc = add_opened(scan, parent, place.name, fd);
    if (fd >= 0)
        close(fd);
    return rc;
}

static int add_contents(scan_t *scan, uint32_t index, int fd)
{
    DIR *directory = rmc_listing_open((rmc_file_place_t){fd, "."}, true);
    size_t length = strlen(scan->path);
    int rc = 0;

    for (const char *name; directory != NULL && (name = rmc_listing_next(directory)) != NULL;) {
        snprintf(scan->path + length, sizeof scan->path - length, "/%s", name);
        if ((rc = add_child(scan, index, (rmc_file_place_t){fd, name})) != 0)
            break;
    }
    if (rc == 0 && errno != 0)
        rc = rmc_manifest_fail_errno(scan->manifest, index, NULL);
    rmc_listing_close(directory);
    return rc;
}

int rmc_scan(rmc_manifest_t *manifest, int top, const char *name, const char *const *exclude)
{
    scan_t *scan = calloc(1, sizeof *scan);
    if (scan == NULL)
        return rmc_manifest_fail(manifest, 0, name, RMC_ENOMEM, "out of memory");

    scan->manifest = manifest;
    scan->exclude = exclude;
    snprintf(scan->path, sizeof scan->path, "%s", name);
    int rc = add_opened(scan, 0, name, top);
    tdestroy(scan->linked, free);
    free(scan);
    return rc;
}
