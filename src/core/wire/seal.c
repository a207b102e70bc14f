#include "core/wire/seal.h"

#include "core/wire/gcm.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <rmcast/error.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COUNTER_SIZE 8U
#define TRACK_SHIFT 62U

/* A range uses up a counter for each so many bytes, the size of the largest packet. One key then
 * seals no more bytes in ranges than it could in packets. */
#define BYTES_PER_COUNTER (16 * RMC_KIB)

#define SECRET_SIZE SHA256_DIGEST_LENGTH

/* What HKDF-Extract makes of one of the job's keys. It keeps its slot while the job has the key. */
typedef struct secret {
    uint64_t serial; /* unique to this secret; 0: the slot is free */
    uint8_t bytes[SECRET_SIZE];
} secret_t;

/* The key of one node's epoch. */
typedef struct epoch_key {
    rmc_gcm_key_t *expanded; /* or NULL */
    const rmc_gcm_ops_t *ops;
    uint64_t serial; /* of its secret; 0: it has no key */
    unsigned slot;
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
    rmc_gcm_t gcm;
    uint8_t salt[SHA256_DIGEST_LENGTH];
    secret_t secrets[RMC_KEYS_MAX];
    uint64_t last_serial;
    unsigned sealing_slot;
    uint64_t id;
    uint64_t counters[RMC_SEAL_TRACKS];
    epoch_key_t own[RMC_SEAL_TRACKS];
    epoch_key_t trial; /* for a packet whose key is not yet known to be good */
};

static bool hmac(const void *key, size_t key_size, const void *data, size_t size, uint8_t out[32])
{
    return HMAC(EVP_sha256(), key, (int)key_size, data, size, out, NULL) != NULL;
}

/* The slot that has `bytes`, or with NULL a free one. RMC_KEYS_MAX if there is none. */
static unsigned find_slot(const secret_t *secrets, const uint8_t *bytes)
{
    unsigned slot = 0;

    while (slot < RMC_KEYS_MAX &&
           (bytes == NULL ? secrets[slot].serial != 0
                          : CRYPTO_memcmp(secrets[slot].bytes, bytes, SECRET_SIZE) != 0))
        slot++;
    return slot;
}

static void install(rmc_sealer_t *sealer, uint8_t (*extracted)[SECRET_SIZE], size_t count)
{
    uint64_t sealing_serial = sealer->secrets[sealer->sealing_slot].serial;
    bool kept[RMC_KEYS_MAX + 1] = {false};

    for (size_t i = 0; i < count; i++)
        kept[find_slot(sealer->secrets, extracted[i])] = true;
    for (unsigned slot = 0; slot < RMC_KEYS_MAX; slot++) {
        if (!kept[slot])
            OPENSSL_cleanse(&sealer->secrets[slot], sizeof(secret_t));
    }
    for (size_t i = 0; i < count; i++) {
        if (find_slot(sealer->secrets, extracted[i]) < RMC_KEYS_MAX)
            continue;
        secret_t *secret = &sealer->secrets[find_slot(sealer->secrets, NULL)];
        secret->serial = ++sealer->last_serial;
        memcpy(secret->bytes, extracted[i], SECRET_SIZE);
    }
    sealer->sealing_slot = find_slot(sealer->secrets, extracted[0]);
    if (sealing_serial == 0 || sealing_serial == sealer->secrets[sealer->sealing_slot].serial)
        return;
    for (size_t track = 0; track < RMC_SEAL_TRACKS; track++)
        sealer->counters[track] = ((sealer->counters[track] >> RMC_SEAL_EPOCH_BITS) + 1)
                                  << RMC_SEAL_EPOCH_BITS;
}

int rmc_sealer_set_keys(rmc_sealer_t *sealer, const rmc_keys_t *keys)
{
    uint8_t extracted[RMC_KEYS_MAX][SECRET_SIZE];
    bool works = keys->count > 0;

    for (size_t i = 0; i < keys->count && works; i++)
        works = hmac(sealer->salt, sizeof sealer->salt, keys->items[i], RMC_KEY_SIZE, extracted[i]);
    if (works)
        install(sealer, extracted, keys->count);
    OPENSSL_cleanse(extracted, sizeof extracted);
    return works ? 0 : RMC_ESYSTEM;
}

