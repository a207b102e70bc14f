/* The contents of a file: reading them without the holes, writing them, and checksums. A function
 * that returns a bool or -1 sets errno when it fails. */
#ifndef RMC_SERVICES_FILES_CONTENT_H
#define RMC_SERVICES_FILES_CONTENT_H

#include <errno.h>
#include <openssl/types.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

/* Of a checksum, and of its key. */
#define RMC_CHECKSUM_SIZE 16

/* How much of a file is handled at a time. */
#define RMC_CHUNK_SIZE (128U << 10)

/* Stands for a file that changed under the transfer. No call on a file fails with it. */
#define RMC_ERRNO_CHANGED EBADE

/* The parts of a file that hold data. */
typedef struct rmc_extents {
    int fd;
    bool has_holes;
    uint64_t size;
    uint64_t at, end; /* what is left of the current extent */
} rmc_extents_t;

rmc_extents_t rmc_extents_of(int fd, const struct stat *status);

/* Reads up to `capacity` bytes of the next data, and gives their offset. Returns 0 at the end. */
ssize_t rmc_extents_read(rmc_extents_t *extents, void *data, size_t capacity, uint64_t *offset);

bool rmc_write_at(int fd, const void *data, size_t size, uint64_t offset);

/* Starts as zeroes but for `key`. */
typedef struct rmc_checksum {
    uint8_t key[RMC_CHECKSUM_SIZE];
    EVP_CIPHER_CTX *context;
    uint64_t end; /* of the last bytes added */
    bool failed;
} rmc_checksum_t;

/* The sum covers the bytes and their offsets, however they are cut into pieces. */
void rmc_checksum_begin(rmc_checksum_t *checksum);
void rmc_checksum_add(rmc_checksum_t *checksum, const void *data, size_t size, uint64_t offset);
bool rmc_checksum_end(rmc_checksum_t *checksum, uint8_t sum[RMC_CHECKSUM_SIZE]);
void rmc_checksum_fini(rmc_checksum_t *checksum);

/* A checksum that is the same for any two files of one size with the same contents, wherever each
 * has holes. `chunk` is scratch space. */
bool rmc_digest_file(rmc_checksum_t *checksum, rmc_extents_t extents, uint8_t chunk[RMC_CHUNK_SIZE],
                     uint8_t digest[RMC_CHECKSUM_SIZE]);

#endif
