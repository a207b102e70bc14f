#include "core/wire/seal.h"

#include "core/wire/gcm.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <rmcast/error.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COUNTER_SIZE 8U
#define TRACK_SHIFT 62U

/* A range uses up a counter for each so many bytes, the size of the largest packet. One key then
 * seals no more bytes in ranges than it could in packets. */
#define BYTES_PER_COUNTER (16 * RMC_KIB)

/* A cipher with the key of one node's epoch. */
typedef struct epoch_key {
    rmc_gcm_t cipher;
    bool set;
    uint64_t source;
    uint64_t epoch;
} epoch_key_t;

typedef struct rmc_track {
    epoch_key_t key;
    rmc_replay_t replay;
} track_t;

/* It has a page to itself, which core dumps leave out and a forked child sees as zeros: the child
 * cannot seal, and so cannot repeat a nonce. */
struct rmc_sealer {
    bool intact;
    uint8_t secret[32];
    uint64_t id;
    uint64_t counters[RMC_SEAL_TRACKS];
    epoch_key_t own[RMC_SEAL_TRACKS];
    epoch_key_t trial; /* for a packet whose key is not yet known to be good */
};

static bool hmac(const void *key, size_t key_size, const void *data, size_t size, uint8_t out[32])
{
    return HMAC(EVP_sha256(), key, (int)key_size, data, size, out, NULL) != NULL;
}

