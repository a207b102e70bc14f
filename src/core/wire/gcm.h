/* AES-128-GCM on one packet at a time.
 *
 * libcrypto's EVP spends longer on preparing for a small packet than on encrypting it, and before
 * version 3.1 it does not use VAES. So intel-ipsec-mb does the work if the build has that library,
 * and libcrypto would have used its default provider. Any other provider, such as FIPS, is a
 * choice that the host's administrator has made. */
#ifndef RMC_CORE_WIRE_GCM_H
#define RMC_CORE_WIRE_GCM_H

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RMC_GCM_KEY_SIZE 16U
#define RMC_GCM_NONCE_SIZE 12U
#define RMC_GCM_TAG_SIZE 16U

/* `clear` is only authenticated. `out` gets `size` bytes, and may be `in`. */
typedef struct rmc_gcm_text {
    uint8_t nonce[RMC_GCM_NONCE_SIZE];
    const uint8_t *clear;
    size_t clear_size;
    const uint8_t *in;
    uint8_t *out;
    size_t size;
} rmc_gcm_text_t;

/* A key in the form that one library needs. */
typedef struct rmc_gcm_key rmc_gcm_key_t;

typedef struct rmc_gcm rmc_gcm_t;

typedef struct rmc_gcm_ops {
    /* Allocates `*key` if that is NULL. */
    bool (*set_key)(const rmc_gcm_t *gcm, rmc_gcm_key_t **key, const uint8_t *bytes);
    void (*wipe)(rmc_gcm_key_t *key); /* and frees it */
    bool (*seal)(rmc_gcm_key_t *key, const rmc_gcm_text_t *text, uint8_t *tag);
    bool (*open)(rmc_gcm_key_t *key, const rmc_gcm_text_t *text, const uint8_t *tag);
} rmc_gcm_ops_t;

/* The library that a node uses. */
struct rmc_gcm {
    const rmc_gcm_ops_t *ops;
    EVP_CIPHER *cipher;
    void (*routines[3])(void); /* intel-ipsec-mb's for this processor */
};

/* False if libcrypto has no such cipher. */
bool rmc_gcm_init(rmc_gcm_t *gcm);
void rmc_gcm_fini(rmc_gcm_t *gcm);

extern const rmc_gcm_ops_t rmc_gcm_evp_ops;

/* Switches `gcm` to intel-ipsec-mb, if the build and the processor have what that needs. */
void rmc_gcm_use_ipsec_mb(rmc_gcm_t *gcm);

#endif
