#include "services/files/source.h"

#include "services/files/acl.h"
#include "services/files/scan.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A message of the list goes out once this much has been read for its digests, so that the
 * receivers compare while the sender reads on. */
#define DIGESTED_MAX (4U << 20)

static bool is_stream(const rmc_source_t *source)
{
    return source->manifest.entries[0].size == RMC_SIZE_UNKNOWN;
}

static bool is_unchanged(int fd, const rmc_file_entry_t *entry, struct stat *status)
{
    if (fstat(fd, status) != 0)
        return false;
    errno = RMC_ERRNO_CHANGED;
    return S_ISREG(status->st_mode) && (uint64_t)status->st_size == entry->size &&
           rmc_time_equals(status->st_mtim, entry->modified);
}

static bool open_file(rmc_source_t *source, uint32_t index)
{
    struct stat status = {0};
    int fd = index == 0 ? fcntl(source->top, F_DUPFD_CLOEXEC, 0)
                        : rmc_file_place_open(
                              rmc_directory_cursor_find(&source->cursor, &source->manifest, index),
                              O_RDONLY);
    bool is_open = fd >= 0 && (is_stream(source) ||
                               is_unchanged(fd, &source->manifest.entries[index], &status));

    source->extents = rmc_extents_of(fd, &status);
    return is_open;
}

static bool close_file(rmc_source_t *source, uint32_t index)
{
    const rmc_file_entry_t *entry = &source->manifest.entries[index];
    int fd = source->extents.fd;

    /* Files in /proc claim to be empty. */
    if (!is_stream(source) && (!is_unchanged(fd, entry, &(struct stat){0}) ||
                               (entry->size == 0 && pread(fd, source->chunk, 1, 0) != 0)))
        return false;
    close(fd);
    source->extents = (rmc_extents_t){.fd = -1};
    return true;
}

int rmc_source_put_entries(rmc_source_t *source, rmc_wire_t *wire, size_t room, bool with_digests)
{
    rmc_manifest_t *manifest = &source->manifest;
    uint64_t digested = 0;

    do {
        uint32_t index = source->listed++;
        rmc_file_entry_t *entry = &manifest->entries[index];
        entry->has_digest = with_digests && entry->type == RMC_ENTRY_FILE && !is_stream(source);
        if (entry->has_digest &&
            !(open_file(source, index) &&
              rmc_digest_file(&source->checksum, source->extents, source->chunk, entry->digest) &&
              close_file(source, index)))
            return rmc_manifest_fail_errno(manifest, index, NULL);
        digested += entry->has_digest ? entry->stored_size : 0;
        rmc_manifest_put_entry(manifest, index, wire);
    } while (source->listed < manifest->count && digested < DIGESTED_MAX &&
             rmc_wire_rest(wire).size + RMC_ENTRY_WIRE_MAX <= room);
    return 0;
}

void rmc_source_add_needs(rmc_source_t *source, rmc_bytes_t bits)
{
    source->needs_all |= bits.size != howmany(source->manifest.count, NBBY);
    for (size_t i = 0; i < bits.size && !source->needs_all; i++)
        source->needed[i] |= ((const uint8_t *)bits.data)[i];
}

/* Returns as rmc_extents_read does, or -1 with EAGAIN. */
static ssize_t read_stream(rmc_source_t *source, size_t capacity, uint64_t *offset)
{
    rmc_extents_t *extents = &source->extents;

    errno = EAGAIN;
    ssize_t size = poll(&(struct pollfd){.fd = extents->fd, .events = POLLIN}, 1, 0) > 0
                       ? read(extents->fd, source->chunk, capacity)
                       : -1;
    if (size < 0 && errno == EINTR)
        errno = EAGAIN;
    *offset = extents->at;
    extents->size = extents->at += size > 0 ? (uint64_t)size : 0;
    return size;
}

static bool put_record(rmc_source_t *source, rmc_wire_t *wire, size_t capacity)
{
    uint8_t sum[RMC_CHECKSUM_SIZE];
    uint64_t offset;
    ssize_t size = is_stream(source)
                       ? read_stream(source, capacity, &offset)
                       : rmc_extents_read(&source->extents, source->chunk, capacity, &offset);
    if (size < 0)
        return false;

    rmc_wire_put(wire, size > 0 ? RMC_RECORD_BYTES : RMC_RECORD_CLOSE);
    rmc_wire_put(wire, source->next);
    if (size > 0) {
        rmc_checksum_add(&source->checksum, source->chunk, (size_t)size, offset);
        rmc_wire_put(wire, offset);
        rmc_wire_put_bytes(wire, source->chunk, (size_t)size);
        source->sent_bytes += (uint64_t)size;
        return true;
    }
    uint64_t file_size = source->extents.size;
    if (!close_file(source, source->next) || !rmc_checksum_end(&source->checksum, sum))
        return false;
    rmc_wire_put(wire, file_size);
    rmc_wire_put_bytes(wire, sum, sizeof sum);
    source->passed_bytes += file_size;
    source->next++;
    return true;
}