int rmc_sealer_create(const uint8_t key[RMC_KEY_SIZE], const char *job, uint64_t id,
                      uint64_t random, rmc_sealer_t **out)
{
    rmc_sealer_t *sealer =
        mmap(NULL, sizeof *sealer, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (sealer == MAP_FAILED)
        return RMC_ENOMEM;

    madvise(sealer, sizeof *sealer, MADV_DONTDUMP);
    sealer->intact = true;
    sealer->id = id;
    for (uint64_t track = 0; track < RMC_SEAL_TRACKS; track++)
        sealer->counters[track] = track << TRACK_SHIFT | random >> 3;
    /* HKDF-Extract, with the job's name for salt: two jobs may share a key file. */
    if (madvise(sealer, sizeof *sealer, MADV_WIPEONFORK) != 0 ||
        !rmc_gcm_set_key(&sealer->trial.cipher, (const uint8_t[RMC_GCM_KEY_SIZE]){0}) ||
        !hmac(job, strlen(job), key, RMC_KEY_SIZE, sealer->secret)) {
        rmc_sealer_destroy(sealer);
        return RMC_ESYSTEM;
    }
    *out = sealer;
    return 0;
}

void rmc_sealer_destroy(rmc_sealer_t *sealer)
{
    if (sealer == NULL)
        return;
    for (size_t i = 0; i < RMC_SEAL_TRACKS; i++)
        rmc_gcm_fini(&sealer->own[i].cipher);
    rmc_gcm_fini(&sealer->trial.cipher);
    OPENSSL_cleanse(sealer, sizeof *sealer);
    munmap(sealer, sizeof *sealer);
}

void rmc_opener_fini(rmc_opener_t *opener)
{
    for (size_t i = 0; i < RMC_SEAL_TRACKS; i++) {
        if (opener->tracks[i] != NULL)
            rmc_gcm_fini(&opener->tracks[i]->key.cipher);
        free(opener->tracks[i]);
        opener->tracks[i] = NULL;
    }
}

static bool fits(const epoch_key_t *key, uint64_t source, uint64_t counter)
{
    return key->set && key->source == source && key->epoch == counter >> RMC_SEAL_EPOCH_BITS;
}

/* HKDF-Expand, of which one block is enough. */
static bool derive(const rmc_sealer_t *sealer, epoch_key_t *key, uint64_t source, uint64_t counter)
{
    uint64_t epoch = counter >> RMC_SEAL_EPOCH_BITS;
    uint64_t fields[] = {htole64(source), htole64(epoch)};
    uint8_t info[25] = "rmcast 1";
    uint8_t bytes[32];

    memcpy(info + 8, fields, sizeof fields);
    info[24] = 1;
    key->source = source;
    key->epoch = epoch;
    key->set = sealer->intact &&
               hmac(sealer->secret, sizeof sealer->secret, info, sizeof info, bytes) &&
               rmc_gcm_set_key(&key->cipher, bytes);
    OPENSSL_cleanse(bytes, sizeof bytes);
    return key->set;
}

/* Writes the counter and the tag to `trailer`. */
static bool seal_text(rmc_sealer_t *sealer, unsigned track, rmc_gcm_text_t *text, uint8_t *out,
                      uint8_t *trailer)
{
    epoch_key_t *key = &sealer->own[track];
    uint64_t counter = sealer->counters[track]++;
    uint64_t wire = htole64(counter);

    memcpy(trailer, &wire, sizeof wire);
    memcpy(text->nonce, &wire, sizeof wire);
    return (fits(key, sealer->id, counter) || derive(sealer, key, sealer->id, counter)) &&
           rmc_gcm_seal(&key->cipher, text, out, trailer + COUNTER_SIZE);
}

void rmc_seal(rmc_sealer_t *sealer, unsigned track, uint8_t *packet, size_t clear, size_t size)
{
    if (!seal_text(sealer, track, &(rmc_gcm_text_t){.bytes = packet, .clear = clear, .size = size},
                   packet + clear, packet + size))
        memset(packet, 0, size + RMC_SEAL_OVERHEAD);
}

void rmc_seal_range(rmc_sealer_t *sealer, unsigned track, const uint8_t *bytes, size_t size,
                    uint8_t *out, uint8_t trailer[RMC_SEAL_OVERHEAD])
{
    if (!seal_text(sealer, track, &(rmc_gcm_text_t){.bytes = bytes, .size = size}, out, trailer))
        memset(trailer, 0, RMC_SEAL_OVERHEAD);
    sealer->counters[track] += size / BYTES_PER_COUNTER;
}

static uint64_t counter_in(const uint8_t *trailer)
{
    uint64_t wire;

    memcpy(&wire, trailer, sizeof wire);
    return le64toh(wire);
}

/* `track` may be NULL. `*key` becomes the key that opened the text: the track's, or the trial. */
static int open_text(rmc_sealer_t *sealer, track_t *track, uint64_t source, rmc_gcm_text_t *text,
                     const uint8_t *trailer, uint8_t *plain, epoch_key_t **key)
{
    uint64_t counter = counter_in(trailer);

    *key = track != NULL && fits(&track->key, source, counter) ? &track->key : &sealer->trial;
    if (!fits(*key, source, counter) && !derive(sealer, *key, source, counter))
        return RMC_ENOMEM;
    memcpy(text->nonce, trailer, COUNTER_SIZE);
    return rmc_gcm_open(&(*key)->cipher, text, plain, trailer + COUNTER_SIZE) ? 0 : RMC_EAUTH;
}

int rmc_unseal_range(rmc_sealer_t *sealer, rmc_opener_t *opener, uint64_t source, uint8_t *bytes,
                     size_t size, const uint8_t trailer[RMC_SEAL_OVERHEAD])
{
    epoch_key_t *key;

    return open_text(sealer, opener->tracks[counter_in(trailer) >> TRACK_SHIFT], source,
                     &(rmc_gcm_text_t){.bytes = bytes, .size = size}, trailer, bytes, &key);
}

int rmc_unseal(rmc_sealer_t *sealer, rmc_opener_t *opener, uint64_t source, const uint8_t *packet,
               size_t clear, size_t size, uint8_t *plain)
{
    if (size < clear + RMC_SEAL_OVERHEAD)
        return RMC_EAUTH;
    rmc_gcm_text_t text = {.bytes = packet, .clear = clear, .size = size - RMC_SEAL_OVERHEAD};
    const uint8_t *trailer = packet + text.size;
    uint64_t counter = counter_in(trailer);
    track_t **track = opener != NULL ? &opener->tracks[counter >> TRACK_SHIFT] : NULL;
    epoch_key_t *key;

    int rc = open_text(sealer, track != NULL ? *track : NULL, source, &text, trailer, plain, &key);
    if (rc != 0)
        return rc;

    /* Only now may the packet change anything that lasts. */
    if (track == NULL)
        return 0;
    if (*track == NULL && (*track = calloc(1, sizeof **track)) == NULL)
        return RMC_ENOMEM;
    if (key == &sealer->trial && (!(*track)->key.set || key->epoch > (*track)->key.epoch)) {
        epoch_key_t old = (*track)->key;
        (*track)->key = sealer->trial;
        sealer->trial = old;
    }
    return rmc_replay_admit(&(*track)->replay, counter) ? 0 : RMC_EEXIST;
}
