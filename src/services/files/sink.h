/* Recreates the files of a walk inside a directory. Every system call names one entry of an open
 * directory and follows no link, so nothing is written elsewhere. `walk.cause` explains an
 * error. */
#ifndef RMC_SERVICES_FILES_SINK_H
#define RMC_SERVICES_FILES_SINK_H

#include "services/files/entry.h"

typedef struct rmc_sink {
    rmc_walk_t walk;
    bool replace;
    struct {
        int fd;
        int mode; /* to set once the directory is filled, or -1 */
    } directories[RMC_FILE_DEPTH_MAX + 1];

    char name[NAME_MAX + 1];
    char temporary[32];
    bool has_temporary; /* an entry of that name exists */
    int file;
    unsigned mode;
    uint64_t left; /* of the file's bytes */
    rmc_checksum_t checksum;
} rmc_sink_t;

/* `directory` stays the caller's. `id` makes the temporary name. */
void rmc_sink_init(rmc_sink_t *sink, int directory, bool replace, uint64_t id);

/* Removes an unfinished file. */
void rmc_sink_fini(rmc_sink_t *sink);

int rmc_sink_step(rmc_sink_t *sink, const rmc_file_entry_t *entry);
int rmc_sink_write(rmc_sink_t *sink, rmc_bytes_t bytes);

/* Gives the file its name, if it is whole and has this checksum. */
int rmc_sink_end_file(rmc_sink_t *sink, rmc_bytes_t sum);

#endif
