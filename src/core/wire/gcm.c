/* Choosing the library, and AES-128-GCM by libcrypto's EVP. A key is an EVP_CIPHER_CTX. */
#include "core/wire/gcm.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <string.h>

static EVP_CIPHER_CTX *context_of(rmc_gcm_key_t *key)
{
    return (EVP_CIPHER_CTX *)key;
}

static bool set_key(const rmc_gcm_t *gcm, rmc_gcm_key_t **key, const uint8_t *bytes)
{
    if (*key == NULL)
        *key = (rmc_gcm_key_t *)EVP_CIPHER_CTX_new();
    return *key != NULL && EVP_EncryptInit_ex2(context_of(*key), gcm->cipher, bytes, NULL, NULL);
}

static void wipe(rmc_gcm_key_t *key)
{
    EVP_CIPHER_CTX_free(context_of(key));
}

static bool run(EVP_CIPHER_CTX *context, const rmc_gcm_text_t *text)
{
    int written;

    return EVP_CipherUpdate(context, NULL, &written, text->clear, (int)text->clear_size) &&
           EVP_CipherUpdate(context, text->out, &written, text->in, (int)text->size) &&
           EVP_CipherFinal_ex(context, text->out + text->size, &written);
}

static bool seal(rmc_gcm_key_t *key, const rmc_gcm_text_t *text, uint8_t *tag)
{
    EVP_CIPHER_CTX *context = context_of(key);
    OSSL_PARAM wanted[] = {
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, RMC_GCM_TAG_SIZE), OSSL_PARAM_END};

    return EVP_EncryptInit_ex2(context, NULL, NULL, text->nonce, NULL) && run(context, text) &&
           EVP_CIPHER_CTX_get_params(context, wanted);
}

static bool open_text(rmc_gcm_key_t *key, const rmc_gcm_text_t *text, const uint8_t *tag)
{
    EVP_CIPHER_CTX *context = context_of(key);
    OSSL_PARAM given[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG,
                                                  (void *)(uintptr_t)tag, RMC_GCM_TAG_SIZE),
                          OSSL_PARAM_END};

    return EVP_DecryptInit_ex2(context, NULL, NULL, text->nonce, given) && run(context, text);
}

const rmc_gcm_ops_t rmc_gcm_evp_ops = {set_key, wipe, seal, open_text};

bool rmc_gcm_init(rmc_gcm_t *gcm)
{
    *gcm =
        (rmc_gcm_t){.ops = &rmc_gcm_evp_ops, .cipher = EVP_CIPHER_fetch(NULL, "AES-128-GCM", NULL)};
    if (gcm->cipher == NULL)
        return false;
    if (strcmp(OSSL_PROVIDER_get0_name(EVP_CIPHER_get0_provider(gcm->cipher)), "default") == 0)
        rmc_gcm_use_ipsec_mb(gcm);
    return true;
}

void rmc_gcm_fini(rmc_gcm_t *gcm)
{
    EVP_CIPHER_free(gcm->cipher);
}
