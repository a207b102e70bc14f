/* Comparing the list with what the receiver has. Files are compared by their contents, since a size
 * and a time can be equal by design, as in a reproducible build. */
#include "services/files/sink.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool rmc_sink_has_contents(rmc_sink_t *sink, rmc_file_place_t place, const rmc_file_entry_t *entry)
{
    uint8_t digest[RMC_CHECKSUM_SIZE];
    struct stat status;
    int fd = entry->has_digest ? rmc_file_place_open(place, O_RDONLY) : -1;
    if (fd < 0)
        return false;

    bool is_same =
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (uint64_t)status.st_size == entry->size &&
        rmc_digest_file(&sink->checksum, rmc_extents_of(fd, &status), sink->chunk, digest) &&
        memcmp(digest, entry->digest, sizeof digest) == 0;
    close(fd);
    return is_same;
}

static bool has_target(rmc_sink_t *sink, rmc_file_place_t place, const char *target)
{
    ssize_t length = readlinkat(place.directory, place.name, (char *)sink->chunk, PATH_MAX);
    return (size_t)length == strlen(target) && memcmp(sink->chunk, target, (size_t)length) == 0;
}

static rmc_entry_state_t compare_attributes(rmc_sink_t *sink, rmc_file_entry_t *entry,
                                            const struct stat *old)
{
    /* Who does not ask for replacement does not ask for wider permissions either. */
    if (!sink->replace)
        entry->mode &= (uint16_t)(old->st_mode | ~(mode_t)ACCESSPERMS);
    bool has_mode = S_ISLNK(old->st_mode) || entry->mode == (old->st_mode & ALLPERMS);
    /* A directory's time is set in place. */
    bool has_time = S_ISDIR(old->st_mode) || rmc_time_equals(entry->modified, old->st_mtim);
    return has_mode && has_time ? RMC_ENTRY_SAME : RMC_ENTRY_RETOUCHED;
}

static rmc_entry_state_t compare(rmc_sink_t *sink, uint32_t index, rmc_file_place_t place,
                                 const struct stat *old)
{
    rmc_file_entry_t *entry = &sink->manifest.entries[index];
    const rmc_file_entry_t *original = entry;
    bool is_equal;

    switch (entry->type) {
    case RMC_ENTRY_DIRECTORY:
        is_equal = S_ISDIR(old->st_mode);
        break;
    case RMC_ENTRY_SYMBOLIC_LINK:
        is_equal = has_target(sink, place, rmc_manifest_target(&sink->manifest, index));
        break;
    default:
        if (entry->type == RMC_ENTRY_HARD_LINK)
            original = &sink->manifest.entries[entry->original];
        if (original != entry && original->state != RMC_ENTRY_MISSING &&
            original->inode == old->st_ino)
            return RMC_ENTRY_SAME;
        is_equal = S_ISREG(old->st_mode) && rmc_sink_has_contents(sink, place, original);
    }
    if (!is_equal)
        return RMC_ENTRY_MISSING;
    return original != entry ? RMC_ENTRY_RETOUCHED : compare_attributes(sink, entry, old);
}

int rmc_sink_compare(rmc_sink_t *sink)
{
    uint32_t index = sink->manifest.count - 1;
    rmc_file_entry_t *entry = &sink->manifest.entries[index];
    struct stat old = {0};

    if (index == 0 ? sink->had_old
                   : sink->manifest.entries[entry->parent].state != RMC_ENTRY_MISSING) {
        rmc_file_place_t place = rmc_sink_old(sink, index);
        entry->exists = place.directory >= 0 &&
                        fstatat(place.directory, place.name, &old, AT_SYMLINK_NOFOLLOW) == 0;
        if (!entry->exists && errno != ENOENT)
            return rmc_sink_fail_errno(sink, index);
        if (entry->exists) {
            entry->inode = old.st_ino;
            entry->state = (uint8_t)compare(sink, index, place, &old);
        }
    }
    sink->differs |= entry->state != RMC_ENTRY_SAME;
    if (entry->state != RMC_ENTRY_MISSING)
        return 0;

    /* What comes from a descriptor is compared once it is here. */
    bool is_stream = entry->size == RMC_SIZE_UNKNOWN;
    if (entry->exists && S_ISDIR(old.st_mode))
        errno = EISDIR;
    else if (entry->exists && !sink->replace && !is_stream)
        errno = EEXIST;
    else if (entry->size > sink->size_limit && !is_stream)
        errno = EFBIG; /* a write would raise SIGXFSZ */
    else
        return 0;
    return rmc_sink_fail_errno(sink, index);
}
