#include "bootstrap/key_transfer.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

EVP_PKEY *rmc_key_transfer_create(uint8_t public_key[RMC_KEY_TRANSFER_PUBLIC_SIZE])
{
    EVP_PKEY *pair = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");

    if (pair != NULL &&
        EVP_PKEY_get_octet_string_param(pair, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, public_key,
                                        RMC_KEY_TRANSFER_PUBLIC_SIZE, NULL) == 1)
        return pair;
    EVP_PKEY_free(pair);
    return NULL;
}

bool rmc_key_transfer_mask(EVP_PKEY *own, const uint8_t theirs[RMC_KEY_TRANSFER_PUBLIC_SIZE],
                           uint8_t key[RMC_KEY_SIZE])
{
    EVP_PKEY *peer = EVP_PKEY_new();
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, own, NULL);
    uint8_t secret[32];
    uint8_t mask[SHA256_DIGEST_LENGTH];
    size_t size = sizeof secret;

    bool agreed =
        peer != NULL && context != NULL && EVP_PKEY_copy_parameters(peer, own) == 1 &&
        EVP_PKEY_set1_encoded_public_key(peer, theirs, RMC_KEY_TRANSFER_PUBLIC_SIZE) == 1 &&
        EVP_PKEY_derive_init(context) == 1 && EVP_PKEY_derive_set_peer(context, peer) == 1 &&
        EVP_PKEY_derive(context, secret, &size) == 1 && SHA256(secret, size, mask) != NULL;
    for (size_t i = 0; agreed && i < RMC_KEY_SIZE; i++)
        key[i] ^= mask[i];
    explicit_bzero(secret, sizeof secret);
    explicit_bzero(mask, sizeof mask);
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(peer);
    return agreed;
}
