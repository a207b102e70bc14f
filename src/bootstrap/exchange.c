#include "bootstrap/exchange.h"

#include "transports/os.h"

#include <endian.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <unistd.h>

/* The numbers in this struct are little-endian. */
typedef struct terms {
    uint64_t random;
    uint32_t host_count;
    uint16_t has_hosts;
    uint16_t port;
    uint8_t public_key[RMC_KEY_TRANSFER_PUBLIC_SIZE];
    uint8_t padding[7];
} terms_t;

typedef struct party {
    rmc_launcher_t *launcher;
    rmc_agreement_t *agreement;
    EVP_PKEY *pair; /* NULL if this rank needs no key */
    rmc_profile_t profile;
} party_t;

static int run_out(const party_t *party)
{
    return rmc_fail(party->launcher->error, RMC_ENOMEM, "out of memory");
}

static int blame_libcrypto(const party_t *party)
{
    return rmc_fail(party->launcher->error, RMC_ESYSTEM,
                    "bootstrap: libcrypto cannot agree on a secret with ECDH on P-256");
}

static int serve_rank(const party_t *party, uint32_t rank, rmc_profile_t *profile)
{
    uint8_t key[RMC_KEY_SIZE];

    int rc = rmc_launcher_get(party->launcher, rank, "place", rank, profile, sizeof *profile);
    if (rc != 0 || party->pair == NULL || profile->public_key[0] == 0)
        return rc;
    memcpy(key, party->agreement->key, sizeof key);
    rc = rmc_key_transfer_mask(party->pair, profile->public_key, key)
             ? rmc_launcher_put(party->launcher, "key", rank, key, sizeof key)
             : blame_libcrypto(party);
    explicit_bzero(key, sizeof key);
    return rc;
}

static void choose_port(const party_t *party, const rmc_profile_t *profiles)
{
    rmc_port_set_t taken = {0};

    for (uint32_t rank = 0; rank < party->launcher->size; rank++)
        rmc_ports_add(&taken, &profiles[rank].taken_ports);
    party->agreement->port = rmc_ports_choose(&taken, party->agreement->random);
}

static int choose_hosts(const party_t *party, rmc_profile_t *profiles)
{
    rmc_agreement_t *agreement = party->agreement;

    agreement->host_count = party->launcher->size;
    if (rmc_profiles_merge(profiles, &agreement->host_count) != 0 ||
        (agreement->hosts = calloc(agreement->host_count, sizeof *agreement->hosts)) == NULL)
        return run_out(party);
    int rc = rmc_profiles_choose(profiles, agreement->host_count, agreement->hosts);
    if (rc != 0) {
        free(agreement->hosts);
        agreement->hosts = NULL;
    }
    return rc == RMC_ENOMEM ? run_out(party) : 0;
}

static int put_terms(const party_t *party)
{
    const rmc_agreement_t *agreement = party->agreement;
    terms_t terms = {
        .random = htole64(agreement->random),
        .host_count = htole32((uint32_t)agreement->host_count),
        .has_hosts = agreement->hosts != NULL,
        .port = htole16(agreement->port),
    };

    memcpy(terms.public_key, party->profile.public_key, sizeof terms.public_key);
    int rc = rmc_launcher_put(party->launcher, "terms", 0, &terms, sizeof terms);
    if (rc != 0 || agreement->hosts == NULL)
        return rc;
    return rmc_launcher_put(party->launcher, "hosts", 0, agreement->hosts,
                            agreement->host_count * sizeof *agreement->hosts);
}

static int lead(const party_t *party)
{
    rmc_launcher_t *launcher = party->launcher;
    rmc_agreement_t *agreement = party->agreement;

    if (getentropy(agreement->key, sizeof agreement->key) != 0 ||
        getentropy(&agreement->random, sizeof agreement->random) != 0)
        return rmc_fail_errno(launcher->error, "bootstrap: cannot make a key");
    rmc_profile_t *profiles = calloc(launcher->size, sizeof *profiles);
    if (profiles == NULL)
        return run_out(party);

    profiles[0] = party->profile;
    int rc = launcher->ops->fence(launcher);
    for (uint32_t rank = 1; rank < launcher->size && rc == 0; rank++)
        rc = serve_rank(party, rank, &profiles[rank]);
    choose_port(party, profiles);
    if (rc == 0)
        rc = choose_hosts(party, profiles);
    free(profiles);
    if (rc == 0)
        rc = put_terms(party);
    return rc != 0 ? rc : launcher->ops->fence(launcher);
}

static int take_key(const party_t *party, const terms_t *terms)
{
    rmc_launcher_t *launcher = party->launcher;
    uint8_t *key = party->agreement->key;

    if (terms->public_key[0] == 0)
        return rmc_fail(launcher->error, RMC_ECONFIG,
                        "bootstrap: rank 0 has a key_file or security in its config, and this rank "
                        "has neither; give every rank the same config");
    int rc = rmc_launcher_get(launcher, 0, "key", launcher->rank, key, RMC_KEY_SIZE);
    if (rc == 0 && !rmc_key_transfer_mask(party->pair, terms->public_key, key))
        rc = blame_libcrypto(party);
    return rc;
}

static int take_terms(const party_t *party, const terms_t *terms)
{
    rmc_launcher_t *launcher = party->launcher;
    rmc_agreement_t *agreement = party->agreement;

    agreement->random = le64toh(terms->random);
    agreement->host_count = rmc_clamp(le32toh(terms->host_count), 1, launcher->size);
    agreement->port = le16toh(terms->port);
    int rc = party->pair != NULL ? take_key(party, terms) : 0;
    if (rc != 0 || !terms->has_hosts)
        return rc;
    agreement->hosts = calloc(agreement->host_count, sizeof *agreement->hosts);
    if (agreement->hosts == NULL)
        return run_out(party);
    return rmc_launcher_get(launcher, 0, "hosts", 0, agreement->hosts,
                            agreement->host_count * sizeof *agreement->hosts);
}

static int follow(const party_t *party)
{
    rmc_launcher_t *launcher = party->launcher;
    terms_t terms;

    int rc =
        rmc_launcher_put(launcher, "place", launcher->rank, &party->profile, sizeof party->profile);
    for (int fences = 0; fences < 2 && rc == 0; fences++)
        rc = launcher->ops->fence(launcher);
    if (rc == 0)
        rc = rmc_launcher_get(launcher, 0, "terms", 0, &terms, sizeof terms);
    return rc != 0 ? rc : take_terms(party, &terms);
}

int rmc_exchange(rmc_launcher_t *launcher, rmc_profile_t profile, bool needs_key,
                 rmc_agreement_t *agreement)
{
    party_t party = {.launcher = launcher, .agreement = agreement, .profile = profile};

    *agreement = (rmc_agreement_t){0};
    if (needs_key && (party.pair = rmc_key_transfer_create(party.profile.public_key)) == NULL)
        return blame_libcrypto(&party);
    int rc = launcher->rank == 0 ? lead(&party) : follow(&party);
    EVP_PKEY_free(party.pair);
    return rc;
}

void rmc_agreement_fini(rmc_agreement_t *agreement)
{
    free(agreement->hosts);
    explicit_bzero(agreement, sizeof *agreement);
}
