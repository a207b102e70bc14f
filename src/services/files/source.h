/* The sender's side of the disk: it writes the list, and then the needed files, into messages. */
#ifndef RMC_SERVICES_FILES_SOURCE_H
#define RMC_SERVICES_FILES_SOURCE_H

#include "services/files/manifest.h"

/* What a message of data is made of. Each record begins with its kind and its file's index. */
typedef enum rmc_file_record {
    RMC_RECORD_BYTES, /* offset, bytes */
    RMC_RECORD_CLOSE, /* size, checksum */
} rmc_file_record_t;

typedef struct rmc_source {
    rmc_manifest_t manifest;
    rmc_checksum_t checksum;
    int top;
    rmc_directory_cursor_t cursor;
    uint64_t total_bytes; /* 0 for a descriptor */

    uint32_t listed; /* entries so far */
    bool needs_all;
    uint8_t *needed; /* otherwise, a bit for each entry */

    uint32_t next;         /* the entry whose data is being sent */
    rmc_extents_t extents; /* its `fd` is -1 between files */
    uint64_t passed_bytes; /* of the entries before it */
    uint64_t sent_bytes;
    uint8_t chunk[RMC_CHUNK_SIZE];
} rmc_source_t;

/* `source` starts as zeroes, and needs rmc_source_fini even if this fails. Each failure here and
 * below sets the manifest's `cause`. */
int rmc_source_open(rmc_source_t *source, const char *path, const rmc_file_send_opts_t *opts);
void rmc_source_fini(rmc_source_t *source);

/* Appends further entries: one, and then as many as fit in `room` bytes. */
int rmc_source_put_entries(rmc_source_t *source, rmc_wire_t *wire, size_t room, bool with_digests);

/* Adds one receiver's needs. Anything but a bit for each entry stands for all. */
void rmc_source_add_needs(rmc_source_t *source, rmc_bytes_t bits);

/* Appends further records, of `room` bytes and one record's fields at most. It appends none if a
 * descriptor has nothing to read just now. */
int rmc_source_put_data(rmc_source_t *source, rmc_wire_t *wire, size_t room);

/* How far the data has got, counting holes and the files that nobody needs. */
uint64_t rmc_source_progress(const rmc_source_t *source);

#endif
