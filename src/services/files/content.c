#include "services/files/content.h"

#include <endian.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Extents begin and end at multiples of this, and a digest skips each such block of zeroes. */
#define BLOCK_SIZE 4096U

rmc_extents_t rmc_extents_of(int fd, const struct stat *status)
{
    return (rmc_extents_t){.fd = fd,
                           .has_holes = status->st_blocks * S_BLKSIZE < status->st_size,
                           .size = (uint64_t)status->st_size};
}

static bool find_next_extent(rmc_extents_t *extents)
{
    extents->end = extents->size;
    if (!extents->has_holes || extents->at == extents->size)
        return true;

    off_t data = lseek(extents->fd, (off_t)extents->at, SEEK_DATA);
    off_t hole = data < 0 ? -1 : lseek(extents->fd, data, SEEK_HOLE);
    if (hole < 0) {
        extents->at = extents->size;
        return errno == ENXIO;
    }
    extents->at = MIN((uint64_t)data / BLOCK_SIZE * BLOCK_SIZE, extents->size);
    extents->end = MIN(roundup((uint64_t)hole, BLOCK_SIZE), extents->size);
    return true;
}

ssize_t rmc_extents_read(rmc_extents_t *extents, void *data, size_t capacity, uint64_t *offset)
{
    if (extents->at == extents->end && !find_next_extent(extents))
        return -1;

    size_t size = MIN(capacity, extents->end - extents->at);
    *offset = extents->at;
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(extents->fd, (char *)data + done, size - done, (off_t)(*offset + done));
        if (count == 0)
            errno = RMC_ERRNO_CHANGED;
        if (count <= 0 && errno != EINTR)
            return -1;
        done += count > 0 ? (size_t)count : 0;
    }
    extents->at += size;
    return (ssize_t)size;
}

bool rmc_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

/* GMAC is a 128-bit polynomial checksum that processors compute several times as fast as SHA-256.
 * Each transfer has a random key, so no pair of files collides time after time. */
void rmc_checksum_begin(rmc_checksum_t *checksum)
{
    static const uint8_t nonce[12];
    bool fresh = checksum->context == NULL;

    if (fresh)
        checksum->context = EVP_CIPHER_CTX_new();
    checksum->end = 0;
    checksum->failed = checksum->context == NULL ||
                       !EVP_EncryptInit_ex(checksum->context, fresh ? EVP_aes_128_gcm() : NULL,
                                           NULL, fresh ? checksum->key : NULL, nonce);
}

static void absorb(rmc_checksum_t *checksum, const void *data, size_t size)
{
    checksum->failed = checksum->failed || size > INT_MAX ||
                       !EVP_EncryptUpdate(checksum->context, NULL, &(int){0}, data, (int)size);
}

void rmc_checksum_add(rmc_checksum_t *checksum, const void *data, size_t size, uint64_t offset)
{
    uint64_t gap[] = {htole64(checksum->end), htole64(offset)};

    if (size == 0)
        return;
    if (offset != checksum->end)
        absorb(checksum, gap, sizeof gap);
    absorb(checksum, data, size);
    checksum->end = offset + size;
}

bool rmc_checksum_end(rmc_checksum_t *checksum, uint8_t sum[RMC_CHECKSUM_SIZE])
{
    errno = ENOMEM;
    return !checksum->failed && EVP_EncryptFinal_ex(checksum->context, sum, &(int){0}) &&
           EVP_CIPHER_CTX_ctrl(checksum->context, EVP_CTRL_GCM_GET_TAG, RMC_CHECKSUM_SIZE, sum);
}

void rmc_checksum_fini(rmc_checksum_t *checksum)
{
    EVP_CIPHER_CTX_free(checksum->context);
}

static void add_without_zeroes(rmc_checksum_t *checksum, const uint8_t *data, size_t size,
                               uint64_t offset)
{
    static const uint8_t zeroes[BLOCK_SIZE];
    size_t start = 0;

    for (size_t at = 0, length; at < size; at += length) {
        length = MIN(BLOCK_SIZE, size - at);
        if (memcmp(data + at, zeroes, length) != 0)
            continue;
        rmc_checksum_add(checksum, data + start, at - start, offset + start);
        start = at + length;
    }
    rmc_checksum_add(checksum, data + start, size - start, offset + start);
}

bool rmc_digest_file(rmc_checksum_t *checksum, rmc_extents_t extents, uint8_t chunk[RMC_CHUNK_SIZE],
                     uint8_t digest[RMC_CHECKSUM_SIZE])
{
    uint64_t offset;
    ssize_t size;

    rmc_checksum_begin(checksum);
    while ((size = rmc_extents_read(&extents, chunk, RMC_CHUNK_SIZE, &offset)) > 0)
        add_without_zeroes(checksum, chunk, (size_t)size, offset);
    return size == 0 && rmc_checksum_end(checksum, digest);
}
