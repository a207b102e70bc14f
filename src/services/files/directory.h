/* Work on whole directories, which follows no link and enters no mount point. Each function sets
 * errno when it fails. */
#ifndef RMC_SERVICES_FILES_DIRECTORY_H
#define RMC_SERVICES_FILES_DIRECTORY_H

#include "services/files/manifest.h"

#include <dirent.h>

/* NULL on failure. A mount point gives EBUSY unless `may_be_mounted`. */
DIR *rmc_listing_open(rmc_file_place_t place, bool may_be_mounted);

/* The next name but "." and "..". At the end it is NULL, and errno is 0. */
const char *rmc_listing_next(DIR *directory);

/* Leaves errno alone, and accepts NULL. */
void rmc_listing_close(DIR *directory);

/* Removes a file or a tree, even if its directories are read-only. */
bool rmc_directory_remove(rmc_file_place_t place);

typedef struct rmc_carry {
    /* If set, this is a second pass. It enters the directories that both sides have, and in those
     * that were modified at this time or later it repeats what was added, replaced or removed. */
    const struct timespec *since;
    void *
        *linked; /* the inodes that were carried: a tree for tsearch, whose keys need no freeing */
    bool found;  /* something has been carried */
    char failed[NAME_MAX + 1]; /* the name at the top under which it failed */
} rmc_carry_t;

/* Gives the directory `to` each entry of `from` whose name it lacks. Files are linked, and
 * directories are made again with their owners, permissions and times. */
bool rmc_directory_carry(rmc_file_place_t from, rmc_file_place_t to, rmc_carry_t *carry);

#endif
