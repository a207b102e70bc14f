#include "services/files/manifest.h"

#include "core/base/array.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A longer path loses its start in a message. */
#define PATH_SHOWN 300

#define NS_PER_SECOND 1000000000

void rmc_manifest_fini(rmc_manifest_t *manifest)
{
    free(manifest->entries);
    free(manifest->text);
}

const char *rmc_manifest_name(const rmc_manifest_t *manifest, uint32_t index)
{
    return manifest->text + manifest->entries[index].text_at;
}

const char *rmc_manifest_target(const rmc_manifest_t *manifest, uint32_t index)
{
    return strchr(rmc_manifest_name(manifest, index), '\0') + 1;
}

/* Writes `name` before `at`, as far as there is room after `start`. */
static char *prepend(const char *start, char *at, const char *name)
{
    if (*at != '\0' && at > start)
        *--at = '/';
    for (size_t left = strlen(name); left > 0 && at > start;)
        *--at = name[--left];
    return at;
}

int rmc_manifest_fail(rmc_manifest_t *manifest, uint32_t index, const char *child, int status,
                      const char *why)
{
    char path[PATH_SHOWN + 1] = "";
    char *at = prepend(path, path + PATH_SHOWN, child != NULL ? child : "");

    for (bool more = manifest->count > 0; more; index = manifest->entries[index].parent) {
        at = prepend(path, at, rmc_manifest_name(manifest, index));
        more = index > 0;
    }
    snprintf(manifest->cause, sizeof manifest->cause, "%s%s%s%.128s", at == path ? "..." : "", at,
             *at != '\0' ? ": " : "", why);
    return status;
}

int rmc_manifest_fail_errno(rmc_manifest_t *manifest, uint32_t index, const char *child)
{
    char text[128];
    int status = errno == EEXIST ? RMC_EEXIST : errno == ENOENT ? RMC_ENOENT : RMC_ESYSTEM;

    return rmc_manifest_fail(manifest, index, child, status,
                             errno == RMC_ERRNO_CHANGED ? "it changed while it was being sent"
                                                        : strerror_r(errno, text, sizeof text));
}

static bool is_plain_name(const char *name)
{
    return name[0] != '\0' && strchr(name, '/') == NULL && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0 && strlen(name) <= NAME_MAX;
}

static bool has_type(const rmc_manifest_t *manifest, uint32_t index, rmc_entry_type_t type)
{
    return index < manifest->count && manifest->entries[index].type == type;
}

static bool fits(const rmc_manifest_t *manifest, const rmc_file_entry_t *entry)
{
    if (manifest->count == 0)
        return entry->parent == 0 && entry->type <= RMC_ENTRY_DIRECTORY &&
               (entry->size <= INT64_MAX || entry->size == RMC_SIZE_UNKNOWN);
    return has_type(manifest, entry->parent, RMC_ENTRY_DIRECTORY) && entry->size <= INT64_MAX &&
           (entry->type != RMC_ENTRY_HARD_LINK ||
            has_type(manifest, entry->original, RMC_ENTRY_FILE));
}

static bool make_room(rmc_manifest_t *manifest, size_t text_size)
{
    rmc_file_entry_t *entries = rmc_array_reserve(manifest->entries, &manifest->capacity,
                                                  manifest->count + 1U, sizeof *entries);
    if (entries == NULL)
        return false;
    manifest->entries = entries;

    char *text = rmc_array_reserve(manifest->text, &manifest->text_capacity,
                                   manifest->text_size + text_size, sizeof *text);
    if (text == NULL)
        return false;
    manifest->text = text;
    return true;
}

int rmc_manifest_add(rmc_manifest_t *manifest, rmc_file_entry_t entry, const char *name,
                     const char *target)
{
    size_t text_size = strlen(name) + strlen(target) + 2;
    bool is_directory = entry.type == RMC_ENTRY_DIRECTORY;

    if (!fits(manifest, &entry))
        return rmc_manifest_fail(manifest, 0, NULL, RMC_EPROTO, "the sender broke the protocol");
    entry.depth = manifest->count > 0 ? (uint8_t)(manifest->entries[entry.parent].depth + 1) : 0;
    if (!is_plain_name(name))
        return rmc_manifest_fail(manifest, entry.parent, name, RMC_EINVAL,
                                 "not the name of a file");
    if (is_directory && entry.depth == RMC_FILE_DEPTH_MAX)
        return rmc_manifest_fail(manifest, entry.parent, name, RMC_ELIMIT,
                                 "directories are nested more than 128 deep");
    if (manifest->count == RMC_FILE_ENTRIES_MAX)
        return rmc_manifest_fail(manifest, 0, NULL, RMC_ELIMIT, "it has over 16,777,215 entries");
    if (!make_room(manifest, text_size))
        return rmc_manifest_fail(manifest, 0, NULL, RMC_ENOMEM, "out of memory");

    /* A set-id file would run as whoever received it. */
    entry.mode &= ACCESSPERMS | S_ISVTX | (is_directory ? S_ISGID : 0);
    entry.text_at = manifest->text_size;
    memcpy(stpcpy(manifest->text + entry.text_at, name) + 1, target, strlen(target) + 1);
    manifest->text_size += text_size;
    manifest->entries[manifest->count++] = entry;
    return 0;
}

