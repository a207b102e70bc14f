/* Building the new copy beside the old one, under a temporary name. */
#include "services/files/acl.h"
#include "services/files/directory.h"
#include "services/files/sink.h"
#include "services/files/source.h"

#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

/* The disk starts to write after this much, so that little is left for the final sync. */
#define WRITE_BEHIND_SIZE (8U << 20)

#define ID_DIGITS 16

/* A lock shows that a temporary copy is in use, but on NFS only to its own host. So the name tells
 * the host too, as an FNV-1a hash. Returns the length. */
static size_t write_prefix(char prefix[RMC_TEMPORARY_SIZE])
{
    struct utsname system = {0};
    uint32_t hash = 2166136261U;

    uname(&system);
    for (const char *at = system.nodename; *at != '\0'; at++)
        hash = (hash ^ (uint8_t)*at) * 16777619U;
    return (size_t)snprintf(prefix, RMC_TEMPORARY_SIZE, ".rmcast-%08" PRIx32 "-", hash);
}

void rmc_sink_sweep(int directory)
{
    char prefix[RMC_TEMPORARY_SIZE];
    size_t length = write_prefix(prefix);
    DIR *listing = rmc_listing_open((rmc_file_place_t){directory, "."}, true);

    for (const char *name; listing != NULL && (name = rmc_listing_next(listing)) != NULL;) {
        if (strncmp(name, prefix, length) != 0 || strlen(name) != length + ID_DIGITS)
            continue;
        rmc_file_place_t place = {directory, name};
        int fd = rmc_file_place_open(place, O_RDONLY);
        if (fd < 0)
            continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            rmc_directory_remove(place);
        close(fd);
    }
    rmc_listing_close(listing);
}

void rmc_sink_init(rmc_sink_t *sink, int directory, uint64_t id)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    size_t length = write_prefix(sink->temporary);

    snprintf(sink->temporary + length, ID_DIGITS + 1, "%016" PRIx64, id);
    getrlimit(RLIMIT_FSIZE, &limit);
    sink->size_limit = MIN(limit.rlim_cur, INT64_MAX);
    sink->top = sink->file = -1;
    sink->old = (rmc_directory_cursor_t){.base = directory, .top = sink->name};
    sink->staged = (rmc_directory_cursor_t){.base = directory, .top = sink->temporary};
    sink->had_old = strchr(sink->name, '/') == NULL &&
                    fstatat(directory, sink->name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0;
}

static void keep_key(void *key)
{
    (void)key;
}

void rmc_sink_fini(rmc_sink_t *sink)
{
    tdestroy(sink->carried, keep_key);
    rmc_directory_cursor_reset(&sink->old);
    rmc_directory_cursor_reset(&sink->staged);
    if (sink->file >= 0)
        close(sink->file);
    if (sink->has_temporary)
        rmc_directory_remove(rmc_sink_staged(sink, 0));
    if (sink->top >= 0)
        close(sink->top);
    rmc_checksum_fini(&sink->checksum);
    rmc_manifest_fini(&sink->manifest);
}

