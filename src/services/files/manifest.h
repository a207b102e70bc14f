/* The list of what a transfer holds, which the sender and each receiver keep. An entry names its
 * directory by number and itself by one name, so no path is ever resolved. */
#ifndef RMC_SERVICES_FILES_MANIFEST_H
#define RMC_SERVICES_FILES_MANIFEST_H

#include "services/files/content.h"
#include "services/wire.h"

#include <limits.h>
#include <time.h>

/* As the size of a file that is read from a descriptor until its end. */
#define RMC_SIZE_UNKNOWN UINT64_MAX

/* The most that one entry takes in a message. */
#define RMC_ENTRY_WIRE_MAX (NAME_MAX + PATH_MAX + 128)

typedef enum rmc_entry_type {
    RMC_ENTRY_FILE,
    RMC_ENTRY_DIRECTORY,
    RMC_ENTRY_SYMBOLIC_LINK,
    RMC_ENTRY_HARD_LINK, /* a further name of an earlier file */
} rmc_entry_type_t;

/* How an entry compares with what the receiver has. */
typedef enum rmc_entry_state {
    RMC_ENTRY_MISSING,
    RMC_ENTRY_RETOUCHED, /* the same contents, with another mode or time */
    RMC_ENTRY_SAME,
    RMC_ENTRY_RECEIVED,
} rmc_entry_state_t;

typedef struct rmc_file_entry {
    uint64_t size;
    uint64_t stored_size; /* without the holes */
    struct timespec modified;
    size_t text_at;    /* in the manifest's text: the name, and then a link's target */
    uint32_t parent;   /* entry 0 is the top, and has none */
    uint32_t original; /* of a hard link */
    uint16_t mode;
    uint8_t type; /* rmc_entry_type_t */
    uint8_t depth;
    bool has_digest;
    uint8_t digest[RMC_CHECKSUM_SIZE];

    /* At a receiver. */
    uint8_t state;     /* rmc_entry_state_t */
    bool exists;       /* the receiver has something under this name */
    bool holds_others; /* its directory holds, at some depth, entries that were not sent */
    uint64_t inode;
} rmc_file_entry_t;

/* Starts as zeroes. */
typedef struct rmc_manifest {
    rmc_file_entry_t *entries; /* a directory comes before what it holds */
    uint32_t count;
    size_t capacity;
    char *text;
    size_t text_size, text_capacity;
    char cause[448]; /* of the transfer's failure */
} rmc_manifest_t;

void rmc_manifest_fini(rmc_manifest_t *manifest);

/* Checks the entry, which may come from another node, and appends it. */
int rmc_manifest_add(rmc_manifest_t *manifest, rmc_file_entry_t entry, const char *name,
                     const char *target);

const char *rmc_manifest_name(const rmc_manifest_t *manifest, uint32_t index);
const char *rmc_manifest_target(const rmc_manifest_t *manifest, uint32_t index);

void rmc_manifest_put_entry(const rmc_manifest_t *manifest, uint32_t index, rmc_wire_t *wire);
/* Reads one entry and adds it. */
int rmc_manifest_get_entry(rmc_manifest_t *manifest, rmc_wire_t *wire);

/* Reads a byte string that has no NUL and fits. */
void rmc_wire_get_text(rmc_wire_t *wire, char *text, size_t capacity);

/* These set `cause` and return a status. The failure concerns the entry or, unless `child` is NULL,
 * that name in it. While the manifest is empty, it concerns `child` alone. */
int rmc_manifest_fail(rmc_manifest_t *manifest, uint32_t index, const char *child, int status,
                      const char *why);
int rmc_manifest_fail_errno(rmc_manifest_t *manifest, uint32_t index, const char *child);

/* Reaches the entries of one copy of the tree, following no link. It keeps the directories above
 * the last entry open. Start with `base` and `top`, and the rest zero. */
typedef struct rmc_directory_cursor {
    int base;        /* the directory that holds the top; borrowed */
    const char *top; /* its name there */
    unsigned depth;
    struct {
        int fd;
        uint32_t index;
    } levels[RMC_FILE_DEPTH_MAX];
} rmc_directory_cursor_t;

/* Arguments for the system's *at calls, good until the cursor is next used. */
typedef struct rmc_file_place {
    int directory; /* -1, with errno set, if it cannot be opened */
    const char *name;
} rmc_file_place_t;

rmc_file_place_t rmc_directory_cursor_find(rmc_directory_cursor_t *cursor,
                                           const rmc_manifest_t *manifest, uint32_t index);

/* As openat, with O_NOFOLLOW. A file is made with mode 0600. */
int rmc_file_place_open(rmc_file_place_t place, int flags);

/* Closes the directories. The cursor may be used again. */
void rmc_directory_cursor_reset(rmc_directory_cursor_t *cursor);

static inline bool rmc_time_equals(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

#endif
