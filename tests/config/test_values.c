/* What each setting means, however it is spelt. */
#include "config/load.h"

#include <rmcast/channel.h>
#include <stdio.h>

#define MS UINT64_C(1000000)

CONFIG_SUITE(values);

Test(values, defaults)
{
    cr_assert_eq(load_file(NULL), 0);
    cr_assert_str_eq(config.job, "default");
    cr_assert(config.rank == RMC_RANK_NONE && config.size == 0 && config.host_count == 0);
    cr_assert(config.transports == RMC_USE_SHM && config.standby);
    cr_assert(config.dead_after_ns == 10000 * MS && config.max_message_size == 1 << 30);
    cr_assert(config.max_channels == 16384 && config.max_peers == 16384);
    cr_assert(config.group_input == NULL && config.group_output == NULL);

    const rmc_udp_settings_t *udp = &config.udp;
    cr_assert(udp->interfaces.count == 0 && udp->group == NULL && udp->port == 7470 &&
              udp->ttl == 1);
    cr_assert(udp->mtu == 0 && udp->receive_buffer == 4 << 20);
    cr_assert(udp->multicast == RMC_MULTICAST_AUTO && udp->offload);

    const rmc_channel_settings_t *channel = &config.channel_defaults;
    cr_assert(!channel->self_delivery && !channel->observer && !channel->replay);
    cr_assert(channel->log_size == 4 << 20 && channel->history_size == 0);
    cr_assert(channel->hold_size == 4 << 20 && channel->lookback_size == 1 << 20);
    cr_assert(channel->stall_after_ns == 1000 * MS && channel->evict_after_ns == 0);
    cr_assert(channel->expect.count == 0 && rmc_config_channel(&config, "news") == NULL);
}

typedef struct {
    const char *text;
    uint64_t value;
} spelling_t;

static void assert_spellings(const char *key, const uint64_t *field, const spelling_t *spelling)
{
    for (; spelling->text != NULL; spelling++) {
        char json[128];
        snprintf(json, sizeof(json), "{'%s': %s}", key, spelling->text);
        accepts(json);
        cr_assert_eq(*field, spelling->value, "%s", json);
    }
}

Test(values, sizes)
{
    static const spelling_t sizes[] = {{"4194304", 4 << 20},
                                       {"'4194304'", 4 << 20},
                                       {"4194304.0", 4 << 20},
                                       {"'4 MiB'", 4 << 20},
                                       {"' 4mib '", 4 << 20},
                                       {"'4M'", 4 << 20},
                                       {"'4\u00a0MiB'", 4 << 20},
                                       {"'1.5 KiB'", 1536},
                                       {"'4 MB'", 4000000},
                                       {"1e6", 1000000},
                                       {"'1 TiB'", 1ULL << 40},
                                       {"'512 bytes'", 512},
                                       {0}};
    assert_spellings("max_message_size", &config.max_message_size, sizes);
}

Test(values, times)
{
    static const spelling_t times[] = {{"250", 250 * MS},        {"'250'", 250 * MS},
                                       {"'250ms'", 250 * MS},    {"'0.25 S'", 250 * MS},
                                       {"'.1s'", 100 * MS},      {"100.1", 100100000},
                                       {"'2m'", 120000 * MS},    {"'1h'", 3600000 * MS},
                                       {"'250000us'", 250 * MS}, {0}};
    assert_spellings("dead_after", &config.dead_after_ns, times);
}

Test(values, words_in_any_case)
{
    accepts("{'security': 'NONE', 'transports': ['Udp'], 'bootstrap': 'None',"
            " 'udp': {'multicast': 'OFF', 'mtu': 'Auto', 'interface': 'AUTO'},"
            " 'channel_defaults': {'order': 'Sender', 'evict_after': 'NEVER'}}");
    cr_assert(config.transports == RMC_USE_UDP && config.udp.multicast == RMC_MULTICAST_OFF);
    cr_assert(config.udp.mtu == 0 && config.udp.interfaces.count == 0);
}

Test(values, file_saved_on_windows)
{
    accepts("\xef\xbb\xbf{\r\n\t'job': 'caf\xc3\xa9',\r\n\t'size': 3\r\n}\r\n");
    cr_assert_str_eq(config.job, "caf\xc3\xa9");
    cr_assert_eq(config.size, 3);
}

Test(values, udp_follows_from_network_settings)
{
    accepts("{'security': 'none'}");
    cr_assert_eq(config.transports, RMC_USE_SHM | RMC_USE_UDP);
    accepts("{'hosts': 'a', 'udp': {'port': 1}, 'transports': 'shm'}");
    cr_assert_eq(config.transports, RMC_USE_SHM);
}

