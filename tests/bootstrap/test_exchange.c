/* Ranks, as threads, agree through a launcher that is a list in memory. */
#include "bootstrap/exchange.h"
#include "transports/os.h"

#include <criterion/criterion.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>

enum { RANKS_MAX = 40, VALUE_ROOM = 65 };

typedef struct rank {
    rmc_launcher_t launcher;
    rmc_profile_t profile;
    rmc_agreement_t agreement;
    rmc_error_t error;
    unsigned gets;
    int status;
    pthread_t thread;
} rank_t;

static rank_t ranks[RANKS_MAX];
static pthread_barrier_t barrier;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char store[65536]; /* lines of "key value" */

static int put(rmc_launcher_t *launcher, const char *key, const char *value)
{
    (void)launcher;
    pthread_mutex_lock(&lock);
    snprintf(store + strlen(store), sizeof store - strlen(store), "%s %s\n", key, value);
    pthread_mutex_unlock(&lock);
    return strlen(value) < VALUE_ROOM ? 0 : RMC_EMSGSIZE;
}

static int fence(rmc_launcher_t *launcher)
{
    (void)launcher;
    pthread_barrier_wait(&barrier);
    return 0;
}

static int get(rmc_launcher_t *launcher, uint32_t rank, const char *key,
               char value[RMC_LAUNCHER_VALUE_MAX])
{
    char start[64];

    (void)rank;
    RMC_OWNER(launcher, rank_t, launcher)->gets++;
    snprintf(start, sizeof start, "%s ", key);
    pthread_mutex_lock(&lock);
    const char *line = strstr(store, start);
    int found = line != NULL ? sscanf(line, "%*s %1023s", value) : 0;
    pthread_mutex_unlock(&lock);
    return found == 1 ? 0 : RMC_ENOENT;
}

static bool needs_key = true;
static rmc_port_set_t taken_ports[RANKS_MAX];

static void *take_part(void *arg)
{
    rank_t *rank = arg;
    rank->status = rmc_exchange(&rank->launcher, rank->profile, needs_key, &rank->agreement);
    return NULL;
}

static void fini(void)
{
    for (size_t i = 0; i < RANKS_MAX; i++)
        rmc_agreement_fini(&ranks[i].agreement);
}

TestSuite(exchange, .fini = fini, .timeout = 60);

/* Ranks with the same list of subnets are on the same host. */
static rmc_profile_t profile_with(const char *subnets)
{
    rmc_profile_t profile = {0};
    uint64_t place = rmc_hash_text(subnets);
    char text[64];
    int used;

    memcpy(profile.place, &place, sizeof place);
    for (size_t i = 0; sscanf(subnets, "%63s%n", text, &used) == 1; i++, subnets += used) {
        rmc_subnet_t subnet;
        cr_assert(rmc_subnet_parse(text, &subnet));
        memcpy(profile.addresses[i].host, subnet.address.host, sizeof subnet.address.host);
        profile.addresses[i].subnet_bits = subnet.bits;
    }
    return profile;
}

/* Returns the hosts that all have agreed on, or "none". */
static const char *agree(size_t size, const char *const *subnets)
{
    static const rmc_launcher_ops_t ops = {.put = put, .fence = fence, .get = get};
    static char hosts[1024];
    const rmc_agreement_t *first = &ranks[0].agreement;

    fini();
    store[0] = hosts[0] = '\0';
    pthread_barrier_init(&barrier, NULL, size);
    for (uint32_t i = 0; i < size; i++) {
        ranks[i] = (rank_t){.profile = profile_with(subnets[i])};
        ranks[i].profile.taken_ports = taken_ports[i];
        ranks[i].launcher = (rmc_launcher_t){.error = &ranks[i].error,
                                             .ops = &ops,
                                             .rank = i,
                                             .size = size,
                                             .value_room = VALUE_ROOM};
        cr_assert_eq(pthread_create(&ranks[i].thread, NULL, take_part, &ranks[i]), 0);
    }
    for (size_t i = 0; i < size; i++) {
        const rmc_agreement_t *own = &ranks[i].agreement;
        pthread_join(ranks[i].thread, NULL);
        cr_assert_eq(ranks[i].status, 0, "%s", ranks[i].error.text);
        cr_assert(own->random == first->random && own->host_count == first->host_count);
        cr_assert(!needs_key || memcmp(own->key, first->key, RMC_KEY_SIZE) == 0);
        cr_assert_eq(own->hosts == NULL, first->hosts == NULL);
        if (own->hosts != NULL)
            cr_assert_arr_eq(own->hosts, first->hosts, own->host_count * sizeof *own->hosts);
    }
    pthread_barrier_destroy(&barrier);
    for (size_t i = 0; first->hosts != NULL && i < first->host_count; i++)
        snprintf(hosts + strlen(hosts), sizeof hosts - strlen(hosts), "%s%s", i > 0 ? " " : "",
                 rmc_profile_print(&first->hosts[i], (char[INET6_ADDRSTRLEN]){0}));
    return first->hosts != NULL ? hosts : "none";
}

