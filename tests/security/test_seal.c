/* Sealing and the replay window, packet by packet. */
#include "core/wire/seal.h"

#include <criterion/criterion.h>
#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/sha.h>
#include <rmcast/error.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT "prefix: launch /bin/job"
#define EPOCH (UINT64_C(1) << RMC_SEAL_EPOCH_BITS)

enum { CLEAR = 8, SIZE = sizeof TEXT, SENDER = 11, RECEIVER = 22 };

typedef struct packet {
    uint8_t bytes[SIZE + RMC_SEAL_OVERHEAD];
} packet_t;

static const rmc_keys_t keys = {1, {{1, 2, 3}}};
static rmc_sealer_t *sender, *receiver;
static rmc_opener_t opener;

/* The sender's third packet on a track is the first of a new epoch. */
static void start(void)
{
    cr_assert_eq(rmc_sealer_create(&keys, "job", SENDER, (5 * EPOCH - 2) << 3, &sender), 0);
    cr_assert_eq(rmc_sealer_create(&keys, "job", RECEIVER, 0, &receiver), 0);
}

static void stop(void)
{
    rmc_opener_fini(&opener);
    rmc_sealer_destroy(sender);
    rmc_sealer_destroy(receiver);
}

TestSuite(seal, .init = start, .fini = stop);

static packet_t seal_with(rmc_sealer_t *sealer, unsigned track)
{
    packet_t packet = {TEXT};
    rmc_seal(sealer, track, packet.bytes, CLEAR, packet.bytes + CLEAR, SIZE);
    return packet;
}

static uint64_t counter_of(packet_t packet)
{
    uint64_t counter;
    memcpy(&counter, packet.bytes + SIZE, sizeof counter);
    return le64toh(counter);
}

static int open_from(uint64_t source, packet_t packet, size_t size)
{
    uint8_t plain[SIZE];
    int rc = rmc_unseal(receiver, &opener, source, packet.bytes, CLEAR, size, plain);
    cr_assert(rc != 0 || memcmp(plain, &TEXT[CLEAR], SIZE - CLEAR) == 0);
    return rc;
}

static int open_packet(packet_t packet)
{
    return open_from(SENDER, packet, sizeof packet.bytes);
}

Test(seal, a_packet_opens_once)
{
    packet_t packet = seal_with(sender, 0);

    cr_assert_arr_eq(packet.bytes, TEXT, CLEAR);
    cr_assert_null(memmem(packet.bytes, sizeof packet.bytes, "launch", 6));
    cr_assert_eq(open_packet(packet), 0);
    cr_assert_eq(open_packet(packet), RMC_EEXIST);
}

Test(seal, a_changed_or_cut_packet_leaves_no_trace)
{
    packet_t packet = seal_with(sender, 0);

    for (size_t bit = 0; bit < 8 * sizeof packet.bytes; bit++) {
        packet_t changed = packet;
        changed.bytes[bit / 8] ^= 1 << bit % 8;
        cr_assert_eq(open_packet(changed), RMC_EAUTH, "bit %zu", bit);
        cr_assert_eq(open_from(SENDER, packet, bit / 8), RMC_EAUTH);
    }
    cr_assert_arr_eq(&opener, &(rmc_opener_t){0}, sizeof opener);
    cr_assert_eq(ERR_peek_error(), 0, "the program's own use of OpenSSL would trip over this");
    cr_assert_eq(open_packet(packet), 0);
}

Test(seal, a_packet_is_bound_to_its_key_its_job_and_its_source)
{
    rmc_sealer_t *other_key, *other_job;
    cr_assert_eq(rmc_sealer_create(&(rmc_keys_t){1, {{9}}}, "job", SENDER, 0, &other_key), 0);
    cr_assert_eq(rmc_sealer_create(&keys, "job2", SENDER, 0, &other_job), 0);

    cr_assert_eq(open_packet(seal_with(other_key, 0)), RMC_EAUTH);
    cr_assert_eq(open_packet(seal_with(other_job, 0)), RMC_EAUTH);
    cr_assert_eq(open_packet(seal_with(receiver, 0)), RMC_EAUTH);
    rmc_sealer_destroy(other_key);
    rmc_sealer_destroy(other_job);
}