int rmc_source_put_data(rmc_source_t *source, rmc_wire_t *wire, size_t room)
{
    rmc_manifest_t *manifest = &source->manifest;
    size_t end = rmc_wire_rest(wire).size + room;

    while (source->next < manifest->count && rmc_wire_rest(wire).size < end && wire->status == 0) {
        const rmc_file_entry_t *entry = &manifest->entries[source->next];
        if (source->extents.fd < 0) {
            if (entry->type != RMC_ENTRY_FILE ||
                !(source->needs_all || isset(source->needed, source->next))) {
                source->passed_bytes += entry->size;
                source->next++;
                continue;
            }
            if (!open_file(source, source->next))
                return rmc_manifest_fail_errno(manifest, source->next, NULL);
            rmc_checksum_begin(&source->checksum);
        }
        if (!put_record(source, wire, MIN(end - rmc_wire_rest(wire).size, RMC_CHUNK_SIZE)))
            return errno == EAGAIN && is_stream(source)
                       ? 0
                       : rmc_manifest_fail_errno(manifest, source->next, NULL);
    }
    return 0;
}

uint64_t rmc_source_progress(const rmc_source_t *source)
{
    return source->passed_bytes + source->extents.at;
}

/* The last part of the path or, where that is "." or "..", of the directory's real path. */
static int name_from_path(rmc_source_t *source, const char *path, char name[NAME_MAX + 1])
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
            return rmc_manifest_fail_errno(&source->manifest, 0, path);
        last = strrchr(real, '/') + 1;
        length = strlen(last);
    }
    if (length == 0)
        return rmc_manifest_fail(&source->manifest, 0, path, RMC_EINVAL,
                                 "the root has no name to be sent under");
    snprintf(name, NAME_MAX + 1, "%.*s", (int)length, last);
    return 0;
}

static int list_path(rmc_source_t *source, const char *path, const rmc_file_send_opts_t *opts)
{
    char name[NAME_MAX + 1];
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return rmc_manifest_fail(&source->manifest, 0, path, RMC_EINVAL,
                                 "not a file or a directory");
    source->top = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (source->top < 0)
        return rmc_manifest_fail_errno(&source->manifest, 0, path);
    source->cursor = (rmc_directory_cursor_t){.base = source->top, .top = "."};

    int rc = opts->name == NULL ? name_from_path(source, path, name) : 0;
    if (rc == 0)
        rc = rmc_scan(&source->manifest, source->top, opts->name != NULL ? opts->name : name,
                      opts->exclude);
    for (uint32_t i = 0; i < source->manifest.count; i++)
        source->total_bytes += source->manifest.entries[i].size;
    return rc;
}

/* Nothing says who may read what comes through a pipe, so only its owner may. */
static int list_descriptor(rmc_source_t *source, const rmc_file_send_opts_t *opts)
{
    rmc_file_entry_t entry = {.size = RMC_SIZE_UNKNOWN, .mode = S_IRUSR | S_IWUSR};
    struct stat status;

    source->top = fcntl(opts->fd, F_DUPFD_CLOEXEC, 0);
    if (source->top < 0 || fstat(source->top, &status) != 0 ||
        (S_ISREG(status.st_mode) && !rmc_acl_narrow_mode(source->top, &status.st_mode)))
        return rmc_manifest_fail_errno(&source->manifest, 0, opts->name);
    if (S_ISREG(status.st_mode))
        entry.mode = status.st_mode & ALLPERMS;
    timespec_get(&entry.modified, TIME_UTC);
    return rmc_manifest_add(&source->manifest, entry, opts->name, "");
}

int rmc_source_open(rmc_source_t *source, const char *path, const rmc_file_send_opts_t *opts)
{
    source->top = source->extents.fd = -1;
    int rc = path != NULL ? list_path(source, path, opts) : list_descriptor(source, opts);
    if (rc != 0)
        return rc;

    source->needed = calloc(source->manifest.count / NBBY + 1, 1);
    if (source->needed == NULL || getentropy(source->checksum.key, RMC_CHECKSUM_SIZE) != 0)
        return rmc_manifest_fail_errno(&source->manifest, 0, NULL);
    return 0;
}

void rmc_source_fini(rmc_source_t *source)
{
    if (source->extents.fd >= 0)
        close(source->extents.fd);
    if (source->top >= 0)
        close(source->top);
    rmc_directory_cursor_reset(&source->cursor);
    rmc_checksum_fini(&source->checksum);
    rmc_manifest_fini(&source->manifest);
    free(source->needed);
}