#define AGREE(...) agree(RMC_COUNT(((const char *[]){__VA_ARGS__})), (const char *[]){__VA_ARGS__})

Test(exchange, the_key_is_fresh_and_never_passes_through_the_launcher)
{
    char keys[2][2 * RMC_KEY_SIZE + 1];

    for (size_t run = 0; run < 2; run++) {
        AGREE("10.0.0.1/24", "10.0.0.2/24", "10.0.0.2/24");
        OPENSSL_buf2hexstr_ex(keys[run], sizeof keys[run], NULL, ranks[0].agreement.key,
                              RMC_KEY_SIZE, '\0');
        cr_assert_not_null(strstr(store, "-key-2-0 "));
        cr_assert_null(strstr(store, keys[run]));
    }
    cr_assert_str_neq(keys[0], keys[1]);
}

Test(exchange, ranks_with_a_key_of_their_own_agree_on_none)
{
    needs_key = false;
    cr_assert_str_eq(AGREE("10.0.0.1/24", "10.0.0.2/24"), "10.0.0.1 10.0.0.2");
    cr_assert_null(strstr(store, "-key-"));
}

Test(exchange, the_port_is_free_on_every_host)
{
    memset(&taken_ports[1], 0x7f, sizeof taken_ports[1]);
    memset(&taken_ports[2], 0xff, sizeof taken_ports[2] - 1);
    AGREE("10.0.0.1/24", "10.0.0.2/24", "10.0.0.3/24");
    for (size_t i = 0; i < 3; i++)
        cr_assert_eq(ranks[i].agreement.port, 31717);
}

Test(exchange, a_subnet_that_all_share_beats_the_preferred_address)
{
    cr_assert_str_eq(AGREE("192.168.1.5/24 10.0.0.1/23", "192.168.2.5/24 10.0.1.2/23"),
                     "10.0.0.1 10.0.1.2");
    cr_assert_str_eq(AGREE("10.0.0.1/24 fd00::1/64", "fd00::2/64"), "fd00::1 fd00::2");
}

Test(exchange, an_address_that_two_hosts_have_is_passed_over)
{
    cr_assert_str_eq(AGREE("172.17.0.1/16 10.0.0.1/24", "172.17.0.1/16 10.0.0.2/24",
                           "172.17.0.1/16 10.0.0.1/24"),
                     "10.0.0.1 10.0.0.2");
}

Test(exchange, routed_hosts_each_get_their_preferred_address)
{
    cr_assert_str_eq(AGREE("10.1.0.1/24 10.244.1.1/24", "172.17.0.1/16 10.2.0.1/24",
                           "fd00::3/64 172.17.0.1/16 10.3.0.1/32"),
                     "10.1.0.1 10.2.0.1 10.3.0.1");
}

Test(exchange, loopback_serves_one_host_only)
{
    cr_assert_str_eq(AGREE("127.0.0.1/8"), "127.0.0.1");
    cr_assert_str_eq(AGREE("127.0.0.1/8", "127.0.0.2/8"), "none");
    cr_assert_str_eq(AGREE("10.0.0.1/24", "fd00::2/64"), "none");
    cr_assert_str_eq(AGREE("10.0.0.1/24", ""), "none");
}

Test(exchange, only_rank_0_asks_about_every_rank)
{
    char texts[RANKS_MAX][32];
    const char *subnets[RANKS_MAX];

    for (int i = 0; i < RANKS_MAX; i++) {
        snprintf(texts[i], sizeof texts[i], "10.0.0.%d/24", 1 + i / 10);
        subnets[i] = texts[i];
    }
    cr_assert_str_eq(agree(RANKS_MAX, subnets), "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4");
    cr_assert_lt(ranks[1].gets, 10);
}