Test(seal, the_same_bytes_never_get_the_same_nonce)
{
    packet_t packets[4 * RMC_SEAL_TRACKS];

    for (unsigned i = 0; i < RMC_COUNT(packets); i++) {
        packets[i] = seal_with(sender, i % RMC_SEAL_TRACKS);
        for (unsigned j = 0; j < i; j++) {
            cr_assert_neq(counter_of(packets[i]), counter_of(packets[j]));
            cr_assert_arr_neq(packets[i].bytes, packets[j].bytes, SIZE);
        }
    }
}

Test(seal, packets_open_in_any_order_across_a_change_of_epoch)
{
    packet_t packets[4];
    for (size_t i = 0; i < RMC_COUNT(packets); i++)
        packets[i] = seal_with(sender, 1);
    cr_assert_eq(counter_of(packets[2]) % EPOCH, 0);

    static const size_t order[] = {0, 3, 1, 2};
    for (size_t i = 0; i < RMC_COUNT(order); i++)
        cr_assert_eq(open_packet(packets[order[i]]), 0);
    for (size_t i = 0; i < RMC_COUNT(packets); i++)
        cr_assert_eq(open_packet(packets[i]), RMC_EEXIST);
}

/* Opens a packet as docs/security.md describes it, with libcrypto's own HKDF. */
static bool opens_in_epoch(packet_t packet, uint64_t epoch)
{
    uint64_t info[3] = {0, htole64(SENDER), htole64(epoch)};
    uint8_t aes_key[16], nonce[12] = {0}, plain[SIZE];
    uint8_t salt[SHA256_DIGEST_LENGTH];
    char digest[] = "SHA256";
    OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, digest, strlen(digest)),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SALT, SHA256((const uint8_t *)"job", 3, salt),
                                sizeof salt),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, (void *)keys.items[0], RMC_KEY_SIZE),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, info, sizeof info),
        OSSL_PARAM_END,
    };
    EVP_KDF *hkdf = EVP_KDF_fetch(NULL, "HKDF", NULL);
    EVP_KDF_CTX *kdf = EVP_KDF_CTX_new(hkdf);
    EVP_CIPHER_CTX *gcm = EVP_CIPHER_CTX_new();
    int size;

    memcpy(info, (char[]){"rmcast 1"}, sizeof *info);
    memcpy(nonce, packet.bytes + SIZE, 8);
    cr_assert(EVP_KDF_derive(kdf, aes_key, sizeof aes_key, params) == 1 &&
              EVP_DecryptInit(gcm, EVP_aes_128_gcm(), aes_key, nonce) &&
              EVP_DecryptUpdate(gcm, NULL, &size, packet.bytes, CLEAR) &&
              EVP_DecryptUpdate(gcm, plain, &size, packet.bytes + CLEAR, SIZE - CLEAR) &&
              EVP_CIPHER_CTX_ctrl(gcm, EVP_CTRL_AEAD_SET_TAG, 16, packet.bytes + SIZE + 8) == 1);
    bool opens = EVP_DecryptFinal_ex(gcm, plain, &size) == 1;
    EVP_CIPHER_CTX_free(gcm);
    EVP_KDF_CTX_free(kdf);
    EVP_KDF_free(hkdf);
    return opens;
}

Test(seal, each_epoch_has_its_own_key_from_hkdf)
{
    seal_with(sender, 0);
    packet_t last = seal_with(sender, 0);
    packet_t first = seal_with(sender, 0);

    cr_assert(opens_in_epoch(last, 4) && !opens_in_epoch(last, 5));
    cr_assert(opens_in_epoch(first, 5) && !opens_in_epoch(first, 4));
}

