/* AES-128-GCM by intel-ipsec-mb. */
#include "core/wire/gcm.h"

#ifdef RMC_HAVE_IPSEC_MB

#include <intel-ipsec-mb.h>
#include <openssl/crypto.h>
#include <stdlib.h>

enum { EXPAND_KEY, SEAL, OPEN };

struct rmc_gcm_key {
    _Alignas(64) struct gcm_key_data expanded;
    aes_gcm_enc_dec_t encrypt, decrypt;
};

static bool set_key(const rmc_gcm_t *gcm, rmc_gcm_key_t **key, const uint8_t *bytes)
{
    if (*key == NULL && (*key = aligned_alloc(_Alignof(rmc_gcm_key_t), sizeof **key)) == NULL)
        return false;
    ((aes_gcm_pre_t)gcm->routines[EXPAND_KEY])(bytes, &(*key)->expanded);
    (*key)->encrypt = (aes_gcm_enc_dec_t)gcm->routines[SEAL];
    (*key)->decrypt = (aes_gcm_enc_dec_t)gcm->routines[OPEN];
    return true;
}

static void wipe(rmc_gcm_key_t *key)
{
    OPENSSL_cleanse(key, sizeof *key);
    free(key);
}

static void run(aes_gcm_enc_dec_t routine, const rmc_gcm_key_t *key, const rmc_gcm_text_t *text,
                uint8_t *tag)
{
    struct gcm_context_data context;

    routine(&key->expanded, &context, text->out, text->in, text->size, text->nonce, text->clear,
            text->clear_size, tag, RMC_GCM_TAG_SIZE);
}

static bool seal(rmc_gcm_key_t *key, const rmc_gcm_text_t *text, uint8_t *tag)
{
    run(key->encrypt, key, text, tag);
    return true;
}

static bool open_text(rmc_gcm_key_t *key, const rmc_gcm_text_t *text, const uint8_t *tag)
{
    uint8_t computed[RMC_GCM_TAG_SIZE];

    /* A routine that refuses its arguments writes no tag. */
    for (size_t i = 0; i < sizeof computed; i++)
        computed[i] = (uint8_t)~tag[i];
    run(key->decrypt, key, text, computed);
    return CRYPTO_memcmp(computed, tag, sizeof computed) == 0;
}

/* The manager takes 200 KB, and is needed only to pick the routines. */
void rmc_gcm_use_ipsec_mb(rmc_gcm_t *gcm)
{
    static const rmc_gcm_ops_t ops = {set_key, wipe, seal, open_text};
    IMB_MGR *manager = alloc_mb_mgr(0);
    IMB_ARCH architecture = IMB_ARCH_NONE;

    if (manager == NULL)
        return;
    init_mb_mgr_auto(manager, &architecture);
    if (architecture >= IMB_ARCH_SSE) {
        gcm->ops = &ops;
        gcm->routines[EXPAND_KEY] = (void (*)(void))manager->gcm128_pre;
        gcm->routines[SEAL] = (void (*)(void))manager->gcm128_enc;
        gcm->routines[OPEN] = (void (*)(void))manager->gcm128_dec;
    }
    free_mb_mgr(manager);
}

#else

void rmc_gcm_use_ipsec_mb(rmc_gcm_t *gcm)
{
    (void)gcm;
}

#endif
