/* Bytes go through a launcher as hex digits, in as many values as they need. */
#include "bootstrap/launcher.h"

#include "transports/os.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

/* PMI-1 servers allow keys of 32 bytes or more. The digit is the version of the exchange. */
#define KEY_FORMAT "rmc1-%s-%" PRIx32 "-%zx"
#define KEY_MAX 32

int rmc_launcher_time_out(rmc_launcher_t *launcher)
{
    return rmc_fail(launcher->error, RMC_ETIMEDOUT,
                    "bootstrap: no answer within bootstrap_timeout; every rank that the launcher "
                    "starts must create a node");
}

static size_t piece_size(const rmc_launcher_t *launcher, size_t left)
{
    return rmc_min(left, (launcher->value_room - 1) / 2);
}

int rmc_launcher_put(rmc_launcher_t *launcher, const char *subject, uint32_t about,
                     const void *bytes, size_t size)
{
    char key[KEY_MAX];
    char value[RMC_LAUNCHER_VALUE_MAX];
    int rc = 0;

    for (size_t at = 0, piece; at < size && rc == 0; at += piece) {
        piece = piece_size(launcher, size - at);
        snprintf(key, sizeof key, KEY_FORMAT, subject, about, at);
        OPENSSL_buf2hexstr_ex(value, sizeof value, NULL, (const uint8_t *)bytes + at, piece, '\0');
        rc = launcher->ops->put(launcher, key, value);
    }
    return rc;
}

int rmc_launcher_get(rmc_launcher_t *launcher, uint32_t from, const char *subject, uint32_t about,
                     void *bytes, size_t size)
{
    char key[KEY_MAX];
    char value[RMC_LAUNCHER_VALUE_MAX];

    for (size_t at = 0, piece; at < size; at += piece) {
        piece = piece_size(launcher, size - at);
        snprintf(key, sizeof key, KEY_FORMAT, subject, about, at);
        int rc = launcher->ops->get(launcher, from, key, value);
        if (rc != 0)
            return rc;
        if (strlen(value) != 2 * piece || strspn(value, "0123456789ABCDEF") != 2 * piece)
            return rmc_fail(launcher->error, RMC_EPROTO,
                            "bootstrap: the launcher has garbled %s from rank %" PRIu32, key, from);
        OPENSSL_hexstr2buf_ex((uint8_t *)bytes + at, piece, NULL, value, '\0');
    }
    return 0;
}
