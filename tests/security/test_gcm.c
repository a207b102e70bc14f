/* Hosts of one job may seal with different libraries. */
#include "core/wire/gcm.h"

#include <criterion/criterion.h>
#include <string.h>

enum { SIZE_LIMIT = 1600, CLEAR_LIMIT = 41 };

Test(gcm, the_chosen_library_and_libcrypto_open_what_the_other_sealed)
{
    static const uint8_t secret[RMC_GCM_KEY_SIZE] = {9, 8, 7};
    static uint8_t plain[SIZE_LIMIT], sealed[SIZE_LIMIT], opened[SIZE_LIMIT];
    rmc_gcm_key_t *keys[2] = {0};
    rmc_gcm_t gcm;

    cr_assert(rmc_gcm_init(&gcm));
    const rmc_gcm_ops_t *ops[2] = {gcm.ops, &rmc_gcm_evp_ops};
    for (size_t i = 0; i < sizeof plain; i++)
        plain[i] = (uint8_t)(i * 131);
    for (size_t i = 0; i < 2; i++)
        cr_assert(ops[i]->set_key(&gcm, &keys[i], secret));

    for (size_t turn = 0; turn < 2 * sizeof plain; turn++) {
        size_t from = turn % 2, to = 1 - from, size = turn / 2;
        uint8_t tag[RMC_GCM_TAG_SIZE];
        rmc_gcm_text_t text = {{(uint8_t)turn}, plain, size % CLEAR_LIMIT, plain, sealed, size};

        bool works = ops[from]->seal(keys[from], &text, tag);
        text.in = sealed;
        text.out = opened;
        works = works && ops[to]->open(keys[to], &text, tag) && memcmp(opened, plain, size) == 0;
        tag[turn % sizeof tag] ^= 1;
        if (!works || ops[to]->open(keys[to], &text, tag))
            cr_assert_fail("%zu bytes, sealed by library %zu", size, from);
    }
    for (size_t i = 0; i < 2; i++)
        ops[i]->wipe(keys[i]);
    rmc_gcm_fini(&gcm);
}