int rmc_sealer_create(const rmc_keys_t *keys, const char *job, uint64_t id, uint64_t random,
                      rmc_sealer_t **out)
{
    rmc_sealer_t *sealer =
        mmap(NULL, sizeof *sealer, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (sealer == MAP_FAILED)
        return RMC_ENOMEM;

    madvise(sealer, sizeof *sealer, MADV_DONTDUMP);
    sealer->id = id;
    for (uint64_t track = 0; track < RMC_SEAL_TRACKS; track++)
        sealer->counters[track] = track << TRACK_SHIFT | random >> 3;
    /* The salt comes from the job's name, since two jobs may share a key file. The name itself may
     * be shorter than FIPS 140-3 allows for an HMAC key. */
    if (madvise(sealer, sizeof *sealer, MADV_WIPEONFORK) != 0 || !rmc_gcm_init(&sealer->gcm) ||
        SHA256((const uint8_t *)job, strlen(job), sealer->salt) == NULL ||
        rmc_sealer_set_keys(sealer, keys) != 0) {
        rmc_sealer_destroy(sealer);
        return RMC_ESYSTEM;
    }
    *out = sealer;
    return 0;
}

static void wipe(epoch_key_t *key)
{
    if (key->expanded != NULL)
        key->ops->wipe(key->expanded);
}

void rmc_sealer_destroy(rmc_sealer_t *sealer)
{
    if (sealer == NULL)
        return;
    for (size_t i = 0; i < RMC_SEAL_TRACKS; i++)
        wipe(&sealer->own[i]);
    wipe(&sealer->trial);
    rmc_gcm_fini(&sealer->gcm);
    OPENSSL_cleanse(sealer, sizeof *sealer);
    munmap(sealer, sizeof *sealer);
}

void rmc_opener_fini(rmc_opener_t *opener)
{
    for (size_t i = 0; i < RMC_SEAL_TRACKS; i++) {
        if (opener->tracks[i] != NULL)
            wipe(&opener->tracks[i]->key);
        free(opener->tracks[i]);
        opener->tracks[i] = NULL;
    }
}

/* Whether the key is derived from a secret that the node still has. */
static bool is_valid(const rmc_sealer_t *sealer, const epoch_key_t *key)
{
    return key->serial != 0 && key->serial == sealer->secrets[key->slot].serial;
}

static bool fits(const rmc_sealer_t *sealer, const epoch_key_t *key, uint64_t source,
                 uint64_t counter)
{
    return is_valid(sealer, key) && key->source == source &&
           key->epoch == counter >> RMC_SEAL_EPOCH_BITS;
}

/* HKDF-Expand, of which one block is enough. */
static bool derive(const rmc_sealer_t *sealer, epoch_key_t *key, unsigned slot, uint64_t source,
                   uint64_t counter)
{
    const secret_t *secret = &sealer->secrets[slot];
    uint64_t epoch = counter >> RMC_SEAL_EPOCH_BITS;
    uint64_t fields[] = {htole64(source), htole64(epoch)};
    uint8_t info[25] = "rmcast 1";
    uint8_t bytes[32];

    memcpy(info + 8, fields, sizeof fields);
    info[24] = 1;
    key->source = source;
    key->epoch = epoch;
    key->slot = slot;
    key->ops = sealer->gcm.ops;
    bool works = secret->serial != 0 &&
                 hmac(secret->bytes, sizeof secret->bytes, info, sizeof info, bytes) &&
                 key->ops->set_key(&sealer->gcm, &key->expanded, bytes);
    key->serial = works ? secret->serial : 0;
    OPENSSL_cleanse(bytes, sizeof bytes);
    return works;
}

/* Writes the counter and the tag to `trailer`. */
static bool seal_text(rmc_sealer_t *sealer, unsigned track, rmc_gcm_text_t *text, uint8_t *trailer)
{
    epoch_key_t *key = &sealer->own[track];
    uint64_t counter = sealer->counters[track]++;
    uint64_t wire = htole64(counter);

    memcpy(trailer, &wire, sizeof wire);
    memcpy(text->nonce, &wire, sizeof wire);
    return (fits(sealer, key, sealer->id, counter) ||
            derive(sealer, key, sealer->sealing_slot, sealer->id, counter)) &&
           key->ops->seal(key->expanded, text, trailer + COUNTER_SIZE);
}

void rmc_seal(rmc_sealer_t *sealer, unsigned track, uint8_t *packet, size_t clear,
              const uint8_t *rest, size_t size)
{
    rmc_gcm_text_t text = {.clear = packet,
                           .clear_size = clear,
                           .in = rest,
                           .out = packet + clear,
                           .size = size - clear};

    if (!seal_text(sealer, track, &text, packet + size))
        memset(packet, 0, size + RMC_SEAL_OVERHEAD);
}

void rmc_seal_range(rmc_sealer_t *sealer, unsigned track, const uint8_t *bytes, size_t size,
                    uint8_t *out, uint8_t trailer[RMC_SEAL_OVERHEAD])
{
    if (!seal_text(sealer, track, &(rmc_gcm_text_t){.in = bytes, .out = out, .size = size},
                   trailer))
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
                     const uint8_t *trailer, epoch_key_t **key)
{
    uint64_t counter = counter_in(trailer);
    const uint8_t *tag = trailer + COUNTER_SIZE;

    memcpy(text->nonce, trailer, COUNTER_SIZE);
    if (RMC_LIKELY(track != NULL && fits(sealer, &track->key, source, counter))) {
        *key = &track->key;
        return track->key.ops->open(track->key.expanded, text, tag) ? 0 : RMC_EAUTH;
    }

    epoch_key_t *trial = *key = &sealer->trial;
    unsigned first = track != NULL && is_valid(sealer, &track->key) ? track->key.slot : trial->slot;
    for (unsigned i = 0; i < RMC_KEYS_MAX; i++) {
        unsigned slot = (first + i) % RMC_KEYS_MAX;
        if (sealer->secrets[slot].serial == 0)
            continue;
        if ((trial->slot != slot || !fits(sealer, trial, source, counter)) &&
            !derive(sealer, trial, slot, source, counter))
            return RMC_ENOMEM;
        if (trial->ops->open(trial->expanded, text, tag))
            return 0;
        /* A try in place has destroyed the text. It used the key of the packet that announced it.
         */
        if (text->out == text->in)
            break;
    }
    return RMC_EAUTH;
}

int rmc_unseal_range(rmc_sealer_t *sealer, rmc_opener_t *opener, uint64_t source, uint8_t *bytes,
                     size_t size, const uint8_t trailer[RMC_SEAL_OVERHEAD])
{
    epoch_key_t *key;

    return open_text(sealer, opener->tracks[counter_in(trailer) >> TRACK_SHIFT], source,
                     &(rmc_gcm_text_t){.in = bytes, .out = bytes, .size = size}, trailer, &key);
}

int rmc_unseal(rmc_sealer_t *sealer, rmc_opener_t *opener, uint64_t source, const uint8_t *packet,
               size_t clear, size_t size, uint8_t *plain)
{
    if (size < clear + RMC_SEAL_OVERHEAD)
        return RMC_EAUTH;
    rmc_gcm_text_t text = {.clear = packet,
                           .clear_size = clear,
                           .in = packet + clear,
                           .size = size - clear - RMC_SEAL_OVERHEAD};
    text.out = plain;
    const uint8_t *trailer = text.in + text.size;
    uint64_t counter = counter_in(trailer);
    track_t **track = opener != NULL ? &opener->tracks[counter >> TRACK_SHIFT] : NULL;
    epoch_key_t *key;

    int rc = open_text(sealer, track != NULL ? *track : NULL, source, &text, trailer, &key);
    if (rc != 0)
        return rc;

    /* Only now may the packet change anything that lasts. */
    if (track == NULL)
        return 0;
    if (*track == NULL && (*track = calloc(1, sizeof **track)) == NULL)
        return RMC_ENOMEM;
    if (key == &sealer->trial &&
        (!is_valid(sealer, &(*track)->key) || key->epoch > (*track)->key.epoch)) {
        epoch_key_t old = (*track)->key;
        (*track)->key = sealer->trial;
        sealer->trial = old;
    }
    return rmc_replay_admit(&(*track)->replay, counter) ? 0 : RMC_EEXIST;
}
