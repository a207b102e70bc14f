/* Walks a file or a directory, one step at a time. `walk.cause` explains an error. */
#ifndef RMC_SERVICES_FILES_SOURCE_H
#define RMC_SERVICES_FILES_SOURCE_H

#include "services/files/entry.h"

#include <dirent.h>
#include <sys/stat.h>

typedef struct rmc_source {
    rmc_walk_t walk;
    rmc_file_entry_t entry;
    char name[NAME_MAX + 1];
    uint64_t total_bytes;  /* as the first walk found them */
    uint64_t walked_bytes; /* in the second walk's entries so far */

    int top; /* the file or directory itself */
    bool begun;
    DIR *directories[RMC_FILE_DEPTH_MAX];

    int file; /* that of `entry`, until rmc_source_end_file */
    struct stat opened;
    uint64_t left; /* bytes of `file` still to read */
    rmc_checksum_t checksum;
} rmc_source_t;

/* `source` must be all zeroes. Walks the tree once, to add up its size and to find what cannot be
 * sent. `name` may be NULL. Call rmc_source_fini even after an error. */
int rmc_source_open(rmc_source_t *source, const char *path, const char *name);
void rmc_source_fini(rmc_source_t *source);

/* Fills in `entry`. If the entry is a file, read all of its bytes and call rmc_source_end_file
 * before the next step. */
int rmc_source_next(rmc_source_t *source);
int rmc_source_read(rmc_source_t *source, void *data, size_t size);
int rmc_source_end_file(rmc_source_t *source, uint8_t sum[RMC_CHECKSUM_SIZE]);

#endif
