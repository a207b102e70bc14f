/* A tree of files as the sender and the receiver see it. The tree is sent as the steps of a
 * depth-first walk. Each step names one entry of the current directory, never a path. */
#ifndef RMC_SERVICES_FILES_ENTRY_H
#define RMC_SERVICES_FILES_ENTRY_H

#include <limits.h>
#include <openssl/types.h>
#include <rmcast/rmcast.h>

/* The permissions that are kept: not set-user-id, set-group-id or sticky. */
#define RMC_MODE_KEPT 0777U

#define RMC_CHECKSUM_SIZE 16

typedef enum rmc_step {
    RMC_STEP_FILE, /* its data and checksum follow */
    RMC_STEP_LINK,
    RMC_STEP_ENTER,
    RMC_STEP_LEAVE,
    RMC_STEP_END,
} rmc_step_t;

typedef struct rmc_file_entry {
    rmc_step_t step;
    unsigned mode;
    uint64_t size;
    char name[NAME_MAX + 1];
    char target[PATH_MAX]; /* of a link */
} rmc_file_entry_t;

/* The current position of a walk, and the cause of its failure. Starts as zeroes. */
typedef struct rmc_walk {
    unsigned depth;
    size_t ends[RMC_FILE_DEPTH_MAX + 1]; /* of each directory's part of `path` */
    char path[1024];                     /* for messages only, so it may be cut short */
    char cause[448];
} rmc_walk_t;

/* Makes `path` that of an entry in the current directory, and checks that the entry cannot lead out
 * of the receiver's directory. */
int rmc_walk_visit(rmc_walk_t *walk, const rmc_file_entry_t *entry);

/* Enters the directory that was last visited, and leaves the current directory. */
void rmc_walk_enter(rmc_walk_t *walk);
void rmc_walk_leave(rmc_walk_t *walk);

/* These set `cause`, and return a status. */
int rmc_walk_fail(rmc_walk_t *walk, int status, const char *why);
int rmc_walk_fail_errno(rmc_walk_t *walk);

/* Starts as zeroes. */
typedef struct rmc_checksum {
    EVP_CIPHER_CTX *context;
    bool failed;
} rmc_checksum_t;

void rmc_checksum_begin(rmc_checksum_t *checksum);
void rmc_checksum_add(rmc_checksum_t *checksum, const void *data, size_t size);
int rmc_checksum_end(rmc_checksum_t *checksum, uint8_t sum[RMC_CHECKSUM_SIZE]);
void rmc_checksum_fini(rmc_checksum_t *checksum);

#endif