static void set_keys(rmc_sealer_t *sealer, rmc_keys_t next)
{
    cr_assert_eq(rmc_sealer_set_keys(sealer, &next), 0);
}

Test(seal, the_first_key_seals_and_each_opens)
{
    set_keys(receiver, (rmc_keys_t){3, {{7}, {1, 2, 3}, {9}}});
    cr_assert_eq(open_packet(seal_with(sender, 0)), 0);
    set_keys(sender, (rmc_keys_t){2, {{9}, {1, 2, 3}}});
    packet_t packet = seal_with(sender, 0);
    cr_assert_eq(open_packet(packet), 0);
    cr_assert_eq(open_packet(packet), RMC_EEXIST);
    set_keys(sender, (rmc_keys_t){2, {{8}, {9}}});
    cr_assert_eq(open_packet(seal_with(sender, 0)), RMC_EAUTH);
}

Test(seal, a_key_that_is_taken_out_opens_nothing_more)
{
    cr_assert_eq(open_packet(seal_with(sender, 0)), 0);
    set_keys(receiver, (rmc_keys_t){1, {{9}}});
    cr_assert_eq(open_packet(seal_with(sender, 0)), RMC_EAUTH);
    set_keys(sender, (rmc_keys_t){2, {{9}, {9}}});
    cr_assert_eq(open_packet(seal_with(sender, 0)), 0);
}

Test(seal, returning_to_a_key_repeats_no_counter)
{
    uint64_t before = counter_of(seal_with(sender, 0));

    set_keys(sender, keys);
    cr_assert_eq(counter_of(seal_with(sender, 0)), before + 1);
    set_keys(sender, (rmc_keys_t){1, {{9}}});
    set_keys(sender, keys);
    packet_t packet = seal_with(sender, 0);
    cr_assert_gt(counter_of(packet), before + 1);
    cr_assert_eq(open_packet(packet), 0);
}

Test(seal, a_busy_track_does_not_age_another)
{
    packet_t late[] = {seal_with(sender, 0), seal_with(sender, 1)};

    for (unsigned i = 0; i < 64 * RMC_REPLAY_WORDS; i++)
        seal_with(sender, 1);
    cr_assert_eq(open_packet(seal_with(sender, 1)), 0);
    cr_assert_eq(open_packet(late[0]), 0);
    cr_assert_eq(open_packet(late[1]), RMC_EEXIST);
}

Test(seal, a_forked_child_cannot_seal_and_its_parent_goes_on)
{
    cr_assert_eq(open_packet(seal_with(sender, 0)), 0);
    pid_t child = fork();
    if (child == 0)
        _exit(memcmp(seal_with(sender, 0).bytes, &(packet_t){{0}}, sizeof(packet_t)) != 0);

    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0, "the child's packet was not blank");
    cr_assert_eq(open_packet(seal_with(sender, 0)), 0);
}

Test(replay, the_window_agrees_with_a_list_of_all_counters)
{
    enum { SPAN = 1 << 20, WINDOW = 64 * RMC_REPLAY_WORDS };
    static bool seen[SPAN];
    rmc_replay_t replay = {0};
    uint64_t seed = 1;

    for (uint64_t newest = 2 * WINDOW; newest < SPAN - 2 * WINDOW;) {
        uint64_t kind = rmc_random(&seed) % 10000;
        uint64_t distance = rmc_random(&seed) % (kind == 0 || kind > 5000 ? 2 * WINDOW : 8);
        uint64_t counter = kind < 2500 ? newest + distance : newest - distance;
        bool admitted = rmc_replay_admit(&replay, (UINT64_C(3) << 62) + counter);

        newest = rmc_max(newest, counter);
        bool due = !seen[counter] && newest - counter <= WINDOW - 64;
        if (admitted ? seen[counter] : due)
            cr_assert_fail("counter %zu at %zu", (size_t)counter, (size_t)newest);
        seen[counter] |= admitted;
    }
}