Test(values, hosts_keep_their_order_and_drop_repeats)
{
    accepts("{'security': 'none', 'hosts': ['b', 'a[1-2]', 'b', '[fd77::1]']}");
    cr_assert_eq(config.host_count, 4);
    cr_assert_str_eq(config.hosts[0], "b");
    cr_assert_str_eq(config.hosts[2], "a2");
    cr_assert_str_eq(config.hosts[3], "fd77::1");
}

Test(values, expected_ranks)
{
    static const uint32_t ranks[] = {1, 2, 3, 7};
    static const char *const forms[] = {"'1-3,7'", "' 7, 1 - 3 '", "[7, 3, 2, 1, 1]", "['1-3', 7]"};
    for (size_t i = 0; i < sizeof(forms) / sizeof(*forms); i++) {
        char json[128];
        snprintf(json, sizeof(json), "{'channel_defaults': {'expect': %s}}", forms[i]);
        accepts(json);
        cr_assert_eq(config.channel_defaults.expect.count, 4);
        cr_assert_arr_eq(config.channel_defaults.expect.ranks, ranks, sizeof(ranks));
    }
}

Test(values, voters)
{
    static const uint32_t ranks[] = {0, 1, 2, 9};

    accepts("{'channels': {'a': {'order': 'agreed', 'voters': ['0-2', 9]}, 'b': {}}}");
    cr_assert_eq(rmc_config_channel(&config, "a")->settings.voters.count, 4);
    cr_assert_arr_eq(rmc_config_channel(&config, "a")->settings.voters.ranks, ranks, sizeof(ranks));
    cr_assert_eq(rmc_config_channel(&config, "b")->settings.voters.count, 0);
}

Test(values, channels_stand_on_defaults_written_after_them)
{
    accepts("{'channels': {'b': {'number': 12, 'replay': true}, 'a': {'log_size': '16K'},"
            "              'SYSTEM': {}, '40': {}},"
            " 'channel_defaults': {'log_size': '1M'}, 'group': {'input': 12, 'output': 'a'}}");
    const rmc_declared_channel_t *b = rmc_config_channel(&config, "b");
    cr_assert(b->settings.replay && b->settings.log_size == 1 << 20);
    cr_assert_eq(rmc_config_channel(&config, "a")->settings.log_size, 16 << 10);
    cr_assert_eq(rmc_config_channel_number(&config, 12), b);
    cr_assert_str_eq(rmc_config_channel_number(&config, RMC_CHANNEL_SYSTEM)->name, "SYSTEM");
    cr_assert_str_eq(rmc_config_channel_number(&config, 40)->name, "40");
    cr_assert_null(rmc_config_channel_number(&config, RMC_CHANNEL_UNNUMBERED));
    cr_assert_null(rmc_config_channel_number(&config, 13));
    cr_assert_str_eq(config.group_input, "12");
    cr_assert_str_eq(config.group_output, "a");
}

Test(values, users_by_name_or_number)
{
    accepts("{'shm': {'users': ['root', 1000, '1001']}}");
    cr_assert_eq(config.shm.user_count, 3);
    cr_assert_arr_eq(config.shm.users, ((uid_t[]){0, 1000, 1001}), 3 * sizeof(uid_t));
    cr_assert_eq(config.transports, RMC_USE_SHM);
    refuses("{'shm': {'users': 'no such user'}}", "shm.users: expected a user");
    refuses("{'shm': {'users': [-1]}}", "not -1");
    refuses("{'shm': {'users': [4294967296]}}", "not 4294967296");
}

Test(values, a_bare_time_under_a_second_keeps_its_meaning_and_is_pointed_out)
{
    static const char *const doubtful[] = {"{'channel_defaults': {'evict_after': 30}}",
                                           "{'channel_defaults': {'evict_after': ' 30'}}"};

    for (size_t i = 0; i < 2; i++) {
        accepts(doubtful[i]);
        cr_assert_eq(config.channel_defaults.evict_after_ns, 30000000);
        cr_assert_not_null(strstr(config.warning.text,
                                  ":1:23: channel_defaults.evict_after: a bare number is "
                                  "milliseconds; write \"30ms\" if you mean that, or \"30s\""),
                           "%s", config.warning.text);
    }
    accepts("{'spin': 0, 'dead_after': 1000, 'channel_defaults': {'evict_after': '30ms'}}");
    cr_assert_str_empty(config.warning.text);
}