/* The old copy stays until the new one is whole, so both must fit. */
static int check_space(rmc_sink_t *sink)
{
    struct statvfs disk;
    double needed = 0;
    uint64_t inodes = 0;
    char why[128];

    if (fstatvfs(sink->old.base, &disk) != 0 || disk.f_blocks == 0 || disk.f_frsize == 0)
        return 0;
    for (uint32_t i = 0; i < sink->manifest.count; i++) {
        const rmc_file_entry_t *entry = &sink->manifest.entries[i];
        if (entry->type == RMC_ENTRY_HARD_LINK ||
            (entry->type == RMC_ENTRY_FILE && entry->state == RMC_ENTRY_SAME))
            continue;
        needed += (double)roundup(entry->stored_size, disk.f_frsize);
        inodes++;
    }
    double available =
        (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize;
    if (needed > available)
        snprintf(why, sizeof why, "No space left on device: it needs %.0f kB, and %.0f kB are free",
                 needed / 1000, available / 1000);
    else if (disk.f_files > 0 && inodes > disk.f_ffree)
        snprintf(why, sizeof why,
                 "No space left on device: it needs %" PRIu64 " inodes, and %" PRIu64 " are free",
                 inodes, (uint64_t)disk.f_ffree);
    else
        return 0;
    return rmc_sink_fail(sink, RMC_ESYSTEM, why);
}

/* With O_TMPFILE a single file has no name until it is complete, so not even kill -9 leaves any of
 * it. Naming it later needs /proc. */
static bool create_top(rmc_sink_t *sink)
{
    rmc_file_place_t place = rmc_sink_staged(sink, 0);

    if (sink->manifest.entries[0].type == RMC_ENTRY_DIRECTORY) {
        sink->has_temporary = mkdirat(place.directory, place.name, S_IRWXU) == 0;
        sink->top = sink->has_temporary ? rmc_file_place_open(place, O_RDONLY | O_DIRECTORY) : -1;
        return sink->top >= 0;
    }
    if (access("/proc/thread-self/fd", X_OK) == 0)
        sink->top = openat(place.directory, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (sink->top < 0) {
        sink->top = rmc_file_place_open(place, O_CREAT | O_EXCL | O_RDWR);
        sink->has_temporary = sink->top >= 0;
    }
    return sink->top >= 0;
}

/* A sweep may remove the copy before it is locked. Where there are no locks there is no sweep. */
static bool create_locked_top(rmc_sink_t *sink)
{
    struct stat status;

    while (create_top(sink)) {
        flock(sink->top, LOCK_EX);
        if (!sink->has_temporary || fstat(sink->top, &status) != 0 || status.st_nlink > 0)
            return rmc_acl_remove(sink->top);
        close(sink->top);
        sink->top = -1;
    }
    return false;
}

static bool create_entry(rmc_sink_t *sink, uint32_t index)
{
    const rmc_file_entry_t *entry = &sink->manifest.entries[index];

    if (entry->type != RMC_ENTRY_DIRECTORY && entry->type != RMC_ENTRY_SYMBOLIC_LINK)
        return true;
    rmc_file_place_t place = rmc_sink_staged(sink, index);
    if (place.directory < 0)
        return false;
    if (entry->type == RMC_ENTRY_DIRECTORY)
        return mkdirat(place.directory, place.name, S_IRWXU) == 0;
    return symlinkat(rmc_manifest_target(&sink->manifest, index), place.directory, place.name) ==
               0 &&
           utimensat(place.directory, place.name,
                     (struct timespec[]){{.tv_nsec = UTIME_OMIT}, entry->modified},
                     AT_SYMLINK_NOFOLLOW) == 0;
}

int rmc_sink_prepare(rmc_sink_t *sink)
{
    int rc = sink->differs ? check_space(sink) : 0;
    if (rc != 0 || !sink->differs)
        return rc;

    if (!create_locked_top(sink))
        return rmc_sink_fail_errno(sink, 0);
    for (uint32_t i = 1; i < sink->manifest.count; i++) {
        if (!create_entry(sink, i))
            return rmc_sink_fail_errno(sink, i);
    }
    return 0;
}

static bool begin_file(rmc_sink_t *sink, uint32_t index)
{
    sink->index = index;
    sink->unflushed_size = 0;
    sink->file = index == 0
                     ? fcntl(sink->top, F_DUPFD_CLOEXEC, 0)
                     : rmc_file_place_open(rmc_sink_staged(sink, index), O_CREAT | O_EXCL | O_RDWR);
    return sink->file >= 0;
}

static bool write_bytes(rmc_sink_t *sink, rmc_bytes_t bytes, uint64_t offset)
{
    errno = EFBIG;
    if (offset + bytes.size > sink->size_limit ||
        !rmc_write_at(sink->file, bytes.data, bytes.size, offset))
        return false;
    sink->unflushed_size += bytes.size;
    if (sink->unflushed_size >= WRITE_BEHIND_SIZE) {
        sync_file_range(sink->file, 0, (off_t)(offset + bytes.size), SYNC_FILE_RANGE_WRITE);
        sink->unflushed_size = 0;
    }
    return true;
}

static bool end_file(rmc_sink_t *sink, uint64_t written_end)
{
    rmc_file_entry_t *entry = &sink->manifest.entries[sink->index];
    int file = sink->file;

    errno = EFBIG;
    if (entry->size > sink->size_limit ||
        (written_end < entry->size && ftruncate(file, (off_t)entry->size) != 0) ||
        fchmod(file, entry->mode) != 0 ||
        futimens(file, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, entry->modified}) != 0)
        return false;
    entry->state = RMC_ENTRY_RECEIVED;
    sink->file = -1;
    /* A network file system may report a full disk only now. */
    return close(file) == 0;
}

static int apply_bytes(rmc_sink_t *sink, uint64_t offset, rmc_bytes_t bytes)
{
    uint64_t size = MIN(sink->manifest.entries[sink->index].size, INT64_MAX);

    if (offset < sink->checksum.end || offset > size || bytes.size > size - offset)
        return rmc_sink_fail_protocol(sink);
    rmc_checksum_add(&sink->checksum, bytes.data, bytes.size, offset);
    return write_bytes(sink, bytes, offset) ? 0 : rmc_sink_fail_errno(sink, sink->index);
}

static int apply_close(rmc_sink_t *sink, uint64_t size, rmc_bytes_t sum)
{
    rmc_file_entry_t *entry = &sink->manifest.entries[sink->index];
    uint8_t own[RMC_CHECKSUM_SIZE];

    if (entry->size == RMC_SIZE_UNKNOWN)
        entry->size = sink->checksum.end;
    if (size != entry->size || sum.size != sizeof own)
        return rmc_sink_fail_protocol(sink);
    if (!rmc_checksum_end(&sink->checksum, own))
        return rmc_sink_fail_errno(sink, sink->index);
    if (memcmp(own, sum.data, sizeof own) != 0)
        return rmc_manifest_fail(&sink->manifest, sink->index, NULL, RMC_ELOST,
                                 "its checksum is wrong");
    return end_file(sink, sink->checksum.end) ? 0 : rmc_sink_fail_errno(sink, sink->index);
}

int rmc_sink_apply(rmc_sink_t *sink, rmc_wire_t *wire)
{
    uint64_t kind = rmc_wire_get(wire);
    uint64_t index = rmc_wire_get(wire);
    uint64_t position = rmc_wire_get(wire);
    rmc_bytes_t bytes = rmc_wire_get_bytes(wire);

    if (wire->status != 0 || kind > RMC_RECORD_CLOSE || index >= sink->manifest.count ||
        sink->manifest.entries[index].type != RMC_ENTRY_FILE ||
        (sink->file >= 0 && index != sink->index))
        return rmc_sink_fail_protocol(sink);
    while (sink->passed < index)
        sink->passed_bytes += sink->manifest.entries[sink->passed++].size;
    sink->sent_bytes += kind == RMC_RECORD_BYTES ? bytes.size : 0;
    sink->position = position + (kind == RMC_RECORD_BYTES ? bytes.size : 0);
    /* It was sent for another receiver. */
    if (sink->manifest.entries[index].state != RMC_ENTRY_MISSING)
        return 0;
    if (sink->file < 0) {
        if (!begin_file(sink, (uint32_t)index))
            return rmc_sink_fail_errno(sink, (uint32_t)index);
        rmc_checksum_begin(&sink->checksum);
    }
    return kind == RMC_RECORD_BYTES ? apply_bytes(sink, position, bytes)
                                    : apply_close(sink, position, bytes);
}

static bool copy_contents(rmc_sink_t *sink, int from)
{
    const rmc_file_entry_t *entry = &sink->manifest.entries[sink->index];
    uint8_t digest[RMC_CHECKSUM_SIZE];
    struct stat status;
    uint64_t offset;
    ssize_t size;

    if (fstat(from, &status) != 0)
        return false;
    rmc_extents_t extents = rmc_extents_of(from, &status);
    while ((size = rmc_extents_read(&extents, sink->chunk, sizeof sink->chunk, &offset)) > 0) {
        if (!write_bytes(sink, (rmc_bytes_t){sink->chunk, (size_t)size}, offset))
            return false;
    }
    if (size < 0 ||
        !rmc_digest_file(&sink->checksum, rmc_extents_of(from, &status), sink->chunk, digest))
        return false;
    errno = RMC_ERRNO_CHANGED;
    return extents.size == entry->size && memcmp(digest, entry->digest, sizeof digest) == 0;
}

/* A copy that takes a file's place for the sake of its mode or time lets no new user in. */
static bool keep_access(rmc_sink_t *sink, int from)
{
    rmc_file_entry_t *entry = &sink->manifest.entries[sink->index];
    mode_t allowed;

    if (!rmc_acl_take_over(from, sink->file, &allowed))
        return false;
    if (!sink->replace)
        entry->mode &= (uint16_t)(allowed | ~(mode_t)ACCESSPERMS);
    return true;
}

/* The old file is part of the old copy, so its mode and time cannot be set in place. */
static bool copy_old_file(rmc_sink_t *sink, uint32_t index)
{
    int from = rmc_file_place_open(rmc_sink_old(sink, index), O_RDONLY);
    if (from < 0)
        return false;

    bool is_copied = begin_file(sink, index) && keep_access(sink, from) &&
                     copy_contents(sink, from) && end_file(sink, 0);
    int cause = errno;
    close(from);
    errno = cause;
    return is_copied;
}

static bool link_places(rmc_file_place_t from, rmc_file_place_t to)
{
    return from.directory >= 0 && to.directory >= 0 &&
           linkat(from.directory, from.name, to.directory, to.name, 0) == 0;
}

static bool link_old_file(rmc_sink_t *sink, uint32_t index)
{
    const rmc_file_entry_t *entry = &sink->manifest.entries[index];
    rmc_file_place_t old = rmc_sink_old(sink, index);
    struct stat status;

    return entry->state == RMC_ENTRY_SAME &&
           fstatat(old.directory, old.name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           status.st_ino == entry->inode && rmc_time_equals(status.st_mtim, entry->modified) &&
           link_places(old, rmc_sink_staged(sink, index));
}

static bool link_original(rmc_sink_t *sink, uint32_t index)
{
    rmc_directory_cursor_t cursor = {.base = sink->staged.base, .top = sink->temporary};
    bool is_linked = link_places(
        rmc_directory_cursor_find(&cursor, &sink->manifest, sink->manifest.entries[index].original),
        rmc_sink_staged(sink, index));
    int cause = errno;

    rmc_directory_cursor_reset(&cursor);
    errno = cause;
    return is_linked;
}

int rmc_sink_reuse(rmc_sink_t *sink, uint32_t index)
{
    bool is_done = sink->manifest.entries[index].type == RMC_ENTRY_HARD_LINK
                       ? link_original(sink, index)
                       : link_old_file(sink, index) || copy_old_file(sink, index);
    return is_done ? 0 : rmc_sink_fail_errno(sink, index);
}
