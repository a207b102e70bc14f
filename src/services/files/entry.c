#include "services/files/entry.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

static bool is_plain_name(const char *name)
{
    return name[0] != '\0' && strchr(name, '/') == NULL && strcmp(name, ".") != 0 &&
           strcmp(name, "..") != 0;
}

/* A link's target may begin with "..", up to the depth of the real directories around the link, and
 * may then only descend. A later ".." might follow another link, so counting cannot tell where it
 * leads. */
static bool stays_inside(const char *target, unsigned depth)
{
    if (target[0] == '\0' || target[0] == '/')
        return false;
    for (size_t length; *target != '\0'; target += length + (target[length] == '/')) {
        length = strcspn(target, "/");
        if (length == 2 && target[0] == '.' && target[1] == '.') {
            if (depth-- == 0)
                return false;
        } else if (length > 1 || (length == 1 && target[0] != '.')) {
            depth = 0;
        }
    }
    return true;
}

int rmc_walk_visit(rmc_walk_t *walk, const rmc_file_entry_t *entry)
{
    size_t end = walk->ends[walk->depth];

    snprintf(walk->path + end, sizeof walk->path - end, "%s%s", end > 0 ? "/" : "", entry->name);
    if (!is_plain_name(entry->name))
        return rmc_walk_fail(walk, RMC_EINVAL, "not the name of a file");
    if (entry->step == RMC_STEP_LINK && !stays_inside(entry->target, walk->depth))
        return rmc_walk_fail(walk, RMC_EINVAL, "the link may lead outside the directory");
    if (entry->step == RMC_STEP_ENTER && walk->depth == RMC_FILE_DEPTH_MAX)
        return rmc_walk_fail(walk, RMC_ELIMIT, "directories are nested more than 128 deep");
    return 0;
}

void rmc_walk_enter(rmc_walk_t *walk)
{
    walk->ends[++walk->depth] = strlen(walk->path);
}

void rmc_walk_leave(rmc_walk_t *walk)
{
    walk->path[walk->ends[walk->depth--]] = '\0';
}

int rmc_walk_fail(rmc_walk_t *walk, int status, const char *why)
{
    size_t length = strlen(walk->path);
    bool cut = length > 300;

    snprintf(walk->cause, sizeof walk->cause, "%s%.300s%s%.128s", cut ? "..." : "",
             walk->path + (cut ? length - 300 : 0), length > 0 ? ": " : "", why);
    return status;
}

int rmc_walk_fail_errno(rmc_walk_t *walk)
{
    char text[128];
    int status = errno == EEXIST ? RMC_EEXIST : errno == ENOENT ? RMC_ENOENT : RMC_ESYSTEM;

    return rmc_walk_fail(walk, status, strerror_r(errno, text, sizeof text));
}

/* GMAC under a fixed key is a 128-bit polynomial checksum that processors compute several times as
 * fast as SHA-256. It guards against accidents; sealing guards against attackers. */
void rmc_checksum_begin(rmc_checksum_t *checksum)
{
    static const uint8_t zeroes[16];
    bool fresh = checksum->context == NULL;

    if (fresh)
        checksum->context = EVP_CIPHER_CTX_new();
    checksum->failed = checksum->context == NULL ||
                       !EVP_EncryptInit_ex(checksum->context, fresh ? EVP_aes_128_gcm() : NULL,
                                           NULL, zeroes, zeroes);
}

void rmc_checksum_add(rmc_checksum_t *checksum, const void *data, size_t size)
{
    checksum->failed = checksum->failed || size > INT_MAX ||
                       !EVP_EncryptUpdate(checksum->context, NULL, &(int){0}, data, (int)size);
}

int rmc_checksum_end(rmc_checksum_t *checksum, uint8_t sum[RMC_CHECKSUM_SIZE])
{
    bool done =
        !checksum->failed && EVP_EncryptFinal_ex(checksum->context, sum, &(int){0}) &&
        EVP_CIPHER_CTX_ctrl(checksum->context, EVP_CTRL_GCM_GET_TAG, RMC_CHECKSUM_SIZE, sum);
    return done ? 0 : RMC_ENOMEM;
}

void rmc_checksum_fini(rmc_checksum_t *checksum)
{
    EVP_CIPHER_CTX_free(checksum->context);
}
