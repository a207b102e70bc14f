/* Putting the new copy in place. It is complete and on disk before one rename shows it, so a crash
 * at any moment leaves the old copy or the new one. */
#include "services/files/acl.h"
#include "services/files/directory.h"
#include "services/files/sink.h"
#include "services/timing.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

static bool is_tree(const rmc_sink_t *sink)
{
    return sink->manifest.entries[0].type == RMC_ENTRY_DIRECTORY;
}

static bool stat_place(rmc_file_place_t place, struct stat *status)
{
    return fstatat(place.directory, place.name, status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool set_time(rmc_file_place_t place, struct timespec modified)
{
    return utimensat(place.directory, place.name,
                     (struct timespec[]){{.tv_nsec = UTIME_OMIT}, modified},
                     AT_SYMLINK_NOFOLLOW) == 0;
}

/* One call for a tree is many times as fast as one for each file. */
static bool sync_copy(const rmc_sink_t *sink, int top)
{
    return (is_tree(sink) ? syncfs(top) : fsync(top)) == 0;
}

/* Whoever put the files there may not have synced them. A directory that is another user's keeps
 * its time. */
static int keep_old(rmc_sink_t *sink)
{
    struct stat status;

    for (uint32_t i = 0; i < sink->manifest.count; i++) {
        const rmc_file_entry_t *entry = &sink->manifest.entries[i];
        if (entry->type == RMC_ENTRY_DIRECTORY && stat_place(rmc_sink_old(sink, i), &status) &&
            !rmc_time_equals(status.st_mtim, entry->modified))
            set_time(rmc_sink_old(sink, i), entry->modified);
    }
    int top = rmc_file_place_open(rmc_sink_old(sink, 0), O_RDONLY);
    int rc = top >= 0 && sync_copy(sink, top) ? 0 : rmc_sink_fail_errno(sink, 0);
    if (top >= 0)
        close(top);
    return rc;
}

static int complete_files(rmc_sink_t *sink, bool has_old)
{
    struct stat status;
    int rc = 0;

    for (uint32_t i = 0; i < sink->manifest.count && rc == 0; i++) {
        const rmc_file_entry_t *entry = &sink->manifest.entries[i];
        if (entry->type == RMC_ENTRY_FILE && entry->state == RMC_ENTRY_MISSING)
            return rmc_manifest_fail(&sink->manifest, i, NULL, RMC_ELOST, "it was not sent");
        /* Something may have taken the name since the comparison. */
        if (i > 0 && has_old && !entry->exists && stat_place(rmc_sink_old(sink, i), &status) &&
            (S_ISDIR(status.st_mode) ? entry->type != RMC_ENTRY_DIRECTORY : !sink->replace)) {
            errno = EEXIST;
            return rmc_sink_fail_errno(sink, i);
        }
        if (entry->type == RMC_ENTRY_HARD_LINK ||
            (entry->type == RMC_ENTRY_FILE && entry->state != RMC_ENTRY_RECEIVED))
            rc = rmc_sink_reuse(sink, i);
    }
    return rc;
}

static int refuse_carry(rmc_sink_t *sink, uint32_t index, const rmc_carry_t *carry)
{
    if (errno == EBUSY || errno == EXDEV)
        return rmc_manifest_fail(&sink->manifest, index, carry->failed, RMC_ESYSTEM,
                                 "a tree with a mount point cannot be replaced");
    return rmc_manifest_fail_errno(&sink->manifest, index, carry->failed);
}

/* What the old directory holds besides the list stays, and stays as closed as it was. */
static int merge_directory(rmc_sink_t *sink, uint32_t index, int fd)
{
    rmc_file_entry_t *entry = &sink->manifest.entries[index];
    rmc_carry_t carry = {.linked = &sink->carried};
    mode_t allowed = 0;

    if (!rmc_directory_carry(rmc_sink_old(sink, index), (rmc_file_place_t){fd, "."}, &carry))
        return refuse_carry(sink, index, &carry);
    entry->holds_others |= carry.found;
    sink->manifest.entries[entry->parent].holds_others |= entry->holds_others;

    int old = rmc_file_place_open(rmc_sink_old(sink, index), O_RDONLY | O_DIRECTORY);
    int rc =
        old >= 0 && rmc_acl_take_over(old, fd, &allowed) ? 0 : rmc_sink_fail_errno(sink, index);
    if (old >= 0)
        close(old);
    if (entry->holds_others)
        entry->mode =
            (uint16_t)((entry->mode & (allowed | ~(mode_t)ACCESSPERMS)) | (allowed & S_ISVTX));
    return rc;
}

/* Deepest first, so that each directory is finished while those above it are still private. */
static int complete_directories(rmc_sink_t *sink, bool has_old)
{
    struct stat old;

    for (uint32_t i = sink->manifest.count; i-- > 0;) {
        const rmc_file_entry_t *entry = &sink->manifest.entries[i];
        if (entry->type != RMC_ENTRY_DIRECTORY)
            continue;
        rmc_file_place_t place = rmc_sink_staged(sink, i);
        int fd = rmc_file_place_open(place, O_RDONLY | O_DIRECTORY);
        int rc =
            fd >= 0 && has_old && stat_place(rmc_sink_old(sink, i), &old) && S_ISDIR(old.st_mode)
                ? merge_directory(sink, i, fd)
                : 0;
        if (rc == 0 &&
            (fd < 0 || fchmod(fd, entry->mode) != 0 || !set_time(place, entry->modified)))
            rc = rmc_sink_fail_errno(sink, i);
        if (fd >= 0)
            close(fd);
        if (rc != 0)
            return rc;
    }
    return 0;
}

static bool rename_top(rmc_sink_t *sink, unsigned flags)
{
    return renameat2(sink->old.base, sink->temporary, sink->old.base, sink->name, flags) == 0;
}

/* For a file that came from a descriptor, or whose name was taken since the comparison. */
static bool equals_old_file(rmc_sink_t *sink)
{
    rmc_file_entry_t *entry = &sink->manifest.entries[0];
    struct stat status;

    entry->has_digest = fstat(sink->top, &status) == 0 &&
                        rmc_digest_file(&sink->checksum, rmc_extents_of(sink->top, &status),
                                        sink->chunk, entry->digest);
    bool is_equal = stat_place(rmc_sink_old(sink, 0), &status) && S_ISREG(status.st_mode) &&
                    rmc_sink_has_contents(sink, rmc_sink_old(sink, 0), entry);
    entry->mode &= (uint16_t)status.st_mode;
    errno = EEXIST;
    return is_equal && fchmod(sink->top, entry->mode) == 0;
}

static bool publish_file(rmc_sink_t *sink, bool may_replace)
{
    int base = sink->old.base;
    char path[48];

    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", sink->top);
    if (!sink->has_temporary && linkat(AT_FDCWD, path, base, sink->temporary, AT_SYMLINK_FOLLOW))
        return false;
    sink->has_temporary = true;
    if (may_replace)
        return rename_top(sink, 0);
    /* NFS cannot rename without replacing. */
    if (rename_top(sink, RENAME_NOREPLACE) ||
        (errno == EINVAL && linkat(base, sink->temporary, base, sink->name, 0) == 0))
        return true;
    return errno == EEXIST && equals_old_file(sink) && rename_top(sink, 0);
}

/* Leaves the old tree under the temporary name. NFS cannot exchange two names, so there the old
 * tree first steps aside, under a name that no sweep removes. */
static bool exchange_trees(rmc_sink_t *sink, const char *aside)
{
    int base = sink->old.base;

    if (rename_top(sink, RENAME_EXCHANGE))
        return true;
    if (errno != EINVAL || renameat(base, sink->name, base, aside) != 0)
        return false;
    bool is_renamed = rename_top(sink, 0);
    int cause = errno;
    renameat(base, aside, base, is_renamed ? sink->temporary : sink->name);
    errno = cause;
    return is_renamed;
}

/* What a program has changed in the old tree since it was merged is carried over afterwards. */
static int replace_tree(rmc_sink_t *sink, struct timespec merged, bool old_is_tree)
{
    char aside[RMC_TEMPORARY_SIZE + sizeof ".old"];
    rmc_carry_t carry = {.since = &merged, .linked = &sink->carried};

    snprintf(aside, sizeof aside, "%s.old", sink->temporary);
    if (!exchange_trees(sink, aside))
        return rmc_sink_fail_errno(sink, 0);
    if (!old_is_tree ||
        rmc_directory_carry(rmc_sink_staged(sink, 0), rmc_sink_old(sink, 0), &carry))
        return 0;

    char why[128];
    renameat(sink->old.base, sink->temporary, sink->old.base, aside);
    sink->has_temporary = false;
    snprintf(why, sizeof why, "it changed while it was replaced; the old tree is now %s", aside);
    return rmc_sink_fail(sink, RMC_ESYSTEM, why);
}

static int publish(rmc_sink_t *sink)
{
    bool may_replace = sink->replace || sink->manifest.entries[0].state == RMC_ENTRY_RETOUCHED;
    struct timespec began;
    struct stat old;

    /* The clock that stamps files. */
    clock_gettime(CLOCK_REALTIME_COARSE, &began);
    rmc_directory_cursor_reset(&sink->old);
    bool has_old = stat_place(rmc_sink_old(sink, 0), &old);
    int rc = complete_files(sink, has_old);
    /* This leaves little for the sync between the merge and the exchange. */
    if (rc == 0 && has_old && is_tree(sink) && !sync_copy(sink, sink->top))
        rc = rmc_sink_fail_errno(sink, 0);
    if (rc != 0 || (rc = complete_directories(sink, has_old)) != 0)
        return rc;
    if (!sync_copy(sink, sink->top))
        return rmc_sink_fail_errno(sink, 0);
    if (!is_tree(sink))
        return publish_file(sink, may_replace) ? 0 : rmc_sink_fail_errno(sink, 0);

    errno = EEXIST;
    if (has_old && (sink->replace || S_ISDIR(old.st_mode)))
        return replace_tree(sink, began, S_ISDIR(old.st_mode));
    /* This replaces nothing but an empty directory. */
    return !has_old && rename_top(sink, 0) ? 0 : rmc_sink_fail_errno(sink, 0);
}

/* Two receivers that share a directory take turns. Any program may hold the lock, so the wait has
 * an end. */
static void lock_directory(int directory)
{
    for (int waited_ms = 0; waited_ms < RMC_FILE_LOCK_PATIENCE_MS; waited_ms++) {
        if (flock(directory, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return;
        poll(NULL, 0, 1);
    }
}

int rmc_sink_commit(rmc_sink_t *sink)
{
    if (sink->file >= 0)
        return rmc_sink_fail_protocol(sink);

    /* A directory that may be written but not read can be neither locked nor synced by itself. */
    int directory =
        rmc_file_place_open((rmc_file_place_t){sink->old.base, "."}, O_RDONLY | O_DIRECTORY);
    if (directory >= 0 && sink->differs && is_tree(sink))
        lock_directory(directory);
    int rc = sink->differs ? publish(sink) : keep_old(sink);
    if (rc == 0 && (directory >= 0 ? fsync(directory) : sink->differs ? syncfs(sink->top) : 0) != 0)
        rc = rmc_sink_fail_errno(sink, 0);
    if (directory >= 0)
        close(directory);
    return rc;
}
