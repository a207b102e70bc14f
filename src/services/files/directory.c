#include "services/files/directory.h"

#include "services/files/acl.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Bounds the stack and the descriptors, in trees that did not come from a manifest. */
#define DEPTH_MAX (2 * RMC_FILE_DEPTH_MAX)

DIR *rmc_listing_open(rmc_file_place_t place, bool may_be_mounted)
{
    struct statx status;
    int fd = rmc_file_place_open(place, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return NULL;

    bool is_refused = !may_be_mounted && statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
                      (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    DIR *directory = is_refused ? NULL : fdopendir(fd);
    if (directory == NULL) {
        close(fd);
        errno = is_refused ? EBUSY : ENOMEM;
    }
    return directory;
}

const char *rmc_listing_next(DIR *directory)
{
    for (;;) {
        errno = 0;
        const struct dirent *found = readdir(directory);
        if (found == NULL)
            return NULL;
        if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
            return found->d_name;
    }
}

void rmc_listing_close(DIR *directory)
{
    int cause = errno;

    if (directory != NULL)
        closedir(directory);
    errno = cause;
}

static bool remove_at(rmc_file_place_t place, unsigned depth)
{
    if (unlinkat(place.directory, place.name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR || depth == DEPTH_MAX)
        return false;

    DIR *directory = rmc_listing_open(place, false);
    if (directory == NULL && errno == EACCES &&
        fchmodat(place.directory, place.name, S_IRWXU, AT_SYMLINK_NOFOLLOW) == 0)
        directory = rmc_listing_open(place, false);
    if (directory == NULL)
        return false;
    fchmod(dirfd(directory), S_IRWXU);
    for (const char *name; (name = rmc_listing_next(directory)) != NULL;)
        remove_at((rmc_file_place_t){dirfd(directory), name}, depth + 1);
    closedir(directory);
    return unlinkat(place.directory, place.name, AT_REMOVEDIR) == 0;
}

bool rmc_directory_remove(rmc_file_place_t place)
{
    return remove_at(place, 0);
}

static bool copy_attributes(int from, int to, const struct stat *status)
{
    return fchown(to, status->st_uid, status->st_gid) == 0 &&
           fchmod(to, status->st_mode & ALLPERMS) == 0 && rmc_acl_copy(from, to) &&
           futimens(to, (struct timespec[]){status->st_atim, status->st_mtim}) == 0;
}

static bool is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

static bool carry_directory(rmc_file_place_t from, rmc_file_place_t to, rmc_carry_t *carry,
                            bool is_fresh, unsigned depth);

static int compare_inodes(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static const void *key_of(const struct stat *status)
{
    return (const void *)(uintptr_t)status->st_ino; // NOLINT(performance-no-int-to-ptr)
}

static bool was_carried(const rmc_carry_t *carry, const struct stat *status)
{
    return !S_ISDIR(status->st_mode) &&
           tfind(key_of(status), carry->linked, compare_inodes) != NULL;
}

static bool carry_file(rmc_file_place_t from, rmc_file_place_t to, rmc_carry_t *carry)
{
    struct stat status;

    if (linkat(from.directory, from.name, to.directory, to.name, 0) != 0)
        return errno == ENOENT;
    return fstatat(to.directory, to.name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
           tsearch(key_of(&status), carry->linked, compare_inodes) != NULL;
}

static void drop_removed(int from, DIR *to, const rmc_carry_t *carry)
{
    struct stat status;

    for (const char *name; (name = rmc_listing_next(to)) != NULL;) {
        if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT &&
            fstatat(dirfd(to), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            was_carried(carry, &status))
            unlinkat(dirfd(to), name, 0);
    }
}

/* An entry that vanishes meanwhile needs no carrying. */
static bool carry_entry(rmc_file_place_t from, rmc_file_place_t to, rmc_carry_t *carry,
                        bool is_wanted, unsigned depth)
{
    struct stat old;
    struct stat present;
    bool exists = fstatat(to.directory, to.name, &present, AT_SYMLINK_NOFOLLOW) == 0;
    bool may_be_stale = exists && is_wanted && carry->since != NULL && was_carried(carry, &present);

    if (!may_be_stale && (exists ? carry->since == NULL || !S_ISDIR(present.st_mode) : !is_wanted))
        return true;
    if (fstatat(from.directory, from.name, &old, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT;
    if (may_be_stale)
        return old.st_ino == present.st_ino ||
               renameat(from.directory, from.name, to.directory, to.name) == 0;
    if (exists)
        return !S_ISDIR(old.st_mode) || carry_directory(from, to, carry, false, depth);
    carry->found = true;
    if (!S_ISDIR(old.st_mode))
        return carry_file(from, to, carry);
    return mkdirat(to.directory, to.name, S_IRWXU) == 0 &&
           carry_directory(from, to, carry, true, depth);
}

/* `is_fresh`: `to` has just been made, to stand for `from`. */
static bool carry_directory(rmc_file_place_t from, rmc_file_place_t to, rmc_carry_t *carry,
                            bool is_fresh, unsigned depth)
{
    struct stat status;

    errno = ELOOP;
    DIR *source = depth < DEPTH_MAX ? rmc_listing_open(from, false) : NULL;
    DIR *target = source != NULL ? rmc_listing_open(to, false) : NULL;
    bool carried = target != NULL && fstat(dirfd(source), &status) == 0;
    bool is_wanted =
        carried && (is_fresh || carry->since == NULL || !is_before(status.st_mtim, *carry->since));

    if (is_wanted && !is_fresh && carry->since != NULL)
        drop_removed(dirfd(source), target, carry);
    for (const char *name; carried && (name = rmc_listing_next(source)) != NULL;) {
        carried = carry_entry((rmc_file_place_t){dirfd(source), name},
                              (rmc_file_place_t){dirfd(target), name}, carry, is_wanted, depth + 1);
        if (!carried)
            snprintf(carry->failed, sizeof carry->failed, "%s", name);
    }
    carried = carried && errno == 0 &&
              (!is_fresh || copy_attributes(dirfd(source), dirfd(target), &status));
    rmc_listing_close(source);
    rmc_listing_close(target);
    return carried;
}

bool rmc_directory_carry(rmc_file_place_t from, rmc_file_place_t to, rmc_carry_t *carry)
{
    return carry_directory(from, to, carry, false, 0);
}