void rmc_manifest_put_entry(const rmc_manifest_t *manifest, uint32_t index, rmc_wire_t *wire)
{
    const rmc_file_entry_t *entry = &manifest->entries[index];
    const char *name = rmc_manifest_name(manifest, index);
    const char *target = rmc_manifest_target(manifest, index);

    rmc_wire_put(wire, entry->type);
    rmc_wire_put(wire, entry->parent);
    rmc_wire_put(wire, entry->original);
    rmc_wire_put(wire, entry->mode);
    rmc_wire_put(wire, entry->size);
    rmc_wire_put(wire, entry->stored_size);
    rmc_wire_put(wire, (uint64_t)entry->modified.tv_sec);
    rmc_wire_put(wire, (uint64_t)entry->modified.tv_nsec);
    rmc_wire_put_bytes(wire, name, strlen(name));
    rmc_wire_put_bytes(wire, target, strlen(target));
    rmc_wire_put_bytes(wire, entry->digest, entry->has_digest ? sizeof entry->digest : 0);
}

void rmc_wire_get_text(rmc_wire_t *wire, char *text, size_t capacity)
{
    rmc_bytes_t bytes = rmc_wire_get_bytes(wire);

    if (bytes.size >= capacity || memchr(bytes.data, '\0', bytes.size) != NULL) {
        rmc_wire_keep_error(wire, RMC_EPROTO);
        bytes.size = 0;
    }
    memcpy(text, bytes.data, bytes.size);
    text[bytes.size] = '\0';
}

static uint64_t get_up_to(rmc_wire_t *wire, uint64_t most)
{
    uint64_t number = rmc_wire_get(wire);

    if (number > most)
        rmc_wire_keep_error(wire, RMC_EPROTO);
    return number;
}

int rmc_manifest_get_entry(rmc_manifest_t *manifest, rmc_wire_t *wire)
{
    rmc_file_entry_t entry = {0};
    char name[NAME_MAX + 1];
    char target[PATH_MAX];

    entry.type = (uint8_t)get_up_to(wire, RMC_ENTRY_HARD_LINK);
    entry.parent = (uint32_t)get_up_to(wire, UINT32_MAX);
    entry.original = (uint32_t)get_up_to(wire, UINT32_MAX);
    entry.mode = (uint16_t)get_up_to(wire, ALLPERMS);
    entry.size = rmc_wire_get(wire);
    entry.stored_size = get_up_to(wire, entry.size);
    entry.modified.tv_sec = (time_t)rmc_wire_get(wire);
    entry.modified.tv_nsec = (long)get_up_to(wire, NS_PER_SECOND - 1);
    rmc_wire_get_text(wire, name, sizeof name);
    rmc_wire_get_text(wire, target, sizeof target);
    rmc_bytes_t digest = rmc_wire_get_bytes(wire);
    if (wire->status != 0)
        return rmc_manifest_fail(manifest, 0, NULL, RMC_EPROTO, "the sender broke the protocol");
    entry.has_digest = digest.size == sizeof entry.digest;
    memcpy(entry.digest, digest.data, entry.has_digest ? sizeof entry.digest : 0);
    return rmc_manifest_add(manifest, entry, name, target);
}

int rmc_file_place_open(rmc_file_place_t place, int flags)
{
    /* Opening a named pipe must not wait. */
    flags |= O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    return place.directory < 0 ? -1 : openat(place.directory, place.name, flags, 0600);
}

static void close_levels_from(rmc_directory_cursor_t *cursor, unsigned depth)
{
    while (cursor->depth > depth)
        close(cursor->levels[--cursor->depth].fd);
}

void rmc_directory_cursor_reset(rmc_directory_cursor_t *cursor)
{
    close_levels_from(cursor, 0);
}

rmc_file_place_t rmc_directory_cursor_find(rmc_directory_cursor_t *cursor,
                                           const rmc_manifest_t *manifest, uint32_t index)
{
    if (index == 0)
        return (rmc_file_place_t){cursor->base, cursor->top};

    uint32_t parent = manifest->entries[index].parent;
    unsigned level = manifest->entries[parent].depth;
    const char *name = rmc_manifest_name(manifest, index);
    if (level >= cursor->depth || cursor->levels[level].index != parent) {
        int fd = rmc_file_place_open(rmc_directory_cursor_find(cursor, manifest, parent),
                                     O_PATH | O_DIRECTORY);
        if (fd < 0)
            return (rmc_file_place_t){-1, name};
        close_levels_from(cursor, level);
        cursor->levels[level].fd = fd;
        cursor->levels[level].index = parent;
        cursor->depth++;
    }
    return (rmc_file_place_t){cursor->levels[level].fd, name};
}
