/* The files in conf/, and the output of rmc_config_check as a config. */
#include "config/load.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

CONFIG_SUITE(examples);

static void assert_round_trip(const char *path)
{
    /* The examples name a key file that their user makes. */
    rmc_node_opts_t opts = RMC_NODE_OPTS_INIT;
    char *first = NULL;
    char *second = NULL;
    opts.key = (const uint8_t[RMC_KEY_SIZE]){1};
    opts.config_file = path;
    cr_assert_eq(rmc_config_check(&opts, &first), 0);
    opts.config_file = file_with(first);
    cr_assert_eq(rmc_config_check(&opts, &second), 0);
    cr_assert_str_eq(first, second);
    free(first);
    free(second);
}

Test(examples, all_load_and_print_as_configs)
{
    glob_t files;
    cr_assert_eq(glob(RMC_SOURCE_DIR "/conf/*.json", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++)
        if (strstr(files.gl_pathv[i], ".schema.json") == NULL)
            assert_round_trip(files.gl_pathv[i]);
    globfree(&files);
    assert_round_trip(NULL);
}

Test(examples, check_keeps_every_value)
{
    char *json = checked(file_with(with_double_quotes(
        "{'rank': 0, 'hosts': 'n[1-2]', 'security': 'none', 'dead_after': 100.5, 'standby': false,"
        " 'max_message_size': 1025, 'udp': {'group': 'ff15::1', 'mtu': 9000, 'multicast': 'off'},"
        " 'channel_defaults': {'expect': '1-3,7'}, 'channels': {'a': {}, 'b': {'expect': []}}}")));
    cr_assert_eq(load_file(file_with(json)), 0, "%s", error.text);
    free(json);

    cr_assert(config.rank == 0 && config.host_count == 2 && !config.standby);
    cr_assert(config.dead_after_ns == 100500000 && config.max_message_size == 1025);
    cr_assert(config.udp.mtu == 9000 && config.udp.multicast == RMC_MULTICAST_OFF);
    cr_assert_str_eq(config.udp.group, "ff15::1");
    cr_assert_eq(rmc_config_channel(&config, "a")->settings.expect.count, 4);
    cr_assert_eq(rmc_config_channel(&config, "b")->settings.expect.count, 0);
}
