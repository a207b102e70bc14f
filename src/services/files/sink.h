/* The receiver's side of the disk. It compares the list with what is there (compare.c), builds the
 * new copy under a temporary name (stage.c), and puts it in place with one rename (commit.c). */
#ifndef RMC_SERVICES_FILES_SINK_H
#define RMC_SERVICES_FILES_SINK_H

#include "services/files/manifest.h"

#define RMC_TEMPORARY_SIZE 48

typedef struct rmc_sink {
    rmc_manifest_t manifest;
    rmc_checksum_t checksum;
    char name[NAME_MAX + 1];
    bool replace;
    bool had_old;        /* something had the name when the transfer was offered */
    bool differs;        /* from the list, so a new copy is needed */
    uint64_t size_limit; /* RLIMIT_FSIZE */
    rmc_directory_cursor_t old, staged;

    char temporary[RMC_TEMPORARY_SIZE];
    bool has_temporary;
    void *carried; /* see `linked` in rmc_carry_t */
    int top;       /* the new copy, open and locked; or -1 */

    /* The file being written. */
    int file;
    uint32_t index;
    uint64_t unflushed_size;

    uint32_t passed;       /* entries before the one whose data came last */
    uint64_t passed_bytes; /* their sizes */
    uint64_t position;     /* in that entry */
    uint64_t sent_bytes;
    uint8_t chunk[RMC_CHUNK_SIZE];
} rmc_sink_t;

/* Each function that returns an int sets the manifest's `cause` when it fails. */

/* `sink` starts as zeroes but for `name`, `replace` and the checksum's key. `directory` is
 * borrowed, and `id` is unique on this host. */
void rmc_sink_init(rmc_sink_t *sink, int directory, uint64_t id);

/* Removes what is unfinished. */
void rmc_sink_fini(rmc_sink_t *sink);

/* Removes the temporary copies that receivers on this host left when they were killed. */
void rmc_sink_sweep(int directory);

/* Compares the manifest's last entry with what is there. */
int rmc_sink_compare(rmc_sink_t *sink);

/* Whether the place holds a file with this size and digest. */
bool rmc_sink_has_contents(rmc_sink_t *sink, rmc_file_place_t place, const rmc_file_entry_t *entry);

/* After the last entry: checks the free space, and makes the directories. */
int rmc_sink_prepare(rmc_sink_t *sink);

/* Applies one record of a message of data. */
int rmc_sink_apply(rmc_sink_t *sink, rmc_wire_t *wire);

/* Gives the new copy a file or a hard link from what is on this host. */
int rmc_sink_reuse(rmc_sink_t *sink, uint32_t index);

/* After the last record: makes the copy complete, durable and visible. */
int rmc_sink_commit(rmc_sink_t *sink);

static inline rmc_file_place_t rmc_sink_old(rmc_sink_t *sink, uint32_t index)
{
    return rmc_directory_cursor_find(&sink->old, &sink->manifest, index);
}

static inline rmc_file_place_t rmc_sink_staged(rmc_sink_t *sink, uint32_t index)
{
    return rmc_directory_cursor_find(&sink->staged, &sink->manifest, index);
}

static inline int rmc_sink_fail_errno(rmc_sink_t *sink, uint32_t index)
{
    return rmc_manifest_fail_errno(&sink->manifest, index, NULL);
}

static inline int rmc_sink_fail(rmc_sink_t *sink, int status, const char *why)
{
    return rmc_manifest_fail(&sink->manifest, 0, sink->manifest.count > 0 ? NULL : sink->name,
                             status, why);
}

static inline int rmc_sink_fail_protocol(rmc_sink_t *sink)
{
    return rmc_sink_fail(sink, RMC_EPROTO, "the sender broke the protocol");
}

#endif
