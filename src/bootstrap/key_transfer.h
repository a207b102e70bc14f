/* Sending the job's key to a rank. Launchers neither encrypt their traffic nor keep it out of their
 * logs, so the key is masked by a secret that only the two ranks have. That comes from ECDH on
 * P-256, since FIPS 140-3 does not approve X25519. */
#ifndef RMC_BOOTSTRAP_KEY_TRANSFER_H
#define RMC_BOOTSTRAP_KEY_TRANSFER_H

#include <openssl/types.h>
#include <rmcast/types.h>

/* An uncompressed point (SEC 1), whose first byte is not 0. */
#define RMC_KEY_TRANSFER_PUBLIC_SIZE 65U

/* A fresh pair of keys, to free with EVP_PKEY_free; or NULL. */
EVP_PKEY *rmc_key_transfer_create(uint8_t public_key[RMC_KEY_TRANSFER_PUBLIC_SIZE]);

/* Masks `key` for the owner of `theirs`, who unmasks it with the same call. Two pairs may be used
 * together for one key only. */
bool rmc_key_transfer_mask(EVP_PKEY *own, const uint8_t theirs[RMC_KEY_TRANSFER_PUBLIC_SIZE],
                           uint8_t key[RMC_KEY_SIZE]);

#endif
